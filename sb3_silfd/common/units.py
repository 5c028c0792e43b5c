"""Training a policy in units that suit the optimizer, while it acts and predicts in the env's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, cast

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.distributions import DiagGaussianDistribution
from torch import nn

from sb3_silfd.common.likelihood import ActorCritic

#: The largest return comes out at about this many units
LARGEST_VALUE = 4.0
#: Bounds beyond this, such as the largest float, stand for none
UNBOUNDED = 1e9


def value_unit(largest_return: float) -> float:
    """A unit for values up to ``largest_return`` in size. It is a power of two, so converting loses nothing."""
    return float(2.0 ** np.round(np.log2(largest_return / LARGEST_VALUE))) if largest_return > 0 else 1.0


def has_action_noise(policy: ActorCritic) -> bool:
    """Whether the policy adds Gaussian noise to Box actions, with a ``log_std`` for each."""
    return isinstance(policy.action_dist, DiagGaussianDistribution)


class Units(NamedTuple):
    """
    Values count in ``value``. Box actions count from ``center`` in ``radius``, each of shape (A,), unless those are None.
    """

    value: float = 1.0
    center: np.ndarray | None = None
    radius: np.ndarray | None = None

    def with_actions(self, policy: ActorCritic, demonstrated: np.ndarray) -> Units:
        """These units, with the bounds of the actions at ±1. Where one is missing, the ``demonstrated`` range stands in."""
        space = policy.action_space
        if not isinstance(space, spaces.Box) or not has_action_noise(policy):
            return self
        low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
        shown = demonstrated.reshape(-1, len(low)) if len(demonstrated) else np.zeros((1, len(low)))
        low, high = np.where(low < -UNBOUNDED, shown.min(0), low), np.where(high > UNBOUNDED, shown.max(0), high)
        center, radius = np.array([(low + high) / 2, np.where(high > low, (high - low) / 2, 1)], np.float32)
        return Units(self.value, center, radius) if center.any() or (radius != 1).any() else Units(self.value)

    def actions(self, actions: np.ndarray) -> np.ndarray:
        """A batch of actions, in these units."""
        if self.center is None:
            return actions
        return (actions.reshape(len(actions), -1).astype(np.float32) - self.center) / self.radius

    def convert_rollout(self, buffer: RolloutBuffer) -> None:
        """Bring a full rollout buffer into these units, in place."""
        for array in (buffer.values, buffer.returns, buffer.advantages):
            array /= self.value
        if self.radius is not None:
            buffer.actions[:] = (buffer.actions - self.center) / self.radius
            buffer.log_probs += np.log(self.radius).sum()

    def to_env(self, policy: ActorCritic) -> None:
        """Make a policy whose outputs count in these units count in the env's."""
        _transform(policy, self.value, self.radius, self.center)

    @contextmanager
    def applied(self, policy: ActorCritic) -> Iterator[None]:
        """Within the block, the policy's values and actions count in these units."""
        if self.center is None or self.radius is None:
            _transform(policy, 1 / self.value, None, None)
        else:
            _transform(policy, 1 / self.value, 1 / self.radius, -self.center / self.radius)
        try:
            yield
        finally:
            self.to_env(policy)


def _transform(policy: ActorCritic, value_factor: float, factors: np.ndarray | None, shifts: np.ndarray | None) -> None:
    """Turn the values ``v`` into ``value_factor * v``, and the actions ``a`` into ``factors * a + shifts``."""
    if value_factor != 1:
        policy.value_net.weight.detach().mul_(value_factor)
        policy.value_net.bias.detach().mul_(value_factor)
    if factors is not None:
        head = cast(nn.Linear, policy.action_net)
        scale, shift = (th.as_tensor(array, device=policy.device) for array in (factors, shifts))
        head.weight.detach().mul_(scale[:, None])
        head.bias.detach().mul_(scale).add_(shift)
        cast(th.Tensor, policy.log_std).detach().add_(scale.log())
