"""The usual practice, as a baseline: behavioural cloning, then stock PPO."""

from typing import Any

from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import GymEnv

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.bc.bc import BC
from sb3_silfd.common.defaults import task_settings
from sb3_silfd.common.imitation_adapter import BC_STEPS, action_units
from sb3_silfd.common.rates import TARGET_KL
from sb3_silfd.common.units import has_action_noise
from sb3_silfd.sil.noise import may_choose_noise, noises, set_noise


class BCThenPPO(PPO):
    """
    SB3's PPO, whose constructor starts the policy from a ``BC`` clone. ``PPO.load`` opens what it saves.

    Unless they are given, the network, input scaling, batches and limit on each update's KL divergence are SILfD's.
    Box actions start with the noise that SILfD tries first.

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
        if not _init_setup_model:
            return
        settings = {**task_settings(self), "target_kl": 2 * TARGET_KL}
        self.policy_kwargs = {**settings.pop("policy_kwargs"), **self.policy_kwargs}
        vars(self).update({name: value for name, value in settings.items() if name not in kwargs})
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
        assert self.env is not None
        EnvView(self.env).hold_statistics()
        if has_action_noise(self.policy):
            # The clone's own noise is its error on the demonstrations, which says nothing of how far to explore.
            if may_choose_noise(self):
                set_noise(self.policy, noises(self.policy)[0], action_units(self.policy, clone.demo_store))
            else:
                self.policy.log_std.detach().fill_(self.policy_kwargs["log_std_init"])
