import json
import shutil
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
import torch as th

from sb3_silfd import Demonstrations, SILfD
from sb3_silfd.data.readers.minari import write_minari
from sb3_silfd.zoo.figures import plot_curves
from sb3_silfd.zoo.launch import selected
from sb3_silfd.zoo.results import read_results, read_runs, run_rows, write_results
from sb3_silfd.zoo.sweep_file import read_sweep

SWEEP = """
gym_packages: zoo_envs
envs: Pick-v0
seeds: [0, 7]
n_timesteps: 32
n_evaluations: 2
eval_episodes: 1
hyperparams: {n_steps: 16, batch_size: 16, n_epochs: 1}
demos:
  good: demos.npz
methods:
  PPO:
  SILfD: {sil_kwargs: {warm_start_steps: 2, buffer_size: 200}}
"""
BROKEN = """
  Raises: {algo: ppo, callback: zoo_envs.Raise}
  Dies: {algo: ppo, callback: zoo_envs.Die}
"""


def expand(text):
    Path("sweep.yml").write_text(text)
    return read_sweep("sweep.yml")


def test_a_method_or_an_env_may_be_evaluated_in_its_own_way():
    runs = expand(
        """
        seeds: 1
        eval_envs: 8
        envs: {CartPole-v1: , Pendulum-v1: {eval_episodes: 4}}
        methods: {ppo: , a2c: {n_evaluations: 1}}
        """
    )
    assert [(run.n_evaluations, run.eval_episodes, run.eval_envs) for run in runs] == [
        (20, 10, 8),
        (20, 4, 4),
        (1, 10, 8),
        (1, 4, 4),
    ]
    with pytest.raises(ValueError, match="ppo on CartPole-v1: eval_envs must be a whole number"):
        expand("{seeds: 1, envs: CartPole-v1, methods: {ppo: {eval_envs: 0}}}")


def test_expansion_and_precedence():
    runs = expand(
        """
        seeds: 2
        n_timesteps: 1e3
        hyperparams: {learning_rate: 0.1}
        demos: {clean: {n_useless: 0}, diluted: {n_useless: 9}}
        envs:
          SILfD/Chain-v0:
          CartPole-v1: {n_timesteps: 2e3, learning_rate: 0.2, demos: [a/mine.npz]}
        methods:
          ppo:
          Paper: {algo: silfd, preset: paper, envs: {SILfD/Chain-v0: , CartPole-v1: {learning_rate: 0.3}}}
          BC: {envs: SILfD/Chain-v0}
          Bare: {algo: dqfd, demos: null, n_timesteps: 50, envs: [CartPole-v1]}
        """
    )
    assert [run.seed for run in runs] == [0] * 8 + [1] * 8 and len({run.labels for run in runs}) == 16
    assert [(run.method, run.demos, run.settings["n_timesteps"], run.settings["learning_rate"]) for run in runs[:8]] == [
        ("ppo", "", 1000, 0.1),  # takes no demos, so it runs once for all sets
        ("ppo", "", 2000, 0.2),
        ("Paper", "clean", 1000, 0.1),
        ("Paper", "diluted", 1000, 0.1),
        ("Paper", "mine.npz", 2000, 0.3),
        ("BC", "clean", 1000, 0.1),
        ("BC", "diluted", 1000, 0.1),
        ("Bare", "", 50, 0.2),
    ]
    assert [runs[number].settings["demos"] for number in (3, 4, 7)] == [{"n_useless": 9}, "a/mine.npz", None]


def test_names_stay_text():
    names = ["no", "null", "0.10", "0.1", "007", "1e3", "1:30", "2024-01-01", "=1+1", "+ bonus", "_a", "NA", "é"]
    lines = "".join(f"  {name}: {{algo: dqfd}}\n" for name in names)
    runs = expand(f"envs: SILfD/Chain-v0\nseeds: 1\nmethods:\n{lines}demos: {{<<: {{off: {{}}}}, 1.50: {{}}}}")
    assert [run.labels[::2] for run in runs] == [(name, demos) for name in names for demos in ("off", "1.50")]

    curve = {"curve": [{"timesteps": step, "seconds": step, "return": 1} for step in (1, 2)]}
    labels = [dict(zip(("method", "env", "demos", "seed"), run.labels, strict=True)) for run in runs]
    write_results(Path("results.csv"), [row for one in labels for row in run_rows(one, {}, curve)])
    assert list(read_runs(Path("results.csv"))) == [run.labels for run in runs]
    assert not pd.read_csv("results.csv", dtype=str)["method"].str.match("[=+]").any()  # a spreadsheet would run those
    legend = plot_curves(read_results("results.csv")).legends[0]
    assert [text.get_text().strip() for text in legend.get_texts()] == names


