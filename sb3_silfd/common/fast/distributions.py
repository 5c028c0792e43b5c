"""
Gaussian and categorical action distributions with closed-form gradients.

They cover the regular case. For anything else (NaN, an action that is masked, out of range or oddly shaped) they
return None and ``TorchDistribution`` takes over, so errors and corner cases are SB3's. Noise is drawn from torch's
generator just as ``torch.distributions`` draws it, so a seed gives the actions it gives in SB3.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_silfd.common.fast.products import aligned_matrix, kernel
from sb3_silfd.common.likelihood import clipped_gaussian_log_prob

Masks = np.ndarray | th.Tensor | None

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_ABSENT = np.empty((0, 0), np.float32)
_NO_MASKS = np.empty((0, 0), np.bool_)
#: In place of bounds, for the plain density
UNBOUNDED = _ABSENT


def as_bounds(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The bounds to which Gaussian samples were clipped, as the distributions take them: shape (2, A)."""
    return np.array([low, high], np.float32).reshape(2, -1)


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
    mean: np.ndarray, log_std: np.ndarray, bounds: np.ndarray, noise: np.ndarray, actions: np.ndarray
) -> tuple[bool, np.ndarray, np.ndarray, np.ndarray]:
    """
    Given noise, fill in ``actions``. Then evaluate them. One on the ``bounds`` gets the mass of the tail beyond.

    :return: Whether the case is regular, the log-probabilities, the entropies, and the derivatives (2, B, A) of the
        log-probabilities by the mean and by ``log_std``
    """
    log_prob, entropy = np.zeros(len(mean), np.float32), np.zeros(len(mean), np.float32)
    slopes = np.empty((2, len(mean), len(log_std)), np.float32)
    for j in range(len(log_std)):
        std = np.exp(log_std[j])
        for i in range(len(mean)):
            if len(noise):
                actions[i, j] = mean[i, j] + std * noise[i, j]
            z = np.float64(actions[i, j] - mean[i, j]) / std
            if math.isnan(z):
                return False, log_prob, entropy, slopes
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
    return True, log_prob, entropy, slopes


