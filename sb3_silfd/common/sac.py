"""What the algorithms built on SB3's SAC share."""

from typing import Any, ClassVar, Self

import torch as th
from stable_baselines3 import SAC
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import MaybeCallback

from sb3_silfd.common.actor_critic import ActorCriticAlgorithm
from sb3_silfd.common.ensembles import POLICIES, GaussianActor, MlpPolicy


class DemoSAC(ActorCriticAlgorithm, SAC):
    """SB3's ``SAC`` with the shared update and the policies of ``ensembles``, which stand in for SB3's own."""

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = POLICIES
    policy: MlpPolicy
    actor: GaussianActor  # type: ignore[assignment]
    #: SAC's arguments that would have no effect, each with its default
    unused_arguments: ClassVar[dict[str, Any]] = {"use_sde": False, "target_update_interval": 1}

    def __init__(self, policy: str | type[BasePolicy], env: Any, **kwargs: Any):
        policy = next((name for name, stock in SAC.policy_aliases.items() if policy is stock), policy)
        super().__init__(policy, env, **kwargs)

    def _setup_model(self) -> None:
        if not issubclass(self.policy_class, MlpPolicy):
            raise ValueError(f"The policy must be one of {list(POLICIES)}, or a subclass from {MlpPolicy.__module__}.")
        for name, default in self.unused_arguments.items():
            if getattr(self, name) != default:
                raise ValueError(f"`{name}` has no effect in {self.algorithm_name()} on SAC: leave it out.")
        super()._setup_model()

    def _actor_outputs(self) -> th.Tensor:
        """For each env's latest observation."""
        assert self._last_obs is not None
        with th.no_grad():
            return self._networks().actor(self._to_torch(self._last_obs))

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """As in SB3."""
        name = tb_log_name or self.algorithm_name()
        return super().learn(total_timesteps, callback, log_interval, name, reset_num_timesteps, progress_bar)
