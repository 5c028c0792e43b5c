"""Turns the values of a source's fields into arrays."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sb3_silfd.data.names import LABELS, Selection
from sb3_silfd.utils.observations import Observations

Fields = dict[str, Any]


def gather(selection: Selection, read: Callable[[str], Any]) -> Fields:
    """Read the selected values, and only those, into arrays by field."""

    def collect(where: Any, field: str) -> Any:
        if isinstance(where, str):
            return np.asarray(read(where)) if field in LABELS else as_arrays(read(where), field)
        if isinstance(where, dict):
            return as_arrays({key: collect(part, field) for key, part in where.items()}, field)
        parts = [collect(name, field) for name in where]
        if field in LABELS:
            return np.array(["/".join(map(str, row)) for row in zip(*parts, strict=True)])
        return side_by_side(parts, field)

    return {field: without_text(collect(where, field)) for field, where in selection.items()}


def without_text(arrays: Observations) -> Observations:
    """No policy reads a text key, such as MiniGrid's mission."""
    if not isinstance(arrays, dict):
        return arrays
    return {key: array for key, array in arrays.items() if array.dtype.kind not in "US"} or arrays


def side_by_side(parts: list[Any], field: str) -> np.ndarray:
    """Join arrays of equally many rows into one flat vector a row."""
    if not all(isinstance(part, np.ndarray) and part.ndim for part in parts) or len({len(part) for part in parts}) != 1:
        raise ValueError(f"{field}: expected arrays of equal length to join, got shapes {[np.shape(part) for part in parts]}")
    return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)


def flattened(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    """The values of nested dicts under names such as ``obs/goal``."""
    flat = {}
    for key, value in mapping.items():
        if isinstance(value, Mapping):
            flat.update({f"{key}/{name}": part for name, part in flattened(value).items()})
        else:
            flat[str(key)] = value
    return flat


def as_arrays(value: Any, field: str) -> Observations:
    """
    An array, or a flat dict of arrays, from arrays, tensors, columns, lists, nested dicts or a list with one dict a step.

    A missing row becomes NaN. Rows of several shapes give an array of objects.
    """
    if isinstance(value, Mapping):
        return flattened({key: as_arrays(part, f"{field}[{key!r}]") for key, part in value.items()})
    if hasattr(value, "detach"):
        value = value.detach().cpu()
    if hasattr(value, "isna") and value.hasnans:
        value = value.astype(object).where(value.notna(), None)
    if not isinstance(value, list | tuple):
        value = np.asarray(value)
        if value.dtype != object:
            return value
        if not isinstance(value := value.tolist(), list):
            return as_arrays(value, field) if isinstance(value, Mapping) else np.asarray(value)
    first = next((row for row in value if row is not None), None)
    if isinstance(first, Mapping):
        if not all(isinstance(step, Mapping) and step.keys() == first.keys() for step in value):
            raise ValueError(f"{field}: expected the keys {list(first)} at every step, got others")
        return as_arrays({key: [step[key] for step in value] for key in first}, field)
    if hasattr(first, "detach"):
        value = [None if row is None else as_arrays(row, field) for row in value]
    try:
        if any(row is None for row in value):
            blank = np.full(np.asarray(first).shape, np.nan)
            value = [blank if row is None else row for row in value]
        array = np.asarray(value)
        if array.dtype != object or array.ndim == 1:
            return array
    except ValueError:
        pass
    else:
        if not any(isinstance(item, Mapping) for item in array.flat):  # None within rows
            return np.where(array == None, np.nan, array).astype(float)  # noqa: E711
    return np.fromiter(value, object, len(value))
