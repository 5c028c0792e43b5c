"""Stable-Baselines3 replay buffers, with or without Dict observations."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_silfd.data.env_info import EnvInfo
from sb3_silfd.data.options import ReadOptions
from sb3_silfd.data.steps import Steps
from sb3_silfd.utils.observations import take_rows


def read_replay_buffer(buffer: Any, options: ReadOptions) -> list[Steps]:
    """The steps of each env in turn, oldest first."""
    # A buffer that saves memory keeps next observations in the following row, so the oldest row is spoilt.
    shares_rows = getattr(buffer, "optimize_memory_usage", False)
    size = len(buffer.actions)
    rows = np.arange(buffer.pos + shares_rows, buffer.pos + size) % size if buffer.full else np.arange(buffer.pos)
    if len(rows) == 0:
        raise ValueError("Expected at least one episode, got an empty replay buffer")
    notes = ["layout: SB3 replay buffer"]
    space, actions = buffer.action_space, buffer.actions[rows]
    # SB3's algorithms scale what they store. Actions beyond 1 were added by hand, unscaled.
    if isinstance(space, spaces.Box) and space.is_bounded() and np.abs(actions).max() <= 1 + 1e-5:
        low, high = space.low.reshape(-1), space.high.reshape(-1)
        if (low != -1).any() or (high != 1).any():
            actions = np.clip(low + (actions + 1) / 2 * (high - low), low, high)
            notes.append("actions: scaled back from [-1, 1] to the action space")
    parts, env_info = [], EnvInfo(None, buffer.observation_space, space)
    for env in range(actions.shape[1]):
        fields = {
            "observations": take_rows(buffer.observations, (rows, env)),
            "actions": actions[:, env].reshape(len(rows), *space.shape),
            "rewards": buffer.rewards[rows, env],
            "done": buffer.dones[rows, env],
        }
        if not shares_rows:
            fields["next_observations"] = take_rows(buffer.next_observations, (rows, env))
        if getattr(buffer, "handle_timeout_termination", False):
            fields["truncated"] = buffer.timeouts[rows, env] * fields["done"]
        if options.columns.get("rewards", "") is None:
            del fields["rewards"]
        parts.append(Steps(fields, notes, env_info, starts_late=buffer.full))
    return parts
