"""The fast policy, optimizer step, rollout buffer and VecEnv give what stock SB3 gives."""

import copy
import io
import pickle
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import TRPO, MaskablePPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

from sb3_silfd.common.fast import FastActorCriticPolicy, FastOnPolicy, fused_updates, kernels
from sb3_silfd.common.fast.vec_env import fast_stepping
from sb3_silfd.common.likelihood import clipped_gaussian_log_prob, evaluate_executed_actions
from sb3_silfd.common.standardize import StandardizeExtractor

FAST = {base: type(f"Fast{base.__name__}", (FastOnPolicy, base), {}) for base in (PPO, A2C, TRPO, MaskablePPO)}
VECTOR, TORQUES, CHOICE = spaces.Box(-5, 5, (5,)), spaces.Box(-1, 1, (3,)), spaces.Discrete(4)


class NoiseEnv(gym.Env):
    """Random observations, a reward that depends on the action, and both kinds of ending."""

    def __init__(self, observation_space=VECTOR, action_space=TORQUES):
        self.observation_space, self.action_space = copy.deepcopy(observation_space), copy.deepcopy(action_space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(1 << 30)))
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        reward = float(np.sum(action)) + self.np_random.normal()
        return self.observation_space.sample(), reward, self.np_random.random() < 0.1, self.steps == 7, {}

    def action_masks(self):
        return np.arange(4) != self.steps % 4


def make_env(*env_spaces):
    return make_vec_env(lambda: NoiseEnv(*env_spaces), n_envs=2)


def make_pair(base=PPO, env_spaces=(), policy_kwargs=None, **kwargs):
    """A stock and a fast model with the same seed."""
    kwargs = {"n_steps": 16, "learning_rate": 1e-3, "seed": 0, "device": "cpu", **kwargs}
    if base is not A2C:
        kwargs["batch_size"] = 16
    if base is not TRPO:
        kwargs["ent_coef"] = 0.05
    if base in (PPO, MaskablePPO):
        kwargs["n_epochs"] = 2
    return [
        algorithm("MlpPolicy", make_env(*env_spaces), policy_kwargs=copy.deepcopy(policy_kwargs), **kwargs)
        for algorithm in (base, FAST[base])
    ]


def assert_close(actual, expected):
    th.testing.assert_close(actual, expected, rtol=1e-4, atol=2e-5)


def assert_learn_alike(stock, fast):
    """Two rollouts and updates move the weights, and move those of both models and their optimizers alike."""
    before = stock.policy.value_net.weight.detach().clone()
    for model in (stock, fast):
        model.set_random_seed(1)
        model.learn(64)
    assert (stock.policy.value_net.weight - before).abs().max() > 1e-4
    assert_close(fast.policy.state_dict(), stock.policy.state_dict())
    assert_close(fast.policy.optimizer.state_dict()["state"], stock.policy.optimizer.state_dict()["state"])
    assert fast.policy.optimizer.state_dict()["param_groups"] == stock.policy.optimizer.state_dict()["param_groups"]


def make_batch(model, size=20):
    model.observation_space.seed(size)
    model.action_space.seed(size)
    obs, actions = (np.stack([s.sample() for _ in range(size)]) for s in (model.observation_space, model.action_space))
    return th.as_tensor(obs), th.as_tensor(actions)


def grads(policy):
    return {name: parameter.grad for name, parameter in policy.named_parameters()}


def is_fused(policy):
    with fused_updates(policy):
        return len(list(policy.parameters())) == 1


def assert_compute_alike(stock, fast):
    """Outputs with and without gradients, and the gradients, on batches on either side of the switch to BLAS."""
    for size in (3, 600):
        obs, actions = make_batch(stock, size)
        results = []
        for policy in (stock.policy, fast.policy):
            th.manual_seed(0)
            with th.no_grad():
                inference = [*policy(obs), *policy(obs, deterministic=True), policy.predict_values(obs)]
            policy.zero_grad()
            with fused_updates(policy):
                outputs = policy.evaluate_actions(obs, actions)
                sum((output * th.randn(output.shape)).mean() for output in outputs).backward()
            results.append([inference, outputs, grads(policy), policy.predict(obs[0].numpy())[0]])
        assert_close(results[1], results[0])


