"""Rolling an imitator out, to find what its behaviour is worth."""

import os
from collections.abc import Callable, Iterator
from copy import deepcopy
from inspect import signature
from typing import Any

import numpy as np
from gymnasium import spaces
from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from sb3_silfd.acting.collector import EpisodeCollector
from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.acting.reward_feed import Feedback, attach_feedback
from sb3_silfd.common.algorithm import load_model
from sb3_silfd.utils.observations import Observations, map_observations, take_rows


def has_standout(returns: np.ndarray) -> bool:
    """
    Whether the best return beats the others by enough to learn from.

    It must exceed the upper quartile by half the interquartile range, and by 1% of the largest return in size.
    So a few failures among equal episodes do not make a success of the rest, and neither does rounding.
    """
    lower, upper = np.quantile(returns, [0.25, 0.75])
    return bool(returns.max() - upper > max((upper - lower) / 2, 0.01 * np.abs(returns).max()))


def as_imitator(il_policy: Any, model: BaseAlgorithm) -> Any:
    """What the user passed as ``il_policy``, as ``roll_out`` takes it, and checked against the spaces of ``model``."""
    if isinstance(il_policy, str | os.PathLike):
        il_policy = load_model(os.fspath(il_policy), model.device)
    if not hasattr(il_policy, "predict"):
        il_policy = getattr(il_policy, "policy", il_policy)
    if not callable(getattr(il_policy, "predict", il_policy)):
        raise TypeError(f"il_policy must have a `predict` method or be a function, got {type(il_policy).__name__}")
    for name in ("observation_space", "action_space"):
        expected = getattr(model, name)
        if _layout(actual := getattr(il_policy, name, expected)) != _layout(expected):
            raise ValueError(f"il_policy, {name}: expected {expected}, got {actual}")
    return il_policy


def _layout(space: Any) -> Any:
    """What must agree between two policies' spaces. Bounds may differ, as ``VecNormalize`` changes some."""
    if isinstance(space, spaces.Dict):
        return {key: _layout(part) for key, part in space.items()}
    return type(space), space.shape, np.ravel(getattr(space, "nvec", getattr(space, "n", ()))).tolist()


def frozen_normalizer(env: VecEnv | None) -> Callable[[Observations], Observations]:
    """Normalise observations in stored form as ``env`` does now, however its statistics move later."""
    if env is None:
        return lambda obs: obs
    layers = [env]
    while isinstance(layers[-1], VecEnvWrapper):
        layers.append(layers[-1].venv)
    # The memo keeps the envs from being copied along with the statistics.
    return deepcopy(EnvView(env), {id(layer): layer for layer in layers}).normalize_obs


def roll_out(
    env: VecEnv, imitator: Any, normalize: Callable[[Observations], Observations], max_length: int
) -> Iterator[dict[str, Any]]:
    """
    Reset ``env`` and step it for ever, sampling the imitator's actions.

    :param imitator: Has SB3's ``predict``, or is a function from one observation to one action
    :param normalize: From observations in stored form to what the imitator is shown
    :param max_length: The longest episode that is to be kept whole
    :return: For each step, what a callback would find in its ``locals``, and the ``episodes`` that ended, in stored form
    """
    view = EnvView(env)
    obs: Any = env.reset()
    stored = view.reset(obs)
    feedback = Feedback(np.zeros(env.num_envs), np.ones(env.num_envs, bool))
    collector = EpisodeCollector(EnvView(env), obs, feedback.episode_starts, max_length)
    has_masks, state = is_masking_supported(env), None
    takes_masks = has_masks and "action_masks" in signature(getattr(imitator, "predict", imitator)).parameters
    while True:
        masks = get_action_masks(env) if has_masks else None
        shown = map_observations(np.nan_to_num, normalize(stored))
        if hasattr(imitator, "predict"):
            if getattr(imitator, "use_sde", False):
                getattr(imitator, "policy", imitator).reset_noise(env.num_envs)
            actions, state = imitator.predict(
                attach_feedback(shown, feedback),
                state=state,
                episode_start=feedback.episode_starts,
                deterministic=False,
                **({"action_masks": masks} if takes_masks else {}),
            )
        else:
            actions = [imitator(take_rows(shown, index)) for index in range(env.num_envs)]
        actions = np.asarray(actions, env.action_space.dtype).reshape(env.num_envs, *env.action_space.shape or ())
        obs, rewards, dones, infos = env.step(actions)
        stored, raw_rewards, _ = view.step(obs, rewards, dones, infos)
        feedback = Feedback(raw_rewards, dones)
        episodes = [episode for episode, _ in collector.step(actions, obs, rewards, dones, infos, masks)]
        yield {
            "actions": actions,
            "clipped_actions": actions,
            "new_obs": obs,
            "rewards": rewards,
            "dones": dones,
            "infos": infos,
            "episodes": episodes,
        }
