"""A deterministic expert that searches the visible state for routes and for escapes."""

import numpy as np

from sb3_silfd.envs.pommerman.engine import can_lay
from sb3_silfd.envs.pommerman.lookahead import HORIZON, ME, UNREACHED, forecast_fire, is_on_route, route_lengths
from sb3_silfd.envs.pommerman.state import LAY, MAX_AGENTS, N_CELLS, OFFSETS, STAY, WOOD, Game, bomb_slots, is_wall
from sb3_silfd.utils.jit import njit

# The expert attacks an opponent that is at most this many steps away.
ATTACK_RANGE = 2
# A step next to an opponent, who may get in the way, counts as this many in an escape.
CROWDED_COST = 8


@njit
def expert_action(game: Game) -> int:
    """
    The expert's action in the learner's seat.

    In the reach of a blast it takes the quickest escape. Otherwise it follows a shortest route to the opponent, waits
    where that route is about to burn, and lays a bomb at wood in its way or near the opponent if it can escape that bomb.
    """
    me = game.cell[ME]
    fire = forecast_fire(game, False)
    if fire[me]:
        return _best_escape(game, fire, False)[0]

    lengths = route_lengths(game)
    advance, has_target = STAY, lengths[me] <= ATTACK_RANGE
    for direction in range(1, LAY):
        ahead = me + OFFSETS[direction]
        if is_on_route(game, lengths, direction) and not fire[ahead]:
            if game.terrain[ahead] == WOOD:
                has_target = True
            elif advance == STAY:
                advance = direction
    if has_target and can_lay(game, ME) and _best_escape(game, forecast_fire(game, True), True)[1] < CROWDED_COST:
        return LAY
    return advance


@njit
def _best_escape(game: Game, fire: np.ndarray, lay: bool) -> tuple[int, int]:
    """
    Search cells and times, backwards from the horizon, for the cheapest way to a cell that burns no more.

    :param game: The present state. Walls, bombs and opponents are taken to stay where they are.
    :param fire: The forecast to escape.
    :param lay: Whether the first step is spent on laying a bomb.
    :return: The first action of the escape and its cost, which is ``UNREACHED`` or more if there is none.
    """
    me = game.cell[ME]
    entry_costs = np.empty(N_CELLS, np.int64)
    for cell in range(N_CELLS):
        entry_costs[cell] = UNREACHED if is_wall(game.terrain[cell]) else 1
    for agent in range(ME + 1, MAX_AGENTS):
        if game.alive[agent]:
            for direction in range(1, LAY):
                entry_costs[game.cell[agent] + OFFSETS[direction]] += CROWDED_COST - 1
            entry_costs[game.cell[agent]] = UNREACHED
    for bomb in bomb_slots(game):
        entry_costs[game.cell[bomb]] = UNREACHED
    if lay:
        entry_costs[me] = UNREACHED

    # costs[time, cell]: what is left to pay from that cell, `time` steps from now.
    costs = np.zeros((HORIZON + 1, N_CELLS), np.int64)
    first_action = STAY
    for time in range(HORIZON - 1, -1, -1):
        for cell in range(N_CELLS):
            if fire[cell] >> time == 0 or is_wall(game.terrain[cell]):
                continue
            costs[time, cell] = UNREACHED
            for action in range(1 if lay and time == 0 else LAY):
                target = cell + OFFSETS[action]
                cost = (1 if action == STAY else entry_costs[target]) + costs[time + 1, target]
                # Of equally cheap actions the last is kept, so that the expert moves rather than waits.
                if not fire[target] >> time & 1 and cost <= costs[time, cell] and cost < UNREACHED:
                    costs[time, cell] = cost
                    if time == 0 and cell == me:
                        first_action = action
    return first_action, costs[0, me]
