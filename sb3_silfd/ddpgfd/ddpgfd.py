"""DDPG from Demonstrations, with optional ways to learn from suboptimal teachers."""

import warnings
from functools import reduce
from typing import Any, TypeVar

import numpy as np
import torch as th
from stable_baselines3 import DDPG
from stable_baselines3.common.noise import ActionNoise, OrnsteinUhlenbeckActionNoise, VectorizedActionNoise
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import obs_as_tensor, polyak_update
from stable_baselines3.td3.policies import CnnPolicy, TD3Policy

from sb3_silfd.common.fast.off_policy import Networks
from sb3_silfd.common.off_policy import Batch, DemoOffPolicyAlgorithm
from sb3_silfd.ddpgfd.losses import cloning_loss, critic_loss, priorities
from sb3_silfd.ddpgfd.teachers import Panel, consensus, open_teachers, record_teachers
from sb3_silfd.replay.store import Rows
from sb3_silfd.utils.observations import Observations, take_rows
from sb3_silfd.utils.schedules import ScheduleLike, make_schedule

SelfDDPGfD = TypeVar("SelfDDPGfD", bound="DDPGfD")

BOOSTING = (None, "exploration", "cloning", "both")
#: The default exploration noise moves this share of the way back to 0 in each step
NOISE_DECAY = 0.15


