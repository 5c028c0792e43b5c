"""Finding the episodes that behave alike, with a mixture of linear policies."""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from scipy.special import logsumexp

from sb3_silfd.replay.demos import DemoStore
from sb3_silfd.sil.features import random_features
from sb3_silfd.utils.observations import named_arrays

MAX_GROUPS = 3
#: Steps taken from each episode, in all, and their observations' values in all
MAX_STEPS_EACH, MAX_STEPS, MAX_VALUES = 64, 20_000, 20_000_000
N_RESTARTS, N_ITERATIONS = 3, 8
#: One more group must raise the held-out log-likelihood by this much for each value of each action
MIN_GAIN = 0.01


class _Steps(NamedTuple):
    """Equally many steps from each of E episodes: ``inputs`` of shape (E, T, F), and standardised ``actions``, (E, T, A)."""

    inputs: np.ndarray
    actions: np.ndarray


class _Mixture(NamedTuple):
    """K linear Gaussian policies: ``weights`` of shape (K, F, A), ``variances`` (K,), and ``log_shares`` (K,)."""

    weights: np.ndarray
    variances: np.ndarray
    log_shares: np.ndarray

    def log_likelihoods(self, steps: _Steps) -> np.ndarray:
        """Of each episode and group together, shape (E, K)."""
        inputs, actions = (part.reshape(-1, part.shape[2]) for part in steps)
        errors = np.square(inputs @ self.weights - actions).reshape(len(self.weights), len(steps.inputs), -1).sum(axis=2).T
        return self.log_shares - (errors / self.variances + steps.actions[0].size * np.log(self.variances)) / 2


def behaviour_groups(
    demos: DemoStore, numbers: np.ndarray, action_space: spaces.Space, rng: np.random.Generator
) -> np.ndarray:
    """A label for each of the demonstrations ``numbers``. There are only as many groups as held-out episodes bear out."""
    if len(numbers) < 4:
        return np.zeros(len(numbers), int)
    steps = _sample(demos, numbers, action_space, rng)
    order = rng.permutation(len(numbers))
    halves = [_Steps(steps.inputs[half], steps.actions[half]) for half in np.array_split(order[:MAX_STEPS], 2)]

    def held_out(n_groups: int) -> float:
        pairs = zip(halves, halves[::-1], strict=True)
        return sum(logsumexp(_fit(one, n_groups, rng).log_likelihoods(other), axis=1).sum() for one, other in pairs)

    n_groups, likelihood, cost = 1, held_out(1), MIN_GAIN * sum(half.actions.size for half in halves)
    while n_groups < MAX_GROUPS and (following := held_out(n_groups + 1)) > likelihood + cost:
        n_groups, likelihood = n_groups + 1, following
    return _fit(steps, n_groups, rng).log_likelihoods(steps).argmax(axis=1)


def _sample(demos: DemoStore, numbers: np.ndarray, space: spaces.Space, rng: np.random.Generator) -> _Steps:
    lengths, first = demos.info["n_steps"][numbers], demos.obs(demos.starts[:1])
    n_rows = min(MAX_STEPS, MAX_VALUES // sum(part.size for part in named_arrays(first).values()))
    n_each = int(np.clip(n_rows // len(numbers), 1, min(MAX_STEPS_EACH, np.median(lengths))))
    offsets = (np.arange(n_each) + rng.random((len(numbers), 1))) / n_each * lengths[:, None]
    rows = (demos.starts[numbers, None] + offsets.astype(int)).ravel()
    actions = demos.take("action", rows).reshape(len(rows), -1)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        actions = np.hstack([column[:, None] == np.unique(column) for column in actions.T])
    actions = actions - actions.mean(axis=0)
    spread = actions.std(axis=0) if isinstance(space, spaces.Box) else actions.std()
    inputs = np.hstack([random_features(demos.obs(rows), rng), np.ones((len(rows), 1))])
    parts = inputs, actions / np.where(spread > 0, spread, 1)
    return _Steps(*(part.reshape(len(numbers), n_each, -1).astype(np.float32) for part in parts))


def _fit(steps: _Steps, n_groups: int, rng: np.random.Generator) -> _Mixture:
    """The best of a few runs that alternate between fitting each group's policy and giving each episode to the likeliest."""
    runs = []
    for _ in range(N_RESTARTS if n_groups > 1 else 1):
        labels = rng.integers(n_groups, size=len(steps.inputs))
        for _ in range(N_ITERATIONS):
            mixture = _Mixture(*map(np.array, zip(*(_fit_one(steps, labels == k) for k in np.unique(labels)), strict=True)))
            likelihoods, previous = mixture.log_likelihoods(steps), labels
            labels = likelihoods.argmax(axis=1)
            if np.array_equal(labels, previous):
                break
        runs.append((likelihoods.max(axis=1).sum(), mixture))
    return max(runs, key=lambda run: run[0])[1]


def _fit_one(steps: _Steps, members: np.ndarray) -> tuple[np.ndarray, float, float]:
    inputs, actions = (part[members].reshape(-1, part.shape[2]) for part in steps)
    weights = np.linalg.solve(inputs.T @ inputs + np.eye(inputs.shape[1], dtype=np.float32), inputs.T @ actions)
    # The floor keeps a group that was fitted exactly from ruling every other episode out.
    return weights, np.mean((inputs @ weights - actions) ** 2) + 0.01, np.log(members.mean())
