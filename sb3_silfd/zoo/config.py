"""Finding a run's hyperparameters in zoo files, and checking them against the algorithm's constructor."""

import copy
import inspect
import re
import runpy
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import gymnasium as gym
import rl_zoo3
from rl_zoo3 import exp_manager

from sb3_silfd.common.on_policy import BASES, base_name
from sb3_silfd.utils.files import bundled_dir
from sb3_silfd.utils.signatures import signature
from sb3_silfd.zoo.algorithms import ALGORITHMS, algorithm_class, describe
from sb3_silfd.zoo.launch import check_known, closest, one_line
from sb3_silfd.zoo.yaml_file import as_mapping, read_yaml

DEFAULT_TIMESTEPS = 1_000_000
#: Keys that the zoo reads itself, with their types where they are numbers
ZOO_KEYS = {
    "n_timesteps": "int",
    "n_envs": "int",
    "frame_stack": "int | None",
    "noise_std": "float",
    **dict.fromkeys(["normalize", "noise_type", "callback"], "Any"),
    **dict.fromkeys(["env_wrapper", "vec_env_wrapper", "env_kwargs", "monitor_kwargs"], "Any"),
}
#: Constructor arguments that the zoo passes itself
_SET_BY_FLAG = {"env": "--env", "seed": "--seed", "device": "--device", "verbose": "--verbose", "tensorboard_log": "-tb"}
_read_bundled = cache(read_yaml)


def check_algo(algo: str) -> None:
    """Refuse a name that is neither ours nor the zoo's."""
    check_known(algo, {*ALGORITHMS, *rl_zoo3.ALGOS}, "algorithm")


def constructor_types(algo: str, base: str = "ppo") -> dict[str, str]:
    """The keywords that an algorithm takes, those it passes on to its parent or base included, with their annotations."""
    classes: list[Any] = list(algorithm_class(algo).__mro__)
    if describe(algo).has_base:
        if f"{algo}_{base}".lower() in ALGORITHMS:
            raise ValueError(f"On {base}, {algo} has hyperparameters of its own: use the algorithm {algo}_{base.lower()}")
        classes = [cls for cls in classes if cls.__module__.startswith("sb3_silfd")] + [BASES[base_name(base)]]
    types: dict[str, str] = {}
    for cls in classes:
        if "__init__" in vars(cls):
            parameters = list(signature(cls.__init__).parameters.values())[1:]
            for parameter in parameters:
                if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) and parameter.name[0] != "_":
                    types.setdefault(parameter.name, inspect.formatannotation(parameter.annotation).strip("'"))
            if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
                break
    return types


def _entry(entries: Mapping[str, Any], env_id: str, name: str) -> dict[str, Any] | None:
    for key in (env_id, "atari" if exp_manager.ExperimentManager.is_atari(env_id) else "default", "default"):
        if key in entries:
            return dict(as_mapping(entries[key], f"{key} in {name}"))
    return None


def bundled_entry(algo: str, env_id: str) -> dict[str, Any]:
    """The hyperparameters that come with this package, or with the zoo for its own algorithms."""
    if algo in ALGORITHMS:
        paths = [bundled_dir("zoo_configs") / f"{name}.yml" for name in ALGORITHMS[algo].configs]
    else:
        paths = list(Path(rl_zoo3.__file__).parent.glob(f"hyperparams/{algo}.yml"))
    entry = {"n_timesteps": DEFAULT_TIMESTEPS}
    for path in paths:
        entry |= _entry(_read_bundled(path), env_id, str(path)) or {}
    return copy.deepcopy(entry)


def user_entry(conf_file: str, env_id: str) -> dict[str, Any] | None:
    """
    The hyperparameters that a ``--conf-file`` has for an env, if any.

    :param conf_file: A YAML file, or a Python file or module with a ``hyperparams`` dict
    """
    if conf_file.endswith(".py"):
        entries = runpy.run_path(conf_file)["hyperparams"]
    elif conf_file.lower().endswith((".yml", ".yaml")) or Path(conf_file).is_file():
        entries = read_yaml(conf_file)
    else:
        entries = import_module(conf_file).hyperparams
    for key, value in entries.items():
        if not isinstance(value, dict | None):
            raise ValueError(f"{key!r} in {conf_file} must be indented under an env id, such as `{env_id}:`")
    if env_id not in entries:
        # Falling back on defaults must not hide a slip in the entry's heading
        unknown = [key for key in map(str, entries) if key not in gym.registry and key != "default"]
        for heading in (env_id, "default"):
            if (slip := closest(heading, unknown)) and "default" not in entries:
                raise ValueError(f"{conf_file} has no entry for {env_id}. Is its heading {slip!r} meant to be {heading!r}?")
    return _entry(entries, env_id, conf_file)


