"""The checks on episodes that need no environment."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from sb3_silfd.data.episode import Episode
from sb3_silfd.data.fields import as_arrays
from sb3_silfd.data.steps import located
from sb3_silfd.utils.observations import n_rows, named_arrays


def checked_episodes(episodes: Iterable[Episode]) -> list[Episode]:
    """
    The episodes with finite numeric arrays of matching lengths, flat float rewards and boolean masks of T rows.

    :raises ValueError: naming the episode, the field, and the expected and actual value
    """
    checked = []
    for index, episode in enumerate(episodes):
        with located(f"episode {index}, "):
            checked.append(_checked(episode))
    if not checked:
        raise ValueError("Expected at least one episode, got no episodes")
    return checked


def same_layout(episodes: list[Episode]) -> list[Episode]:
    """Require the first episode's keys and row shapes of all, and reconcile columns of shape (T, 1) with (T,)."""

    def layout(episode: Episode) -> dict[str, tuple[int, ...]]:
        arrays = {**named_arrays(episode.observations), "actions": episode.actions}
        return {name: array.shape[1:] for name, array in arrays.items()}

    def like(array: Any, model: Any) -> Any:
        if isinstance(array, dict):
            return {key: like(array[key], model[key]) for key in model}
        return array.reshape(len(array), *model.shape[1:])

    first, expected = episodes[0], layout(episodes[0])
    episodes = list(episodes)
    for index, episode in enumerate(episodes):
        actual = layout(episode)
        if actual == expected:
            continue
        if actual.keys() != expected.keys():
            raise ValueError(f"episode {index}, observations: expected {list(expected)} as in episode 0, got {list(actual)}")
        for name, shape in expected.items():
            if (actual[name] or (1,)) != (shape or (1,)):
                raise ValueError(
                    f"episode {index}, {name}: expected rows of shape {shape} as in episode 0, got {actual[name]}"
                )
        observations, actions = like(episode.observations, first.observations), like(episode.actions, first.actions)
        episodes[index] = replace(episode, observations=observations, actions=actions)
    return episodes


def refuse(wrong: np.ndarray, values: np.ndarray, field: str, expected: str, hint: str = "") -> None:
    """Raise for the first value at which ``wrong`` is true, if any."""
    if wrong.any():
        where = np.unravel_index(wrong.argmax(), wrong.shape)
        value = "NaN" if np.isnan(values[where]) else values[where]
        raise ValueError(f"{field}: expected {expected}, got {value!s} at step {where[0]}{hint}")


def _numbers(array: Any, field: str, rows: tuple[int, ...] = ()) -> np.ndarray:
    if isinstance(array, dict):
        raise ValueError(f"{field}: expected an array, got a dict with keys {list(array)}")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{field}: expected numbers, got values of type {array.dtype}")
    if array.size == 0 or array.ndim == 0:
        raise ValueError(f"{field}: expected at least one step, got shape {array.shape}")
    if rows and len(array) not in rows:
        raise ValueError(f"{field}: expected {' or '.join(map(str, rows))} rows for {rows[0]} actions, got {len(array)}")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        refuse(~np.isfinite(array), array, field, "finite values")
    return array


def _checked(episode: Episode) -> Episode:
    actions = _numbers(as_arrays(episode.actions, "actions"), "actions")
    length = len(actions)
    observations = as_arrays(episode.observations, "observations")
    arrays = named_arrays(observations)
    if not arrays:
        raise ValueError("observations: expected at least one key, got an empty dict")
    for name, array in arrays.items():
        if len(_numbers(array, name, (length, length + 1))) != n_rows(observations):
            raise ValueError(f"{name}: expected {n_rows(observations)} rows like the other keys, got {len(array)}")
    rewards, masks = episode.rewards, episode.action_masks
    if rewards is not None:
        rewards = _numbers(as_arrays(rewards, "rewards"), "rewards", (length,))
        if rewards.size != length:
            raise ValueError(f"rewards: expected shape ({length},), got {rewards.shape}")
        rewards = rewards.reshape(length).astype(np.result_type(rewards, np.float32), copy=False)
    if masks is not None:
        masks = _numbers(as_arrays(masks, "action_masks"), "action_masks", (length, length + 1))[:length]
        if masks.dtype != bool:
            refuse((masks != 0) & (masks != 1), masks, "action_masks", "true or false")
        masks = masks.reshape(length, -1).astype(bool, copy=False)
    terminated = bool(episode.terminated)
    truncated = bool(episode.truncated) and not terminated
    return Episode(
        observations, actions, rewards, masks, terminated, truncated, episode.ending_inferred, episode.id, episode.group
    )
