import multiprocessing
import os
import shlex
import signal
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from stable_baselines3.common.monitor import load_results

from sb3_silfd import Demonstrations, SILfD
from sb3_silfd.zoo.algorithms import algorithm_class, describe
from sb3_silfd.zoo.checkpoints import RunFolder
from sb3_silfd.zoo.cli import main

RUN = Path("logs/silfd/Pick-v0_1")
#: A checkpoint after every step
ALWAYS = "--checkpoint-minutes 1e-9"


def signal_at(timestep, number):
    return f"callback:\"{{'zoo_envs.Interrupt': dict(at={timestep}, number={int(number)})}}\""


def buffered_returns(run):
    model = SILfD.load(f"logs/silfd/Pick-v0_{run}/Pick-v0.zip", env=gym.make("Pick-v0"))
    model.load_replay_buffer(f"logs/silfd/Pick-v0_{run}/replay_buffer.pkl")
    with np.load(f"logs/silfd/Pick-v0_{run}/replay_buffer.pkl") as file:
        assert list(file["extra:demo_returns"]) == list(model.demo_store.info["total_reward"])
    return list(model.demo_store.info["total_reward"]), len(model.replay_buffer.agent)


@pytest.mark.parametrize("algo", ["silfd", "dqfd", "dt", "ppo"])
def test_sigterm_saves_and_resume_goes_on_to_the_budget(cli, demo_file, quick, algo):
    demos = f"--demos {demo_file()}" if describe(algo).takes_demos else ""
    params = f"{quick[algo]} learning_rate:lin_1e-3 normalize:true {signal_at(20, signal.SIGTERM)}"
    command = f"train --algo {algo} --env Pick-v0"
    before = signal.getsignal(signal.SIGTERM)
    assert main(shlex.split(f"{command} {demos} -n 48 --seed 5 --eval-freq 16 --eval-episodes 2 -params {params}")) == 143
    assert signal.getsignal(signal.SIGTERM) == before
    folder = Path(f"logs/{algo}/Pick-v0_1")
    assert algorithm_class(algo).load(folder / "Pick-v0.zip").num_timesteps == 20

    assert "at 20 of 48 timesteps" in cli(f"{command} --resume").out
    model = algorithm_class(algo).load(folder / "Pick-v0.zip")
    assert 48 <= model.num_timesteps < 48 + 16 and model._total_timesteps == 48  # which the schedules follow
    assert model.policy.optimizer.param_groups[0]["lr"] < 1e-4
    evaluations, results = np.load(folder / "evaluations.npz"), pd.read_csv(folder / "results.csv")
    assert list(evaluations["timesteps"]) == list(results["timesteps"]) == [16, 32, model.num_timesteps]
    assert evaluations["results"].shape[1] == 2 and results["seconds"].is_monotonic_increasing and set(results["seed"]) == {5}
    assert [path.name for path in folder.parent.iterdir()] == ["Pick-v0_1"] and not list(folder.glob("checkpoint*"))
    assert "has ended" in cli(f"{command} --resume").out


def test_a_killed_run_loses_one_interval_at_most(cli, demo_file, quick):
    params = f"{quick['silfd, no warm start']} callback:zoo_envs.KillOnce"
    command = f"train --env Pick-v0 --demos {demo_file()} -n 32 --resume -params {params}"
    process = multiprocessing.get_context("fork").Process(target=main, args=[shlex.split(f"{command} {ALWAYS}")])
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert [path.name for path in RUN.glob("checkpoint*")] == ["checkpoint_000000011"]
    (RUN / ".partial-killed" / "checkpoint_000000012").mkdir(parents=True)
    np.savez(RUN / "evaluations.npz", results=[[99.0]])  # as if evaluated between the checkpoint and the kill
    (RUN / "best_model.zip").write_text("the best")

    os.remove("demos.npz")
    assert "at 11 of 32" in cli("train --env Pick-v0 --resume").out
    assert not list(RUN.rglob(".partial*")) and (RUN / "best_model.zip").read_text() == "the best"
    assert len(load_results(str(RUN))) == 2 + 32 // 5  # the episodes before the kill are still logged
    assert buffered_returns(1)[0] == [5] * 4


