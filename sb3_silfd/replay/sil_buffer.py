"""The buffer of Self-Imitation Learning: whole episodes, drawn in proportion to their steps' clipped advantages."""

import os
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_silfd.data.episode import Episode
from sb3_silfd.replay.demos import FittedDemos
from sb3_silfd.replay.store import PinnedStore, obs_columns
from sb3_silfd.replay.sum_tree import SumTree
from sb3_silfd.utils.jit import njit
from sb3_silfd.utils.observations import Observations

# An episode takes a row for each step, and one more for its last observation.
STEP, TERMINATED, TRUNCATED = 0, 1, 2
#: Rows given to the critic at a time
CHUNK = 2048


class Critic(NamedTuple):
    """
    The learner's present view of stored data.

    :param values: From observations in stored form to values, shape (B,)
    :param rewards: From raw rewards to the units of those values
    """

    values: Callable[[Observations], np.ndarray]
    rewards: Callable[[np.ndarray], np.ndarray]
    gamma: float


class SILSamples(NamedTuple):
    """Steps as they were stored. ``returns`` are in the critic's units, as of the rows' last refresh."""

    observations: Observations
    actions: np.ndarray
    action_masks: np.ndarray | None
    returns: np.ndarray


class SILBuffer:
    """
    Pinned demonstrations and a ring of the agent's episodes, under one rule: a step's priority is ``max(R - V(s), 0)``.

    Both ``R`` and ``V`` move as the agent learns: the return of an episode that was cut short is completed by the
    critic, and reward normalisation drifts. ``refresh`` therefore sweeps the buffer, a bounded piece at a time.

    :param buffer_size: Rows for the agent's episodes
    :param empty_obs: No observations, in the shapes and dtypes to store
    :param n_masks: Length of an action mask, or 0 to keep none
    """

    def __init__(
        self,
        buffer_size: int,
        empty_obs: Observations,
        action_space: spaces.Space,
        n_masks: int = 0,
        demos: FittedDemos | None = None,
    ):
        action_dtype = np.float32 if isinstance(action_space, spaces.Box) else action_space.dtype
        self._template = {
            **obs_columns(empty_obs),
            "action": np.zeros((0, *(action_space.shape or ())), action_dtype),
            "kind": np.zeros(0, np.int8),
            **{name: np.zeros(0, np.float32) for name in ("reward", "return", "score")},
            **({"mask": np.zeros((0, n_masks), bool)} if n_masks else {}),
        }
        #: Only episodes whose undiscounted raw return is above this have any priority
        self.min_score = -np.inf
        pinned = [] if demos is None else list(map(self._rows, demos.episodes, demos.source.scores))
        returns = np.zeros(0) if demos is None else np.asarray(demos.source.returns)
        self._adopt(PinnedStore(self._template, buffer_size, pinned), returns)

    def _adopt(self, store: PinnedStore, demo_returns: np.ndarray) -> None:
        self.store = store
        self.tree = SumTree(store.n_pinned + store.capacity)
        self.demo_returns = demo_returns
        #: The row of each demonstration's last observation
        self.demo_ends = store.columns["kind"][: store.n_pinned].nonzero()[0]
        self.demo_scores = store.columns["score"][self.demo_ends]
        self._best_demo = float(self.demo_scores.max(initial=-np.inf))
        # Where the two backward sweeps stand, and how many of the agent's rows have had a refresh.
        self._demo_cursor: int | None = None
        self._ring_cursor = self._n_refreshed = 0
        # The agent's episodes that no later one has matched, as (serial number of the last row, score).
        self._records: deque[tuple[int, float]] = deque()
        serials = np.arange(self._oldest, store.n_appended)
        for serial in serials[store.columns["kind"][store.ring_rows(serials)] != STEP]:
            self._note_record(serial, store.columns["score"][store.ring_rows(serial)])

    def __len__(self) -> int:
        return len(self.store)

    @property
    def best_score(self) -> float:
        """The highest return among the episodes held."""
        return max(self._best_demo, self._records[0][1] if self._records else -np.inf)

    @property
    def _oldest(self) -> int:
        return max(self.store.n_appended - self.store.capacity, 0)

    def add(self, episode: Episode, score: float) -> None:
        """
        Store an episode of the agent's. It can be drawn after the next ``refresh``.

        :param episode: In stored form, with T+1 observations. It may be the tail of a longer one.
        :param score: The whole episode's undiscounted raw return
        """
        rows = self.store.append(self._rows(episode, score))
        if self.tree.priorities[rows].any():
            self.tree.update(rows, np.zeros(len(rows)))
        self._note_record(self.store.n_appended - 1, score)

    def refresh(self, critic: Critic, n_rows: int) -> None:
        """
        Recompute returns and priorities: of all rows that have had none yet, and of the next ``n_rows`` in turn among
        the demonstrations and among the agent's. Sweeps run backwards, since a return follows from the next one.
        """
        store = self.store
        if self._demo_cursor is None:
            self._demo_cursor = 0
            self._refresh(critic, np.arange(store.n_pinned), 0)
        else:
            stop = self._demo_cursor or store.n_pinned
            self._demo_cursor = max(stop - n_rows, 0)
            self._refresh(critic, np.arange(self._demo_cursor, stop), stop)

        first_new = max(self._n_refreshed, self._oldest)
        stop = self._ring_cursor if self._ring_cursor > self._oldest else first_new
        self._ring_cursor = max(stop - n_rows, self._oldest)
        self._refresh(critic, store.ring_rows(np.arange(self._ring_cursor, stop)), int(store.ring_rows(np.array(stop))))
        self._refresh(critic, store.ring_rows(np.arange(first_new, store.n_appended)), 0)
        self._n_refreshed = store.n_appended

    def _refresh(self, critic: Critic, rows: np.ndarray, next_row: int) -> None:
        """Refresh ``rows``, which are in time order. If they stop in mid-episode, it goes on at ``next_row``."""
        columns = self.store.columns
        next_return = float(columns["return"][next_row])
        for stop in range(len(rows), 0, -CHUNK):
            chunk = rows[max(stop - CHUNK, 0) : stop]
            kinds = columns["kind"][chunk]
            wanted = (kinds == STEP) & self.is_replayed(chunk)
            needs_value = wanted | (kinds == TRUNCATED)
            values = np.zeros(len(chunk), np.float32)
            if needs_value.any():
                values[needs_value] = critic.values(self.store.get_obs(chunk[needs_value]))
            returns = _discount(critic.rewards(columns["reward"][chunk]), kinds, values, float(critic.gamma), next_return)
            columns["return"][chunk] = returns
            self.tree.update(chunk, np.maximum(returns - values, 0) * wanted)
            next_return = float(returns[0])

    def is_replayed(self, rows: np.ndarray) -> np.ndarray:
        """Whether the episodes of ``rows`` are above ``min_score``."""
        return self.store.columns["score"][rows] > self.min_score

    def demo_steps(self, min_score: float = -np.inf) -> np.ndarray:
        """The rows of all steps in the demonstrations above ``min_score``."""
        columns, n_pinned = self.store.columns, self.store.n_pinned
        return ((columns["kind"][:n_pinned] == STEP) & (columns["score"][:n_pinned] > min_score)).nonzero()[0]

    def largest_demo_return(self, gamma: float) -> float:
        """The largest size of any discounted raw return in the demonstrations, with nothing added for truncation."""
        rewards, kinds = (self.store.columns[name][: self.store.n_pinned] for name in ("reward", "kind"))
        return float(np.abs(_discount(rewards, kinds, np.zeros_like(rewards), float(gamma), 0.0)).max(initial=0))

    def demo_numbers(self, rows: np.ndarray) -> np.ndarray:
        """Which demonstration each row is from. The agent's rows get the number of demonstrations."""
        return self.demo_ends.searchsorted(rows)

    def sample(self, batch_size: int, rng: np.random.Generator) -> np.ndarray:
        """Draw rows in proportion to their priorities, of which one at least must be positive."""
        return self.tree.sample(batch_size, rng)

    def get(self, rows: np.ndarray) -> SILSamples:
        columns = self.store.columns
        masks = columns["mask"].take(rows, axis=0) if "mask" in columns else None
        return SILSamples(self.store.get_obs(rows), columns["action"].take(rows, axis=0), masks, columns["return"].take(rows))

    def update_priorities(self, rows: np.ndarray, advantages: np.ndarray) -> None:
        """Take the advantages, not yet clipped, that an update has just computed."""
        self.tree.update(rows, np.maximum(advantages, 0))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the episodes. Priorities are not kept: the first ``refresh`` after ``load`` computes them all."""
        self.store.save(path, "sil", {"demo_returns": self.demo_returns})

    def load(self, path: str | os.PathLike[str]) -> None:
        """Replace the content, and the size, by what ``save`` wrote."""
        store, extras = PinnedStore.load(path, "sil", self._template)
        self._adopt(store, extras["demo_returns"])

    def _rows(self, episode: Episode, score: float) -> dict[str, np.ndarray]:
        n_steps = len(episode)
        rows = {
            name: np.zeros((n_steps + 1, *column.shape[1:]), column.dtype)
            for name, column in self._template.items()
            if not name.startswith("obs")
        }
        rows["action"][:-1] = episode.actions
        rows["reward"][:-1] = episode.rewards
        rows["score"][:] = score
        rows["kind"][-1] = TERMINATED if episode.terminated else TRUNCATED
        if "mask" in rows:
            rows["mask"][:-1] = True if episode.action_masks is None else episode.action_masks
        return rows | obs_columns(episode.observations)

    def _note_record(self, serial: int, score: float) -> None:
        records = self._records
        while records and records[-1][1] <= score:
            records.pop()
        records.append((serial, float(score)))
        while records[0][0] < self._oldest:
            records.popleft()


@njit
def _discount(rewards: np.ndarray, kinds: np.ndarray, values: np.ndarray, gamma: float, next_return: float) -> np.ndarray:
    returns = np.empty(len(rewards), np.float32)
    running = next_return
    for row in range(len(rewards) - 1, -1, -1):
        if kinds[row] == STEP:
            running = rewards[row] + gamma * running
        else:
            running = values[row] if kinds[row] == TRUNCATED else 0.0
        returns[row] = running
    return returns
