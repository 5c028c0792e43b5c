"""What demonstrations need to know of an environment."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any

import gymnasium as gym


@dataclass(frozen=True)
class EnvInfo:
    """
    An environment's id, spaces and time limit; None where unknown.

    :param clips_actions: The recorded actions are those from before the env clipped them
    """

    id: str | None = None
    observation_space: gym.Space | None = None
    action_space: gym.Space | None = None
    max_episode_steps: int | None = None
    clips_actions: bool | None = None

    @classmethod
    def of(cls, env: Any) -> EnvInfo:
        """Describe an env id, a gymnasium env, or a VecEnv as it is beneath normalisation, stacking and transposition."""
        with opened(env) as env:
            if not isinstance(env, gym.Env):
                return _inspect_vec_env(env)
            limit = _time_limit(env) or getattr(env.spec, "max_episode_steps", None)
            return cls(getattr(env.spec, "id", None), env.observation_space, env.action_space, limit)

    def shared_with(self, other: EnvInfo) -> EnvInfo:
        """Everything that either side knows and the other does not contradict."""
        if are_different_tasks(self.id, other.id):
            raise ValueError(f"Cannot join demonstrations of different envs: {self.id} and {other.id}")
        pairs = [(getattr(self, field.name), getattr(other, field.name)) for field in fields(self)]
        return EnvInfo(*(b if a is None else a if b is None or a == b else None for a, b in pairs))


@contextmanager
def opened(env: Any, **kwargs: Any) -> Iterator[Any]:
    """Give ``env`` itself or, for an id, a new env that is closed afterwards."""
    if not isinstance(env, str):
        yield env
        return
    try:
        made = gym.make(env, **kwargs)
    except gym.error.Error as error:
        raise ValueError(f"Cannot make the env {env!r}: {error}") from error
    try:
        yield made
    finally:
        made.close()


def are_different_tasks(first_id: str | None, second_id: str | None) -> bool:
    """
    Whether two env ids clearly name different tasks.

    Versions, variants whose name contains the other's (``Pong``, ``PongNoFrameskip``) and two ids for one constructor call
    count as one task. An id that is not registered here says nothing.
    """
    if first_id not in gym.registry or second_id not in gym.registry:
        return False
    specs = [gym.registry[env_id] for env_id in (first_id, second_id)]
    if len({repr((spec.entry_point, spec.kwargs)) for spec in specs}) == 1:
        return False
    first, second = (re.sub(r"^.*[/:]|-v\d+$|[-_]", "", spec.id.lower()) for spec in specs)
    return first not in second and second not in first


def gym_wrappers(env: object) -> list[gym.Wrapper]:
    """The wrappers of a gymnasium env, or of a ``DummyVecEnv``'s first env, outermost first."""
    if not isinstance(env, gym.Env):
        env = vars(getattr(env, "unwrapped", gym.Env)).get("envs", [None])[0]
    return [env, *gym_wrappers(env.env)] if isinstance(env, gym.Wrapper) else []


def _time_limit(env: gym.Env) -> int | None:
    # The attribute, not the class: rl_zoo3 replaces gymnasium's TimeLimit with its own.
    return min(filter(None, (vars(wrapper).get("_max_episode_steps") for wrapper in gym_wrappers(env))), default=None)


def _inspect_vec_env(env: Any) -> EnvInfo:
    # These import torch, which reading a file does not need.
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

    from sb3_silfd.data.vec_layers import base_env, raw_observation_space

    if not isinstance(env, VecEnv):
        raise ValueError(f"env: expected an env id, a gymnasium env or a VecEnv, got {type(env).__name__}")
    space, base = raw_observation_space(env), base_env(env)
    if isinstance(base.unwrapped, DummyVecEnv):
        return replace(EnvInfo.of(base.unwrapped.envs[0]), observation_space=space, action_space=env.action_space)
    limit = base.get_attr("_max_episode_steps", 0)[0] if base.has_attr("_max_episode_steps") else None
    if isinstance(base.unwrapped, SubprocVecEnv):
        # A worker dies of sending its spec if a wrapper was given a lambda. Envs print as <Wrapper<Env<id>>>.
        printed = re.search(r"<([^<> ]+)>+$", base.env_method("__str__", indices=0)[0])
        return EnvInfo(printed and printed[1], space, env.action_space, limit)
    spec = base.get_attr("spec", 0)[0] if base.has_attr("spec") else None
    return EnvInfo(getattr(spec, "id", None), space, env.action_space, limit or getattr(spec, "max_episode_steps", None))
