"""Turns fields, as any reader gives them, into episodes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from sb3_silfd.data.episode import Episode
from sb3_silfd.data.fields import gather, select_fields
from sb3_silfd.utils.observations import join_observations, n_rows, take_rows

FLAGS = ("terminated", "truncated", "done")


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
    """A flat boolean array from booleans or zeros and ones."""
    flags = np.asarray(values).reshape(-1)
    if len(flags) not in (1, n_steps):
        raise ValueError(f"{field}: expected one value, or one for each of {n_steps} steps, got shape {np.shape(values)}")
    if flags.dtype != bool:
        wrong = ~np.isin(flags, (0, 1)) if flags.dtype.kind in "iuf" else np.ones(len(flags), bool)
        if wrong.any():
            row = int(wrong.argmax())
            raise ValueError(f"{field}: expected true or false, got {flags[row : row + 1].tolist()[0]!r} in row {row}")
    return flags.astype(bool, copy=False)


def ending(terminated: Any, truncated: Any, done: Any) -> dict[str, bool]:
    """The flags of an ``Episode`` from those of its last step; None for one that the source lacks."""
    if terminated or truncated:
        return {"terminated": bool(terminated), "truncated": not terminated}
    if done and (terminated is not None or truncated is not None):
        return {"terminated": terminated is None, "truncated": terminated is not None}
    if done or (done is None and terminated is None):
        return {"terminated": True, "ending_inferred": True}
    return {}


def labels(fields: Mapping[str, Any], row: int) -> dict[str, Any]:
    """The id and group of the episode that starts in ``row``."""
    episode, group = (fields[name].flat[row].item() if name in fields else None for name in ("episode", "group"))
    return {"id": episode, "group": None if group is None else str(group)}


def whole_episode(fields: Mapping[str, Any]) -> Episode:
    """The episode that ``fields`` hold. Its flags may be single values or one a step."""
    n_steps = n_rows(fields["actions"]) if np.ndim(fields["actions"]) else 0
    flags = [as_flags(fields[name], name, n_steps)[-1:].any() if name in fields else None for name in FLAGS]
    rewards, masks = fields.get("rewards"), fields.get("action_masks")
    episode = Episode(fields["observations"], fields["actions"], rewards, masks, **ending(*flags), **labels(fields, 0))
    if "next_observations" in fields and n_rows(episode.observations) == n_steps:
        final = take_rows(fields["next_observations"], slice(-1, None))
        episode = replace(episode, observations=join_observations(np.concatenate, [episode.observations, final]))
    return episode


def settle_endings(episodes: Iterable[Episode], max_episode_steps: int | None) -> list[Episode]:
    """
    Tell truncation from termination where the source did not, and mark cut-off episodes that did reach the limit.

    Without a known limit, the greatest length is taken for one if episodes share it or it is a multiple of 100.
    """
    episodes = list(episodes)
    limit = max_episode_steps
    if limit is None:
        lengths = [len(episode) for episode in episodes]
        longest = max(lengths, default=0)
        limit = longest if lengths.count(longest) > 1 or longest % 100 == 0 else longest + 1
    for index, episode in enumerate(episodes):
        at_limit = len(episode) >= limit
        if episode.ending_inferred:
            episodes[index] = replace(episode, terminated=not at_limit, truncated=at_limit)
        elif at_limit and max_episode_steps is not None and episode.ending == "cut off":
            episodes[index] = replace(episode, truncated=True)
    return episodes
