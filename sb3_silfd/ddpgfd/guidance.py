"""How teachers take part in DDPGfD: they are recorded, they guide exploration, and they label steps for cloning."""

import warnings

import numpy as np

from sb3_silfd.acting.driver import Policy
from sb3_silfd.common.prioritized import PrioritizedAlgorithm
from sb3_silfd.ddpgfd.teachers import Panel, consensus, open_teachers, record_teachers
from sb3_silfd.replay.store import Rows
from sb3_silfd.utils.observations import Observations
from sb3_silfd.utils.schedules import ScheduleLike, make_schedule

BOOSTING = (None, "exploration", "cloning", "both")


class GuidedAlgorithm(PrioritizedAlgorithm):
    """
    Stores with each step the action to clone there, in ``labels``, and how much it counts, in ``label_weights``.

    ``DDPGfD`` sets and documents the attributes, and passes its own actions through ``_guide``.
    """

    teachers: list[Policy]
    n_teacher_episodes: int
    teacher_prob: ScheduleLike
    bc_weight: ScheduleLike
    clone_teachers: bool
    q_filter: bool
    boosting: str | None
    _recorded_demos = False
    _had_teachers = False

    def _setup_model(self) -> None:
        if self.boosting not in BOOSTING:
            raise ValueError(f"`boosting` must be one of {BOOSTING}, got {self.boosting!r}.")
        self._teacher_schedule = make_schedule(self.teacher_prob, "teacher_prob", high=1)
        self._bc_schedule = make_schedule(self.bc_weight, "bc_weight")
        self.teachers = open_teachers(self.teachers, self.device)
        self._had_teachers |= bool(self.teachers)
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
            raise ValueError(
                "A saved DDPGfD holds no teachers. To resume training, use DDPGfD.load(path, env=env, teachers=...)."
            )
        if self._recorded_demos and self.teachers and not buffer.n_demos:
            self._record_demos()
        super()._begin_learning()
        assert self.env is not None
        self._panel = Panel(self.teachers, self.env)
        self._panel_starts, self._panel_rewards = np.ones(self.n_envs, bool), np.zeros(self.n_envs)

    def _advice(self, env_actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean scaled action (B, D) and the consensus (B,) of the teachers' actions (B, n_teachers, ...)."""
        scaled = self._buffer_actions(np.concatenate(env_actions)).reshape(*env_actions.shape[:2], -1)
        return scaled.mean(axis=1), consensus(scaled)

    def _annotate_demo(self, rows: Rows, obs: Observations) -> Rows:
        length = len(rows["action"])
        weights = np.ones(length, np.float32)
        if length and self.teachers and self._boosts("cloning"):
            assert self.env is not None
            _, weights = self._advice(Panel(self.teachers, self.env).ask_episode(obs, rows["reward"]))
        return {**rows, "labels": rows["action"], "label_weights": weights}

    def _annotate_step(self, rows: Rows, dones: np.ndarray) -> Rows:
        self._panel_starts, self._panel_rewards = self._panel_starts | dones, rows["reward"]
        return {**rows, "labels": self._labels, "label_weights": self._label_weights}

    def _guide(self, buffer_action: np.ndarray) -> np.ndarray:
        """Label the present step of each env, and return the agent's scaled actions with some replaced by the teachers'."""
        n_envs = self.n_envs
        self._labels, self._label_weights = np.zeros_like(buffer_action).reshape(n_envs, -1), np.zeros(n_envs)
        probability = self._teacher_schedule(self._current_progress_remaining)
        clones = self.clone_teachers and self._bc_schedule(self._current_progress_remaining) > 0
        if not self.teachers or not (probability > 0 or clones):
            self._panel_starts = np.ones(n_envs, bool)
            return buffer_action

        asked = self._panel.ask(self._last_stored_obs, self._panel_starts, self._panel_rewards)
        self._panel_starts = np.zeros(n_envs, bool)
        self._labels, agreement = self._advice(asked)
        if clones:
            self._label_weights = agreement if self._boosts("cloning") else np.ones(n_envs)
        guided = np.random.random(n_envs) < probability * (agreement if self._boosts("exploration") else 1)
        buffer_action[guided] = self._labels.reshape(buffer_action.shape)[guided]
        self.logger.record("rollout/teacher_prob", probability)
        self.logger.record_mean("rollout/teacher_consensus", float(agreement.mean()))
        return buffer_action

    def _excluded_save_params(self) -> list[str]:
        guidance = ["teachers", "_panel", "_panel_starts", "_panel_rewards", "_labels", "_label_weights"]
        return [*super()._excluded_save_params(), *guidance, "_teacher_schedule", "_bc_schedule"]
