"""Pickled sources. Nothing here runs unless the caller allowed it."""

from __future__ import annotations

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from sb3_silfd.data.options import ReadOptions
from sb3_silfd.data.readers.npz import read_array


class _Record:
    """Stands in for ``imitation``'s dataclasses, so that their pickles open without the library."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _Record if module == "imitation.data.types" else super().find_class(module, name)


def read_pickle(path: Path, options: ReadOptions) -> Any:
    """The object in a pickle file."""
    options.check_pickle("the file")
    options.reserve(path.name, (path.stat().st_size,))
    with path.open("rb") as file:
        return _Unpickler(file).load()


def read_npy(path: Path, options: ReadOptions) -> Any:
    """The dict or list that ``np.save`` pickled, or the columns of a structured array."""
    with path.open("rb") as file:
        array = read_array(file, path.stat().st_size, path.name, options)
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    if array.dtype != np.dtype(object):
        raise ValueError(f"expected observations and actions, got one unnamed array of shape {array.shape}")
    return array.tolist()
