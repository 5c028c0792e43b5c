"""The Pommerman task: its environments, encoding, expert, demonstrations and agent."""

import copy
import json
from types import SimpleNamespace
from unittest.mock import Mock

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.maskable.utils import get_action_masks
from scipy.sparse.csgraph import dijkstra
from stable_baselines3.common.env_checker import check_env as sb3_check_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import VecMonitor

from sb3_silfd import SILfD
from sb3_silfd.envs import load_demos
from sb3_silfd.envs.pommerman import encoding, lookahead, task
from sb3_silfd.envs.pommerman.agent import PolicyAgent
from sb3_silfd.envs.pommerman.boards import FREE_FOR_ALL, ONE_VS_ONE, TWO_AGENTS, start_game
from sb3_silfd.envs.pommerman.engine import is_over, step
from sb3_silfd.envs.pommerman.env import PommermanEnv
from sb3_silfd.envs.pommerman.expert import expert_action
from sb3_silfd.envs.pommerman.observation import game_seen, observe
from sb3_silfd.envs.pommerman.render import TILE, draw
from sb3_silfd.envs.pommerman.state import (
    DOWN,
    FOG,
    GAME,
    KICK,
    LAY,
    LEFT,
    RIGHT,
    RIGID,
    STAY,
    UP,
    WOOD,
    add_bomb,
    as_square,
    cell_at,
)
from sb3_silfd.envs.pommerman.vec_env import PommermanVecEnv, batched

LARGE, SMALL = "SILfD/Pommerman-v0", "SILfD/PommermanSmall-v0"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SB3_SILFD_CACHE", str(tmp_path / "cache"))


def new_game(variant, seed):
    game = np.zeros(1, GAME)[0]
    start_game(game, variant, seed)
    return game


def clone(game):
    return np.array([game], GAME)[0]


@pytest.fixture(scope="module")
def states():
    """States from random play by strong agents that can kick, in which the first agent is alive."""
    rng, states = np.random.default_rng(0), []
    for seed in range(60):
        game = new_game(seed % 3, seed)
        game.ammo[:], game.can_kick[:], game.strength[:4] = 2, True, 3
        while game.alive[0] and not is_over(game):
            states.append(clone(game))
            game.action[:] = rng.integers(6, size=4)
            step(game)
    assert sum(game.direction[4 : 4 + game.n_bombs].any() for game in states) > 10
    return states


@pytest.mark.parametrize("env_id, width", [(LARGE, 11), (SMALL, 8)])
def test_checkers_and_rendering(env_id, width):
    env = gym.make(env_id, render_mode="rgb_array").unwrapped
    check_env(env)
    sb3_check_env(env)
    assert env.render().shape == (width * TILE, width * TILE, 3)


def test_every_board_value_is_drawn_differently():
    board = np.array([[0, 1, 2, 3, 4, 6, 7, 8, 10, 11, 12, 13, 10]])
    bomb_life = np.array([[0, 0, 0, 5, 0, 0, 0, 0, 0, 0, 0, 0, 5]])
    image = draw({"board": board, "bomb_life": bomb_life, "flame_life": 3 * (board == 4)})
    assert len({tile.tobytes() for tile in np.hsplit(image, board.size)}) == board.size


def test_the_opponent_lays_no_bombs_so_standing_still_loses():
    env = PommermanEnv(ONE_VS_ONE)
    env.reset(seed=0)
    results, moves = zip(*[(env.step(STAY)[1:], env.game.action[1]) for _ in range(800)], strict=True)
    assert list(results) == [(0, False, False, {})] * 799 + [(-1, True, False, {"is_success": False})]
    np.testing.assert_allclose(np.bincount(moves) / 800, [0.2] * 5, atol=0.05)


@pytest.mark.parametrize("victims, reward", [([1], 1), ([0], -1), ([0, 1], -1)])
def test_only_a_win_pays(victims, reward):
    env = PommermanEnv(ONE_VS_ONE)
    env.reset(seed=0)
    for agent in victims:
        add_bomb(env.game, int(env.game.cell[agent]), 1, 2, STAY, 0)
    assert env.step(STAY)[1:] == (reward, True, False, {"is_success": reward == 1})
    with pytest.raises(gym.error.ResetNeeded):
        env.step(STAY)


