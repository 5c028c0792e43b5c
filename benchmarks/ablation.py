"""
SILfD's defaults, with one addition to the published algorithm taken away at a time.

    python -m benchmarks.ablation [PATTERN]
"""

from functools import partial
from typing import Any

from stable_baselines3.common.env_util import make_vec_env

from benchmarks.harness import evaluate, main
from benchmarks.learning import CHAIN, mixed_demos, steps_to_solve_chain
from sb3_silfd import Demonstrations, SILfD
from sb3_silfd.envs import load_demos

CHEETAH = "SILfD/CheetahRunSparse-v0"
VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "plain likelihood": {"clipped_likelihood": False},
    "raw observations": {"standardize_obs": False},
    "raw values": {"scale_values": False},
    "no warm start": {"warm_start_steps": 0},
    "no fade": {"fade": False},
    "no SIL updates": {"update_ratio": 0},
}


def build(env_id: str, demos: Demonstrations, sil_kwargs: dict[str, Any], seed: int) -> SILfD:
    env = make_vec_env(env_id, 8)
    return SILfD("MlpPolicy", env, demos=demos, sil_kwargs=sil_kwargs, seed=seed, n_steps=256, batch_size=256)


def ablate(sil_kwargs: dict[str, Any], seed: int) -> dict[str, Any]:
    # The warm start solves Chain alone. Without it, Chain shows what the SIL updates can do.
    model = build(CHAIN, load_demos(CHAIN), {**sil_kwargs, "warm_start_steps": 0}, seed)
    figures: dict[str, Any] = {"cold Chain, steps": steps_to_solve_chain(model, 60_000)}
    for env_id, demos, steps, n_episodes in (
        ("MountainCar-v0", mixed_demos("MountainCar-v0", 10, 0.25, 10, seed), 50_000, 50),
        ("Pendulum-v1", mixed_demos("Pendulum-v1", 5, 0.5, 20, seed), 30_000, 50),
        (CHEETAH, load_demos(CHEETAH, 5, 20), 150_000, 10),
    ):
        figures[env_id] = evaluate(build(env_id, demos, sil_kwargs, seed).learn(steps), env_id, n_episodes, seed)
    return figures


if __name__ == "__main__":
    main("ablation", {name: partial(ablate, sil_kwargs) for name, sil_kwargs in VARIANTS.items()}, seeds=3)
