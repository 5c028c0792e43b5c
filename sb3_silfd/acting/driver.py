"""Asking any kind of policy for actions."""

import os
from collections.abc import Callable, Sequence
from copy import deepcopy
from math import prod
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize

from sb3_silfd.acting.archives import load_model, was_normalized
from sb3_silfd.acting.env_view import stacker_of, unknown_wrappers
from sb3_silfd.data.vec_layers import Stage, raw_observation_space, stages
from sb3_silfd.utils.observations import Observations, map_keyed, map_observations, take_rows
from sb3_silfd.utils.signatures import signature


class Predictor(Protocol):
    """Has SB3's ``predict``. It is also given ``action_masks`` and ``rewards`` if it has arguments of those names."""

    def predict(self, observation: Any, state: Any, episode_start: Any, deterministic: bool) -> tuple[Any, Any]: ...


#: A model, a policy, or a function from one observation to one action
Policy = Predictor | Callable[[Any], Any]
#: The same, or a saved model's path
PolicySource = Policy | str | os.PathLike[str]


def open_policy(source: PolicySource, device: th.device | str = "auto", name: str = "policy") -> Policy:
    """
    Load a path, take the policy out of a trainer of ``imitation``, and pass on anything else that can act.

    :param name: What errors call it
    """
    if isinstance(source, str | os.PathLike):
        return load_model(source, device)
    policy = source if hasattr(source, "predict") else getattr(source, "policy", source)
    if not callable(getattr(policy, "predict", policy)):
        raise ValueError(
            f"{name}: expected an SB3 model or anything else with `predict`, a saved model's path, "
            f"or a function from observation to action, got {source!r}"
        )
    return policy


def own_wrappers(policy: Policy, env: gym.Env | VecEnv | None = None) -> list[Stage]:
    """
    What the env that a model still has does to its observations.

    :param env: Where it is to act. The model's other wrappers cannot be imitated, so this env must have them too.
    """
    own_env = getattr(policy, "env", None)
    if not isinstance(own_env, VecEnv):
        return []
    shared = {type(wrapper) for wrapper in unknown_wrappers(env)}
    for wrapper in unknown_wrappers(own_env):
        if type(wrapper) not in shared:
            raise ValueError(f"The model's own env has a {type(wrapper).__name__}, whose effect on observations is unknown")
    return stages(own_env)