class DDPGfD(DemoOffPolicyAlgorithm, DDPG):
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
        teachers: Any = None,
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
            pretrain_steps=pretrain_steps,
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
        self.teachers = teachers
        self.n_teacher_episodes = n_teacher_episodes
        self.teacher_prob = teacher_prob
        self.bc_weight = bc_weight
        self.clone_teachers = clone_teachers
        self.q_filter = q_filter
        self.demo_ratio = demo_ratio
        self.boosting = boosting
        self.action_gradient_weight = action_gradient_weight
        self.noise_std = noise_std
        self._recorded_demos = False
        self._had_teachers = False

        if _init_setup_model:
            self._check_numbers("n_teacher_episodes", kind=int)
            self.teachers = open_teachers(teachers, self.device)
            self._recorded_demos = demos is None and bool(self.teachers) and self.n_teacher_episodes > 0
            has_demos = demos is not None or self._recorded_demos
            self._choose_policy_defaults(has_demos)
            if not issubclass(self.policy_class, CnnPolicy):
                self.policy_kwargs.setdefault("net_arch", [64, 64])
            self._setup_model()
            self._check_sources(has_demos)
            if self._recorded_demos:
                self._record_demos()
            elif demos is not None:
                self.set_demos(demos, allow_pickle)

    def _setup_model(self) -> None:
        self._check_numbers("action_gradient_weight", "noise_std")
        if self.boosting not in BOOSTING:
            raise ValueError(f"`boosting` must be one of {BOOSTING}, got {self.boosting!r}.")
        self._teacher_schedule = make_schedule(self.teacher_prob, "teacher_prob", high=1)
        self._bc_schedule = make_schedule(self.bc_weight, "bc_weight")
        self._ratio_schedule = None if self.demo_ratio is None else make_schedule(self.demo_ratio, "demo_ratio", high=1)
        self.teachers = open_teachers(self.teachers, self.device)
        self._had_teachers |= bool(self.teachers)
        if isinstance(self.action_noise, VectorizedActionNoise) and self.action_noise.n_envs != self.n_envs:
            self.action_noise = self.action_noise.base_noise
        # The step size that gives the process its standard deviation in the long run
        sigma = np.full((self.n_envs, *(self.action_space.shape or ())), self.noise_std * np.sqrt(1 - (1 - NOISE_DECAY) ** 2))
        self._default_noise = OrnsteinUhlenbeckActionNoise(np.zeros_like(sigma), sigma, theta=NOISE_DECAY, dt=1)
        super()._setup_model()

    def _boosts(self, technique: str) -> bool:
        return self.boosting in (technique, "both")

    def _asks_teachers(self) -> bool:
        """Whether the settings need the teachers' actions while learning."""
        return self.teacher_prob != 0 or (self.bc_weight != 0 and (self.clone_teachers or self._boosts("cloning")))

    def _check_sources(self, has_demos: bool) -> None:
        """Refuse options that have nothing to work on."""
        if self.teacher_prob != 0 and not self.teachers:
            raise ValueError("`teacher_prob` needs `teachers`.")
        if self.boosting is not None and len(self.teachers) < 2:
            raise ValueError(f"`boosting` needs at least 2 teachers, got {len(self.teachers)}.")
        if self.demo_ratio is not None and not has_demos:
            raise ValueError("`demo_ratio` needs `demos`, or `teachers` to record them from.")
        if self.bc_weight != 0 and not (has_demos or (self.teachers and self.clone_teachers)):
            raise ValueError("`bc_weight` needs `demos`, or `teachers` to clone.")
        if self.teachers and not (self._recorded_demos or self._asks_teachers()):
            warnings.warn("The teachers are never asked: set `teacher_prob` or `bc_weight`.", stacklevel=3)
        if self.bc_weight == 0 and (self.q_filter or self._boosts("cloning")):
            warnings.warn("There is no cloning to filter or boost: set `bc_weight`.", stacklevel=3)
        if self.teacher_prob == 0 and self._boosts("exploration"):
            warnings.warn("There is no guided exploration to boost: set `teacher_prob`.", stacklevel=3)

    def _record_demos(self) -> None:
        assert self.env is not None
        self.set_demos(record_teachers(self.teachers, self.env, self.n_teacher_episodes, self.seed))
        self._last_obs = None

    def _begin_learning(self) -> None:
        buffer = self._ensure_buffer()
        if not self.teachers and (self._asks_teachers() if self._had_teachers else self.teacher_prob != 0):
            raise ValueError("A saved DDPGfD holds no teachers. To train on, use DDPGfD.load(path, env=env, teachers=...).")
        if self._recorded_demos and self.teachers and not buffer.n_demos:
            self._record_demos()
        super()._begin_learning()
        assert self.env is not None
        self._panels = [Panel(self.teachers, self.env) for _ in range(self.n_envs if self.teachers else 0)]
        self._panel_starts = np.ones(self.n_envs, bool)

    def _advice(self, env_actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean scaled action (B, D) and the consensus (B,) of the teachers' actions (B, n_teachers, ...)."""
        scaled = self._buffer_actions(np.concatenate(env_actions)).reshape(*env_actions.shape[:2], -1)
        return scaled.mean(axis=1), consensus(scaled)

    def _annotate_demo(self, rows: Rows, obs: Observations) -> Rows:
        length = len(rows["actions"])
        weights = np.ones(length, np.float32)
        if length and self.teachers and self._boosts("cloning"):
            assert self.env is not None
            _, weights = self._advice(Panel(self.teachers, self.env).ask_episode(obs, length))
        return {**rows, "labels": rows["actions"], "label_weights": weights}

    def _annotate_step(self, rows: Rows, dones: np.ndarray) -> Rows:
        self._panel_starts |= dones
        return {**rows, "labels": self._labels, "label_weights": self._label_weights}

    def _own_action(self, learning_starts: int, noise: ActionNoise, n_envs: int) -> tuple[np.ndarray, np.ndarray]:
        if self.num_timesteps < learning_starts or not (nets := self._networks()).is_fused:
            return super()._sample_action(learning_starts, noise, n_envs)
        # The checks and mode switches of `predict` would cost more than the network does
        assert self._last_obs is not None
        with th.no_grad():
            scaled = nets.actor(obs_as_tensor(self._last_obs, self.device)).numpy()
        scaled = (scaled.reshape(n_envs, *(self.action_space.shape or ())) + noise()).clip(-1, 1)
        return self.policy.unscale_action(scaled), scaled

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        action, buffer_action = self._own_action(learning_starts, action_noise or self._default_noise, n_envs)
        self._labels, self._label_weights = np.zeros_like(buffer_action).reshape(n_envs, -1), np.zeros(n_envs)
        probability = self._teacher_schedule(self._current_progress_remaining)
        clones = self.clone_teachers and self._bc_schedule(self._current_progress_remaining) > 0
        if not self._panels or not (probability > 0 or clones):
            self._panel_starts[:] = True
            return action, buffer_action

        asked = [panel.ask(take_rows(self._last_stored_obs, i), self._panel_starts[i]) for i, panel in enumerate(self._panels)]
        self._panel_starts[:] = False
        self._labels, agreement = self._advice(np.array(asked))
        if clones:
            self._label_weights = agreement if self._boosts("cloning") else np.ones(n_envs)
        guided = np.random.random(n_envs) < probability * (agreement if self._boosts("exploration") else 1)
        buffer_action[guided] = self._labels.reshape(buffer_action.shape)[guided]
        self.logger.record("rollout/teacher_prob", probability)
        self.logger.record_mean("rollout/teacher_consensus", float(agreement.mean()))
        return self.policy.unscale_action(buffer_action), buffer_action

    def _optimizers(self) -> dict[str, th.optim.Optimizer]:
        return {"actor": self.actor.optimizer, "critic": self.critic.optimizer}

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        nets = self._begin_updates()
        demo_ratio = None if self._ratio_schedule is None else self._ratio_schedule(self._current_progress_remaining)
        networks: list[th.Tensor] = [*nets.actor.parameters(), *nets.critic.parameters()]
        targets: list[th.Tensor] = [*nets.actor_target.parameters(), *nets.critic_target.parameters()]
        updates = []
        for _ in range(gradient_steps):
            batch = self._draw_batch(batch_size, demo_ratio)
            updates.append(
                self._update_critic(nets, batch) | self._update_actor(nets, batch) | {"demo_share": batch.demo_share}
            )
            with th.no_grad():
                th._foreach_lerp_(targets, networks, self.tau)
            polyak_update(self.actor_batch_norm_stats, self.actor_batch_norm_stats_target, 1.0)
            polyak_update(self.critic_batch_norm_stats, self.critic_batch_norm_stats_target, 1.0)
        self._record_updates(updates)

    def _update_critic(self, nets: Networks, batch: Batch) -> dict[str, float]:
        with th.no_grad():
            next_values = reduce(
                th.minimum, nets.critic_target(batch.next_observations, nets.actor_target(batch.next_observations))
            )
            targets = th.addcmul(batch.returns, batch.discounts, next_values.view(2, -1))

        actions = batch.actions.requires_grad_(self.priority_alpha > 0)
        q_values = nets.critic(batch.observations, actions)
        td_errors = [targets - q_value.T for q_value in q_values]
        if self.priority_alpha > 0:
            (gradients,) = th.autograd.grad(q_values[0], actions, th.ones_like(q_values[0]), retain_graph=True)
            new_priorities = priorities(td_errors[0].detach()[0], gradients, self.action_gradient_weight)
            self._ensure_buffer().update_priorities(batch.rows, new_priorities.cpu().numpy())
        loss = reduce(th.add, [critic_loss(errors, batch.weights, self.n_step_weight) for errors in td_errors])
        self._optimize(nets.critic, self.critic.optimizer, loss)
        return {"critic_loss": loss.item()}

    def _update_actor(self, nets: Networks, batch: Batch) -> dict[str, float]:
        actions = nets.actor(batch.observations)
        q_values = nets.critic.q1_forward(batch.observations, actions).squeeze(1)
        loss = q_values @ (batch.weights / -len(batch.rows))
        figures = {"actor_loss": loss.item()}
        if (bc_weight := self._bc_schedule(self._current_progress_remaining)) > 0:
            labels, label_weights = self._column("labels", batch.rows), self._column("label_weights", batch.rows)
            weights = batch.weights * label_weights
            if self.q_filter:
                with th.no_grad():
                    weights *= nets.critic.q1_forward(batch.observations, labels).squeeze(1) > q_values
            cloning = cloning_loss(actions, labels, weights, counted=label_weights > 0)
            loss = th.add(loss, cloning, alpha=bc_weight)
            figures["bc_loss"] = cloning.item()
        self._optimize(nets.actor, self.actor.optimizer, loss)
        return figures

    def learn(
        self: SelfDDPGfD,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str = "DDPGfD",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> SelfDDPGfD:
        """As in SB3. The first call begins with the pretraining, if there is any."""
        return super().learn(total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar)

    def _excluded_save_params(self) -> list[str]:
        schedules = ["_teacher_schedule", "_bc_schedule", "_ratio_schedule"]
        guidance = ["teachers", "_panels", "_panel_starts", "_labels", "_label_weights", "_default_noise"]
        return [*super()._excluded_save_params(), *schedules, *guidance]
