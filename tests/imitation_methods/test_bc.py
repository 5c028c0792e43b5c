import sys
import tempfile

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import sb3_silfd
from sb3_silfd import BC, BCSIL
from sb3_silfd.zoo.bc_ppo import BCThenPPO
from tests.cue_env import ACTIONS, Cue


def clone(task, env=None, steps=40, **kwargs):
    return BC(task.policy, env or task, task.demos(), learning_rate=0.01, batch_size=32, seed=0, **kwargs).learn(steps)


def score(model):
    return evaluate_policy(model, model.get_env(), 4)[0]


@pytest.mark.parametrize(("obs", "action"), [*(("vector", action) for action in ACTIONS), ("dict", "discrete")])
def test_clones_demos_smaller_than_a_batch(obs, action):
    assert score(clone(Cue(obs, action))) == 5


def rescaled(low, high):
    """The task with Box actions in another range, and perfect demonstrations. One answer lies on a bound."""
    task = Cue(action="box")
    env = gym.wrappers.RescaleAction(task, np.float32([low, low]), np.float32([high, high]))
    answers = [low + (answer + 1) / 4 * (high - low) for answer in task.answers]
    return env, sb3_silfd.Demonstrations.record(env, lambda _: answers[task.cue], 4, seed=0)


@pytest.mark.parametrize("bounds", [(0, 512), (-0.01, 0.01)])
def test_the_range_of_the_actions_does_not_matter(bounds):
    def scaled_actions(low, high):
        model = BC("MlpPolicy", *rescaled(low, high), 0.01, 32, seed=0).learn(40)
        assert score(model) == 5
        return (model.predict(np.array(Cue().cues), deterministic=True)[0] - low) / (high - low)

    np.testing.assert_allclose(scaled_actions(*bounds), scaled_actions(-1, 1), atol=0.01)


def test_the_baseline_has_silfds_network_and_noise_unless_they_are_given():
    env = gym.wrappers.TransformObservation(Cue(), lambda obs: obs.repeat(40), gym.spaces.Box(-np.inf, np.inf, (80,)))
    demos = sb3_silfd.Demonstrations.record(env, lambda _: 0, 2, seed=0)
    baseline, silfd = BCThenPPO("MlpPolicy", env, demos, bc_steps=1), sb3_silfd.SILfD("MlpPolicy", env, demos)
    assert baseline.policy_kwargs == silfd.policy_kwargs and baseline.policy.net_arch != [64, 64]
    assert (baseline.batch_size, baseline.n_epochs, baseline.target_kl) == (silfd.batch_size, silfd.n_epochs, silfd.target_kl)
    own = BCThenPPO("MlpPolicy", env, demos, bc_steps=1, batch_size=32, policy_kwargs={"net_arch": [8]})
    assert (own.batch_size, own.policy.net_arch) == (32, [8])
    for policy_kwargs, std in (({}, 0.4 * 256), ({"log_std_init": 0}, 1)):
        model = BCThenPPO("MlpPolicy", *rescaled(0, 512), bc_steps=1, policy_kwargs=policy_kwargs)
        assert model.policy.log_std.exp().tolist() == pytest.approx([std, std])


def test_an_mlp_is_cloned_on_the_fast_path(monkeypatch):
    monkeypatch.setattr(th.nn.Linear, "forward", None)
    assert score(clone(Cue())) == 5


def test_clones_raw_demos_under_wrappers():
    task = Cue()
    model = BC("MlpPolicy", VecFrameStack(VecNormalize(make_vec_env(Cue, 2)), 2), task.demos(20), 0.01, 32, seed=0).learn(60)
    assert score(model) == 5


@pytest.mark.parametrize("algorithm", [PPO, MaskablePPO])
def test_starts_a_stock_model(algorithm):
    model = clone(Cue(masked=algorithm is MaskablePPO))
    cloned = model.policy.parameters_to_vector()
    online = model.to_online(algorithm, n_steps=16, batch_size=16)
    assert type(online) is algorithm and score(online) == 5
    online.learn(16)
    np.testing.assert_array_equal(model.policy.parameters_to_vector(), cloned)


@pytest.mark.parametrize(
    ("action", "mask", "expected"),
    [
        ("discrete", [1, 0, 0], 0),
        ("multi_discrete", [1, 1, 0, 1, 0], [0, 1]),
        ("multi_binary", [0, 1, 1, 1], [1, 1]),
    ],
)
def test_masks_overrule_the_clone_only_where_they_forbid(action, mask, expected):
    task = Cue(action=action)
    chosen, _ = clone(task).predict(task.cues[0], deterministic=True, action_masks=np.array(mask, bool))
    np.testing.assert_array_equal(chosen, expected)


