import glob
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import optuna
import pytest
import torch as th
import yaml
from optuna.trial import TrialState
from stable_baselines3 import TD3

import sb3_silfd
from sb3_silfd.zoo.algorithms import ALGORITHMS, algorithm_class, describe
from sb3_silfd.zoo.config import checked
from sb3_silfd.zoo.search_spaces import sample_hyperparams
from sb3_silfd.zoo.storage import open_storage

SEARCH = "train --env Pick-v0 -optimize -n 32 --eval-episodes 1 --seed 0"
#: Given values are not tuned, and these keep a trial short
FIXED = "-params n_steps:16 batch_size:16 n_epochs:1 sil_kwargs:'dict(warm_start_steps=0,buffer_size=200)'"


def only_study(location=None):
    storage = open_storage(location or glob.glob("logs/*/study_*.log")[0])
    (name,) = optuna.get_all_study_names(storage)
    return optuna.load_study(study_name=name, storage=storage)


@pytest.mark.parametrize(
    ("algo", "base"), [*((algo, "ppo") for algo in ALGORITHMS), ("silfd", "a2c"), ("silfd", "trpo"), ("silfd", "maskable_ppo")]
)
def test_every_search_space_builds_a_model(demo_file, algo, base):
    env = "PickBox-v0" if algo in ("ddpgfd", "rlpd", "silfd_sac", "silfil_sac") else "Pick-v0"
    params = sample_hyperparams(algo, optuna.create_study(sampler=optuna.samplers.RandomSampler(0)).ask(), base)
    params |= {"base": base} if describe(algo).has_base else {}
    assert checked(algo, params) == params
    params |= {"demos": demo_file(env)} if describe(algo).takes_demos else {}
    params |= {"bc_steps": 1} if algo == "bc_ppo" else {}
    assert algorithm_class(algo)("MlpPolicy", env, **params).lr_schedule(1) == params["learning_rate"]


def test_best_trial_is_a_file_that_train_accepts(cli, demo_file):
    search = f"{SEARCH} --demos {demo_file()} {FIXED} policy_kwargs:'dict(activation_fn=nn.ELU)'"
    cli(f"{search} --n-trials 2")
    out = cli(f"{search} --max-total-trials 3").out  # the same settings find the same study
    study = only_study()
    assert len({trial.params["learning_rate"] for trial in study.trials}) == 3  # one seed, and no repeat
    assert all(len(trial.intermediate_values) == 4 for trial in study.trials)
    assert not glob.glob("logs/silfd/Pick-v0_*")

    cli(out.splitlines()[-1].removeprefix("sb3-silfd "))
    model = sb3_silfd.SILfD.load("logs/silfd/Pick-v0_1/Pick-v0.zip")
    assert (model.learning_rate, model.gamma) == (study.best_params["learning_rate"], study.best_params["gamma"])
    assert (model.n_steps, model.num_timesteps, model.policy.activation_fn) == (16, 32, th.nn.ELU)

    storage = f"--storage {glob.glob('logs/silfd/study_*.log')[0]} --study-name {study.study_name}"
    cli(f"train --env Pick-v0 --demos demos.npz -n 16 {storage} --trial-id 0 {FIXED}")
    assert sb3_silfd.SILfD.load("logs/silfd/Pick-v0_2/Pick-v0.zip").learning_rate == study.trials[0].params["learning_rate"]
    cli(f"{search} {storage} -n 64", fails="other settings or demos")


def test_stock_algorithms_are_tuned_too(cli):
    Path("mine.yml").write_text("default: {buffer_size: 100, policy_kwargs: 'dict(activation_fn=nn.ELU)'}")
    out = cli(f"{SEARCH} --env PickBox-v0 --algo td3 -conf mine.yml --n-trials 1 --seed 3").out
    cli(out.splitlines()[-1].removeprefix("sb3-silfd "))
    model, params = TD3.load("logs/td3/PickBox-v0_1/PickBox-v0.zip"), only_study().best_params
    assert model.tau == params["tau"] and model.action_noise._sigma == params["noise_std"]
    assert model.policy.activation_fn is th.nn.ELU and "net_arch" in model.policy_kwargs


