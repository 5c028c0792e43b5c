"""Expanding a sweep file into runs."""

import os
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from sb3_silfd.utils.checks import as_number
from sb3_silfd.zoo.algorithms import OFFLINE, takes_demos
from sb3_silfd.zoo.config import check_algo, checked, with_bundled
from sb3_silfd.zoo.demo_sources import SOURCE_KEYS, with_demo_source
from sb3_silfd.zoo.launch import check_env, check_known, fingerprint, slug
from sb3_silfd.zoo.yaml_file import as_mapping, read_yaml

MAX_RUNS = 100_000
#: How runs are evaluated, unless the sweep or a method says otherwise
_EVALUATION = {"n_evaluations": 20, "eval_episodes": 10, "eval_envs": 1}
_KEYS = ("envs", "methods", "demos", "seeds", "n_timesteps", "hyperparams", "gym_packages", *_EVALUATION)


@dataclass(frozen=True)
class Run:
    """One model to train. ``demos`` names the demo set, and is empty for a method that takes none from the sweep."""

    method: str
    demos: str
    algo: str
    env: str
    seed: int
    settings: dict[str, Any]
    n_evaluations: int
    eval_episodes: int
    eval_envs: int
    gym_packages: list[str]
    #: Changes with whatever changes what is measured, apart from the algorithm and seed, and not with the labels
    key: str

    @property
    def name(self) -> str:
        """The run's folder."""
        return f"{self.algo}_{slug(self.env)}_{self.key}_seed{self.seed}"

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.method, self.env, self.demos, f"seed {self.seed}"]))


@cache
def _checksum(path: Path, modified: int) -> int:
    """``modified`` only keys the cache: a file is read once, however many methods use it."""
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _by_content(source: Any) -> Any:
    """Replace paths with checksums, so that new data means a new run, and a moved or copied file does not."""
    if isinstance(source, dict):
        return {key: _by_content(item) if key == "source" else item for key, item in source.items()}
    if isinstance(source, list):
        return [_by_content(item) for item in source]
    if not isinstance(source, str) or not os.path.exists(source):
        return source
    paths = sorted(Path(source).rglob("*")) if os.path.isdir(source) else [Path(source)]
    return [_checksum(path, path.stat().st_mtime_ns) for path in paths if path.is_file()]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _named(value: Any, what: str) -> dict[str, Any]:
    """A mapping from names, which may also be written as a list of names or as one name."""
    if not isinstance(value, dict):
        if not all(isinstance(name, str) for name in _as_list(value)):
            raise ValueError(f"{what} must be a list of names, or `name: settings` lines without dashes")
        value = dict.fromkeys(_as_list(value))
    for name in value:
        # YAML reads `no` as false, and spreadsheets would run a name like =x as a formula
        if isinstance(name, bool | None) or not str(name)[:1].isalnum():
            raise ValueError(f"{name!r} under {what} is not a name: quote it, and start it with a letter or a digit")
    return {str(name): item for name, item in value.items()}


def _demo_sets(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        sets = {Path(str(source)).name: source for source in _as_list(value)}
        if len(sets) < len(_as_list(value)):
            raise ValueError("Two sources under demos share a file name: write them as `name: source` lines")
        value = sets
    elif value.keys() & {"n_good", "n_useless", "source", "teachers"}:
        raise ValueError(f"Each set under demos needs a name, as in `demos: {{mixed: {value}}}`")
    sets = _named(value, "demos")
    if blank := [name for name, source in sets.items() if source is None]:
        raise ValueError(f"The demo set {blank[0]!r} has no source")
    return sets


def _count(value: Any, name: str, least: int = 1) -> int:
    count = as_number(name, value, int, least)
    if isinstance(value, bool) or count >= 2**32:
        raise ValueError(f"{name} must be a whole number below {2**32:,}, not {value!r}")
    return count


def _cases(sweep: Mapping[str, Any]) -> Iterator[tuple[str, str, str, str, dict[str, Any]]]:
    """Each method, algorithm, env and demo set, with the settings that the file gives them."""
    shared = as_mapping(sweep.get("hyperparams"), "hyperparams")
    if "n_timesteps" in sweep:
        shared = {**shared, "n_timesteps": sweep["n_timesteps"]}
    envs = _named(sweep["envs"], "envs")
    for env_id in envs:
        check_env(env_id, _as_list(sweep.get("gym_packages")), "under gym_packages")
    for method, value in _named(sweep["methods"], "methods").items():
        own = dict(as_mapping(value, f"The method {method}"))
        algo = str(own.pop("algo", method)).lower()
        check_algo(algo)
        own_envs = _named(own.pop("envs", list(envs)), f"envs of {method}")
        for env_id, for_pair in own_envs.items():
            check_known(env_id, envs, "env", f"of {method}", "List it under the sweep's envs too.")
            for_env = dict(as_mapping(envs[env_id], env_id))
            demo_sets = _demo_sets(for_env.pop("demos", sweep.get("demos")))
            for_method = {**own, **as_mapping(for_pair, f"{env_id} under {method}")}
            settings = {**shared, **for_env}
            if algo in OFFLINE:  # a budget of env steps says nothing of their gradient steps
                settings.pop("n_timesteps", None)
            settings |= for_method
            if not demo_sets or not takes_demos(algo) or for_method.keys() & {"demos", "teachers"}:
                yield method, algo, env_id, "", settings
                continue
            for name, source in demo_sets.items():
                given = source if isinstance(source, dict) and "teachers" in source else {"demos": source}
                yield method, algo, env_id, name, {**settings, **given}


def _expand(sweep: Mapping[str, Any]) -> list[Run]:
    for key in sweep:
        check_known(key, _KEYS, "key")
    for key in ("envs", "methods", "seeds"):
        if not sweep.get(key):
            raise ValueError(f"`{key}:` is missing or empty")
    seeds = sweep["seeds"]
    seeds = [_count(seed, "A seed", 0) for seed in seeds] if isinstance(seeds, list) else range(_count(seeds, "seeds"))
    shared_evaluation = {name: _count(sweep.get(name, default), name) for name, default in _EVALUATION.items()}
    cases: list[Run] = []
    for method, algo, env_id, demos, given in _cases(sweep):
        if (len(cases) + 1) * len(seeds) > MAX_RUNS:
            raise ValueError(f"A sweep may have {MAX_RUNS:,} runs at most")
        try:
            n_evaluations, episodes, n_envs = (_count(given.pop(name, n), name) for name, n in shared_evaluation.items())
            settings = with_demo_source(algo, env_id, checked(algo, with_bundled(algo, env_id, given)))
        except ValueError as error:
            raise ValueError(f"{method} on {env_id}: {error}") from error
        contents = {name: _by_content(settings[name]) for name in settings.keys() & SOURCE_KEYS}
        key = fingerprint([env_id, settings | contents, (n_evaluations, episodes)])
        evaluation = n_evaluations, episodes, min(n_envs, episodes)
        cases.append(Run(method, demos, algo, env_id, 0, settings, *evaluation, _as_list(sweep.get("gym_packages")), key))
    # Seed by seed, so that a sweep stopped early has every case
    return [replace(case, seed=seed) for seed in dict.fromkeys(seeds) for case in cases]


def read_sweep(path: str | Path) -> list[Run]:
    """Read a sweep file and check all of its runs' settings."""
    sweep = read_yaml(path)
    try:
        return _expand(sweep)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
