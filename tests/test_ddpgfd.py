import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import FakeImageEnv
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_silfd import DDPGfD, Demonstrations
from sb3_silfd.ddpgfd.losses import cloning_loss, critic_loss, priorities
from sb3_silfd.ddpgfd.teachers import consensus

SMALL = {"batch_size": 16, "buffer_size": 1000, "seed": 0, "policy_kwargs": {"net_arch": [16]}}
COLLECT_ONLY = SMALL | {"gradient_steps": 0, "learning_starts": 0, "n_teacher_episodes": 0}


class Dial(gym.Env):
    """Counts 1, 2, 3, 4 and ends, paying more the nearer the action is to ``best``."""

    observation_space = spaces.Box(0, 9, (1,))
    action_space = spaces.Box(0, 10, (1,))

    def __init__(self, best=None):
        self.best = best

    def reset(self, seed=None, options=None):
        self.count = 1
        return np.full(1, self.count, np.float32), {}

    def step(self, action):
        self.count += 1
        reward = 0.0 if self.best is None else -abs(action.item() - self.best)
        return np.full(1, self.count, np.float32), reward, self.count == 5, False, {}


def always(action):
    return lambda _: [action]


def column(model, name):
    """The column's values for the agent's steps."""
    store = model.replay_buffer.agent
    return store.take(name, store.steps()).ravel()


def chosen(model):
    return model.predict(np.arange(1.0, 5.0).reshape(4, 1))[0].ravel()


def test_critic_loss():
    assert critic_loss(th.tensor([[1.0, -2.0], [3.0, 4.0]]), th.tensor([1.0, 0.5]), 2) == ((1 + 18) + (4 + 32) / 2) / 2


def test_cloning_loss():
    actions, labels = th.zeros(3, 2), th.tensor([[1.0, 3.0], [2.0, 2.0], [9.0, 9.0]])
    weights = th.tensor([1.0, 0.5, 1.0])
    assert cloning_loss(actions, labels, weights, th.tensor([True, True, False])) == (5 + 4 / 2) / 2
    assert cloning_loss(actions, labels, weights, th.zeros(3, dtype=bool)) == 0


def test_priorities():
    assert priorities(th.tensor([2.0, -1.0]), th.tensor([[3.0, 4.0], [0.0, 2.0]]), 0.5).tolist() == [4 + 12.5, 1 + 2]


def test_consensus():
    assert consensus(np.array([[[0.3, 1], [0.3, 1]], [[-1, 1], [1, -1]], [[0, 0], [1, 0]]])).tolist() == [1, 0, 0.75]


def linear_model(**kwargs):
    """Q = s + 2a and the actor gives 0; their targets are 2s + 2a and 0.5. The demonstration's scaled actions are 0.5, -1."""
    demo = {"observations": [[1.0], [2.0], [3.0]], "actions": [[7.5], [0.0]], "rewards": [1.0, 2.0], "truncated": True}
    settings = {"gamma": 0.5, "batch_size": 2, "pretrain_steps": 1, "n_step_weight": 2, "learning_rate": 0}
    policy_kwargs = {"net_arch": [], "optimizer_class": th.optim.SGD}
    model = DDPGfD(
        "MlpPolicy", Dial(), [demo], standardize=False, scale_rewards=False, policy_kwargs=policy_kwargs, **settings | kwargs
    )
    networks = model.critic, model.critic_target, model.actor, model.actor_target
    for network, values in zip(networks, ([1, 2, 0], [2, 2, 0], [0, 0], [0, np.arctanh(0.5)]), strict=True):
        network.load_from_vector(np.array(values))
    return model


@pytest.mark.parametrize(("q_filter", "bc_loss"), [(False, (0.25 + 1) / 2), (True, 0.25 / 2)])
def test_losses_and_priorities_by_hand(q_filter, bc_loss):
    model = linear_model(bc_weight=1, q_filter=q_filter).learn(0)
    # Step 0: Q = 2, targets 1 + 5/2 and 1 + 2/2 + 7/4. Step 1: Q = 0, both 2 + 7/2. The action gradient is 2.
    logged = model.logger.name_to_value
    assert logged["train/critic_loss"] == pytest.approx((1.5**2 + 2 * 1.75**2 + 3 * 5.5**2) / 2)
    assert logged["train/actor_loss"] == pytest.approx(-(1 + 2) / 2)
    assert logged["train/bc_loss"] == pytest.approx(bc_loss)
    assert model.replay_buffer.masses[:2] == pytest.approx((np.array([1.5, 5.5]) ** 2 + 0.01 * 4 + 1e-6 + 0.01) ** 0.3)


