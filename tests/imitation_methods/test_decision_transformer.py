import ast
from collections import Counter
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.callbacks import CallbackList, EvalCallback, EveryNTimesteps
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_silfd import DecisionTransformer, Demonstrations
from sb3_silfd.acting.reward_feed import VecRewardFeed
from sb3_silfd.data.episode import Episode
from sb3_silfd.dt import model as network
from sb3_silfd.dt.decision_transformer import draw_windows, returns_to_go
from sb3_silfd.envs.chain import ChainEnv, make_demos
from tests.cue_env import ACTIONS, Cue

SMALL = {"embed_dim": 32, "n_layers": 1, "context_length": 3, "dropout": 0.0}


def build(env, demos, **kwargs):
    return DecisionTransformer(
        "MlpPolicy", env, demos, learning_rate=3e-3, batch_size=32, policy_kwargs=SMALL, seed=0, **kwargs
    )


def test_the_network_imports_torch_alone():
    nodes = list(ast.walk(ast.parse(Path(network.__file__).read_text())))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert {module.partition(".")[0] for module in modules} == {"torch"}


def test_attention_is_causal():
    th.manual_seed(0)
    model = network.DecisionTransformerModel(3, 2, max_timesteps=4, embed_dim=8, n_layers=2, n_heads=2, dropout=0.0)
    inputs = th.randn(1, 5), th.randn(1, 5, 3), th.randn(1, 5, 2)
    jacobians = th.autograd.functional.jacobian(lambda *inputs: model(*inputs, th.arange(5)[None])[0, :, 0], inputs)
    # Entry (t, u) tells whether the action predicted at step t depends on that input at step u
    returns, states, actions = (jacobian.reshape(5, 5, -1).ne(0).any(-1) for jacobian in jacobians)
    ones = th.ones(5, 5, dtype=th.bool)
    assert returns.equal(ones.tril()) and states.equal(ones.tril()) and actions.equal(ones.tril(-1))


def episode(rewards):
    return Episode(np.zeros((len(rewards), 2)), np.zeros(len(rewards), int), np.array(rewards, float), terminated=True)


def test_windows_stay_in_their_episode_and_cover_its_steps_alike():
    demos = build(Cue(), [episode([1, 2, 3, 4]), episode([5])]).demo_store
    assert returns_to_go(demos)[demos.steps()].tolist() == [10, 9, 7, 4, 5]
    np.random.seed(0)
    rows, valid = draw_windows(demos, 9000, 3)
    counts = Counter(tuple(row[mask].tolist()) for row, mask in zip(rows, valid, strict=True))
    expected = {**dict.fromkeys([(0,), (0, 1), (0, 1, 2), (1, 2, 3), (2, 3), (3,)], 1000), (5,): 3000}
    assert counts == pytest.approx(expected, rel=0.1)


def test_the_target_follows_better_demos_until_the_user_sets_one():
    model = build(Cue(), [episode([1])]).learn(1)
    model.add_demos([episode([3])])
    assert model.target_return == 3
    model.set_demos([episode([2])])
    assert model.target_return == 3
    model.target_return = 1.5
    model.add_demos([episode([9])])
    assert model.target_return == 1.5


def test_a_cut_off_episode_does_not_pass_for_the_best():
    env = gym.make("MountainCar-v0")
    steps = [{"observations": np.zeros((n, 2)), "actions": np.zeros(n, int), "rewards": -np.ones(n)} for n in (120, 10)]
    demos = [{**steps[0], "terminated": True}, {**steps[1], "terminated": False, "truncated": False}]
    assert build(env, demos).target_return == -120
    assert returns_to_go(build(env, demos).demo_store)[[0, 121]].tolist() == [-120, -200]


def test_gives_the_return_it_is_asked_for_on_a_diluted_chain():
    env = ChainEnv(8)
    model = build(env, make_demos("SILfD/Chain-v0", 1, 19, size=8)).learn(80)
    assert model.target_return == 100
    assert evaluate_policy(model, model.get_env(), 1)[0] == 100
    model.target_return = 0
    assert evaluate_policy(model, model.get_env(), 1)[0] == 0


