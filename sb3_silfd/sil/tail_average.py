"""Ending a call of ``learn`` with the average of the latest weights."""

import torch as th
from torch import nn

#: The average covers at most this share of the call's steps, so it never lags far behind
MAX_SHARE = 0.1


class TailAverage:
    """
    The mean of a network's weights over the end of a run. Noisy updates move them around a better point than any they visit.

    :param start: The timestep at which the run begins
    :param stop: The one at which it ends
    :param max_steps: The most timesteps to average over
    """

    def __init__(self, start: int, stop: int, max_steps: int):
        self._first, self._stop = stop - min(max_steps, MAX_SHARE * (stop - start)), stop
        self.clear()

    def clear(self) -> None:
        """Forget the weights so far, as when another network's have replaced them."""
        self._means: list[th.Tensor] = []
        self._count = 0

    def follow(self, network: nn.Module, timestep: int) -> None:
        """Take note of the weights, and at the end of the run replace them by their mean."""
        if timestep <= self._first:
            return
        weights = [parameter.detach() for parameter in network.parameters()]
        self._means, self._count = self._means or [tensor.clone() for tensor in weights], self._count + 1
        th._foreach_lerp_(self._means, weights, 1 / self._count)
        if timestep >= self._stop:
            th._foreach_copy_(weights, self._means)
            self.clear()
