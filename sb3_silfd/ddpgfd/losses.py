"""The terms of DDPGfD's losses and priorities. ``B`` is the batch size and ``D`` the number of action dimensions."""

import torch as th


def critic_loss(td_errors: th.Tensor, weights: th.Tensor, n_step_weight: float) -> th.Tensor:
    """
    The importance-weighted mean of ``td_error ** 2 + n_step_weight * n_step_td_error ** 2``.

    :param td_errors: The 1-step and the n-step errors, shape (2, B).
    :param weights: Importance weights, shape (B,).
    :param n_step_weight: Weight of the n-step term.
    """
    assert td_errors.shape == (2, len(weights))
    one_step, n_step = td_errors.square() @ weights
    return th.add(one_step, n_step, alpha=n_step_weight) / len(weights)


def cloning_loss(actions: th.Tensor, labels: th.Tensor, label_weights: th.Tensor, counted: th.Tensor) -> th.Tensor:
    """
    The mean squared error between the actor's actions and those to be cloned, over the steps that have one.

    :param actions: The actor's actions, shape (B, D).
    :param labels: The actions to be cloned, shape (B, D).
    :param label_weights: How much each step weighs (importance, consensus, Q-filter), shape (B,).
    :param counted: Which steps have an action to be cloned, shape (B,).
    """
    assert actions.shape == labels.shape and label_weights.shape == counted.shape == (len(actions),)
    return (actions - labels).square().mean(dim=1) @ (label_weights * counted) / counted.sum().clamp(min=1)


def priorities(td_errors: th.Tensor, action_gradients: th.Tensor, gradient_weight: float) -> th.Tensor:
    """
    ``td_error ** 2 + gradient_weight * |grad_a Q(s, a)| ** 2``. The buffer adds the two constants.

    :param td_errors: The 1-step errors, shape (B,).
    :param action_gradients: The critic's gradient with respect to the stored action, shape (B, D).
    :param gradient_weight: Weight of the gradient term (lambda).
    :return: Shape (B,).
    """
    assert td_errors.shape == (len(action_gradients),)
    return th.add(td_errors.square(), action_gradients.square().sum(dim=1), alpha=gradient_weight)
