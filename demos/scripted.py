"""Scripted demonstrations of mixed quality for gymnasium's classic control tasks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_silfd import Demonstrations


def balance_pole(obs: np.ndarray) -> int:
    """CartPole: push towards where the pole is falling."""
    return int(obs @ (0.05, 0.2, 3.0, 1.0) > 0)


def push_along_velocity(obs: np.ndarray) -> int:
    """MountainCar: pump energy in."""
    return 2 if obs[1] >= 0 else 0


def throttle_along_velocity(obs: np.ndarray) -> np.ndarray:
    """MountainCarContinuous: pump energy in, at full throttle."""
    return np.array([1.0 if obs[1] >= 0 else -1.0], np.float32)


def swing_up(obs: np.ndarray) -> np.ndarray:
    """Pendulum: pump energy in until near the top, then balance."""
    cos, sin, speed = obs
    missing_energy = 15 * (1 - cos) - speed**2 / 2
    torque = -10 * np.arctan2(sin, cos) - 2 * speed if cos > 0.85 else np.copysign(0.5, speed) * missing_energy
    return np.clip([torque], -2, 2).astype(np.float32)


CONTROLLERS: dict[str, Callable[[np.ndarray], Any]] = {
    "CartPole-v1": balance_pole,
    "MountainCar-v0": push_along_velocity,
    "MountainCarContinuous-v0": throttle_along_velocity,
    "Pendulum-v1": swing_up,
}


def scripted_demos(env_id: str, n_episodes: int, noise: float = 0.0, seed: int = 0) -> Demonstrations:
    """
    Record one of the ``CONTROLLERS``.

    :param noise: The share of actions drawn uniformly instead; 1 gives random episodes
    """
    env = gym.make(env_id)
    env.action_space.seed(seed)
    rng = np.random.default_rng(seed)

    def act(obs: np.ndarray) -> Any:
        return env.action_space.sample() if rng.random() < noise else CONTROLLERS[env_id](obs)

    return Demonstrations.record(env, act, n_episodes=n_episodes, seed=seed)


def mixed_demos(env_id: str, n_good: int, noise: float, n_random: int, seed: int = 0) -> Demonstrations:
    """Episodes of a noisy controller, then random ones."""
    return scripted_demos(env_id, n_good, noise, seed) + scripted_demos(env_id, n_random, 1.0, seed + 1000)


def without_velocity(env_id: str, n_good: int, noise: float, n_random: int, seed: int = 0) -> Demonstrations:
    """``mixed_demos`` as the zoo's ``MaskVelocityWrapper`` shows them. The controller saw the velocity."""
    from rl_zoo3.wrappers import MaskVelocityWrapper

    mask, demos = MaskVelocityWrapper(gym.make(env_id)).mask, mixed_demos(env_id, n_good, noise, n_random, seed)
    return demos.with_episodes([replace(episode, observations=episode.observations * mask) for episode in demos])