@kernel
def _gaussian_backward(
    slopes: np.ndarray, log_prob_grad: np.ndarray, entropy_grad: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    mean_grad, log_std_grad = aligned_matrix(slopes.shape[1], slopes.shape[2]), np.empty(slopes.shape[2], np.float32)
    for j in range(len(log_std_grad)):
        total = 0.0
        for i in range(len(log_prob_grad)):
            mean_grad[i, j] = log_prob_grad[i] * slopes[0, i, j]
            total += log_prob_grad[i] * slopes[1, i, j] + entropy_grad[i]
        log_std_grad[j] = total
    return mean_grad, log_std_grad


@kernel
def _categorical(
    logits: np.ndarray, masks: np.ndarray, noise: np.ndarray, actions: np.ndarray
) -> tuple[bool, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """
    Given exponential noise, fill in ``actions``. Then evaluate them.

    :return: Whether the case is regular, the log-probabilities, the entropies, and then the probabilities of all
        actions and their logarithms, which are both zero for a masked one
    """
    log_prob, entropy = np.zeros(len(logits), np.float32), np.zeros(len(logits), np.float32)
    probs, log_probs = np.zeros_like(logits), np.zeros_like(logits)
    n_actions, unmasked = logits.shape[1], len(masks) == 0
    for i in range(len(logits)):
        top = np.float32(-np.inf)
        for j in range(n_actions):
            if not math.isfinite(logits[i, j]):
                return False, log_prob, entropy, probs, log_probs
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
            return False, log_prob, entropy, probs, log_probs
        log_prob[i] = log_probs[i, actions[i]]
    return True, log_prob, entropy, probs, log_probs


@kernel
def _categorical_backward(
    probs: np.ndarray,
    log_probs: np.ndarray,
    actions: np.ndarray,
    entropy: np.ndarray,
    log_prob_grad: np.ndarray,
    entropy_grad: np.ndarray,
) -> tuple[np.ndarray, None]:
    logits_grad = aligned_matrix(probs.shape[0], probs.shape[1])
    for i in range(probs.shape[0]):
        for j in range(probs.shape[1]):
            logits_grad[i, j] = -probs[i, j] * (log_prob_grad[i] + entropy_grad[i] * (log_probs[i, j] + entropy[i]))
        logits_grad[i, actions[i]] += log_prob_grad[i]
    return logits_grad, None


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
    """

    def __init__(self, log_std: np.ndarray):
        self.log_std = log_std
        self._noise = _Noise(th.Tensor.normal_)

    def act(self, mean: np.ndarray, deterministic: bool, masks: Masks) -> tuple[np.ndarray, np.ndarray] | None:
        """Actions and their log-probabilities."""
        noise = np.zeros_like(mean) if deterministic else self._noise.draw(mean.shape)
        actions = np.empty(mean.shape, np.float32)
        regular, log_prob, _, _ = _gaussian(mean, self.log_std, UNBOUNDED, noise, actions)
        return (actions, log_prob) if regular and masks is None else None

    def evaluate(self, mean: np.ndarray, actions: np.ndarray, masks: Masks, bounds: np.ndarray) -> Evaluation | None:
        if masks is not None or actions.shape != mean.shape or actions.dtype != np.float32:
            return None
        regular, log_prob, entropy, slopes = _gaussian(mean, self.log_std, bounds, _ABSENT, actions)
        return Evaluation(log_prob, entropy, partial(_gaussian_backward, slopes)) if regular else None


class Categorical:
    """Counterpart of ``CategoricalDistribution`` and ``MaskableCategoricalDistribution``."""

    def __init__(self) -> None:
        self._noise = _Noise(th.Tensor.exponential_)

    def act(self, logits: np.ndarray, deterministic: bool, masks: Masks) -> tuple[np.ndarray, np.ndarray] | None:
        """Actions and their log-probabilities."""
        noise = np.ones_like(logits) if deterministic else self._noise.draw(logits.shape)
        actions = np.zeros(len(logits), np.int64)
        regular, log_prob, *_ = _categorical(logits, _as_masks(masks, logits), noise, actions)
        return (actions, log_prob) if regular else None

    def evaluate(self, logits: np.ndarray, actions: np.ndarray, masks: Masks, bounds: np.ndarray) -> Evaluation | None:
        if actions.shape != logits.shape[:1] or actions.dtype != np.int64:
            return None
        regular, log_prob, entropy, probs, log_probs = _categorical(logits, _as_masks(masks, logits), _ABSENT, actions)
        backward = partial(_categorical_backward, probs, log_probs, actions, entropy)
        return Evaluation(log_prob, entropy.copy(), backward) if regular else None


def _as_masks(masks: Masks, logits: np.ndarray) -> np.ndarray:
    if isinstance(masks, th.Tensor):
        masks = masks.numpy()
    return _NO_MASKS if masks is None else np.ascontiguousarray(masks, np.bool_).reshape(logits.shape)


class TorchDistribution:
    """
    Any distribution of SB3, behind the same two methods.

    :param distribution: The policy's ``action_dist``
    :param log_std: The policy's parameter, if the distribution takes one
    """

    def __init__(self, distribution: Any, *log_std: th.Tensor):
        self._distribution, self._log_std = distribution, log_std

    def _at(self, masks: Masks, *parameters: th.Tensor) -> Any:
        distribution = self._distribution.proba_distribution(*parameters)
        if masks is not None:
            distribution.apply_masking(masks)
        return distribution

    def act(self, output: np.ndarray, deterministic: bool, masks: Masks) -> tuple[np.ndarray, np.ndarray]:
        distribution = self._at(masks, th.from_numpy(output), *self._log_std)
        actions = distribution.get_actions(deterministic=deterministic)
        return actions.numpy(), distribution.log_prob(actions).numpy()

    def evaluate(self, output: np.ndarray, actions: np.ndarray, masks: Masks, bounds: np.ndarray) -> Evaluation:
        leaves = [tensor.detach().requires_grad_() for tensor in (th.from_numpy(output), *self._log_std)]
        with th.enable_grad():
            distribution, tensor = self._at(masks, *leaves), th.from_numpy(actions)
            log_prob, entropy = distribution.log_prob(tensor), distribution.entropy()
            if len(bounds):
                log_prob = clipped_gaussian_log_prob(leaves[0], leaves[1].exp(), tensor, *th.from_numpy(bounds)).sum(1)

        def backward(*grads: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
            found = th.autograd.grad([log_prob, entropy], leaves, list(map(th.from_numpy, grads)), retain_graph=True)
            return found[0].contiguous().numpy(), found[1].numpy() if self._log_std else None

        return Evaluation(log_prob.detach().contiguous().numpy(), entropy.detach().contiguous().numpy(), backward)
