"""DQfD and DDPGfD learn the same through the fused networks as through SB3's modules."""

import copy

import gymnasium as gym
import pytest
import torch as th
from torch import nn

from sb3_silfd import DDPGfD, Demonstrations, DQfD

ENVS = {DQfD: "CartPole-v1", DDPGfD: "Pendulum-v1"}
both = pytest.mark.parametrize("algorithm", ENVS)


def make_pair(algorithm, env_id=None, policy_kwargs=None, **kwargs):
    """Twin models. A hook that does nothing keeps the first on SB3's modules."""
    env = gym.make(env_id or ENVS[algorithm])
    env.action_space.seed(0)
    demos = Demonstrations.record(env, lambda _: env.action_space.sample(), n_episodes=2, seed=0)
    # Adam's usual epsilon would blow rounding errors up where a gradient is next to 0
    policy_kwargs = {"optimizer_kwargs": {"eps": 1e-4}, **(policy_kwargs or {})}
    settings = {"pretrain_steps": 2, "learning_starts": 0, "train_freq": 2, "batch_size": 16, "l2_weight": 0.01} | kwargs
    stock, fast = (
        algorithm("MlpPolicy", env.spec.id, demos, policy_kwargs=policy_kwargs, seed=0, device="cpu", **settings)
        for _ in range(2)
    )
    trained(stock).register_forward_hook(lambda *_: None)
    return stock, fast


def trained(model):
    return model.q_net if isinstance(model, DQfD) else model.actor


def last_layer(model):
    return model.q_net.q_net[-1] if isinstance(model, DQfD) else model.actor.mu[-2]


def assert_learn_alike(stock, fast, fused=True):
    for model in (stock, fast):
        model.set_random_seed(1)
        model.learn(8)
    assert stock.fast_path.startswith("off: ") and (fast.fast_path == "on") == fused
    ours, theirs = fast.get_parameters(), stock.get_parameters()
    th.testing.assert_close(ours.pop("policy"), theirs.pop("policy"), rtol=1e-4, atol=2e-5)
    for name in ours:
        th.testing.assert_close(ours[name]["state"], theirs[name]["state"], rtol=1e-3, atol=2e-5)
    th.testing.assert_close(last_layer(fast).bias.grad, last_layer(stock).bias.grad, rtol=1e-3, atol=2e-5)
    th.testing.assert_close(fast.replay_buffer.masses, stock.replay_buffer.masses, rtol=1e-3, atol=1e-4)


@both
@pytest.mark.parametrize(
    "kwargs",
    [
        {},
        {"batch_size": 128, "policy_kwargs": {"net_arch": [80, 48]}},
        {"standardize": False, "policy_kwargs": {"net_arch": [], "activation_fn": nn.Tanh}},
        {"policy_kwargs": {"optimizer_class": th.optim.SGD, "optimizer_kwargs": {"momentum": 0.5}}},
    ],
    ids=["loops", "BLAS", "linear", "SGD"],
)
def test_updates_match(algorithm, kwargs):
    assert_learn_alike(*make_pair(algorithm, **kwargs))


def test_discrete_observations_and_clipping_match():
    assert_learn_alike(*make_pair(DQfD, "FrozenLake-v1", max_grad_norm=0.01, target_update_interval=4))


def test_two_critics_and_filtered_cloning_match():
    options = {"bc_weight": 1.0, "q_filter": True, "action_gradient_weight": 100, "policy_kwargs": {"n_critics": 2}}
    assert_learn_alike(*make_pair(DDPGfD, **options))


def test_guidance_by_a_teacher_matches():
    options = {"teachers": lambda obs: -obs[2:].clip(-2, 2), "teacher_prob": 0.5, "bc_weight": 1.0, "priority_alpha": 0}
    assert_learn_alike(*make_pair(DDPGfD, **options))


def replace_optimizer(model):
    owner = model.policy if isinstance(model, DQfD) else model.actor
    owner.optimizer = th.optim.Adam(trained(model).parameters(), eps=1e-3)


#: With whether the networks stay fused
CHANGES = {
    "in place": (lambda model: last_layer(model).weight.detach().mul_(3), True),
    "dtype": (lambda model: model.policy.double().float(), True),
    "set_parameters": (lambda model: model.set_parameters(make_pair(type(model))[0].learn(4).get_parameters()), True),
    "new optimizer": (replace_optimizer, True),
    "frozen": (lambda model: last_layer(model).weight.requires_grad_(False), False),
    "forward hook": (lambda model: last_layer(model).register_forward_hook(lambda module, args, output: -output), False),
    "gradient hook": (lambda model: last_layer(model).weight.register_hook(lambda grad: -grad), False),
}


@both
@pytest.mark.parametrize("name", CHANGES)
def test_changes_to_a_used_policy_are_followed(algorithm, name):
    change, fused = CHANGES[name]
    stock, fast = make_pair(algorithm)
    assert_learn_alike(stock, fast)
    for model in (stock, fast):
        change(model)
    assert_learn_alike(stock, fast, fused)


@both
def test_a_copy_learns_on_its_own_weights(algorithm):
    stock, fast = make_pair(algorithm)
    assert_learn_alike(stock, fast)
    before = copy.deepcopy(fast.policy.state_dict())
    fast._logger = None  # holds an open stream
    assert_learn_alike(stock, copy.deepcopy(fast))
    th.testing.assert_close(fast.policy.state_dict(), before, rtol=0, atol=0)


@both
def test_other_activations_run_the_modules(algorithm):
    stock, fast = make_pair(algorithm, policy_kwargs={"activation_fn": nn.ELU})
    assert_learn_alike(stock, fast, fused=False)
    assert "hook" in stock.fast_path and "ReLU or Tanh" in fast.fast_path
