"""Rows of named columns: first those that stay for ever, then a ring."""

import json
import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sb3_silfd.utils.files import atomic_write
from sb3_silfd.utils.observations import Observations

FORMAT_VERSION = 1

Rows = Mapping[str, np.ndarray]


def obs_columns(obs: Observations, name: str = "obs") -> dict[str, np.ndarray]:
    """Observations as columns: ``name``, or ``name/key`` for each key of a Dict observation."""
    return {f"{name}/{key}": value for key, value in obs.items()} if isinstance(obs, dict) else {name: obs}


class PinnedStore:
    """
    Rows ``0 .. n_pinned - 1`` are never overwritten. The ``capacity`` rows after them are a ring.

    Memory for the ring is claimed from the system only as it fills.

    :param template: Any number of rows, even none, that give each column's shape and dtype
    :param capacity: Rows in the ring
    :param pinned: Blocks of rows to keep for ever, such as one for each episode
    """

    def __init__(self, template: Rows, capacity: int, pinned: Sequence[Rows] = ()):
        if capacity < 1:
            raise ValueError(f"The buffer size must be at least 1, not {capacity}")
        self.capacity = int(capacity)
        self.n_pinned = sum(len(next(iter(block.values()))) for block in pinned)
        #: Rows ever appended
        self.n_appended = 0
        self.columns = {
            name: np.zeros((self.n_pinned + self.capacity, *rows.shape[1:]), rows.dtype) for name, rows in template.items()
        }
        if pinned:
            for name, column in self.columns.items():
                np.concatenate([block[name] for block in pinned], out=column[: self.n_pinned], casting="unsafe")

    def __len__(self) -> int:
        """Rows in use. They are always ``0 .. len - 1``."""
        return self.n_pinned + min(self.n_appended, self.capacity)

    def ring_rows(self, serials: np.ndarray) -> np.ndarray:
        """Where the ``serials``-th rows ever appended lie, as long as they are among the last ``capacity``."""
        return self.n_pinned + serials % self.capacity

    def append(self, rows: Rows) -> np.ndarray:
        """Write rows over the ring's oldest, and return their indices. Of more than fit, the last are kept."""
        n_rows = len(next(iter(rows.values())))
        skipped = max(n_rows - self.capacity, 0)
        indices = self.ring_rows(np.arange(self.n_appended + skipped, self.n_appended + n_rows))
        for name, column in self.columns.items():
            column[indices] = rows[name][skipped:]
        self.n_appended += n_rows
        return indices

    def get_obs(self, indices: np.ndarray, name: str = "obs") -> Observations:
        """Read back what ``obs_columns`` made."""
        if name in self.columns:
            return self.columns[name].take(indices, axis=0)
        prefix = f"{name}/"
        return {
            key.removeprefix(prefix): column.take(indices, axis=0)
            for key, column in self.columns.items()
            if key.startswith(prefix)
        }

    def save(self, path: str | os.PathLike[str], kind: str, extras: Rows) -> None:
        """
        Write the rows in use, atomically and without pickle.

        :param path: As in SB3, ``.pkl`` is added where there is no suffix. The content is a NumPy ``.npz`` archive.
        :param kind: Names the buffer's layout; ``load`` insists on the same
        :param extras: Other arrays of the buffer
        """
        header = {
            "version": FORMAT_VERSION,
            "kind": kind,
            "capacity": self.capacity,
            "n_pinned": self.n_pinned,
            "n_appended": self.n_appended,
        }
        arrays: dict[str, Any] = {f"column:{name}": column[: len(self)] for name, column in self.columns.items()}
        arrays |= {f"extra:{name}": array for name, array in extras.items()}
        with atomic_write(path if Path(path).suffix else f"{path}.pkl") as file:
            np.savez(file, header=json.dumps(header), **arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str], kind: str, template: Rows) -> tuple["PinnedStore", dict[str, np.ndarray]]:
        """
        Read what ``save`` wrote.

        :param template: The columns that the caller expects; other shapes are an error
        :return: The store and the extras
        """
        if not Path(path).exists() and Path(f"{path}.pkl").exists():
            path = f"{path}.pkl"
        try:
            with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
                header = json.loads(str(archive["header"]))
                if header["version"] > FORMAT_VERSION:
                    raise ValueError(f"its format is {header['version']}, and this release reads up to {FORMAT_VERSION}")
                if header["kind"] != kind:
                    raise ValueError(f"expected a buffer of kind {kind!r}, got {header['kind']!r}")
                columns, extras = (
                    {name.removeprefix(prefix): archive[name] for name in archive.files if name.startswith(prefix)}
                    for prefix in ("column:", "extra:")
                )
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError) as error:
            raise ValueError(f"Cannot read the replay buffer {path}: {error}") from error
        expected, actual = ({name: rows.shape[1:] for name, rows in group.items()} for group in (template, columns))
        if expected != actual:
            raise ValueError(f"The replay buffer {path} is for another env: expected columns {expected}, got {actual}")
        n_pinned = header["n_pinned"]
        store = cls(template, header["capacity"], [{name: rows[:n_pinned] for name, rows in columns.items()}])
        store.append({name: rows[n_pinned:] for name, rows in columns.items()})
        store.n_appended = header["n_appended"]
        return store, extras
