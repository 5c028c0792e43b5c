"""
Models and buffers written by a release open whole in every later one.

When a format's version is raised, ``python -m tests.test_stored_models`` adds its fixtures. Never remake old ones.
"""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from torch import nn

from sb3_silfd import SIL
from sb3_silfd.acting.archives import load_model, read_attributes
from sb3_silfd.common.algorithm import FORMAT_VERSION
from sb3_silfd.replay.files import FORMAT_VERSION as BUFFER_VERSION
from sb3_silfd.replay.store import STEP, TERMINATED
from sb3_silfd.utils.observations import join_observations
from tests.test_contract import SETTINGS, assert_updates_weights, build, class_of, make_env, steps, weights

FIXTURES = Path(__file__).parent / "fixtures"
#: Archives that name further classes by import path: the Dict standardizer, and the transformer's other policies
OTHER_OBSERVATIONS = [
    ("DQfD", "dict"),
    *((name, obs) for name in ("SILfD", "DecisionTransformer") for obs in ("image", "dict")),
]
FORMAT_1 = "SIL SILfD SILfIL BCSIL POfD BC DecisionTransformer DQfD DDPGfD RLPD SILfD_sac SILfIL_sac".split()
#: What is stored in each format. The latest has every algorithm.
STORED = {1: [(name, "vector") for name in FORMAT_1] + OTHER_OBSERVATIONS, 2: [(name, "vector") for name in SETTINGS]}
#: Their buffers of format 1 are kept in each later format too
CONVERTED = ["SILfD", "DDPGfD"]


def file_name(name, obs):
    return name if obs == "vector" else f"{name}_{obs}"


