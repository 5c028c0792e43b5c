"""Features extractors without parameters, run in NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.preprocessing import is_image_space, preprocess_obs
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from sb3_silfd.common.fast.layers import NoKernel

Transform = Callable[[Any], Any]


def _flatten(inputs: np.ndarray) -> np.ndarray:
    return inputs.reshape(len(inputs), -1)


def _in_numpy(extractor: nn.Module) -> Transform:
    """What ``extractor.forward`` computes."""
    kind = type(extractor)
    if kind in (FlattenExtractor, nn.Flatten):
        return _flatten
    # A subclass from elsewhere may have changed `forward` and inherited `features`
    is_ours = kind.__module__.startswith("sb3_silfd.") and hasattr(kind, "features")
    if not is_ours and kind is not CombinedExtractor:
        raise NoKernel(f"there are no kernels for the features extractor {kind.__name__}")
    parts = {key: _in_numpy(part) for key, part in getattr(extractor, "extractors", {}).items()}
    if is_ours:
        return extractor.features  # type: ignore[return-value]
    return lambda inputs: np.concatenate([part(inputs[key]) for key, part in parts.items()], axis=1)


def _preprocessor(space: spaces.Space, normalize_images: bool) -> Transform:
    """SB3's ``preprocess_obs``, from arrays or tensors to arrays."""
    if isinstance(space, spaces.Dict):
        parts = {key: _preprocessor(part, normalize_images) for key, part in space.items()}
        return lambda obs: {key: part(obs[key]) for key, part in parts.items()}
    if not isinstance(space, spaces.Box | spaces.MultiBinary):
        return lambda obs: preprocess_obs(th.as_tensor(obs), space).numpy()  # type: ignore[union-attr]
    if normalize_images and is_image_space(space):
        return lambda obs: _as_floats(obs) / np.float32(255)
    return _as_floats


def _as_floats(obs: np.ndarray | th.Tensor) -> np.ndarray:
    return np.asarray(obs.numpy() if isinstance(obs, th.Tensor) else obs, np.float32)


class Features:
    """What the features extractor of ``model`` gives for a batch of observations, as arrays or tensors."""

    def __init__(self, model: BaseModel):
        assert model.features_extractor is not None
        self._extract = _in_numpy(model.features_extractor)
        self._preprocess = _preprocessor(model.observation_space, model.normalize_images)
        self.n_features = model.features_extractor.features_dim

    def __call__(self, obs: Any) -> np.ndarray:
        features = self._extract(self._preprocess(obs))
        if features.shape[1:] != (self.n_features,):
            raise ValueError(f"Expected a batch of observations with {self.n_features} features, got shape {features.shape}")
        return np.ascontiguousarray(features, np.float32) if features.flags.writeable else features.copy()
