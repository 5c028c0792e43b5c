"""Reinforcement Learning with Prior Data."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import update_learning_rate

from sb3_silfd.common.ensembles import q_values, squashed_sample
from sb3_silfd.common.fast.off_policy import Networks
from sb3_silfd.common.off_policy import Batch, Figures
from sb3_silfd.common.sac import DemoSAC
from sb3_silfd.utils.checks import as_number


class RLPD(DemoSAC):
    """
    Reinforcement Learning with Prior Data (RLPD): SAC that draws half of each batch from the demonstrations.

    Paper: https://arxiv.org/abs/2302.02948

    Arguments not described here are those of SB3's ``SAC``, or mean what they do in ``DQfD``.

    :param demos: Demonstrations with rewards: anything that ``Demonstrations.load`` takes.
        With None, the whole batch is the agent's.
    :param gradient_steps: The update-to-data ratio: critic updates after each env step. The actor takes one.
    :param n_critics: Size of the ensemble
    :param n_target_critics: The target takes the minimum over this many, drawn anew for each update
    :param backup_entropy: Whether the target includes the entropy bonus. The paper leaves it out where rewards are sparse.
    :param target_entropy: ``"auto"`` is minus half the number of action dimensions
    """

    always_suits_gpu = True

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str,
        demos: Any = None,
        *,
        gradient_steps: int = 20,
        n_critics: int = 10,
        n_target_critics: int = 2,
        backup_entropy: bool = True,
        learning_starts: int = 5000,
        standardize: bool = False,
        allow_pickle: bool = False,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ):
        kwargs |= {"gradient_steps": gradient_steps, "learning_starts": learning_starts, "standardize": standardize}
        super().__init__(policy, env, **kwargs)
        self.policy_kwargs.setdefault("n_critics", as_number("n_critics", n_critics, int, least=1))
        self.n_target_critics = n_target_critics
        self.backup_entropy = backup_entropy
        if _init_setup_model:
            self._start(demos, allow_pickle)

    def _setup_model(self) -> None:
        self._check_numbers("n_target_critics", kind=int, low=1)
        if self.n_target_critics > self.policy_kwargs["n_critics"]:
            raise ValueError(f"`n_target_critics` cannot exceed `n_critics`, which is {self.policy_kwargs['n_critics']}.")
        if self.target_entropy == "auto":
            self.target_entropy = -get_action_dim(self.action_space) / 2
        super()._setup_model()

    def _temperature(self) -> th.Tensor:
        return self.ent_coef_tensor if self.log_ent_coef is None else self.log_ent_coef.detach().exp()

    def _policy_actions(self) -> np.ndarray:
        return self.actor.actions(self._actor_outputs()).cpu().numpy()

    def _next_values(self, nets: Networks, batch: Batch) -> th.Tensor:
        actions, log_probs = squashed_sample(nets.actor(batch.next_observations))
        members = np.random.permutation(self.critic.n_critics)[: self.n_target_critics].tolist()
        values = q_values(nets.critic.target, batch.next_observations, actions, members).amin(dim=1)
        return values - self._temperature() * log_probs if self.backup_entropy else values

    def _critic_loss(self, nets: Networks, batch: Batch, targets: th.Tensor) -> tuple[th.Tensor, Figures]:
        return (q_values(nets.critic, batch.observations, batch.actions) - targets.T).square().mean(), {}

    def _updates_actor(self, steps_left: int) -> bool:
        return steps_left == 0

    def _actor_loss(self, nets: Networks, batch: Batch) -> tuple[th.Tensor, Figures]:
        actions, log_probs = squashed_sample(nets.actor(batch.observations))
        temperature, entropy = self._temperature(), -log_probs.mean()
        loss = -temperature * entropy - q_values(nets.critic, batch.observations, actions).mean()
        if self.ent_coef_optimizer is not None and self.log_ent_coef is not None:
            # The gradient of temperature * (entropy - target) with respect to the temperature's logarithm
            self.log_ent_coef.grad = temperature * (entropy.detach() - float(self.target_entropy))
            update_learning_rate(self.ent_coef_optimizer, self.lr_schedule(self._current_progress_remaining))
            self.ent_coef_optimizer.step()
        return loss, {"ent_coef": temperature.item(), "entropy": entropy.item()}
