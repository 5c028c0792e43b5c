"""The buffer of Self-Imitation Learning: whole episodes, drawn in proportion to their steps' clipped advantages."""

import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sb3_silfd.data.episode import Episode
from sb3_silfd.replay.demos import DemoStore, episode_rows
from sb3_silfd.replay.files import open_buffer, save_buffer
from sb3_silfd.replay.samplers import Prioritized, by_priority, update_joined
from sb3_silfd.replay.store import STEP, TRUNCATED, EpisodeStore, JoinedStores, NewRows
from sb3_silfd.replay.version_1 import SILFile
from sb3_silfd.replay.views import discounted_returns, extents
from sb3_silfd.utils.observations import Observations

#: Rows given to the critic at a time
CHUNK = 2048


class Critic(NamedTuple):
    """
    The learner's present view of stored data.

    :param values: From one of the stores, and rows of it, to their values, shape (B,)
    :param rewards: From raw rewards to the units of those values
    """

    values: Callable[[EpisodeStore, np.ndarray], np.ndarray]
    rewards: Callable[[np.ndarray], np.ndarray]
    gamma: float


class SILSamples(NamedTuple):
    """Steps as they were stored. ``returns`` are in the critic's units, as of the rows' last refresh."""

    observations: Observations
    actions: np.ndarray
    action_masks: np.ndarray | None
    returns: np.ndarray


class _Sweep(Prioritized):
    """A store's priorities, and how far the backward sweep that refreshes them has come."""

    def __init__(self, store: EpisodeStore):
        super().__init__(store)
        store.add_column("return", np.zeros(0, np.float32))
        self._unrefreshed = NewRows(store)
        self._cursor = 0

    def pieces(self, n_rows: int) -> list[tuple[np.ndarray, int]]:
        """The next ``n_rows`` in turn, and all new rows: each in time order, with the row in which its episode goes on."""
        store, new = self.store, self._unrefreshed()
        first_new = store.n_appended - len(new)
        stop = self._cursor if store.oldest < self._cursor <= first_new else first_new
        self._cursor = max(stop - n_rows, store.oldest)
        return [(store.rows_between(self._cursor, stop), stop % max(len(store), 1)), (new, 0)]


