"""What the expert trainers share: exporting a torch network, and scoring it."""

from collections.abc import Callable, Iterable

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from sb3_silfd.envs.experts import Expert


def to_expert(modules: Iterable[nn.Module], env: VecNormalize) -> Expert:
    """
    Copy a tanh network into an expert that takes raw observations.

    :param modules: The network's layers, in order
    :param env: The env it was trained on, whose observation statistics are folded into the first layer
    """
    layers = [module for module in modules if isinstance(module, nn.Linear)]
    weights = [layer.weight.detach().numpy().T for layer in layers]
    biases = [layer.bias.detach().numpy() for layer in layers]
    assert not isinstance(env.obs_rms, dict) and isinstance(env.action_space, gym.spaces.Box)
    weights[0] = weights[0] / np.sqrt(env.obs_rms.var + env.epsilon)[:, None]
    biases[0] = biases[0] - env.obs_rms.mean @ weights[0]
    return Expert(
        tuple(weight.astype(np.float32) for weight in weights),
        tuple(bias.astype(np.float32) for bias in biases),
        env.action_space.low,
        env.action_space.high,
    )


def episode_return(env: gym.Env, policy: Callable[[np.ndarray], np.ndarray], seed: int) -> float:
    """Play one episode and sum its rewards."""
    observation, _ = env.reset(seed=seed)
    total, done = 0.0, False
    while not done:
        observation, reward, terminated, truncated, _ = env.step(policy(observation))
        total += float(reward)
        done = terminated or truncated
    return total
