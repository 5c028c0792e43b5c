"""The learner's observation vector and action mask. Both use only what the official observation shows."""

import numpy as np

from sb3_silfd.envs.pommerman.engine import can_lay
from sb3_silfd.envs.pommerman.lookahead import ME, forecast_fire, is_on_route, route_lengths
from sb3_silfd.envs.pommerman.state import (
    BOMB_LIFE,
    EXTRA_BOMB,
    LAY,
    MAX_AGENTS,
    N_ACTIONS,
    OFFSETS,
    RIGID,
    STAY,
    WOOD,
    Game,
    bomb_slots,
    cell_at,
    is_wall,
    position_of,
)
from sb3_silfd.utils.jit import njit

RADIUS = 3
# Row and column offsets of the cells within RADIUS steps of the learner, row by row.
WINDOW = np.array(
    [(r, c) for r in range(-RADIUS, RADIUS + 1) for c in range(-RADIUS, RADIUS + 1) if abs(r) + abs(c) <= RADIUS]
)
IS_BLOCKED, IS_WOOD, IS_BOMB, IS_ITEM, IS_OPPONENT, WILL_BURN, URGENCY = range(7)
N_CHANNELS = 7

# Where the features that follow the window start.
ROUTE = len(WINDOW) * N_CHANNELS
NEARNESS, HAS_AMMO, STRENGTH, CAN_KICK = range(ROUTE + 4, ROUTE + 8)
N_FEATURES = CAN_KICK + 1


@njit
def encode(game: Game, features: np.ndarray) -> None:
    """Write the learner's view into a vector of ``N_FEATURES`` numbers, each from 0 to 1."""
    for index in range(N_FEATURES):
        features[index] = 0
    fire = forecast_fire(game, False)
    my_row, my_column = position_of(game.cell[ME])
    for index in range(len(WINDOW)):
        row, column = my_row + WINDOW[index, 0], my_column + WINDOW[index, 1]
        start = index * N_CHANNELS
        cell = cell_at(row, column)
        if not (0 <= row < game.width and 0 <= column < game.width) or game.terrain[cell] == RIGID:
            features[start + IS_BLOCKED] = 1
            continue
        features[start + IS_BLOCKED] = features[start + IS_WOOD] = game.terrain[cell] == WOOD
        features[start + IS_ITEM] = game.terrain[cell] >= EXTRA_BOMB
        for bomb in bomb_slots(game):
            if game.cell[bomb] == cell:
                features[start + IS_BLOCKED] = features[start + IS_BOMB] = 1
        for agent in range(ME + 1, MAX_AGENTS):
            if game.alive[agent] and game.cell[agent] == cell:
                features[start + IS_BLOCKED] = features[start + IS_OPPONENT] = 1
        if fire[cell]:
            safe_steps = 0
            while not fire[cell] >> safe_steps & 1:
                safe_steps += 1
            features[start + WILL_BURN] = 1
            features[start + URGENCY] = 1 - safe_steps / BOMB_LIFE

    lengths = route_lengths(game)
    for direction in range(1, LAY):
        features[ROUTE + direction - 1] = is_on_route(game, lengths, direction)
    features[NEARNESS] = 1 / max(lengths[game.cell[ME]], 1)
    features[HAS_AMMO] = game.ammo[ME] > 0
    features[STRENGTH] = 1 - 1 / max(game.strength[ME] - 1, 1)
    features[CAN_KICK] = game.can_kick[ME]


@njit
def write_mask(game: Game, mask: np.ndarray) -> None:
    """Rule out the actions that the rules turn into staying: a step into a wall, and a bomb that cannot be laid."""
    mask[STAY] = True
    for direction in range(1, LAY):
        mask[direction] = not is_wall(game.terrain[game.cell[ME] + OFFSETS[direction]])
    mask[LAY] = can_lay(game, ME)


def features_of(game: Game) -> np.ndarray:
    """The learner's view, as a new vector."""
    features = np.empty(N_FEATURES, np.float32)
    encode(game, features)
    return features


def mask_of(game: Game) -> np.ndarray:
    """The learner's action mask, as a new vector."""
    mask = np.empty(N_ACTIONS, np.bool_)
    write_mask(game, mask)
    return mask
