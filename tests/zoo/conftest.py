import importlib
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import optuna  # noqa: F401 (its log keeps the stderr that it is imported under, which must not be one test's)
import pytest

from sb3_silfd import Demonstrations
from sb3_silfd.zoo.cli import main


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    """Run in an empty folder, with the module ``zoo_envs`` at hand here and in child processes."""
    here = str(Path(__file__).parent)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, here])
    monkeypatch.setenv("PYTHONPATH", here, prepend=":")
    importlib.import_module("zoo_envs")


@pytest.fixture
def cli(capsys):
    """Run a command line in this process. It must succeed, or with ``fails`` give one line that holds those words."""

    def run(line, fails=None):
        status = main(shlex.split(line) + ([] if fails else ["--traceback"]))
        out, err = capsys.readouterr()
        if fails:
            assert status != 0
            assert "Traceback" not in err
            assert err.splitlines()[-1].startswith("sb3-silfd: error: ") and fails in err.splitlines()[-1]
        else:
            assert status == 0
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture
def demo_file():
    """Write four episodes of the best policy on one of the Pick envs."""

    def write(env_id="Pick-v0", name="demos.npz", **kwargs):
        env = gym.make(env_id, **kwargs)

        def act(_):
            if env.unwrapped.kind == "box":
                return np.ones(1, np.float32)
            return env.unwrapped.action_masks().argmax() if env.unwrapped.masked else 2

        Demonstrations.record(env, act, n_episodes=4, seed=0).save(name)
        return name

    return write


@pytest.fixture
def quick():
    """For each algorithm, hyperparameters that make 32 timesteps cheap."""
    ppo = "n_steps:16 batch_size:16 n_epochs:1"
    sil = f"{ppo} sil_kwargs:'dict(warm_start_steps=2,batch_size=8,buffer_size=200)'"
    off_policy = "pretrain_steps:2 buffer_size:200 batch_size:8 policy_kwargs:'dict(net_arch=[8])'"
    return {
        "silfd": sil,
        # For counting steps and episodes: the warm start plays some of its own, and resets the env
        "silfd, no warm start": sil.replace("warm_start_steps=2", "warm_start_steps=0"),
        "sil": sil,
        "silfil": f"{sil} bc_steps:2",
        "bcsil": f"{sil} bc_steps:2",
        "bc": "batch_size:8",
        "bc_ppo": f"{ppo} bc_steps:2",
        "pofd": f"{ppo} disc_updates:1",
        "dqfd": off_policy,
        "ddpgfd": off_policy,
        **dict.fromkeys(("silfd_sac", "silfil_sac"), "warm_start_steps:2 batch_size:8 policy_kwargs:'dict(net_arch=[8])'"),
        "rlpd": "learning_starts:24 gradient_steps:1 buffer_size:200 batch_size:8 policy_kwargs:'dict(net_arch=[8])'",
        "dt": "batch_size:4 policy_kwargs:'dict(embed_dim=8,n_layers=1)'",
        "ppo": ppo,
    }
