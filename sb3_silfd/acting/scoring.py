"""Scoring a policy on fixed starts."""

import random
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_silfd.acting.driver import PolicyDriver
from sb3_silfd.acting.rollout import roll_out
from sb3_silfd.data.env_info import EnvInfo

#: In an env without a time limit, an episode is cut off after this many steps
MAX_EPISODE_STEPS = 10_000


@dataclass(frozen=True)
class Scores:
    """
    How a policy did, with one entry for each seed, in the seeds' order.

    :param returns: In the env's raw units; those of ``Monitor`` where there is one
    :param successes: ``is_success`` or ``success`` in each last ``info``; None if the env never gave either
    """

    returns: np.ndarray
    lengths: np.ndarray
    successes: np.ndarray | None


def episode_seeds(seed: int, n_episodes: int) -> list[int]:
    """A seed for each episode. Neighbouring values of ``seed`` give unrelated lists, and a longer list extends a shorter."""
    return (np.random.SeedSequence(seed).generate_state(n_episodes) >> 1).tolist()


def score(env: VecEnv, driver: PolicyDriver, seeds: Sequence[int], max_episode_steps: int | None = None) -> Scores:
    """
    Play one episode from each seed. Neither ``VecNormalize``'s statistics nor the global generators are changed.

    :param max_episode_steps: Where episodes are cut off; by default only in an env without a time limit
    """
    cap = max_episode_steps or (None if EnvInfo.of(env).max_episode_steps else MAX_EPISODE_STEPS)
    returns, lengths, successes = np.zeros(len(seeds)), np.zeros(len(seeds), int), np.full(len(seeds), np.nan)
    n_capped = 0
    with _frozen_statistics(env), _seeded_generators(seeds[0]):
        for step in roll_out(env, driver, seeds, cap, keep_steps=1):
            for played in step.episodes:
                if (index := played.seed_index) is not None:
                    monitored = played.info.get("episode")
                    is_monitor = isinstance(monitored, dict) and monitored.keys() >= {"r", "l"}
                    totals: Any = monitored if is_monitor else {"r": played.score, "l": played.length}
                    returns[index], lengths[index] = totals["r"], totals["l"]
                    if (success := played.info.get("is_success", played.info.get("success"))) is not None:
                        successes[index] = bool(success)
                    n_capped += played.capped
    if n_capped and max_episode_steps is None:
        warnings.warn(
            f"The env has no time limit, and evaluation cut off episodes after {cap:,} steps. "
            "To choose the limit, set max_episode_steps.",
            stacklevel=2,
        )
    return Scores(returns, lengths, None if np.isnan(successes).all() else successes == 1)


@contextmanager
def _frozen_statistics(env: VecEnv) -> Iterator[None]:
    normalizer = unwrap_vec_normalize(env)
    training = [normalizer] if normalizer is not None and normalizer.training else []
    try:
        for wrapper in training:
            wrapper.training = False
        yield
    finally:
        for wrapper in training:
            wrapper.training = True


@contextmanager
def _seeded_generators(seed: int) -> Iterator[None]:
    """Sampled actions come from the global generators, and so do the draws of some envs."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = range(th.cuda.device_count() if th.cuda.is_initialized() else 0)
    with th.random.fork_rng(gpus):
        for seeder in (random.seed, np.random.seed, th.manual_seed if gpus else th.default_generator.manual_seed):
            seeder(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
