"""Splits the steps of many episodes, laid end to end, into episodes."""

from collections.abc import Mapping

import numpy as np

from sb3_silfd.data.episode import Episode, Recording
from sb3_silfd.data.fields import Fields
from sb3_silfd.data.names import FLAGS, HINTS, LABELS, how_to_name
from sb3_silfd.data.options import ReadOptions
from sb3_silfd.data.ordering import as_times, flagged, in_episode_order, lost_steps, numbered, restarts
from sb3_silfd.data.padding import without_final_rows, without_totals
from sb3_silfd.data.steps import (
    Steps,
    as_flags,
    cut_off,
    differ,
    ending,
    is_discount,
    is_missing,
    labels,
    moves,
    whole_episode,
)
from sb3_silfd.data.structure import numbers
from sb3_silfd.utils.observations import Observations, join_observations, n_rows, named_arrays, take_rows

BOUNDARY_FIELDS = (*FLAGS, "episode_starts", "episode", "env", "step")
ONE_EPISODE = "each file or dict without episode boundaries is one episode"
BARE_PAIRS = "the source holds bare observations and actions: they are kept as one fragment"
WITHOUT_EPISODES = "Cloning needs neither episodes nor rewards. " + how_to_name("rewards", "None")


def split(steps: Steps, options: ReadOptions, may_be_one_episode: bool, is_file: bool) -> Recording:
    """
    Find the episodes among rows of steps.

    :param may_be_one_episode: The steps are one of a list or folder, where data without boundaries is one episode
    :param is_file: They are a whole file, which is one episode only if the env's time limit allows it
    """
    fields, limit = _with_plain_flags(steps), options.env_info.max_episode_steps
    n_steps = len(fields["actions"])
    fits_one_episode = may_be_one_episode and not (is_file and limit and n_steps > limit + 1)
    has_one_ending = steps.is_episode or any(fields[name].size == 1 for name in FLAGS if name in fields)
    may_hold_ends = "next_observations" in fields or any(fields[name].ndim for name in BOUNDARY_FIELDS if name in fields)
    if has_one_ending or (fits_one_episode and not may_hold_ends):
        episode = whole_episode(_with_discount(fields, np.array([-1])))
        return Recording([episode], steps.env_info, steps.notes if has_one_ending else [*steps.notes, ONE_EPISODE])
    return _split_rows(_by_row(fields, n_steps), steps, options, may_be_one_episode, fits_one_episode)


def _split_rows(
    fields: Fields, steps: Steps, options: ReadOptions, may_be_one_episode: bool, fits_one_episode: bool
) -> Recording:
    notes, limit = list(steps.notes), options.env_info.max_episode_steps
    finals: dict[int, Observations] = {}
    if n_rows(fields["observations"]) == len(fields["actions"]):
        # A layout with filler of its own has no reset rows.
        padding = options.padding or ("none" if steps.marks else None)
        fields, finals = without_final_rows(in_episode_order(without_totals(fields)), padding)
    n_steps = len(fields["actions"])
    is_end, jumps = _ends(fields, may_be_one_episode)
    if jumps is None and limit and not steps.finished and _add_time_outs(fields, is_end, limit):
        notes.append(f"the source marks no time-outs: episodes are also split every {limit} steps")
    unmarked = np.zeros(0) if jumps is None else jumps[~is_end]
    is_shuffled = len(unmarked) > 4 and bool(unmarked.mean() > 0.5)
    lost, late = lost_steps(fields, is_end, jumps) if "step" in fields else (np.zeros_like(is_end), np.zeros(0, int))
    if jumps is not None:
        lost |= jumps & ~is_end & ("episode" in fields)
        is_end |= jumps
    is_marked = is_end.any() or flagged(fields)[-1] or steps.finished or fields.keys() & {"episode", "episode_starts"}
    if is_shuffled or not (is_marked or fits_one_episode):
        return Recording([_bare_pairs(fields, is_shuffled, options)], steps.env_info, [*notes, BARE_PAIRS])
    if not is_marked:
        notes.append(ONE_EPISODE)

    stops = np.append(np.flatnonzero(is_end | lost) + 1, n_steps)
    starts = np.append(0, stops[:-1])
    episodes = _episodes(_with_discount(fields, stops - 1), starts, stops, finals)
    if len(episodes) > 1 and not (fields.keys() & FLAGS or steps.finished or steps.marks or n_steps - 1 in finals):
        episodes[-1] = cut_off(episodes[-1])
        notes.append("nothing marks the end of the last episode: it counts as cut off unless it reaches the time limit")
    gaps = np.flatnonzero(lost) + 1
    is_fragment = np.isin(starts, gaps) | np.isin(stops, gaps) | np.isin(starts, late)
    if steps.starts_late:
        is_fragment[0] |= not (episodes[0].truncated and len(episodes) > 1 and stops[0] >= (stops - starts).max())
    for index in np.flatnonzero(is_fragment):
        episodes[index] = cut_off(episodes[index], fragment=True)
    if is_fragment.any():
        notes.append("steps are missing: what is left of those episodes is kept as fragments, which rank last")
    return Recording(episodes, steps.env_info, notes)


