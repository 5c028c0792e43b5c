from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecMonitor, VecNormalize

from sb3_silfd import BC, DDPGfD, DecisionTransformer, Demonstrations
from sb3_silfd.acting.driver import PolicyDriver
from sb3_silfd.acting.rollout import roll_out
from sb3_silfd.data.vec_layers import stages
from tests.cue_env import Cue

SEEDS = [11, 500, 3, 3, 72, 9, 1234]


def by_seed(env, driver, seeds=SEEDS, **kwargs):
    played = [item for step in roll_out(env, driver, seeds, **kwargs) for item in step.episodes if item.seed_index is not None]
    return sorted(played, key=lambda item: item.seed_index)


def cartpoles(n_envs):
    normalizer = VecNormalize(make_vec_env("CartPole-v1", n_envs), training=False)
    normalizer.obs_rms.var[:], normalizer.ret_rms.var = 0.01, 4.0
    return VecFrameStack(normalizer, 3)


@pytest.mark.parametrize(("algorithm", "policy"), [(PPO, "MlpPolicy"), (RecurrentPPO, "MlpLstmPolicy")])
@pytest.mark.parametrize("raw", [False, True])
def test_each_seed_plays_as_it_does_alone(algorithm, policy, raw):
    alone, env = cartpoles(1), cartpoles(3)
    model = algorithm(policy, alone, seed=1)
    played = by_seed(env, PolicyDriver(model.policy, env, wrappers=stages(env) if raw else None))
    assert len({item.score for item in played}) > 1
    for seed, item in zip(SEEDS, played, strict=True):
        alone.seed(seed)
        obs, state, done, actions = alone.reset(), None, False, []
        while not done:
            action, state = model.predict(obs, state, deterministic=True)
            obs, _, (done,), _ = alone.step(action)
            actions.append(action[0])
        assert item.episode.actions.tolist() == actions and item.score == len(actions) and not item.capped
        np.testing.assert_equal(item.episode.observations[0, -4:], gym.make("CartPole-v1").reset(seed=seed)[0])
    assert type(env.venv.venv) is DummyVecEnv


@pytest.mark.parametrize("vectorize", [DummyVecEnv, partial(SubprocVecEnv, start_method="fork")])
def test_a_cap_is_a_truncation_to_every_wrapper(vectorize):
    env = VecMonitor(vectorize([lambda: gym.make("Pendulum-v1").unwrapped] * 2))
    played = by_seed(env, PolicyDriver(lambda _: 0, env), max_length=4)
    env.close()
    expected = [Demonstrations.record(gym.make("Pendulum-v1", 4), lambda _: 0, 1, seed)[0] for seed in SEEDS]
    for item, episode in zip(played, expected, strict=True):
        assert item.capped and item.episode.truncated and item.info["episode"]["l"] == 4
        np.testing.assert_equal(item.episode.observations, episode.observations)


def test_a_sampled_policy_keeps_to_the_masks():
    env = make_vec_env(lambda: Cue(masked=True), 2)
    played = by_seed(env, PolicyDriver(MaskablePPO("MlpPolicy", env, seed=0).policy, env, deterministic=False))
    assert {action for item in played for action in item.episode.actions} == {1, 2}


def test_a_teacher_is_told_of_starts_and_rewards():
    calls = []

    class Teacher:
        def predict(self, observation, state, episode_start, deterministic, rewards):
            calls.append((bool(episode_start[0]), state, float(rewards[0])))
            return np.float32([[-1, 1]]), (state or 0) + 1

    task = Cue(action="box")
    task.answers = [task.answers[0]] * 2
    DDPGfD("MlpPolicy", task, teachers=Teacher(), n_teacher_episodes=0, teacher_prob=1, learning_starts=99).learn(10)
    assert [call[:2] for call in calls] == [(True, None), (False, 1), (False, 2), (False, 3), (False, 4)] * 2
    assert [call[2] for call in calls[:5]] == [0, 1, 1, 1, 1]


@pytest.mark.parametrize("algorithm", [BC, DecisionTransformer])
def test_an_offline_model_that_lost_its_statistics_is_refused(algorithm, tmp_path):
    algorithm("MlpPolicy", VecNormalize(make_vec_env(Cue)), Cue().demos()).save(tmp_path / "model")
    algorithm.load(tmp_path / "model").save(tmp_path / "again")
    with pytest.raises(ValueError, match="trained under VecNormalize"):
        Demonstrations.record(Cue(), tmp_path / "again")
    algorithm("MlpPolicy", VecNormalize(make_vec_env(Cue), norm_obs=False), Cue().demos()).save(tmp_path / "model")
    assert len(Demonstrations.record(Cue(), tmp_path / "model", 1)) == 1


def test_a_policy_for_other_observations_is_refused():
    with pytest.raises(ValueError, match="observation_space"):
        PolicyDriver(PPO("MlpPolicy", cartpoles(1)).policy, gym.make("CartPole-v1"))


def test_a_model_may_annotate_with_names_that_only_type_checkers_import():
    class Pusher:
        def predict(self, observation: Tensor, *args, **kwargs):  # noqa: F821
            return np.ones(len(observation), int), None

    env = make_vec_env("CartPole-v1")
    assert set(by_seed(env, PolicyDriver(Pusher(), env), [0])[0].episode.actions) == {1}
