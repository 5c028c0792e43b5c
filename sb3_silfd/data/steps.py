"""Rows of steps, as the readers give them, and how an episode is made of them."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sb3_silfd.data.env_info import EnvInfo
from sb3_silfd.data.episode import Episode
from sb3_silfd.data.fields import Fields, gather
from sb3_silfd.data.names import FLAGS, select_fields
from sb3_silfd.utils.observations import Observations, join_observations, n_rows, named_arrays, take_rows


@dataclass(frozen=True)
class Steps:
    """
    The steps of any number of episodes, not yet split.

    :param fields: Arrays under the names of ``names.ALIASES``, one row a step, and perhaps the rows' ``lines`` in a file
    :param marks: Which of the names that go with filler rows the source has, such as ``is_first``
    :param is_episode: The layout says that this is one episode
    :param starts_late: The first episode may lack its first steps
    :param finished: The last episode is finished, although nothing flags its end
    """

    fields: Fields
    notes: Sequence[str] = ()
    env_info: EnvInfo = field(default_factory=EnvInfo)
    marks: frozenset[str] = frozenset()
    is_episode: bool = False
    starts_late: bool = False
    finished: bool = False


@contextmanager
def located(place: str) -> Iterator[None]:
    """Start the message of any ValueError with ``place``."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}{error}") from error.__cause__


def episodes_from_dicts(items: Iterable[Episode | Mapping[str, Any]]) -> Iterator[Episode]:
    """Pass episodes on, and make one of each dict."""
    for index, item in enumerate(items):
        if isinstance(item, Episode):
            yield item
        elif isinstance(item, Mapping):
            with located(f"episode {index}, "):
                names = [name for name, value in item.items() if value is not None]
                fields = gather(select_fields(names, {}), item.__getitem__)
                if any(name in fields and fields[name].reshape(-1)[:-1].any() for name in FLAGS):
                    raise ValueError("flags: expected one ending, got several. Demonstrations.load splits such data.")
                yield whole_episode(fields)
        else:
            raise ValueError(
                f"episode {index}: expected an Episode or a dict, got {type(item).__name__}. "
                "Demonstrations.load reads files and other layouts."
            )


def as_flags(values: Any, field: str, n_steps: int) -> np.ndarray:
    """A flat boolean array from booleans or zeros and ones. A blank is false."""
    flags = np.asarray(values).reshape(-1)
    if len(flags) not in (1, n_steps):
        raise ValueError(f"{field}: expected one value, or one for each of {n_steps} steps, got shape {np.shape(values)}")
    if flags.dtype == bool:
        return flags
    wrong = ~np.isin(np.nan_to_num(flags), (0, 1)) if flags.dtype.kind in "iuf" else np.ones(len(flags), bool)
    if wrong.any():
        row = int(wrong.argmax())
        raise ValueError(f"{field}: expected true or false, got {flags[row : row + 1].tolist()[0]!r} in row {row}")
    return flags == 1


def ending(fields: Fields, row: int) -> dict[str, Any]:
    """The flags of the ``Episode`` that ends in ``row``."""
    terminated, truncated, done = (bool(fields[name][row]) if name in fields else None for name in FLAGS)
    if terminated or truncated:
        return {"terminated": bool(terminated), "truncated": not terminated}
    if done and (terminated is not None or truncated is not None):
        return {"terminated": terminated is None, "truncated": terminated is not None}
    if done or (done is None and terminated is None):
        return {"terminated": True, "ending_inferred": True}
    return {}


def as_label(value: Any) -> int | str | None:
    """A number or text that names something, in one spelling. None for a blank."""
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, "auto"))
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float):
        return int(value) if value.is_integer() else None if np.isnan(value) else str(value)
    if value is None or isinstance(value, int):
        return value
    return unicodedata.normalize("NFC", value.decode() if isinstance(value, bytes) else str(value)).strip() or None


def label(fields: Fields, name: str, start: int, stop: int | None = None) -> int | str | None:
    """What one of the fields that name things says in a row, or in the first of several in which it is not blank."""
    rows = range(start, start + 1 if stop is None else stop) if name in fields else ()
    return next((value for row in rows if (value := as_label(fields[name].flat[row])) is not None), None)


