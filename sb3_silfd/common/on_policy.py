"""Making an algorithm into the on-policy algorithm that the user chose as its ``base``."""

import json
from collections.abc import Iterable
from functools import cache
from typing import Any, ClassVar, Self

from sb3_contrib import TRPO, MaskablePPO, RecurrentPPO
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import json_to_data

from sb3_silfd.common.algorithm import DemoAlgorithm, ModelPath
from sb3_silfd.common.fast import FastOnPolicy

BASES: dict[str, type] = {"ppo": PPO, "a2c": A2C, "trpo": TRPO, "maskable_ppo": MaskablePPO, "recurrent_ppo": RecurrentPPO}


def is_recurrent(policy: str | type[BasePolicy] | None) -> bool:
    """Whether a policy's name or class is that of one of sb3-contrib's LSTM policies."""
    policy_class = RecurrentPPO.policy_aliases.get(policy) if isinstance(policy, str) else policy
    return isinstance(policy_class, type) and issubclass(policy_class, RecurrentActorCriticPolicy)


def base_class(base: str | type) -> type:
    """The algorithm that the user means: a key of ``BASES`` in any letter case, one of its classes, or a subclass of one."""
    for name, algorithm in BASES.items():
        if isinstance(base, type) and issubclass(base, algorithm):
            return base
        if str(base).lower() in (name, algorithm.__name__.lower()):
            return algorithm
    raise ValueError(f"base must be one of {list(BASES)} or a subclass of one, not {base!r}")


def base_name(base: str | type) -> str:
    """The key in ``BASES`` of what the user passed, or of the algorithm that it extends."""
    return next(name for name, algorithm in BASES.items() if issubclass(base_class(base), algorithm))


@cache
def _with_base(variant: type, base: type) -> type:
    """The class that inherits from both ``variant``, such as SILfD, and the algorithm ``base``."""
    attributes = {"__module__": variant.__module__, "__doc__": variant.__doc__, "_variant": variant, "_base_class": base}
    return type(variant.__name__, (variant, base), {**attributes, "base": base_name(base)})


class OnBase(DemoAlgorithm, FastOnPolicy):
    """An algorithm whose constructor takes the keyword ``base``. Its models are instances of that algorithm too."""

    base: ClassVar[str] = "ppo"
    #: Whether it can train a recurrent policy
    takes_recurrent: ClassVar[bool] = False
    _variant: ClassVar[type]
    _base_class: ClassVar[type]

    def __new__(
        cls,
        policy: str | type[BasePolicy] | None = None,
        *args: Any,
        base: str | type | None = None,
        **kwargs: Any,
    ) -> Self:
        has_memory = is_recurrent(policy)
        chosen = base_class(base or getattr(cls, "_base_class", RecurrentPPO if has_memory else cls.base))
        if (has_memory or issubclass(chosen, RecurrentPPO)) and not cls.takes_recurrent:
            raise ValueError(f"{cls.algorithm_name()} cannot train a recurrent policy. SILfD, SILfIL and SIL can.")
        if policy is not None and has_memory != issubclass(chosen, RecurrentPPO):
            raise ValueError(
                f"base={base_name(chosen)!r} does not fit the policy {policy!r}: "
                f"'recurrent_ppo' and the policies {list(RecurrentPPO.policy_aliases)} go only with each other"
            )
        return object.__new__(_with_base(vars(cls).get("_variant", cls), chosen))

    def learn(self, total_timesteps: float, *args: Any, **kwargs: Any) -> Self:  # type: ignore[override]
        """The base algorithm's ``learn``, with the same arguments."""
        if len(args) < 3:
            kwargs.setdefault("tb_log_name", self.algorithm_name())
        return super().learn(int(total_timesteps), *args, **kwargs)

    def save(self, path: ModelPath, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        self._base = self.base if self._base_class in BASES.values() else self._base_class
        super().save(path, exclude, include)

    @classmethod
    def _class_for(cls, saved: dict[str, Any]) -> type[Self]:
        base = json_to_data(json.dumps({"base": saved["_base"]}))["base"]  # a name, or a pickled subclass
        return _with_base(vars(cls).get("_variant", cls), base_class(base))
