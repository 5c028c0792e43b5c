"""A task that needs memory and nothing else."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_silfd.demonstrations import Demonstrations

LEFT, RIGHT = 0, 1
CELL_PIXELS = 8


class CorridorEnv(gym.Env[np.ndarray, np.int64]):
    """
    A cue, then a corridor, then a choice of left or right. The side that the cue showed pays 1.

    An observation is three flags: the cue for left, the cue for right, and the end of the corridor. All are 0 in between.
    Only the last action has any effect, so without memory half of the episodes succeed.

    :param length: Steps between the cue and the choice. An episode takes two more.
    :param render_mode: ``"rgb_array"`` or None
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 10}  # type: ignore[misc]

    def __init__(self, length: int = 10, render_mode: str | None = None):
        if length < 0:
            raise ValueError(f"length must be at least 0, not {length}")
        self.length, self.render_mode = length, render_mode
        self.observation_space, self.action_space = spaces.Box(0.0, 1.0, (3,), np.float32), spaces.Discrete(2)
        self.cue = self.position = 0

    @property
    def at_choice(self) -> bool:
        return self.position == self.length + 1

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.cue, self.position = int(self.np_random.integers(2)), 0
        return np.array((self.cue == LEFT, self.cue == RIGHT, False), np.float32), {}

    def step(self, action: np.int64) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self.at_choice:
            success = int(action) == self.cue
            return np.zeros(3, np.float32), float(success), True, False, {"is_success": success}
        self.position += 1
        return np.array((0, 0, self.at_choice), np.float32), 0.0, False, False, {}

    def render(self) -> np.ndarray:  # type: ignore[override]
        image = np.full((3, self.length + 2, 3), 210, np.uint8)
        image[1] = image[:, -1] = 255
        image[2 * self.cue, 0] = (40, 160, 70)
        image[1, self.position] = (30, 90, 200)
        return image.repeat(CELL_PIXELS, axis=0).repeat(CELL_PIXELS, axis=1)


def make_demos(env_id: str, n_good: int = 30, n_useless: int = 30, length: int | None = None) -> Demonstrations:
    """Scripted episodes: ``n_good`` that press left until they follow the cue, then ``n_useless`` random ones."""
    env, rng = gym.make(env_id) if length is None else gym.make(env_id, length=length), np.random.default_rng(0)
    corridor: Any = env.unwrapped
    good = Demonstrations.record(env, lambda _: corridor.cue if corridor.at_choice else LEFT, max(n_good, 1), seed=0)
    useless = Demonstrations.record(env, lambda _: rng.integers(2), max(n_useless, 1), seed=1_000_000)
    return good.with_episodes([*good][:n_good] + [*useless][:n_useless])
