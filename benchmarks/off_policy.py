"""Learning figures of DQfD and DDPGfD at their default settings, with SB3's DQN and DDPG beside them."""

from functools import partial
from typing import Any

import numpy as np
from stable_baselines3 import DDPG, DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise

from benchmarks.harness import evaluate, main
from demos.scripted import scripted_demos
from sb3_silfd import DDPGfD, Demonstrations, DQfD
from sb3_silfd.common.standardize import StandardizeExtractor
from sb3_silfd.envs import load_demos

CHAIN, CAR, CONTINUOUS_CAR = "SILfD/Chain-v0", "MountainCar-v0", "MountainCarContinuous-v0"

#: Steps, target return, steps between evaluations, and whether a run ends at the target
TASKS = {CHAIN: (10_000, 100, 1000, False), CAR: (100_000, -130, 5000, False), CONTINUOUS_CAR: (30_000, 85, 2000, True)}

#: rl-zoo's settings for the two mountain cars. Networks, batch sizes and DQN's updates per step are the learners' instead.
STOCK: dict[Any, dict[str, Any]] = {
    DQN: {
        "learning_rate": 4e-3,
        "batch_size": 64,
        "buffer_size": 10_000,
        "learning_starts": 1000,
        "gamma": 0.98,
        "target_update_interval": 600,
        "train_freq": 16,
        "gradient_steps": 4,
        "exploration_fraction": 0.2,
        "exploration_final_eps": 0.07,
    },
    DDPG: {"batch_size": 128, "action_noise": OrnsteinUhlenbeckActionNoise(np.zeros(1), np.full(1, 0.5))},
}


class TargetWatch(BaseCallback):
    """Evaluates at intervals until the target is met, and notes when."""

    def __init__(self, env_id: str, seed: int):
        super().__init__()
        self.env_id, self.seed = env_id, seed
        self.reached_at: int | None = None

    def _on_step(self) -> bool:
        _, target, interval, stop = TASKS[self.env_id]
        if self.reached_at is None and self.num_timesteps % interval == 0:
            if evaluate(self.model, self.env_id, n_episodes=10, seed=self.seed) >= target:
                self.reached_at = self.num_timesteps
        return self.reached_at is None or not stop


def make_stock(algorithm: Any, env_id: str, demos: Demonstrations, seed: int) -> Any:
    """SB3's algorithm with the learners' networks, their input scaling included."""
    policy_kwargs = {"net_arch": [64, 64], "features_extractor_class": StandardizeExtractor}
    model = algorithm("MlpPolicy", env_id, policy_kwargs=policy_kwargs, seed=seed, **STOCK[algorithm])
    for module in model.policy.modules():
        if isinstance(module, StandardizeExtractor):
            module.fit(np.concatenate([episode.observations for episode in demos]))
    return model


def run(algorithm: Any, env_id: str, seed: int) -> dict[str, Any]:
    demos = load_demos(CHAIN, n_useless=0) if env_id == CHAIN else scripted_demos(env_id, 10, noise=0.25, seed=1000 + seed)
    if algorithm in STOCK:
        model, figures = make_stock(algorithm, env_id, demos, seed), {}
    else:
        model, figures = algorithm("MlpPolicy", env_id, demos, seed=seed), {"demos' return": demos.returns.mean()}
    watch = TargetWatch(env_id, seed)
    model.learn(TASKS[env_id][0], watch)
    # From other starts than those that decided when the target was met
    return figures | {"steps to target": watch.reached_at, "last return": evaluate(model, env_id, seed=500 + seed)}


if __name__ == "__main__":
    pairs = [(DQfD, CHAIN), (DQN, CHAIN), (DQfD, CAR), (DQN, CAR), (DDPGfD, CONTINUOUS_CAR), (DDPG, CONTINUOUS_CAR)]
    main("off_policy", {f"{algorithm.__name__} on {env_id}": partial(run, algorithm, env_id) for algorithm, env_id in pairs})
