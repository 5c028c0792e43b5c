from itertools import cycle

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_silfd import BC, BCSIL, DecisionTransformer, SILfIL
from sb3_silfd.common.imitation_adapter import require_imitation
from sb3_silfd.envs.chain import ChainEnv, make_demos
from sb3_silfd.sil.rollouts import has_standout
from tests.cue_env import Cue

CHAIN = "SILfD/Chain-v0"
SMALL = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "seed": 0, "sil_kwargs": {"warm_start_steps": 2, "batch_size": 8}}


def pinned(model):
    return model.replay_buffer.demo_returns.tolist()


@pytest.mark.parametrize(
    ("returns", "expected"),
    [
        ([0] * 97 + [-1, -2, 100], True),
        ([-200] * 19 + [-160], True),
        (range(20), False),
        ([*range(20), 30], True),
        ([0] * 97 + [-1, -2, -3], False),
        ([0] * 40 + [-1] * 60, False),
        ([500] * 20, False),
        ([0.3] * 19 + [0.1 + 0.2], False),
    ],
)
@pytest.mark.parametrize("scale", [1, 1e-6])
def test_what_counts_as_beating_the_others(returns, expected, scale):
    assert has_standout(scale * np.array(returns, float)) is expected


def test_solves_a_diluted_chain_without_rewards():
    env = ChainEnv(size=12)
    demos = make_demos(CHAIN, 1, 19, size=12).without_rewards()
    model = SILfIL("MlpPolicy", env, demos, bc_steps=300, n_steps=256, sil_kwargs={"warm_start_steps": 200}, seed=0)
    assert evaluate_policy(model.learn(2500), model.get_env(), 1)[0] == 100


def test_the_warm_start_begins_from_the_clone():
    env, demos = ChainEnv(size=12), make_demos(CHAIN, 1, 0, size=12).without_rewards()
    model = SILfIL("MlpPolicy", env, demos, bc_steps=200, **SMALL).learn(600)
    # Two steps from scratch would leave the policy near 50:50, which reaches the goal once in 2,000 episodes.
    assert evaluate_policy(model, model.get_env(), 10, deterministic=False)[0] > 50


class RareSuccess:
    """On a Chain of 3 steps, goes right in episode ``success`` only, and strays once in episode 2."""

    def __init__(self, success):
        self.success, self.steps = success, -1

    def __call__(self, obs):
        self.steps += 1
        return int(self.steps // 3 == self.success or self.steps == 6)


def search(success, total=600, demos=None, **kwargs):
    model = SILfIL("MlpPolicy", ChainEnv(4), demos, il_policy=RareSuccess(success), **{**SMALL, "n_steps": 128, **kwargs})
    return model.learn(total)


def test_collects_more_until_one_rollout_beats_the_others():
    model = search(success=50)
    assert pinned(model).index(100) == 50 and len(pinned(model)) < 60
    assert sorted(set(pinned(model))) == [-1, 0, 100]


def test_the_search_keeps_to_its_budgets():
    assert len(pinned(search(None, max_rollout_steps=90))) == 30
    assert len(pinned(search(None, demos=make_demos(CHAIN, 1, 1, size=4)))) == 40
    assert len(pinned(search(None, total=150))) == 25


class PaysTheAction(gym.Env):
    observation_space = action_space = gym.spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action[0]), True, False, {}


def test_with_box_actions_returns_that_vary_end_the_search():
    def share_of_steps(actions):
        played = cycle(actions)
        model = SILfIL("MlpPolicy", PaysTheAction(), il_policy=lambda _: [next(played)], **{**SMALL, "n_steps": 128})
        return len(pinned(model.learn(300))) / 300

    assert share_of_steps([0, 1]) < 0.1 and share_of_steps([0]) == 0.5


def test_a_search_cut_short_goes_on_in_the_next_learn():
    model = search(success=30, total=60)
    assert max(pinned(model)) == 0
    assert max(pinned(model.learn(200))) == 100
    found = pinned(model)
    assert pinned(model.learn(16)) == found


