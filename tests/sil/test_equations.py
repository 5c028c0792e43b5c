import math

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO

from sb3_silfd.common.likelihood import clipped_gaussian_log_prob, evaluate_executed_actions
from sb3_silfd.common.standardize import StandardizeExtractor
from sb3_silfd.sil.config import make_config
from sb3_silfd.sil.losses import sil_losses
from sb3_silfd.sil.progress import WINDOW, Progress
from sb3_silfd.sil.report import MAX_PERIODS, DemoUsage
from sb3_silfd.sil.warm_start import is_beyond_chance


def test_losses_and_their_gradients_by_hand():
    log_probs = th.tensor([-1.0, -2.0, -3.0], requires_grad=True)
    values = th.tensor([1.0, 5.0, 0.0], requires_grad=True)
    # Clipped advantages: 2, 0, 1
    policy_loss, value_loss = sil_losses(log_probs, th.tensor([0.3, 0.6, 0.9]), th.tensor([3.0, 4.0, 1.0]) - values, 0.5)
    assert policy_loss.item() == pytest.approx((1 * 2 + 3 * 1) / 3 - 0.5 * 0.6)
    assert value_loss.item() == pytest.approx((4 + 1) / 3)
    (policy_loss + value_loss).backward()
    assert log_probs.grad.tolist() == pytest.approx([-2 / 3, 0, -1 / 3])
    assert values.grad.tolist() == pytest.approx([-4 / 3, 0, -2 / 3])


def test_losses_refuse_shapes_that_would_broadcast():
    with pytest.raises(ValueError, match="shape"):
        sil_losses(th.zeros(3), th.zeros(3), th.zeros(3, 1), 0)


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


def test_standardizer_by_hand():
    extractor = StandardizeExtractor(spaces.Box(-np.inf, np.inf, (3,)))
    extractor.fit(np.array([[0.01, 0, 50], [0.03, 1, 50]]))
    # An ordinary input, a flag, and one that stood still
    assert extractor(th.tensor([[0.04, 1, 75], [9, 0, 50]])).numpy() == pytest.approx(np.array([[2, 1, 0.5], [10, 0, 0]]))


def test_progress_by_hand():
    progress = Progress()
    for step, episode_return in enumerate([-20] * WINDOW + [100] * (WINDOW // 2)):
        progress.add(episode_return, step)
    assert (progress.level, progress.bar(100), progress.effort(100)) == (40, 70, 0.25)
    assert (progress.bar(30), progress.effort(30)) == (pytest.approx(40, rel=1e-4), 0)
    np.testing.assert_equal(progress.reached_at(np.array([-20.0, 10, 100])), [0, WINDOW + WINDOW // 4 - 1, np.nan])


@pytest.mark.parametrize(
    "covered, reached",
    [
        ([], 4),
        ([False] * 8, 4),
        ([False] * 6 + [True] * 2, 7),
        ([True] * 2 + [False] * 6, 4),  # never less than the level
        ([True, False], 6),  # after `load`, only the latest are known
        ([True] * 4 + [False] * 7 + [True], 8),  # after the warm start, the earliest have no returns
    ],
)
def test_effort_leaves_out_starts_that_are_not_covered(covered, reached):
    progress = Progress([0, 0, 0, 6, 6, 6, 6, 8], lowest=0)
    assert progress.effort(10, covered) == pytest.approx(((10 - reached) / 10) ** 2)


def test_which_held_out_gains_are_beyond_chance():
    assert is_beyond_chance(np.array([1.0, 1, 1, 1, -0.5]))  # mean 0.7, standard error 0.3
    assert not is_beyond_chance(np.array([1.0, 1, 1, 1, -1]))  # mean 0.6, standard error 0.4
    assert is_beyond_chance(np.array([1.0, 0.01, 0.01, 0.01, 0.01]))  # mean 0.21, standard error 0.2, but none lost


def test_usage_loses_no_count_when_periods_merge():
    usage = DemoUsage(np.zeros(2), np.zeros(2))
    usage.add(np.array([0, 0, 0, 1]), 10)
    for timesteps in range(500_000, 1_000_000, 125_000):
        usage.add(np.array([2]), timesteps)
    report = usage.report(1_000_000, np.zeros(2))
    assert len(report.timesteps) == len(report.shares) <= MAX_PERIODS and report.timesteps[-1] == 1_000_000
    assert report.total_shares.tolist() == [3 / 8, 1 / 8]
    assert report.shares[0].tolist() == [0.75, 0.25] and not report.shares[1:].any()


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
