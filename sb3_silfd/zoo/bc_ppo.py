"""The usual practice, as a baseline: behavioural cloning, then stock PPO."""

from typing import Any

from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import GymEnv

from sb3_silfd.bc.bc import BC
from sb3_silfd.common.imitation_adapter import BC_STEPS


class BCThenPPO(PPO):
    """
    SB3's PPO, whose constructor starts the policy from a ``BC`` clone. ``PPO.load`` opens what it saves.

    :param demos: Anything that ``Demonstrations.load`` takes
    :param bc_steps: Gradient steps of cloning. They do not count as timesteps.
    :param best_fraction: Clone only this share of the episodes: 0.5 is the better half by return
    :param bc_kwargs: Further keywords for ``BC``
    :param allow_pickle: Allow ``demos`` that need unpickling, which can run arbitrary code
    :param kwargs: For ``PPO``
    """

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: GymEnv | str,
        demos: Any = None,
        bc_steps: int = BC_STEPS,
        bc_kwargs: dict[str, Any] | None = None,
        allow_pickle: bool = False,
        best_fraction: float = 1.0,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ):
        super().__init__(policy, env, _init_setup_model=False, **kwargs)
        if _init_setup_model:
            clone = BC(
                policy,
                self.env,
                demos,
                allow_pickle=allow_pickle,
                best_fraction=best_fraction,
                policy_kwargs={**self.policy_kwargs, "use_sde": self.use_sde},
                seed=self.seed,
                device=self.device,
                **(bc_kwargs or {}),
            ).learn(bc_steps)
            self.policy_kwargs = {key: value for key, value in clone.policy_kwargs.items() if key != "use_sde"}
            self._setup_model()
            self.policy.load_state_dict(clone.policy.state_dict())
