"""Evaluating a model of any kind while it trains, each time from the same starts."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.vec_env import VecEnv, sync_envs_normalization

from sb3_silfd.acting.driver import PolicyDriver
from sb3_silfd.acting.scoring import Scores, episode_seeds, score
from sb3_silfd.utils.files import atomic_path, atomic_write
from sb3_silfd.zoo.saved_models import own_statistics_path


class CurveCallback(EvalCallback):
    """
    Writes the logs and files of SB3's ``EvalCallback``, and keeps a learning curve against timesteps and seconds of training.

    :param eval_env: The env to evaluate on
    :param period: Timesteps between evaluations, whatever the number of envs
    :param seed: Chooses the starts
    :param first: Timestep of the first evaluation; by default one period
    :param clock: What measures the seconds
    :param kwargs: For ``EvalCallback``
    """

    def __init__(
        self,
        eval_env: VecEnv,
        period: float,
        seed: int,
        first: int | None = None,
        clock: Callable[[], float] = time.perf_counter,
        **kwargs: Any,
    ):
        super().__init__(eval_env, eval_freq=1, **kwargs)
        self.period, self.seed, self.clock = period, seed, clock
        #: Called with each point of the curve during training, which stops when it returns True
        self.should_stop: Callable[[dict[str, float]], bool] = lambda point: False
        self.stopped = False
        self.curve: list[dict[str, float]] = []
        self._due = period if first is None else first
        # Moved forward by the length of each evaluation. The model's construction and pretraining count.
        self._start = self.clock()

    def state(self) -> dict[str, Any]:
        """What a resumed run needs to go on with the same curve and files."""
        names = [name for name in vars(self) if name.startswith("evaluations_")] + ["curve", "best_mean_reward", "_due"]
        return {name: getattr(self, name) for name in names} | {"seconds": self.clock() - self._start}

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from a ``state``."""
        vars(self).update(state)
        self._start = self.clock() - vars(self).pop("seconds")

    def _on_step(self) -> bool:
        # The evaluation at the end waits for the last update: see `finish`
        if not self._due <= self.num_timesteps < self.model._total_timesteps:
            return True
        self._due = (self.num_timesteps // self.period + 1) * self.period
        self._evaluate()
        self.stopped = self.should_stop(self.curve[-1])
        return not self.stopped

    def finish(self, n_episodes: int | None = None) -> float:
        """Evaluate the trained model, as the curve's last point, and return its mean return."""
        self.num_timesteps = self.model.num_timesteps
        if n_episodes is not None and n_episodes != self.n_eval_episodes:
            self.n_eval_episodes, self.log_path = n_episodes, None  # evaluations.npz holds rows of one length
        self._evaluate()
        return self.last_mean_reward

    def _evaluate(self) -> None:
        began = self.clock()
        if self.model.get_vec_normalize_env() is not None:
            sync_envs_normalization(self.training_env, self.eval_env)
        driver = PolicyDriver(self.model, self.eval_env, self.deterministic)
        scores = score(self.eval_env, driver, episode_seeds(self.seed, self.n_eval_episodes))
        self.last_mean_reward = float(scores.returns.mean())
        success_rate = np.nan if scores.successes is None else float(scores.successes.mean())
        point = {"timesteps": self.num_timesteps, "seconds": began - self._start}
        self.curve.append({**point, "return": self.last_mean_reward, "success_rate": success_rate})
        self._log(scores)
        if self.log_path is not None:
            self._save_scores(scores)
        if self.last_mean_reward > self.best_mean_reward:
            self._keep_best()
        self._start += self.clock() - began

    def _log(self, scores: Scores) -> None:
        returns, lengths, successes = scores.returns, scores.lengths, scores.successes
        if self.verbose >= 1:
            print(f"Eval num_timesteps={self.num_timesteps}, episode_reward={returns.mean():.2f} +/- {returns.std():.2f}")
            print(f"Episode length: {lengths.mean():.2f} +/- {lengths.std():.2f}")
            if successes is not None:
                print(f"Success rate: {successes.mean():.2%}")
        self.logger.record("eval/mean_reward", self.last_mean_reward)
        self.logger.record("eval/mean_ep_length", lengths.mean())
        if successes is not None:
            self.logger.record("eval/success_rate", successes.mean())
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(self.num_timesteps)

    def _save_scores(self, scores: Scores) -> None:
        self.evaluations_timesteps.append(self.num_timesteps)
        self.evaluations_results.append(scores.returns.tolist())
        self.evaluations_length.append(scores.lengths.tolist())
        # An env may mention success only when there is one.
        self.evaluations_successes.append(
            [False] * len(scores.returns) if scores.successes is None else scores.successes.tolist()
        )
        arrays: dict[str, Any] = {
            "timesteps": self.evaluations_timesteps,
            "results": self.evaluations_results,
            "ep_lengths": self.evaluations_length,
        }
        if scores.successes is not None or np.any(self.evaluations_successes):
            arrays["successes"] = self.evaluations_successes
        with atomic_write(f"{self.log_path}.npz") as file:
            np.savez(file, **arrays)

    def _keep_best(self) -> None:
        self.best_mean_reward = self.last_mean_reward
        if self.verbose >= 1:
            print("New best mean reward!")
        if self.best_model_save_path is not None:
            path = Path(self.best_model_save_path, "best_model.zip")
            with atomic_path(path) as partial:
                self.model.save(partial)
            if (normalizer := self.model.get_vec_normalize_env()) is not None:
                with atomic_path(own_statistics_path(path)) as partial:  # The run's own go on changing.
                    normalizer.save(str(partial))
        if self.callback_on_new_best is not None:
            self.callback_on_new_best.on_step()
