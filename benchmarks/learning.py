"""
What SILfD learns with default settings, one env, no wrappers and deterministic evaluation.

    python -m benchmarks.learning [PATTERN]
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.wrappers import TransformReward
from stable_baselines3.common.base_class import BaseAlgorithm

from benchmarks.harness import Case, FastPPO, evaluate, main
from demos.scripted import scripted_demos
from sb3_silfd import SIL, Demonstrations, SILfD

CHAIN = "SILfD/Chain-v0"
ROLLOUT = 2048


def whole_rollouts(budget: int) -> int:
    """PPO finishes every rollout that it starts, so ask for no more than fit in the budget."""
    return budget // ROLLOUT * ROLLOUT


def steps_to_reach(model: BaseAlgorithm, score: Callable[[], float], target: float, budget: int) -> int | None:
    """Train, and evaluate every 2,048 steps. None if the target is not reached within the budget."""
    while model.num_timesteps + ROLLOUT <= budget:
        model.learn(ROLLOUT, reset_num_timesteps=False)
        if score() >= target:
            return model.num_timesteps
    return None


def steps_to_solve_chain(model: BaseAlgorithm, budget: int) -> int | None:
    """
    A policy near 50:50 may go right all the way by chance when it acts deterministically, and not for long.
    So Chain counts as solved only once 90 of the last 100 training episodes succeed as well.
    """

    def score() -> float:
        return evaluate(model, CHAIN, 1) if sum(model.ep_success_buffer or ()) >= 90 else 0

    return steps_to_reach(model, score, 100, budget)


def chain_task(n_useless: int, factor: float = 1.0) -> tuple[gym.Env, Demonstrations]:
    env = TransformReward(gym.make(CHAIN), lambda reward: factor * reward)
    optimal, useless = (Demonstrations.record(env, lambda _, action=action: action, 1) for action in (1, 0))
    return env, Demonstrations([*optimal, *[*useless] * n_useless])


def mixed_demos(env_id: str, n_good: int, noise: float, n_random: int, seed: int) -> Demonstrations:
    return scripted_demos(env_id, n_good, noise, seed) + scripted_demos(env_id, n_random, 1.0, seed + 1000)


def chain(base: str, n_useless: int, seed: int, factor: float = 1.0) -> dict[str, Any]:
    env, demos = chain_task(n_useless, factor)
    model = SILfD("MlpPolicy", env, demos=demos, base=base, seed=seed).learn(whole_rollouts(10_000))
    return {"return": evaluate(model, CHAIN, 1)}


def chain_paper(base: str, n_useless: int | None, seed: int) -> dict[str, Any]:
    env, demos = chain_task(n_useless or 0)
    settings: dict[str, Any] = {"base": base, "preset": "paper", "seed": seed}
    model = SIL("MlpPolicy", env, **settings) if n_useless is None else SILfD("MlpPolicy", env, demos=demos, **settings)
    steps = steps_to_solve_chain(model, 200_000)
    return {"return": evaluate(model, CHAIN, 1), "steps to solve": steps}


def mountain_car(seed: int) -> dict[str, Any]:
    env_id = "MountainCar-v0"
    demos = mixed_demos(env_id, 10, 0.25, 10, seed)
    model = SILfD("MlpPolicy", env_id, demos=demos, seed=seed).learn(whole_rollouts(150_000))
    return {"noisy demos": demos[:10].returns.mean(), "SILfD": evaluate(model, env_id, 50, seed)}


def diluted(env_id: str, seed: int) -> dict[str, Any]:
    demos = mixed_demos(env_id, 5, 0.5, 20, seed)
    figures = {"mediocre demos": demos[:5].returns.mean()}
    for name, algorithm in {"SILfD": partial(SILfD, demos=demos), "PPO": FastPPO}.items():
        figures[name] = evaluate(algorithm("MlpPolicy", env_id, seed=seed).learn(whole_rollouts(60_000)), env_id, 20, seed)
    return figures


def cart_pole(seed: int) -> dict[str, Any]:
    env_id = "CartPole-v1"
    figures = {}
    for name, algorithm in {
        "PPO": FastPPO,
        "SILfD, 20 random": partial(SILfD, demos=scripted_demos(env_id, 20, 1.0, seed)),
        "SILfD, 20 always-left": partial(SILfD, demos=Demonstrations.record(env_id, lambda _: 0, 20, seed)),
    }.items():
        model = algorithm("MlpPolicy", env_id, seed=seed)
        figures[name] = steps_to_reach(model, partial(evaluate, model, env_id, 10, seed), 475, 100_000)
    return figures


CASES: dict[str, Case] = {
    **{f"Chain, {base}, n={n}": partial(chain, base, n) for base in ("ppo", "a2c") for n in (0, 9, 49, 99)},
    **{f"Chain, ppo, n=99, rewards x{factor}": partial(chain, "ppo", 99, factor=factor) for factor in (100, 0.01)},
    "MountainCar": mountain_car,
    "Pendulum": partial(diluted, "Pendulum-v1"),
    "MountainCarContinuous": partial(diluted, "MountainCarContinuous-v0"),
    "CartPole, steps to 475": cart_pole,
    **{f"Paper, {base}, n={n}": partial(chain_paper, base, n) for base in ("ppo", "a2c") for n in (0, 9, 49, 99)},
    **{f"Paper, {base}, SIL without demos": partial(chain_paper, base, None) for base in ("ppo", "a2c")},
}

if __name__ == "__main__":
    main("learning", CASES)
