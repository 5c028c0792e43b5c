"""The warm start on SAC: the candidates and the race of the on-policy bases, with clones of SAC's actor."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.utils import ConstantSchedule, obs_as_tensor, update_learning_rate

from sb3_silfd.acting.driver import PolicyDriver
from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.acting.rollout import Played
from sb3_silfd.common.ensembles import MlpPolicy
from sb3_silfd.common.fast.off_policy import Networks
from sb3_silfd.common.sac import DemoSAC
from sb3_silfd.common.standardize import fit_standardizers
from sb3_silfd.replay.views import windows
from sb3_silfd.sil.candidates import Candidate, candidates
from sb3_silfd.sil.cloning import FEW_STEPS, steps_for
from sb3_silfd.sil.race import Race, race_budget
from sb3_silfd.sil.sac_buffer import ImitationBuffer
from sb3_silfd.sil.sac_losses import imitation_losses

#: The race takes at most this many env steps, once every entrant has played an episode
MAX_RACE_STEPS = 4000
#: Of cloning. The rate falls from this to 0.
LEARNING_RATE = 2e-3
#: Its weight decay is 1 for ``FEW_STEPS`` demonstrated steps, and up to this for fewer, whose noise it would overfit
MAX_DECAY = 4.0


class Entrant(NamedTuple):
    """
    :param source: What it was cloned from; None for the agent's own policy
    :param counts: How many steps it drew from each demonstration, and last from the agent's episodes
    """

    policy: MlpPolicy
    source: Candidate | None = None
    counts: np.ndarray = np.zeros(0, np.int64)


class CloneRace(Race):
    """A race between the actor of ``model`` and clones, whose episodes all go into ``buffer``. See ``Race``."""

    def __init__(self, model: DemoSAC, buffer: ImitationBuffer, on_step: Callable[[dict[str, Any]], bool]):
        assert model.env is not None
        super().__init__(model.env, buffer.demos, on_step, buffer.rng)
        self.model, self.buffer, self.view = model, buffer, EnvView(model.env)
        #: How many demonstrations there were to choose from. Callbacks may add more while the clones play.
        self.n_demos = 0
        self._drivers: dict[MlpPolicy, PolicyDriver] = {}

    def episodes(self, jobs: Sequence[tuple[PolicyDriver, int]], max_length: int) -> list[Played]:
        played = super().episodes(jobs, max_length)
        for each in played:
            scaled = replace(each.episode, actions=self.model._buffer_actions(each.episode.actions))
            self.buffer.add_episode(scaled, -np.inf if each.capped else each.score)
        return played

    def choose(self, max_gradient_steps: int, n_env_steps: int) -> Entrant:
        """
        The entrant that plays best; where the env cannot tell them apart, the first clone, unless the agent is trained.

        :param n_env_steps: Those that remain for this call of ``learn``
        """
        model, demos = self.model, self.buffer.demos
        seen = self.scout(model.policy, n_env_steps)
        if is_new := model._n_updates == 0:
            fit_standardizers(model.policy, demos, self.view, seen)
        self.n_demos = len(demos.info)
        scaled_space = spaces.Box(-1, 1, (model.actor.action_dim,))
        sources = candidates(demos, scaled_space, self.buffer.rng, by_returns=model.requires_rewards)
        clones: list[Entrant] = []
        for source in sources or [Candidate("trusted", np.zeros(len(demos.info), bool))]:
            # The others go on from the first clone, for half as long.
            start = clones[0].policy if clones else model.policy
            clones.append(self.clone(start, source, max_gradient_steps, 0.5 if clones else 1))
        entrants = [*clones, Entrant(model.policy)] if is_new else [Entrant(model.policy), *clones]
        # They play with their noise, from which the critic learns what the actions do.
        self._drivers = {entrant.policy: PolicyDriver(entrant.policy, self.env, deterministic=False) for entrant in entrants}
        field = {self._drivers[entrant.policy]: entrant.source for entrant in entrants}
        return entrants[list(field).index(self.best(field, min(race_budget(n_env_steps), MAX_RACE_STEPS))[0])]

    def proven_return(self, entrant: Entrant) -> float:
        """Its mean return less one standard error, since a winner tends to have been lucky."""
        returns = self.raw_returns(self._drivers[entrant.policy])
        return float(returns.mean() - returns.std() / np.sqrt(max(len(returns) - 1, 1)))

    def clone(self, start: MlpPolicy, source: Candidate, max_steps: int, share: float) -> Entrant:
        """A copy of ``start``, trained on ``source`` and the trusted demonstrations, for this ``share`` of the usual time."""
        model, demos, batch_size = self.model, self.buffer.demos, 2 * self.model.batch_size
        steps = demos.steps_of(source.chosen | demos.info["trusted"])
        kwargs: Any = model.policy_kwargs | {
            "optimizer_class": th.optim.AdamW,
            "optimizer_kwargs": {"weight_decay": min(FEW_STEPS / len(steps), MAX_DECAY)},
        }
        policy: Any = model.policy_class(model.observation_space, model.action_space, ConstantSchedule(0.0), **kwargs)
        policy.to(model.device).load_state_dict(start.state_dict())
        nets = Networks(policy, model.mixed_precision)
        labels = np.where(source.chosen[demos.numbers(steps)], windows(demos, steps, source.lead + 1)[0][:, -1], steps)
        n_steps = int(np.ceil(share * min(steps_for(len(steps), batch_size), max_steps)))
        counts = np.zeros(len(demos.info) + 1, np.int64)
        nets.enter_training_mode()
        for step in range(n_steps):
            update_learning_rate(nets.actor.optimizer, LEARNING_RATE * (1 - step / n_steps))
            drawn = self.buffer.rng.integers(len(steps), size=min(batch_size, len(steps)))
            obs = obs_as_tensor(self.view.normalize_obs(demos.obs(steps[drawn])), model.device)
            actions = th.as_tensor(demos.take("action", labels[drawn]), device=model.device)
            nets.actor.step(imitation_losses(nets.actor(obs), actions).mean())
            counts += np.bincount(demos.numbers(steps[drawn]), minlength=len(counts))
        return Entrant(policy, source, counts)
