import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env as gymnasium_check
from stable_baselines3.common.env_checker import check_env as sb3_check

from sb3_silfd import Demonstrations
from sb3_silfd.envs import load_demos

CHAIN = "SILfD/Chain-v0"


@pytest.mark.parametrize("one_hot", [False, True])
def test_passes_the_checkers(one_hot):
    env = gym.make(CHAIN, one_hot=one_hot, render_mode="rgb_array").unwrapped
    gymnasium_check(env)
    sb3_check(env)
    assert env.render().shape == (320, 320, 3)


def test_one_step_left_loses_the_prize():
    actions = iter([1] * 20 + [0] + [1] * 18)
    demos = Demonstrations.record(CHAIN, lambda _: next(actions), 1)
    assert demos.returns.tolist() == [-38]
    assert demos[0].observations[-1].tolist() == pytest.approx([1, 37 / 39])


def test_bundled_demos_follow_the_envs_options():
    assert load_demos(CHAIN).returns.tolist() == [100] + [0] * 99
    demos = load_demos(gym.make(CHAIN, size=5, one_hot=True), n_good=2, n_useless=1)
    assert demos.returns.tolist() == [100, 100, 0]
    assert demos[0].observations.argmax(axis=1).tolist() == [0, 6, 12, 18, 24]
    with pytest.raises(ValueError, match="No demonstrations come with CartPole-v1"):
        load_demos("CartPole-v1")
