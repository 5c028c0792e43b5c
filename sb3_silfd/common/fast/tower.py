"""The forward and backward pass of one MLP."""

from collections.abc import Callable

import numpy as np
import torch as th

from sb3_silfd.common.fast import kernels
from sb3_silfd.common.fast.flat import FlatParameters
from sb3_silfd.common.fast.layers import Stack
from sb3_silfd.common.fast.memory import keep_freed_memory

#: Takes the gradient at a tower's output, which it may overwrite, and a flat vector to which it adds that of the
#: weights. It returns the gradient at the first linear map's output, or without a vector that of the inputs.
Backward = Callable[..., np.ndarray]

# The kernels use one thread. From this many threads, and multiplications in a forward pass, torch's products are used.
_MIN_THREADS, _MIN_THREADED_WORK = 4, 50_000_000


class Tower:
    """
    One MLP.

    :param stack: Its layers
    :param flat: The vector that holds their parameters
    """

    def __init__(self, stack: Stack, flat: FlatParameters):
        keep_freed_memory()
        self._weights = flat.weights
        #: Which of the vector's parameters are the tower's
        self.owned = np.zeros(len(flat.parameters), np.bool_)
        layout = []
        for parameters, activation in stack:
            indices = [flat.index[parameter] for parameter in parameters]
            self.owned[indices] = True
            layout.append([*flat.starts[indices], *[-1] * (4 - len(indices)), len(parameters[0]), activation])
        self._layout = np.array(layout, np.int64)
        self._n_inputs = stack[0].parameters[0].shape[1]
        self._n_weights = sum(layer.parameters[0].numel() for layer in stack)

    def _kernels(self, features: np.ndarray) -> tuple[Callable, Callable]:
        if features.shape[1] != self._n_inputs:
            raise ValueError(f"The network takes {self._n_inputs} inputs, and got shape {features.shape}")
        if len(features) * self._n_weights >= _MIN_THREADED_WORK and th.get_num_threads() >= _MIN_THREADS:
            return kernels.mlp.__wrapped__, kernels.mlp_backward.__wrapped__
        return kernels.mlp, kernels.mlp_backward

    def infer(self, features: np.ndarray, mixed_precision: bool = False) -> np.ndarray:
        """The output for a batch of features."""
        return self._kernels(features)[0](features, self._weights, self._layout, mixed_precision)[0]

    def __call__(self, features: np.ndarray, mixed_precision: bool, exact_output: bool = False) -> tuple[np.ndarray, Backward]:
        """
        The output for a batch of features, and its backward pass.

        :param mixed_precision: Allow bfloat16 in wide products
        :param exact_output: Allow it in the backward pass only
        """
        (mlp, mlp_backward), weights = self._kernels(features), self._weights
        output, tape = mlp(features, weights, self._layout, mixed_precision and not exact_output)

        def backward(grad: np.ndarray, grads: np.ndarray | None = None) -> np.ndarray:
            of_inputs = grads is None
            return mlp_backward(
                features, weights, self._layout, mixed_precision, tape, tape if of_inputs else grads, grad, of_inputs
            )

        return output, backward
