from pathlib import Path

import numpy as np
import pytest

from sb3_silfd.replay.demo_buffer import DemoReplayBuffer, transition_rows

FIXTURE = Path(__file__).parent / "fixtures" / "demo_replay_buffer_v1.npz"


def steps(states, rewards, terminated=False):
    """Steps from each state to that state plus 1."""
    obs = np.array(states, np.float32).reshape(-1, 1)
    actions = np.zeros((len(obs), 1), np.int64)
    return transition_rows(obs, obs + 1, actions, np.array(rewards, np.float32), np.broadcast_to(terminated, len(obs)))


def make_buffer(size=100, n_envs=1, **kwargs):
    settings = {"gamma": 0.5, "n_steps": 3, "alpha": 1.0, "eps": 0.0, "demo_bonus": 0.0, "seed": 0} | kwargs
    return DemoReplayBuffer(steps([], []), size, n_envs, **settings)


def add(buffer, states, rewards, dones=False, terminated=False):
    buffer.add(steps(states, rewards, terminated), np.full(len(states), dones))


def targets(buffer, rows):
    return buffer.targets(np.array(rows), lambda rewards: rewards)


def states(buffer, rows):
    return buffer.store.get_obs(np.array(rows)).ravel().tolist()


def small_buffer():
    """Two demonstrated steps, then a ring of four that two envs have wrapped, with the first env's episode unfinished."""
    buffer = make_buffer(size=4, n_envs=2)
    buffer.set_demos([steps([0, 1], [1, 2], [False, True])])
    for t in range(3):
        add(buffer, [10 + t, 20 + t], [4, 8], dones=[False, t == 2])
    buffer.update_priorities(np.arange(6), np.arange(1.0, 7.0))
    return buffer


def test_returns_stop_at_episode_ends_and_bootstrap_at_time_limits():
    buffer = make_buffer()
    buffer.set_demos([steps([0, 1, 2, 3], [1, 2, 4, 8], [False, False, False, True]), steps([10, 11], [16, 32])])
    add(buffer, [20], [64])
    returns, discounts, next_obs = targets(buffer, range(7))
    assert returns[0].tolist() == [1, 2, 4, 8, 16, 32, 64]
    assert discounts[0].tolist() == [0.5, 0.5, 0.5, 0, 0.5, 0.5, 0.5]
    assert returns[1].tolist() == [1 + 1 + 1, 2 + 2 + 2, 4 + 4, 8, 16 + 16, 32, 64]
    assert discounts[1].tolist() == [0.125, 0, 0, 0, 0.25, 0.5, 0.5]
    assert next_obs.reshape(2, -1).tolist() == [[1, 2, 3, 4, 11, 12, 21], [3, 4, 4, 4, 12, 12, 21]]
    assert buffer.largest_return == 64


def test_rewards_are_normalised_one_by_one():
    buffer = make_buffer()
    buffer.set_demos([steps([0, 1], [100, 100])])
    assert buffer.targets(np.array([0]), lambda rewards: rewards.clip(-10, 10)).returns.tolist() == [[10], [15]]


@pytest.mark.parametrize(("size", "n_envs"), [(1, 1), (1, 3), (7, 1), (17, 3), (12, 4)])
def test_ring_matches_a_list_of_episodes_and_demos_outlive_it(size, n_envs):
    rng = np.random.default_rng(0)
    buffer = make_buffer(size, n_envs)
    buffer.set_demos([steps([-2, -1], [3, 4], [False, True])])
    future, episodes = {}, [[] for _ in range(n_envs)]
    for t in range(120):
        ids, rewards = t * n_envs + np.arange(n_envs), rng.integers(-4, 5, n_envs)
        dones = rng.random(n_envs) < 0.25
        terminated = dones & (rng.random(n_envs) < 0.5)
        add(buffer, ids, rewards, dones, terminated)
        for env in range(n_envs):
            future[ids[env]] = episodes[env], len(episodes[env])
            episodes[env].append((ids[env], rewards[env], terminated[env]))
            episodes[env] = [] if dones[env] else episodes[env]
        if t == 50:
            buffer.cut_episodes()
            episodes = [[] for _ in range(n_envs)]
        if t == 80:
            buffer.set_demos([steps([-9], [0]), steps([-2, -1], [3, 4], [False, True])])

        rows = range(buffer.n_demos, len(buffer))
        returns, discounts, next_obs = targets(buffer, rows)
        for k, state in enumerate(states(buffer, rows)):
            episode, start = future[state]
            window = episode[start : start + 3]
            assert returns[1, k] == sum(reward * 0.5**i for i, (_, reward, _) in enumerate(window))
            assert discounts[1, k] == (0 if window[-1][2] else 0.5 ** len(window))
            assert next_obs[len(rows) + k] == window[-1][0] + 1
    assert states(buffer, range(3)) == [-9, -2, -1]
    assert targets(buffer, [1]).returns.tolist() == [[3], [5]]
    assert set(buffer.draw(200, beta=1)[0]) == set(range(len(buffer)))


