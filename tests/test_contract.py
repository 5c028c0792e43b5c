"""What holds for every algorithm: spaces, wrappers, seeds, callbacks, saving and resuming, added and bad demonstrations."""

import zipfile
from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import sb3_silfd
from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.common.algorithm import DemoAlgorithm
from tests.cue_env import ACTIONS, Cue

# A first `predict` needs no state
pytestmark = pytest.mark.filterwarnings("ignore:Without `state`")

ON_POLICY = {"n_steps": 16, "batch_size": 16, "n_epochs": 1}
SIL = {**ON_POLICY, "sil_kwargs": {"buffer_size": 200, "batch_size": 8, "warm_start_steps": 2, "update_ratio": 0.2}}
OFF_POLICY = {"pretrain_steps": 2, "buffer_size": 200, "batch_size": 8, "learning_starts": 8, "train_freq": 8}
ON_SAC = {
    name: {"base": "sac", "warm_start_steps": 2, "buffer_size": 200, "batch_size": 8} for name in ("SILfD_sac", "SILfIL_sac")
}
#: Settings that make each algorithm tiny
SETTINGS = {
    "SIL": SIL,
    "SILfD": SIL,
    "SILfIL": {**SIL, "bc_steps": 2},
    "BCSIL": {**SIL, "bc_steps": 2},
    "POfD": {**ON_POLICY, "disc_updates": 1},
    "BC": {"batch_size": 8},
    "DecisionTransformer": {"batch_size": 4},
    "DQfD": OFF_POLICY,
    "DDPGfD": OFF_POLICY,
    "RLPD": {"buffer_size": 200, "batch_size": 8, "learning_starts": 8, "train_freq": 8, "gradient_steps": 2, "n_critics": 3},
    **ON_SAC,
    "SILfD_lstm": SIL,
}
OFFLINE = {"BC", "DecisionTransformer"}
BUILT_ON_IMITATION = {"BC", "BCSIL", "POfD"}
NEED_NO_REWARDS = {*BUILT_ON_IMITATION, "SILfIL"}
REFUSE_TRUSTED = {"DecisionTransformer", "DQfD", "DDPGfD", "RLPD"}
ONLY_ACTION = {"DQfD": "discrete", "DDPGfD": "box", "RLPD": "box", **dict.fromkeys(ON_SAC, "box")}


def each(*, but=()):
    return pytest.mark.parametrize("name", [name for name in SETTINGS if name not in but])


def class_of(name):
    return getattr(sb3_silfd, name.partition("_")[0])


def make_env(name, obs="vector"):
    return Cue(obs, ONLY_ACTION.get(name, "discrete"))


def build(name, task=None, env=None, seed=0, **kwargs):
    """A model for ``task``, which ``env`` may wrap."""
    task = task or make_env(name)
    network = {"embed_dim": 8, "n_layers": 1, "context_length": 3} if name == "DecisionTransformer" else {"net_arch": [8]}
    if task.policy != "MlpPolicy":
        network["features_extractor_kwargs"] = {"features_dim" if task.policy == "CnnPolicy" else "cnn_output_dim": 4}
    if name != "SIL" and "demos" not in kwargs:
        kwargs["demos"] = task.demos()
    policy = task.policy
    if name.endswith("_lstm"):
        policy, network["lstm_hidden_size"] = policy.replace("Policy", "LstmPolicy"), 8
    return class_of(name)(policy, env or task, seed=seed, policy_kwargs=network, **SETTINGS[name], **kwargs)


def steps(name):
    return 4 if name in OFFLINE else 32


def weights(model):
    return th.cat([value.flatten().float() for value in model.policy.state_dict().values()])


def assert_updates_weights(name, model, **kwargs):
    before = weights(model)
    assert model.learn(float(steps(name)), **kwargs) is model
    assert weights(model).isfinite().all() and not weights(model).equal(before)


def test_every_algorithm_is_covered():
    exported = {name: getattr(sb3_silfd, name) for name in sb3_silfd.__all__}
    algorithms = {value for value in exported.values() if DemoAlgorithm in getattr(value, "__mro__", ())}
    assert algorithms == set(map(class_of, SETTINGS))


@each()
@pytest.mark.parametrize("obs", ["discrete", "image", "dict"])
def test_observation_spaces(name, obs):
    task = make_env(name, obs)
    model = build(name, task)
    assert_updates_weights(name, model)
    assert task.action_space.contains(model.predict(task.cues[0])[0])


@each()
@pytest.mark.parametrize("action", ACTIONS)
def test_action_spaces(name, action):
    task = Cue("vector", action)
    if ONLY_ACTION.get(name, action) != action:
        with pytest.raises((AssertionError, ValueError), match="action space"):
            build(name, task)
        return
    model = build(name, task)
    assert_updates_weights(name, model)
    assert task.action_space.contains(model.predict(task.cues[0])[0])
    batch, _ = model.predict(np.array([*task.cues, task.cues[0]]), deterministic=True)
    assert batch.shape == (3, *task.action_space.shape)


