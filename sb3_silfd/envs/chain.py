"""The hard-exploration task of section 4.1 of the SILfD paper."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_silfd.demonstrations import Demonstrations

LEFT, RIGHT = 0, 1
BEST_RETURN = 100.0
CELL_PIXELS = 8


class ChainEnv(gym.Env[np.ndarray, np.int64]):
    """
    A square grid, crossed from the top left, one row down and one column left or right at each step.

    A step right costs 1. The bottom right corner pays all of those back, and 100 more. So always going right
    returns 100, always going left 0, and everything else less than 0.

    :param size: Rows and columns. An episode takes ``size - 1`` steps.
    :param one_hot: Observe the cell as a one-hot vector, not as (row, column) scaled to [0, 1]
    :param render_mode: ``"rgb_array"`` or None
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 10}  # type: ignore[misc]

    def __init__(self, size: int = 40, one_hot: bool = False, render_mode: str | None = None):
        if size < 2:
            raise ValueError(f"size must be at least 2, not {size}")
        self.size, self.one_hot, self.render_mode = size, one_hot, render_mode
        self.observation_space = spaces.Box(0.0, 1.0, (size * size if one_hot else 2,), np.float32)
        self.action_space = spaces.Discrete(2)
        self.row = self.column = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.row = self.column = 0
        return self._observe(), {}

    def step(self, action: np.int64) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        last = self.size - 1
        right = int(action) == RIGHT
        self.row += 1
        self.column = self.column + 1 if right else max(self.column - 1, 0)
        reward = -1.0 if right else 0.0
        if self.column == last:
            reward += last + BEST_RETURN
        terminated = self.row == last
        return self._observe(), reward, terminated, False, {"is_success": self.column == last} if terminated else {}

    def render(self) -> np.ndarray:  # type: ignore[override]
        image = np.full((self.size, self.size, 3), 255, np.uint8)
        image[np.triu_indices(self.size, 1)] = 210  # out of reach
        image[-1, -1] = (40, 160, 70)
        image[self.row, self.column] = (30, 90, 200)
        return image.repeat(CELL_PIXELS, axis=0).repeat(CELL_PIXELS, axis=1)

    def _observe(self) -> np.ndarray:
        if not self.one_hot:
            return np.array((self.row / (self.size - 1), self.column / (self.size - 1)), np.float32)
        observation = np.zeros(self.size * self.size, np.float32)
        observation[self.row * self.size + self.column] = 1.0
        return observation


def make_demos(env_id: str, n_good: int = 1, n_useless: int = 99, size: int = 40, one_hot: bool = False) -> Demonstrations:
    """Scripted episodes: ``n_good`` that always go right, then ``n_useless`` that always go left."""
    env = gym.make(env_id, size=size, one_hot=one_hot)
    good = Demonstrations.record(env, lambda _: RIGHT, n_episodes=1, seed=0)
    useless = Demonstrations.record(env, lambda _: LEFT, n_episodes=1, seed=0)
    return good.with_episodes([*good] * n_good + [*useless] * n_useless)
