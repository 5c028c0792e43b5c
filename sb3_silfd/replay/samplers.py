"""Ways to draw steps from an ``EpisodeStore``, and to mix the draws from several."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Protocol

import numpy as np

from sb3_silfd.replay.demos import DemoStore
from sb3_silfd.replay.store import STEP, EpisodeStore, NewRows
from sb3_silfd.replay.sum_tree import SumTree


class Sampler(Protocol):
    """Draws rows of a store, and keeps up with what is appended to it."""

    @property
    def total(self) -> float:
        """Above 0 if there is anything to draw."""

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Draw the rows of ``n`` steps, with replacement."""


class Uniform:
    """Draws each step of ``store`` with the same chance."""

    def __init__(self, store: EpisodeStore):
        self.store = store

    @property
    def total(self) -> float:
        return max(len(self.store) - 1, 0)

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        if not self.total:
            raise ValueError("Cannot sample: the store holds no step")
        kinds, n_rows = self.store.columns["kind"], len(self.store)
        rows = rng.integers(n_rows, size=n)
        while len(again := (kinds[rows] != STEP).nonzero()[0]):
            rows[again] = rng.integers(n_rows, size=len(again))
        return rows


class Prioritized:
    """
    Draws rows of ``store`` in proportion to their priorities. A row has priority 0 from being appended until it is given one.

    Priorities of 0 and 1 give uniform draws from chosen steps.
    """

    def __init__(self, store: EpisodeStore):
        self.store = store
        self._tree = SumTree(store.capacity or 0)
        self._new_rows = NewRows(store)

    @property
    def tree(self) -> SumTree:
        """The priorities, brought up to date with the store."""
        if self._new_rows:
            rows, n_rows, old = self._new_rows(), len(self.store), self._tree
            n_kept = n_rows - len(rows)
            if n_rows > old.size or (n_kept == 0 and old.total):
                self._tree = SumTree(self.store.capacity or 2 * n_rows)
                self._tree.update(np.arange(n_kept), old.priorities[:n_kept])
            elif old.priorities[rows].any():
                old.update(rows, np.zeros(len(rows)))
        return self._tree

    @property
    def total(self) -> float:
        return self.tree.total

    @property
    def priorities(self) -> np.ndarray:
        """Read-only, for each row in use."""
        return self.tree.priorities[: len(self.store)]

    def update(self, rows: np.ndarray, priorities: np.ndarray) -> None:
        """Set the priorities of ``rows``."""
        self.tree.update(rows, priorities)

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.tree.sample(n, rng)


class DemoSampler:
    """
    Draws demonstrated steps to imitate, uniformly, except that trusted ones make up at least half of a batch.

    :param best_fraction: Draw from this share of the other demonstrations only: see ``best_of``
    """

    def __init__(self, demos: DemoStore, best_fraction: float = 1.0):
        self.demos, self.best_fraction = demos, best_fraction
        self._new_rows = NewRows(demos)

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        if self._new_rows:
            self._new_rows()
            is_trusted = self.demos.info["trusted"]
            chosen = ~is_trusted
            chosen[~is_trusted] = best_of(self.demos.info["score"][~is_trusted], self.best_fraction)
            self._steps = self.demos.steps_of(is_trusted), self.demos.steps_of(chosen)
        trusted, others = self._steps
        n_trusted = math.ceil(n * max(len(trusted) / (len(trusted) + len(others)), 0.5)) if len(trusted) else 0
        return np.concatenate([rng.choice(trusted, n_trusted), rng.choice(others, n - n_trusted)])


def best_of(scores: np.ndarray, fraction: float) -> np.ndarray:
    """Flags for the best ``fraction`` of ``scores``. Ties at the cut are all kept, unless they are the lowest of several."""
    n_kept = math.ceil(round(fraction * len(scores), 6))
    if n_kept >= len(scores) or scores.min() == scores.max():
        return np.ones(len(scores), bool)
    return (scores >= np.sort(scores)[-max(n_kept, 1)]) & (scores > scores.min())


def mixture(samplers: Sequence[Sampler], shares: Sequence[float], n: int, rng: np.random.Generator) -> list[np.ndarray]:
    """
    Draw ``n`` steps in all, and return each sampler's rows.

    :param shares: In any unit. The share of a sampler with nothing to draw goes to the others.
    """
    able = [sampler.total > 0 for sampler in samplers]
    if not any(able):
        raise ValueError("Cannot draw from an empty replay buffer")
    weights = [share * is_able for share, is_able in zip(shares, able, strict=True)]
    bounds = list(accumulate(weights if any(weights) else able))
    # Rounding at random keeps a share below one step a batch from vanishing.
    offset = rng.random()
    stops = [min(int(bound / bounds[-1] * n + offset), n) for bound in bounds]
    return [
        sampler.sample(stop - start, rng) if stop > start else np.zeros(0, np.int64)
        for sampler, start, stop in zip(samplers, [0, *stops], stops, strict=False)
    ]


def by_priority(first: Prioritized, second: Prioritized, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw ``n`` steps as if the two samplers were one, and return each sampler's rows."""
    return first.tree.sample_with(second.tree, n, rng)


def update_joined(first: Prioritized, second: Prioritized, rows: np.ndarray, priorities: np.ndarray) -> None:
    """Set the priorities of rows that are numbered as in ``JoinedStores``."""
    first.tree.update_with(second.tree, len(first.store), rows, priorities)
