"""DeepMind Control tasks with sparse rewards, and their demonstrations."""

import hashlib
import logging
import warnings
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from itertools import islice
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_silfd.data.env_info import EnvInfo
from sb3_silfd.demonstrations import Demonstrations
from sb3_silfd.envs.cache import cached_demos
from sb3_silfd.envs.dmc_tasks import TASKS
from sb3_silfd.envs.experts import Expert, expert_path
from sb3_silfd.utils.optional import require

EPISODE_STEPS = 1000
#: Standard deviation of the Gaussian noise on the demonstrations' actions
ACTION_NOISE = 0.2
#: How far a demonstration's return may lie from the expert's typical one, as a fraction of it
SCORE_TOLERANCE = 0.15
#: Part of the cache key: raise it with any change to the code that alters the recorded episodes
RECORDING_VERSION = 1


def _load_task(domain: str, task: str) -> Any:
    """Load a dm_control task without its two warnings that users cannot act on: no display, and its own XML."""

    def is_news(record: logging.LogRecord) -> bool:
        return "settotalmass" not in record.getMessage()

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="glfw")
        suite = require("dm_control.suite", "dmc")
    logger = logging.getLogger("absl")
    logger.addFilter(is_news)
    try:
        return suite.load(domain, task)
    finally:
        logger.removeFilter(is_news)


