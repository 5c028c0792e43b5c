"""
Models and buffers written by a release open whole in every later one.

When the format's version is raised, ``python -m tests.test_stored_models`` adds its fixtures. Never remake old ones.
"""

from pathlib import Path

import numpy as np
import pytest

import sb3_silfd
from sb3_silfd.common.base import FORMAT_VERSION, load_model
from tests.test_contract import SETTINGS, assert_learns, build, make_env, steps, weights

FIXTURES = Path(__file__).parent / "fixtures"


def behaviour(name, model):
    obs = np.stack(make_env(name).cues)
    return {"weights": weights(model).numpy(), "actions": model.predict(obs, deterministic=True)[0]}


@pytest.mark.filterwarnings("ignore:Without `state`")
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("name", SETTINGS)
def test_stored_model_acts_as_it_did_and_trains_on(name, version):
    path = FIXTURES / f"models_v{version}" / name
    expected = np.load(path.with_suffix(".npz"))
    for key, actual in behaviour(name, load_model(path)).items():
        np.testing.assert_allclose(actual, expected[key], atol=1e-4)

    env, has_buffer = make_env(name), "buffer_rows" in expected
    model = getattr(sb3_silfd, name).load(path, env=env, demos=None if has_buffer else env.demos())
    assert model.num_timesteps == expected["num_timesteps"]
    if has_buffer:
        model.load_replay_buffer(path)
        assert len(model.replay_buffer) == expected["buffer_rows"]
        for column, rows in model.replay_buffer.store.columns.items():
            np.testing.assert_array_equal(rows[: len(model.replay_buffer)], expected[f"buffer_{column}"])
    assert_learns(name, model, reset_num_timesteps=False)


def write_fixtures():
    folder = FIXTURES / f"models_v{FORMAT_VERSION}"
    folder.mkdir()
    for name in SETTINGS:
        model = build(name).learn(steps(name))
        model.save(folder / name)
        expected = {**behaviour(name, model), "num_timesteps": model.num_timesteps}
        if hasattr(model, "save_replay_buffer"):
            model.save_replay_buffer(folder / name)
            expected["buffer_rows"] = n_rows = len(model.replay_buffer)
            expected |= {f"buffer_{column}": rows[:n_rows] for column, rows in model.replay_buffer.store.columns.items()}
        np.savez_compressed(folder / f"{name}.npz", **expected)


if __name__ == "__main__":
    write_fixtures()
