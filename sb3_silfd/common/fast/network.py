"""The forward and backward pass of an actor-critic MLP, run on the policy's own weights without its modules."""

from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.distributions import MaskableCategoricalDistribution
from stable_baselines3.common.distributions import CategoricalDistribution, DiagGaussianDistribution
from stable_baselines3.common.preprocessing import is_image_space, preprocess_obs
from stable_baselines3.common.torch_layers import FlattenExtractor, MlpExtractor
from torch import nn

from sb3_silfd.common.fast import kernels
from sb3_silfd.common.fast.distributions import Categorical, Gaussian
from sb3_silfd.common.fast.flat import FlatParameters
from sb3_silfd.common.standardize import CLIP, StandardizeExtractor

_ACTIVATIONS = {nn.Tanh: kernels.TANH, nn.ReLU: kernels.RELU, nn.Identity: kernels.IDENTITY}
# Multiplications in a forward pass up to which plain loops beat a call to BLAS per layer
_MAX_LOOP_WORK = 80_000
# BLAS is several times slower at a product whose rows are shorter than this than at its transpose
_MIN_ROW_LENGTH = 16


class _Layer(NamedTuple):
    weight: th.Tensor
    transposed_weight: th.Tensor
    bias: np.ndarray
    activation: int
    weight_grad: th.Tensor
    bias_grad: np.ndarray


def _stack(hidden: nn.Module, head: nn.Module) -> list[tuple[Any, int]] | None:
    """Each linear layer with its activation, or None if the modules are anything else."""
    if type(hidden) is not nn.Sequential or len(hidden) % 2:
        return None
    modules = [*hidden, head, nn.Identity()]
    pairs = list(zip(modules[::2], modules[1::2], strict=True))
    if all(type(linear) is nn.Linear and linear.bias is not None and type(act) in _ACTIVATIONS for linear, act in pairs):
        return [(linear, _ACTIVATIONS[type(act)]) for linear, act in pairs]
    return None


class Tower:
    """
    The actor or the critic.

    :param stack: Linear layers and their activations
    :param flat: The vector that holds their parameters
    """

    def __init__(self, stack: list[tuple[Any, int]], flat: FlatParameters):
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
        self.max_loop_rows = _MAX_LOOP_WORK // sum(layer.weight.numel() for layer in self.layers)

    def __call__(self, features: th.Tensor) -> np.ndarray:
        """The output alone."""
        rows = features.numpy()
        if len(rows) <= self.max_loop_rows:
            return kernels.mlp(rows, self.flat.weights, self.layout)
        return self.forward(features)[0]

    def forward(self, features: th.Tensor) -> tuple[np.ndarray, list[tuple[th.Tensor, np.ndarray]]]:
        """The output, and each layer's input and output for ``backward``."""
        tape = []
        for layer in self.layers:
            inputs, features = features, th.mm(features, layer.transposed_weight)
            outputs = features.numpy()
            kernels.activate(outputs, layer.bias, layer.activation)
            tape.append((inputs, outputs))
        return outputs, tape

    def backward(self, tape: list[tuple[th.Tensor, np.ndarray]], grad: th.Tensor) -> None:
        """Write the gradients of this tower's parameters into ``flat.grads``, given that of its output."""
        for depth in reversed(range(len(tape))):
            layer, (inputs, outputs) = self.layers[depth], tape[depth]
            kernels.activate_backward(grad.numpy(), outputs, layer.activation, layer.bias_grad)
            if inputs.shape[1] < _MIN_ROW_LENGTH:
                layer.weight_grad.copy_(th.mm(inputs.t(), grad).t())
            else:
                th.mm(grad.t(), inputs, out=layer.weight_grad)
            if depth:
                grad = th.mm(grad, layer.weight)
        self.flat.reached |= self.owned


