"""``PPO.train`` and ``A2C.train`` for a fused network: the same minibatches, steps and log, without autograd."""

import math

import numpy as np
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.utils import explained_variance

from sb3_silfd.common.fast.buffer import FastRolloutBuffer
from sb3_silfd.common.fast.policy import FastPolicy
from sb3_silfd.common.fast.products import kernel
from sb3_silfd.common.fast.trainer import policy_trainer


@kernel
def _normalized(advantages: np.ndarray) -> np.ndarray:
    size, total, squares = len(advantages), 0.0, 0.0
    if size == 1:
        return advantages
    for i in range(size):
        total += advantages[i]
    for i in range(size):
        squares += (advantages[i] - total / size) ** 2
    result = np.empty_like(advantages)
    for i in range(size):
        result[i] = (advantages[i] - total / size) / (math.sqrt(squares / (size - 1)) + 1e-8)
    return result


@kernel
def ppo_loss(
    values: np.ndarray,
    log_probs: np.ndarray,
    entropies: np.ndarray,
    old: np.ndarray,
    clip_range: float,
    clip_range_vf: float,
    ent_coef: float,
    vf_coef: float,
    normalize_advantage: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[float, float, float, float, float]]:
    """
    PPO's loss on a minibatch.

    :param old: The rollout's values, log-probabilities, advantages and returns, shape (4, B)
    :return: The gradients by the first three arguments; then the policy, value and entropy losses, the share of
        clipped ratios, and the approximate KL divergence
    """
    size, old_values, old_log_probs, advantages, returns = len(values), old[0], old[1], old[2], old[3]
    if normalize_advantage:
        advantages = _normalized(advantages)
    value_grad, log_prob_grad, entropy_grad = np.empty_like(values), np.empty_like(values), np.empty_like(values)
    policy_loss = value_loss = entropy_loss = n_clipped = kl = 0.0
    for i in range(size):
        log_ratio = np.float64(log_probs[i] - old_log_probs[i])
        ratio = math.exp(log_ratio)
        gain, clipped_gain = advantages[i] * ratio, advantages[i] * min(max(ratio, 1 - clip_range), 1 + clip_range)
        policy_loss -= clipped_gain if clipped_gain < gain else gain
        log_prob_grad[i] = 0.0 if clipped_gain < gain else -gain / size
        n_clipped += abs(ratio - 1) > clip_range
        kl += ratio - 1 - log_ratio

        change = values[i] - old_values[i]
        is_clipped = abs(change) > clip_range_vf
        error = (old_values[i] + math.copysign(clip_range_vf, change) if is_clipped else values[i]) - returns[i]
        value_loss += error * error
        value_grad[i] = 0.0 if is_clipped else 2 * vf_coef * error / size

        entropy_loss -= entropies[i]
        entropy_grad[i] = -ent_coef / size
    figures = policy_loss / size, value_loss / size, entropy_loss / size, n_clipped / size, kl / size
    return value_grad, log_prob_grad, entropy_grad, figures


def train_ppo(model: PPO) -> None:
    """``PPO.train``, or that of ``MaskablePPO`` or ``RecurrentPPO``."""
    policy, buffer, progress = model.policy, model.rollout_buffer, model._current_progress_remaining
    assert isinstance(policy, FastPolicy) and isinstance(buffer, FastRolloutBuffer) and policy.network is not None
    model._update_learning_rate(policy.optimizer)
    clip_range = model.clip_range(progress)  # type: ignore[operator]
    clip_range_vf = math.inf if model.clip_range_vf is None else model.clip_range_vf(progress)  # type: ignore[operator]
    settings = *map(float, (clip_range, clip_range_vf, model.ent_coef, model.vf_coef)), bool(model.normalize_advantage)

    network, (obs, actions, masks, old) = policy.network, buffer.steps()
    history, batch_size, stopped = [], model.batch_size or len(actions), False
    with policy_trainer(policy, max_grad_norm=model.max_grad_norm) as trainer:
        features, actions = network.features(obs), trainer.as_actions(actions)
        for epoch in range(model.n_epochs):
            kls = []
            for rows, sequences in buffer.minibatches(batch_size):
                inputs = features.take(rows, 0), actions.take(rows, 0), None if masks is None else masks[rows]
                batch = network.evaluate(*inputs, policy.mixed_precision, sequences=sequences)
                *grads, figures = ppo_loss(batch.values, batch.log_probs, batch.entropies, old.take(rows, 1), *settings)
                history.append(figures)
                kls.append(figures[-1])
                if stopped := model.target_kl is not None and kls[-1] > 1.5 * model.target_kl:
                    break
                trainer.descend(batch, *grads)
            model._n_updates += 1
            if stopped:
                if model.verbose >= 1:
                    print(f"Early stopping at step {epoch} due to reaching max kl: {kls[-1]:.2f}")
                break

    names = ("policy_gradient_loss", "value_loss", "entropy_loss", "clip_fraction")
    logged = dict(zip(names, np.mean(history, axis=0), strict=False), approx_kl=np.mean(kls), clip_range=clip_range)
    logged["loss"] = figures[0] + model.vf_coef * figures[1] + model.ent_coef * figures[2]
    if model.clip_range_vf is not None:
        logged["clip_range_vf"] = clip_range_vf
    _log(model, logged)


def train_a2c(model: A2C) -> None:
    """``A2C.train``"""
    assert isinstance(model.rollout_buffer, FastRolloutBuffer)
    model._update_learning_rate(model.policy.optimizer)
    obs, actions, _, (_, _, advantages, returns) = model.rollout_buffer.steps()
    np.random.permutation(len(actions))  # SB3 shuffles its one batch, and what is drawn afterwards depends on that
    if model.normalize_advantage:
        advantages = _normalized(advantages)
    with policy_trainer(model.policy, max_grad_norm=model.max_grad_norm) as trainer:
        batch = trainer.evaluate(obs, actions)
        trainer.step(batch, advantages, model.ent_coef, returns, model.vf_coef)
    model._n_updates += 1
    terms = np.array([-advantages * batch.log_probs, (returns - batch.values) ** 2, -batch.entropies])
    _log(model, dict(zip(("policy_loss", "value_loss", "entropy_loss"), terms.mean(axis=1).tolist(), strict=True)))


def _log(model: PPO | A2C, figures: dict[str, float]) -> None:
    buffer = model.rollout_buffer
    figures["explained_variance"] = explained_variance(buffer.values.ravel(), buffer.returns.ravel())
    if hasattr(model.policy, "log_std"):
        figures["std"] = model.policy.log_std.detach().exp().mean().item()
    for name, value in figures.items():
        model.logger.record(f"train/{name}", value)
    model.logger.record("train/n_updates", model._n_updates, exclude="tensorboard")
