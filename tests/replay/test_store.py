"""The stores, samplers and views, against plain lists of episodes."""

import numpy as np
import pytest
from gymnasium import spaces

from sb3_silfd import Demonstrations
from sb3_silfd.data.episode import Episode
from sb3_silfd.replay.demos import DemoStore, FittedDemos, step_template
from sb3_silfd.replay.samplers import DemoSampler, Prioritized, Uniform, best_of, mixture
from sb3_silfd.replay.store import EpisodeStore, JoinedStores
from sb3_silfd.replay.views import later_rows, transitions, windows

TEMPLATE = step_template(np.zeros(0, np.int64), spaces.Discrete(2))


def episode(states, rewards, terminated=True, **fields):
    rewards = None if rewards is None else np.float32(rewards)
    return Episode(np.asarray(states), np.zeros(len(states) - 1, int), rewards, terminated=terminated, **fields)


def demo_store(*episodes, template=TEMPLATE):
    store = DemoStore(template)
    add(store, *episodes)
    return store


def add(store, *episodes, trusted=False):
    store.add(FittedDemos(list(episodes), Demonstrations(episodes), trusted))


@pytest.mark.parametrize(("capacity", "n_envs"), [(4, 1), (12, 3), (7, 1), (17, 3), (1000, 4)])
def test_views_of_interleaved_episodes_match_lists_while_the_ring_wraps(capacity, n_envs):
    rng = np.random.default_rng(0)
    stores = JoinedStores(demo_store(episode([-3, -2, -1], [3, 4])), EpisodeStore(TEMPLATE, capacity))
    shown = [(-3, 3, -2, False), (-2, 4, -1, True)]
    future, episodes = {-3: (shown, 0), -2: (shown, 1)}, [[] for _ in range(n_envs)]
    states = np.arange(n_envs)
    for t in range(1, 60):
        rewards, dones = rng.integers(-4, 5, n_envs), rng.random(n_envs) < 0.25
        terminated, next_states = dones & (rng.random(n_envs) < 0.5), 100 * t + np.arange(n_envs)
        stores.agent.add_steps(states, {"reward": rewards}, next_states, terminated, dones)
        for env in range(n_envs):
            future[states[env]] = episodes[env], len(episodes[env])
            episodes[env].append((states[env], rewards[env], next_states[env], terminated[env]))
            episodes[env] = [] if dones[env] else episodes[env]
        states = next_states + 50 * dones
        if t == 30:
            stores.agent.cut_episodes()
            episodes = [[] for _ in range(n_envs)]

        rows = rng.permutation(stores.join(stores.demos.steps(), stores.agent.steps()))
        returns, discounts, next_rows = transitions(stores, rows, 3, 0.5)
        window_rows, valid = windows(stores, rows, 3)
        first, last = (stores.obs(later_rows(stores, rows, np.full(len(rows), fraction))) for fraction in (0.0, 1.0))
        assert len(rows) >= 2 + n_envs
        for k, state in enumerate(stores.obs(rows)):
            steps, start = future[state]
            window = steps[start : start + 3]
            assert returns[k] == sum(step[1] * 0.5**i for i, step in enumerate(window))
            assert discounts[k] == (0 if window[-1][3] else 0.5 ** len(window))
            assert stores.obs(next_rows[k : k + 1]) == window[-1][2]
            assert stores.obs(window_rows[k]).tolist() == [step[0] for step in (window + window[-1:] * 2)[:3]]
            assert valid[k].tolist() == [i < len(window) for i in range(3)]
            assert (first[k], last[k]) == (window[0][2], steps[-1][2])


def test_each_demonstration_keeps_its_return_names_and_trust():
    store = demo_store(episode([0, 1, 2], [-1, -1], id="a", group="night"), episode([3, 4], [-3], terminated=False))
    add(store, episode([5, 6, 7, 8, 9], None), trusted=True)
    assert store.info["total_reward"] == pytest.approx([-2, -3, np.nan], nan_ok=True)
    # The second was cut off a step short of the first, and is charged for that step at its own mean reward.
    assert store.info["score"].tolist() == [-2, -6, -np.inf]
    assert (store.ids, store.info["group"].tolist()) == (["a", 1, 2], ["night", None, None])
    trusted = store.steps_of(store.info["trusted"])
    assert (store.obs(trusted).tolist(), store.numbers(trusted).tolist()) == ([5, 6, 7, 8], [2] * 4)
    assert store.obs(store.starts).tolist() == [0, 3, 5]