@pytest.mark.parametrize("are_new", [False, True])
def test_a_saved_buffer_spares_the_rollouts_of_known_demos(are_new, tmp_path):
    demos = make_demos(CHAIN, 1, 1, size=4)
    model = search(success=3, total=130, demos=demos)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    resumed = SILfIL.load(tmp_path / "model", env=ChainEnv(4), demos=make_demos(CHAIN, 0, 1, size=4) if are_new else demos)
    resumed.bc_steps = 2
    resumed.load_replay_buffer(tmp_path / "buffer")
    old, new = np.split(pinned(resumed.learn(16)), [len(pinned(model))])
    assert old.tolist() == pinned(model) and (len(new) > 0) == are_new


@pytest.mark.parametrize("kwargs", [{"base": "maskable_ppo"}, {"preset": "paper"}])
def test_the_clone_is_paid_raw_rewards_under_wrappers(kwargs):
    task = Cue(masked="base" in kwargs)
    env = VecFrameStack(VecNormalize(make_vec_env(lambda: Cue(masked=task.masked), 2)), 2)
    model = SILfIL("MlpPolicy", env, task.demos(20).without_rewards(), bc_steps=100, **SMALL, **kwargs).learn(100)
    assert np.median(pinned(model)) == 5


@pytest.mark.parametrize("imitator_normalizes", [False, True])
def test_a_ready_imitator_sees_observations_as_it_was_trained_to(imitator_normalizes):
    def make(normalize):
        return VecNormalize(make_vec_env(Cue, 2)) if normalize else make_vec_env(Cue, 2)

    imitator = BC("MlpPolicy", make(imitator_normalizes), Cue().demos(), 0.01, 16, seed=0).learn(50)
    model = SILfIL("MlpPolicy", make(not imitator_normalizes), il_policy=imitator, **SMALL).learn(60)
    assert set(pinned(model)) == {5}


def test_an_imitator_may_be_a_path_or_a_trainer_of_the_library(tmp_path):
    task = Cue()
    model = BC("MlpPolicy", task, task.demos(), 0.01, 16, seed=0).learn(50)
    model.save(tmp_path / "clone")
    trainer = require_imitation().BC(
        observation_space=task.observation_space,
        action_space=task.action_space,
        policy=model.policy,
        rng=np.random.default_rng(0),
        custom_logger=model.logger,
    )
    for imitator in (tmp_path / "clone", trainer):
        assert set(pinned(SILfIL("MlpPolicy", task, il_policy=imitator, **SMALL).learn(30))) == {5}


def test_a_decision_transformer_is_told_the_rewards():
    imitator = DecisionTransformer("MlpPolicy", Cue(), Cue().demos(20), learning_rate=3e-3, batch_size=8, seed=0).learn(40)
    assert np.median(pinned(SILfIL("MlpPolicy", Cue(), il_policy=imitator, **SMALL).learn(50))) == 5


def test_unfit_imitators_are_refused():
    with pytest.raises(ValueError, match="predict"):
        SILfIL("MlpPolicy", Cue(), il_policy=3)
    with pytest.raises(ValueError, match="il_policy, action_space"):
        SILfIL("MlpPolicy", Cue(action="box"), il_policy=BC("MlpPolicy", Cue(), Cue().demos()))
    with pytest.raises(ValueError, match="demos="):
        SILfIL("MlpPolicy", Cue())


def test_an_endless_episode_is_an_error_not_a_hang():
    env = gym.make("Pendulum-v1").unwrapped
    with pytest.raises(ValueError, match="time limit"):
        SILfIL("MlpPolicy", env, il_policy=lambda _: [0.0], max_rollout_steps=30, **SMALL).learn(20)


@pytest.mark.parametrize(
    ("task", "kwargs"),
    [
        (Cue(), {"base": "a2c"}),
        (Cue(masked=True), {"base": "maskable_ppo"}),
        (Cue(action="box"), {"use_sde": True, "policy_kwargs": {"squash_output": True, "log_std_init": -2}}),
    ],
)
def test_bcsil_clones_into_the_policy_once_and_pins_nothing(task, kwargs):
    model = BCSIL("MlpPolicy", task, task.demos().without_rewards(), bc_steps=150, seed=0, **kwargs).learn(0)
    assert evaluate_policy(model, model.get_env(), 4)[0] == 5
    assert pinned(model) == [] and not model.policy.optimizer.state
    cloned = model.policy.parameters_to_vector()
    np.testing.assert_array_equal(model.learn(0).policy.parameters_to_vector(), cloned)
