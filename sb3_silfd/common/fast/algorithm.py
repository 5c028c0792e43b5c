"""The mixin that puts the fast parts into an on-policy algorithm."""

from typing import Any, TypeVar

import torch as th
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.buffers import MaskableRolloutBuffer
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_silfd.common.fast.buffer import FastMaskableRolloutBuffer, FastRolloutBuffer
from sb3_silfd.common.fast.policy import FastActorCriticPolicy, FastMaskablePolicy, fused_updates
from sb3_silfd.common.fast.vec_env import fast_stepping

SelfFastOnPolicy = TypeVar("SelfFastOnPolicy", bound="FastOnPolicy")

_FAST_POLICIES: dict[Any, Any] = {ActorCriticPolicy: FastActorCriticPolicy, MaskableActorCriticPolicy: FastMaskablePolicy}
_FAST_BUFFERS: dict[Any, Any] = {RolloutBuffer: FastRolloutBuffer, MaskableRolloutBuffer: FastMaskableRolloutBuffer}
# The updates known to keep the rules of `fused_updates`. TRPO's differentiates twice.
_FUSABLE_UPDATES = (PPO.train, A2C.train, MaskablePPO.train)


def fast_policy_class(policy_class: Any, observation_space: spaces.Space, device: th.device, use_sde: bool) -> Any:
    """The class to build in place of ``policy_class``: its fast subclass where that can help, or else itself."""
    can_help = device.type == "cpu" and not use_sde and not isinstance(observation_space, spaces.Dict)
    return _FAST_POLICIES.get(policy_class, policy_class) if can_help else policy_class


class FastOnPolicy(OnPolicyAlgorithm):
    """
    Mixin that speeds up ``"MlpPolicy"`` on the CPU. List it before the algorithm: ``class Fast(FastOnPolicy, PPO)``.

    The algorithm's own ``collect_rollouts`` and ``train`` still run, on a faster policy, optimizer step, rollout buffer
    and ``DummyVecEnv``. A saved model names none of them, so it is the archive that SB3 would have written.
    """

    def _setup_model(self) -> None:
        policy_class, buffer_class = self.policy_class, self.rollout_buffer_class
        if self.device.type != "cpu" or isinstance(self.observation_space, spaces.Dict):
            super()._setup_model()
            return
        if buffer_class is None:
            buffer_class = MaskableRolloutBuffer if isinstance(self, MaskablePPO) else RolloutBuffer
        self.rollout_buffer_class = _FAST_BUFFERS.get(buffer_class, buffer_class)
        self.policy_class = fast_policy_class(policy_class, self.observation_space, self.device, self.use_sde)
        try:
            super()._setup_model()
        finally:
            self.policy_class, self.rollout_buffer_class = policy_class, buffer_class

    def train(self) -> None:
        train = super().train
        if getattr(train, "__func__", None) in _FUSABLE_UPDATES:
            with fused_updates(self.policy, max_grad_norm=self.max_grad_norm):
                train()
        else:
            train()

    def learn(self: SelfFastOnPolicy, *args: Any, **kwargs: Any) -> SelfFastOnPolicy:
        with fast_stepping(self.env):
            return super().learn(*args, **kwargs)
