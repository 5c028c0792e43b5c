"""Steps per second of SILfD and of its peers, with the same hyperparameters."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.baselines import FastPPO
from benchmarks.speed_timing import Figure, Stopwatch
from demos.scripted import CONTROLLERS, scripted_demos
from sb3_silfd import Demonstrations, SILfD
from sb3_silfd.envs import load_demos

#: Default SILfD pays once for its warm start, so it runs this many times as long as the others, whose speed is steady
LONG = 8


class ReachEnv(gym.Env):
    """Move a red square onto a green one in an 84x84 image. It costs almost nothing, so the learner's cost shows."""

    observation_space = spaces.Box(0, 255, (84, 84, 3), np.uint8)
    action_space = spaces.Discrete(4)
    MOVES = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])
    CELLS, PIXELS, MAX_STEPS = 12, 7, 50

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.agent, self.goal = self.np_random.integers(self.CELLS, size=(2, 2))
        self.steps = 0
        return self._image(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.agent = (self.agent + self.MOVES[action]).clip(0, self.CELLS - 1)
        self.steps += 1
        arrived = bool((self.agent == self.goal).all())
        return self._image(), float(arrived), arrived, self.steps == self.MAX_STEPS, {}

    def best_action(self) -> int:
        return int(np.abs(self.agent + self.MOVES - self.goal).sum(axis=1).argmin())

    def _image(self) -> np.ndarray:
        image = np.zeros((84, 84, 3), np.uint8)
        for channel, (row, column) in enumerate(self.PIXELS * np.array([self.agent, self.goal])):
            image[row : row + self.PIXELS, column : column + self.PIXELS, channel] = 255
        return image


def _demos(env_id: Any) -> Demonstrations:
    if env_id is ReachEnv:
        env = ReachEnv()
        return Demonstrations.record(env, lambda obs: env.best_action(), n_episodes=20, seed=0)
    return scripted_demos(env_id, 10, noise=0.1) if env_id in CONTROLLERS else load_demos(env_id)


class _Start(BaseCallback):
    """Notes the time at which a run has done its first ``steps`` steps, and their updates."""

    def __init__(self, watch: Stopwatch, steps: int):
        super().__init__()
        self.watch, self.steps = watch, steps
        self.mark: tuple[int, float] | None = None

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        if self.mark is None and self.num_timesteps >= self.steps:
            self.mark = self.num_timesteps, self.watch.now()


def _learn(
    watch: Stopwatch, algorithm: Callable, policy: str, env_id: Any, n_envs: int, steps: int, seed: int, **kwargs: Any
) -> float:
    """Steps per second, building the model included."""
    env = make_vec_env(env_id, n_envs)
    start = watch.now()
    model = algorithm(policy, env, seed=seed, device="cpu", **kwargs).learn(steps)
    return model.num_timesteps / (watch.now() - start)


def _learn_long(
    watch: Stopwatch, algorithm: Callable, policy: str, env_id: Any, n_envs: int, steps: int, seed: int, **kwargs: Any
) -> tuple[float, float]:
    """As ``_learn``, in a run ``LONG`` times as long: over all of it, and over the first ``steps``."""
    env, first = make_vec_env(env_id, n_envs), _Start(watch, steps)
    start = watch.now()
    model = algorithm(policy, env, seed=seed, device="cpu", **kwargs).learn(LONG * steps, first)
    assert first.mark is not None
    return model.num_timesteps / (watch.now() - start), first.mark[0] / (first.mark[1] - start)


def _learn_sbx(watch: Stopwatch, env_id: str, n_envs: int, steps: int, seed: int, **kwargs: Any) -> float:
    """Steps per second after two iterations in which JAX compiles."""
    import sbx

    model = sbx.PPO("MlpPolicy", make_vec_env(env_id, n_envs), seed=seed, **kwargs)
    model.learn(2 * model.n_steps * n_envs)
    start = watch.now()
    model.learn(steps)
    return model.num_timesteps / (watch.now() - start)


def silfd(
    watch: Stopwatch,
    env_id: Any,
    n_envs: int,
    steps: int,
    targets: dict[str, float],
    base: type = PPO,
    policy: str = "MlpPolicy",
    **kwargs: Any,
) -> list[Figure]:
    """
    SILfD, by default and as published, against each peer.

    :param targets: The least ratio wanted by default, for ``"SB3"`` and perhaps ``"SBX"``
    :param kwargs: Hyperparameters for all
    """
    ours = partial(SILfD, demos=_demos(env_id), base=base)
    # One short run compiles the kernels and finishes torch's imports
    tiny = {"n_steps": 32} | ({"batch_size": 32, "n_epochs": 1} if base is PPO else {})
    warm_up = partial(ours, sil_kwargs={"batch_size": 32, "warm_start_steps": 2, "fade": False}, **tiny)
    _learn(watch, warm_up, policy, env_id, 1, 1100 if policy == "MlpPolicy" else 128, seed=0)

    task = (env_id, n_envs, int(steps * watch.scale))
    contestants = {
        "default": partial(_learn_long, watch, ours, policy, *task, **kwargs),
        "paper": partial(_learn, watch, ours, policy, *task, preset="paper", **kwargs),
        "SB3": partial(_learn, watch, base, policy, *task, **kwargs),
    }
    if "SBX" in targets:
        contestants["SBX"] = partial(_learn_sbx, watch, *task, **kwargs)
    rates = watch.in_turn(contestants)
    rates["default"], rates["default, start of the run"] = zip(*rates["default"], strict=True)
    return [
        Figure.ratio(f"{preset}, steps/s", rates[preset], f"{peer} {base.__name__}", rates[peer], least=least)
        for peer, target in targets.items()
        for preset, least in (("default", target), ("default, start of the run", None), ("paper", None))
    ]


def fast_path(watch: Stopwatch, width: int, steps: int) -> list[Figure]:
    """PPO with two hidden layers of ``width``, with and without the fast path."""
    FastPPO("MlpPolicy", "Pendulum-v1", n_steps=64, policy_kwargs={"net_arch": [64]}).learn(64)
    task = ("MlpPolicy", "Pendulum-v1", 4, int(steps * watch.scale))
    kwargs = {"n_steps": 128, "policy_kwargs": {"net_arch": [width, width]}}
    rates = watch.in_turn({cls.__name__: partial(_learn, watch, cls, *task, **kwargs) for cls in (FastPPO, PPO)})
    return [Figure.ratio("steps/s", rates["FastPPO"], "SB3 PPO", rates["PPO"], least=1)]
