"""
The figures of the sparse control tasks themselves, and of the bundled experts.

    python -m benchmarks.control_tasks thresholds   # what a random policy earns
    python -m benchmarks.control_tasks demos        # what the bundled demonstrations earn
    python -m benchmarks.control_tasks experts      # what each expert and teacher earns on its dense task
    python -m benchmarks.control_tasks speed        # against shimmy
"""

import argparse
import time

import gymnasium as gym
import numpy as np

from benchmarks.report import write_csv
from demos.make_experts import dense_returns, recipes
from sb3_silfd import Demonstrations
from sb3_silfd.envs import load_demos
from sb3_silfd.envs.dmc import EPISODE_STEPS
from sb3_silfd.envs.dmc_tasks import TASKS
from sb3_silfd.envs.experts import load_expert

N_ENVS = 8
Row = dict[str, object]


def _env_id(domain: str, task: str) -> str:
    return f"SILfD/{domain.title()}{task.title()}Sparse-v0"


def thresholds(domain: str, task: str) -> Row:
    """Dense and sparse rewards of 100 episodes of uniformly random actions."""
    env, rng = gym.make(_env_id(domain, task), threshold=0.0), np.random.default_rng(0)
    rewards, threshold = np.empty((100, EPISODE_STEPS)), TASKS[domain, task].threshold
    for seed in range(len(rewards)):
        env.reset(seed=seed)
        actions = rng.uniform(-1, 1, (EPISODE_STEPS, gym.spaces.flatdim(env.action_space))).astype(np.float32)
        rewards[seed] = [env.step(action)[1] for action in actions]
    return {
        "Dense return": rewards.sum(axis=1).mean(),
        "99.9th percentile of a step": np.quantile(rewards, 0.999),
        "Threshold": threshold,
        "Sparse return": (rewards * (rewards >= threshold)).sum(axis=1).mean(),
    }


def demos(domain: str, task: str) -> Row:
    """Returns of the default demonstrations, and of their expert in 100 episodes without noise, failures included."""
    episodes = load_demos(_env_id(domain, task))
    expert = Demonstrations.record(_env_id(domain, task), load_expert(f"{domain}-{task}"), 100, seed=0).returns
    return {
        "Average return": episodes.returns.mean(),
        "Range": f"{episodes.returns.min():.0f} to {episodes.returns.max():.0f}",
        "Steps paid": f"{np.mean([np.asarray(episode.rewards) > 0 for episode in episodes]):.0%}",
        "The expert, from any start": expert.mean(),
        "Its episodes that earn 0": f"{np.mean(expert == 0):.0%}",
    }


def _steps_per_second(envs: list[gym.Env], actions: np.ndarray) -> float:
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    start = time.process_time()
    for batch in actions:
        for env, action in zip(envs, batch, strict=True):
            env.step(action)
    return round(len(actions) * N_ENVS / (time.process_time() - start), -2)


def speed(domain: str, task: str) -> Row:
    """Steps per CPU-second of eight envs under the same random actions."""
    ours = [gym.make(_env_id(domain, task)) for _ in range(N_ENVS)]
    shimmy = [gym.wrappers.FlattenObservation(gym.make(f"shimmy:dm_control/{domain}-{task}-v0")) for _ in range(N_ENVS)]
    actions = np.random.default_rng(0).uniform(-1, 1, (500, N_ENVS, *ours[0].action_space.shape)).astype(np.float32)
    return {"This package": _steps_per_second(ours, actions), "shimmy, flattened": _steps_per_second(shimmy, actions)}


def experts() -> dict[str, Row]:
    """A row for each expert of a sparse task, and one for each setting of the teachers, with its seeds in order."""
    cells: dict[str, list[str]] = {}
    for name in recipes():
        returns = dense_returns(name)
        cells.setdefault(name.split("-seed")[0], []).append(f"{np.mean(returns):.0f} ± {np.std(returns):.0f}")
    return {name: {"Dense return": ", ".join(seeds)} for name, seeds in cells.items()}


if __name__ == "__main__":
    by_task = {row.__name__: row for row in (thresholds, demos, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=[*by_task, "experts"])
    name = parser.parse_args().table
    write_csv(f"control_{name}.csv", {"-".join(key): by_task[name](*key) for key in TASKS} if name in by_task else experts())