def scramble(*models):
    """Leave the initial weights, whose zero biases and tiny logits would hide mistakes."""
    for model in models:
        th.manual_seed(2)
        for name, tensor in model.policy.state_dict().items():
            tensor.add_(th.rand_like(tensor) if name.endswith("scale") else 0.1 * th.randn_like(tensor))


def test_tanh_is_accurate_bounded_and_keeps_nan():
    x = np.concatenate([np.linspace(-12, 12, 100_001), [1e-20, 1e30, np.inf, -np.inf, np.nan]]).astype(np.float32)
    y = x[:, None].copy()
    kernels.activate(y, np.zeros(1, np.float32), kernels.TANH)
    np.testing.assert_allclose(y[:, 0], np.tanh(x.astype(np.float64)), rtol=5e-7)
    assert np.nanmax(np.abs(y)) == 1


@pytest.mark.parametrize(
    "env_spaces, policy_kwargs",
    [
        ((VECTOR, TORQUES), {}),
        ((VECTOR, CHOICE), {"activation_fn": nn.ReLU, "net_arch": {"pi": [7], "vf": [33, 9, 5]}}),
        ((spaces.Box(-30, 30, (2, 3), np.float64), TORQUES), {"features_extractor_class": StandardizeExtractor}),
        ((spaces.Discrete(6), CHOICE), {"net_arch": []}),
        ((spaces.MultiDiscrete([2, 3]), spaces.MultiDiscrete([3, 2])), {}),
        ((spaces.Box(0, 255, (1, 4, 4), np.uint8), CHOICE), {"net_arch": [300]}),
    ],
)
def test_outputs_gradients_and_training_match(env_spaces, policy_kwargs):
    stock, fast = make_pair(PPO, env_spaces, policy_kwargs)
    assert is_fused(fast.policy)
    scramble(stock, fast)
    assert_compute_alike(stock, fast)
    assert_learn_alike(stock, fast)


@pytest.mark.parametrize(
    "base, action_space, kwargs",
    [
        (PPO, TORQUES, {"learning_rate": lambda progress: 1e-4 + 1e-3 * progress, "clip_range_vf": 0.01}),
        (PPO, spaces.MultiBinary(3), {}),
        (PPO, TORQUES, {"policy_kwargs": {"optimizer_kwargs": {"betas": (0.5, 0.9), "eps": 1e-3}}}),
        (PPO, TORQUES, {"policy_kwargs": {"optimizer_kwargs": {"weight_decay": 0.1, "eps": 1e-5}}}),
        (PPO, CHOICE, {"policy_kwargs": {"optimizer_class": th.optim.SGD, "optimizer_kwargs": {"momentum": 0.9}}}),
        (A2C, TORQUES, {}),
        (A2C, CHOICE, {"use_rms_prop": False}),
        (MaskablePPO, CHOICE, {}),
        (TRPO, CHOICE, {"n_critic_updates": 1, "cg_max_steps": 3}),
    ],
)
def test_bases_and_optimizers_match(base, action_space, kwargs):
    assert_learn_alike(*make_pair(base, (VECTOR, action_space), **kwargs))


@pytest.mark.parametrize(
    "kwargs",
    [
        {"use_sde": True},
        {"policy_kwargs": {"activation_fn": nn.ELU}},
        {"policy_kwargs": {"share_features_extractor": False}},
    ],
)
def test_other_architectures_run_sb3s_code(kwargs):
    stock, fast = make_pair(**kwargs)
    assert not is_fused(fast.policy)
    assert_learn_alike(stock, fast)