def _with_plain_flags(steps: Steps) -> Fields:
    """The fields, with every other way to mark episodes turned into boolean flags and starts."""
    fields = dict(steps.fields)
    numbers(fields["actions"], "actions")
    for name in ("observations", "next_observations", "rewards"):
        for label, array in named_arrays(fields[name], name).items() if name in fields else ():
            numbers(array, label)
    n_steps = len(fields["actions"])
    hints = {name: fields.pop(name) for name in HINTS if name in fields}
    hints = {name: hint.reshape(-1) for name, hint in hints.items() if np.ndim(hint) and hint.dtype.kind in "biuf"}
    stops = None
    if "lengths" in hints and hints["lengths"].sum() == n_steps and hints["lengths"].min() > 0:
        stops = np.cumsum(hints["lengths"])
    if "done" in fields and fields["done"].dtype.kind in "iu" and fields["done"].max() == n_steps > 1:
        stops = fields.pop("done")  # episode_ends, as row numbers
    if stops is not None:
        fields["episode_starts"] = np.isin(np.arange(n_steps), np.append(0, stops))
        if not fields.keys() & FLAGS:
            fields["done"] = np.roll(fields["episode_starts"], -1)
    if len(hints.get("step_type", ())) == n_steps and np.isin(hints["step_type"], (0, 1, 2)).all():
        fields.setdefault("episode_starts", hints["step_type"] == 0)
    if n_steps > 1 and is_missing(fields["actions"][:1])[0] and not fields.keys() & {"episode", "episode_starts"}:
        fields["episode_starts"] = is_missing(fields["actions"])
    for name in fields.keys() & {*FLAGS, "not_done", "episode_starts"}:
        fields[name] = as_flags(fields[name], name, n_steps)
    if "not_done" in fields:
        fields.setdefault("terminated" if "done" in fields else "done", ~fields.pop("not_done"))
    # In RLDS the last row's discount is filler.
    if len(hints.get("discount", ())) == n_steps and "terminated" not in fields and "islast" not in steps.marks:
        fields["discount"] = hints["discount"]
    return fields


def _with_discount(fields: Fields, last_rows: np.ndarray) -> Fields:
    """A discount or mask that is constant but for zeros at episode ends tells terminations from truncations."""
    if not is_discount(fields.get("discount")) or not np.delete(fields["discount"], last_rows).all():
        return fields
    return {"done": np.ones(len(fields["discount"]), bool), **fields, "terminated": fields["discount"] == 0}


def _by_row(fields: Fields, n_steps: int) -> Fields:
    """The fields with one row a step each, and with numbers for the labels by which rows are grouped."""
    fields = {name: value for name, value in fields.items() if name not in ("step", "env") or value.ndim}
    for name in fields.keys() & LABELS:
        fields[name] = fields[name] if fields[name].ndim else np.broadcast_to(fields[name], n_steps)
    if "action_masks" in fields and len(fields["action_masks"]) == n_steps + 1:
        fields["action_masks"] = fields["action_masks"][:-1]
    for name, value in fields.items():
        for label, array in named_arrays(value, name).items():
            if name != "observations" and (
                array.shape[:1] != (n_steps,) or (name in (*LABELS, "step") and array.size > n_steps)
            ):
                raise ValueError(f"{label}: expected {n_steps} rows, one for each action, got shape {array.shape}")
    if "step" in fields:
        fields["step"] = as_times(fields["step"])
    return {**fields, **{f"{name} number": numbered(fields[name]) for name in ("episode", "env") if name in fields}}


