import json

import pytest

from benchmarks.tune_sweeps import PLANS, RESULTS, SWEEPS, scores
from sb3_silfd.zoo.demo_sources import load_teachers
from sb3_silfd.zoo.results import read_runs
from sb3_silfd.zoo.sweep_file import read_sweep

PAPERS = ("chain", "pommerman", "control", "dilution", "teachers")
#: Their pages say which runs are done
UNFINISHED = ("memory", "sac", "users")
ON_POLICY = ("silfd", "silfil", "sil", "bcsil", "bc_ppo", "pofd")


def scaling(run):
    """Whether inputs are standardised, by VecNormalize or by the demonstrations, and whether rewards are normalised."""
    normalize = run.settings.get("normalize", False)
    flags = normalize if isinstance(normalize, dict) else {"norm_obs": normalize, "norm_reward": normalize}
    return flags["norm_obs"] or (run.algo != "sil" and run.settings.get("preset") != "paper"), flags["norm_reward"]


@pytest.mark.parametrize("name", sorted(path.stem for path in SWEEPS.glob("*.yml")))
def test_committed_results_are_those_of_the_sweep_file(name):
    """Published figures come from the settings that the file shows, and no seed is left out."""
    runs = {run.labels: run for run in read_sweep(SWEEPS / f"{name}.yml")}
    path = RESULTS / name / "results.csv"
    results = read_runs(path) if path.exists() else {}
    if name in UNFINISHED:
        # Each method has the first of its seeds, however many
        latest = {labels[:-1]: labels[-1] for labels in sorted(results)}
        runs = {labels: run for labels, run in runs.items() if labels[-1] <= latest.get(labels[:-1], -1) or not results}
    assert runs and (not results or results.keys() == runs.keys())
    for labels, rows in results.items():
        recorded = json.loads(rows[-1]["settings"])
        assert rows[-1]["status"] == "finished" and runs[labels].settings.items() <= recorded.items(), labels


@pytest.mark.parametrize("name", PAPERS)
def test_rivals_have_the_same_budget_and_scaling(name):
    runs = read_sweep(SWEEPS / f"{name}.yml")
    shared = ("n_timesteps", "n_envs", "n_steps", "batch_size", "n_epochs", "gamma")
    for env in {run.env for run in runs}:
        rivals = [run for run in runs if run.env == env and (name == "teachers" or run.algo in ON_POLICY)]
        assert len({tuple(run.settings.get(key) for key in shared) for run in rivals}) == 1
        assert len({scaling(run) for run in rivals}) == 1 or not any(run.settings.get("normalize") for run in rivals)


@pytest.mark.parametrize("name", PLANS)
def test_each_method_has_the_rate_that_tuning_chose(name):
    chosen = scores(name)["chosen"]
    for run in read_sweep(SWEEPS / f"{name}.yml"):
        if run.env == PLANS[name][0]:
            assert run.settings.get("learning_rate", 3e-4 if run.algo in ON_POLICY else 1e-3) == chosen[run.method], run


def test_teachers_are_bundled():
    names = {name for run in read_sweep(SWEEPS / "teachers.yml") for name in run.settings.get("teachers", [])}
    assert len(names) == 10 and all(map(callable, load_teachers(sorted(names))))
