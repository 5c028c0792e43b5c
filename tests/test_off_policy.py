"""What DQfD and DDPGfD share: how steps get into the buffer and out again."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_silfd import DDPGfD, Demonstrations, DQfD
from sb3_silfd.common.trainable import Trainable
from sb3_silfd.replay.store import TERMINATED, TRUNCATED, is_obs

SMALL = {"batch_size": 8, "buffer_size": 200, "pretrain_steps": 2, "learning_starts": 0, "train_freq": 1, "seed": 0}

both = pytest.mark.parametrize("algorithm", [DQfD, DDPGfD])


class Counter(gym.Env):
    """Counts from 1 to 4 whatever is done, and pays the count times ``pay``."""

    def __init__(self, algorithm=DQfD, kind="vector", times_out=False, pay=1.0):
        self.kind, self.times_out, self.pay = kind, times_out, pay
        self.action_space = spaces.Discrete(2) if algorithm is DQfD else spaces.Box(-2, 2, (2,))
        parts = {"vector": spaces.Box(0, 9, (2,)), "image": spaces.Box(0, 255, (36, 36, 3), np.uint8)}
        self.observation_space = (parts | {"dict": spaces.Dict(parts), "discrete": spaces.Discrete(9)})[kind]

    def observe(self):
        parts = {"vector": np.array([self.count, 5], np.float32), "image": np.full((36, 36, 3), self.count, np.uint8)}
        return (parts | {"dict": parts, "discrete": self.count})[self.kind]

    def reset(self, seed=None, options=None):
        self.count = 1
        return self.observe(), {}

    def step(self, action):
        self.count += 1
        done = self.count == 4
        return self.observe(), self.count * self.pay, done and not self.times_out, done and self.times_out, {}


def record(env):
    return Demonstrations.record(env, lambda _: env.action_space.sample(), n_episodes=1, seed=0)


def make_model(algorithm, demos=None, pay=1.0, **kwargs):
    demos = record(Counter(algorithm, pay=pay)) if demos is None else demos
    return algorithm("MlpPolicy", Counter(algorithm, pay=pay), demos, **SMALL | kwargs)


def n_step_returns(model):
    return model.replay_buffer.targets(model.replay_buffer.steps(), [model.n_steps]).returns[0].tolist()


@both
@pytest.mark.parametrize(
    ("kind", "policy", "wrap", "times_out"),
    [
        ("vector", "MlpPolicy", lambda env: env, False),
        ("vector", "MlpPolicy", lambda env: VecFrameStack(VecNormalize(env), 2), True),
        ("discrete", "MlpPolicy", lambda env: env, True),
        ("image", "CnnPolicy", lambda env: VecFrameStack(env, 2), True),
        ("dict", "MultiInputPolicy", lambda env: VecNormalize(env, norm_obs_keys=["vector"]), False),
    ],
)
def test_each_envs_steps_are_stored_like_the_demos(algorithm, kind, policy, wrap, times_out):
    env = wrap(make_vec_env(lambda: Counter(algorithm, kind, times_out), n_envs=2))
    model = algorithm(policy, env, record(Counter(algorithm, kind, times_out)), **SMALL | {"train_freq": 3}).learn(6)
    buffer = model.replay_buffer
    shown, *own = buffer.follow(buffer.join(np.arange(1), np.arange(2)), 3)
    assert buffer.take("reward", shown[:3]).tolist() == [2, 3, 4]
    assert buffer.take("kind", shown[3:]) == (TRUNCATED if times_out else TERMINATED)
    for name in ("reward", "kind", *filter(is_obs, buffer.agent.columns)):
        for rows in own:
            np.testing.assert_allclose(buffer.take(name, rows), buffer.take(name, shown), rtol=1e-5, err_msg=name)


def test_batches_are_normalised_with_the_present_statistics():
    env = VecNormalize(make_vec_env(Counter))
    settings = {"gamma": 0.5, "batch_size": 3, "learning_rate": 0, "priority_alpha": 0, "policy_kwargs": {"net_arch": []}}
    model = DQfD("MlpPolicy", env, record(Counter()), **SMALL | settings).learn(0)
    env.obs_rms.mean[:], env.obs_rms.var[:], env.ret_rms.var = 1, 4, 100
    for network in (model.q_net, model.q_net_target):
        network.load_from_vector(np.array([1, 0, 1, 0, 0, 0]))
    model.train(1, 3)
    # Q is the normalised count: 0, 0.5 and 1. The rewards are 0.2, 0.3 and 0.4, and the last step ends the episode.
    one_step, n_step = np.array([0.2 + 0.25, 0.3 + 0.5 - 0.5, 0.4 - 1]), np.array([0.45, 0.5 - 0.5, 0.4 - 1])
    assert model.logger.name_to_value["train/td_loss"] == pytest.approx(np.mean(one_step**2) / 2)
    assert model.logger.name_to_value["train/n_step_loss"] == pytest.approx(np.mean(n_step**2) / 2)


@both
def test_the_unit_of_rewards_does_not_matter(algorithm):
    small, large = (make_model(algorithm, pay=pay).learn(10) for pay in (1 / 64, 128))
    assert small.reward_scale == pytest.approx(10 * 64 / (2 * 0.99**2 + 3 * 0.99 + 4))
    assert small.policy.parameters_to_vector() == pytest.approx(large.policy.parameters_to_vector())


def test_reward_scale_follows_an_agent_that_earns_more_than_the_demos():
    assert make_model(DQfD, record(Counter(pay=1e-6)), gamma=1).learn(3).reward_scale == pytest.approx(10 / 9)


@pytest.mark.parametrize(("times_out", "n_demos"), [(False, 3), (True, 2)])
def test_a_last_step_with_nothing_to_bootstrap_from_is_left_out(times_out, n_demos):
    episode = record(Counter(times_out=times_out))[0]
    model = make_model(DQfD, Demonstrations([replace(episode, observations=episode.observations[:-1])]))
    assert model.replay_buffer.n_demos == n_demos


class StopAt(BaseCallback):
    def _on_step(self):
        return self.num_timesteps != 2


@pytest.mark.parametrize(
    ("callback", "reset", "expected"), [(None, False, [9, 7, 4]), (None, True, [5, 3, 2]), (StopAt(), False, [2, 2])]
)
def test_returns_span_calls_of_learn_unless_a_step_is_lost(callback, reset, expected):
    model = make_model(DQfD, gamma=1).learn(2, callback).learn(1, reset_num_timesteps=reset)
    assert n_step_returns(model)[3:] == expected


@both
def test_resuming_from_a_checkpoint(algorithm, tmp_path):
    model = make_model(algorithm, gamma=1).learn(5, CheckpointCallback(5, str(tmp_path), save_replay_buffer=True))
    loaded = algorithm.load(tmp_path / "rl_model_5_steps.zip")
    assert loaded.replay_buffer is None
    assert loaded.reward_scale == model.reward_scale != 1
    loaded.set_env(Counter(algorithm))
    with pytest.raises(ValueError, match="holds no demonstrations"):
        loaded.learn(1)
    loaded.load_replay_buffer(tmp_path / "rl_model_replay_buffer_5_steps.pkl", truncate_last_traj=True)
    updates = loaded._n_updates
    loaded.learn(1, reset_num_timesteps=False)
    assert n_step_returns(loaded) == [9, 7, 4, 9, 7, 4, 2, 2]
    assert loaded._n_updates == updates + loaded.gradient_steps


def test_later_demos_are_pretrained_on_if_they_beat_the_agent(tmp_path):
    def updates(model):
        before = model._n_updates
        return model.learn(3)._n_updates - before

    model = make_model(DQfD, pretrain_steps=10)
    assert [updates(model), updates(model)] == [13, 3]
    model.add_demos(worse := record(Counter(pay=0.5)))
    assert updates(model) == 3
    model.save(tmp_path / "model")
    model.add_demos(better := record(Counter(pay=2)))
    assert [updates(model), updates(model)] == [13, 3]
    same = record(Counter()) + worse
    assert updates(DQfD.load(tmp_path / "model", env=Counter(), demos=same)) == 3
    assert updates(DQfD.load(tmp_path / "model", env=Counter(), demos=same + better)) == 13


def test_a_buffer_of_another_env_is_refused(tmp_path):
    DQfD("MlpPolicy", "CartPole-v1").save_replay_buffer(tmp_path / "buffer")
    with pytest.raises(ValueError, match="another env"):
        make_model(DQfD).load_replay_buffer(tmp_path / "buffer")


def test_l2_leaves_unused_weights_clear_of_subnormal_numbers():
    layer = th.nn.Linear(1, 1, bias=False)
    th.nn.init.constant_(layer.weight, 1e-3)
    network = Trainable(layer, th.optim.Adam(layer.parameters(), fused=True))
    for _ in range(1000):
        network.step(network(th.zeros(1)).sum(), l2_weight=1e-5)
    assert 1e-12 < layer.weight.abs() < 1e-6


def test_numbers_as_yaml_gives_them_and_the_callers_dict_stays():
    policy_kwargs = {"net_arch": [4]}
    model = make_model(DDPGfD, buffer_size=1e3, l2_weight="1e-5", priority_beta=[0.4, 1], policy_kwargs=policy_kwargs)
    assert (model.learn(2).replay_buffer.agent.capacity, model.l2_weight) == (1000, 1e-5)
    assert policy_kwargs == {"net_arch": [4]}


@pytest.mark.parametrize(
    "kwargs",
    [
        {"n_steps": 0},
        {"pretrain_steps": 1.5},
        {"l2_weight": -1},
        {"priority_eps": 0},
        {"demo_bonus": None},
        {"priority_beta": (0, 2)},
        {"optimize_memory_usage": True},
    ],
)
def test_bad_arguments_are_named(kwargs):
    with pytest.raises(ValueError, match=rf"\b{next(iter(kwargs))}\b"):
        make_model(DQfD, **kwargs)
