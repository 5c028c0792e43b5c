"""The behavioural cloning that SILfIL and BCSIL start with."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.utils import ConstantSchedule, update_learning_rate

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.common.demo_steps import DemoSteps
from sb3_silfd.common.imitation_adapter import BC_ENT_COEF, Cloner
from sb3_silfd.replay.demos import FittedDemos

BC_STEPS = 2000
BATCH_SIZE = 256
#: The learning rate falls through these. A rare behaviour is found at the high rates, and fitted closely at the low ones.
LEARNING_RATES = np.linspace(3e-3, 0, 10, endpoint=False)
#: A network smooths rare choices away. This entropy bonus gives them back their share, and adds next to none to the others.
DISCRETE_ENT_COEF = 0.1


def new_policy(model: Any, policy_kwargs: dict[str, Any]) -> Any:
    """An untrained policy of the same class as that of the on-policy ``model``, with an Adam of its own."""
    kwargs = {**policy_kwargs, "optimizer_class": th.optim.Adam, "optimizer_kwargs": None}
    if model.use_sde:
        kwargs["use_sde"] = True
    schedule = ConstantSchedule(LEARNING_RATES[0])
    return type(model.policy)(model.observation_space, model.action_space, schedule, **kwargs).to(model.device)


def clone(policy: Any, demos: FittedDemos, view: EnvView, gradient_steps: int) -> None:
    """Train ``policy`` in place to take the demonstrated actions."""
    ent_coef = BC_ENT_COEF if isinstance(policy.action_space, spaces.Box) else DISCRETE_ENT_COEF
    cloner = Cloner(policy, DemoSteps(demos), view, BATCH_SIZE, ent_coef)
    for learning_rate, steps in zip(LEARNING_RATES, np.array_split(range(gradient_steps), len(LEARNING_RATES)), strict=True):
        if len(steps):
            update_learning_rate(policy.optimizer, float(learning_rate))
            cloner.train(len(steps))
