"""Recognises the layout of a source, reads it and checks the result."""

from __future__ import annotations

import os
import zipfile
from typing import Any

from sb3_silfd.data.demonstrations import Demonstrations, concatenate
from sb3_silfd.data.options import ReadOptions
from sb3_silfd.data.readers.native import read_native
from sb3_silfd.data.readers.npz import NpzArrays
from sb3_silfd.data.steps import settle_endings
from sb3_silfd.data.structure import checked_episodes, same_layout
from sb3_silfd.data.validation import fit_to_spaces


def load(source: Any, options: ReadOptions) -> Demonstrations:
    """See ``Demonstrations.load``."""
    demos = _read(source, options)
    env = options.env_info
    if env.observation_space is not None and env.action_space is not None:
        return fit_to_spaces(demos, env.observation_space, env.action_space, env.max_episode_steps, env.id)
    return demos.with_episodes(settle_endings(same_layout(checked_episodes(demos)), demos.env_info.max_episode_steps))


def _read(source: Any, options: ReadOptions) -> Demonstrations:
    if isinstance(source, Demonstrations):
        return source
    if isinstance(source, str | os.PathLike):
        with zipfile.ZipFile(source) as archive:
            return read_native(NpzArrays(archive, options))
    if source and isinstance(source[0], str | os.PathLike | Demonstrations):
        return concatenate([_read(item, options) for item in source])
    return Demonstrations(source)
