"""SB3's rollout buffers without their redundant copies, and with a compiled GAE loop. For tensors on the CPU."""

import numpy as np
import torch as th
from sb3_contrib.common.maskable.buffers import MaskableDictRolloutBuffer, MaskableRolloutBuffer
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer

from sb3_silfd.common.fast.products import kernel
from sb3_silfd.utils.observations import Observations, map_observations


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
        obs: Observations,
        action: np.ndarray,
        reward: np.ndarray,
        episode_start: np.ndarray,
        value: th.Tensor,
        log_prob: th.Tensor,
    ) -> None:
        pos = self.pos
        if isinstance(obs, dict):
            for key, column in self.observations.items():  # type: ignore[attr-defined]
                column[pos] = obs[key].reshape(column.shape[1:])
        else:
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

    def steps(self) -> tuple[Observations, np.ndarray, np.ndarray | None, np.ndarray]:
        """In the order that ``get`` shuffles: observations, actions, masks, and (values, log_probs, advantages, returns)."""
        assert self.full, "The rollout is not complete"
        flatten = np.asarray if self.generator_ready else self.swap_and_flatten
        masks = flatten(self.action_masks).astype(np.bool_) if hasattr(self, "action_masks") else None
        scalars = np.array([column.T for column in (self.values, self.log_probs, self.advantages, self.returns)], np.float32)
        return map_observations(flatten, self.observations), flatten(self.actions), masks, scalars.reshape(4, -1)


class FastDictRolloutBuffer(FastRolloutBuffer, DictRolloutBuffer):  # type: ignore[misc]
    """The same for ``DictRolloutBuffer``."""


class FastMaskableRolloutBuffer(MaskableRolloutBuffer, FastRolloutBuffer):
    """The same for ``MaskableRolloutBuffer``."""


class FastMaskableDictRolloutBuffer(MaskableDictRolloutBuffer, FastDictRolloutBuffer):  # type: ignore[misc]
    """The same for ``MaskableDictRolloutBuffer``."""


FAST_BUFFERS: dict[type[RolloutBuffer], type[RolloutBuffer]] = {
    RolloutBuffer: FastRolloutBuffer,
    DictRolloutBuffer: FastDictRolloutBuffer,
    MaskableRolloutBuffer: FastMaskableRolloutBuffer,
    MaskableDictRolloutBuffer: FastMaskableDictRolloutBuffer,
}


def default_buffer_class(has_masks: bool, has_dict_observations: bool) -> type[RolloutBuffer]:
    """The class that SB3 chooses where the user has not."""
    if has_masks:
        return MaskableDictRolloutBuffer if has_dict_observations else MaskableRolloutBuffer
    return DictRolloutBuffer if has_dict_observations else RolloutBuffer
