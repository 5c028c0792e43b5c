"""A whole network as one node of torch's autograd graph, whose only input is the flat parameter vector."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th

from sb3_silfd.common.fast.distributions import Categorical, Gaussian, Masks
from sb3_silfd.common.fast.network import Network


class Node(th.autograd.Function):
    """Attaches results that are already computed to the graph. ``gradient`` takes theirs, and gives that of ``leaf``."""

    @staticmethod
    def forward(ctx: Any, leaf: th.Tensor, results: tuple[np.ndarray, ...], gradient: Callable[..., th.Tensor]) -> Any:
        ctx.set_materialize_grads(False)
        ctx.gradient = gradient
        return tuple(map(th.from_numpy, results))

    @staticmethod
    def backward(ctx: Any, *grads: th.Tensor | None) -> tuple[th.Tensor, None, None]:
        if th.is_grad_enabled():
            raise RuntimeError("Gradients of gradients are not available inside `fused_updates`")
        return ctx.gradient(*[None if grad is None else grad.contiguous().numpy() for grad in grads]), None, None


def heads(network: Network, obs: th.Tensor) -> tuple[th.Tensor, ...]:
    """The values (B, 1), the actor's output (B, A) and, for a Gaussian policy, ``log_std`` (A,)."""
    features = network.features(obs)
    (values, critic_backward), (output, actor_backward) = network.critic(features), network.actor(features)

    def gradient(
        values_grad: np.ndarray | None, output_grad: np.ndarray | None, log_std_grad: np.ndarray | None = None
    ) -> th.Tensor:
        return network.gradient((actor_backward, output_grad), (critic_backward, values_grad), log_std_grad)

    log_std = [network.distribution.log_std.copy()] if isinstance(network.distribution, Gaussian) else []
    return Node.apply(network.flat.leaf, (values, output, *log_std), gradient)


def evaluate_actions(
    network: Network, distribution: Gaussian | Categorical | None, obs: th.Tensor, actions: th.Tensor, masks: Masks = None
) -> tuple[th.Tensor, ...] | None:
    """Values, log-probabilities and entropy, or None where the case needs SB3's distribution."""
    if distribution is None:
        return None
    features = network.features(obs)
    output, actor_backward = network.actor(features)
    evaluation = distribution.evaluate(output, actions.numpy().copy(), masks)
    if evaluation is None:
        return None
    values, critic_backward = network.critic(features)

    def gradient(values_grad: np.ndarray | None, *grads: np.ndarray | None) -> th.Tensor:
        output_grad = log_std_grad = None
        if any(grad is not None for grad in grads):
            arrays = [np.zeros(len(output), np.float32) if grad is None else grad for grad in grads]
            output_grad, log_std_grad = evaluation.backward(*arrays)
        return network.gradient((actor_backward, output_grad), (critic_backward, values_grad), log_std_grad)

    return Node.apply(network.flat.leaf, (values, evaluation.log_prob, evaluation.entropy), gradient)
