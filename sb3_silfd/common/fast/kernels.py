"""Compiled pieces of an MLP. Callers check the shapes."""

import numpy as np

from sb3_silfd.common.fast.products import ALIGNMENT, add_product, aligned_matrix, kernel

IDENTITY, TANH, RELU = range(3)

_ZERO, _ONE = np.float32(0), np.float32(1)
_TANH_SATURATION = np.float32(9)  # tanh(9) rounds to 1 in float32


def _lambert_fraction(depth: int) -> tuple[tuple[np.float32, ...], ...]:
    """Coefficients of P and Q, highest first, with x P(x²) / Q(x²) = x / (1 + x² / (3 + x² / (5 + ...)))."""
    p, q = np.ones(1), np.array([2.0 * depth - 1])
    for level in range(depth - 1, 0, -1):
        p, q = q, np.polyadd((2 * level - 1) * q, np.append(p, 0))
    return tuple(tuple((polynomial / q[-1]).astype(np.float32)) for polynomial in (p, q))


_P, _Q = _lambert_fraction(13)


@kernel
def _clamp(x: np.float32, bound: np.float32) -> np.float32:
    x = bound if x > bound else x
    return -bound if x < -bound else x


@kernel
def _tanh(x: np.float32) -> np.float32:
    """Within 4e-7 of tanh. Unlike the C library's, it vectorises."""
    x = _clamp(x, _TANH_SATURATION)
    s = x * x
    p = (((((_P[0] * s + _P[1]) * s + _P[2]) * s + _P[3]) * s + _P[4]) * s + _P[5]) * s + _P[6]
    q = (((((_Q[0] * s + _Q[1]) * s + _Q[2]) * s + _Q[3]) * s + _Q[4]) * s + _Q[5]) * s + _Q[6]
    return _clamp(x * p / q, _ONE)


@kernel
def _fill_rows(z: np.ndarray, row: np.ndarray) -> None:
    for i in range(z.shape[0]):
        for j in range(z.shape[1]):
            z[i, j] = row[j]


@kernel
def _add_rows(total: np.ndarray, z: np.ndarray) -> None:
    for i in range(z.shape[0]):
        for j in range(z.shape[1]):
            total[j] += z[i, j]


@kernel
def activate(z: np.ndarray, activation: int) -> None:
    """``z = activation(z)``, in place."""
    values = z.reshape(z.size)
    if activation == TANH:
        for i in range(len(values)):
            values[i] = _tanh(values[i])
    elif activation == RELU:
        for i in range(len(values)):
            values[i] = _ZERO if values[i] < _ZERO else values[i]


@kernel
def activate_backward(grad: np.ndarray, output: np.ndarray, activation: int) -> None:
    """Turn the gradient at the output of ``activate`` into that at its input, in place."""
    grads, outputs = grad.reshape(grad.size), output.reshape(output.size)
    if activation == TANH:
        for i in range(len(grads)):
            grads[i] *= _ONE - outputs[i] * outputs[i]
    elif activation == RELU:
        for i in range(len(grads)):
            grads[i] = _ZERO if outputs[i] <= _ZERO else grads[i]


@kernel
def _matrix_at(vector: np.ndarray, start: int, n_rows: int, n_columns: int) -> np.ndarray:
    return vector[start : start + n_rows * n_columns].reshape(n_rows, n_columns)


@kernel
def _tape_position(layout: np.ndarray, layer: int, n_rows: int) -> int:
    position = 0
    for earlier in range(layer):
        position += n_rows * layout[earlier, 2]
        position += -position % ALIGNMENT
    return position


@kernel
def mlp(x: np.ndarray, weights: np.ndarray, layout: np.ndarray, mixed_precision: bool) -> tuple[np.ndarray, np.ndarray]:
    """
    The output of a whole MLP, and a tape that holds the outputs of all its layers.

    :param x: Inputs, (batch, features)
    :param weights: The flat parameter vector
    :param layout: A row per layer: start of its weight, start of its bias, width, activation
    """
    n_rows = len(x)
    tape = aligned_matrix(1, _tape_position(layout, len(layout), n_rows))[0]
    for layer in range(len(layout)):
        weight_start, bias_start, width = layout[layer, 0], layout[layer, 1], layout[layer, 2]
        z = _matrix_at(tape, _tape_position(layout, layer, n_rows), n_rows, width)
        _fill_rows(z, weights[bias_start:])
        add_product(z, x, _matrix_at(weights, weight_start, width, x.shape[1]).T, mixed_precision)
        activate(z, layout[layer, 3])
        x = z
    return x, tape


@kernel
def mlp_backward(
    features: np.ndarray,
    weights: np.ndarray,
    layout: np.ndarray,
    mixed_precision: bool,
    tape: np.ndarray,
    grads: np.ndarray,
    grad: np.ndarray,
    of_inputs: bool,
) -> np.ndarray:
    """From ``grad`` at the output of ``mlp``, add the weights' gradient to ``grads``, or else return that ``of_inputs``."""
    n_rows = len(features)
    for layer in range(len(layout) - 1, -1, -1):
        weight_start, bias_start, width = layout[layer, 0], layout[layer, 1], layout[layer, 2]
        x = _matrix_at(tape, _tape_position(layout, layer - 1, n_rows), n_rows, layout[layer - 1, 2]) if layer else features
        activate_backward(grad, _matrix_at(tape, _tape_position(layout, layer, n_rows), n_rows, width), layout[layer, 3])
        if not of_inputs:
            _add_rows(grads[bias_start:], grad)
            add_product(_matrix_at(grads, weight_start, width, x.shape[1]), grad.T, x, mixed_precision)
        if layer or of_inputs:
            x_grad = aligned_matrix(n_rows, x.shape[1])
            x_grad.fill(0)
            add_product(x_grad, grad, _matrix_at(weights, weight_start, width, x.shape[1]), mixed_precision)
            grad = x_grad
    return grad
