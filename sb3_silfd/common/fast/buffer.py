"""SB3's rollout buffers without their redundant copies, and with a compiled GAE loop. For tensors on the CPU."""

from typing import Any

import numpy as np
import torch as th
from sb3_contrib.common.maskable.buffers import MaskableRolloutBuffer, MaskableRolloutBufferSamples
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.type_aliases import RolloutBufferSamples

from sb3_silfd.common.fast.kernels import kernel


@kernel
def _gae(
    rewards: np.ndarray,
    values: np.ndarray,
    episode_starts: np.ndarray,
    last_values: np.ndarray,
    dones: np.ndarray,
    gamma: float,
    gae_lambda: float,
    advantages: np.ndarray,
) -> None:
    for env in range(rewards.shape[1]):
        advantage, next_value, continues = 0.0, last_values[env], 1.0 - dones[env]
        for step in range(len(rewards) - 1, -1, -1):
            delta = rewards[step, env] + gamma * next_value * continues - values[step, env]
            advantage = delta + gamma * gae_lambda * continues * advantage
            advantages[step, env] = advantage
            next_value, continues = values[step, env], 1.0 - episode_starts[step, env]


class FastRolloutBuffer(RolloutBuffer):
    """``RolloutBuffer`` with the same contents and the same batches."""

    def add(
        self,
        obs: np.ndarray,
        action: np.ndarray,
        reward: np.ndarray,
        episode_start: np.ndarray,
        value: th.Tensor,
        log_prob: th.Tensor,
    ) -> None:
        pos = self.pos
        self.observations[pos] = obs.reshape(self.observations.shape[1:])
        self.actions[pos] = action.reshape(self.n_envs, self.action_dim)
        self.rewards[pos] = reward
        self.episode_starts[pos] = episode_start
        self.values[pos] = value.numpy().ravel()
        self.log_probs[pos] = log_prob.numpy()
        self.pos = pos + 1
        self.full = self.pos == self.buffer_size

    def compute_returns_and_advantage(self, last_values: th.Tensor, dones: np.ndarray) -> None:
        shape = (self.buffer_size, self.n_envs)
        # The reshapes check the sizes, which the kernel does not
        _gae(
            self.rewards.reshape(shape),
            self.values.reshape(shape),
            self.episode_starts.reshape(shape),
            last_values.numpy().reshape(self.n_envs),
            dones.astype(np.float32).reshape(self.n_envs),
            float(self.gamma),
            float(self.gae_lambda),
            self.advantages.reshape(shape),
        )
        self.returns = self.advantages + self.values

    def _get_samples(self, batch_inds: np.ndarray, env: Any = None) -> Any:
        return RolloutBufferSamples(
            th.from_numpy(self.observations.take(batch_inds, axis=0)),
            th.from_numpy(self.actions.take(batch_inds, axis=0).astype(np.float32, copy=False)),
            *[
                th.from_numpy(column.take(batch_inds, axis=0).ravel())
                for column in (self.values, self.log_probs, self.advantages, self.returns)
            ],
        )


class FastMaskableRolloutBuffer(MaskableRolloutBuffer, FastRolloutBuffer):
    """``MaskableRolloutBuffer`` with the same contents and the same batches."""

    def _get_samples(self, batch_inds: np.ndarray, env: Any = None) -> Any:
        observations, _, *columns = FastRolloutBuffer._get_samples(self, batch_inds)[:6]
        actions, masks = (th.from_numpy(column.take(batch_inds, axis=0)) for column in (self.actions, self.action_masks))
        return MaskableRolloutBufferSamples._make([observations, actions, *columns, masks.reshape(-1, self.mask_dims)])
