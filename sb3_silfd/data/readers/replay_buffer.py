"""Stable-Baselines3 replay buffers, with or without Dict observations."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_silfd.data.env_info import EnvInfo
from sb3_silfd.data.splitting import cut_off, split_steps
from sb3_silfd.demonstrations import Demonstrations
from sb3_silfd.utils.observations import take_rows


def is_replay_buffer(source: Any) -> bool:
    """Recognised by its attributes, so that reading other layouts need not import SB3."""
    return all(hasattr(source, name) for name in ("observations", "actions", "dones", "pos", "full"))


def read_replay_buffer(buffer: Any) -> Demonstrations:
    """The episodes of each env in turn, oldest first."""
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
    episodes = []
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
        own = list(split_steps(fields, may_be_one_episode=True))
        if buffer.full and not (own[0].truncated and len(own) > 1 and len(own[0]) >= max(map(len, own))):
            own[0] = cut_off(own[0])
            notes.append("the buffer is full, so each env's oldest episode may lack its first steps, and counts as cut off")
        episodes += own
    return Demonstrations(episodes, EnvInfo(None, buffer.observation_space, space), notes)
