"""Carries rewards to a model that needs them through SB3's ``predict``, which passes observations only."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn


class Feedback(NamedTuple):
    """What led to a batch of observations: the last step's raw rewards, and which rows begin an episode."""

    rewards: np.ndarray
    episode_starts: np.ndarray


class _FedArray(np.ndarray):
    # Copies, slices and arithmetic results fall back on this, so feedback never outlives the batch it describes
    feedback: Feedback | None = None


class _FedDict(dict):
    feedback: Feedback | None = None


def attach_feedback(observations: Any, feedback: Feedback) -> Any:
    """Return the same batch of observations, carrying ``feedback`` for :func:`read_feedback`."""
    fed = _FedDict(observations) if isinstance(observations, dict) else observations.view(_FedArray)
    fed.feedback = feedback
    return fed


def read_feedback(observations: Any) -> Feedback | None:
    """Return the feedback that a batch of observations carries, if any."""
    return getattr(observations, "feedback", None)


class VecRewardFeed(VecEnvWrapper):
    """
    Attach each step's rewards to its observations, where ``DecisionTransformer.predict`` finds them.

    Spaces and values are unchanged, so other models are unaffected. It must be outside any wrapper that changes
    observations. The attached rewards are those before ``VecNormalize``.

    :param venv: The environment, vectorised or not
    """

    def __init__(self, venv: VecEnv | gym.Env):
        super().__init__(venv if isinstance(venv, VecEnv) else DummyVecEnv([lambda: venv]))

    def reset(self) -> VecEnvObs:
        return attach_feedback(self.venv.reset(), Feedback(np.zeros(self.num_envs), np.ones(self.num_envs, dtype=bool)))

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        vec_normalize = unwrap_vec_normalize(self.venv)
        raw_rewards = rewards.copy() if vec_normalize is None else vec_normalize.get_original_reward()
        return attach_feedback(observations, Feedback(raw_rewards, dones.copy())), rewards, dones, infos
