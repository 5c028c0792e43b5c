"""Recognising the layers that the kernels can stand in for."""

from collections.abc import Iterable
from typing import Any

import torch as th
from torch import nn

from sb3_silfd.common.fast import kernels

#: Linear layers, each with its activation
Stack = list[tuple[Any, int]]

_ACTIVATIONS = {nn.Tanh: kernels.TANH, nn.ReLU: kernels.RELU, nn.Identity: kernels.IDENTITY}


class NoKernel(Exception):
    """Says why the kernels cannot stand in for a network."""


def stack_of(n_inputs: int, body: nn.Module, *head: nn.Module) -> Stack:
    """The layers of ``body`` and then ``head``."""
    modules, stack = [*(body if type(body) is nn.Sequential else [body]), *head, nn.Identity()], []
    for linear, activation in zip(modules[::2], modules[1::2], strict=False):
        if type(linear) is not nn.Linear or type(activation) not in _ACTIVATIONS:
            other = type(activation if type(linear) is nn.Linear else linear).__name__
            raise NoKernel(f"the network has a {other} where the kernels take Linear layers with ReLU or Tanh")
        if linear.bias is None or linear.weight.shape != (len(linear.bias), n_inputs):
            raise NoKernel("a layer has no bias, or does not fit its input")
        stack.append((linear, _ACTIVATIONS[type(activation)]))
        n_inputs = len(linear.bias)
    if not stack:
        raise NoKernel("the network has no layers")
    return stack


def check_tensors(model: nn.Module, stacks: Iterable[Stack], *others: nn.Parameter) -> None:
    """Raise unless these are all of the model's parameters, each used once, and they can be moved into one vector."""
    expected = [*(p for stack in stacks for linear, _ in stack for p in (linear.weight, linear.bias)), *others]
    if sorted(map(id, expected)) != sorted(map(id, model.parameters())):
        raise NoKernel("the network has tied weights, or parameters outside its layers")
    if not all(t.is_cpu for t in (*expected, *model.buffers())):
        raise NoKernel("the network is not on the CPU")
    if any(p.dtype != th.float32 or p.is_shared() for p in expected):
        raise NoKernel("the weights are not float32, or are in shared memory")
