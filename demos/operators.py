"""Logs of two scripted operators, for the tasks of ``benchmarks/business.py``."""

from functools import partial

import gymnasium as gym
import numpy as np

from sb3_silfd import Demonstrations


def operator_log(env_id: str, n_episodes: int = 200, seed: int = 0) -> Demonstrations:
    """Unlabelled episodes, of which the first quarter are the better operator's."""
    env, rng = gym.make(env_id), np.random.default_rng(seed)
    better, worse = (partial(env.get_wrapper_attr("operator"), is_better=flag, rng=rng) for flag in (True, False))
    n_better = n_episodes // 4
    return Demonstrations.record(env, better, n_better, seed) + Demonstrations.record(env, worse, n_episodes - n_better)
