"""HDF5 files: flat arrays as in D4RL, numbered ones as in d3rlpy, or one group an episode as in robomimic."""

import json
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sb3_silfd.data.env_info import EnvInfo
from sb3_silfd.data.names import fields_among, natural_order
from sb3_silfd.data.options import ReadOptions
from sb3_silfd.data.readers.arrays import read_arrays, read_groups
from sb3_silfd.data.steps import Steps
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
        if dataset.size and not dataset.id.get_storage_size() and re.search(r"(?i)(^|/)(obs|act)", name):
            raise ValueError(f"corrupt: {dataset.name!r} declares the shape {dataset.shape}, but was never written")

    def __getitem__(self, name: str) -> np.ndarray:
        self.reserve(name)
        return self._datasets[name][()]

    def __contains__(self, name: object) -> bool:
        return name in self._datasets

    def __iter__(self) -> Iterator[str]:
        return iter(self._datasets)

    def __len__(self) -> int:
        return len(self._datasets)


def read_hdf5(path: Path, options: ReadOptions) -> Steps | list[Steps]:
    """Read any of the layouts, from the group ``data`` if there is one."""
    h5py = require("h5py", "data")

    def has_actions(group: Any) -> bool:
        return "actions" in fields_among(list(group), options.columns)

    with h5py.File(path, "r") as file:
        root = file["data"] if isinstance(file.get("data"), h5py.Group) and not has_actions(file) else file
        datasets = Datasets(root, options)
        groups = {name: root[name] for name in sorted(root, key=natural_order) if isinstance(root[name], h5py.Group)}
        groups = {name: group for name, group in groups.items() if name[-1].isdigit() or has_actions(group)}
        if not groups or has_actions(root):
            return read_arrays(datasets, datasets.__getitem__, options, ordered=False)
        attributes = {f"{name}/attrs/{key}": value for name, group in groups.items() for key, value in group.attrs.items()}
        names: dict[str, dict[str, str]] = {name: {} for name in groups}
        for full_name in (*datasets, *attributes):
            name, _, within = full_name.partition("/")
            names.get(name, {})[within] = full_name
        layout = "HDF5 with a group for each episode (robomimic)"
        episodes = read_groups(names, ChainMap(attributes, datasets).__getitem__, options, layout)  # type: ignore[arg-type]
        env_info = EnvInfo(json.loads(root.attrs.get("env_args", "{}")).get("env_name"))
    return [replace(steps, env_info=env_info) for steps in episodes]
