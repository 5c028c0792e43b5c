"""The checks on episodes that need no environment."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sb3_silfd.data.episode import Episode
from sb3_silfd.data.fields import as_arrays, without_text
from sb3_silfd.data.names import how_to_name
from sb3_silfd.utils.observations import n_rows, named_arrays


def place_of(episode: Episode, index: int) -> str:
    """How an error about the episode starts."""
    return f"episode {index if episode.id is None else episode.id}, "


def for_each[T](function: Callable[[Episode], T], episodes: Sequence[Episode], places: Sequence[str]) -> list[T]:
    """Apply ``function`` to the episodes, and start any ValueError with the place of the one at fault."""
    results: list[T] = []
    try:
        for episode in episodes:
            results.append(function(episode))
    except ValueError as error:
        raise ValueError(f"{places[len(results)]}{error}") from error.__cause__
    return results


def same_layout(episodes: Sequence[Episode], places: Sequence[str]) -> list[Episode]:
    """Require the first episode's keys and row shapes of all, and reconcile columns of shape (T, 1) with (T,)."""

    def layout(episode: Episode) -> dict[str, tuple[int, ...]]:
        arrays = {**named_arrays(episode.observations), "actions": episode.actions}
        return {name: array.shape[1:] for name, array in arrays.items()}

    def like(array: Any, model: Any) -> Any:
        if isinstance(array, dict):
            return {key: like(array[key], model[key]) for key in model}
        return array.reshape(len(array), *model.shape[1:])

    def like_first(episode: Episode) -> Episode:
        actual = layout(episode)
        if actual == expected:
            return episode
        if actual.keys() != expected.keys():
            raise ValueError(f"observations: expected {list(expected)} as in the first episode, got {list(actual)}")
        for name, shape in expected.items():
            if (actual[name] or (1,)) != (shape or (1,)):
                raise ValueError(f"{name}: expected rows of shape {shape} as in the first episode, got {actual[name]}")
        observations, actions = like(episode.observations, first.observations), like(episode.actions, first.actions)
        return replace(episode, observations=observations, actions=actions)

    if not episodes:
        raise ValueError("Expected at least one episode, got no episodes")
    first, expected = episodes[0], layout(episodes[0])
    return for_each(like_first, episodes, places)


def settle_endings(episodes: Sequence[Episode], max_episode_steps: int | None) -> list[Episode]:
    """
    Tell truncation from termination where the source did not, and mark cut-off episodes that did reach the limit.

    Without a known limit, the greatest length is one if more episodes stop there than at any other, and at least two.
    """
    limit = max_episode_steps
    if limit is None:
        counts = Counter(map(len, episodes))
        longest = max(counts)
        limit = longest + (counts.pop(longest) <= max(counts.values(), default=1))

    def settled(episode: Episode) -> Episode:
        at_limit = len(episode) >= limit
        if episode.ending_inferred:
            return replace(episode, terminated=not at_limit, truncated=at_limit)
        if at_limit and max_episode_steps and episode.ending == "cut off" and not episode.fragment:
            return replace(episode, truncated=True)
        return episode

    return list(map(settled, episodes))


def refuse(wrong: np.ndarray, values: np.ndarray, field: str, expected: str, hint: str = "") -> None:
    """Raise for the first value at which ``wrong`` is true, if any."""
    if wrong.any():
        where = np.unravel_index(wrong.argmax(), wrong.shape)
        value = "NaN" if np.isnan(values[where]) else values[where]
        raise ValueError(f"{field}: expected {expected}, got {value!s} at step {where[0]}{hint}")


def numbers(array: Any, field: str) -> np.ndarray:
    """The array, if it is one with rows of numbers."""
    if isinstance(array, dict):
        raise ValueError(f"{field}: expected an array, got a dict with keys {list(array)}. {how_to_name(field, '[...]')}")
    if array.dtype == object:
        raise ValueError(f"{field}: expected rows of one shape, got rows of several")
    if array.dtype.kind not in "biuf":
        texts = list(map(str, array.flat[:100_000]))
        example = next((text for text in texts if not re.fullmatch(r"[-+.\de]+", text)), "".join(texts[:1]))
        raise ValueError(f"{field}: expected numbers, got text such as {example[:60]!r}")
    if array.size == 0 or array.ndim == 0:
        raise ValueError(f"{field}: expected at least one step, got shape {array.shape}")
    return array


def _finite(array: Any, field: str, rows: tuple[int, ...] = ()) -> np.ndarray:
    array = numbers(array, field)
    if rows and len(array) not in rows:
        raise ValueError(f"{field}: expected {' or '.join(map(str, rows))} rows for {rows[0]} actions, got {len(array)}")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        refuse(~np.isfinite(array), array, field, "finite values")
    return array


def checked(episode: Episode) -> Episode:
    """The episode with finite numeric arrays of matching lengths, flat float rewards and boolean masks of T rows."""
    actions = _finite(as_arrays(episode.actions, "actions"), "actions")
    length = len(actions)
    observations = without_text(as_arrays(episode.observations, "observations"))
    arrays = named_arrays(observations)
    if not arrays:
        raise ValueError("observations: expected at least one key, got an empty dict")
    for name, array in arrays.items():
        if len(_finite(array, name, (length, length + 1))) != n_rows(observations):
            raise ValueError(f"{name}: expected {n_rows(observations)} rows like the other keys, got {len(array)}")
    rewards, masks = episode.rewards, episode.action_masks
    if rewards is not None:
        rewards = _finite(as_arrays(rewards, "rewards"), "rewards", (length,))
        if rewards.size != length:
            raise ValueError(f"rewards: expected shape ({length},), got {rewards.shape}")
        rewards = rewards.reshape(length).astype(np.result_type(rewards, np.float32), copy=False)
    if masks is not None:
        masks = _finite(as_arrays(masks, "action_masks"), "action_masks", (length, length + 1))[:length]
        if masks.dtype != bool:
            refuse((masks != 0) & (masks != 1), masks, "action_masks", "true or false")
        masks = masks.reshape(length, -1).astype(bool, copy=False)
    terminated = bool(episode.terminated)
    truncated = bool(episode.truncated) and not terminated
    parts: dict[str, Any] = {"observations": observations, "actions": actions, "rewards": rewards, "action_masks": masks}
    return Episode(**{**vars(episode), **parts, "terminated": terminated, "truncated": truncated})
