"""Settings of an on-policy learner that follow from the task."""

from typing import Any

import numpy as np
from gymnasium import spaces
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from torch import nn

#: Hidden layers have about this many units for each input and action, as a power of two between the next two
UNITS_PER_VALUE, MIN_WIDTH, MAX_WIDTH = 4, 64, 256
#: Without a CNN, a recurrent policy's LSTMs have this many units, and the layers after them at most this many
LSTM_SIZE, MAX_RECURRENT_WIDTH = 64, 128
#: Where replay is on, each of the agent's steps is replayed about this often
REPLAY_RATIO = 4.0

PPO_FAMILY = (PPO, MaskablePPO, RecurrentPPO)


def task_settings(model: OnPolicyAlgorithm) -> dict[str, Any]:
    """
    Keywords for the constructor of ``model``, whose policy is not built yet. Small tasks keep SB3's network and batches.

    ``policy_kwargs`` holds only what ``model.policy_kwargs`` lacks.
    """
    settings: dict[str, Any] = {"policy_kwargs": {}}
    width = _width(model)
    is_large = width > MIN_WIDTH and not _has_own_extractor(model)
    if is_large and "net_arch" not in model.policy_kwargs:
        network = {"net_arch": [width, width], "activation_fn": nn.ReLU}
        settings["policy_kwargs"] = {name: value for name, value in network.items() if name not in model.policy_kwargs}
    if is_large and isinstance(model, PPO_FAMILY):
        # With many actions, the noise of later steps would drown what one step's noise earned.
        settings |= {"batch_size": 256, "n_epochs": 5, "gae_lambda": 0.85}
    if isinstance(model, RecurrentPPO):
        # Its own rollouts and minibatches of 128 steps are too short to span a long memory.
        settings |= {"n_steps": max(model.n_steps, 2048 // model.n_envs), "batch_size": 256}
        if "lstm_hidden_size" not in model.policy_kwargs and not _has_own_extractor(model):
            settings["policy_kwargs"]["lstm_hidden_size"] = LSTM_SIZE
    if isinstance(model, A2C):
        # Five steps of one env give gradients noisy enough to undo a clone.
        settings["n_steps"] = max(model.n_steps, 64 // model.n_envs)
    return settings


def replay_ratio(model: OnPolicyAlgorithm) -> float:
    """Replay is on where one rollout shows too little: on large tasks, and with A2C. LSTMs and CNNs are too slow for it."""
    is_mlp = not (_has_own_extractor(model) or isinstance(model, RecurrentPPO))
    return REPLAY_RATIO if is_mlp and (_width(model) > MIN_WIDTH or isinstance(model, A2C)) else 0.0


def _width(model: OnPolicyAlgorithm) -> int:
    size = get_flattened_obs_dim(model.observation_space) + spaces.flatdim(model.action_space)
    widest = MAX_RECURRENT_WIDTH if isinstance(model, RecurrentPPO) else MAX_WIDTH
    return int(np.clip(2 ** int(np.log2(UNITS_PER_VALUE * size)), MIN_WIDTH, widest))


def _has_own_extractor(model: OnPolicyAlgorithm) -> bool:
    """Whether a CNN or the user's extractor is to do the work."""
    space, chosen = model.observation_space, model.policy_kwargs.get("features_extractor_class")
    has_images = isinstance(space, spaces.Dict) and any(len(part.shape or ()) == 3 for part in space.values())
    return has_images or "Cnn" in model.policy_class.__name__ or not (chosen is None or hasattr(chosen, "features"))
