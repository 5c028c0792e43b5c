"""SIL with recurrent policies: states against playing step by step, and a task that needs memory."""

import tracemalloc
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from rl_zoo3.wrappers import MaskVelocityWrapper
from sb3_contrib import RecurrentPPO
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.env_util import make_vec_env

from demos.scripted import without_velocity
from sb3_silfd import BCSIL, SIL, Demonstrations, POfD, SILCallback, SILfD, SILfIL, evaluate
from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.common.sequences import as_rnn_states, zero_states
from sb3_silfd.common.units import Units
from sb3_silfd.data.episode import Episode
from sb3_silfd.envs import load_demos
from sb3_silfd.replay.sil_buffer import CHUNK
from sb3_silfd.replay.views import extents
from sb3_silfd.sil import memory
from sb3_silfd.sil.imitator import Imitator
from sb3_silfd.sil.lstm_start import shorten_memory
from tests.cue_env import Cue

CORRIDOR = "SILfD/Corridor10-v0"
SMALL = {"policy_kwargs": {"lstm_hidden_size": 16}, "n_steps": 64, "batch_size": 32, "n_epochs": 2, "seed": 0}
# With one LSTM for both, the policy runs on torch and not on the kernels
NETWORKS = {"kernels": {"n_lstm_layers": 2}, "torch": {"shared_lstm": True, "enable_critic_lstm": False}}


class Blank(gym.Env):
    observation_space, action_space = spaces.Box(-9, 9, (3,)), spaces.Discrete(3)


def episodes(*lengths, seed=0):
    """Random ones, all truncated."""
    rng = np.random.default_rng(seed)
    return [
        Episode(
            np.float32(rng.normal(size=(n + 1, 3))), rng.integers(3, size=n), rng.random(n), terminated=False, truncated=True
        )
        for n in lengths
    ]


def make_imitator(demos, own=(), network="kernels", **sil_kwargs):
    policy_kwargs = {"lstm_hidden_size": 8, **NETWORKS[network]}
    model = SILfD("MlpLstmPolicy", Blank(), Demonstrations(demos), policy_kwargs=policy_kwargs, sil_kwargs=sil_kwargs, seed=0)
    assert (model.fast_path == "on") == (network == "kernels")
    model.policy.action_net.weight.detach().mul_(300)  # so that the state shows in the likelihoods
    for episode in own:
        model.replay_buffer.add(episode, episode.rewards.sum())
    return Imitator(model.policy, model.replay_buffer, EnvView(model.env), model._sil.config, Units(), 0.9)


def played(policy, episode):
    """The values and log-likelihoods of an episode's rows, from the stock methods, with the episode alone."""
    obs, actions = th.tensor(episode.observations), th.tensor([*episode.actions, 0])
    states = as_rnn_states(zero_states(policy, 1), "cpu")
    values, log_probs, _ = RecurrentActorCriticPolicy.evaluate_actions(policy, obs, actions, states, th.zeros(len(obs)))
    return th.stack([values.flatten(), log_probs])


def expected_outputs(policy, stored):
    return th.cat([played(policy, episode) for episode in stored], dim=1).detach().numpy()


def outputs(imitator, rows):
    with imitator.training() as trainer:
        return np.array(imitator.evaluate(trainer, rows)[:2])


@pytest.mark.parametrize("network", NETWORKS)
def test_any_rows_get_the_outputs_of_playing_their_episodes_alone_from_the_start(network, monkeypatch):
    monkeypatch.setattr(memory, "CHUNK", 7)
    demos, own = episodes(1, 30, 1, 5), episodes(17, 1, 9, seed=1)
    imitator, rng = make_imitator(demos, own, network, window=4), np.random.default_rng(0)
    steps = imitator.buffer.steps()
    for _ in range(2):
        expected = expected_outputs(imitator.policy, demos + own)
        for rows in (imitator.batch(rng.choice(steps, 40)), steps, steps[::3], rng.choice(steps, 40)):
            np.testing.assert_allclose(outputs(imitator, rows), expected[:, rows], atol=2e-5)
        for weights in imitator.policy.parameters():  # Any state that was kept is stale now.
            weights.detach().add_(0.1 * th.randn_like(weights))


@pytest.mark.parametrize("network", NETWORKS)
def test_the_gradient_is_that_of_each_episode_alone(network):
    demos = episodes(1, 30, 5, 5)
    imitator = make_imitator(demos, network=network)
    policy, rows = imitator.policy, imitator.buffer.steps()
    values, log_probs = th.cat([played(policy, episode)[:, :-1] for episode in demos], dim=1)
    expected = th.autograd.grad(-log_probs.mean() + 0.5 * values.square().mean(), list(policy.parameters()))
    with imitator.training(th.optim.SGD(policy.parameters(), 0.0)) as trainer:
        trainer.max_grad_norm = None
        trainer.step(imitator.evaluate(trainer, rows), 1.0, 0.0, np.zeros(len(rows), np.float32))
    th.testing.assert_close([weights.grad for weights in policy.parameters()], list(expected), rtol=1e-3, atol=1e-5)


