"""
Writes the manual's tables from the results in ``benchmarks/results/``, and with ``--figures`` redraws its pictures.

A table stands between a comment, which holds the arguments of one of ``TABLES`` as YAML, and ``<!-- end -->``::

    <!-- scores: {sweep: control, columns: env, demos: true} -->
    <!-- end -->
"""

import argparse
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from sb3_silfd.utils.files import atomic_write
from sb3_silfd.utils.intervals import interval
from sb3_silfd.zoo.figures import plot_curves, plot_final
from sb3_silfd.zoo.launch import selected
from sb3_silfd.zoo.results import FILE_NAME, read_results
from sb3_silfd.zoo.yaml_file import parse_yaml

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks" / "results"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
#: What a run's evaluations come to, in the column of the ``metric``
VALUES: dict[str, Callable[[pd.DataFrame, pd.Series], float]] = {
    "final": lambda run, scores: scores.iloc[-1],
    "average": lambda run, scores: scores.mean(),
    "seconds": lambda run, scores: run["seconds"].iloc[-1],
    # How far it ends below its best, in percent of its gain
    "drop": lambda run, scores: 100 * (scores.max() - scores.iloc[-1]) / (np.ptp(scores) or 1),
}


@cache
def _read(sweep: str) -> pd.DataFrame:
    results = read_results(RESULTS / sweep / FILE_NAME)
    if (results["status"] == "failed").any():
        raise ValueError(f"{sweep} has failed runs, and a table without them would flatter their method")
    return results.assign(success_rate=100 * results["success_rate"])


def _results(sweep: str | Sequence[str], only: Sequence[str]) -> pd.DataFrame:
    results = pd.concat(map(_read, [sweep] if isinstance(sweep, str) else sweep), ignore_index=True)
    return results[selected(results[["method", "env", "demos"]].to_numpy().tolist(), only)]


def _number(value: float, beside: float = 0) -> str:
    """Three digits, or as many decimals as a larger number ``beside`` it has."""
    size = max(abs(value), abs(beside))
    decimals = 0 if size >= 100 else 1 if size >= 10 else 2
    return "never" if np.isinf(value) else re.sub(r"\.0+$|(?<=\.\d)0$", "", f"{round(value, decimals) + 0.0:,.{decimals}f}")


def _cell(values: pd.Series, statistic: str) -> str:
    if values.nunique() == 1 or statistic == "max":
        return _number(values.max())
    if statistic == "median" or np.isinf(values).any():
        return f"{_number(values.median())} ({_number(values.min())} to {_number(values.max())})"
    mean, half = map(float, interval(values.to_numpy()))
    return f"{_number(mean, half)} ± {_number(half, mean)}"


def scores(
    sweep: str | Sequence[str],
    columns: str = "env",
    only: Sequence[str] = (),
    metric: str = "return",
    value: str = "final",
    until: float = np.inf,
    steps_to: float | None = None,
    minus: str | None = None,
    statistic: str = "mean",
    demos: bool = False,
) -> pd.DataFrame:
    """
    A row for each method.

    :param columns: ``env`` or ``demos``
    :param only: Methods, envs and demo sets, as for ``sweep --only``
    :param metric: ``return``, or ``success_rate`` in percent
    :param value: One of ``VALUES``
    :param until: Leave out the evaluations after this timestep
    :param steps_to: In place of ``value``, the timesteps until the metric first reaches this
    :param minus: The method whose value on the same seed is subtracted
    :param statistic: Over seeds: ``mean`` with its 95% Student's t interval, ``median`` with the range, or ``max``
    :param demos: Begin with the demonstrations' mean return
    """
    results = _results(sweep, only)

    def reduce(run: pd.DataFrame) -> float:
        if steps_to is not None:
            return run["timesteps"].where(run[metric] >= steps_to, np.inf).min()
        return VALUES[value](run, run[metric])

    early = results[results["timesteps"] <= until]
    runs = pd.DataFrame([{**run.iloc[-1], "value": reduce(run)} for _, run in early.groupby("key", sort=False)])
    if runs.duplicated(["method", columns, "seed"]).any():
        raise ValueError(f"A cell of {sweep} would mix several envs or demo sets: choose one with `only`")
    if minus is not None:
        baseline = runs[runs["method"] == minus].set_index(["env", "seed"])["value"]
        runs = runs[runs["method"] != minus].join(baseline.rename("baseline"), on=["env", "seed"], how="inner")
        runs["value"] -= runs["baseline"]
    table = runs.dropna(subset="value").pivot_table("value", "method", columns, lambda x: _cell(x, statistic), sort=False)
    if demos:
        means = results.groupby(columns)["demo_mean"].mean().dropna().map(_number)
        table = pd.concat([means.to_frame("Demonstrations").T.reindex(columns=table.columns), table])
    return table


