import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import ResultsWriter
from stable_baselines3.common.vec_env import VecNormalize

from sb3_silfd import SILfD
from sb3_silfd.zoo.algorithms import ALGORITHMS, describe


def model_path(run=1, algo="silfd", env="Pick-v0"):
    return f"logs/{algo}/{env}_{run}/{env}.zip"


def test_first_command_of_the_readme_solves_chain(cli):
    out = cli("train --algo silfd --env SILfD/Chain-v0 -P --seed 0").out
    assert "100 episodes" in out and "100%" in out
    assert out.splitlines()[-1].startswith("Deterministic return: 100 ")
    assert "Mean reward: 100.00" in cli("enjoy --env SILfD/Chain-v0 --no-render -n 80").out

    report = cli(f"plot {model_path(env='SILfD-Chain-v0')}").out.splitlines()
    assert report[1].split()[:2] == ["0", "100"] and report[2].split()[1:3] == ["0", "0.0%"]
    assert Path("logs/silfd/SILfD-Chain-v0_1/demo_report.png").stat().st_size > 10_000
    assert "| SILfD/Chain-v0 | silfd  | 100 " in cli("plot logs --x steps").out


@pytest.mark.parametrize("algo", [*ALGORITHMS, "ppo"])
def test_train_resume_enjoy_and_record(cli, demo_file, quick, algo):
    env = "PickBox-v0" if algo in ("ddpgfd", "rlpd", "silfd_sac", "silfil_sac") else "Pick-v0"
    demos = f"--demos {demo_file(env)}" if describe(algo).takes_demos else ""
    flags = f"--algo {algo} --env {env} --gym-packages zoo_envs"
    trained = cli(f"train {flags} {demos} -n 32 --eval-freq 16 -params {quick[algo]} normalize:true frame_stack:2")
    assert "Deterministic return" in trained.out
    cli(f"train {flags} -i {model_path(1, algo, env)}")
    first, second = (np.load(f"logs/{algo}/{env}_{run}/evaluations.npz") for run in (1, 2))
    assert len(first["timesteps"]) >= 2 and second["timesteps"][-1] >= 32

    Path("demos.npz").unlink(missing_ok=True)
    assert f"Mean reward: {second['results'][-1].mean():.2f}" in cli(f"enjoy {flags} --no-render -n 10").out
    if algo in ("silfd", "dt", "ddpgfd", "ppo"):
        cli(f"record-video {flags} -n 8 --load-best")
        (video,) = Path(f"logs/{algo}/{env}_2/videos").glob("*.mp4")
        assert video.stat().st_size > 500


@pytest.mark.parametrize(("env", "extractor"), [("PickDict-v0", "MultiInputPolicy"), ("PickImage-v0", "CnnPolicy")])
def test_an_env_with_no_entry_gets_the_policy_that_suits_it(cli, demo_file, quick, env, extractor):
    cli(f"train --env {env} --demos {demo_file(env)} -n 16 -params {quick['silfd']}")
    assert extractor in Path(f"logs/silfd/{env}_1/{env}/config.yml").read_text()


@pytest.mark.parametrize(("algo", "base"), [("silfd", "base:maskable_ppo"), ("dt", "")])
def test_masks_reach_evaluation_and_enjoy(cli, demo_file, quick, algo, base):
    env = "PickMasked-v0"  # raises at a masked action, which no constant policy avoids
    cli(f"train --algo {algo} --env {env} --demos {demo_file(env)} -n 16 --eval-freq 8 -params {base} {quick[algo]}")
    assert "Mean reward: 5.00" in cli(f"enjoy --algo {algo} --env {env} --no-render -n 10").out


def test_memory_reaches_evaluation_and_enjoy(cli):
    env = "--env SILfD/Corridor10-v0"
    trained = cli(f"train {env} -n 2500 --seed 0 -params base:recurrent_ppo policy_kwargs:'dict(lstm_hidden_size=16)'")
    assert trained.out.splitlines()[-1].startswith("Deterministic return: 1 ")
    assert "Mean reward: 1.00" in cli(f"enjoy {env} --no-render -n 240").out


