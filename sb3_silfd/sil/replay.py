"""Self-imitation of single steps, from all of the agent's recent episodes."""

import numpy as np

from sb3_silfd.replay.store import STEP, TRUNCATED, EpisodeStore
from sb3_silfd.replay.views import discounted_returns
from sb3_silfd.sil.imitator import Imitator

#: Of the TD(lambda) returns. They leave out most of the luck that comes more than 20 steps after an action.
LAMBDA = 0.95
#: Steps are drawn in runs of this many, beyond which such a return hardly looks
RUN_LENGTH = 128
#: Replay waits for this many stored steps, since it would overfit fewer
MIN_STORED = 4096
#: The most steps whose returns are computed at a time
MAX_DRAWN = 8192


class Replay:
    """
    Fits the critic to stored steps, and has the actor imitate those that turned out better than the critic expects.

    The base algorithm sees the few starts of one rollout, and its updates make the policy drift at all others.

    :param ratio: Steps to replay for each that is stored
    """

    def __init__(self, ratio: float):
        self.ratio = ratio
        # Serial numbers in the store: of the first row to replay, and of the first that no replay has answered
        self._first = self._answered = 0
        self._store: EpisodeStore | None = None

    def skip(self, store: EpisodeStore) -> None:
        """Never replay what ``store`` holds now."""
        self._store, self._first, self._answered = store, store.n_appended, store.n_appended

    def is_due(self, store: EpisodeStore) -> bool:
        """Whether enough steps have come for a call of ``train``."""
        if store is not self._store:  # as after a buffer was loaded
            self._store, self._first, self._answered = store, 0, 0
        n_new, n_stored = store.n_appended - self._answered, store.n_appended - self._first
        return self.ratio * n_new >= MAX_DRAWN / 4 and n_stored >= MIN_STORED and len(store) >= RUN_LENGTH

    def train(self, imitator: Imitator, rng: np.random.Generator) -> None:
        """Replay ``ratio`` steps for each that is new, and each stored step about once at most."""
        buffer, store = imitator.buffer, imitator.buffer.agent
        first = max(self._first, store.oldest)
        n_rows = int(min(self.ratio * (store.n_appended - self._answered), store.n_appended - first))
        self._answered = store.n_appended
        starts = rng.integers(first, store.n_appended - RUN_LENGTH, n_rows // RUN_LENGTH, endpoint=True)
        for some in np.array_split(starts, -(-n_rows // MAX_DRAWN)):
            rows, returns, advantages = step_returns(imitator, (some[:, None] + np.arange(RUN_LENGTH)) % len(store))
            rows = buffer.join(rows[:0], rows)
            with imitator.training(train_log_std=False) as trainer:
                for batch in np.array_split(rng.permutation(len(rows)), -(-len(rows) // imitator.batch_size)):
                    trainer.step(imitator.evaluate(trainer, rows[batch]), _weights(advantages[batch]), 0.0, returns[batch])


def step_returns(imitator: Imitator, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """
    The steps among ``runs`` of the agent's rows, with their TD(lambda) returns and advantages in the units of training.

    :param runs: Consecutive rows, shape (N, T). The last of each run only completes the returns of the others.
    """
    store, critic = imitator.buffer.agent, imitator.critic
    kinds = store.take("kind", runs)
    kinds[kinds[:, -1] == STEP, -1] = TRUNCATED
    rows, kinds = runs.ravel(), kinds.ravel()
    values = critic.values(store, rows)
    returns = discounted_returns(critic.rewards(store.take("reward", rows)), kinds, values, float(critic.gamma), 0.0, LAMBDA)
    is_step, unit = kinds == STEP, imitator.units.value
    return rows[is_step], returns[is_step] / unit, (returns - values)[is_step] / unit


def _weights(advantages: np.ndarray) -> np.ndarray | None:
    """The clipped advantages, scaled to a root mean square of 1 as PPO's are; None if all are 0."""
    clipped = np.maximum(advantages, 0)
    size = np.sqrt(np.mean(clipped**2))
    return clipped / size if size > 0 else None
