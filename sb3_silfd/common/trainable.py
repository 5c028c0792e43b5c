"""A network together with its optimizer and its target network."""

from collections.abc import Callable

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.utils import get_parameters_by_name, polyak_update
from torch import nn

#: Where the L2 term pulls weights. At exactly 0, Adam takes unused ones down to subnormal numbers, which slow CPUs down.
L2_CENTER = 1e-9


class Trainable:
    """
    What an off-policy algorithm needs of a Q-network, an actor or a critic. This implementation runs the torch modules.

    :param module: The network. Calling the ``Trainable`` calls it, and ``target`` is called in the same way.
    :param optimizer: Its optimizer
    :param target: Its target network, if it has one
    """

    def __init__(self, module: nn.Module, optimizer: th.optim.Optimizer, target: nn.Module | None = None):
        self.module, self.optimizer = module, optimizer
        self._network: Callable[..., th.Tensor] = module
        self.target: Callable[..., th.Tensor] = module if target is None else target
        pair = () if target is None else (module, target)
        self._weights = [list(network.parameters()) for network in pair]
        self._running_stats = [get_parameters_by_name(network, ["running_"]) for network in pair]

    def __call__(self, obs: PyTorchObs, *args: th.Tensor) -> th.Tensor:
        return self._network(obs, *args)

    def q1_forward(self, obs: PyTorchObs, actions: th.Tensor) -> th.Tensor:
        """The values of a critic's first Q-function alone, shape (B, 1)."""
        return self._network.q1_forward(obs, actions)  # type: ignore[attr-defined]

    def step(self, loss: th.Tensor, l2_weight: float = 0.0, max_grad_norm: float | None = None) -> None:
        """Take a step on ``loss + l2_weight * sum(parameter ** 2)``. No other network's gradient is computed."""
        parameters = self._leaves()
        for parameter in parameters:
            parameter.grad = None
        loss.backward(inputs=parameters)
        if l2_weight:
            # Adding the term's gradient is far cheaper than differentiating it.
            reached = [parameter for parameter in parameters if parameter.grad is not None]
            with th.no_grad():
                offsets = th._foreach_sub(reached, L2_CENTER)
                th._foreach_add_([parameter.grad for parameter in reached], offsets, alpha=2 * l2_weight)  # type: ignore[misc]
        self._follow_gradient(parameters, max_grad_norm)

    def update_target(self, tau: float) -> None:
        """Move the target network the share ``tau`` of the way to the network, if there is one."""
        if self._weights:
            weights, target_weights = self._weights
            with th.no_grad():
                th._foreach_lerp_(target_weights, weights, tau)  # type: ignore[arg-type]
            polyak_update(self._running_stats[0], self._running_stats[1], tau=1.0)

    def _leaves(self) -> list[th.Tensor]:
        return [p for group in self.optimizer.param_groups for p in group["params"] if p.requires_grad]

    def _follow_gradient(self, parameters: list[th.Tensor], max_grad_norm: float | None) -> None:
        if max_grad_norm is not None:
            nn.utils.clip_grad_norm_(parameters, max_grad_norm, foreach=True)
        self.optimizer.step()
