"""Cheap regressions on observations, for questions that are not worth a network."""

import numpy as np

from sb3_silfd.utils.observations import Observations, named_arrays

#: Observations are projected to at most this many values, and as many random nonlinear features are added
WIDTH = 32


def random_features(obs: Observations, rng: np.random.Generator) -> np.ndarray:
    """Centred features of a batch of observations of any kind, each of a size of about 1."""
    parts = [np.nan_to_num(part.reshape(len(part), -1).astype(np.float32)) for part in named_arrays(obs).values()]
    rows = np.hstack(parts)
    rows = rows[:, np.ptp(rows, axis=0) > 0]
    rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    if rows.shape[1] > WIDTH:
        rows = rows @ rng.standard_normal((rows.shape[1], WIDTH), np.float32) / np.sqrt(rows.shape[1])
    directions = rng.normal(size=(rows.shape[1], WIDTH)) / np.sqrt(max(rows.shape[1], 1))
    features = np.hstack([rows, np.tanh(rows @ directions + rng.normal(size=WIDTH))])
    return features - features.mean(axis=0)


def luck_of_starts(first_obs: Observations, returns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """
    The part of each episode's return that its first observation predicts, shape (E,).

    It is a ridge regression whose penalty is chosen by leaving one episode out. It is 0 unless that beats the mean by a fifth.
    """
    centred, n = returns - returns.mean(), len(returns)
    basis, sizes, _ = np.linalg.svd(random_features(first_obs, rng), full_matrices=False)
    luck, least_error = np.zeros(n), 0.8 * np.sum(centred**2)
    for penalty in n * np.logspace(1, -4, 6) if n > 2 else ():
        shrinkage = sizes**2 / (sizes**2 + penalty)
        fitted = basis @ (shrinkage * (centred @ basis))
        error = np.sum(((centred - fitted) / np.maximum(1 - 1 / n - basis**2 @ shrinkage, 1e-9)) ** 2)
        if error < least_error:
            luck, least_error = fitted, error
    return luck