@pytest.mark.parametrize("chosen, during", [({}, True), ({"fused": False}, False), ({"foreach": True}, None)])
def test_other_architectures_get_torchs_fused_adam_unless_the_user_chose(chosen, during):
    policy = make_pair(policy_kwargs={"activation_fn": nn.ELU, "optimizer_kwargs": chosen})[1].policy
    (group,) = policy.optimizer.param_groups
    with fused_updates(policy):
        assert group["fused"] is during
    assert group["fused"] is chosen.get("fused")


def test_a_subclass_keeps_its_overrides():
    class Blind(FastActorCriticPolicy):
        def extract_features(self, obs):
            return 0 * obs

    with th.no_grad():
        values = Blind(VECTOR, TORQUES, lambda _: 0.0)(th.randn(4, 5))[1]
    assert not values.any()


def test_training_and_inference_bypass_the_modules(monkeypatch):
    _, fast = make_pair()
    monkeypatch.setattr(nn.Linear, "forward", None)
    monkeypatch.setattr(th.optim.Adam, "step", None)
    fast.learn(32).predict(VECTOR.sample())
    assert all(state["step"] == 4 for state in fast.policy.optimizer.state.values())


def test_same_seed_gives_identical_weights():
    first, second = (make_pair()[1].learn(64).policy.state_dict() for _ in range(2))
    th.testing.assert_close(first, second, rtol=0, atol=0)


def rescale_critic(model):
    with th.no_grad():
        model.policy.value_net.weight.mul_(3)


def replace_layer(model):
    model.policy.action_net = nn.Linear(64, 3)


def load_other_parameters(model):
    model.set_parameters(copy.deepcopy(make_pair(policy_kwargs=model.policy_kwargs, seed=5)[0].learn(32).get_parameters()))


def step_a_foreign_optimizer(model):
    optimizer = th.optim.Adam(model.policy.parameters(), lr=0.01, eps=1e-3)
    optimizer.zero_grad()
    model.policy.evaluate_actions(*make_batch(model))[1].mean().backward()
    optimizer.step()


def replace_optimizer(model):
    model.policy.optimizer = th.optim.Adam([p for _, p in model.policy.named_parameters()][::-1], eps=1e-5)


CHANGES = {
    "in place": rescale_critic,
    "new data": lambda model: model.policy.load_from_vector(0.5 * model.policy.parameters_to_vector()),
    "new layer": replace_layer,
    "set_parameters": load_other_parameters,
    "foreign optimizer": step_a_foreign_optimizer,
    "new optimizer": replace_optimizer,
    "cleared optimizer": lambda model: model.policy.optimizer.state.clear(),
    "dtype": lambda model: model.policy.double().float(),
    "statistics": lambda model: model.policy.features_extractor.fit(np.arange(20.0).reshape(4, 5)),
    "frozen": lambda model: model.policy.mlp_extractor.policy_net.requires_grad_(False),
    "forward hook": lambda model: model.policy.value_net.register_forward_hook(lambda module, args, output: output + 1),
    "gradient hook": lambda model: model.policy.log_std.register_hook(lambda grad: -grad),
    "shared memory": lambda model: model.policy.share_memory(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changes_to_a_used_policy_are_followed(change):
    stock, fast = make_pair(policy_kwargs={"features_extractor_class": StandardizeExtractor})
    for model in (stock, fast):
        model.set_random_seed(3)
        model.learn(32)
        CHANGES[change](model)
    assert is_fused(fast.policy) == (change not in ("new layer", "frozen", "forward hook", "gradient hook", "shared memory"))
    assert_compute_alike(stock, fast)
    assert_learn_alike(stock, fast)


@pytest.mark.parametrize("device", ["meta", "cuda"])
def test_change_of_device(device):
    if device == "cuda" and not th.cuda.is_available():
        pytest.skip("needs a GPU")
    stock, fast = make_pair()
    assert_learn_alike(stock, fast)
    obs = make_batch(fast)[0].to(device)
    for policy in (stock.policy, fast.policy):
        weights = copy.deepcopy(policy.state_dict())
        policy.to(device)
        with th.no_grad():
            assert policy.predict_values(obs).device.type == device
        assert not is_fused(policy)
        policy.to_empty(device="cpu").load_state_dict(weights)
        policy.optimizer = th.optim.Adam(policy.parameters())
    assert is_fused(fast.policy)
    assert_compute_alike(stock, fast)


@pytest.mark.parametrize("base, action_space", [(PPO, TORQUES), (A2C, TORQUES), (MaskablePPO, CHOICE)])
def test_archives_move_both_ways_and_name_nothing_fast(base, action_space):
    for model in make_pair(base, (VECTOR, action_space)):
        archive = io.BytesIO()
        model.learn(32).save(archive)
        assert b"sb3_silfd" not in zipfile.ZipFile(archive).read("data")
        for tensor in load_from_zip_file(archive)[1]["policy"].values():
            assert tensor.untyped_storage().nbytes() == tensor.nbytes
        stock, fast = (cls.load(archive, make_env(VECTOR, action_space), device="cpu") for cls in (base, FAST[base]))
        assert is_fused(fast.policy)
        assert_compute_alike(stock, fast)
        assert_learn_alike(stock, fast)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda policy: pickle.loads(pickle.dumps(policy))])
