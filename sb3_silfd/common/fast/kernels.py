"""Compiled pieces of an MLP. Callers check the shapes."""

import numpy as np

from sb3_silfd.common.fast.products import ALIGNMENT, add_product, aligned_matrix, kernel

IDENTITY, TANH, RELU = range(3)
#: The columns of a layout, which has a row per layer. Parameters are given by their starts in the flat vector, and
#: ``GAIN`` and ``SHIFT``, which are those of a ``LayerNorm``, are -1 without one.
WEIGHT, BIAS, GAIN, SHIFT, WIDTH, ACTIVATION = range(6)
LAYER_NORM_EPS = 1e-5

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
def _add_row_products(total: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            total[j] += a[i, j] * b[i, j]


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
def _layer_norm(z: np.ndarray, gain: np.ndarray, shift: np.ndarray, scales: np.ndarray, out: np.ndarray) -> None:
    """Normalise the rows of ``z`` in place, by ``scales``, and write their affine map to ``out``."""
    width = z.shape[1]
    for i in range(len(z)):
        total = squares = _ZERO
        for j in range(width):
            total += z[i, j]
        mean = total / np.float32(width)
        for j in range(width):
            squares += (z[i, j] - mean) * (z[i, j] - mean)
        scale = scales[i] = _ONE / np.sqrt(squares / np.float32(width) + np.float32(LAYER_NORM_EPS))
        for j in range(width):
            z[i, j] = (z[i, j] - mean) * scale
        for j in range(width):
            out[i, j] = z[i, j] * gain[j] + shift[j]


@kernel
def _layer_norm_backward(grad: np.ndarray, normalized: np.ndarray, gain: np.ndarray, scales: np.ndarray) -> None:
    width = grad.shape[1]
    for i in range(len(grad)):
        total = along = _ZERO
        for j in range(width):
            total += grad[i, j] * gain[j]
            along += grad[i, j] * gain[j] * normalized[i, j]
        total, along, scale = total / np.float32(width), along / np.float32(width), scales[i]
        for j in range(width):
            grad[i, j] = (grad[i, j] * gain[j] - total - normalized[i, j] * along) * scale


@kernel
def _tape_positions(layout: np.ndarray, n_rows: int) -> np.ndarray:
    """For each layer, where its output starts, and with a ``LayerNorm`` its normalised rows and their scales."""
    positions, position = np.zeros((len(layout) + 1, 3), np.int64), 0
    for layer in range(len(layout)):
        for part in range(3 if layout[layer, GAIN] >= 0 else 1):
            positions[layer, part] = position
            position += n_rows * (layout[layer, WIDTH] if part < 2 else 1)
            position += -position % ALIGNMENT
    positions[-1, 0] = position
    return positions


@kernel
def mlp(x: np.ndarray, weights: np.ndarray, layout: np.ndarray, mixed_precision: bool) -> tuple[np.ndarray, np.ndarray]:
    """
    The output of a whole MLP, and a tape of what the backward pass needs.

    :param x: Inputs, (batch, features)
    :param weights: The flat parameter vector
    """
    n_rows = len(x)
    positions = _tape_positions(layout, n_rows)
    tape = aligned_matrix(1, positions[-1, 0])[0]
    for index in range(len(layout)):
        layer, at = layout[index], positions[index]
        out = _matrix_at(tape, at[0], n_rows, layer[WIDTH])
        z = _matrix_at(tape, at[1], n_rows, layer[WIDTH]) if layer[GAIN] >= 0 else out
        _fill_rows(z, weights[layer[BIAS] :])
        add_product(z, x, _matrix_at(weights, layer[WEIGHT], layer[WIDTH], x.shape[1]).T, mixed_precision)
        if layer[GAIN] >= 0:
            _layer_norm(z, weights[layer[GAIN] :], weights[layer[SHIFT] :], tape[at[2] :], out)
        activate(out, layer[ACTIVATION])
        x = out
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
    positions = _tape_positions(layout, n_rows)
    for index in range(len(layout) - 1, -1, -1):
        layer, at = layout[index], positions[index]
        x = _matrix_at(tape, positions[index - 1, 0], n_rows, layout[index - 1, WIDTH]) if index else features
        activate_backward(grad, _matrix_at(tape, at[0], n_rows, layer[WIDTH]), layer[ACTIVATION])
        if layer[GAIN] >= 0:
            normalized = _matrix_at(tape, at[1], n_rows, layer[WIDTH])
            if not of_inputs:
                _add_rows(grads[layer[SHIFT] :], grad)
                _add_row_products(grads[layer[GAIN] :], grad, normalized)
            _layer_norm_backward(grad, normalized, weights[layer[GAIN] :], tape[at[2] :])
        if not of_inputs:
            _add_rows(grads[layer[BIAS] :], grad)
            add_product(_matrix_at(grads, layer[WEIGHT], layer[WIDTH], x.shape[1]), grad.T, x, mixed_precision)
        if index or of_inputs:
            x_grad = aligned_matrix(n_rows, x.shape[1])
            x_grad.fill(0)
            add_product(x_grad, grad, _matrix_at(weights, layer[WEIGHT], layer[WIDTH], x.shape[1]), mixed_precision)
            grad = x_grad
    return grad
