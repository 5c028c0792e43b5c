"""A module's parameters as one vector."""

import numpy as np
import torch as th
from torch import nn

from sb3_silfd.common.fast.products import ALIGNMENT, aligned_matrix


class FlatParameters:
    """
    Moves parameters into one vector and leaves each a view of its segment, so a change to either shows in both.

    :param parameters: Distinct float32 parameters on the CPU
    """

    def __init__(self, parameters: list[nn.Parameter]):
        self.parameters = parameters
        self.index = {parameter: index for index, parameter in enumerate(parameters)}
        self.starts = np.cumsum([0] + [parameter.numel() + -parameter.numel() % ALIGNMENT for parameter in parameters])
        self._segments = [
            (slice(start, start + p.numel()), p.shape) for p, start in zip(parameters, self.starts, strict=False)
        ]
        self.weights = self.zeros()
        for parameter, view in zip(parameters, self.views(self.weights), strict=True):
            parameter.data = view.copy_(parameter.detach())

    def zeros(self) -> np.ndarray:
        """A new vector in this layout."""
        vector = aligned_matrix(1, self.starts[-1])[0]
        vector.fill(0)
        return vector

    def segment(self, parameter: nn.Parameter) -> slice:
        return self._segments[self.index[parameter]][0]

    def views(self, vector: np.ndarray) -> list[th.Tensor]:
        """Each parameter's part of ``vector``. Each has a storage of its own, so it is saved alone."""
        return [th.from_numpy(vector[segment].reshape(shape)) for segment, shape in self._segments]
