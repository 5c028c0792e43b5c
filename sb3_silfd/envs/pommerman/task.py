"""The single-agent task: beat an opponent that moves at random and lays no bombs."""

import numpy as np

from sb3_silfd.envs.pommerman.boards import random_below
from sb3_silfd.envs.pommerman.encoding import encode, write_mask
from sb3_silfd.envs.pommerman.engine import is_over, step
from sb3_silfd.envs.pommerman.lookahead import ME
from sb3_silfd.envs.pommerman.state import LAY, Game
from sb3_silfd.utils.jit import njit

OPPONENT = 1


@njit
def play(game: Game, action: int) -> int:
    """Play one step against the opponent. The reward is 0 while the game goes on, then +1 for a win and -1 otherwise."""
    game.action[ME] = action
    game.action[OPPONENT] = random_below(game, LAY)
    step(game)
    if not is_over(game):
        return 0
    return 1 if game.alive[ME] and not game.alive[OPPONENT] else -1


@njit
def play_all(games: np.ndarray, actions: np.ndarray, rewards: np.ndarray, observations: np.ndarray) -> None:
    """Play one step of each game, and write its reward and next observation."""
    for index in range(len(games)):
        rewards[index] = play(games[index], actions[index])
        encode(games[index], observations[index])


@njit
def write_all_masks(games: np.ndarray, masks: np.ndarray) -> None:
    """Write the action mask of each game."""
    for index in range(len(games)):
        write_mask(games[index], masks[index])