def _ends(fields: Fields, may_be_one_episode: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """For each row but the last: whether an episode ends in it, and whether its next observation is not the following one."""
    labelled = np.zeros(len(fields["actions"]) - 1, bool)
    for name in fields.keys() & {"episode number", "env number"}:
        labelled |= np.diff(fields[name]) != 0
    if "episode_starts" in fields:
        labelled |= fields["episode_starts"][1:]
    restarted = restarts(fields) if "step" in fields else np.zeros_like(labelled)
    jumps = None
    if "next_observations" in fields and n_rows(fields["observations"]) == len(fields["actions"]):
        jumps = differ(take_rows(fields["observations"], slice(1, None)), take_rows(fields["next_observations"], slice(-1)))

    flags = flagged(fields)
    timed_out = fields.get("truncated", np.zeros_like(flags))
    if "done" in fields and "terminated" in fields:
        timed_out = timed_out | (fields["done"] & ~fields["terminated"])
    certain = labelled | restarted | timed_out[:-1] | (False if jumps is None else jumps & flags[:-1])
    # Some sources flag every step near the goal, while the run goes on.
    doubtful = flags[:-1] & ~certain
    n_repeats = np.count_nonzero(doubtful & flags[1:])
    if n_repeats and 2 * n_repeats >= doubtful.sum():
        is_labelled = bool(fields.keys() & {"episode", "episode_starts"}) or restarted.any()
        is_one_run = may_be_one_episode and not flags[0] and flags[flags.argmax() :].all()
        has_resets = jumps is not None and bool((jumps & ~flags[:-1]).any())
        goes_on = is_labelled or is_one_run or _runs_go_on(flags, certain, timed_out, has_resets)
    elif doubtful.any() and fields.keys() & {"episode", "episode_starts"} and n_rows(fields["observations"]) == len(flags):
        # A lone flag ends nothing if the env is seen to be reset between the labelled episodes, and not after the flag.
        at_flags, at_labels = moves(fields["observations"], np.flatnonzero(doubtful), np.flatnonzero(labelled))
        goes_on = at_flags < 2 and at_labels > 3
    else:
        goes_on = False
    if goes_on and "terminated" in fields:
        fields["terminated"] = fields["terminated"] & ~timed_out
    return certain if goes_on else certain | doubtful, jumps


def _runs_go_on(flags: np.ndarray, certain: np.ndarray, timed_out: np.ndarray, has_resets: bool) -> bool:
    """Whether flags in consecutive rows belong to one run, and not to episodes of one step."""
    stops = np.append(np.flatnonzero(flags[:-1] | certain) + 1, len(flags))
    lengths = np.diff(stops, prepend=0)
    # Where half the episodes truly end at once, as in Blackjack, the others are short too.
    is_odd = lengths.max() > 1 and lengths[lengths > 1].mean() >= 4
    if timed_out.any():
        spacings = np.diff(np.flatnonzero(timed_out), prepend=-1)
        is_regular = len(spacings) > 1 and np.ptp(spacings) == 0
        return (is_odd or is_regular) and bool(
            (lengths[timed_out[stops - 1]] < max(lengths.max(), is_regular * spacings[0])).any()
        )
    if is_odd and not has_resets and np.count_nonzero(lengths == 1) > 1:
        raise ValueError(
            f"flags: {np.count_nonzero(lengths == 1)} of the {len(lengths)} episodes would last one step. If a flag marks "
            "success while the run goes on, only time-outs or episode numbers can tell the runs apart; add either. "
            + how_to_name("episode")
        )
    return bool(is_odd and has_resets)


def _add_time_outs(fields: Fields, is_end: np.ndarray, limit: int) -> bool:
    """In data that flags only terminations, end an episode after ``limit`` steps as D4RL does. Say whether any were."""
    if [name for name in BOUNDARY_FIELDS if name in fields] not in (["terminated"], ["done"]) or not flagged(fields).any():
        return False
    stops = np.append(np.flatnonzero(is_end) + 1, len(is_end) + 1)
    if np.diff(stops, prepend=0).max() <= limit + 1:  # One row more is filler.
        return False
    for start, stop in zip(np.append(0, stops[:-1]), stops, strict=True):
        is_end[start + limit - 1 : stop - 1 : limit] = True
    return True


def _bare_pairs(fields: Fields, is_shuffled: bool, options: ReadOptions) -> Episode:
    """Steps that make no episodes still serve the methods that need no returns."""
    if "rewards" not in fields or not options.require_episodes:
        return Episode(fields["observations"], fields["actions"], None, fields.get("action_masks"), fragment=True)
    if is_shuffled:
        raise ValueError(
            "next_observations: expected each to be the following row's observation, got another in most rows. "
            f"Shuffled transitions, or those of several envs in turn, do not make episodes. {WITHOUT_EPISODES}"
        )
    raise ValueError(
        f"found no episode boundaries in {len(fields['actions'])} steps. Expected a terminated, truncated or done flag that "
        f"is true somewhere, episode numbers or episode starts. If this is one episode, pass it in a list. {WITHOUT_EPISODES}"
    )


def _episodes(fields: Fields, starts: np.ndarray, stops: np.ndarray, finals: Mapping[int, Observations]) -> list[Episode]:
    if stray := set(finals) - set((stops - 1).tolist()):
        raise ValueError(f"actions: expected one in every row but an episode's last, got none after step {min(stray)}")
    episodes = []
    for start, stop, rows in zip(starts.tolist(), stops.tolist(), _observations(fields, starts, stops, finals), strict=True):
        actions, rewards, masks = (
            fields[name][start:stop] if name in fields else None for name in ("actions", "rewards", "action_masks")
        )
        episodes.append(
            Episode(rows, np.asarray(actions), rewards, masks, **ending(fields, stop - 1), **labels(fields, start, stop))
        )
    return episodes


def _observations(
    fields: Fields, starts: np.ndarray, stops: np.ndarray, finals: Mapping[int, Observations]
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
        if len(stops) == 1 or differ(take_rows(observations, starts[1:]), take_rows(following, starts[1:] - 1)).any():
            finals = {stop - 1: take_rows(following, slice(stop - 1, stop)) for stop in stops.tolist()}
    parts = []
    for start, stop in zip(starts, [*stops[:-1], n_steps + extra], strict=True):
        rows = take_rows(observations, slice(start, stop))
        parts.append(join_observations(np.concatenate, [rows, finals[stop - 1]]) if stop - 1 in finals else rows)
    return parts
