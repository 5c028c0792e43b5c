"""What holds for every algorithm: spaces, wrappers, seeds, callbacks, saving and resuming, and bad demonstrations."""

import zipfile
from copy import deepcopy

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import sb3_silfd
from sb3_silfd.common.algorithm import DemoAlgorithm
from tests.cue_env import ACTIONS, Cue

# A first `predict` needs no state
pytestmark = pytest.mark.filterwarnings("ignore:Without `state`")

ON_POLICY = {"n_steps": 16, "batch_size": 16, "n_epochs": 1}
SIL = {**ON_POLICY, "sil_kwargs": {"buffer_size": 200, "batch_size": 8, "warm_start_steps": 2, "update_ratio": 0.2}}
OFF_POLICY = {"pretrain_steps": 2, "buffer_size": 200, "batch_size": 8, "learning_starts": 8, "train_freq": 8}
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
}
OFFLINE = {"BC", "DecisionTransformer"}
BUILT_ON_IMITATION = NEED_NO_REWARDS = {"BC", "BCSIL", "POfD", "SILfIL"}
ONLY_ACTION = {"DQfD": "discrete", "DDPGfD": "box"}


def each(*, but=()):
    marks = dict.fromkeys(BUILT_ON_IMITATION, pytest.mark.imitation)
    return pytest.mark.parametrize("name", [pytest.param(n, marks=marks.get(n, ())) for n in SETTINGS if n not in but])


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
    return getattr(sb3_silfd, name)(task.policy, env or task, seed=seed, policy_kwargs=network, **SETTINGS[name], **kwargs)


def steps(name):
    return 4 if name in OFFLINE else 32


def weights(model):
    return th.cat([value.flatten().float() for value in model.policy.state_dict().values()])


def assert_learns(name, model, **kwargs):
    before = weights(model)
    assert model.learn(float(steps(name)), **kwargs) is model
    assert weights(model).isfinite().all() and not weights(model).equal(before)


def test_every_algorithm_is_covered():
    exported = {name: getattr(sb3_silfd, name) for name in sb3_silfd.__all__}
    assert {name for name, value in exported.items() if DemoAlgorithm in getattr(value, "__mro__", ())} == set(SETTINGS)


@each()
@pytest.mark.parametrize("obs", ["discrete", "image", "dict"])
def test_observation_spaces(name, obs):
    task = make_env(name, obs)
    model = build(name, task)
    assert_learns(name, model)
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
    assert_learns(name, model)
    assert task.action_space.contains(model.predict(task.cues[0])[0])
    batch, _ = model.predict(np.array([*task.cues, task.cues[0]]), deterministic=True)
    assert batch.shape == (3, *task.action_space.shape)


@each()
def test_raw_demos_under_wrappers_and_several_envs(name):
    def wrapped():
        return VecFrameStack(VecNormalize(make_vec_env(lambda: make_env(name), 2)), 3)

    evaluation = EvalCallback(wrapped(), n_eval_episodes=2, eval_freq=steps(name) // 2, verbose=0)
    assert_learns(name, build(name, env=wrapped()), callback=evaluation)
    assert 0 <= evaluation.last_mean_reward <= 5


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
    task, algorithm = make_env(name), getattr(sb3_silfd, name)
    model = build(name, task).learn(steps(name))
    model.save(tmp_path / "model")

    loaded = algorithm.load(tmp_path / "model")
    assert isinstance(loaded, algorithm) and weights(loaded).equal(weights(model))
    observations = np.array(task.cues)
    np.testing.assert_array_equal(*(m.predict(observations, deterministic=True)[0] for m in (model, loaded)))

    without_demos = algorithm.load(tmp_path / "model", env=task)
    if name in ("SIL", "BCSIL"):
        assert_learns(name, without_demos)
    else:
        with pytest.raises(ValueError, match="demos="):
            without_demos.learn(steps(name))

    # Other demonstrations must not move the statistics that the network was trained under.
    resumed = algorithm.load(tmp_path / "model", env=task, demos=None if name == "SIL" else task.demos(1))
    assert weights(resumed).equal(weights(model))
    assert_learns(name, resumed, reset_num_timesteps=False)
    assert resumed.num_timesteps >= model.num_timesteps + steps(name)

    other = sb3_silfd.SILfD if name == "SIL" else sb3_silfd.SIL
    with pytest.raises(ValueError, match=f"holds a {name} model"):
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
    if name != "DDPGfD":
        assert_learns(name, build(name, demos=Cue(masked=True).demos()))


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
    if name in NEED_NO_REWARDS:
        assert_learns(name, build(name, demos=demos))
    else:
        with pytest.raises(ValueError, match="SILfIL"):
            build(name, demos=demos)
