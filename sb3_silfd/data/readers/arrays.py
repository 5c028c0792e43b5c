"""Named arrays of steps: dicts, data frames and npz files in the manner of D4RL or Stable Baselines 2."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from sb3_silfd.data.fields import gather, select_fields
from sb3_silfd.data.options import ReadOptions
from sb3_silfd.data.ordering import in_episode_order
from sb3_silfd.data.splitting import split_steps
from sb3_silfd.demonstrations import Demonstrations
from sb3_silfd.utils.optional import require


def read_arrays(
    arrays: Mapping[str, Any], options: ReadOptions, may_be_one_episode: bool, folder: Path | None = None
) -> Demonstrations:
    """
    Read only the arrays that are needed, and split them into episodes.

    :param folder: Where the file lies, for Stable Baselines 2's images beside it
    """
    names = [name for name in arrays if isinstance(name, str) and not (isinstance(arrays, dict) and arrays[name] is None)]
    selection = select_fields(names, options.columns)
    fields = in_episode_order(gather(selection, arrays.__getitem__))
    # Stable Baselines 2 lists the return of each finished episode, which tells whether the last one is.
    is_sb2 = "episode_returns" in names and "episode_starts" in fields
    finished = is_sb2 and np.size(arrays["episode_returns"]) == 1 + np.count_nonzero(fields["episode_starts"][1:])
    if is_sb2 and folder and fields["observations"].dtype.kind == "U":
        fields["observations"] = _read_sb2_images(fields["observations"], folder, options)
    demos = split_steps(fields, options.env_info.max_episode_steps, may_be_one_episode, finished)
    return demos.noting(f"layout: {'Stable Baselines 2 expert data' if is_sb2 else 'arrays of steps'}")


def _read_sb2_images(paths: np.ndarray, folder: Path, options: ReadOptions) -> np.ndarray:
    """The stored paths start wherever the recording ran. The images' folder is always beside the npz file."""
    open_image = require("PIL.Image", "data").open
    frames = []
    for stored in paths:
        path = folder.joinpath(*PureWindowsPath(stored).parts[-2:])
        if not path.resolve().is_relative_to(folder.resolve()):
            raise ValueError(f"observations: expected images in a folder beside the file, got {stored!r}")
        with open_image(path) as image:
            options.reserve(path.name, (*image.size, len(image.getbands())))
            frame = np.atleast_3d(image)
        # OpenCV wrote stacks of four frames as if they were blue, green, red and alpha.
        frames.append(frame[..., [2, 1, 0, 3]] if frame.shape[-1] == 4 else frame)
    return np.stack(frames)