def test_windows_stay_within_episodes_and_favour_no_length():
    imitator, rng = make_imitator(episodes(*[2] * 50, *[20] * 5, 100), window=20), np.random.default_rng(0)
    buffer, counts = imitator.buffer, np.zeros(57)
    for _ in range(200):
        rows = imitator.batch(rng.choice(buffer.steps(), 256))
        assert 256 <= len(rows) < 256 + 20 and np.isin(rows, buffer.steps()).all()
        counts += np.bincount(buffer.demos.numbers(rows), minlength=57)
    np.testing.assert_allclose(np.add.reduceat(counts, [0, 50, 55]) / counts.sum(), 1 / 3, atol=0.04)


def test_returns_and_priorities_use_the_state_and_an_overwritten_beginning_ends_replay():
    demos, own = episodes(6), episodes(9, 8, 7, seed=1)
    imitator = make_imitator(demos, own, buffer_size=22)  # It lacks the first 5 of 27 rows, and the last episode wraps round.
    buffer = imitator.buffer
    buffer.refresh(imitator.critic, 100)
    priorities = np.concatenate([sweep.priorities for sweep in buffer.samplers])
    assert not priorities[7 + np.arange(5, 10)].any()
    for episode, rows in [(demos[0], np.arange(6)), (own[1], 7 + np.arange(10, 18)), (own[2], 7 + np.arange(19, 26) % 22)]:
        values = expected_outputs(imitator.policy, [episode])[0]
        paid = np.append(episode.rewards, values[-1])
        returns = np.array([paid[t:] @ 0.9 ** np.arange(len(paid) - t) for t in range(len(rows))])
        np.testing.assert_allclose(buffer.take("return", rows), returns, atol=1e-5)
        np.testing.assert_allclose(priorities[rows], np.maximum(returns - values[:-1], 0), atol=1e-5)
        np.testing.assert_array_equal(
            extents(buffer, rows), [[rows[0]] * len(rows), range(len(rows)), range(len(rows), 0, -1)]
        )


def test_long_episodes_are_played_a_piece_at_a_time():
    def peak_bytes(length):
        demos = episodes(length, 1)
        imitator = make_imitator(demos)
        last, expected = np.arange(length - 256, length), expected_outputs(imitator.policy, demos)
        np.testing.assert_allclose(outputs(imitator, last), expected[:, last], atol=1e-4)
        tracemalloc.start()
        outputs(imitator, last)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert len(imitator.batch(last)) == 256
        return peak

    assert CHUNK + 256 < 2500 and peak_bytes(5000) < 1.2 * peak_bytes(2500)


@pytest.mark.parametrize("length", [1, 5000])
def test_learns_on_episodes_of_any_length(length):
    env = gym.wrappers.TimeLimit(gym.make(CORRIDOR, length=10_000), length)
    demos = Demonstrations.record(env, lambda _: 1, n_episodes=2, seed=0)
    demos = demos.with_episodes([replace(each, rewards=np.ones(length)) for each in demos])
    sil_kwargs = {"race": False, "fade": False, "warm_start_steps": 30}
    model = SILfD("MlpLstmPolicy", env, demos, sil_kwargs=sil_kwargs, **SMALL).learn(512)
    assert model.predict(env.reset()[0], deterministic=True)[0] == 1
    assert model.logger.name_to_value["sil/demo_share"] > 0


def test_the_cue_is_remembered_by_everything_that_acts(tmp_path):
    model = SILfD("MlpLstmPolicy", make_vec_env(CORRIDOR, 2), load_demos(CORRIDOR), **SMALL).learn(2500)
    assert isinstance(model, RecurrentPPO)
    model.save(tmp_path / "model.zip")
    result = evaluate({"model": model, "file": tmp_path / "model.zip"}, make_vec_env(CORRIDOR, 3), n_episodes=20)
    assert result["model"].returns.all() and result["file"].returns.all()
    assert Demonstrations.record(CORRIDOR, tmp_path / "model.zip", n_episodes=20, seed=0).returns.all()

    # Two cues side by side, and then the second env starts again with the other one
    left, right, end = np.eye(3, dtype=np.float32)
    _, state = model.predict(np.array([right, right]))
    _, state = model.predict(np.array([0 * left, left]), state, np.array([False, True]))
    for _ in range(10):
        _, state = model.predict(np.zeros((2, 3), np.float32), state)
    assert model.predict(np.array([end, end]), state, deterministic=True)[0].tolist() == [1, 0]