class SILBuffer(JoinedStores):
    """
    Demonstrations and a ring of the agent's episodes, under one rule: a step's priority is ``max(R - V(s), 0)``.

    Both ``R`` and ``V`` move as the agent learns: the return of an episode that was cut short is completed by the
    critic, and reward normalisation drifts. ``refresh`` therefore sweeps the buffer, a bounded piece at a time.

    :param buffer_size: Rows for the agent's episodes
    :param demos: Gives the columns, even if it is empty. What is added to it can be drawn after the next ``refresh``.
    """

    demos: DemoStore

    def __init__(self, buffer_size: int, demos: DemoStore):
        super().__init__(demos, EpisodeStore({**demos.template, "score": np.zeros(0, np.float32)}, buffer_size))
        #: Only episodes whose undiscounted raw return is above this have any priority
        self.min_score = -np.inf
        #: A flag for each demonstration that may have any; with None, all that have rewards may
        self.chosen: np.ndarray | None = None
        self._follow_stores()

    def _follow_stores(self) -> None:
        self.samplers = _Sweep(self.demos), _Sweep(self.agent)

    @property
    def demo_returns(self) -> np.ndarray:
        """Each demonstration's return; NaN without rewards."""
        return self.demos.info["total_reward"].copy()

    @property
    def demo_scores(self) -> np.ndarray:
        """Each demonstration's score, rounded as the agent's are; minus infinity without rewards."""
        return self.demos.info["score"].astype(np.float32)

    def episode_scores(self) -> np.ndarray:
        """The scores of the agent's episodes and of the demonstrations; minus infinity for those not chosen."""
        in_use = slice(len(self.agent))
        own = self.agent.columns["score"][in_use][self.agent.columns["kind"][in_use] != STEP]
        return np.append(self._scores(self.demos, self.demos.ends), own)

    @property
    def total_priority(self) -> float:
        """The sum over all rows."""
        return self.samplers[0].total + self.samplers[1].total

    def add(self, episode: Episode, score: float) -> None:
        """
        Store an episode of the agent's. It can be drawn after the next ``refresh``.

        :param episode: In stored form, with T+1 observations. It may be the tail of a longer one.
        :param score: The whole episode's undiscounted raw return
        """
        rows = self.agent.add_episode(episode_rows(episode, self.agent.template), episode.terminated)
        self.agent.columns["score"][rows] = score

    def retire_oldest(self) -> None:
        """Once the ring is full, stop replaying its oldest episode, whose beginning may be gone."""
        agent = self.agent
        if len(agent) == agent.capacity:
            oldest = agent.rows_between(agent.oldest, agent.oldest + 1)
            n_steps = int(extents(self, self.join(oldest[:0], oldest)).n_left[0])
            agent.columns["score"][agent.rows_between(agent.oldest, agent.oldest + n_steps + 1)] = -np.inf

    def refresh(self, critic: Critic, n_rows: int) -> None:
        """
        Recompute returns and priorities: of all rows that have had none yet, and of the next ``n_rows`` in turn among
        the demonstrations and among the agent's. Sweeps run backwards, since a return follows from the next one.
        """
        for sweep in self.samplers:
            for rows, next_row in sweep.pieces(n_rows):
                if len(rows):
                    self._refresh(sweep, critic, rows, float(sweep.store.columns["return"][next_row]))

    def _refresh(self, sweep: _Sweep, critic: Critic, rows: np.ndarray, next_return: float) -> None:
        store = sweep.store
        for stop in range(len(rows), 0, -CHUNK):
            chunk = rows[max(stop - CHUNK, 0) : stop]
            kinds = store.take("kind", chunk)
            wanted = (kinds == STEP) & (self._scores(store, chunk) > self.min_score)
            needs_value = wanted | (kinds == TRUNCATED)
            values = np.zeros(len(chunk), np.float32)
            if needs_value.any():
                values[needs_value] = critic.values(store, chunk[needs_value])
            rewards = critic.rewards(store.take("reward", chunk))
            returns = discounted_returns(rewards, kinds, values, float(critic.gamma), next_return)
            store.columns["return"][chunk] = returns
            sweep.update(chunk, np.where(wanted, np.maximum(returns - values, 0), 0))
            next_return = float(returns[0])

    def _scores(self, store: EpisodeStore, rows: np.ndarray) -> np.ndarray:
        if store is self.demos:
            numbers = self.demos.numbers(rows)
            scores = self.demos.info["score"][numbers].astype(np.float32)
            return scores if self.chosen is None else np.where(self.chosen[numbers], scores, np.float32(-np.inf))
        return store.take("score", rows)

    def is_replayed(self, rows: np.ndarray) -> np.ndarray:
        """Whether the episodes of ``rows`` are above ``min_score``."""
        return self.gather(self._scores, rows) > self.min_score

    def demo_targets(self, critic: Critic) -> np.ndarray:
        """The return from each row of the demonstrations, completed by the critic; NaN without rewards."""
        rewards, kinds = (self.demos.columns[name][: len(self.demos)] for name in ("reward", "kind"))
        values, ends = np.zeros_like(rewards), np.flatnonzero(kinds == TRUNCATED)
        for start in range(0, len(ends), CHUNK):
            values[ends[start : start + CHUNK]] = critic.values(self.demos, ends[start : start + CHUNK])
        return discounted_returns(critic.rewards(rewards), kinds, values, float(critic.gamma), 0.0)

    def largest_demo_return(self, gamma: float) -> float:
        """The largest size of any discounted raw return in the demonstrations, with nothing added for truncation."""
        rewards, kinds = (self.demos.columns[name][: len(self.demos)] for name in ("reward", "kind"))
        returns = discounted_returns(rewards, kinds, np.zeros_like(rewards), float(gamma), 0.0)
        return float(np.nanmax(np.abs(returns), initial=0))

    def sample(self, batch_size: int, rng: np.random.Generator) -> np.ndarray:
        """Draw rows in proportion to their priorities, of which one at least must be positive."""
        return self.join(*by_priority(*self.samplers, batch_size, rng))

    def get(self, rows: np.ndarray) -> SILSamples:
        masks = self.take("mask", rows) if "mask" in self.agent.columns else None
        return SILSamples(self.obs(rows), self.take("action", rows), masks, self.take("return", rows))

    def update_priorities(self, rows: np.ndarray, advantages: np.ndarray) -> None:
        """Take the advantages, not yet clipped, that an update has just computed."""
        update_joined(*self.samplers, rows, np.maximum(advantages, 0))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the episodes. Priorities are not kept: the first ``refresh`` after ``load`` computes them all."""
        # The returns let `np.load` alone show which demonstrations a run used.
        save_buffer(path, "sil", self.demos, self.agent, {"demo_returns": self.demos.info["total_reward"]})

    def load(self, path: str | os.PathLike[str]) -> None:
        """Replace the agent's episodes, and the size, by what ``save`` wrote, and merge its demonstrations with these."""
        with open_buffer(path, "sil", SILFile) as file:
            agent = file.agent(self.agent.template)
            self.demos.merge(file.demos(self.demos.template))
        self.agent = agent
        self._follow_stores()