def test_a_run_without_a_checkpoint_begins_again_in_its_folder(cli, demo_file, quick):
    command = f"train --env Pick-v0 --demos {demo_file()} -n 16 --resume -params {quick['silfd']} callback:zoo_envs.RaiseOnce"
    assert "a new one begins" in cli(command, fails="a bug of the user's").out
    assert f"Resuming {RUN} at 0 of 16" in cli(command).out


def test_resume_takes_the_same_run_or_none(cli, demo_file, quick):
    command = (
        f"train --env Pick-v0 --demos {demo_file()} -n 32 --resume -params {quick['silfd']} {signal_at(3, signal.SIGINT)}"
    )
    cli(f"{command} --seed 1")
    assert "a new one begins" in cli(f"{command} --seed 2").out
    cli(f"{command} gamma:0.5 -n 64", fails="Pick-v0_2 began with other gamma, n_timesteps")
    cli(f"{command} --resume {RUN} --seed 2", fails="other seed")
    cli(f"{command} --resume logs", fails="not the folder of a run")
    cli(f"{command} --resume {RUN} --algo ppo", fails="a run of silfd")
    with RunFolder(RUN, "Pick-v0").lock():
        cli(f"{command} --seed 1", fails="still being trained")
    os.rename("demos.npz", "moved.npz")
    demo_file(pay=2.0)
    cli(f"{command} --seed 1", fails="other demos")
    assert f"Resuming {RUN} at 3" in cli(f"{command} --seed 1 --demos moved.npz").out


def test_a_checkpoint_that_cannot_be_written_leaves_the_last_one(cli, demo_file, quick, monkeypatch):
    save = SILfD.save_replay_buffer

    def save_until_full(model, path):
        if model.num_timesteps > 2:
            raise OSError("No space left on device")
        save(model, path)

    monkeypatch.setattr(SILfD, "save_replay_buffer", save_until_full)
    crash = "callback:\"{'zoo_envs.Raise': dict(at=5)}\""
    with pytest.warns(UserWarning, match="No space left"):
        cli(
            f"train --env Pick-v0 --demos {demo_file()} {ALWAYS} -params {quick['silfd']} {crash}", fails="a bug of the user's"
        )
    assert [path.name for path in RUN.iterdir() if path.is_dir() and path.name != "Pick-v0"] == ["checkpoint_000000002"]


def test_a_changed_demo_file_replaces_the_demos_and_keeps_the_agents_episodes(cli, demo_file, quick):
    command = f"train --env Pick-v0 --demos {demo_file()} -n 16 --eval-freq -1 -params {quick['silfd']}"
    cli(command)
    assert "have changed" not in cli(f"{command} -i {RUN}/Pick-v0.zip").out
    demo_file(pay=2.0)
    assert "have changed" in cli(f"{command} -i {RUN}/Pick-v0.zip").out
    (old, n_first), (same, n_second), (new, n_third) = map(buffered_returns, (1, 2, 3))
    assert (old, same, new) == ([5] * 4, [5] * 4, [10] * 4) and n_third == n_second > n_first


def test_reading_options_reach_the_source_and_are_kept(cli, quick):
    Path("log.csv").write_text("episode,a,b,pick,reward\n" + "".join(f"0,{t},1,2,1\n" for t in range(5)))
    command = f"train --env Pick-v0 -n 16 --eval-freq -1 -params {quick['silfd']}"
    assert "5 steps" in cli(f"{command} --demos log.csv --columns observations=a,b actions=pick").out
    assert "have changed" not in cli(f"{command} -i {RUN}/Pick-v0.zip").out
    cli("train --env SILfD/Chain-v0 --columns actions=pick", fails="--columns says how to read a file")


def test_a_study_refuses_other_data_and_other_evaluations(cli, demo_file, quick):
    search = f"train --env Pick-v0 --demos {demo_file()} -optimize -n 16 --n-trials 1 --study-name s -params {quick['silfd']}"
    cli(search)
    cli(f"{search} --eval-episodes 2", fails="other settings or demos")
    demos = Demonstrations.load("demos.npz")
    for change in ({"rewards": np.zeros(5)}, {"observations": np.ones((6, 2))}, {"terminated": False}):
        demos.with_episodes([replace(demos[0], **change), *demos[1:]]).save("demos.npz")
        cli(search, fails="other settings or demos")
