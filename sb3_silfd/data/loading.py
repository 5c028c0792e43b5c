"""Recognises the layout of a source, reads it and checks the result."""

from __future__ import annotations

import errno
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sb3_silfd.data.episode import Episode
from sb3_silfd.data.fields import natural_order
from sb3_silfd.data.options import ReadOptions
from sb3_silfd.data.readers import imitation, minari, native, pickles
from sb3_silfd.data.readers.arrays import read_arrays
from sb3_silfd.data.readers.hdf5 import read_hdf5
from sb3_silfd.data.readers.npz import NpzArrays
from sb3_silfd.data.readers.replay_buffer import is_replay_buffer, read_replay_buffer
from sb3_silfd.data.readers.table import read_csv
from sb3_silfd.data.splitting import ONE_EPISODE
from sb3_silfd.data.steps import located, settle_endings
from sb3_silfd.data.structure import checked_episodes, same_layout
from sb3_silfd.data.validation import fit_to_spaces
from sb3_silfd.demonstrations import Demonstrations, concatenate

# A file's first bytes decide its kind. Its suffix only speaks for one that has none of these signatures.
SIGNATURES = {b"PK\x03\x04": "npz", b"\x89HDF": "hdf5", b"\x93NUMPY": "npy", b"\x80": "pickle"}
SUFFIXES = {
    ".npz": "npz",
    ".npy": "npy",
    **dict.fromkeys((".hdf5", ".h5", ".hdf"), "hdf5"),
    **dict.fromkeys((".pkl", ".pickle"), "pickle"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
}


def load(source: Any, options: ReadOptions) -> Demonstrations:
    """See ``Demonstrations.load``."""
    demos = _read(source, options, in_collection=False)
    if isinstance(source, str | os.PathLike):
        return demos.noting(f"source: {os.fspath(source)}")
    return _checked(demos, options)


def _checked(demos: Demonstrations, options: ReadOptions) -> Demonstrations:
    env = options.env_info
    if env.observation_space is not None and env.action_space is not None:
        return fit_to_spaces(demos, env.observation_space, env.action_space, env.max_episode_steps, env.id)
    return demos.with_episodes(settle_endings(same_layout(checked_episodes(demos)), demos.env_info.max_episode_steps))


def _read(source: Any, options: ReadOptions, in_collection: bool) -> Demonstrations:
    """:param in_collection: The source is one of a list or folder, where data without boundaries is one episode"""
    if isinstance(source, Demonstrations):
        return source
    if isinstance(source, Episode):
        return Demonstrations([source])
    if isinstance(source, str | os.PathLike):
        path = _resolve(source)
        with _naming(path):
            return _checked(_read_path(path, options, in_collection), options)
    if hasattr(source, "iterate_episodes"):
        with _naming(source.storage.data_path):
            return minari.read_minari_dataset(source, options)
    if hasattr(source, "terminations") and hasattr(source, "infos") and not hasattr(source, "columns"):
        return Demonstrations([minari.minari_episode(source)])
    if is_replay_buffer(source):
        return read_replay_buffer(source)
    if hasattr(source, "keys"):
        return _read_mapping(source, options, in_collection)
    if hasattr(source, "obs") and hasattr(source, "acts"):
        return imitation.read_imitation_object(source, in_collection)
    if isinstance(source, Iterable) and not isinstance(source, bytes) and getattr(source, "dtype", object) == np.dtype(object):
        return _read_collection(source, options)
    raise ValueError(
        "Expected demonstrations: a path, a Minari dataset or id, a replay buffer, a dict of arrays, "
        f"or a list of episodes or of these. Got {type(source).__name__}."
    )


def _read_collection(items: Iterable[Any], options: ReadOptions) -> Demonstrations:
    parts, n_episodes = [], 0
    for item in items:
        with located("" if isinstance(item, str | os.PathLike) else f"episode {n_episodes}, "):
            parts.append(_read(item, options, in_collection=True))
        n_episodes += len(parts[-1])
    return concatenate(parts)


def _read_mapping(
    arrays: Mapping[str, Any], options: ReadOptions, in_collection: bool, folder: Path | None = None
) -> Demonstrations:
    if native.HEADER in arrays:
        return native.read_native(arrays)
    if all(key in arrays for key in imitation.LEGACY_KEYS):
        return imitation.read_imitation_npz(arrays)
    return read_arrays(arrays, options, in_collection, folder)


def _resolve(source: str | os.PathLike) -> Path:
    """A path that exists wins over a Minari id. Nothing is downloaded."""
    path, name = Path(source).expanduser(), os.fspath(source)
    if name and path.exists():
        return path
    if isinstance(source, str) and minari.DATASET_ID.fullmatch(name):
        if (folder := minari.minari_folder(name)).exists():
            return folder
        raise FileNotFoundError(f"{name} is neither a path nor a local Minari dataset. To fetch one: minari download {name}")
    raise FileNotFoundError(errno.ENOENT, "No such file or folder of demonstrations", name)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Name the file in any error. Libraries meet damaged files with every kind of exception."""
    try:
        yield
    except (ImportError, MemoryError, PermissionError):
        raise
    except Exception as error:
        if str(error).startswith(str(path) + os.sep):
            raise
        reason = error if type(error) is ValueError else f"truncated, corrupt or unreadable ({type(error).__name__}: {error})"
        raise ValueError(f"{path}: {reason}") from (error.__cause__ if type(error) is ValueError else error)


def _read_path(path: Path, options: ReadOptions, in_collection: bool) -> Demonstrations:
    if folder := minari.find_minari_data(path):
        return minari.read_minari_folder(folder, options)
    if path.suffix == ".arrow" or (path / "state.json").is_file():
        return imitation.read_imitation_folder(path if path.is_dir() else path.parent, options)
    if path.is_dir():
        return _read_collection(_entries(path), options)
    demos = _read_file(path, options, in_collection)
    limit = options.env_info.max_episode_steps
    if limit and demos.n_steps > limit and ONE_EPISODE in demos.notes and len(demos) == 1:
        raise ValueError(f"found no episode boundaries in {demos.n_steps} steps, but the env's episodes last at most {limit}")
    return demos


def _read_file(path: Path, options: ReadOptions, in_collection: bool) -> Demonstrations:
    with path.open("rb") as file:
        start = file.read(64)
    if not start:
        raise ValueError("the file is empty")
    if start.startswith(b"version https://git-lfs"):
        raise ValueError("this is a Git LFS pointer, not the data: run git lfs pull")
    kind = next((kind for mark, kind in SIGNATURES.items() if start.startswith(mark)), SUFFIXES.get(path.suffix.lower()))
    if kind == "npz":
        with zipfile.ZipFile(path) as archive:
            if not (arrays := NpzArrays(archive, options)):
                raise ValueError(f"expected NumPy arrays in this zip archive, got {archive.namelist()[:5]}")
            return _read_mapping(arrays, options, in_collection, path.parent)
    if kind == "hdf5":
        return read_hdf5(path, options, in_collection)
    if kind in ("pickle", "npy"):
        return _read((pickles.read_npy if kind == "npy" else pickles.read_pickle)(path, options), options, in_collection)
    if kind == "csv" or b"\0" not in start:
        return read_csv(path, options, in_collection)
    raise ValueError("expected npz, HDF5, pickle or UTF-8 CSV data, got a file of another kind")


def _entries(folder: Path) -> list[Path]:
    """The files of known kinds in a folder and the subfolders that hold any, in natural order."""

    def holds_data(path: Path) -> bool:
        if path.name.startswith((".", "~$", "__")):
            return False
        if path.is_dir():
            return any(map(holds_data, path.iterdir()))
        return path.suffix.lower() in SUFFIXES or (path.parent != folder and path.suffix in (".arrow", ".parquet"))

    entries = sorted(filter(holds_data, folder.iterdir()), key=lambda path: natural_order(path.name))
    if not entries:
        raise ValueError(f"expected a dataset or files ending in {', '.join(SUFFIXES)}, got a folder with no episodes")
    return entries
