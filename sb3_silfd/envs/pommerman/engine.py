"""One step of the fully observable game, for two or four agents."""

from sb3_silfd.envs.pommerman.movement import move_pieces
from sb3_silfd.envs.pommerman.state import (
    BOMB_LIFE,
    LAY,
    MAX_AGENTS,
    MAX_POWER,
    MAX_STEPS,
    N_CELLS,
    NEW_FLAME,
    OFFSETS,
    PASSAGE,
    RIGID,
    STAY,
    WOOD,
    Game,
    add_bomb,
    bomb_slots,
    has_bomb,
)
from sb3_silfd.utils.jit import njit

_EXPLODED = -1


@njit
def step(game: Game) -> None:
    """Play the joint action in ``game.action``. Living agents' actions must lie in 0 to 5: nothing is checked here."""
    _age_flames(game)
    for agent in range(MAX_AGENTS):
        if game.alive[agent] and game.action[agent] == LAY and can_lay(game, agent):
            lay_bomb(game, agent)
    move_pieces(game)
    _explode_bombs(game)
    for agent in range(MAX_AGENTS):
        if game.flames[game.cell[agent]]:
            game.alive[agent] = False
    game.step_count += 1


@njit
def can_lay(game: Game, agent: int) -> bool:
    """Whether the agent has ammo and stands on no bomb."""
    return game.ammo[agent] > 0 and not has_bomb(game, game.cell[agent])


@njit
def lay_bomb(game: Game, agent: int) -> None:
    """Spend one ammo on a bomb under the agent."""
    game.ammo[agent] -= 1
    add_bomb(game, game.cell[agent], BOMB_LIFE, game.strength[agent], STAY, agent)


@njit
def n_alive(game: Game) -> int:
    """Number of living agents."""
    count = 0
    for agent in range(MAX_AGENTS):
        count += game.alive[agent]
    return count


@njit
def is_over(game: Game) -> bool:
    """Whether at most one agent is left or time is up."""
    return n_alive(game) <= 1 or game.step_count >= MAX_STEPS


@njit
def official_reward(game: Game, agent: int) -> int:
    """The reward that the official engine pays the agent for the step just played."""
    if n_alive(game) == 1:
        return 1 if game.alive[agent] else -1
    if game.step_count >= MAX_STEPS:
        return -1
    return 0 if game.one_vs_one or game.alive[agent] else -1


@njit
def _age_flames(game: Game) -> None:
    """A flame that goes out reveals the item hidden there, unless a younger flame still burns on the cell."""
    # Written without branches, so that it compiles to vector instructions.
    for cell in range(N_CELLS):
        flames, hidden, terrain = game.flames[cell], game.hidden[cell], game.terrain[cell]
        game.terrain[cell] = hidden if flames == 1 else terrain
        game.hidden[cell] = 0 if flames & 1 else hidden
        game.flames[cell] = flames >> 1


@njit
def _explode_bombs(game: Game) -> None:
    for bomb in bomb_slots(game):
        game.life[bomb] -= 1

    n_exploded, changed = 0, True
    while changed:
        changed = False
        for bomb in bomb_slots(game):
            if game.life[bomb] == 0 or (game.life[bomb] > 0 and game.flames[game.cell[bomb]] != 0):
                _blast(game, bomb)
                n_exploded += 1
                changed = True
    if n_exploded == 0:
        return

    # Wood stood until now, so that no second blast of the chain passed through it.
    for cell in range(N_CELLS):
        terrain = game.terrain[cell]
        game.terrain[cell] = PASSAGE if game.flames[cell] & NEW_FLAME else terrain
    bombs = bomb_slots(game)
    game.n_bombs = 0
    for bomb in bombs:
        if game.life[bomb] != _EXPLODED:
            add_bomb(game, game.cell[bomb], game.life[bomb], game.strength[bomb], game.direction[bomb], game.owner[bomb])


@njit
def _blast(game: Game, bomb: int) -> None:
    game.life[bomb] = _EXPLODED
    game.ammo[game.owner[bomb]] = min(game.ammo[game.owner[bomb]] + 1, MAX_POWER)
    game.flames[game.cell[bomb]] |= NEW_FLAME
    for direction in range(1, LAY):
        for reach in range(1, game.strength[bomb]):
            cell = game.cell[bomb] + reach * OFFSETS[direction]
            if game.terrain[cell] == RIGID:
                break
            game.flames[cell] |= NEW_FLAME
            if game.terrain[cell] == WOOD:
                break
