"""SILfD and SILfIL on SAC: what ``base="sac"`` gives."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from typing import Any, ClassVar

import numpy as np
import torch as th
from stable_baselines3 import SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, RolloutReturn
from stable_baselines3.common.vec_env import VecEnv

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.common.algorithm import ModelPath
from sb3_silfd.common.ensembles import q_values
from sb3_silfd.common.fast.off_policy import Networks
from sb3_silfd.common.off_policy import Batch, Figures
from sb3_silfd.common.sac import DemoSAC
from sb3_silfd.replay.demos import FittedDemos
from sb3_silfd.replay.store import Rows
from sb3_silfd.replay.views import windows
from sb3_silfd.sil.progress import TIE, Progress
from sb3_silfd.sil.race import Stopped
from sb3_silfd.sil.report import DemoReport, DemoUsage
from sb3_silfd.sil.sac_buffer import ImitationBuffer
from sb3_silfd.sil.sac_losses import ValueRange, ascent_loss, imitation_losses
from sb3_silfd.sil.sac_start import CloneRace
from sb3_silfd.sil.tail_average import TailAverage
from sb3_silfd.utils.observations import Observations
from sb3_silfd.utils.schedules import ScheduleLike, make_schedule

#: Exploration noise moves this share of the way back to 0 in each step, so it lasts about as long as an n-step return
NOISE_DECAY = 0.2
#: The standard deviation of the noise on the target's action, as in TD3
TARGET_NOISE = 0.1
#: Trusted steps weigh this many times as much as the critic's pull, and as other imitated steps
TRUSTED_WEIGHT = 10.0
#: The critic's updates on the race's episodes, before the actor first follows it
CRITIC_WARM_UP = 1000
#: The episodes to imitate are chosen anew after this many updates
SELECTION_INTERVAL = 32


class SILfD(DemoSAC):
    """
    SILfD for ``Box`` actions where env steps are scarce. It starts from the clone that plays best. The actor then follows
    the critic, while it imitates the demonstrations and own episodes that beat the agent's average return.

    The policy's noise is fixed, so SAC's entropy terms are constant and drop out. Arguments not described here are those
    of SB3's ``SAC``, some with other defaults, or mean what they do in ``DQfD``.

    :param imitation_weight: How hard the actor is held to good episodes (annealed). The critic can move an action about
        ``1 / imitation_weight`` away from them.
    :param noise_std: Standard deviation of the exploration noise, for actions scaled to [-1, 1]. While learning it is
        correlated in time, and an ``action_noise`` takes its place.
    :param warm_start_steps: The most gradient steps for a clone; 0 skips the warm start
    :param average_steps: ``learn`` ends with the actor's mean weights over this many last steps of each env, or over its
        last tenth if that is less; 0 keeps the last weights
    :param gradient_steps: By default, four for each env, which is one update to two env steps
    """

    base: ClassVar[str] = "sac"
    takes_trusted = True
    unused_arguments: ClassVar[dict[str, Any]] = DemoSAC.unused_arguments | {"ent_coef": "auto"}
    replay_buffer: ImitationBuffer | None  # type: ignore[assignment]

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str,
        demos: Any = None,
        *,
        imitation_weight: ScheduleLike = 1.0,
        noise_std: float = 0.2,
        warm_start_steps: int = 2000,
        average_steps: int = 5000,
        n_steps: int = 5,
        gamma: float = 0.98,
        tau: float = 0.01,
        batch_size: int = 128,
        train_freq: int | tuple[int, str] = 8,
        gradient_steps: int | None = None,
        learning_starts: int = 0,
        standardize: bool = True,
        allow_pickle: bool = False,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ):
        if not is_sac(kwargs.pop("base", SAC)):
            raise ValueError("For another base, use sb3_silfd.SILfD or sb3_silfd.SILfIL.")
        if given := {"preset", "sil_kwargs", "il_policy", "bc_steps", "max_rollout_steps", "target_entropy"} & set(kwargs):
            raise ValueError(f'`{min(given)}` has no meaning with base="sac": leave it out.')
        kwargs |= {"n_steps": n_steps, "gamma": gamma, "tau": tau, "batch_size": batch_size, "train_freq": train_freq}
        super().__init__(policy, env, learning_starts=learning_starts, standardize=standardize, **kwargs)
        self.gradient_steps = 4 * getattr(self, "n_envs", 1) if gradient_steps is None else gradient_steps
        self.imitation_weight = imitation_weight
        self.noise_std = noise_std
        self.warm_start_steps = warm_start_steps
        self.average_steps = average_steps
        self._base = self.base
        self._sil_state: dict[str, Any] = {"progress": {}, "usage": {}, "values": ()}
        # Env steps over all calls of ``learn``
        self._timesteps = 0
        # How many demonstrations the warm start has dealt with; flags for those that won; their clone's lead and return
        self._n_judged, self._chosen, self._lead, self._clone_return = 0, np.zeros(0, bool), 0, -np.inf
        if _init_setup_model:
            self._choose_policy_defaults(has_demos=True)
            self._setup_model()
            self.set_demos(demos, allow_pickle)

    def _setup_model(self) -> None:
        self._check_numbers("noise_std", "gamma")
        self._check_numbers("warm_start_steps", "average_steps", kind=int)
        self._check_numbers("batch_size", kind=int, low=2)
        if self.gamma >= 1:
            raise ValueError('With base="sac", `gamma` must be below 1, which bounds the values.')
        self._imitation_schedule = make_schedule(self.imitation_weight, "imitation_weight")
        self._default_noise = self._correlated_noise(self.noise_std, NOISE_DECAY)
        self.policy_kwargs["fixed_std"] = self.noise_std
        state = self._sil_state
        self._progress, self._usage = Progress(**state["progress"]), DemoUsage(**state["usage"])
        self._values, self._only_critic = ValueRange(*state["values"]), False
        self._demos_version: tuple[int, int] | None = None
        self._selected_at = -np.inf
        self._average = TailAverage(0, 0, 0)
        super()._setup_model()

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        setup = super()._setup_learn(*args, **kwargs)
        self._average = TailAverage(self.num_timesteps, self._total_timesteps, self.average_steps * self.n_envs)
        return setup

    def _new_buffer(self) -> ImitationBuffer:
        return ImitationBuffer(self.demo_store, self.buffer_size, self.n_envs, gamma=self.gamma, seed=self.seed)

    def _ensure_buffer(self) -> ImitationBuffer:
        return super()._ensure_buffer()  # type: ignore[return-value]

    def _annotate_demo(self, rows: Rows, obs: Observations) -> Rows:
        return {**rows, "score": np.zeros(len(rows["action"]), np.float32)}

    def _follow_demos(self) -> None:
        """Keep what is known of each demonstration in step with the store."""
        demos = self.demo_store
        if demos and self._demos_version != (demos.generation, demos.n_appended):
            self._demos_version, n_kept = (demos.generation, demos.n_appended), self._usage.follow(demos)
            self._chosen = np.pad(self._chosen[:n_kept], (0, len(demos.info) - n_kept))
            self._n_judged, self._selected_at = min(self._n_judged, n_kept), -np.inf

    def demo_report(self) -> DemoReport:
        """For each demonstration: its return, its share of the imitation over time, and when the agent outgrew it."""
        if self.env is not None:
            self._follow_demos()
        return self._usage.report(self._timesteps, self._progress.reached_at(self._usage.scores))

    def collect_rollouts(self, env: VecEnv, callback: BaseCallback, *args: Any, **kwargs: Any) -> RolloutReturn:
        def on_step(step: dict[str, Any]) -> bool:
            self.num_timesteps += self.n_envs
            self._timesteps += self.n_envs
            callback.update_locals(step)
            return callback.on_step()

        self._follow_demos()
        if self._warm_start_is_due():
            try:
                self._warm_start(on_step)
            except Stopped:
                self._last_obs = None
                return RolloutReturn(0, 0, continue_training=False)
        return super().collect_rollouts(env, callback, *args, **kwargs)

    def _warm_start_is_due(self) -> bool:
        """Whether any demonstrations are new, and may beat the agent."""
        new = self.demo_store.info[self._n_judged :]
        if not (self.warm_start_steps and len(new)):
            return False
        if self._progress.recent:
            may_beat = np.isnan(new["total_reward"]) | (new["score"] > self._progress.average)
            self._n_judged += 0 if (may_beat & ~new["trusted"]).any() else len(new)
        return self._n_judged < len(self.demo_store.info)

    def _warm_start(self, on_step: Callable[[dict[str, Any]], bool]) -> None:
        """Replace the actor by a clone if one plays better, and train the critic on the episodes played."""
        assert self.env is not None and self._view is not None
        buffer, demos = self._ensure_buffer(), self.demo_store
        race, generation = CloneRace(self, buffer, on_step), demos.generation
        winner = race.choose(self.warm_start_steps, self._total_timesteps - self.num_timesteps)
        self._follow_demos()
        self.logger.record("sil/warm_start", "agent" if winner.source is None else winner.source.name)
        if winner.source is not None:
            self.actor.load_state_dict(winner.policy.actor.state_dict())
            self.actor.optimizer.state.clear()
            self._cached_networks = None
            self._average.clear()
            self._view.hold_statistics()
            self._progress.recent, self._lead, self._clone_return = [], winner.source.lead, race.proven_return(winner)
        if demos.generation == generation:  # A callback may have replaced the demonstrations, or added some.
            self._n_judged = n_demos = race.n_demos
            if winner.source is not None:
                self._chosen[:n_demos] = winner.source.chosen
                self._usage.add(winner.counts, self._timesteps)
        # From new seeds, since envs that shared one in the race would stay alike
        self.env.seed(int(buffer.rng.integers(2**30)))
        self._last_obs = self.env.reset()  # type: ignore[assignment]
        self._last_stored_obs = self._view.reset(self._last_obs)  # type: ignore[arg-type]
        buffer.cut_episodes()
        self._only_critic, self._selected_at = True, -np.inf
        try:
            self.train(min(CRITIC_WARM_UP, self.warm_start_steps), self.batch_size)
        finally:
            self._only_critic = False

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        super().train(gradient_steps, batch_size)
        self._average.follow(self.actor, self.num_timesteps)

    def _policy_actions(self) -> np.ndarray:
        return self._actor_outputs().cpu().numpy()

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        return super()._sample_action(learning_starts, action_noise or self._default_noise, n_envs)

    def _store_transition(self, *args: Any, **kwargs: Any) -> None:
        super()._store_transition(*args, **kwargs)
        self._timesteps += self.n_envs
        for score in self._ensure_buffer().finished:
            self._progress.add(score, self._timesteps)

    def _against_clone(self) -> float:
        """The sign of the agent's recent average return less its clone's: 1 without a clone, and -1 before any episode."""
        if not self._progress.recent:
            return 1 if self._clone_return == -np.inf else -1
        gap = self._progress.average - self._clone_return
        return 0 if np.isclose(self._progress.average, self._clone_return, rtol=TIE, atol=0) else np.sign(gap)

    def _select(self) -> None:
        """Imitate what beats both the agent's average and its clone, and the cloned demonstrations until the agent does."""
        best = max(self._progress.average if self._progress.recent else -np.inf, self._clone_return)
        threshold = best + TIE * abs(best) if np.isfinite(best) else best
        chosen = self._chosen & (self._against_clone() <= 0)
        self._ensure_buffer().select(chosen | (self.demo_store.info["score"] > threshold), threshold)
        self._selected_at = self._n_updates
        self.logger.record("sil/threshold", best)

    def _draw_rows(self, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
        self._follow_demos()
        if self._n_updates >= self._selected_at + SELECTION_INTERVAL:
            self._select()
        trusted, imitated, rest = self._ensure_buffer().draw_parts(batch_size)
        self._n_imitated = len(trusted), len(imitated)
        return np.concatenate([trusted, imitated, rest]), np.ones(batch_size, np.float32)

    def _n_kept_goals(self) -> int:
        return sum(self._n_imitated)

    def _reward_normalizer(self, view: EnvView) -> Callable[[np.ndarray], np.ndarray]:
        return np.asarray  # The critic has no unit, and so nothing to gain from one that moves.

    def _next_values(self, nets: Networks, batch: Batch) -> th.Tensor:
        self._values = self._values.widened(batch.returns, batch.discounts)
        means = nets.actor(batch.next_observations)
        actions = (means + TARGET_NOISE * th.randn_like(means)).clamp(-1, 1)
        return self._values.values(q_values(nets.critic.target, batch.next_observations, actions).amin(dim=1))

    def _critic_loss(self, nets: Networks, batch: Batch, targets: th.Tensor) -> tuple[th.Tensor, Figures]:
        return self._values.loss(q_values(nets.critic, batch.observations, batch.actions), targets[0]), {}

    def _updates_actor(self, steps_left: int) -> bool:
        return self._n_updates % 2 == 0 and not self._only_critic

    def _actor_loss(self, nets: Networks, batch: Batch) -> tuple[th.Tensor, Figures]:
        means = nets.actor(batch.observations)
        actions = means.detach().clamp(-1, 1).requires_grad_()
        logits = q_values(nets.critic, batch.observations, actions)
        loss = ascent_loss(means, th.autograd.grad(logits.sum(), actions)[0])
        figures = {"value": self._values.values(logits.detach()).mean().item()}
        if n_rows := sum(self._n_imitated):
            figures["imitation_weight"] = weight = self._imitation_weight()
            weights = np.array([TRUSTED_WEIGHT * max(weight, 1), weight], np.float32)
            losses = imitation_losses(means[:n_rows], self._imitated_actions(batch.rows[:n_rows]))
            loss = loss + losses @ self._to_torch(weights.repeat(self._n_imitated) / np.float32(n_rows))
            figures["imitation_loss"] = losses.mean().item()
        return loss, figures

    def _imitation_weight(self) -> float:
        """While the agent is behind its clone, the critic may move the actions only as far as the noise has tried."""
        weight = self._imitation_schedule(self._current_progress_remaining)
        return max(weight, 1 / max(self.noise_std, TARGET_NOISE)) if self._against_clone() < 0 else weight

    def _imitated_actions(self, rows: np.ndarray) -> th.Tensor:
        """The actions to take in these rows, which count in the report. The cloned demonstrations keep their clone's lead."""
        numbers = self.demo_store.numbers(rows)
        self._usage.add(np.bincount(numbers, minlength=len(self._chosen) + 1), self._timesteps)
        if self._lead:
            later = windows(self._ensure_buffer(), rows, self._lead + 1)[0][:, -1]
            rows = np.where(np.append(self._chosen, False)[numbers], later, rows)
        return self._column("action", rows)

    def load_replay_buffer(self, *args: Any, **kwargs: Any) -> None:
        super().load_replay_buffer(*args, **kwargs)
        self._selected_at = -np.inf

    def save(self, path: ModelPath, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        self._sil_state = {"progress": asdict(self._progress), "usage": asdict(self._usage), "values": tuple(self._values)}
        super().save(path, exclude, include)

    def _excluded_save_params(self) -> list[str]:
        own = ["_progress", "_usage", "_values", "_imitation_schedule", "_default_noise", "_average"]
        return [*super()._excluded_save_params(), *own]


class SILfIL(SILfD):
    """The same for demonstrations without rewards; any are ignored. The critic learns from the agent's steps alone."""

    requires_rewards = False

    def _as_stored(self, demos: FittedDemos) -> FittedDemos:
        return super()._as_stored(replace(demos, episodes=[replace(episode, rewards=None) for episode in demos.episodes]))


def is_sac(base: str | type | None) -> bool:
    """Whether this is the argument ``base`` that asks for SAC."""
    return base is SAC or str(base).lower() == SILfD.base


def variant_of(front: type) -> type[SILfD]:
    """The class here that stands in for ``sb3_silfd.SILfD`` or ``sb3_silfd.SILfIL``, whose virtual subclass it is."""
    for variant in (SILfD, SILfIL):
        if front.__name__ == variant.__name__ and issubclass(variant, front):
            return variant
    raise ValueError(f'base="sac" is for SILfD and SILfIL, not {front.__name__}. To extend it, subclass {__name__}.SILfD.')
