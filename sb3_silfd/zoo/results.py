"""The results file: one CSV row per evaluation. A run's last row has its status, settings and versions."""

import json
import platform
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from sb3_silfd import __version__
from sb3_silfd.utils.files import atomic_write

FILE_NAME = "results.csv"
FORMAT_VERSION = 1
_TEXT = ["method", "algo", "env", "demos", "run", "status", "error", "settings", "versions"]
_NUMBERS = ["seed", "timesteps", "seconds", "return", "success_rate", "n_good", "n_useless", "demo_mean", "demo_best"]
COLUMNS = [*_TEXT[:4], *_NUMBERS, *_TEXT[4:], "format"]


def versions() -> dict[str, str]:
    """The versions of what a result depends on."""
    packages = ("stable_baselines3", "sb3_contrib", "rl_zoo3", "gymnasium", "torch", "numpy")
    return {"sb3_silfd": __version__, **{name: version(name) for name in packages}, "python": platform.python_version()}


def run_rows(labels: Mapping[str, Any], settings: Mapping[str, Any], outcome: Mapping[str, Any]) -> list[dict[str, Any]]:
    """
    :param labels: Values for every row: ``method``, ``algo``, ``env``, ``demos``, ``seed``, ``run``
    :param settings: The run's hyperparameters
    :param outcome: Its ``curve``, ``versions``, ``demo_mean`` and ``demo_best``; or its ``error``
    """
    rows = [{**labels, **point} for point in outcome.get("curve", [{}])]
    if isinstance(settings.get("demos"), dict):
        rows[-1] |= {key: settings["demos"].get(key) for key in ("n_good", "n_useless")}
    rows[-1] |= {key: outcome.get(key) for key in ("demo_mean", "demo_best", "error")}
    rows[-1] |= {
        "status": "failed" if "error" in outcome else "finished",
        "settings": json.dumps(settings, default=str, sort_keys=True),
        "versions": " ".join(f"{name}=={number}" for name, number in outcome.get("versions", {}).items()),
        "format": FORMAT_VERSION,
    }
    return rows


def write_results(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """Write rows made by :func:`run_rows`."""
    table = pd.DataFrame(list(rows), columns=COLUMNS)
    table = table.astype(dict.fromkeys(["seed", "timesteps", "n_good", "n_useless", "format"], "Int64"))
    with atomic_write(path) as file:
        table.to_csv(file, index=False, float_format="%.6g", lineterminator="\n")


def _read_file(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_csv(path, dtype=str, keep_default_na=False)
    except ValueError as error:
        raise ValueError(f"{path} is not a results file (comma-separated UTF-8 text): {error}") from error
    if missing := [column for column in COLUMNS if column not in table]:
        raise ValueError(f"{path} is not a results file: its first line lacks the comma-separated column {missing[0]!r}")
    table = table[table["method"] != ""].copy()
    for column in [*_NUMBERS, "format"]:
        numbers = pd.to_numeric(table[column], errors="coerce")
        for index, text in table[column][numbers.isna() & (table[column].str.strip() != "")].items():
            raise ValueError(f"{path}, row {index + 2}: {column} must be a number, got {text!r}")
        table[column] = numbers
    if table["format"].max() > FORMAT_VERSION:
        raise ValueError(f"{path} was written by a later release: upgrade sb3_silfd")
    table["key"] = [repr((str(path), *labels)) for labels in table[["env", "demos", "method", "seed"]].to_numpy()]
    return table


def read_results(*sources: str | Path) -> pd.DataFrame:
    """
    Read results into one table, with a further column ``key`` that tells one run from another.

    :param sources: Results files, sweep folders, or log folders of ``sb3-silfd train``
    """
    paths: list[Path] = []
    for source in map(Path, sources):
        found = sorted(source.rglob(FILE_NAME)) if source.is_dir() else [source]
        if not found:
            raise FileNotFoundError(f"{source} holds no {FILE_NAME}, which a finished `train` or `sweep` writes")
        paths += found
    return pd.concat([_read_file(path) for path in dict.fromkeys(paths)], ignore_index=True)


def read_outcomes(path: Path) -> dict[str, dict[str, Any]]:
    """The outcomes that :func:`run_rows` was given for a file's finished runs, by the run's name."""
    outcomes = {}
    for _, rows in _read_file(path).groupby("key"):
        last = rows.iloc[-1]
        if last["status"] == "finished":
            outcomes[last["run"]] = {
                "curve": rows[["timesteps", "seconds", "return", "success_rate"]].to_dict("records"),
                "versions": dict(pin.split("==") for pin in last["versions"].split()),
                **last[["demo_mean", "demo_best"]],
            }
    return outcomes