def test_ctrl_c_saves_and_the_run_resumes_without_its_demo_file(cli, demo_file, quick):
    interrupt = "callback:\"{'zoo_envs.Interrupt': dict(at=40)}\""
    params = f"{quick['silfd, no warm start']} normalize:true {interrupt}"
    out = cli(f"train --env Pick-v0 --demos {demo_file()} -n 99999 -params {params}").out
    assert "Stopped at 40 timesteps" in out and f"-i {model_path()}" in out
    os.remove("demos.npz")
    frozen = "learning_rate:0.0 sil_kwargs:'dict(update_ratio=0,warm_start_steps=0)'"
    cli(f"train --env Pick-v0 -i {model_path()} -n 16 -params callback:None {frozen}")

    def reopen(run):
        env = VecNormalize.load(f"logs/silfd/Pick-v0_{run}/Pick-v0/vecnormalize.pkl", make_vec_env("Pick-v0"))
        model = SILfD.load(model_path(run), env=env)
        model.load_replay_buffer(f"logs/silfd/Pick-v0_{run}/replay_buffer.pkl")
        return model, env.obs_rms.count

    (before, seen_before), (after, seen_after) = reopen(1), reopen(2)
    assert len(after.replay_buffer.demos) == len(before.replay_buffer.demos) >= 20
    assert len(after.replay_buffer.agent) > len(before.replay_buffer.agent) > 0
    assert seen_after == pytest.approx(seen_before + 17)  # a reset and 16 steps
    for old, new in zip(before.policy.parameters(), after.policy.parameters(), strict=True):
        th.testing.assert_close(old, new)  # the overrides took effect: nothing was learned
    cli(f"train --env Pick-v0 -i {model_path()} -params preset:paper", fails="preset cannot be changed")


@pytest.mark.parametrize("algo", ["silfd", "silfil"])
def test_a_run_that_was_stopped_in_its_warm_start_resumes(cli, demo_file, quick, algo):
    command = f"train --algo {algo} --env Pick-v0 --demos {demo_file()} -n 32 -params {quick[algo]}"
    assert "Stopped at 1 " in cli(f"{command} callback:zoo_envs.Interrupt").out
    assert "Deterministic return" in cli(f"{command} callback:None -i {model_path(algo=algo)}").out


def test_the_same_command_resumes_from_a_checkpoint_after_a_crash(cli, demo_file, quick):
    params = f"{quick['silfd, no warm start']} normalize:true policy:MlpPolicy policy_kwargs:'dict(net_arch=[8])' base:ppo"
    command = f"train --env Pick-v0 --demos {demo_file()} -n 16 --save-freq 1 -params {params}"
    cli(f"{command} callback:\"{{'zoo_envs.Raise': dict(at=3)}}\"", fails="a bug of the user's")
    resume = f"{command} callback:None -i logs/silfd/Pick-v0_1/rl_model_1_steps.zip"
    cli(f"{resume} --save-freq -1")
    own, after = (
        VecNormalize.load(f"logs/silfd/{name}.pkl", make_vec_env("Pick-v0")).obs_rms.count
        for name in ("Pick-v0_1/rl_model_1_steps_vecnormalize", "Pick-v0_2/Pick-v0/vecnormalize")
    )
    assert after == pytest.approx(own + 17)  # a reset and 16 steps, on top of the statistics that this model had
    os.remove("logs/silfd/Pick-v0_1/Pick-v0/vecnormalize.pkl")
    cli(resume, fails="vecnormalize.pkl")


def test_conf_file(cli, demo_file):
    Path("mine.yml").write_text(
        f"""
Pick-v0:
  n_timesteps: 2e1
  n_envs: 2
  base: a2c
  demos: [{demo_file(pay=3.0)}, demos.npz]
  learning_rate: lin_1e-3
  ent_coef: 1e-3
  n_steps: 3
  sil_kwargs: {{warm_start_steps: 1e2, buffer_size: 1e3}}
  policy_kwargs: "dict(net_arch=[8], activation_fn=nn.ReLU)"
  env_kwargs: {{pay: 3.0}}
  env_wrapper: [gymnasium.wrappers.TimeLimit: {{max_episode_steps: 9}}]
"""
    )
    out = cli("train --env Pick-v0 -conf mine.yml --seed 0").out
    model = SILfD.load(model_path())
    assert (model.base, model.n_envs, model.num_timesteps, model.ent_coef) == ("a2c", 2, 24, 0.001)
    assert [model.lr_schedule(progress) for progress in (1, 0.5, -0.2)] == pytest.approx([1e-3, 5e-4, 0])
    assert model.policy.activation_fn is th.nn.ReLU
    assert "8 episodes" in out
    returns = np.load("logs/silfd/Pick-v0_1/evaluations.npz")["results"]
    assert returns.max() > 0 and (returns % 3 == 0).all()  # env_kwargs reached the evaluation env


def test_bundled_demos_follow_counts_and_env_kwargs(cli, quick):
    params = f"-params {quick['silfd']} demos:'dict(n_good=2,n_useless=3)'"
    assert "5 episodes, 20 steps" in cli(f"train --env SILfD/Chain-v0 -n 16 --env-kwargs size:5 {params}").out


