"""Expanding a sweep file into runs."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from sb3_silfd.demonstrations import Demonstrations
from sb3_silfd.utils.checks import as_number
from sb3_silfd.zoo.algorithms import describe
from sb3_silfd.zoo.config import bundled_entry, check_algo, checked, with_bundled
from sb3_silfd.zoo.demo_sources import (
    is_bundled,
    is_made,
    is_on_disk,
    load_arguments,
    located,
    made_demos,
    with_checksums,
    with_demo_source,
)
from sb3_silfd.zoo.identity import by_content, demos_fingerprint, fingerprint
from sb3_silfd.zoo.launch import check_env, check_known, slug
from sb3_silfd.zoo.results import Labels
from sb3_silfd.zoo.yaml_file import as_mapping, read_yaml

MAX_RUNS = 100_000
#: How runs are evaluated, unless the sweep, an env or a method says otherwise
_EVALUATION = {"n_evaluations": 20, "eval_episodes": 10, "eval_envs": 1, "final_episodes": None, "deterministic": None}
_KEYS = ("envs", "methods", "demos", "seeds", "n_timesteps", "hyperparams", "zoo_defaults", "gym_packages", *_EVALUATION)


@dataclass(frozen=True)
class Data:
    """
    Where a sweep's demonstrations come from. Nothing is read until a run that needs it is chosen.

    :param folder: What relative paths start from
    """

    folder: Path
    _made: dict[str, Demonstrations] = field(default_factory=dict)
    _fingerprints: dict[str, str] = field(default_factory=dict)

    def made(self, env_id: str, source: dict[str, Any]) -> Demonstrations:
        """A function's demonstrations. It is called once, and all runs get that result."""
        key = json.dumps([env_id, source], default=str)
        if key not in self._made:
            self._made[key] = Demonstrations.load(made_demos(env_id, **source))
        return self._made[key]

    def contents(self, env_id: str, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The settings, with checksums in place of the data that they name."""
        settings = located(settings, self.folder)
        source = settings.get("demos")
        if source is not None and not is_bundled(source) and not is_on_disk(source):
            key = json.dumps([env_id, source], default=str)
            if key not in self._fingerprints:
                self._fingerprints[key] = demos_fingerprint(self._read(env_id, source, settings.get("allow_pickle", False)))
            settings["demos"] = {"fingerprint": self._fingerprints[key]}
        return by_content(with_checksums(settings))

    def _read(self, env_id: str, source: Any, allow_pickle: bool) -> Demonstrations:
        if is_made(source):
            return self.made(env_id, source)
        try:
            return Demonstrations.load(**{"allow_pickle": allow_pickle, **load_arguments(source)})
        except FileNotFoundError as error:
            raise FileNotFoundError(f"{error} Paths start from {self.folder}; --data names another folder.") from error


@dataclass(frozen=True)
class Run:
    """
    One model to train. ``demos`` names the demo set, and is empty for a method that takes none from the sweep.

    ``settings`` keep their paths as the file gives them, so results do not tell where they were computed.
    """

    method: str
    demos: str
    algo: str
    env: str
    seed: int
    settings: dict[str, Any]
    gym_packages: list[str]
    data: Data
    n_evaluations: int
    eval_episodes: int
    eval_envs: int
    final_episodes: int | None
    deterministic: bool | None

    @property
    def labels(self) -> Labels:
        return self.method, self.env, self.demos, self.seed

    @cached_property
    def name(self) -> str:
        """The run's folder. It changes with whatever changes the result, and not with the labels."""
        options = {name: getattr(self, name) for name in ("eval_envs", "final_episodes", "deterministic")}
        # Options count where they are set, so that a new one leaves the names of finished runs as they are
        evaluation = [self.n_evaluations, self.eval_episodes, *(x for x in options.items() if x[1] != _EVALUATION[x[0]])]
        key = fingerprint([self.env, self.data.contents(self.env, self.settings), evaluation])
        return f"{self.algo}_{slug(self.env)}_{key}_seed{self.seed}"

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.method, self.env, self.demos, f"seed {self.seed}"]))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _named(value: Any, what: str) -> dict[str, Any]:
    """A mapping from names, which may also be written as a list of names or as one name."""
    if not isinstance(value, dict):
        if not all(isinstance(name, str) for name in _as_list(value)):
            raise ValueError(f"{what} must be a list of names, or `name: settings` lines without dashes")
        value = dict.fromkeys(_as_list(value))
    if not all(str(name).strip() for name in value):
        raise ValueError(f"A name under {what} is blank")
    return value


