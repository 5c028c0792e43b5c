"""The speed of BC, the Decision Transformer, SILfIL, BCSIL and POfD on Pendulum. Building the model counts for all."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger

from benchmarks.speed_timing import Figure, Stopwatch
from demos.scripted import scripted_demos
from sb3_silfd import BC, BCSIL, DecisionTransformer, Demonstrations, POfD, SILfIL

ENV = "Pendulum-v1"


def repeated_demos(env_id: str, n_episodes: int) -> Demonstrations:
    """Ten scripted episodes, repeated."""
    demos = scripted_demos(env_id, 10, noise=0.1)
    return demos[np.arange(n_episodes) % len(demos)]


def _rates(watch: Stopwatch, steps: int, runs: dict[str, Callable[[int, int], Any]]) -> dict[str, list[float]]:
    """Steps per second of functions that take a number of steps and a seed. A first short call does their imports."""

    def rate(run: Callable[[int, int], Any], seed: int) -> float:
        return steps / watch.seconds(lambda: run(steps, seed))

    steps = int(steps * watch.scale)
    for run in runs.values():
        run(2, 0)
    return watch.in_turn({name: partial(rate, run) for name, run in runs.items()})


def _imitation_bc(demos: Demonstrations, width: int, steps: int, seed: int) -> PPO:
    """A stock PPO whose policy the ``imitation`` library has cloned, as its documentation shows."""
    from imitation.algorithms import bc
    from imitation.data.rollout import flatten_trajectories
    from imitation.data.types import Trajectory

    model = PPO("MlpPolicy", ENV, policy_kwargs={"net_arch": [width, width]}, seed=seed, device="cpu")
    bc.BC(
        observation_space=model.observation_space,
        action_space=model.action_space,
        rng=np.random.default_rng(seed),
        policy=model.policy,
        demonstrations=flatten_trajectories([Trajectory(e.observations, e.actions, None, e.terminated) for e in demos]),
        batch_size=256,
        device="cpu",
        custom_logger=Logger(None, []),
    ).train(n_batches=steps, progress_bar=False)
    return model


def _train(algorithm: Any, demos: Demonstrations, steps: int, seed: int, **kwargs: Any) -> None:
    algorithm("MlpPolicy", ENV, demos, seed=seed, device="cpu", **kwargs).learn(steps)


def cloning(watch: Stopwatch, width: int, n_demos: int, steps: int) -> list[Figure]:
    """``BC`` against the library that it wraps."""
    demos = repeated_demos(ENV, n_demos)
    ours = partial(_train, BC, demos, policy_kwargs={"net_arch": [width, width]})
    rates = _rates(watch, steps, {"ours": ours, "peer": partial(_imitation_bc, demos, width)})
    return [Figure.ratio("gradient steps/s", rates["ours"], "`imitation` BC", rates["peer"])]


def _transformers_dt(width: int, n_layers: int, steps: int, seed: int) -> None:
    """Hugging Face's model, with our size, batch and optimizer settings. It is spared the drawing of batches."""
    from transformers import DecisionTransformerConfig, DecisionTransformerModel

    th.manual_seed(seed)
    size = {"state_dim": 3, "act_dim": 1, "hidden_size": width, "n_layer": n_layers, "max_ep_len": 1000}
    model = DecisionTransformerModel(DecisionTransformerConfig(**size, bos_token_id=None, eos_token_id=None)).train()
    optimizer = th.optim.AdamW(model.parameters(), lr=1e-3)
    states, actions, returns = th.randn(64, 10, 3), th.randn(64, 10, 1), th.randn(64, 10, 1)
    timesteps = th.arange(10).repeat(64, 1)
    for _ in range(steps):
        predicted = model(states=states, actions=actions, returns_to_go=returns, timesteps=timesteps).action_preds
        optimizer.zero_grad()
        (predicted - actions).square().mean().backward()
        th.nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        optimizer.step()


def decision_transformer(watch: Stopwatch, width: int, n_layers: int, n_demos: int, steps: int) -> list[Figure]:
    size = {"embed_dim": width, "n_layers": n_layers}
    ours = partial(_train, DecisionTransformer, repeated_demos(ENV, n_demos), policy_kwargs=size)
    rates = _rates(watch, steps, {"ours": ours, "peer": partial(_transformers_dt, width, n_layers)})
    return [Figure.ratio("gradient steps/s", rates["ours"], "`transformers`", rates["peer"])]


def online(watch: Stopwatch, width: int, n_demos: int, steps: int, bc_steps: int) -> list[Figure]:
    """SILfIL and BCSIL against cloning followed by PPO; and POfD against PPO alone, which any POfD has to run."""
    demos, network = repeated_demos(ENV, n_demos), {"net_arch": [width, width]}
    peers = {"SILfIL": "`imitation` BC, then SB3 PPO", "BCSIL": "`imitation` BC, then SB3 PPO", "POfD": "SB3 PPO"}
    runs: dict[str, Callable[[int, int], Any]] = {
        "SILfIL": partial(_train, SILfIL, demos, policy_kwargs=network, bc_steps=bc_steps),
        "BCSIL": partial(_train, BCSIL, demos, policy_kwargs=network, bc_steps=bc_steps),
        "POfD": partial(_train, POfD, demos, policy_kwargs=network),
        peers["BCSIL"]: lambda steps, seed: _imitation_bc(demos, width, bc_steps, seed).learn(steps),
        peers["POfD"]: lambda steps, seed: PPO("MlpPolicy", ENV, policy_kwargs=network, seed=seed, device="cpu").learn(steps),
    }
    rates = _rates(watch, steps, runs)
    return [Figure.ratio(f"{name}, steps/s", rates[name], peer, rates[peer]) for name, peer in peers.items()]
