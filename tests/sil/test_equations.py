import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TransformReward
from stable_baselines3 import A2C, PPO

from sb3_silfd import SIL, SILfD
from sb3_silfd.common.likelihood import clipped_gaussian_log_prob, evaluate_executed_actions
from sb3_silfd.common.rates import adapted_rate, update_size
from sb3_silfd.common.standardize import StandardizeDictExtractor, StandardizeExtractor
from sb3_silfd.common.units import Units
from sb3_silfd.sil.candidates import Candidate
from sb3_silfd.sil.config import make_config
from sb3_silfd.sil.features import luck_of_starts
from sb3_silfd.sil.noise import noises
from sb3_silfd.sil.progress import WINDOW, Progress, has_collapsed
from sb3_silfd.sil.race import is_settled, winner
from sb3_silfd.sil.report import MAX_PERIODS, DemoUsage
from tests.cue_env import Cue


def test_one_update_by_hand():
    """Equations 3a and 3b on a network of zeros: values are 0, the three actions equally likely, and only biases learn."""
    demo = {"observations": np.zeros((2, 2)), "actions": [2], "rewards": [0.3], "terminated": True}
    env = TransformReward(Cue(), lambda _: 0.0)
    policy_kwargs = {"optimizer_class": th.optim.SGD, "activation_fn": th.nn.ReLU}
    settings = {"preset": "paper", "sil_kwargs": {"update_ratio": 0.2, "vf_coef": 0.5}, "policy_kwargs": policy_kwargs}
    model = SILfD("MlpPolicy", env, [demo], base="a2c", learning_rate=0.1, **settings)
    model.policy.load_from_vector(0 * model.policy.parameters_to_vector())
    model.learn(5)
    assert model.policy.action_net.bias.tolist() == pytest.approx(0.1 * 0.3 * np.array([-1 / 3, -1 / 3, 2 / 3]), abs=1e-6)
    assert model.policy.value_net.bias.item() == pytest.approx(0.1 * 0.5 * 2 * 0.3)
    logged = model.logger.name_to_value
    assert (logged["sil/policy_loss"], logged["sil/value_loss"]) == pytest.approx(((0.3 - 0.01) * math.log(3), 0.09))


def test_an_action_on_a_bound_gets_the_tail_mass():
    mean = th.tensor([[0.0, 1.0, 1.0, 200.0]], requires_grad=True)
    actions = th.tensor([[0.0, 1.0, -1.0, -1.0]])
    log_probs = clipped_gaussian_log_prob(mean, th.tensor(2.0), actions, th.tensor(-1.0), th.tensor(1.0))
    # The density at the mean; half of all samples; the tail beyond one standard deviation
    assert log_probs[0, :3].exp().tolist() == pytest.approx([1 / (2 * math.sqrt(2 * math.pi)), 0.5, 0.158655], abs=1e-6)
    log_probs.sum().backward()
    assert mean.grad[0, 1] > 0, "the mean should be pushed beyond the bound"
    assert mean.grad.isfinite().all()


@pytest.mark.parametrize("kwargs", [{}, {"use_sde": True}, {"use_sde": True, "policy_kwargs": {"squash_output": True}}])
def test_actions_inside_the_bounds_have_the_policys_own_likelihood(kwargs):
    policy = PPO("MlpPolicy", "Pendulum-v1", **kwargs).policy
    obs, actions = th.randn(4, 3), th.tensor([[-1.5], [0.0], [0.5], [1.9]])
    values, log_probs, _ = policy.evaluate_actions(obs, actions / 2 if policy.squash_output else actions)
    actual = evaluate_executed_actions(policy, obs, actions.double())
    th.testing.assert_close(actual[:2], (values.flatten(), log_probs))


@pytest.mark.parametrize(("compress", "expected"), [(False, [2, 1, 0.5, 10]), (True, [1.950, 0.993, 0.499, 23.938])])
def test_standardizer_by_hand(compress, expected):
    extractor = StandardizeExtractor(spaces.Box(-np.inf, np.inf, (4,)), compress)
    extractor.fit(np.array([[0.01, 0, 50, -1], [0.03, 1, 50, 1]]))
    # An ordinary input, a flag, one that stood still, and one far outside its range. Compression is 5 asinh(z / 5).
    obs = np.float32([[0.04, 1, 75, 300]])
    assert extractor(th.tensor(obs))[0].tolist() == pytest.approx(expected, abs=1e-3)
    assert extractor.features(obs)[0].tolist() == pytest.approx(expected, abs=1e-3)
    extractor.widen(obs)
    assert extractor.scale.tolist() == pytest.approx([0.01, 1, 50, 100])