class Network:
    """
    What an ``"MlpPolicy"`` computes. Build it with ``of``; it is valid until a module or tensor of the policy is replaced.

    :param policy: The policy, whose parameters become views of one vector
    :param actor: The layers of its actor
    :param critic: The layers of its critic
    """

    def __init__(self, policy: Any, actor: list[tuple[Any, int]], critic: list[tuple[Any, int]]):
        self.flat = FlatParameters(list(policy.parameters()))
        self.actor, self.critic = Tower(actor, self.flat), Tower(critic, self.flat)

        self.space, self.normalize_images = policy.observation_space, policy.normalize_images
        self.needs_preprocessing = not isinstance(self.space, (spaces.Box, spaces.MultiBinary)) or is_image_space(self.space)
        self.n_features = actor[0][0].in_features
        extractor = policy.features_extractor
        if type(extractor) is StandardizeExtractor:
            self.statistics = (extractor.mean.numpy(), extractor.scale.numpy(), float(CLIP))
        else:
            self.statistics = (np.zeros(self.n_features, np.float32), np.ones(self.n_features, np.float32), np.inf)

        #: None for the distributions that have no counterpart here
        self.distribution: Gaussian | Categorical | None = None
        self.clipped_distribution: Gaussian | None = None
        if type(policy.action_dist) is DiagGaussianDistribution:
            self.log_std_index = self.flat.index[policy.log_std]
            self.log_std_grad = self.flat.grad_views[self.log_std_index].numpy()
            log_std, space = policy.log_std.detach().numpy(), policy.action_space
            bounds = np.array([space.low, space.high], np.float32).reshape(2, len(log_std))
            self.distribution, self.clipped_distribution = Gaussian(log_std), Gaussian(log_std, bounds)
        elif type(policy.action_dist) in (CategoricalDistribution, MaskableCategoricalDistribution):
            self.distribution = Categorical()

    @classmethod
    def of(cls, policy: Any) -> "Network | None":
        """The network of a plain float32 MLP policy on the CPU, and None for any other."""
        extractor = policy.features_extractor
        if (
            type(extractor) not in (FlattenExtractor, StandardizeExtractor)
            or not (extractor is policy.pi_features_extractor is policy.vf_features_extractor)
            or isinstance(policy.observation_space, spaces.Dict)
            or type(policy.mlp_extractor) is not MlpExtractor
        ):
            return None
        actor = _stack(policy.mlp_extractor.policy_net, policy.action_net)
        critic = _stack(policy.mlp_extractor.value_net, policy.value_net)
        if actor is None or critic is None:
            return None
        # Any other count means tied weights, gSDE or parameters added by the user
        expected = [parameter for linear, _ in actor + critic for parameter in (linear.weight, linear.bias)]
        expected += [policy.log_std] if type(policy.action_dist) is DiagGaussianDistribution else []
        if sorted(map(id, expected)) != sorted(map(id, policy.parameters())):
            return None
        if type(policy.action_dist) is DiagGaussianDistribution and policy.log_std.shape != actor[-1][0].bias.shape:
            return None
        if not all(t.is_cpu and t.dtype == th.float32 and not t.is_shared() for t in (*expected, *extractor.buffers())):
            return None
        with th.inference_mode(False):
            return cls(policy, actor, critic)

    def features(self, obs: th.Tensor) -> th.Tensor:
        """What the features extractor gives for a batch of observations."""
        if self.needs_preprocessing:
            obs = preprocess_obs(obs, self.space, self.normalize_images)  # type: ignore[assignment]
        inputs = np.ascontiguousarray(obs.numpy(), np.float32)
        if inputs.ndim < 2 or inputs.size != len(inputs) * self.n_features:
            raise ValueError(f"Expected a batch of observations with {self.n_features} features, got shape {inputs.shape}")
        features = th.empty(len(inputs), self.n_features, dtype=th.float32)
        kernels.standardize(inputs.reshape(len(inputs), self.n_features), *self.statistics, features.numpy())
        return features

    def gradient(
        self, actor: tuple[list, th.Tensor | None], critic: tuple[list, th.Tensor | None], log_std_grad: np.ndarray | None
    ) -> th.Tensor:
        """
        The gradient of the flat parameter vector. None stands for an output that the loss does not use.

        :param actor: The actor's tape and the gradient of its output
        :param critic: The same for the critic
        :param log_std_grad: The gradient of ``log_std``
        """
        if self.flat.leaf.grad is None:
            self.flat.reached.fill(False)
        self.flat.grads.fill(0)
        for tower, (tape, grad) in ((self.actor, actor), (self.critic, critic)):
            if grad is not None:
                tower.backward(tape, grad.contiguous())
        if log_std_grad is not None:
            self.log_std_grad[:] = log_std_grad
            self.flat.reached[self.log_std_index] = True
        return th.from_numpy(self.flat.grads).clone()
