"""A module's parameters as one vector."""

import numpy as np
import torch as th
from torch import nn

from sb3_silfd.common.fast.kernels import ALIGNMENT


class FlatParameters:
    """
    Moves parameters into one vector and leaves each a view of its segment, so a change to either shows in both.

    :param parameters: Distinct float32 parameters on the CPU
    """

    def __init__(self, parameters: list[nn.Parameter]):
        self.parameters = parameters
        self.index = {parameter: index for index, parameter in enumerate(parameters)}
        self.starts = np.cumsum([0] + [parameter.numel() + -parameter.numel() % ALIGNMENT for parameter in parameters])
        self.weights, views = self.new_vector()
        for parameter, view in zip(parameters, views, strict=True):
            parameter.data = view.copy_(parameter.detach())
        #: All the weights as one leaf of the autograd graph
        self.leaf = nn.Parameter(th.from_numpy(self.weights))
        #: Where a backward pass assembles its result
        self.grads, self.grad_views = self.new_vector()
        #: Which parameters the gradient of ``leaf`` reaches: torch's optimizers skip the others
        self.reached = np.zeros(len(parameters), np.bool_)

    def new_vector(self) -> tuple[np.ndarray, list[th.Tensor]]:
        """Zeros in this layout, and a view per parameter. Each view has a storage of its own, so it is saved alone."""
        vector = th.zeros(int(self.starts[-1]), dtype=th.float32).numpy()
        segments = zip(self.parameters, self.starts[:-1], strict=True)
        return vector, [th.from_numpy(vector[start : start + p.numel()].reshape(p.shape)) for p, start in segments]

    def scatter_grad(self) -> None:
        """Give each parameter its part of the gradient of ``leaf``."""
        if self.leaf.grad is not None:
            self.grads[:] = self.leaf.grad.numpy()
            for parameter, view, reached in zip(self.parameters, self.grad_views, self.reached.tolist(), strict=True):
                parameter.grad = view if reached else None

    def drop_scattered_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None