def test_the_way_to_the_goal_is_an_input():
    space = spaces.Dict(achieved_goal=spaces.Box(-9, 9, (1,)), desired_goal=spaces.Box(-9, 9, (1,)))
    extractor, obs = StandardizeDictExtractor(space, goal_offset=True), {"achieved_goal": [[1.0]], "desired_goal": [[4.0]]}
    assert extractor({key: th.tensor(part) for key, part in obs.items()}).tolist() == [[1, 4, 3]]
    assert extractor.features({key: np.float32(part) for key, part in obs.items()}).tolist() == [[1, 4, 3]]


def test_units_change_neither_the_policy_nor_its_ratios():
    model = PPO("MlpPolicy", Cue(action="box"), n_steps=8, batch_size=8, seed=0)
    model.collect_rollouts(model.env, model._setup_learn(8)[1], model.rollout_buffer, 8)
    buffer, before = model.rollout_buffer, model.policy.parameters_to_vector()
    units = Units(8.0).with_actions(model.policy, np.zeros((0, 2)))
    assert units.actions(np.array([[-1, 2]])).tolist() == [[-1, 0.5]]
    units.convert_rollout(buffer)
    with units.applied(model.policy), th.no_grad():
        values, log_probs, _ = model.policy.evaluate_actions(
            th.tensor(buffer.observations[:, 0]), th.tensor(buffer.actions[:, 0])
        )
    np.testing.assert_allclose([values.ravel(), log_probs], [buffer.values.ravel(), buffer.log_probs.ravel()], atol=1e-5)
    np.testing.assert_allclose(model.policy.parameters_to_vector(), before, atol=1e-6)


@pytest.mark.parametrize(
    ("rate", "kl", "expected"), [(10, 0.02, 10), (10, 0.045, 10 / 1.5), (10, 9, 5), (80, 0, 100), (1, 9, 1)]
)
def test_the_adapted_rate_by_hand(rate, kl, expected):
    assert adapted_rate(rate, kl, highest=100) == pytest.approx(expected)


@pytest.mark.parametrize(("n_stale", "expected"), [(2, 9.5), (1000, 10 * 0.2**0.5 * 2)])
def test_the_rate_falls_while_returns_do_not_rise(n_stale, expected):
    kl = 0.02 if n_stale == 2 else 0.005
    assert adapted_rate(10, kl, highest=100, n_stale=n_stale) == pytest.approx(expected)


def test_a2cs_pace_by_hand():
    """Every action's log-probability has moved by 0.1: a divergence of 0.005 in 64 steps, so 0.16 in 2048."""
    model = A2C("MlpPolicy", "CartPole-v1", n_steps=64, learning_rate=0.0, seed=0).learn(64)
    assert update_size(model) == pytest.approx(0, abs=1e-9)
    model.rollout_buffer.log_probs += 0.1
    assert update_size(model) == pytest.approx(0.16, rel=1e-3)


def test_only_a_new_best_counts_as_a_rise():
    sil, seen = SIL("MlpPolicy", "CartPole-v1")._attached(), []
    for recent in (1, 1, 0, 2, 1):
        sil.progress.recent, sil._has_new_episodes = [recent] * 8, True
        sil.before_update()
        seen.append(sil.n_stale)
    assert seen == [1, 2, 3, 0, 1]


@pytest.mark.parametrize("activation_fn", [th.nn.Tanh, th.nn.ELU], ids=["fused", "torch"])
def test_the_critic_has_its_own_rate(activation_fn):
    """Adam's first step moves a weight by the rate."""
    kwargs = {"n_steps": 64, "batch_size": 64, "n_epochs": 1, "policy_kwargs": {"activation_fn": activation_fn}}
    model = SIL("MlpPolicy", "CartPole-v1", sil_kwargs={"update_ratio": 0, "scale_values": False}, seed=0, **kwargs)
    before = {name: weights.clone() for name, weights in model.policy.state_dict().items()}
    for name, weights in model.learn(64).policy.state_dict().items():
        if "action_net" in name or "value_net" in name:
            assert (weights - before[name]).abs().max() == pytest.approx(1e-3 if "value" in name else 3e-4, rel=0.05), name
    assert len(model.policy.optimizer.param_groups) == 1


def test_the_noise_keeps_the_default_rate_while_the_actor_is_slowed():
    model = SIL("MlpPolicy", "Pendulum-v1", n_steps=64, batch_size=64, n_epochs=1, sil_kwargs={"scale_actions": False})
    model._rate = 1e-5
    policy = model.learn(64).policy
    moves = policy.log_std.abs().item(), policy.action_net.bias.abs().item()
    assert moves == pytest.approx((3e-4, 1e-5), rel=0.05)