def test_all_data_decides_a_runs_name_wherever_it_lies(demo_file, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
    Path("linked").mkdir()
    Path("folder").mkdir()
    Path("folder/inside").symlink_to(Path("linked").absolute())

    def names(pay):
        shutil.rmtree("minari", ignore_errors=True)
        write_minari(Demonstrations.load(demo_file(name="linked/a.npz", pay=pay)), "pick/mine-v0")
        Path("prices.csv").write_text(str(pay))
        methods = "{a: {algo: bc, demos: pick/mine-v0}, b: {algo: bc, demos: folder}, ppo: {env_kwargs: {table: prices.csv}}}"
        return {run.name for run in expand(f"{{envs: Pick-v0, seeds: 1, methods: {methods}}}")}

    assert names(1.0) == names(1.0) and not names(1.0) & names(2.0)


def test_quoted_counts_are_numbers():
    Path("sweep.yml").write_text("{envs: CartPole-v1, methods: ppo, seeds: '2', eval_episodes: '3'}")
    assert [(run.seed, run.eval_episodes) for run in read_sweep("sweep.yml")] == [(0, 3), (1, 3)]


def test_offline_methods_keep_their_own_budget():
    (run,) = expand("{seeds: 1, n_timesteps: 4e5, envs: SILfD/Chain-v0, methods: [bc]}")
    assert run.settings["n_timesteps"] == 1000


def test_a_run_is_named_by_what_decides_its_result(demo_file):
    demo_file()
    name = expand(SWEEP)[1].name
    assert expand(SWEEP.replace("  SILfD: {", "  Ours: {algo: silfd, ").replace("good:", "fine:"))[1].name == name
    assert expand(SWEEP.replace("n_epochs: 1", "n_epochs: 2"))[1].name != name
    shutil.copy("demos.npz", "moved.npz")
    assert expand(SWEEP.replace("demos.npz", "moved.npz"))[1].name == name
    demo_file(pay=2.0)
    assert expand(SWEEP)[1].name != name


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds:", "seed:", "Did you mean 'seeds'"),
        ("[0, 7]", "0, 7", "seeds must be a whole number"),
        ("[0, 7]", "1e9", "runs at most"),
        ("seeds: [0, 7]", "", "`seeds:` is missing"),
        ("envs: Pick-v0", "envs: Pick-v9", "Did you mean 'Pick-v0'"),
        ("n_epochs", "n_epoch", "PPO on Pick-v0: Unknown key 'n_epoch'"),
        ("  PPO:", "  Baseline:", "Unknown algorithm 'baseline'"),
        ("  PPO:", "  '': {algo: ppo}", "is blank"),
        ("  PPO:", "  PPO: {envs: CartPole-v1}", "CartPole-v1"),
        ("  PPO:", "  PPO: {device: gpu}", "device must be"),
        ("good: demos.npz", "n_useless: 3", "needs a name"),
        ("good: demos.npz", "good:", "no source"),
    ],
)
def test_mistakes_are_found_before_any_run(old, new, message):
    with pytest.raises(ValueError, match=message):
        expand(SWEEP.replace(old, new))


def finals(path="results/sweep/results.csv"):
    return pd.read_csv(path).dropna(subset="status").set_index(["method", "seed"])