@pytest.mark.parametrize("action", ACTIONS)
def test_learns_each_kind_of_action(action):
    task = Cue(action=action)
    model = build(task, task.demos(20)).learn(40)
    assert evaluate_policy(model, model.get_env(), 4)[0] == 5


def test_masks_are_obeyed():
    task = Cue()
    model = build(task, task.demos())
    actions, _ = model.predict(np.array(task.cues), episode_start=np.ones(2), action_masks=np.array([[1, 0, 0], [0, 0, 1]]))
    assert actions.tolist() == [0, 2]


@pytest.fixture(scope="module")
def untrained():
    """Its continuous actions, and so its returns, show any change in what it is given."""
    env = gym.make("Pendulum-v1", max_episode_steps=6)
    return build(env, Demonstrations.record(env, lambda _: env.action_space.sample(), 2, seed=0))


def pendulum(length):
    return gym.make("Pendulum-v1", max_episode_steps=length)


def play_from_the_definition(model, env, seed):
    """An episode's return, with the network given the whole of its last steps each time."""
    policy, (obs, _), done = model.policy, env.reset(seed=seed), False
    returns, states, actions = [model.target_return], [], []
    while not done:
        states.append(policy.features_extractor(th.as_tensor(obs)[None])[0])
        actions.append(th.zeros(1))
        inputs = th.tensor(returns).float() / policy.return_scale, th.stack(states), th.stack(actions), th.arange(len(states))
        with th.no_grad():
            actions[-1] = policy.model(*(column[None, -3:] for column in inputs))[0, -1].tanh()
        obs, reward, _, done, _ = env.step(2 * actions[-1].numpy())
        returns.append(returns[-1] - reward)
    return returns[0] - returns[-1]


@pytest.mark.parametrize("normalize_rewards", [False, True])
def test_evaluate_policy_is_right_on_envs_out_of_step(untrained, normalize_rewards):
    env = DummyVecEnv([lambda n=n: Monitor(pendulum(n)) for n in (2, 7)])
    env.seed(0)
    env = VecRewardFeed(VecNormalize(env, norm_obs=False) if normalize_rewards else env)
    returns, lengths = evaluate_policy(untrained, env, 4, return_episode_rewards=True)
    expected = []
    for seed, length in enumerate((2, 7)):
        single = pendulum(length)
        expected += [play_from_the_definition(untrained, single, seed), play_from_the_definition(untrained, single, None)]
    assert lengths == [2, 2, 7, 7] and returns == pytest.approx(expected, abs=1e-4)


def test_a_hand_written_loop_may_pass_the_rewards(untrained):
    env, state, reward, total = pendulum(6), None, 0.0, 0.0
    obs, _ = env.reset(seed=3)
    for _ in range(6):
        action, state = untrained.predict(obs, state, rewards=reward)
        obs, reward, *_ = env.step(action)
        total += reward
    assert total == pytest.approx(play_from_the_definition(untrained, env, 3), abs=1e-4)


def test_eval_callbacks_need_no_wrapper(untrained):
    env = make_vec_env(lambda: pendulum(6), seed=5)
    evaluation = EvalCallback(env, n_eval_episodes=1, eval_freq=1, verbose=0)
    untrained.learn(1, callback=[CallbackList([EveryNTimesteps(1, evaluation)])])
    assert evaluation.last_mean_reward == pytest.approx(play_from_the_definition(untrained, pendulum(6), 5), abs=1e-4)


def test_never_acts_silently_on_missing_rewards_or_state(untrained):
    for env in (make_vec_env("Pendulum-v1"), VecNormalize(VecRewardFeed(make_vec_env("Pendulum-v1")))):
        with pytest.raises(ValueError, match="VecRewardFeed"):
            evaluate_policy(untrained, env)
    env = VecRewardFeed(pendulum(6))
    obs, *_ = env.step(untrained.predict(env.reset())[0])
    with pytest.raises(ValueError, match="needs the state"):
        untrained.predict(obs)
    with pytest.warns(UserWarning, match="first of an episode"):
        untrained.predict(np.zeros(3))