def test_one_update_by_hand():
    model = linear_model(learning_rate=0.01, l2_weight=0.5, bc_weight=4, tau=0.1).learn(0)
    # dLoss/dQ is -5 at (s, a) = (1, 0.5) and -16.5 at (2, -1), and L2 adds each parameter once.
    critic = np.array([1, 2, 0]) - 0.01 * np.array([-38 + 1, 14 + 2, -21.5])
    assert model.critic.parameters_to_vector() == pytest.approx(critic)
    assert model.critic_target.parameters_to_vector() == pytest.approx(0.9 * np.array([2, 2, 0]) + 0.1 * critic)
    # dLoss/da is -1.84 / 2 from the new critic, plus 4 * (0 - label).
    first, second = -0.92 - 2, -0.92 + 4
    assert model.actor.parameters_to_vector() == pytest.approx([-0.01 * (first + 2 * second), -0.01 * (first + second)], 1e-4)


@pytest.mark.parametrize("source", ["demos", "teacher"])
def test_cloning_gives_the_demonstrated_action(source):
    if source == "demos":
        settings = {"demos": Demonstrations.record(Dial(), always(7.5), 3)}
    else:
        settings = {"teachers": [always(7.5)], "n_teacher_episodes": 0}
    model = DDPGfD("MlpPolicy", Dial(), bc_weight=1, learning_starts=0, batch_size=32, seed=0, **settings).learn(120)
    assert chosen(model) == pytest.approx(7.5, abs=0.15)


def test_it_outgrows_a_poor_teacher():
    settings = {"bc_weight": (10, 0, 0.3), "teacher_prob": (1, 0, 0.3), "gamma": 0.5, "noise_std": 0.4, "batch_size": 64}
    model = DDPGfD("MlpPolicy", Dial(best=3), teachers=always(7.5), learning_starts=0, seed=0, **settings).learn(300)
    assert chosen(model) == pytest.approx(3, abs=0.7)


def test_teachers_alone_give_demos():
    model = DDPGfD("MlpPolicy", make_vec_env(Dial, 2), teachers=[always(7.5), always(0)], n_teacher_episodes=2, **SMALL)
    assert model.demo_store.take("action", model.demo_store.steps()).ravel().tolist() == [0.5] * 8 + [-1] * 8


def test_guided_exploration_is_annealed_and_reaches_the_env():
    env = make_vec_env(Dial, 4, env_kwargs={"best": 7.5})
    model = DDPGfD("MlpPolicy", env, teachers=[always(7.5)], teacher_prob=(1, 0, 0.5), **COLLECT_ONLY).learn(800)
    guided = column(model, "action") == 0.5
    assert guided.reshape(4, -1).mean(axis=1) == pytest.approx([0.75, 0.25, 0, 0], abs=0.08)
    assert (guided == (column(model, "reward") == 0)).all()
    assert model.replay_buffer.n_demos == 0


@pytest.mark.parametrize("boosting", [None, "exploration", "cloning", "both"])
def test_boosting_weights_by_agreement(boosting):
    # The scaled actions are 0.5 twice at the first two states, and -1 and 0.5 after: consensus 1, then 0.25.
    teachers = [lambda obs: [7.5 if obs[0] < 3 else 0], always(7.5)]
    demos = Demonstrations.record(Dial(), always(5), 1)
    env = make_vec_env(Dial, 2)
    model = DDPGfD("MlpPolicy", env, demos, teachers=teachers, teacher_prob=1, bc_weight=1, boosting=boosting, **COLLECT_ONLY)
    model.learn(400)
    agree = column(model, "obs") < 3
    assert (column(model, "labels") == np.where(agree, 0.5, -0.25)).all()
    guided = column(model, "action") == column(model, "labels")
    assert guided[agree].all()
    assert guided[~agree].mean() == pytest.approx(0.25 if boosting in ("exploration", "both") else 1, abs=0.08)
    weight = 0.25 if boosting in ("cloning", "both") else 1
    assert (column(model, "label_weights") == np.where(agree, 1, weight)).all()
    assert model.demo_store.columns["label_weights"][:4].tolist() == [1, 1, weight, weight]


def test_separate_buffer_has_an_annealed_share_and_clones_demos_only():
    settings = {"demo_ratio": (1, 0.25, 0.5), "bc_weight": 1, "q_filter": True, "clone_teachers": False, "learning_starts": 0}
    model = DDPGfD("MlpPolicy", Dial(), teachers=[always(7.5)], **settings, **SMALL).learn(10)
    assert model.logger.name_to_value["train/demo_share"] == 0.25
    assert not column(model, "label_weights").any()
    assert model._n_updates == 20


def test_default_noise_has_its_deviation_and_gives_way_to_action_noise():
    def spread(**kwargs):
        model = DDPGfD("MlpPolicy", make_vec_env(Dial, 10), **COLLECT_ONLY, **kwargs)
        model.actor.load_from_vector(0 * model.actor.parameters_to_vector())
        return column(model.learn(1000), "action").std()

    assert spread(noise_std=0.1) == pytest.approx(0.1, rel=0.2)
    assert spread(action_noise=NormalActionNoise(np.zeros(1), np.full(1, 0.01))) == pytest.approx(0.01, rel=0.2)


