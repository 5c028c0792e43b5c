"""What is particular to SIL and SILfD. The contract that all algorithms keep is in test_contract.py."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium.wrappers import TransformReward
from sb3_contrib import RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize

from demos.scripted import scripted_demos
from sb3_silfd import SIL, Demonstrations, SILCallback, SILfD
from sb3_silfd.common.on_policy import BASES
from sb3_silfd.envs import load_demos
from tests.scoring import evaluate

CHAIN = "SILfD/Chain-v0"
SHORT = {"n_steps": 128}


class AllAllowed(gym.Wrapper):
    def action_masks(self):
        return np.ones(self.action_space.n, bool)


class History(KVWriter):
    def __init__(self, model):
        self.rows = []
        model.set_logger(Logger(None, [self]))

    def write(self, key_values, key_excluded, step=0):
        self.rows.append(dict(key_values))

    def __getitem__(self, key):
        return [row[key] for row in self.rows if key in row]


def weights(model):
    return th.nn.utils.parameters_to_vector(model.policy.parameters()).detach().clone()


@pytest.fixture(scope="module")
def diluted():
    return load_demos(CHAIN, n_useless=99)


@pytest.mark.parametrize("base", [base for base in BASES if base != "recurrent_ppo"])
def test_solves_diluted_chain_and_resumes(base, diluted, tmp_path):
    env = AllAllowed(gym.make(CHAIN))
    model = SILfD("MlpPolicy", env, demos=diluted, base=base, seed=0, **SHORT).learn(5e2)
    assert isinstance(model, BASES[base]) and isinstance(model, SILfD)
    assert evaluate(model, CHAIN, 1) == 100
    assert model.demo_report().total_shares.argmax() == 0 and model.demo_report().total_shares[1:].sum() < 0.01

    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded = SILfD.load(tmp_path / "model", env=env)
    assert isinstance(loaded, BASES[base]) and th.equal(weights(loaded), weights(model))
    assert str(loaded.demo_report()) == str(model.demo_report())
    with pytest.raises(ValueError, match=r"demos=.*load_replay_buffer"):
        loaded.learn(1)
    loaded.load_replay_buffer(tmp_path / "buffer")
    assert len(loaded.replay_buffer) == len(model.replay_buffer) > 100 * 40

    for resumed in (
        loaded,
        SILfD.load(tmp_path / "model", env=make_vec_env(CHAIN, 2, wrapper_class=AllAllowed), demos=diluted),
    ):
        assert evaluate(resumed.learn(256, reset_num_timesteps=False), CHAIN, 1) == 100
        assert resumed.num_timesteps == model.num_timesteps + 256


@pytest.mark.parametrize("factor", [100, 0.01])
def test_the_scale_of_rewards_does_not_matter(factor):
    env = TransformReward(gym.make(CHAIN), lambda reward: factor * reward)
    demos = Demonstrations.record(env, lambda _: 1, 1) + Demonstrations.record(env, lambda _: 0, 20)
    model = SILfD("MlpPolicy", env, demos=demos, seed=0, **SHORT).learn(1000)
    assert evaluate(model, CHAIN, 1) == 100
    # The critic speaks in the env's units: 38 steps at a cost of 1, then 138.
    value = model.policy.predict_values(th.zeros(1, 2)).item()
    assert value == pytest.approx(factor * (138 * 0.99**38 - (1 - 0.99**38) / 0.01), rel=0.2)


def test_the_published_algorithm_learns_and_its_use_of_demos_falls():
    """Lemma 3"""
    env = make_vec_env(CHAIN, 4, env_kwargs={"size": 12})
    demos = load_demos(env.envs[0], n_useless=9)
    model = SILfD("MlpPolicy", env, demos=demos, preset="paper", seed=0, n_steps=128, batch_size=256)
    history = History(model)
    assert evaluate(model.learn(12_000), CHAIN, 1, size=12) == 100
    shares = history["sil/demo_share"]
    assert np.mean(shares[:3]) > 0.5 and np.mean(shares[-3:]) < 0.1
    assert set(history["sil/effort"]) == {1} and min(history["sil/mean_advantage"]) > 0


def test_useless_demos_leave_the_weights_as_they_would_be_without():
    """Lemma 2"""
    useless = {"observations": np.zeros((6, 4)), "actions": np.zeros(5), "rewards": np.full(5, -100.0), "terminated": True}
    useful = {**useless, "rewards": np.full(5, 100.0)}
    settings = {"preset": "paper", "seed": 0, **SHORT}
    without = weights(SIL("MlpPolicy", "CartPole-v1", **settings).learn(512))
    assert th.equal(without, weights(SILfD("MlpPolicy", "CartPole-v1", demos=[useless], **settings).learn(512)))
    assert not th.equal(without, weights(SILfD("MlpPolicy", "CartPole-v1", demos=[useful], **settings).learn(512)))


def test_the_updates_alone_solve_chain_and_fade_as_they_do(diluted):
    model = SILfD("MlpPolicy", CHAIN, demos=diluted, seed=0, sil_kwargs={"warm_start_steps": 0}, n_steps=512)
    history = History(model)
    assert evaluate(model.learn(20_000), CHAIN, 1) == 100
    assert max(history["sil/effort"]) > 0.7 and history["sil/effort"][-1] < 0.25


def test_imitation_stops_once_every_recent_episode_matches_the_best(diluted):
    model = SILfD("MlpPolicy", CHAIN, demos=diluted, seed=0, **SHORT)
    history = History(model)
    model.learn(2000)
    assert history["sil/effort"][-1] == 0
    assert model.demo_report().outgrown_at[0] < 2000


def test_demos_that_beat_the_agent_only_by_rounding_are_not_imitated():
    # Every episode returns -20, which sums to a little less in the vector env's float32.
    env = TransformReward(gym.make("MountainCar-v0"), lambda reward: 0.1 * reward)
    model = SILfD("MlpPolicy", env, demos=Demonstrations.record(env, lambda _: 0, 2, seed=0), seed=0, n_steps=1024).learn(1)
    assert not model.demo_report().total_shares.any()


def test_beats_mixed_demos_under_negative_rewards_and_time_limits():
    demos = scripted_demos("MountainCar-v0", 10, noise=0.25) + scripted_demos("MountainCar-v0", 10, noise=1)
    env = VecFrameStack(VecNormalize(make_vec_env("MountainCar-v0", 2)), 2)
    model = SILfD("MlpPolicy", env, demos=demos, seed=0, n_steps=512, batch_size=256).learn(16_000)
    assert np.mean([info["r"] for info in list(model.ep_info_buffer)[-20:]]) > demos.returns[:10].mean()
    held = env.obs_rms.var.copy()
    model.learn(1)
    np.testing.assert_allclose(env.obs_rms.var, held, rtol=1e-6)


def test_demos_are_used_even_if_the_agent_never_ends_an_episode():
    env = gym.make("MountainCar-v0").unwrapped
    model = SILfD("MlpPolicy", env, demos=scripted_demos("MountainCar-v0", 5), seed=0, n_epochs=1).learn(1)
    assert evaluate(model, "MountainCar-v0", 5) > -140


@pytest.mark.parametrize("algorithm", [PPO, A2C])
def test_the_callback_works_on_a_stock_model(algorithm, diluted):
    callback = SILCallback(diluted)
    model = algorithm("MlpPolicy", CHAIN, seed=0, **SHORT).learn(500, callback=callback)
    assert evaluate(model, CHAIN, 1) == 100
    assert callback.demo_report().total_shares.argmax() == 0


@pytest.mark.parametrize("n_steps", [5, 500])
def test_effort_follows_env_steps_not_rollouts(n_steps, diluted):
    model = SILfD("MlpPolicy", CHAIN, demos=diluted, base="a2c", preset="paper", n_steps=n_steps, seed=0).learn(500)
    steps = model.policy.optimizer.state[model.policy.action_net.bias]["step"]
    assert steps - 500 // n_steps == pytest.approx(500 * 0.05, abs=1)


def test_weights_change_only_between_rollouts_and_not_after_an_early_stop(diluted):
    class Watch(BaseCallback):
        def _on_rollout_start(self):
            self.at_start = weights(self.model)

        def _on_step(self):
            return self.num_timesteps < 300

        def _on_rollout_end(self):
            assert th.equal(self.at_start, weights(self.model))

        _on_training_end = _on_rollout_end

    model = SILfD("MlpPolicy", CHAIN, demos=diluted, preset="paper", **SHORT).learn(1000, callback=Watch())
    assert model.num_timesteps == 300


@pytest.mark.parametrize("policy_kwargs", [{}, {"squash_output": True}])
def test_gsde_clones_continuous_actions(policy_kwargs):
    env_id = "MountainCarContinuous-v0"
    demos = scripted_demos(env_id, 5, noise=0.3)
    policy_kwargs = {"log_std_init": -2, **policy_kwargs}
    model = SILfD("MlpPolicy", env_id, demos=demos, use_sde=True, policy_kwargs=policy_kwargs, seed=0, n_epochs=1).learn(1)
    assert evaluate(model, env_id, 2) > 80


def test_subprocess_envs_give_the_same_weights_and_tensorboard_logs(diluted, tmp_path):
    models = []
    for kwargs in ({}, {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}):
        env = make_vec_env(CHAIN, 2, **kwargs)
        model = SILfD("MlpPolicy", env, demos=diluted, seed=3, tensorboard_log=tmp_path, **SHORT)
        models.append(model.learn(512, progress_bar=True))
        env.close()
    assert th.equal(*map(weights, models))
    assert list((tmp_path / "SILfD_2").glob("events*"))


@pytest.mark.parametrize(("n_demo_steps", "buffer_size"), [(5, 1000), (200, 10)])
def test_tiny_demos_and_demos_larger_than_the_buffer(n_demo_steps, buffer_size):
    observations = np.random.default_rng(0).normal(0, 0.05, (n_demo_steps, 4))
    demo = {"observations": observations, "actions": np.ones(n_demo_steps), "rewards": np.full(n_demo_steps, 20.0)}
    model = SILfD("MlpPolicy", "CartPole-v1", demos=[demo], sil_kwargs={"buffer_size": buffer_size}, seed=0, **SHORT).learn(
        512
    )
    assert model.demo_report().total_shares[0] > 0.1
    np.testing.assert_allclose(model.replay_buffer.get(np.arange(n_demo_steps)).observations, observations, rtol=1e-6)


class CountingPPO(PPO):
    n_trains = 0

    def train(self):
        self.n_trains += 1
        super().train()


def test_the_base_may_be_a_subclass(diluted, tmp_path):
    model = SILfD("MlpPolicy", CHAIN, demos=diluted, base=CountingPPO, preset="paper", n_epochs=1, **SHORT).learn(256)
    model.save(tmp_path / "model")
    loaded = SILfD.load(tmp_path / "model", env=model.env, demos=diluted).learn(128)
    assert (model.n_trains, loaded.n_trains, loaded.base) == (2, 3, "ppo")


def test_bad_input_fails_early(diluted):
    for kwargs, message in [
        ({"demos": diluted.without_rewards()}, "(?i)episode 0, rewards: expected 39.*SILfIL"),
        ({"demos": None}, "needs demonstrations"),
        ({"demos": diluted, "base": RecurrentPPO}, "MlpLstmPolicy"),
        ({"demos": diluted, "base": "dqn"}, "base must be one of"),
    ]:
        with pytest.raises(ValueError, match=message):
            SILfD("MlpPolicy", CHAIN, **kwargs)
    with pytest.raises(ValueError, match="on-policy"):
        DQN("MlpPolicy", CHAIN).learn(1, callback=SILCallback(diluted))
    with pytest.warns(UserWarning, match="ignores"):
        SIL("MlpPolicy", CHAIN, demos=diluted)
