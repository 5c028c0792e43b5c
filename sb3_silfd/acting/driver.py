"""Lets a policy that lives behind VecEnv wrappers act in one raw environment."""

from __future__ import annotations

import inspect
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common import vec_env
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env.stacked_observations import StackedObservations

from sb3_silfd.acting.reward_feed import Feedback, VecRewardFeed, attach_feedback
from sb3_silfd.utils.observations import map_observations, take_rows

# Wrappers that change neither observations nor actions.
BYSTANDERS = (vec_env.VecMonitor, vec_env.VecCheckNan, vec_env.VecVideoRecorder, VecRewardFeed)


class Actor:
    """
    Shows a policy each raw observation as its VecEnv wrappers would, without updating their statistics.

    :param env: A gymnasium env, in which case the wrappers are those of the model's own env, or a VecEnv
    :param policy: An SB3 model, or a function from observation to action
    :param deterministic: Passed to a model's ``predict``
    """

    def __init__(self, env: Any, policy: Any, deterministic: bool) -> None:
        self.env = env if isinstance(env, gym.Env) else _FirstEnv(env.unwrapped)
        self._policy, self._deterministic = policy, deterministic
        self._state = None
        self._takes_masks = hasattr(policy, "predict") and "action_masks" in inspect.signature(policy.predict).parameters
        self._wrappers = _wrappers(env) or _wrappers(getattr(policy, "env", None))
        _check_model(policy, self.env, self._wrappers)
        self._stacks = {
            wrapper: _new_stack(wrapper) for wrapper in self._wrappers if isinstance(wrapper, vec_env.VecFrameStack)
        }

    def act(self, observation: Any, mask: np.ndarray | None, reward: Any) -> Any:
        """
        The policy's action for a raw observation.

        :param reward: That of the step before, or None at an episode's start
        """
        starts = np.array([reward is None])
        batch = self._wrap(observation, reward is None)
        if not hasattr(self._policy, "predict"):
            return self._policy(take_rows(batch, 0))
        actions, self._state = self._policy.predict(
            attach_feedback(batch, Feedback(np.array([reward or 0.0]), starts)),
            state=None if reward is None else self._state,
            episode_start=starts,
            deterministic=self._deterministic,
            **({"action_masks": mask} if self._takes_masks else {}),
        )
        return actions[0]

    def _wrap(self, observation: Any, episode_start: bool) -> Any:
        batch: Any = map_observations(lambda value: np.asarray(value)[None], observation)
        for wrapper in self._wrappers:
            if isinstance(wrapper, vec_env.VecNormalize):
                batch = wrapper.normalize_obs(batch)
            elif isinstance(wrapper, vec_env.VecTransposeImage):
                batch = wrapper.transpose_observations(batch)
            elif episode_start:
                batch = self._stacks[wrapper].reset(batch)
            else:
                batch, _ = self._stacks[wrapper].update(batch, np.array([False]), [{}])
        return batch


class _FirstEnv(gym.Env):
    """The first env of a VecEnv, stepped on its own."""

    def __init__(self, envs: vec_env.VecEnv) -> None:
        self._envs = envs
        self.observation_space, self.action_space = envs.observation_space, envs.action_space
        if envs.has_attr("action_masks"):
            self.action_masks = lambda: envs.env_method("action_masks", indices=0)[0]

    def reset(self, **kwargs: Any) -> Any:
        return self._envs.env_method("reset", indices=0, **kwargs)[0]

    def step(self, action: Any) -> Any:
        return self._envs.env_method("step", action, indices=0)[0]


def _was_normalized(model: Any) -> bool:
    """An archive does not say whether VecNormalize was used, but it holds the last observation before and after it."""
    original = getattr(model, "_last_original_obs", None)
    if original is None or not isinstance(model, OffPolicyAlgorithm):
        return original is not None
    # These fill in both in any case, so only a value outside the space gives it away.
    space = model.observation_space
    return model._last_obs is not None and take_rows(original, 0) in space and take_rows(model._last_obs, 0) not in space


def _check_model(model: Any, env: gym.Env, wrappers: list[Any]) -> None:
    if getattr(model, "action_space", env.action_space) != env.action_space:
        raise ValueError(f"policy: expected one that acts in {env.action_space}, got one for {model.action_space}")
    if _was_normalized(model) and not any(isinstance(wrapper, vec_env.VecNormalize) for wrapper in wrappers):
        raise ValueError(
            "The model was trained under VecNormalize, and would misread raw observations. "
            "Pass VecNormalize.load(path, vec_env) as the env (--vecnormalize on the command line)."
        )


def _wrappers(env: Any) -> list[Any]:
    """The wrappers that change observations, innermost first."""
    found = []
    while isinstance(env, vec_env.VecEnvWrapper):
        if isinstance(env, vec_env.VecNormalize | vec_env.VecFrameStack | vec_env.VecTransposeImage):
            found.append(env)
        elif not isinstance(env, BYSTANDERS):
            raise ValueError(
                f"Cannot record through {type(env).__name__}, whose effect on observations is unknown. "
                "Pass a gymnasium env, and as the policy a function from its observations to actions."
            )
        env = env.venv
    return found[::-1]


def _new_stack(wrapper: vec_env.VecFrameStack) -> StackedObservations:
    def order(stack: StackedObservations) -> Any:
        if isinstance(stack.observation_space, gym.spaces.Dict):
            return {key: order(part) for key, part in stack.sub_stacked_observations.items()}
        return "first" if stack.channels_first else "last"

    stack = wrapper.stacked_obs
    return StackedObservations(1, stack.n_stack, stack.observation_space, order(stack))
