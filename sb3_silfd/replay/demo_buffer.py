"""The prioritized replay buffer of DQfD and DDPGfD: demonstrations that stay, and a ring of the agent's steps."""

import os
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from sb3_silfd.replay.pinned import PinnedStore, Rows, obs_columns
from sb3_silfd.replay.sum_tree import SumTree
from sb3_silfd.utils.jit import njit
from sb3_silfd.utils.observations import Observations

KIND = "demo_replay"


def transition_rows(
    obs: Observations, next_obs: Observations, actions: np.ndarray, rewards: np.ndarray, terminated: np.ndarray
) -> Rows:
    """A batch of steps as the columns of a ``DemoReplayBuffer``. A time limit is not ``terminated``."""
    steps = {"actions": actions, "rewards": rewards, "terminated": terminated}
    return obs_columns(obs) | obs_columns(next_obs, "next_obs") | steps


class Targets(NamedTuple):
    """
    For ``B`` steps, the parts of ``returns + discounts * value(next_observations)``: first 1-step, then n-step.

    :param returns: Discounted sums of rewards, shape (2, B)
    :param discounts: Gamma to the number of steps summed, or 0 where the episode terminated, shape (2, B)
    :param next_observations: 2 * B rows
    """

    returns: np.ndarray
    discounts: np.ndarray
    next_observations: Observations