def test_functions_see_raw_observations():
    env = VecFrameStack(VecNormalize(make_vec_env(Dial, 2)), 3)
    model = DDPGfD("MlpPolicy", env, teachers=lambda obs: obs, teacher_prob=1, **COLLECT_ONLY).learn(16)
    assert model.policy.unscale_action(column(model, "action")) == pytest.approx([1, 1, 2, 2, 3, 3, 4, 4] * 2)


def test_functions_see_images_as_the_env_gives_them():
    env = VecFrameStack(make_vec_env(FakeImageEnv, env_kwargs={"screen_height": 36, "screen_width": 40, "discrete": False}), 2)
    seen = []
    model = DDPGfD("CnnPolicy", env, teachers=lambda obs: seen.append(obs) or np.zeros(5), teacher_prob=1, **COLLECT_ONLY)
    model.learn(3)
    assert np.array_equal(np.array(seen)[..., 0], model.replay_buffer.agent.columns["obs"][:3, -1])


def test_models_and_paths_as_teachers(tmp_path):
    normalizer = VecNormalize(make_vec_env(Dial))
    normalizer.obs_rms.mean += 3
    teacher = TD3("MlpPolicy", normalizer, **SMALL)
    teacher.save(tmp_path / "teacher")
    raw = np.arange(1.0, 5.0).reshape(4, 1)
    for given, obs in ((teacher, normalizer.normalize_obs(raw)), (str(tmp_path / "teacher.zip"), raw)):
        model = DDPGfD("MlpPolicy", Dial(), teachers=given, teacher_prob=1, **COLLECT_ONLY).learn(4)
        assert model.policy.unscale_action(column(model, "action")) == pytest.approx(teacher.predict(obs)[0].ravel(), 1e-5)


def test_teachers_are_not_saved_and_are_asked_for(tmp_path):
    noise = NormalActionNoise(np.zeros(1), np.ones(1))
    model = DDPGfD("MlpPolicy", make_vec_env(Dial, 2), teachers=always(7.5), teacher_prob=1, action_noise=noise, **SMALL)
    model.learn(4).save(tmp_path / "model")
    with pytest.raises(ValueError, match="holds no teachers"):
        DDPGfD.load(tmp_path / "model", env=Dial()).learn(4)
    model = DDPGfD.load(tmp_path / "model", env=make_vec_env(Dial, 3), teachers=[always(0)]).learn(6)
    assert model.replay_buffer.n_demos == 40
    assert column(model, "action").tolist() == [-1] * 6


@pytest.mark.parametrize(
    "policy_kwargs", [{"n_critics": 2}, {"share_features_extractor": True}, {"optimizer_kwargs": {"foreach": True}}]
)
def test_policy_options_train_every_parameter(policy_kwargs):
    model = DDPGfD("MlpPolicy", Dial(best=3), learning_starts=0, l2_weight=0, batch_size=8, policy_kwargs=policy_kwargs)
    before = [parameter.clone() for parameter in model.policy.parameters()]
    model.learn(4)
    assert not any(th.equal(*pair) for pair in zip(before, model.policy.parameters(), strict=True))


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"teacher_prob": 0.5}, "needs `teachers`"),
        ({"bc_weight": 1}, "`bc_weight` needs"),
        ({"demo_ratio": 0.5}, "`demo_ratio` needs"),
        ({"teachers": [always(1)], "boosting": "both"}, "at least 2 teachers"),
        ({"boosting": "yes"}, "`boosting` must be one of"),
        ({"teachers": [always(1), 3]}, "Teacher 1: expected an SB3 model"),
        ({"teachers": always(1), "teacher_prob": 2}, "`teacher_prob` must stay between"),
        ({"teachers": always(np.nan), "teacher_prob": 1}, "Teacher 0: expected a finite action"),
        ({"teachers": lambda _: [1, 2], "teacher_prob": 1}, r"Teacher 0: expected a finite action of shape \(1,\)"),
    ],
)
def test_bad_options(kwargs, message):
    with pytest.raises(ValueError, match=message):
        DDPGfD("MlpPolicy", Dial(), **COLLECT_ONLY, **kwargs).learn(1)


def test_options_without_effect_warn():
    with pytest.warns(UserWarning) as caught:
        DDPGfD("MlpPolicy", Dial(), teachers=[always(1), always(2)], boosting="both", **COLLECT_ONLY)
    assert [str(warning.message).split(":")[0] for warning in caught] == [
        "The teachers are never asked",
        "There is no cloning to filter or boost",
        "There is no guided exploration to boost",
    ]
