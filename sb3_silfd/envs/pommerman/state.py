"""
The state of one game, as a NumPy record that compiled code changes in place.

Grids are flat and have a rim of rigid walls, so that a neighbour is one addition away and never out of bounds.
Agents and bombs are both "pieces": the first ``MAX_AGENTS`` slots are agents, and the bombs follow in the order laid.
"""

from collections.abc import Iterable

import numpy as np

from sb3_silfd.utils.jit import njit

STAY, UP, DOWN, LEFT, RIGHT, LAY = range(6)
N_ACTIONS = 6

# Board values. Agent i shows as AGENT + i.
PASSAGE, RIGID, WOOD, BOMB, FLAME, FOG, EXTRA_BOMB, EXTRA_RANGE, KICK, NOBODY, AGENT = range(11)

# The flames of a cell are a bit set: 4 for a flame of life 2, 2 for life 1, 1 for life 0.
NEW_FLAME = 4

BOMB_LIFE = 10
MAX_POWER = 10
MAX_STEPS = 800

MAX_SIZE = 11
MAX_AGENTS = 4
MAX_PIECES = MAX_AGENTS + MAX_SIZE**2
STRIDE = MAX_SIZE + 2
N_CELLS = STRIDE**2
# What each action, or direction of a bomb, adds to a cell.
OFFSETS = np.array([0, -STRIDE, STRIDE, -1, 1, 0])

type Game = np.record

_FIELDS = [
    ("random_state", np.uint64),
    ("width", np.int16),
    ("n_agents", np.int16),
    ("n_bombs", np.int16),
    ("step_count", np.int16),
    ("one_vs_one", np.bool_),
    # By cell. The terrain is a passage, a wall or a visible item.
    ("terrain", np.int8, N_CELLS),
    ("hidden", np.int8, N_CELLS),
    ("flames", np.int8, N_CELLS),
    # By agent. Numba has no boolean arrays in records, so flags are 0 or 1.
    ("action", np.int8, MAX_AGENTS),
    ("alive", np.int8, MAX_AGENTS),
    ("ammo", np.int8, MAX_AGENTS),
    ("can_kick", np.int8, MAX_AGENTS),
    # By piece; the last three only mean something for bombs.
    ("cell", np.int16, MAX_PIECES),
    ("strength", np.int8, MAX_PIECES),
    ("life", np.int8, MAX_PIECES),
    ("direction", np.int8, MAX_PIECES),
    ("owner", np.int8, MAX_PIECES),
    # Working space of one step, kept here so that a step allocates nothing.
    ("aim", np.int16, MAX_PIECES),
    ("partner", np.int8, MAX_PIECES),
    ("refused", np.int8, MAX_PIECES),
    ("agent_claims", np.int8, N_CELLS),
    ("bomb_claims", np.int8, N_CELLS),
]
GAME = np.dtype((np.record, np.dtype(_FIELDS, align=True)))


@njit
def cell_at(row: int, column: int) -> int:
    """Index of a board position in the flat grids."""
    return (row + 1) * STRIDE + column + 1


@njit
def position_of(cell: int) -> tuple[int, int]:
    """Row and column of a cell."""
    return cell // STRIDE - 1, cell % STRIDE - 1


@njit
def is_wall(terrain: int) -> bool:
    """Whether a terrain value is a rigid wall or wood."""
    return terrain == RIGID or terrain == WOOD


@njit
def bomb_slots(game: Game) -> Iterable[int]:
    """The pieces that are bombs."""
    return range(MAX_AGENTS, MAX_AGENTS + game.n_bombs)


@njit
def has_bomb(game: Game, cell: int) -> bool:
    """Whether a bomb lies on the cell."""
    for bomb in bomb_slots(game):
        if game.cell[bomb] == cell:
            return True
    return False


@njit
def add_bomb(game: Game, cell: int, life: int, strength: int, direction: int, owner: int) -> None:
    """Put a bomb at the end of the list, on a cell that has none."""
    bomb = MAX_AGENTS + game.n_bombs
    game.n_bombs += 1
    game.cell[bomb] = cell
    game.life[bomb] = life
    game.strength[bomb] = strength
    game.direction[bomb] = direction
    game.owner[bomb] = owner


def as_square(grid: np.ndarray, size: int) -> np.ndarray:
    """A writable ``(size, size)`` view of a flat grid, without its rim."""
    return grid.reshape(STRIDE, STRIDE)[1 : size + 1, 1 : size + 1]


def game_on(board: np.ndarray) -> Game:
    """
    A game with the walls and visible items of a board, and as yet no agents, bombs or flames.

    :param board: Square array of board values, at most 11 wide.
    """
    board = np.asarray(board)
    if board.ndim != 2 or board.shape[0] != board.shape[1] or len(board) > MAX_SIZE:
        raise ValueError(f"Expected a square board at most {MAX_SIZE} wide, got shape {board.shape}")
    game = np.zeros(1, GAME)[0]
    game.width = len(board)
    game.terrain[:] = RIGID
    is_terrain = np.isin(board, (RIGID, WOOD, EXTRA_BOMB, EXTRA_RANGE, KICK))
    as_square(game.terrain, game.width)[:] = np.where(is_terrain, board, PASSAGE)
    return game
