import copy
import os
import subprocess
import sys
import warnings
from ctypes.util import find_library

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env as gymnasium_check_env
from stable_baselines3.common.env_checker import check_env as sb3_check_env

from sb3_silfd.envs import dmc, load_demos
from sb3_silfd.envs.experts import load_expert

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", module="glfw")
    pytest.importorskip("shimmy")
    pytest.importorskip("dm_control.suite")

CARTPOLE, CHEETAH = "SILfD/CartpoleSwingupSparse-v0", "SILfD/CheetahRunSparse-v0"
NAMES = {
    CARTPOLE: "cartpole-swingup",
    CHEETAH: "cheetah-run",
    "SILfD/WalkerRunSparse-v0": "walker-run",
    "SILfD/HopperHopSparse-v0": "hopper-hop",
}
each_task = pytest.mark.parametrize("env_id", NAMES)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SB3_SILFD_CACHE", str(tmp_path))
    return tmp_path


def run_python(code, **variables):
    """Run code in a fresh process with no display, since OpenGL backends are chosen once per process."""
    unset = ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM")
    environment = {name: value for name, value in os.environ.items() if name not in unset} | variables
    prelude = f"import gymnasium as gym, sb3_silfd\nenv = gym.make({CHEETAH!r}, render_mode='rgb_array')\nenv.reset()\n"
    return subprocess.run([sys.executable, "-c", prelude + code], env=environment, capture_output=True, text=True)


@each_task
@pytest.mark.filterwarnings("ignore:.*Box observation space m")
def test_passes_the_checkers(env_id):
    env = gym.make(env_id)
    gymnasium_check_env(env.unwrapped, skip_render_check=True)
    sb3_check_env(env)
    assert env.observation_space.dtype == env.action_space.dtype == np.float32


@each_task
def test_equals_shimmy_step_for_step(env_id):
    """An expert episode covers the paid states; an unseeded reset and actions past the bounds follow it."""
    reference = gym.wrappers.FlattenObservation(gym.make(f"dm_control/{NAMES[env_id]}-v0"))
    sparse, dense = gym.make(env_id), gym.make(env_id, threshold=0.0)
    expert, rng = load_expert(NAMES[env_id]), np.random.default_rng(0)

    def wild(_):
        return rng.normal(size=sparse.action_space.shape).astype(np.float32)

    paid = []
    for seed, policy, n_steps in [(0, expert, 1000), (None, wild, 200)]:
        observation = sparse.reset(seed=seed)[0]
        dense.reset(seed=seed)
        assert np.array_equal(observation, reference.reset(seed=seed)[0].astype(np.float32))
        for step in range(1, n_steps + 1):
            action = policy(observation)
            expected_observation, expected_reward, *expected_ending, _ = reference.step(action)
            observation, reward, *ending, _ = sparse.step(action)
            assert np.array_equal(observation, expected_observation.astype(np.float32))
            assert ending == expected_ending == [False, step == 1000]
            assert abs(dense.step(action)[1] - expected_reward) < 1e-12
            assert abs(reward - expected_reward * (expected_reward >= sparse.unwrapped.threshold)) < 1e-12
            paid.append(reward > 0)
    assert 0.1 < np.mean(paid) < 0.9


@each_task
def test_expert_scores_well_short_of_the_optimum_and_random_actions_next_to_nothing(env_id):
    demos = load_demos(env_id, n_good=2, n_useless=3)
    assert demos.lengths.tolist() == [1000] * 5
    assert all(episode.truncated for episode in demos)
    assert np.all((demos.returns[:2] > 80) & (demos.returns[:2] < 500))
    assert demos.returns[2:].mean() < 1
    assert abs(demos[4].actions.std() - 1 / np.sqrt(3)) < 0.03  # Uniform on [-1, 1]
    noise = demos[0].actions - load_expert(NAMES[env_id])(demos[0].observations[:-1])
    assert 0.1 < noise.std() < 0.21  # 0.2, less what the bounds clip


