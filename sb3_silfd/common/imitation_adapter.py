"""The only module that imports ``imitation``. It uses the library's BC trainer and its reward networks."""

import warnings
from collections.abc import Callable, Iterator
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.utils import LinearSchedule, update_learning_rate
from torch import nn

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.common.fast import fused_updates
from sb3_silfd.common.likelihood import ActorCritic, evaluate_executed_actions
from sb3_silfd.common.units import Units
from sb3_silfd.replay.demos import DemoStore
from sb3_silfd.replay.samplers import DemoSampler

BC_STEPS = 2000
BC_BATCH_SIZE = 256
#: A rare behaviour is found at the high rates, and fitted closely at the low ones
BC_LEARNING_RATE = LinearSchedule(3e-3, 0.0, end_fraction=1.0)
#: The weight of the entropy bonus that ``imitation`` uses by default
BOX_ENT_COEF = 1e-3
#: A network smooths rare choices away. This entropy bonus gives them back their share, and adds next to none to the others.
DISCRETE_ENT_COEF = 0.1


def require_imitation(submodule: str = "algorithms.bc") -> ModuleType:
    """Import a part of ``imitation``, or say how to install it."""
    try:
        return import_module(f"imitation.{submodule}")
    except ModuleNotFoundError as error:
        raise ImportError(
            "This algorithm needs the imitation library. Install it: pip install --no-deps imitation==1.0.1"
        ) from error


def action_units(policy: ActorCritic, demos: DemoStore) -> Units:
    """The units in which ``policy`` is cloned: Box actions range from -1 to 1."""
    return Units().with_actions(policy, demos.take("action", demos.steps()))  # type: ignore[arg-type]


class _Student(nn.Module):
    """
    A policy and its batches, in the form that ``imitation``'s trainer takes them.

    The trainer passes on observations and actions only, so each batch's masks wait here for it to be evaluated.
    """

    def __init__(self, policy: ActorCritic, sampler: DemoSampler, view: EnvView, batch_size: int, has_l2: bool):
        super().__init__()
        self.has_l2 = has_l2
        self.policy, self.sampler, self.view, self.batch_size = policy, sampler, view, batch_size
        self.observation_space, self.action_space, self.device = policy.observation_space, policy.action_space, policy.device
        self.action_masks: th.Tensor | None = None
        self.units = action_units(policy, sampler.demos)
        if isinstance(self.action_space, spaces.Box) and self.units.radius is not None:
            self.action_space = spaces.Box(*self.units.actions(np.stack([self.action_space.low, self.action_space.high])))
        self.rng = np.random.default_rng(np.random.randint(2**31))  # so that the model's seed decides

    def __iter__(self) -> Iterator[dict[str, Any]]:
        dict_obs, demos = require_imitation("data.types").DictObs, self.sampler.demos
        while True:
            rows = self.sampler.sample(self.batch_size, self.rng)
            obs = self.view.normalize_obs(demos.obs(rows))
            if "mask" in demos.columns:
                self.action_masks = th.as_tensor(demos.take("mask", rows), device=self.device)
            yield {
                "obs": dict_obs(obs) if isinstance(obs, dict) else th.as_tensor(obs, device=self.device),
                "acts": th.as_tensor(self.units.actions(demos.take("action", rows)), device=self.device),
            }

    def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
        # The trainer reads them only for their norm, which it differentiates even at a weight of 0
        return self.policy.parameters(recurse) if self.has_l2 else iter([nn.Parameter(th.zeros(()), requires_grad=False)])

    def evaluate_actions(self, obs: PyTorchObs, actions: th.Tensor) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        return evaluate_executed_actions(self.policy, obs, actions, self.action_masks, space=self.action_space)


class Cloner:
    """
    Trains an actor-critic policy in place by ``imitation``'s behavioural cloning.

    :param policy: A policy of SB3, or a maskable one, which then learns under the demonstrations' masks
    :param optimizer: Over the policy's parameters
    :param sampler: What to clone
    :param view: The view of the policy's env
    :param batch_size: Steps in a minibatch
    :param ent_coef: Weight of the entropy bonus; by default one that suits the kind of action
    :param l2_coef: Weight of half the squared norm of the parameters
    """

    def __init__(
        self,
        policy: ActorCritic,
        optimizer: th.optim.Optimizer,
        sampler: DemoSampler,
        view: EnvView,
        batch_size: int = BC_BATCH_SIZE,
        ent_coef: float | None = None,
        l2_coef: float = 0.0,
    ):
        self.policy, self.optimizer = policy, optimizer
        if ent_coef is None:
            ent_coef = BOX_ENT_COEF if isinstance(policy.action_space, spaces.Box) else DISCRETE_ENT_COEF
        student = _Student(policy, sampler, view, batch_size, l2_coef > 0)
        self._trainer = require_imitation().BC(
            observation_space=policy.observation_space,
            action_space=student.action_space,
            rng=np.random.default_rng(0),  # used only for rollouts, which are not asked for
            policy=student,
            demonstrations=student,
            batch_size=batch_size,
            optimizer_cls=lambda _: optimizer,
            ent_weight=ent_coef,
            l2_weight=l2_coef,
            device=policy.device,
            # Left to itself, the library makes a temporary folder and prints tables
            custom_logger=(logger := _LastValues()),
        )
        self._logger, self._units = logger, student.units

    def train(self, gradient_steps: int, after_each: Callable[[], None] | None = None) -> dict[str, float]:
        """Take gradient steps, and return the losses of the first."""
        self.policy.set_training_mode(True)
        with warnings.catch_warnings(), self._units.applied(self.policy), fused_updates(self.policy, self.optimizer):
            # The library logs its losses without detaching them, and unwraps Dict observations twice
            warnings.filterwarnings("ignore", "trying to unwrap object of type <class 'dict'>")
            warnings.filterwarnings("ignore", "Converting a tensor with requires_grad=True to a scalar")
            self._trainer.train(
                n_batches=gradient_steps, log_interval=gradient_steps, progress_bar=False, on_batch_end=after_each
            )
        self.policy.set_training_mode(False)
        return {name: self._logger.name_to_value[f"bc/{name}"] for name in ("loss", "neglogp", "entropy", "prob_true_act")}


def clone(policy: ActorCritic, demos: DemoStore, view: EnvView, gradient_steps: int) -> None:
    """Train ``policy`` in place as ``BC`` does by default, and leave its own optimizer untouched."""
    optimizer = th.optim.Adam(policy.parameters(), BC_LEARNING_RATE(1.0), eps=1e-5)
    rates = (BC_LEARNING_RATE(1 - step / gradient_steps) for step in range(1, gradient_steps + 1))
    cloner = Cloner(policy, optimizer, DemoSampler(demos), view)
    cloner.train(gradient_steps, lambda: update_learning_rate(optimizer, next(rates)))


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