def test_priorities_and_weights():
    buffer = make_buffer(alpha=0.5, eps=1.0, demo_bonus=5.0)
    buffer.set_demos([steps([0], [0])])
    add(buffer, [1], [0])
    assert buffer.masses == pytest.approx([7**0.5, 2**0.5])
    buffer.update_priorities(np.array([0, 1]), np.array([3.0, 0.0]))
    add(buffer, [2], [0])  # enters at the largest priority so far, 3
    assert buffer.masses.tolist() == [3, 1, 2]
    rows, weights = buffer.draw(600, beta=0.5)
    assert np.bincount(rows) == pytest.approx([300, 100, 200], abs=1)
    assert weights == pytest.approx(np.array([3**-0.5, 1, 2**-0.5])[rows])


def test_a_priority_reaches_its_env_and_row():
    buffer = make_buffer(size=9, n_envs=3)
    buffer.set_demos([steps([0, 1], [0, 0])])
    for t in range(5):
        add(buffer, [100 + t, 200 + t, 300 + t], [0, 0, 0])
    rows, _ = buffer.draw(110, beta=1)
    buffer.update_priorities(rows, np.equal(states(buffer, rows), 203).astype(float))
    assert states(buffer, buffer.draw(20, beta=1)[0]) == [203] * 20


def test_demo_ratio_makes_two_buffers():
    buffer = make_buffer()
    buffer.set_demos([steps([0, 1], [0, 0])])
    assert (buffer.draw(8, beta=1, demo_ratio=0)[0] < 2).all()  # nothing else yet
    add(buffer, [2], [0])
    buffer.update_priorities(np.arange(3), np.array([100.0, 300.0, 1.0]))
    rows, weights = buffer.draw(16, beta=1, demo_ratio=0.25)
    assert np.bincount(rows).tolist() == [1, 3, 12]
    assert weights == pytest.approx(np.array([1, 1 / 3, 1])[rows])
    assert np.mean([buffer.draw(4, 1, demo_ratio=0.05)[0] < 2 for _ in range(500)]) == pytest.approx(0.05, abs=0.015)


def test_errors():
    with pytest.raises(ValueError, match="empty"):
        make_buffer().draw(4, beta=1)
    with pytest.raises(ValueError, match="diverged"):
        small_buffer().update_priorities(np.array([0]), np.array([np.nan]))
    with pytest.raises(ValueError, match="2 envs cannot go on in 1"):
        make_buffer().load(FIXTURE, truncate_last_traj=False)


@pytest.mark.parametrize("truncate", [False, True])
@pytest.mark.parametrize("fresh", [False, True], ids=["stored file", "fresh file"])
def test_load(tmp_path, fresh, truncate):
    path = FIXTURE
    if fresh:
        small_buffer().save(path := tmp_path / "buffer.npz")
    buffer = make_buffer(n_envs=2)
    buffer.load(path, truncate)
    assert (buffer.n_demos, states(buffer, range(6))) == (2, [0, 1, 12, 22, 11, 21])
    assert (buffer.masses.tolist(), buffer.max_priority, buffer.largest_return) == ([1, 2, 3, 4, 5, 6], 6, 14)
    assert targets(buffer, [0, 4, 5]).returns[1].tolist() == [2, 6, 12]
    add(buffer, [13, 30], [4, 8])
    assert states(buffer, range(6)) == [0, 1, 12, 22, 13, 30]
    assert targets(buffer, [2, 3]).returns[1].tolist() == [4 if truncate else 6, 8]


def test_loading_a_buffer_without_demos_keeps_the_present_ones(tmp_path):
    plain = make_buffer()
    add(plain, [5], [2])
    plain.save(tmp_path / "buffer")
    buffer = make_buffer()
    buffer.set_demos([steps([0, 1], [1, 2])])
    buffer.load(tmp_path / "buffer", truncate_last_traj=False)
    add(buffer, [6], [2])
    assert (buffer.n_demos, states(buffer, range(4))) == (2, [0, 1, 5, 6])
    assert targets(buffer, range(4)).returns[1].tolist() == [2, 2, 3, 2]
