"""The mixin that puts the fast parts into an on-policy algorithm."""

from typing import Any

from gymnasium import spaces
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_silfd.common.fast.buffer import FAST_BUFFERS, default_buffer_class
from sb3_silfd.common.fast.optimizer import torch_fused_steps
from sb3_silfd.common.fast.policy import FastPolicy, fast_policy_class
from sb3_silfd.common.fast.trainer import training_obstacle
from sb3_silfd.common.fast.updates import train_a2c, train_ppo
from sb3_silfd.common.fast.vec_env import FastEnvWrapping

_FUSED_UPDATES: dict[Any, Any] = {A2C.train: train_a2c, **{base.train: train_ppo for base in (PPO, MaskablePPO, RecurrentPPO)}}


class FastOnPolicy(FastEnvWrapping, OnPolicyAlgorithm):
    """
    Mixin that speeds up an on-policy algorithm on the CPU. List it first: ``class Fast(FastOnPolicy, PPO)``.

    A saved model names no class of the fast path, so the algorithm alone can load it.

    :param mixed_precision: Run wide layers and the CNN in bfloat16, where the CPU is faster at that. Weights stay float32.
    """

    def __init__(self, *args: Any, mixed_precision: bool = True, **kwargs: Any):
        self.mixed_precision = mixed_precision
        super().__init__(*args, **kwargs)

    @property
    def fast_path(self) -> str:
        """``"on"``, or else ``"off: "`` or ``"acting only: "`` and the reason."""
        obstacle = self._obstacle()
        acts_fast = isinstance(self.policy, FastPolicy) and self.policy.network is not None
        return "on" if obstacle is None else f"{'acting only' if acts_fast else 'off'}: {obstacle}"

    def _obstacle(self) -> str | None:
        """Why the update cannot be fused, if there is a reason."""
        if obstacle := training_obstacle(self.policy, self.policy.optimizer):
            return obstacle
        train = super().train
        if getattr(train, "__func__", None) not in _FUSED_UPDATES:
            return f"there is no kernel for {getattr(train, '__qualname__', train)}"
        if type(self.rollout_buffer) not in FAST_BUFFERS.values():
            return f"the rollout buffer is a {type(self.rollout_buffer).__name__}"
        return None

    def _setup_model(self) -> None:
        policy_class, buffer_class = self.policy_class, self.rollout_buffer_class
        if self.device.type == "cpu":
            default = default_buffer_class(isinstance(self, MaskablePPO), isinstance(self.observation_space, spaces.Dict))
            self.rollout_buffer_class = FAST_BUFFERS.get(buffer_class or default, buffer_class)
            self.policy_class = fast_policy_class(policy_class, self.device)
        try:
            super()._setup_model()
        finally:
            self.policy_class, self.rollout_buffer_class = policy_class, buffer_class
        if isinstance(self, RecurrentPPO) and self.device.type == "cpu":  # which ignores `rollout_buffer_class`
            self.rollout_buffer.__class__ = FAST_BUFFERS.get(type(self.rollout_buffer), type(self.rollout_buffer))
        if isinstance(self.policy, FastPolicy):
            self.policy.mixed_precision = self.mixed_precision

    def train(self) -> None:
        if self._obstacle() is None:
            _FUSED_UPDATES[super().train.__func__](self)  # type: ignore[attr-defined]
        else:
            with torch_fused_steps(self.policy.optimizer):
                super().train()
