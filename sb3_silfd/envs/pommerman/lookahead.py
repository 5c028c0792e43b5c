"""Two maps that follow from the visible state: when each cell will burn, and how far it is from an opponent."""

import numpy as np

from sb3_silfd.envs.pommerman.engine import lay_bomb, step
from sb3_silfd.envs.pommerman.state import (
    BOMB_LIFE,
    GAME,
    LAY,
    MAX_AGENTS,
    N_CELLS,
    NEW_FLAME,
    OFFSETS,
    RIGID,
    WOOD,
    Game,
)
from sb3_silfd.utils.jit import njit

# The learner's seat.
ME = 0
# Steps until a bomb laid now has exploded and its flames have stopped being deadly.
HORIZON = BOMB_LIFE + 2
# A route counts wood as this many steps: about the time it takes to blast through.
WOOD_COST = BOMB_LIFE
UNREACHED = 10_000


@njit
def forecast_fire(game: Game, lay: bool) -> np.ndarray:
    """
    Play the bombs out on a board with no agents and no hidden items.

    :param game: The present state, which is left as it is.
    :param lay: Whether to suppose that the learner lays a bomb now.
    :return: For each cell a bit set: bit ``t`` says that ending the step ``t + 1`` steps from now there is deadly.
    """
    futures = np.empty(1, GAME)
    futures[0] = game
    future = futures[0]
    if lay:
        lay_bomb(future, ME)
    for agent in range(MAX_AGENTS):
        future.alive[agent] = False
    fire = np.empty(N_CELLS, np.int16)
    for cell in range(N_CELLS):
        future.hidden[cell] = 0
        fire[cell] = future.flames[cell] >> 1 | future.flames[cell] >> 2

    for time in range(BOMB_LIFE):
        n_bombs = future.n_bombs
        if n_bombs == 0:
            break
        step(future)
        if future.n_bombs < n_bombs:
            for cell in range(N_CELLS):
                fire[cell] |= 0b111 << time if future.flames[cell] & NEW_FLAME else 0
    return fire


@njit
def route_lengths(game: Game) -> np.ndarray:
    """
    Length of the shortest route from each cell to an opponent, through wood but not rigid walls.

    The search stops at the learner, so only the cells nearer than it are sure to be filled in; others may be ``UNREACHED``.
    """
    lengths = np.empty(N_CELLS, np.int16)
    for cell in range(N_CELLS):
        lengths[cell] = UNREACHED
    # Dijkstra's algorithm. With two costs, one first-in first-out queue for each stays sorted and replaces the heap.
    queue = np.empty(2 * N_CELLS, np.int16)
    open_head = open_tail = 0
    wood_head = wood_tail = N_CELLS
    for agent in range(ME + 1, MAX_AGENTS):
        if game.alive[agent]:
            lengths[game.cell[agent]] = 0
            queue[open_tail] = game.cell[agent]
            open_tail += 1

    while lengths[game.cell[ME]] == UNREACHED and (open_head < open_tail or wood_head < wood_tail):
        if wood_head == wood_tail or (open_head < open_tail and lengths[queue[open_head]] <= lengths[queue[wood_head]]):
            cell = queue[open_head]
            open_head += 1
        else:
            cell = queue[wood_head]
            wood_head += 1
        for direction in range(1, LAY):
            neighbour = cell + OFFSETS[direction]
            if lengths[neighbour] != UNREACHED or game.terrain[neighbour] == RIGID:
                continue
            if game.terrain[neighbour] == WOOD:
                lengths[neighbour] = lengths[cell] + WOOD_COST
                queue[wood_tail] = neighbour
                wood_tail += 1
            else:
                lengths[neighbour] = lengths[cell] + 1
                queue[open_tail] = neighbour
                open_tail += 1
    return lengths


@njit
def is_on_route(game: Game, lengths: np.ndarray, direction: int) -> bool:
    """Whether a shortest route from the learner to an opponent starts in this direction."""
    return lengths[game.cell[ME] + OFFSETS[direction]] == lengths[game.cell[ME]] - 1
