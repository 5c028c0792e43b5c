"""Compiled pieces of an MLP: all but the large matrix products, which stay with torch. Callers check the shapes."""

import numpy as np

from sb3_silfd.utils.jit import njit

# Sums may be reordered, which lets loops vectorise, but NaN and infinity keep their meaning.
kernel = njit(fastmath={"contract", "reassoc", "nsz"}, error_model="numpy")

IDENTITY, TANH, RELU = range(3)
#: In floats. BLAS may round differently at different alignments, so everything it reads starts on a 64-byte boundary.
ALIGNMENT = 16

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
def aligned_matrix(n_rows: int, n_columns: int) -> np.ndarray:
    """Uninitialised, and fit for BLAS."""
    block = np.empty(n_rows * n_columns + ALIGNMENT, np.float32)
    start = -np.int64(block.ctypes.data // 4) % ALIGNMENT
    return block[start : start + n_rows * n_columns].reshape(n_rows, n_columns)


@kernel
def standardize(inputs: np.ndarray, mean: np.ndarray, scale: np.ndarray, clip: float) -> np.ndarray:
    """``((inputs - mean) / scale).clip(-clip, clip)``"""
    out = aligned_matrix(inputs.shape[0], inputs.shape[1])
    for i in range(inputs.shape[0]):
        for j in range(inputs.shape[1]):
            out[i, j] = _clamp((inputs[i, j] - mean[j]) / scale[j], np.float32(clip))
    return out


@kernel
def activate(z: np.ndarray, bias: np.ndarray, activation: int) -> None:
    """``z = activation(z + bias)``, in place."""
    for i in range(z.shape[0]):
        for j in range(z.shape[1]):
            z[i, j] += bias[j]
    values = z.reshape(z.size)
    if activation == TANH:
        for i in range(len(values)):
            values[i] = _tanh(values[i])
    elif activation == RELU:
        for i in range(len(values)):
            values[i] = _ZERO if values[i] < _ZERO else values[i]


@kernel
def activate_backward(grad: np.ndarray, output: np.ndarray, activation: int, bias_grad: np.ndarray) -> None:
    """Turn the gradient at the output of ``activate`` into that at its input, in place, and fill in the bias's."""
    grads, outputs = grad.reshape(grad.size), output.reshape(output.size)
    if activation == TANH:
        for i in range(len(grads)):
            grads[i] *= _ONE - outputs[i] * outputs[i]
    elif activation == RELU:
        for i in range(len(grads)):
            grads[i] = _ZERO if outputs[i] <= _ZERO else grads[i]
    for j in range(len(bias_grad)):
        bias_grad[j] = _ZERO
    for i in range(grad.shape[0]):
        for j in range(grad.shape[1]):
            bias_grad[j] += grad[i, j]


@kernel
def _matrix_at(vector: np.ndarray, start: int, n_rows: int, n_columns: int) -> np.ndarray:
    return vector[start : start + n_rows * n_columns].reshape(n_rows, n_columns)


@kernel
def mlp(x: np.ndarray, weights: np.ndarray, layout: np.ndarray, tape: np.ndarray) -> np.ndarray:
    """
    A whole MLP in one call, for batches too small to repay a call to BLAS per layer.

    :param x: Inputs, (batch, features)
    :param weights: The flat parameter vector
    :param layout: A row per layer: start of its weight, start of its bias, width, activation
    :param tape: Receives the outputs of all layers, one after another
    """
    n_rows, position = len(x), 0
    for layer in range(len(layout)):
        n_inputs, width = x.shape[1], layout[layer, 2]
        weight, z = _matrix_at(weights, layout[layer, 0], width, n_inputs), _matrix_at(tape, position, n_rows, width)
        for i in range(n_rows):
            for j in range(width):
                total = _ZERO
                for k in range(n_inputs):
                    total += x[i, k] * weight[j, k]
                z[i, j] = total
        activate(z, weights[layout[layer, 1] : layout[layer, 1] + width], layout[layer, 3])
        x, position = z, position + z.size
    return x


@kernel
def mlp_backward(
    grads: np.ndarray, features: np.ndarray, weights: np.ndarray, layout: np.ndarray, tape: np.ndarray, grad: np.ndarray
) -> np.ndarray:
    """From ``grad`` at the output of ``mlp``, fill in ``grads`` (zeros laid out like ``weights``), and give the inputs'."""
    n_rows, position = len(features), len(tape)
    for layer in range(len(layout) - 1, -1, -1):
        n_inputs, width = layout[layer - 1, 2] if layer else features.shape[1], layout[layer, 2]
        position -= n_rows * width
        x = _matrix_at(tape, position - n_rows * n_inputs, n_rows, n_inputs) if layer else features
        bias_grad = grads[layout[layer, 1] : layout[layer, 1] + width]
        activate_backward(grad, _matrix_at(tape, position, n_rows, width), layout[layer, 3], bias_grad)
        weight = _matrix_at(weights, layout[layer, 0], width, n_inputs)
        weight_grad = _matrix_at(grads, layout[layer, 0], width, n_inputs)
        x_grad = np.zeros((n_rows, n_inputs), np.float32)
        for i in range(n_rows):
            for j in range(width):
                factor = grad[i, j]
                for k in range(n_inputs):
                    weight_grad[j, k] += factor * x[i, k]
                    x_grad[i, k] += factor * weight[j, k]
        grad = x_grad
    return grad
