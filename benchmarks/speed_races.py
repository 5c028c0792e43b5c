"""What ``benchmarks.speed`` times: runs of ours, each beside a baseline with the same hyperparameters."""

import subprocess
import sys
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise
from torch import nn

from benchmarks.baselines import FastPPO
from demos.scripted import scripted_demos, swing_up
from sb3_silfd import BC, RLPD, DDPGfD, Demonstrations, DQfD, SILfD

#: Takes a number of steps and a seed, does the work, and returns the steps that it took
Run = Callable[[int, int], int]
PENDULUM = "Pendulum-v1"


class Race(NamedTuple):
    """
    :param prepare: Returns our run and the baseline's
    :param steps: The length of our run
    :param baseline_steps: A baseline's speed is steady, so its run may be shorter
    :param all_cores: Use torch's default threads on all cores, and not one core
    """

    name: str
    baseline: str
    prepare: Callable[[], tuple[Run, Run]]
    steps: int
    baseline_steps: int
    all_cores: bool = False


class ReachEnv(gym.Env):
    """Move a red square onto a green one in an 84x84 image. It costs almost nothing, so the learner's cost shows."""

    observation_space = spaces.Box(0, 255, (84, 84, 3), np.uint8)
    action_space = spaces.Discrete(4)
    MOVES = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])
    CELLS, PIXELS, MAX_STEPS = 12, 7, 50

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.agent, self.goal = self.np_random.integers(self.CELLS, size=(2, 2))
        self.steps = 0
        return self._image(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.agent = (self.agent + self.MOVES[action]).clip(0, self.CELLS - 1)
        self.steps += 1
        arrived = bool((self.agent == self.goal).all())
        return self._image(), float(arrived), arrived, self.steps == self.MAX_STEPS, {}

    def best_action(self) -> int:
        return int(np.abs(self.agent + self.MOVES - self.goal).sum(axis=1).argmin())

    def _image(self) -> np.ndarray:
        image = np.zeros((84, 84, 3), np.uint8)
        for channel, (row, column) in enumerate(self.PIXELS * np.array([self.agent, self.goal])):
            image[row : row + self.PIXELS, column : column + self.PIXELS, channel] = 255
        return image


def dict_pendulum() -> gym.Env:
    space = spaces.Dict(angle=spaces.Box(-1, 1, (2,)), speed=spaces.Box(-8, 8, (1,)))
    return gym.wrappers.TransformObservation(gym.make(PENDULUM), lambda obs: {"angle": obs[:2], "speed": obs[2:]}, space)


def _demos(task: Any) -> Demonstrations:
    if isinstance(task, str):
        return scripted_demos(task, 10, noise=0.1)
    env = task()
    if task is ReachEnv:
        return Demonstrations.record(env, lambda obs: env.best_action(), n_episodes=20, seed=0)
    return Demonstrations.record(env, lambda obs: swing_up(np.append(obs["angle"], obs["speed"])), n_episodes=10, seed=0)


def _from_scratch(algorithm: Callable[..., Any], policy: str, task: Any, n_envs: int, **settings: Any) -> Run:
    """Building the model, taking in the demonstrations and any warm start all count."""

    def run(steps: int, seed: int) -> int:
        env = make_vec_env(task, n_envs) if n_envs > 1 else task if isinstance(task, str) else task()
        model = algorithm(policy, env, seed=seed, **deepcopy({"device": "cpu", **settings})).learn(steps)
        if not isinstance(model, PPO | A2C | RecurrentPPO):
            return model.num_timesteps
        # The warm start's trial episodes lead to no update, so counting their steps would flatter us
        return model._n_updates * model.n_steps * n_envs // settings.get("n_epochs", 1)

    return run


def _resumed(model: BaseAlgorithm) -> Run:
    """Only further training counts, which spares SBX its compilation."""

    def run(steps: int, seed: int) -> int:
        before = model.num_timesteps
        return model.learn(steps, reset_num_timesteps=False).num_timesteps - before

    model.learn(1 + getattr(model, "learning_starts", 0))
    return run


def _ppo_settings(n_envs: int, width: int) -> dict[str, Any]:
    n_steps, batch_size = (2048, 64) if n_envs == 1 else (256, 256)
    network = {"net_arch": [width, width], "activation_fn": nn.Tanh if width == 64 else nn.ReLU}
    updates = {"n_steps": n_steps, "batch_size": batch_size, "n_epochs": 10, "learning_rate": 3e-4, "target_kl": None}
    return {**updates, "policy_kwargs": network}


def _sbx(name: str, task: str, n_envs: int, policy_kwargs: dict[str, Any], **settings: Any) -> Run:
    import jax
    import sbx

    activation = {nn.Tanh: jax.nn.tanh, nn.ReLU: jax.nn.relu}[policy_kwargs["activation_fn"]]
    network = {**policy_kwargs, "activation_fn": activation}
    return _resumed(getattr(sbx, name)("MlpPolicy", make_vec_env(task, n_envs), policy_kwargs=network, seed=0, **settings))


def ppo(task: Any, n_envs: int = 1, width: int = 64, sbx: bool = False, imitate: bool = True, **more: Any) -> tuple[Run, Run]:
    policy = {ReachEnv: "CnnPolicy", dict_pendulum: "MultiInputPolicy"}.get(task, "MlpPolicy")
    settings = _ppo_settings(n_envs, width) | more
    if task is ReachEnv:
        settings |= {"n_steps": 64, "batch_size": 64, "policy_kwargs": {"net_arch": []}}
    ours = _from_scratch(partial(SILfD, demos=_demos(task)) if imitate else FastPPO, policy, task, n_envs, **settings)
    return ours, _sbx("PPO", task, n_envs, **settings) if sbx else _from_scratch(PPO, policy, task, n_envs, **settings)


def a2c(task: str) -> tuple[Run, Run]:
    settings = {"n_steps": 5, "learning_rate": 7e-4, "policy_kwargs": {"net_arch": [64, 64], "activation_fn": nn.Tanh}}
    ours = partial(SILfD, demos=_demos(task), base="a2c")
    return _from_scratch(ours, "MlpPolicy", task, 1, **settings), _from_scratch(A2C, "MlpPolicy", task, 1, **settings)


def lstm(task: str) -> tuple[Run, Run]:
    settings = _ppo_settings(1, 64) | {"batch_size": 256}
    settings["policy_kwargs"]["lstm_hidden_size"] = 64
    ours, policy = partial(SILfD, demos=_demos(task)), "MlpLstmPolicy"
    return _from_scratch(ours, policy, task, 1, **settings), _from_scratch(RecurrentPPO, policy, task, 1, **settings)


def many_demos() -> tuple[Run, Run]:
    """Ten episodes of 200 steps, repeated to a million steps and to 10,000."""
    demos, settings = _demos(PENDULUM), _ppo_settings(1, 512) | {"n_steps": 2000, "batch_size": 250}
    many, few = (partial(SILfD, demos=demos[np.arange(n_episodes) % 10]) for n_episodes in (5000, 50))
    return _from_scratch(many, "MlpPolicy", PENDULUM, 1, **settings), _from_scratch(few, "MlpPolicy", PENDULUM, 1, **settings)


def _beside_parent(algorithm: Any, parent: Any, task: str, **settings: Any) -> tuple[Run, Run]:
    settings |= {"gradient_steps": 1, "learning_starts": 0, "buffer_size": 100_000, "seed": 0, "device": "cpu"}
    ours = algorithm("MlpPolicy", task, _demos(task), **deepcopy(settings))
    return _resumed(ours), _resumed(parent("MlpPolicy", task, **settings))


def dqfd() -> tuple[Run, Run]:
    # DQN skips the network whenever it explores, so both must explore equally often
    settings = {"exploration_initial_eps": 0.05, "exploration_final_eps": 0.05, "train_freq": 4, "batch_size": 128}
    return _beside_parent(
        partial(DQfD, pretrain_steps=0), DQN, "MountainCar-v0", policy_kwargs={"net_arch": [256, 256]}, **settings
    )


def ddpgfd() -> tuple[Run, Run]:
    settings = {"action_noise": NormalActionNoise(np.zeros(1), np.full(1, 0.1)), "train_freq": 1, "batch_size": 256}
    return _beside_parent(
        partial(DDPGfD, pretrain_steps=0), DDPG, "MountainCarContinuous-v0", policy_kwargs={"net_arch": [400, 300]}, **settings
    )


def sac() -> tuple[Run, Run]:
    """Ours steps the actor in every second update, and so SBX is told to."""
    network = {"net_arch": [256, 256], "activation_fn": nn.ReLU, "n_critics": 2}
    settings = {"train_freq": 1, "gradient_steps": 1, "batch_size": 256, "learning_starts": 0, "buffer_size": 100_000}
    ours = SILfD(
        "MlpPolicy", PENDULUM, _demos(PENDULUM), base="sac", warm_start_steps=50, policy_kwargs=dict(network), **settings
    )
    return _resumed(ours), _sbx("SAC", PENDULUM, 1, network, policy_delay=2, **settings)


def rlpd() -> tuple[Run, Run]:
    """With one update for each step, both train the actor equally often."""
    network = {"net_arch": [256, 256], "n_critics": 10}
    return _beside_parent(RLPD, SAC, PENDULUM, train_freq=1, batch_size=256, policy_kwargs=network)


def devices(task: str, n_envs: int) -> tuple[Run, Run]:
    ours = partial(SILfD, demos=_demos(task))
    settings = _ppo_settings(n_envs, 256)
    return tuple(_from_scratch(ours, "MlpPolicy", task, n_envs, device=device, **settings) for device in ("auto", "cuda"))


def cloning() -> tuple[Run, Run]:
    from imitation.algorithms import bc
    from imitation.data.rollout import flatten_trajectories
    from imitation.data.types import Trajectory

    demos, network = _demos(PENDULUM), {"net_arch": [256, 256], "activation_fn": nn.ReLU}

    def library(steps: int, seed: int) -> int:
        policy = PPO("MlpPolicy", PENDULUM, policy_kwargs=network, seed=seed, device="cpu").policy
        bc.BC(
            observation_space=policy.observation_space,
            action_space=policy.action_space,
            rng=np.random.default_rng(seed),
            policy=policy,
            demonstrations=flatten_trajectories([Trajectory(e.observations, e.actions, None, e.terminated) for e in demos]),
            batch_size=256,
            device="cpu",
            custom_logger=Logger(None, []),
        ).train(n_batches=steps, progress_bar=False)
        return steps

    return _from_scratch(partial(BC, demos=demos), "MlpPolicy", PENDULUM, 1, batch_size=256, policy_kwargs=network), library


def command() -> tuple[Run, Run]:
    """A run so short that it is mostly the start: imports, building, evaluating and saving."""
    demos = _demos(PENDULUM)

    def run(steps: int, seed: int, ours: bool) -> int:
        with TemporaryDirectory() as folder:
            program = ["rl_zoo3.train", "--algo=ppo"]
            if ours:
                demos.save(path := f"{folder}/demos.npz")
                program = ["sb3_silfd", "train", "--algo=silfd", f"--demos={path}"]
            arguments = [f"--env={PENDULUM}", f"--seed={seed}", "-n", str(steps), "-f", folder, "-params", "n_envs:1"]
            arguments += ["use_sde:False", f"n_steps:{steps}", "batch_size:64", "n_epochs:10"]
            arguments += ["policy_kwargs:dict(net_arch=[64, 64])"]
            subprocess.run([sys.executable, "-m", *program, *arguments], capture_output=True, check=True)
        return steps

    return partial(run, ours=True), partial(run, ours=False)


RACES = [
    Race("SILfD, CartPole, 1 env, 64x64", "SB3 PPO", partial(ppo, "CartPole-v1"), 65_536, 4096),
    Race("SILfD, Pendulum, 1 env, 64x64", "SB3 PPO", partial(ppo, PENDULUM), 65_536, 4096),
    Race("SILfD, Pendulum as a Dict, 1 env, 64x64", "SB3 PPO", partial(ppo, dict_pendulum), 65_536, 4096),
    Race("SILfD, CartPole, 16 envs, 64x64", "SBX PPO", partial(ppo, "CartPole-v1", 16, sbx=True), 262_144, 32_768),
    Race("SILfD, Pendulum, 16 envs, 256x256", "SBX PPO", partial(ppo, PENDULUM, 16, 256, sbx=True), 262_144, 16_384),
    Race("SILfD, 84x84 images, 4 envs, CNN", "SB3 PPO", partial(ppo, ReachEnv, 4), 8192, 768),
    Race("SILfD on A2C, CartPole, 1 env, 64x64", "SB3 A2C", partial(a2c, "CartPole-v1"), 16_000, 2000),
    Race("SILfD with LSTMs, Pendulum, 1 env, 64 units", "sb3-contrib RecurrentPPO", partial(lstm, PENDULUM), 49_152, 4096),
    Race(
        "`FastOnPolicy` alone, Pendulum, 16 envs, 256x256",
        "SBX PPO",
        partial(ppo, PENDULUM, 16, 256, True, False),
        32_768,
        16_384,
    ),
    Race("SILfD on SAC, Pendulum, 2 critics, 256x256", "SBX SAC", sac, 600, 300),
    Race("RLPD, Pendulum, 10 critics, 256x256", "SB3 SAC", rlpd, 200, 64),
    Race("DQfD, MountainCar, 256x256", "SB3 DQN", dqfd, 4000, 2000),
    Race("DDPGfD, MountainCar, 400x300", "SB3 DDPG", ddpgfd, 250, 150),
    Race("BC, Pendulum, 256x256", "`imitation` BC", cloning, 1000, 250),
    Race("SILfD, a million demonstrated steps, 512x512", "The same with 10,000", many_demos, 10_000, 10_000),
    Race("SILfD, Pendulum, 8 envs, 256x256, all cores", "SB3 PPO", partial(ppo, PENDULUM, 8, 256), 65_536, 8192, True),
    Race("`sb3-silfd train`, start included, all cores", "`rl_zoo3.train`, PPO", command, 2048, 2048, True),
]
GPU_RACES = [
    Race(
        "SILfD, 84x84 images, 4 envs, CNN, on the GPU", "SB3 PPO", partial(ppo, ReachEnv, 4, device="cuda"), 8192, 2048, True
    ),
    Race(
        "SILfD, Pendulum, 8 envs, 256x256, on the CPU",
        "The same on the GPU",
        partial(devices, PENDULUM, 8),
        16_384,
        16_384,
        True,
    ),
]
