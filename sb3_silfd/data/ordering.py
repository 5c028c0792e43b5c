"""What the episode, env and step columns say: the order of the rows, and where some are lost."""

import numpy as np

from sb3_silfd.data.fields import Fields
from sb3_silfd.data.names import FLAGS, how_to_name
from sb3_silfd.data.steps import as_label, label, place_of_row, take
from sb3_silfd.utils.observations import named_arrays

IGNORE_STEPS = "If the rows are complete and in order, ignore the column. " + how_to_name("step", "None")


def as_times(values: np.ndarray) -> np.ndarray:
    """Step counts as they are, and time stamps in seconds."""
    if values.dtype.kind in "biuf":
        return values.astype(np.float64).reshape(-1)
    import pandas as pd  # Slow to import, and seldom needed

    try:
        if values.dtype.kind == "m" or str(values.flat[0])[1:3].count(":"):
            return pd.to_timedelta(values.reshape(-1)).total_seconds().to_numpy()
        times = pd.to_datetime(values.reshape(-1), format="ISO8601", utc=True)
    except (ValueError, TypeError) as error:
        reason = str(error).splitlines()[0].partition(" You might")[0]
        raise ValueError(f"step: expected numbers or times such as 2025-01-31 12:00:00: {reason} {IGNORE_STEPS}") from None
    return (times - pd.Timestamp(0, tz="UTC")).total_seconds().to_numpy()


def numbered(labels: np.ndarray) -> np.ndarray:
    """For each label, the row in which it first appears. A blank repeats the label above, as under a merged cell."""
    labels, rows = labels.reshape(-1), np.arange(len(labels))
    if labels.dtype.kind not in "biu":
        import pandas as pd  # Slow to import, and seldom needed

        codes, distinct = pd.factorize(labels, use_na_sentinel=False)
        labels = pd.factorize(np.array([None if pd.isna(value) else as_label(value) for value in distinct], object))[0][codes]
        labels = labels[np.maximum.accumulate(np.where(labels < 0, 0, rows))]
    _, first_rows, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return first_rows[inverse]


def flagged(fields: Fields) -> np.ndarray:
    """The rows in which any flag says that the episode ends."""
    return np.logical_or.reduce([np.zeros(len(fields["actions"]), bool), *(fields[name] for name in FLAGS if name in fields)])


def in_episode_order(fields: Fields) -> Fields:
    """Bring each episode's rows together and in time, and drop those that were logged twice."""
    keys = [fields[name] for name in ("env number", "episode number") if name in fields]
    order = None
    if keys and "step" in fields:
        order = _without_repeats(fields, np.lexsort([fields["step"], *keys[::-1]]), keys, "episode" in fields)
    if order is None:
        order = _in_turn(fields)
        if "step" in fields and (once := _without_repeats(fields, order, keys, True)) is not None:
            order = once
    return fields if len(order) == len(fields["actions"]) and (np.diff(order) > 0).all() else take(fields, order)


def _in_turn(fields: Fields) -> np.ndarray:
    """The order that keeps each env's or episode's rows as they were logged."""
    if "env" in fields:
        return np.argsort(fields["env number"], kind="stable")
    if "episode" in fields:
        numbers = fields["episode number"]
        order = np.argsort(numbers, kind="stable")
        if "step" in fields and not ((np.diff(fields["step"][order]) < 0) & (np.diff(numbers[order]) == 0)).any():
            return order
        # Sort only if episodes take turns row by row. Long runs of a repeated number are logs appended to each other.
        if np.count_nonzero(np.diff(numbers)) > len(numbers) / 2:
            return order
    return np.arange(len(fields["actions"]))


def _without_repeats(fields: Fields, order: np.ndarray, keys: list[np.ndarray], may_drop: bool) -> np.ndarray | None:
    """``order`` without the copies of a row. None if different rows share a step, which then does not identify them."""
    repeats = np.all([np.diff(values[order]) == 0 for values in (fields["step"], *keys)], axis=0)
    if "episode" not in fields:
        repeats &= ~(flagged(fields) & (fields["step"] <= 1))[order[:-1]]  # Episodes of one step
    first, second = order[:-1][repeats], order[1:][repeats]
    if len(first) and not may_drop:
        return None
    for name in fields.keys() & {"observations", "actions", "rewards", *FLAGS}:
        for array in named_arrays(fields[name]).values():
            if not np.array_equal(array[first], array[second], equal_nan=True):
                return None
    return order[np.append(True, ~repeats)]


def restarts(fields: Fields) -> np.ndarray:
    """For each row but the last, whether the step count starts again after it."""
    step, ends = fields["step"], flagged(fields)[:-1]
    back, same, at_start = step[1:] < step[:-1], step[1:] == step[:-1], step[1:] <= 1
    if "episode" in fields:
        unexplained = back & ~ends & (np.diff(fields["episode number"]) == 0)
        if "env" in fields:
            unexplained &= np.diff(fields["env number"]) == 0
        if unexplained.any():
            raise ValueError(
                f"{_change(fields, int(unexplained.argmax()))}, and no flag ends the episode there. If a new one starts, "
                f"pass None for the episode column. {IGNORE_STEPS}"
            )
    # Without flags, a count that repeats only at its start marks episodes of one step.
    counts_single_steps = not fields.keys() & {*FLAGS, "episode"} and at_start[same].all() and step.max() > 1
    return back | (same & at_start & (ends | counts_single_steps))


def lost_steps(fields: Fields, is_end: np.ndarray, jumps: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """
    Where the step column shows that rows are missing.

    :param is_end: For each row but the last, whether an episode ends in it
    :param jumps: For the same rows, whether the next observation is not the following row's, if the source has these
    :return: The rows after which some are missing, and the rows that start an episode later than its first step
    """
    step = fields["step"]
    strides = np.where(is_end, np.nan, np.diff(step))
    forward = strides[strides > 0]
    if len(forward) == 0:
        return np.zeros(len(is_end), bool), np.zeros(0, int)
    usual = np.quantile(forward, 0.5, method="lower")
    # A clock's jitter, or the spacing of irregular events, is no gap.
    gaps = strides > usual + max(usual / 2, 30 * np.quantile(np.abs(forward - usual), 0.5, method="lower"))
    starts = np.append(0, np.flatnonzero(is_end) + 1)
    counts_steps = usual == 1 and not (strides == 0).any() and gaps.sum() <= max(len(starts), len(step) / 10)
    if not counts_steps:
        if jumps is None and gaps.any():
            raise ValueError(
                f"{_change(fields, int(gaps.argmax()))}, where {usual:g} is usual. If rows are lost, number the steps, "
                f"so that the episode is split there. {IGNORE_STEPS}"
            )
        return gaps if jumps is None else gaps & jumps, np.zeros(0, int)
    late = step[starts] > 1
    counts_from_zero = (
        late.mean() <= 0.5 and (np.diff(step) < 0).any() and not (late & (step[starts] == step[starts - 1] + 1)).any()
    )
    return gaps, starts[late & counts_from_zero]


def _change(fields: Fields, row: int) -> str:
    episode = f"episode {label(fields, 'episode', row)}, " if "episode" in fields else ""
    return f"{episode}{place_of_row(fields, row + 1)}, step: moves by {fields['step'][row + 1] - fields['step'][row]:g}"
