"""Behavioural cloning by maximum likelihood, with the critic fitted beside it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy

import numpy as np
import torch as th
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.utils import ConstantSchedule

from sb3_silfd.common.fast.policy import fast_policy_class
from sb3_silfd.common.units import has_action_noise
from sb3_silfd.sil.imitator import Imitator
from sb3_silfd.sil.lstm_start import cloning_groups

#: The learning rate falls from this to 0. Beyond 64 units it is lower, by the square root of the width.
LEARNING_RATE = 5e-3
#: The standard deviation under which Box actions are scored, in half their range, is learned from the first of these down
#: to the second. Below that, the fit would favour the actions that are easy to predict.
FIRST_STD, MIN_STD = 0.7, 0.1
#: The weight decay of a ReLU network is 1 up to this many demonstrated steps, and falls in proportion beyond.
#: Others get none: tanh needs large weights to be nonlinear.
FEW_STEPS = 5000
#: Of this many episodes or more, a tenth are held out, and this many of their steps are scored this often
MIN_EPISODES, MAX_HELD_OUT, N_CHECKS = 50, 1024, 10


def new_policy(model: OnPolicyAlgorithm, policy_kwargs: dict[str, object] | None = None) -> ActorCriticPolicy:
    """An untrained policy like that of ``model``."""
    kwargs = {
        **(model.policy_kwargs if policy_kwargs is None else policy_kwargs),
        **({"use_sde": True} if model.use_sde else {}),
    }
    policy_class = fast_policy_class(model.policy_class, model.device)
    policy = policy_class(model.observation_space, model.action_space, ConstantSchedule(0.0), **kwargs).to(model.device)
    vars(policy)["mixed_precision"] = getattr(model, "mixed_precision", False)
    policy.set_training_mode(False)
    return policy  # type: ignore[return-value]


def steps_for(n_rows: int, batch_size: int) -> int:
    """Gradient steps for cloning ``n_rows``. More data takes more steps, but fewer passes."""
    return int(2.5 * np.sqrt(n_rows * batch_size))


def width_factor(policy: ActorCriticPolicy) -> float:
    """The square root of how many times wider than 64 units the actor is, and at least 1."""
    return float(np.sqrt(max(policy.mlp_extractor.latent_dim_pi / 64, 1)))


def hold_out(chosen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Flags for a tenth of the ``chosen`` episodes, if there are enough of them."""
    numbers, held_out = np.flatnonzero(chosen), np.zeros_like(chosen)
    if len(numbers) >= MIN_EPISODES:
        held_out[rng.choice(numbers, len(numbers) // 10, replace=False)] = True
    return held_out


def clone(
    imitator: Imitator,
    draw: Callable[[int], np.ndarray],
    n_steps: int,
    *,
    n_rows: int,
    held_out: np.ndarray | None = None,
    lead: int = 0,
    ent_coef: float = 0.0,
    critic: bool = True,
    train_memory: bool = True,
) -> np.ndarray:
    """
    Train the imitator's policy to take the buffer's actions, and its critic to predict the demonstrations' returns.

    :param draw: Gives this many rows
    :param n_rows: How many it draws from
    :param held_out: Rows that it does not. The weights that fit them best are kept.
    :param lead: Take the action that was recorded this many steps later
    :param critic: Whether the demonstrations' rewards are to be believed
    :param train_memory: Whether the weights of any LSTMs change
    :return: How many rows were drawn from each demonstration, and last from the agent's episodes
    """
    policy, buffer = imitator.policy, imitator.buffer
    # The agent's rows, which come after the demonstrations', all get the last target.
    targets = np.append(buffer.demo_targets(imitator.critic) / imitator.units.value if critic else [], np.nan)
    counts, best, best_weights = np.zeros(len(buffer.demos.info) + 1, np.int64), -np.inf, None
    rate = LEARNING_RATE / width_factor(policy)
    decay = min(FEW_STEPS / n_rows, 1) if policy.activation_fn is th.nn.ReLU else 0
    optimizer = th.optim.AdamW(cloning_groups(policy, train_memory), rate, weight_decay=decay)

    def action_rows(rows: np.ndarray) -> np.ndarray | None:
        return _last_steps(buffer.follow(rows, lead + 1)) if lead else None

    with imitator.training(optimizer, has_action_noise(policy)) as trainer, _likelihood_noise(policy) as log_std:
        for step in range(n_steps):
            trainer.learning_rate = rate * (1 - step / n_steps)
            rows = imitator.batch(draw(min(imitator.batch_size, n_rows)))
            batch, returns = imitator.evaluate(trainer, rows, action_rows(rows)), targets.take(rows, mode="clip")
            trainer.step(batch, 1.0, ent_coef, np.where(np.isnan(returns), batch.values, returns))
            log_std.clamp_(min=np.log(MIN_STD))
            np.add.at(counts, buffer.demos.numbers(rows), 1)
            if held_out is not None and len(held_out) and (n_steps - 1 - step) % (n_steps // N_CHECKS + 1) == 0:
                rows = held_out[:: len(held_out) // MAX_HELD_OUT + 1]
                if (likelihood := imitator.evaluate(trainer, rows, action_rows(rows)).log_probs.mean()) > best:
                    best, best_weights = likelihood, deepcopy(policy.state_dict())
        if best_weights is not None:
            policy.load_state_dict(best_weights)
    return counts


def _last_steps(paths: np.ndarray) -> np.ndarray:
    """The last row of each path that another row follows."""
    return paths[np.arange(len(paths)), np.count_nonzero(paths[:, 1:] != paths[:, :-1], axis=1) - 1]


@contextmanager
def _likelihood_noise(policy: ActorCriticPolicy) -> Iterator[th.Tensor]:
    """Lend out the policy's ``log_std``, which is empty if it has none, and afterwards put its exploration noise back."""
    log_std = policy.log_std.detach() if has_action_noise(policy) else th.zeros(0)
    own = log_std.clone()
    try:
        yield log_std.fill_(np.log(FIRST_STD))
    finally:
        log_std.copy_(own)
