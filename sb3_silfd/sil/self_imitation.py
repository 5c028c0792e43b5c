"""Self-Imitation Learning from Demonstrations, from top to bottom."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_silfd.acting.collector import EpisodeCollector
from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.common.fast.trainer import PolicyTrainer
from sb3_silfd.common.units import Units
from sb3_silfd.replay.demos import DemoStore
from sb3_silfd.replay.sil_buffer import SILBuffer
from sb3_silfd.sil.candidates import best_demos
from sb3_silfd.sil.config import SILConfig
from sb3_silfd.sil.imitator import Imitator
from sb3_silfd.sil.noise import may_choose_noise, next_noise, set_noise
from sb3_silfd.sil.progress import MIN_EPISODES, Progress, has_collapsed
from sb3_silfd.sil.replay import Replay
from sb3_silfd.sil.report import DemoReport, DemoUsage
from sb3_silfd.sil.warm_start import WarmStart

#: The effort with which trusted demonstrations are imitated, for ever. With less, PPO undoes those that the rewards oppose.
TRUSTED_EFFORT = 2.0


class SelfImitation:
    """
    What an on-policy algorithm needs besides its own update. In each iteration, call:

    1. ``warm_start``, if ``warm_start_is_due``;
    2. ``observe``, for each step of the rollout;
    3. ``before_update``, then the algorithm's update, ``replay`` and ``after_update``.

    ``SIL`` and ``SILCallback`` both do. Before the first, and whenever the env changes, call ``start``.
    """

    model: OnPolicyAlgorithm
    buffer: SILBuffer

    def __init__(self, config: SILConfig):
        self.config, self.is_attached = config, False
        self.progress, self.usage = Progress(), DemoUsage()
        #: Env steps over all calls of ``learn``
        self.timesteps = 0
        # How many demonstrations the warm start has dealt with, and flags for those that won
        self._n_judged, self._chosen = 0, np.zeros(0, bool)
        self._demos_version: tuple[int, int] | None = None
        self._collector: EpisodeCollector | None = None
        # The best recent returns so far, and the weights that earned them
        self._best: tuple[list[float], dict[str, th.Tensor]] | None = None
        #: Updates that have followed finished episodes since those returns last rose. A clone's have yet to.
        self.n_stale = 0.0
        self._has_new_episodes = False
        # Env steps that no update has answered yet, and the fractions of updates that are owed
        self._new_steps, self._credits = 0, np.zeros(2)
        self._replay = Replay(config.replay_ratio)

    def attach(self, model: OnPolicyAlgorithm, demos: DemoStore) -> None:
        """Work for ``model``, with a buffer that holds ``demos``, whatever is added to them later."""
        self.model, self.rng, self.is_attached = model, np.random.default_rng(model.seed), True
        self.buffer = SILBuffer(self.config.buffer_size, demos)

    def start(self) -> None:
        """Go on from the model's latest observations, at the start of ``learn``."""
        model, collector = self.model, self._collector
        assert model.env is not None and model._last_obs is not None and model._last_episode_starts is not None
        if collector is not None and collector.view.env is not model.env:
            self._forget_episodes()
        if collector is None or collector.view.env is not model.env or np.all(model._last_episode_starts):
            view = EnvView(model.env)
            self._collector = EpisodeCollector(view, model._last_obs, model._last_episode_starts, self.config.buffer_size)

    @property
    def warm_start_is_due(self) -> bool:
        """Whether there are demonstrations that it has not dealt with."""
        self._follow_demos()
        return self.config.warm_start_steps > 0 and self._n_judged < len(self.buffer.demos.info)

    def warm_start(
        self, units: Units, on_step: Callable[[dict[str, Any]], bool], first_clone: ActorCriticPolicy | None = None
    ) -> bool:
        """
        Replace the policy by a clone if one plays better, then imitate any trusted demonstrations. This resets the env.

        :param on_step: See ``Race``
        :param first_clone: See ``WarmStart.choose``
        :return: Whether the policy has changed
        """
        model, demos = self.model, self.buffer.demos
        n_demos, generation, n_steps = len(demos.info), demos.generation, model._total_timesteps - model.num_timesteps
        start, changed = WarmStart(model, self.buffer, self.config, units, self.rng, self.counted(on_step), n_steps), False
        if not demos.info["trusted"][self._n_judged :].all():
            try:
                winner = start.choose(first_clone)
            finally:
                self.reset_env()
            self._follow_demos()
            model.logger.record("sil/warm_start", "agent" if winner.source is None else winner.source.name)
            if winner.source is not None and winner.counts is not None:
                model.policy.load_state_dict(winner.policy.state_dict())
                changed = True
                if demos.generation == generation:  # Callbacks may have replaced the demonstrations, or added some.
                    self._chosen[: len(winner.source.chosen)] = winner.source.chosen
                    self.usage.add(winner.counts, self.timesteps)
        if demos.info["trusted"][0 if changed else self._n_judged :].any():
            self.usage.add(start.correct(self._rows_to_rehearse(changed)), self.timesteps)
            changed = True
        self._n_judged = n_demos if demos.generation == generation else 0
        if changed:
            start.view.hold_statistics()
            self._forget_episodes()
            self.n_stale, self._new_steps = np.inf, 0
        return changed

    def _forget_episodes(self) -> None:
        """The episodes so far were another policy's or another env's, and say nothing of these."""
        self._best, self.progress.recent = None, []
        self._replay.skip(self.buffer.agent)

    def _rows_to_rehearse(self, is_fresh_clone: bool) -> np.ndarray:
        """The steps that show the policy's skill best: the chosen demonstrations, until the agent has outgrown them."""
        demos, agent = self.buffer.demos, self.buffer.agent
        scores = demos.info["score"][self._chosen]
        if (
            is_fresh_clone
            or not self.progress.recent
            or not len(agent)
            or (len(scores) and scores.mean() >= self.progress.average)
        ):
            return demos.steps_of(self._chosen)
        rows = agent.rows_between(agent.n_appended - len(demos), agent.n_appended)
        return self.buffer.join(rows[:0], np.intersect1d(rows, agent.steps()))

    def counted(self, on_step: Callable[[dict[str, Any]], bool]) -> Callable[[dict[str, Any]], bool]:
        """``on_step`` for steps outside the model's rollouts, which count in its ``num_timesteps`` all the same."""

        def count(step: dict[str, Any]) -> bool:
            self.model.num_timesteps += self.model.n_envs
            self.timesteps += self.model.n_envs
            return on_step(step)

        return count

    def reset_env(self) -> None:
        """After such steps, begin new episodes, from new seeds, since envs that shared one would stay alike."""
        model = self.model
        assert model.env is not None
        model.env.seed(int(self.rng.integers(2**30)))
        model._last_obs, model._last_episode_starts = model.env.reset(), np.ones(model.n_envs, bool)  # type: ignore[assignment]
        self.start()

    def observe(self, step: dict[str, Any]) -> None:
        """Follow one step of the rollout, given a callback's ``locals``."""
        assert self._collector is not None
        # What the env received. MaskablePPO has discrete actions only, and so clips none.
        actions = step["clipped_actions"] if "clipped_actions" in step else step["actions"]
        self.timesteps += len(actions)
        self._new_steps += len(actions)
        for episode, score in self._collector.step(
            actions, step["new_obs"], step["rewards"], step["dones"], step["infos"], step.get("action_masks")
        ):
            self.buffer.add(episode, score)
            self.progress.add(score, self.timesteps)
            self._has_new_episodes = True

    def before_update(self) -> None:
        """Keep the weights if they have earned the best returns so far."""
        recent = self.progress.recent
        if self._has_new_episodes and len(recent) >= MIN_EPISODES:
            rise = 0.0 if self._best is None else np.mean(recent) - np.mean(self._best[0])
            self.n_stale = 0 if rise > 0 else self.n_stale + 1
            if rise >= 0:
                self._best = recent, deepcopy(self.model.policy.state_dict())

    def replay(self, units: Units) -> None:
        """Learn again from the stored steps. The rates that the optimizer has now apply."""
        if self._replay.is_due(self.buffer.agent) and self._is_learning:
            self._replay.train(self._imitator(units), self.rng)

    @property
    def _is_learning(self) -> bool:
        # A linear schedule goes below zero when the last rollout overshoots the budget.
        return self.model.policy.optimizer.param_groups[0]["lr"] > 0

    def _imitator(self, units: Units) -> Imitator:
        assert self._collector is not None
        return Imitator(self.model.policy, self.buffer, self._collector.view, self.config, units, self.model.gamma)

    def after_update(self, units: Units) -> None:
        """Go back to the best weights if the returns have collapsed, and otherwise imitate."""
        may_roll_back, self._has_new_episodes = self.config.rollback and self._has_new_episodes, False
        if self._best is not None and may_roll_back and has_collapsed(self._best[0], self.progress.recent):
            self.model.policy.load_state_dict(self._best[1])
            self.model.logger.record("sil/rolled_back_at", self.model.num_timesteps)
            self._forget_episodes()
        elif self._new_steps * self.config.update_ratio + self._credits.max() >= 1:
            self._imitate(units)

    def _imitate(self, units: Units) -> None:
        self._follow_demos()
        model, buffer, effort = self.model, self.buffer, 1.0
        if self.config.fade:
            buffer.chosen = self._chosen
            buffer.min_score, effort = self.progress.worth_imitating(buffer.episode_scores())
        model.logger.record("sil/effort", effort)
        if self.config.race and self.config.fade and effort and self.progress.is_flat and may_choose_noise(model):
            # The noise may be what keeps it from the rewards that the imitated episodes found.
            set_noise(model.policy, next_noise(model.policy, units), units)
            self.progress.recent = self.progress.recent[-MIN_EPISODES:]
        is_trusted = buffer.demos.info["trusted"]
        self._credits += self._new_steps * self.config.update_ratio * np.array([effort, TRUSTED_EFFORT * is_trusted.any()])
        n_updates, n_trusted_updates = self._credits.astype(int)
        self._new_steps, self._credits = 0, self._credits % 1
        if n_updates + n_trusted_updates == 0 or not self._is_learning:
            return

        imitator = self._imitator(units)
        if n_updates:
            buffer.refresh(imitator.critic, n_updates * imitator.batch_size)
        with imitator.training(train_log_std=not self.config.fade) as trainer:
            imitated = [self._update(imitator, trainer) for _ in range(n_updates) if buffer.total_priority > 0]
            trusted = buffer.demos.steps_of(is_trusted) if n_trusted_updates else None
            for _ in range(n_trusted_updates):
                imitated.append(imitator.batch(self.rng.choice(trusted, imitator.batch_size)))  # type: ignore[arg-type]
                trainer.step(imitator.evaluate(trainer, imitated[-1]))
        if model.use_sde:
            model.policy.reset_noise(model.n_envs)
        if imitated:
            self.usage.add(
                np.bincount(buffer.demos.numbers(np.concatenate(imitated)), minlength=len(is_trusted) + 1), self.timesteps
            )

    def _update(self, imitator: Imitator, trainer: PolicyTrainer) -> np.ndarray:
        """One step on equations 3a and 3b of the paper. It returns the rows that had an advantage."""
        buffer, config, unit = self.buffer, self.config, imitator.units.value
        rows = imitator.batch(buffer.sample(imitator.batch_size, self.rng))
        batch = imitator.evaluate(trainer, rows)
        # Priorities that no refresh has reached yet may predate the present threshold.
        advantages = np.maximum(buffer.take("return", rows) / unit - batch.values, 0) * buffer.is_replayed(rows)
        buffer.update_priorities(rows, advantages * unit)
        if not advantages.any():
            return rows[:0]  # The optimizer's momentum would move the weights even on a zero loss.
        figures = {
            "demo_share": buffer.is_demo(rows[advantages > 0]).mean(),
            "mean_advantage": advantages.mean() * unit,
            "policy_loss": -np.mean(batch.log_probs * advantages + config.ent_coef * batch.entropies),
            "value_loss": np.mean(advantages**2),
        }
        trainer.step(batch, advantages, config.ent_coef, batch.values + advantages, config.vf_coef)
        for name, value in figures.items():
            self.model.logger.record_mean(f"sil/{name}", float(value))
        return rows[advantages > 0]

    def _follow_demos(self) -> None:
        """Take note of added or replaced demonstrations. Until a clone wins, the best of the new ones count as chosen."""
        demos = self.buffer.demos
        if len(demos) and (version := (demos.generation, len(demos))) != self._demos_version:
            n_kept, self._demos_version = self.usage.follow(demos), version
            self._n_judged, self._chosen = min(self._n_judged, n_kept), self._chosen[:n_kept]
            if len(self._chosen) < len(demos.info):
                self._chosen = np.append(self._chosen, best_demos(demos, np.random.default_rng(0))[len(self._chosen) :])

    def demo_report(self) -> DemoReport:
        """How much each demonstration was imitated, and when the agent outgrew it."""
        if self.is_attached:
            self._follow_demos()
        return self.usage.report(self.timesteps, self.progress.reached_at(self.usage.scores))

    def state_dict(self) -> dict[str, Any]:
        """What a saved model keeps: builtins and arrays, and no steps."""
        if self.is_attached:
            self._follow_demos()
        state = {"progress": asdict(self.progress), "usage": asdict(self.usage), "timesteps": self.timesteps}
        return {**state, "n_judged": self._n_judged, "chosen": self._chosen}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.progress = Progress(state["progress"]["recent"], state["progress"]["peaks"])
        self.usage, self.timesteps = DemoUsage(**state["usage"]), state["timesteps"]
        if "warm_start_at" in state:  # format 1
            self._n_judged = len(self.usage.returns) if np.isinf(state["warm_start_at"]) else 0
        else:
            self._n_judged, self._chosen = state["n_judged"], state["chosen"]
