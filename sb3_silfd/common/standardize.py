"""Standardising a network's inputs by the statistics of the demonstrations."""

from inspect import signature
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor
from torch import nn

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.replay.demos import FittedDemos
from sb3_silfd.utils.observations import join_observations, take_rows

#: Standardised inputs are clipped to this many standard deviations, as in VecNormalize
CLIP = 10.0
#: About this many evenly spaced steps give the statistics
MAX_ROWS = 100_000


class StandardizeExtractor(BaseFeaturesExtractor):
    """
    Flattens an observation, then shifts and scales it by fixed statistics, which are saved with the weights.

    Until ``fit`` is called it only flattens and clips.
    """

    mean: th.Tensor
    scale: th.Tensor

    def __init__(self, observation_space: spaces.Space):
        super().__init__(observation_space, get_flattened_obs_dim(observation_space))
        self.register_buffer("mean", th.zeros(self.features_dim))
        self.register_buffer("scale", th.ones(self.features_dim))

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return ((observations.flatten(1) - self.mean) / self.scale).clamp(-CLIP, CLIP)

    def features(self, observations: np.ndarray) -> np.ndarray:
        """``forward`` on float32 arrays, for the fast path."""
        rows = (observations.reshape(len(observations), -1) - self.mean.numpy()) / self.scale.numpy()
        return rows.clip(-CLIP, CLIP)

    def fit(self, observations: np.ndarray) -> None:
        """Take the statistics from a batch of raw observations."""
        rows = observations.reshape(len(observations), -1).astype(np.float64)
        mean, std = rows.mean(axis=0), rows.std(axis=0)
        # Flags are well scaled as they are, and dividing a rare one by its deviation would blow it up.
        flags = ((rows == 0) | (rows == 1)).all(axis=0)
        # An input that stood still gives no unit, so its size has to serve as one.
        still = std <= 1e-6 * np.maximum(np.abs(mean), 1.0)
        self.mean.copy_(th.as_tensor(np.where(flags, 0.0, mean)))
        self.scale.copy_(th.as_tensor(np.where(flags | still, np.maximum(np.abs(mean), 1.0), std)))


class StandardizeDictExtractor(CombinedExtractor):
    """SB3's ``CombinedExtractor``, with a ``StandardizeExtractor`` for each vector."""

    def __init__(self, observation_space: spaces.Dict, cnn_output_dim: int = 256, normalized_image: bool = False):
        super().__init__(observation_space, cnn_output_dim, normalized_image)
        for key, space in observation_space.spaces.items():
            if isinstance(self.extractors[key], nn.Flatten) and _is_vector(space):
                self.extractors[key] = StandardizeExtractor(space)

    def features(self, observations: dict[str, np.ndarray]) -> np.ndarray:
        """``forward`` on float32 arrays, for the fast path, which calls it only if no entry has a CNN."""
        parts = []
        for key, extractor in self.extractors.items():
            rows = observations[key].reshape(len(observations[key]), -1)
            parts.append(extractor.features(rows) if isinstance(extractor, StandardizeExtractor) else rows)
        return np.concatenate(parts, axis=1)


def _is_vector(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and not is_image_space(space)


def with_standardizer(policy_class: type[BasePolicy], policy_kwargs: dict[str, Any], view: EnvView) -> dict[str, Any]:
    """
    A copy of ``policy_kwargs`` that standardises the inputs, where nothing else takes care of them.

    A chosen extractor, a CNN, discrete observations and ``VecNormalize`` are all left alone.
    """
    default = signature(policy_class).parameters.get("features_extractor_class")
    if "features_extractor_class" in policy_kwargs or default is None or view.normalizes_obs:
        return dict(policy_kwargs)
    if default.default is CombinedExtractor:
        return {**policy_kwargs, "features_extractor_class": StandardizeDictExtractor}
    if default.default is FlattenExtractor and _is_vector(view.env.observation_space):
        return {**policy_kwargs, "features_extractor_class": StandardizeExtractor}
    return dict(policy_kwargs)


def fit_standardizers(network: nn.Module, demos: FittedDemos, view: EnvView) -> None:
    """Fit every standardising extractor inside ``network``, target networks included, before it is trained."""
    extractors = [(name, module) for name, module in network.named_modules() if isinstance(module, StandardizeExtractor)]
    if not extractors:
        return
    stride = -(-demos.source.n_steps // MAX_ROWS)
    # The offset moves, so that short episodes give more than their first steps.
    rows = [take_rows(episode.observations, slice(n % stride, None, stride)) for n, episode in enumerate(demos.episodes)]
    obs = view.normalize_obs(join_observations(np.concatenate, rows))
    for name, extractor in extractors:
        extractor.fit(obs[name.rpartition(".")[2]] if isinstance(obs, dict) else obs)
