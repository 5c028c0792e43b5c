"""REINFORCE (Williams, 1992) with a Gaussian policy, stopped early at a set return: teachers for ``DDPGfD``."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.torch_layers import create_mlp
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

from demos.training import episode_return, to_expert
from sb3_silfd.envs.experts import Expert

#: The env and the return at which training stops. Hopper's is 300 because doing nothing already earns over 100.
SETTINGS = [("InvertedPendulum-v5", 100), ("InvertedPendulum-v5", 300), ("Hopper-v5", 300), ("HalfCheetah-v5", 100)]
SEEDS = (0, 1, 2)
N_ENVS = 16
ROLLOUT_STEPS = 150
GAMMA = 0.97
LEARNING_RATE = 3e-3
MAX_UPDATES = 1000


def advantages(rewards: np.ndarray, dones: np.ndarray, gamma: float) -> np.ndarray:
    """
    Each step's discounted return up to the end of its episode or rollout, less the mean over envs at that step.

    :param rewards: Shape ``(n_steps, n_envs)``
    :param dones: Same shape; whether the step ended its episode
    :param gamma: Discount factor
    """
    returns = np.array(rewards, dtype=np.float32)
    for step in reversed(range(len(returns) - 1)):
        returns[step] += gamma * returns[step + 1] * ~dones[step]
    return returns - returns.mean(axis=1, keepdims=True)


def reaches(env: gym.Env, policy: Expert, target: float, n_episodes: int = 10) -> bool:
    """Whether the mean return over ``n_episodes`` is at least ``target``. Gives up once the mean so far is well below it."""
    returns = []
    for seed in range(n_episodes):
        returns.append(episode_return(env, policy, seed))
        if np.mean(returns) < 0.75 * target:
            return False
    return bool(np.mean(returns) >= target)


def _halfway(first: Expert, second: Expert) -> Expert:
    weights = tuple((a + b) / 2 for a, b in zip(first.weights, second.weights, strict=True))
    biases = tuple((a + b) / 2 for a, b in zip(first.biases, second.biases, strict=True))
    return replace(first, weights=weights, biases=biases)


def _shorten_last_update(env: gym.Env, before: Expert, after: Expert, target: float) -> Expert:
    """Bisect the update that passed the target: a single one can triple the return of a balancing task."""
    for _ in range(4):
        middle = _halfway(before, after)
        before, after = (before, middle) if reaches(env, middle, target) else (middle, after)
    return after


def _rollout(env: VecNormalize, network: nn.Module, std: th.Tensor) -> list[np.ndarray]:
    """Observations, unclipped actions, rewards and dones, each of shape ``(ROLLOUT_STEPS, N_ENVS, ...)``."""
    assert isinstance(env.action_space, gym.spaces.Box)
    observations, steps = env.reset(), []
    for _ in range(ROLLOUT_STEPS):
        with th.no_grad():
            actions = th.normal(network(th.as_tensor(observations)), std).numpy()
        next_observations, rewards, dones, _ = env.step(actions.clip(env.action_space.low, env.action_space.high))
        steps.append((observations, actions, rewards, dones))
        observations = next_observations
    return [np.stack(column) for column in zip(*steps, strict=True)]


def train_teacher(env_id: str, target: float, seed: int) -> Expert:
    """
    Train until the policy's mean action reaches a return.

    :param env_id: A gymnasium env with vector observations and actions
    :param target: The mean return at which to stop
    :param seed: Seed of the training run
    """
    set_random_seed(seed)
    env = VecNormalize(DummyVecEnv([lambda: gym.make(env_id)] * N_ENVS), norm_reward=False)
    env.seed(N_ENVS * seed)
    test_env = gym.make(env_id)
    n_inputs, n_outputs = gym.spaces.flatdim(env.observation_space), gym.spaces.flatdim(env.action_space)
    network = nn.Sequential(*create_mlp(n_inputs, n_outputs, [32, 32], nn.Tanh))
    log_std = nn.Parameter(th.full((n_outputs,), -0.5))
    optimizer = th.optim.Adam([*network.parameters(), log_std], lr=LEARNING_RATE)
    teacher = to_expert(network, env)
    for _ in range(MAX_UPDATES):
        observations, actions, rewards, dones = _rollout(env, network, log_std.exp())
        distribution = th.distributions.Normal(network(th.as_tensor(observations)), log_std.exp())
        log_prob = distribution.log_prob(th.as_tensor(actions)).sum(dim=-1)
        weights = th.as_tensor(advantages(rewards, dones, GAMMA))
        optimizer.zero_grad()
        (-(log_prob * weights).mean() / (weights.std() + 1e-8)).backward()
        optimizer.step()
        previous, teacher = teacher, to_expert(network, env)
        if reaches(test_env, teacher, target):
            return _shorten_last_update(test_env, previous, teacher, target)
    raise RuntimeError(f"{env_id} did not reach a return of {target} in {MAX_UPDATES} updates.")
