"""The size of a clone's exploration noise."""

import numpy as np
import torch as th
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_silfd.common.units import Units, has_action_noise

#: The standard deviations to try lie between these, in half the range of the actions
MAX_NOISE, MIN_NOISE = 0.4, 0.04


def may_choose_noise(model: OnPolicyAlgorithm) -> bool:
    """Whether its policy has noise on its actions, of a size that the user has not chosen."""
    return has_action_noise(model.policy) and "log_std_init" not in model.policy_kwargs


def noises(policy: ActorCriticPolicy) -> list[float]:
    """The deviations to try, each half the one before. With the first, the noise on all actions has a length of at most 1."""
    first = float(np.clip(len(policy.log_std) ** -0.5, MIN_NOISE, MAX_NOISE))
    return [first / 2**n for n in range(int(np.log2(first / MIN_NOISE)) + 1)]


def set_noise(policy: ActorCriticPolicy, noise: float, units: Units) -> None:
    policy.log_std.detach().copy_(th.as_tensor(np.log(noise * _radius(units))))


def next_noise(policy: ActorCriticPolicy, units: Units) -> float:
    """Of ``noises``, the one after that which is nearest to the policy's; after the last, the first."""
    log_noise = np.mean(policy.log_std.detach().cpu().numpy() - np.log(_radius(units)))
    sizes = noises(policy)
    return sizes[(np.abs(np.log(sizes) - log_noise).argmin() + 1) % len(sizes)]


def _radius(units: Units) -> np.ndarray | float:
    return 1.0 if units.radius is None else units.radius
