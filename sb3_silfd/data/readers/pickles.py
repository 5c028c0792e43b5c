"""Pickled sources. Nothing here runs unless the caller allowed it."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from sb3_silfd.data.options import ReadOptions
from sb3_silfd.data.readers.npz import read_array


class _Record:
    """Stands in for ``imitation``'s classes, so that their pickles open without the library, whatever its version."""

    def __new__(cls, *values: Any) -> _Record:
        record = super().__new__(cls)
        # Until 2020 a trajectory was a named tuple.
        vars(record).update(zip(("acts", "obs", "rews"), values, strict=False))
        return record


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("imitation.") and (name.startswith("Trajectory") or module == "imitation.data.types"):
            return _Record
        try:
            return super().find_class(module, name)
        except (ImportError, AttributeError) as error:
            raise ValueError(
                f"it holds a {module}.{name}, which cannot be imported here ({error}). "
                "Install the library that wrote it, or save plain arrays there."
            ) from None


def read_pickle(path: Path, options: ReadOptions) -> Any:
    """The object in a pickle file."""
    options.check_pickle("the file")
    options.reserve(path.name, (path.stat().st_size,))
    with path.open("rb") as file:
        return _Unpickler(file).load()


def read_npy(path: Path, options: ReadOptions) -> Any:
    """The dict or list that ``np.save`` pickled, or a structured array."""
    with path.open("rb") as file:
        array = read_array(file, path.stat().st_size, path.name, options)
    if not array.dtype.names and array.dtype != np.dtype(object):
        raise ValueError(f"expected observations and actions, got one unnamed array of shape {array.shape}")
    return array if array.dtype.names else array.tolist()
