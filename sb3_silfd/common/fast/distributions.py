"""
Gaussian and categorical action distributions with closed-form gradients.

They cover the regular case. For anything else (NaN, an action that is masked, out of range or oddly shaped) they
return None and SB3's distribution takes over, so errors and corner cases are SB3's. Noise is drawn from torch's
generator just as ``torch.distributions`` draws it, so a seed gives the actions it gives in SB3.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch as th

from sb3_silfd.common.fast.kernels import aligned_matrix, kernel

Masks = np.ndarray | th.Tensor | None

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_ABSENT = np.empty((0, 0), np.float32)
_NO_MASKS = np.empty((0, 0), np.bool_)


class Evaluation(NamedTuple):
    """``backward`` maps the gradients of ``log_prob`` and ``entropy`` to those of the actor's output and ``log_std``."""

    log_prob: np.ndarray
    entropy: np.ndarray
    backward: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray | None]]


@kernel
def _log_normal_cdf(x: float) -> float:
    if x > -30:
        return math.log(0.5 * math.erfc(-x / math.sqrt(2)))
    # Where erfc would underflow, its asymptotic series is exact to float32
    return -0.5 * x * x - math.log(-x) - _LOG_SQRT_2PI - 1 / (x * x)


@kernel
def _gaussian(
    mean: np.ndarray,
    log_std: np.ndarray,
    bounds: np.ndarray,
    noise: np.ndarray,
    actions: np.ndarray,
    log_prob: np.ndarray,
    entropy: np.ndarray,
    slopes: np.ndarray,
) -> bool:
    """
    Given noise, fill in ``actions``. Then add their log-probability and the entropy to arrays of zeros.

    An action on one of the ``bounds`` (2, A), if given, gets the mass of the tail beyond it.
    ``slopes`` (2, B, A) receives the log-probability's derivatives by the mean and by ``log_std``.
    """
    for j in range(len(log_std)):
        std = np.exp(log_std[j])
        for i in range(len(mean)):
            if len(noise):
                actions[i, j] = mean[i, j] + std * noise[i, j]
            z = np.float64(actions[i, j] - mean[i, j]) / std
            if math.isnan(z):
                return False
            if len(bounds) and not bounds[0, j] < actions[i, j] < bounds[1, j]:
                sign = -1.0 if actions[i, j] >= bounds[1, j] else 1.0
                log_mass = _log_normal_cdf(sign * z)
                slope = -sign * math.exp(-0.5 * z * z - _LOG_SQRT_2PI - log_mass)
                log_prob[i] += log_mass
                slopes[0, i, j], slopes[1, i, j] = slope / std, slope * z
            else:
                log_prob[i] -= 0.5 * z * z + log_std[j] + _LOG_SQRT_2PI
                slopes[0, i, j], slopes[1, i, j] = z / std, z * z - 1
            entropy[i] += 0.5 + log_std[j] + _LOG_SQRT_2PI
    return True


@kernel
def _gaussian_backward(
    slopes: np.ndarray, log_prob_grad: np.ndarray, entropy_grad: np.ndarray, mean_grad: np.ndarray, log_std_grad: np.ndarray
) -> None:
    for j in range(len(log_std_grad)):
        total = 0.0
        for i in range(len(log_prob_grad)):
            mean_grad[i, j] = log_prob_grad[i] * slopes[0, i, j]
            total += log_prob_grad[i] * slopes[1, i, j] + entropy_grad[i]
        log_std_grad[j] = total


@kernel
def _categorical(
    logits: np.ndarray,
    masks: np.ndarray,
    noise: np.ndarray,
    actions: np.ndarray,
    log_prob: np.ndarray,
    entropy: np.ndarray,
    probs: np.ndarray,
    log_probs: np.ndarray,
) -> bool:
    """
    Given exponential noise, fill in ``actions``. Then evaluate them into arrays of zeros.

    ``probs`` and ``log_probs`` have a column per action, and stay zero where it is masked.
    """
    n_actions, unmasked = logits.shape[1], len(masks) == 0
    for i in range(len(logits)):
        top = np.float32(-np.inf)
        for j in range(n_actions):
            if not math.isfinite(logits[i, j]):
                return False
            if (unmasked or masks[i, j]) and logits[i, j] > top:
                top = logits[i, j]
        total = np.float32(0)
        for j in range(n_actions):
            if unmasked or masks[i, j]:
                log_probs[i, j] = logits[i, j] - top
                probs[i, j] = np.exp(log_probs[i, j])
                total += probs[i, j]
        log_total, best = np.log(total), np.float32(0)
        for j in range(n_actions):
            if unmasked or masks[i, j]:
                probs[i, j] /= total
                log_probs[i, j] -= log_total
                entropy[i] -= probs[i, j] * log_probs[i, j]
                if len(noise) and probs[i, j] / noise[i, j] > best:
                    best, actions[i] = probs[i, j] / noise[i, j], j
        if actions[i] < 0 or actions[i] >= n_actions or not (unmasked or masks[i, actions[i]]):
            return False
        log_prob[i] = log_probs[i, actions[i]]
    return True


