"""
The tuning that every method of the papers' sweeps gets: two learning rates, each for half a run on one task.

    python -m benchmarks.tune_sweeps [SWEEP ...] [-j JOBS]

It prints the rate chosen for each method, which is the one that its sweep file holds.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import pandas as pd

from sb3_silfd.zoo.results import FILE_NAME, read_results
from sb3_silfd.zoo.sweep import Sweep
from sb3_silfd.zoo.sweep_file import Run, read_sweep

SWEEPS, RESULTS = Path(__file__).parent / "sweeps", Path(__file__).parent / "results"
#: The sweeps report seeds from 0 up
SEED = 100
#: A method keeps its usual rate unless the other scores this much more
MARGIN = 0.05
#: The usual rate is the first of a plan, except for these
OWN_RATE = dict.fromkeys(["bc", "dt", "dqfd", "ddpgfd"], 1e-3)
#: For each sweep: the task, the demo set and the learning rates
PLANS: dict[str, tuple[str, str, tuple[float | str, ...]]] = {
    "chain": ("SILfD/Chain-v0", "n=9", (3e-4, 1e-3)),
    "pommerman": ("SILfD/Pommerman-v0", "300 demos", ("lin_5e-4", "lin_1.5e-3")),
    "control": ("SILfD/CheetahRunSparse-v0", "25 demos", (3e-4, 1e-3)),
    "teachers": ("InvertedPendulum-v5", "teacher of return 100", (1e-3, 3e-3)),
}


def trials(name: str) -> list[Run]:
    """The tuning runs of a sweep. Each names its learning rate in place of its demo set."""
    env, demos, rates = PLANS[name]
    runs = []
    for run in read_sweep(SWEEPS / f"{name}.yml"):
        if (run.env, run.seed) == (env, 0) and run.demos in (demos, ""):
            for rate in rates:
                settings = run.settings | {"learning_rate": rate, "n_timesteps": run.settings["n_timesteps"] // 2}
                runs.append(replace(run, demos=str(rate), seed=SEED, settings=settings))
    return runs


def scores(name: str) -> pd.DataFrame:
    """By method: each rate's mean return over the evaluations in the run's second half, and the rate that is ``chosen``."""
    results = read_results(RESULTS / f"{name}_tuning" / FILE_NAME)
    late = results[results["timesteps"] >= results.groupby("run")["timesteps"].transform("max") / 2]
    table = late.pivot_table("return", "method", "demos", sort=False)
    rates, chosen = PLANS[name][2], {}
    for method, algo in results.groupby("method")["algo"].first().items():
        usual, other = rates[::-1] if algo in OWN_RATE and rates[1] == OWN_RATE[algo] else rates
        kept, tried = table.loc[method, [str(usual), str(other)]]
        chosen[method] = other if tried > kept + MARGIN * abs(kept) else usual
    return table.assign(chosen=pd.Series(chosen))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sweeps", nargs="*", default=list(PLANS), metavar="SWEEP", help=", ".join(PLANS))
    parser.add_argument("-j", "--jobs", type=int)
    args = parser.parse_args()
    for name in args.sweeps:
        sweep = Sweep(trials(name), RESULTS / f"{name}_tuning")
        sweep.execute(sweep.runs, args.jobs)
        print(scores(name).to_string())


if __name__ == "__main__":
    main()
