"""What ``demos:`` and ``teachers:`` may say in a YAML file."""

import os
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import gymnasium as gym

from sb3_silfd.demonstrations import Demonstrations
from sb3_silfd.envs import TASKS, load_demos
from sb3_silfd.envs.experts import expert_names, load_expert
from sb3_silfd.utils.signatures import signature
from sb3_silfd.zoo.algorithms import describe
from sb3_silfd.zoo.identity import checksums
from sb3_silfd.zoo.launch import check_known

#: The keys that say what to learn from, which may be files
SOURCE_KEYS = {"demos", "teachers", "il_policy"}


def _map_paths(convert: Callable[[str], Any], source: Any, folder: Path) -> Any:
    """Convert the absolute path of each file or folder that a source names."""
    if isinstance(source, list):
        return [_map_paths(convert, item, folder) for item in source]
    if isinstance(source, dict) and "source" in source:
        return {**source, "source": _map_paths(convert, source["source"], folder)}
    if isinstance(source, str | os.PathLike):
        path = os.path.abspath(folder / os.path.expanduser(source))
        for candidate in (path, f"{path}.zip"):  # as in SB3, a model's suffix may be left out
            if os.path.exists(candidate):
                return convert(candidate)
    return source


def located(config: Mapping[str, Any], folder: Path = Path()) -> dict[str, Any]:
    """A config whose sources, if they lie in ``folder``, are found from any working directory."""
    return {key: _map_paths(str, value, folder) if key in SOURCE_KEYS else value for key, value in config.items()}


def with_checksums(config: Mapping[str, Any]) -> dict[str, Any]:
    """A config with checksums in place of the files and folders among its sources."""
    return {key: _map_paths(checksums, value, Path()) if key in SOURCE_KEYS else value for key, value in config.items()}


def is_bundled(source: Any) -> bool:
    """Whether a source asks for the task's own demonstrations, as ``{n_good: 5, n_useless: 20}`` and ``{}`` do."""
    return isinstance(source, dict) and not source.keys() & {"source", "function", "actions"}


def is_made(source: Any) -> bool:
    """Whether a source is a function's result, as ``{function: mine.record, n_episodes: 5}`` is."""
    return isinstance(source, dict) and "function" in source


def is_on_disk(source: Any) -> bool:
    """Whether a source is all files and folders, and names no dataset or function."""
    if isinstance(source, list):
        return all(map(is_on_disk, source))
    if isinstance(source, dict):
        return is_on_disk(source.get("source"))
    return isinstance(source, str) and os.path.exists(source)


def with_demo_source(algo: str, env_id: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """Give a task's own demonstrations to a config that names none, and check the keys under ``demos``."""
    config = dict(config)
    if describe(algo).takes_demos and not config.keys() & SOURCE_KEYS:
        if env_id not in TASKS:
            raise ValueError(f"{algo} needs demonstrations of {env_id}: give them with --demos, or `demos:` in the YAML file")
        config["demos"] = {}
    if is_bundled(config.get("demos")):
        for key in config["demos"]:
            check_known(key, ("source", "function", "n_good", "n_useless"), "key", "under demos")
    return config


def with_reading_options(config: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """A config whose source is read with these keywords of ``Demonstrations.load``."""
    source = config.get("demos")
    if not options:
        return dict(config)
    if source is None or is_bundled(source) or is_made(source):
        raise ValueError(f"--{next(iter(options)).replace('_', '-')} says how to read a file: name one with --demos")
    return {**config, "demos": {**load_arguments(source), **options}}


def load_arguments(source: Any) -> dict[str, Any]:
    """The keywords of ``Demonstrations.load`` that a source amounts to."""
    return source if isinstance(source, dict) and "source" in source else {"source": source}


def made_demos(env_id: str, function: str, **keywords: Any) -> Any:
    """What the function of this dotted name returns for the env's id."""
    try:
        make = resolve_name(str(function))
        signature(make).bind(env_id, **keywords)
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(f"demos: cannot call {function} with the env's id and {keywords}: {error}") from error
    return make(env_id, **keywords)


def load_source(
    source: Any,
    env_id: str,
    env_kwargs: Mapping[str, Any],
    wrapper: Callable[[gym.Env], gym.Env] | None,
    allow_pickle: bool,
) -> Demonstrations:
    """Read what ``demos:`` says, and check it against the env inside its ``wrapper``."""
    if is_made(source):
        source = made_demos(env_id, **source)
    with closing(gym.make(env_id, **env_kwargs)) as env:
        if is_bundled(source):
            return load_demos(env if env_kwargs else env_id, **source)
        defaults: dict[str, Any] = {"env": wrapper(env) if wrapper else env, "allow_pickle": allow_pickle}
        return Demonstrations.load(**defaults | load_arguments(source))


def load_teachers(teachers: Any) -> list[Any]:
    """Replace the names of bundled experts with those experts. Paths are left to the algorithm."""
    teachers = teachers if isinstance(teachers, list | tuple) else [teachers]
    names = expert_names()
    for teacher in teachers:
        if isinstance(teacher, str) and not os.path.exists(teacher):
            check_known(teacher, names, "teacher", "(neither a file nor a bundled expert)")
    return [load_expert(teacher) if teacher in names else teacher for teacher in teachers]
