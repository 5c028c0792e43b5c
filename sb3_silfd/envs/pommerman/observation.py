"""The observation dict of the official engine: made from a game, and read back into one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sb3_silfd.envs.pommerman.state import (
    AGENT,
    BOMB,
    BOMB_LIFE,
    FLAME,
    FOG,
    MAX_AGENTS,
    MAX_POWER,
    N_CELLS,
    NOBODY,
    RIGHT,
    Game,
    add_bomb,
    as_square,
    cell_at,
    game_on,
    position_of,
)

# The observed flame life for each bit set of flames: the life of the youngest flame, plus 1.
_FLAME_LIFE = np.array([0, 1, 2, 2, 3, 3, 3, 3])
_FLAMES = np.array([0, 1, 2, 4])


def observe(game: Game, agent: int) -> dict[str, Any]:
    """What an agent sees, under the official keys. Plain integers stand in for the official enums."""
    bombs = slice(MAX_AGENTS, MAX_AGENTS + game.n_bombs)
    living = np.flatnonzero(game.alive)

    def bomb_map(values: np.ndarray) -> np.ndarray:
        grid = np.zeros(N_CELLS)
        grid[game.cell[bombs]] = values[bombs]
        return as_square(grid, game.width)

    board = game.terrain.astype(np.uint8)
    board[game.cell[bombs]] = BOMB
    board[game.cell[living]] = AGENT + living
    board[game.flames > 0] = FLAME
    return {
        "board": as_square(board, game.width),
        "bomb_blast_strength": bomb_map(game.strength),
        "bomb_life": bomb_map(game.life),
        "bomb_moving_direction": bomb_map(game.direction),
        "flame_life": as_square(_FLAME_LIFE[game.flames].astype(float), game.width),
        "position": position_of(int(game.cell[agent])),
        "ammo": int(game.ammo[agent]),
        "blast_strength": int(game.strength[agent]),
        "can_kick": bool(game.can_kick[agent]),
        "alive": (AGENT + living).tolist(),
        "teammate": NOBODY,
        "enemies": [AGENT + other for other in range(2 if game.one_vs_one else MAX_AGENTS) if other != agent],
        "step_count": int(game.step_count),
        "game_type": 4 if game.one_vs_one else 1,
    }


def game_seen(obs: Mapping[str, Any]) -> Game:
    """
    As much of a game as an observation shows. The observer becomes agent 0, and the other living agents follow.

    :param obs: An official observation of a fully observable game. Its maps may be arrays or nested lists.
    """
    board = np.asarray(obs["board"])
    game = game_on(board)
    if (board == FOG).any():
        raise ValueError("The board has fog: only fully observable games are supported")
    position = tuple(int(index) for index in obs["position"])
    if not all(0 <= index < game.width for index in position):
        raise ValueError(f"The position {position} is off the {game.width}x{game.width} board")

    def read_map(key: str, highest: int) -> np.ndarray:
        values = np.asarray(obs[key]).astype(int)
        if values.shape != board.shape or values.min() < 0 or values.max() > highest:
            raise ValueError(f"Expected obs[{key!r}] to have shape {board.shape} and values from 0 to {highest}")
        return values

    others = [(row, column) for row, column in np.argwhere(board >= AGENT) if (row, column) != position]
    game.n_agents = 1 + len(others)
    if game.n_agents > MAX_AGENTS:
        raise ValueError(f"Expected at most {MAX_AGENTS} agents, got {game.n_agents}")
    for agent, (row, column) in enumerate([position, *others]):
        game.alive[agent] = True
        game.cell[agent] = cell_at(row, column)
    game.ammo[0], game.strength[0], game.can_kick[0] = obs["ammo"], obs["blast_strength"], obs["can_kick"]

    as_square(game.flames, game.width)[:] = _FLAMES[read_map("flame_life", 3)]
    life = read_map("bomb_life", BOMB_LIFE)
    strength = read_map("bomb_blast_strength", MAX_POWER)
    direction = read_map("bomb_moving_direction", RIGHT)
    for row, column in np.argwhere(life):
        add_bomb(game, cell_at(row, column), life[row, column], strength[row, column], direction[row, column], 0)
    return game
