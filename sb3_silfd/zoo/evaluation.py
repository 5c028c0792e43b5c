"""Evaluating a model of any kind while it trains."""

import time
from collections.abc import Callable
from inspect import signature
from typing import Any

import numpy as np
from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_silfd.zoo.launch import substituted


class _Masked:
    # MaskableEvalCallback would not do: its loop drops the state that `predict` returns
    def __init__(self, model: BaseAlgorithm, env: VecEnv):
        self._model, self._env = model, env

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        return self._model.predict(*args, action_masks=get_action_masks(self._env), **kwargs)  # type: ignore[call-arg]


def playing_on(model: BaseAlgorithm, env: VecEnv) -> Any:
    """The model, made to ask ``env`` for action masks at each ``predict`` if the one takes them and the other has them."""
    masked = "action_masks" in signature(model.predict).parameters and is_masking_supported(env)
    return _Masked(model, env) if masked else model


class CurveCallback(EvalCallback):
    """
    SB3's ``EvalCallback`` that also keeps a learning curve, against timesteps and seconds of training.

    :param eval_env: The env to evaluate on
    :param period: Timesteps between evaluations, whatever the number of envs
    :param first: Timestep of the first evaluation; by default one period
    :param clock: What measures the seconds
    :param kwargs: For ``EvalCallback``
    """

    def __init__(
        self,
        eval_env: VecEnv,
        period: float,
        first: int | None = None,
        clock: Callable[[], float] = time.perf_counter,
        **kwargs: Any,
    ):
        super().__init__(eval_env, eval_freq=1, **kwargs)
        self.period, self.clock = period, clock
        #: Called with each point of the curve during training, which stops when it returns True
        self.should_stop: Callable[[dict[str, float]], bool] = lambda point: False
        self.stopped = False
        self.curve: list[dict[str, float]] = []
        self._due = period if first is None else first
        # Moved forward by the length of each evaluation. The model's construction and pretraining count.
        self._start = self.clock()

    def _on_step(self) -> bool:
        # The evaluation at the end waits for the last update: see `finish`
        if not self._due <= self.num_timesteps < self.model._total_timesteps:
            return True
        self._due = (self.num_timesteps // self.period + 1) * self.period
        self._evaluate()
        self.stopped = self.should_stop(self.curve[-1])
        return not self.stopped

    def _evaluate(self) -> None:
        began = self.clock()
        with substituted(self, "model", playing_on(self.model, self.eval_env)):
            super()._on_step()
        self.curve.append(
            {
                "timesteps": self.num_timesteps,
                "seconds": began - self._start,
                "return": self.last_mean_reward,
                "success_rate": float(np.mean(self._is_success_buffer)) if self._is_success_buffer else np.nan,
            }
        )
        self._start += self.clock() - began

    def finish(self, n_episodes: int | None = None) -> float:
        """Evaluate the trained model, as the curve's last point, and return its mean return."""
        self.num_timesteps = self.model.num_timesteps
        if n_episodes not in (None, self.n_eval_episodes):
            self.n_eval_episodes, self.log_path = n_episodes, None  # evaluations.npz holds rows of one length
        self._evaluate()
        return self.last_mean_reward