class SparseControlEnv(gym.Env[np.ndarray, np.ndarray], gym.utils.EzPickle):
    """
    A DeepMind Control task that pays its reward only on steps where it reaches a threshold.

    dm_control supplies the model and the initial states. Steps go straight to MuJoCo, and for the same seed
    and actions they equal those of shimmy's ``dm_control/<domain>-<task>-v0`` under ``FlattenObservation``.
    Episodes never terminate; the registered ids truncate them after 1000 steps.

    :param domain: ``"cartpole"``, ``"cheetah"``, ``"walker"`` or ``"hopper"``
    :param task: In the same order, ``"swingup"``, ``"run"``, ``"run"`` or ``"hop"``
    :param threshold: Rewards below it become 0. By default the task's own; 0 gives the dense task.
    :param render_mode: ``"rgb_array"`` or None
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 100}  # noqa: RUF012

    def __init__(self, domain: str, task: str, threshold: float | None = None, render_mode: str | None = None) -> None:
        gym.utils.EzPickle.__init__(self, domain, task, threshold, render_mode)
        if (domain, task) not in TASKS:
            raise ValueError(f"(domain, task) must be one of {list(TASKS)}, got {(domain, task)}.")
        if threshold is not None and not 0 <= threshold <= 1:
            raise ValueError(f"threshold must lie between 0 and 1, as each step's reward does, got {threshold}.")
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be 'rgb_array' or None, got {render_mode!r}.")
        self._env = _load_task(domain, task)
        self._mujoco = require("mujoco", "dmc")
        self._model, self._data = self._env.physics.model.ptr, self._env.physics.data.ptr
        self._n_substeps = round(self._env.control_timestep() / self._model.opt.timestep)
        self._runge_kutta = self._model.opt.integrator == self._mujoco.mjtIntegrator.mjINT_RK4
        self._control, self._warning_counts = self._data.ctrl, self._data.warning.number
        self._camera: Any = None

        self.task = TASKS[domain, task](self._data)
        self.threshold = self.task.threshold if threshold is None else threshold
        self.observation_space = spaces.Box(-np.inf, np.inf, self._observe().shape, np.float32)
        self.action_space = spaces.Box(-1.0, 1.0, self._control.shape, np.float32)
        self.render_mode = render_mode
        self.metadata = {**self.metadata, "render_fps": round(1 / self._env.control_timestep())}

    def _observe(self) -> np.ndarray:
        return np.concatenate(self.task.observation(), dtype=np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._env.task.random.seed(seed % 2**32)
        self._env.reset()
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        mujoco, model, data = self._mujoco, self._model, self._data
        self._control[:] = action
        # As in dm_control, a step ends with the first half of the next, which brings positions and sensors up to date.
        if self._runge_kutta:
            mujoco.mj_step(model, data, self._n_substeps)
        else:
            mujoco.mj_step2(model, data)
            if self._n_substeps > 1:
                mujoco.mj_step(model, data, self._n_substeps - 1)
        mujoco.mj_step1(model, data)
        if np.count_nonzero(self._warning_counts):
            cause = mujoco.mjtWarning(int(self._warning_counts.argmax())).name
            raise RuntimeError(f"The simulation became invalid ({cause}) after the action {action}.")
        reward = self.task.reward()
        return self._observe(), reward if reward >= self.threshold else 0.0, False, False, {}

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        if self._camera is None:
            from sb3_silfd.envs.offscreen import OffscreenCamera

            self._camera = OffscreenCamera(self._model, self._data)
        return self._camera.render()

    def close(self) -> None:
        if self._camera is not None:
            self._camera.close()
            self._camera = None


def _sparse(demos: Demonstrations, threshold: float) -> Demonstrations:
    """Episodes of the dense task, with the rewards that the sparse one pays for them."""
    rewards = (np.asarray(episode.rewards) for episode in demos)
    return demos.with_episodes(
        replace(episode, rewards=dense * (dense >= threshold)) for episode, dense in zip(demos, rewards, strict=True)
    )


def _record(env: gym.Env, policy: Callable[[np.ndarray], np.ndarray], count: int, seed: int | None = None) -> Demonstrations:
    """As ``Demonstrations.record``, but Ctrl-C raises: a part of the episodes must not be cached as all of them."""
    from sb3_silfd.acting.recording import run_episodes  # It needs torch, which the env does not.

    return Demonstrations(islice(run_episodes(env, policy, seed), count), EnvInfo.of(env))


def _record_good(env_id: str, expert: Expert, n_episodes: int, threshold: float) -> Demonstrations:
    """Play the dense task with action noise until enough episodes have a sparse return like the typical success."""
    rng = np.random.default_rng(0)

    def policy(observation: np.ndarray) -> np.ndarray:
        return expert(observation) + ACTION_NOISE * rng.standard_normal(expert.low.shape, dtype=np.float32)

    with gym.make(env_id, threshold=0.0) as env:
        played = _record(env, policy, 10, seed=0)
        returns = _sparse(played, threshold).returns
        # An early-stopped expert sometimes falls and stays down; those episodes must not set the standard.
        typical = np.quantile(returns[returns >= returns.max() / 2], 0.5, method="lower")
        while (similar := np.abs(returns - typical) <= SCORE_TOLERANCE * typical).sum() < n_episodes:
            played += _record(env, policy, 1)
            returns = np.append(returns, _sparse(played[-1:], threshold).returns)
    return played[similar][:n_episodes]


def _record_useless(env_id: str, n_episodes: int) -> Demonstrations:
    with gym.make(env_id, threshold=0.0) as env:
        played = _record(env, lambda _: env.action_space.sample(), n_episodes, seed=1)
    return played


def make_demos(env_id: str, n_good: int = 25, n_useless: int = 0, threshold: float | None = None) -> Demonstrations:
    """
    The demonstrations of a sparse control task, recorded on first use and then read from the cache.

    :param env_id: One of the four ``SILfD/...Sparse-v0`` ids
    :param n_good: Episodes of the suboptimal expert, which come first
    :param n_useless: Episodes of uniformly random actions
    :param threshold: The env's threshold, if it is not the task's own. It changes the rewards, not the episodes.
    """
    if min(n_good, n_useless) < 0 or n_good + n_useless == 0:
        raise ValueError(f"Ask for at least one episode and no negative count, got {n_good=} and {n_useless=}.")
    require("dm_control", "dmc")
    kwargs = gym.spec(env_id).kwargs
    domain, task = kwargs["domain"], kwargs["task"]
    own_threshold = TASKS[domain, task].threshold
    versions = (RECORDING_VERSION, version("mujoco"), version("dm_control"))
    dense = Demonstrations()
    if n_good:
        path = expert_path(f"{domain}-{task}")
        setting = (hashlib.sha256(path.read_bytes()).hexdigest(), own_threshold, ACTION_NOISE, SCORE_TOLERANCE)
        key = f"{env_id} {n_good} good {setting} {versions}"
        dense += cached_demos(key, lambda: _record_good(env_id, Expert.load(path), n_good, own_threshold))
    if n_useless:
        dense += cached_demos(f"{env_id} {n_useless} useless {versions}", lambda: _record_useless(env_id, n_useless))
    return _sparse(dense, own_threshold if threshold is None else threshold)
