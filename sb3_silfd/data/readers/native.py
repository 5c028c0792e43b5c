"""
The package's own format: an npz file without pickle.

``sb3_silfd`` holds UTF-8 JSON with the format's version, the observation keys and the env. ``episodes`` has one row of
``INDEX_COLUMNS`` an episode. Every other array is one field of all episodes, end to end.
Version 2 added the episodes' ids, groups and fragments to the JSON, and whether actions are yet to be clipped.
"""

import json
import os
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_silfd.data.env_info import EnvInfo
from sb3_silfd.data.episode import Episode, Recording
from sb3_silfd.data.structure import checked, for_each, place_of, same_layout
from sb3_silfd.utils.files import atomic_write
from sb3_silfd.utils.observations import n_rows

FORMAT_VERSION = 2
HEADER = "sb3_silfd"
INDEX_COLUMNS = ("observations", "actions", "rewards", "action_masks", "terminated", "truncated", "ending_inferred")


def write_native(demos: Recording, path: str | os.PathLike) -> None:
    """See ``Demonstrations.save``."""
    places = [place_of(episode, index) for index, episode in enumerate(demos.episodes)]
    episodes = same_layout(for_each(checked, demos.episodes, places), places)
    observations: list[Any] = [episode.observations for episode in episodes]
    keys = list(observations[0]) if isinstance(observations[0], dict) else None
    fields = {name: [getattr(episode, name) for episode in episodes] for name in INDEX_COLUMNS[1:4]}
    if keys is None:
        fields["observations"] = observations
    else:
        fields.update({f"observations.{i}": [arrays[key] for arrays in observations] for i, key in enumerate(keys)})
    info = demos.env_info
    bounds: dict[str, np.ndarray] = {}
    header = {
        "version": FORMAT_VERSION,
        "observation_keys": keys,
        "ids": [episode.id for episode in episodes],
        "groups": [episode.group for episode in episodes],
        "fragments": [episode.fragment for episode in episodes],
        "clips_actions": info.clips_actions,
        "env_id": info.id,
        "max_episode_steps": info.max_episode_steps and int(info.max_episode_steps),
        "observation_space": _encode_space(info.observation_space, bounds),
        "action_space": _encode_space(info.action_space, bounds),
    }
    with atomic_write(os.path.expanduser(path)) as file, zipfile.ZipFile(file, "w") as archive:
        _write(archive, HEADER, np.frombuffer(json.dumps(header, default=np.generic.item).encode(), dtype=np.uint8))
        _write(archive, "episodes", np.array([_index_row(episode) for episode in episodes], dtype=np.int64))
        for name, array in bounds.items():
            _write(archive, name, array)
        for name, parts in fields.items():
            if present := [part for part in parts if part is not None]:
                _write(archive, name, np.concatenate(present))


def read_native(arrays: Mapping[str, np.ndarray]) -> Recording:
    """The episodes are views of the file's arrays."""
    header = json.loads(arrays[HEADER].tobytes())
    if header["version"] not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"expected a format up to {FORMAT_VERSION}, got {header['version']!r}. Upgrade sb3_silfd to read it.")
    index = dict(zip(INDEX_COLUMNS, arrays["episodes"].T, strict=True))

    def split(name: str, counts: np.ndarray) -> list[Any]:
        array = arrays[name] if counts.any() else np.empty(0)
        if len(array) != counts.sum() or counts.min() < 0:
            raise ValueError(f"corrupt: expected {counts.sum()} rows of {name}, got {len(array)}")
        return [array[end - count : end] if count else None for end, count in zip(np.cumsum(counts), counts, strict=True)]

    if (keys := header["observation_keys"]) is None:
        observations = split("observations", index["observations"])
    else:
        parts = [split(f"observations.{i}", index["observations"]) for i in range(len(keys))]
        observations = [dict(zip(keys, values, strict=True)) for values in zip(*parts, strict=True)]
    fields = [split(name, index[name]) for name in INDEX_COLUMNS[1:4]]
    flags = [index[name].astype(bool).tolist() for name in INDEX_COLUMNS[4:]]
    labels = [
        header.get(name, [default] * len(observations))
        for name, default in (("ids", None), ("groups", None), ("fragments", False))
    ]
    env_info = EnvInfo(
        header["env_id"],
        _decode_space(header["observation_space"], arrays),
        _decode_space(header["action_space"], arrays),
        header["max_episode_steps"],
        header.get("clips_actions"),
    )
    return Recording(
        list(map(Episode, observations, *fields, *flags, *labels, strict=True)),
        env_info,
        [f"layout: sb3_silfd format {header['version']}"],
    )


def _index_row(episode: Episode) -> list[int]:
    fields = (episode.observations, episode.actions, episode.rewards, episode.action_masks)
    counts = [0 if field is None else n_rows(field) for field in fields]
    return [*counts, episode.terminated, episode.truncated, episode.ending_inferred]


def _write(archive: zipfile.ZipFile, name: str, array: np.ndarray) -> None:
    # The fixed default date makes equal data give equal files.
    member = zipfile.ZipInfo(f"{name}.npy")
    member.external_attr = 0o644 << 16
    # Images, boards and masks shrink many times over. Measured floats hardly do, and would only load slower.
    sample = array[:: max(1, len(array) // 64)] if array.ndim else array
    if array.dtype.kind != "f" or (array.ndim > 1 and len(np.unique(sample)) < sample.size / 16):
        member.compress_type = zipfile.ZIP_DEFLATED
    with archive.open(member, "w", force_zip64=True) as file:
        np.lib.format.write_array(file, array, allow_pickle=False)


def _encode_space(space: spaces.Space | None, bounds: dict[str, np.ndarray]) -> dict[str, Any] | None:
    """JSON for a space, with a Box's bounds added to ``bounds``; None for a kind that SB3 does not support."""
    if isinstance(space, spaces.Box):
        name = f"bounds.{len(bounds)}"
        bounds[name] = np.stack([space.low, space.high])
        return {"type": "Box", "bounds": name}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist(), "dtype": str(space.dtype)}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, spaces.Dict):
        parts = {key: _encode_space(part, bounds) for key, part in space.spaces.items()}
        return {"type": "Dict", "spaces": parts} if all(parts.values()) else None
    return None


def _decode_space(code: dict[str, Any] | None, arrays: Mapping[str, np.ndarray]) -> Any:
    if code is None:
        return None
    if code["type"] == "Box":
        bounds = arrays[code["bounds"]]
        return spaces.Box(bounds[0, ...], bounds[1, ...], dtype=bounds.dtype.type)
    if code["type"] == "Discrete":
        return spaces.Discrete(code["n"], start=code["start"])
    if code["type"] == "MultiDiscrete":
        return spaces.MultiDiscrete(code["nvec"], code["dtype"], start=code["start"])
    if code["type"] == "MultiBinary":
        return spaces.MultiBinary(code["n"])
    return spaces.Dict([(key, _decode_space(part, arrays)) for key, part in code["spaces"].items()])
