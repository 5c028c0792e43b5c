"""A task for any spaces: one of two cues is shown, and the matching action is paid."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_silfd import Demonstrations

# Each space with its two values, one for each cue. The vectors are badly scaled on purpose.
_VECTOR = spaces.Box(-np.inf, np.inf, (2,)), (np.float32([100, 0.01]), np.float32([101, 0.02]))
_IMAGE = spaces.Box(0, 255, (36, 40, 1), np.uint8), tuple(np.full((36, 40, 1), shade, np.uint8) for shade in (0, 255))
OBSERVATIONS = {
    "vector": _VECTOR,
    "discrete": (spaces.Discrete(3), (0, 2)),
    "image": _IMAGE,
    "dict": (
        spaces.Dict(vector=_VECTOR[0], image=_IMAGE[0], flag=spaces.Discrete(2)),
        [{"vector": _VECTOR[1][cue], "image": _IMAGE[1][cue], "flag": cue} for cue in (0, 1)],
    ),
}
ACTIONS = {
    "discrete": (spaces.Discrete(3), (2, 1)),
    "box": (spaces.Box(-1, 3, (2,)), (np.float32([-1, 1]), np.float32([1, 0]))),
    "multi_discrete": (spaces.MultiDiscrete([2, 3]), (np.array([0, 2]), np.array([1, 0]))),
    "multi_binary": (spaces.MultiBinary(2), (np.int8([0, 1]), np.int8([1, 0]))),
}
POLICIES = {"image": "CnnPolicy", "dict": "MultiInputPolicy"}


class Cue(gym.Env):
    """Five steps. With ``masked``, the action 0 is never allowed, and taking it is an error."""

    def __init__(self, obs="vector", action="discrete", masked=False):
        self.observation_space, self.cues = OBSERVATIONS[obs]
        self.action_space, self.answers = ACTIONS[action]
        self.policy, self.masked = POLICIES.get(obs, "MlpPolicy"), masked
        if masked:
            self.action_masks = lambda: np.array([False, True, True])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.cue = 0, self.np_random.integers(2)
        return self.cues[self.cue], {}

    def step(self, action):
        assert not (self.masked and action == 0), "a masked action was taken"
        reward = float(np.allclose(action, self.answers[self.cue], atol=0.4))
        self.t, self.cue = self.t + 1, self.np_random.integers(2)
        return self.cues[self.cue], reward, self.t == 5, False, {}

    def demos(self, n_episodes=4):
        """Perfect episodes, each of return 5."""
        return Demonstrations.record(self, lambda _: self.answers[self.cue], n_episodes, seed=0)
