"""Sorts rows of steps that were logged out of order, or by several envs in turn."""

from __future__ import annotations

from typing import Any

import numpy as np

from sb3_silfd.utils.observations import n_rows, take_rows

LABELS = ("step", "episode", "env")


def in_episode_order(fields: dict[str, Any]) -> dict[str, Any]:
    """Bring each episode's rows together and in time. Labels that are one value for all rows are dropped."""
    fields = {name: value for name, value in fields.items() if name not in LABELS or np.ndim(value)}
    labels = {name: fields[name].reshape(-1) for name in LABELS if name in fields}
    if not labels.keys() - {"step"}:
        return fields
    sizes = {n_rows(value) if isinstance(value, dict) or value.ndim else 0 for value in (*fields.values(), *labels.values())}
    if len(sizes) > 1:
        return fields
    order = _order({name: values if name == "step" else _by_appearance(values) for name, values in labels.items()})
    if order is None or (np.diff(order) > 0).all():
        return fields
    return {name: take_rows(value, order) for name, value in fields.items()}


def _by_appearance(labels: np.ndarray) -> np.ndarray:
    """For each label, the row in which it first appears."""
    _, first_rows, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return first_rows[inverse]


def _order(labels: dict[str, np.ndarray]) -> np.ndarray | None:
    if "step" in labels:
        order = np.lexsort(list(labels.values()))
        if np.any([np.diff(values[order]) != 0 for values in labels.values()], axis=0).all():
            return order
    if "env" in labels:
        return np.argsort(labels["env"], kind="stable")
    # Sort only if episodes take turns row by row. Long runs of a repeated number are logs appended to each other.
    if np.count_nonzero(np.diff(labels["episode"])) > len(labels["episode"]) / 2:
        return np.argsort(labels["episode"], kind="stable")
    return None