class PolicyDriver:
    """
    Asks a policy for the actions of one or several envs, and keeps its memory between steps.

    By default the policy is shown the observations of ``env`` as they are. But if ``env`` neither normalises, stacks nor
    transposes, and a model still has an env that does, the model sees them as it would there.

    :param policy: A model, a policy, a saved model's path, or a function from one observation to one action
    :param env: Where it acts. The driver checks the policy against it, and never steps it.
    :param deterministic: Passed to ``predict``
    :param wrappers: Show the policy raw observations through these (see ``stages``), with their statistics of now
    :param name: What errors call the policy
    """

    def __init__(
        self,
        policy: PolicySource,
        env: gym.Env | VecEnv,
        deterministic: bool = True,
        wrappers: Sequence[Stage] | None = None,
        name: str = "policy",
    ):
        self.policy = open_policy(policy, name=name)
        self.deterministic, self.name, self.action_space = deterministic, name, env.action_space
        env_stages = stages(env) if isinstance(env, VecEnv) else []
        if wrappers is None and not env_stages:
            wrappers = own_wrappers(self.policy, env)
        #: Whether ``act`` wants the observations of ``base_env(env)`` in place of those of ``env``
        self.takes_raw = wrappers is not None and bool(env_stages)
        # A copy of VecNormalize leaves its env behind.
        self._wrappers = [deepcopy(stage) if isinstance(stage, VecNormalize) else stage for stage in wrappers or ()]
        self._predict = getattr(self.policy, "predict", None)
        self._extras = {"action_masks", "rewards"}.intersection(signature(self._predict).parameters if self._predict else ())
        self._redraws_noise = not deterministic and getattr(self.policy, "use_sde", False)
        self._keeps_to_space = isinstance(self.policy, BaseAlgorithm | BasePolicy)
        self._state: Any = None
        self._stacks: dict[tuple[int, str | None], np.ndarray] = {}

        if wrappers is None:
            self._check(env.observation_space, env_stages)
        else:
            raw_space = raw_observation_space(env) if isinstance(env, VecEnv) else env.observation_space
            if wrappers and _layout(expected := wrappers[0].venv.observation_space) != _layout(raw_space):
                raise ValueError(f"{name}, observation_space: the env has {raw_space}, and the policy's own had {expected}")
            self._check(wrappers[-1].observation_space if wrappers else raw_space, wrappers)

    def _check(self, shown: spaces.Space, wrappers: Sequence[Stage]) -> None:
        if (own := getattr(self.policy, "action_space", self.action_space)) != self.action_space:
            raise ValueError(f"{self.name}, action_space: expected one that acts in {self.action_space}, got one for {own}")
        if _layout(own := getattr(self.policy, "observation_space", shown)) != _layout(shown):
            raise ValueError(f"{self.name}, observation_space: expected one that observes {shown}, got one for {own}")
        if not isinstance(self.policy, BaseAlgorithm):
            return
        normalizers = [wrapper for wrapper in wrappers if isinstance(wrapper, VecNormalize)]
        normalized = was_normalized(self.policy)
        if normalized is False and any(normalizer.norm_obs for normalizer in normalizers):
            raise ValueError(
                f"{self.name}: the model was trained on raw observations, and would misread those of VecNormalize"
            )
        if normalized and not normalizers:
            raise ValueError(
                f"{self.name}: the model was trained under VecNormalize, and would misread raw observations. Load it with "
                "env=VecNormalize.load(path, vec_env) and pass the model (--vecnormalize on the command line)."
            )

    def act(
        self,
        obs: Observations,
        *,
        episode_starts: np.ndarray,
        rewards: np.ndarray | None = None,
        masks: np.ndarray | None = None,
    ) -> np.ndarray:
        """
        One action for each env, in the action space's shape and dtype, and within its bounds.

        :param episode_starts: For each env, whether its observation is the first of an episode
        :param rewards: The raw rewards of the step before
        :param masks: The actions that are allowed now
        """
        obs = self._wrapped(obs, episode_starts)
        if self._predict is None:
            rows = [self.policy(take_rows(obs, row)) for row in range(len(episode_starts))]  # type: ignore[operator]
            return np.concatenate([self._checked(action, 1) for action in rows])
        if self._redraws_noise:
            getattr(self.policy, "policy", self.policy).reset_noise(len(episode_starts))  # type: ignore[union-attr]
        extras = {"action_masks": masks, "rewards": rewards}
        actions, self._state = self._predict(
            obs,
            state=None if episode_starts.all() else self._state,
            episode_start=episode_starts,
            deterministic=self.deterministic,
            **{name: extras[name] for name in self._extras},
        )
        return self._checked(actions, len(episode_starts))

    def act_one(self, obs: Any, *, episode_start: bool, reward: float = 0.0, mask: np.ndarray | None = None) -> Any:
        """The same for a gymnasium env. A function gets the very observation, whatever its space."""
        if self._predict is None and not self._wrappers:
            actions = self._checked(self.policy(obs), 1)  # type: ignore[operator]
        else:
            actions = self.act(
                map_observations(lambda part: np.asarray(part)[None], obs),
                episode_starts=np.array([episode_start]),
                rewards=np.array([reward]),
                masks=None if mask is None else mask[None],
            )
        return int(actions[0]) if isinstance(self.action_space, spaces.Discrete) else actions[0]

    def _wrapped(self, obs: Any, starts: np.ndarray) -> Observations:
        for depth, wrapper in enumerate(self._wrappers):
            if isinstance(wrapper, VecNormalize):
                obs = wrapper.normalize_obs(obs)
            elif isinstance(wrapper, VecFrameStack):
                obs = self._stacked(depth, wrapper, obs, starts)
            else:
                obs = wrapper.transpose_observations(obs)
        return obs

    def _stacked(self, depth: int, stage: VecFrameStack, obs: Observations, starts: np.ndarray) -> Observations:
        def push(key: str | None, frames: np.ndarray) -> np.ndarray:
            stacker = stacker_of(stage, key)
            axis = stacker.stack_dimension
            if starts.all():
                self._stacks[depth, key] = np.zeros_like(frames).repeat(stacker.n_stack, axis)
            older = np.delete(self._stacks[depth, key], slice(frames.shape[axis]), axis)
            older[starts] = 0
            self._stacks[depth, key] = np.concatenate([older, frames], axis)
            return self._stacks[depth, key]

        return map_keyed(push, obs)

    def _checked(self, given: Any, n_envs: int) -> np.ndarray:
        space, actions = self.action_space, np.asarray(given)
        shape = space.shape or ()
        kind = actions.dtype.kind
        if kind not in "biuf" or actions.size != n_envs * prod(shape) or (kind == "f" and not np.isfinite(actions).all()):
            raise ValueError(f"{self.name}: expected a finite action of shape {shape} for {space}, got {given!r}")
        actions = actions.reshape(n_envs, *shape)
        if self._keeps_to_space:
            return actions.astype(space.dtype, copy=False)
        if isinstance(space, spaces.Box):
            return actions.clip(space.low, space.high).astype(space.dtype, copy=False)
        cast = actions.astype(space.dtype, copy=False)
        if (cast != actions).any() or not all(map(space.contains, cast)):
            raise ValueError(f"{self.name}: expected an action in {space}, got {given!r}")
        return cast


def _layout(space: spaces.Space) -> object:
    """What must agree between two observation spaces. ``VecNormalize`` changes bounds, and ``predict`` transposes images."""
    if isinstance(space, spaces.Dict):
        return {key: _layout(part) for key, part in space.items()}
    shape = space.shape or ()
    if len(shape) == 3 and np.argmin(shape) != 0:
        shape = (shape[2], *shape[:2])
    return type(space), shape, np.ravel(getattr(space, "nvec", getattr(space, "n", ()))).tolist()
