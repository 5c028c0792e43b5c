"""PPO on the env's reward plus an imitation reward."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.common.on_policy import OnBase
from sb3_silfd.common.standardize import with_standardizer
from sb3_silfd.pofd.callback import ImitationRewardCallback
from sb3_silfd.pofd.discriminator import Discriminator
from sb3_silfd.replay.demos import FittedDemos
from sb3_silfd.utils.checks import as_number
from sb3_silfd.utils.schedules import ScheduleLike, make_schedule


class POfD(OnBase):
    """
    Policy Optimization from Demonstrations (Kang et al., 2018): PPO on ``r_env + imitation_coef * log D(s, a)``,
    where the discriminator D learns to tell demonstrated steps from the agent's. Logged returns are the env's own.

    :param demos: Anything that ``Demonstrations.load`` takes. Rewards are not needed, and all episodes count alike.
    :param base: ``"ppo"``, ``"a2c"``, ``"trpo"``, or ``"maskable_ppo"`` for an env with action masks
    :param imitation_coef: Lambda, in the units of the reward that PPO is paid. Too large, it holds the agent to the
        demonstrations; 0 is plain PPO. A number, ``(start, end)``, or a function of the remaining progress.
    :param disc_learning_rate: The discriminator's learning rate
    :param disc_updates: Its gradient steps after each rollout
    :param allow_pickle: Allow demonstration files that need unpickling, which can run arbitrary code
    :param kwargs: Passed to the base algorithm
    """

    requires_rewards = False

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        demos: Any = None,
        *,
        base: str | type = "ppo",
        imitation_coef: ScheduleLike = 0.1,
        disc_learning_rate: float = 1e-3,
        disc_updates: int = 16,
        allow_pickle: bool = False,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ):
        super().__init__(policy, env, _init_setup_model=False, **kwargs)  # type: ignore[arg-type]
        self.imitation_coef = imitation_coef
        self.disc_learning_rate = disc_learning_rate
        self.disc_updates = as_number("disc_updates", disc_updates, int, least=1)
        if _init_setup_model:
            if self.env is not None and self._imitates():
                self.policy_kwargs = with_standardizer(self.policy_class, self.policy_kwargs, EnvView(self.env))
            self._setup_model()
            self.set_demos(demos, allow_pickle)

    def _setup_model(self) -> None:
        super()._setup_model()
        self.imitation_schedule = make_schedule(self.imitation_coef, "imitation_coef")
        with th.random.fork_rng([]):
            self.discriminator = Discriminator(self.policy, self.disc_learning_rate).to(self.device)

    def _imitates(self) -> bool:
        """Whether lambda is ever above 0. If not, the demonstrations do not set the inputs' statistics either."""
        return any(map(make_schedule(self.imitation_coef, "imitation_coef"), np.linspace(0, 1, 101)))

    def _prime(self, view: EnvView, demos: FittedDemos) -> None:
        if self._imitates():
            super()._prime(view, demos)

    def _use_demos(self, demos: FittedDemos) -> None:
        if self._imitates():
            self._standardize(self.discriminator)

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        callbacks = callback if isinstance(callback, list) else [callback]
        own = ImitationRewardCallback()
        return super()._init_callback(
            [own, *(c if isinstance(c, BaseCallback) else ConvertCallback(c) for c in callbacks)], progress_bar
        )

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "imitation_schedule"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts, variables = super()._get_torch_save_params()
        return [*state_dicts, "discriminator", "discriminator.optimizer"], variables
