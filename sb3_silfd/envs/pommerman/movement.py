"""
Simultaneous movement of agents and bombs.

Each piece has a home (``game.cell``) and an aim. Conflicts send pieces back, which adds a claim on their home
but leaves the claim on the cell they gave up: as in the official engine, such leftover claims still block others.
"""

from sb3_silfd.envs.pommerman.state import (
    EXTRA_BOMB,
    EXTRA_RANGE,
    MAX_AGENTS,
    MAX_POWER,
    N_CELLS,
    OFFSETS,
    PASSAGE,
    STAY,
    Game,
    bomb_slots,
    is_wall,
)
from sb3_silfd.utils.jit import njit

NO_PARTNER = -1


@njit
def move_pieces(game: Game) -> None:
    """Move the living agents by ``game.action`` and the bombs by their directions, and hand out items."""
    _take_aim(game)
    _undo_swaps(game)
    _settle_contests(game)
    _meet_bombs(game)
    _settle_late_conflicts(game)
    _arrive(game)


@njit
def _is_moving(game: Game, piece: int) -> bool:
    return game.aim[piece] != game.cell[piece]


@njit
def _send_back(game: Game, piece: int) -> None:
    home = game.cell[piece]
    game.aim[piece] = home
    if piece < MAX_AGENTS:
        game.agent_claims[home] += 1
    else:
        game.bomb_claims[home] += 1


@njit
def _take_aim(game: Game) -> None:
    """Dead and absent agents aim at home and never claim it, so later phases pass them over."""
    for piece in range(MAX_AGENTS + game.n_bombs):
        home = game.cell[piece]
        if piece < MAX_AGENTS:
            aim = home + OFFSETS[game.action[piece]] if game.alive[piece] else home
            blocked = is_wall(game.terrain[aim])
        else:
            aim = home + OFFSETS[game.direction[piece]]
            blocked = game.terrain[aim] != PASSAGE
        game.aim[piece] = home if blocked else aim
        game.partner[piece] = NO_PARTNER
        game.refused[piece] = False


@njit
def _undo_swaps(game: Game) -> None:
    n_pieces = MAX_AGENTS + game.n_bombs
    for piece in range(n_pieces):
        if _is_moving(game, piece):
            for other in range(n_pieces):
                swaps = game.aim[piece] == game.cell[other] and game.aim[other] == game.cell[piece]
                # An agent that swaps with a bomb keeps its aim, and meets the bomb later.
                if swaps and (piece >= MAX_AGENTS or other < MAX_AGENTS):
                    game.refused[piece] = True
    for piece in range(n_pieces):
        if game.refused[piece]:
            game.aim[piece] = game.cell[piece]
            game.refused[piece] = False


@njit
def _settle_contests(game: Game) -> None:
    for cell in range(N_CELLS):
        game.agent_claims[cell] = 0
        game.bomb_claims[cell] = 0
    for agent in range(MAX_AGENTS):
        if game.alive[agent]:
            game.agent_claims[game.aim[agent]] += 1
    for bomb in bomb_slots(game):
        game.bomb_claims[game.aim[bomb]] += 1

    changed = True
    while changed:
        changed = False
        for piece in range(MAX_AGENTS + game.n_bombs):
            aim = game.aim[piece]
            if _is_moving(game, piece) and (game.agent_claims[aim] > 1 or game.bomb_claims[aim] > 1):
                _send_back(game, piece)
                changed = True


@njit
def _meet_bombs(game: Game) -> None:
    """Decide every meeting of an agent and a bomb, and only then apply the kicks and the refusals."""
    for bomb in bomb_slots(game):
        for agent in range(MAX_AGENTS):
            if not game.alive[agent] or game.aim[agent] != game.aim[bomb]:
                continue
            if not _is_moving(game, agent):
                game.refused[bomb] = _is_moving(game, bomb)
                continue
            landing = game.aim[agent] + OFFSETS[game.action[agent]]
            is_free = game.terrain[landing] == PASSAGE and game.agent_claims[landing] + game.bomb_claims[landing] == 0
            if game.can_kick[agent] and is_free:
                game.partner[agent] = bomb
                game.partner[bomb] = agent
            else:
                game.refused[agent] = True
                game.refused[bomb] = True

    for bomb in bomb_slots(game):
        if game.partner[bomb] != NO_PARTNER:
            game.direction[bomb] = game.action[game.partner[bomb]]
            game.bomb_claims[game.aim[bomb]] = 0
            game.aim[bomb] += OFFSETS[game.direction[bomb]]
            game.bomb_claims[game.aim[bomb]] += 1
    for piece in range(MAX_AGENTS + game.n_bombs):
        if game.refused[piece]:
            _send_back(game, piece)


@njit
def _settle_late_conflicts(game: Game) -> None:
    changed = True
    while changed:
        changed = False
        for piece in range(MAX_AGENTS + game.n_bombs):
            aim, partner = game.aim[piece], game.partner[piece]
            # A bomb kicked back onto its own home is not moving, yet its kick can be cancelled.
            if not _is_moving(game, piece) and partner == NO_PARTNER:
                continue
            agents, bombs = game.agent_claims[aim], game.bomb_claims[aim]
            same_kind, other_kind = (agents, bombs) if piece < MAX_AGENTS else (bombs, agents)
            if same_kind > 1 or other_kind > 0:
                _send_back(game, piece)
                if partner != NO_PARTNER:
                    _send_back(game, partner)
                    game.partner[piece] = NO_PARTNER
                    game.partner[partner] = NO_PARTNER
                changed = True


@njit
def _arrive(game: Game) -> None:
    for bomb in bomb_slots(game):
        if not _is_moving(game, bomb) and game.partner[bomb] == NO_PARTNER:
            game.direction[bomb] = STAY
        game.cell[bomb] = game.aim[bomb]

    for agent in range(MAX_AGENTS):
        if _is_moving(game, agent):
            cell = game.aim[agent]
            item = game.terrain[cell]
            game.cell[agent] = cell
            game.terrain[cell] = PASSAGE
            if item == EXTRA_BOMB:
                game.ammo[agent] = min(game.ammo[agent] + 1, MAX_POWER)
            elif item == EXTRA_RANGE:
                game.strength[agent] = min(game.strength[agent] + 1, MAX_POWER)
            elif item != PASSAGE:
                game.can_kick[agent] = True