def test_bundled_teachers(cli, quick):
    pytest.importorskip("mujoco")
    params = f"-params {quick['ddpgfd']} teachers:InvertedPendulum-v5-return100-seed0 n_teacher_episodes:2"
    assert "2 episodes" in cli(f"train --algo ddpgfd --env InvertedPendulum-v5 -n 8 --eval-episodes 1 {params}").out


def test_bc_ppo_is_stock_ppo_that_starts_from_the_clone(cli, demo_file):
    params = "-params n_steps:16 batch_size:16 learning_rate:0.0 bc_steps:30"
    assert "Deterministic return: 5 " in cli(f"train --algo bc_ppo --env Pick-v0 --demos {demo_file()} -n 16 {params}").out
    model = PPO.load(model_path(algo="bc_ppo"))
    assert type(model.policy) is PPO.policy_aliases["MlpPolicy"]
    assert model.policy.get_distribution(th.tensor([[0.0, 1.0]])).distribution.probs[0, 2] > 0.8


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "invalid choice: 'trian'"),
        ("train", "required: --env"),
        ("train --env Pick-v0 --algo silfdd", "Did you mean 'silfd'?"),
        ("train --env SILfD/chain-v0", "Did you mean 'SILfD/Chain-v0'?"),
        ("train --env Qqqq", "--gym-packages"),
        ("train --env Pick-v0 --gym-packages nowhere", "nowhere"),
        ("train --env Pick-v0", "--demos"),
        ("train --env Pick-v0 --demos gone.npz", "gone.npz"),
        ("train --env PickBox-v0 --demos demos.npz", "action"),
        ("train --env Pick-v0 --demos demos.npz --n-timesteps many", "many"),
        ("train --env Pick-v0 --demos demos.npz --no-such-flag", "--no-such-flag"),
        ("train --env Pick-v0 --demos demos.npz -params lerning_rate:0.1", "'lerning_rate' for silfd on ppo. Did you mean"),
        ("train --env Pick-v0 --demos demos.npz -params gamma=0.9", "key:value"),
        ("train --env Pick-v0 --demos demos.npz -params gamma:0,9", "gamma must be a number"),
        ("train --env Pick-v0 --demos demos.npz -params sil_kwargs:'dict(fad=0)'", "fad"),
        ("train --env Pick-v0 --demos demos.npz -params base:a2c n_epochs:3", "'n_epochs' for silfd on a2c"),
        ("train --env Pick-v0 --demos demos.npz -params seed:3", "--seed"),
        ("train --env Pick-v0 --demos demos.npz -conf gone.yml", "gone.yml"),
        ("train --env Pick-v0 --demos demos.npz -i gone.zip", "valid path"),
        ("train --env Pick-v0 --demos demos.npz --algo ppo", "ppo takes no demonstrations"),
        ("train --env SILfD/Chain-v0 -params demos:'dict(n_usless=1)'", "Did you mean 'n_useless'?"),
        ("enjoy --env Pick-v0", "no run on Pick-v0"),
        ("plot .", "no results.csv"),
        ("plot demos.npz", "not a results file"),
        ("sweep gone.yml", "gone.yml"),
    ],
)
def test_a_mistake_gives_one_line_and_leaves_no_run_folder(cli, demo_file, line, message):
    demo_file()
    assert len(cli(line, fails=message).err.splitlines()) == 1
    assert not list(Path().glob("logs/*/*"))


def test_a_failed_runs_files_are_closed_before_they_are_removed(cli, demo_file, monkeypatch):
    """Windows removes no file that is open."""
    opened, remove, create = [], shutil.rmtree, ResultsWriter.__init__

    def remove_if_closed(path, **kwargs):
        assert all(writer.file_handler.closed for writer in opened)
        remove(path, **kwargs)

    monkeypatch.setattr(ResultsWriter, "__init__", lambda self, *args, **kw: opened.append(self) or create(self, *args, **kw))
    monkeypatch.setattr(shutil, "rmtree", remove_if_closed)
    cli(f"train --env Pick-v0 --demos {demo_file()} -params sil_kwargs:'dict(fad=0)'", fails="fad")
    assert opened and not list(Path().glob("logs/*/*"))


def test_help_imports_no_torch():
    script = """
import contextlib, sys
from sb3_silfd.zoo.cli import COMMANDS, main
for command in [[], *([name] for name in COMMANDS)]:
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
assert not {"torch", "numba", "pandas"} & set(sys.modules)
"""
    out = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert out.count("usage: sb3-silfd") == 9
