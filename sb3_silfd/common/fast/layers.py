"""Recognising the features extractors and layers that the kernels can stand in for."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, preprocess_obs
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

from sb3_silfd.common.fast import kernels
from sb3_silfd.common.standardize import CLIP, StandardizeExtractor

#: Linear layers, each with its activation
Stack = list[tuple[Any, int]]

_ACTIVATIONS = {nn.Tanh: kernels.TANH, nn.ReLU: kernels.RELU, nn.Identity: kernels.IDENTITY}


def stack_of(n_inputs: int, body: nn.Module, *head: nn.Module) -> Stack | None:
    """The layers of ``body`` and then ``head``, or None if the modules are anything else or do not fit together."""
    if type(body) is not nn.Sequential:
        return None
    modules, stack = [*body, *head, nn.Identity()], []
    for linear, activation in zip(modules[::2], modules[1::2], strict=False):
        if type(linear) is not nn.Linear or type(activation) not in _ACTIVATIONS:
            return None
        if linear.bias is None or linear.weight.shape != (len(linear.bias), n_inputs):
            return None
        stack.append((linear, _ACTIVATIONS[type(activation)]))
        n_inputs = len(linear.bias)
    return stack or None


def has_plain_features(model: Any) -> bool:
    """Whether ``Features`` can stand in for the extractor of an SB3 ``BaseModel``."""
    extractor = model.features_extractor
    return (
        type(extractor) in (FlattenExtractor, StandardizeExtractor)
        and all(buffer.shape == (extractor.features_dim,) for buffer in extractor.buffers())
        and not isinstance(model.observation_space, spaces.Dict)
    )


def has_only(model: Any, stacks: Iterable[Stack], *others: nn.Parameter) -> bool:
    """Whether these are all of the model's parameters, each used once, and its tensors are private float32 on the CPU."""
    expected = [*(p for stack in stacks for linear, _ in stack for p in (linear.weight, linear.bias)), *others]
    return sorted(map(id, expected)) == sorted(map(id, model.parameters())) and all(
        t.is_cpu and t.dtype == th.float32 and not t.is_shared() for t in (*expected, *model.features_extractor.buffers())
    )


class Features:
    """What the features extractor of ``model`` gives for a batch of observations."""

    def __init__(self, model: Any):
        self.space, self.normalize_images = model.observation_space, model.normalize_images
        self.needs_preprocessing = not isinstance(self.space, (spaces.Box, spaces.MultiBinary)) or is_image_space(self.space)
        extractor = model.features_extractor
        self.n_features = extractor.features_dim
        if type(extractor) is StandardizeExtractor:
            self.statistics = (extractor.mean.numpy(), extractor.scale.numpy(), float(CLIP))
        else:
            self.statistics = (np.zeros(self.n_features, np.float32), np.ones(self.n_features, np.float32), np.inf)

    def __call__(self, obs: th.Tensor) -> np.ndarray:
        if self.needs_preprocessing:
            obs = preprocess_obs(obs, self.space, self.normalize_images)  # type: ignore[assignment]
        inputs = np.ascontiguousarray(obs.numpy(), np.float32)
        if inputs.ndim < 2 or inputs.size != len(inputs) * self.n_features:
            raise ValueError(f"Expected a batch of observations with {self.n_features} features, got shape {inputs.shape}")
        return kernels.standardize(inputs.reshape(len(inputs), self.n_features), *self.statistics)
