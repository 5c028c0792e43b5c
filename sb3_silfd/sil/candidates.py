"""The sets of demonstrations that may be worth cloning."""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_silfd.replay.demos import DemoStore
from sb3_silfd.sil.features import luck_of_starts
from sb3_silfd.sil.groups import behaviour_groups

#: A clone with a lead takes the action that was recorded this many steps later
LEAD = 4
#: It is tried where actions that far apart have at least this correlation
MIN_CORRELATION = 0.7
#: Sets with this share of their episodes in common count as one
SAME = 0.8
#: A group whose mean return is this many standard errors below another's is not tried
CLEARLY = 4.0


class Candidate(NamedTuple):
    """
    :param name: What the log calls it
    :param chosen: A flag for each demonstration
    :param lead: See ``LEAD``
    """

    name: str
    chosen: np.ndarray
    lead: int = 0

    def is_part_of(self, other: Candidate | None) -> bool:
        """Whether ``other`` has all of these demonstrations, and more."""
        return other is not None and bool(other.chosen[self.chosen].all() and other.chosen.sum() > self.chosen.sum())


def best_demos(demos: DemoStore, rng: np.random.Generator) -> np.ndarray:
    """Flags for the demonstrations whose returns, allowing for their starts, are over halfway from the mean to the best."""
    return _best(_skill(demos, rng))


def _best(skill: np.ndarray) -> np.ndarray:
    known = np.isfinite(skill)
    return skill >= min((skill[known].mean() + skill[known].max()) / 2, skill[known].max()) if known.any() else known


def candidates(
    demos: DemoStore, action_space: spaces.Space, rng: np.random.Generator, by_returns: bool = True
) -> list[Candidate]:
    """
    All demonstrations, the best ones, and groups that behave alike; trusted ones aside. The likeliest to be good come first.

    Where actions change slowly, as a person's do, a clone can fit them by repeating what its state already shows, and
    then stalls. So the first set is also tried with a lead.

    :param by_returns: Whether the returns may be used
    """
    skill, pool = _skill(demos, rng) if by_returns else np.full(len(demos.info), -np.inf), ~demos.info["trusted"]
    numbers = np.flatnonzero(pool)
    labels = np.full(len(pool), -1)
    labels[numbers] = behaviour_groups(demos, numbers, action_space, rng)
    groups = sorted((labels == label for label in np.unique(labels[numbers])), key=lambda group: -_mean(skill[group]))
    plausible = [group for group in groups if not _is_clearly_below(skill[group], skill[groups[0]])]
    found = [Candidate("all", pool), *(Candidate(f"group {n + 1}", group) for n, group in enumerate(plausible))]
    if len(plausible) < len(groups):
        found.append(found.pop(0))
    found.append(Candidate("best", _best(skill)))

    distinct: list[Candidate] = []
    for new in found:
        if new.chosen.any() and all(
            np.sum(new.chosen & old.chosen) < SAME * np.sum(new.chosen | old.chosen) for old in distinct
        ):
            distinct.append(new)
    if distinct and isinstance(action_space, spaces.Box) and _changes_slowly(demos, demos.steps_of(distinct[0].chosen)):
        distinct.insert(1, Candidate(f"{distinct[0].name}, with a lead", distinct[0].chosen, LEAD))
    return distinct


def _skill(demos: DemoStore, rng: np.random.Generator) -> np.ndarray:
    """Each demonstration's score less the luck of its start; minus infinity if it has none, or is trusted."""
    skill = np.where(demos.info["trusted"], -np.inf, demos.info["score"])
    if (known := np.isfinite(skill)).any():
        skill[known] -= luck_of_starts(demos.obs(demos.starts[known]), skill[known], rng)
    return skill


def _mean(skill: np.ndarray) -> float:
    return float(skill[np.isfinite(skill)].mean()) if np.isfinite(skill).any() else -np.inf


def _is_clearly_below(first: np.ndarray, second: np.ndarray) -> bool:
    first, second = first[np.isfinite(first)], second[np.isfinite(second)]
    if min(len(first), len(second)) < 2:
        return False
    return bool(second.mean() - first.mean() > CLEARLY * np.sqrt(sum(x.var(ddof=1) / len(x) for x in (first, second))))


def _changes_slowly(demos: DemoStore, rows: np.ndarray) -> bool:
    rows = rows[:: len(rows) // 10_000 + 1]
    later = demos.follow(rows, LEAD + 1)
    rows, later = rows[later[:, -1] != later[:, -2]], later[later[:, -1] != later[:, -2], -2]
    if len(rows) < 2:
        return False
    now, then = demos.take("action", rows), demos.take("action", later)
    return bool(np.square(now - then).mean(axis=0).sum() < 2 * (1 - MIN_CORRELATION) * now.var(axis=0).sum())
