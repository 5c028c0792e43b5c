"""The network must see a demonstration exactly as it would see the same steps coming through the wrappers."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecCheckNan, VecFrameStack, VecNormalize, VecTransposeImage

from sb3_silfd import Demonstrations
from sb3_silfd.acting.collector import EpisodeCollector
from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.replay.demos import fit_demos
from sb3_silfd.utils.observations import join_observations, named_arrays, take_rows

N_STEPS = 5


def make_space(kind):
    vector, image = spaces.Box(-50, 90, (3,)), spaces.Box(0, 255, (12, 10, 3), np.uint8)
    return {"vector": vector, "image": image, "dict": spaces.Dict(vector=vector, image=image)}[kind]


class Film(gym.Env):
    """Shows the same frames in every episode."""

    def __init__(self, kind):
        self.observation_space, self.action_space, self.source = make_space(kind), spaces.Discrete(2), make_space(kind)

    def reset(self, seed=None, options=None):
        self.source.seed(0)
        self.t = 0
        return self.source.sample(), {}

    def step(self, action):
        self.t += 1
        return self.source.sample(), 30.0 * self.t, False, self.t == N_STEPS, {}


WRAPPERS = {
    "normalize": VecNormalize,
    "normalize_vector": lambda env: VecNormalize(env, norm_obs_keys=["vector"]),
    "clip": lambda env: VecNormalize(env, clip_obs=0.5),
    "stack": lambda env: VecFrameStack(env, 3),
    "transpose": VecTransposeImage,
    "check": VecCheckNan,
}


def assert_same(actual, expected):
    for name, array in named_arrays(expected).items():
        np.testing.assert_allclose(named_arrays(actual)[name], array, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "wrappers"),
    [
        ("vector", ""),
        ("vector", "normalize"),
        ("vector", "clip"),
        ("vector", "stack normalize"),
        ("vector", "normalize check stack"),
        ("vector", "stack normalize stack"),
        ("image", "stack transpose"),
        ("image", "transpose stack"),
        ("image", "transpose normalize stack"),
        ("dict", "normalize_vector stack transpose"),
        ("dict", "normalize"),
    ],
)
def test_demos_and_collected_episodes_look_like_live_steps(kind, wrappers):
    env = DummyVecEnv([lambda: Film(kind)] * 2)
    for name in wrappers.split():
        env = WRAPPERS[name](env)
    view = EnvView(env)
    demos = fit_demos(view, Demonstrations.record(Film(kind), lambda _: 0, n_episodes=1))
    view.prime(demos.source)
    if view.normalizer is not None:
        view.normalizer.training = False

    obs = env.reset()
    collector = EpisodeCollector(view, obs, np.ones(2, bool), max_steps=100)
    for _ in range(2):
        seen, paid = [], []
        for _ in range(N_STEPS):
            seen.append(join_observations(np.array, [take_rows(obs, 1)]))
            obs, rewards, dones, infos = env.step(np.zeros(2, int))
            paid.append(rewards[1])
            ended = collector.step(np.zeros(2, int), obs, rewards, dones, infos)
        live = join_observations(np.concatenate, [*seen, join_observations(np.array, [infos[1]["terminal_observation"]])])
        collected, score = ended[1]
        assert (score, collected.truncated, collected.terminated) == (450, True, False)
        for episode in (demos.episodes[0], collected):
            assert_same(view.normalize_obs(episode.observations), live)
            np.testing.assert_allclose(view.normalize_reward(episode.rewards), paid, rtol=1e-5)
        # What is stored is raw, not clipped, so it stays right when the statistics move.
        steps = slice(N_STEPS)
        assert_same(take_rows(collected.observations, steps), take_rows(demos.episodes[0].observations, steps))


def test_the_last_stack_is_exact_while_the_statistics_move():
    env = VecFrameStack(VecNormalize(DummyVecEnv([lambda: Film("vector")])), 8)
    view = EnvView(env)
    collector = EpisodeCollector(view, env.reset(), np.ones(1, bool), max_steps=100)
    [(collected, _)] = [item for _ in range(N_STEPS) for item in collector.step(np.zeros(1, int), *env.step([0]))]
    demos = fit_demos(view, Demonstrations.record(Film("vector"), lambda _: 0, n_episodes=1))
    assert_same(collected.observations, demos.episodes[0].observations)


def test_only_fresh_statistics_are_fitted_to_the_demos():
    env = VecNormalize(DummyVecEnv([lambda: Film("vector")]), gamma=0.5)
    view = EnvView(env)
    demos = fit_demos(view, Demonstrations.record(Film("vector"), lambda _: 0, n_episodes=1))
    view.prime(demos.source)
    view.prime(demos.source)
    assert env.obs_rms.count == pytest.approx(N_STEPS + 1, abs=1e-3)
    assert env.obs_rms.mean == pytest.approx(demos.episodes[0].observations.mean(axis=0), abs=1e-2)
    assert env.ret_rms.mean == pytest.approx(np.mean([30, 75, 127.5, 183.75, 241.875]), rel=1e-3)


def test_held_statistics_stay_put_and_leave_room_for_an_input_that_was_still():
    env = VecNormalize(DummyVecEnv([lambda: Film("vector")]))
    env.obs_rms.update(np.array([[0.01, 0, 7], [0.03, 0, 7]] * 5000))
    EnvView(env).hold_statistics()
    env.reset()
    for _ in range(20):
        env.step([0])
    assert env.normalize_obs(np.array([0.04, 2, 7])) == pytest.approx([2, 2, 0], abs=0.05)


def test_the_collector_drops_a_begun_episode_and_keeps_the_tail_of_a_long_one():
    env = DummyVecEnv([lambda: Film("vector")] * 2)
    collector = EpisodeCollector(EnvView(env), env.reset(), np.array([False, True]), max_steps=2)
    ended = [item for _ in range(N_STEPS) for item in collector.step(np.zeros(2, int), *env.step(np.zeros(2, int)))]
    assert [(episode.rewards.tolist(), score) for episode, score in ended] == [([120, 150], 450)]
