"""Random starting positions, with the distribution of the official generator."""

import numpy as np

from sb3_silfd.envs.pommerman.state import (
    EXTRA_BOMB,
    LAY,
    MAX_AGENTS,
    N_CELLS,
    OFFSETS,
    PASSAGE,
    RIGID,
    WOOD,
    Game,
    cell_at,
    position_of,
)
from sb3_silfd.utils.jit import njit

# Free-for-all with four agents, the same settings with two agents, and the small one-against-one board.
FREE_FOR_ALL, TWO_AGENTS, ONE_VS_ONE = range(3)

_MAX_UNREACHED = 4


@njit
def random_below(game: Game, bound: int) -> int:
    """
    A uniform integer from 0 to ``bound - 1``, from the game's own SplitMix64 stream (Steele et al., 2014).

    A stream for each game makes its course independent of the games batched with it.
    """
    game.random_state += np.uint64(0x9E3779B97F4A7C15)
    bits = game.random_state
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (int(np.int64(bits >> np.uint64(32))) * bound) >> 32


@njit
def start_game(game: Game, variant: int, seed: int) -> None:
    """
    Overwrite a game with a random starting position.

    :param game: The record to fill.
    :param variant: ``FREE_FOR_ALL``, ``TWO_AGENTS`` or ``ONE_VS_ONE``.
    :param seed: Seed of the game's random stream.
    """
    game.random_state = seed
    game.one_vs_one = variant == ONE_VS_ONE
    game.width, n_walls, n_items = (8, 16, 10) if variant == ONE_VS_ONE else (11, 36, 20)
    game.n_agents = MAX_AGENTS if variant == FREE_FOR_ALL else 2
    game.n_bombs = 0
    game.step_count = 0

    far = game.width - 2
    corners = (cell_at(1, 1), cell_at(far, 1), cell_at(far, far), cell_at(1, far))
    for agent in range(MAX_AGENTS):
        game.alive[agent] = agent < game.n_agents
        game.cell[agent] = corners[agent * MAX_AGENTS // game.n_agents % MAX_AGENTS]
        game.ammo[agent] = 1
        game.strength[agent] = 2
        game.can_kick[agent] = False

    cells = np.empty(N_CELLS, np.int64)
    _build_walls(game, n_walls, cells)
    while _count_unreached(game, cells) > _MAX_UNREACHED:
        _build_walls(game, n_walls, cells)

    n_wood = 0
    for cell in range(N_CELLS):
        game.flames[cell] = 0
        game.hidden[cell] = 0
        if game.terrain[cell] == WOOD:
            cells[n_wood] = cell
            n_wood += 1
    for taken in range(n_items):
        game.hidden[_draw(game, cells, n_wood - taken)] = EXTRA_BOMB + random_below(game, 3)


@njit
def _draw(game: Game, cells: np.ndarray, n_left: int) -> int:
    """Take one of the first ``n_left`` cells at random, leaving the others in the first ``n_left - 1`` places."""
    index = random_below(game, n_left)
    cell = cells[index]
    cells[index] = cells[n_left - 1]
    return cell


@njit
def _build_walls(game: Game, n_walls: int, cells: np.ndarray) -> None:
    """Place ``n_walls`` rigid walls and as much wood, mirrored in the main diagonal."""
    for cell in range(N_CELLS):
        game.terrain[cell] = RIGID
    far = game.width - 2
    n_free, n_wood = 0, n_walls
    for row in range(game.width):
        game.terrain[cell_at(row, row)] = PASSAGE
        for column in range(row):
            # The lanes are column 1 and row `far`, between the corners; their mirror images close the square.
            on_lane = (column == 1 and row <= far) or (row == far and column >= 1)
            along = row if column == 1 else column
            terrain = PASSAGE
            if on_lane and game.n_agents == MAX_AGENTS:
                if 3 < along < far - 2:
                    terrain = WOOD
                    n_wood -= 2
            elif not ((column == 1 and row <= 3) or (row == far and column >= far - 2)):
                cells[n_free] = cell_at(row, column)
                n_free += 1
            game.terrain[cell_at(row, column)] = game.terrain[cell_at(column, row)] = terrain

    for pair in range((n_walls + n_wood) // 2):
        row, column = position_of(_draw(game, cells, n_free - pair))
        game.terrain[cell_at(row, column)] = game.terrain[cell_at(column, row)] = RIGID if pair < n_walls // 2 else WOOD


@njit
def _count_unreached(game: Game, stack: np.ndarray) -> int:
    """Passages, start cells aside, that rigid walls cut off from the lower right corner."""
    reached = np.zeros(N_CELLS, np.bool_)
    stack[0] = cell_at(game.width - 2, game.width - 2)
    reached[stack[0]] = True
    height = 1
    while height:
        height -= 1
        cell = stack[height]
        for direction in range(1, LAY):
            neighbour = cell + OFFSETS[direction]
            if not reached[neighbour] and game.terrain[neighbour] != RIGID:
                reached[neighbour] = True
                stack[height] = neighbour
                height += 1

    for agent in range(game.n_agents):
        reached[game.cell[agent]] = True
    count = 0
    for cell in range(N_CELLS):
        count += game.terrain[cell] == PASSAGE and not reached[cell]
    return count
