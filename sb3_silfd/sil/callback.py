"""The self-imitation phase, as a callback."""

from dataclasses import asdict
from typing import Any

import numpy as np
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from torch import nn

from sb3_silfd.acting.collector import EpisodeCollector
from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.common.algorithm import policy_template
from sb3_silfd.common.on_policy import RECURRENT_ERROR
from sb3_silfd.replay.demos import DemoStore, fit_demos
from sb3_silfd.replay.sil_buffer import SILBuffer
from sb3_silfd.sil.config import make_config
from sb3_silfd.sil.imitator import Imitator
from sb3_silfd.sil.progress import Progress
from sb3_silfd.sil.report import DemoReport, DemoUsage
from sb3_silfd.sil.starts import Starts
from sb3_silfd.sil.warm_start import warm_start

# The warm start waits until the untrained policy has shown what it earns: for this many episodes, or this many steps.
TRIAL_EPISODES, TRIAL_STEPS = 4, 2048


class SILCallback(BaseCallback):
    """
    Adds Self-Imitation Learning to an on-policy model: ``PPO(...).learn(n, callback=SILCallback(demos))``.

    It gathers the agent's episodes, and after each of the model's own updates imitates the steps that turned out
    better than the critic expects. Pass the same callback to later ``learn`` calls to keep its buffer.

    :param demos: Demonstrations to pin in the buffer: anything that ``Demonstrations.load`` takes
    :param preset: ``"default"``, or ``"paper"`` for the algorithm as published
    :param allow_pickle: Allow ``demos`` that need unpickling
    :param sil_kwargs: Fields of ``SILConfig`` to change. ``standardize_obs`` and ``scale_values`` concern the
        model, so only this package's algorithms apply them.
    """

    model: OnPolicyAlgorithm

    def __init__(self, demos: Any = None, preset: str = "default", allow_pickle: bool = False, **sil_kwargs: Any):
        super().__init__()
        self.config = make_config(preset, sil_kwargs)
        self.buffer: SILBuffer | None = None
        self.progress = Progress()
        self.usage = DemoUsage(np.zeros(0), np.zeros(0))
        #: What the critic counts in while it is trained
        self.value_unit = 1.0
        #: The policy that played the pinned episodes, if the warm start may begin from its weights
        self.clone: nn.Module | None = None
        self._starts = Starts()
        self._source, self._allow_pickle = demos, allow_pickle
        self._collector: EpisodeCollector | None = None
        self._rng: np.random.Generator | None = None
        # From which timestep on the warm start is due
        self._warm_start_at = 0 if self.config.warm_start_steps else np.inf
        self._rollout_ended = False
        # Env steps over all `learn` calls; those that no phase has answered yet; and updates that are owed.
        self._timesteps = self._new_steps = 0
        self._credit = 0.0

    def new_buffer(self, model: BaseAlgorithm, demos: DemoStore | None = None) -> SILBuffer:
        """A buffer that fits ``model``, and holds no episode of the agent's."""
        assert model.env is not None
        if demos is None:
            demos = DemoStore(policy_template(model.policy, EnvView(model.env)))
        return SILBuffer(self.config.buffer_size, demos)

    def use_buffer(self, buffer: SILBuffer) -> None:
        """Learn from ``buffer`` from now on. The report starts anew if it holds other demonstrations than before."""
        self.buffer = buffer
        if not np.array_equal(buffer.demo_returns, self.usage.returns, equal_nan=True):
            self.usage = DemoUsage(buffer.demo_returns, buffer.demo_scores)

    def demo_report(self) -> DemoReport:
        """How much each demonstration was imitated, and when the agent outgrew it."""
        return self.usage.report(self._timesteps, self.progress.reached_at(self.usage.scores))

    def state_dict(self) -> dict[str, Any]:
        """What a saved model keeps of this callback: builtins and arrays, and no steps."""
        return {
            "progress": asdict(self.progress),
            "usage": asdict(self.usage),
            "warm_start_at": self._warm_start_at,
            "timesteps": self._timesteps,
            "value_unit": self.value_unit,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.progress, self.usage = Progress(**state["progress"]), DemoUsage(**state["usage"])
        self._warm_start_at, self._timesteps = state["warm_start_at"], state["timesteps"]
        self.value_unit = state["value_unit"]

    def follow_env(self) -> None:
        """Forget unfinished episodes, and go on from the model's latest observations. Call it after resetting the env."""
        model = self.model
        assert model._last_obs is not None and model._last_episode_starts is not None
        view = EnvView(self.training_env)
        self._collector = EpisodeCollector(view, model._last_obs, model._last_episode_starts, self.config.buffer_size)

    def _init_callback(self) -> None:
        model = self.model
        if isinstance(model, RecurrentPPO):
            raise ValueError(RECURRENT_ERROR)
        if not isinstance(model, OnPolicyAlgorithm):
            raise ValueError(f"SILCallback needs an on-policy model such as PPO or A2C, not {type(model).__name__}")
        self._rng = self._rng or np.random.default_rng(model.seed)
        if self.buffer is None:
            buffer = self.new_buffer(model)
            if self._source is not None:
                view = EnvView(self.training_env)
                demos = fit_demos(view, self._source, allow_pickle=self._allow_pickle)
                view.prime(demos.source)
                buffer.demos.add(demos)
            self.use_buffer(buffer)
            self._source = None

    def _on_training_start(self) -> None:
        same_env = self._collector is not None and self._collector.view.env is self.training_env
        if not same_env or np.all(self.model._last_episode_starts):
            self.follow_env()

    def _on_step(self) -> bool:
        assert self._collector is not None and self.buffer is not None
        step = self.locals
        # What the env received. MaskablePPO has discrete actions only, and so clips none.
        actions = step["clipped_actions"] if "clipped_actions" in step else step["actions"]
        self._timesteps += len(actions)
        self._new_steps += len(actions)
        for episode, score in self._collector.step(
            actions, step["new_obs"], step["rewards"], step["dones"], step["infos"], step.get("action_masks")
        ):
            self.buffer.add(episode, score)
            self.progress.add(score, self._timesteps)
            self._starts.add(episode)
        return True

    # No hook follows the model's `train()`, and changing the weights before it would make its data off-policy.
    # So the phase runs at whichever comes next: another rollout, or the end of training.
    def _on_rollout_end(self) -> None:
        self._rollout_ended = True

    def _on_rollout_start(self) -> None:
        if self._rollout_ended:
            self._rollout_ended = False
            self._imitate()

    def _on_training_end(self) -> None:
        self._on_rollout_start()

    def _imitate(self) -> None:
        assert self.buffer is not None
        progress, effort = self._standing(), 1.0
        level_is_known = len(progress.recent) >= (1 if self._timesteps >= TRIAL_STEPS else TRIAL_EPISODES)
        warm_start_is_due = self._timesteps >= self._warm_start_at and level_is_known and len(self.buffer.demo_scores)
        if warm_start_is_due and self._warm_start(progress):
            return
        if self.config.fade:
            best = self.buffer.best_score
            covered = self._starts.covered(self.buffer, progress.lowest, lambda obs: self._imitator().values(obs))
            effort = progress.effort(best, covered) if progress.recent else 0.0
            self.buffer.min_score = progress.bar(best) if progress.recent else np.inf
        self.logger.record("sil/effort", effort)
        self._credit += self._new_steps * self.config.update_ratio * effort
        self._new_steps = 0
        n_updates = int(self._credit)
        self._credit -= n_updates
        # A linear schedule goes below zero when the last rollout overshoots the budget.
        if n_updates and self.model.policy.optimizer.param_groups[0]["lr"] > 0:
            self._update(n_updates)

    def _standing(self) -> Progress:
        """The agent's progress. Until it ends an episode, a stretch as long as any demonstration stands in for one."""
        assert self.buffer is not None and self._collector is not None
        if self.progress.recent or not len(self.buffer.demos):
            return self.progress
        longest = self.buffer.demos.info["n_steps"].max()
        lengths = self._collector.lengths
        if lengths.min() < longest:
            return self.progress
        returns = self._collector.returns * longest / lengths
        return Progress(recent=returns.tolist(), lowest=returns.mean())

    def _imitator(self) -> Imitator:
        assert self.buffer is not None and self._collector is not None and self._rng is not None
        return Imitator(self.model, self._collector.view, self.buffer, self.config, self._rng, self.value_unit)

    def _warm_start(self, progress: Progress) -> bool:
        """Clone the demonstrations that clear the bar, and tell whether the policy has changed."""
        assert self.buffer is not None
        steps = self.buffer.demos.steps_of(self.buffer.demo_scores > progress.bar(self.buffer.demo_scores.max()))
        self._warm_start_at = np.inf
        if not len(steps):
            return False
        imitator = self._imitator()
        imitator.refresh(len(self.buffer.demos))
        rows = warm_start(imitator, steps, self.clone)
        if not len(rows):
            # Luck may have been against these steps. If they were only lucky themselves, the agent will soon pass them.
            self._warm_start_at = max(2 * self._timesteps, TRIAL_STEPS)
            return False
        imitator.view.hold_statistics()
        self.usage.add(self.buffer.demos.numbers(rows), self._timesteps)
        # Those returns were another policy's.
        self.progress.recent, self._new_steps = [], 0
        return True

    def _update(self, n_updates: int) -> None:
        assert self.buffer is not None
        imitator = self._imitator()
        imitator.refresh(n_updates * imitator.batch_size)
        imitated = []
        with imitator.training(self.model.policy.optimizer):
            for _ in range(n_updates):
                if self.buffer.total_priority == 0:
                    break
                rows, figures = imitator.update()
                imitated.append(rows)
                if figures:
                    self.logger.record_mean("sil/demo_share", float(np.mean(self.buffer.is_demo(rows))))
                for name, value in figures.items():
                    self.logger.record_mean(f"sil/{name}", value)
        if imitated:
            self.usage.add(self.buffer.demos.numbers(np.concatenate(imitated)), self._timesteps)