class DemoReplayBuffer:
    """
    Draws steps in proportion to ``(priority + eps + demo_bonus * is_demo) ** alpha`` (Schaul et al., 2016).

    Rows ``0 .. n_demos - 1`` are the demonstrations. A row keeps the distance to the next step of its episode,
    so the steps of several envs can interleave, and n-step returns are summed only when asked for.

    :param template: No rows of ``transition_rows``, and of any other column, to give shapes and dtypes
    :param buffer_size: How many of the agent's steps are kept, over all envs. Demonstrations come on top.
    :param n_envs: Rows in each ``add``
    :param gamma: Discount factor
    :param n_steps: Horizon of the n-step return
    :param alpha: How much priorities matter; 0 draws uniformly
    :param eps: Added to every priority
    :param demo_bonus: Added to the priority of every demonstrated step
    :param seed: Seed for the draws
    """

    def __init__(
        self,
        template: Rows,
        buffer_size: int,
        n_envs: int = 1,
        *,
        gamma: float,
        n_steps: int,
        alpha: float,
        eps: float,
        demo_bonus: float,
        seed: int | None = None,
    ):
        self.n_envs, self.gamma, self.n_steps = n_envs, gamma, n_steps
        self.alpha, self.eps, self.demo_bonus = alpha, eps, demo_bonus
        self.rng = np.random.default_rng(seed)
        #: The priority of a step that has not been replayed yet: the largest so far
        self.max_priority = 1.0
        #: The largest magnitude that a running discounted sum of raw rewards has reached, in any episode so far
        self.largest_return = 0.0
        self._template = {**template, "to_next": np.zeros(0, np.int64)}
        # An env's previous step must still be there when its next arrives.
        self._adopt(PinnedStore(self._template, max(buffer_size, 2 * n_envs)), np.zeros(0))
        self.cut_episodes()

    def __len__(self) -> int:
        return len(self.store)

    def size(self) -> int:
        """Steps held, demonstrations included."""
        return len(self)

    @property
    def n_demos(self) -> int:
        """Demonstrated steps held."""
        return self.store.n_pinned

    @property
    def masses(self) -> np.ndarray:
        """For each row, the number that its chance of being drawn is proportional to."""
        return np.concatenate([self._demo_tree.priorities, self._agent_tree.priorities[: len(self) - self.n_demos]])

    def set_demos(self, episodes: Sequence[Rows]) -> None:
        """Replace the demonstrations by these, one block of rows for each episode. The agent's steps stay."""
        blocks = []
        for rows in episodes:
            rewards = rows["rewards"].tolist()
            running_returns = accumulate(rewards, lambda total, reward: total * self.gamma + reward, initial=0.0)
            self.largest_return = max(self.largest_return, *map(abs, running_returns))
            blocks.append({**rows, "to_next": np.arange(len(rewards)) < len(rewards) - 1})
        self._pin(blocks)

    def add(self, rows: Rows, dones: np.ndarray) -> None:
        """
        Store one step of each env.

        :param dones: Which episodes ended with this step, for whatever reason
        """
        assert len(dones) == len(rows["rewards"]) == self.n_envs
        indices = self.store.append({**rows, "to_next": np.zeros(self.n_envs, np.int64)})
        self._agent_tree.update(indices - self.n_demos, np.full(self.n_envs, (self.max_priority + self.eps) ** self.alpha))
        columns = self.store.columns
        largest = _link(columns["to_next"], columns["rewards"], indices, dones, self._tails, self._running_returns, self.gamma)
        self.largest_return = max(self.largest_return, largest)

    def cut_episodes(self) -> None:
        """Treat the unfinished episodes as cut off: the next steps added do not continue them."""
        # For each env, the row of its unfinished episode's latest step, or -1
        self._tails = np.full(self.n_envs, -1)
        self._running_returns = np.zeros(self.n_envs)

    def draw(self, batch_size: int, beta: float, demo_ratio: float | None = None) -> tuple[np.ndarray, np.ndarray]:
        """
        Choose a batch.

        :param beta: Exponent of the importance weights; 1 undoes the bias of prioritizing
        :param demo_ratio: The demonstrations' share of the batch, as if they had a buffer of their own.
            With None, or while either kind of step is missing, priorities decide.
        :return: The rows, and their weights ``P(row) ** -beta`` divided by the largest from the same buffer
        """
        demo_mass, agent_mass = self._demo_tree.total, self._agent_tree.total
        if demo_mass + agent_mass == 0:
            raise ValueError("Cannot draw from an empty replay buffer")
        if demo_mass == 0 or agent_mass == 0:
            demo_ratio = None
        share = demo_mass / (demo_mass + agent_mass) if demo_ratio is None else demo_ratio
        # Rounding at random keeps a share below one step a batch from vanishing.
        n_demo = min(int(share * batch_size + self.rng.random()), batch_size)
        rows, masses = [], []
        for tree, count, first in ((self._demo_tree, n_demo, 0), (self._agent_tree, batch_size - n_demo, self.n_demos)):
            if count:
                indices = tree.sample(count, self.rng)
                drawn = tree.priorities[indices]
                rows.append(indices + first)
                masses.append(drawn if demo_ratio is None else drawn / drawn.min())
        mass = np.concatenate(masses)
        return np.concatenate(rows), ((mass.min() / mass) ** beta).astype(np.float32)

    def targets(self, rows: np.ndarray, normalize_reward: Callable[[np.ndarray], np.ndarray]) -> Targets:
        """
        Sum the rewards from each row on. An n-step sum stops early at the last stored step of its episode.

        :param normalize_reward: Turns single raw rewards into those to be summed; it must keep 0 at 0
        """
        columns = self.store.columns
        raw_rewards, ends, discounts = _walk(
            columns["to_next"], columns["rewards"], columns["terminated"], rows, self.n_steps, self.gamma
        )
        rewards = normalize_reward(raw_rewards)
        returns = np.array([rewards[:, 0], rewards @ self.gamma ** np.arange(self.n_steps)], np.float32)
        return Targets(returns, discounts, self.store.get_obs(ends.ravel(), "next_obs"))

    def update_priorities(self, rows: np.ndarray, priorities: np.ndarray) -> None:
        """Set the priorities of ``rows``, before ``eps`` and ``demo_bonus``."""
        largest = float(priorities.max())
        if not np.isfinite(largest):
            raise ValueError("Training diverged: a TD error is not finite. Check the observations, rewards and learning rate.")
        self.max_priority = max(self.max_priority, largest)
        self._set_masses(rows, (priorities + (self.eps + self.demo_bonus * (rows < self.n_demos))) ** self.alpha)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the demonstrations, the agent's steps and the priorities, atomically and without pickle."""
        extras = {
            "masses": self.masses,
            "max_priority": np.array(self.max_priority),
            "largest_return": np.array(self.largest_return),
            "tails": self._tails,
            "running_returns": self._running_returns,
        }
        self.store.save(path, KIND, extras)

    def load(self, path: str | os.PathLike[str], truncate_last_traj: bool = True) -> None:
        """
        Replace the contents, and the size, by what ``save`` wrote. If that has no demonstrations, the present ones stay.

        :param truncate_last_traj: Whether the episodes that were unfinished then are cut off, or go on with the next ``add``
        """
        store, extras = PinnedStore.load(path, KIND, self._template)
        if not truncate_last_traj and len(extras["tails"]) != self.n_envs:
            raise ValueError(f"The episodes of {len(extras['tails'])} envs cannot go on in {self.n_envs}: truncate them.")
        if store.capacity < 2 * self.n_envs:
            raise ValueError(f"The replay buffer {path} holds {store.capacity} steps: too few for {self.n_envs} envs.")
        present = self.store
        self._adopt(store, extras["masses"])
        self.max_priority = float(extras["max_priority"])
        self.largest_return = max(self.largest_return, float(extras["largest_return"]))
        self._tails, self._running_returns = extras["tails"], extras["running_returns"]
        if truncate_last_traj:
            self.cut_episodes()
        if present.n_pinned and not store.n_pinned:
            self._pin([{name: column[: present.n_pinned] for name, column in present.columns.items()}])

    def _pin(self, blocks: Sequence[Rows]) -> None:
        old, store = self.store, PinnedStore(self._template, self.store.capacity, blocks)
        store.append({name: column[old.n_pinned : len(old)] for name, column in old.columns.items()})
        store.n_appended = old.n_appended
        self._tails[self._tails >= 0] += store.n_pinned - old.n_pinned
        demo_masses = np.full(store.n_pinned, (self.max_priority + self.eps + self.demo_bonus) ** self.alpha)
        self._adopt(store, np.concatenate([demo_masses, self.masses[old.n_pinned :]]))

    def _adopt(self, store: PinnedStore, masses: np.ndarray) -> None:
        self.store = store
        self._demo_tree, self._agent_tree = SumTree(store.n_pinned), SumTree(store.capacity)
        self._set_masses(np.arange(len(masses)), masses)

    def _set_masses(self, rows: np.ndarray, masses: np.ndarray) -> None:
        is_demo = rows < self.n_demos
        self._demo_tree.update(rows[is_demo], masses[is_demo])
        self._agent_tree.update(rows[~is_demo] - self.n_demos, masses[~is_demo])


