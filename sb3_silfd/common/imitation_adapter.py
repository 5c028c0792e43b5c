"""The only module that imports ``imitation``. It uses the library's BC trainer and its reward networks."""

import warnings
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.common.demo_steps import DemoSteps
from sb3_silfd.common.fast import fused_updates
from sb3_silfd.common.likelihood import evaluate_executed_actions

#: The weight of the entropy bonus that ``imitation`` uses by default
BC_ENT_COEF = 1e-3


def require_imitation(submodule: str = "algorithms.bc") -> ModuleType:
    """Import a part of ``imitation``, or say how to install it."""
    try:
        return import_module(f"imitation.{submodule}")
    except ModuleNotFoundError as error:
        raise ImportError(
            "BC, BCSIL, SILfIL and POfD need the imitation library. Install it: pip install --no-deps imitation==1.0.1 "
            '(which keeps your gymnasium), or pip install "sb3_silfd[imitation]" (which downgrades gymnasium to 0.29).'
        ) from error


class _Student(nn.Module):
    """
    A policy and its batches, in the form that ``imitation``'s trainer takes them.

    The trainer passes on observations and actions only, so each batch's masks wait here for it to be evaluated.
    """

    def __init__(self, policy: Any, steps: DemoSteps, view: EnvView, batch_size: int):
        super().__init__()
        self.policy, self.steps, self.view, self.batch_size = policy, steps, view, batch_size
        self.observation_space, self.action_space, self.device = policy.observation_space, policy.action_space, policy.device
        self.action_masks: th.Tensor | None = None
        self.queue = np.zeros(0, int)

    def _next_rows(self) -> np.ndarray:
        """Batches run on from one shuffled pass into the next, so the demonstrations may be fewer than a batch."""
        while len(self.queue) < self.batch_size:
            self.queue = np.concatenate([self.queue, np.random.permutation(len(self.steps))])
        rows, self.queue = self.queue[: self.batch_size], self.queue[self.batch_size :]
        return rows

    def __iter__(self) -> Iterator[dict[str, Any]]:
        dict_obs = require_imitation("data.types").DictObs
        while True:
            obs, actions, masks = self.steps.get(self._next_rows(), self.view, self.device)
            self.action_masks = masks if isinstance(self.policy, MaskableActorCriticPolicy) else None
            yield {
                "obs": dict_obs({k: v.cpu().numpy() for k, v in obs.items()}) if isinstance(obs, dict) else obs,
                "acts": actions,
            }

    def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
        return self.policy.parameters(recurse)

    def evaluate_actions(self, obs: PyTorchObs, actions: th.Tensor) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        return evaluate_executed_actions(self.policy, obs, actions, self.action_masks)


class Cloner:
    """
    Trains an actor-critic policy in place, with its own optimizer, by ``imitation``'s behavioural cloning.

    :param policy: A policy of SB3, or a maskable one, which then learns under the demonstrations' masks
    :param steps: What to clone
    :param view: The view of the policy's env
    :param batch_size: Steps in a minibatch
    :param ent_coef: Weight of the entropy bonus
    :param l2_coef: Weight of half the squared norm of the parameters
    """

    def __init__(
        self,
        policy: Any,
        steps: DemoSteps,
        view: EnvView,
        batch_size: int,
        ent_coef: float = BC_ENT_COEF,
        l2_coef: float = 0.0,
    ):
        self.policy = policy
        student = _Student(policy, steps, view, batch_size)
        self._trainer = require_imitation().BC(
            observation_space=policy.observation_space,
            action_space=policy.action_space,
            rng=np.random.default_rng(0),  # used only for rollouts, which are not asked for
            policy=student,
            demonstrations=student,
            batch_size=batch_size,
            optimizer_cls=lambda _: policy.optimizer,
            ent_weight=ent_coef,
            l2_weight=l2_coef,
            device=policy.device,
            # Left to itself, the library makes a temporary folder and prints tables
            custom_logger=(logger := _LastValues()),
        )
        self._logger = logger

    def train(self, gradient_steps: int) -> dict[str, float]:
        """Take gradient steps, and return the losses of the first."""
        self.policy.set_training_mode(True)
        with warnings.catch_warnings(), fused_updates(self.policy):
            # The library logs its losses without detaching them, and unwraps Dict observations twice
            warnings.filterwarnings("ignore", "trying to unwrap object of type <class 'dict'>")
            warnings.filterwarnings("ignore", "Converting a tensor with requires_grad=True to a scalar")
            self._trainer.train(n_batches=gradient_steps, log_interval=gradient_steps, progress_bar=False)
        self.policy.set_training_mode(False)
        return {name: self._logger.name_to_value[f"bc/{name}"] for name in ("loss", "neglogp", "entropy", "prob_true_act")}


class _LastValues(Logger):
    """Writes nothing, and keeps the last value of each key."""

    def __init__(self) -> None:
        super().__init__(folder=None, output_formats=[])

    def dump(self, step: int = 0) -> None:
        pass


def make_reward_net(n_features: int, action_space: spaces.Space, net_arch: tuple[int, ...]) -> nn.Module:
    """
    ``imitation``'s ``BasicRewardNet``, with its inputs under running normalisation.

    Call it as ``net(features, preprocessed_actions, None, None)`` for one number per row.
    """
    return require_imitation("rewards.reward_nets").BasicRewardNet(
        spaces.Box(-np.inf, np.inf, (n_features,)),
        action_space,
        hid_sizes=net_arch,
        normalize_input_layer=require_imitation("util.networks").RunningNorm,
    )
