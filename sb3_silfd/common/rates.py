"""The learning rates of PPO and A2C: the actor's follows the KL divergence of its updates, and the rest have their own."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import A2C
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_silfd.common.units import has_action_noise

#: The actor's rate is adapted to move the policy this far in each update, and an update stops at three times that
TARGET_KL = 0.02
#: A2C's updates are small and many. Together they may move it that far in this many env steps, as one of PPO's does.
A2C_STEPS = 2048
#: While returns do not rise, the updates are mostly noise, which wears a clone down. So each update without a new best
#: average shrinks that distance by the first factor, down to the second.
STALE_DECAY, MIN_KL_SHARE = 0.95, 0.2
#: The rate stays above this share of the highest, and starts there after cloning
MIN_RATE_SHARE = 0.01
#: A clone takes a rate too low for its critic to keep up
CRITIC_RATE = 1e-3
#: The key under which a group of parameters holds the rate that it is to have in place of the schedule's
OWN_RATE = "own_lr"

_CRITIC_MODULES = ("vf_features_extractor.", "lstm_critic.", "critic.", "mlp_extractor.value_net.", "value_net.")


def update_size(model: OnPolicyAlgorithm) -> float:
    """The KL divergence by which ``model.train`` has just moved the policy; for A2C, in ``A2C_STEPS`` at that pace."""
    if not isinstance(model, A2C):
        return float(model.logger.name_to_value["train/approx_kl"])
    rollout = next(model.rollout_buffer.get())
    with th.no_grad():
        actions = rollout.actions.long().flatten() if isinstance(model.action_space, spaces.Discrete) else rollout.actions
        log_ratio = model.policy.evaluate_actions(rollout.observations, actions)[1] - rollout.old_log_prob
    return float(log_ratio.square().mean()) / 2 * max(A2C_STEPS / len(log_ratio), 1)


def adapted_rate(rate: float, kl: float, highest: float, n_stale: float = 0) -> float:
    """
    The learning rate to follow ``rate``, at which an update moved the policy by ``kl``. That grows as the rate's square.

    :param n_stale: Updates since the average return last rose above its best
    """
    target = TARGET_KL * max(STALE_DECAY**n_stale, MIN_KL_SHARE)
    return float(np.clip(rate * np.clip(np.sqrt(target / max(kl, 1e-12)), 0.5, 4), MIN_RATE_SHARE * highest, highest))


@contextmanager
def own_rates(policy: ActorCriticPolicy, noise_rate: float) -> Iterator[None]:
    """
    Within the block, the critic's own weights and the noise are in groups of the optimizer that have an ``OWN_RATE``.

    :param noise_rate: At a clone's rate, the noise would never shrink as the policy becomes precise
    """
    # A shared extractor is listed once, under its first name.
    rates = {id(parameter): CRITIC_RATE for name, parameter in policy.named_parameters() if name.startswith(_CRITIC_MODULES)}
    rates |= {id(policy.log_std): noise_rate} if has_action_noise(policy) else {}
    groups = policy.optimizer.param_groups
    others = [{**group, "params": [p for p in group["params"] if id(p) not in rates]} for group in groups]
    own = [
        {**groups[0], "params": [p for group in groups for p in group["params"] if rates.get(id(p)) == rate], OWN_RATE: rate}
        for rate in dict.fromkeys(rates.values())
    ]
    policy.optimizer.param_groups = [*others, *own]
    try:
        yield
    finally:
        for group, other in zip(groups, others, strict=True):
            group["lr"] = other["lr"]
        policy.optimizer.param_groups = groups
