"""Passes raw recordings through the gymnasium wrappers of an env."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.wrappers import ClipAction, NormalizeReward, OrderEnforcing, PassiveEnvChecker

from sb3_silfd.data.casting import cast
from sb3_silfd.data.episode import Episode
from sb3_silfd.data.fields import as_arrays
from sb3_silfd.utils.observations import Observations, n_rows


def _changes_data(wrapper: gym.Wrapper) -> bool:
    if isinstance(wrapper, gym.ObservationWrapper | gym.RewardWrapper | gym.ActionWrapper | NormalizeReward):
        return not isinstance(wrapper, ClipAction)
    return (wrapper.observation_space, wrapper.action_space) != (wrapper.env.observation_space, wrapper.env.action_space)


def depths(wrappers: Sequence[gym.Wrapper]) -> list[int]:
    """Beneath how many of ``wrappers`` a recording may have been made, the likeliest first: on what ``gym.make`` returns."""
    made = next((i for i, wrapper in enumerate(wrappers) if isinstance(wrapper, OrderEnforcing | PassiveEnvChecker)), None)
    found = [index + 1 for index, wrapper in enumerate(wrappers) if _changes_data(wrapper)]
    return sorted(found, key=lambda depth: -depth if made is None or depth <= made else depth)


def structured(observations: Observations, space: spaces.Space) -> Any:
    """Rows of observations, nested as ``space`` is. Text is left out."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        if isinstance(observations, dict):
            raise ValueError(f"observations: expected an array for {space}")
        return cast(observations, space, "observations")
    if isinstance(space, spaces.Tuple) and not isinstance(observations, dict) and observations.shape[1:2] == (len(space),):
        observations = {str(index): observations[:, index] for index in range(len(space))}
    if not isinstance(observations, dict):
        raise ValueError(f"observations: expected a dict for {space}")
    parts = {}
    for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        if isinstance(part, spaces.Dict | spaces.Tuple) or np.dtype(part.dtype).kind in "biuf":
            nested = {name.removeprefix(f"{key}/"): rows for name, rows in observations.items() if name.startswith(f"{key}/")}
            parts[key] = structured(observations.get(str(key), nested), part)
    return parts if isinstance(space, spaces.Dict) else tuple(parts.values())


def _row(rows: Any, index: int) -> Any:
    """One observation, which a wrapper may edit."""
    if isinstance(rows, dict):
        return {key: _row(part, index) for key, part in rows.items()}
    return tuple(_row(part, index) for part in rows) if isinstance(rows, tuple) else rows[index].copy()


def pass_through(
    episodes: Sequence[Episode], rows: Sequence[Any], wrappers: Sequence[gym.Wrapper]
) -> tuple[list[Episode], list[str]]:
    """
    The episodes as the outermost of ``wrappers`` would have shown them, and the names of those that changed them.

    :param rows: Each episode's observations, as ``structured`` gives them
    """
    active = [wrapper for wrapper in reversed(wrappers) if _changes_data(wrapper)]
    samples: dict[str, list[Any]] = {
        "observation": [_row(rows[0], t) for t in range(min(100, n_rows(episodes[0].observations)))],
        "reward": [0.0, 1.0] if episodes[0].rewards is None else episodes[0].rewards[-100:].tolist(),
    }
    chains: dict[str, list[Callable[[Any], Any]]] = {"observation": [], "reward": []}
    for wrapper in active:
        method = "reward" if isinstance(wrapper, gym.RewardWrapper) else "observation"
        function, samples[method] = _as_function(wrapper, method, samples[method])
        chains[method].append(function)

    def shown(value: Any, method: str) -> Any:
        for function in chains[method]:
            value = function(value)
        return copy.deepcopy(value) if method == "observation" else float(value)

    def passed(episode: Episode, part: Any) -> Episode:
        if episode.rewards is not None and chains["reward"]:
            episode = replace(episode, rewards=np.array([shown(reward, "reward") for reward in episode.rewards.tolist()]))
        if chains["observation"]:
            steps = [shown(_row(part, t), "observation") for t in range(n_rows(episode.observations))]
            episode = replace(episode, observations=as_arrays(steps, "observations"))
        return episode

    return list(map(passed, episodes, rows, strict=True)), [type(wrapper).__name__ for wrapper in active]


def _as_function(wrapper: gym.Wrapper, method: str, sample: list[Any]) -> tuple[Callable[[Any], Any], list[Any]]:
    """
    The wrapper's method on a copy that is cut off from the env, and what it makes of ``sample``.

    :raises ValueError: if the result depends on more than the argument
    """
    base = gym.RewardWrapper if method == "reward" else gym.ObservationWrapper
    spaces_only: gym.Env = gym.Env()
    spaces_only.observation_space, spaces_only.action_space = wrapper.env.observation_space, wrapper.env.action_space
    reason = "keeps state, or changes more than single observations or rewards"
    try:
        if isinstance(wrapper, base) and type(wrapper).step is base.step and type(wrapper).reset is base.reset:
            function = getattr(copy.deepcopy(wrapper, {id(wrapper.env): spaces_only}), method)
            first = [copy.deepcopy(function(value)) for value in copy.deepcopy(sample)]
            again = [copy.deepcopy(function(value)) for value in copy.deepcopy(sample[::-1])][::-1]
            if data_equivalence(first, again):
                return function, first
    except Exception as error:  # Whatever the user's code raises without its env
        reason = f"needs more than the recording holds ({type(error).__name__}: {error})"
    raise ValueError(
        f"The demonstrations are of the env beneath {type(wrapper).__name__}, which {reason}. "
        "Record them on the wrapped env, or convert them yourself."
    )
