"""Recognising the layers that the kernels can stand in for."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch as th
from torch import nn

from sb3_silfd.common.fast import kernels


class Layer(NamedTuple):
    """A linear map, perhaps a ``LayerNorm``, and an activation."""

    #: The weight and the bias, and then those of the ``LayerNorm``
    parameters: list[nn.Parameter]
    activation: int


Stack = list[Layer]

_ACTIVATIONS = {nn.Tanh: kernels.TANH, nn.ReLU: kernels.RELU, nn.Identity: kernels.IDENTITY}


class NoKernel(Exception):
    """Says why the kernels cannot stand in for a network."""


def stack_of(n_inputs: int | None, body: nn.Module, *head: nn.Module) -> Stack:
    """The layers of ``body`` and then ``head``, which take ``n_inputs`` if that is given."""
    modules: list[Any] = [*(body if type(body) is nn.Sequential else [body]), *head]  # type: ignore[misc]
    stack = []
    while modules:
        linear = modules.pop(0)
        if type(linear) is not nn.Linear:
            raise NoKernel(f"the kernels take Linear, LayerNorm and ReLU or Tanh, not {type(linear).__name__}")
        parameters, width = [linear.weight, linear.bias], len(linear.weight)
        if modules and type(modules[0]) is nn.LayerNorm and modules[0].eps == kernels.LAYER_NORM_EPS:
            norm = modules.pop(0)
            parameters += [norm.weight, norm.bias]
        if n_inputs not in (None, linear.weight.shape[1]) or any(p is None or p.shape != (width,) for p in parameters[1:]):
            raise NoKernel("a layer has no bias, or does not fit its input")
        activation = _ACTIVATIONS[type(modules.pop(0))] if modules and type(modules[0]) in _ACTIVATIONS else kernels.IDENTITY
        stack.append(Layer(parameters, activation))  # type: ignore[arg-type]
        n_inputs = width
    if not stack:
        raise NoKernel("the network has no layers")
    return stack


def check_tensors(model: nn.Module, stacks: Iterable[Stack], *others: nn.Parameter) -> None:
    """Raise unless these are all of the model's parameters, each used once, and they can be moved into one vector."""
    expected = [*(p for stack in stacks for layer in stack for p in layer.parameters), *others]
    if sorted(map(id, expected)) != sorted(map(id, model.parameters())):
        raise NoKernel("the network has tied weights, or parameters outside its layers")
    if not all(t.is_cpu for t in (*expected, *model.buffers())):
        raise NoKernel("the network is not on the CPU")
    if any(p.dtype != th.float32 or p.is_shared() for p in expected):
        raise NoKernel("the weights are not float32, or are in shared memory")
