"""Turns Arrow columns into NumPy arrays."""

from typing import Any

import numpy as np


def to_numpy(column: Any) -> Any:
    """An array with an axis for each level of nested lists or, where they differ in length or are missing, a list of rows."""
    column = column.combine_chunks() if hasattr(column, "chunks") else column
    column = getattr(column, "storage", column)
    if not hasattr(column, "value_lengths"):
        return np.require(column.to_numpy(zero_copy_only=False), requirements="W")
    lengths, values = column.value_lengths().fill_null(0).to_numpy(), to_numpy(column.flatten())
    if isinstance(values, np.ndarray) and not column.null_count and len(lengths) and np.ptp(lengths) == 0:
        return values.reshape(len(lengths), lengths[0], *values.shape[1:])
    present = column.is_valid().to_pylist()
    return [values[stop - n : stop] if ok else None for stop, n, ok in zip(np.cumsum(lengths), lengths, present, strict=True)]