def test_images_are_shared_with_their_source_and_the_last_may_be_missing():
    frames = np.arange(3, dtype=np.uint8)[:, None, None] * np.ones((64, 64), np.uint8)
    short = Episode(frames[:2], np.zeros(2, int), np.zeros(2))
    store = demo_store(short, episode(frames, [0, 0]), template=step_template(frames[:0], spaces.Discrete(2)))
    assert store.obs(np.arange(6))[:, 0, 0].tolist() == [0, 1, 1, 0, 1, 2]
    assert all(np.shares_memory(item.observations, frames) for item in store.episodes())


def test_uniform_draws_are_even_over_steps_and_follow_additions():
    store, rng = demo_store(episode([0, 1], [0])), np.random.default_rng(0)
    sampler = Uniform(store)
    add(store, episode([2, 3, 4, 5], [0, 0, 0]))
    assert np.bincount(sampler.sample(20_000, rng), minlength=6) / 5000 == pytest.approx([1, 0, 1, 1, 1, 0], abs=0.05)


def test_priorities_survive_growth_but_neither_overwriting_nor_clearing():
    store, ring = demo_store(episode([0, 1], [0])), EpisodeStore(TEMPLATE, 4)
    growing, wrapping = Prioritized(store), Prioritized(ring)
    growing.update([0], [2])
    add(store, episode(range(9), [0] * 8))
    assert growing.priorities.tolist() == [2] + [0] * 10
    store.clear()
    assert growing.total == 0
    for expected in ([0, 0], [1, 0, 0, 0], [0, 0, 1, 0]):
        rows = ring.add_episode({"obs": np.zeros(2), "action": np.zeros(1)}, True)
        assert wrapping.priorities.tolist() == expected
        wrapping.update(rows[:1], [1])


@pytest.mark.parametrize(
    ("scores", "fraction", "kept"),
    [
        ([3, 1, 4, 2], 0.5, [3, 4]),
        ([3, 1, 2], 0.5, [3, 2]),
        ([3, 1, 2], 0.01, [3]),
        ([0, 0, 0, 1], 0.5, [1]),
        ([0, 1, 1, 1, 2], 0.5, [1, 1, 1, 2]),
        ([1, 1], 0.5, [1, 1]),
        ([0, 0, 1], 1, [0, 0, 1]),
    ],
)
def test_the_best_fraction_never_splits_a_tie(scores, fraction, kept):
    assert np.array(scores)[best_of(np.array(scores), fraction)].tolist() == kept


def test_trusted_steps_get_at_least_half_of_a_batch_whatever_they_return():
    store, rng = demo_store(episode([0] * 10, [1] * 9), episode([1, 1], [0])), np.random.default_rng(0)
    sampler = DemoSampler(store, best_fraction=0.5)
    assert np.bincount(store.obs(sampler.sample(100, rng))).tolist() == [100]
    add(store, episode([2, 2], [-5]), trusted=True)
    assert np.bincount(store.obs(sampler.sample(100, rng))).tolist() == [50, 0, 50]
    add(store, episode([2] * 27, None), trusted=True)
    assert np.bincount(store.obs(sampler.sample(100, rng))).tolist() == [25, 0, 75]


def test_a_mixture_keeps_its_shares_and_passes_on_that_of_an_empty_store():
    full, empty, rng = Uniform(demo_store(episode([0, 1], [0]))), Uniform(EpisodeStore(TEMPLATE, 4)), np.random.default_rng(0)
    assert [len(rows) for rows in mixture([full, empty, full], [1, 5, 3], 16, rng)] == [4, 0, 12]
    assert np.mean([len(mixture([full, full], [0.05, 0.95], 4, rng)[0]) for _ in range(1000)]) == pytest.approx(0.2, abs=0.04)
    with pytest.raises(ValueError, match="empty"):
        mixture([empty], [1], 4, rng)
