"""Reads the arrays of an npz file one at a time, checking the size that each declares first."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sb3_silfd.data.options import ReadOptions


class NpzArrays(Mapping[str, Any]):
    """The arrays of an open archive. One that is never asked for, such as a pickled ``infos``, is never read."""

    def __init__(self, archive: zipfile.ZipFile, options: ReadOptions) -> None:
        self._archive, self._options = archive, options
        self._members = {info.filename[:-4]: info for info in archive.infolist() if info.filename.endswith(".npy")}

    def __getitem__(self, name: str) -> np.ndarray:
        member = self._members[name]
        with self._archive.open(member) as file:
            major, _ = np.lib.format.read_magic(file)
            read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
            shape, _, dtype = read_header(file)
            self._options.reserve(repr(name), shape, dtype)
            if dtype.hasobject:
                self._options.check_pickle(f"the array {name!r}")
            elif (size := math.prod(shape) * dtype.itemsize) != member.file_size - file.tell():
                raise ValueError(f"corrupt: {name!r} declares {size:,} bytes and holds {member.file_size - file.tell():,}")
            file.seek(0)
            return np.lib.format.read_array(file, allow_pickle=self._options.allow_pickle)

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)