def labels(fields: Fields, start: int, stop: int) -> dict[str, Any]:
    """The id and group of the episode in these rows."""
    group = label(fields, "group", start, stop)
    return {"id": label(fields, "episode", start), "group": None if group is None else str(group)}


def whole_episode(fields: Fields) -> Episode:
    """The episode that ``fields`` hold. Its flags may be single values or one a step."""
    n_steps = n_rows(fields["actions"]) if np.ndim(fields["actions"]) else 0
    flags = {name: [as_flags(fields[name], name, n_steps)[-1:].any()] for name in FLAGS if name in fields}
    rewards, masks = fields.get("rewards"), fields.get("action_masks")
    episode = Episode(fields["observations"], fields["actions"], rewards, masks, **ending(flags, 0), **labels(fields, 0, 1))
    if "next_observations" in fields and n_rows(episode.observations) == n_steps:
        final = take_rows(fields["next_observations"], slice(-1, None))
        episode = replace(episode, observations=join_observations(np.concatenate, [episode.observations, final]))
    return episode


def cut_off(episode: Episode, fragment: bool = False) -> Episode:
    """The episode, marked as incomplete."""
    return replace(episode, terminated=False, truncated=False, ending_inferred=False, fragment=fragment)


def place_of_row(fields: Fields, row: int) -> str:
    """A row's line in the file, or else its number."""
    return f"line {fields['lines'][row]}" if "lines" in fields else f"row {row}"


def take(fields: Fields, rows: Any) -> Fields:
    """Some rows of every field."""
    return {name: take_rows(value, rows) for name, value in fields.items()}


def differ(first: Observations, second: Observations) -> np.ndarray:
    """For each row, whether two runs of observations differ by more than rounding."""
    arrays, others = named_arrays(first), named_arrays(second)
    shapes = [{name: array.shape[1:] for name, array in side.items()} for side in (arrays, others)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"next_observations: expected rows like {shapes[0]}, got {shapes[1]}")
    result = np.zeros(n_rows(first), dtype=bool)
    for name, array in arrays.items():
        axes, other = tuple(range(1, array.ndim)), others[name]
        for start in range(0, len(array), 4096):
            rows = start + np.flatnonzero((array[start : start + 4096] != other[start : start + 4096]).any(axis=axes))
            result[rows] |= ~np.isclose(array[rows], other[rows], atol=1e-6, equal_nan=True).all(axis=axes)
    return result


def moves(observations: Observations, *groups: np.ndarray) -> list[float]:
    """For each group of rows, how far the observation moves after them (the median), in units of an ordinary step."""
    last = n_rows(observations) - 1
    samples = [rows[rows < last][:32] for rows in groups]
    samples.append(np.setdiff1d(np.linspace(0, last - 1, 128).astype(int), np.concatenate(groups)))
    if not all(map(len, samples)):
        return [1.0] * len(groups)
    rows, arrays = np.concatenate(samples), named_arrays(observations).values()
    changes = np.hstack([np.abs(array[rows + 1].astype(np.float32) - array[rows]).reshape(len(rows), -1) for array in arrays])
    *sizes, usual = np.split((changes / (changes.mean(axis=0) + 1e-9)).sum(axis=1), np.cumsum(list(map(len, samples[:-1]))))
    return [float(np.median(size) / (usual.mean() + 1e-9)) for size in sizes]


def is_discount(values: Any) -> bool:
    """Whether the values are 0 or one factor close to 1, as RL's discounts and masks are, and prices' discounts are not."""
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
        return False
    factors = np.unique(np.nan_to_num(values[values != 0], nan=1))
    return len(factors) == 1 and bool(0.9 <= factors[0] <= 1)


def is_blank(array: np.ndarray) -> np.ndarray:
    """For each row, whether it holds nothing but zeros and NaN."""
    return ((array == 0) | np.isnan(array)).reshape(len(array), -1).all(axis=1)


def is_missing(array: np.ndarray) -> np.ndarray:
    """For each row, whether it holds nothing but NaN."""
    return np.isnan(array).reshape(len(array), -1).all(axis=1)
