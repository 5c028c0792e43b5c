"""
Time and peak memory of loading demonstrations with 17-float observations, by layout.

    python -m benchmarks.loading [--steps 2e5] [--episode-steps 1000]

Each load runs in a fresh process, from a warm file cache, and includes the checks against the env. Peak memory is the
growth of the resident set, so this runs on Linux only.
"""

import argparse
import os
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import gymnasium as gym
import h5py
import minari  # noqa: F401 (imported before the clock starts)
import numpy as np
import pandas as pd
import pyarrow.parquet  # noqa: F401

from benchmarks.report import write_csv
from sb3_silfd import Demonstrations
from sb3_silfd.data.readers.minari import write_minari

LAYOUTS = ("own format", "npz", "HDF5", "Parquet", "Minari", "CSV", "JSON lines")


class Spaces(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (17,))
    action_space = gym.spaces.Box(-1, 1, (6,))


def flat_arrays(n_steps: int, episode_steps: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    episode, step = np.divmod(np.arange(n_steps, dtype=np.int32), episode_steps)
    shapes = {"observations": (n_steps, 17), "actions": (n_steps, 6), "rewards": n_steps}
    values = {name: rng.random(shape, dtype=np.float32) for name, shape in shapes.items()}
    return {**values, "episode": episode, "step": step, "timeouts": step == episode_steps - 1}


def write(layout: str, arrays: dict[str, np.ndarray], folder: Path) -> Path:
    path = folder / "steps"
    if layout == "own format":
        Demonstrations.load(arrays, Spaces()).save(path)
    elif layout == "npz":
        np.savez(path := folder / "steps.npz", **arrays)
    elif layout == "HDF5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    elif layout == "Minari":
        os.environ["MINARI_DATASETS_PATH"] = str(folder)
        path = write_minari(Demonstrations.load(arrays, Spaces()).recording, "steps-v0")
    elif layout == "CSV":
        columns = {name: array for name, array in arrays.items() if array.ndim == 1}
        columns |= {f"{name}_{i}": values for name in ("observations", "actions") for i, values in enumerate(arrays[name].T)}
        pd.DataFrame(columns).to_csv(path, index=False)
    else:
        frame = pd.DataFrame({name: list(array) if array.ndim > 1 else array for name, array in arrays.items()})
        frame.to_parquet(path) if layout == "Parquet" else frame.to_json(path, orient="records", lines=True)
    return path


def resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(path: Path, n_steps: int) -> tuple[float, int]:
    """One load's CPU seconds, and its peak in bytes."""
    before, start = resident_bytes("VmRSS"), time.process_time()
    assert Demonstrations.load(path, Spaces()).n_steps == n_steps
    return time.process_time() - start, resident_bytes("VmHWM") - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=float, default=2e5)
    parser.add_argument("--episode-steps", type=int, default=1000)
    args = parser.parse_args()
    arrays, seconds, peaks = flat_arrays(int(args.steps), args.episode_steps), {}, {}
    for layout in LAYOUTS:
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as pool:
            seconds[layout], peak = pool.submit(measure, write(layout, arrays, Path(folder)), int(args.steps)).result()
        peaks[layout] = round(peak / sum(array.nbytes for array in arrays.values()), 1)
    write_csv("loading.csv", {"CPU seconds": seconds, "Peak memory, times the arrays' size": peaks})


if __name__ == "__main__":
    main()