def test_sweep_survives_failures_and_resumes(cli, demo_file):
    demo_file()
    Path("sweep.yml").write_text(SWEEP + BROKEN)
    assert "4 runs: 0 finished, 4 to do" in cli("sweep sweep.yml --only PPO Dies --dry-run").out
    assert not Path("results").exists()
    first = cli("sweep sweep.yml -j 2", fails="4 of 8 runs failed")
    assert "8/8" in first.err
    before = finals()
    assert Counter(before["status"]) == {"finished": 4, "failed": 4}
    assert "a bug of the user's" in before.loc[("Raises", 0), "error"] and "exit code 9" in before.loc[("Dies", 7), "error"]
    row = before.loc[("SILfD", 7)]
    n_steps = SILfD.load(f"results/sweep/runs/{row['run']}/silfd/Pick-v0_1/Pick-v0.zip").num_timesteps
    assert (row["timesteps"], row["demos"], row["demo_mean"]) == (n_steps, "good", 5) and 32 <= n_steps < 48
    assert json.loads(row["settings"])["sil_kwargs"]["warm_start_steps"] == 2 and "stable_baselines3==" in row["versions"]
    curve = pd.read_csv("results/sweep/results.csv").query("method == 'SILfD' and seed == 7")
    assert list(curve["timesteps"]) == [1, 16, n_steps]
    enjoyed = cli(f"enjoy --env Pick-v0 -f results/sweep/runs/{row['run']} --no-render -n 5").out
    assert f"Mean reward: {row['return']:.2f}" in enjoyed

    Path("sweep.yml").write_text(SWEEP.replace("[0, 7]", "[0, 7, 8]"))
    assert "6 runs: 4 finished, 2 to do" in cli("sweep sweep.yml").out
    after = finals()
    assert Counter(after["status"]) == {"finished": 6, "failed": 4} and after.loc[("SILfD", 7), "seconds"] == row["seconds"]
    assert "6 finished, 0 to do" in cli("sweep sweep.yml").out

    # The results file alone is enough to go on from, and none of it is lost
    kept = Path("results/sweep/results.csv").read_text()
    shutil.rmtree("results/sweep/runs")
    assert "3 finished, 0 to do" in cli("sweep sweep.yml --only PPO").out
    assert Path("results/sweep/results.csv").read_text() == kept


PLAIN = "{envs: Pick-v0, gym_packages: zoo_envs, seeds: 2, n_timesteps: 5, eval_episodes: 1, methods: {a2c: }}"


def test_no_result_is_deleted(cli):
    def sweep(text, flags=""):
        Path("sweep.yml").write_text(text)
        return cli(f"sweep sweep.yml -j 1 {flags}").out

    sweep(PLAIN)
    first = finals()
    sweep(PLAIN, "--rerun --seeds 1")
    assert len(list(Path("results/sweep/runs", first["run"].iloc[1]).rglob("Pick-v0.zip"))) == 2
    pd.testing.assert_frame_equal(finals("results/sweep/replaced/1.csv"), first.iloc[1:])

    shutil.rmtree("results/sweep/runs")
    both = finals()
    assert "1 finished, 0 to do" in sweep(PLAIN.replace("seeds: 2", "seeds: 1"))
    pd.testing.assert_frame_equal(finals(), both)
    assert "2 finished, 0 to do" in sweep(PLAIN.replace("a2c: ", "Renamed: {algo: a2c}"))
    pd.testing.assert_frame_equal(finals(), both.rename({"a2c": "Renamed"}))

    sweep(PLAIN.replace("a2c: ", "Renamed: {algo: a2c}"), "-n 10 --seeds 0")
    assert list(finals()["timesteps"]) == [10, 5]
    assert list(finals("results/sweep/replaced/2.csv")["seconds"]) == [both["seconds"].iloc[0]]


def test_runs_that_the_release_finished_are_skipped(cli):
    Path("sweep.yml").write_text(Path(__file__).parents[1].joinpath("fixtures", "sweep_v1.yml").read_text())
    Path("results/sweep").mkdir(parents=True)
    shutil.copy(Path(__file__).parents[1] / "fixtures" / "sweep_v1.csv", "results/sweep/results.csv")
    before = Path("results/sweep/results.csv").read_text()
    assert "1 finished, 0 to do" in cli("sweep sweep.yml").out
    assert Path("results/sweep/results.csv").read_text() == before


