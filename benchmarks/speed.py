"""Runs sb3_silfd and its peers in turn on the same cores, and prints the median ratios."""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import torch as th
from stable_baselines3 import A2C

from benchmarks.speed_buffer import memory, sampling, scaling
from benchmarks.speed_command import command
from benchmarks.speed_imitation import cloning, decision_transformer, online
from benchmarks.speed_off_policy import CLONING, IMAGES, off_policy
from benchmarks.speed_timing import Figure, Stopwatch
from benchmarks.speed_training import ReachEnv, fast_path, silfd
from sb3_silfd import DDPGfD, DQfD
from sb3_silfd.utils.files import atomic_write


def imports(watch: Stopwatch) -> list[Figure]:
    """CPU seconds that a statement takes in a fresh interpreter."""

    def seconds(statement: str, seed: int) -> float:
        program = f"import time; start = time.process_time(); {statement}; print(time.process_time() - start)"
        return float(subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout)

    peer, targets = "import stable_baselines3", {"import sb3_silfd": 0.3, "from sb3_silfd import SILfD": None}
    times = watch.in_turn({statement: partial(seconds, statement) for statement in (*targets, peer)})
    theirs = median(times[peer])
    return [
        Figure(
            f"`{statement}`, s",
            median(times[statement]),
            f"`{peer}`",
            theirs,
            median(times[statement]) - theirs,
            " s more",
            most=most,
        )
        for statement, most in targets.items()
    ]


_ONE_ENV = {"n_envs": 1, "steps": 8192, "targets": {"SB3": 2.5, "SBX": 2}}
_MANY_ENVS = {"n_envs": 16, "steps": 32_768, "targets": {"SB3": 2, "SBX": 1.5}, "n_steps": 256, "batch_size": 256}
_A2C = {"n_envs": 1, "steps": 4000, "targets": {"SB3": 2}, "base": A2C}
_CHEETAH = {"n_envs": 8, "steps": 24_576, "targets": {"SB3": 2}, "n_steps": 256, "batch_size": 256}
_IMAGES = {"n_envs": 4, "steps": 1024, "targets": {"SB3": 0.85}, "policy": "CnnPolicy", "n_steps": 64}
_SMALL, _LARGE = {"width": 64, "n_demos": 10}, {"width": 512, "n_demos": 5000}

ROWS: dict[str, Callable[[Stopwatch], list[Figure]]] = {
    "CartPole, 1 env": partial(silfd, env_id="CartPole-v1", **_ONE_ENV),
    "Pendulum, 1 env": partial(silfd, env_id="Pendulum-v1", **_ONE_ENV),
    "CartPole, 16 envs": partial(silfd, env_id="CartPole-v1", **_MANY_ENVS),
    "Pendulum, 16 envs": partial(silfd, env_id="Pendulum-v1", **_MANY_ENVS),
    "CartPole, A2C": partial(silfd, env_id="CartPole-v1", **_A2C),
    "Pendulum, A2C": partial(silfd, env_id="Pendulum-v1", **_A2C),
    "Sparse cheetah, 8 envs": partial(silfd, env_id="SILfD/CheetahRunSparse-v0", **_CHEETAH),
    "Images, CnnPolicy": partial(silfd, env_id=ReachEnv, **_IMAGES),
    "Fast path alone, 64x64": partial(fast_path, width=64, steps=4096),
    "Fast path alone, 256x256": partial(fast_path, width=256, steps=2048),
    "Fast path alone, 1024x1024": partial(fast_path, width=1024, steps=512),
    "Sample and update 256 of 1M": sampling,
    "SIL with a buffer of 10M": scaling,
    "Buffer memory": memory,
    "Import": imports,
    "BC, small": partial(cloning, steps=500, **_SMALL),
    "BC, large": partial(cloning, steps=200, **_LARGE),
    "Decision Transformer, small": partial(decision_transformer, steps=50, width=64, n_layers=2, n_demos=10),
    "Decision Transformer, large": partial(decision_transformer, steps=15, width=128, n_layers=3, n_demos=5000),
    "Online imitation, small": partial(online, steps=8192, bc_steps=500, **_SMALL),
    "Online imitation, large": partial(online, steps=2048, bc_steps=200, **_LARGE),
    "DQfD, 64x64": partial(off_policy, algorithm=DQfD, net_arch=[64, 64], batch_size=64, steps=1000),
    "DQfD, 256x256": partial(off_policy, algorithm=DQfD, net_arch=[256, 256], batch_size=128, steps=600),
    "DQfD, images": partial(off_policy, algorithm=DQfD, net_arch=[], batch_size=32, steps=24, task=IMAGES),
    "DDPGfD, 64x64": partial(off_policy, algorithm=DDPGfD, net_arch=[64, 64], batch_size=128, steps=200),
    "DDPGfD with cloning, 64x64": partial(
        off_policy, algorithm=DDPGfD, net_arch=[64, 64], batch_size=128, steps=200, **CLONING
    ),
    "DDPGfD, 400x300": partial(off_policy, algorithm=DDPGfD, net_arch=[400, 300], batch_size=256, steps=50),
    "Command, small": partial(command, **_SMALL),
    "Command, large": partial(command, **_LARGE),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__, epilog=f"Rows: {'; '.join(ROWS)}")
    parser.add_argument("pattern", nargs="?", default="", help="run only the rows that match this regular expression")
    parser.add_argument("--cores", type=int, default=1, help="cores, and torch threads, for every contestant")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the length of the training runs")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent / "runs", help="finished rows; delete to redo")
    args = parser.parse_args()
    watch = Stopwatch(args.cores, args.repeats, args.scale)
    th.set_num_threads(args.cores)
    # JAX is imported later and sizes its thread pools by this. Only Linux has it.
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-args.cores :])

    print("| Row | Measure | Ours | Peer | Theirs | Result | Target |\n|---|---|---|---|---|---|---|")
    for title, measure in ROWS.items():
        if re.search(args.pattern, title):
            name = re.sub(r"\W+", "_", f"{title} {args.cores} {args.repeats} {args.scale}")
            path = args.folder / "speed" / f"{name}.json"
            if not path.exists():
                figures = json.dumps(measure(watch))
                with atomic_write(path) as file:
                    file.write(figures.encode())
            for fields in json.loads(path.read_text()):
                print(f"| {title} | {' | '.join(Figure(*fields).cells())} |", flush=True)


if __name__ == "__main__":
    main()
