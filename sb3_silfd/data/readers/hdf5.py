"""HDF5 files: flat arrays as in D4RL, or one group an episode as in robomimic."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sb3_silfd.data.env_info import EnvInfo
from sb3_silfd.data.fields import find_fields, gather, natural_order, select_fields
from sb3_silfd.data.options import ReadOptions
from sb3_silfd.data.readers.arrays import read_arrays
from sb3_silfd.data.steps import located, whole_episode
from sb3_silfd.demonstrations import Demonstrations
from sb3_silfd.utils.optional import require


class Datasets(Mapping[str, Any]):
    """The datasets below a group by path, read on demand once their declared size has passed."""

    def __init__(self, group: Any, options: ReadOptions) -> None:
        self._options = options
        self._datasets: dict[str, Any] = {}
        group.visititems(lambda name, item: self._datasets.update({name: item} if hasattr(item, "dtype") else {}))

    def reserve(self, name: str) -> None:
        """Count a dataset against the size limit, and refuse one whose values are not in this file."""
        dataset = self._datasets[name]
        self._options.reserve(repr(dataset.name), dataset.shape or (), dataset.dtype)
        if dataset.external or dataset.is_virtual:
            raise ValueError(f"{dataset.name!r} keeps its values in other files, which are not read")
        if dataset.size and not dataset.id.get_storage_size() and name.lower().startswith(("obs", "act")):
            raise ValueError(f"corrupt: {dataset.name!r} declares the shape {dataset.shape}, but was never written")

    def __getitem__(self, name: str) -> np.ndarray:
        self.reserve(name)
        return self._datasets[name][()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._datasets)

    def __len__(self) -> int:
        return len(self._datasets)


def read_hdf5(path: Path, options: ReadOptions, may_be_one_episode: bool) -> Demonstrations:
    """Read either layout, from the group ``data`` if there is one."""
    h5py = require("h5py", "data")
    with h5py.File(path, "r") as file:
        root = file["data"] if isinstance(file.get("data"), h5py.Group) and not _has_actions(file) else file
        names = [name for name in root if isinstance(root[name], h5py.Group) and name[-1].isdigit()]
        if not names or _has_actions(root):
            return read_arrays(Datasets(root, options), options, may_be_one_episode)
        episodes = []
        for name in sorted(names, key=natural_order):
            with located(f"{name}, "):
                datasets = Datasets(root[name], options)
                selection = select_fields(datasets, options.columns)
                episodes.append(whole_episode(gather(selection, datasets.__getitem__)))
        env_id = json.loads(root.attrs.get("env_args", "{}")).get("env_name")
    return Demonstrations(episodes, EnvInfo(env_id), ["layout: HDF5 with a group for each episode (robomimic)"])


def _has_actions(group: Any) -> bool:
    return "actions" in find_fields(list(group), {})
