"""Records episodes from an environment."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_silfd.data.env_info import EnvInfo, opened
from sb3_silfd.data.episode import Episode
from sb3_silfd.data.fields import as_arrays
from sb3_silfd.demonstrations import Demonstrations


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


def allow_taken_actions(episode: Episode, action_space: spaces.Space | None) -> Episode:
    """Unmask the actions that were taken. A mask in ``info`` is advice: Taxi, for one, accepts the actions it masks."""
    masks = episode.action_masks
    if masks is None or not isinstance(action_space, spaces.Discrete) or masks.shape[1:] != (action_space.n,):
        return episode
    taken = episode.actions.reshape(-1, 1) - action_space.start == np.arange(action_space.n)
    return replace(episode, action_masks=masks[: len(episode)].astype(bool) | taken)


def record(env: Any, policy: Any, n_episodes: int, seed: int | None, deterministic: bool) -> Demonstrations:
    """See ``Demonstrations.record``."""
    if n_episodes < 0:
        raise ValueError(f"n_episodes: expected zero or more, got {n_episodes}")
    with opened(env) as env:
        env_info = EnvInfo.of(env)
        demos = Demonstrations(islice(run_episodes(env, policy, seed, deterministic), n_episodes), env_info)
        if not isinstance(env, gym.Env):
            env.env_method("reset", indices=0)  # A VecEnv's users count on finished envs having been reset.
        return demos


def run_episodes(env: Any, policy: Any, seed: int | None, deterministic: bool) -> Iterator[Episode]:
    """Yield a policy's episodes in an env or VecEnv, without end."""
    actor = None
    if hasattr(policy, "predict") or not isinstance(env, gym.Env):
        from sb3_silfd.acting.driver import Actor

        actor = Actor(env, policy, deterministic)
        env = actor.env
    elif not callable(policy):
        raise ValueError(f"policy: expected an SB3 model or a function from observation to action, got {policy!r}")
    recorder = EpisodeRecorder(env)
    if seed is not None:
        env.action_space.seed(seed)
    while True:
        observation, _ = recorder.reset(seed=seed)
        seed, reward = None, None
        while not recorder.episodes:
            action = actor.act(observation, recorder.mask, reward) if actor else policy(observation)
            observation, reward, *_ = recorder.step(_as_env_action(action, env.action_space))
        yield recorder.episodes.pop()


def _as_env_action(action: Any, space: spaces.Space) -> Any:
    """The action in the space's shape and, as SB3 sends it, within a Box's bounds."""
    array = np.asarray(action)
    if array.dtype.kind not in "biuf" or array.size != np.prod(space.shape or ()):
        raise ValueError(f"policy: expected an action of shape {space.shape} for {space}, got {action!r}")
    array = array.reshape(space.shape or ())
    if isinstance(space, spaces.Box):
        return np.clip(array, space.low, space.high).astype(space.dtype)
    cast = array.astype(space.dtype)
    if (cast != array).any() or not space.contains(cast):
        raise ValueError(f"policy: expected an action in {space}, got {action!r}")
    return int(cast) if isinstance(space, spaces.Discrete) else cast


def _find_mask_method(env: gym.Env) -> Any:
    try:
        return env.get_wrapper_attr("action_masks")
    except AttributeError:
        return None
