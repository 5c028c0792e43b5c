"""Trajectories of the ``imitation`` library: saved folders and older npz files. Neither needs the library."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sb3_silfd.data.episode import Episode, Recording
from sb3_silfd.data.options import ReadOptions
from sb3_silfd.data.readers.arrow import to_numpy
from sb3_silfd.utils.optional import require

LEGACY_KEYS = ("obs", "acts", "indices", "terminal")
END_OF_STREAM = b"\xff" * 4 + bytes(4)


def read_imitation_npz(arrays: Mapping[str, np.ndarray]) -> Recording:
    """``indices`` splits the actions; each episode has one more observation."""
    indices = arrays["indices"].astype(np.int64)
    observations = np.split(arrays["obs"], indices + np.arange(1, len(indices) + 1))
    rewards = np.split(arrays["rews"], indices) if "rews" in arrays else [None] * len(observations)
    return _trajectories(observations, np.split(arrays["acts"], indices), rewards, arrays["terminal"])


def is_imitation_folder(path: Path) -> bool:
    """Whether the path is a saved dataset, or one of its files."""
    return path.suffix == ".arrow" or (path / "state.json").is_file()


def read_imitation_folder(folder: Path, options: ReadOptions) -> Recording:
    """A Hugging Face dataset on disk: ``state.json`` lists Arrow streams with one row an episode."""
    pyarrow, folder = require("pyarrow", "data"), folder if folder.is_dir() else folder.parent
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
                    columns[name] += list(to_numpy(batch[name])) if name in batch.schema.names else [None] * len(batch)
            # Arrow takes a stream that stops between two batches for a whole one.
            file.seek(max(0, file.size() - 8))
            if file.read() != END_OF_STREAM:
                raise ValueError(f"truncated: {path.name} lacks its end-of-stream mark")
    return _trajectories(*columns.values())


def _trajectories(
    observations: Iterable[Any], actions: Iterable[Any], rewards: Iterable[Any], terminal: Iterable[Any]
) -> Recording:
    # imitation sets `terminal` at time limits too, and clears it only for fragments.
    episodes = (
        Episode(*arrays, terminated=bool(ended), ending_inferred=bool(ended))  # type: ignore[misc]
        for *arrays, ended in zip(observations, actions, rewards, terminal, strict=True)
    )
    return Recording(list(episodes), notes=["layout: imitation trajectories"])
