"""The gradient steps that make a policy imitate what is in the buffer."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.utils import obs_as_tensor

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.common.fast import fused_updates
from sb3_silfd.common.likelihood import evaluate_executed_actions
from sb3_silfd.replay.sil_buffer import Critic, SILBuffer
from sb3_silfd.sil.config import SILConfig
from sb3_silfd.sil.losses import sil_losses
from sb3_silfd.sil.value_scale import values_in
from sb3_silfd.utils.observations import Observations

# Not the base algorithm's, which in TRPO is 0.
MAX_GRAD_NORM = 0.5


class Imitator:
    """
    Trains a model's policy on a buffer. Gradient steps belong inside ``training()``.

    :param model: An on-policy algorithm of SB3 or sb3-contrib
    :param unit: What the critic counts in while it is trained
    """

    def __init__(self, model: Any, view: EnvView, buffer: SILBuffer, config: SILConfig, rng: np.random.Generator, unit: float):
        self.model, self.policy, self.view, self.buffer = model, model.policy, view, buffer
        self.config, self.rng, self.unit = config, rng, unit
        self.batch_size = config.batch_size or (64 if list(self.policy.features_extractor.parameters()) else 256)

    @contextmanager
    def training(self, optimizer: th.optim.Optimizer) -> Iterator[None]:
        """Leave the rollout's mode for steps of ``optimizer``, and come back to it with fresh exploration noise."""
        self.policy.set_training_mode(True)
        with values_in(self.unit, self.policy.value_net), fused_updates(self.policy, optimizer):
            yield
        self.policy.set_training_mode(False)
        if self.model.use_sde:
            self.policy.reset_noise(self.model.n_envs)

    def refresh(self, n_rows: int) -> None:
        """See ``SILBuffer.refresh``."""
        self.buffer.refresh(Critic(self.values, self.view.normalize_reward, self.model.gamma), n_rows)

    def update(self) -> tuple[np.ndarray, dict[str, float]]:
        """
        One step on equations 3a and 3b, with the policy's own optimizer.

        :return: The rows that were imitated, and figures to log; none of either if no drawn step had an advantage
        """
        config = self.config
        rows = self.buffer.sample(self.batch_size, self.rng)
        log_probs, entropies, advantages = self.evaluate(rows)
        # Priorities that a sweep has not reached yet may predate the present bar.
        replayed = self.buffer.is_replayed(rows)
        if not replayed.all():
            advantages = advantages * th.as_tensor(replayed, device=advantages.device)
        gains = advantages.detach().cpu().numpy().clip(min=0)
        self.buffer.update_priorities(rows, gains * self.unit)
        mean_gain = float(gains.mean())
        if mean_gain == 0:
            return rows[:0], {}  # The optimizer's momentum would move the weights even on a zero loss.

        policy_loss, value_loss = sil_losses(log_probs, entropies, advantages, config.ent_coef)
        self.step(self.policy.optimizer, policy_loss + config.vf_coef * value_loss)
        figures = {"mean_advantage": mean_gain * self.unit, "policy_loss": policy_loss.item(), "value_loss": value_loss.item()}
        return rows[gains > 0], figures

    def evaluate(self, rows: np.ndarray) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        """The log-likelihoods, entropies and advantages of the buffer's ``rows``."""
        batch, device = self.buffer.get(rows), self.policy.device
        values, log_probs, entropies = evaluate_executed_actions(
            self.policy,
            obs_as_tensor(self.view.normalize_obs(batch.observations), device),
            th.as_tensor(batch.actions, device=device),
            None if batch.action_masks is None else th.as_tensor(batch.action_masks, device=device),
            self.config.clipped_likelihood,
        )
        return log_probs, entropies, th.as_tensor(batch.returns / self.unit, device=device) - values

    def values(self, obs: Observations) -> np.ndarray:
        with th.no_grad():
            values = self.policy.predict_values(obs_as_tensor(self.view.normalize_obs(obs), self.model.device))
        return values.cpu().numpy().ravel()

    def step(self, optimizer: th.optim.Optimizer, loss: th.Tensor) -> None:
        """One clipped gradient step."""
        optimizer.zero_grad()
        loss.backward()
        th.nn.utils.clip_grad_norm_(self.policy.parameters(), MAX_GRAD_NORM)
        optimizer.step()
