"""Self-Imitation Learning from Imitation Learning: SILfD for demonstrations without rewards."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv

from sb3_silfd.acting.driver import PolicyDriver, open_policy
from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.acting.rollout import roll_out
from sb3_silfd.common.imitation_adapter import BC_STEPS, clone, require_imitation
from sb3_silfd.common.standardize import fit_standardizers, with_standardizer
from sb3_silfd.data.episode import Episode
from sb3_silfd.data.vec_layers import stages
from sb3_silfd.demonstrations import Demonstrations
from sb3_silfd.replay.demos import FittedDemos
from sb3_silfd.sil.cloning import new_policy
from sb3_silfd.sil.rollouts import has_standout, imitator_driver
from sb3_silfd.sil.sil import SIL
from sb3_silfd.utils.checks import as_number

#: Fewer rollouts than this say too little about which of them are good
MIN_ROLLOUTS = 20
#: A faithful clone fails to repeat a given demonstration within this budget with a chance of exp(-20)
MAX_ROLLOUTS_PER_DEMO = 20
#: A Gaussian clone averages rare behaviour away. So with Box actions, waiting for it is worth only this share of the steps.
BOX_SEARCH_SHARE = 0.1


@dataclass
class _Search:
    """The search for a good rollout. It goes on in the next ``learn`` if this one is too short for it."""

    demos: FittedDemos | None
    imitator: PolicyDriver | None = None
    episodes: list[Episode] = field(default_factory=list)
    returns: list[float] = field(default_factory=list)
    n_steps: int = 0
    next_check: float = 0

    def add(self, episodes: list[Episode], spread_will_do: bool) -> bool:
        """
        Take finished episodes, and tell whether there are enough.

        :param spread_will_do: Ask only that the returns differ, and not that one stands out
        """
        self.episodes += episodes
        self.returns += [float(np.sum(episode.rewards)) for episode in episodes]  # type: ignore[arg-type]
        n_rollouts, n_demos = len(self.episodes), 0 if self.demos is None else len(self.demos.episodes)
        if n_demos and n_rollouts >= MAX_ROLLOUTS_PER_DEMO * n_demos:
            return True
        if n_rollouts < max(MIN_ROLLOUTS, n_demos, self.next_check):
            return False
        self.next_check = 1.1 * n_rollouts
        return has_standout(np.array(self.returns)) or (
            spread_will_do and bool(np.ptp(np.quantile(self.returns, [0.25, 0.75])))
        )


class SILfIL(SIL):
    """
    SILfD for demonstrations without rewards. The first ``learn`` clones them, rolls the clone out to get rewards,
    and pins those episodes. The rollouts count in ``num_timesteps``.

    It collects an episode for each demonstration, 20 at least, and then more until one beats the others. It gives up
    at 20 episodes for each demonstration, at ``max_rollout_steps``, or at half of the steps given to ``learn``;
    with Box actions and returns that vary, at a tenth.

    :param demos: Anything that ``Demonstrations.load`` takes. Any rewards in them are ignored.
    :param il_policy: A ready imitator to roll out instead of a clone, in which case ``demos`` are optional: anything with
        SB3's ``predict``, a saved model's path, a trainer of ``imitation``, or a function from one observation to one action.
        It is shown this model's observations without ``VecNormalize``, or with its own env's. It is not saved.
    :param bc_steps: Gradient steps of cloning
    :param max_rollout_steps: The budget of env steps for the rollouts
    :param kwargs: See ``SIL``
    """

    uses_demos = True
    requires_rewards = False

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        demos: Any = None,
        *,
        il_policy: Any = None,
        bc_steps: int = BC_STEPS,
        max_rollout_steps: int = 100_000,
        **kwargs: Any,
    ):
        self.il_policy = il_policy
        self.bc_steps = as_number("bc_steps", bc_steps, int, least=1)
        self.max_rollout_steps = as_number("max_rollout_steps", max_rollout_steps, int, least=1)
        super().__init__(policy, env, demos, **kwargs)

    def _setup_model(self) -> None:
        super()._setup_model()
        self._search: _Search | None = None
        if self.il_policy is not None:
            self.il_policy, self._search = open_policy(self.il_policy, self.device, "il_policy"), _Search(None)
            if self.env is not None:
                imitator_driver(self.il_policy, self.env)  # An unfit one is refused now, not in `learn`

    def set_demos(self, demos: Any, allow_pickle: bool = False) -> None:
        if demos is not None or self.il_policy is None:
            super().set_demos(demos, allow_pickle)

    def _use_demos(self, demos: FittedDemos) -> None:
        if self.il_policy is None:
            require_imitation()
        self._standardize(demos)
        self._search = _Search(demos)

    def _has_pins(self) -> bool:
        return self.replay_buffer is not None and len(self.replay_buffer.demos) > 0

    def _lacks_demos(self) -> bool:
        return self._search is None and not self._has_pins()

    def load_replay_buffer(self, path: str | os.PathLike[str], truncate_last_traj: bool = True) -> None:
        """See ``SIL``. The buffer holds the pinned rollouts, so none are collected again."""
        super().load_replay_buffer(path, truncate_last_traj)
        if self._has_pins():
            self._search = None

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> bool:
        if self._search is not None and self.num_timesteps == self._num_timesteps_at_start:
            if not self._collect_and_pin(self._search):
                return False
        return super().collect_rollouts(*args, **kwargs)

    def _make_imitator(self, demos: FittedDemos | None) -> PolicyDriver:
        """Who acts in the rollouts."""
        assert self.env is not None
        if self.il_policy is not None:
            return imitator_driver(self.il_policy, self.env)
        assert demos is not None
        view = EnvView(self.env)
        student_kwargs = with_standardizer(self.policy_class, self.policy_kwargs, view)
        student = new_policy(self, student_kwargs)
        fit_standardizers(student, demos, view)
        clone(student, self.demo_store, view, self.bc_steps)
        if student_kwargs.keys() == self.policy_kwargs.keys():
            self._sil.clone = student
        return PolicyDriver(student, self.env, deterministic=False, wrappers=stages(self.env))

    def _collect_and_pin(self, search: _Search) -> bool:
        """Go on with the search, pin what it has found, and tell whether the callbacks let training go on."""
        assert self.env is not None
        if search.imitator is None:
            search.imitator = self._make_imitator(search.demos)
        halfway = (self.num_timesteps + self._total_timesteps) / 2
        is_box = isinstance(self.action_space, spaces.Box)
        patience = BOX_SEARCH_SHARE * (self._total_timesteps - self.num_timesteps) if is_box else np.inf
        for step in roll_out(self.env, search.imitator, keep_steps=self.max_rollout_steps):
            self.num_timesteps += self.n_envs
            search.n_steps += self.n_envs
            episodes = [played.episode for played in step.episodes]
            finished = search.add(episodes, search.n_steps >= patience) or search.n_steps >= self.max_rollout_steps
            self._user_callback.update_locals(step.locals)
            go_on = self._user_callback.on_step()
            if not go_on or (search.episodes and (finished or self.num_timesteps >= halfway)):
                break
            if search.n_steps >= self.max_rollout_steps * self.n_envs:
                raise ValueError(f"The imitator ended no episode in {self.max_rollout_steps} steps: give the env a time limit")

        if search.episodes:
            self._pin_rollouts(search)
            self._search = None if finished else search
        self._last_obs, self._last_episode_starts = self.env.reset(), np.ones(self.n_envs, bool)  # type: ignore[assignment]
        self._sil.follow_env()
        return go_on

    def _pin_rollouts(self, search: _Search) -> None:
        rollouts = FittedDemos(search.episodes, Demonstrations(search.episodes))
        if search.demos is None:
            self._standardize(rollouts)
        pinned = self._ensure_buffer().demos
        pinned.clear()
        pinned.add(rollouts)
        self._pin()
        self.logger.record("silfil/rollout_steps", search.n_steps)
        self.logger.record("silfil/rollout_episodes", len(search.episodes))
        self.logger.record("silfil/mean_return", np.mean(search.returns))
        self.logger.record("silfil/best_return", max(search.returns))

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "il_policy", "_search"]
