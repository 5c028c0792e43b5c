"""Standardising a network's inputs by the statistics of the demonstrations."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor
from torch import nn

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.replay.store import EpisodeStore
from sb3_silfd.utils.observations import Observations, map_observations
from sb3_silfd.utils.signatures import signature

#: Beyond about this many standard deviations, an input grows as a logarithm
KNEE = 5.0
#: Without compression, inputs are clipped to this many standard deviations
CLIP = 10.0
#: ``widen`` brings the root mean square of other observations down to this many standard deviations
MAX_SPREAD = 3.0
#: At most this many rows of a store give the statistics, and fewer where they would hold more values than ``MAX_VALUES``
MAX_ROWS, MAX_VALUES = 100_000, 20_000_000
#: The entry that holds ``desired_goal - achieved_goal``
GOAL_OFFSET = "goal_offset"


class StandardizeExtractor(BaseFeaturesExtractor):
    """
    Flattens an observation, then shifts and scales it by fixed statistics, which are saved with the weights.

    :param compress: Squeeze large values with ``asinh``, which unlike clipping keeps them apart
    """

    mean: th.Tensor
    scale: th.Tensor

    def __init__(self, observation_space: spaces.Space, compress: bool = False):
        super().__init__(observation_space, get_flattened_obs_dim(observation_space))
        self.compress = compress
        self.register_buffer("mean", th.zeros(self.features_dim))
        self.register_buffer("scale", th.ones(self.features_dim))

    def forward(self, observations: th.Tensor) -> th.Tensor:
        rows = (observations.flatten(1) - self.mean) / self.scale
        return KNEE * th.asinh(rows / KNEE) if self.compress else rows.clamp(-CLIP, CLIP)

    def features(self, observations: np.ndarray) -> np.ndarray:
        """``forward`` on float32 arrays, for the fast path."""
        rows = (observations.reshape(len(observations), -1) - self.mean.numpy()) / self.scale.numpy()
        return KNEE * np.arcsinh(rows / KNEE) if self.compress else rows.clip(-CLIP, CLIP)

    def fit(self, observations: np.ndarray) -> None:
        """Take the statistics from a batch of observations, as ``forward`` would get them."""
        rows = observations.reshape(len(observations), -1).astype(np.float64)
        mean, std = rows.mean(axis=0), rows.std(axis=0)
        if is_image_space(self._observation_space):
            std[:] = np.sqrt(np.mean(std**2))  # Pixels share a unit
        # Flags are well scaled as they are, and dividing a rare one by its deviation would blow it up.
        flags = ((rows == 0) | (rows == 1)).all(axis=0) & (not is_image_space(self._observation_space))
        # An input that stood still gives no unit, so its size has to serve as one.
        still = std <= 1e-6 * np.maximum(np.abs(mean), 1.0)
        self.mean.copy_(th.as_tensor(np.where(flags, 0.0, mean)))
        self.scale.copy_(th.as_tensor(np.where(flags | still, np.maximum(np.abs(mean), 1.0), std)))

    def widen(self, observations: np.ndarray) -> None:
        """Raise the scale of each input on which these observations lie far outside the fitted ones."""
        offsets = self.mean.new_tensor(observations).flatten(1) - self.mean
        self.scale.clamp_(min=offsets.square().mean(0).sqrt() / MAX_SPREAD)


class StandardizeDictExtractor(CombinedExtractor):
    """
    SB3's ``CombinedExtractor``, with a ``StandardizeExtractor`` for each vector.

    :param compress: See ``StandardizeExtractor``
    :param goal_offset: Add ``desired_goal - achieved_goal`` as an input. It is small beside either, and decides the action.
    """

    def __init__(
        self,
        observation_space: spaces.Dict,
        cnn_output_dim: int = 256,
        normalized_image: bool = False,
        compress: bool = False,
        goal_offset: bool = False,
    ):
        super().__init__(observation_space, cnn_output_dim, normalized_image)
        for key, space in observation_space.spaces.items():
            if isinstance(self.extractors[key], nn.Flatten) and _is_vector(space):
                self.extractors[key] = StandardizeExtractor(space, compress)
        self.goal_offset = goal_offset
        if goal_offset:
            self.extractors[GOAL_OFFSET] = StandardizeExtractor(observation_space["desired_goal"], compress)
            self._features_dim += get_flattened_obs_dim(observation_space["desired_goal"])

    def forward(self, observations: dict[str, th.Tensor]) -> th.Tensor:
        return super().forward(_with_offset(observations) if self.goal_offset else observations)

    def features(self, observations: dict[str, np.ndarray]) -> np.ndarray:
        """``forward`` on float32 arrays, for the fast path, which calls it only if no entry has a CNN."""
        observations, parts = _with_offset(observations) if self.goal_offset else observations, []
        for key, extractor in self.extractors.items():
            rows = observations[key].reshape(len(observations[key]), -1)
            parts.append(extractor.features(rows) if isinstance(extractor, StandardizeExtractor) else rows)
        return np.concatenate(parts, axis=1)


def _with_offset(obs: dict[str, Any]) -> dict[str, Any]:
    return {**obs, GOAL_OFFSET: obs["desired_goal"] - obs["achieved_goal"]}


def _is_vector(space: spaces.Space | None) -> bool:
    return isinstance(space, spaces.Box) and not is_image_space(space)


def _has_goals(space: spaces.Dict) -> bool:
    goals = [space.spaces.get(key) for key in ("desired_goal", "achieved_goal")]
    return all(map(_is_vector, goals)) and goals[0].shape == goals[1].shape and GOAL_OFFSET not in space.spaces  # type: ignore[union-attr]


def with_standardizer(policy_class: type[BasePolicy], policy_kwargs: dict[str, Any], view: EnvView) -> dict[str, Any]:
    """
    A copy of ``policy_kwargs`` that standardises the inputs, where nothing else takes care of them.

    A chosen extractor, a CNN, discrete observations and ``VecNormalize`` are all left alone.
    """
    default, space = signature(policy_class).parameters.get("features_extractor_class"), view.env.observation_space
    if "features_extractor_class" in policy_kwargs or default is None or view.normalizes_obs:
        return dict(policy_kwargs)
    extractor: type[BaseFeaturesExtractor]
    if default.default is CombinedExtractor and isinstance(space, spaces.Dict):
        extractor, kwargs = StandardizeDictExtractor, {"compress": True, "goal_offset": _has_goals(space)}
    elif default.default is FlattenExtractor and isinstance(space, spaces.Box):
        extractor, kwargs = StandardizeExtractor, {"compress": True}
    else:
        return dict(policy_kwargs)
    kwargs |= policy_kwargs.get("features_extractor_kwargs") or {}
    return {**policy_kwargs, "features_extractor_class": extractor, "features_extractor_kwargs": kwargs}


def has_standardizer(network: nn.Module) -> bool:
    """Whether ``fit_standardizers`` has anything to fit."""
    return any(isinstance(module, StandardizeExtractor) for module in network.modules())


def _inputs(network: nn.Module, obs: Observations) -> Iterator[tuple[StandardizeExtractor, np.ndarray]]:
    """Each standardising extractor inside ``network``, with its part of ``obs`` as it would get it."""
    scales_images = all(module.normalize_images for module in network.modules() if isinstance(module, BasePolicy))
    for name, extractor in network.named_modules():
        if isinstance(extractor, StandardizeExtractor):
            key = name.rpartition(".")[2]
            if isinstance(obs, dict):
                part = obs[key] if key in obs else _with_offset(map_observations(np.float32, obs))[key]  # type: ignore[arg-type]
            else:
                part = obs / 255 if scales_images and is_image_space(extractor._observation_space) else obs
            yield extractor, part


def fit_standardizers(network: nn.Module, demos: EpisodeStore, view: EnvView, seen: Observations | None = None) -> None:
    """
    Fit every standardising extractor inside ``network``, target networks included, before it is trained.

    :param seen: Observations from the env, in stored form, for which the scales must do as well
    """
    if not has_standardizer(network):
        return
    limit = min(MAX_ROWS, MAX_VALUES // get_flattened_obs_dim(view.env.observation_space) + 2)
    rows = np.arange(len(demos)) if len(demos) <= limit else np.random.default_rng(0).integers(len(demos), size=limit)
    for extractor, part in _inputs(network, view.normalize_obs(demos.obs(rows))):
        extractor.fit(part)
    if seen is not None:
        for extractor, part in _inputs(network, view.normalize_obs(seen)):
            extractor.widen(part)
