"""Which layer of a vector env demonstrations belong to."""

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import (
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
    unwrap_vec_normalize,
)

Stage = VecNormalize | VecFrameStack | VecTransposeImage


def wrappers_of(env: object) -> list[VecEnvWrapper]:
    """The vector wrappers of ``env``, innermost first."""
    return [*wrappers_of(env.venv), env] if isinstance(env, VecEnvWrapper) else []


def stages(env: VecEnv) -> list[Stage]:
    """The wrappers that demonstrations go through, innermost first. Any other that changes the space ends the search."""
    found: list[Stage] = []
    for wrapper in wrappers_of(env):
        if isinstance(wrapper, Stage):
            found.append(wrapper)
        elif wrapper.observation_space != wrapper.venv.observation_space:
            found.clear()
    return found


def base_env(env: VecEnv) -> VecEnv:
    """The layer whose observations demonstrations hold: beneath normalisation, frame stacking and transposition."""
    found = stages(env)
    return found[0].venv if found else env


def raw_observation_space(env: VecEnv) -> spaces.Space:
    """The space of ``base_env(env)``, as it was before ``VecNormalize`` overwrote that of any image in a Dict."""
    space, normalizer = base_env(env).observation_space, unwrap_vec_normalize(env)
    if normalizer is None or not normalizer.norm_obs or not isinstance(space, spaces.Dict):
        return space
    parts = dict(space.spaces)
    for key in normalizer.norm_obs_keys or ():
        shape = parts[key].shape or ()
        if len(shape) == 3 and parts[key] == spaces.Box(-normalizer.clip_obs, normalizer.clip_obs, shape):
            parts[key] = spaces.Box(-np.inf, np.inf, shape)
    return spaces.Dict(parts)