def _demo_sets(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        sets = {Path(str(source)).name: source for source in _as_list(value)}
        if len(sets) < len(_as_list(value)):
            raise ValueError("Two sources under demos share a file name: write them as `name: source` lines")
        value = sets
    elif value.keys() & {"n_good", "n_useless", "source", "function", "teachers"}:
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


def _option(value: Any, name: str) -> Any:
    """Check one of the ``_EVALUATION`` options, or ``zoo_defaults``."""
    if value is None and _EVALUATION.get(name, True) is None:
        return None
    if name not in ("deterministic", "zoo_defaults"):
        return _count(value, name)
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be true or false, not {value!r}")
    return value


def _device(value: Any) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", str(value)):
        raise ValueError(f"device must be auto, cpu, mps, cuda or cuda:N, not {value!r}")
    return value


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
            if describe(algo).offline:  # a budget of env steps says nothing of their gradient steps
                settings.pop("n_timesteps", None)
            settings |= for_method
            if not demo_sets or not describe(algo).takes_demos or for_method.keys() & {"demos", "teachers"}:
                yield method, algo, env_id, "", settings
                continue
            for name, source in demo_sets.items():
                given = source if isinstance(source, dict) and "teachers" in source else {"demos": source}
                yield method, algo, env_id, name, {**settings, **given}


def _expand(sweep: Mapping[str, Any], data: Data, n_timesteps: int | None) -> list[Run]:
    for key in sweep:
        check_known(key, _KEYS, "key")
    for key in ("envs", "methods", "seeds"):
        if not sweep.get(key):
            raise ValueError(f"`{key}:` is missing or empty")
    seeds = sweep["seeds"]
    seeds = [_count(seed, "A seed", 0) for seed in seeds] if isinstance(seeds, list) else range(_count(seeds, "seeds"))
    shared = {name: _option(sweep.get(name, value), name) for name, value in {**_EVALUATION, "zoo_defaults": True}.items()}
    cases: list[Run] = []
    for method, algo, env_id, demos, given in _cases(sweep):
        if (len(cases) + 1) * len(seeds) > MAX_RUNS:
            raise ValueError(f"A sweep may have {MAX_RUNS:,} runs at most")
        try:
            options = {name: _option(given.pop(name, value), name) for name, value in shared.items()}
            if n_timesteps is not None:
                given["n_timesteps"] = n_timesteps
            device = {"device": _device(given.pop("device"))} if "device" in given else {}
            if options.pop("zoo_defaults"):
                given = with_bundled(algo, env_id, given)
            given.setdefault("n_timesteps", bundled_entry(algo, env_id)["n_timesteps"])
            settings = with_demo_source(algo, env_id, checked(algo, given)) | device
        except ValueError as error:
            raise ValueError(f"{method} on {env_id}: {error}") from error
        options["eval_envs"] = min(options["eval_envs"], max(options["eval_episodes"], options["final_episodes"] or 0))
        cases.append(Run(method, demos, algo, env_id, 0, settings, _as_list(sweep.get("gym_packages")), data, **options))
    # Seed by seed, so that a sweep stopped early has every case
    return [replace(case, seed=seed) for seed in dict.fromkeys(seeds) for case in cases]


def read_sweep(
    path: str | Path, data: Path = Path(), seeds: Sequence[int] | None = None, n_timesteps: int | None = None
) -> list[Run]:
    """
    Read a sweep file and check all of its runs' settings.

    :param data: The folder that the paths of its demonstrations start from
    :param seeds: In place of the file's
    :param n_timesteps: In place of every budget of the file
    """
    sweep = read_yaml(path, named=("methods", "envs", "demos")) | ({} if seeds is None else {"seeds": list(seeds)})
    try:
        return _expand(sweep, Data(data.absolute()), n_timesteps)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
