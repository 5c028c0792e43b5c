"""Gradient steps on an actor-critic policy, for losses of its values, log-likelihoods and entropies."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import obs_as_tensor

from sb3_silfd.common.fast.distributions import UNBOUNDED, as_bounds
from sb3_silfd.common.fast.network import Batch
from sb3_silfd.common.fast.optimizer import torch_fused_steps, trains_alike
from sb3_silfd.common.fast.policy import FastPolicy
from sb3_silfd.common.likelihood import SQUASH_MARGIN, clipped_gaussian_log_prob
from sb3_silfd.common.sequences import Sequences, as_array
from sb3_silfd.utils.observations import Observations, take_rows

Gradient = np.ndarray | None


class PolicyTrainer:
    """Evaluates batches and takes steps on them. This implementation runs the torch modules. See ``policy_trainer``."""

    def __init__(
        self,
        policy: BasePolicy,
        optimizer: th.optim.Optimizer,
        max_grad_norm: float | None,
        bounds: tuple[ArrayLike, ArrayLike] | None,
        train_log_std: bool,
    ):
        self.policy, self.optimizer, self.max_grad_norm, self.train_log_std = policy, optimizer, max_grad_norm, train_log_std
        self._bounds = UNBOUNDED
        if bounds is not None and isinstance(policy.action_space, spaces.Box):
            size = policy.action_space.low.size
            self._bounds = as_bounds(*(np.broadcast_to(np.ravel(bound), size) for bound in bounds))

    @property
    def learning_rate(self) -> float:
        """When it is set, a group of parameters that has a ``rate_share`` gets that share of it."""
        return self.optimizer.param_groups[0]["lr"]

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group.get("rate_share", 1)

    def evaluate(
        self,
        obs: Observations,
        actions: np.ndarray,
        masks: np.ndarray | None = None,
        critic: bool = True,
        sequences: Sequences | None = None,
    ) -> Batch:
        """
        The values of ``obs``, the log-likelihoods of ``actions``, and the entropies, estimated where SB3 does so.

        :param obs: As the policy sees them, so after any normalisation
        :param actions: In the policy's units
        :param critic: Whether the values are needed
        :param sequences: How the batch divides into runs of steps, which a recurrent policy must be told
        """
        if sequences is None:
            outputs = self._outputs(obs, actions, **({} if masks is None else {"action_masks": masks}))
        else:
            groups = list(sequences.groups(self.policy.device))
            parts = [self._outputs(take_rows(obs, rows), actions[rows], *memory) for _, rows, *memory in groups]
            order = np.argsort(np.concatenate([group.rows for group in groups]))
            outputs = [th.cat(column)[order] for column in zip(*parts, strict=True)]
        outputs[0] = outputs[0][: None if critic else 0]

        def backward(*grads: Gradient) -> None:
            pairs = [(output, grad) for output, grad in zip(outputs, grads, strict=True) if grad is not None]
            th.stack([(output * output.new_tensor(grad).view_as(output)).sum() for output, grad in pairs]).sum().backward()

        values, log_probs, entropies = (output.detach().cpu().numpy() for output in outputs)
        return Batch(values, log_probs, entropies, backward)

    def _outputs(self, obs: Observations, actions: np.ndarray, *args: Any, **kwargs: Any) -> list[th.Tensor]:
        policy, device = self.policy, self.policy.device
        tensor = th.as_tensor(self.as_actions(actions), device=device)
        if len(self._bounds) and policy.squash_output:
            tensor = tensor.clamp(SQUASH_MARGIN - 1, 1 - SQUASH_MARGIN)
        values, log_probs, entropies = policy.evaluate_actions(obs_as_tensor(obs, device), tensor, *args, **kwargs)  # type: ignore[operator]
        if len(self._bounds) and not policy.squash_output:
            gaussian: th.distributions.Normal = policy.action_dist.distribution  # type: ignore[union-attr, assignment]
            low, high = tensor.new_tensor(self._bounds)
            log_probs = clipped_gaussian_log_prob(gaussian.loc, gaussian.scale, tensor, low, high).sum(1)
        return [values.flatten(), log_probs, -log_probs if entropies is None else entropies]

    def as_actions(self, actions: np.ndarray) -> np.ndarray:
        """With the shape and dtype that the policy's distribution takes."""
        space = self.policy.action_space
        dtype = np.int64 if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) else np.float32
        return np.ascontiguousarray(actions, dtype).reshape(-1 if isinstance(space, spaces.Discrete) else (len(actions), -1))

    def step(
        self,
        batch: Batch,
        weights: np.ndarray | float | None = 1.0,
        ent_coef: float = 0.0,
        value_targets: np.ndarray | None = None,
        vf_coef: float = 0.5,
    ) -> None:
        """
        One step on ``-mean(weights * log_probs) - ent_coef * mean(entropies) + vf_coef * mean((value_targets - values)²)``.

        :param batch: From ``evaluate``, with no step since
        :param weights: Shape (B,) or a number. None leaves the actor alone, which zeros would not under momentum.
        :param value_targets: Shape (B,). None leaves the critic alone.
        """
        size = len(batch.log_probs)
        value_grad = log_prob_grad = entropy_grad = None
        if weights is not None:
            log_prob_grad = np.full(size, weights, np.float32) / np.float32(-size)
            entropy_grad = np.full(size, -ent_coef / size, np.float32) if ent_coef else None
        if value_targets is not None:
            if not np.shape(value_targets) == batch.values.shape == (size,):
                raise ValueError(f"Expected {size} values and targets, got {batch.values.shape} and {np.shape(value_targets)}")
            value_grad = (batch.values - value_targets) * (2 * vf_coef / size)
        if weights is not None or value_targets is not None:
            self.descend(batch, value_grad, log_prob_grad, entropy_grad)

    def descend(self, batch: Batch, value_grad: Gradient, log_prob_grad: Gradient, entropy_grad: Gradient) -> None:
        """One step on any loss, given its gradients by the batch's three arrays, or None for one that it ignores."""
        parameters = list(self.policy.parameters())
        for parameter in parameters:
            parameter.grad = None
        batch.backward(value_grad, log_prob_grad, entropy_grad)
        if not self.train_log_std and hasattr(self.policy, "log_std"):
            self.policy.log_std.grad = None  # type: ignore[union-attr]
        if self.max_grad_norm is not None:
            th.nn.utils.clip_grad_norm_(parameters, self.max_grad_norm, foreach=True)
        with torch_fused_steps(self.optimizer):
            self.optimizer.step()


