"""The task as a gymnasium environment."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_silfd.envs.pommerman.boards import ONE_VS_ONE, TWO_AGENTS, start_game
from sb3_silfd.envs.pommerman.encoding import N_FEATURES, features_of, mask_of
from sb3_silfd.envs.pommerman.engine import is_over
from sb3_silfd.envs.pommerman.expert import expert_action
from sb3_silfd.envs.pommerman.lookahead import ME
from sb3_silfd.envs.pommerman.observation import observe
from sb3_silfd.envs.pommerman.render import draw
from sb3_silfd.envs.pommerman.state import GAME, N_ACTIONS, Game
from sb3_silfd.envs.pommerman.task import play


class PommermanEnv(gym.Env[np.ndarray, np.int64]):
    """
    Pommerman against one opponent that moves at random and lays no bombs, on a new board in every episode.

    The last step pays +1 for a win and -1 otherwise, and has ``info["is_success"]``.
    The tie after 800 steps is a rule of the game, so it terminates the episode and does not truncate it.

    :param variant: 1 for the 11x11 board, 2 for the 8x8 board
    :param render_mode: ``"rgb_array"`` or None. ``gymnasium.make`` also offers ``"human"``.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, variant: int = TWO_AGENTS, render_mode: str | None = None) -> None:
        if variant not in (TWO_AGENTS, ONE_VS_ONE):
            raise ValueError(f"variant must be {TWO_AGENTS} (11x11) or {ONE_VS_ONE} (8x8), not {variant!r}")
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise ValueError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}")
        self.variant = int(variant)
        self.render_mode = render_mode
        self.observation_space = spaces.Box(0, 1, (N_FEATURES,), np.float32)
        self.action_space = spaces.Discrete(N_ACTIONS)
        self.keep_game_in(np.zeros(1, GAME), 0)

    def keep_game_in(self, games: np.ndarray, index: int) -> None:
        """Use ``games[index]`` as the state, so that a batch of games can be stepped in one call."""
        self._games, self._index = games, index

    @property
    def game(self) -> Game:
        """The engine's state, hidden items included."""
        return self._games[self._index]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        start_game(self.game, self.variant, int(self.np_random.integers(2**63)))
        return features_of(self.game), {}

    def step(self, action: int | np.integer) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if action not in range(N_ACTIONS):
            raise ValueError(f"Expected an action from 0 to {N_ACTIONS - 1}, got {action!r}")
        game = self._running_game()
        reward = play(game, int(action))
        return features_of(game), float(reward), reward != 0, False, {"is_success": reward > 0} if reward else {}

    def render(self) -> np.ndarray | None:  # type: ignore[override]
        return None if self.render_mode is None else draw(self.official_observation())

    def action_masks(self) -> np.ndarray:
        """False for the actions that the rules turn into staying. Deadly actions are not masked."""
        return mask_of(self._running_game())

    def expert_action(self) -> int:
        """What the search-based expert would do now."""
        return expert_action(self._running_game())

    def official_observation(self) -> dict[str, Any]:
        """The learner's observation in the form that the official engine gives it."""
        return observe(self.game, ME)

    def _running_game(self) -> Game:
        game = self.game
        if is_over(game):
            raise gym.error.ResetNeeded("No game is in progress: call reset()")
        return game
