"""
Compares a scripted expert's takeovers with as many of its ordinary demonstrated steps, on Pendulum.

SILfD starts from two episodes of the expert. In each round it is given further steps, and resumes training.
"""

import argparse
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.env_util import make_vec_env

from demos.scripted import swing_up
from sb3_silfd import Demonstrations, SILfD, evaluate
from sb3_silfd.zoo.results import run_rows, versions, write_results

ENV_ID = "Pendulum-v1"
#: Each round adds an episode's worth of steps. The expert takes over where its torque would differ by a quarter of the range.
N_ROUNDS, NEW_STEPS, TAKEOVER_LENGTH, TOLERANCE = 3, 200, 6, 1.0
METHODS = ("Demonstrations", "Trusted demonstrations", "Takeovers")


def takeovers(env: gym.Env, model: SILfD) -> Iterator[dict[str, np.ndarray]]:
    """Let the model play, and yield the stretches in which the expert takes over, until they hold ``NEW_STEPS``."""
    steps_left, done = NEW_STEPS, True
    while steps_left:
        if done:
            obs, done = env.reset()[0], False
        action, stretch = model.predict(obs, deterministic=True)[0], []
        if abs(action - swing_up(obs)).max() <= TOLERANCE:
            obs, _, _, done, _ = env.step(action)
            continue
        while len(stretch) < min(TAKEOVER_LENGTH, steps_left) and not done:
            stretch.append(obs)
            obs, _, _, done, _ = env.step(swing_up(obs))
        steps_left -= len(stretch)
        yield {"observations": np.array(stretch), "actions": np.array([swing_up(seen) for seen in stretch])}


def run(method: str, seed: int) -> list[dict[str, Any]]:
    """The rows of one run, which is evaluated after each round."""
    env, eval_env, curve = gym.make(ENV_ID), make_vec_env(ENV_ID, 25), []
    demos = Demonstrations.record(env, swing_up, 2, seed)
    model = SILfD("MlpPolicy", ENV_ID, demos=demos, seed=seed).learn(2048)
    for _ in range(N_ROUNDS):
        new = list(takeovers(env, model)) if method == "Takeovers" else Demonstrations.record(env, swing_up, 1)
        model.add_demos(new, trusted=method != "Demonstrations")
        model.learn(2048, reset_num_timesteps=False)
        score = evaluate(model, eval_env, 50, seed, verbose=0).mean_return().value
        curve.append({"timesteps": model.num_timesteps, "return": score})
    labels = {"method": method, "algo": "silfd", "env": ENV_ID, "seed": seed}
    return run_rows(labels, {}, {"curve": curve, "versions": versions(), "demo_mean": demos.returns.mean()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="how many")
    parser.add_argument("-o", "--output", type=Path, default=Path(__file__).parent / "results/corrections/results.csv")
    args = parser.parse_args()
    th.set_num_threads(1)
    rows: list[dict[str, Any]] = []
    for seed, method in product(range(args.seeds), METHODS):
        rows += run(method, seed)
        print(f"{method}, seed {seed}: {rows[-1]['return']:.0f}", flush=True)
        write_results(args.output, rows)


if __name__ == "__main__":
    main()
