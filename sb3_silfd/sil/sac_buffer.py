"""The replay buffer of SILfD on SAC, which knows the return of each of the agent's episodes."""

from collections import deque

import numpy as np

from sb3_silfd.data.episode import Episode
from sb3_silfd.replay.demo_buffer import DemoReplayBuffer
from sb3_silfd.replay.demos import episode_rows
from sb3_silfd.replay.samplers import Uniform, mixture
from sb3_silfd.replay.store import ROWS_PER_ENV, STEP, Rows
from sb3_silfd.utils.observations import Observations

#: The shares of a batch that are steps to imitate, and any demonstrated steps. The rest are any of the agent's.
IMITATED_SHARE, DEMO_SHARE = 0.25, 0.25


class ImitationBuffer(DemoReplayBuffer):
    """
    Draws steps uniformly, and some of each batch from the episodes that ``select`` last chose.

    The column ``score`` holds, for the agent's steps, their episode's return; minus infinity unless it has finished.
    """

    #: The returns of the episodes that the last ``add`` finished
    finished: list[float]
    _threshold = np.inf
    _imitated = _trusted = _rewarded = np.zeros(0, np.int64)

    def cut_episodes(self) -> None:
        super().cut_episodes()
        # Of each env's episode: the rows that the ring is sure to hold still, and the return so far
        n_held = (self.agent.capacity or 0) // (ROWS_PER_ENV * self.n_envs)
        self._episodes: list[deque[int]] = [deque(maxlen=n_held) for _ in range(self.n_envs)]
        self._scores = np.zeros(self.n_envs)

    def add(self, obs: Observations, steps: Rows, next_obs: Observations, terminated: np.ndarray, dones: np.ndarray) -> None:
        rows = self.agent.add_steps(obs, {**steps, "score": np.full(self.n_envs, -np.inf)}, next_obs, terminated, dones)
        self._scores += steps["reward"]
        self.finished = self._scores[dones].tolist()
        for env, episode in enumerate(self._episodes):
            episode.append(rows[env])
            if dones[env]:
                self.agent.columns["score"][list(episode)] = self._scores[env]
                episode.clear()
                self._scores[env] = 0

    def add_episode(self, episode: Episode, score: float) -> None:
        """Store a whole episode of the agent's, with scaled actions. Any unfinished ones are cut off."""
        self.cut_episodes()
        rows = episode_rows(episode, self.agent.template) | {"score": np.full(len(episode), score)}
        self.agent.add_episode(rows, episode.terminated)

    def select(self, demos: np.ndarray, threshold: float) -> None:
        """Imitate from now on the flagged ``demos``, the trusted ones, and the agent's episodes above ``threshold``."""
        info, columns, n_rows = self.demos.info, self.agent.columns, len(self.agent)
        own = np.flatnonzero((columns["score"][:n_rows] > threshold) & (columns["kind"][:n_rows] == STEP))
        self._imitated = self.join(self.demos.steps_of(demos & ~info["trusted"]), own)
        self._trusted = self.demos.steps_of(info["trusted"])
        self._rewarded = self.demos.steps_of(np.isfinite(info["total_reward"]))
        self._threshold = threshold

    def draw_parts(self, batch_size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows of a batch: trusted steps, which are half of those to imitate if there are any; other such; the rest."""
        n = max(round(IMITATED_SHARE * batch_size), 1)
        n_trusted = 0 if not len(self._trusted) else (n + 1) // 2 if len(self._imitated) else n
        trusted, imitated = _Among(self._trusted).sample(n_trusted, self.rng), np.zeros(0, np.int64)
        if len(self._imitated):
            imitated = _Among(self._imitated).sample(n - n_trusted, self.rng)
            # The ring may have overwritten some since they were chosen.
            is_current = (self.take("score", imitated) > self._threshold) & (self.take("kind", imitated) == STEP)
            imitated = imitated[self.is_demo(imitated) | is_current]
        samplers = _Among(self._rewarded if len(self.agent) > 1 else self.demos.steps()), Uniform(self.agent)
        shares, n_rest = [DEMO_SHARE, 1 - DEMO_SHARE - IMITATED_SHARE], batch_size - n_trusted - len(imitated)
        return trusted, imitated, self.join(*mixture(samplers, shares, n_rest, self.rng))


class _Among:
    """A sampler of the given rows."""

    def __init__(self, rows: np.ndarray):
        self.rows, self.total = rows, len(rows)

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.rows[rng.integers(max(self.total, 1), size=n)]
