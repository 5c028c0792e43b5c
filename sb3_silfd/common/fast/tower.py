"""The forward and backward pass of one MLP: as a single kernel for a small batch, and through BLAS for a large one."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_silfd.common.fast import kernels
from sb3_silfd.common.fast.flat import FlatParameters
from sb3_silfd.common.fast.layers import Stack

#: Takes the gradient at a tower's output, and writes those of its parameters into ``FlatParameters.grads``, which is zero.
#: With ``of_inputs=True`` it returns the gradient of the inputs instead.
Backward = Callable[..., Any]

# Multiplications in a forward pass up to which plain loops beat a call to BLAS per layer
_MAX_LOOP_WORK = 300_000
# BLAS is several times slower at a product whose rows are shorter than this than at its transpose
_MIN_ROW_LENGTH = 16


class _Layer(NamedTuple):
    weight: th.Tensor
    transposed_weight: th.Tensor
    bias: np.ndarray
    activation: int
    weight_grad: th.Tensor
    bias_grad: np.ndarray


class Tower:
    """
    One MLP.

    :param stack: Linear layers and their activations
    :param flat: The vector that holds their parameters
    """

    def __init__(self, stack: Stack, flat: FlatParameters):
        self.flat = flat
        self.layers = []
        self.owned = np.zeros_like(flat.reached)
        layout = []
        for linear, activation in stack:
            w, b = flat.index[linear.weight], flat.index[linear.bias]
            weight, bias = linear.weight.detach(), linear.bias.detach().numpy()
            self.layers.append(_Layer(weight, weight.t(), bias, activation, flat.grad_views[w], flat.grad_views[b].numpy()))
            self.owned[[w, b]] = True
            layout.append((flat.starts[w], flat.starts[b], len(bias), activation))
        self.layout = np.array(layout, np.int64)
        self.n_units = sum(len(layer.bias) for layer in self.layers)
        self.max_loop_rows = _MAX_LOOP_WORK // sum(layer.weight.numel() for layer in self.layers)

    def __call__(self, features: np.ndarray) -> tuple[np.ndarray, Backward]:
        """The output for a batch of features, and its backward pass."""
        if len(features) <= self.max_loop_rows:
            units = np.empty(len(features) * self.n_units, np.float32)
            return kernels.mlp(features, self.flat.weights, self.layout, units), partial(self._loop_backward, features, units)
        tape, tensor = [], th.from_numpy(features)
        for layer in self.layers:
            inputs, tensor = tensor, th.mm(tensor, layer.transposed_weight)
            outputs = tensor.numpy()
            kernels.activate(outputs, layer.bias, layer.activation)
            tape.append((inputs, outputs))
        return outputs, partial(self._backward, tape)

    def _loop_backward(
        self, features: np.ndarray, tape: np.ndarray, output_grad: np.ndarray, of_inputs: bool = False
    ) -> np.ndarray:
        grads = np.zeros_like(self.flat.grads) if of_inputs else self.flat.grads
        return kernels.mlp_backward(grads, features, self.flat.weights, self.layout, tape, output_grad)

    def _backward(
        self, tape: list[tuple[th.Tensor, np.ndarray]], output_grad: np.ndarray, of_inputs: bool = False
    ) -> np.ndarray:
        grad = th.from_numpy(output_grad)
        for depth in reversed(range(len(tape))):
            layer, (inputs, outputs) = self.layers[depth], tape[depth]
            if of_inputs:
                kernels.activate_backward(grad.numpy(), outputs, layer.activation, np.empty_like(layer.bias))
                grad = th.mm(grad, layer.weight)
                continue
            kernels.activate_backward(grad.numpy(), outputs, layer.activation, layer.bias_grad)
            if inputs.shape[1] < _MIN_ROW_LENGTH:
                layer.weight_grad.copy_(th.mm(inputs.t(), grad).t())
            else:
                th.mm(grad.t(), inputs, out=layer.weight_grad)
            if depth:
                grad = th.mm(grad, layer.weight)
        return grad.numpy()