def test_poor_trials_are_pruned(cli, demo_file):
    search = f"{SEARCH} --demos {demo_file()} {FIXED} --n-startup-trials 1 --n-trials 1"
    cli(search)
    unbeatable = optuna.trial.create_trial(value=99, intermediate_values=dict.fromkeys(range(5), 99), user_attrs={"tuned": {}})
    only_study().add_trials([unbeatable] * 2)
    cli(search)
    last = only_study().trials[-1]
    assert last.state == TrialState.PRUNED and len(last.intermediate_values) == 1


def test_divergence_prunes_a_trial_and_any_other_error_stops_the_study(cli, demo_file):
    search = f"{SEARCH} --demos {demo_file()} --n-trials 2 {FIXED}"
    cli(f"{search} callback:zoo_envs.Diverge --storage a.log", fails="No trial was completed")
    assert [trial.state for trial in only_study("a.log").trials] == [TrialState.PRUNED] * 2
    cli(f"{search} callback:zoo_envs.Raise --storage b.log", fails="a bug of the user's")
    assert [trial.state for trial in only_study("b.log").trials] == [TrialState.FAIL]


def test_bad_demos_stop_the_study_before_it_opens(cli, demo_file):
    sb3_silfd.Demonstrations.load(demo_file()).without_rewards().save("bare.npz")
    cli(f"{SEARCH} --demos bare.npz", fails="SILfIL")
    assert not Path("logs").exists()


def test_a_journal_needs_no_symbolic_links(monkeypatch):
    """Windows lets few users make them."""
    monkeypatch.delattr(os, "symlink")
    optuna.create_study(storage=open_storage("a.log"), study_name="s")
    assert only_study("a.log").study_name == "s"


@pytest.fixture
def postgres():
    """The URL of a new PostgreSQL server that listens on loopback only."""
    binaries = Path(shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"))).parent
    user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *args):
            subprocess.run([binaries / program, "-D", f"{folder}/data", *args], user=user, cwd=folder, check=True)

        Path(folder, "password").write_text("s3cret")
        if user:
            shutil.chown(folder, user)
        run("initdb", "--username=tuner", "--auth=scram-sha-256", f"--pwfile={folder}/password", "--no-sync")
        options = f"-c listen_addresses=127.0.0.1 -c port={port} -c unix_socket_directories=''"
        run("pg_ctl", "start", "--wait", "-l", f"{folder}/log", "-o", options)
        try:
            yield f"postgresql://tuner:s3cret@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--wait", "--mode=immediate")


@pytest.mark.postgres
def test_two_workers_share_a_study_and_one_is_killed(cli, demo_file, postgres):
    storage = f"--storage {postgres} --study-name shared"
    arguments = f"{SEARCH} --gym-packages zoo_envs --demos {demo_file()} {storage} --max-total-trials 4 {FIXED}"
    # A short heartbeat, so that the survivor finds the dead trial while the test lasts
    script = (
        "import shlex, sys; from sb3_silfd.zoo import cli, storage; storage.HEARTBEAT_SECONDS = 1;"
        "sys.exit(cli.main(shlex.split(sys.argv[1])))"
    )
    command = [sys.executable, "-c", script, f"{arguments} callback:zoo_envs.Hang"]
    doomed = subprocess.Popen(command, env={**os.environ, "HANG": "midway"})
    survivor = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    try:
        deadline = time.monotonic() + 300
        while not Path("midway").exists():
            assert doomed.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        doomed.kill()
        out = survivor.communicate(timeout=300)[0]
    finally:
        for worker in (doomed, survivor):
            worker.kill()
            worker.wait()
    assert survivor.returncode == 0, out

    study = only_study(postgres)
    assert len(study.get_trials(states=[TrialState.COMPLETE])) == 4
    assert len({trial.params["learning_rate"] for trial in study.trials}) == len(study.trials) == 5
    best = yaml.safe_load(Path("logs/silfd/study_shared.yml").read_text())["Pick-v0"]
    assert best["learning_rate"] == study.best_params["learning_rate"]

    out += cli(f"train --env Pick-v0 --demos demos.npz -n 16 {storage} --trial-id {study.best_trial.number} {FIXED}").out
    out += cli(arguments.replace("s3cret", "wr0ng"), fails="authentication failed").err
    written = "".join(path.read_text(errors="ignore") for path in Path("logs").rglob("*") if path.is_file())
    assert not re.search("s3cret|wr0ng", out + written)
