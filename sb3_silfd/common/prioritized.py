"""What DQfD and DDPGfD share: prioritized replay, a 1-step and an n-step target, and scaled rewards."""

from typing import Any

import numpy as np
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv

from sb3_silfd.common.off_policy import DemoOffPolicyAlgorithm, Figures
from sb3_silfd.replay.demo_buffer import DemoReplayBuffer
from sb3_silfd.utils.schedules import ScheduleLike, make_schedule

#: With ``scale_rewards``, the largest discounted return seen so far counts as this much
RETURN_SCALE = 10.0


class PrioritizedAlgorithm(DemoOffPolicyAlgorithm):
    """``DQfD`` documents the arguments."""

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str,
        *,
        n_step_weight: float,
        l2_weight: float,
        priority_alpha: float,
        priority_beta: ScheduleLike,
        priority_eps: float,
        demo_bonus: float,
        scale_rewards: bool,
        **kwargs: Any,
    ):
        super().__init__(policy, env, **kwargs)
        self.n_step_weight = n_step_weight
        self.l2_weight = l2_weight
        self.priority_alpha = priority_alpha
        self.priority_beta = priority_beta
        self.priority_eps = priority_eps
        self.demo_bonus = demo_bonus
        self.scale_rewards = scale_rewards
        self._largest_return = 0.0

    def _setup_model(self) -> None:
        self._check_numbers("n_step_weight", "l2_weight", "priority_alpha", "priority_eps", "demo_bonus")
        if self.priority_eps == 0:
            raise ValueError("`priority_eps` must be above 0, or a step without error is never replayed again.")
        self._beta_schedule = make_schedule(self.priority_beta, "priority_beta", high=1)
        super()._setup_model()

    def _new_buffer(self) -> DemoReplayBuffer:
        priorities = {"alpha": self.priority_alpha, "eps": self.priority_eps, "demo_bonus": self.demo_bonus}
        return DemoReplayBuffer(self.demo_store, self.buffer_size, self.n_envs, gamma=self.gamma, seed=self.seed, **priorities)

    @property
    def reward_scale(self) -> float:
        """What rewards are multiplied by for learning. Divide the network's Q-values by it to get the env's units."""
        normalizer = self._vec_normalize_env
        if not self.scale_rewards or self._largest_return == 0 or (normalizer is not None and normalizer.norm_reward):
            return 1.0
        return RETURN_SCALE / self._largest_return

    def _demo_ratio(self) -> float | None:
        """The demonstrations' share of the next batch, or None to let priorities decide."""
        return None

    def _horizons(self) -> tuple[int, ...]:
        return 1, self.n_steps

    def _draw_rows(self, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
        buffer = self._ensure_buffer()
        self._largest_return = max(self._largest_return, buffer.largest_return)
        return buffer.draw(batch_size, self._beta_schedule(self._current_progress_remaining), self._demo_ratio())

    def _record_updates(self, updates: list[Figures]) -> None:
        self.logger.record("train/reward_scale", self.reward_scale)
        super()._record_updates(updates)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_beta_schedule"]
