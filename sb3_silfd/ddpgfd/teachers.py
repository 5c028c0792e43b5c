"""Demonstrator policies that can be asked for their action at any step."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecEnv

from sb3_silfd.acting.driver import Policy, PolicyDriver, PolicySource, open_policy, own_wrappers
from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.acting.recording import run_episodes
from sb3_silfd.data.env_info import EnvInfo
from sb3_silfd.data.episode import Episode
from sb3_silfd.data.vec_layers import base_env
from sb3_silfd.demonstrations import Demonstrations
from sb3_silfd.utils.observations import Observations, take_rows


def open_teachers(teachers: PolicySource | Sequence[PolicySource] | None, device: th.device) -> list[Policy]:
    """One teacher or several as a list of models and functions, with the paths among them loaded."""
    if teachers is None:
        return []
    sources = teachers if isinstance(teachers, Sequence) and not isinstance(teachers, str) else [teachers]
    return [open_policy(source, device, f"Teacher {number}") for number, source in enumerate(sources)]


def record_teachers(teachers: Sequence[Policy], env: VecEnv, n_episodes: int, seed: int | None) -> Demonstrations:
    """Record ``n_episodes`` from each teacher, each from starts of its own. The env needs a reset afterwards."""
    episodes: list[Episode] = []
    raw_env = base_env(env)
    if raw_env.observation_space == env.unwrapped.observation_space:
        raw_env = env.unwrapped  # Any wrapper between the two is watched while the model learns.
    for number, teacher in enumerate(teachers):
        first_seed = None if seed is None else seed + env.num_envs + number
        episodes += islice(run_episodes(raw_env, teacher, first_seed, name=f"Teacher {number}"), n_episodes)
    return Demonstrations(episodes, EnvInfo.of(env))


def consensus(scaled_actions: np.ndarray) -> np.ndarray:
    """
    How far teachers agree: 1 minus the standard deviation of their actions, averaged over the action's dimensions.

    :param scaled_actions: In [-1, 1], so that the deviation is at most 1. Shape (B, n_teachers, D).
    :return: In [0, 1], shape (B,)
    """
    return 1 - scaled_actions.std(axis=1).mean(axis=1)


class Panel:
    """
    The teachers, following the learner's envs step by step.

    Functions see the env's raw observations. A model that still has its own env sees them through that env's wrappers.

    :param teachers: From ``open_teachers``
    :param env: The learner's env
    """

    def __init__(self, teachers: Sequence[Policy], env: VecEnv):
        self._view = EnvView(env)
        self._drivers = [
            PolicyDriver(teacher, env, wrappers=own_wrappers(teacher, env), name=f"Teacher {number}")
            for number, teacher in enumerate(teachers)
        ]

    def ask(self, stored_obs: Observations, episode_starts: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        """
        Each teacher's actions for a batch of observations in stored form, shape (B, n_teachers, *action_shape).

        :param rewards: The raw rewards of the step before
        """
        actions = [
            driver.act(self._view.raw(stored_obs), episode_starts=episode_starts, rewards=rewards) for driver in self._drivers
        ]
        return np.stack(actions, axis=1, dtype=np.float64)

    def ask_episode(self, stored_obs: Observations, rewards: np.ndarray) -> np.ndarray:
        """The same for the steps of an episode with these rewards, shape (T, n_teachers, *action_shape)."""
        before = np.nan_to_num(np.append(0.0, rewards))
        return np.concatenate(
            [self.ask(take_rows(stored_obs, [step]), np.array([step == 0]), before[[step]]) for step in range(len(rewards))]
        )
