"""What an actor-critic MLP policy computes, run on its own weights without its modules."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch as th
from sb3_contrib.common.maskable.distributions import MaskableCategoricalDistribution
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.distributions import CategoricalDistribution, DiagGaussianDistribution
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import MlpExtractor

from sb3_silfd.common.fast.distributions import UNBOUNDED, Categorical, Gaussian, Masks, TorchDistribution
from sb3_silfd.common.fast.features import Features
from sb3_silfd.common.fast.flat import FlatParameters
from sb3_silfd.common.fast.layers import NoKernel, check_tensors, stack_of
from sb3_silfd.common.fast.lstm import RecurrentTower, lstm_parameters
from sb3_silfd.common.fast.tower import Tower
from sb3_silfd.common.sequences import Sequences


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
    What an MLP policy computes, with or without LSTMs. It is valid until a module or tensor of the policy is replaced.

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
        lstms: Any = [policy.lstm_actor, policy.lstm_critic] if isinstance(policy, RecurrentActorCriticPolicy) else []
        in_lstms = [parameter for lstm in lstms for parameter in lstm_parameters(lstm, extractor.features_dim)]
        widths = [lstm.hidden_size for lstm in lstms] or [extractor.features_dim] * 2
        actor = stack_of(widths[0], towers.policy_net, policy.action_net)  # type: ignore[arg-type]
        critic = stack_of(widths[1], towers.value_net, policy.value_net)  # type: ignore[arg-type]
        log_std: Any = [policy.log_std] if kind is DiagGaussianDistribution else []
        check_tensors(policy, [actor, critic], *log_std, *in_lstms)
        if len(critic[-1].parameters[0]) != 1 or (log_std and log_std[0].shape != actor[-1].parameters[1].shape):
            raise NoKernel("an output layer has the wrong width")

        self.flat = FlatParameters(list(policy.parameters()))
        self.actor, self.critic = Tower(actor, self.flat), Tower(critic, self.flat)
        parts = zip(lstms, (self.actor, self.critic), (actor, critic), strict=False)
        self._recurrent = [RecurrentTower(lstm, mlp, stack, self.flat) for lstm, mlp, stack in parts]
        self._fallback = TorchDistribution(policy.action_dist, *log_std)
        self._distribution: Gaussian | Categorical | TorchDistribution = self._fallback
        if log_std:
            self._log_std_index, self._log_std_segment = self.flat.index[log_std[0]], self.flat.segment(log_std[0])
            self._distribution = Gaussian(self.flat.weights[self._log_std_segment])
        elif kind in (CategoricalDistribution, MaskableCategoricalDistribution):
            self._distribution = Categorical()

    def act(self, features: np.ndarray, deterministic: bool, masks: Masks) -> tuple[np.ndarray, np.ndarray]:
        """Actions and their log-probabilities."""
        return self.choose(self.actor.infer(features), deterministic, masks)

    def choose(self, output: np.ndarray, deterministic: bool, masks: Masks = None) -> tuple[np.ndarray, np.ndarray]:
        """The same, given the actor's output."""
        return self._distribution.act(output, deterministic, masks) or self._fallback.act(output, deterministic, masks)

    def towers(self, sequences: Sequences | None) -> list[Any]:
        """
        The actor and the critic, for one batch.

        :param sequences: What a recurrent policy needs. Each tower overwrites its states with those after the runs.
        """
        if sequences is None:
            if self._recurrent:
                raise ValueError("A recurrent policy needs the batch's sequences")
            return [self.actor, self.critic]
        lengths, states = sequences
        return [tower.over(lengths, states[at : at + 2]) for tower, at in zip(self._recurrent, (0, 2), strict=True)]

    def evaluate(
        self,
        features: np.ndarray,
        actions: np.ndarray,
        masks: Masks,
        mixed_precision: bool,
        bounds: np.ndarray = UNBOUNDED,
        critic: bool = True,
        sequences: Sequences | None = None,
    ) -> Batch:
        """
        The batch's ``backward`` takes a flat vector to add to, and the three gradients, of which any may be None.

        It returns which parameters they reach, as torch's optimizers skip the others.

        :param bounds: Lower and upper bounds (2, A) to which Gaussian samples were clipped, if that is to count
        """
        actor_tower, critic_tower = self.towers(sequences and sequences._replace(states=sequences.states.copy()))
        # Acting is in float32, and a narrow Gaussian would turn any difference from it into a ratio that PPO clips
        output, actor_backward = actor_tower(features, mixed_precision, exact_output=True)
        evaluation = self._distribution.evaluate(output, actions, masks, bounds) or self._fallback.evaluate(
            output, actions, masks, bounds
        )
        values, critic_backward = critic_tower(features if critic or sequences else features[:0], mixed_precision)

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
                reached |= actor_tower.owned
                if log_std_grad is not None and train_log_std:
                    grads[self._log_std_segment] += log_std_grad
                    reached[self._log_std_index] = True
            if value_grad is not None:
                critic_backward(_checked(value_grad, size).reshape(values.shape).copy(), grads)
                reached |= critic_tower.owned
            return reached

        return Batch(values.ravel()[: None if critic else 0], evaluation.log_prob, evaluation.entropy, backward)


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
