"""Share of games won on unseen Pommerman boards, after learning from the 300 demonstrations."""

from functools import partial
from typing import Any

import numpy as np
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecMonitor

from benchmarks import harness
from benchmarks.harness import FastPPO
from sb3_silfd import BC, SILfD
from sb3_silfd.envs import load_demos
from sb3_silfd.envs.pommerman.vec_env import PommermanVecEnv

BOARDS = {"8x8": "SILfD/PommermanSmall-v0", "11x11": "SILfD/Pommerman-v0"}
N_STEPS = 1_000_000
N_ENVS = 32
N_GAMES = 1000
PPO_KWARGS: dict[str, Any] = {
    "n_steps": 128,
    "batch_size": 512,
    "n_epochs": 4,
    "gamma": 0.997,
    "learning_rate": LinearSchedule(5e-4, 0.0, 1.0),
}


def make_env(env_id: str, n_envs: int = N_ENVS) -> VecEnv:
    return VecMonitor(PommermanVecEnv(env_id, n_envs))


def score(model: Any, env_id: str) -> dict[str, float]:
    """Every model plays the same boards, from seeds that neither training nor the demonstrations use."""
    env = make_env(env_id, 100)
    env.seed(1_000_000)
    returns, _ = evaluate_policy(model, env, N_GAMES, deterministic=True, return_episode_rewards=True)
    return {"% won": 100 * np.mean(np.array(returns) > 0)}


def expert(env_id: str, seed: int) -> dict[str, float]:
    env = PommermanVecEnv(env_id).envs[0]
    wins = 0
    for game in range(500):
        env.reset(seed=seed if game == 0 else None)
        reward, over = 0.0, False
        while not over:
            _, reward, over, _, _ = env.step(env.expert_action())
        wins += reward > 0
    return {"% won": 100 * wins / 500}


def clone(env_id: str, seed: int) -> BC:
    return BC("MlpPolicy", env_id, demos=load_demos(env_id), l2_coef=1e-4, seed=seed).learn(5000)


def bc(env_id: str, seed: int) -> dict[str, float]:
    return score(clone(env_id, seed), env_id)


def bc_then_ppo(env_id: str, seed: int) -> dict[str, float]:
    return score(clone(env_id, seed).to_online(FastPPO, make_env(env_id), seed=seed, **PPO_KWARGS).learn(N_STEPS), env_id)


def ppo(env_id: str, seed: int) -> dict[str, float]:
    return score(FastPPO("MlpPolicy", make_env(env_id), ent_coef=0.01, seed=seed, **PPO_KWARGS).learn(N_STEPS), env_id)


def silfd(env_id: str, seed: int) -> dict[str, float]:
    model = SILfD("MlpPolicy", make_env(env_id), demos=load_demos(env_id), seed=seed, **PPO_KWARGS)
    return score(model.learn(N_STEPS), env_id)


METHODS = {
    "expert": expert,
    "PPO": ppo,
    "BC": bc,
    "BC then PPO": bc_then_ppo,
    "SILfD": silfd,
}

if __name__ == "__main__":
    cases = {f"{board}, {name}": partial(run, env_id) for board, env_id in BOARDS.items() for name, run in METHODS.items()}
    harness.main("pommerman", cases, seeds=3)