def test_a_maskable_policy_learns_under_the_demos_masks():
    task = Cue(masked=True)
    model = BC(MaskableActorCriticPolicy, task, task.demos(), seed=0)
    before = model.policy.action_net.weight.detach().clone()
    changed = (model.learn(3).policy.action_net.weight - before).abs().amax(1)
    assert changed[0] < 1e-4 < changed[1]
    assert model.predict(task.cues[0], action_masks=np.array([True, False, False]))[0] == 0


def test_bcsil_clones_as_bc_does():
    task = Cue(action="box")
    alone = BC("MlpPolicy", task, task.demos(), seed=0)
    first_stage = BCSIL("MlpPolicy", task, task.demos(), bc_steps=20, policy_kwargs=alone.policy_kwargs, seed=0)
    first_stage.policy.load_state_dict(alone.policy.state_dict())
    for model, steps in ((alone, 20), (first_stage, 0)):
        model.set_random_seed(1)
        model.learn(steps)
    np.testing.assert_allclose(first_stage.policy.parameters_to_vector(), alone.policy.parameters_to_vector(), atol=1e-5)


def test_bcsil_clones_new_demos_but_not_the_same_again(tmp_path):
    task = Cue()
    BCSIL("MlpPolicy", task, task.demos(), bc_steps=60, seed=0).learn(0).save(tmp_path / "model")
    model = BCSIL.load(tmp_path / "model", env=task, demos=task.demos())
    before = model.policy.parameters_to_vector()
    np.testing.assert_array_equal(model.learn(0).policy.parameters_to_vector(), before)
    assert score(model) == 5
    assert score(BCSIL.load(tmp_path / "model", env=task, demos=wrong_demos(task, 4)).learn(0)) == 0


def wrong_demos(task, n_episodes):
    return sb3_silfd.Demonstrations.record(task, lambda _: 0, n_episodes, seed=1)


@pytest.mark.parametrize("algorithm", [BC, BCSIL])
def test_a_few_trusted_steps_overrule_many_older_ones(algorithm):
    task = Cue()
    old = wrong_demos(task, 20)
    model = algorithm("MlpPolicy", task, old, seed=0, **({"bc_steps": 60} if algorithm is BCSIL else {}))
    steps = 0 if algorithm is BCSIL else 60
    assert model.learn(steps).predict(task.cues[1], deterministic=True)[0] == 0
    model.add_demos([{"observations": [task.cues[1]] * 2, "actions": [task.answers[1]] * 2}], trusted=True)
    assert model.learn(steps).predict(task.cues[1], deterministic=True)[0] == task.answers[1]


def test_best_fraction_clones_the_better_episodes():
    task = Cue()
    demos = wrong_demos(task, 12) + task.demos(4)
    assert [score(BC("MlpPolicy", task, demos, 0.01, 32, seed=0, best_fraction=f).learn(40)) for f in (1, 0.5)] == [0, 5]
    with pytest.raises(ValueError, match=r"best_fraction.*lack rewards"):
        BC("MlpPolicy", task, demos.without_rewards(), best_fraction=0.5)
    with pytest.raises(ValueError, match="best_fraction must be"):
        BC("MlpPolicy", task, demos, best_fraction=50)


def test_is_silent_and_leaves_no_files(tmp_path, monkeypatch, capfd, recwarn):
    clone(Cue(), steps=1)  # torch makes its own cache folder on first use
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    clone(Cue(), steps=3)
    assert capfd.readouterr() == ("", "")
    assert not [path.name for path in tmp_path.iterdir() if not path.name.startswith("SB3-")]  # SB3's own logger
    assert not [warning for warning in recwarn if warning.category is UserWarning]


def test_learning_rate_follows_its_schedule():
    task = Cue()
    model = BC("MlpPolicy", task, task.demos(), learning_rate=lambda remaining: 0.1 * remaining).learn(4)
    assert model.policy.optimizer.param_groups[0]["lr"] == pytest.approx(0.025)


@pytest.mark.parametrize("name", ["BC", "BCSIL", "POfD"])
def test_says_what_to_install(name, monkeypatch):
    for module in ["imitation", *(module for module in sys.modules if module.startswith("imitation."))]:
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=r"pip install --no-deps imitation==1\.0\.1"):
        getattr(sb3_silfd, name)("MlpPolicy", Cue(), Cue().demos())
