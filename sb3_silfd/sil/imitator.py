"""A policy's view of a buffer: the likelihoods and values of its rows, in the units of training."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.utils import obs_as_tensor

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.common.fast import policy_trainer
from sb3_silfd.common.fast.network import Batch
from sb3_silfd.common.fast.trainer import PolicyTrainer
from sb3_silfd.common.units import Units
from sb3_silfd.replay.sil_buffer import Critic, SILBuffer
from sb3_silfd.replay.store import EpisodeStore
from sb3_silfd.sil.config import SILConfig
from sb3_silfd.sil.memory import Memory

# Not the base algorithm's, which in TRPO is 0.
MAX_GRAD_NORM = 0.5


class Imitator:
    """Shows the rows of ``buffer`` to ``policy``, for cloning and for self-imitation."""

    def __init__(
        self, policy: ActorCriticPolicy, buffer: SILBuffer, view: EnvView, config: SILConfig, units: Units, gamma: float
    ):
        self.policy, self.buffer, self.view, self.config, self.units = policy, buffer, view, config, units
        has_trained_extractor = bool(list(policy.features_extractor.parameters()))
        self.batch_size = config.batch_size or (64 if has_trained_extractor else 256)
        #: In the env's units, so for use outside ``training``
        self.critic = Critic(self._values, view.normalize_reward, gamma)
        self._memory = Memory(policy, buffer, view, config.window) if isinstance(policy, RecurrentActorCriticPolicy) else None
        #: Whether its MLPs are all that it has to learn with
        self.is_mlp = not has_trained_extractor and self._memory is None

    def batch(self, drawn: np.ndarray) -> np.ndarray:
        """The rows to train on, given a draw of single steps: those, or for a recurrent policy windows around some of them."""
        return drawn if self._memory is None else self._memory.windows(drawn)

    @contextmanager
    def training(self, optimizer: th.optim.Optimizer | None = None, train_log_std: bool = True) -> Iterator[PolicyTrainer]:
        """A block for gradient steps of ``optimizer``, by default the policy's own, within which ``units`` apply."""
        space, bounds = self.policy.action_space, None
        if isinstance(space, spaces.Box) and (self.config.clipped_likelihood or self.policy.squash_output):
            low, high = self._actions(np.float32([space.low, space.high]))  # type: ignore[arg-type]
            bounds = low, high
        with (
            self.units.applied(self.policy),
            policy_trainer(self.policy, optimizer, MAX_GRAD_NORM, bounds, train_log_std) as trainer,
        ):
            yield trainer

    def evaluate(self, trainer: PolicyTrainer, rows: np.ndarray, action_rows: np.ndarray | None = None) -> Batch:
        """The values, log-likelihoods and entropies of ``rows``, with the actions of ``action_rows`` if they are given."""
        buffer = self.buffer
        masks = buffer.take("mask", rows) if "mask" in buffer.agent.columns else None
        actions = self._actions(buffer.take("action", rows if action_rows is None else action_rows))
        sequences = None if self._memory is None else self._memory.sequences(rows)
        return trainer.evaluate(self.view.normalize_obs(buffer.obs(rows)), actions, masks, sequences=sequences)

    def _actions(self, actions: np.ndarray) -> np.ndarray:
        return self.policy.scale_action(actions) if self.policy.squash_output else self.units.actions(actions)

    def _values(self, store: EpisodeStore, rows: np.ndarray) -> np.ndarray:
        if self._memory is not None:
            return self._memory.values(rows if store is self.buffer.demos else self.buffer.join(rows[:0], rows))
        with th.no_grad():
            values = self.policy.predict_values(obs_as_tensor(self.view.normalize_obs(store.obs(rows)), self.policy.device))
        return values.cpu().numpy().ravel()
