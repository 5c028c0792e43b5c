"""One record a step or episode: JSON files, lists of dicts, and objects such as named tuples."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sb3_silfd.data.episode import Episode
from sb3_silfd.data.fields import as_arrays, flattened
from sb3_silfd.data.names import FLAGS, fields_among, select_fields, selected_names
from sb3_silfd.data.options import ReadOptions

#: Parsed JSON takes about this many times the size of its text
PARSED_SIZE = 6
_SPACE = re.compile(r"\s*")


def read_json(path: Path, options: ReadOptions) -> Any:
    """The value in a JSON file, or the list of those in JSON lines."""
    options.reserve(path.name, (path.stat().st_size, PARSED_SIZE))
    decoder, values = json.JSONDecoder(), []
    try:
        text = path.read_text(encoding="utf-8-sig").rstrip()
        end = 0
        while end < len(text):
            value, end = decoder.raw_decode(text, _SPACE.match(text, end).end())  # type: ignore[union-attr]
            values.append(value)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"expected JSON or JSON lines in UTF-8: {error}") from None
    return _from_pandas(values[0]) if len(values) == 1 and not holds_steps(values, options) else values


def _from_pandas(value: Any) -> Any:
    """``DataFrame.to_json`` keys each column's cells by row, or lists the names apart from the rows."""
    if not isinstance(value, dict):
        return value
    if {"columns", "data"} <= value.keys():
        return [dict(zip(value["columns"], row, strict=True)) for row in value["data"]]
    if all(isinstance(column, dict) and all(map(str.isdigit, column)) for column in value.values()):
        return {name: list(column.values()) for name, column in value.items()}
    return value


def is_record(source: Any) -> bool:
    """Whether this is a named tuple, or another library's object with observations and actions among its attributes."""
    if isinstance(source, Episode):
        return False
    return hasattr(source, "_asdict") or {"observations", "actions"} <= fields_among(getattr(source, "__dict__", ()), {})


def as_dict(record: Any) -> Mapping[str, Any]:
    """A record's values by name."""
    if isinstance(record, Mapping):
        return record
    values = record._asdict() if hasattr(record, "_asdict") else vars(record)
    return {name: getattr(value, "_d", value) for name, value in values.items()}  # imitation's DictObs wraps a dict.


def holds_steps(items: Sequence[Any], options: ReadOptions) -> bool:
    """Whether each item is one step, not an episode or a batch. The first may be filler, so the second counts too."""
    return any(
        (isinstance(item, dict) or is_record(item)) and _is_step(flattened(as_dict(item)), len(items), options)
        for item in items[:2]
    )


def _is_step(record: Mapping[str, Any], n_items: int, options: ReadOptions) -> bool:
    try:
        selection = select_fields([name for name, value in record.items() if value is not None], options.columns)
        values: dict[str, Any] = {name: as_arrays(record[selected_names(where)[0]], name) for name, where in selection.items()}
    except ValueError:
        return False  # It is refused either way.
    action, observation, space = values["actions"], values["observations"], options.env_info.action_space
    flags = [values[name] for name in FLAGS if name in values]
    if isinstance(action, dict) or isinstance(observation, dict):
        return False
    if action.ndim == 0 or observation.ndim == 0:
        return True
    if len(action) == len(observation) == 1 and n_items > 1 and flags and not any(map(np.any, flags)):
        return True  # The batch of a vector env with one env
    if action.ndim > 1 or np.size(values.get("rewards", 0)) > 1 or any(flag.size > 1 for flag in flags):
        return False
    # What is left is a vector: one action, or the single numbers of a whole episode.
    could_be_episode = len(observation) - len(action) in (0, 1)
    if "rewards" in values:
        return values["rewards"].ndim == 0 or not could_be_episode
    if space is not None:
        return action.shape == space.shape and (len(action) > 1 or observation.ndim == 1)
    return action.dtype.kind == "f" and (observation.ndim == 1 or not could_be_episode)


def by_column(steps: Sequence[Any]) -> dict[str, list[Any]]:
    """One list for each name in any of the steps, with None where a step lacks it."""
    columns: dict[str, list[Any]] = {}
    for index, step in enumerate(steps):
        if not (isinstance(step, Mapping) or is_record(step)):
            raise ValueError(f"step {index}: expected a dict like the steps before it, got {type(step).__name__}")
        for name, value in flattened(as_dict(step)).items():
            if value is not None:
                if name not in columns:
                    columns[name] = [None] * len(steps)
                columns[name][index] = value
    return columns
