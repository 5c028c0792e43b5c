"""The equations of SILfD on SAC. ``B`` is the batch size and ``D`` the number of action dimensions, scaled to [-1, 1]."""

from typing import NamedTuple

import torch as th
from torch.nn import functional as F

from sb3_silfd.common.likelihood import clipped_gaussian_log_prob

#: The standard deviation under which imitated actions are scored
LIKELIHOOD_STD = 0.3
#: A mean further out than this is pulled back, with this weight, so that noise can still take the action off its bound
MAX_MEAN, MAX_MEAN_WEIGHT = 2.0, 0.5


class ValueRange(NamedTuple):
    """
    The critic outputs the logit of a value's place between these bounds.

    Near either bound, its errors are then relative. So it resolves the small values far from a sparse reward, which a
    squared error would leave in its noise, and needs no unit for rewards.
    """

    low: float = th.inf
    high: float = -th.inf

    def widened(self, returns: th.Tensor, discounts: th.Tensor) -> ValueRange:
        """Take in the value of each transition if it repeated for ever. No value can lie outside all of those."""
        repeated = (returns / (1 - discounts))[~returns.isnan()]
        if not len(repeated):
            return self
        return ValueRange(min(self.low, repeated.min().item()), max(self.high, repeated.max().item()))

    def values(self, logits: th.Tensor) -> th.Tensor:
        return self.low + (self.high - self.low) * logits.sigmoid()

    def loss(self, logits: th.Tensor, targets: th.Tensor) -> th.Tensor:
        """
        The cross-entropy, which like the squared error is lowest at the targets' mean.

        :param logits: Shape (B, n_critics)
        :param targets: Shape (B,); NaN where the rewards are unknown
        """
        assert targets.shape == (len(logits),)
        places = (targets - self.low) / (self.high - self.low) if self.high > self.low else targets * 0 + 0.5
        places = places[:, None].expand_as(logits)
        return F.binary_cross_entropy_with_logits(logits, places.nan_to_num().clamp(0, 1), weight=~places.isnan())


def imitation_losses(means: th.Tensor, actions: th.Tensor) -> th.Tensor:
    """
    Half the squared error plus a constant, except that an action on a bound stands for any sample beyond it.

    :param means: The actor's outputs, shape (B, D), like ``actions``
    :return: Shape (B,)
    """
    assert means.shape == actions.shape
    std, bound = means.new_tensor(LIKELIHOOD_STD), means.new_tensor(1 - 1e-6)
    return -(LIKELIHOOD_STD**2) * clipped_gaussian_log_prob(means, std, actions, -bound, bound).sum(dim=1)


def ascent_loss(means: th.Tensor, action_gradients: th.Tensor) -> th.Tensor:
    """
    Moves each mean up the critic's gradient, scaled to a root mean square of 1.

    Against imitation with weight ``w``, an action then settles about ``1 / w`` from the imitated one, in any state or task.

    :param means: The actor's outputs, shape (B, D)
    :param action_gradients: At the clipped means. Parts that lead further beyond a bound are dropped.
    """
    assert means.shape == action_gradients.shape
    is_blocked = (means.detach().abs() > 1) & (means.detach() * action_gradients > 0)
    directions = F.normalize(action_gradients.masked_fill(is_blocked, 0), dim=1) * means.shape[1] ** 0.5
    return (MAX_MEAN_WEIGHT * F.softshrink(means, MAX_MEAN).square() - means * directions).sum() / len(means)
