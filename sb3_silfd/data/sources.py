"""Which reader a source goes to."""

import errno
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sb3_silfd.data.episode import Episode, Recording
from sb3_silfd.data.names import natural_order
from sb3_silfd.data.options import ReadOptions
from sb3_silfd.data.readers import (
    arrays,
    hdf5,
    imitation,
    lerobot,
    minari,
    npz,
    parquet,
    pickles,
    records,
    replay_buffer,
    table,
)
from sb3_silfd.data.steps import Steps, located


class Reader(NamedTuple):
    """``read`` gives ``Steps``, a ``Recording``, or a simpler source that is read in turn, such as a list or a dict."""

    recognise: Callable[[Any], object]
    read: Callable[[Any, ReadOptions], Any]


class Part(NamedTuple):
    """
    What a reader gave.

    :param path: The file or folder that it is from, if any
    :param place: Where in that file or in a list it stands, to start an error with
    :param in_collection: It is one of a list or folder
    """

    data: Steps | Recording
    path: Path | None
    place: str
    in_collection: bool


def _has(*names: str) -> Callable[[Any], bool]:
    return lambda source: all(hasattr(source, name) for name in names)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(64)


def _starts_with(mark: bytes) -> Callable[[Path], bool]:
    return lambda path: _head(path).startswith(mark)


def _refusal(reason: str) -> Callable[[Any, ReadOptions], Any]:
    def refuse(source: Any, options: ReadOptions) -> None:
        raise ValueError(reason.format(type=type(source).__name__))

    return refuse


def _entries(folder: Path, options: ReadOptions) -> list[Path]:
    """The files of known kinds in a folder and the subfolders that hold any, in natural order."""

    def holds_data(path: Path, suffixes: Iterable[str]) -> bool:
        if path.name.startswith((".", "~$", "__")):
            return False
        if path.is_dir():
            return any(holds_data(entry, [*suffixes, ".arrow"]) for entry in path.iterdir())
        return path.suffix.lower() in suffixes

    # Beside data of another kind, a plain JSON file holds settings.
    for suffixes in (SUFFIXES.keys() - {".json"}, {".json"}):
        if entries := [path for path in folder.iterdir() if holds_data(path, suffixes)]:
            return sorted(entries, key=lambda path: natural_order(path.name))
    raise ValueError(f"expected a dataset or files ending in {', '.join(SUFFIXES)}, got a folder with no episodes")


SUFFIXES = {
    ".npz": npz.read_npz,
    ".npy": pickles.read_npy,
    **dict.fromkeys((".hdf5", ".h5", ".hdf"), hdf5.read_hdf5),
    **dict.fromkeys((".pkl", ".pickle"), pickles.read_pickle),
    ".parquet": parquet.read_parquet,
    **dict.fromkeys((".csv", ".tsv"), table.read_csv),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), records.read_json),
}
# The first that recognises a source reads it. So a file's first bytes count for more than its suffix.
PATH_READERS = [
    Reader(minari.find_minari_data, minari.read_minari_folder),
    Reader(lerobot.is_lerobot, lerobot.read_lerobot),
    Reader(imitation.is_imitation_folder, imitation.read_imitation_folder),
    Reader(Path.is_dir, _entries),
    Reader(lambda path: not _head(path), _refusal("the file is empty")),
    Reader(_starts_with(b"version https://git-lfs"), _refusal("this is a Git LFS pointer, not the data: run git lfs pull")),
    Reader(_starts_with(b"PK\x03\x04"), npz.read_npz),
    Reader(_starts_with(b"\x89HDF"), hdf5.read_hdf5),
    Reader(_starts_with(b"\x93NUMPY"), pickles.read_npy),
    Reader(_starts_with(b"\x80"), pickles.read_pickle),
    Reader(_starts_with(b"PAR1"), parquet.read_parquet),
    Reader(_starts_with(b'{"'), records.read_json),
    Reader(lambda path: path.suffix.lower() in SUFFIXES, lambda path, options: SUFFIXES[path.suffix.lower()](path, options)),
    Reader(lambda path: b"\0" not in _head(path), table.read_csv),
    Reader(bool, _refusal("expected npz, HDF5, pickle, Parquet, or UTF-8 CSV or JSON data, got a file of another kind")),
]
OBJECT_READERS = [
    Reader(lambda source: isinstance(source, Episode), lambda episode, _: Recording([episode])),
    Reader(lambda source: hasattr(source, "keys"), arrays.read_mapping),
    Reader(_has("episodes", "env_info", "notes"), lambda demos, _: Recording(demos.episodes, demos.env_info, demos.notes)),
    Reader(_has("iterate_episodes"), minari.read_minari_dataset),
    Reader(_has("terminations", "infos"), minari.read_minari_episode),
    Reader(_has("observations", "actions", "dones", "pos", "full"), replay_buffer.read_replay_buffer),
    Reader(_has("episodes"), lambda dataset, _: list(dataset.episodes)),
    Reader(
        lambda source: isinstance(source, np.ndarray) and source.dtype.names, lambda a, _: {n: a[n] for n in a.dtype.names}
    ),
    Reader(records.is_record, lambda record, _: records.as_dict(record)),
    Reader(
        lambda source: (
            isinstance(source, Iterable)
            and not isinstance(source, str | bytes)
            and getattr(source, "dtype", object) == np.dtype(object)
        ),
        lambda items, _: list(items),
    ),
    Reader(
        lambda source: True,
        _refusal(
            "Expected demonstrations: a path, a Minari dataset or id, a replay buffer, a dict of arrays, "
            "or a list of steps, of episodes or of these. Got {type}."
        ),
    ),
]


def read(
    source: Any, options: ReadOptions, path: Path | None = None, place: str = "", in_collection: bool = False
) -> list[Part]:
    """Everything that a source holds. The other arguments say where it was found, as in ``Part``."""
    if isinstance(source, Steps | Recording):
        return [Part(source, path, place, in_collection)]
    if isinstance(source, os.PathLike) or (isinstance(source, str) and path is None):
        path = _resolve(source)
        with naming(path):
            return read(_first(PATH_READERS, path)(path, options), options, path, "", in_collection)
    if isinstance(source, list):
        if records.holds_steps(source, options):
            return read(records.by_column(source), options, path, place, in_collection)
        places = (_place(item, index) for index, item in enumerate(source))
        return [part for item, own in zip(source, places, strict=True) for part in read(item, options, path, own, True)]
    with located(place):
        simpler = _first(OBJECT_READERS, source)(source, options)
    return read(simpler, options, path, place, in_collection)


def _first(readers: list[Reader], source: Any) -> Callable[[Any, ReadOptions], Any]:
    return next(reader.read for reader in readers if reader.recognise(source))


def _place(item: Any, index: int) -> str:
    name = item.fields.get("episode") if isinstance(item, Steps) else None
    return f"episode {index if name is None or name.ndim else name}, "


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
def naming(path: Path | None) -> Iterator[None]:
    """Name the file in any error. Libraries meet damaged files with every kind of exception."""
    try:
        yield
    except ImportError, MemoryError, PermissionError:
        raise
    except Exception as error:
        if path is None or str(error).startswith(str(path) + os.sep):
            raise
        reason = error if type(error) is ValueError else f"truncated, corrupt or unreadable ({type(error).__name__}: {error})"
        raise ValueError(f"{path}: {reason}") from (error.__cause__ if type(error) is ValueError else error)
