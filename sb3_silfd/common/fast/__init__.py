"""Compiled stand-ins for SB3's networks and updates on the CPU."""

from sb3_silfd.common.fast.algorithm import FastOnPolicy
from sb3_silfd.common.fast.policy import FastActorCriticPolicy, FastMaskablePolicy, fast_policy_class, fused_updates
from sb3_silfd.common.fast.trainer import Batch, PolicyTrainer, policy_trainer
from sb3_silfd.common.fast.vec_env import FastDummyVecEnv

__all__ = [
    "Batch",
    "FastActorCriticPolicy",
    "FastDummyVecEnv",
    "FastMaskablePolicy",
    "FastOnPolicy",
    "PolicyTrainer",
    "fast_policy_class",
    "fused_updates",
    "policy_trainer",
]
