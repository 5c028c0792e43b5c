"""One small scenario for each rule of the engine, with outcomes worked out by hand."""

import numpy as np
import pytest
from scipy import ndimage

from sb3_silfd.envs.pommerman.boards import FREE_FOR_ALL, ONE_VS_ONE, TWO_AGENTS, start_game
from sb3_silfd.envs.pommerman.engine import is_over, official_reward, step
from sb3_silfd.envs.pommerman.observation import observe
from sb3_silfd.envs.pommerman.state import (
    DOWN,
    EXTRA_BOMB,
    GAME,
    KICK,
    LAY,
    LEFT,
    MAX_AGENTS,
    PASSAGE,
    RIGHT,
    RIGID,
    STAY,
    UP,
    WOOD,
    add_bomb,
    as_square,
    cell_at,
    game_on,
)

# Indexed by board value: passage, rigid, wood, bomb, flame, (fog), three items, (nobody), four agents
SYMBOLS = ".#wo*?brk?ABCD"
SLIDING = {"o": STAY, "^": UP, "v": DOWN, "<": LEFT, ">": RIGHT}


def scene(picture, kick=False, life=9, strength=2):
    """A game from rows separated by spaces and filled up with rigid walls. Arrows are sliding bombs; A owns every bomb."""
    rows = picture.split()
    width = max(len(rows), len(rows[0]))
    board = np.full((width, width), RIGID)
    board[: len(rows), : len(rows[0])] = [[max(SYMBOLS.find(symbol), PASSAGE) for symbol in row] for row in rows]
    game = game_on(board)
    for row, symbols in enumerate(rows):
        for column, symbol in enumerate(symbols):
            cell = cell_at(row, column)
            if symbol in SLIDING:
                add_bomb(game, cell, life, strength, SLIDING[symbol], 0)
            elif symbol == "*":
                game.flames[cell] = 4
            elif symbol in "ABCD":
                agent = "ABCD".index(symbol)
                game.n_agents += 1
                game.cell[agent], game.alive[agent], game.can_kick[agent] = cell, True, kick
                game.ammo[agent], game.strength[agent] = 1, 2
    return game


def play(game, *actions, times=1):
    game.action[:] = [*actions, *[STAY] * (MAX_AGENTS - len(actions))]
    for _ in range(times):
        step(game)
    return game


def assert_shows(game, picture):
    obs, rows = observe(game, 0), picture.split()
    shown = np.array(list(SYMBOLS))[obs["board"]]
    arrows = np.array(list(SLIDING))[obs["bomb_moving_direction"].astype(int)]
    shown = np.where(shown == "o", arrows, shown)
    assert " ".join("".join(row) for row in shown[: len(rows), : len(rows[0])]) == picture


MOVES = {
    "four directions": ("A..B .... C..D", [DOWN, LEFT, RIGHT, UP], "..B. A..D .C.."),
    "edges and walls stop agents": ("A.B# .Cw.", [UP, RIGHT, RIGHT], "A.B# .Cw."),
    "an agent follows another": ("AB.", [RIGHT, RIGHT], ".AB"),
    "four agents circle": ("AB DC", [RIGHT, DOWN, LEFT, UP], "DA CB"),
    "agents do not swap": ("AB", [RIGHT, LEFT], "AB"),
    "agents contest a cell": ("A.B", [RIGHT, LEFT], "A.B"),
    "a standing agent blocks": ("AB", [RIGHT], "AB"),
    "a refusal passes down a queue": ("ABC.D", [RIGHT, RIGHT, RIGHT, LEFT], "ABC.D"),
    "bombs contest a cell": (">.. .^.", [], "o.. .o."),
    "a bomb slides": (">..", [], ".>."),
    "edges, walls and items stop bombs": ("<>#>w>k", [], "oo#owok"),
    "bombs do not swap": ("><", [], "oo"),
    "a bomb follows another": (">>.", [], ".>>"),
    "a resting bomb stops a bomb": (">o.", [], "oo."),
    "a standing agent stops a bomb": (">A.", [], "oA."),
    "a bomb follows an agent": (">A.", [RIGHT], ".>A"),
    "an agent follows a bomb": ("A>.", [RIGHT], ".A>"),
    "a bomb blocks an agent": ("Ao.", [RIGHT], "Ao."),
    "agent and bomb do not swap": ("A<.", [RIGHT], "Ao."),
    "agent and bomb contest a cell": ("A.<", [RIGHT], "A.o"),
    "a bounce blocks the agent behind": ("ABo.", [RIGHT, RIGHT], "ABo."),
    "a bounce stops the bomb behind": (">Ao.", [RIGHT], "oAo."),
    "a flame kills": ("A*", [RIGHT], ".*"),
}
KICKS = {
    "a kick": ("Ao.", [RIGHT], ".A>"),
    "a kick after a swap": ("A<.", [RIGHT], ".A>"),
    "a return kick": ("A.<", [RIGHT], ".A>"),
    "a kick sideways": (".v. A..", [RIGHT], "... .A>"),
    "not off the board": ("Ao", [RIGHT], "Ao"),
    "not into wood": ("Aow", [RIGHT], "Aow"),
    "not into an item": ("Aob", [RIGHT], "Aob"),
    "not into an agent": ("AoB", [RIGHT], "AoB"),
    "not into a bomb": ("Aoo.", [RIGHT], "Aoo."),
    "not into a leftover claim": ("..B Ao. ..C", [RIGHT, DOWN, UP], "..B Ao. ..C"),
    "into a cell just left": ("AoB.", [RIGHT, RIGHT], ".A>B"),
    "into a flame, which sets it off": ("Ao*.", [RIGHT], ".***"),
    "two kicks onto one cell cancel": ("Ao.oB", [RIGHT, LEFT], "Ao.oB"),
    "a cancelled kick blocks the agent behind": ("CAo.oB", [RIGHT, LEFT, RIGHT], "CAo.oB"),
    "a bounce onto the landing cell cancels": ("AoBo#", [RIGHT, RIGHT], "AoBo#"),
    "a return kick is cancelled": ("A.<oB", [RIGHT, LEFT], "A.ooB"),
}


