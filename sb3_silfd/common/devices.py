"""What ``device="auto"`` stands for."""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor

from sb3_silfd.common.standardize import StandardizeDictExtractor, StandardizeExtractor
from sb3_silfd.utils.signatures import signature


def has_encoder(policy_class: type[BasePolicy], policy_kwargs: dict[str, Any], space: spaces.Space) -> bool:
    """Whether the policy may have a CNN or an extractor of the user's. Without one, the fast path outruns a GPU."""
    default = signature(policy_class).parameters.get("features_extractor_class")
    extractor = policy_kwargs.get("features_extractor_class", default and default.default)
    if extractor in (CombinedExtractor, StandardizeDictExtractor) and isinstance(space, spaces.Dict):
        return any(len(part.shape or ()) == 3 for part in space.values())
    return extractor not in (FlattenExtractor, StandardizeExtractor)