@kernel
def _categorical_backward(
    probs: np.ndarray,
    log_probs: np.ndarray,
    actions: np.ndarray,
    entropy: np.ndarray,
    log_prob_grad: np.ndarray,
    entropy_grad: np.ndarray,
    logits_grad: np.ndarray,
) -> None:
    for i in range(probs.shape[0]):
        for j in range(probs.shape[1]):
            logits_grad[i, j] = -probs[i, j] * (log_prob_grad[i] + entropy_grad[i] * (log_probs[i, j] + entropy[i]))
        logits_grad[i, actions[i]] += log_prob_grad[i]


class _Noise:
    """Random numbers from torch's generator, in an array that the next draw overwrites."""

    def __init__(self, fill: Callable[[th.Tensor], th.Tensor]):
        self._fill, self._buffer = fill, (_ABSENT, th.from_numpy(_ABSENT))

    def draw(self, shape: tuple[int, ...]) -> np.ndarray:
        array, tensor = self._buffer
        if array.shape != shape:
            with th.inference_mode(False):
                array = np.empty(shape, np.float32)
                self._buffer = array, tensor = array, th.from_numpy(array)
        self._fill(tensor)
        return array


class Gaussian:
    """
    Counterpart of ``DiagGaussianDistribution``.

    :param log_std: A view of the policy's parameter
    :param bounds: Lower and upper bounds (2, A) to which the samples were clipped, if that is to count
    """

    def __init__(self, log_std: np.ndarray, bounds: np.ndarray = _ABSENT):
        self.log_std, self.bounds = log_std, bounds
        self._noise = _Noise(th.Tensor.normal_)

    def act(self, mean: np.ndarray, deterministic: bool, masks: Masks) -> tuple[np.ndarray, np.ndarray] | None:
        """Actions and their log-probabilities."""
        noise = np.zeros_like(mean) if deterministic else self._noise.draw(mean.shape)
        actions = np.empty_like(mean)
        evaluation = self.evaluate(mean, actions, masks, noise)
        return None if evaluation is None else (actions, evaluation.log_prob)

    def evaluate(self, mean: np.ndarray, actions: np.ndarray, masks: Masks, noise: np.ndarray = _ABSENT) -> Evaluation | None:
        if masks is not None or actions.shape != mean.shape or actions.dtype != np.float32:
            return None
        log_prob, entropy = np.zeros(len(mean), np.float32), np.zeros(len(mean), np.float32)
        slopes = np.empty((2, *mean.shape), np.float32)

        def backward(log_prob_grad: np.ndarray, entropy_grad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            mean_grad, log_std_grad = aligned_matrix(*mean.shape), np.empty_like(self.log_std)
            _gaussian_backward(slopes, log_prob_grad, entropy_grad, mean_grad, log_std_grad)
            return mean_grad, log_std_grad

        regular = _gaussian(mean, self.log_std, self.bounds, noise, actions, log_prob, entropy, slopes)
        return Evaluation(log_prob, entropy, backward) if regular else None


class Categorical:
    """Counterpart of ``CategoricalDistribution`` and ``MaskableCategoricalDistribution``."""

    def __init__(self) -> None:
        self._noise = _Noise(th.Tensor.exponential_)

    def act(self, logits: np.ndarray, deterministic: bool, masks: Masks) -> tuple[np.ndarray, np.ndarray] | None:
        """Actions and their log-probabilities."""
        noise = np.ones_like(logits) if deterministic else self._noise.draw(logits.shape)
        actions = np.zeros(len(logits), np.int64)
        evaluation = self.evaluate(logits, actions, masks, noise)
        return None if evaluation is None else (actions, evaluation.log_prob)

    def evaluate(
        self, logits: np.ndarray, actions: np.ndarray, masks: Masks, noise: np.ndarray = _ABSENT
    ) -> Evaluation | None:
        if actions.shape != logits.shape[:1] or actions.dtype != np.int64:
            return None
        if isinstance(masks, th.Tensor):
            masks = masks.numpy()
        masks = _NO_MASKS if masks is None else np.ascontiguousarray(masks, np.bool_).reshape(logits.shape)
        log_prob, entropy = np.zeros(len(logits), np.float32), np.zeros(len(logits), np.float32)
        probs, log_probs = np.zeros(logits.shape, np.float32), np.zeros(logits.shape, np.float32)

        def backward(log_prob_grad: np.ndarray, entropy_grad: np.ndarray) -> tuple[np.ndarray, None]:
            logits_grad = aligned_matrix(*logits.shape)
            _categorical_backward(probs, log_probs, actions, entropy, log_prob_grad, entropy_grad, logits_grad)
            return logits_grad, None

        regular = _categorical(logits, masks, noise, actions, log_prob, entropy, probs, log_probs)
        return Evaluation(log_prob, entropy.copy(), backward) if regular else None
