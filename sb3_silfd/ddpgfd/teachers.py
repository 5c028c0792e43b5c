"""Demonstrator policies that can be asked for their action at any step."""

import os
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecTransposeImage

from sb3_silfd.acting.driver import Actor
from sb3_silfd.acting.env_view import base_env
from sb3_silfd.common.algorithm import load_model
from sb3_silfd.demonstrations import Demonstrations, concatenate
from sb3_silfd.utils.observations import Observations, map_keyed, take_rows


def open_teachers(teachers: Any, device: th.device) -> list[Any]:
    """One teacher or several as a list of models and functions, with the paths among them loaded."""
    if teachers is None:
        return []
    several = isinstance(teachers, Sequence) and not isinstance(teachers, str)
    opened = []
    for number, teacher in enumerate(teachers if several else [teachers]):
        if isinstance(teacher, str | os.PathLike):
            teacher = load_model(os.fspath(teacher), device)
        if not (hasattr(teacher, "predict") or callable(teacher)):
            raise ValueError(
                f"Teacher {number}: expected an SB3 model, its path, or a function from observation to action, got {teacher!r}"
            )
        opened.append(teacher)
    return opened


def record_teachers(teachers: Sequence[Any], env: VecEnv, n_episodes: int, seed: int | None) -> Demonstrations:
    """Record ``n_episodes`` from each teacher, each from starts of its own."""
    recorded = [
        Demonstrations.record(base_env(env), teacher, n_episodes, None if seed is None else seed + env.num_envs + number)
        for number, teacher in enumerate(teachers)
    ]
    return concatenate(recorded)


def consensus(scaled_actions: np.ndarray) -> np.ndarray:
    """
    How far teachers agree: 1 minus the standard deviation of their actions, averaged over the action's dimensions.

    :param scaled_actions: In [-1, 1], so that the deviation is at most 1. Shape (B, n_teachers, D).
    :return: In [0, 1], shape (B,)
    """
    return 1 - scaled_actions.std(axis=1).mean(axis=1)


class Panel:
    """
    The teachers, following one env step by step.

    Functions see the env's raw observations. A model that still has its own env sees them through that env's wrappers.

    :param teachers: From ``open_teachers``
    :param env: The learner's env
    """

    def __init__(self, teachers: Sequence[Any], env: VecEnv):
        self._env, self._base_env = env, base_env(env)
        self._actors = [Actor(self._base_env, teacher, deterministic=True) for teacher in teachers]

    def ask(self, stored_obs: Observations, episode_start: bool) -> np.ndarray:
        """Each teacher's action for one observation in stored form, shape (n_teachers, *action_shape)."""
        shape = self._env.action_space.shape or ()
        obs, actions = self._raw(stored_obs), []
        for number, actor in enumerate(self._actors):
            action = np.asarray(actor.act(obs, None, episode_start), np.float64)
            if action.size != np.prod(shape) or not np.isfinite(action).all():
                raise ValueError(f"Teacher {number}: expected a finite action of shape {shape}, got {action!r}")
            actions.append(action.reshape(shape))
        return np.array(actions)

    def ask_episode(self, stored_obs: Observations, length: int) -> np.ndarray:
        """The same for the steps of an episode, shape (length, n_teachers, *action_shape)."""
        return np.array([self.ask(take_rows(stored_obs, step), step == 0) for step in range(length)])

    def _raw(self, obs: Observations) -> Observations:
        """Undo the learner's frame stacking and transposition. The result is a copy, which a teacher may change."""
        wrapper: Any = self._env
        while wrapper is not self._base_env:
            obs = map_keyed(lambda key, part, wrapper=wrapper: _undo(wrapper, key, part), obs)  # type: ignore[misc]
            wrapper = wrapper.venv
        return deepcopy(obs)


def _undo(wrapper: Any, key: str | None, part: np.ndarray) -> np.ndarray:
    if isinstance(wrapper, VecFrameStack):
        space = wrapper.venv.observation_space
        frame = space[key] if isinstance(space, spaces.Dict) and key is not None else space
        return part[tuple(slice(-size, None) for size in frame.shape or ())]
    if isinstance(wrapper, VecTransposeImage) and not wrapper.skip and (key is None or key in wrapper.image_space_keys):
        return np.moveaxis(part, 0, -1)
    return part
