"""``DummyVecEnv`` without the cost of ``deepcopy`` on values that cannot change."""

from copy import deepcopy
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn
from stable_baselines3.common.vec_env.util import dict_to_obs

_IMMUTABLE = frozenset({bool, int, float, str, type(None), np.bool_, np.int32, np.int64, np.float32, np.float64})


def _copy_info(info: dict[str, Any]) -> dict[str, Any]:
    if type(info) is dict and _IMMUTABLE.issuperset(map(type, info.values())):
        return info.copy()
    return deepcopy(info)


class FastDummyVecEnv(DummyVecEnv):
    """``DummyVecEnv`` with the same results. Pass it to ``make_vec_env`` as ``vec_env_cls``."""

    buf_obs: Any

    def step_wait(self) -> VecEnvStepReturn:
        infos, rewards, dones = self.buf_infos, self.buf_rews, self.buf_dones
        plain_obs = self.buf_obs.get(None)
        for index, env in enumerate(self.envs):
            obs, rewards[index], terminated, truncated, info = env.step(self.actions[index])  # type: ignore[assignment]
            dones[index] = done = terminated or truncated
            info["TimeLimit.truncated"] = truncated and not terminated
            infos[index] = info
            if done:
                info["terminal_observation"] = obs
                obs, self.reset_infos[index] = env.reset()
            if plain_obs is None:
                self._save_obs(index, obs)
            else:
                plain_obs[index] = obs
        return self._obs_from_buf(), rewards.copy(), dones.copy(), list(map(_copy_info, infos))

    def _obs_from_buf(self) -> VecEnvObs:
        if None in self.buf_obs:
            return self.buf_obs[None].copy()
        return dict_to_obs(self.observation_space, type(self.buf_obs)((key, obs.copy()) for key, obs in self.buf_obs.items()))


class FastEnvWrapping(BaseAlgorithm):
    """Mixin for an algorithm: where SB3 would put an env into a ``DummyVecEnv``, it goes into a ``FastDummyVecEnv``."""

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        if not isinstance(env, VecEnv):
            (wrapped,) = BaseAlgorithm._wrap_env(env, 0, monitor_wrapper).unwrapped.envs  # type: ignore[attr-defined]
            env = FastDummyVecEnv([lambda: wrapped])
        return BaseAlgorithm._wrap_env(env, verbose, monitor_wrapper)