@pytest.mark.parametrize("name", [*MOVES, *KICKS])
def test_movement(name):
    before, actions, after = {**MOVES, **KICKS}[name]
    assert_shows(play(scene(before, kick=name in KICKS), *actions), after)


def test_a_stopped_bomb_does_not_start_again():
    assert_shows(play(play(scene(">A..")), RIGHT, times=2), "o..A")


def test_the_dead_block_nothing_and_do_nothing():
    game = scene("AB.")
    game.alive[1] = False
    assert_shows(play(play(game, RIGHT, LAY), RIGHT, RIGHT), "..A")
    assert game.n_bombs == 0 and observe(game, 1)["position"] == (0, 1)


def test_a_bomb_from_laying_to_cold_ground():
    game = play(scene("A..."), LAY)
    assert_shows(game, "A...")
    assert game.ammo[0] == 0 and observe(game, 0)["bomb_life"][0, 0] == 9
    assert_shows(play(play(game, RIGHT, times=2), LAY, times=6), "o.A.")
    for flame_life in (3, 2, 1):
        assert_shows(play(game), "**A.")
        assert observe(game, 0)["flame_life"][0].tolist() == [flame_life, flame_life, 0, 0]
    assert game.ammo[0] == 1
    assert_shows(play(game, LEFT), ".A..")


def test_one_bomb_a_cell_with_the_strength_it_was_laid_with():
    game = scene("Ar")
    game.ammo[0] = 3
    play(play(play(game, LAY, times=2), RIGHT), LAY)
    assert game.ammo[0] == 1 and observe(game, 0)["bomb_blast_strength"][0].tolist() == [2, 3]


@pytest.mark.parametrize("start, end", [(2, 3), (10, 10)])
def test_items_and_their_limits(start, end):
    game = scene("Abrk")
    game.ammo[0] = game.strength[0] = start
    obs = observe(play(game, RIGHT, times=3), 0)
    assert (obs["ammo"], obs["blast_strength"], obs["can_kick"]) == (end, end, True)
    assert_shows(game, "...A")


def test_an_item_is_taken_in_the_step_of_death():
    game = play(scene("Ako", life=1), RIGHT)
    assert game.can_kick[0] and not game.alive[0]


@pytest.mark.parametrize(
    "before, strength, after",
    [
        ("..... ..... ..o.. ..... .....", 2, "..... ..*.. .***. ..*.. ....."),
        (".#o..ww", 9, ".#****w"),
        ("oAkB..", 5, "*****."),
        ("oow.", 9, "***."),
    ],
)
def test_blast_shapes(before, strength, after):
    assert_shows(play(scene(before, life=1, strength=strength)), after)


def test_a_chain_runs_against_list_order_and_pays_a_dead_owner_up_to_the_limit():
    game = scene(".oooA.o")
    game.life[MAX_AGENTS + 2], game.ammo[0], game.alive[0] = 1, 8, False
    assert_shows(play(game), "*****.o")
    assert game.ammo[0] == 10


