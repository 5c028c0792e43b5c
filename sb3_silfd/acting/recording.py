"""Records episodes from an environment."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_silfd.acting.driver import PolicyDriver, PolicySource
from sb3_silfd.acting.env_view import unknown_wrappers
from sb3_silfd.data.episode import Episode, allow_taken_actions
from sb3_silfd.data.fields import as_arrays
from sb3_silfd.data.vec_layers import stages


class EpisodeRecorder(gym.Wrapper):
    """Appends each finished episode to ``episodes``. One that is reset before its end is dropped."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.episodes: list[Episode] = []
        self.mask: np.ndarray | None = None
        self._mask_method = _find_mask_method(env)
        self._rows: dict[str, list[Any]] = {}

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        self._rows = {"observations": [copy.deepcopy(observation)], "actions": [], "rewards": [], "masks": []}
        self._read_mask(info)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self._rows["actions"].append(np.array(action))
        self._rows["masks"].append(self.mask)
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._rows["observations"].append(copy.deepcopy(observation))
        self._rows["rewards"].append(float(np.asarray(reward).item()))
        if terminated or truncated:
            self._finish(bool(terminated))
        else:
            self._read_mask(info)
        return observation, reward, terminated, truncated, info

    def _read_mask(self, info: Mapping[str, Any]) -> None:
        mask = self._mask_method() if self._mask_method else info.get("action_mask")
        self.mask = None if mask is None else np.hstack(mask).astype(bool)

    def _finish(self, terminated: bool) -> None:
        rows = self._rows
        masks = None if any(mask is None for mask in rows["masks"]) else np.stack(rows["masks"])
        observations = as_arrays(rows["observations"], "observations")
        episode = Episode(
            observations, np.stack(rows["actions"]), np.array(rows["rewards"]), masks, terminated, not terminated
        )
        self.episodes.append(episode if self._mask_method else allow_taken_actions(episode, self.action_space))


def run_episodes(
    env: gym.Env | VecEnv, policy: PolicySource, seed: int | None, deterministic: bool = True, name: str = "policy"
) -> Iterator[Episode]:
    """Yield a policy's raw episodes, without end. Of a ``VecEnv`` only the first env is stepped, beneath all wrappers."""
    if isinstance(env, gym.Env):
        single, wrappers = env, None
    elif unknown := unknown_wrappers(env):
        raise ValueError(
            f"Cannot record through {type(unknown[0]).__name__}, whose effect on observations is unknown. "
            "Pass a gymnasium env, and as the policy a function from its observations to actions."
        )
    else:
        single, wrappers = _FirstEnv(env.unwrapped), stages(env) or None
    driver, recorder = PolicyDriver(policy, single, deterministic, wrappers, name), EpisodeRecorder(single)
    if seed is not None:
        env.action_space.seed(seed)
    while True:
        observation, _ = recorder.reset(seed=seed)
        seed, reward, is_first = None, 0.0, True
        while not recorder.episodes:
            action = driver.act_one(observation, episode_start=is_first, reward=reward, mask=recorder.mask)
            observation, reward, *_ = recorder.step(action)
            is_first = False
        yield recorder.episodes.pop()


class _FirstEnv(gym.Env):
    """The first env of a VecEnv, stepped on its own."""

    def __init__(self, envs: VecEnv) -> None:
        self._envs = envs
        self.observation_space, self.action_space = envs.observation_space, envs.action_space
        if envs.has_attr("action_masks"):
            self.action_masks = lambda: envs.env_method("action_masks", indices=0)[0]

    def reset(self, **kwargs: Any) -> Any:
        return self._envs.env_method("reset", indices=0, **kwargs)[0]

    def step(self, action: Any) -> Any:
        return self._envs.env_method("step", action, indices=0)[0]


def _find_mask_method(env: gym.Env) -> Any:
    try:
        return env.get_wrapper_attr("action_masks")
    except AttributeError:
        return None
