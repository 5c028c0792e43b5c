import math

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import SAC, sac
from torch import nn

from sb3_silfd import RLPD, Demonstrations
from sb3_silfd.common.ensembles import MlpPolicy, run_stacked


class Aim(gym.Env):
    """One step, which pays more the closer the action is to the observation."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.uniform(-0.8, 0.8, 1).astype(np.float32)
        return self.target, {}

    def step(self, action):
        return self.target, -10 * float(np.abs(action - self.target)[0]), True, False, {}


@pytest.mark.parametrize("activation", [nn.ReLU, nn.PReLU])
def test_stacked_weights_give_each_members_outputs_and_gradients(activation):
    mlps = [nn.Sequential(nn.Linear(3, 5), nn.LayerNorm(5), activation(), nn.Linear(5, 2)) for _ in range(4)]
    parameters, inputs = list(nn.ModuleList(mlps).parameters()), th.randn(6, 3)
    for parameter in parameters:
        nn.init.normal_(parameter)
    stacked, singly = run_stacked(mlps, inputs), th.stack([mlp(inputs) for mlp in mlps])
    th.testing.assert_close(stacked, singly)
    th.testing.assert_close(
        *(th.autograd.grad(y.square().mean(), parameters) for y in (stacked, singly)), rtol=1e-4, atol=1e-4
    )


def constant_model(**kwargs):
    """Critics that say 1, 2 and 3, and targets 10, 20 and 40. One step pays 1. The action is tanh(N(0, e^-10))."""
    demo = {"observations": [[0.0], [0.0]], "actions": [[0.0]], "rewards": [1.0], "truncated": True}
    settings = {"n_critics": 3, "gamma": 0.5, "learning_rate": 0, "tau": 0, "policy_kwargs": {"net_arch": []}, "seed": 0}
    model = RLPD("MlpPolicy", Aim(), [demo], **settings | kwargs).learn(0)
    for network, weights in (
        (model.actor, [0, 0, 0, -10]),
        (model.critic, [0, 0, 1, 0, 0, 2, 0, 0, 3]),
        (model.critic_target, [0, 0, 10, 0, 0, 20, 0, 0, 40]),
    ):
        network.load_from_vector(np.array(weights))
    return model


def logged(model, name, batch_size=2):
    model.train(1, batch_size)
    return model.logger.name_to_value[f"train/{name}"]


def test_the_target_is_the_minimum_of_a_random_pair():
    model = constant_model(backup_entropy=False)
    losses = np.array([logged(model, "critic_loss") for _ in range(150)])
    # Two of the three pairs hold the 10, which makes the target 6; the other makes it 11.
    low, high = np.isclose(losses, (25 + 16 + 9) / 3), np.isclose(losses, (100 + 81 + 64) / 3)
    assert (low | high).all() and low.mean() == pytest.approx(2 / 3, abs=0.12)


def test_entropy_enters_the_target_and_the_actor_follows_the_mean_critic():
    model, entropy = constant_model(n_target_critics=3, ent_coef=0.5), -10 + math.log(2 * math.pi * math.e) / 2
    target = 1 + 0.5 * (10 + 0.5 * entropy)
    assert logged(model, "critic_loss", 20_000) == pytest.approx(np.mean((target - np.arange(1, 4)) ** 2), abs=0.06)
    assert model.logger.name_to_value["train/actor_loss"] == pytest.approx(-0.5 * entropy - 2, abs=0.02)


@pytest.mark.parametrize(("target_entropy", "direction"), [("auto", 1), (-20, -1)])
def test_the_temperature_moves_the_entropy_to_its_target(target_entropy, direction):
    model = constant_model(learning_rate=0.01, target_entropy=target_entropy)
    model.train(1, 64)
    assert model.log_ent_coef.item() == pytest.approx(0.01 * direction)


def test_the_published_settings_half_a_batch_of_demos_and_one_actor_step():
    demos = Demonstrations.record(Aim(), lambda obs: obs, 3, seed=0)
    model = RLPD(sac.MlpPolicy, Aim(), demos, learning_starts=5, batch_size=8, policy_kwargs={"net_arch": [4]}).learn(7)
    assert isinstance(model, SAC) and model.fast_path == "on"
    assert (len(model.critic.q_networks), model.target_entropy) == (10, -0.5)
    assert model.logger.name_to_value["train/demo_share"] == 0.5
    states = (network.optimizer.state_dict()["state"][0] for network in (model.critic, model.actor))
    assert [state["step"] for state in states] == [40, 2]


def test_it_learns_from_poor_demos_and_the_policy_saves_alone(tmp_path):
    demos = Demonstrations.record(Aim(), lambda obs: -obs, 50, seed=0)
    settings = {"gradient_steps": 2, "n_critics": 3, "learning_starts": 100, "batch_size": 64, "learning_rate": 5e-3}
    model = RLPD("MlpPolicy", Aim(), demos, policy_kwargs={"net_arch": [32, 32]}, seed=0, **settings).learn(400)
    model.policy.save(tmp_path / "policy")
    targets = np.float32([[-0.6], [0], [0.6]])
    for agent in (model, MlpPolicy.load(tmp_path / "policy")):
        np.testing.assert_allclose(agent.predict(targets, deterministic=True)[0], targets, atol=0.15)


@pytest.mark.parametrize(
    "kwargs", [{"n_critics": 0}, {"n_target_critics": 11}, {"use_sde": True}, {"target_update_interval": 2}]
)
def test_bad_arguments_are_named(kwargs):
    with pytest.raises(ValueError, match=next(iter(kwargs))):
        RLPD("MlpPolicy", Aim(), **kwargs)
