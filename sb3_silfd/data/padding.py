"""Removes the rows that hold an observation but no step."""

from dataclasses import replace

import numpy as np

from sb3_silfd.data.episode import Episode
from sb3_silfd.data.fields import Fields
from sb3_silfd.data.names import FLAGS
from sb3_silfd.data.ordering import flagged
from sb3_silfd.data.steps import differ, is_blank, is_missing, moves, place_of_row, take
from sb3_silfd.utils.observations import Observations, named_arrays, take_rows

#: The names of layouts that have a row for every observation: Dreamer's, DrQ's, RLDS and dm_env
MARKS = frozenset({"isfirst", "islast", "discount", "discounts", "steptype"})
#: Whether the filler is an episode's first (0) or last (-1) action, and the same for its rewards
FILLERS = {"first": (0, 0), "last": (-1, -1), "both": (-1, 0)}
#: In fewer rows it says little that something happens in certain rows only.
ENOUGH_ROWS = 100


def _advice(padding: str) -> str:
    return f"Pass padding={padding!r} to Demonstrations.load if so, or padding='none' (--padding on the command line)."


def without_totals(fields: Fields) -> Fields:
    """Take out a spreadsheet's last row, in which every value is the sum of those above."""
    if "rewards" not in fields or len(fields["actions"]) < 4:
        return fields
    for name in ("rewards", "actions", "observations"):
        for array in named_arrays(fields[name]).values():
            if not (array[-1].any() and np.allclose(array[-1], array[:-1].sum(axis=0, dtype=float), 1e-3, 1e-6)):
                return fields
    return fields if flagged(fields)[-1] else take(fields, slice(-1))


def without_final_rows(fields: Fields, padding: str | None) -> tuple[Fields, dict[int, Observations]]:
    """Take out the rows that hold only a final observation, and give these by the step that they follow."""
    is_final = np.zeros(len(fields["actions"]), bool) if padding in ("first", "both") else _blank_rows(fields)
    if not is_final.any() and padding in (None, "reset"):
        is_final[_reset_rows(fields, certain=padding == "reset")] = True
        if is_final.any():
            fields = {name: value for name, value in fields.items() if name != "step"}  # It counts those rows too.
    rows = np.flatnonzero(is_final)
    if len(rows) == 0:
        return fields, {}
    finals = {row - 1 - index: take_rows(fields["observations"], [row]) for index, row in enumerate(rows.tolist())}
    flags = {name: fields[name] | np.roll(fields[name] & is_final, -1) for name in FLAGS if name in fields}
    return take({**fields, **flags}, ~is_final), finals


def _blank_rows(fields: Fields) -> np.ndarray:
    """Rows without an action. If the very first row lacks a value, the filler is of another kind, and is removed later."""
    is_final = is_missing(fields["actions"])
    if is_final[0] or not is_final.any() or ("rewards" in fields and is_missing(fields["rewards"][:1])[0]):
        return np.zeros_like(is_final)
    rows = np.flatnonzero(is_final)
    misplaced = is_final[rows - 1]
    if "episode" in fields:
        misplaced |= fields["episode number"][rows] != fields["episode number"][rows - 1]
    if "rewards" in fields:
        misplaced |= ~is_blank(fields["rewards"][rows])
    if misplaced.any():
        raise ValueError(
            f"{place_of_row(fields, rows[misplaced][0])}, actions: expected a value, got none. "
            "Only a row that holds an episode's final observation may lack its action and reward."
        )
    return is_final


def _reset_rows(fields: Fields, certain: bool) -> np.ndarray:
    """After an end, gymnasium's vector envs spend a step on the reset: it starts at the final observation and pays 0."""
    ends, observations = flagged(fields), fields["observations"]
    rows = 1 + np.flatnonzero(ends[:-1] & (np.diff(fields["env number"]) == 0 if "env" in fields else True))
    pays_nothing = is_blank(fields["rewards"]) if "rewards" in fields else np.ones(len(ends), bool)
    possible = pays_nothing[rows].all() and not ends[rows].any()
    if possible and "next_observations" in fields:
        possible = not differ(take_rows(observations, rows), take_rows(fields["next_observations"], rows - 1)).any()
    if certain and not possible:
        raise ValueError("padding='reset': expected each end to be followed by a row with the final observation and no reward")
    if not (possible and len(rows)):
        return rows[:0]
    if certain or (pays_nothing.sum() == len(rows) and ("next_observations" in fields or len(ends) >= ENOUGH_ROWS)):
        return rows
    after, before = moves(observations, rows, rows - 1)
    if after > 3 * max(before, 1):
        raise ValueError(
            "the observation jumps one row after each episode's end, not at it. Is the row after an end the reset "
            f"step of a gymnasium vector env? {_advice('reset')}"
        )
    return rows[:0]


