"""The forward and backward pass of an LSTM over runs of any lengths, and of an MLP behind it."""

from typing import Any, NamedTuple

import numpy as np
from torch import nn

from sb3_silfd.common.fast.flat import FlatParameters
from sb3_silfd.common.fast.kernels import TANH, activate
from sb3_silfd.common.fast.layers import NoKernel, Stack
from sb3_silfd.common.fast.products import add_product, aligned_matrix, kernel
from sb3_silfd.common.fast.tower import Backward, Tower

# The gates, in torch's order
INPUT, FORGET, CANDIDATE, OUTPUT = range(4)
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
# A gradient that fades over many steps would become subnormal, at which some CPUs are very slow
_NEGLIGIBLE = np.float32(1e-25)
# From this many steps on, a transposed copy of the recurrent weights pays for itself
_MIN_STEPS_TO_TRANSPOSE = 8
_MAX_THIN_ROWS = 2


@kernel
def _steps_at(time: int, lengths: np.ndarray, runs: np.ndarray, rows: np.ndarray) -> int:
    """Write down the runs that have a step at ``time``, and its rows. Returns how many there are."""
    n = start = 0
    for run in range(len(lengths)):
        if time < lengths[run]:
            runs[n], rows[n] = run, start + time
            n += 1
        start += lengths[run]
    return n


@kernel
def _transposed(matrix: np.ndarray) -> np.ndarray:
    copy = aligned_matrix(matrix.shape[1], len(matrix))
    for start in range(0, len(matrix), 16):
        for j in range(matrix.shape[1]):
            for i in range(start, min(start + 16, len(matrix))):
                copy[j, np.uint64(i)] = matrix[np.uint64(i), j]
    return copy