def test_bad_input_is_refused_before_it_reaches_the_engine():
    env, vec_env = PommermanEnv(), PommermanVecEnv(SMALL, 2)
    for call in (lambda: env.step(0), env.action_masks, lambda: vec_env.step([0, 0]), lambda: get_action_masks(vec_env)):
        with pytest.raises(gym.error.ResetNeeded):
            call()
    env.reset(), vec_env.reset()
    for action in (-1, 6, 1.5, None):
        with pytest.raises(ValueError, match="from 0 to 5"):
            env.step(action)
        with pytest.raises(ValueError, match="from 0 to 5"):
            vec_env.step(np.array([0, action]))
    with pytest.raises(ValueError, match="Expected 2 actions"):
        vec_env.step(np.array([0]))
    with pytest.raises(ValueError, match="variant"):
        PommermanEnv(FREE_FOR_ALL)
    with pytest.raises(ValueError, match="Only Pommerman"):
        PommermanVecEnv("CartPole-v1")


def test_the_batch_plays_the_same_games_as_single_envs(tmp_path):
    single = make_vec_env(SMALL, 3, seed=5)
    batch = batched(make_vec_env(SMALL, 3, seed=5, monitor_dir=str(tmp_path)))
    assert isinstance(batch.unwrapped, PommermanVecEnv)
    np.testing.assert_array_equal(batch.reset(), single.reset())
    rng, lengths = np.random.default_rng(0), []
    for _ in range(150):
        np.testing.assert_array_equal(get_action_masks(batch), get_action_masks(single))
        actions = [single.env_method("expert_action", indices=0)[0], *rng.integers(6, size=2)]
        actual, expected = batch.step(np.array(actions)), single.step(np.array(actions))
        for info in (*actual[3], *expected[3]):
            info.get("episode", {}).pop("t", None)
        np.testing.assert_equal(actual, expected)
        lengths += [info["episode"]["l"] for info in expected[3] if "episode" in info]
    np.testing.assert_array_equal(batch.render(), single.render())
    batch.close()
    assert len(lengths) > 5 and sorted(load_results(str(tmp_path))["l"]) == sorted(lengths)


def test_batching_drops_no_wrapper():
    venv = make_vec_env(SMALL, 2, env_kwargs={"max_episode_steps": 5})
    assert batched(venv) is venv


def test_a_copied_batch_goes_on_alike():
    batch = PommermanVecEnv(SMALL, 2)
    batch.reset()
    twin = copy.deepcopy(batch)
    for _ in range(25):
        np.testing.assert_equal(twin.step(np.array([LAY, DOWN])), batch.step(np.array([LAY, DOWN])))


def test_features_masks_and_expert_need_only_the_official_observation(states):
    for game in states:
        seen = game_seen(observe(game, 0))
        features = encoding.features_of(game)
        assert features.min() >= 0 and features.max() <= 1
        np.testing.assert_array_equal(encoding.features_of(seen), features)
        np.testing.assert_array_equal(encoding.mask_of(seen), encoding.mask_of(game))
        assert expert_action(seen) == expert_action(game)


def test_a_masked_action_is_the_same_as_staying(states):
    n_masked = 0
    for game in states[::3]:
        outcomes = []
        for action in [STAY, *np.flatnonzero(~encoding.mask_of(game))]:
            after = clone(game)
            task.play(after, int(action))
            outcomes.append(observe(after, 0))
        np.testing.assert_equal(outcomes[1:], outcomes[:1] * (len(outcomes) - 1))
        n_masked += len(outcomes) - 1
    assert n_masked > 100


