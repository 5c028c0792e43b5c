"""What an actor-critic MLP policy computes, run on its own weights without its modules."""

from typing import Any

import numpy as np
import torch as th
from sb3_contrib.common.maskable.distributions import MaskableCategoricalDistribution
from stable_baselines3.common.distributions import CategoricalDistribution, DiagGaussianDistribution
from stable_baselines3.common.torch_layers import MlpExtractor

from sb3_silfd.common.fast.distributions import Categorical, Gaussian
from sb3_silfd.common.fast.flat import FlatParameters
from sb3_silfd.common.fast.layers import Features, Stack, has_only, has_plain_features, stack_of
from sb3_silfd.common.fast.tower import Backward, Tower


class Network:
    """
    What an ``"MlpPolicy"`` computes. Build it with ``of``; it is valid until a module or tensor of the policy is replaced.

    :param policy: The policy, whose parameters become views of one vector
    :param actor: The layers of its actor
    :param critic: The layers of its critic
    """

    def __init__(self, policy: Any, actor: Stack, critic: Stack):
        self.flat = FlatParameters(list(policy.parameters()))
        self.actor, self.critic = Tower(actor, self.flat), Tower(critic, self.flat)
        self.features = Features(policy)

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
            not has_plain_features(policy)
            or not (extractor is policy.pi_features_extractor is policy.vf_features_extractor)
            or type(policy.mlp_extractor) is not MlpExtractor
        ):
            return None
        actor = stack_of(extractor.features_dim, policy.mlp_extractor.policy_net, policy.action_net)
        critic = stack_of(extractor.features_dim, policy.mlp_extractor.value_net, policy.value_net)
        log_std = [policy.log_std] if type(policy.action_dist) is DiagGaussianDistribution else []
        # Other parameters mean tied weights, gSDE or additions by the user
        if actor is None or critic is None or not has_only(policy, [actor, critic], *log_std):
            return None
        if log_std and policy.log_std.shape != actor[-1][0].bias.shape:
            return None
        with th.inference_mode(False):
            return cls(policy, actor, critic)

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