def behaviour(task, model):
    obs = join_observations(np.stack, task.cues)
    # Of a CNN's weights, an even sample
    values = weights(model).numpy()
    return {"weights": values[:: 1 + len(values) // 20_000], "actions": model.predict(obs, deterministic=True)[0]}


def assert_holds(buffer, expected):
    """``expected`` has the columns of the buffer that was saved. Those of format 1 with ``next_obs`` had a row a step."""
    columns = {name.removeprefix("buffer_"): values for name, values in expected.items() if name.startswith("buffer_")}
    if "terminated" not in columns:
        assert len(buffer) == columns["rows"]
        for name in (*buffer.demos.template, "kind"):
            np.testing.assert_array_equal(buffer.take(name, np.arange(len(buffer))), columns[name])
        return
    rows = buffer.steps()
    assert len(rows) == columns.pop("rows")
    next_rows = buffer.follow(rows, 1)[:, 1]
    kinds = buffer.take("kind", next_rows)
    np.testing.assert_array_equal(kinds == TERMINATED, columns.pop("terminated"))
    np.testing.assert_array_equal(kinds == STEP, columns.pop("to_next") != 0)
    for name, values in columns.items():
        new_name = {"actions": "action", "rewards": "reward"}.get(name, name.removeprefix("next_"))
        np.testing.assert_array_equal(buffer.take(new_name, next_rows if name.startswith("next_") else rows), values)


@pytest.mark.filterwarnings("ignore:Without `state`")
@pytest.mark.parametrize(
    ("version", "name", "obs"), [(version, *model) for version in range(1, FORMAT_VERSION + 1) for model in STORED[version]]
)
def test_stored_model_acts_as_it_did_and_resumes(version, name, obs):
    path = FIXTURES / f"models_v{version}" / file_name(name, obs)
    assert read_attributes(path)["_archive"]["version"] == version
    env = make_env(name, obs)
    expected = np.load(path.with_suffix(".npz"))
    for key, actual in behaviour(env, load_model(path)).items():
        np.testing.assert_allclose(actual, expected[key], atol=1e-4)

    has_buffer = "buffer_rows" in expected
    model = class_of(name).load(path, env=env, demos=None if has_buffer else env.demos())
    assert model.num_timesteps == expected["num_timesteps"]
    if has_buffer:
        model.load_replay_buffer(path)
        assert_holds(model.replay_buffer, expected)
    assert_updates_weights(name, model, reset_num_timesteps=False)


def test_schedules_that_are_another_pythons_bytecode_are_asked_for_and_never_run(tmp_path):
    """Saved under Python 3.11, with a closure as `learning_rate` and a lambda as `clip_range`."""
    path = FIXTURES / "models_v1" / "SIL_closures"
    assert load_model(path).predict(np.zeros(4))[0] in (0, 1)
    SIL.load(path, learning_rate=0.01).save(tmp_path / "again")
    with pytest.raises(ValueError, match=r"anew: load\(path, clip_range=...\)"):
        SIL.load(tmp_path / "again", gym.make("CartPole-v1")).learn(64)
    SIL.load(tmp_path / "again", gym.make("CartPole-v1"), clip_range=lambda left: 0.3).learn(64).save(tmp_path / "again")
    model = SIL.load(tmp_path / "again")
    assert (model.lr_schedule(1), model.clip_range(1)) == (0.01, 0.3)


def test_a_class_that_is_another_pythons_bytecode_is_refused(tmp_path, monkeypatch):
    class Own(nn.ReLU):
        def forward(self, x):
            return x.abs()

    with monkeypatch.context() as other:
        other.setattr("platform.python_version", lambda: "3.11.7")
        SIL("MlpPolicy", "CartPole-v1", policy_kwargs={"activation_fn": Own}).save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"cannot run, in: policy_kwargs\."):
        load_model(tmp_path / "model")
    assert SIL.load(tmp_path / "model", custom_objects={"policy_kwargs": {"activation_fn": Own}}).policy.activation_fn is Own


def test_a_model_of_a_later_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr("sb3_silfd.common.algorithm.FORMAT_VERSION", FORMAT_VERSION + 1)
        build("SILfD").save(tmp_path / "later")
    with pytest.raises(ValueError, match=f"has format {FORMAT_VERSION + 1}, and this release reads up to {FORMAT_VERSION}"):
        load_model(tmp_path / "later")


@pytest.mark.parametrize("version", range(1, BUFFER_VERSION + 1))
@pytest.mark.parametrize("name", CONVERTED)
def test_stored_buffer_opens_whole_and_does_not_repeat_the_models_demos(name, version):
    path = FIXTURES / "models_v1" / name
    model = class_of(name).load(path, env=make_env(name), demos=make_env(name).demos())
    model.load_replay_buffer(path if version == 1 else FIXTURES / f"buffers_v{version}" / name)
    assert_holds(model.replay_buffer, np.load(path.with_suffix(".npz")))
    assert model.demo_store.info["total_reward"].tolist() == [5] * 4


def write_fixtures():
    for name in CONVERTED:
        old, new = FIXTURES / "models_v1" / name, FIXTURES / f"buffers_v{BUFFER_VERSION}" / f"{name}.pkl"
        if not new.exists():
            model = class_of(name).load(old, env=make_env(name))
            model.load_replay_buffer(old)
            model.save_replay_buffer(new)
    folder = FIXTURES / f"models_v{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    for name, obs in STORED[FORMAT_VERSION]:
        path, task = folder / file_name(name, obs), make_env(name, obs)
        if path.with_suffix(".zip").exists():
            continue
        model = build(name, task).learn(steps(name))
        model.save(path)
        expected = {**behaviour(task, model), "num_timesteps": model.num_timesteps}
        if hasattr(model, "save_replay_buffer"):
            model.save_replay_buffer(path)
            expected["buffer_rows"] = n_rows = len(model.replay_buffer)
            for column in (*model.replay_buffer.demos.template, "kind"):
                expected[f"buffer_{column}"] = model.replay_buffer.take(column, np.arange(n_rows))
        np.savez_compressed(path.with_suffix(".npz"), **expected)


if __name__ == "__main__":
    write_fixtures()
