"""Rolling an imitator out, to find what its behaviour is worth."""

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_silfd.acting.driver import Policy, PolicyDriver, own_wrappers
from sb3_silfd.data.vec_layers import stages


def has_standout(returns: np.ndarray) -> bool:
    """
    Whether the best return beats the others by enough to learn from.

    It must exceed the upper quartile by half the interquartile range, and by 1% of the largest return in size.
    So a few failures among equal episodes do not make a success of the rest, and neither does rounding.
    """
    lower, upper = np.quantile(returns, [0.25, 0.75])
    return bool(returns.max() - upper > max((upper - lower) / 2, 0.01 * np.abs(returns).max()))


def imitator_driver(imitator: Policy, env: VecEnv) -> PolicyDriver:
    """Samples a ready imitator. Unless it has wrappers of its own, it sees ``env`` without ``VecNormalize``."""
    wrappers = own_wrappers(imitator, env) or [stage for stage in stages(env) if not isinstance(stage, VecNormalize)]
    return PolicyDriver(imitator, env, deterministic=False, wrappers=wrappers, name="il_policy")
