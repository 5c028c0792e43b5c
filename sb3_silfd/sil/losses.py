"""Equations 3a and 3b of the SILfD paper."""

import torch as th


def sil_losses(
    log_probs: th.Tensor, entropies: th.Tensor, advantages: th.Tensor, ent_coef: float
) -> tuple[th.Tensor, th.Tensor]:
    """
    The policy loss ``-mean(log_prob * A+) - ent_coef * mean(entropy)`` and the value loss ``mean(A+ ** 2)``.

    :param log_probs: Of the replayed actions, shape (B,), like the next two
    :param entropies: Of the policy at the replayed observations
    :param advantages: ``R - V(s)``, not yet clipped. Only the value loss sends gradients through them.
    """
    if not log_probs.shape == entropies.shape == advantages.shape == (len(advantages),):
        raise ValueError(f"Expected three tensors of shape (B,), got {log_probs.shape}, {entropies.shape}, {advantages.shape}")
    clipped = advantages.clamp(min=0)
    policy_loss = -(log_probs * clipped.detach()).mean()
    if ent_coef:
        policy_loss = policy_loss - ent_coef * entropies.mean()
    return policy_loss, clipped.square().mean()
