from pathlib import Path

import numpy as np
import pytest

from sb3_silfd import Demonstrations
from sb3_silfd.data.episode import Episode
from sb3_silfd.replay.demo_buffer import DemoReplayBuffer
from sb3_silfd.replay.demos import DemoStore, FittedDemos

FIXTURES = Path(__file__).parent / "fixtures"
TEMPLATE = {"obs": np.zeros((0, 1), np.float32), "action": np.zeros((0, 1), np.int64), "reward": np.zeros(0, np.float32)}


def demo(first_state, rewards, terminated=False):
    """Steps from each state to that state plus 1."""
    obs = np.arange(first_state, first_state + len(rewards) + 1, dtype=np.float32)[:, None]
    return Episode(obs, np.zeros((len(rewards), 1), np.int64), np.float32(rewards), terminated=terminated)


def make_buffer(*demos, size=100, n_envs=1, **kwargs):
    settings = {"gamma": 0.5, "alpha": 1.0, "eps": 0.0, "demo_bonus": 0.0, "seed": 0} | kwargs
    buffer = DemoReplayBuffer(DemoStore(TEMPLATE), size, n_envs, **settings)
    add_demos(buffer, *demos)
    return buffer


def add_demos(buffer, *demos):
    if demos:
        buffer.demos.add(FittedDemos(list(demos), Demonstrations(demos)))
        buffer.follow_demos()


def add(buffer, states, rewards, dones=False):
    obs = np.float32(states)[:, None]
    buffer.add(obs, {"reward": np.float32(rewards)}, obs + 1, np.zeros(len(obs), bool), np.full(len(obs), dones))


def states(buffer, rows):
    return buffer.obs(rows).ravel().tolist()


def by_state(buffer, read):
    rows = buffer.steps()
    return dict(zip(states(buffer, rows), read(rows).tolist(), strict=True))


def masses(buffer):
    return by_state(buffer, buffer.masses.take)


def three_step_returns(buffer):
    return by_state(buffer, lambda rows: buffer.targets(rows, [3]).returns[0])


def small_buffer():
    """Two demonstrated steps, then a ring that two envs have wrapped, with the first env's episode unfinished."""
    buffer = make_buffer(demo(0, [1, 2], terminated=True), size=8, n_envs=2)
    for t in range(-2, 3):
        add(buffer, [10 + t, 20 + t], [4, 8] if t >= 0 else [0, 0], dones=[t in (-2, -1), t in (-2, -1, 2)])
    priorities, rows = {0: 1, 1: 2, 12: 3, 22: 4, 11: 5, 21: 6, 10: 0, 20: 0}, buffer.steps()
    buffer.update_priorities(rows, np.array([priorities[state] for state in states(buffer, rows)], float))
    return buffer


def test_returns_stop_at_episode_ends_and_bootstrap_at_time_limits():
    buffer = make_buffer(demo(0, [1, 2, 4, 8], terminated=True), demo(10, [16, 32]))
    add(buffer, [20], [64])
    returns, discounts, next_obs = buffer.targets(buffer.steps(), [1, 3])
    assert returns[0].tolist() == [1, 2, 4, 8, 16, 32, 64]
    assert discounts[0].tolist() == [0.5, 0.5, 0.5, 0, 0.5, 0.5, 0.5]
    assert returns[1].tolist() == [1 + 1 + 1, 2 + 2 + 2, 4 + 4, 8, 16 + 16, 32, 64]
    assert discounts[1].tolist() == [0.125, 0, 0, 0, 0.25, 0.5, 0.5]
    assert next_obs.reshape(2, -1).tolist() == [[1, 2, 3, 4, 11, 12, 21], [3, 4, 4, 4, 12, 12, 21]]
    assert buffer.largest_return == 64


def test_rewards_are_normalised_one_by_one():
    targets = make_buffer(demo(0, [100, 100])).targets(np.array([0]), [1, 3], lambda rewards: rewards.clip(-10, 10))
    assert targets.returns.tolist() == [[10], [15]]


@pytest.mark.parametrize(("size", "n_envs"), [(1, 1), (1, 3), (7, 1), (17, 3)])
def test_exactly_the_steps_held_are_drawn_while_the_ring_wraps_and_demos_change(size, n_envs):
    rng = np.random.default_rng(0)
    buffer = make_buffer(demo(-3, [3, 4]), size=size, n_envs=n_envs)
    for t in range(60):
        add(buffer, t + 100 * np.arange(n_envs), np.zeros(n_envs), rng.random(n_envs) < 0.25)
        if t == 40:
            buffer.demos.clear()
        if t in (20, 40):
            add_demos(buffer, demo(-t, [1]))
        drawn = buffer.draw(100, beta=1)[0]
        assert set(drawn) == set(buffer.steps())
        shown = {-3, -2} if t < 20 else {-3, -2, -20} if t < 40 else {-40}
        assert set(states(buffer, drawn[buffer.is_demo(drawn)])) == shown


