"""
Saved replay buffers: NumPy ``.npz`` archives without pickle, written and read a piece at a time.

Format 2 has a JSON ``header``, and the arrays ``demos:<column>``, ``agent:<column>`` and ``extra:<name>``.
"""

import json
import math
import os
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from sb3_silfd.replay.demos import DemoInfo, DemoStore
from sb3_silfd.replay.store import EpisodeStore, Rows, is_obs
from sb3_silfd.utils.files import atomic_write

FORMAT_VERSION = 2
#: Bytes that are copied at a time
PIECE = 1 << 20


def _pieces(n_rows: int, like: np.ndarray) -> Iterator[slice]:
    step = max(PIECE // max(math.prod(like.shape[1:]) * like.dtype.itemsize, 1), 1)
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def save_buffer(path: str | os.PathLike[str], kind: str, demos: DemoStore, agent: EpisodeStore, extras: Rows) -> None:
    """
    Write two stores atomically.

    :param path: As in SB3, ``.pkl`` is added where there is no suffix
    :param kind: Names the buffer's layout; ``open_buffer`` insists on the same
    :param extras: Other arrays of the buffer
    """
    header = {
        "version": FORMAT_VERSION,
        "kind": kind,
        "demos": [dict(zip(DemoInfo._fields, info, strict=True)) for info in demos.info.tolist()],
        "capacity": agent.capacity,
        "n_appended": agent.n_appended,
        "tails": agent.tails.tolist(),
    }
    whole = {"header": np.array(json.dumps(header, default=int))} | {f"extra:{name}": array for name, array in extras.items()}
    with atomic_write(path if Path(path).suffix else f"{path}.pkl") as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in whole.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array, allow_pickle=False)
        for prefix, store, columns in (("demos", demos, demos.template), ("agent", agent, agent.saved)):
            for name, empty in columns.items():
                with archive.open(f"{prefix}:{name}.npy", "w", force_zip64=True) as member:
                    shape = (len(store), *empty.shape[1:])
                    npy.write_array_header_1_0(member, {**npy.header_data_from_array_1_0(empty), "shape": shape})
                    for piece in _pieces(len(store), empty):
                        member.write(store.take(name, np.arange(piece.start, piece.stop)).tobytes())


class ColumnReader:
    """Reads an array of an archive from its first row on, so that no more than a piece is held twice."""

    def __init__(self, file: IO[bytes]):
        self._file = file
        npy.read_magic(file)
        self.shape, _, self.dtype = npy.read_array_header_1_0(file)

    def pieces(self, n_rows: int) -> Iterator[tuple[slice, np.ndarray]]:
        """The next ``n_rows``, each piece with its place among them."""
        like = np.zeros((0, *self.shape[1:]), self.dtype)
        for piece in _pieces(n_rows, like):
            shape = (piece.stop - piece.start, *self.shape[1:])
            yield piece, np.frombuffer(self._file.read(math.prod(shape) * self.dtype.itemsize), self.dtype).reshape(shape)

    def skip(self, n_rows: int) -> None:
        """Pass over the next ``n_rows``."""
        for _ in self.pieces(n_rows):
            pass

    def read(self, n_rows: int, out: np.ndarray | None = None) -> np.ndarray:
        """The next ``n_rows``, in the first rows of ``out`` or in a new array."""
        out = np.empty((n_rows, *self.shape[1:]), self.dtype) if out is None else out
        for place, values in self.pieces(n_rows):
            out[place] = values
        return out


class BufferFile:
    """An open buffer of format 2. Read the agent's store first: merging the demonstrations changes the model's."""

    def __init__(self, archive: np.lib.npyio.NpzFile, header: dict[str, Any], stack: ExitStack):
        self.archive, self.header, self._stack = archive, header, stack
        self.extras = {name.removeprefix("extra:"): archive[name] for name in archive.files if name.startswith("extra:")}

    def columns(self, prefix: str, template: Rows) -> dict[str, ColumnReader]:
        """Open the arrays ``<prefix>:<column>``, which must be those of ``template``."""
        assert self.archive.zip is not None
        readers = {
            name.removeprefix(f"{prefix}:"): ColumnReader(self._stack.enter_context(self.archive.zip.open(f"{name}.npy")))
            for name in self.archive.files
            if name.startswith(f"{prefix}:")
        }
        expected = {name: empty.shape[1:] for name, empty in template.items()}
        actual = {name: reader.shape[1:] for name, reader in readers.items()}
        if expected != actual:
            raise ValueError(f"it is for another env: expected columns {expected}, got {actual}")
        return readers

    def agent(self, template: Rows) -> EpisodeStore:
        """The agent's store, whose columns must be those of ``template``."""
        store = EpisodeStore(template, self.header["capacity"])
        readers = self.columns("agent", store.saved)
        store.reserve(self.header["n_appended"])
        for name, reader in readers.items():
            reader.read(len(store), store.columns[name])
        store.tails = np.array(self.header["tails"], np.int64)
        next_rows = np.arange(len(store)) + store.columns["to_next"][: len(store)]
        if len(store) and (next_rows.min() < 0 or max(next_rows.max(), store.tails.max(initial=0)) >= len(store)):
            raise ValueError("an episode goes on outside the buffer")
        return store

    def demos(self, template: Rows) -> Iterator[tuple[Rows, DemoInfo]]:
        """The demonstrations one by one, for ``DemoStore.merge``."""
        return read_episodes(self.columns("demos", template), [DemoInfo(**info) for info in self.header["demos"]])


def read_episodes(readers: dict[str, ColumnReader], infos: list[DemoInfo]) -> Iterator[tuple[Rows, DemoInfo]]:
    """Read consecutive episodes, each of which has one more row than steps."""
    for info in infos:
        rows = {name: reader.read(info.n_steps + 1) for name, reader in readers.items()}
        yield {name: values if is_obs(name) else values[:-1] for name, values in rows.items()}, info


@contextmanager
def open_buffer(path: str | os.PathLike[str], kind: str, version_1: type[BufferFile]) -> Iterator[BufferFile]:
    """
    Open what ``save_buffer`` wrote. Any fault of the file that shows within the block is a ``ValueError`` that names it.

    :param version_1: Reads this kind of buffer in format 1
    """
    if not Path(path).exists() and Path(f"{path}.pkl").exists():
        path = f"{path}.pkl"
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive, ExitStack() as stack:
            header = json.loads(str(archive["header"]))
            if header["version"] > FORMAT_VERSION:
                raise ValueError(f"its format is {header['version']}, and this release reads up to {FORMAT_VERSION}")
            if header["kind"] != kind:
                raise ValueError(f"expected a buffer of kind {kind!r}, got {header['kind']!r}")
            yield (version_1 if header["version"] == 1 else BufferFile)(archive, header, stack)
    except (zipfile.BadZipFile, KeyError, ValueError, EOFError) as error:
        raise ValueError(f"Cannot read the replay buffer {path}: {error}") from error
