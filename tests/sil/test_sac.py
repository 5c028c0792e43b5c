"""SILfD and SILfIL on SAC. tests/test_contract.py has what they share with the other algorithms."""

import math

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import SAC, HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

from sb3_silfd import SIL, Demonstrations, SILfD, SILfIL, evaluate
from sb3_silfd.sil.sac_losses import ValueRange, ascent_loss, imitation_losses
from sb3_silfd.sil.tail_average import TailAverage
from tests.goal_env import Reach

SMALL = {"base": "sac", "seed": 0, "batch_size": 32, "warm_start_steps": 150, "policy_kwargs": {"net_arch": [32, 32]}}


class Lever(gym.Env):
    """Two steps. Each pays ``pay(action)``, whatever the random observation."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, pay=float):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.np_random.uniform(-1, 1, 1).astype(np.float32), {}

    def step(self, action):
        self.t += 1
        return self.np_random.uniform(-1, 1, 1).astype(np.float32), self.pay(action[0]), self.t == 2, False, {}


def narrow_peak(action):
    return float(abs(action - 0.6) < 0.25)


def pulls(env, action, n_episodes=20, seed=0):
    return Demonstrations.record(env, lambda _: np.float32([action]), n_episodes, seed)


def action_of(model):
    return model.predict(np.float32([[-0.5], [0], [0.5]]), deterministic=True)[0].mean()


def test_values_lie_between_those_of_transitions_that_repeat_for_ever():
    values = ValueRange().widened(th.tensor([[1.0, -3.0, th.nan]]), th.tensor([[0.75, 0.0, 0.5]]))
    assert values == (-3, 4) == values.widened(th.tensor([[th.nan]]), th.tensor([[0.5]]))
    assert values.values(th.tensor([0.0, math.log(6)])).tolist() == pytest.approx([0.5, 3])


def test_the_critics_gradient_is_its_error_and_unknown_rewards_give_none():
    logits = th.zeros(3, 1, requires_grad=True)
    ValueRange(-2, 2).loss(logits, th.tensor([1.0, th.nan, -2.0])).backward()
    assert (3 * logits.grad).flatten().tolist() == pytest.approx([0.5 - 0.75, 0, 0.5])


def test_imitation_pulls_like_a_squared_error_but_not_back_to_a_bound():
    means = th.tensor([[0.5, 1.0, 3.0]], requires_grad=True)
    imitation_losses(means, th.tensor([[0.1, 1.0, 1.0]])).sum().backward()
    assert means.grad[0].tolist() == pytest.approx([0.4, -0.3 * math.sqrt(2 / math.pi), 0], abs=1e-5)


def test_the_critic_pulls_equally_hard_everywhere_but_not_further_out_of_bounds():
    means = th.tensor([[0.0, 0.0], [1.5, 0.0], [1.5, 0.0], [-3.0, 0.0]], requires_grad=True)
    ascent_loss(means, th.tensor([[0.003, 0.004], [30, 40], [-30, 40], [0, 0]])).backward()
    np.testing.assert_allclose(-4 * means.grad, 2**0.5 * np.array([[0.6, 0.8], [0, 1], [-0.6, 0.8], [0.5**0.5, 0]]), 1e-6)


def test_the_front_door_gives_a_sac_that_loads_through_it(tmp_path):
    for front, other in ((SILfD, SILfIL), (SILfIL, SIL)):
        model = front("MlpPolicy", make_vec_env(Lever, 3), pulls(Lever(), 0), **SMALL | {"base": SAC})
        assert isinstance(model, front) and isinstance(model, SAC) and model.base == "sac"
        assert (model.fast_path, model.gradient_steps) == ("on", 12)
        model.save(tmp_path / "model")
        assert type(front.load(tmp_path / "model")) is type(model)
        with pytest.raises(ValueError, match=f"holds a {front.__name__}"):
            other.load(tmp_path / "model")


class Extended(SILfD):
    pass


@pytest.mark.parametrize(
    ("algorithm", "kwargs", "message"),
    [
        (SIL, {}, "not SIL"),
        (Extended, {}, "subclass sb3_silfd.sil.sac.SILfD"),
        *((SILfD, {name: 1}, name) for name in ("gamma", "ent_coef", "preset", "batch_size")),
        (SILfD, {"imitation_weight": -1}, "imitation_weight"),
    ],
)
def test_what_has_no_meaning_is_refused(algorithm, kwargs, message):
    with pytest.raises(ValueError, match=message):
        algorithm("MlpPolicy", Lever(), pulls(Lever(), 0, 1), **SMALL | kwargs)


def test_each_step_gets_its_episodes_return_and_only_good_ones_are_imitated():
    settings = {"warm_start_steps": 0, "gradient_steps": 0, "train_freq": 1, "buffer_size": 50}
    model = SILfD("MlpPolicy", make_vec_env(Lever, 2), pulls(Lever(), -1, 1), **SMALL | settings).learn(62)
    buffer, agent = model.replay_buffer, model.replay_buffer.agent
    rows = agent.steps()
    paths = agent.follow(rows, 2)
    firsts = paths[paths[:, 1] != paths[:, 2]]
    for step in (0, 1):
        np.testing.assert_allclose(agent.take("score", firsts[:, step]), agent.take("reward", firsts).sum(axis=1), atol=1e-6)
    assert np.isinf(agent.take("score", rows)).sum() == 2  # the unfinished episodes

    threshold = np.median(agent.take("score", rows))
    buffer.select(np.array([False]), threshold)
    _, imitated, rest = buffer.draw_parts(4000)
    assert set(imitated - len(buffer.demos)) == set(rows[agent.take("score", rows) > threshold]) and len(imitated) == 1000
    assert buffer.is_demo(rest).sum() == pytest.approx(1000, abs=1)
    model.learn(20, reset_num_timesteps=False)
    _, imitated, rest = buffer.draw_parts(4000)
    assert (buffer.take("score", imitated) > threshold).all() and len(imitated) + len(rest) == 4000


@pytest.mark.parametrize("algorithm", [SILfD, SILfIL])
def test_it_finds_the_good_operator_among_poor_ones(algorithm):
    env = Lever(narrow_peak)
    demos = pulls(env, -0.9, 40) + pulls(env, 0.6, 20, seed=100)
    model = algorithm("MlpPolicy", env, demos if algorithm is SILfD else demos.without_rewards(), **SMALL).learn(120)
    shares = model.demo_report().total_shares
    assert narrow_peak(action_of(model)) and shares[40:].sum() > 10 * shares[:40].sum()


def test_a_wrong_critic_cannot_take_the_actor_far_from_its_clone():
    env, actions = Lever(lambda action: -abs(action + 0.7)), []
    settings = {"policy_kwargs": {"net_arch": {"pi": [32], "qf": []}}, "learning_rate": 2e-3}
    model = SILfD("MlpPolicy", env, pulls(env, -0.7), **SMALL | settings).learn(80)

    def prefer_large_actions(*_):
        model.critic.load_from_vector(np.array([0, 5, 0] * 2))
        actions.append(action_of(model))
        return True

    model.learn(500, prefer_large_actions, reset_num_timesteps=False)
    assert -0.6 < np.mean(actions[-100:]) < -0.35


def test_it_outgrows_poor_demos_and_the_report_survives_saving(tmp_path):
    model = SILfD("MlpPolicy", Lever(), pulls(Lever(), 0.2), learning_rate=2e-3, **SMALL).learn(600)
    assert action_of(model) > 0.9
    model.save(tmp_path / "model")
    report = SILfD.load(tmp_path / "model").demo_report()
    assert report.returns == pytest.approx(0.4) and (report.outgrown_at < 400).all()
    assert report.shares[0].sum() > 0.5 and report.shares[-1].sum() == 0


def test_added_demos_are_cloned_once_and_only_if_they_may_beat_the_agent(tmp_path):
    env = Lever(lambda action: 10.0 if action < -0.8 else float(action))
    model = SILfD("MlpPolicy", env, pulls(env, 0.8), **SMALL).learn(100)

    def updates_in_8_steps(model):
        before = model._n_updates
        return model.learn(8, reset_num_timesteps=False)._n_updates - before

    model.add_demos(pulls(env, -0.5, 2))
    assert updates_in_8_steps(model) == 4 and action_of(model) > 0.3
    model.add_demos(pulls(env, -1))
    assert action_of(model.learn(100, reset_num_timesteps=False)) < -0.8
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded = SILfD.load(tmp_path / "model", env=env)
    loaded.load_replay_buffer(tmp_path / "buffer")
    assert updates_in_8_steps(loaded) == 4


def test_trusted_demos_overrule_the_critic():
    model = SILfD("MlpPolicy", Lever(), pulls(Lever(), 1), learning_rate=3e-3, **SMALL).learn(60)
    assert action_of(model) == 1
    model.add_demos(pulls(Lever(), -0.5).without_rewards(), trusted=True)
    assert action_of(model.learn(400, reset_num_timesteps=False)) == pytest.approx(-0.5, abs=0.3)


def test_with_hindsight_it_reaches_goals_that_no_demo_reached():
    env, rng = Reach(dims=2, length=3, radius=0.15), np.random.default_rng(0)
    demos = Demonstrations.record(env, lambda _: rng.uniform(-0.7, 0.7, 2), 150, seed=0)
    demos = Demonstrations([episode for episode in demos if episode.rewards.max() < 0])
    settings = {"replay_buffer_class": HerReplayBuffer, "learning_rate": 3e-3, "n_steps": 1, "gamma": 0.5, "batch_size": 64}
    model = SILfD("MultiInputPolicy", env, demos, **SMALL | settings).learn(1000)
    assert evaluate(model, env, n_episodes=30).mean_return().value > -1


@pytest.mark.parametrize(("max_steps", "expected"), [(4, 198.5), (1000, 195.5), (0, 200)])
def test_the_tail_average_by_hand(max_steps, expected):
    """The weight equals the timestep, in a run from 100 to 200."""
    network, average = th.nn.Linear(1, 1, bias=False), TailAverage(100, 200, max_steps)
    for timestep in range(101, 201):
        network.weight.data.fill_(timestep)
        average.follow(network, timestep)
        assert network.weight.item() == (timestep if timestep < 200 else pytest.approx(expected))


def test_learn_ends_with_the_mean_of_the_last_actors():
    class Keep(BaseCallback):
        def _on_step(self):
            if self.num_timesteps > 368 and self.num_timesteps % 8 == 1:
                seen.append(self.model.actor.parameters_to_vector())
            return True

    seen, settings = [], SMALL | {"warm_start_steps": 0}
    last = SILfD("MlpPolicy", Lever(), pulls(Lever(), 0), average_steps=0, **settings).learn(400, Keep())
    averaged = SILfD("MlpPolicy", Lever(), pulls(Lever(), 0), **settings).learn(400)
    assert len(seen) == 4
    expected = np.mean([*seen, last.actor.parameters_to_vector()], axis=0)
    np.testing.assert_allclose(averaged.actor.parameters_to_vector(), expected, atol=1e-6)
