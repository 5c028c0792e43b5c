"""LeRobot datasets of versions 2 and 3, read without the ``lerobot`` package."""

import io
import json
import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_silfd.data.names import how_to_name, natural_order
from sb3_silfd.data.options import ReadOptions
from sb3_silfd.data.readers.arrays import read_steps
from sb3_silfd.data.readers.parquet import ParquetColumns
from sb3_silfd.data.steps import Steps
from sb3_silfd.utils.optional import require

#: What LeRobot calls the observation keys of its own envs
ENV_KEYS = {"agent_pos": "state", "pixels": "image"}


def is_lerobot(path: Path) -> bool:
    """Whether the path is a dataset's folder."""
    info = path / "meta" / "info.json"
    return info.is_file() and b'"codebase_version"' in info.read_bytes()


def read_lerobot(folder: Path, options: ReadOptions) -> Steps:
    """All finished episodes. A camera is decoded only if it is among the observations."""
    info = json.loads((folder / "meta" / "info.json").read_bytes())
    if not (version := info["codebase_version"]).startswith(("v2.", "v3.")):
        raise ValueError(f"expected a LeRobot dataset of version 2 or 3, got {version!r}")
    pattern = _inside(folder, re.sub(r"\{[^}]*\}", "*", info["data_path"])).relative_to(folder)
    if not (paths := sorted(folder.glob(pattern.as_posix()), key=natural_order)):
        raise ValueError(f"expected files named {pattern}, got none")
    table = ParquetColumns(paths, options)
    column = cache(table.read)
    if (n_rows := len(column("episode_index"))) < info.get("total_frames", 0):
        raise ValueError(
            f"expected {info['total_frames']} frames, got {n_rows}. Finish the download or, for the episodes that are "
            f"there and no cameras, pass {folder / pattern.parts[0]}."
        )
    cameras = {name: feature for name, feature in info["features"].items() if feature["dtype"] in ("video", "image")}
    names = [*(name for name in table.names if name.partition("/")[0] not in cameras), *cameras]

    def read(name: str) -> Any:
        if name not in cameras:
            return column(name)
        options.reserve(repr(name), (n_rows, *cameras[name]["shape"]))
        if cameras[name]["dtype"] == "image":
            open_image = require("PIL.Image", "data").open
            return np.stack([np.atleast_3d(open_image(io.BytesIO(data))) for data in table.read(f"{name}/bytes")])
        return _read_video(folder, info, name, column("episode_index"), column("timestamp"), options)

    columns = {"observations": None, **options.columns}
    columns["observations"] = columns["observations"] or _observations(names, set(cameras), options)
    steps = read_steps(names, read, replace(options, columns=columns), f"LeRobot dataset {version}")
    return replace(steps, finished=True)


def _observations(names: list[str], cameras: set[str], options: ReadOptions) -> dict[str, str]:
    """The features that the env's observations are made of, by key."""
    features = {name.removeprefix("observation."): name for name in names if name.startswith("observation.")}
    seen = {key: name for key, name in features.items() if name in cameras}
    for space in options.dict_spaces:
        found = {}
        for key in _keys(space):
            spellings = (key.removeprefix("observation."), f"images.{key.removeprefix('pixels/')}", ENV_KEYS.get(key))
            only_camera = next(iter(seen.values())) if key == "pixels" and len(seen) == 1 else None
            found[key] = next((features[spelling] for spelling in spellings if spelling in features), only_camera)
        if all(found.values()):
            return found  # type: ignore[return-value]
    if len(getattr(options.env_info.observation_space, "shape", None) or ()) != 3 and len(seen) < len(features):
        return {key: name for key, name in features.items() if key not in seen}
    if len(seen) != 1:
        raise ValueError(f"observations: expected one camera, got {list(seen.values())}. {how_to_name('observations')}")
    return seen


def _keys(space: spaces.Dict) -> list[str]:
    nested = {key: [f"{key}/{name}" for name in _keys(part)] for key, part in space.items() if isinstance(part, spaces.Dict)}
    return [name for key in space for name in nested.get(key, [key])]


def _inside(folder: Path, name: str) -> Path:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise ValueError(f"meta/info.json: expected paths within the dataset, got {name!r}")
    return folder / name


def _read_video(
    folder: Path, info: dict[str, Any], camera: str, episodes: np.ndarray, times: np.ndarray, options: ReadOptions
) -> np.ndarray:
    """Each row's frame. Version 2 has a file an episode; version 3 lists the file and time at which each one starts."""
    feature = info["features"][camera]
    if any(value for key, value in (feature.get("info") or {}).items() if key.endswith("is_depth_map")):
        raise ValueError(f"{camera} is a depth video, which is not read. Choose other features. {how_to_name('observations')}")
    numbers, of_row = np.unique(episodes, return_inverse=True)
    if info["codebase_version"].startswith("v2."):
        places = [{"episode_chunk": number // info["chunks_size"], "episode_index": number} for number in numbers.tolist()]
    else:
        meta = ParquetColumns(sorted(folder.glob("meta/episodes/*/*.parquet")), options)
        positions = {number: row for row, number in enumerate(meta.read("episode_index").tolist())}
        rows = [positions[number] for number in numbers.tolist()]
        chunks, files, starts = (
            meta.read(f"videos/{camera}/{name}")[rows] for name in ("chunk_index", "file_index", "from_timestamp")
        )
        places = [{"chunk_index": chunk, "file_index": file} for chunk, file in zip(chunks, files, strict=True)]
        times = times + starts[of_row]
    names, of_episode = np.unique(
        [info["video_path"].format(video_key=camera, **place) for place in places], return_inverse=True
    )
    by_file = np.argsort(of_episode[of_row], kind="stable")
    frames = np.zeros(0, np.uint8)
    for name, own_rows in zip(names, np.split(by_file, np.cumsum(np.bincount(of_episode[of_row]))[:-1]), strict=True):
        wanted: dict[int, list[int]] = {}
        for row in own_rows.tolist():
            wanted.setdefault(round(times[row] * info["fps"]), []).append(row)
        if not (path := _inside(folder, name)).is_file():
            raise ValueError(f"the video {name} is missing")
        # As a file object of a stated format, so that FFmpeg opens nothing else.
        with path.open("rb") as file, require("av", "data").open(file, format="mp4") as video:
            for frame in video.decode(video=0):
                if shown_in := wanted.pop(round(frame.time * info["fps"]), None):
                    if frames.size == 0:
                        frames = np.empty((len(times), frame.height, frame.width, 3), np.uint8)
                    frames[shown_in] = frame.to_ndarray(format="rgb24")
                if not wanted:
                    break
        if wanted:
            raise ValueError(f"the video {name} has no frame at {min(wanted) / info['fps']:g} seconds")
    return frames
