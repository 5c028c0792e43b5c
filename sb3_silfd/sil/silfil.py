"""Self-Imitation Learning from Imitation Learning: SILfD for demonstrations without rewards."""

import os
from dataclasses import replace
from typing import Any, cast

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.type_aliases import GymEnv

from sb3_silfd.acting.driver import Policy, PolicyDriver, PolicySource, open_policy
from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.acting.rollout import roll_out
from sb3_silfd.common.standardize import fit_standardizers, with_standardizer
from sb3_silfd.common.units import Units
from sb3_silfd.data.vec_layers import stages
from sb3_silfd.demonstrations import Demonstrations
from sb3_silfd.replay.demos import FittedDemos
from sb3_silfd.replay.sil_buffer import SILBuffer
from sb3_silfd.sil import sac
from sb3_silfd.sil.candidates import candidates
from sb3_silfd.sil.cloning import clone, new_policy
from sb3_silfd.sil.lstm_start import initialize_memory
from sb3_silfd.sil.noise import may_choose_noise, noises, set_noise
from sb3_silfd.sil.race import Stopped
from sb3_silfd.sil.rollouts import Search, imitator_driver
from sb3_silfd.sil.sil import SIL
from sb3_silfd.sil.warm_start import Entrant, WarmStart
from sb3_silfd.utils.checks import as_number

#: A network smooths rare choices away. This entropy bonus gives them back their share, and adds next to none to the others.
DISCRETE_ENT_COEF = 0.1


