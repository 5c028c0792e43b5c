"""Many games of the task, stepped in one compiled call."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from sb3_silfd.envs.pommerman.encoding import N_FEATURES
from sb3_silfd.envs.pommerman.env import PommermanEnv
from sb3_silfd.envs.pommerman.state import GAME, N_ACTIONS
from sb3_silfd.envs.pommerman.task import play_all, write_all_masks

# Wrappers that can be left out without changing the task.
_PASSIVE_WRAPPERS = (Monitor, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)


class PommermanVecEnv(DummyVecEnv):
    """
    Plays the same games as a ``DummyVecEnv`` with the same seed, many times faster.

    Wrap it in ``VecMonitor`` to log episode returns.

    :param env_id: ``SILfD/Pommerman-v0`` or ``SILfD/PommermanSmall-v0``
    :param n_envs: Number of games played side by side
    :param env_kwargs: Passed to ``PommermanEnv``
    """

    def __init__(self, env_id: str, n_envs: int = 1, **env_kwargs: Any) -> None:
        if n_envs < 1:
            raise ValueError(f"n_envs must be at least 1, not {n_envs}")
        self._games = np.zeros(n_envs, GAME)
        self._has_started = False
        super().__init__([partial(self._make_env, env_id, env_kwargs, index) for index in range(n_envs)])

    def _make_env(self, env_id: str, env_kwargs: dict[str, Any], index: int) -> PommermanEnv:
        env = gym.make(env_id, **env_kwargs)
        if not _is_plain_pommerman(env):
            raise ValueError(f"Only Pommerman environments without wrappers can be batched, not {env}")
        game_env = env.unwrapped
        assert isinstance(game_env, PommermanEnv)
        game_env.keep_game_in(self._games, index)
        return game_env

    def reset(self) -> Any:
        self._has_started = True
        return super().reset()

    def step_wait(self) -> VecEnvStepReturn:
        if not self._has_started:
            raise gym.error.ResetNeeded("No games are in progress: call reset()")
        actions = np.ravel(self.actions)
        # The engine checks no bounds.
        if len(actions) != self.num_envs or not set(actions.tolist()).issubset(range(N_ACTIONS)):
            raise ValueError(f"Expected {self.num_envs} actions from 0 to {N_ACTIONS - 1}, got {self.actions!r}")
        observations = np.empty((self.num_envs, N_FEATURES), np.float32)
        rewards = np.empty(self.num_envs, np.float32)
        play_all(self._games, actions.astype(np.int64), rewards, observations)

        infos: list[dict[str, Any]] = [{"TimeLimit.truncated": False} for _ in range(self.num_envs)]
        for index in rewards.nonzero()[0].tolist():
            infos[index].update(is_success=bool(rewards[index] > 0), terminal_observation=observations[index].copy())
            observations[index], self.reset_infos[index] = self.envs[index].reset()
        return observations, rewards, rewards != 0, infos

    def env_method(self, method_name: str, *method_args: Any, indices: VecEnvIndices = None, **method_kwargs: Any) -> list:
        # MaskablePPO asks for the masks in this way before every step.
        if method_name == "action_masks" and indices is None and self._has_started:
            masks = np.empty((self.num_envs, N_ACTIONS), np.bool_)
            write_all_masks(self._games, masks)
            return list(masks)
        return super().env_method(method_name, *method_args, indices=indices, **method_kwargs)


def batched(venv: VecEnv) -> VecEnv:
    """
    Swap what ``make_vec_env`` gives for a monitored ``PommermanVecEnv`` with its seeds: a ``vec_env_wrapper`` for the zoo.

    Episodes are logged to the first env's monitor file. What batching would change (other wrappers, a window, subprocesses)
    is returned as it is.

    :param venv: Pommerman environments that have not been reset yet
    """
    if not isinstance(venv, DummyVecEnv) or not all(_is_plain_pommerman(env) for env in venv.envs):
        return venv
    first, spec = venv.envs[0], venv.envs[0].unwrapped.spec
    if spec is None or not isinstance(first, Monitor) or any(env.unwrapped.spec != spec for env in venv.envs):
        return venv
    batch = PommermanVecEnv(spec.id, venv.num_envs, **spec.kwargs)
    batch._seeds = list(venv._seeds)
    venv.close()
    filename = None if first.results_writer is None else first.results_writer.file_handler.name
    return VecMonitor(batch, filename, first.info_keywords)


def _is_plain_pommerman(env: gym.Env) -> bool:
    while isinstance(env, _PASSIVE_WRAPPERS):
        env = env.env
    return type(env) is PommermanEnv
