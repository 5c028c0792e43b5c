"""How likely a policy is to take an action, as the env received it."""

from typing import cast

import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import PyTorchObs

ActorCritic = ActorCriticPolicy | MaskableActorCriticPolicy

# Squashed actions are kept this far from the bounds, where their log-density has no limit.
SQUASH_MARGIN = 1e-2


def clipped_gaussian_log_prob(
    mean: th.Tensor, std: th.Tensor, actions: th.Tensor, low: th.Tensor, high: th.Tensor
) -> th.Tensor:
    """
    Log-likelihood, per dimension, of a Gaussian sample that was then clipped to ``[low, high]``.

    An action on a bound stands for every sample beyond it, so it gets that tail's mass, not the density at the
    bound, which would pull the mean inward.

    :param mean: Shape (B, A), like ``actions`` and the result. The other arguments broadcast against it.
    """
    z = (actions - mean) / std
    density = -0.5 * z.square() - (std * (2 * th.pi) ** 0.5).log()
    at_high = actions >= high
    on_bound = at_high | (actions <= low)
    return th.where(on_bound, th.special.log_ndtr(th.where(at_high, -z, z)), density)


def evaluate_executed_actions(
    policy: ActorCritic,
    obs: PyTorchObs,
    actions: th.Tensor,
    action_masks: th.Tensor | None = None,
    clipped: bool = True,
    space: spaces.Space | None = None,
) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
    """
    ``policy.evaluate_actions`` for actions in the env's units: after clipping or unsquashing.

    :param actions: Shape (B, *action_space.shape)
    :param clipped: Use ``clipped_gaussian_log_prob`` for Box actions, and not the plain density
    :param space: The actions' space, where the policy is trained in other units than its own
    :return: Values, log-likelihoods and entropies, each of shape (B,). Where the entropy has no closed form, it is
        estimated as in SB3.
    """
    space = policy.action_space if space is None else space
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        actions = actions.float().flatten(1)
    if isinstance(space, spaces.Box) and policy.squash_output:
        low, high = _bounds(space, actions)
        actions = (2 * (actions - low) / (high - low) - 1).clamp(SQUASH_MARGIN - 1, 1 - SQUASH_MARGIN)
    if isinstance(space, spaces.Box) and clipped and not policy.squash_output:
        values, log_prob, entropy = _evaluate_clipped(cast(ActorCriticPolicy, policy), obs, actions, space)
    else:
        masks = {} if action_masks is None else {"action_masks": action_masks}
        values, log_prob, entropy = policy.evaluate_actions(obs, actions, **masks)  # type: ignore[arg-type]
    return values.flatten(), log_prob, -log_prob if entropy is None else entropy


def _evaluate_clipped(
    policy: ActorCriticPolicy, obs: PyTorchObs, actions: th.Tensor, space: spaces.Box
) -> tuple[th.Tensor, th.Tensor, th.Tensor | None]:
    if (evaluate := getattr(policy, "evaluate_clipped_actions", None)) and (fused := evaluate(obs, actions, space)):
        return fused
    # This leaves the distribution in `action_dist`, and a shared extractor runs only once.
    values, _, entropy = policy.evaluate_actions(obs, actions)
    gaussian = cast(th.distributions.Normal, policy.action_dist.distribution)
    log_probs = clipped_gaussian_log_prob(gaussian.loc, gaussian.scale, actions, *_bounds(space, actions))
    return values, log_probs.sum(1), entropy


def _bounds(space: spaces.Box, actions: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
    return actions.new_tensor(space.low.ravel()), actions.new_tensor(space.high.ravel())