def test_priorities_and_weights():
    buffer = make_buffer(demo(0, [0]), alpha=0.5, eps=1.0, demo_bonus=5.0)
    add(buffer, [1], [0])
    assert masses(buffer) == pytest.approx({0: 7**0.5, 1: 2**0.5})
    buffer.update_priorities(buffer.steps(), np.array([3.0, 0.0]))
    add(buffer, [2], [0])  # enters at the largest priority so far, 3
    assert masses(buffer) == {0: 3, 1: 1, 2: 2}
    rows, weights = buffer.draw(600, beta=0.5)
    drawn = np.array(states(buffer, rows), int)
    assert np.bincount(drawn) == pytest.approx([300, 100, 200], abs=1)
    assert weights == pytest.approx(np.array([3**-0.5, 1, 2**-0.5])[drawn])
    add_demos(buffer, demo(7, [0]))
    assert masses(buffer) == {0: 3, 7: 3, 1: 1, 2: 2}


def test_a_priority_reaches_its_env_and_row():
    buffer = make_buffer(demo(0, [0, 0]), size=12, n_envs=3)
    for t in range(5):
        add(buffer, [100 + t, 200 + t, 300 + t], [0, 0, 0])
    rows, _ = buffer.draw(110, beta=1)
    buffer.update_priorities(rows, np.equal(states(buffer, rows), 203).astype(float))
    assert states(buffer, buffer.draw(20, beta=1)[0]) == [203] * 20


def test_demo_ratio_makes_two_buffers():
    buffer = make_buffer(demo(0, [0, 0]))
    assert (buffer.draw(8, beta=1, demo_ratio=0)[0] < 2).all()  # nothing else yet
    add(buffer, [2], [0])
    buffer.update_priorities(buffer.steps(), np.array([100.0, 300.0, 1.0]))
    rows, weights = buffer.draw(16, beta=1, demo_ratio=0.25)
    assert states(buffer, rows) == [0] + [1] * 3 + [2] * 12
    assert weights == pytest.approx([1] + [1 / 3] * 3 + [1] * 12)
    assert np.mean([buffer.draw(4, 1, demo_ratio=0.05)[0] < 2 for _ in range(500)]) == pytest.approx(0.05, abs=0.015)


def test_errors():
    with pytest.raises(ValueError, match="empty"):
        make_buffer().draw(4, beta=1)
    with pytest.raises(ValueError, match="diverged"):
        small_buffer().update_priorities(np.array([0]), np.array([np.nan]))
    with pytest.raises(ValueError, match="2 envs cannot go on in 1"):
        make_buffer().load(FIXTURES / "demo_replay_buffer_v1.npz", truncate_last_traj=False)


@pytest.mark.parametrize("truncate", [False, True])
@pytest.mark.parametrize("version", [1, 2, "fresh"])
def test_load(tmp_path, version, truncate):
    path = FIXTURES / f"demo_replay_buffer_v{version}.npz"
    if version == "fresh":
        small_buffer().save(path := tmp_path / "buffer.npz")
    buffer = make_buffer(n_envs=2)
    buffer.load(path, truncate)
    assert {state: mass for state, mass in masses(buffer).items() if mass} == {0: 1, 1: 2, 12: 3, 22: 4, 11: 5, 21: 6}
    assert (buffer.n_demos, buffer.max_priority, buffer.largest_return) == (2, 6, 14)
    assert three_step_returns(buffer).items() >= {0: 2, 1: 2, 11: 6, 12: 4, 21: 12, 22: 8}.items()
    add(buffer, [13, 30], [4, 8])
    assert three_step_returns(buffer).items() >= {12: 4 if truncate else 6, 13: 4, 22: 8, 30: 8}.items()


def test_loading_merges_the_demos_and_keeps_their_priorities():
    buffer = make_buffer(demo(50, [1]), demo(0, [1, 2], terminated=True), n_envs=2)
    buffer.load(FIXTURES / "demo_replay_buffer_v1.npz")
    assert states(buffer, buffer.demos.steps()) == [0, 1, 50]
    assert buffer.samplers[0].priorities.tolist() == [1, 2, 0, 6, 0]


def test_loading_a_buffer_without_demos_keeps_the_present_ones(tmp_path):
    plain = make_buffer()
    add(plain, [5], [2])
    plain.save(tmp_path / "buffer")
    buffer = make_buffer(demo(0, [1, 2]))
    buffer.load(tmp_path / "buffer", truncate_last_traj=False)
    add(buffer, [6], [2])
    assert three_step_returns(buffer) == {0: 2, 1: 2, 5: 3, 6: 2}


def test_a_damaged_file_is_named_and_leaves_the_buffer_as_it_was(tmp_path):
    buffer, path = small_buffer(), tmp_path / "buffer.pkl"
    before = masses(buffer)
    buffer.save(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match=r"buffer\.pkl"):
        buffer.load(path)
    with pytest.raises(ValueError, match="kind 'demo_replay', got 'sil'"):
        buffer.load(FIXTURES / "models_v1" / "SIL.pkl")
    assert masses(buffer) == before
