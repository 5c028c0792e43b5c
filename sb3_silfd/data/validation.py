"""Checks demonstrations against an environment and casts them to its spaces."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import permutations
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_silfd.data.env_info import EnvInfo, are_different_tasks
from sb3_silfd.data.episode import Episode
from sb3_silfd.data.fields import natural_order, side_by_side
from sb3_silfd.data.steps import located, settle_endings
from sb3_silfd.data.structure import checked_episodes, refuse
from sb3_silfd.demonstrations import Demonstrations
from sb3_silfd.utils.observations import Observations, named_arrays

# Rounding may carry an action this far beyond a bound, relative to the bound's size.
ACTION_TOLERANCE = 1e-4
# Many envs overstep their own observation bounds a little or now and then. Data is taken for another env's
# only if this share of the rows lies outside, by this share of the bounds' width.
STRAY_ROWS, STRAY_MARGIN = 0.25, 0.1
MAX_PERMUTED_KEYS = 5


def fit_to_spaces(
    demos: Demonstrations,
    observation_space: spaces.Space,
    action_space: spaces.Space,
    max_episode_steps: int | None = None,
    env_id: str | None = None,
) -> Demonstrations:
    """
    Cast demonstrations to the dtypes and shapes of two spaces. Arrays that already fit are not copied.

    If any episode has action masks, all of the result's have: boolean, with T rows.

    :param max_episode_steps: The env's time limit, which settles endings that the source left open
    :param env_id: The env's id, to compare with the one that the demonstrations were recorded on
    :raises ValueError: naming the episode, the field, and the expected and actual value
    """
    recorded = demos.env_info
    notes = dict.fromkeys(demos.notes)
    episodes = checked_episodes(demos)
    key_order = _key_order(episodes, observation_space)
    masked = any(episode.action_masks is not None for episode in episodes)
    origin = f"the demonstrations are of {recorded.id}, not {env_id}: " if are_different_tasks(recorded.id, env_id) else ""
    for index, episode in enumerate(episodes):
        with located(f"{origin}episode {index}, "):
            observations = _fit_observations(episode.observations, observation_space, key_order, notes)
            actions = _fit_actions(episode.actions, action_space)
            masks = _fit_masks(episode.action_masks, actions, action_space) if masked else None
        episodes[index] = replace(episode, observations=observations, actions=actions, action_masks=masks)
    if origin:
        raise ValueError(
            f"env: expected demonstrations of {env_id}, got ones recorded on {recorded.id}. "
            "To use them all the same, pass Demonstrations(demos.episodes), which names no env."
        )
    _check_action_kind(recorded.action_space, action_space)
    if recorded.observation_space != observation_space:
        _check_observation_bounds(episodes, observation_space)
    limit = max_episode_steps or recorded.max_episode_steps
    env_info = EnvInfo(env_id or recorded.id, observation_space, action_space, limit)
    return Demonstrations(settle_endings(episodes, limit), env_info, notes)


def _bounds(space: Any) -> tuple[Any, Any]:
    """The lowest and highest values that a space allows."""
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.Discrete):
        return space.start, space.start + space.n - 1
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.start + space.nvec - 1
    return 0, 1


def _fit_array(array: np.ndarray, space: spaces.Space, field: str) -> np.ndarray:
    if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise ValueError(f"{field}: expected a Box, Discrete, MultiDiscrete or MultiBinary space, got {space}")
    shape, actual = space.shape or (), array.shape[1:]
    # Axes of length one may come and go, and a table can only hold flat rows.
    if [n for n in actual if n != 1] not in ([n for n in shape if n != 1], [math.prod(shape)]):
        raise ValueError(f"{field}: expected rows of shape {shape} for {space}, got {actual}")
    array = array.reshape(len(array), *shape)
    if np.dtype(space.dtype).kind == "f":
        if array.dtype.itemsize > np.dtype(space.dtype).itemsize:
            refuse(np.abs(array) > np.finfo(str(space.dtype)).max, array, field, f"values that {space.dtype} can hold")
    elif array.dtype != space.dtype or not isinstance(space, spaces.Box):
        if array.dtype.kind == "f":
            refuse(array != np.rint(array), array, field, f"whole numbers for {space}")
        low, high = _bounds(space)
        refuse((array < low) | (array > high), array, field, f"values in {space}")
    return array.astype(space.dtype, copy=False)


def _fit_observation_array(array: np.ndarray, space: spaces.Space, field: str, notes: dict[str, None]) -> np.ndarray:
    if array.ndim == 4 and array.shape[1:] != space.shape and space.dtype == np.uint8:
        for moved in (np.moveaxis(array, 1, -1), np.moveaxis(array, -1, 1)):
            if moved.shape[1:] == space.shape:
                notes[f"{field}: images transposed from {array.shape[1:]} to {space.shape}"] = None
                return _fit_array(moved, space, field)
    return _fit_array(array, space, field)


def _fit_observations(
    observations: Observations, space: spaces.Space, order: list[str], notes: dict[str, None]
) -> Observations:
    if isinstance(space, spaces.Dict):
        if not isinstance(observations, dict) or not set(space.spaces) <= set(observations):
            actual = sorted(observations) if isinstance(observations, dict) else f"an array of shape {observations.shape}"
            raise ValueError(f"observations: expected the keys {list(space.spaces)}, got {actual}")
        if unused := sorted(set(observations) - set(space.spaces)):
            notes[f"observations: the env has no use for the keys {unused}"] = None
        return {
            key: _fit_observation_array(observations[key], space[key], f"observations[{key!r}]", notes) for key in space.spaces
        }
    if not isinstance(observations, dict):
        return _fit_observation_array(observations, space, "observations", notes)
    field = f"observations (the keys {order}, joined)"
    if set(order) != set(observations):
        raise ValueError(f"observations: expected the keys {order} as in other episodes, got {list(observations)}")
    notes[f"observations: the keys {order} are joined in that order"] = None
    parts = [observations[key] for key in order]
    return _fit_observation_array(parts[0] if len(parts) == 1 else side_by_side(parts, field), space, field, notes)


def _key_order(episodes: list[Episode], space: spaces.Space) -> list[str]:
    """
    The order in which dict observations make up a vector: by name, as gymnasium flattens them,
    unless the space's bounds rule that out and allow exactly one other.
    """
    dicts = [episode.observations for episode in episodes if isinstance(episode.observations, dict)]
    keys = sorted(dicts[0], key=natural_order) if dicts else []
    if not (isinstance(space, spaces.Box) and 1 < len(keys) <= MAX_PERMUTED_KEYS):
        return keys
    sample = {key: dicts[0][key][:: 1 + len(dicts[0][key]) // 100] for key in keys}
    if sum(array[0].size for array in sample.values()) != space.low.size:
        return keys

    def fits(order: Iterable[str]) -> bool:
        rows = side_by_side([sample[key] for key in order], "observations").reshape(-1, *space.shape)
        return not _strays(rows, space).any()

    fitting = [list(order) for order in permutations(keys) if fits(order)]
    return fitting[0] if len(fitting) == 1 else keys


def _fit_actions(actions: np.ndarray, space: spaces.Space) -> np.ndarray:
    actions = _fit_array(actions, space, "actions")
    if isinstance(space, spaces.Box) and ((actions < space.low) | (actions > space.high)).any():
        clipped = np.clip(actions, space.low, space.high)
        refuse(~np.isclose(actions, clipped, ACTION_TOLERANCE, ACTION_TOLERANCE), actions, "actions", f"values in {space}")
        return clipped
    return actions


def _fit_masks(masks: np.ndarray | None, actions: np.ndarray, space: spaces.Space) -> np.ndarray:
    """Masks are laid out as sb3-contrib has them: the choices of each action component, one component after another."""
    if isinstance(space, spaces.Box):
        raise ValueError(f"action_masks: expected none for the continuous actions of {space}, got some")
    low, high = _bounds(space)
    sizes = np.broadcast_to(high - low + 1, actions.shape[1:]).reshape(-1)
    if masks is None:
        return np.ones((len(actions), sizes.sum()), dtype=bool)
    if masks.shape[1] != sizes.sum():
        raise ValueError(f"action_masks: expected rows of {sizes.sum()} values for {space}, got {masks.shape[1]}")
    positions = (actions - low).reshape(len(actions), -1) + np.cumsum(sizes) - sizes
    forbidden = ~np.take_along_axis(masks, positions, axis=1)
    refuse(forbidden, actions.reshape(len(actions), -1), "actions", "one that action_masks allows")
    return masks


def _check_action_kind(recorded: spaces.Space | None, space: spaces.Space) -> None:
    """Whole numbers fit many spaces, but mean something else in each."""
    if isinstance(recorded, spaces.Discrete) and recorded != space:
        raise ValueError(f"actions: expected ones for {space}, got ones recorded for {recorded}. Are they of another env?")


def _strays(rows: np.ndarray, box: spaces.Box) -> np.ndarray:
    """Which values lie well outside the bounds."""
    width = box.high.astype(np.float64) - box.low
    margin = STRAY_MARGIN * np.where(np.isfinite(width), width, 1.0)
    return (rows < box.low - margin) | (rows > box.high + margin)


def _check_observation_bounds(episodes: list[Episode], space: Any) -> None:
    parts: Any = space.spaces if isinstance(space, spaces.Dict) else space
    for field, box in named_arrays(parts).items():
        if not isinstance(box, spaces.Box) or box.dtype == np.uint8 or not (box.bounded_below | box.bounded_above).any():
            continue
        arrays = [named_arrays(episode.observations)[field] for episode in episodes]
        counts = [_strays(array, box).reshape(len(array), -1).any(axis=1).sum() for array in arrays]
        share = sum(counts) / sum(map(len, arrays))
        if share > STRAY_ROWS:
            index = int(np.flatnonzero(counts)[0])
            hint = f"; {share:.0%} of all rows lie well outside. Are they of another env, normalised, or in another order?"
            refuse(_strays(arrays[index], box), arrays[index], f"episode {index}, {field}", f"values in {box}", hint)
