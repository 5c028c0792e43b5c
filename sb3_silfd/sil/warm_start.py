"""Cloning demonstrations for as long as that generalises."""

from copy import deepcopy

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_silfd.sil.imitator import Imitator

LEARNING_RATE = 3e-3
VF_COEF = 0.5
#: Cloning may narrow a Gaussian policy by this much in ``log_std``. Any more leaves too little noise to improve by.
MAX_NARROWING = 1.0
#: One step in five is held out, up to this many
MAX_HELD_OUT = 1024
CHECK_EVERY = 50
#: Cloning stops after this many checks in a row that gain less than ``MIN_GAIN`` in held-out log-likelihood
PATIENCE = 4
MIN_GAIN = 2e-3
#: One such check is enough once discrete actions have this mean log-likelihood in training: nothing is left to learn
BY_HEART = -0.01


def is_beyond_chance(gains: np.ndarray) -> bool:
    """Whether the mean gain is two standard errors above 0. A few uneven gains can fail that, and pass if all are positive."""
    return bool(gains.mean() > 2 * gains.std(ddof=1) / np.sqrt(len(gains)) or gains.min() > 0)


def warm_start(imitator: Imitator, steps: np.ndarray, clone: th.nn.Module | None = None) -> np.ndarray:
    """
    Clone the actions in the buffer's rows ``steps``, and fit the critic to their returns.

    Held-out steps decide when to stop, and whether to keep the result at all. Lucky episodes of a random player have
    nothing to teach, and learning them by heart would only spoil exploration.

    :param clone: The policy that played these steps, if it is built alike. Cloning then starts from its actor.
    :return: The rows that the kept weights were trained on; none if the policy is as it was
    """
    policy, config, rng = imitator.policy, imitator.config, imitator.rng
    held_out, steps = np.split(rng.permutation(steps), [min(len(steps) // 5, MAX_HELD_OUT)])
    if len(held_out) < 2:
        return steps[:0]

    def held_out_log_probs() -> np.ndarray:
        with th.no_grad():
            return imitator.evaluate(held_out)[0].cpu().numpy()

    log_std = getattr(policy, "log_std", None)
    floor = None if log_std is None else log_std.detach() - MAX_NARROWING
    drawn: list[np.ndarray] = []
    n_kept = 0
    optimizer = th.optim.Adam(policy.parameters(), lr=LEARNING_RATE)
    with imitator.training(optimizer):
        first_weights = best_weights = deepcopy(policy.state_dict())
        first = best = held_out_log_probs()
        if clone is not None:
            own = ("log_std", "value_net.")
            policy.load_state_dict({k: v for k, v in clone.state_dict().items() if not k.startswith(own)}, strict=False)
        while len(drawn) < min(config.warm_start_steps, n_kept + PATIENCE * CHECK_EVERY):
            drawn.append(rng.choice(steps, min(imitator.batch_size, len(steps))))
            log_probs, _, advantages = imitator.evaluate(drawn[-1])
            imitator.step(optimizer, VF_COEF * advantages.square().mean() - log_probs.mean())
            if log_std is not None:
                log_std.detach().clamp_(min=floor)
            if len(drawn) % CHECK_EVERY == 0 or len(drawn) == config.warm_start_steps:
                latest = held_out_log_probs()
                if latest.mean() > best.mean() + MIN_GAIN:
                    best, best_weights, n_kept = latest, deepcopy(policy.state_dict()), len(drawn)
                elif log_probs.mean() > BY_HEART and not isinstance(policy.action_space, spaces.Box):
                    break
        beyond_chance = is_beyond_chance(best - first)
        policy.load_state_dict(best_weights if beyond_chance else first_weights)
    return np.concatenate(drawn[:n_kept]) if beyond_chance else steps[:0]
