"""Sampling indices in proportion to priorities that keep changing."""

import numpy as np

from sb3_silfd.utils.jit import njit

# Eight float64 children fill one cache line, so a descent misses the cache a third as often as in a binary tree.
FANOUT = 8


class SumTree:
    """
    Non-negative priorities for the indices ``0 .. size - 1``, with logarithmic updates and draws.

    Parents are summed afresh from their children, so rounding errors do not build up.

    :param size: Number of indices. All start at priority 0.
    """

    def __init__(self, size: int):
        self.size = size
        widths = [max(-(-size // FANOUT), 1) * FANOUT]
        while widths[-1] > FANOUT:
            widths.append(-(-widths[-1] // FANOUT**2) * FANOUT)
        # Levels lie one after another, leaves first and the root last.
        self._starts = np.cumsum([0, *widths])
        self._nodes = np.zeros(self._starts[-1] + 1)

    @property
    def total(self) -> float:
        """Sum of all priorities."""
        return float(self._nodes[-1])

    @property
    def priorities(self) -> np.ndarray:
        """Read-only view of all priorities."""
        view = self._nodes[: self.size]
        view.flags.writeable = False
        return view

    def update(self, indices: np.ndarray, priorities: np.ndarray) -> None:
        """Set the priorities of ``indices``, both of shape (n,). Where an index repeats, the last value holds."""
        _update(self._nodes, self._starts, self.size, *_checked(indices, priorities))

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Draw ``n`` indices, one from each of ``n`` equal slices of the total. Priority 0 is never drawn."""
        if self.total <= 0:
            raise ValueError("Cannot sample: every priority is 0")
        return _descend(self._nodes, self._starts, (np.arange(n) + rng.random(n)) * (self.total / n))

    def sample_with(self, other: SumTree, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw as from one tree in which ``other`` follows this one, and return the indices drawn from each."""
        return _descend_both(self._nodes, self._starts, other._nodes, other._starts, rng.random(n))

    def update_with(self, other: SumTree, border: int, indices: np.ndarray, priorities: np.ndarray) -> None:
        """``update`` as in one tree, whose indices from ``border`` on are those of ``other``."""
        trees = self._nodes, self._starts, self.size, other._nodes, other._starts, other.size
        _update_both(*trees, border, *_checked(indices, priorities))


def _checked(indices: np.ndarray, priorities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    indices, priorities = np.array(indices, np.int64), np.array(priorities, np.float64)
    if indices.ndim != 1 or indices.shape != priorities.shape:
        raise ValueError(f"Expected indices and priorities of one shape (n,), got {indices.shape} and {priorities.shape}")
    return indices, priorities


@njit
def _update(nodes: np.ndarray, starts: np.ndarray, size: int, indices: np.ndarray, priorities: np.ndarray) -> None:
    for k in range(len(indices)):
        if not 0 <= indices[k] < size:
            raise IndexError("Index outside the sum tree")
        if not 0 <= priorities[k] < np.inf:
            raise ValueError("Priorities must be finite and not negative")
    for k in range(len(indices)):
        nodes[indices[k]] = priorities[k]
    # Level by level: the loads of one level do not wait for each other.
    for level in range(len(starts) - 1):
        previous = -1
        for k in range(len(indices)):
            parent = indices[k] // FANOUT
            indices[k] = parent
            if parent != previous:
                first = starts[level] + parent * FANOUT
                total = 0.0
                for child in range(FANOUT):
                    total += nodes[first + child]
                nodes[starts[level + 1] + parent] = total
                previous = parent


@njit
def _descend(nodes: np.ndarray, starts: np.ndarray, masses: np.ndarray) -> np.ndarray:
    n = len(masses)
    indices, children = np.zeros(n, np.int64), np.empty((FANOUT, n))
    for level in range(len(starts) - 2, -1, -1):
        # Loading first lets the cache misses overlap, and the choice then vectorises over the draws.
        for k in range(n):
            first = np.uint64(starts[level] + indices[k] * FANOUT)
            for child in range(FANOUT):
                children[child, k] = nodes[first + np.uint64(child)]
        for k in range(n):
            # The last child that has mass and starts at or below the target: rounding cannot lead to an empty one.
            chosen, skipped, before = 0, 0.0, 0.0
            for child in range(FANOUT):
                reached = (children[child, k] > 0) & (before <= masses[k])
                chosen = child if reached else chosen
                skipped = before if reached else skipped
                before += children[child, k]
            indices[k] = indices[k] * FANOUT + chosen
            masses[k] -= skipped
    return indices


@njit
def _update_both(
    nodes: np.ndarray,
    starts: np.ndarray,
    size: int,
    other_nodes: np.ndarray,
    other_starts: np.ndarray,
    other_size: int,
    border: int,
    indices: np.ndarray,
    priorities: np.ndarray,
) -> None:
    other_indices, other_priorities, n, n_other = np.empty_like(indices), np.empty_like(priorities), 0, 0
    for k in range(len(indices)):
        if indices[k] < border:
            indices[n], priorities[n], n = indices[k], priorities[k], n + 1
        else:
            other_indices[n_other], other_priorities[n_other], n_other = indices[k] - border, priorities[k], n_other + 1
    _update(nodes, starts, size, indices[:n], priorities[:n])
    _update(other_nodes, other_starts, other_size, other_indices[:n_other], other_priorities[:n_other])


@njit
def _descend_both(
    nodes: np.ndarray, starts: np.ndarray, other_nodes: np.ndarray, other_starts: np.ndarray, fractions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    border, rest, n = nodes[-1], other_nodes[-1], 0
    if border + rest <= 0:
        raise ValueError("Cannot sample: every priority is 0")
    masses = np.empty_like(fractions)
    for k in range(len(masses)):
        masses[k] = (k + fractions[k]) * ((border + rest) / len(masses))
        if masses[k] < border or rest == 0:
            n += 1
        else:
            masses[k] -= border
    return _descend(nodes, starts, masses[:n]), _descend(other_nodes, other_starts, masses[n:])
