import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from demos.scripted import scripted_demos
from sb3_silfd import Demonstrations, POfD
from sb3_silfd.common.fast import FastOnPolicy
from sb3_silfd.common.on_policy import BASES
from sb3_silfd.pofd.discriminator import discriminator_loss, imitation_rewards
from tests.cue_env import Cue

SMALL = {"n_steps": 128, "batch_size": 64, "n_epochs": 4, "learning_rate": 3e-3, "disc_updates": 8, "seed": 0}


def test_discriminator_loss():
    # D is 1/2 on the agent's step and 3/4 on the demonstrated one
    loss = discriminator_loss(th.zeros(1), th.tensor([np.log(3)]))
    assert loss.item() == pytest.approx(-(np.log(1 / 2) + np.log(3 / 4)) / 2)


def test_reward_is_log_d_with_a_floor():
    rewards = imitation_rewards(np.array([0, np.log(3), -1e4, 1e4]), np.zeros(4, bool), 0.9)
    np.testing.assert_allclose(rewards, [np.log(1 / 2), np.log(3 / 4), -10, 0])


def test_a_failure_is_charged_for_the_time_it_saves():
    rewards = imitation_rewards(np.zeros(2), np.array([False, True]), 0.9)
    np.testing.assert_allclose(rewards, np.log(1 / 2) * np.array([1, 1 + 0.9 / 0.1]))


@pytest.mark.parametrize(("env_id", "normalize"), [("CartPole-v1", False), ("Pendulum-v1", True)])
def test_lambda_zero_is_ppo(env_id, normalize):
    def train(algorithm, **kwargs):
        env = make_vec_env(env_id, 2)
        model = algorithm("MlpPolicy", VecNormalize(env) if normalize else env, n_steps=32, n_epochs=2, seed=0, **kwargs)
        return model.learn(192).policy.parameters_to_vector()

    demos = scripted_demos(env_id, 1)
    ours = train(POfD, demos=demos, imitation_coef=0, disc_updates=2)
    np.testing.assert_array_equal(ours, train(type("Fast", (FastOnPolicy, PPO), {})))
    np.testing.assert_allclose(ours, train(PPO), atol=1e-4)
    assert not np.allclose(ours, train(POfD, demos=demos, disc_updates=2), atol=1e-4)


@pytest.mark.parametrize("action", ["discrete", "multi_binary"])
def test_learns_from_the_demos_alone_and_logs_the_envs_returns(action):
    task = Cue(action=action)
    unpaid = gym.wrappers.TransformReward(Cue(action=action), lambda _: 0.0)
    model = POfD("MlpPolicy", unpaid, task.demos().without_rewards(), imitation_coef=1, **SMALL).learn(768)
    assert {episode["r"] for episode in model.ep_info_buffer} == {0}
    assert evaluate_policy(model, task, 4, warn=False)[0] == 5


class Doorstep(gym.Env):
    """Action 1 reaches the goal, which pays 1. Action 0 waits."""

    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(action), bool(action), False, {}


def test_dawdling_demos_do_not_teach_the_agent_to_put_off_the_goal():
    env, actions = gym.wrappers.TimeLimit(Doorstep(), 50), iter([0, 0, 0, 1] + [0] * 8 + [1])
    demos = Demonstrations.record(env, lambda _: next(actions), 2)
    model = POfD("MlpPolicy", env, demos, imitation_coef=1, **SMALL).learn(768)
    assert evaluate_policy(model, model.get_env(), 1, return_episode_rewards=True) == ([1], [1])


@pytest.mark.parametrize(
    ("waiting", "ending", "failure"),
    [(0, 1, False), (-1, -1, False), (1, 0, False), (-2, -1, False), (0, -1, True), (-1, -9, True)],
)
def test_only_a_punished_ending_is_a_failure(waiting, ending, failure):
    env = gym.wrappers.TransformReward(Doorstep(), lambda reward: ending if reward else waiting)
    demos = Demonstrations.record(env, lambda _: 1, 1)
    model = POfD(
        "MlpPolicy", env, demos, imitation_coef=1, **{**SMALL, "n_steps": 64, "n_epochs": 1, "disc_updates": 1}
    ).learn(1)
    # An ordinary step costs about log(1/2), and a failure a hundred times that
    assert (model.rollout_buffer.rewards.min() < -30) == failure


@pytest.mark.parametrize("base", ["maskable_ppo", "a2c", "trpo"])
def test_other_bases_train_and_resume(base, tmp_path):
    task = Cue(masked=base == "maskable_ppo")
    POfD("MlpPolicy", task, task.demos(), base=base, n_steps=128, disc_updates=1).learn(1).save(tmp_path / "model")
    model = POfD.load(tmp_path / "model", env=task, demos=task.demos()).learn(1)
    assert isinstance(model, BASES[base]) and model.rollout_buffer.rewards.min() < 0


def test_lambda_follows_its_schedule_and_stops_at_its_end():
    task = Cue()
    model = POfD(
        "MlpPolicy",
        task,
        task.demos(),
        imitation_coef=lambda remaining: 2 * remaining,
        n_steps=16,
        batch_size=16,
        disc_updates=1,
    )
    seen = []

    def note(*_):
        seen.append(model.logger.name_to_value.get("pofd/imitation_coef"))
        return True

    model.learn(40, callback=note, log_interval=None)
    note()
    assert seen[16::16] == pytest.approx([2 * (1 - 16 / 40), 2 * (1 - 32 / 40), 0])


def test_the_discriminator_sees_actions_as_the_env_got_them():
    task = Cue(action="box")
    model = POfD("MlpPolicy", task, task.demos(), policy_kwargs={"log_std_init": 2}, **{**SMALL, "disc_updates": 1})
    seen = []
    model.discriminator.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[1]))
    model.learn(128)
    assert (th.cat(seen).min(), th.cat(seen).max()) == (-1, 3)


def test_the_discriminator_is_saved(tmp_path):
    task = Cue()
    model = POfD("MlpPolicy", task, task.demos(), **SMALL).learn(128)
    model.save(tmp_path / "model")
    th.testing.assert_close(POfD.load(tmp_path / "model").discriminator.state_dict(), model.discriminator.state_dict())
