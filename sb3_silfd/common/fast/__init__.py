"""A faster ``"MlpPolicy"`` for SB3's on-policy algorithms, with the same results to float tolerance."""

from sb3_silfd.common.fast.algorithm import FastOnPolicy, fast_policy_class
from sb3_silfd.common.fast.policy import FastActorCriticPolicy, FastMaskablePolicy, fused_updates

__all__ = ["FastActorCriticPolicy", "FastMaskablePolicy", "FastOnPolicy", "fast_policy_class", "fused_updates"]
