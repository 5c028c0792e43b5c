"""SB3's MLP policies, answering from the fused network whenever it gives the same result."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch as th
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import nn

from sb3_silfd.common.fast import autograd
from sb3_silfd.common.fast.distributions import Masks
from sb3_silfd.common.fast.network import Network
from sb3_silfd.common.fast.optimizer import FlatStepper, torch_fused_steps, trains_alike
from sb3_silfd.common.fast.snapshot import Snapshot, has_inner_hooks


class _Cache:
    """What is derived from a policy's modules."""

    def __init__(self) -> None:
        self.snapshot: Snapshot | None = None
        self.action_dist: Any = None
        self.network: Network | None = None
        self.stepper: FlatStepper | None = None
        #: The network while ``fused_updates`` is active
        self.fused: Network | None = None
        #: What the policy's ``parameters`` yields meanwhile
        self.visible: list[nn.Parameter] = []

    def is_current(self, policy: nn.Module) -> bool:
        return self.snapshot is not None and self.snapshot.is_current() and policy.action_dist is self.action_dist

    def refresh(self, policy: nn.Module) -> Network | None:
        """The policy's network, rebuilt if the policy has changed."""
        if self.fused is None and not self.is_current(policy):
            # A subclass may override, and a hook may change, any step that the network would skip
            is_plain = type(policy) in (FastActorCriticPolicy, FastMaskablePolicy) and not has_inner_hooks(policy)
            self.network = Network.of(policy) if is_plain else None
            self.snapshot, self.action_dist, self.stepper = Snapshot(policy), policy.action_dist, None
        return self.network


def _given(masks: Masks) -> tuple:
    """Only the maskable policy takes masks."""
    return () if masks is None else (masks,)


class _FastPolicy(nn.Module):
    """
    Mixin for an actor-critic policy. The modules, parameters and optimizer remain those that SB3 builds.

    Calls without gradients run fused. Calls with gradients do so inside ``fused_updates``, and run SB3's code elsewhere.
    """

    action_dist: Any
    action_space: Any
    optimizer: th.optim.Optimizer

    @cached_property
    def _cache(self) -> _Cache:
        return _Cache()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_cache"}

    def _inference_network(self, obs: Any) -> Network | None:
        # Tracing and compiling have to see the torch operations
        if th.is_grad_enabled() or type(obs) is not th.Tensor or th.jit.is_tracing() or th.compiler.is_compiling():
            return None
        return self._cache.refresh(self)

    def _act(self, network: Network, features: np.ndarray, deterministic: bool, masks: Masks) -> tuple[th.Tensor, th.Tensor]:
        output, _ = network.actor(features)
        drawn = None if network.distribution is None else network.distribution.act(output, deterministic, masks)
        if drawn is not None:
            actions, log_prob = drawn
            return th.from_numpy(actions.reshape(len(output), *self.action_space.shape)), th.from_numpy(log_prob)
        log_std = [self.log_std] if hasattr(self, "log_std") else []
        distribution = self._distribution(masks, th.from_numpy(output), *log_std)
        sample = distribution.get_actions(deterministic=deterministic)
        return sample.reshape(-1, *self.action_space.shape), distribution.log_prob(sample)

    def _distribution(self, masks: Masks, *parameters: Any) -> Any:
        distribution = self.action_dist.proba_distribution(*parameters)
        if masks is not None:
            distribution.apply_masking(masks)
        return distribution

    def forward(self, obs: Any, deterministic: bool = False, action_masks: Masks = None) -> Any:
        network = self._inference_network(obs)
        if network is None:
            return super().forward(obs, deterministic, *_given(action_masks))
        features = network.features(obs)
        actions, log_prob = self._act(network, features, deterministic, action_masks)
        return actions, th.from_numpy(network.critic(features)[0]), log_prob

    def _predict(self, observation: Any, deterministic: bool = False, action_masks: Masks = None) -> th.Tensor:
        network = self._inference_network(observation)
        if network is None:
            return super()._predict(observation, deterministic, *_given(action_masks))  # type: ignore[misc]
        return self._act(network, network.features(observation), deterministic, action_masks)[0]

    def predict_values(self, obs: Any) -> th.Tensor:
        network = self._inference_network(obs)
        if network is not None:
            return th.from_numpy(network.critic(network.features(obs))[0])
        if self._cache.fused is not None:
            return autograd.heads(self._cache.fused, obs)[0]
        return super().predict_values(obs)  # type: ignore[misc]

    def get_distribution(self, obs: Any, action_masks: Masks = None) -> Any:
        if self._cache.fused is None:
            return super().get_distribution(obs, *_given(action_masks))  # type: ignore[misc]
        return self._distribution(action_masks, *autograd.heads(self._cache.fused, obs)[1:])

    def evaluate_actions(self, obs: Any, actions: th.Tensor, action_masks: Masks = None) -> Any:
        network = self._cache.fused or self._inference_network(obs)
        if network is None:
            return super().evaluate_actions(obs, actions, *_given(action_masks))  # type: ignore[misc]
        results = autograd.evaluate_actions(network, network.distribution, obs, actions, action_masks)
        if results is not None:
            return results
        values, *parameters = autograd.heads(network, obs)
        distribution = self._distribution(action_masks, *parameters)
        return values, distribution.log_prob(actions), distribution.entropy()

    def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
        """The usual parameters or, inside ``fused_updates``, what stands in for them."""
        return super().parameters(recurse) if self._cache.fused is None else iter(self._cache.visible)

    def set_training_mode(self, mode: bool) -> None:
        snapshot = self._cache.snapshot
        if self._cache.network is None or snapshot is None or not snapshot.is_current():
            self.train(mode)
        else:
            for attributes in (vars(self), *snapshot.attributes):
                attributes["training"] = mode


