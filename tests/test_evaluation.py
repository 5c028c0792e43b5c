import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from scipy import stats
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_silfd import BC, SIL, Demonstrations, evaluate
from sb3_silfd.acting import scoring
from sb3_silfd.utils.intervals import mean_estimate, paired_rate_difference, rate_estimate, unpaired_difference
from tests.cue_env import Cue


class Lottery(gym.Env):
    """One step, which pays the start's luck, of deviation 100, plus the action. Any positive pay is a success."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Box(0, 100, (1,))

    def __init__(self, key="is_success"):
        self.key = key

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.luck = np.float32(self.np_random.normal(0, 100, 1).round())
        return self.luck, {}

    def step(self, action):
        pay = float(self.luck[0] + action[0])
        return self.luck, pay, True, False, {self.key: pay > 0}


def test_intervals_against_known_values():
    # t(0.975, 2) = 4.303, and the standard error is 1 / sqrt(3)
    assert mean_estimate(np.array([1.0, 2, 3])) == pytest.approx((2, -0.484, 4.484), abs=1e-3)
    # With no failure, Wilson's lower bound is n / (n + z^2)
    assert rate_estimate(np.ones(10, bool)) == pytest.approx((1, 10 / 13.8415, 1), abs=1e-4)
    # 3.5 wins and 0.5 losses of 10: 0.3 +- 1.96 sqrt(4 - 0.9) / 10
    assert paired_rate_difference(np.arange(8) < 5, np.arange(8) < 2) == pytest.approx((3 / 8, -0.045, 0.645), abs=1e-3)
    first, second = np.array([1.0, 5, 2, 9]), np.array([0.0, 1, 1])
    expected = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert unpaired_difference(first, second)[1:] == pytest.approx(tuple(expected))


@pytest.mark.parametrize("key", ["is_success", "success"])
def test_a_small_gain_shows_through_much_luck(key, capsys):
    demos = Demonstrations.record(Lottery(), lambda _: 1, 30, seed=0)
    result = evaluate({"idle": lambda _: 0, "keen": lambda _: 3}, Lottery(key), demos=demos)
    assert result.difference("keen", "idle") == (3, 3, 3)
    assert result.mean_return("keen").high - result.mean_return("keen").low == pytest.approx(40, abs=8)
    assert result.success_rate("idle").value == np.mean(result["idle"].returns > 0)
    rows = {line.split("  ")[0]: line for line in capsys.readouterr().out.splitlines()}
    assert "+3 (+3 to +3)" in rows["keen - idle (paired)"] and f" {demos.returns.mean():.0f} (" in rows["demonstrations"]
    assert f"{result['keen'].returns.mean() - demos.returns.mean():+.0f} (" in rows["keen - demonstrations"]


def test_the_starts_depend_on_the_seed_alone():
    def returns(env, n_episodes=9, seed=0):
        return next(iter(evaluate(lambda _: 0, env, n_episodes, seed, verbose=0).values())).returns.tolist()

    assert returns(Lottery()) == returns(make_vec_env(Lottery, 4, seed=5)) == returns(Lottery(), 20)[:9]
    assert not set(scoring.episode_seeds(0, 1000)) & set(scoring.episode_seeds(1, 1000))


def test_each_policy_sees_what_it_knows_and_the_env_is_left_alone(tmp_path):
    task, env = Cue(), VecFrameStack(VecNormalize(make_vec_env(Cue, 2)), 2)
    normalized, plain = (BC("MlpPolicy", own, task.demos(), 0.01, 16, seed=0).learn(50) for own in (env, Cue()))
    normalized.save(tmp_path / "normalized")
    count = env.obs_rms.count
    policies = [normalized, plain, tmp_path / "normalized", lambda obs: task.answers[int(obs[0]) - 100]]
    result = evaluate(policies, env, 4, verbose=0)
    assert list(result) == ["BC #1", "BC #2", str(tmp_path / "normalized"), "<lambda>"]
    assert all((scores.returns == 5).all() for scores in result.values()) and result.success_rate() is None
    assert env.training and env.obs_rms.count == count

    SIL("MlpPolicy", Cue()).save(tmp_path / "raw")
    with pytest.raises(ValueError, match="trained on raw observations"):
        evaluate(tmp_path / "raw", VecNormalize(make_vec_env(Cue)))


def test_sampling_repeats_and_leaves_the_generators_alone():
    model, state = PPO("MlpPolicy", Lottery()), th.get_rng_state()
    result = evaluate([model, model, lambda _: 0], Lottery(), 20, deterministic=False, verbose=0)
    assert result.difference("PPO #2", "PPO #1") == (0, 0, 0) and result.difference("PPO #1", "<lambda>").low > 0
    assert th.equal(state, th.get_rng_state())


def test_an_env_that_never_ends_is_capped(monkeypatch):
    monkeypatch.setattr(scoring, "MAX_EPISODE_STEPS", 7)

    def lengths(env, **kwargs):
        return evaluate({"still": lambda _: 0}, env, 2, verbose=0, **kwargs)["still"].lengths.tolist()

    with pytest.warns(UserWarning, match="no time limit.*after 7 steps"):
        assert lengths(gym.make("Pendulum-v1").unwrapped) == [7, 7]
    assert lengths(gym.make("Pendulum-v1", 9)) == [9, 9] and lengths("Pendulum-v1", max_episode_steps=3) == [3, 3]