def test_a_hidden_velocity_is_cloned_from_few_noisy_episodes():
    env, demos = MaskVelocityWrapper(gym.make("Pendulum-v1")), without_velocity("Pendulum-v1", 5, 0.5, 0)
    sil_kwargs = {"warm_start_steps": 300}
    model = SILfD("MlpLstmPolicy", env, demos, sil_kwargs=sil_kwargs, seed=0).learn(2000, log_interval=None)
    assert model.logger.name_to_value["sil/warm_start"].endswith("with a short memory")
    # Random actions return about -1,200
    assert evaluate({"model": model}, env, n_episodes=5)["model"].returns.mean() > -900


def test_a_short_memory_holds_one_step_and_is_only_for_slow_features():
    def lstm_for(demos):
        model = SILfD("MlpLstmPolicy", Blank(), Demonstrations(demos), seed=0)
        return model.policy.lstm_actor if shorten_memory(model.policy, model.demo_store, EnvView(model.env)) else None

    assert lstm_for(episodes(200)) is None
    walks = [replace(each, observations=each.observations.cumsum(0) / 10) for each in episodes(200, 200)]
    lstm, inputs = lstm_for(walks), th.tensor(walks[0].observations[:20])
    whole, last_two, last = (lstm(part)[0][-1] for part in (inputs, inputs[-2:], inputs[-1:]))
    assert (whole - last_two).abs().max() < 0.03 < 0.3 < (whole - last).abs().max()
    # The silent units are not dead.
    whole[whole == 0].sum().backward()
    assert lstm.weight_ih_l0.grad.any()


def test_silfil_clones_a_memory_without_rewards():
    demos = load_demos(CORRIDOR, 30, 0).without_rewards()
    model = SILfIL("MlpLstmPolicy", CORRIDOR, demos, bc_steps=300, **SMALL).learn(2500)
    assert evaluate({"model": model}, CORRIDOR, n_episodes=20)["model"].returns.all()


def test_added_corrections_change_what_the_memory_is_used_for():
    demos = load_demos(CORRIDOR, 10, 0)
    model = SILfD("MlpLstmPolicy", CORRIDOR, demos, sil_kwargs={"race": False}, **SMALL).learn(64)
    assert Demonstrations.record(CORRIDOR, model, n_episodes=20, seed=0).returns.all()
    contrary = [replace(each, actions=np.append(each.actions[:-1], 1 - each.actions[-1]), rewards=None) for each in demos]
    model.add_demos(demos.with_episodes(contrary), trusted=True)
    model.learn(64, reset_num_timesteps=False)
    assert not Demonstrations.record(CORRIDOR, model, n_episodes=20, seed=0).returns.any()


@pytest.mark.parametrize("obs", ["image", "dict"])
@pytest.mark.parametrize("algorithm", [SIL, SILfIL])
def test_every_lstm_policy_is_imitated_into(algorithm, obs):
    """SILfD has the contract's tests."""
    task, size = Cue(obs), {"features_dim" if obs == "image" else "cnn_output_dim": 4}
    kwargs = {**SMALL, "policy_kwargs": {"lstm_hidden_size": 8, "features_extractor_kwargs": size}}
    if algorithm is SILfIL:
        kwargs |= {"demos": task.demos().without_rewards(), "bc_steps": 2}
    sil_kwargs = {"fade": False, "warm_start_steps": 2}
    model = algorithm(task.policy.replace("Policy", "LstmPolicy"), task, sil_kwargs=sil_kwargs, **kwargs).learn(256)
    assert model.logger.name_to_value["sil/mean_advantage"] > 0


def test_plain_sil_and_the_callback_imitate():
    ours = SIL("MlpLstmPolicy", CORRIDOR, base="recurrent_ppo", preset="paper", **SMALL).learn(128)
    stock = RecurrentPPO("MlpLstmPolicy", CORRIDOR, **SMALL).learn(128, SILCallback(preset="paper"))
    assert all(model.logger.name_to_value["sil/mean_advantage"] > 0 for model in (ours, stock))


def test_what_does_not_fit_is_refused():
    demos = load_demos(CORRIDOR, 1, 0)
    with pytest.raises(ValueError, match="'a2c' does not fit the policy 'MlpLstmPolicy'"):
        SILfD("MlpLstmPolicy", CORRIDOR, demos, base="a2c")
    with pytest.raises(ValueError, match="window"):
        SILfD("MlpLstmPolicy", CORRIDOR, demos, sil_kwargs={"window": 0})
    for algorithm in (BCSIL, POfD):
        with pytest.raises(ValueError, match="cannot train a recurrent policy"):
            algorithm(policy="MlpLstmPolicy", env=CORRIDOR, demos=demos)
