"""Noisy scripts for the Fetch arm of gymnasium-robotics. It runs on mujoco 3.11, and fails on 4.2."""

import gymnasium as gym
import numpy as np

from sb3_silfd import Demonstrations

OPEN, CLOSE = 1.0, -1.0


def _move(offset: np.ndarray, fingers: float) -> np.ndarray:
    return np.append(np.clip(10 * offset, -1, 1), fingers)


def pick_and_place(obs: dict[str, np.ndarray]) -> np.ndarray:
    """Hover over the block, lower the open gripper, close it, and carry the block to the goal."""
    to_block, opening = obs["observation"][6:9], obs["observation"][9:11].sum()
    if np.linalg.norm(to_block) < 0.025:
        return _move(to_block if opening > 0.06 else obs["desired_goal"] - obs["achieved_goal"], CLOSE)
    is_above = np.linalg.norm(to_block[:2]) < 0.02
    return _move(to_block + np.array([0, 0, 0 if is_above else 0.05]), OPEN)


def push(obs: dict[str, np.ndarray]) -> np.ndarray:
    """Go over the block to its far side from the goal, come down, and push."""
    to_block, to_goal = obs["observation"][6:9], (obs["desired_goal"] - obs["achieved_goal"]) * (1, 1, 0)
    distance = np.linalg.norm(to_goal)
    if distance < 0.03:
        return np.zeros(4)
    heading = to_goal / distance
    ahead = to_block @ heading
    aside = (to_block - ahead * heading) * (1, 1, 0)
    if ahead > 0.025 and np.linalg.norm(aside) < 0.025:
        return _move(to_block - (0.07 if to_block[2] < -0.02 else 0.005) * heading, 0)
    behind = to_block - 0.07 * heading
    must_rise = to_block[2] > -0.04 and ahead < 0.025
    return _move(np.array([0, 0, 0.1]) if must_rise else behind + np.array([0, 0, 0.07 if ahead < 0.04 else 0]), 0)


SCRIPTS = {"FetchPickAndPlace-v4": pick_and_place, "FetchPush-v4": push}


def noisy_demos(env_id: str, n_episodes: int = 25, noise: float = 0.38, seed: int = 0) -> Demonstrations:
    """Record one of the ``SCRIPTS``, with Gaussian noise of this standard deviation on its actions."""
    rng, script = np.random.default_rng(seed), SCRIPTS[env_id.rpartition(":")[2]]
    env = gym.make(f"gymnasium_robotics:{env_id.rpartition(':')[2]}")
    return Demonstrations.record(env, lambda obs: script(obs) + rng.normal(0, noise, 4), n_episodes, seed)