def test_demos_from_a_function_or_a_data_folder_and_a_larger_last_evaluation(cli, demo_file):
    Path("elsewhere").mkdir()
    demo_file(name="elsewhere/log.npz", pay=2.0)
    sets = "made: {function: zoo_envs.record, n_episodes: 3}\n  kept: log.npz\n  absent: gone.npz"
    Path("sweep.yml").write_text(SWEEP.replace("good: demos.npz", sets) + "final_episodes: 3")
    cli("sweep sweep.yml --only kept", fails="--data names another folder")
    cli("sweep sweep.yml --only SILfD made kept --data elsewhere --seeds 3 -j 1")
    results = finals().set_index("demos")
    assert results["demo_mean"].to_dict() == {"made": 5, "kept": 10}
    assert json.loads(results.loc["kept", "settings"])["demos"] == "log.npz"  # no path of this machine
    folder = Path("results/sweep/runs", results.loc["made", "run"])
    assert "3 episodes" in (folder / "log.txt").read_text()


def test_the_bare_constructor_gets_none_of_the_zoos_hyperparameters():
    text = "{envs: SILfD/Pommerman-v0, seeds: 1, zoo_defaults: false, methods: {bare: {algo: sil}, sil: {zoo_defaults: true}}}"
    bare, usual = expand(text)
    assert bare.settings == {"n_timesteps": 1_000_000} and usual.settings["n_envs"] == 32


def test_only_a_demo_set_keeps_the_baselines_of_its_env_alone():
    labels = [("ours", "A", "a"), ("ours", "B", "b"), ("ppo", "A", ""), ("ppo", "B", "")]
    assert selected(labels, ["a"]) == [True, False, True, False]
    assert selected(labels, ["ppo"]) == [False, False, True, True]


def test_a_cluster_that_is_not_there_is_one_line(cli, demo_file):
    demo_file()
    Path("sweep.yml").write_text(SWEEP)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        cli(f"sweep sweep.yml --ray 127.0.0.1:{closed.getsockname()[1]}", fails="No Ray cluster answers")


@pytest.fixture
def ray_cluster(monkeypatch, tmp_path_factory):
    """The address of a new one-node Ray cluster that talks to nothing but loopback."""
    # Without the first, Ray finds its own address by connecting a socket to a public DNS server
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    # With the dashboard and usage statistics off, Ray still starts the dashboard's process, which asks the cloud
    # providers' metadata services where it runs. A cluster works without that process.
    script = """
import sys, tempfile
from unittest import mock
import ray
from ray._private.node import Node
with tempfile.TemporaryDirectory() as folder, mock.patch.object(Node, "start_api_server"):
    with ray.init(address="local", num_cpus=2, num_gpus=0, resources={"TPU": 0}, include_dashboard=False,
                  object_store_memory=100_000_000, _temp_dir=folder) as context:
        print(context.address_info["gcs_address"], flush=True)
        sys.stdin.read()
"""
    # In another folder, as on another machine
    elsewhere = tmp_path_factory.mktemp("head")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=elsewhere, text=True, **pipes) as head:
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield address
        head.communicate()


@pytest.mark.ray
def test_ray_gives_the_results_of_local_processes(cli, demo_file, ray_cluster):
    demo_file()
    Path("sweep.yml").write_text(SWEEP.replace("[0, 7]", "[7]") + BROKEN)
    command = [sys.executable, "-m", "sb3_silfd", "sweep", "sweep.yml", "--ray", ray_cluster, "-o", "on_ray"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 1 and "2 of 4 runs failed" in done.stderr, done.stderr
    cli("sweep sweep.yml --only PPO SILfD")
    on_ray = finals("on_ray/results.csv")
    assert list(on_ray["status"]) == ["finished", "finished", "failed", "failed"]
    run = on_ray.loc[("SILfD", 7), "run"]
    there, here = (SILfD.load(f"{out}/runs/{run}/silfd/Pick-v0_1/Pick-v0.zip") for out in ("on_ray", "results/sweep"))
    th.testing.assert_close(there.policy.state_dict(), here.policy.state_dict())
    assert "2 finished, 0 to do" in cli("sweep sweep.yml -o on_ray --only PPO SILfD").out