def with_bundled(algo: str, env_id: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The bundled entry with ``overrides`` laid over it, less the keys that a changed base does not take."""
    entry = bundled_entry(algo, env_id)
    if describe(algo).has_base and "base" in overrides:
        known = {*ZOO_KEYS, *constructor_types(algo, overrides["base"])}
        entry = {key: value for key, value in entry.items() if key in known}
    return {**entry, **overrides}


def is_linear_schedule(value: object) -> bool:
    """Whether a value is written like ``lin_0.001``."""
    return isinstance(value, str) and re.fullmatch(r"lin_(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", value) is not None


def _checked_value(key: str, value: Any, annotation: str) -> Any:
    """Check a value whose annotation names a number or a bool, where a typed slip would be taken for something else."""
    kinds = set(re.findall(r"\w+", re.sub(r"\[.*\]", "", annotation) if "|" in annotation else annotation))
    if "Optional" in kinds:
        kinds.add("None")
    takes_schedule = bool(kinds & {"Callable", "Schedule", "ScheduleLike"})
    if not kinds & {"int", "float", "bool"} or kinds & {"dict", "list"} or (value is None and "None" in kinds):
        return value
    if "bool" in kinds:
        if value in (True, False) or (isinstance(value, str) and "str" in kinds):
            return value
        raise ValueError(f"{key} must be true or false, got {value!r}")
    if is_linear_schedule(value) and takes_schedule:
        return value
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            if "str" in kinds:
                return value
    takes_several = bool(kinds & {"tuple", "Sequence", "ScheduleLike"})
    if isinstance(value, str | bool | None) or (isinstance(value, list | tuple | dict) and not takes_several):
        raise ValueError(f"{key} must be a number{' or a schedule like lin_0.001' * takes_schedule}, got {value!r}")
    if isinstance(value, float) and "float" not in kinds:
        if not value.is_integer():
            raise ValueError(f"{key} must be a whole number, got {value!r}")
        return int(value)
    return value


def checked(algo: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """Refuse unknown keys and values of the wrong kind. Counts written as floats come back as integers."""
    base = config.get("base", "ppo")
    types = {**constructor_types(algo, base), **ZOO_KEYS}
    where = f"for {algo}" + (f" on {base}" if describe(algo).has_base else "")
    for key in config:
        if key in _SET_BY_FLAG:
            raise ValueError(f"{key!r} is not a hyperparameter: set it with {_SET_BY_FLAG[key]}")
        if key == "demos" and not describe(algo).takes_demos:
            raise ValueError(f"{algo} takes no demonstrations; silfd does")
        check_known(key, types.keys() - _SET_BY_FLAG.keys(), "key", where)
    config = {key: _checked_value(key, value, types[key]) for key, value in config.items()}
    if describe(algo).offline:
        config.pop("n_envs", None)  # the env is never stepped
    for key in ("n_timesteps", "n_envs"):
        if config.get(key, 1) < 1:
            raise ValueError(f"{key} must be at least 1, got {config[key]}")
    return config


def evaluated(config: Mapping[str, Any]) -> dict[str, Any]:
    """Evaluate ``"dict(...)"`` strings, as the zoo does for ``policy_kwargs``, for every key that holds keywords."""
    config = dict(config)
    for key, value in config.items():
        if isinstance(value, str) and (key.endswith("_kwargs") or key == "normalize"):
            try:
                config[key] = eval(value, dict(vars(exp_manager)))
            except Exception as error:
                raise ValueError(f"{key} must be a mapping or a Python dict, got {value!r}: {one_line(error)}") from error
    return config
