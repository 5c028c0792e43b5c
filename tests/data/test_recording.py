import signal

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import MaskablePPO
from sb3_contrib.common.envs import InvalidActionEnvDiscrete
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import VecExtractDictObs, VecFrameStack, VecNormalize

from sb3_silfd import Demonstrations


def test_an_episode_replays_in_its_env(played):
    env = gym.make("MountainCar-v0")
    observations = [env.reset(seed=0)[0], *(env.step(action)[0] for action in played[0].actions)]
    np.testing.assert_equal(played[0].observations, observations)
    assert played[0].observations[0, 0] != played[2].observations[0, 0]


def test_actions_are_stored_as_the_env_received_them():
    assert (Demonstrations.record("Pendulum-v1", lambda _: 5, 1)[0].actions == np.full((200, 1), 2)).all()
    with pytest.raises(ValueError, match=r"expected an action in Discrete\(2\), got 2"):
        Demonstrations.record("CartPole-v1", lambda _: 2, 1)


def test_dict_observations():
    env = BitFlippingEnv(n_bits=4, max_steps=3)
    episode = Demonstrations.load(Demonstrations.record(env, lambda _: 0, 1, seed=0), env)[0]
    assert episode.observations["observation"].shape == (len(episode) + 1, 4)
    assert (np.diff(episode.observations["observation"][:, 0]) != 0).all()


def test_a_maskable_model_gets_the_masks():
    env = InvalidActionEnvDiscrete(dim=20, n_invalid_actions=15, ep_length=30)
    episode = Demonstrations.record(env, MaskablePPO("MlpPolicy", env, seed=0), 1, seed=0)[0]
    assert (episode.action_masks.sum(axis=1) == 5).all() and episode.action_masks[np.arange(30), episode.actions].all()


@pytest.mark.parametrize("give_vec_env", [True, False])
def test_a_model_sees_its_wrappers_and_the_demos_stay_raw(give_vec_env):
    normalizer = VecNormalize(make_vec_env("Pendulum-v1", env_kwargs={"max_episode_steps": 6}), training=False)
    normalizer.obs_rms.mean += 3
    vec_env = VecFrameStack(normalizer, 3)
    model = PPO("MlpPolicy", vec_env, seed=0)
    demos = Demonstrations.record(vec_env if give_vec_env else gym.make("Pendulum-v1", max_episode_steps=6), model, 2, seed=5)
    vec_env.seed(5)
    observation = vec_env.reset()
    for episode in demos:
        for step in range(6):
            action, _ = model.predict(observation, deterministic=True)
            np.testing.assert_allclose(episode.observations[step], normalizer.get_original_obs()[0])
            np.testing.assert_allclose(episode.actions[step], action[0])
            observation, *_ = vec_env.step(action)
            np.testing.assert_allclose(episode.rewards[step], normalizer.get_original_reward()[0], rtol=1e-6)


@pytest.mark.parametrize(
    "algorithm, kwargs", [(PPO, {"n_steps": 8, "batch_size": 8, "n_epochs": 1}), (DQN, {"buffer_size": 8})]
)
def test_a_model_that_lost_its_statistics_is_refused(algorithm, kwargs, tmp_path):
    def trained(env):
        algorithm("MlpPolicy", env, seed=0, **kwargs).learn(8).save(tmp_path / "model")
        return algorithm.load(tmp_path / "model")

    short = gym.make("MountainCar-v0", max_episode_steps=3)
    assert Demonstrations.record(short, trained("MountainCar-v0"), 1).n_steps == 3
    with pytest.raises(ValueError, match="trained under VecNormalize"):
        Demonstrations.record(short, trained(VecNormalize(make_vec_env("MountainCar-v0"))), 1)


def test_an_unknown_vec_wrapper_is_refused():
    with pytest.raises(ValueError, match="Cannot record through VecExtractDictObs"):
        Demonstrations.record(VecExtractDictObs(make_vec_env(BitFlippingEnv), "observation"), lambda _: 0, 1)


def test_ctrl_c_keeps_the_finished_episodes():
    def interrupted_after(n_steps):
        steps = iter(range(n_steps))
        return lambda _: 0 if next(steps, None) is not None else signal.default_int_handler(signal.SIGINT, None)

    env = gym.make("MountainCar-v0", max_episode_steps=3)
    with pytest.warns(UserWarning, match="2 of 5 episodes are kept"):
        assert Demonstrations.record(env, interrupted_after(7), 5).lengths.tolist() == [3, 3]
    with pytest.raises(KeyboardInterrupt):
        Demonstrations.record(env, interrupted_after(2), 5)
