"""SB3's actor-critic policies, answering from the fused network whenever it gives the same result."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import (
    MaskableActorCriticCnnPolicy,
    MaskableActorCriticPolicy,
    MaskableMultiInputActorCriticPolicy,
)
from sb3_contrib.common.recurrent.policies import (
    RecurrentActorCriticCnnPolicy,
    RecurrentActorCriticPolicy,
    RecurrentMultiInputActorCriticPolicy,
)
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3.common.policies import ActorCriticCnnPolicy, ActorCriticPolicy, BasePolicy, MultiInputActorCriticPolicy
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_silfd.common.fast.cnn import in_bfloat16, suits_bfloat16
from sb3_silfd.common.fast.distributions import UNBOUNDED, Masks, as_bounds
from sb3_silfd.common.fast.layers import NoKernel
from sb3_silfd.common.fast.network import Network, Node
from sb3_silfd.common.fast.optimizer import FlatStepper, torch_fused_steps
from sb3_silfd.common.fast.snapshot import Snapshot
from sb3_silfd.common.sequences import Sequences, as_rnn_states


class Derived:
    """What is derived from a policy's modules, and holds for as long as the snapshot does."""

    def __init__(self, policy: FastPolicy):
        self.action_dist = policy.action_dist
        self.network: Network | None = None
        self._stepper: FlatStepper | None = None
        #: Why there is no network
        self.obstacle = Snapshot(policy, self.action_dist).interception
        if type(policy) not in FAST_POLICIES.values():
            self.obstacle = f"{type(policy).__name__} may override what the kernels would skip"
        self.has_plain_cnn = (
            self.obstacle is None and policy.share_features_extractor and suits_bfloat16(policy.features_extractor)
        )
        if self.obstacle is None:
            try:
                with th.inference_mode(False):
                    self.network = Network(policy)
            except NoKernel as error:
                self.obstacle = str(error)
        self.snapshot = Snapshot(policy, self.action_dist)

    def stepper(self, optimizer: th.optim.Optimizer) -> FlatStepper:
        assert self.network is not None
        if self._stepper is None or self._stepper.optimizer is not optimizer:
            self._stepper = FlatStepper(self.network.flat, optimizer)
        return self._stepper


def _given(masks: Masks) -> tuple:
    """Only the maskable policies take masks."""
    return () if masks is None else (masks,)


class FastPolicy(BasePolicy):
    """
    Mixin for an actor-critic policy. The modules, parameters and optimizer remain those that SB3 builds.

    Calls without gradients run fused.
    """

    action_dist: Any
    share_features_extractor: bool
    #: Whether wide layers and the CNN may multiply in bfloat16
    mixed_precision = False
    _derived: Derived | None = None

    @property
    def derived(self) -> Derived:
        derived = self._derived
        if derived is None or derived.action_dist is not self.action_dist or not derived.snapshot.is_current():
            derived = self._derived = Derived(self)
        return derived

    @property
    def network(self) -> Network | None:
        """The fused network, if the policy can have one."""
        return self.derived.network

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_derived"}

    def _network_for(self, obs: PyTorchObs, has_gradient: bool = False) -> Network | None:
        # Exporting and compiling have to see the policy's own torch operations
        if (th.is_grad_enabled() and not has_gradient) or th.compiler.is_compiling():
            return None
        for tensor in obs.values() if isinstance(obs, dict) else (obs,):
            if type(tensor) is not th.Tensor or tensor.requires_grad:
                return None
        return self.derived.network

    def _as_actions(self, actions: np.ndarray) -> th.Tensor:
        return th.from_numpy(actions.reshape(-1, *self.action_space.shape))  # type: ignore[misc]

    def _rounds_cnn(self) -> bool:
        return self.mixed_precision and not th.compiler.is_compiling() and self.derived.has_plain_cnn

    def extract_features(self, obs: PyTorchObs, features_extractor: Any = None) -> Any:
        # Rollouts and updates both come through here, so they round alike. `predict` does not, and is exact.
        if features_extractor is None and self._rounds_cnn():
            return in_bfloat16(super().extract_features, obs)  # type: ignore[arg-type]
        return super().extract_features(obs, features_extractor)

    def set_training_mode(self, mode: bool) -> None:
        derived = self._derived
        if derived is None or derived.network is None or not derived.snapshot.is_current():
            self.train(mode)
        else:
            for attributes in derived.snapshot.attributes:
                attributes["training"] = mode


