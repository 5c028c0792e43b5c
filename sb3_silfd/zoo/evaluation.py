"""Evaluating a model of any kind while it trains."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.maskable.utils import is_masking_supported
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.vec_env import VecEnv


def uses_masks(model: BaseAlgorithm, env: VecEnv) -> bool:
    """Whether ``predict`` must be given the env's action masks."""
    return isinstance(model.policy, MaskableActorCriticPolicy) and is_masking_supported(env)


class CurveCallback(MaskableEvalCallback):
    """
    SB3's ``EvalCallback`` that also keeps a learning curve, against timesteps and seconds of training.

    :param eval_env: The env to evaluate on
    :param period: Timesteps between evaluations, whatever the number of envs
    :param first: Timestep of the first evaluation; by default one period
    :param kwargs: For ``EvalCallback``
    """

    def __init__(
        self,
        eval_env: VecEnv,
        period: float,
        first: int | None = None,
        **kwargs: Any,
    ):
        super().__init__(eval_env, eval_freq=1, **kwargs)
        self.period = period
        #: Called with each point of the curve during training, which stops when it returns True
        self.should_stop: Callable[[dict[str, float]], bool] = lambda point: False
        self.stopped = False
        self.curve: list[dict[str, float]] = []
        self._due = period if first is None else first
        # Moved forward by the length of each evaluation. The model's construction and pretraining count.
        self._start = time.perf_counter()

    def _on_step(self) -> bool:
        # The evaluation at the end waits for the last update: see `finish`
        if not self._due <= self.num_timesteps < self.model._total_timesteps:
            return True
        self._due = (self.num_timesteps // self.period + 1) * self.period
        self._evaluate()
        self.stopped = self.should_stop(self.curve[-1])
        return not self.stopped

    def _evaluate(self) -> None:
        began = time.perf_counter()
        (MaskableEvalCallback if uses_masks(self.model, self.eval_env) else EvalCallback)._on_step(self)
        self.curve.append(
            {
                "timesteps": self.num_timesteps,
                "seconds": began - self._start,
                "return": self.last_mean_reward,
                "success_rate": float(np.mean(self._is_success_buffer)) if self._is_success_buffer else np.nan,
            }
        )
        self._start += time.perf_counter() - began

    def finish(self) -> float:
        """Evaluate the trained model, as the curve's last point, and return its mean return."""
        self.num_timesteps = self.model.num_timesteps
        self._evaluate()
        return self.last_mean_reward
