"""Steps per second of DQfD and DDPGfD against SB3's DQN and DDPG, with the same networks, batches and update ratio."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import DDPG, DQN
from stable_baselines3.common.envs import FakeImageEnv
from stable_baselines3.common.noise import NormalActionNoise

from benchmarks.speed_timing import Figure, Stopwatch
from sb3_silfd import Demonstrations, DQfD

WARM_UP = 40
IMAGES = "84x84 images"
CLONING = {"bc_weight": 1.0, "q_filter": True, "demo_ratio": 0.25}


def off_policy(
    watch: Stopwatch, algorithm: Any, net_arch: list[int], batch_size: int, steps: int, task: str = "", **own: Any
) -> list[Figure]:
    """
    :param task: ``IMAGES``, or by default the MountainCar that suits the algorithm
    :param own: Arguments that the parent lacks
    """
    shared: dict[str, Any] = {"batch_size": batch_size, "gradient_steps": 1, "learning_starts": 0, "buffer_size": 10_000}
    shared |= {"seed": 0, "device": "cpu"}
    if algorithm is DQfD:
        parent, env_id = DQN, "MountainCar-v0"
        # DQN skips the network whenever it explores, so both must explore equally often.
        shared |= {"exploration_initial_eps": 0.05, "exploration_final_eps": 0.05}
    else:
        parent, env_id = DDPG, "MountainCarContinuous-v0"
        shared["action_noise"] = NormalActionNoise(np.zeros(1), np.full(1, 0.1))
    policy = "CnnPolicy" if task == IMAGES else "MlpPolicy"
    make_env = partial(FakeImageEnv, discrete=True) if task == IMAGES else partial(gym.make, env_id)
    env = make_env()
    demos = Demonstrations.record(env, lambda _: env.action_space.sample(), n_episodes=2, seed=0)
    models = {
        "ours": algorithm(policy, env, demos, pretrain_steps=0, policy_kwargs={"net_arch": net_arch}, **shared, **own),
        "SB3": parent(policy, make_env(), policy_kwargs={"net_arch": net_arch}, **shared),
    }
    for model in models.values():
        model.learn(min(WARM_UP, steps))

    def go_on(model: Any, seed: int) -> float:
        n_steps = int(steps * watch.scale)
        return n_steps / watch.seconds(lambda: model.learn(n_steps, reset_num_timesteps=False))

    rates = watch.in_turn({name: partial(go_on, model) for name, model in models.items()})
    return [Figure.ratio("steps/s", rates["ours"], f"SB3 {parent.__name__}", rates["SB3"])]
