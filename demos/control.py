"""Train the suboptimal experts of the sparse control tasks: PPO on the dense reward, stopped early."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from demos.training import to_expert
from sb3_silfd.envs.dmc import EPISODE_STEPS, SparseControlEnv
from sb3_silfd.envs.dmc_tasks import HopperHop
from sb3_silfd.envs.experts import Expert

#: Actions that PPO trains for. Each is far too few to near the optimum, and enough to earn the sparse reward.
BUDGETS = {"cartpole-swingup": 96_000, "cheetah-run": 304_000, "walker-run": 1_536_000, "hopper-hop": 480_000}
#: Steps that each action is held for in training, so that exploration has visible effects. The expert acts at every step.
ACTION_REPEATS = {"cartpole-swingup": 5, "hopper-hop": 2}
N_ENVS = 32


class HopperShaping(gym.Wrapper):
    """Pay the hopper for rising, and for moving once it has. Its own reward is zero until it stands, too rare for PPO."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.task: HopperHop = env.get_wrapper_attr("task")

    def step(self, action: np.ndarray) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        tall = min(max(self.task.height() / 0.6, 0.0), 1.0)
        bonus = 0.25 * tall**3 * (1 + min(max(self.task.speed(), -1.0), 2.0))
        return observation, float(reward) + bonus, terminated, truncated, info


def dense_env(name: str) -> gym.Env:
    """The task with dm_control's own reward."""
    domain, task = name.split("-")
    return gym.wrappers.TimeLimit(SparseControlEnv(domain, task, threshold=0.0), EPISODE_STEPS)


def training_env(name: str) -> gym.Env:
    """The dense task, with the aids that make it cheap to learn."""
    env = dense_env(name)
    if name == "hopper-hop":
        env = HopperShaping(env)
    return gym.wrappers.RepeatAction(env, ACTION_REPEATS[name]) if name in ACTION_REPEATS else env


def train_expert(name: str) -> Expert:
    """
    Train stock PPO for the task's budget and export its mean action.

    :param name: A key of ``BUDGETS``
    """
    env = VecNormalize(DummyVecEnv([lambda: training_env(name)] * N_ENVS))
    model = PPO("MlpPolicy", env, learning_rate=1e-3, n_steps=250, batch_size=1000, n_epochs=8, seed=0, device="cpu")
    model.learn(BUDGETS[name])
    return to_expert([*model.policy.mlp_extractor.policy_net, model.policy.action_net], env)
