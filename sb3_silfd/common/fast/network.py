"""What an actor-critic MLP policy computes, run on its own weights without its modules."""

from typing import Any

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
from sb3_silfd.common.fast.tower import Backward, Tower
from sb3_silfd.common.standardize import CLIP, StandardizeExtractor

_ACTIVATIONS = {nn.Tanh: kernels.TANH, nn.ReLU: kernels.RELU, nn.Identity: kernels.IDENTITY}


def _stack(n_inputs: int, hidden: nn.Module, head: nn.Module) -> list[tuple[Any, int]] | None:
    """Each linear layer with its activation, or None if the modules are anything else or do not fit together."""
    if type(hidden) is not nn.Sequential or len(hidden) % 2:
        return None
    modules, stack = [*hidden, head, nn.Identity()], []
    for linear, activation in zip(modules[::2], modules[1::2], strict=True):
        if type(linear) is not nn.Linear or type(activation) not in _ACTIVATIONS:
            return None
        if linear.bias is None or linear.weight.shape != (len(linear.bias), n_inputs):
            return None
        stack.append((linear, _ACTIVATIONS[type(activation)]))
        n_inputs = len(linear.bias)
    return stack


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
        extractor = policy.features_extractor
        self.n_features = extractor.features_dim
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
            or any(buffer.shape != (extractor.features_dim,) for buffer in extractor.buffers())
            or isinstance(policy.observation_space, spaces.Dict)
            or type(policy.mlp_extractor) is not MlpExtractor
        ):
            return None
        actor = _stack(extractor.features_dim, policy.mlp_extractor.policy_net, policy.action_net)
        critic = _stack(extractor.features_dim, policy.mlp_extractor.value_net, policy.value_net)
        if actor is None or critic is None:
            return None
        # Any other count means tied weights, gSDE or parameters added by the user
        expected = [parameter for linear, _ in actor + critic for parameter in (linear.weight, linear.bias)]
        if type(policy.action_dist) is DiagGaussianDistribution:
            if policy.log_std.shape != policy.action_net.bias.shape:
                return None
            expected.append(policy.log_std)
        if sorted(map(id, expected)) != sorted(map(id, policy.parameters())):
            return None
        if not all(t.is_cpu and t.dtype == th.float32 and not t.is_shared() for t in (*expected, *extractor.buffers())):
            return None
        with th.inference_mode(False):
            return cls(policy, actor, critic)

    def features(self, obs: th.Tensor) -> np.ndarray:
        """What the features extractor gives for a batch of observations."""
        if self.needs_preprocessing:
            obs = preprocess_obs(obs, self.space, self.normalize_images)  # type: ignore[assignment]
        inputs = np.ascontiguousarray(obs.numpy(), np.float32)
        if inputs.ndim < 2 or inputs.size != len(inputs) * self.n_features:
            raise ValueError(f"Expected a batch of observations with {self.n_features} features, got shape {inputs.shape}")
        return kernels.standardize(inputs.reshape(len(inputs), self.n_features), *self.statistics)

    def gradient(
        self,
        actor: tuple[Backward, np.ndarray | None],
        critic: tuple[Backward, np.ndarray | None],
        log_std_grad: np.ndarray | None,
    ) -> th.Tensor:
        """
        The gradient of the flat parameter vector. None stands for an output that the loss does not use.

        :param actor: The actor's backward pass and the gradient of its output
        :param critic: The same for the critic
        :param log_std_grad: The gradient of ``log_std``
        """
        if self.flat.leaf.grad is None:
            self.flat.reached.fill(False)
        self.flat.grads.fill(0)
        for tower, (backward, grad) in ((self.actor, actor), (self.critic, critic)):
            if grad is not None:
                backward(grad)
                self.flat.reached |= tower.owned
        if log_std_grad is not None:
            self.log_std_grad[:] = log_std_grad
            self.flat.reached[self.log_std_index] = True
        return th.from_numpy(self.flat.grads.copy())
