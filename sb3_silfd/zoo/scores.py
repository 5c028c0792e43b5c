"""Summing up runs over their seeds."""

import json
import re

import numpy as np
import pandas as pd

from sb3_silfd.utils.intervals import interval

#: What the seeds of one result have in common
CASE = ["env", "demos", "method"]


def _distinct_names(finals: pd.DataFrame) -> pd.Series:
    """Method names that tell apart runs of one case with different settings, which are not seeds of one result."""
    names = finals["method"].copy()
    for _, case in finals.groupby(CASE):
        settings = [json.loads(text or "{}") for text in case["settings"]]
        keys = [key for key in sorted(set().union(*settings)) if any(one.get(key) != settings[0].get(key) for one in settings)]
        for index, one in zip(case.index, settings, strict=True):
            if differences := ", ".join(f"{key}={one[key]}" for key in keys if key in one):
                names[index] += f" ({differences})"
    return names


def final_rows(results: pd.DataFrame) -> pd.DataFrame:
    """The last row of each run in a table from ``read_results``. Of runs with equal settings and seed, one counts."""
    finals = results[results["status"] != ""].copy()
    finals["method"] = _distinct_names(finals)
    return finals.drop_duplicates([*CASE, "seed"], keep="last")


def score_table(results: pd.DataFrame) -> pd.DataFrame:
    """One row a case: the mean final return with its 95% interval, the seeds behind it, and the mean cost."""
    rows = []
    for key, case in final_rows(results).groupby(CASE, sort=False):
        done = case[case["status"] == "finished"]
        mean, half = interval(done["return"].to_numpy()) if len(done) else (np.nan, np.nan)
        rows.append(
            dict(zip(CASE, key, strict=True))
            | {
                "return": mean,
                "low": mean - half,
                "high": mean + half,
                "min": done["return"].min(),
                "max": done["return"].max(),
            }
            | {"seeds": len(done), "failed": len(case) - len(done)}
            | {column: done[column].mean() for column in ("success_rate", "demo_mean", "timesteps", "seconds")}
        )
    table = pd.DataFrame(rows)
    # By env, then demo set, each in the order of the sweep file
    return table.sort_values(["env", "demos"], key=lambda labels: pd.Series(labels.factorize()[0]), kind="stable")


def _number(value: float) -> str:
    return "" if np.isnan(value) else f"{value:,.0f}" if abs(value) >= 1000 else f"{round(value, 9) + 0.0:.4g}"


def markdown(table: pd.DataFrame) -> str:
    """A table from :func:`score_table` as Markdown, without the columns that are empty."""

    def span(low: str, high: str) -> list[str]:
        return [
            f"{_number(a)} to {_number(b)}" if np.isfinite(a) else "" for a, b in zip(table[low], table[high], strict=True)
        ]

    columns = {
        key.capitalize(): [re.sub(r"([\\|*`<\[])", r"\\\1", " ".join(text.split())) for text in table[key]] for key in CASE
    }
    columns |= {
        "Final return": [_number(value) for value in table["return"]],
        "95% interval": span("low", "high"),
        "Range": span("min", "max") if (table["seeds"] > 1).any() else [],
        "Seeds": [
            f"{n}" + (f" (+{failed} failed)" if failed else "")
            for n, failed in zip(table["seeds"], table["failed"], strict=True)
        ],
        "Success": ["" if np.isnan(rate) else f"{rate:.0%}" for rate in table["success_rate"]],
        "Demos' mean": [_number(value) for value in table["demo_mean"]],
        "Timesteps": [_number(value) for value in table["timesteps"]],
        "Seconds": [_number(round(value, 1)) for value in table["seconds"]],
    }
    padded = []
    for name, cells in columns.items():
        if any(cells):
            width = max(map(len, [name, *cells]))
            padded.append([cell.ljust(width) for cell in (name, "-" * width, *cells)])
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*padded, strict=True)) + "\n"
