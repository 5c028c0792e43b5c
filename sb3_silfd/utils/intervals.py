"""95% confidence intervals."""

from typing import NamedTuple

import numpy as np
from scipy import stats

_QUANTILE = 0.975


class Estimate(NamedTuple):
    """A value and its 95% interval. The bounds are NaN where one sample cannot give any."""

    value: float
    low: float
    high: float


def interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean over the first axis, and the half-width of its Student's t interval, which is NaN for a single sample."""
    count, mean = len(values), values.mean(axis=0)
    if count == 1:
        return mean, np.full_like(mean, np.nan)
    return mean, stats.t.ppf(_QUANTILE, count - 1) * values.std(axis=0, ddof=1) / np.sqrt(count)


def _around(value: float | np.ndarray, half_width: float | np.ndarray) -> Estimate:
    return Estimate(float(value), float(value - half_width), float(value + half_width))


def mean_estimate(values: np.ndarray) -> Estimate:
    """A mean, with Student's t interval."""
    return _around(*interval(values))


def unpaired_difference(first: np.ndarray, second: np.ndarray) -> Estimate:
    """The first mean minus the second, with Welch's interval."""
    difference, counts = first.mean() - second.mean(), np.array([len(first), len(second)])
    if counts.min() == 1:
        return _around(difference, np.nan)
    variances = np.array([first.var(ddof=1), second.var(ddof=1)]) / counts
    if not variances.any():
        return _around(difference, 0.0)
    freedom = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum()
    return _around(difference, stats.t.ppf(_QUANTILE, freedom) * np.sqrt(variances.sum()))


def rate_estimate(flags: np.ndarray) -> Estimate:
    """The share of true flags, with Wilson's interval."""
    low, high = stats.binomtest(int(flags.sum()), len(flags)).proportion_ci(method="wilson")
    return Estimate(float(flags.mean()), float(low), float(high))


def paired_rate_difference(first: np.ndarray, second: np.ndarray) -> Estimate:
    """
    The first share of true flags minus the second, with Agresti and Min's interval.

    That is Wald's after adding half a pair to each of the four outcomes, so it has a width even if all pairs agree.
    """
    wins, losses, count = np.sum(first & ~second) + 0.5, np.sum(second & ~first) + 0.5, len(first) + 2
    half_width = stats.norm.ppf(_QUANTILE) * np.sqrt(wins + losses - (wins - losses) ** 2 / count) / count
    _, low, high = _around((wins - losses) / count, half_width)
    return Estimate(float(first.mean() - second.mean()), max(low, -1.0), min(high, 1.0))
