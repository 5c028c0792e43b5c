"""
Time and peak memory of loading demonstrations with 17-float observations, by layout and size.

    python -m benchmarks.loading [--steps 1e6 1e7]

Each load runs in a fresh process, from a warm file cache, and includes the checks against the env. Peak memory is the
growth of the resident set, so this runs on Linux only. Ten million steps need 2 GB of temporary disk space.
"""

import argparse
import os
import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np

from sb3_silfd.data import loading  # noqa: F401 (imported before the clock starts, like minari)
from sb3_silfd.data.readers.minari import write_minari
from sb3_silfd.demonstrations import Demonstrations

EPISODE_STEPS = 1000
REPEATS = 3
OWN, MINARI = "own format", "Minari, by minari itself"


class Spaces(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (17,))
    action_space = gym.spaces.Box(-1, 1, (6,))


def flat_arrays(n_steps: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    return {
        "observations": rng.random((n_steps, 17), dtype=np.float32),
        "actions": rng.random((n_steps, 6), dtype=np.float32),
        "rewards": rng.random(n_steps, dtype=np.float32),
        "terminals": np.zeros(n_steps, dtype=bool),
        "timeouts": np.arange(1, n_steps + 1) % EPISODE_STEPS == 0,
    }


def write(layout: str, arrays: dict[str, np.ndarray], folder: Path) -> Path:
    path = folder / "steps.npz"
    if layout == OWN:
        Demonstrations.load(arrays, Spaces()).save(path)
    elif layout == "flat npz":
        np.savez(path, **arrays)
    elif layout == "flat HDF5":
        with h5py.File(path := folder / "steps.hdf5", "w") as file:
            file.update(arrays)
    else:
        os.environ["MINARI_DATASETS_PATH"] = str(folder)
        path = write_minari(Demonstrations.load(arrays, Spaces()), "steps-v0")
    return path


def load_with_minari(path: Path) -> int:
    return sum(map(len, list(minari.MinariDataset(path / "data"))))


def load(path: Path) -> int:
    return Demonstrations.load(path, Spaces()).n_steps


def resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(loader: Callable[[Path], int], path: Path, n_steps: int) -> tuple[float, int]:
    """The best of a few loads' CPU seconds, and their peak in bytes."""
    before, seconds = resident_bytes("VmRSS"), []
    for _ in range(REPEATS):
        start = time.process_time()
        assert loader(path) == n_steps
        seconds.append(time.process_time() - start)
    return min(seconds), resident_bytes("VmHWM") - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", nargs="+", type=float, default=[1e6, 1e7], help="Minari is timed at the first size only")
    sizes = [int(size) for size in parser.parse_args().steps]
    print("| Layout | Steps | CPU seconds | Per million steps | Peak / arrays' size |\n|---|---|---|---|---|")
    seconds = {}
    for n_steps in sizes:
        arrays = flat_arrays(n_steps)
        size = sum(array.nbytes for array in arrays.values())
        for layout in (OWN, "flat npz", "flat HDF5", *(("Minari", MINARI) if n_steps == sizes[0] else ())):
            with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as pool:
                path = write(layout, arrays, Path(folder))
                took, peak = pool.submit(measure, load_with_minari if layout == MINARI else load, path, n_steps).result()
            seconds[layout, n_steps] = took
            print(f"| {layout} | {n_steps:,} | {took:.2f} | {took / n_steps * 1e6:.2f} | {peak / size:.2f} |", flush=True)
    ratio = seconds[MINARI, sizes[0]] / seconds[OWN, sizes[0]]
    print(f"\nThe package's own format loads {sizes[0]:,} steps {ratio:.1f} times as fast as Minari loads them.")


if __name__ == "__main__":
    main()
