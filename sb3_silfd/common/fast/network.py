"""What an actor-critic MLP policy computes, run on its own weights without its modules."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch as th
from sb3_contrib.common.maskable.distributions import MaskableCategoricalDistribution
from stable_baselines3.common.distributions import CategoricalDistribution, DiagGaussianDistribution
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import MlpExtractor

from sb3_silfd.common.fast.distributions import UNBOUNDED, Categorical, Gaussian, Masks, TorchDistribution
from sb3_silfd.common.fast.features import Features
from sb3_silfd.common.fast.flat import FlatParameters
from sb3_silfd.common.fast.layers import NoKernel, check_tensors, stack_of
from sb3_silfd.common.fast.tower import Tower


class Batch(NamedTuple):
    """What a policy makes of some observations and actions. The arrays have shape (B,), and are not to be edited."""

    #: Empty if the critic was left out
    values: np.ndarray
    log_probs: np.ndarray
    entropies: np.ndarray
    #: For whoever made the batch: takes the gradients of the three arrays back to the weights
    backward: Callable[..., Any]


def _checked(grad: np.ndarray | None, size: int) -> np.ndarray:
    """The kernels check neither types nor sizes."""
    return np.zeros(size, np.float32) if grad is None else np.ascontiguousarray(grad, np.float32).reshape(size)


class Network:
    """
    What an MLP policy computes. It is valid until a module or tensor of the policy is replaced.

    :param policy: An actor-critic policy, whose parameters become views of one vector
    :raises NoKernel: For anything but plain float32 MLPs on the CPU
    """

    def __init__(self, policy: BasePolicy):
        extractor, towers, kind = policy.features_extractor, policy.mlp_extractor, type(policy.action_dist)
        self.features = Features(policy)
        if not (extractor is policy.pi_features_extractor is policy.vf_features_extractor):
            raise NoKernel("the actor and the critic have separate features extractors")
        if getattr(policy, "use_sde", False):
            raise NoKernel("there are no kernels for gSDE")
        if type(towers) is not MlpExtractor:
            raise NoKernel(f"there are no kernels for a {type(towers).__name__}")
        actor = stack_of(extractor.features_dim, towers.policy_net, policy.action_net)  # type: ignore[arg-type]
        critic = stack_of(extractor.features_dim, towers.value_net, policy.value_net)  # type: ignore[arg-type]
        log_std: Any = [policy.log_std] if kind is DiagGaussianDistribution else []
        check_tensors(policy, [actor, critic], *log_std)
        if len(critic[-1].parameters[0]) != 1 or (log_std and log_std[0].shape != actor[-1].parameters[1].shape):
            raise NoKernel("an output layer has the wrong width")

        self.flat = FlatParameters(list(policy.parameters()))
        self.actor, self.critic = Tower(actor, self.flat), Tower(critic, self.flat)
        self._fallback = TorchDistribution(policy.action_dist, *log_std)
        self._distribution: Gaussian | Categorical | TorchDistribution = self._fallback
        if log_std:
            self._log_std_index, self._log_std_segment = self.flat.index[log_std[0]], self.flat.segment(log_std[0])
            self._distribution = Gaussian(self.flat.weights[self._log_std_segment])
        elif kind in (CategoricalDistribution, MaskableCategoricalDistribution):
            self._distribution = Categorical()

    def act(self, features: np.ndarray, deterministic: bool, masks: Masks) -> tuple[np.ndarray, np.ndarray]:
        """Actions and their log-probabilities."""
        output = self.actor.infer(features)
        return self._distribution.act(output, deterministic, masks) or self._fallback.act(output, deterministic, masks)

    def evaluate(
        self,
        features: np.ndarray,
        actions: np.ndarray,
        masks: Masks,
        mixed_precision: bool,
        bounds: np.ndarray = UNBOUNDED,
        critic: bool = True,
    ) -> Batch:
        """
        The batch's ``backward`` takes a flat vector to add to, and the three gradients, of which any may be None.

        It returns which parameters they reach, as torch's optimizers skip the others.

        :param bounds: Lower and upper bounds (2, A) to which Gaussian samples were clipped, if that is to count
        """
        # Acting is in float32, and a narrow Gaussian would turn any difference from it into a ratio that PPO clips
        output, actor_backward = self.actor(features, mixed_precision, exact_output=True)
        evaluation = self._distribution.evaluate(output, actions, masks, bounds) or self._fallback.evaluate(
            output, actions, masks, bounds
        )
        values, critic_backward = self.critic(features if critic else features[:0], mixed_precision)

        def backward(
            grads: np.ndarray,
            value_grad: np.ndarray | None,
            log_prob_grad: np.ndarray | None,
            entropy_grad: np.ndarray | None,
            train_log_std: bool = True,
        ) -> np.ndarray:
            size, reached = len(output), np.zeros(len(self.flat.parameters), np.bool_)
            if log_prob_grad is not None or entropy_grad is not None:
                output_grad, log_std_grad = evaluation.backward(_checked(log_prob_grad, size), _checked(entropy_grad, size))
                actor_backward(output_grad, grads)
                reached |= self.actor.owned
                if log_std_grad is not None and train_log_std:
                    grads[self._log_std_segment] += log_std_grad
                    reached[self._log_std_index] = True
            if value_grad is not None:
                critic_backward(_checked(value_grad, size).reshape(values.shape).copy(), grads)
                reached |= self.critic.owned
            return reached

        return Batch(values.ravel(), evaluation.log_prob, evaluation.entropy, backward)


class Node(th.autograd.Function):
    """Attaches ``results``, which are already computed, to the graph. ``gradient`` takes theirs, and gives the ``inputs``'."""

    @staticmethod
    def forward(ctx: Any, results: tuple[np.ndarray, ...], gradient: Callable[..., Any], *inputs: th.Tensor) -> Any:
        ctx.set_materialize_grads(False)
        ctx.gradient = gradient
        return tuple(map(th.from_numpy, results))

    @staticmethod
    def backward(ctx: Any, *grads: th.Tensor | None) -> Any:
        if th.is_grad_enabled():
            raise RuntimeError("The kernels of the fast path have no gradients of gradients")
        return None, None, *ctx.gradient(*[None if grad is None else grad.contiguous().numpy() for grad in grads])