@kernel
def _add_thin_product(out: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    """``out += a @ b``, where ``a`` has a row for each run. There are often too few to fill a tile."""
    if len(a) > _MAX_THIN_ROWS or len(b) % 4:
        add_product(out, a, b, False)
        return
    for i in range(len(b) // 4):
        for k in range(len(a)):
            a0, a1, a2, a3 = a[k, 4 * i], a[k, 4 * i + 1], a[k, 4 * i + 2], a[k, 4 * i + 3]
            for j in range(b.shape[1]):
                out[k, j] += a0 * b[4 * i, j] + a1 * b[4 * i + 1, j] + a2 * b[4 * i + 2, j] + a3 * b[4 * i + 3, j]


@kernel
def lstm(
    x: np.ndarray, lengths: np.ndarray, hidden: np.ndarray, cell: np.ndarray, weights: tuple[np.ndarray, ...]
) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """
    One layer's output for each row of ``x``, and a tape of what the backward pass needs.

    :param hidden: With ``cell``, the state before each run, (S, size). They are overwritten by the states after them.
    :param weights: The input's and the hidden state's weights, then their biases
    """
    input_weight, hidden_weight, input_bias, hidden_bias = weights
    n_rows, (n_runs, size), longest = len(x), hidden.shape, lengths.max()
    gates = aligned_matrix(n_rows, 4 * size)
    for i in range(n_rows):
        for j in range(4 * size):
            gates[i, j] = input_bias[j] + hidden_bias[j]
    add_product(gates, x, input_weight.T, False)

    output, squashed = aligned_matrix(n_rows, size), aligned_matrix(n_rows, size)
    old_hidden, old_cell = aligned_matrix(n_rows, size), aligned_matrix(n_rows, size)
    h, z = aligned_matrix(n_runs, size), aligned_matrix(n_runs, 4 * size)
    runs, rows, gate = np.empty(n_runs, np.uint64), np.empty(n_runs, np.uint64), gates.reshape(n_rows, 4, size)
    transposed = _transposed(hidden_weight if longest >= _MIN_STEPS_TO_TRANSPOSE else hidden_weight[:0])
    # sigmoid(z) = (1 + tanh(z / 2)) / 2, so one pass of tanh serves all gates
    scales = np.full(4 * size, _HALF)
    scales[CANDIDATE * size : OUTPUT * size] = _ONE
    for time in range(longest):
        n = _steps_at(time, lengths, runs, rows)
        for k in range(n):
            run, row = runs[k], rows[k]
            for j in range(size):
                h[k, j] = old_hidden[row, j] = hidden[run, j]
            for j in range(4 * size):
                z[k, j] = gates[row, j]
        if transposed.size:
            _add_thin_product(z[:n], h[:n], transposed)
        else:
            add_product(z[:n], h[:n], hidden_weight.T, False)
        for k in range(n):
            for j in range(4 * size):
                z[k, j] *= scales[j]
        activate(z[:n], TANH)
        for k in range(n):
            run, row = runs[k], rows[k]
            for j in range(4 * size):
                gates[row, j] = z[k, j] * scales[j] + (_ONE - scales[j])
            for j in range(size):
                old_cell[row, j] = cell[run, j]
            for j in range(size):
                h[k, j] = gate[row, FORGET, j] * old_cell[row, j] + gate[row, INPUT, j] * gate[row, CANDIDATE, j]
            for j in range(size):
                cell[run, j] = h[k, j]
        activate(h[:n], TANH)
        for k in range(n):
            run, row = runs[k], rows[k]
            for j in range(size):
                squashed[row, j] = h[k, j]
                hidden[run, j] = output[row, j] = gate[row, OUTPUT, j] * h[k, j]
    return output, (gates, old_hidden, old_cell, squashed)


@kernel
def lstm_backward(
    x: np.ndarray,
    lengths: np.ndarray,
    hidden_weight: np.ndarray,
    tape: tuple[np.ndarray, ...],
    grad: np.ndarray,
    grads: tuple[np.ndarray, ...],
    mixed_precision: bool,
) -> np.ndarray:
    """From ``grad`` at the output of ``lstm``, add its weights' gradients to ``grads``, and return that of the gates' sums."""
    gates, old_hidden, old_cell, squashed = tape
    (n_rows, size), n_runs = grad.shape, len(lengths)
    gate, sum_grads = gates.reshape(n_rows, 4, size), aligned_matrix(n_rows, 4 * size)
    hidden_grad, cell_grad = np.zeros((n_runs, size), np.float32), np.zeros((n_runs, size), np.float32)
    h, z = aligned_matrix(n_runs, size), aligned_matrix(n_runs, 4 * size)
    runs, rows, part = np.empty(n_runs, np.uint64), np.empty(n_runs, np.uint64), z.reshape(n_runs, 4, size)
    for time in range(lengths.max() - 1, -1, -1):
        n = _steps_at(time, lengths, runs, rows)
        for k in range(n):
            run, row = runs[k], rows[k]
            for j in range(size):
                h[k, j] = grad[row, j] + hidden_grad[run, j]
            for j in range(size):
                o, s = gate[row, OUTPUT, j], squashed[row, j]
                part[k, OUTPUT, j] = h[k, j] * s * o * (_ONE - o)
                total = cell_grad[run, j] + h[k, j] * o * (_ONE - s * s)
                cell_grad[run, j] = _ZERO if abs(total) < _NEGLIGIBLE else total
            for j in range(size):
                i, g = gate[row, INPUT, j], gate[row, CANDIDATE, j]
                part[k, INPUT, j] = cell_grad[run, j] * g * i * (_ONE - i)
                part[k, CANDIDATE, j] = cell_grad[run, j] * i * (_ONE - g * g)
            for j in range(size):
                f = gate[row, FORGET, j]
                cell_grad[run, j] *= f
                part[k, FORGET, j] = cell_grad[run, j] * old_cell[row, j] * (_ONE - f)
            for j in range(4 * size):
                sum_grads[row, j] = z[k, j] = _ZERO if abs(z[k, j]) < _NEGLIGIBLE else z[k, j]
            for j in range(size):
                h[k, j] = _ZERO
        _add_thin_product(h[:n], z[:n], hidden_weight)
        for k in range(n):
            run = runs[k]
            for j in range(size):
                hidden_grad[run, j] = h[k, j]

    input_weight_grad, hidden_weight_grad, input_bias_grad, hidden_bias_grad = grads
    add_product(input_weight_grad, sum_grads.T, x, mixed_precision)
    add_product(hidden_weight_grad, sum_grads.T, old_hidden, mixed_precision)
    for row in range(n_rows):
        for j in range(4 * size):
            input_bias_grad[j] += sum_grads[row, j]
            hidden_bias_grad[j] += sum_grads[row, j]
    return sum_grads


@kernel
def _product(a: np.ndarray, b: np.ndarray, mixed_precision: bool) -> np.ndarray:
    out = aligned_matrix(len(a), b.shape[1])
    out.fill(0)
    add_product(out, a, b, mixed_precision)
    return out


def lstm_parameters(module: Any, n_inputs: int) -> list[nn.Parameter]:
    """The parameters of a plain ``nn.LSTM`` that takes ``n_inputs``."""
    if type(module) is not nn.LSTM:
        raise NoKernel("the actor and the critic need an nn.LSTM each")
    has_options = module.dropout or module.proj_size or module.bidirectional or module.batch_first or not module.bias
    if has_options or module.input_size != n_inputs:
        raise NoKernel("an LSTM has options of its own, or does not fit its input")
    return list(module.parameters())


class RecurrentTower:
    """
    An LSTM and then an MLP.

    :param mlp: The tower of ``stack``
    :param flat: The vector that holds the parameters of both
    """

    def __init__(self, module: nn.LSTM, mlp: Tower, stack: Stack, flat: FlatParameters):
        self.mlp, self.owned = mlp, mlp.owned.copy()
        self.owned[[flat.index[parameter] for parameter in module.parameters()]] = True
        layers: Any = module.all_weights
        self._segments = [[(flat.segment(parameter), tuple(parameter.shape)) for parameter in layer] for layer in layers]
        self.layers, self.mlp_weight = self.views(flat.weights), stack[0].parameters[0].detach().numpy()
        self.state_shape = module.num_layers, module.hidden_size

    def views(self, vector: np.ndarray) -> list[tuple[np.ndarray, ...]]:
        """Each layer's parts of a flat vector."""
        return [tuple(vector[segment].reshape(shape) for segment, shape in layer) for layer in self._segments]

    def over(self, lengths: np.ndarray, states: np.ndarray) -> Pass:
        """
        What stands in for a ``Tower`` on one batch of runs.

        :param states: The hidden and cell states before them, (2, layers, S, size). The pass turns them into those after.
        """
        n_layers, size = self.state_shape
        if states.shape != (2, n_layers, len(lengths), size):
            raise ValueError(f"Expected LSTM states of shape {(n_layers, len(lengths), size)}, got {states.shape[1:]}")
        return Pass(self, lengths, states)


class Pass(NamedTuple):
    """See ``RecurrentTower.over``."""

    tower: RecurrentTower
    lengths: np.ndarray
    states: np.ndarray

    @property
    def owned(self) -> np.ndarray:
        return self.tower.owned

    def _lstm(self, x: np.ndarray) -> tuple[np.ndarray, list[Any]]:
        if len(x) != sum(self.lengths.tolist()):
            raise ValueError(f"Got {len(x)} observations for runs of {self.lengths.sum()} steps")
        tapes = []
        for index, weights in enumerate(self.tower.layers):
            output, tape = lstm(x, self.lengths, self.states[0, index], self.states[1, index], weights)
            tapes.append((x, tape))
            x = output
        return x, tapes

    def infer(self, features: np.ndarray, mixed_precision: bool = False) -> np.ndarray:
        """See ``Tower``."""
        return self.tower.mlp.infer(self._lstm(features)[0], mixed_precision)

    def __call__(self, features: np.ndarray, mixed_precision: bool, exact_output: bool = False) -> tuple[np.ndarray, Backward]:
        """See ``Tower``. The backward pass reaches the weights only."""
        tower, (latent, tapes) = self.tower, self._lstm(features)
        output, mlp_backward = tower.mlp(latent, mixed_precision, exact_output)

        def backward(grad: np.ndarray, grads: np.ndarray) -> np.ndarray:
            grad, weight = mlp_backward(grad, grads), tower.mlp_weight
            for (x, tape), weights, views in zip(tapes[::-1], tower.layers[::-1], tower.views(grads)[::-1], strict=True):
                grad = _product(grad, weight, mixed_precision)
                grad, weight = lstm_backward(x, self.lengths, weights[1], tape, grad, views, mixed_precision), weights[0]
            return grad

        return output, backward
