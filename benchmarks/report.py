"""
Redraws the figures of the papers' sweeps from the committed results, and prints the tables of docs/results.md.

    python -m benchmarks.report
"""

import numpy as np
import pandas as pd

from benchmarks.tune_sweeps import RESULTS
from sb3_silfd.utils.files import atomic_write
from sb3_silfd.zoo.figures import plot_curves, plot_final
from sb3_silfd.zoo.results import read_results

OURS, PEER = "SILfD", "BC then PPO"
FIGURES = {
    "chain/final_n_useless": plot_final,
    "pommerman/curves_steps": plot_curves,
    "control/curves_steps": plot_curves,
    "control/curves_seconds": lambda results: plot_curves(results[results["method"].isin([OURS, PEER])], "seconds"),
    "dilution/curves_steps": plot_curves,
    "teachers/curves_steps": plot_curves,
}


def print_table(table: pd.DataFrame) -> None:
    rows = [["", *table.columns], ["---"] * (table.shape[1] + 1), *table.fillna("").itertuples()]
    print("\n".join(f"| {' | '.join(row)} |" for row in rows), end="\n\n")


def by_seed(scores: pd.DataFrame, columns: str, value: str = "return") -> pd.DataFrame:
    """A row for each method, with cells like ``mean (seed 0, seed 1, ...)``. Seeds that agree are not listed."""

    def cell(values: pd.Series) -> str:
        seeds = [str(round(one)) for one in values]
        return str(round(values.mean())) + (f" ({', '.join(seeds)})" if len(set(seeds)) > 1 else "")

    return scores.pivot_table(value, "method", columns, cell, sort=False)


def time_to_score(results: pd.DataFrame) -> pd.Series:
    """Seconds until the first evaluation at which the mean over seeds is as high as the peer's final one."""
    curves = {}
    for method in (OURS, PEER):
        runs = results[results["method"] == method]
        curves[method] = runs.groupby(runs.groupby("key").cumcount())[["seconds", "return"]].mean()
    final = curves[PEER].iloc[-1]
    ours, theirs = (curve["seconds"].where(curve["return"] >= final["return"], np.inf).min() for curve in curves.values())
    return pd.Series(
        {"Peer's final return": final["return"], "Peer's run": final["seconds"], "Peer first": theirs, OURS: ours}
    )


def main() -> None:
    sweeps = {name: read_results(RESULTS / name / "results.csv") for name in dict.fromkeys(f.split("/")[0] for f in FIGURES)}
    for name, plot in FIGURES.items():
        with atomic_write(RESULTS / f"{name}.png") as file:
            plot(sweeps[name.split("/")[0]]).savefig(file, format="png", dpi=90)

    finals = {name: results[results["status"] == "finished"] for name, results in sweeps.items()}
    print_table(by_seed(finals["chain"], "demos"))
    print_table(by_seed(finals["pommerman"].assign(won=lambda runs: 100 * runs["success_rate"]), "env", "won"))
    print_table(by_seed(finals["control"], "env"))
    print_table(by_seed(finals["dilution"], "env"))
    # The second paper is about the speed of learning, which the mean of all evaluations shows better than the last.
    print_table(
        by_seed(sweeps["teachers"].groupby(["method", "env", "seed"], sort=False)["return"].mean().reset_index(), "env")
    )

    tasks = pd.concat([sweeps["control"], sweeps["pommerman"]]).groupby("env", sort=False)
    times = pd.DataFrame({env: time_to_score(results) for env, results in tasks}).T
    print_table(times.map("{:.3g}".format))
    for column in ("Peer's run", "Peer first"):
        print(f"{OURS} / {column}, geometric mean: {np.exp(np.log(times[OURS] / times[column]).mean()):.2f}")


if __name__ == "__main__":
    main()