def test_a_copy_is_independent(clone):
    stock, fast = make_pair()
    assert_learn_alike(stock, fast)
    original, fast.policy = fast.policy, clone(fast.policy)
    weights = original.parameters_to_vector()
    assert_learn_alike(stock, fast)
    np.testing.assert_array_equal(original.parameters_to_vector(), weights)


LOSSES = {
    "clipped": lambda policy, obs, actions: sum(evaluate_executed_actions(policy, obs, actions.round())).mean(),
    "actor alone": lambda policy, obs, actions: policy.evaluate_actions(obs, actions)[1].mean(),
    "critic alone": lambda policy, obs, actions: policy.predict_values(obs).sum(),
    "distribution": lambda policy, obs, actions: policy.get_distribution(obs).log_prob(actions).mean(),
    "two passes": lambda policy, obs, actions: sum(policy.evaluate_actions(o, actions)[1].mean() for o in (obs, -obs)),
    "float64 actions": lambda policy, obs, actions: policy.evaluate_actions(obs, actions.double())[1].mean(),
}


@pytest.mark.parametrize("optimizer_from", ["policy", "outside", "inside"])
@pytest.mark.parametrize("loss", LOSSES)
def test_custom_updates_match(loss, optimizer_from):
    stock, fast = make_pair()
    # Momentum must not move the weights that the loss does not reach
    assert_learn_alike(stock, fast)
    for model in (stock, fast):
        policy = model.policy
        optimizer = th.optim.Adam(policy.parameters(), eps=1e-5) if optimizer_from == "outside" else policy.optimizer
        with fused_updates(policy, optimizer, 0.5 if optimizer_from == "outside" else None):
            if optimizer_from == "inside":
                optimizer = th.optim.Adam(policy.parameters(), eps=1e-5)
            for _ in range(3):
                optimizer.zero_grad()
                LOSSES[loss](policy, *make_batch(model)).backward()
                nn.utils.clip_grad_norm_(policy.parameters(), 0.5)
                optimizer.step()
    assert_close(grads(fast.policy), grads(stock.policy))
    assert_close(fast.policy.state_dict(), stock.policy.state_dict())


@pytest.mark.parametrize("log_std", [0.0, -5.0])
def test_clipped_likelihood_matches_far_into_the_tails(log_std):
    stock, fast = make_pair(policy_kwargs={"log_std_init": log_std})
    scramble(stock, fast)
    obs, actions = make_batch(stock)
    actions = (2 * actions).clamp(-1, 1)
    # In float32, torch's own gradient is inexact that far out
    stock.policy.double().features_extractor.register_forward_hook(lambda module, args, output: output.double())
    gaussian = stock.policy.get_distribution(obs).distribution
    expected = clipped_gaussian_log_prob(gaussian.loc, gaussian.scale, actions, th.tensor(-1), th.tensor(1)).sum(1)
    (expected.sum() / expected.detach().abs().sum()).backward()
    with fused_updates(fast.policy):
        log_prob = fast.policy.evaluate_clipped_actions(obs, actions)[1]
        (log_prob.sum() / log_prob.detach().abs().sum()).backward()
    assert_close(log_prob, expected.float())
    assert_close(grads(fast.policy), grads(stock.policy.float()))


