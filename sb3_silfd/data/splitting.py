"""Splits the steps of many episodes, laid end to end, into episodes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sb3_silfd.data.episode import Episode
from sb3_silfd.data.steps import FLAGS, as_flags, ending, labels, whole_episode
from sb3_silfd.demonstrations import Demonstrations
from sb3_silfd.utils.observations import Observations, join_observations, n_rows, named_arrays, take_rows

BOUNDARY_FIELDS = (*FLAGS, "episode_starts", "episode", "env", "step")
ONE_EPISODE = "each file or dict without episode boundaries is one episode"
NO_BOUNDARIES = (
    "found no episode boundaries in {} steps. Expected a terminated, truncated or done flag that is true somewhere, "
    "episode numbers or episode starts. If this is one episode, pass it in a list."
)


def split_steps(
    fields: Mapping[str, Any],
    max_episode_steps: int | None = None,
    may_be_one_episode: bool = False,
    last_is_finished: bool = False,
    final_observations: Mapping[int, Observations] | None = None,
) -> Demonstrations:
    """
    Split at every flag, episode start, change of episode or env number, restart of the step count,
    and row whose next observation is not the following row's.

    :param fields: Arrays under the names of ``fields.ALIASES``, one row a step
    :param max_episode_steps: Supplies the time-outs of data that marks terminations only, as D4RL's own loader does
    :param may_be_one_episode: Take data without boundaries for one episode, instead of refusing it
    :param last_is_finished: The layout holds finished episodes only, although it does not flag their ends
    :param final_observations: One row each, by the step that it follows, which must be an episode's last
    """
    n_steps = _count_steps(fields)
    if any(name in fields and np.size(fields[name]) == 1 for name in FLAGS) or (
        may_be_one_episode and not fields.keys() & {*BOUNDARY_FIELDS, "next_observations"}
    ):
        return Demonstrations([whole_episode(fields)], notes=[] if fields.keys() & FLAGS else [ONE_EPISODE])
    if "action_masks" in fields and len(fields["action_masks"]) == n_steps + 1:
        fields = {**fields, "action_masks": fields["action_masks"][:-1]}
    for name, value in fields.items():
        for label, array in named_arrays(value, name).items():
            if name != "observations" and array.shape[:1] != (n_steps,):
                raise ValueError(f"{label}: expected {n_steps} rows, one for each action, got shape {array.shape}")
    flags = {name: as_flags(fields[name], name, n_steps) for name in FLAGS if name in fields}
    is_end = _marked_ends(fields, flags, n_steps)
    notes = []
    if "next_observations" in fields and n_rows(fields["observations"]) == n_steps:
        is_end[:-1] |= _jumps(fields, is_end)
    elif max_episode_steps and is_end.any() and _only_flags_terminations(fields):
        if _add_time_outs(is_end, max_episode_steps):
            notes.append(f"the source marks no time-outs: episodes are also split every {max_episode_steps} steps")
    if not (is_end.any() or last_is_finished or "episode" in fields):
        if not may_be_one_episode:
            raise ValueError(NO_BOUNDARIES.format(n_steps))
        notes.append(ONE_EPISODE)
    stops = np.append(np.flatnonzero(is_end[:-1]) + 1, n_steps)
    starts = np.append(0, stops[:-1])
    if stray := set(final_observations or ()) - set((stops - 1).tolist()):
        raise ValueError(f"actions: expected one in every row but an episode's last, got none after step {min(stray)}")
    observations = _split_observations(fields, starts, stops, final_observations or {})
    episodes = []
    for start, stop, rows in zip(starts, stops, observations, strict=True):
        values = (fields[name][start:stop] if name in fields else None for name in ("actions", "rewards", "action_masks"))
        last_flags = (flags[name][stop - 1] if name in flags else None for name in FLAGS)
        episodes.append(Episode(rows, *values, **ending(*last_flags), **labels(fields, start)))  # type: ignore[arg-type]
    if len(episodes) > 1 and not (flags or last_is_finished):
        episodes[-1] = cut_off(episodes[-1])
        notes.append("nothing marks the end of the last episode: it counts as cut off unless it reaches the time limit")
    if "step" in fields and _starts_late(fields["step"].reshape(-1)[starts]):
        episodes[0] = cut_off(episodes[0])
        notes.append("the first episode lacks its first steps, and counts as cut off")
    return Demonstrations(episodes, notes=notes)


def cut_off(episode: Episode) -> Episode:
    """The episode, marked as incomplete."""
    return replace(episode, terminated=False, truncated=False, ending_inferred=False)


def _count_steps(fields: Mapping[str, Any]) -> int:
    for name in ("actions", "observations"):
        for label, array in named_arrays(fields[name], name).items():
            if array.ndim == 0 or len(array) == 0:
                raise ValueError(f"{label}: expected at least one step, got shape {array.shape}")
    if isinstance(fields["actions"], dict):
        raise ValueError(f"actions: expected an array, got a dict with keys {list(fields['actions'])}")
    return len(fields["actions"])


def _marked_ends(fields: Mapping[str, Any], flags: Mapping[str, np.ndarray], n_steps: int) -> np.ndarray:
    is_end = np.zeros(n_steps, dtype=bool)
    for flag in flags.values():
        is_end |= flag
    if "episode_starts" in fields:
        is_end[:-1] |= as_flags(fields["episode_starts"], "episode_starts", n_steps)[1:]
    for name, breaks in (("episode", np.not_equal), ("env", np.not_equal), ("step", np.less_equal)):
        if name in fields:
            values = fields[name].reshape(-1)
            is_end[:-1] |= breaks(values[1:], values[:-1])
    return is_end


def _only_flags_terminations(fields: Mapping[str, Any]) -> bool:
    return [name for name in BOUNDARY_FIELDS if name in fields] in (["terminated"], ["done"])


def _add_time_outs(is_end: np.ndarray, limit: int) -> bool:
    """End an episode after every ``limit`` steps without an end, and say whether there were any such."""
    stops = np.append(np.flatnonzero(is_end) + 1, len(is_end))
    before = is_end.sum()
    for start, stop in zip(np.append(0, stops[:-1]), stops, strict=True):
        is_end[start + limit - 1 : stop - 1 : limit] = True
    return is_end.sum() > before


def _differ(first: Observations, second: Observations) -> np.ndarray:
    """For each row, whether two runs of observations differ by more than rounding."""
    arrays, others = named_arrays(first), named_arrays(second)
    shapes = [{name: array.shape[1:] for name, array in side.items()} for side in (arrays, others)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"next_observations: expected rows like {shapes[0]}, got {shapes[1]}")
    differ = np.zeros(n_rows(first), dtype=bool)
    for name, array in arrays.items():
        axes = tuple(range(1, array.ndim))
        rows = np.flatnonzero((array != others[name]).any(axis=axes))
        for block in np.array_split(rows, 1 + len(rows) // 4096):
            differ[block] |= ~np.isclose(array[block], others[name][block], atol=1e-6, equal_nan=True).all(axis=axes)
    return differ


def _jumps(fields: Mapping[str, Any], is_end: np.ndarray) -> np.ndarray:
    """Where the env was reset without a flag: the next observation is not the one that follows."""
    jumps = _differ(take_rows(fields["observations"], slice(1, None)), take_rows(fields["next_observations"], slice(-1)))
    unmarked = jumps[~is_end[:-1]]
    if len(unmarked) > 4 and unmarked.mean() > 0.5:
        raise ValueError(
            f"next_observations: expected each to be the following row's observation, got another in {unmarked.mean():.0%} "
            "of the rows. Shuffled transitions, or those of several envs in turn, do not make episodes."
        )
    return jumps


def _split_observations(
    fields: Mapping[str, Any], starts: np.ndarray, stops: np.ndarray, finals: Mapping[int, Observations]
) -> list[Observations]:
    """Each episode's observations, with its final one where the source has it."""
    observations, n_steps = fields["observations"], stops[-1]
    extra = n_rows(observations) - n_steps
    if extra == len(stops):
        return [
            take_rows(observations, slice(start + i, stop + i + 1))
            for i, (start, stop) in enumerate(zip(starts, stops, strict=True))
        ]
    if extra not in (0, 1):
        raise ValueError(
            f"observations: expected {n_steps} rows, or one more for each of {len(stops)} episodes, got {n_steps + extra}"
        )
    if "next_observations" in fields and not extra:
        following = fields["next_observations"]
        # Where every one is the next episode's first, they were made by shifting or taken after an automatic reset.
        if len(stops) == 1 or _differ(take_rows(observations, starts[1:]), take_rows(following, starts[1:] - 1)).any():
            finals = {stop - 1: take_rows(following, slice(stop - 1, stop)) for stop in stops.tolist()}
    parts = []
    for start, stop in zip(starts, [*stops[:-1], n_steps + extra], strict=True):
        rows = take_rows(observations, slice(start, stop))
        parts.append(join_observations(np.concatenate, [rows, finals[stop - 1]]) if stop - 1 in finals else rows)
    return parts


def _starts_late(first_steps: np.ndarray) -> bool:
    """Whether the first episode's step count starts above that of all the others."""
    return len(first_steps) > 1 and first_steps[0] > max(1, first_steps[1:].max())
