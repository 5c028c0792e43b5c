"""What ``demos:`` and ``teachers:`` may say in a YAML file."""

import os
from collections.abc import Mapping
from typing import Any

from sb3_silfd.envs import TASKS
from sb3_silfd.envs.experts import expert_names, load_expert
from sb3_silfd.zoo.algorithms import takes_demos
from sb3_silfd.zoo.launch import check_known

#: The keys that say what to learn from, which may be files
SOURCE_KEYS = {"demos", "teachers", "il_policy"}


def _absolute(source: Any) -> Any:
    if isinstance(source, list):
        return [_absolute(item) for item in source]
    if isinstance(source, dict) and "source" in source:
        return {**source, "source": _absolute(source["source"])}
    if isinstance(source, str | os.PathLike) and os.path.exists(os.path.expanduser(source)):
        return os.path.abspath(os.path.expanduser(source))
    return source


def is_bundled(source: Any) -> bool:
    """Whether a source asks for the task's own demonstrations, as ``{n_good: 5, n_useless: 20}`` and ``{}`` do."""
    return isinstance(source, dict) and not source.keys() & {"source", "actions"}


def with_demo_source(algo: str, env_id: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """Give a task's own demonstrations to a config that names none, and make paths hold in any working directory."""
    config = {key: _absolute(value) if key in SOURCE_KEYS else value for key, value in config.items()}
    if takes_demos(algo) and not config.keys() & SOURCE_KEYS:
        if env_id not in TASKS:
            raise ValueError(f"{algo} needs demonstrations of {env_id}: give them with --demos, or `demos:` in the YAML file")
        config["demos"] = {}
    if is_bundled(config.get("demos")):
        for key in config["demos"]:
            check_known(key, ("source", "n_good", "n_useless"), "key", "under demos")
    return config


def load_teachers(teachers: Any) -> list[Any]:
    """Replace the names of bundled experts with those experts. Paths are left to the algorithm."""
    teachers = teachers if isinstance(teachers, list | tuple) else [teachers]
    names = expert_names()
    for teacher in teachers:
        if isinstance(teacher, str) and not (os.path.exists(teacher) or os.path.exists(f"{teacher}.zip")):
            check_known(teacher, names, "teacher", "(neither a file nor a bundled expert)")
    return [load_expert(teacher) if teacher in names else teacher for teacher in teachers]
