"""Raw recordings, loaded for an env with gymnasium wrappers. The oracle is a recording on the wrapped env itself."""

import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

from sb3_silfd import Demonstrations

CAR = "MountainCar-v0"


def record(env):
    return Demonstrations.record(env, lambda _: 1, 2, seed=0)


def keyed():
    """A Dict whose keys are not in alphabetical order, and whose bounds prove no order."""
    part = spaces.Box(-9, 9, (1,))
    space = spaces.Dict([("x", part), ("v", part), ("text", spaces.Text(5))])
    env = wrappers.TransformObservation(gym.make(CAR, 5), lambda obs: {"x": obs[:1], "v": obs[1:], "text": "go"}, space)
    return wrappers.OrderEnforcing(env)


def halved(env):
    return wrappers.TransformReward(env, lambda reward: reward / 2)


def flattened(env):
    return wrappers.FlattenObservation(wrappers.FilterObservation(env, ["x", "v"]))


@pytest.mark.parametrize(
    "make, wrap",
    [
        (keyed, flattened),
        (keyed, lambda env: halved(flattened(env))),
        (keyed, lambda env: flattened(halved(env))),
        (lambda: gym.make("Blackjack-v1"), wrappers.FlattenObservation),
        (lambda: gym.make("FrozenLake-v1"), wrappers.FlattenObservation),
    ],
)
def test_data_that_fits_only_the_inner_env(make, wrap, assert_same):
    raw, expected = record(make()), record(wrap(make()))
    for env in (wrap(make()), VecNormalize(make_vec_env(lambda: wrap(make())))):
        demos = Demonstrations.load(raw, env)
        assert_same(demos, expected)
        assert_same(Demonstrations.load(demos, env), expected)
    with pytest.raises(ValueError, match="observations"):
        Demonstrations.load(raw, wrap(make()), raw=False)


@pytest.mark.skipif(sys.platform != "linux", reason="forks, to start at once")
def test_envs_in_other_processes():
    raw, env = record(keyed()), SubprocVecEnv([lambda: halved(flattened(keyed()))], "fork")
    try:
        with pytest.raises(ValueError, match="with one wrapped gymnasium env"):
            Demonstrations.load(raw, env)
        demos = Demonstrations.load(Demonstrations.load(raw, halved(flattened(keyed()))), env)
    finally:
        env.close()
    assert (demos.env_info.id, demos.env_info.max_episode_steps, demos.returns.tolist()) == (CAR, 5, [-2.5, -2.5])


def test_minigrid(assert_same):
    minigrid = pytest.importorskip("minigrid.wrappers")
    raw = record(env := gym.make("MiniGrid-Empty-5x5-v0", max_steps=5))
    assert_same(Demonstrations.load(raw, minigrid.ImgObsWrapper(env)), record(minigrid.ImgObsWrapper(env)))
    with pytest.raises(ValueError, match="FullyObsWrapper, which needs more than the recording holds"):
        Demonstrations.load(raw, minigrid.ImgObsWrapper(minigrid.FullyObsWrapper(env)))


def test_where_both_fit_the_caller_chooses(assert_same):
    raw, env = record(gym.make(CAR, 5)), halved(wrappers.TransformObservation(gym.make(CAR, 5), np.negative, None))
    assert_same(Demonstrations.load(raw, env), raw)
    passed = Demonstrations.load(raw, env, raw=True)
    assert_same(passed, record(env))
    assert_same(Demonstrations.load(passed, env, raw=True), passed)
    with pytest.raises(ValueError, match="give env="):
        Demonstrations.load(raw, raw=True)


@pytest.mark.parametrize(
    "wrap",
    [
        wrappers.NormalizeObservation,
        wrappers.NormalizeReward,
        wrappers.TimeAwareObservation,
        lambda env: wrappers.FrameStackObservation(env, 2),
        lambda env: wrappers.TransformReward(env, lambda reward: reward + np.random.default_rng().random()),
    ],
)
def test_wrappers_with_state_are_refused(wrap):
    env = wrap(gym.make(CAR, 5))
    with pytest.raises(ValueError, match=f"beneath {type(env).__name__}, which keeps state"):
        Demonstrations.load(record(gym.make(CAR, 5)), env, raw=True)
    assert not hasattr(env, "obs_rms") or env.obs_rms.count < 1
