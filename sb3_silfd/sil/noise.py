"""The size of a clone's exploration noise."""

import numpy as np
import torch as th
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_silfd.common.units import Units, has_action_noise

#: The standard deviations to try, in half the range of the actions
NOISES = (0.4, 0.2, 0.1, 0.05)


def may_choose_noise(model: OnPolicyAlgorithm) -> bool:
    """Whether its policy has noise on its actions, of a size that the user has not chosen."""
    return has_action_noise(model.policy) and "log_std_init" not in model.policy_kwargs


def set_noise(policy: ActorCriticPolicy, noise: float, units: Units) -> None:
    policy.log_std.detach().copy_(th.as_tensor(np.log(noise * _radius(units))))


def next_noise(policy: ActorCriticPolicy, units: Units) -> float:
    """Of ``NOISES``, the one after that which is nearest to the policy's; after the last, the first."""
    log_noise = np.mean(policy.log_std.detach().cpu().numpy() - np.log(_radius(units)))
    return NOISES[(np.abs(np.log(NOISES) - log_noise).argmin() + 1) % len(NOISES)]


def _radius(units: Units) -> np.ndarray | float:
    return 1.0 if units.radius is None else units.radius
