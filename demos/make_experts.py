"""
Remake the experts in ``demos/experts/`` and print their scores.

    python -m demos.make_experts                      # all of them
    python -m demos.make_experts cheetah-run          # some
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch as th

from demos import control, reinforce
from demos.training import episode_return
from sb3_silfd.envs.experts import Expert

FOLDER = Path(__file__).parent / "experts"
#: Seeds of the scoring episodes, none of which decided when training stopped
SCORING_SEEDS = range(1000, 1020)


def recipes() -> dict[str, tuple[Callable[[], Expert], Callable[[], gym.Env]]]:
    """For each expert's name, how to train it and how to make the env it is scored on."""
    experts = {name: (partial(control.train_expert, name), partial(control.dense_env, name)) for name in control.BUDGETS}
    teachers = {
        f"{env_id}-return{target}-seed{seed}": (
            partial(reinforce.train_teacher, env_id, target, seed),
            partial(gym.make, env_id),
        )
        for env_id, target in reinforce.SETTINGS
        for seed in reinforce.SEEDS
    }
    return {**experts, **teachers}


def dense_returns(name: str) -> list[float]:
    """What a stored expert earns, without noise."""
    expert = Expert.load(FOLDER / f"{name}.npz")
    with recipes()[name][1]() as env:
        return [episode_return(env, expert, seed) for seed in SCORING_SEEDS]


def main() -> None:
    known = recipes()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(known)}")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"unknown experts {unknown}; choose from: {', '.join(known)}")

    th.set_num_threads(1)
    for name in args.names or known:
        known[name][0]().save(FOLDER / f"{name}.npz")
        returns = dense_returns(name)
        print(f"{name}: return {np.mean(returns):.0f} ± {np.std(returns):.0f}", flush=True)


if __name__ == "__main__":
    main()