@pytest.mark.parametrize(("n_actions", "expected"), [(1, [0.4, 0.2, 0.1, 0.05]), (25, [0.2, 0.1, 0.05]), (1000, [0.04])])
def test_the_noises_to_try_by_hand(n_actions, expected):
    assert noises(SimpleNamespace(log_std=th.zeros(n_actions))) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("order", "gaps", "expected"),
    [
        (("all", "few"), [0, 1, 9], "all"),  # t = 1.2
        (("all", "few"), [2, 3, 4], "few"),  # t = 5.2, where 2.9 is needed
        (("all", "few"), [1], "few"),
        (("few", "all"), [0, 1, 9], "few"),
        (("all", "lead"), [0, 1, 9], "lead"),
        (("all", "agent"), [0, 1, 9], "agent"),
    ],
)
def test_a_clone_of_fewer_episodes_must_win_clearly(order, gaps, expected):
    everything = Candidate("all", np.ones(3, bool))
    sources = {
        "all": everything,
        "few": Candidate("few", np.arange(3) < 1),
        "lead": everything._replace(lead=4),
        "agent": None,
    }
    returns = {name: np.array(gaps, float) * (name != "all") for name in order}
    assert winner({name: sources[name] for name in order}, returns) == expected


def test_progress_by_hand():
    progress = Progress()
    for step, episode_return in enumerate([-20] * WINDOW + [100] * (WINDOW // 2)):
        progress.add(episode_return, step)
    np.testing.assert_equal(progress.reached_at(np.array([-20.0, 10, 100])), [0, WINDOW + WINDOW // 4 - 1, np.nan])
    # With quartiles 2, 4 and 6, luck reaches 18.
    for scores, expected in [([0, 22, 42], (23, (24 / 38) ** 2)), ([19, 21], (18, 1 / 64)), ([17], (18, 0))]:
        assert Progress(list(range(9))).worth_imitating(np.array(scores, float)) == pytest.approx(expected)
    assert Progress([0] * 9 + [1]).worth_imitating(np.ones(1)) == (0.5, 1)
    assert Progress([1, 2]).worth_imitating(np.array([9.0])) == (np.inf, 0)


def test_a_collapse_is_told_from_bad_luck():
    assert has_collapsed([500] * 32, [500] * 24 + [100] * 8)
    assert not has_collapsed([500] * 32, [500] * 29 + [100] * 3)
    assert has_collapsed([500] * 32, [100] * 32)
    assert not has_collapsed([1] * 32, [1, 1, 1, 0] * 6 + [0] * 6 + [1, 1]), "a task that fails one time in four"
    windows = np.random.default_rng(0).lognormal(size=(200, WINDOW)).tolist()
    assert not any(has_collapsed(max(windows, key=np.mean), window) for window in windows)


def test_when_a_race_is_settled():
    # Mean -2, standard error 0.577, and t = 2.92 for two degrees of freedom: the bound is -0.314
    assert is_settled(np.array([-1.0, -2, -3]), -0.31) and not is_settled(np.array([-1.0, -2, -3]), -0.32)
    assert not is_settled(np.array([0.0] * 9 + [-1] * 2), 1) and is_settled(np.array([0.0] * 10 + [-1] * 2), 1)


def test_only_luck_that_the_start_shows_is_taken_off():
    rng = np.random.default_rng(0)
    starts, noise = rng.normal(size=(100, 3)), rng.normal(size=100)
    luck = 10 * np.abs(starts[:, 0])
    assert np.std(luck - luck_of_starts(starts, luck + noise, rng)) < luck.std() / 3
    assert not luck_of_starts(starts, noise, rng).any() and not luck_of_starts(0 * starts, noise, rng).any()


def test_usage_loses_no_count_when_periods_merge():
    usage = DemoUsage(np.zeros(2), np.zeros(2), np.zeros((0, 3), int))
    usage.add(np.array([3, 1, 0]), 10)
    for timesteps in range(500_000, 1_000_000, 125_000):
        usage.add(np.array([0, 0, 1]), timesteps)
    report = usage.report(1_000_000, np.zeros(2))
    assert len(report.timesteps) == len(report.shares) <= MAX_PERIODS and report.timesteps[-1] == 1_000_000
    assert report.total_shares.tolist() == [3 / 8, 1 / 8]
    assert report.shares[0].tolist() == [0.75, 0.25] and not report.shares[1:].any()


def test_usage_of_many_demos_stays_small():
    usage = DemoUsage(np.zeros(10_000), np.zeros(10_000))
    usage.add(np.ones(10_001, int), 1_000_000)
    assert usage.counts.nbytes < 600_000 and usage.counts.sum() == 10_001


def test_settings_are_checked():
    assert make_config("default", {"buffer_size": "1e3"}).buffer_size == 1000
    for preset, settings, message in [
        ("papers", {}, "preset must be"),
        ("paper", {"bufer_size": 1}, "bufer_size"),
        ("paper", {"buffer_size": 0}, "buffer_size must be a whole number, 1 or more, not 0"),
        ("paper", {"update_ratio": math.nan}, "update_ratio"),
        ("paper", {"fade": "no"}, "fade must be True or False"),
    ]:
        with pytest.raises(ValueError, match=message):
            make_config(preset, settings)