def test_demos_leave_out_falls_and_outliers(monkeypatch):
    """The successes among the first ten are those of at least 70. Their median is 100, so 85 to 115 is kept."""
    returns = iter([0, 140, 3, 100, 0, 0, 90, 60, 0, 0, 84, 114, 0, 116, 86, 101])

    def record(env, policy, n_episodes, seed=None):
        step = {"observations": np.zeros((2, 17)), "actions": np.zeros((1, 6))}
        return dmc.Demonstrations([{**step, "rewards": [float(next(returns))]} for _ in range(n_episodes)])

    monkeypatch.setattr(dmc, "_record", record)
    assert load_demos(CHEETAH, n_good=4).returns.tolist() == [100, 90, 114, 86]


def test_demos_are_recorded_anew_only_when_their_setting_changes(cache, monkeypatch):
    def files_after_loading(**counts):
        load_demos(CARTPOLE, **counts)
        return len(list(cache.glob("*.npz")))

    assert files_after_loading(n_good=0, n_useless=1) == 1
    assert files_after_loading(n_good=1, n_useless=1) == files_after_loading(n_good=1) == 2
    monkeypatch.setattr(dmc, "ACTION_NOISE", 0.1)
    assert files_after_loading(n_good=1, n_useless=1) == 3
    monkeypatch.setattr(dmc, "version", lambda package: "99")
    assert files_after_loading(n_good=0, n_useless=1) == 4


@pytest.mark.parametrize("threshold", [None, 0.0, 0.35])
def test_demos_carry_the_rewards_of_the_env_they_are_for(threshold, monkeypatch):
    monkeypatch.setattr(dmc, "SCORE_TOLERANCE", np.inf)  # Keeps the first episode, whose seed is known.
    env = gym.make(CHEETAH, threshold=threshold)
    (episode,) = load_demos(env, n_good=1)
    assert np.array_equal(env.reset(seed=0)[0], episode.observations[0])
    np.testing.assert_allclose([env.step(action)[1] for action in episode.actions], episode.rewards, rtol=1e-6)


def test_a_copy_has_a_simulation_of_its_own():
    env = gym.make(CHEETAH).unwrapped
    clone = copy.deepcopy(env)
    action = np.ones(6, dtype=np.float32)
    first = env.reset(seed=2**40)[0], env.step(action)[0]
    second = clone.reset(seed=2**40)[0], clone.step(action)[0]
    assert np.array_equal(first, second)
    assert not np.array_equal(*second)


def test_nan_action_is_an_error_until_the_next_reset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo may log its warnings to a file.
    env = gym.make(CHEETAH).unwrapped
    env.reset(seed=0)
    with pytest.raises(RuntimeError, match="BADCTRL"):
        env.step(np.full(6, np.nan))
    env.reset()
    assert np.isfinite(env.step(np.zeros(6))[0]).all()


@pytest.mark.parametrize(
    "kwargs, message",
    [({"task": "walk"}, "must be one of"), ({"threshold": 300}, "between 0 and 1"), ({"render_mode": "human"}, "rgb_array")],
)
def test_bad_arguments(kwargs, message):
    with pytest.raises(ValueError, match=message):
        dmc.SparseControlEnv(**{"domain": "cheetah", "task": "run", **kwargs})


def test_no_episodes_is_an_error():
    with pytest.raises(ValueError, match="at least one episode"):
        load_demos(CHEETAH, n_good=0)


def test_missing_dm_control_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "dm_control", None)
    monkeypatch.setitem(sys.modules, "dm_control.suite", None)
    for use in (gym.make, load_demos):
        with pytest.raises(ImportError, match=r"sb3_silfd\[dmc\].* --no-deps dm-control"):
            use(CHEETAH)


@pytest.mark.skipif(not (find_library("EGL") or find_library("OSMesa")), reason="needs EGL or OSMesa")
def test_renders_quietly_without_a_display():
    result = run_python(
        "first = env.render()\n"
        f"with gym.make({CARTPOLE!r}, render_mode='rgb_array') as other:\n"
        "    other.reset(); print((other.render() != first).any())\n"
        "print(first.shape, first.dtype, (env.render() == first).all())\n"
        "env.reset(); print((env.render() != first).any())"
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.splitlines() == ["True", "(240, 320, 3) uint8 True", "True"]


def test_without_opengl_it_steps_and_says_what_rendering_needs():
    result = run_python("env.unwrapped.step(env.action_space.sample()); print('stepped'); env.render()", MUJOCO_GL="disable")
    assert result.stdout == "stepped\n"
    assert "libegl1 or libosmesa6" in result.stderr.splitlines()[-1]
