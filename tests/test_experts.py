from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from demos import control, make_experts, reinforce
from demos.training import episode_return, to_expert
from sb3_silfd.envs.experts import Expert, expert_names, load_expert

FIXTURE = Path(__file__).parent / "fixtures" / "expert_v1.npz"


def returns(env_id, policy, n_episodes):
    with gym.make(env_id) as env:
        return np.array([episode_return(env, policy, 500 + seed) for seed in range(n_episodes)])


def test_format_version_1_opens():
    """The fixture is clip(2 * tanh(x - y + 0.5) - 0.25, -1, 1)."""
    expert = Expert.load(FIXTURE)
    assert expert(np.array([0.0, 0.0])) == pytest.approx([2 * 0.462117 - 0.25], abs=1e-5)
    batch = expert(np.array([[0.0, 0.5], [9.0, 0.0], [0.0, 9.0]]))
    assert (batch.tolist(), batch.dtype) == ([[-0.25], [1.0], [-1.0]], np.float32)


def test_export_acts_like_the_model_on_raw_observations(tmp_path):
    env = VecNormalize(make_vec_env("Pendulum-v1", n_envs=8, seed=0))
    model = PPO("MlpPolicy", env, n_steps=16, n_epochs=2, learning_rate=0.01, seed=0, device="cpu").learn(128)
    to_expert([*model.policy.mlp_extractor.policy_net, model.policy.action_net], env).save(tmp_path / "expert.npz")
    raw = env.get_original_obs()
    expected = model.predict(env.normalize_obs(raw), deterministic=True)[0]
    assert expected.std() > 0.01
    np.testing.assert_allclose(Expert.load(tmp_path / "expert.npz")(raw), expected, atol=1e-5)


def test_errors_name_the_cause(tmp_path):
    with pytest.raises(ValueError, match=r"No expert is named 'cheetah'.*cheetah-run"):
        load_expert("cheetah")
    with pytest.raises(ValueError, match=r"shape \(17,\), got \(3,\)"):
        load_expert("cheetah-run")(np.zeros(3))
    path = tmp_path / "expert.npz"
    np.savez(path, observations=np.zeros(3))
    with pytest.raises(ValueError, match="does not hold an expert"):
        Expert.load(path)
    np.savez(path, **{**np.load(FIXTURE), "version": 2})
    with pytest.raises(ValueError, match="upgrade"):
        Expert.load(path)


def test_the_script_remakes_exactly_the_bundled_experts():
    assert expert_names() == sorted(make_experts.recipes())


@pytest.mark.parametrize("env_id, target", reinforce.SETTINGS)
def test_teachers_score_near_their_target_and_differ(env_id, target):
    pytest.importorskip("mujoco")
    teachers = [load_expert(f"{env_id}-return{target}-seed{seed}") for seed in reinforce.SEEDS]
    scores = np.array([returns(env_id, teacher, 10) for teacher in teachers]) / target
    assert 0.6 < scores.mean() < 1.4
    assert np.all(scores.max(axis=1) > 0.9) and np.all(scores.mean(axis=1) < 2)
    observation, _ = gym.make(env_id).reset(seed=0)
    assert np.std([teacher(observation) for teacher in teachers], axis=0).max() > 1e-3


def test_advantages_stop_at_episode_ends():
    rewards = np.array([[1.0, 1.0], [2.0, 2.0], [4.0, 4.0]])
    dones = np.array([[False, False], [False, True], [False, False]])
    # With gamma = 0.5 the returns are (3, 4, 4) in the first env and (2, 2, 4) in the second.
    assert reinforce.advantages(rewards, dones, 0.5).tolist() == [[0.5, -0.5], [1.0, -1.0], [0.0, 0.0]]


def test_reinforce_learns_to_balance():
    pytest.importorskip("mujoco")
    env = gym.make("InvertedPendulum-v5")
    assert not reinforce.reaches(env, lambda _: np.zeros(1), 60)
    teacher = reinforce.train_teacher("InvertedPendulum-v5", 60, seed=0)
    assert returns("InvertedPendulum-v5", teacher, 10).mean() > 45


def test_hopper_is_shaped_in_training_only():
    pytest.importorskip("dm_control")
    shaped, dense = control.training_env("hopper-hop"), control.dense_env("hopper-hop")
    expert = load_expert("hopper-hop")
    observation, _ = shaped.reset(seed=0)
    dense.reset(seed=0)
    bonuses = []
    for _ in range(100):
        action = expert(observation)
        observation, reward, *_ = shaped.step(action)
        bonuses.append(reward - dense.step(action)[1] - dense.step(action)[1])
    assert -1e-9 < min(bonuses) < 0.3 < max(bonuses) <= 1.5


def test_script_trains_stores_and_scores(tmp_path, monkeypatch, capsys):
    pytest.importorskip("dm_control")
    monkeypatch.setattr(control, "N_ENVS", 4)
    monkeypatch.setitem(control.BUDGETS, "cartpole-swingup", 1000)
    monkeypatch.setattr(make_experts, "FOLDER", tmp_path)
    monkeypatch.setattr(make_experts, "SCORING_SEEDS", [0])
    monkeypatch.setattr("sys.argv", ["make_experts", "cartpole-swingup"])
    make_experts.main()
    score = episode_return(control.dense_env("cartpole-swingup"), Expert.load(tmp_path / "cartpole-swingup.npz"), 0)
    assert capsys.readouterr().out == f"cartpole-swingup: return {score:.0f} ± 0\n"
