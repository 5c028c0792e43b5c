"""Steps per second of DQfD and DDPGfD against SB3's DQN and DDPG, with the same networks, batches and update ratio."""

import argparse
import time
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3 import DDPG, DQN
from stable_baselines3.common.envs import FakeImageEnv
from stable_baselines3.common.noise import NormalActionNoise

from sb3_silfd import DDPGfD, Demonstrations, DQfD

ROUNDS = 5
WARM_UP = 40
IMAGES = "84x84 images"

NOISE = NormalActionNoise(np.zeros(1), np.full(1, 0.1))
CLONING = {"bc_weight": 1.0, "q_filter": True, "demo_ratio": 0.25}

#: Algorithm, task, hidden layers, batch size, steps timed in a round, and arguments that the parent lacks
CASES: list[tuple[Any, str, list[int], int, int, dict[str, Any]]] = [
    (DQfD, "MountainCar-v0", [64, 64], 64, 1000, {}),
    (DQfD, "MountainCar-v0", [256, 256], 128, 600, {}),
    (DQfD, IMAGES, [], 32, 24, {}),
    (DDPGfD, "MountainCarContinuous-v0", [64, 64], 128, 150, {}),
    (DDPGfD, "MountainCarContinuous-v0", [64, 64], 128, 150, CLONING),
    (DDPGfD, "MountainCarContinuous-v0", [400, 300], 256, 40, {}),
]


def make_env(task: str) -> gym.Env:
    return FakeImageEnv(discrete=True) if task == IMAGES else gym.make(task)


def compare(algorithm: Any, task: str, net_arch: list[int], batch_size: int, n_steps: int, own: dict[str, Any]) -> np.ndarray:
    """The parent's and the algorithm's steps per second of processor time: medians over rounds that they take in turns."""
    env = make_env(task)
    demos = Demonstrations.record(env, lambda _: env.action_space.sample(), n_episodes=2, seed=0)
    policy = "CnnPolicy" if task == IMAGES else "MlpPolicy"
    shared: dict[str, Any] = {"batch_size": batch_size, "gradient_steps": 1, "learning_starts": 0, "buffer_size": 10_000}
    shared |= {"seed": 0, "device": "cpu"}
    # DQN skips the network whenever it explores, so both must explore equally often.
    shared |= (
        {"exploration_initial_eps": 0.05, "exploration_final_eps": 0.05} if algorithm is DQfD else {"action_noise": NOISE}
    )
    parent = DQN if algorithm is DQfD else DDPG
    models = [
        parent(policy, make_env(task), policy_kwargs={"net_arch": net_arch}, **shared),
        algorithm(policy, make_env(task), demos, pretrain_steps=0, policy_kwargs={"net_arch": net_arch}, **shared, **own),
    ]
    for model in models:
        model.learn(min(WARM_UP, n_steps))
    seconds = np.zeros((ROUNDS, len(models)))
    for round_, column in np.ndindex(seconds.shape):
        start = time.process_time()
        models[column].learn(n_steps, reset_num_timesteps=False)
        seconds[round_, column] = time.process_time() - start
    return n_steps / np.median(seconds, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.off_policy_speed", description=__doc__)
    parser.add_argument("rows", type=int, nargs="*", default=range(len(CASES)), help="which rows to run, from 0")
    rows = parser.parse_args().rows
    th.set_num_threads(1)
    print("| Algorithm | Task | Network | Batch | SB3 parent, steps/s | Steps/s | Ratio |\n|---|---|---|---|---|---|---|")
    for row in rows:
        algorithm, task, net_arch, batch_size, _, own = CASES[row]
        stock, ours = compare(*CASES[row])
        name = algorithm.__name__ + (", with Q-filtered cloning" if own else "")
        network = "x".join(map(str, net_arch)) or "Nature CNN"
        print(f"| {name} | {task} | {network} | {batch_size} | {stock:.0f} | {ours:.0f} | {ours / stock:.2f} |", flush=True)


if __name__ == "__main__":
    main()
