"""Refusing a vector wrapper that changes what the agent learns from, since demonstrations cannot go through it."""

from copy import deepcopy
from functools import partial
from inspect import getattr_static
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_silfd.acting.env_view import unknown_wrappers
from sb3_silfd.utils.observations import named_arrays

_WATCHED = ("reset", "step_async", "step_wait")


def watch_wrappers(env: VecEnv, rewards: bool) -> None:
    """
    Make each unknown wrapper of ``env`` raise, once, when it is seen to change observations or actions.

    One that changes their shapes is left to do so: demonstrations are checked against its spaces.
    So is one whose ``applied_to_demos`` is true: its owner has changed the demonstrations alike.

    :param rewards: Whether a change of rewards matters too
    """
    for wrapper in unknown_wrappers(env):
        if getattr_static(wrapper, "applied_to_demos", False):
            continue
        watch = _Watch(wrapper, rewards)
        for method in _WATCHED:
            setattr(wrapper, method, partial(watch.call, method))


class _Watch(VecEnvWrapper):
    """Stands beneath a wrapper during each of its calls, to compare what passes there with what passes above."""

    def __init__(self, wrapper: VecEnvWrapper, rewards: bool):
        super().__init__(wrapper.venv)
        self._wrapper, self._compares_rewards = wrapper, rewards
        self._above: dict[str, Any] = {}
        self._beneath: dict[str, Any] = {}

    def call(self, method: str, *args: Any) -> Any:
        wrapper = self._wrapper
        if method == "step_async":
            self._above["actions"] = np.array(args[0])
        self.venv, wrapper.venv = wrapper.venv, self
        try:
            result = getattr(type(wrapper), method)(wrapper, *args)
        finally:
            wrapper.venv = self.venv
        if method == "reset":
            self._compare({"observations": result})
        elif method == "step_wait":
            self._compare({**self._above, "observations": result[0], "rewards": result[1]})
        return result

    def _compare(self, above: dict[str, Any]) -> None:
        for name, values in above.items():
            if name in self._beneath and (name != "rewards" or self._compares_rewards):
                if _differ(values, self._beneath.pop(name)):
                    # The env may yet serve a model without demonstrations.
                    for method in _WATCHED:
                        delattr(self._wrapper, method)
                    raise ValueError(
                        f"{type(self._wrapper).__name__} changes the env's {name}, and demonstrations cannot be passed "
                        "through it. Make the change in a gymnasium wrapper around each env instead, or change the "
                        "demonstrations alike and set `applied_to_demos = True` on the wrapper."
                    )

    def reset(self) -> VecEnvObs:
        obs = self.venv.reset()
        self._beneath["observations"] = deepcopy(obs)
        return obs

    def step_async(self, actions: np.ndarray) -> None:
        self._beneath["actions"] = np.array(actions)
        self.venv.step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        result = self.venv.step_wait()
        self._beneath.update(observations=deepcopy(result[0]), rewards=np.array(result[1]))
        return result


def _differ(first: Any, second: Any) -> bool:
    """Whether values of the same shapes differ by more than a cast to float32 would make them."""
    above, beneath = named_arrays(first), named_arrays(second)
    return any(
        np.shape(part) == np.shape(beneath[name])
        and not np.array_equal(part, beneath[name])
        and not np.allclose(part, beneath[name], rtol=1e-6, atol=0, equal_nan=True)
        for name, part in above.items()
        if name in beneath
    )