def times(
    sweep: str | Sequence[str], method: str, against: Sequence[str], only: Sequence[str] = (), metric: str = "return"
) -> pd.DataFrame:
    """For each env, the seconds until the mean over seeds reaches the final score of the best baseline ``against`` it."""
    rows = {}
    for env, results in _results(sweep, only).groupby("env", sort=False):
        curves = {
            name: runs.groupby(runs.groupby("key").cumcount())[["seconds", metric]].mean()
            for name, runs in results.groupby("method")
        }
        baseline = max((curves[name] for name in against), key=lambda curve: curve[metric].iloc[-1])
        whole, final = baseline.iloc[-1]
        ours, first = (curve["seconds"].where(curve[metric] >= final, np.inf).min() for curve in (curves[method], baseline))
        rows[env] = {method: ours, "Baseline, whole run": whole, "Baseline, first at that score": first}
    table = pd.DataFrame(rows).T
    table.loc[f"{method}'s share, geometric mean"] = np.exp(np.log(table.rdiv(table[method], axis=0)).mean())
    return table.map(_number)


def csv(file: str, columns: Sequence[str] = (), match: str = "") -> pd.DataFrame:
    """These ``columns`` of any CSV file, or all, in the rows whose first cell holds the regular expression ``match``."""
    table = pd.read_csv(RESULTS / file)
    table = table[list(columns or table)]
    table = table.set_index(table.columns[0])
    return table[table.index.str.contains(match)].map(lambda cell: cell if isinstance(cell, str) else _number(cell))


def write_csv(file: str, rows: Mapping[str, Mapping[str, object]]) -> None:
    """Print named rows, and keep them for ``csv``."""
    table = pd.DataFrame.from_dict(rows, orient="index")
    print(table.to_string())
    with atomic_write(RESULTS / file) as output:
        table.to_csv(output, index_label="name", float_format="%.6g", lineterminator="\n")


TABLES: dict[str, Callable[..., pd.DataFrame]] = {"scores": scores, "times": times, "csv": csv}
_TABLE = re.compile(rf"^(<!-- ({'|'.join(TABLES)}): (.*?) -->\n).*?^(?=<!-- end -->)", re.DOTALL | re.MULTILINE)


def _markdown(table: pd.DataFrame, names: Mapping[str, str]) -> str:
    def name(label: str) -> str:
        return names.get(label) or re.sub(r"^(SILfD|Business)/|(Sparse)?-v\d+$", "", label)

    rows = [[name(label), *cells] for label, *cells in table.fillna("").itertuples()]
    lines = [["", *map(name, table.columns)], ["---"] * (table.shape[1] + 1), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _is_unmeasured(sweep: str | Sequence[str] | None) -> bool:
    """Whether it names a sweep file that has no results. Its tables stay empty."""
    return (ROOT / "benchmarks" / "sweeps" / f"{sweep}.yml").exists() and not (RESULTS / str(sweep) / FILE_NAME).exists()


def with_tables(page: str) -> str:
    """A page's text with its tables written anew. In each, ``names`` maps labels to the text to show."""

    def write(match: re.Match[str]) -> str:
        arguments = parse_yaml(match[3], match[1])
        names = arguments.pop("names", {})
        if _is_unmeasured(arguments.get("sweep")):
            return match[1]
        return f"{match[1]}\n{_markdown(TABLES[match[2]](**arguments), names)}\n"

    written, n_tables = _TABLE.subn(write, page)
    if n_tables != page.count("\n<!-- end -->") or n_tables != len(re.findall(r"^<!-- \w+: \{", page, re.MULTILINE)):
        raise ValueError(f"A table needs a comment that starts with one of {list(TABLES)}, and one that says `end`")
    return written


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--figures", action="store_true", help="also redraw each picture of a sweep that a page links to")
    args = parser.parse_args()
    pages = {path: path.read_text(encoding="utf-8") for path in PAGES}
    for path, page in pages.items():
        if (written := with_tables(page)) != page:
            with atomic_write(path) as file:
                file.write(written.encode())
            print(f"Wrote {path.relative_to(ROOT)}")
    pictures = re.findall(r"benchmarks/results/(\w+)/(curves|final)_(\w+)\.png", "".join(pages.values()))
    for sweep, kind, x in dict.fromkeys(pictures) if args.figures else ():
        with atomic_write(RESULTS / sweep / f"{kind}_{x}.png") as file:
            (plot_curves if kind == "curves" else plot_final)(_read(sweep), x).savefig(file, format="png", dpi=90)


if __name__ == "__main__":
    main()
