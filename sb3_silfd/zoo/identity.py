"""Telling whether two runs are the same: by every setting, and by the content of all data, wherever it lies."""

import hashlib
import json
import os
import zlib
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from sb3_silfd.demonstrations import Demonstrations


def fingerprint(value: object) -> str:
    """A short name for settings, equal in every process for equal values."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=_describe).encode()).hexdigest()[:10]


def is_same(one: object, other: object) -> bool:
    """Whether two values of a setting are equal, even if one is an object that was saved as YAML and loaded."""
    return one is other or yaml.dump(one) == yaml.dump(other) or one == other


def _describe(value: object) -> object:
    if isinstance(value, np.ndarray):
        return [str(value.dtype), value.shape, zlib.crc32(np.ascontiguousarray(value).data)]
    return str(value)


def demos_fingerprint(demos: Demonstrations) -> str:
    """A short name for all that demonstrations hold, apart from what their episodes are called."""
    episodes = [[getattr(episode, field.name) for field in fields(episode) if field.name != "id"] for episode in demos]
    return fingerprint([episodes, demos.env_info.max_episode_steps])


@cache
def _checksum(path: Path, stamp: tuple[int, ...]) -> int:
    """``stamp`` only keys the cache: a file is read once, however many runs use it."""
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def checksums(path: str) -> list[int]:
    """A checksum for a file, or for each file in a folder."""
    paths = sorted(Path(folder, name) for folder, _, names in os.walk(path, followlinks=True) for name in names)
    stats = {file: file.stat() for file in paths or [Path(path)] if file.is_file()}
    return [_checksum(file, (stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size)) for file, stat in stats.items()]


def by_content(value: Any) -> Any:
    """Settings with checksums in place of the files that they name, so that new data is a new run and a moved file is not."""
    if isinstance(value, dict):
        return {key: by_content(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [by_content(item) for item in value]
    return checksums(value) if isinstance(value, str) and os.path.isfile(value) else value
