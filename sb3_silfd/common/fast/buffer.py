"""SB3's rollout buffers without their redundant copies, and with a compiled GAE loop. For tensors on the CPU."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch as th
from sb3_contrib.common.maskable.buffers import MaskableDictRolloutBuffer, MaskableRolloutBuffer
from sb3_contrib.common.recurrent.buffers import RecurrentDictRolloutBuffer, RecurrentRolloutBuffer
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer

from sb3_silfd.common.fast.products import kernel
from sb3_silfd.common.sequences import Sequences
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

    def minibatches(self, batch_size: int) -> Iterator[tuple[np.ndarray, Sequences | None]]:
        """The rows of ``steps`` in each minibatch of one epoch of ``get``, and for a recurrent policy their sequences."""
        order = np.random.permutation(self.buffer_size * self.n_envs)
        return ((order[start : start + batch_size], None) for start in range(0, len(order), batch_size))


class FastDictRolloutBuffer(FastRolloutBuffer, DictRolloutBuffer):  # type: ignore[misc]
    """The same for ``DictRolloutBuffer``."""


class FastMaskableRolloutBuffer(MaskableRolloutBuffer, FastRolloutBuffer):
    """The same for ``MaskableRolloutBuffer``."""


class FastMaskableDictRolloutBuffer(MaskableDictRolloutBuffer, FastDictRolloutBuffer):  # type: ignore[misc]
    """The same for ``MaskableDictRolloutBuffer``."""


class _Recurrent(FastRolloutBuffer):
    """The minibatches of sb3-contrib's recurrent buffers, which are runs of consecutive steps, without their padding."""

    def minibatches(self, batch_size: int) -> Iterator[tuple[np.ndarray, Sequences | None]]:
        n_rows = self.buffer_size * self.n_envs
        order = np.roll(np.arange(n_rows), -np.random.randint(n_rows))
        names = "hidden_states_pi", "cell_states_pi", "hidden_states_vf", "cell_states_vf"
        is_start = self._at(self.episode_starts, np.arange(n_rows)).ravel() > 0
        for start in range(0, n_rows, batch_size):
            rows = order[start : start + batch_size]
            firsts = np.flatnonzero(is_start[rows] | (rows % self.buffer_size == 0) | (rows == rows[0]))
            states = np.array([self._at(getattr(self, name), rows[firsts]).swapaxes(0, 1) for name in names], order="C")
            states[:, :, is_start[rows[firsts]]] = 0
            yield rows, Sequences(np.diff(firsts, append=len(rows)), states)

    def _at(self, column: np.ndarray, rows: np.ndarray) -> Any:
        """Rows of the starts or the states, whether or not ``get`` has flattened them."""
        if self.generator_ready:
            return column[rows]
        envs, steps = np.divmod(rows, self.buffer_size)
        return column[steps, envs] if column.ndim == 2 else column[steps, :, envs]


class FastRecurrentRolloutBuffer(RecurrentRolloutBuffer, _Recurrent):  # type: ignore[misc]
    """The same for ``RecurrentRolloutBuffer``."""


class FastRecurrentDictRolloutBuffer(RecurrentDictRolloutBuffer, _Recurrent, FastDictRolloutBuffer):  # type: ignore[misc]
    """The same for ``RecurrentDictRolloutBuffer``."""


FAST_BUFFERS: dict[type[RolloutBuffer], type[RolloutBuffer]] = {
    RolloutBuffer: FastRolloutBuffer,
    DictRolloutBuffer: FastDictRolloutBuffer,
    MaskableRolloutBuffer: FastMaskableRolloutBuffer,
    MaskableDictRolloutBuffer: FastMaskableDictRolloutBuffer,
    RecurrentRolloutBuffer: FastRecurrentRolloutBuffer,
    RecurrentDictRolloutBuffer: FastRecurrentDictRolloutBuffer,
}


def default_buffer_class(has_masks: bool, has_dict_observations: bool) -> type[RolloutBuffer]:
    """The class that SB3 chooses where the user has not."""
    if has_masks:
        return MaskableDictRolloutBuffer if has_dict_observations else MaskableRolloutBuffer
    return DictRolloutBuffer if has_dict_observations else RolloutBuffer
