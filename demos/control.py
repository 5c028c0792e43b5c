"""Train the suboptimal experts of the sparse control tasks: PPO on the dense reward, stopped at a set return."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from demos.training import reaches, to_expert
from sb3_silfd.envs.dmc import EPISODE_STEPS, SparseControlEnv, with_noise
from sb3_silfd.envs.dmc_tasks import HopperHop
from sb3_silfd.envs.experts import Expert

#: The dense return, out of 1000, at which training stops
TARGETS = {"cartpole-swingup": 500, "cheetah-run": 300, "walker-run": 300, "hopper-hop": 100}
#: Steps that each action is held for in training, so that exploration has visible effects. The expert acts at every step.
ACTION_REPEATS = {"cartpole-swingup": 5, "hopper-hop": 2}
N_ENVS = 32
MAX_STEPS = 10_000_000


class HopperShaping(gym.Wrapper):
    """Pay the hopper for rising and for moving while it does. Its own reward is zero until it stands, which PPO never finds."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.task: HopperHop = env.get_wrapper_attr("task")

    def step(self, action: np.ndarray) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        tall = min(self.task.height() / 0.6, 1.0)
        bonus = 0.2 * tall + 0.25 * max(tall, 0.0) ** 3 * (1 + min(max(self.task.speed(), -1.0), 2.0))
        return observation, float(reward) + bonus, terminated, truncated, info


def dense_env(name: str) -> gym.Env:
    """The task with dm_control's own reward."""
    domain, task = name.split("-")
    return gym.wrappers.TimeLimit(SparseControlEnv(domain, task, threshold=0.0), EPISODE_STEPS)


def training_env(name: str) -> gym.Env:
    """The dense task, with the aids that make it cheap to learn."""
    env = dense_env(name)
    if name == "hopper-hop":
        env = HopperShaping(gym.wrappers.TimeLimit(env, 150))  # Short episodes give more practice at getting up.
    return gym.wrappers.RepeatAction(env, ACTION_REPEATS[name]) if name in ACTION_REPEATS else env


def train_expert(name: str, seed: int = 0) -> tuple[Expert, int]:
    """
    Train until the policy, under the demonstrations' action noise, reaches the task's target.

    :param name: A key of ``TARGETS``
    :param seed: Seed of the training run
    :return: The expert, and the number of env steps it took
    """
    env = VecNormalize(DummyVecEnv([lambda: training_env(name)] * N_ENVS))
    model = PPO("MlpPolicy", env, learning_rate=1e-3, n_steps=250, batch_size=1000, n_epochs=8, seed=seed, device="cpu")
    test_env = dense_env(name)
    while model.num_timesteps < MAX_STEPS:
        model.learn(2 * N_ENVS * model.n_steps, reset_num_timesteps=False)
        expert = to_expert([*model.policy.mlp_extractor.policy_net, model.policy.action_net], env)
        if reaches(test_env, with_noise(expert, np.random.default_rng(seed)), TARGETS[name]):
            return expert, model.num_timesteps
    raise RuntimeError(f"{name} did not reach a return of {TARGETS[name]} in {MAX_STEPS} steps.")
