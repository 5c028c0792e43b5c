"""What ``sb3-silfd train`` costs beyond the same short run in a Python process that has already started."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.speed_imitation import repeated_demos
from benchmarks.speed_timing import Figure, Stopwatch
from sb3_silfd.zoo.algorithms import algorithm_class

#: Steps of each run, and settings that keep it short
RUNS: dict[str, tuple[int, dict[str, Any]]] = {
    "silfd": (2048, {"sil_kwargs": {"warm_start_steps": 100}}),
    "silfil": (2048, {"bc_steps": 100, "sil_kwargs": {"warm_start_steps": 100}}),
    "bcsil": (2048, {"bc_steps": 100}),
    "pofd": (2048, {}),
    "bc": (200, {}),
    "dt": (10, {}),
    "dqfd": (200, {"pretrain_steps": 100}),
    "ddpgfd": (200, {}),
}


def _command_seconds(arguments: list[str], seed: int) -> float:
    before = os.times()
    subprocess.run([sys.executable, "-m", "sb3_silfd", "train", *arguments, f"--seed={seed}"], capture_output=True, check=True)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def _python_seconds(watch: Stopwatch, algo: str, env_id: str, path: Path, steps: int, seed: int, **settings: Any) -> float:
    return watch.seconds(lambda: algorithm_class(algo)("MlpPolicy", env_id, demos=path, seed=seed, **settings).learn(steps))


def command(watch: Stopwatch, width: int, n_demos: int) -> list[Figure]:
    """Both read the demonstrations from a file. The command also starts Python, evaluates, and saves the model and buffer."""
    figures = []
    with TemporaryDirectory() as folder:
        for algo, (steps, own) in RUNS.items():
            env_id = "MountainCar-v0" if algo == "dqfd" else "Pendulum-v1"
            if not (path := Path(folder, f"{env_id}.npz")).exists():
                repeated_demos(env_id, n_demos).save(path)
            settings = {**own, "policy_kwargs": {"embed_dim": min(width, 128)} if algo == "dt" else {"net_arch": [width] * 2}}
            arguments = [f"--algo={algo}", f"--env={env_id}", f"--demos={path}", "-f", folder, "-n", str(steps), "-params"]
            arguments += [f"{key}:{value!r}" for key, value in settings.items()]
            times = watch.in_turn(
                {
                    "command": partial(_command_seconds, arguments),
                    "Python": partial(_python_seconds, watch, algo, env_id, path, steps, **settings),
                }
            )
            ours, theirs = median(times["command"]), median(times["Python"])
            figures.append(Figure(f"`--algo {algo}`, s", ours, "the same in Python", theirs, ours - theirs, " s more"))
    return figures
