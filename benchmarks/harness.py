"""Runs named cases over seeds for the learning figures, and keeps each result so that a rerun resumes."""

import argparse
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_silfd.common.fast import FastOnPolicy
from sb3_silfd.utils.files import atomic_write

#: Takes a seed and returns named figures. None stands for "never".
Case = Callable[[int], dict[str, Any]]


class FastPPO(FastOnPolicy, PPO):
    """Plain PPO on the fast path, which changes its speed and not its updates."""


def evaluate(model: Any, env_id: str, n_episodes: int = 20, seed: int = 0, **env_kwargs: Any) -> float:
    """Mean return of the deterministic policy, from starts that training with ``seed`` did not begin with."""
    env = make_vec_env(env_id, n_envs=min(n_episodes, 10), seed=10_000 + 100 * seed, env_kwargs=env_kwargs)
    return float(np.mean(evaluate_policy(model, env, n_episodes, return_episode_rewards=True)[0]))


def main(name: str, cases: dict[str, Case], seeds: int = 5) -> None:
    """Run the cases chosen on the command line, and print a Markdown table with each seed's figures."""
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{name}", epilog=f"Cases: {'; '.join(cases)}")
    parser.add_argument("pattern", nargs="?", default="", help="run only the cases that match this regular expression")
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(seeds)))
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent / "runs", help="finished runs; delete to redo")
    args = parser.parse_args()
    th.set_num_threads(1)

    print("| Case | Figure | Median | By seed |\n|---|---|---|---|")
    for title, case in cases.items():
        if not re.search(args.pattern, title):
            continue
        results = []
        for seed in args.seeds:
            path = args.folder / name / f"{re.sub(r'[^A-Za-z0-9.+-]+', '_', title)}-{seed}.json"
            if not path.exists():
                figures = json.dumps(case(seed), default=float)
                with atomic_write(path) as file:
                    file.write(figures.encode())
            results.append(json.loads(path.read_text()))
        for figure in results[0]:
            values = [np.inf if result[figure] is None else result[figure] for result in results]
            print(f"| {title} | {figure} | {_show(np.median(values))} | {', '.join(map(_show, values))} |", flush=True)


def _show(value: float) -> str:
    return "never" if np.isinf(value) else f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