class _FeedForward(FastPolicy):
    """With gradients, ``evaluate_actions`` runs fused inside ``fused_updates``."""

    _fuses_gradients = False

    def forward(self, obs: PyTorchObs, deterministic: bool = False, action_masks: Masks = None) -> Any:
        network = self._network_for(obs)
        if network is None:
            return super().forward(obs, deterministic, *_given(action_masks))
        features = network.features(obs)
        actions, log_prob = network.act(features, deterministic, action_masks)
        return self._as_actions(actions), th.from_numpy(network.critic.infer(features)), th.from_numpy(log_prob)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False, action_masks: Masks = None) -> th.Tensor:
        network = self._network_for(observation)
        if network is None:
            return super()._predict(observation, deterministic, *_given(action_masks))  # type: ignore[safe-super]
        return self._as_actions(network.act(network.features(observation), deterministic, action_masks)[0])

    def predict_values(self, obs: PyTorchObs) -> th.Tensor:
        network = self._network_for(obs)
        if network is not None:
            return th.from_numpy(network.critic.infer(network.features(obs), self.mixed_precision))
        if self._rounds_cnn():
            return self.value_net(self.mlp_extractor.forward_critic(self.extract_features(obs)))  # type: ignore[operator, union-attr]
        return super().predict_values(obs)  # type: ignore[misc]

    def evaluate_actions(self, obs: PyTorchObs, actions: th.Tensor, action_masks: Masks = None) -> Any:
        fused = self._evaluate(obs, actions, action_masks, UNBOUNDED)
        return fused or super().evaluate_actions(obs, actions, *_given(action_masks))  # type: ignore[misc]

    def evaluate_clipped_actions(self, obs: PyTorchObs, actions: th.Tensor, space: spaces.Box) -> tuple[th.Tensor, ...] | None:
        """
        ``evaluate_actions`` with the likelihood of ``clipped_gaussian_log_prob``, for actions of shape (B, A) from ``space``.

        :return: None unless the call can be fused. In that case ``evaluate_actions`` is not either, and so leaves its
            distribution in ``action_dist``.
        """
        return self._evaluate(obs, actions, None, as_bounds(space.low, space.high))

    def _evaluate(self, obs: PyTorchObs, actions: th.Tensor, masks: Masks, bounds: np.ndarray) -> tuple[th.Tensor, ...] | None:
        network = self._network_for(obs, self._fuses_gradients)
        if network is None or actions.requires_grad or actions.dtype == th.float64:
            return None
        flat = network.flat
        batch = network.evaluate(network.features(obs).copy(), actions.numpy().copy(), masks, self.mixed_precision, bounds)

        def gradient(*output_grads: np.ndarray | None) -> list[th.Tensor | None]:
            reached = batch.backward(grads := flat.zeros(), *output_grads)
            return [view if is_reached else None for view, is_reached in zip(flat.views(grads), reached, strict=True)]

        return Node.apply((batch.values[:, None], batch.log_probs, batch.entropies), gradient, *flat.parameters)


