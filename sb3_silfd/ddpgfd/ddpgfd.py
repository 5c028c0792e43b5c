"""DDPG from Demonstrations, with optional ways to learn from suboptimal teachers."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, Self

import numpy as np
import torch as th
from stable_baselines3 import DDPG
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.td3.policies import CnnPolicy, TD3Policy

from sb3_silfd.acting.driver import PolicySource
from sb3_silfd.common.actor_critic import ActorCriticAlgorithm
from sb3_silfd.common.fast.off_policy import Networks
from sb3_silfd.common.off_policy import Batch, Figures
from sb3_silfd.ddpgfd.guidance import GuidedAlgorithm
from sb3_silfd.ddpgfd.losses import cloning_loss, critic_loss, priorities
from sb3_silfd.ddpgfd.teachers import open_teachers
from sb3_silfd.utils.schedules import ScheduleLike, make_schedule

#: The default exploration noise moves this share of the way back to 0 in each step
NOISE_DECAY = 0.15


class DDPGfD(GuidedAlgorithm, ActorCriticAlgorithm, DDPG):
    """
    DDPG from Demonstrations (DDPGfD).

    Paper: https://arxiv.org/abs/1707.08817

    Arguments not described here are those of SB3's ``DDPG``, some with other defaults, or mean what they do in ``DQfD``.
    An *annealed* argument takes a number, ``(start, end)``, ``(start, end, fraction)`` or a schedule function.

    :param demos: Demonstrations with rewards: anything that ``Demonstrations.load`` takes.
        With neither these nor ``teachers``, this is DDPG with prioritized replay and n-step returns.
    :param teachers: Demonstrator policies: SB3 models, their paths, or functions from one raw observation to an action
    :param n_teacher_episodes: Episodes to record from each teacher when there are no ``demos``; 0 for none
    :param teacher_prob: Probability that an env takes the teachers' mean action in place of the agent's (annealed)
    :param bc_weight: Weight of the behaviour-cloning term in the actor's loss (annealed)
    :param clone_teachers: Besides the demonstrated actions, clone the teachers' mean action at the agent's own steps
    :param q_filter: Clone an action only where the critic values it above the actor's
    :param demo_ratio: The demonstrations' share of each batch (annealed). With None, priorities decide.
    :param boosting: What the agreement among several teachers weights: ``"exploration"``, ``"cloning"``, ``"both"`` or None
    :param action_gradient_weight: Weight, in a priority, of the squared norm of the critic's action gradient
    :param noise_std: Standard deviation of the Ornstein-Uhlenbeck exploration noise, for actions scaled to [-1, 1].
        An ``action_noise`` takes its place.
    """

    def __init__(
        self,
        policy: str | type[TD3Policy],
        env: GymEnv | str,
        demos: Any = None,
        *,
        teachers: PolicySource | Sequence[PolicySource] | None = None,
        n_teacher_episodes: int = 10,
        teacher_prob: ScheduleLike = 0.0,
        bc_weight: ScheduleLike = 0.0,
        clone_teachers: bool = True,
        q_filter: bool = False,
        demo_ratio: ScheduleLike | None = None,
        boosting: str | None = None,
        pretrain_steps: int = 0,
        n_steps: int = 5,
        n_step_weight: float = 1.0,
        l2_weight: float = 1e-5,
        priority_alpha: float = 0.3,
        priority_beta: ScheduleLike = (0.4, 1.0),
        priority_eps: float = 1e-6,
        demo_bonus: float = 0.01,
        action_gradient_weight: float = 0.01,
        standardize: bool = True,
        scale_rewards: bool = True,
        noise_std: float = 0.2,
        batch_size: int = 128,
        gradient_steps: int = 2,
        allow_pickle: bool = False,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ):
        super().__init__(
            policy,
            env,
            n_steps=n_steps,
            n_step_weight=n_step_weight,
            l2_weight=l2_weight,
            priority_alpha=priority_alpha,
            priority_beta=priority_beta,
            priority_eps=priority_eps,
            demo_bonus=demo_bonus,
            standardize=standardize,
            scale_rewards=scale_rewards,
            batch_size=batch_size,
            gradient_steps=gradient_steps,
            **kwargs,
        )
        self.pretrain_steps = pretrain_steps
        self.teachers = open_teachers(teachers, self.device)
        self.n_teacher_episodes = n_teacher_episodes
        self.teacher_prob = teacher_prob
        self.bc_weight = bc_weight
        self.clone_teachers = clone_teachers
        self.q_filter = q_filter
        self.demo_ratio = demo_ratio
        self.boosting = boosting
        self.action_gradient_weight = action_gradient_weight
        self.noise_std = noise_std

        if _init_setup_model:
            self._check_numbers("n_teacher_episodes", kind=int)
            self._recorded_demos = demos is None and bool(self.teachers) and self.n_teacher_episodes > 0
            has_demos = demos is not None or self._recorded_demos
            self._choose_policy_defaults(has_demos)
            if not issubclass(self.policy_class, CnnPolicy):
                self.policy_kwargs.setdefault("net_arch", [64, 64])
            self._setup_model()
            if self.demo_ratio is not None and not has_demos:
                raise ValueError("`demo_ratio` needs `demos`, or `teachers` to record them from.")
            self._check_sources(has_demos)
            if self._recorded_demos:
                self._record_demos()
            elif demos is not None:
                self.set_demos(demos, allow_pickle)

    def _setup_model(self) -> None:
        self._check_numbers("action_gradient_weight", "noise_std")
        self._ratio_schedule = None if self.demo_ratio is None else make_schedule(self.demo_ratio, "demo_ratio", high=1)
        self._default_noise = self._correlated_noise(self.noise_std, NOISE_DECAY)
        super()._setup_model()

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        _, scaled = super()._sample_action(learning_starts, action_noise or self._default_noise, n_envs)
        scaled = self._guide(scaled)
        return self.policy.unscale_action(scaled), scaled

    def _demo_ratio(self) -> float | None:
        return None if self._ratio_schedule is None else self._ratio_schedule(self._current_progress_remaining)

    def _next_values(self, nets: Networks, batch: Batch) -> th.Tensor:
        return reduce(th.minimum, nets.critic.target(batch.next_observations, nets.actor.target(batch.next_observations)))

    def _critic_loss(self, nets: Networks, batch: Batch, targets: th.Tensor) -> tuple[th.Tensor, Figures]:
        actions = batch.actions.requires_grad_(self.priority_alpha > 0)
        q_values = nets.critic(batch.observations, actions)
        td_errors = [targets - q_value.T for q_value in q_values]
        if self.priority_alpha > 0:
            (gradients,) = th.autograd.grad(q_values[0], actions, th.ones_like(q_values[0]), retain_graph=True)
            new_priorities = priorities(td_errors[0].detach()[0], gradients, self.action_gradient_weight)
            self._ensure_buffer().update_priorities(batch.rows, new_priorities.cpu().numpy())
        return reduce(th.add, [critic_loss(errors, batch.weights, self.n_step_weight) for errors in td_errors]), {}

    def _actor_loss(self, nets: Networks, batch: Batch) -> tuple[th.Tensor, Figures]:
        actions = nets.actor(batch.observations)
        q_values = nets.critic.q1_forward(batch.observations, actions).squeeze(1)
        loss = q_values @ (batch.weights / -len(batch.rows))
        if (bc_weight := self._bc_schedule(self._current_progress_remaining)) == 0:
            return loss, {}
        labels, label_weights = self._column("labels", batch.rows), self._column("label_weights", batch.rows)
        if batch.relabelled.any():
            label_weights *= self._to_torch(~batch.relabelled)
        weights = batch.weights * label_weights
        if self.q_filter:
            with th.no_grad():
                weights *= nets.critic.q1_forward(batch.observations, labels).squeeze(1) > q_values
        cloning = cloning_loss(actions, labels, weights, counted=label_weights > 0)
        return th.add(loss, cloning, alpha=bc_weight), {"actor_loss": loss.item(), "bc_loss": cloning.item()}

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str = "DDPGfD",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """As in SB3. The first call begins with the pretraining, if there is any."""
        return super().learn(total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_ratio_schedule", "_default_noise"]
