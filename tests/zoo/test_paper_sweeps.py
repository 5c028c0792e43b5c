from pathlib import Path

import pytest

from benchmarks.tune_sweeps import PLANS, scores
from sb3_silfd.zoo.demo_sources import load_teachers
from sb3_silfd.zoo.sweep_file import read_sweep

FOLDER = Path(__file__).parents[2] / "benchmarks" / "sweeps"
#: Cases times seeds. SIL takes no demos, so on Chain it runs once and not for each of three sets.
N_RUNS = {
    "chain": (10 * 3 + 1) * 5,
    "pommerman": 11 * 3,
    "control": 11 * 4 * 3,
    "dilution": 3 * 4 * 3,
    "teachers": (7 * 3 + 1) * 3,
}
ON_POLICY = ("silfd", "silfil", "sil", "bcsil", "bc_ppo", "pofd")


def scaling(run):
    """Whether inputs are standardised, by VecNormalize or by the demonstrations, and whether rewards are normalised."""
    normalize = run.settings.get("normalize", False)
    flags = normalize if isinstance(normalize, dict) else {"norm_obs": normalize, "norm_reward": normalize}
    return flags["norm_obs"] or (run.algo != "sil" and run.settings.get("preset") != "paper"), flags["norm_reward"]


@pytest.mark.parametrize("name", N_RUNS)
def test_sweep_expands_and_is_fair(name):
    runs = read_sweep(FOLDER / f"{name}.yml")
    assert len({run.name for run in runs}) == N_RUNS[name]
    shared = ("n_timesteps", "n_envs", "n_steps", "batch_size", "n_epochs", "gamma")
    for env in {run.env for run in runs}:
        rivals = [run for run in runs if run.env == env and (name == "teachers" or run.algo in ON_POLICY)]
        assert len({tuple(run.settings.get(key) for key in shared) for run in rivals}) == 1
        assert len({scaling(run) for run in rivals}) == 1 or not any(run.settings.get("normalize") for run in rivals)


@pytest.mark.parametrize("name", PLANS)
def test_each_method_has_the_rate_that_tuning_chose(name):
    chosen = scores(name)["chosen"]
    for run in read_sweep(FOLDER / f"{name}.yml"):
        if run.env == PLANS[name][0]:
            assert run.settings.get("learning_rate", 3e-4 if run.algo in ON_POLICY else 1e-3) == chosen[run.method], run


def test_teachers_are_bundled():
    names = {name for run in read_sweep(FOLDER / "teachers.yml") for name in run.settings.get("teachers", [])}
    assert len(names) == 10 and all(map(callable, load_teachers(sorted(names))))
