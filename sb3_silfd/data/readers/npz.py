"""npz files. Their arrays are read one at a time, once the size that each declares has passed."""

import math
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import IO, Any

import numpy as np

from sb3_silfd.data.options import ReadOptions
from sb3_silfd.data.readers.arrays import read_mapping
from sb3_silfd.data.steps import Steps
from sb3_silfd.utils.optional import require


def read_array(file: IO[bytes], file_size: int, name: str, options: ReadOptions) -> np.ndarray:
    """Read one array in the npy format, unless it is too large, cut short, or pickled without leave."""
    major, _ = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        options.check_pickle(f"the array {name!r}")
        options.reserve(repr(name), (file_size,))
    options.reserve(repr(name), shape, dtype)
    if not dtype.hasobject and (size := math.prod(shape) * dtype.itemsize) != file_size - file.tell():
        raise ValueError(f"truncated or corrupt: {name!r} declares {size:,} bytes and holds {file_size - file.tell():,}")
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=options.allow_pickle)


class NpzArrays(Mapping[str, Any]):
    """The arrays of an open archive. One that is never asked for, such as a pickled ``infos``, is never read."""

    def __init__(self, archive: zipfile.ZipFile, options: ReadOptions) -> None:
        self._archive, self._options = archive, options
        self._members = {info.filename[:-4]: info for info in archive.infolist() if info.filename.endswith(".npy")}

    def __getitem__(self, name: str) -> np.ndarray:
        member = self._members[name]
        with self._archive.open(member) as file:
            return read_array(file, member.file_size, name, self._options)

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)


def read_npz(path: Path, options: ReadOptions) -> Any:
    """This package's format, or arrays of steps. Stable Baselines 2 stores the paths of images in place of observations."""
    with zipfile.ZipFile(path) as archive:
        if not (arrays := NpzArrays(archive, options)):
            raise ValueError(f"expected NumPy arrays in this zip archive, got {archive.namelist()[:5]}")
        steps = read_mapping(arrays, options)
    if isinstance(steps, Steps) and "episode_returns" in arrays and np.asarray(steps.fields["observations"]).dtype.kind == "U":
        frames = _read_sb2_images(steps.fields["observations"], path.parent, options)
        return replace(steps, fields={**steps.fields, "observations": frames})
    return steps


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
