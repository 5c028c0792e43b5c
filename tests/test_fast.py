"""The fast policy, optimizer step, rollout buffer and VecEnv give what stock SB3 gives."""

import copy
import io
import pickle
import re
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import TRPO, MaskablePPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import nn

from sb3_silfd.common.fast import FastActorCriticPolicy, FastDummyVecEnv, FastOnPolicy, fused_updates, policy_trainer
from sb3_silfd.common.fast.products import HAS_BFLOAT16, TILES_IN_BFLOAT16
from sb3_silfd.common.likelihood import clipped_gaussian_log_prob, evaluate_executed_actions
from sb3_silfd.common.standardize import StandardizeDictExtractor, StandardizeExtractor
from sb3_silfd.utils.observations import join_observations, map_observations, take_rows

FAST = {base: type(f"Fast{base.__name__}", (FastOnPolicy, base), {}) for base in (PPO, A2C, TRPO, MaskablePPO)}
VECTOR, TORQUES, CHOICE = spaces.Box(-5, 5, (5,)), spaces.Box(-1, 1, (3,)), spaces.Discrete(4)
PARTS = spaces.Dict(position=spaces.Box(-30, 30, (2, 3), np.float64), room=CHOICE, switches=spaces.MultiBinary(2))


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
    policy = "MultiInputPolicy" if env_spaces and isinstance(env_spaces[0], spaces.Dict) else "MlpPolicy"
    return [
        algorithm(policy, make_env(*env_spaces), policy_kwargs=copy.deepcopy(policy_kwargs), **kwargs)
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
    ours, theirs = ({k: float(v) for k, v in m.logger.name_to_value.items() if k.startswith("train/")} for m in (fast, stock))
    assert "train/value_loss" in theirs and ours == pytest.approx(theirs, rel=1e-3, abs=1e-4)
    assert fast.logger.name_to_excluded == stock.logger.name_to_excluded


def make_batch(model, size=20):
    model.observation_space.seed(size)
    model.action_space.seed(size)
    obs = [model.observation_space.sample() for _ in range(size)]
    actions = np.stack([model.action_space.sample() for _ in range(size)])
    return obs_as_tensor(join_observations(np.stack, obs), "cpu"), th.as_tensor(
        actions, dtype=th.float32 if actions.dtype == np.int8 else None
    )


def grads(policy):
    return {name: parameter.grad for name, parameter in policy.named_parameters()}


def assert_compute_alike(stock, fast):
    """Outputs with and without gradients, and the gradients, on a small and a large batch."""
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
            results.append(
                [inference, outputs, grads(policy), policy.predict(take_rows(map_observations(th.Tensor.numpy, obs), 0))[0]]
            )
        assert_close(results[1], results[0])


def scramble(*models):
    """Leave the initial weights, whose zero biases and tiny logits would hide mistakes."""
    for model in models:
        th.manual_seed(2)
        for name, tensor in model.policy.state_dict().items():
            tensor.add_(th.rand_like(tensor) if name.endswith("scale") else 0.1 * th.randn_like(tensor))


@pytest.mark.parametrize(
    "env_spaces, policy_kwargs",
    [
        ((VECTOR, TORQUES), {}),
        ((VECTOR, CHOICE), {"activation_fn": nn.ReLU, "net_arch": {"pi": [7], "vf": [33, 9, 5]}}),
        ((spaces.Box(-30, 30, (2, 3), np.float64), TORQUES), {"features_extractor_class": StandardizeExtractor}),
        ((spaces.Discrete(6), CHOICE), {"net_arch": []}),
        ((spaces.MultiDiscrete([2, 3]), spaces.MultiDiscrete([3, 2])), {}),
        ((spaces.Box(0, 255, (1, 4, 4), np.uint8), CHOICE), {"net_arch": [300]}),
        ((spaces.Box(0, 255, (7, 7, 3), np.uint8), spaces.MultiBinary(3)), {}),
        ((PARTS, CHOICE), {}),
        ((PARTS, TORQUES), {"features_extractor_class": StandardizeDictExtractor}),
    ],
)
def test_outputs_gradients_and_training_match(env_spaces, policy_kwargs):
    stock, fast = make_pair(PPO, env_spaces, policy_kwargs)
    assert fast.fast_path == "on"
    scramble(stock, fast)
    assert_compute_alike(stock, fast)
    assert_learn_alike(stock, fast)


@pytest.mark.parametrize(
    "base, action_space, kwargs",
    [
        (PPO, TORQUES, {"learning_rate": lambda progress: 1e-4 + 1e-3 * progress, "clip_range_vf": 0.01}),
        (PPO, TORQUES, {"learning_rate": 0.01, "clip_range": 0.05, "normalize_advantage": False, "vf_coef": 2}),
        (
            PPO,
            TORQUES,
            {"policy_kwargs": {"optimizer_class": th.optim.AdamW, "optimizer_kwargs": {"weight_decay": 1, "eps": 1e-5}}},
        ),
        (PPO, TORQUES, {"policy_kwargs": {"optimizer_kwargs": {"betas": (0.5, 0.9), "eps": 1e-3}}}),
        (PPO, TORQUES, {"policy_kwargs": {"optimizer_kwargs": {"weight_decay": 0.1, "eps": 1e-5}}}),
        (PPO, CHOICE, {"policy_kwargs": {"optimizer_class": th.optim.SGD, "optimizer_kwargs": {"momentum": 0.9}}}),
        (A2C, TORQUES, {}),
        (A2C, CHOICE, {"use_rms_prop": False, "normalize_advantage": True}),
        (MaskablePPO, CHOICE, {}),
    ],
)
def test_bases_and_optimizers_match(base, action_space, kwargs):
    assert_learn_alike(*make_pair(base, (VECTOR, action_space), **kwargs))


def test_masks_and_dict_observations_match():
    assert_learn_alike(*make_pair(MaskablePPO, (PARTS, CHOICE)))


def test_target_kl_stops_both_at_the_same_minibatch(capsys):
    stock, fast = make_pair(target_kl=0.01, learning_rate=0.01, verbose=1)
    stock.n_epochs = fast.n_epochs = 10
    assert_learn_alike(stock, fast)
    stops = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Early stopping")]
    assert len(stops) == 4 and stops[:2] == stops[2:]


def test_a_last_minibatch_of_one_step_matches():
    stock, fast = make_pair()
    stock.batch_size = fast.batch_size = 31
    assert_learn_alike(stock, fast)


class HalfBuffer(RolloutBuffer):
    def get(self, batch_size=None):
        yield next(super().get(batch_size))


@pytest.mark.parametrize(
    "kwargs, path",
    [
        ({"use_sde": True}, "off: .*gSDE"),
        ({"policy_kwargs": {"activation_fn": nn.ELU}}, "off: .*ELU"),
        ({"policy_kwargs": {"share_features_extractor": False}}, "off: .*separate features extractors"),
        ({"rollout_buffer_class": HalfBuffer}, "acting only: .*HalfBuffer"),
        ({"base": TRPO, "n_critic_updates": 1, "cg_max_steps": 3}, "acting only: .*TRPO.train"),
    ],
)
def test_other_cases_run_sb3s_code_and_say_why(kwargs, path):
    stock, fast = make_pair(**kwargs)
    assert re.match(path, fast.fast_path)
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


def test_sb3s_objects_stay_as_they_are_during_training():
    model, seen = make_pair()[1], []

    def schedule(_):
        seen.append((list(model.policy.parameters()), set(vars(model.policy.optimizer)), type(model.env)))
        return 0.2

    schedule(1)
    model.clip_range = schedule
    model.learn(32)
    assert len(seen) == 2 and seen[1] == seen[0]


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


def patch_layer(model):
    forward = model.policy.action_net.forward
    model.policy.action_net.forward = lambda latent: forward(latent) + 1


def patch_policy(model):
    extract = model.policy.extract_features
    model.policy.extract_features = lambda obs, *args: -extract(obs, *args)


def patch_distribution(model):
    distribution = model.policy.action_dist
    distribution.entropy = lambda: 2 * type(distribution).entropy(distribution)


#: After these the update is still fused
FUSED_CHANGES = {
    "in place": rescale_critic,
    "new data": lambda model: model.policy.load_from_vector(0.5 * model.policy.parameters_to_vector()),
    "set_parameters": load_other_parameters,
    "foreign optimizer": step_a_foreign_optimizer,
    "new optimizer": replace_optimizer,
    "cleared optimizer": lambda model: model.policy.optimizer.state.clear(),
    "dtype": lambda model: model.policy.double().float(),
    "statistics": lambda model: model.policy.features_extractor.fit(np.arange(20.0).reshape(4, 5)),
    "new attribute": lambda model: setattr(model.policy.action_net, "note", "tuned"),
    "scheduler": lambda model: th.optim.lr_scheduler.StepLR(model.policy.optimizer, 1),
}
CHANGES = {
    **FUSED_CHANGES,
    "new layer": replace_layer,
    "method of a layer": patch_layer,
    "method of the policy": patch_policy,
    "method of the distribution": patch_distribution,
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
    assert (fast.fast_path == "on") == (change in FUSED_CHANGES)
    assert_compute_alike(stock, fast)
    assert_learn_alike(stock, fast)


def test_a_global_hook_is_followed_until_it_is_removed():
    stock, fast = make_pair()
    assert fast.fast_path == "on"
    with nn.modules.module.register_module_forward_hook(lambda module, _, out: out + 1 if type(module) is nn.Linear else out):
        assert fast.fast_path == "off: a module has a hook"
        assert_compute_alike(stock, fast)
    assert fast.fast_path == "on"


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
        policy.to_empty(device="cpu").load_state_dict(weights)
        policy.optimizer = th.optim.Adam(policy.parameters())
    assert fast.fast_path == "on"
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
        assert fast.fast_path == "on"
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
    "a layer too": lambda policy, obs, actions: policy.evaluate_actions(obs, actions)[1].mean() + policy.log_std.sum(),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_loops_in_torch_match(loss):
    stock, fast = make_pair()
    # Momentum must not move the weights that the loss does not reach
    assert_learn_alike(stock, fast)
    for model in (stock, fast):
        policy = model.policy
        with fused_updates(policy):
            for _ in range(3):
                policy.optimizer.zero_grad()
                LOSSES[loss](policy, *make_batch(model)).backward()
                nn.utils.clip_grad_norm_(policy.parameters(), 0.5)
                policy.optimizer.step()
    assert_close(grads(fast.policy), grads(stock.policy))
    assert_close(fast.policy.state_dict(), stock.policy.state_dict())
    assert_learn_alike(stock, fast)


WEIGHTS, TARGETS = np.linspace(0, 2, 20), np.linspace(-1, 3, 20)


@pytest.mark.parametrize("fresh_optimizer", [False, True])
@pytest.mark.parametrize(
    "env_spaces, settings, terms",
    [
        ((VECTOR, TORQUES), {"bounds": (-0.5, 0.5)}, {"weights": WEIGHTS, "ent_coef": 0.1, "value_targets": TARGETS}),
        ((VECTOR, TORQUES), {"train_log_std": False, "max_grad_norm": None}, {}),
        ((VECTOR, TORQUES), {}, {"weights": None, "value_targets": TARGETS, "vf_coef": 2.0}),
        ((PARTS, CHOICE), {"bounds": (-1, 1)}, {"weights": WEIGHTS, "ent_coef": 0.1}),
        ((VECTOR, spaces.MultiDiscrete([3, 2])), {}, {"ent_coef": 0.1, "value_targets": TARGETS}),
    ],
)
def test_both_trainers_follow_their_loss(env_spaces, settings, terms, fresh_optimizer):
    models = [make_pair(PPO, env_spaces)[0], *make_pair(PPO, env_spaces)]
    scramble(*models)
    obs, actions = make_batch(models[0])
    is_box = isinstance(env_spaces[1], spaces.Box)
    actions = actions.clamp(-0.5, 0.5) if is_box else actions
    policies = [model.policy for model in models]
    optimizers = [th.optim.Adam(p.parameters(), 1.0, eps=1e-5) if fresh_optimizer else p.optimizer for p in policies]
    for model in models:
        model.set_random_seed(0)
        model.learn(32)

    policy, optimizer = policies[0], optimizers[0]
    optimizer.param_groups[0]["lr"] = 0.003
    for _ in range(3):
        values, log_probs, entropies = policy.evaluate_actions(obs, actions)
        if is_box and "bounds" in settings:
            gaussian = policy.action_dist.distribution
            log_probs = clipped_gaussian_log_prob(gaussian.loc, gaussian.scale, actions, -0.5, 0.5).sum(1)
        loss = 0
        if (weights := terms.get("weights", 1.0)) is not None:
            loss -= (th.as_tensor(weights) * log_probs).mean() + terms.get("ent_coef", 0) * entropies.mean()
        if "value_targets" in terms:
            loss += terms.get("vf_coef", 0.5) * (th.as_tensor(TARGETS) - values.flatten()).square().mean()
        optimizer.zero_grad()
        loss.backward()
        if not settings.get("train_log_std", True):
            policy.log_std.grad = None
        nn.utils.clip_grad_norm_(policy.parameters(), settings.get("max_grad_norm", 0.5) or np.inf)
        optimizer.step()

    for other, optimizer in zip(policies[1:], optimizers[1:], strict=True):
        other.set_training_mode(False)
        with policy_trainer(other, optimizer, **settings) as trainer:
            trainer.learning_rate = 0.003
            for _ in range(3):
                batch = trainer.evaluate(
                    map_observations(th.Tensor.numpy, obs), actions.numpy(), critic="value_targets" in terms
                )
                trainer.step(batch, **terms)
        assert not other.training
        assert_close(batch.log_probs, log_probs.detach().numpy())
        assert_close(grads(other), grads(policy))
        assert_close(other.state_dict(), policy.state_dict())


def test_trainers_refuse_arrays_of_the_wrong_size():
    for model in make_pair():
        obs, actions = (tensor.numpy() for tensor in make_batch(model))
        weights = model.policy.parameters_to_vector()
        with policy_trainer(model.policy) as trainer:
            with pytest.raises(ValueError, match="20 values and targets"):
                trainer.step(trainer.evaluate(obs, actions), value_targets=TARGETS[:, None])
            with pytest.raises((ValueError, RuntimeError), match="size 21"):
                trainer.descend(trainer.evaluate(obs, actions), None, np.ones(21), None)
        np.testing.assert_array_equal(model.policy.parameters_to_vector(), weights)


def test_mixed_precision_rounds_gradients_but_not_likelihoods():
    wide = {"net_arch": [256, 256], "activation_fn": nn.ReLU}
    stock, fast = make_pair(policy_kwargs=wide)
    exact = FAST[PPO]("MlpPolicy", make_env(), policy_kwargs=wide, seed=0, mixed_precision=False)
    obs, actions = (tensor.numpy() for tensor in make_batch(stock, 256))
    log_probs = []
    for model in (stock, fast, exact):
        with policy_trainer(model.policy) as trainer:
            trainer.step(batch := trainer.evaluate(obs, actions), value_targets=np.ones(256))
        log_probs.append(batch.log_probs)
    np.testing.assert_array_equal(log_probs[1], log_probs[2])
    expected, rounded, unrounded = (th.cat([g.flatten() for g in grads(m.policy).values()]) for m in (stock, fast, exact))
    assert (unrounded - expected).norm() < 1e-5 * expected.norm()
    assert (rounded - expected).norm() < 0.03 * expected.norm()
    assert th.equal(rounded, unrounded) != TILES_IN_BFLOAT16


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
        log_prob = fast.policy.evaluate_clipped_actions(obs, actions, fast.action_space)[1]
        (log_prob.sum() / log_prob.detach().abs().sum()).backward()
    assert_close(log_prob, expected.float())
    assert_close(grads(fast.policy), grads(stock.policy.float()))


@pytest.mark.parametrize("base, is_dict", [(PPO, False), (MaskablePPO, True)])
def test_a_cnn_is_rounded_in_training_alone(base, is_dict):
    image = spaces.Box(0, 255, (3, 36, 36), np.uint8)
    space, name = (spaces.Dict(image=image, state=VECTOR), "MultiInputPolicy") if is_dict else (image, "CnnPolicy")
    stock, fast, exact = (
        algorithm(name, make_env(space, CHOICE), n_steps=8, batch_size=16, n_epochs=1, seed=0, device="cpu", **kwargs)
        for algorithm, kwargs in [(base, {}), (FAST[base], {}), (FAST[base], {"mixed_precision": False})]
    )
    obs, actions = make_batch(stock)
    expected, rounded, unrounded = (model.policy.evaluate_actions(obs, actions)[0] for model in (stock, fast, exact))
    assert th.equal(unrounded, expected) and th.equal(rounded, expected) != HAS_BFLOAT16
    assert (rounded - expected).norm() < 0.03 * expected.norm()
    assert th.equal(fast.policy.predict_values(obs), rounded)
    assert th.equal(*(model.policy.get_distribution(obs).log_prob(actions) for model in (stock, fast)))
    for model in (stock, fast):
        model.set_random_seed(0)
        model.learn(16)
    theirs, ours = (th.cat([grad.flatten() for grad in grads(model.policy).values()]) for model in (stock, fast))
    assert ours.dtype == th.float32 and th.cosine_similarity(ours, theirs, dim=0) > 0.98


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
def test_exporting_records_the_network():
    policy = make_pair()[1].policy
    obs = th.randn(2, 5)
    with th.no_grad():
        exported = th.export.export(policy, (obs, True)).module()
        assert_close(exported(-obs, True)[1], policy.predict_values(-obs))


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

    stock, fast = (kind([lambda: ReusingInfo(NoiseEnv(space), nested)] * 2) for kind in (DummyVecEnv, FastDummyVecEnv))
    np.testing.assert_equal(run(fast), run(stock))


def test_a_bare_env_is_wrapped_as_sb3_wraps_it():
    stock, fast = (cls("MlpPolicy", NoiseEnv(spaces.Box(0, 255, (7, 7, 3), np.uint8))).env for cls in (PPO, FAST[PPO]))
    assert type(fast.unwrapped) is FastDummyVecEnv
    assert (type(fast), fast.observation_space, str(fast.unwrapped.envs)) == (
        type(stock),
        stock.observation_space,
        str(stock.unwrapped.envs),
    )