class FastActorCriticPolicy(_FastPolicy, ActorCriticPolicy):
    """``ActorCriticPolicy`` with less overhead. It takes the same arguments and has the same ``state_dict``."""

    def evaluate_clipped_actions(self, obs: Any, actions: th.Tensor) -> tuple[th.Tensor, ...] | None:
        """
        ``evaluate_actions`` with the likelihood of ``clipped_gaussian_log_prob``, for actions of shape (B, A).

        :return: None unless the call can be fused. In that case ``evaluate_actions`` is not either, and so leaves its
            distribution in ``action_dist``.
        """
        network = self._cache.fused or self._inference_network(obs)
        return None if network is None else autograd.evaluate_actions(network, network.clipped_distribution, obs, actions)


class FastMaskablePolicy(_FastPolicy, MaskableActorCriticPolicy):
    """``MaskableActorCriticPolicy`` with less overhead. It takes the same arguments and has the same ``state_dict``."""


@contextmanager
def fused_updates(
    policy: Any, optimizer: th.optim.Optimizer | None = None, max_grad_norm: float | None = None
) -> Iterator[None]:
    """
    Speed up the gradient steps taken inside the block, by treating the policy's weights as a single parameter.

    The usual loop needs no change: evaluate, ``backward``, ``clip_grad_norm_(policy.parameters(), ...)``, ``step``.
    The loss must come from the policy's methods, not from its layers. Weights may be edited in place.
    An optimizer other than ``optimizer`` has to be built *inside* the block, and dropped after it.

    The block starts without gradients, and at its end each parameter holds its last one. For a policy that cannot be
    fused, or has frozen or hooked parameters, it only speeds up Adam's step.

    :param optimizer: The optimizer that takes the steps; by default ``policy.optimizer``
    :param max_grad_norm: The norm to which the loop clips. If it is given, ``step`` does the clipping at a tenth of
        the cost, and ``policy.parameters()`` is empty so that the loop's own call has nothing to do.
    """
    optimizer = optimizer or policy.optimizer
    network = policy._cache.refresh(policy) if isinstance(policy, _FastPolicy) else None
    if network is None or not trains_alike(optimizer, network.flat.parameters):
        with torch_fused_steps(optimizer):
            yield
        return
    cache, flat = policy._cache, network.flat
    if cache.fused is not None:
        yield
        return

    if cache.stepper is None or cache.stepper.optimizer is not optimizer:
        cache.stepper = FlatStepper(flat, optimizer)
    flat.drop_scattered_grad()
    cache.fused, cache.visible = network, [flat.leaf] if max_grad_norm is None else []
    try:
        with cache.stepper.attached(max_grad_norm):
            yield
        if not cache.is_current(policy) or any(parameter.grad is not None for parameter in flat.parameters):
            raise RuntimeError("Inside `fused_updates`, the policy's layers must be neither replaced nor used directly")
        flat.scatter_grad()
    finally:
        cache.fused = flat.leaf.grad = None
