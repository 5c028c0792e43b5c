"""DQN policies with the dueling head of Wang et al. (2016)."""

import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import create_mlp
from stable_baselines3.dqn.policies import CnnPolicy, DQNPolicy, MultiInputPolicy, QNetwork
from torch import nn


class DuelingHead(nn.Module):
    """``Q(s, a) = V(s) + A(s, a) - mean(A(s, .))``, with one MLP for each of V and A on the same features."""

    def __init__(self, value: nn.Module, advantages: nn.Module):
        super().__init__()
        self.value, self.advantages = value, advantages

    def forward(self, features: th.Tensor) -> th.Tensor:
        advantages = self.advantages(features)
        return self.value(features) + advantages - advantages.mean(dim=1, keepdim=True)


class DuelingPolicy(DQNPolicy):
    """``DQNPolicy`` with a ``DuelingHead``. Each of its two streams has the layers of ``net_arch``."""

    def make_q_net(self) -> QNetwork:
        network = super().make_q_net()
        value = nn.Sequential(*create_mlp(network.features_dim, 1, network.net_arch, network.activation_fn))
        network.q_net = DuelingHead(value, network.q_net).to(self.device)  # type: ignore[assignment]
        return network


class DuelingCnnPolicy(DuelingPolicy, CnnPolicy):
    """The same for images."""


class DuelingMultiInputPolicy(DuelingPolicy, MultiInputPolicy):
    """The same for Dict observations."""


def dueling_policy(policy_class: type[BasePolicy]) -> type[BasePolicy]:
    """The dueling counterpart of one of SB3's three DQN policies."""
    if issubclass(policy_class, DuelingPolicy):
        return policy_class
    counterparts = {DQNPolicy: DuelingPolicy, CnnPolicy: DuelingCnnPolicy, MultiInputPolicy: DuelingMultiInputPolicy}
    if policy_class not in counterparts:
        raise ValueError(f"For `dueling`, derive {policy_class.__name__} from {__name__}.DuelingPolicy.")
    return counterparts[policy_class]  # type: ignore[index]
