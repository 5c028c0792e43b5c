"""The training loop of algorithms that learn from demonstrations alone."""

import time
from collections.abc import Callable
from typing import Any, Self

import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ProgressBarCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.common.algorithm import DemoAlgorithm
from sb3_silfd.common.fast import fast_policy_class
from sb3_silfd.common.standardize import with_standardizer
from sb3_silfd.utils.checks import as_number

#: Takes one gradient step and returns what to log about it
Update = Callable[[], dict[str, float]]


class _GradientStepBar(ProgressBarCallback):
    """SB3's bar would advance by the number of envs."""

    def _on_step(self) -> bool:
        self.pbar.update(1)
        return True


class OfflineAlgorithm(DemoAlgorithm):
    """
    Base of the offline algorithms. ``num_timesteps`` counts gradient steps, and callbacks are called after each.

    The env is never stepped. It gives the spaces, and the wrappers that the demonstrations go through.

    :param policy: ``"MlpPolicy"``, ``"CnnPolicy"``, ``"MultiInputPolicy"`` or a policy class
    :param env: The environment, or its id
    :param learning_rate: A number, or a function of the remaining progress
    :param batch_size: Size of a minibatch. The remaining arguments are SB3's.
    """

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule,
        batch_size: int,
        policy_kwargs: dict[str, Any] | None,
        tensorboard_log: str | None,
        verbose: int,
        seed: int | None,
        device: th.device | str,
    ):
        super().__init__(
            policy,
            env,
            learning_rate,
            policy_kwargs=policy_kwargs,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device=device,
            seed=seed,
            support_multi_env=True,
            supported_action_spaces=(spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary),
        )
        self.batch_size = as_number("batch_size", batch_size, int, least=1)
        if self.env is not None:
            self.policy_kwargs = with_standardizer(self.policy_class, self.policy_kwargs, EnvView(self.env))

    def _setup_model(self) -> None:
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        policy_class = fast_policy_class(self.policy_class, self.device)
        self.policy = policy_class(self.observation_space, self.action_space, self.lr_schedule, **self.policy_kwargs)
        self.policy.to(self.device)

    def _make_update(self, view: EnvView) -> Update:
        """The gradient step for one call of ``learn``. It must follow changes to ``demo_store``."""
        raise NotImplementedError

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 500,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """
        Train on the demonstrations. The other arguments are SB3's.

        :param total_timesteps: The number of gradient steps
        :param log_interval: Gradient steps between logs
        """
        total_timesteps, callback = self._setup_learn(
            int(total_timesteps), callback, reset_num_timesteps, tb_log_name or self.algorithm_name(), progress_bar
        )
        assert self.env is not None
        update = self._make_update(EnvView(self.env))
        callback.on_training_start(locals(), globals())
        while self.num_timesteps < total_timesteps:
            self._update_current_progress_remaining(self.num_timesteps, total_timesteps)
            self._update_learning_rate(self.policy.optimizer)
            for name, value in update().items():
                self.logger.record_mean(f"train/{name}", value)
            self.num_timesteps += 1
            self._n_updates += 1
            callback.update_locals(locals())
            if not callback.on_step():
                break
            if log_interval is not None and (self.num_timesteps % log_interval == 0 or self.num_timesteps == total_timesteps):
                self.dump_logs()
        callback.on_training_end()
        return self

    def dump_logs(self) -> None:
        seconds = max(time.time_ns() - self.start_time, 1) / 1e9
        self.logger.record("time/fps", int((self.num_timesteps - self._num_timesteps_at_start) / seconds))
        self.logger.record("time/time_elapsed", int(seconds), exclude="tensorboard")
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(step=self.num_timesteps)

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        callback = super()._init_callback(callback, progress_bar)
        if progress_bar:
            assert isinstance(callback, CallbackList)
            callback.callbacks[-1] = bar = _GradientStepBar()
            bar.init_callback(self)
        return callback

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_last_obs", "_last_original_obs"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []
