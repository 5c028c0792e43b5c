"""The terms of DQfD's loss (Hester et al., 2018). ``B`` is the batch size and ``A`` the number of actions."""

import torch as th
from torch.nn import functional as F


def double_q_values(online_q_values: th.Tensor, target_q_values: th.Tensor) -> th.Tensor:
    """
    The target network's value of the action that the online network prefers.

    :param online_q_values: Shape (B, A).
    :param target_q_values: Shape (B, A).
    :return: Shape (B,).
    """
    assert online_q_values.shape == target_q_values.shape
    return target_q_values.gather(1, online_q_values.argmax(dim=1, keepdim=True)).squeeze(1)


def td_losses(q_taken: th.Tensor, targets: th.Tensor) -> th.Tensor:
    """
    The Huber loss, as in SB3's DQN, of each step against its 1-step and its n-step target.

    :param q_taken: Q(s, a), shape (B,).
    :param targets: Shape (2, B).
    :return: Shape (2, B).
    """
    assert targets.shape == (2, len(q_taken))
    return F.smooth_l1_loss(q_taken.expand_as(targets), targets, reduction="none")


def margin_losses(q_values: th.Tensor, actions: th.Tensor, is_demo: th.Tensor, margin: float) -> th.Tensor:
    """
    The large-margin loss ``max_a [Q(s, a) + margin * (a != a_demo)] - Q(s, a_demo)``, and 0 on the agent's own steps.

    :param q_values: Shape (B, A).
    :param actions: The actions taken, shape (B, 1).
    :param is_demo: Shape (B,).
    :param margin: By how much the demonstrated action should beat every other.
    :return: Shape (B,).
    """
    assert actions.shape == (len(q_values), 1) and is_demo.shape == (len(q_values),)
    margins = th.full_like(q_values, margin).scatter_(1, actions, 0.0)
    return ((q_values + margins).max(dim=1).values - q_values.gather(1, actions).squeeze(1)) * is_demo