class Watched(gym.Wrapper):
    """Notes each episode's return."""

    def __init__(self, env, returns):
        super().__init__(env)
        self.returns, self.total = returns, 0

    def step(self, action):
        _, reward, terminated, *_ = step = super().step(action)
        self.total += reward
        if terminated:
            self.returns.append(self.total)
            self.total = 0
        return step


@each()
def test_raw_demos_under_wrappers_and_several_envs(name):
    def wrapped(returns):
        return VecFrameStack(VecNormalize(make_vec_env(lambda: Watched(make_env(name), returns), 2)), 3)

    env, returns, task = wrapped([]), [], make_env(name)
    model = build(name, env=env)
    if name != "SIL":
        # The third step's stack of raw frames, which reaches the policy normalised by the demonstrations' statistics
        frames = np.concatenate([episode.observations for episode in task.demos()]).astype(np.float64)
        seen = EnvView(model.env).normalize_obs(model.demo_store.obs(np.array([2])))
        np.testing.assert_allclose(seen.reshape(3, 2), env.venv.normalize_obs(frames[:3]), atol=1e-4)
        np.testing.assert_allclose(env.venv.obs_rms.mean, frames.mean(axis=0), rtol=1e-4)
    evaluation = EvalCallback(wrapped(returns), n_eval_episodes=2, eval_freq=steps(name) // 2, verbose=0)
    assert_updates_weights(name, model, callback=evaluation)
    assert len(returns) >= 2 and evaluation.last_mean_reward == np.mean(returns[-2:])


@each()
def test_seed_decides_the_weights(name):
    first, again, other = (weights(build(name, seed=seed).learn(steps(name))) for seed in (1, 1, 2))
    assert first.equal(again) and not first.equal(other)


class StopAt(BaseCallback):
    def __init__(self, stop):
        super().__init__()
        self.stop, self.seen = stop, []

    def _on_step(self):
        self.seen.append(self.num_timesteps)
        return self.num_timesteps < self.stop


@each()
def test_callbacks_see_every_step_and_can_stop_training(name):
    callback = StopAt(steps(name) - 1)
    model = build(name).learn(steps(name), callback=callback, progress_bar=True)
    assert callback.seen == list(range(1, steps(name))) and model.num_timesteps == steps(name) - 1


@each()
def test_save_load_and_resume(name, tmp_path):
    task, algorithm = make_env(name), class_of(name)
    model = build(name, task).learn(steps(name))
    model.save(tmp_path / "model")

    loaded = algorithm.load(tmp_path / "model")
    assert isinstance(loaded, algorithm) and weights(loaded).equal(weights(model))
    observations = np.array(task.cues)
    np.testing.assert_array_equal(*(m.predict(observations, deterministic=True)[0] for m in (model, loaded)))

    without_demos = algorithm.load(tmp_path / "model", env=task)
    if name in ("SIL", "BCSIL"):
        assert_updates_weights(name, without_demos)
    else:
        with pytest.raises(ValueError, match="demos="):
            without_demos.learn(steps(name))

    # Other demonstrations must not move the statistics that the network was trained under.
    resumed = algorithm.load(tmp_path / "model", env=task, demos=None if name == "SIL" else task.demos(1))
    assert weights(resumed).equal(weights(model))
    assert_updates_weights(name, resumed, reset_num_timesteps=False)
    assert resumed.num_timesteps >= model.num_timesteps + steps(name)

    other = sb3_silfd.SILfD if name == "SIL" else sb3_silfd.SIL
    with pytest.raises(ValueError, match=f"holds a {algorithm.__name__} model"):
        other.load(tmp_path / "model")


@each(but=["SIL"])
def test_archive_holds_no_demos(name, tmp_path):
    task, sizes = make_env(name), []
    episode = task.demos(1)[0]
    long = {"observations": np.tile(episode.observations[:5], (4000, 1)), "actions": np.concatenate([episode.actions] * 4000)}
    for demos in (task.demos(1), [{**long, "rewards": np.ones(20_000)}]):
        build(name, task, demos=demos).save(tmp_path / "model.zip")
        with zipfile.ZipFile(tmp_path / "model.zip") as archive:
            sizes.append(sum(file.file_size for file in archive.infolist()))
    assert sizes[1] < sizes[0] + 5000


def as_dicts(demos):
    return [deepcopy({"observations": e.observations, "actions": e.actions, "rewards": e.rewards}) for e in demos]


@each(but=["SIL"])
def test_demos_as_a_file_or_as_dicts_or_with_masks(name, tmp_path):
    task = make_env(name)
    task.demos(1).save(tmp_path / "demos.npz")
    sources = [task.demos(1), tmp_path / "demos.npz", [{**as_dicts(task.demos(1))[0], "terminated": True}]]
    first, *others = (weights(build(name, demos=source).learn(steps(name))) for source in sources)
    assert all(first.equal(other) for other in others)
    if ONLY_ACTION.get(name) != "box":
        assert_updates_weights(name, build(name, demos=Cue(masked=True).demos()))


def one_action(task, answer, reward=2.0):
    """Episodes that give one answer to both cues. The default reward is more than the task pays."""
    return [
        {"observations": e.observations, "actions": np.array([task.answers[answer]] * 5), "terminated": True}
        | ({} if reward is None else {"rewards": np.full(5, reward)})
        for e in task.demos(4)
    ]


def assert_demo_returns(name, store, returns):
    """On SAC, SILfIL keeps no rewards."""
    np.testing.assert_array_equal(store.info["total_reward"], np.multiply(returns, np.nan if name == "SILfIL_sac" else 1))


class AddAt(BaseCallback):
    def __init__(self, call, demos):
        super().__init__()
        self.call, self.demos = call, demos

    def _on_step(self):
        if self.n_calls == self.call:
            self.model.add_demos(self.demos)
        return True


@each(but=["SIL"])
@pytest.mark.parametrize("when", ["before", "between", "during"])
def test_added_demos_are_learned_from(name, when):
    def trained(answer):
        model, more = build(name), one_action(make_env(name), answer)
        if when == "between":
            model.learn(steps(name))
        if when != "during":
            model.add_demos(more)
        model.learn(2 * steps(name), AddAt(2, more) if when == "during" else None, reset_num_timesteps=False)
        assert_demo_returns(name, model.demo_store, [5] * 4 + [10] * 4)
        return weights(model)

    # The runs differ in nothing but the added actions.
    assert not trained(0).equal(trained(1))


@each(but=["SIL"])
def test_set_demos_replaces_the_demos_alone_and_bad_ones_change_nothing(name):
    task, model = make_env(name), build(name).learn(steps(name))
    buffer = getattr(model, "replay_buffer", None)
    own_rows = buffer and len(buffer.agent)
    for method in (model.add_demos, model.set_demos):
        with pytest.raises(ValueError, match="observation"):
            method(make_env(name, "image").demos(1))
    assert_demo_returns(name, model.demo_store, [5] * 4)
    model.set_demos(one_action(task, 0))
    assert_demo_returns(name, model.demo_store, [10] * 4)
    assert buffer is None or len(model.replay_buffer.agent) == own_rows > 0
    assert_updates_weights(name, model)


@each(but=["SIL", "SILfIL", "BCSIL", "POfD", *OFFLINE])
def test_no_order_of_loading_drops_or_repeats_demos(name, tmp_path):
    task, model = make_env(name), build(name).learn(steps(name))
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    new = sb3_silfd.Demonstrations.load(one_action(task, 0), task)
    for on_load, afterwards in ((task.demos() + new, None), (new, None), (None, new)):
        loaded = type(model).load(tmp_path / "model", env=task, demos=on_load)
        loaded.load_replay_buffer(tmp_path / "buffer")
        if afterwards:
            loaded.add_demos(afterwards)
        assert_demo_returns(name, loaded.replay_buffer.demos, [5] * 4 + [10] * 4)
        assert len(loaded.replay_buffer.agent) == len(model.replay_buffer.agent)
    assert_updates_weights(name, loaded)


@each(but=["SIL"])
def test_trusted_demos_need_no_rewards_or_are_refused_by_name(name):
    model, pieces = build(name).learn(steps(name)), one_action(make_env(name), 0, reward=None)
    if name in REFUSE_TRUSTED:
        with pytest.raises(ValueError, match=f"{name} cannot take `trusted=True`"):
            model.add_demos(pieces, trusted=True)
    else:
        model.add_demos(pieces, trusted=True)
        assert_updates_weights(name, model)


BAD_FIELDS = {
    "wrong shape": ("observations", lambda value: value[:, :1]),
    "wrong length": ("observations", lambda value: value[:3]),
    "NaN": ("observations", lambda value: value * np.nan),
    "outside the space": ("actions", lambda value: value + 7),
}


@each(but=["SIL"])
def test_bad_demos_fail_in_the_constructor(name):
    for field, spoil in BAD_FIELDS.values():
        demos = as_dicts(make_env(name).demos(2))
        demos[1][field] = spoil(demos[1][field])
        with pytest.raises(ValueError, match=f"(?i)episode 1.*{field}"):
            build(name, demos=demos)
    with pytest.raises(ValueError, match=r"(?i)no episodes|empty"):
        build(name, demos=[])
    with pytest.raises(ValueError, match="observation"):
        build(name, demos=make_env(name, "image").demos(1))


@each(but=["SIL"])
def test_demos_without_rewards(name):
    demos = make_env(name).demos().without_rewards()
    if name.removesuffix("_sac") in NEED_NO_REWARDS:
        assert_updates_weights(name, build(name, demos=demos))
    else:
        with pytest.raises(ValueError, match="SILfIL"):
            build(name, demos=demos)
