"""Behavioural cloning behind the API of SB3."""

from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.distributions import make_masked_proba_distribution
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3 import PPO
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.common.imitation_adapter import BC_BATCH_SIZE, BC_LEARNING_RATE, Cloner, action_units, require_imitation
from sb3_silfd.common.likelihood import ActorCritic
from sb3_silfd.common.offline import OfflineAlgorithm, Update
from sb3_silfd.replay.demos import FittedDemos
from sb3_silfd.replay.samplers import DemoSampler
from sb3_silfd.utils.checks import as_number
from sb3_silfd.utils.observations import Observations


class BC(OfflineAlgorithm):
    """
    Behavioural cloning (Pomerleau, 1991), trained by the ``imitation`` library. ``learn`` counts gradient steps.

    :param demos: Anything that ``Demonstrations.load`` takes. Only ``best_fraction`` needs rewards.
    :param learning_rate: By default it falls from 3e-3 to 0 in each call of ``learn``
    :param ent_coef: Weight of the entropy bonus; by default 1e-3 for Box actions, and 0.1 for others
    :param best_fraction: Clone only this share of the episodes, those with the highest returns. Trusted ones come on top.
    :param l2_coef: Weight of half the squared norm of the parameters. Raise it if the clone overfits.
    :param allow_pickle: Allow demonstration files that need unpickling, which can run arbitrary code

    See ``OfflineAlgorithm`` for the rest.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = PPO.policy_aliases
    requires_rewards = False
    policy: ActorCritic

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        demos: Any = None,
        learning_rate: float | Schedule = BC_LEARNING_RATE,
        batch_size: int = BC_BATCH_SIZE,
        ent_coef: float | None = None,
        l2_coef: float = 0.0,
        allow_pickle: bool = False,
        policy_kwargs: dict[str, Any] | None = None,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        best_fraction: float = 1.0,
    ):
        super().__init__(policy, env, learning_rate, batch_size, policy_kwargs, tensorboard_log, verbose, seed, device)
        self.ent_coef = ent_coef
        self.l2_coef = l2_coef
        self.best_fraction = as_number("best_fraction", best_fraction, float)
        if not 0 < self.best_fraction <= 1:
            raise ValueError(f"best_fraction must be above 0 and at most 1, got {best_fraction}")
        if _init_setup_model:
            require_imitation()
            self._setup_model()
            self.set_demos(demos, allow_pickle)
            action_units(self.policy, self.demo_store).to_env(self.policy)

    def _as_stored(self, demos: FittedDemos) -> FittedDemos:
        if self.best_fraction < 1 and not demos.trusted and any(episode.rewards is None for episode in demos.episodes):
            raise ValueError("best_fraction ranks the episodes by return, and these demonstrations lack rewards")
        return demos

    def _make_update(self, view: EnvView) -> Update:
        sampler = DemoSampler(self.demo_store, self.best_fraction)
        cloner = Cloner(self.policy, self.policy.optimizer, sampler, view, self.batch_size, self.ent_coef, self.l2_coef)
        return partial(cloner.train, 1)

    def predict(
        self,
        observation: Observations,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """
        As in SB3.

        :param action_masks: True for each action that may be chosen, as for ``MaskablePPO``
        """
        if action_masks is None:
            return self.policy.predict(observation, state, episode_start, deterministic)
        if isinstance(self.policy, MaskableActorCriticPolicy):
            return self.policy.predict(observation, state, episode_start, deterministic, action_masks)
        self.policy.set_training_mode(False)
        obs, vectorized = self.policy.obs_to_tensor(observation)
        distribution: Any = make_masked_proba_distribution(self.action_space)
        with th.no_grad():
            distribution.proba_distribution(self._logits(obs)).apply_masking(action_masks)
            actions = distribution.get_actions(deterministic).cpu().numpy()
        return actions if vectorized else actions.squeeze(0), state

    def _logits(self, obs: Any) -> th.Tensor:
        """The logits in the layout of the masks: one for each value of each part of the action."""
        parts: Any = self.policy.get_distribution(obs).distribution
        if isinstance(self.action_space, spaces.MultiBinary):
            return th.stack([th.zeros_like(parts.logits), parts.logits], dim=-1).flatten(1)
        return th.cat([part.logits for part in parts], dim=1) if isinstance(parts, list) else parts.logits

    def to_online[Online: OnPolicyAlgorithm](
        self,
        algorithm: type[Online] = PPO,  # type: ignore[assignment]
        env: GymEnv | str | None = None,
        **kwargs: Any,
    ) -> Online:
        """
        A stock on-policy model that starts from a copy of the cloned policy. Its critic is untrained.

        :param algorithm: ``PPO``, ``A2C``, ``TRPO`` or ``MaskablePPO``
        :param env: Where it trains; by default this model's env
        :param kwargs: Passed to ``algorithm``
        """
        env = self.env if env is None else env
        if env is None:
            raise ValueError("This model was loaded without an env: pass env=...")
        names = {policy_class: name for name, policy_class in self.policy_aliases.items()}
        policy = names.get(self.policy_class, self.policy_class)
        policy_kwargs = {**self.policy_kwargs, **kwargs.pop("policy_kwargs", {})}
        model = algorithm(policy, env, policy_kwargs=policy_kwargs, **kwargs)  # type: ignore[arg-type]
        model.policy.load_state_dict(self.policy.state_dict())
        return model