class FusedPolicyTrainer(PolicyTrainer):
    """The implementation for plain MLPs, which runs kernels on one flat vector of weights."""

    policy: FastPolicy

    def evaluate(
        self,
        obs: Observations,
        actions: np.ndarray,
        masks: np.ndarray | None = None,
        critic: bool = True,
        sequences: Sequences | None = None,
    ) -> Batch:
        derived = self.policy.derived
        if derived.network is None:
            raise RuntimeError(f"The policy was changed inside `policy_trainer`: {derived.obstacle}")
        features = derived.network.features(obs)
        if len(features) != len(actions):
            raise ValueError(f"Got {len(features)} observations and {len(actions)} actions")
        actions, mixed_precision = self.as_actions(actions), self.policy.mixed_precision
        return derived.network.evaluate(features, actions, masks, mixed_precision, self._bounds, critic, sequences)

    def descend(self, batch: Batch, value_grad: Gradient, log_prob_grad: Gradient, entropy_grad: Gradient) -> None:
        stepper = self.policy.derived.stepper(self.optimizer)
        stepper.grads.fill(0)
        reached = batch.backward(stepper.grads, value_grad, log_prob_grad, entropy_grad, self.train_log_std)
        stepper.step(reached, self.max_grad_norm)


def play(policy: BasePolicy, obs: Observations, sequences: Sequences) -> tuple[np.ndarray, np.ndarray]:
    """A recurrent policy's values for a batch, shape (B,), and its states after each run. No gradient is kept."""
    states = sequences.states.copy()
    if isinstance(policy, FastPolicy) and (network := policy.network) is not None:
        features, (actor, critic) = network.features(obs), network.towers(sequences._replace(states=states))
        actor.infer(features)
        return critic.infer(features, policy.mixed_precision).ravel(), states
    values = np.empty(sequences.lengths.sum(), np.float32)
    with th.no_grad():
        for numbers, rows, *memory in sequences.groups(policy.device):
            _, found, _, after = policy(obs_as_tensor(take_rows(obs, rows), policy.device), *memory, deterministic=True)
            values[rows], states[:, :, numbers] = found.cpu().numpy().ravel(), as_array(after)
    return values, states


def training_obstacle(policy: BasePolicy, optimizer: th.optim.Optimizer) -> str | None:
    """Why ``optimizer``'s steps on ``policy`` cannot be fused, if there is a reason."""
    if policy.device.type != "cpu":
        return "the network is not on the CPU"
    if not isinstance(policy, FastPolicy):
        return f"there are no kernels for a {type(policy).__name__}"
    derived = policy.derived
    if derived.network is not None and not trains_alike(optimizer, derived.network.flat.parameters):
        return "a parameter is frozen, has a hook on its gradient, or is not in the optimizer"
    return derived.obstacle


@contextmanager
def policy_trainer(
    policy: BasePolicy,
    optimizer: th.optim.Optimizer | None = None,
    max_grad_norm: float | None = 0.5,
    bounds: tuple[ArrayLike, ArrayLike] | None = None,
    train_log_std: bool = True,
) -> Iterator[PolicyTrainer]:
    """
    A trainer for an actor-critic policy, fused if it can be. The policy is in training mode for the block.

    Weights may be edited in place between steps.

    :param optimizer: One over the policy's parameters; by default its own
    :param max_grad_norm: The norm to which gradients are clipped
    :param bounds: The lower and upper bounds to which Box actions were clipped. An action on one then has the
        probability of the tail beyond it, or is moved just inside it if the policy squashes its actions.
    :param train_log_std: Whether steps change the policy's noise
    """
    optimizer, was_training = optimizer or policy.optimizer, policy.training
    implementation = PolicyTrainer if training_obstacle(policy, optimizer) else FusedPolicyTrainer
    policy.set_training_mode(True)
    try:
        yield implementation(policy, optimizer, max_grad_norm, bounds, train_log_std)
    finally:
        policy.set_training_mode(was_training)