class _Recurrent(FastPolicy):
    """For the LSTM policies of sb3-contrib. Single steps run fused; ``policy_trainer`` does the same for sequences."""

    def _stepping(self, obs: PyTorchObs, lstm_states: Any, episode_starts: th.Tensor) -> Network | None:
        """The fused network, if there is one step for each state."""
        return self._network_for(obs) if episode_starts.shape == (lstm_states[0].shape[1],) else None

    def forward(self, obs: PyTorchObs, lstm_states: RNNStates, episode_starts: th.Tensor, deterministic: bool = False) -> Any:
        network = self._stepping(obs, lstm_states[0], episode_starts)
        if network is None:
            return super().forward(obs, lstm_states, episode_starts, deterministic)
        features, steps = network.features(obs), _single_steps([*lstm_states[0], *lstm_states[1]], episode_starts)
        actor, critic = network.towers(steps)
        actions, log_prob = network.choose(actor.infer(features), deterministic)
        values = th.from_numpy(critic.infer(features))
        return self._as_actions(actions), values, th.from_numpy(log_prob), as_rnn_states(steps.states, values.device)

    def _predict(  # type: ignore[override]
        self, observation: PyTorchObs, lstm_states: Any, episode_starts: th.Tensor, deterministic: bool = False
    ) -> Any:
        network = self._stepping(observation, lstm_states, episode_starts)
        if network is None:
            return super()._predict(observation, lstm_states, episode_starts, deterministic)  # type: ignore[safe-super, call-arg, arg-type]
        steps = _single_steps([*lstm_states] * 2, episode_starts)
        actions, _ = network.choose(network.towers(steps)[0].infer(network.features(observation)), deterministic)
        return self._as_actions(actions), th.from_numpy(steps.states[:2]).unbind()

    def _process_sequence(self, features: th.Tensor, lstm_states: Any, episode_starts: th.Tensor, lstm: th.nn.LSTM) -> Any:
        # The stock method takes a step at a time if any episode starts. In PPO's batches, only whole sequences do.
        starts = episode_starts.reshape(lstm_states[0].shape[1], -1)
        if not starts[:, 1:].any():
            lstm_states = tuple(state * (1 - starts[None, :, :1]) for state in lstm_states)
            episode_starts = th.zeros_like(episode_starts)
        return super()._process_sequence(features, lstm_states, episode_starts, lstm)  # type: ignore[misc]


def _single_steps(states: list[th.Tensor], episode_starts: th.Tensor) -> Sequences:
    kept = np.array([state.numpy() for state in states], np.float32)
    kept *= 1 - episode_starts.numpy()[:, None]
    return Sequences(np.ones(len(episode_starts), np.int64), kept)


class FastActorCriticPolicy(_FeedForward, ActorCriticPolicy):
    """``ActorCriticPolicy`` with less overhead. It takes the same arguments and has the same ``state_dict``."""


class FastCnnPolicy(_FeedForward, ActorCriticCnnPolicy):
    """The same for ``ActorCriticCnnPolicy``."""


class FastMultiInputPolicy(_FeedForward, MultiInputActorCriticPolicy):
    """The same for ``MultiInputActorCriticPolicy``."""


class FastMaskablePolicy(_FeedForward, MaskableActorCriticPolicy):
    """The same for ``MaskableActorCriticPolicy``."""


class FastMaskableCnnPolicy(_FeedForward, MaskableActorCriticCnnPolicy):
    """The same for ``MaskableActorCriticCnnPolicy``."""


class FastMaskableMultiInputPolicy(_FeedForward, MaskableMultiInputActorCriticPolicy):
    """The same for ``MaskableMultiInputActorCriticPolicy``."""


class FastLstmPolicy(_Recurrent, RecurrentActorCriticPolicy):  # type: ignore[misc]
    """The same for ``RecurrentActorCriticPolicy``."""


class FastCnnLstmPolicy(_Recurrent, RecurrentActorCriticCnnPolicy):  # type: ignore[misc]
    """The same for ``RecurrentActorCriticCnnPolicy``."""


class FastMultiInputLstmPolicy(_Recurrent, RecurrentMultiInputActorCriticPolicy):  # type: ignore[misc]
    """The same for ``RecurrentMultiInputActorCriticPolicy``."""


FAST_POLICIES = {fast.__bases__[1]: fast for mixin in (_FeedForward, _Recurrent) for fast in mixin.__subclasses__()}


def fast_policy_class(policy_class: type[BasePolicy], device: th.device) -> type[BasePolicy]:
    """The class to build in place of ``policy_class``: its fast subclass where that can help, or else itself."""
    return FAST_POLICIES.get(policy_class, policy_class) if device.type == "cpu" else policy_class


@contextmanager
def fused_updates(policy: BasePolicy, optimizer: th.optim.Optimizer | None = None) -> Iterator[None]:
    """
    Speed up a training loop written in torch, which needs no change.

    Inside the block, ``policy.evaluate_actions`` is a single node of the autograd graph, which cannot be differentiated
    twice, and Adam uses torch's fused step.

    :param optimizer: The optimizer that takes the steps; by default ``policy.optimizer``
    """
    before = getattr(policy, "_fuses_gradients", False)
    vars(policy)["_fuses_gradients"] = True
    try:
        with torch_fused_steps(optimizer or policy.optimizer):
            yield
    finally:
        vars(policy)["_fuses_gradients"] = before
