"""Minari datasets, read and written through the ``minari`` library."""

import json
import re
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from sb3_silfd.data.env_info import EnvInfo
from sb3_silfd.data.episode import Episode, Recording
from sb3_silfd.data.fields import flattened
from sb3_silfd.data.options import ReadOptions
from sb3_silfd.data.readers.arrays import read_steps
from sb3_silfd.data.readers.hdf5 import Datasets
from sb3_silfd.data.steps import Steps
from sb3_silfd.utils.files import atomic_path
from sb3_silfd.utils.observations import map_observations, n_rows
from sb3_silfd.utils.optional import require

DATASET_ID = re.compile(r"([-\w]+/)*[-\w]+-v\d+")


def minari_folder(dataset_id: str) -> Path:
    """Where Minari keeps the dataset of this id."""
    return require("minari.storage.datasets_root_dir", "data").get_dataset_path(dataset_id)


def find_minari_data(path: Path) -> Path | None:
    """A dataset's ``data`` folder, given that, the dataset's own folder or its ``main_data.hdf5``."""
    for folder in (path.parent,) if path.name == "main_data.hdf5" else (path / "data", path):
        metadata = folder / "metadata.json"
        if metadata.is_file() and ((folder / "main_data.hdf5").exists() or b'"minari_version"' in metadata.read_bytes()):
            return folder
    return None


def read_minari_folder(path: Path, options: ReadOptions) -> list[Steps]:
    """Read the dataset that ``find_minari_data`` finds."""
    folder = find_minari_data(path) or path
    metadata = json.loads((folder / "metadata.json").read_bytes())
    options.reserve("the list of episodes", (metadata["total_episodes"],), np.int64)
    if not (options.allow_pickle or {"observation_space", "action_space"} <= metadata.keys()):
        raise ValueError(
            "the dataset does not state its spaces, so Minari would run the env code that it names. "
            "If you trust it, pass allow_pickle=True (--allow-pickle on the command line)."
        )
    return read_minari_dataset(require("minari", "data").MinariDataset(folder), options)


def read_minari_dataset(dataset: Any, options: ReadOptions) -> list[Steps]:
    """Read a ``MinariDataset``, which may be a filtered one."""
    _reserve(dataset, options)
    spec = dataset.env_spec
    env_info = EnvInfo(spec and spec.id, dataset.observation_space, dataset.action_space, spec and spec.max_episode_steps)
    # An episode's metadata is slow to read, and only holds what the caller names.
    metadata = dataset.storage.get_episode_metadata(dataset.episode_indices) if options.columns else repeat({})
    return [
        replace(read_minari_episode(data, options, own), env_info=env_info)
        for data, own in zip(dataset.iterate_episodes(), metadata, strict=False)
    ]


def read_minari_episode(data: Any, options: ReadOptions, metadata: dict[str, Any] | None = None) -> Steps:
    """Convert an ``EpisodeData``. Row t of its ``infos`` belongs to observation t."""
    values = {name: _numbered_keys(getattr(data, name)) for name in ("observations", "actions", "rewards")}
    values |= {"terminations": data.terminations, "truncations": data.truncations, "episode": data.id}
    arrays = flattened({**values, "infos": data.infos or {}, "metadata": metadata or {}})
    return replace(read_steps(arrays, arrays.__getitem__, options, "Minari dataset", ordered=False), is_episode=True)


def write_minari(demos: Recording, dataset_id: str) -> Path:
    """
    Create a local Minari dataset, with images stored without loss, and return its folder.

    Minari needs every final observation: where one was not recorded, the one before it is repeated.
    """
    if not DATASET_ID.fullmatch(dataset_id):
        raise ValueError(f"Expected a Minari id such as cartpole/mine-v0, got {dataset_id!r}")
    info = demos.env_info
    if info.observation_space is None or info.action_space is None:
        raise ValueError("A Minari dataset states its spaces, and this source does not: name the env (--env)")
    if any(episode.rewards is None for episode in demos.episodes):
        raise ValueError("A Minari dataset needs rewards, and these demonstrations lack them")
    minari, folder = require("minari", "data"), minari_folder(dataset_id)
    if folder.exists():
        raise ValueError(f"The Minari dataset {dataset_id} exists already, at {folder}. Choose another name or version.")
    buffer_class = require("minari.data_collector", "data").EpisodeBuffer
    new_storage = require("minari.dataset.minari_storage", "data").MinariStorage.new
    with atomic_path(folder) as partial:
        partial.mkdir()
        storage = new_storage(
            partial / "data", info.observation_space, info.action_space, _storable_spec(info), jpeg_encoding=False
        )
        storage.update_metadata({"dataset_id": dataset_id, "minari_version": minari.__version__})
        storage.update_episodes(buffer_class(**_buffer_fields(episode)) for episode in demos.episodes)
    return folder


def _storable_spec(info: EnvInfo) -> EnvSpec | None:
    """The env's registration, which Minari writes as JSON. Where that cannot hold it all, its id and time limit."""
    if (spec := gym.registry.get(info.id or "")) is None:
        return None
    maker = spec.entry_point
    if callable(maker):
        name = getattr(maker, "__qualname__", "")
        maker = f"{maker.__module__}:{name}" if name.isidentifier() else None
    spec = replace(spec, entry_point=maker, max_episode_steps=info.max_episode_steps)
    try:
        spec.to_json()
    except TypeError, ValueError:
        return EnvSpec(spec.id, max_episode_steps=info.max_episode_steps)
    return spec


def _buffer_fields(episode: Episode) -> dict[str, Any]:
    def padded(array: np.ndarray) -> np.ndarray:
        return array if n_rows(array) > len(episode) else np.concatenate([array, array[-1:]])

    is_last = np.arange(len(episode)) == len(episode) - 1
    return {
        "observations": map_observations(padded, episode.observations),
        "actions": episode.actions,
        "rewards": episode.rewards,
        "terminations": is_last & episode.terminated,
        "truncations": is_last & episode.truncated,
        "infos": {} if episode.action_masks is None else {"action_mask": padded(episode.action_masks).astype(np.int8)},
    }


def _numbered_keys(value: Any) -> Any:
    """Minari holds a Tuple space's data as a tuple of arrays; here it becomes a dict."""
    if isinstance(value, tuple):
        value = dict(enumerate(value))
    return {key: _numbered_keys(part) for key, part in value.items()} if isinstance(value, dict) else value


def _row_bytes(space: Any) -> int:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return sum(map(_row_bytes, space.values() if isinstance(space, spaces.Dict) else space))
    return int(np.prod(space.shape or ())) * np.dtype(space.dtype).itemsize


def _reserve(dataset: Any, options: ReadOptions) -> None:
    """The metadata gives the decoded size. An HDF5 file's own shapes decide what is allocated, so they must pass too."""
    stored = replace(options)
    options.reserve(
        "the dataset", (dataset.total_steps, _row_bytes(dataset.observation_space) + _row_bytes(dataset.action_space))
    )
    if (path := dataset.storage.data_path / "main_data.hdf5").exists():
        with require("h5py", "data").File(path, "r") as file:
            for index in dataset.episode_indices:
                datasets = Datasets(file[f"episode_{index}"], stored)
                for name in datasets:
                    datasets.reserve(name)
