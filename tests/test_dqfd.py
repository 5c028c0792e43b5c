import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_silfd import DQfD
from sb3_silfd.dqfd.dueling import DuelingHead
from sb3_silfd.dqfd.losses import double_q_values, margin_losses, td_losses
from sb3_silfd.envs import load_demos
from tests.cue_env import Cue

CHAIN = "SILfD/Chain-v0"


class Line(gym.Env):
    observation_space = spaces.Box(0, 9, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return np.ones(1, np.float32), {}


def test_double_q_takes_the_online_choice_at_the_target_value():
    assert double_q_values(th.tensor([[1.0, 2.0], [4.0, 3.0]]), th.tensor([[9.0, 5.0], [6.0, 8.0]])).tolist() == [5, 6]


def test_td_losses_are_huber():
    assert td_losses(th.tensor([1.0, 2.0]), th.tensor([[1.5, 2.0], [4.0, 1.0]])).tolist() == [[0.125, 0], [2.5, 0.5]]


def test_margin_applies_to_demos_only():
    q_values = th.tensor([[1.0, 3.0, 2.0]]).expand(4, 3)
    actions, is_demo = th.tensor([[0], [1], [2], [0]]), th.tensor([True, True, True, False])
    assert margin_losses(q_values, actions, is_demo, margin=0.5).tolist() == [2.5, 0, 1.5, 0]
    assert margin_losses(q_values, actions, is_demo, margin=1.5).tolist() == [3.5, 0.5, 2.5, 0]


def linear_model(**kwargs):
    """Q(s) = (s, 2s), with the target network at (4s, s), and one demonstration through s = 1, 2, 3 that times out."""
    demo = {"observations": [[1.0], [2.0], [3.0]], "actions": [0, 1], "rewards": [1.0, 2.0], "truncated": True}
    settings = {"gamma": 0.5, "batch_size": 2, "pretrain_steps": 1, "n_step_weight": 2, "margin": 0.8, "margin_weight": 3}
    policy_kwargs = {"net_arch": [], "optimizer_class": th.optim.SGD}
    model = DQfD(
        "MlpPolicy", Line(), [demo], standardize=False, scale_rewards=False, policy_kwargs=policy_kwargs, **settings | kwargs
    )
    for network, slopes in ((model.q_net, [1.0, 2.0]), (model.q_net_target, [4.0, 1.0])):
        th.nn.utils.vector_to_parameters(th.tensor([*slopes, 0, 0]), network.parameters())
    return model


def test_one_update_by_hand():
    model = linear_model(learning_rate=0.1, l2_weight=0.1).learn(0)
    # Step 0: Q = 1, targets 1 + 2/2 = 2 and 1 + 2/2 + 3/4 = 2.75, margin 2.8 - 1. Step 1: Q = 4, both 2 + 3/2, margin 0.
    logged = model.logger.name_to_value
    assert logged["train/td_loss"] == pytest.approx((0.5 + 0.125) / 2)
    assert logged["train/n_step_loss"] == pytest.approx((1.25 + 0.125) / 2)
    assert logged["train/margin_loss"] == pytest.approx(1.8 / 2)
    assert logged["train/loss"] == pytest.approx(0.3125 + 2 * 0.6875 + 3 * 0.9)
    assert model.replay_buffer.masses[:2] == pytest.approx([(1 + 1.001) ** 0.4, (0.5 + 1.001) ** 0.4])
    # dLoss/dQ is (-3, 1.5) at s = 1 and (0, 0.75) at s = 2, and L2 adds 0.2 times each parameter.
    expected = np.array([1, 2, 0, 0]) - 0.1 * np.array([-3 + 0.2, 3 + 0.4, -3, 2.25])
    assert model.q_net.parameters_to_vector() == pytest.approx(expected)
    assert model.q_net_target.parameters_to_vector() == pytest.approx(expected)


def test_importance_weights_reach_the_loss():
    model = linear_model(batch_size=4, priority_beta=1, priority_alpha=1, priority_eps=1, demo_bonus=0)
    model.replay_buffer.update_priorities(np.arange(2), np.array([2.0, 0.0]))
    # Step 0 is drawn three times at a third of the weight.
    assert model.learn(0).logger.name_to_value["train/td_loss"] == pytest.approx((0.5 + 0.125) / 4)


def test_the_margin_leaves_the_agents_steps_alone():
    model = DQfD("MlpPolicy", "CartPole-v1", seed=0).learn(20)
    assert model.logger.name_to_value["train/margin_loss"] == 0 < model.logger.name_to_value["train/td_loss"]


def test_each_env_explores_on_its_own():
    taken = []

    def note_actions(variables, _):
        taken.extend(variables["actions"])
        return True

    settings = {"exploration_initial_eps": 0.5, "exploration_final_eps": 0.5, "gradient_steps": 0, "train_freq": 1}
    model = DQfD("MlpPolicy", make_vec_env(CHAIN, n_envs=200), seed=0, **settings).learn(200).learn(200, note_actions)
    assert np.mean(taken != model.predict(model.env.reset(), deterministic=True)[0]) == pytest.approx(0.25, abs=0.1)


def test_pretraining_solves_chain_and_happens_once():
    model = DQfD("MlpPolicy", CHAIN, load_demos(CHAIN, n_useless=0), pretrain_steps=200, seed=0).learn(0)
    assert evaluate_policy(model, model.env, n_eval_episodes=1)[0] == 100
    assert model.learn(40)._n_updates == 200 + 10


def test_rewards_overrule_a_bad_demo_once_the_margin_has_faded():
    env = gym.make(CHAIN, size=4)
    settings = {"margin_weight": (1, 0, 0.3), "exploration_final_eps": 0.6, "target_update_interval": 50, "train_freq": 2}
    model = DQfD("MlpPolicy", env, load_demos(env, n_good=0, n_useless=1), pretrain_steps=50, seed=0, **settings).learn(0)
    assert evaluate_policy(model, model.env, n_eval_episodes=1)[0] == 0
    assert evaluate_policy(model.learn(900), model.env, n_eval_episodes=1)[0] == 100


def test_the_dueling_head_adds_centred_advantages_to_a_value():
    model = DQfD("MlpPolicy", Line(), dueling=True, policy_kwargs={"net_arch": []})
    model.q_net.load_from_vector(np.array([3, 1, 1, 2, 0, 0]))
    # V = 3s + 1 and A = (s, 2s)
    assert model.q_net(th.tensor([[2.0]])).tolist() == [[6, 8]]


@pytest.mark.parametrize("obs", ["vector", "image", "dict"])
def test_a_dueling_model_learns_the_demos_and_loads(obs, tmp_path):
    task = Cue(obs)
    model = DQfD(task.policy, task, task.demos(), dueling=True, pretrain_steps=20, batch_size=8, buffer_size=50, seed=0)
    model.learn(0).save(tmp_path / "model")
    loaded = DQfD.load(tmp_path / "model")
    assert isinstance(loaded.q_net_target.q_net, DuelingHead)
    assert tuple(loaded.predict(cue, deterministic=True)[0] for cue in task.cues) == task.answers
