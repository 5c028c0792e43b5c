"""A goal-conditioned task, in the form that SB3's ``HerReplayBuffer`` takes."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Reach(gym.Env):
    """A point moves by up to ``stride`` a step, and is paid -1 unless it is within ``radius`` of the goal."""

    def __init__(self, dims=1, length=4, stride=1.0, radius=0.01, discrete=False):
        point = spaces.Box(-np.inf, np.inf, (dims,))
        self.observation_space = spaces.Dict(observation=point, achieved_goal=point, desired_goal=point)
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (dims,))
        self.dims, self.length, self.stride, self.radius = dims, length, stride, radius

    def observe(self):
        return {"observation": self.position.copy(), "achieved_goal": self.position.copy(), "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.position = 0, np.zeros(self.dims, np.float32)
        self.goal = self.np_random.uniform(-1, 1, self.dims).astype(np.float32)
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        self.position += self.stride * np.float32(action)
        reward = float(self.compute_reward(self.position, self.goal, {}))
        return self.observe(), reward, False, self.t == self.length, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -(np.linalg.norm(achieved_goal - desired_goal, axis=-1) > self.radius).astype(np.float32)
