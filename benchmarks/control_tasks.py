"""
The figures of the sparse control tasks themselves, as Markdown tables.

    python -m benchmarks.control_tasks thresholds   # what a random policy earns
    python -m benchmarks.control_tasks demos        # what the bundled demonstrations earn
    python -m benchmarks.control_tasks speed        # against shimmy, and envpool if it is installed
"""

import argparse
import time
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_silfd import Demonstrations
from sb3_silfd.envs import load_demos
from sb3_silfd.envs.dmc import EPISODE_STEPS
from sb3_silfd.envs.dmc_tasks import TASKS
from sb3_silfd.envs.experts import load_expert

N_ENVS = 8


def _env_id(domain: str, task: str) -> str:
    return f"SILfD/{domain.title()}{task.title()}Sparse-v0"


def thresholds() -> None:
    """Dense and sparse rewards of 100 episodes of uniformly random actions."""
    print("| Task | Dense return | 99.9th percentile of a step | Threshold | Sparse return |\n|---|---|---|---|---|")
    for (domain, task), kind in TASKS.items():
        env, rng = gym.make(_env_id(domain, task), threshold=0.0), np.random.default_rng(0)
        rewards = np.empty((100, EPISODE_STEPS))
        for seed in range(len(rewards)):
            env.reset(seed=seed)
            actions = rng.uniform(-1, 1, (EPISODE_STEPS, gym.spaces.flatdim(env.action_space))).astype(np.float32)
            rewards[seed] = [env.step(action)[1] for action in actions]
        dense, sparse = rewards.sum(axis=1).mean(), (rewards * (rewards >= kind.threshold)).sum(axis=1).mean()
        print(f"| {domain}-{task} | {dense:.2f} | {np.quantile(rewards, 0.999):.3f} | {kind.threshold} | {sparse:.2f} |")


def demos() -> None:
    """Returns of the default demonstrations, and of their expert in 100 episodes without noise, failures included."""
    print("| Task | Mean return | Range | Steps paid | The expert, from any start |\n|---|---|---|---|---|")
    for domain, task in TASKS:
        episodes = load_demos(_env_id(domain, task))
        returns, paid = episodes.returns, np.mean([np.asarray(episode.rewards) > 0 for episode in episodes])
        expert = Demonstrations.record(_env_id(domain, task), load_expert(f"{domain}-{task}"), 100, seed=0).returns
        cells = f"{returns.mean():.0f} | {returns.min():.0f} to {returns.max():.0f} | {paid:.0%}"
        print(f"| {domain}-{task} | {cells} | {expert.mean():.0f}; {np.mean(expert == 0):.0%} of episodes earn 0 |")


def _steps_per_second(step: Callable[[np.ndarray], Any], actions: np.ndarray) -> str:
    start = time.process_time()
    for batch in actions:
        step(batch)
    return f"{len(actions) * N_ENVS / (time.process_time() - start):,.0f}"


def _in_turn(envs: list[gym.Env]) -> Callable[[np.ndarray], Any]:
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    return lambda batch: [env.step(action) for env, action in zip(envs, batch, strict=True)]


def speed() -> None:
    """Steps per CPU-second of eight envs under the same random actions."""
    print("| Task | This package | shimmy, flattened | envpool, one thread |\n|---|---|---|---|")
    for domain, task in TASKS:
        ours = [gym.make(_env_id(domain, task)) for _ in range(N_ENVS)]
        shimmy = [gym.wrappers.FlattenObservation(gym.make(f"shimmy:dm_control/{domain}-{task}-v0")) for _ in range(N_ENVS)]
        actions = np.random.default_rng(0).uniform(-1, 1, (500, N_ENVS, gym.spaces.flatdim(ours[0].action_space)))
        cells = [_steps_per_second(_in_turn(envs), actions.astype(np.float32)) for envs in (ours, shimmy)]
        if find_spec("envpool"):
            name = f"{domain.title()}{task.title()}-v1"
            pool = import_module("envpool").make(name, env_type="gymnasium", num_envs=N_ENVS, num_threads=1)
            pool.reset()
            cells.append(_steps_per_second(pool.step, actions))
        else:
            cells.append("not installed")
        print(f"| {domain}-{task} | {' | '.join(cells)} |")


if __name__ == "__main__":
    tables = {table.__name__: table for table in (thresholds, demos, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=tables)
    tables[parser.parse_args().table]()
