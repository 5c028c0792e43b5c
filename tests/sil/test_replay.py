import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_silfd import SIL, Demonstrations, SILfD
from sb3_silfd.common.units import Units
from sb3_silfd.data.episode import Episode
from sb3_silfd.sil.replay import step_returns
from tests.cue_env import Cue


class Bandit(gym.Env):
    """Action 1 earns 1 more than action 0, beside luck that is the larger part of a return."""

    action_space = spaces.Discrete(2)

    def __init__(self, size=1):
        self.observation_space = spaces.Box(-1, 1, (size,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(self.observation_space.shape, np.float32), {}

    def step(self, action):
        return self.reset()[0], action + self.np_random.normal(), True, False, {}


def episode(actions, rewards, terminated=True):
    return Episode(np.ones((len(actions) + 1, 1), np.float32), np.array(actions), np.float32(rewards), terminated=terminated)


def stored(n_steps, ratio=40, **settings):
    """A model that holds episodes of random play, and has never trained."""
    model = SIL("MlpPolicy", Bandit(), sil_kwargs={"replay_ratio": ratio, **settings}, learning_rate=3e-3, seed=0)
    model._setup_learn(1)
    model._sil.start()
    add_play(model, n_steps)
    return model


def add_play(model, n_steps):
    rng = np.random.default_rng(0)
    for action in rng.integers(2, size=n_steps):
        reward = action + rng.normal()
        model.replay_buffer.add(episode([action], [reward]), reward)


def judged(model):
    """The probability of action 1, and the value."""
    values, log_probs, _ = model.policy.evaluate_actions(th.ones(1, 1), th.ones(1))
    return log_probs.exp().item(), values.item()


def test_returns_by_hand():
    """Every value is 2. With gamma 0.5, a step's return is r + 0.5 * (0.05 * 2 + 0.95 * the next one's)."""
    model = stored(0)
    model.gamma = 0.5
    model.policy.load_from_vector(0 * model.policy.parameters_to_vector())
    model.policy.value_net.bias.data.fill_(2)
    model.replay_buffer.add(episode([0, 0], [1, 4]), 5)
    model.replay_buffer.add(episode([0, 0, 0], [0, 0, 8], terminated=False), 8)
    rows, returns, advantages = step_returns(model._sil._imitator(Units(2.0)), np.array([[0, 1, 2, 3, 4], [2, 3, 4, 5, 6]]))
    # The first run stops inside the second episode, where the critic takes over.
    expected = np.array([2.95, 4, 1, 2.104375, 4.325, 9])
    assert rows.tolist() == [0, 1, 3, 3, 4, 5]
    np.testing.assert_allclose([returns, advantages], [expected / 2, (expected - 2) / 2], atol=1e-6)


@pytest.mark.parametrize("buffer_size", [100_000, 5001])
def test_it_learns_from_stored_steps_that_no_threshold_would_pass(buffer_size):
    model = stored(10_000, buffer_size=buffer_size)
    model._sil.replay(Units())
    probability, value = judged(model)
    # Of the mean clipped advantage, 0.70 is action 1's and 0.20 is action 0's.
    assert probability == pytest.approx(0.78, abs=0.08) and value == pytest.approx(0.5, abs=0.2)


def test_the_work_follows_the_new_steps():
    model = stored(4096, ratio=2)

    def n_updates():
        model._sil.replay(Units())
        return model.policy.optimizer.state[model.policy.value_net.bias]["step"].item()

    # Half of the rows are the last observations of episodes.
    assert n_updates() == n_updates() == 4096 / 256
    add_play(model, 1024)
    assert n_updates() == (4096 + 2 * 1024) / 256


def test_the_episodes_of_a_replaced_policy_are_not_replayed():
    model = stored(4096)
    before = judged(model)
    model._sil._forget_episodes()
    add_play(model, 1024)
    model._sil.replay(Units())
    assert judged(model) == before


def test_a_loaded_buffer_is_replayed(tmp_path):
    stored(4096).save_replay_buffer(tmp_path / "buffer")
    model = stored(10_000)
    model._sil._forget_episodes()
    model.load_replay_buffer(tmp_path / "buffer")
    model._sil.replay(Units())
    assert judged(model)[0] > 0.6


def test_it_is_on_for_large_tasks_and_a2c_unless_the_user_says_otherwise(tmp_path):
    def ratio(size, policy="MlpPolicy", **kwargs):
        demos = Demonstrations.record(Bandit(size), lambda _: 1, 2)
        SILfD(policy, Bandit(size), demos, **kwargs).save(tmp_path / "model")
        return SILfD.load(tmp_path / "model")._sil.config.replay_ratio

    assert ratio(40) == ratio(4, base="a2c") == 4
    assert ratio(4) == ratio(40, preset="paper") == ratio(40, "MlpLstmPolicy") == 0
    assert ratio(40, base="trpo") == ratio(40, learning_rate=1e-3) == 0
    assert ratio(40, sil_kwargs={"replay_ratio": 1}) == 1


@pytest.mark.parametrize(
    ("obs", "action", "kwargs"),
    [("vector", "box", {"use_sde": True}), ("discrete", "discrete", {"base": "maskable_ppo"}), ("vector", "multi_binary", {})],
)
def test_a_clone_keeps_its_skill_under_replay(obs, action, kwargs, monkeypatch):
    monkeypatch.setattr("sb3_silfd.sil.replay.MIN_STORED", 256)
    env = Cue(obs, action, masked="base" in kwargs)
    settings = {"n_steps": 256, "batch_size": 256, "n_epochs": 1, "sil_kwargs": {"replay_ratio": 8}, "seed": 0, **kwargs}
    model = SILfD("MlpPolicy", env, env.demos(20), **settings).learn(1200)
    assert model._sil._replay._answered > 256
    assert model.predict(env.cues[1], deterministic=True)[0] == pytest.approx(env.answers[1], abs=0.4)
