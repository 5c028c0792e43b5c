import numpy as np
import pytest
from gymnasium import spaces

from sb3_silfd.data.episode import Episode
from sb3_silfd.demonstrations import Demonstrations
from sb3_silfd.replay import sil_buffer
from sb3_silfd.replay.demos import DemoStore, FittedDemos, step_template
from sb3_silfd.replay.sil_buffer import Critic, SILBuffer

GAMMA = 0.5


def episode(states, rewards, terminated=True):
    return Episode(np.float32(states)[:, None], np.zeros(len(rewards), int), np.float32(rewards), terminated=terminated)


def random_episode(rng):
    n_steps = rng.integers(1, 9)
    return episode(rng.normal(size=n_steps + 1), rng.normal(size=n_steps), bool(rng.integers(2)))


def make_buffer(demos, size=50):
    store = DemoStore(step_template(np.zeros((0, 1), np.float32), spaces.Discrete(2)))
    store.add(FittedDemos(demos, Demonstrations(demos)))
    return SILBuffer(size, store)


def linear_critic(slope, rewards=lambda rewards: rewards):
    return Critic(lambda store, rows: slope * store.obs(rows)[:, 0], rewards, GAMMA)


def oracle_priorities(episodes, slope):
    priorities = []
    for item in episodes:
        values = slope * item.observations[:, 0]
        for t in range(len(item)):
            total = sum(GAMMA**k * reward for k, reward in enumerate(item.rewards[t:]))
            total += 0 if item.terminated else GAMMA ** (len(item) - t) * values[-1]
            priorities.append(max(total - values[t], 0))
        priorities.append(0)
    return priorities


def test_returns_and_priorities_by_hand():
    buffer = make_buffer([episode([1, 5, 8], [2, 4]), episode([1, 5, 8], [2, 4], terminated=False)])
    buffer.refresh(linear_critic(1), 0)
    # Terminated: 2 + 4/2 and 4. Truncated, with V(last) = 8: 2 + 8/2 and 4 + 8/2.
    assert buffer.get(np.array([0, 1, 3, 4])).returns.tolist() == [4, 4, 6, 8]
    assert buffer.samplers[0].priorities.tolist() == [3, 0, 0, 5, 3, 0]


def test_rewards_are_normalised_one_by_one():
    buffer = make_buffer([episode([0, 0, 0], [100, 100])])
    buffer.refresh(linear_critic(0, lambda rewards: rewards.clip(-10, 10)), 0)
    assert buffer.get(np.array([0])).returns.tolist() == [15]


@pytest.mark.parametrize("seed", range(5))
def test_bounded_sweeps_catch_up_with_a_moving_critic(seed, monkeypatch):
    monkeypatch.setattr(sil_buffer, "CHUNK", 4)
    rng = np.random.default_rng(seed)
    demos, own = [random_episode(rng) for _ in range(6)], []
    buffer = make_buffer(demos)
    for _ in range(40):
        own.append(random_episode(rng))
        buffer.add(own[-1], own[-1].rewards.sum())
        buffer.refresh(linear_critic(rng.normal()), 7)

    batch_sizes = []
    critic = Critic(lambda store, rows: batch_sizes.append(len(rows)) or 0.3 * store.obs(rows)[:, 0], np.asarray, GAMMA)
    for _ in range(20):
        batch_sizes.clear()
        buffer.refresh(critic, 7)
        assert sum(batch_sizes) <= 2 * 7
    assert buffer.samplers[0].priorities == pytest.approx(oracle_priorities(demos, 0.3), abs=1e-5)
    ring = buffer.agent.rows_between(0, buffer.agent.n_appended)
    assert buffer.samplers[1].priorities[ring] == pytest.approx(oracle_priorities(own, 0.3)[-50:], abs=1e-5)


def test_a_demo_at_zero_priority_comes_back_when_the_critic_falls():
    buffer = make_buffer([episode([1, 1], [2])])
    buffer.refresh(linear_critic(5), 2)
    assert buffer.total_priority == 0
    buffer.refresh(linear_critic(0.5), 2)
    assert buffer.total_priority == 1.5


def test_sampling_frequencies_follow_the_advantages_with_no_demo_bonus():
    rng = np.random.default_rng(0)
    episodes = [random_episode(rng) for _ in range(4)]
    buffer = make_buffer(episodes)
    for item in episodes:
        buffer.add(item, item.rewards.sum())
    buffer.refresh(linear_critic(1), 0)
    expected = np.array(oracle_priorities(episodes * 2, 1))
    counts = np.bincount(np.concatenate([buffer.sample(4, rng) for _ in range(10_000)]), minlength=len(expected))
    assert counts / counts.sum() == pytest.approx(expected / expected.sum(), abs=0.005)
    assert not counts[expected == 0].any()


def test_only_episodes_above_the_threshold_have_priority():
    buffer = make_buffer([episode([0, 0], [1]), episode([0, 0], [3])])
    buffer.min_score = 2
    buffer.refresh(linear_critic(0), 0)
    assert buffer.samplers[0].priorities.tolist() == [0, 0, 3, 0]
    buffer.min_score, buffer.chosen = 0, np.array([True, False])
    buffer.refresh(linear_critic(0), 4)
    assert buffer.samplers[0].priorities.tolist() == [1, 0, 0, 0] and buffer.episode_scores().tolist() == [1, -np.inf]


def test_episode_scores_forget_evicted_episodes_but_no_demo(tmp_path):
    rng = np.random.default_rng(0)
    buffer, scores = make_buffer([episode([0, 0], [0.5])], size=6), []
    for score in rng.normal(size=40):
        buffer.add(episode([0, 0], [score]), score)
        scores.append(score)
        assert sorted(buffer.episode_scores()) == pytest.approx(sorted([0.5, *scores[-3:]]))
        if len(scores) % 7 == 0:
            buffer.save(tmp_path / "buffer")
            buffer.load(tmp_path / "buffer")