def find_filler(episodes: list[Episode], marks: frozenset[str], limit: int | None) -> str:
    """
    Which of ``FILLERS`` the episodes have, or "none".

    Missing values prove a filler. Zeros do so only in a source with ``marks``, or where an episode has one row more than
    the time limit allows, since a real step may be all zeros too.
    """
    if not all(_may_have_filler(e) and e.actions.shape[1:] == episodes[0].actions.shape[1:] for e in episodes):
        return "none"
    starts = np.cumsum([0, *map(len, episodes)])
    whole = np.array([not episode.fragment for episode in episodes])
    finished = np.array([episode.ending != "cut off" for episode in episodes])
    edges = {0: starts[:-1][whole], -1: starts[1:][finished if finished.any() else whole] - 1}
    if not whole.any():
        return "none"
    actions = np.concatenate([episode.actions for episode in episodes])
    rewards = np.concatenate([np.zeros(len(e)) if e.rewards is None else e.rewards.reshape(-1) for e in episodes])
    longest = max(map(len, episodes))
    expected = bool(marks) or longest - 1 == limit
    no_action, no_reward = is_blank(actions), is_blank(rewards)

    def only_in(blank: np.ndarray, edge: int) -> bool:
        return bool(blank[edges[edge]].all() and blank.sum() <= len(episodes) < len(blank))

    fitting = [name for name, (a, r) in FILLERS.items() if no_action[edges[a]].all() and no_reward[edges[r]].all()]
    if "last" in fitting and "both" in fitting:
        fitting.remove("both")
    for name in fitting:
        a, r = FILLERS[name]
        if is_missing(actions[edges[a]]).all():
            return name
        telling = only_in(no_reward, r) or (actions.dtype.kind == "f" and only_in(no_action, a))
        if expected and len(fitting) == 1:
            if telling or (a == r and only_in(no_action & no_reward, a)) or (name == "last" and "islast" in marks):
                return name
        if expected or (telling and a == r and len(episodes) > 1 and len(actions) >= ENOUGH_ROWS):
            raise ValueError(f"every episode's {_describe(name)} are zero. Are they filler? {_advice(name)}")
    if marks and only_in(no_reward, 0):
        raise ValueError(f"every episode's first reward is zero. Are its {_describe('both')} filler? {_advice('both')}")
    # RLDS leaves the last row's values undefined, but robot datasets put a real step there, which holds their only reward.
    if "islast" in marks and longest != limit and not np.delete(no_reward, edges[-1]).all():
        if "isfirst" in marks or no_reward[edges[-1]].all():
            raise ValueError(f"is_last: is each episode's last row filler, as in RLDS? {_advice('last')}")
    return "none"


def _describe(name: str) -> str:
    return "last action and first reward" if name == "both" else f"{name} action and reward"


def _may_have_filler(episode: Episode) -> bool:
    """Whether it is well formed, with as many observations as actions."""
    arrays = [*named_arrays(episode.observations).values(), episode.actions]
    if episode.rewards is not None:
        arrays.append(episode.rewards)
    if not all(isinstance(array, np.ndarray) and array.dtype.kind in "biuf" and array.ndim and array.size for array in arrays):
        return False
    return all(len(array) == len(episode) for array in arrays) and (episode.rewards is None or arrays[-1].size == len(episode))


def without_filler(episode: Episode, name: str) -> Episode:
    """The episode with one action and reward less, so that its last row gives only the final observation."""
    a, r = FILLERS[name]
    if not _may_have_filler(episode) or (a == r == -1 and episode.ending == "cut off" and not is_blank(episode.actions[-1:])):
        return episode
    kept = {0: slice(1, None), -1: slice(-1)}
    rewards = None if episode.rewards is None else episode.rewards[kept[r]]
    return replace(episode, actions=episode.actions[kept[a]], rewards=rewards)
