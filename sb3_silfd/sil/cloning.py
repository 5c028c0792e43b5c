"""The policy that SILfIL clones into."""

from typing import Any

import torch as th
from stable_baselines3.common.utils import ConstantSchedule


def new_policy(model: Any, policy_kwargs: dict[str, Any]) -> Any:
    """An untrained policy of the same class as that of the on-policy ``model``, with an Adam of its own."""
    kwargs = {**policy_kwargs, "optimizer_class": th.optim.Adam, "optimizer_kwargs": None}
    if model.use_sde:
        kwargs["use_sde"] = True
    schedule = ConstantSchedule(0.0)
    return type(model.policy)(model.observation_space, model.action_space, schedule, **kwargs).to(model.device)
