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
#: Where users' names stand. One that a spreadsheet would run as a formula is written after an apostrophe.
_NAMES, _FORMULA = ["method", "demos"], r"[-=+@'\t\r]"
#: The method, env, demo set and seed, which tell the runs of one file apart
Labels = tuple[str, str, str, int]


def versions() -> dict[str, str]:
    """The versions of what a result depends on."""
    packages = ("stable_baselines3", "sb3_contrib", "rl_zoo3", "gymnasium", "torch", "numpy")
    return {"sb3_silfd": __version__, **{name: version(name) for name in packages}, "python": platform.python_version()}


def run_rows(labels: Mapping[str, Any], settings: Mapping[str, Any], outcome: Mapping[str, Any]) -> list[dict[str, Any]]:
    """
    :param labels: Values for every row: ``method``, ``algo``, ``env``, ``demos``, ``seed``, ``run``
    :param settings: The run's hyperparameters
    :param outcome: Its ``curve``, ``versions``, ``demo_mean``, ``demo_best`` and ``demos_fingerprint``; or its ``error``
    """
    rows = [{**labels, **point} for point in outcome.get("curve", [{}])]
    if isinstance(settings.get("demos"), dict):
        rows[-1] |= {key: settings["demos"].get(key) for key in ("n_good", "n_useless")}
    rows[-1] |= {key: outcome.get(key) for key in ("demo_mean", "demo_best", "error")}
    if "demos_fingerprint" in outcome:  # so that runs on a file's old and new contents are not taken for seeds of one result
        settings = {**settings, "demos_fingerprint": outcome["demos_fingerprint"]}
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
    for column in _NAMES:
        table[column] = table[column].astype("string").str.replace(f"^(?={_FORMULA})", "'", regex=True)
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
    for column in _NAMES:
        table[column] = table[column].str.replace(f"^'(?={_FORMULA})", "", regex=True)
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


def read_runs(path: Path) -> dict[Labels, list[dict[str, Any]]]:
    """The rows of each run in a results file, as :func:`write_results` takes them."""
    runs: dict[Labels, list[dict[str, Any]]] = {}
    for row in _read_file(path)[COLUMNS].to_dict("records"):
        runs.setdefault((row["method"], row["env"], row["demos"], int(row["seed"])), []).append(row)
    return runs
