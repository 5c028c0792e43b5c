"""One recorded episode, and helpers for observations that are an array or a dict of arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Observations = np.ndarray | dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Episode:
    """
    An episode of T steps. With neither ``terminated`` nor ``truncated`` set, the recording was cut off.

    :param observations: T rows, or T + 1 if the final observation was kept
    :param actions: T rows, as the environment received them
    :param rewards: T values, or None if they were not recorded
    :param action_masks: T rows, true where an action was allowed, or None
    :param terminated: The task itself ended, so nothing follows the last step
    :param truncated: A time limit ended the episode
    :param ending_inferred: The source says that the episode ended but not how.
        The two flags are then a guess, which an environment's time limit corrects.
    """

    observations: Observations
    actions: np.ndarray
    rewards: np.ndarray | None = None
    action_masks: np.ndarray | None = None
    terminated: bool = False
    truncated: bool = False
    ending_inferred: bool = False

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def ending(self) -> str:
        """One of "terminated", "truncated" and "cut off"."""
        return "terminated" if self.terminated else "truncated" if self.truncated else "cut off"

    def __repr__(self) -> str:
        total = "no rewards" if self.rewards is None else f"return {np.sum(self.rewards):.6g}"
        return f"Episode({len(self)} steps, {total}, {self.ending})"


def map_observations(function: Callable[[np.ndarray], np.ndarray], observations: Observations) -> Observations:
    """Apply ``function`` to the array, or to each array of the dict."""
    if isinstance(observations, dict):
        return {key: function(value) for key, value in observations.items()}
    return function(observations)


def take_rows(observations: Observations, rows: Any) -> Observations:
    """Index the array, or each array of the dict."""
    if isinstance(observations, dict):
        return {key: array[rows] for key, array in observations.items()}
    return observations[rows]


def join_observations(join: Callable[[list[Any]], np.ndarray], parts: Sequence[Any]) -> Observations:
    """Combine arrays, or dicts of arrays key by key, with ``np.stack``, ``np.concatenate`` or the like."""
    if isinstance(parts[0], dict):
        return {key: join([part[key] for part in parts]) for key in parts[0]}
    return join(list(parts))


def named_arrays(observations: Observations, name: str = "observations") -> dict[str, np.ndarray]:
    """The arrays, each under the name that messages use for it."""
    if isinstance(observations, dict):
        return {f"{name}[{key!r}]": value for key, value in observations.items()}
    return {name: observations}


def n_rows(observations: Observations) -> int:
    """The number of observations."""
    return len(next(iter(observations.values())) if isinstance(observations, dict) else observations)
