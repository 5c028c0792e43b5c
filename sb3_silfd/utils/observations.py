"""Helpers for observations, which are an array or a dict of arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Observations = np.ndarray | dict[str, np.ndarray]


def map_observations(function: Callable[[np.ndarray], np.ndarray], observations: Observations) -> Observations:
    """Apply ``function`` to the array, or to each array of the dict."""
    if isinstance(observations, dict):
        return {key: function(value) for key, value in observations.items()}
    return function(observations)


def map_keyed(function: Callable[[Any, np.ndarray], np.ndarray], obs: Observations) -> Observations:
    """Apply ``function(key, array)`` to each part of an observation. The key of a plain array is None."""
    return {key: function(key, part) for key, part in obs.items()} if isinstance(obs, dict) else function(None, obs)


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
