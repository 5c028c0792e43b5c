"""Trajectories of the ``imitation`` library: objects, saved folders and older npz files. None needs the library."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sb3_silfd.data.episode import Episode
from sb3_silfd.data.options import ReadOptions
from sb3_silfd.data.splitting import split_steps
from sb3_silfd.demonstrations import Demonstrations
from sb3_silfd.utils.optional import require

LEGACY_KEYS = ("obs", "acts", "indices", "terminal")
END_OF_STREAM = b"\xff" * 4 + bytes(4)


def read_imitation_object(source: Any, may_be_one_episode: bool) -> Demonstrations:
    """One ``Trajectory``, or ``Transitions`` in their original order."""
    # A DictObs wraps a dict.
    values = {name: getattr(value, "_d", value) for name, value in vars(source).items()}
    if "terminal" in values:
        return _trajectories([values["obs"]], [values["acts"]], [values.get("rews")], [values["terminal"]])
    names = {"observations": "obs", "next_observations": "next_obs", "actions": "acts", "rewards": "rews", "done": "dones"}
    fields = {field: values[name] for field, name in names.items() if name in values}
    return split_steps(fields, may_be_one_episode=may_be_one_episode).noting("layout: imitation transitions")


def read_imitation_npz(arrays: Mapping[str, np.ndarray]) -> Demonstrations:
    """``indices`` splits the actions; each episode has one more observation."""
    indices = arrays["indices"].astype(np.int64)
    observations = np.split(arrays["obs"], indices + np.arange(1, len(indices) + 1))
    rewards = np.split(arrays["rews"], indices) if "rews" in arrays else [None] * len(observations)
    return _trajectories(observations, np.split(arrays["acts"], indices), rewards, arrays["terminal"])


def read_imitation_folder(folder: Path, options: ReadOptions) -> Demonstrations:
    """A Hugging Face dataset on disk: ``state.json`` lists Arrow streams with one row an episode."""
    pyarrow = require("pyarrow", "data")
    columns: dict[str, list[Any]] = {"obs": [], "acts": [], "rews": [], "terminal": []}
    for entry in json.loads((folder / "state.json").read_bytes())["_data_files"]:
        path = folder / Path(entry["filename"]).name
        options.reserve(path.name, (path.stat().st_size,))
        with pyarrow.OSFile(str(path)) as file:
            for batch in pyarrow.ipc.open_stream(file):
                batch.validate(full=True)
                if not {"obs", "acts", "terminal"} <= set(batch.schema.names):
                    raise ValueError(f"expected imitation's columns obs, acts and terminal, got {batch.schema.names}")
                columns["terminal"] += batch["terminal"].to_pylist()
                for name in ("obs", "acts", "rews"):
                    columns[name] += _episode_arrays(batch[name], name) if name in batch.schema.names else [None] * len(batch)
            # Arrow takes a stream that stops between two batches for a whole one.
            file.seek(max(0, file.size() - 8))
            if file.read() != END_OF_STREAM:
                raise ValueError(f"truncated: {path.name} lacks its end-of-stream mark")
    return _trajectories(*columns.values())


def _episode_arrays(column: Any, name: str) -> list[np.ndarray]:
    """One array for each row of a column of nested lists."""
    stops = np.cumsum(column.value_lengths().to_numpy())
    values, shape = column.flatten(), []
    while hasattr(values, "value_lengths"):
        sizes = np.unique(values.value_lengths().to_numpy())
        if len(sizes) != 1:
            raise ValueError(f"{name}: expected rows of one length, got {sizes.tolist()}")
        shape.append(sizes[0])
        values = values.flatten()
    return np.split(np.array(values.to_numpy(zero_copy_only=False)).reshape(-1, *shape), stops[:-1])


def _trajectories(
    observations: Iterable[Any], actions: Iterable[Any], rewards: Iterable[Any], terminal: Iterable[Any]
) -> Demonstrations:
    # imitation sets `terminal` at time limits too, and clears it only for fragments.
    episodes = (
        Episode(*arrays, terminated=bool(ended), ending_inferred=bool(ended))  # type: ignore[misc]
        for *arrays, ended in zip(observations, actions, rewards, terminal, strict=True)
    )
    return Demonstrations(episodes, notes=["layout: imitation trajectories"])