class SILfIL(SIL):
    """
    SILfD for demonstrations without rewards. The first ``learn`` clones them, rolls the clone out to get rewards,
    and pins those episodes. The rollouts count in ``num_timesteps``.

    It collects an episode for each demonstration, 20 at least, and then more until one beats the others. With Box
    actions it is enough that the returns vary. It gives up at 20 episodes for each demonstration, at ``max_rollout_steps``,
    or at half of the steps given to ``learn``.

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
        il_policy: PolicySource | None = None,
        bc_steps: int = 2000,
        max_rollout_steps: int = 100_000,
        **kwargs: Any,
    ):
        self.il_policy = cast(Policy | None, il_policy)  # `_setup_model` opens it
        self.bc_steps = as_number("bc_steps", bc_steps, int, least=1)
        self.max_rollout_steps = as_number("max_rollout_steps", max_rollout_steps, int, least=1)
        # The checksum of the demonstrations whose clone was last rolled out
        self._searched: int | None = None
        super().__init__(policy, env, demos, **kwargs)

    def _setup_model(self) -> None:
        super()._setup_model()
        self._search: Search | None = None
        if self.il_policy is not None:
            self.il_policy, self._search = open_policy(self.il_policy, self.device, "il_policy"), Search()
            if self.env is not None:
                imitator_driver(self.il_policy, self.env)  # An unfit one is refused now, not in `learn`

    def set_demos(self, demos: Any, allow_pickle: bool = False) -> None:
        if demos is not None or self.il_policy is None:
            super().set_demos(demos, allow_pickle)
            self._attached().buffer.demos.clear()

    def _use_demos(self, demos: FittedDemos) -> None:
        self._standardize()
        if demos.trusted:
            self._attached().buffer.demos.add(demos)
        else:
            self._search = Search(int(np.count_nonzero(~self.demo_store.info["trusted"])))

    def _lacks_demos(self) -> bool:
        return self._search is None and not self.replay_buffer.demos if self.replay_buffer is not None else True

    def load_replay_buffer(self, path: str | os.PathLike[str], truncate_last_traj: bool = True) -> None:
        """See ``SIL``. The buffer holds the pinned rollouts, so only demonstrations that are new are rolled out again."""
        super().load_replay_buffer(path, truncate_last_traj)
        are_new = self.demo_store and self._searched not in (None, self._checksum())
        if self._sil.buffer.demos and not are_new:
            self._search = None

    def _checksum(self) -> int:
        return int(self.demo_store.checksums()[~self.demo_store.info["trusted"]].sum(dtype=np.int64))

    def _before_rollout(self, first_clone: ActorCriticPolicy | None = None) -> None:
        search = self._search
        # A search that this call has cut short waits for the next.
        if search is not None and (search.driver is None or self.num_timesteps == self._num_timesteps_at_start):
            try:
                self._roll_out(search)
            finally:
                self._sil.reset_env()
                self._pin(search)
            first_clone = search.clone
        super()._before_rollout(first_clone)

    def _clone(self, search: Search) -> PolicyDriver:
        """Clone all demonstrations. If the warm start would try other sets too, those clones race with it."""
        assert self.env is not None
        view, demos, sil = EnvView(self.env), self.demo_store, self._sil
        kwargs = with_standardizer(self.policy_class, self.policy_kwargs, view)
        policy, units = new_policy(self, kwargs), Units().with_actions(self.policy, demos.take("action", demos.steps()))
        units.to_env(policy)
        fit_standardizers(policy, demos, view)
        initialize_memory(policy, sil.config.window, demos, view)
        config, n_steps = replace(sil.config, clipped_likelihood=True), self._total_timesteps - self.num_timesteps
        start = WarmStart(self, SILBuffer(1, demos), config, units, sil.rng, sil.counted(self._show_step), n_steps)
        rows = demos.steps_of(~demos.info["trusted"])
        ent_coef = 0.0 if isinstance(self.action_space, spaces.Box) else DISCRETE_ENT_COEF
        clone(
            start.imitator(policy),
            lambda n: sil.rng.choice(rows, n),
            self.bc_steps,
            n_rows=len(rows),
            ent_coef=ent_coef,
            critic=False,
        )
        sources = candidates(demos, self.action_space, sil.rng, by_returns=False) if config.race else []
        entrants = [Entrant(policy, source) for source in sources if source.name == "all"]
        if kwargs == self.policy_kwargs and len(sources) > 1:
            policy = start.judge(start.clones(policy, [s for s in sources if s.name != "all"], entrants)).policy
        elif may_choose_noise(self):
            set_noise(policy, noises(policy)[0], start.units)
        search.clone = policy if kwargs == self.policy_kwargs else None
        return PolicyDriver(policy, self.env, deterministic=False, wrappers=stages(self.env))

    def _roll_out(self, search: Search) -> None:
        """Go on with the search, until it ends or has taken half of the remaining steps."""
        assert self.env is not None
        halfway, on_step = (self.num_timesteps + self._total_timesteps) / 2, self._sil.counted(self._show_step)
        if search.driver is None:
            search.driver = self._clone(search) if self.il_policy is None else imitator_driver(self.il_policy, self.env)
        for step in roll_out(self.env, search.driver, keep_steps=self.max_rollout_steps):
            search.n_steps += self.n_envs
            # A Gaussian clone averages rare behaviour away, so with Box actions there is none to wait for.
            has_enough = search.add([played.episode for played in step.episodes], isinstance(self.action_space, spaces.Box))
            if search.returns and (has_enough or search.n_steps >= self.max_rollout_steps):
                self._search, self._searched = None, self._checksum()
            if not on_step(step.locals):
                raise Stopped
            if search.returns and (self._search is not search or self.num_timesteps >= halfway):
                return
            if search.n_steps >= self.max_rollout_steps * self.n_envs:
                raise ValueError(f"The imitator ended no episode in {self.max_rollout_steps} steps: give the env a time limit")

    def _pin(self, search: Search) -> None:
        assert self.env is not None
        if search.episodes:
            pinned = self._sil.buffer.demos
            pinned.add(FittedDemos(search.episodes, Demonstrations(search.episodes)))
            search.episodes = []
            if not self.demo_store and self._n_updates == 0:
                fit_standardizers(self.policy, pinned, EnvView(self.env))
            self.logger.record("silfil/rollout_steps", search.n_steps)
            self.logger.record("silfil/rollout_episodes", len(search.returns))
            self.logger.record("silfil/mean_return", np.mean(search.returns))
            self.logger.record("silfil/best_return", max(search.returns))

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "il_policy", "_search"]


SILfIL.register(sac.SILfIL)
