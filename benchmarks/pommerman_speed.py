"""Speed of the Pommerman engine and its environments on one core, in CPU time and after compilation."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from numba import njit
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv

from benchmarks.report import write_csv
from sb3_silfd.envs.pommerman.boards import FREE_FOR_ALL, TWO_AGENTS, random_below, start_game
from sb3_silfd.envs.pommerman.engine import is_over, step
from sb3_silfd.envs.pommerman.state import GAME, N_ACTIONS, Game
from sb3_silfd.envs.pommerman.vec_env import PommermanVecEnv

ENV_ID = "SILfD/Pommerman-v0"


@njit
def play_randomly(game: Game, variant: int, n_steps: int) -> None:
    """Random agents blow themselves up within some 20 steps, so making new boards is a good part of the work."""
    for count in range(n_steps):
        if is_over(game):
            start_game(game, variant, count)
        for agent in range(game.n_agents):
            game.action[agent] = random_below(game, N_ACTIONS)
        step(game)


def step_randomly(env: VecEnv, n_steps: int) -> None:
    env.reset()
    for actions in np.random.default_rng(0).integers(N_ACTIONS, size=(n_steps // env.num_envs, env.num_envs)):
        env.step(actions)


def seconds(run: Callable[[int], object], amount: int) -> float:
    """Median of three runs, after a short one that compiles."""
    run(amount // 100)
    times = []
    for _ in range(3):
        start = time.process_time()
        run(amount)
        times.append(time.process_time() - start)
    return float(np.median(times))


def main() -> None:
    rates = {
        "Engine, two agents": (partial(play_randomly, np.zeros(1, GAME)[0], TWO_AGENTS), 1_000_000),
        "Engine, four agents": (partial(play_randomly, np.zeros(1, GAME)[0], FREE_FOR_ALL), 1_000_000),
        "`PommermanVecEnv`, 32 envs": (partial(step_randomly, PommermanVecEnv(ENV_ID, 32)), 128_000),
        "`make_vec_env`, 32 envs": (partial(step_randomly, make_vec_env(ENV_ID, 32)), 16_000),
    }
    rows = {title: {"Steps/s": round(n_steps / seconds(run, n_steps), -3)} for title, (run, n_steps) in rates.items()}
    write_csv("pommerman_speed.csv", rows)


if __name__ == "__main__":
    main()
