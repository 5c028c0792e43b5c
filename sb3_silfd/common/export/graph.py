"""The whole way from raw observations to actions as one torch module."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch import nn

from sb3_silfd.acting.env_view import stacker_of, transposes
from sb3_silfd.common.export.heads import Head, Tensors
from sb3_silfd.data.vec_layers import Stage


def _parts(space: spaces.Space) -> dict[Any, spaces.Space]:
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {None: space}


def _torch_dtype(space: spaces.Space) -> th.dtype:
    return th.from_numpy(np.zeros(0, space.dtype)).dtype


class Graph(nn.Module):
    """
    Takes the observations, the head's other inputs and the state, and returns the actions and the next state.

    :param raw_space: The space of the env's observations beneath ``stages``
    :param stages: The vector wrappers between the env and the policy. Stacked frames are a part of the state.
    """

    def __init__(self, head: Head, raw_space: spaces.Space, stages: Sequence[Stage]):
        super().__init__()
        self.head, self._stages = head, list(stages)
        self._obs = {key: th.zeros(part.shape or (), dtype=_torch_dtype(part)) for key, part in _parts(raw_space).items()}
        stacks: Tensors = {}
        for key, part in self._obs.items():
            self._shown(key, part[None], {}, stacks)
        self._state = {**{name: th.zeros_like(stack[0]) for name, stack in stacks.items()}, **head.state}

        def distinct(name: str) -> str:
            return distinct(f"{name}_") if name in self._obs else name

        names = ["observation" if key is None else key for key in self._obs]
        self.input_names = [*names, *map(distinct, [*head.inputs, *(f"state_{name}" for name in self._state)])]
        self.output_names = list(map(distinct, ["actions", *(f"next_state_{name}" for name in self._state)]))

    def example(self, batch_size: int) -> list[th.Tensor]:
        """A batch for each input."""
        return [th.stack([row] * batch_size) for rows in (self._obs, self.head.inputs, self._state) for row in rows.values()]

    def forward(self, batches: list[th.Tensor]) -> list[th.Tensor]:
        remaining = iter(batches)
        raw, inputs, state = ({name: next(remaining) for name in rows} for rows in (self._obs, self.head.inputs, self._state))
        stacks: Tensors = {}
        obs = {key: self._shown(key, part, state, stacks) for key, part in raw.items()}
        actions, memory = self.head(obs.get(None, obs), inputs, state)
        next_state = {**stacks, **memory}
        return [actions.to(_torch_dtype(self.head.policy.action_space)), *(next_state[name] for name in self._state)]

    def _shown(self, key: Any, part: th.Tensor, state: Tensors, stacks: Tensors) -> th.Tensor:
        """Take a part of the observations to the policy, and put its new stacks of frames into ``stacks``."""
        for stage in self._stages:
            if isinstance(stage, VecNormalize):
                part = _normalized(stage, key, part)
            elif isinstance(stage, VecFrameStack):
                stacker, name = stacker_of(stage, key), f"frames_{len(stacks)}"
                axis, size = stacker.stack_dimension, part.shape[stacker.stack_dimension]
                frames = state[name] if state else th.cat([part] * stacker.n_stack, axis)
                part = stacks[name] = th.cat([frames.narrow(axis, size, frames.shape[axis] - size), part], axis)
            elif transposes(stage, key):
                part = part.permute(0, 3, 1, 2)
        # As `predict` does for images that no wrapper has transposed
        fits = part.shape[1:] == _parts(self.head.policy.observation_space)[key].shape
        return part if fits else part.permute(0, 3, 1, 2)


def _normalized(normalizer: VecNormalize, key: Any, part: th.Tensor) -> th.Tensor:
    if not normalizer.norm_obs or (key is not None and key not in (normalizer.norm_obs_keys or ())):
        return part
    statistics = normalizer.obs_rms[key] if isinstance(normalizer.obs_rms, dict) else normalizer.obs_rms
    # The mean in two parts, as SB3 subtracts it in float64 and a large one does not fit float32.
    dtype = np.float64 if part.dtype == th.float64 else np.float32
    coarse = np.asarray(statistics.mean, dtype)
    mean, rest, std = (
        th.tensor(np.asarray(values, dtype))
        for values in (coarse, np.subtract(statistics.mean, coarse), np.sqrt(statistics.var + normalizer.epsilon))
    )
    return ((part.to(mean.dtype) - mean - rest) / std).float().clamp(-normalizer.clip_obs, normalizer.clip_obs)
