"""The update that the off-policy actor-critic algorithms share."""

import numpy as np
import torch as th
from stable_baselines3.common.noise import ActionNoise, OrnsteinUhlenbeckActionNoise, VectorizedActionNoise

from sb3_silfd.common.fast.off_policy import Networks
from sb3_silfd.common.off_policy import Batch, DemoOffPolicyAlgorithm, Figures


class ActorCriticAlgorithm(DemoOffPolicyAlgorithm):
    """
    Each update draws a batch, and then steps the critic, the actor and the target networks.

    A subclass implements ``_next_values``, ``_critic_loss`` and ``_actor_loss``. It may also override ``_draw_rows``,
    ``_updates_actor`` and ``_policy_actions``.
    """

    def _next_values(self, nets: Networks, batch: Batch) -> th.Tensor:
        """The value of each of ``batch.next_observations``, which completes its return. It runs without gradients."""
        raise NotImplementedError

    def _critic_loss(self, nets: Networks, batch: Batch, targets: th.Tensor) -> tuple[th.Tensor, Figures]:
        """The critic's loss against ``targets``, which are shaped like ``batch.returns``, and any other figures to log."""
        raise NotImplementedError

    def _actor_loss(self, nets: Networks, batch: Batch) -> tuple[th.Tensor, Figures]:
        """The actor's loss, and any other figures to log."""
        raise NotImplementedError

    def _updates_actor(self, steps_left: int) -> bool:
        """Whether this update steps the actor, given how many more updates this call of ``train`` makes."""
        return True

    def _policy_actions(self) -> np.ndarray:
        """The scaled action for each env's latest observation, before any ``action_noise``."""
        assert self._last_obs is not None
        return self._networks().act(self._last_obs)

    def _setup_model(self) -> None:
        if isinstance(self.action_noise, VectorizedActionNoise) and self.action_noise.n_envs != self.n_envs:
            self.action_noise = self.action_noise.base_noise
        super()._setup_model()

    def _correlated_noise(self, std: float, decay: float) -> ActionNoise:
        """Noise for all envs, of deviation ``std``, that moves the share ``decay`` of the way back to 0 in each step."""
        sigma = np.full((self.n_envs, *(self.action_space.shape or ())), std * np.sqrt(1 - (1 - decay) ** 2))
        return OrnsteinUhlenbeckActionNoise(np.zeros_like(sigma), sigma, theta=decay, dt=1)

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.num_timesteps < learning_starts:
            return super()._sample_action(learning_starts, action_noise, n_envs)
        scaled = self._policy_actions().reshape(n_envs, *(self.action_space.shape or ()))
        if action_noise is not None:
            scaled = (scaled + action_noise()).clip(-1, 1)
        return self.policy.unscale_action(scaled), scaled

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        nets = self._begin_updates()
        updates = []
        for steps_left in reversed(range(gradient_steps)):
            batch = self._draw_batch(batch_size)
            with th.no_grad():
                targets = th.addcmul(batch.returns, batch.discounts, self._next_values(nets, batch).view_as(batch.returns))
            loss, figures = self._critic_loss(nets, batch, targets)
            nets.critic.step(loss, self.l2_weight)
            figures = {"critic_loss": loss.item(), "demo_share": batch.demo_share} | figures
            if self._updates_actor(steps_left):
                loss, actor_figures = self._actor_loss(nets, batch)
                nets.actor.step(loss, self.l2_weight)
                figures |= {"actor_loss": loss.item()} | actor_figures
                nets.actor.update_target(self.tau)
            nets.critic.update_target(self.tau)
            self._n_updates += 1
            updates.append(figures)
        self._record_updates(updates)
