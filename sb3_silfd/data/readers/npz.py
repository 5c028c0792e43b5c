"""Reads the arrays of an npz file one at a time, checking the size that each declares first."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Iterator, Mapping
from typing import IO, Any

import numpy as np

from sb3_silfd.data.options import ReadOptions


def read_array(file: IO[bytes], file_size: int, name: str, options: ReadOptions) -> np.ndarray:
    """Read one array in the npy format, unless it is too large, cut short, or pickled without leave."""
    major, _ = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        options.check_pickle(f"the array {name!r}")
        options.reserve(repr(name), (file_size,))
    options.reserve(repr(name), shape, dtype)
    if not dtype.hasobject and (size := math.prod(shape) * dtype.itemsize) != file_size - file.tell():
        raise ValueError(f"truncated or corrupt: {name!r} declares {size:,} bytes and holds {file_size - file.tell():,}")
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=options.allow_pickle)


class NpzArrays(Mapping[str, Any]):
    """The arrays of an open archive. One that is never asked for, such as a pickled ``infos``, is never read."""

    def __init__(self, archive: zipfile.ZipFile, options: ReadOptions) -> None:
        self._archive, self._options = archive, options
        self._members = {info.filename[:-4]: info for info in archive.infolist() if info.filename.endswith(".npy")}

    def __getitem__(self, name: str) -> np.ndarray:
        member = self._members[name]
        with self._archive.open(member) as file:
            return read_array(file, member.file_size, name, self._options)

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)
