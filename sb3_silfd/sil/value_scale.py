"""Training a critic in units that suit the optimizer, while it predicts in the env's."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from torch import nn

#: The largest return comes out at about this many units
LARGEST_VALUE = 4.0


def value_unit(largest_return: float) -> float:
    """A unit for values up to ``largest_return`` in size. It is a power of two, so converting loses nothing."""
    return float(2.0 ** np.round(np.log2(largest_return / LARGEST_VALUE))) if largest_return > 0 else 1.0


def scale_output(layer: nn.Linear, factor: float) -> None:
    """Multiply what ``layer`` computes by ``factor``."""
    if factor != 1:
        layer.weight.detach().mul_(factor)
        layer.bias.detach().mul_(factor)


@contextmanager
def values_in(unit: float, value_net: nn.Linear) -> Iterator[None]:
    """Within the block, the critic whose last layer is ``value_net`` counts in ``unit``."""
    scale_output(value_net, 1 / unit)
    try:
        yield
    finally:
        scale_output(value_net, unit)
