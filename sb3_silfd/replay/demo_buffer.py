"""The prioritized replay buffer of the off-policy algorithms: demonstrations that stay, and a ring of the agent's steps."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sb3_silfd.replay.demos import DemoStore
from sb3_silfd.replay.files import open_buffer, save_buffer
from sb3_silfd.replay.samplers import Prioritized, mixture, update_joined
from sb3_silfd.replay.store import ROWS_PER_ENV, STEP, EpisodeStore, JoinedStores, NewRows, Rows
from sb3_silfd.replay.version_1 import TransitionFile
from sb3_silfd.replay.views import transitions
from sb3_silfd.utils.jit import njit
from sb3_silfd.utils.observations import Observations

KIND = "demo_replay"


class Targets(NamedTuple):
    """
    For ``B`` steps, the parts of ``returns + discounts * value(next_observations)``, for each of ``H`` horizons.

    :param returns: Discounted sums of rewards, shape (H, B)
    :param discounts: Gamma to the number of steps summed, or 0 where the episode terminated, shape (H, B)
    :param next_observations: H * B rows
    """

    returns: np.ndarray
    discounts: np.ndarray
    next_observations: Observations


class DemoReplayBuffer(JoinedStores):
    """
    Draws steps in proportion to ``(priority + eps + demo_bonus * is_demo) ** alpha`` (Schaul et al., 2016).

    :param demos: Gives the columns, even if it is empty. Call ``follow_demos`` after changing it.
    :param buffer_size: Rows for the agent's episodes, over all envs: one a step, and one more an episode
    :param n_envs: Steps in each ``add``
    :param gamma: Discount factor
    :param alpha: How much priorities matter; 0 draws uniformly
    :param eps: Added to every priority
    :param demo_bonus: Added to the priority of every demonstrated step
    :param seed: Seed for the draws
    """

    demos: DemoStore

    def __init__(
        self,
        demos: DemoStore,
        buffer_size: int,
        n_envs: int = 1,
        *,
        gamma: float,
        alpha: float = 0.0,
        eps: float = 0.0,
        demo_bonus: float = 0.0,
        seed: int | None = None,
    ):
        super().__init__(demos, EpisodeStore(demos.template, max(buffer_size, ROWS_PER_ENV * n_envs)))
        self.n_envs, self.gamma = n_envs, gamma
        self.alpha, self.eps, self.demo_bonus = alpha, eps, demo_bonus
        self.rng = np.random.default_rng(seed)
        #: The priority of a step that has not been replayed yet: the largest so far
        self.max_priority = 1.0
        #: The largest magnitude that a running discounted sum of raw rewards has reached, in any episode so far
        self.largest_return = 0.0
        self.samplers = Prioritized(self.demos), Prioritized(self.agent)
        self._new_demo_rows = NewRows(demos)
        self.cut_episodes()
        self.follow_demos()

    def size(self) -> int:
        """Steps held, demonstrations included."""
        return len(self.steps())

    @property
    def n_demos(self) -> int:
        """Demonstrated steps held."""
        return len(self.demos) - len(self.demos.info)

    @property
    def masses(self) -> np.ndarray:
        """For each row, the number that its chance of being drawn is proportional to."""
        return np.concatenate([sampler.priorities for sampler in self.samplers])

    def follow_demos(self) -> None:
        """Let the demonstrations that are new in the store be drawn, at the largest priority so far."""
        rows = self._new_demo_rows()
        is_step = self.demos.take("kind", rows) == STEP
        self.samplers[0].update(rows, is_step * (self.max_priority + self.eps + self.demo_bonus) ** self.alpha)
        self._note_returns(self.demos.take("reward", rows)[:, None], ~is_step[:, None], np.zeros(1))

    def add(self, obs: Observations, steps: Rows, next_obs: Observations, terminated: np.ndarray, dones: np.ndarray) -> None:
        """Store one step of each env. See ``EpisodeStore.add_steps``."""
        assert len(dones) == self.n_envs
        rows = self.agent.add_steps(obs, steps, next_obs, terminated, dones)
        self.samplers[1].update(rows, np.full(self.n_envs, (self.max_priority + self.eps) ** self.alpha))
        self._note_returns(self.agent.take("reward", rows)[None], dones[None], self._running_returns)

    def _note_returns(self, rewards: np.ndarray, dones: np.ndarray, running: np.ndarray) -> None:
        self.largest_return = _largest_return(rewards, dones, running, float(self.gamma), self.largest_return)

    def cut_episodes(self) -> None:
        """Treat the unfinished episodes as cut off: the next steps added do not continue them."""
        self.agent.cut_episodes()
        self._running_returns = np.zeros(self.n_envs)

    def draw(self, batch_size: int, beta: float, demo_ratio: float | None = None) -> tuple[np.ndarray, np.ndarray]:
        """
        Choose a batch, the demonstrations' rows first.

        :param beta: Exponent of the importance weights; 1 undoes the bias of prioritizing
        :param demo_ratio: The demonstrations' share of the batch, as if they had a buffer of their own.
            With None, or while either kind of step is missing, priorities decide.
        :return: The rows, and their weights ``P(row) ** -beta`` divided by the largest from the same buffer
        """
        shares = [sampler.total for sampler in self.samplers] if demo_ratio is None else [demo_ratio, 1 - demo_ratio]
        parts = mixture(self.samplers, shares, batch_size, self.rng)
        masses = [sampler.tree.priorities[rows] for sampler, rows in zip(self.samplers, parts, strict=True) if len(rows)]
        mass = np.concatenate(masses if demo_ratio is None else [drawn / drawn.min() for drawn in masses])
        return self.join(*parts), ((mass.min() / mass) ** beta).astype(np.float32)

    def targets(
        self, rows: np.ndarray, horizons: Sequence[int], normalize_reward: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> Targets:
        """The ``transitions`` from ``rows``, for each number of steps in ``horizons``."""
        returns, discounts, next_rows = transitions(self, rows, horizons, self.gamma, normalize_reward)
        return Targets(returns, discounts, self.obs(next_rows.ravel()))

    def update_priorities(self, rows: np.ndarray, priorities: np.ndarray) -> None:
        """Set the priorities of ``rows``, before ``eps`` and ``demo_bonus``."""
        largest = float(priorities.max())
        if not np.isfinite(largest):
            raise ValueError("Training diverged: a TD error is not finite. Check the observations, rewards and learning rate.")
        self.max_priority = max(self.max_priority, largest)
        masses = (priorities + (self.eps + self.demo_bonus * self.is_demo(rows))) ** self.alpha
        update_joined(*self.samplers, rows, masses)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the demonstrations, the agent's steps and the priorities, atomically and without pickle."""
        extras = {
            "demo_masses": self.samplers[0].priorities,
            "agent_masses": self.samplers[1].priorities,
            "max_priority": np.array(self.max_priority),
            "largest_return": np.array(self.largest_return),
            "running_returns": self._running_returns,
        }
        save_buffer(path, KIND, self.demos, self.agent, extras)

    def load(self, path: str | os.PathLike[str], truncate_last_traj: bool = True) -> None:
        """
        Replace the agent's steps, and the size, by what ``save`` wrote, and merge its demonstrations with these.

        :param truncate_last_traj: Whether the episodes that were unfinished then are cut off, or go on with the next ``add``
        """
        with open_buffer(path, KIND, TransitionFile) as file:
            agent, extras = file.agent(self.agent.template), file.extras
            running_returns = extras["running_returns"]
            if not truncate_last_traj and len(running_returns) != self.n_envs:
                raise ValueError(f"the episodes of {len(running_returns)} envs cannot go on in {self.n_envs}: truncate them")
            if (agent.capacity or 0) < ROWS_PER_ENV * self.n_envs:
                raise ValueError(f"it holds {agent.capacity} steps, too few for {self.n_envs} envs")
            self.demos.merge(file.demos(self.demos.template))
        self.agent, self._running_returns = agent, running_returns
        self.samplers = Prioritized(self.demos), Prioritized(agent)
        self.max_priority = float(extras["max_priority"])
        self.largest_return = max(self.largest_return, float(extras["largest_return"]))
        self.follow_demos()
        for sampler, masses in zip(self.samplers, (extras["demo_masses"], extras["agent_masses"]), strict=True):
            sampler.update(np.arange(len(masses)), masses)
        if truncate_last_traj:
            self.cut_episodes()


@njit
def _largest_return(rewards: np.ndarray, dones: np.ndarray, running: np.ndarray, gamma: float, largest: float) -> float:
    """Carry each env's ``running`` discounted sum through steps of shape (T, n_envs), and raise ``largest`` to its peaks."""
    for step in range(len(rewards)):
        for env in range(len(running)):
            total = running[env] * gamma + rewards[step, env]
            if abs(total) > largest:  # never for NaN, which stands for rewards that were not recorded
                largest = abs(total)
            running[env] = 0.0 if dones[step, env] else total
    return largest