def test_features_and_mask_of_a_known_position():
    game = new_game(ONE_VS_ONE, 0)
    terrain = as_square(game.terrain, 8)
    terrain[:] = 0
    terrain[1, 0], terrain[0, 2], terrain[2, 0] = WOOD, KICK, RIGID
    game.cell[:2], game.strength[0], game.ammo[0] = (cell_at(0, 0), cell_at(1, 2)), 3, 0
    add_bomb(game, cell_at(0, 1), 4, 2, STAY, 0)
    features = encoding.features_of(game)
    cells = dict(zip(map(tuple, encoding.WINDOW.tolist()), features[: encoding.ROUTE].reshape(25, 7), strict=True))
    expected = {  # blocked, wood, bomb, item, opponent, will burn, urgency
        (0, 0): [0, 0, 0, 0, 0, 1, 0.7],
        (0, 1): [1, 0, 1, 0, 0, 1, 0.7],
        (0, 2): [0, 0, 0, 1, 0, 1, 0.7],
        (0, 3): [0, 0, 0, 0, 0, 0, 0],
        (1, 0): [1, 1, 0, 0, 0, 0, 0],
        (1, 2): [1, 0, 0, 0, 1, 0, 0],
        (2, 0): [1, 0, 0, 0, 0, 0, 0],
        (0, -3): [1, 0, 0, 0, 0, 0, 0],
    }
    np.testing.assert_allclose([cells[offset] for offset in expected], list(expected.values()), rtol=1e-6)
    np.testing.assert_allclose(features[encoding.ROUTE :], [0, 0, 0, 1, 1 / 3, 0, 0.5, 0], rtol=1e-6)
    assert encoding.mask_of(game).tolist() == [True, False, False, False, True, False]


def test_the_forecast_is_what_happens_without_agents(states):
    for game in states[::3]:
        future, fire = clone(game), lookahead.forecast_fire(game, False)
        future.alive[:], future.hidden[:] = False, 0
        for time in range(lookahead.HORIZON + 1):
            step(future)
            np.testing.assert_array_equal(fire >> time & 1, future.flames > 0)


def test_route_lengths_against_scipy():
    for seed in range(30):
        game = new_game(seed % 3, seed)
        rows, columns = np.divmod(np.arange(169), 13)
        adjacent = abs(rows - rows[:, None]) + abs(columns - columns[:, None]) == 1
        costs = np.select([game.terrain == RIGID, game.terrain == WOOD], [0, lookahead.WOOD_COST], 1)
        expected = dijkstra(adjacent * costs, indices=game.cell[1 : game.n_agents], min_only=True)
        lengths = lookahead.route_lengths(game)
        filled = lengths != lookahead.UNREACHED
        assert filled[game.cell[0]] and (lengths[filled] == expected[filled]).all()


@pytest.mark.parametrize("variant", [TWO_AGENTS, ONE_VS_ONE])
def test_the_expert_wins_95_percent_of_500_games(variant):
    wins = 0
    for seed in range(500):
        game, reward = new_game(variant, seed), 0
        while not reward:
            reward = task.play(game, expert_action(game))
        wins += reward == 1
    assert wins >= 475


def test_demonstrations():
    demos = load_demos(LARGE, n_good=3, n_useless=2)
    assert demos.returns.tolist() == [1, 1, 1, -1, -1]
    assert len({episode.observations[:20].tobytes() for episode in demos}) == 5
    for episode in demos:
        assert episode.terminated and episode.action_masks[np.arange(len(episode)), episode.actions].all()
        assert not episode.action_masks.all()


def test_a_policy_learns_and_wins_from_either_seat_of_the_official_interface():
    env = VecMonitor(PommermanVecEnv(SMALL, 16))
    settings = {"n_steps": 64, "batch_size": 512, "sil_kwargs": {"warm_start_steps": 1000}, "seed": 0}
    model = SILfD("MlpPolicy", env, load_demos(SMALL, n_good=150), base="maskable_ppo", **settings).learn(4096)
    assert np.mean(evaluate_policy(model, env, 32)[0]) > 0

    agent, rng = PolicyAgent(model), np.random.default_rng(0)
    for seat in (0, 1):
        wins = 0
        for seed in range(40):
            game = new_game(ONE_VS_ONE, seed)
            while not is_over(game) and game.step_count < 200:
                game.action[seat], game.action[1 - seat] = agent.act(observe(game, seat), None), rng.integers(LAY)
                step(game)
            wins += game.alive[seat] and not game.alive[1 - seat]
        assert wins > 20


