"""The demonstrations that come with the Pommerman tasks."""

from collections.abc import Callable
from itertools import islice

import gymnasium as gym
import numpy as np

from sb3_silfd.acting.recording import run_episodes
from sb3_silfd.data.env_info import EnvInfo
from sb3_silfd.data.episode import Episode
from sb3_silfd.demonstrations import Demonstrations
from sb3_silfd.envs.cache import cached_demos

# Part of the cache key: raise it with any change to the expert, the encoding or the boards.
_VERSION = 1
# Far from the seeds that people type, so that nobody evaluates on the demonstrations' boards by accident.
_SEED = 7_305_918_264_401


def make_demos(env_id: str, n_good: int = 300, n_useless: int = 0) -> Demonstrations:
    """
    Games with their action masks, recorded on first use and then read from the cache.

    :param env_id: ``SILfD/Pommerman-v0`` or ``SILfD/PommermanSmall-v0``
    :param n_good: Games that the expert won; they come first
    :param n_useless: Games that a player lost by drawing uniformly from the unmasked actions
    """
    return cached_demos(f"{env_id} {n_good} {n_useless} v{_VERSION}", lambda: record_demos(env_id, n_good, n_useless))


def record_demos(env_id: str, n_good: int, n_useless: int) -> Demonstrations:
    """Record what ``make_demos`` gives, without the cache."""
    env = gym.make(env_id)
    expert_action, action_masks = env.get_wrapper_attr("expert_action"), env.get_wrapper_attr("action_masks")

    def games(policy: Callable[[np.ndarray], int], seed: int, outcome: int, count: int) -> list[Episode]:
        episodes = run_episodes(env, policy, seed, deterministic=True)
        return list(islice((game for game in episodes if game.rewards is not None and game.rewards[-1] == outcome), count))

    good = games(lambda _: expert_action(), _SEED, 1, n_good)
    useless = games(lambda _: env.action_space.sample(action_masks().astype(np.int8)), _SEED + 1, -1, n_useless)
    return Demonstrations(good + useless, EnvInfo.of(env))