def test_a_revealed_item_is_there_in_the_same_step():
    game = scene("ow.A", life=1)
    game.hidden[cell_at(0, 1)] = KICK
    assert_shows(play(play(game, LEFT), times=2), "**A.")
    assert play(game, LEFT).can_kick[0] and not game.hidden.any()

    game = scene("*<")
    game.flames[cell_at(0, 0)], game.hidden[cell_at(0, 0)] = 1, KICK
    assert_shows(play(game), "ko")


def test_an_item_is_lost_under_a_second_flame():
    game = scene("*o", life=1)
    game.hidden[cell_at(0, 0)] = EXTRA_BOMB
    assert play(game).flames[cell_at(0, 0)] == 0b110 and observe(game, 0)["flame_life"][0, 0] == 3
    assert_shows(play(game, times=3), "..")
    assert not game.hidden.any()


@pytest.mark.parametrize(
    "one_vs_one, alive, step_count, rewards, over",
    [
        (False, [1, 0, 1, 0], 798, [0, -1, 0, -1], False),
        (False, [0, 0, 1, 0], 799, [-1, -1, 1, -1], True),
        (False, [1, 1, 1, 0], 799, [-1, -1, -1, -1], True),
        (False, [0, 0, 0, 0], 5, [-1, -1, -1, -1], True),
        (True, [1, 1, 0, 0], 5, [0, 0], False),
        (True, [1, 0, 0, 0], 5, [1, -1], True),
        (True, [0, 0, 0, 0], 5, [0, 0], True),
        (True, [0, 0, 0, 0], 799, [-1, -1], True),
    ],
)
def test_rewards_and_endings(one_vs_one, alive, step_count, rewards, over):
    game = scene("ABCD")
    game.one_vs_one, game.alive[:], game.step_count = one_vs_one, alive, step_count
    play(game)
    assert [official_reward(game, agent) for agent in range(len(rewards))] == rewards and is_over(game) == over


@pytest.mark.parametrize(
    "variant, width, starts, n_walls, n_items, enemies",
    [
        (FREE_FOR_ALL, 11, [(1, 1), (9, 1), (9, 9), (1, 9)], 36, 20, [11, 12, 13]),
        (TWO_AGENTS, 11, [(1, 1), (9, 9)], 36, 20, [11, 12, 13]),
        (ONE_VS_ONE, 8, [(1, 1), (6, 6)], 16, 10, [11]),
    ],
)
def test_generated_boards(variant, width, starts, n_walls, n_items, enemies):
    game, boards, items = np.zeros(1, GAME)[0], [], []
    for seed in range(400):
        start_game(game, variant, seed)
        obs, hidden = observe(game, 0), as_square(game.hidden, width)
        board = obs["board"]
        assert [tuple(np.argwhere(board == value)[0]) for value in obs["alive"]] == starts
        assert (obs["ammo"], obs["blast_strength"], obs["can_kick"], obs["enemies"]) == (1, 2, False, enemies)
        assert (board == RIGID).sum() == (board == WOOD).sum() == n_walls
        assert (hidden > 0).sum() == n_items and (board[hidden > 0] == WOOD).all()
        regions, _ = ndimage.label(board != RIGID)
        assert ((board == PASSAGE) & (regions != regions[-2, -2])).sum() <= 4
        boards.append(np.where(board > WOOD, PASSAGE, board))
        items.extend(hidden[hidden > 0])
    boards = np.array(boards)
    assert (boards == boards.transpose(0, 2, 1)).all() and len(np.unique(boards, axis=0)) == len(boards)
    np.testing.assert_allclose(np.bincount(items)[EXTRA_BOMB:] / len(items), [1 / 3] * 3, atol=0.03)

    clear, fixed = np.eye(width, dtype=bool), np.zeros((width, width), bool)
    for row, column in starts:
        for distance in range(3):
            clear[row + (distance if row == 1 else -distance), column] = True
            clear[row, column + (distance if column == 1 else -distance)] = True
    if variant == FREE_FOR_ALL:
        fixed[[1, 9], 4:7] = fixed[4:7, [1, 9]] = True
    assert ((boards == PASSAGE).all(axis=0) == clear).all() and ((boards == WOOD).all(axis=0) == fixed).all()
    rigid_share = (boards == RIGID).mean(axis=0)[~clear & ~fixed]
    np.testing.assert_allclose(rigid_share, rigid_share.mean(), atol=0.15)
