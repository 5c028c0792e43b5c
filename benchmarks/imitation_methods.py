"""The learning figures of BC, BCSIL, SILfIL, POfD and the Decision Transformer, all on default settings."""

import os
from functools import partial
from typing import Any

import numpy as np
from stable_baselines3.common.evaluation import evaluate_policy

from benchmarks.harness import Case, evaluate, main
from demos.scripted import CONTROLLERS, scripted_demos
from sb3_silfd import BC, BCSIL, DecisionTransformer, Demonstrations, POfD, SILfIL
from sb3_silfd.envs import load_demos

CHAIN, MOUNTAIN_CAR = "SILfD/Chain-v0", "MountainCar-v0"
#: Names a folder of MountainCar-v0 episodes without rewards, as saved by ``imitation``. Its cases are left out if unset.
UNREWARDED = "MOUNTAINCAR_NO_REWARDS"


def bc(env_id: str, seed: int) -> dict[str, Any]:
    """The clone and its demonstrator are scored from the same 50 starts."""
    model = BC("MlpPolicy", env_id, scripted_demos(env_id, 20, seed=seed), seed=seed).learn(5000)
    return {"return": evaluate(model, env_id, 50, seed), "demonstrator": evaluate(_Scripted(env_id), env_id, 50, seed)}


class _Scripted:
    def __init__(self, env_id: str):
        self.controller = CONTROLLERS[env_id]

    def predict(self, observations: Any, **_: Any) -> tuple[np.ndarray, None]:
        return np.array([self.controller(obs) for obs in observations]), None


def transformer_on_chain(seed: int) -> dict[str, Any]:
    model = DecisionTransformer("MlpPolicy", CHAIN, load_demos(CHAIN, 1, 99), seed=seed).learn(300)
    figures = {}
    for target in (100, 0):
        model.target_return = target
        figures[f"return when asked for {target}"] = evaluate_policy(model, model.get_env(), 1)[0]
    return figures


def pofd_on_mountain_car(seed: int) -> dict[str, Any]:
    demos = scripted_demos(MOUNTAIN_CAR, 10, seed=seed)
    model = POfD("MlpPolicy", MOUNTAIN_CAR, demos, seed=seed).learn(100_000)
    return {"return": evaluate(model, MOUNTAIN_CAR, seed=seed), "demonstrations": demos.returns.mean()}


def without_rewards(algorithm: Any, env_id: str, source: Any, steps: int, seed: int) -> dict[str, Any]:
    """Train SILfIL or BCSIL. For Chain, ``source`` is the number of useless demonstrations."""
    demos = load_demos(CHAIN, 1, source).without_rewards() if env_id == CHAIN else Demonstrations.load(source, env_id)
    model = algorithm("MlpPolicy", env_id, demos, seed=seed).learn(steps)
    figures = {"return": evaluate(model, env_id, 1 if env_id == CHAIN else 20, seed)}
    if algorithm is SILfIL:
        figures["rollout steps"] = int(model.replay_buffer.demos.info["n_steps"].sum())
    return figures


CASES: dict[str, Case] = {
    "BC, CartPole-v1": partial(bc, "CartPole-v1"),
    "BC, Pendulum-v1": partial(bc, "Pendulum-v1"),
    "DT, Chain n=99": transformer_on_chain,
    "POfD, MountainCar-v0": pofd_on_mountain_car,
}
for n_useless, budget in {0: 10_000, 9: 10_000, 49: 30_000, 99: 60_000}.items():
    CASES[f"SILfIL, Chain n={n_useless}"] = partial(without_rewards, SILfIL, CHAIN, n_useless, budget)
for n_useless in (0, 9):
    CASES[f"BCSIL, Chain n={n_useless}"] = partial(without_rewards, BCSIL, CHAIN, n_useless, 10_000)
if UNREWARDED in os.environ:
    CASES["SILfIL, MountainCar-v0"] = partial(without_rewards, SILfIL, MOUNTAIN_CAR, os.environ[UNREWARDED], 100_000)

if __name__ == "__main__":
    main("imitation_methods", CASES)