def test_using_a_layer_directly_while_fused_is_an_error():
    policy = make_pair()[1].policy
    with pytest.raises(RuntimeError, match="used directly"), fused_updates(policy):
        policy.log_std.sum().backward()
    assert len(list(policy.parameters())) == 13


def test_masks_match_even_when_they_forbid_the_action():
    stock, fast = make_pair(MaskablePPO, (VECTOR, CHOICE))
    scramble(stock, fast)
    obs, actions = make_batch(stock)
    masks = np.random.default_rng(0).random((20, 4)) < 0.5
    allowing = masks | np.eye(4, dtype=bool)[actions]
    for action_masks in (allowing, masks, np.zeros_like(masks)):
        results = []
        for policy in (stock.policy, fast.policy):
            th.manual_seed(0)
            policy.zero_grad()
            with fused_updates(policy):
                outputs = policy.evaluate_actions(obs, actions, action_masks=action_masks)
                sum(output.mean() for output in outputs).backward()
            chosen, _ = policy.predict(obs.numpy(), deterministic=action_masks is not allowing, action_masks=action_masks)
            results.append([outputs, grads(policy), chosen])
        assert_close(results[1], results[0])


@pytest.mark.parametrize("action_space", [TORQUES, CHOICE])
def test_bad_input_raises(action_space):
    _, fast = make_pair(PPO, (VECTOR, action_space))
    obs, actions = make_batch(fast)
    with pytest.raises(ValueError, match="invalid values"):
        fast.predict(np.full(5, np.nan, np.float32))
    with fused_updates(fast.policy):
        with pytest.raises(ValueError, match="5 features"):
            fast.policy.evaluate_actions(obs[:, :4], actions)
        with pytest.raises(ValueError, match="support"):
            fast.policy.evaluate_actions(obs, actions + (4 if action_space is CHOICE else np.nan))
    fast.policy.action_net = nn.Linear(63, 3)
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        fast.predict(VECTOR.sample())


@pytest.mark.filterwarnings("ignore")
def test_tracing_records_the_network():
    policy = make_pair()[1].policy
    obs = th.randn(2, 5)
    with th.no_grad():
        traced = th.jit.trace_module(policy, {"predict_values": obs})
        assert_close(traced.predict_values(-obs), policy.predict_values(-obs))


class ReusingInfo(gym.Wrapper):
    """Returns the same info, and the same list in it, at every step."""

    def __init__(self, env, nested):
        super().__init__(env)
        self.info = {"history": []} if nested else {}

    def step(self, action):
        *transition, _ = self.env.step(action)
        self.info.pop("terminal_observation", None)
        self.info["steps"] = self.unwrapped.steps
        self.info.get("history", []).append(self.unwrapped.steps)
        return *transition, self.info


@pytest.mark.parametrize("space, nested", [(VECTOR, False), (spaces.Dict(a=VECTOR, b=CHOICE), True)])
def test_vec_env_steps_match_and_stay_unchanged(space, nested):
    def run(env):
        env.seed(0)
        return [env.reset(), *[env.step(np.ones((2, 3))) for _ in range(20)]]

    stock, fast = (DummyVecEnv([lambda: ReusingInfo(NoiseEnv(space), nested)] * 2) for _ in range(2))
    with fast_stepping(VecNormalize(fast, norm_obs=False)):
        assert type(fast) is not DummyVecEnv
        np.testing.assert_equal(run(fast), run(stock))
    assert type(fast) is DummyVecEnv
