"""Replay games recorded from the official engine. POMMERMAN_TRACES names the file."""

import os

import numpy as np
import pytest

from sb3_silfd.envs.pommerman.boards import ONE_VS_ONE
from sb3_silfd.envs.pommerman.engine import is_over, official_reward, step
from sb3_silfd.envs.pommerman.observation import observe
from sb3_silfd.envs.pommerman.state import MAX_AGENTS, STRIDE, add_bomb, as_square, cell_at, game_on

MAPS = ("bomb_blast_strength", "bomb_life", "bomb_moving_direction", "flame_life")


@pytest.fixture
def traces(request):
    # A file that was asked for by name must exist; only the fallback may be skipped.
    path = os.environ.get("POMMERMAN_TRACES")
    if not path:
        path = request.getfixturevalue("shared_dir") / "pommerman" / "traces.npz"
        if not path.exists():
            pytest.skip("Set POMMERMAN_TRACES to a file of recorded games")
    with np.load(path) as archive:
        return dict(archive)


def recorded_state(traces, index, row):
    size, n_agents = traces["size"][index], traces["n_agents"][index]
    return {
        **{key: traces[key][row, :size, :size] for key in ("board", "hidden", "flames")},
        "obs_maps": traces["obs_maps"][row, :, :size, :size],
        "agents": traces["agents"][row, :n_agents],
        "bombs": traces["bombs"][traces["bomb_offset"][row] : traces["bomb_offset"][row + 1]],
        "step_count": traces["step_count"][row],
    }


def engine_state(game):
    obs = observe(game, 0)
    rows, columns = game.cell // STRIDE - 1, game.cell % STRIDE - 1
    agents, bombs = slice(game.n_agents), slice(MAX_AGENTS, MAX_AGENTS + game.n_bombs)
    return {
        "board": obs["board"],
        "hidden": as_square(game.hidden, game.width),
        "flames": as_square(game.flames, game.width),
        "obs_maps": np.array([obs[key] for key in MAPS]),
        "agents": np.array([x[agents] for x in (rows, columns, game.alive, game.ammo, game.strength, game.can_kick)]).T,
        "bombs": np.array([x[bombs] for x in (rows, columns, game.life, game.strength, game.direction, game.owner)]).T,
        "step_count": obs["step_count"],
    }


def game_from(state, variant):
    game = game_on(state["board"])
    game.one_vs_one, game.step_count, game.n_agents = variant == ONE_VS_ONE, state["step_count"], len(state["agents"])
    as_square(game.hidden, game.width)[:] = state["hidden"]
    as_square(game.flames, game.width)[:] = state["flames"]
    for agent, (row, column, *attributes) in enumerate(state["agents"].tolist()):
        game.cell[agent] = cell_at(row, column)
        game.alive[agent], game.ammo[agent], game.strength[agent], game.can_kick[agent] = attributes
    for row, column, *attributes in state["bombs"].tolist():
        add_bomb(game, cell_at(row, column), *attributes)
    return game


def test_every_recorded_game_replays_exactly(traces):
    assert len(traces["variant"]) > 0
    for index, variant in enumerate(traces["variant"]):
        first, end = traces["offset"][index : index + 2]
        game = game_from(recorded_state(traces, index, first), variant)
        agents = range(game.n_agents)
        for row in range(first, end):
            where = f"game {index}, step {row - first}"
            if row > first:
                game.action[:] = traces["actions"][row]
                step(game)
                assert [official_reward(game, i) for i in agents] == traces["rewards"][row, agents].tolist(), where
                assert is_over(game) == traces["done"][row], where
            actual = engine_state(game)
            for key, expected in recorded_state(traces, index, row).items():
                assert np.array_equal(actual[key], expected), f"{key} in {where}:\n{actual[key]}\nexpected\n{expected}"
        assert is_over(game)
        survivors = np.flatnonzero(game.alive)
        assert traces["winner"][index] == (survivors[0] if len(survivors) == 1 else -1), f"winner of game {index}"
