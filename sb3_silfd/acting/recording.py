"""Records episodes from an environment."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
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
    """
    Appends each finished episode to ``episodes``. One that is reset before its end is dropped.

    Unlike ``EpisodeCollector``, it keeps exactly what a gymnasium env gave, whatever its spaces.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.episodes: list[Episode] = []
        self._mask_method = _find_mask_method(env)
        self._first: Any = None
        self._steps: list[tuple[Any, np.ndarray, float, np.ndarray | None]] = []

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._observation, info = self.env.reset(**kwargs)
        self._reward: float | None = None
        self._read_mask(info)
        self._begin()
        return self._observation, info

    def ask(self, driver: PolicyDriver) -> Any:
        """The driver's action for the present step."""
        is_first = self._reward is None
        return driver.act_one(self._observation, episode_start=is_first, reward=self._reward or 0.0, mask=self._mask)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        taken = np.array(action)
        self._observation, reward, terminated, truncated, info = self.env.step(action)
        self._reward = float(np.asarray(reward).item())
        self._steps.append((copy.deepcopy(self._observation), taken, self._reward, self._mask))
        if terminated or truncated:
            self.episodes += [replace(part, terminated=bool(terminated), truncated=not terminated) for part in self.cut()]
        else:
            self._read_mask(info)
        return self._observation, reward, terminated, truncated, info

    def cut(self) -> list[Episode]:
        """Take the steps since the last reset or cut, if there are any, as an episode that was cut off."""
        first, steps = self._first, self._steps
        if not steps:
            return []
        self._begin()
        observations, actions, rewards, masks = zip(*steps, strict=True)
        episode = Episode(
            as_arrays([first, *observations], "observations"),
            np.stack(actions),
            np.array(rewards),
            None if any(mask is None for mask in masks) else np.stack(masks),
        )
        return [episode if self._mask_method else allow_taken_actions(episode, self.action_space)]

    def _begin(self) -> None:
        self._first, self._steps = copy.deepcopy(self._observation), []

    def _read_mask(self, info: Mapping[str, Any]) -> None:
        mask = self._mask_method() if self._mask_method else info.get("action_mask")
        self._mask = None if mask is None else np.hstack(mask).astype(bool)


def first_env_driver(
    env: gym.Env | VecEnv, policy: PolicySource, deterministic: bool, name: str = "policy"
) -> tuple[gym.Env, PolicyDriver]:
    """The env or, of a ``VecEnv``, its first beneath all wrappers; and a driver that shows the policy those wrappers."""
    if isinstance(env, gym.Env):
        single, wrappers = env, None
    elif unknown := unknown_wrappers(env):
        raise ValueError(
            f"Cannot record through {type(unknown[0]).__name__}, whose effect on observations is unknown. "
            "Pass a gymnasium env, and as the policy a function from its observations to actions."
        )
    else:
        single, wrappers = _FirstEnv(env.unwrapped), stages(env) or None
    return single, PolicyDriver(policy, single, deterministic, wrappers, name)


def run_episodes(
    env: gym.Env | VecEnv, policy: PolicySource, seed: int | None, deterministic: bool = True, name: str = "policy"
) -> Iterator[Episode]:
    """Yield a policy's raw episodes, without end. Of a ``VecEnv`` only the first env is stepped."""
    single, driver = first_env_driver(env, policy, deterministic, name)
    recorder = EpisodeRecorder(single)
    if seed is not None:
        env.action_space.seed(seed)
    while True:
        recorder.reset(seed=seed)
        seed = None
        while not recorder.episodes:
            recorder.step(recorder.ask(driver))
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