@njit
def _link(
    to_next: np.ndarray,
    rewards: np.ndarray,
    new_rows: np.ndarray,
    dones: np.ndarray,
    tails: np.ndarray,
    running_returns: np.ndarray,
    gamma: float,
) -> float:
    """Join each env's new row to its episode, in place, and return the largest magnitude among the running returns."""
    largest = 0.0
    for env, row in enumerate(new_rows):
        if tails[env] >= 0:
            to_next[tails[env]] = row - tails[env]
        running_return = running_returns[env] * gamma + rewards[row]
        largest = max(largest, abs(running_return))
        tails[env], running_returns[env] = (-1, 0.0) if dones[env] else (row, running_return)
    return largest


@njit
def _walk(
    to_next: np.ndarray, rewards: np.ndarray, terminated: np.ndarray, rows: np.ndarray, n_steps: int, gamma: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """
    Follow each row's episode for up to ``n_steps``. The ring overwrites a step before its successor, so no link is stale.

    :return: The rewards met, padded with 0, shape (B, n_steps); the last row and the discount after it, each (2, B)
    """
    met = np.zeros((len(rows), n_steps), np.float32)
    ends = np.empty((2, len(rows)), np.int64)
    discounts = np.empty((2, len(rows)), np.float32)
    for k in range(len(rows)):
        row, discount = rows[k], gamma
        ends[0, k], discounts[0, k] = row, 0.0 if terminated[row] else discount
        met[k, 0] = rewards[row]
        for step in range(1, n_steps):
            if to_next[row] == 0:
                break
            row += to_next[row]
            discount *= gamma
            met[k, step] = rewards[row]
        ends[1, k], discounts[1, k] = row, 0.0 if terminated[row] else discount
    return met, ends, discounts
