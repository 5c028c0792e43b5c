"""The warm start: clone what may be worth it, let the env judge the clones, and go on from the winner."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_silfd.acting.driver import PolicyDriver
from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.common.standardize import fit_standardizers
from sb3_silfd.common.units import Units
from sb3_silfd.replay.sil_buffer import SILBuffer
from sb3_silfd.sil.candidates import Candidate, best_demos, candidates
from sb3_silfd.sil.cloning import clone, hold_out, new_policy, steps_for, width_factor
from sb3_silfd.sil.config import SILConfig
from sb3_silfd.sil.imitator import Imitator
from sb3_silfd.sil.lstm_start import cloning_steps, shorten_memory
from sb3_silfd.sil.noise import may_choose_noise, noises, set_noise
from sb3_silfd.sil.progress import TIE
from sb3_silfd.sil.race import Race, differences, race_budget

#: Each size of exploration noise is tried on at most this many seeds
NOISE_SEEDS = 8
#: The share of its lead over the worst entrant that a clone must keep under noise. It may be small, since training
#: shrinks noise that is too high, but never finds what only more noise would reach.
KEPT_LEAD = 0.25
#: The trusted demonstrations' share of each batch that corrects a policy
TRUSTED_SHARE = 0.75


class Entrant(NamedTuple):
    """
    A policy in the race.

    :param source: What it was cloned from; None for the agent's own policy
    :param counts: See ``clone``
    """

    policy: ActorCriticPolicy
    source: Candidate | None = None
    counts: np.ndarray | None = None


@dataclass
class WarmStart:
    """
    Makes and judges clones of the demonstrations in ``buffer``, for ``model``.

    :param on_step: See ``Race``
    :param n_steps: The env steps that remain for this call of ``learn``
    """

    model: OnPolicyAlgorithm
    buffer: SILBuffer
    config: SILConfig
    units: Units
    rng: np.random.Generator
    on_step: Callable[[dict[str, Any]], bool]
    n_steps: float

    def __post_init__(self) -> None:
        assert self.model.env is not None
        self.env, self.view, self.demos = self.model.env, EnvView(self.model.env), self.buffer.demos
        self.race = Race(self.env, self.demos, self.on_step, self.rng)

    def choose(self, first_clone: ActorCriticPolicy | None = None) -> Entrant:
        """
        The best of the agent's policy and the clones. A clone comes with its exploration noise.

        :param first_clone: The policy that played the demonstrations. It is entered too, and the clones start from it.
        """
        seen, agent = self.race.scout(self.model.policy, self.n_steps), self.model.policy
        if self.model._n_updates == 0:
            fit_standardizers(agent, self.demos, self.view, seen)
        start = self._copy(first_clone or agent)
        if first_clone is None:
            fit_standardizers(start, self.demos, self.view, seen)
        if self.config.race:
            sources = candidates(self.demos, self.model.action_space, self.rng)
        else:
            sources = [Candidate("best", best_demos(self.demos, self.rng))]
        entrants = []
        if first_clone is not None:
            pool = ~self.demos.info["trusted"]
            entrants = [Entrant(start, Candidate("imitator", pool), np.append(self.demos.info["n_steps"] * pool, 0))]
        short = self._short_clones(start, sources) if self.config.race else []
        entrants = self.clones(start, sources, entrants)
        if self.config.race:
            return self.judge([*entrants, *short, Entrant(agent)])
        if may_choose_noise(self.model):
            set_noise(entrants[-1].policy, noises(agent)[0], self.units)
        return entrants[-1]

    def clones(self, start: ActorCriticPolicy, sources: list[Candidate], entrants: list[Entrant]) -> list[Entrant]:
        """Add a clone of each source. The first entrant is ``start``; the others go on from it."""
        entrants = list(entrants)
        for source in sources:
            entrants.append(self._clone(self._copy(start) if entrants else start, source))
        return entrants

    def _short_clones(self, start: ActorCriticPolicy, sources: list[Candidate]) -> list[Entrant]:
        """Clones that remember a single step, where ``shorten_memory`` makes them."""
        short = self._copy(start) if isinstance(start, RecurrentActorCriticPolicy) else None
        if short is None or not shorten_memory(short, self.demos, self.view):
            return []
        renamed = [source._replace(name=f"{source.name}, with a short memory") for source in sources if not source.lead]
        return [self._clone(self._copy(short), source, train_memory=False) for source in renamed]

    def _clone(self, policy: ActorCriticPolicy, source: Candidate, train_memory: bool = True) -> Entrant:
        imitator, held_out = self.imitator(policy), hold_out(source.chosen, self.rng)
        rows = self.demos.steps_of(source.chosen & ~held_out)
        counts = clone(
            imitator,
            partial(self.rng.choice, rows),  # type: ignore[arg-type]
            self._steps_for(len(rows), imitator),
            n_rows=len(rows),
            held_out=self.demos.steps_of(held_out),
            lead=source.lead,
            train_memory=train_memory,
        )
        return Entrant(policy, source, counts)

    def judge(self, entrants: list[Entrant]) -> Entrant:
        """
        Race the entrants. Box actions are played without noise. Others are sampled, which gets a clone out of loops.

        Where the env cannot tell them apart, the first is taken, unless it ties with the agent and its episodes are no better.
        """
        is_box = isinstance(self.model.action_space, spaces.Box)
        drivers = {PolicyDriver(entrant.policy, self.env, deterministic=is_box): entrant for entrant in entrants}
        scores = self.demos.info["score"].copy()
        tied = self.race.best({driver: entrant.source for driver, entrant in drivers.items()}, race_budget(self.n_steps))
        winner, own_returns = drivers[tied[0]], self.race.raw_returns(tied[0])
        if winner.source is not None and drivers[tied[-1]].source is None:
            if scores[winner.source.chosen].max() <= own_returns.mean() + TIE * abs(own_returns.mean()):
                return drivers[tied[-1]]
        if winner.source is not None and may_choose_noise(self.model):
            self._choose_noise(winner.policy, tied[0])
        return winner

    def _choose_noise(self, policy: ActorCriticPolicy, driver: PolicyDriver) -> None:
        """Give the winner the most noise that does not clearly take it below ``KEPT_LEAD``."""
        returns = self.race.returns()
        lead = max(differences(returns[driver], others).mean() for others in returns.values())
        for noise in (sizes := noises(policy)):
            set_noise(policy, noise, self.units)
            if lead <= 0 or noise == sizes[-1]:
                return
            noisy = PolicyDriver(policy, self.env, deterministic=False)
            self.race.play([noisy], min(NOISE_SEEDS, len(returns[driver])))
            latest = self.race.returns()
            spare = differences(latest[noisy], latest[driver]) + lead * (1 - KEPT_LEAD)
            if spare.mean() + spare.std() / np.sqrt(len(spare)) >= 0:
                return

    def correct(self, others: np.ndarray) -> np.ndarray:
        """
        Train the agent's policy on the trusted demonstrations, and on the rows ``others``, which keep the rest of its skill.

        :return: See ``clone``
        """
        imitator, trusted = self.imitator(self.model.policy), self.demos.steps_of(self.demos.info["trusted"])

        def draw(n: int) -> np.ndarray:
            n_others = int(n * (1 - TRUSTED_SHARE)) if len(others) else 0
            return np.concatenate([self.rng.choice(trusted, n - n_others), self.rng.choice(others, n_others)])

        n_rows = len(trusted) + min(len(others), len(trusted))
        return clone(imitator, draw, self._steps_for(n_rows, imitator), n_rows=len(trusted) + len(others))

    def _steps_for(self, n_rows: int, imitator: Imitator) -> int:
        n_steps = min(cloning_steps(imitator.policy, steps_for(n_rows, imitator.batch_size)), self.config.warm_start_steps)
        return math.ceil(n_steps / width_factor(imitator.policy)) if imitator.is_mlp else n_steps  # A wide one fits sooner.

    def imitator(self, policy: ActorCriticPolicy) -> Imitator:
        return Imitator(policy, self.buffer, self.view, self.config, self.units, self.model.gamma)

    def _copy(self, policy: ActorCriticPolicy) -> ActorCriticPolicy:
        copy = new_policy(self.model)
        copy.load_state_dict(policy.state_dict())
        return copy