class Spy:
    observation_space = PommermanEnv().observation_space
    policy = Mock(spec=MaskableActorCriticPolicy)

    def predict(self, features, deterministic, action_masks=None):
        self.features, self.mask = features, action_masks
        return np.array(UP), None


def test_the_second_seat_sees_the_board_turned():
    first, second, spy = new_game(ONE_VS_ONE, 0), new_game(ONE_VS_ONE, 0), Spy()
    as_square(second.terrain, 8)[:] = np.flip(as_square(first.terrain, 8))
    add_bomb(first, cell_at(1, 3), 2, 2, LEFT, 0)
    add_bomb(second, cell_at(6, 4), 2, 2, RIGHT, 0)
    # Over HTTP the official engine sends JSON.
    as_json = json.loads(json.dumps(observe(second, 1), default=np.ndarray.tolist))
    for obs, action in ((observe(first, 0), UP), (as_json, DOWN)):
        assert PolicyAgent(spy).act(obs, None) == action
        np.testing.assert_equal([spy.features, spy.mask], [encoding.features_of(first), encoding.mask_of(first)])
    first.alive[0] = False
    assert PolicyAgent(spy).act(observe(first, 0), None) == STAY


@pytest.mark.parametrize(
    "variant, seat, axes, cell, direction, action",
    [
        (FREE_FOR_ALL, 1, 0, (9, 3), LEFT, DOWN),
        (FREE_FOR_ALL, 2, (0, 1), (9, 7), RIGHT, DOWN),
        (FREE_FOR_ALL, 3, 1, (1, 7), RIGHT, UP),
        (TWO_AGENTS, 1, (0, 1), (9, 7), RIGHT, DOWN),
    ],
)
def test_every_seat_sees_the_board_as_from_the_first(variant, seat, axes, cell, direction, action):
    first, other, spy = new_game(variant, 0), new_game(variant, 0), Spy()
    as_square(other.terrain, 11)[:] = np.flip(as_square(first.terrain, 11), axes)
    add_bomb(first, cell_at(1, 3), 2, 2, LEFT, 0)
    add_bomb(other, cell_at(*cell), 2, 2, direction, 0)
    assert PolicyAgent(spy).act(observe(other, seat)) == action
    np.testing.assert_equal([spy.features, spy.mask], [encoding.features_of(first), encoding.mask_of(first)])


def test_the_second_of_four_keeps_its_view_when_two_have_died():
    spy, game = Spy(), new_game(FREE_FOR_ALL, 0)
    spy.predict = lambda *args, **kwargs: (np.array(RIGHT), None)
    agent = PolicyAgent(spy)
    assert agent.act(observe(game, 1)) == RIGHT
    game.alive[2:], game.step_count = False, 50
    assert agent.act(observe(game, 1)) == RIGHT
    assert agent.act(observe(new_game(TWO_AGENTS, 0), 1)) == LEFT


@pytest.mark.parametrize(
    "change, message",
    [
        ({"board": np.full((8, 8), FOG)}, "fog"),
        ({"board": np.zeros((13, 13))}, "at most 11"),
        ({"board": np.full((8, 8), 11)}, "at most 4 agents"),
        ({"position": (8, 0)}, "off the 8x8 board"),
        ({"bomb_moving_direction": np.full((8, 8), 9)}, "bomb_moving_direction"),
        ({"flame_life": np.zeros((11, 11))}, "flame_life"),
    ],
)
def test_the_agent_refuses_what_it_cannot_read(change, message):
    with pytest.raises(ValueError, match=message):
        PolicyAgent(Spy()).act({**observe(new_game(ONE_VS_ONE, 0), 0), **change}, None)


def test_the_agent_refuses_a_model_of_another_task():
    with pytest.raises(ValueError, match="Expected a model for"):
        PolicyAgent(SimpleNamespace(observation_space=gym.spaces.Box(0, 1, (4,))))
