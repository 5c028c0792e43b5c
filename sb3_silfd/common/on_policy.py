"""Making an algorithm into the on-policy algorithm that the user chose as its ``base``."""

from collections.abc import Iterable
from functools import cache
from typing import Any, ClassVar, TypeVar

from sb3_contrib import TRPO, MaskablePPO
from stable_baselines3 import A2C, PPO

from sb3_silfd.common.algorithm import DemoAlgorithm, ModelPath
from sb3_silfd.common.fast import FastOnPolicy

SelfOnBase = TypeVar("SelfOnBase", bound="OnBase")

BASES: dict[str, type] = {"ppo": PPO, "a2c": A2C, "trpo": TRPO, "maskable_ppo": MaskablePPO}
RECURRENT_ERROR = "Steps are imitated singly and in random order, which a recurrent policy cannot do. Stack frames instead."


def base_name(base: Any) -> str:
    """The key in ``BASES`` for what the user passed: a key in any letter case, or the class itself."""
    for name, algorithm in BASES.items():
        if base is algorithm or str(base).lower() in (name, algorithm.__name__.lower()):
            return name
    if "recurrent" in str(base).lower() or "lstm" in str(base).lower():
        raise ValueError(RECURRENT_ERROR)
    raise ValueError(f"base must be one of {list(BASES)}, not {base!r}")


@cache
def _with_base(variant: type, base: str) -> type:
    """The class that inherits from both ``variant``, such as SILfD, and the algorithm ``base``."""
    attributes = {"__module__": variant.__module__, "__doc__": variant.__doc__, "_variant": variant, "base": base}
    return type(variant.__name__, (variant, BASES[base]), attributes)


class OnBase(DemoAlgorithm, FastOnPolicy):
    """An algorithm whose constructor takes the keyword ``base``. Its models are instances of that algorithm too."""

    base: ClassVar[str] = "ppo"
    _variant: ClassVar[type]

    def __new__(cls: type[SelfOnBase], *args: Any, base: Any = None, **kwargs: Any) -> SelfOnBase:
        return object.__new__(_with_base(vars(cls).get("_variant", cls), base_name(base or cls.base)))

    def learn(self: SelfOnBase, total_timesteps: float, *args: Any, **kwargs: Any) -> SelfOnBase:  # type: ignore[override]
        """The base algorithm's ``learn``, with the same arguments."""
        if len(args) < 3:
            kwargs.setdefault("tb_log_name", self.algorithm_name())
        return super().learn(int(total_timesteps), *args, **kwargs)

    def save(self, path: ModelPath, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        self._base = self.base
        super().save(path, exclude, include)

    @classmethod
    def _class_for(cls: type[SelfOnBase], saved: dict[str, Any]) -> type[SelfOnBase]:
        return _with_base(vars(cls).get("_variant", cls), saved["_base"])
