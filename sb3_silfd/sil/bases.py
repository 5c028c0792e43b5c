"""Making a SIL class into the on-policy algorithm that the user chose."""

from functools import cache
from typing import Any

from sb3_contrib import TRPO, MaskablePPO
from stable_baselines3 import A2C, PPO

from sb3_silfd.sil.callback import RECURRENT_ERROR

BASES: dict[str, type] = {"ppo": PPO, "a2c": A2C, "trpo": TRPO, "maskable_ppo": MaskablePPO}


def base_name(base: Any) -> str:
    """The key in ``BASES`` for what the user passed: a key in any letter case, or the class itself."""
    for name, algorithm in BASES.items():
        if base is algorithm or str(base).lower() in (name, algorithm.__name__.lower()):
            return name
    if "recurrent" in str(base).lower() or "lstm" in str(base).lower():
        raise ValueError(RECURRENT_ERROR)
    raise ValueError(f"base must be one of {list(BASES)}, not {base!r}")


@cache
def with_base(variant: type, base: str) -> type:
    """The class that inherits from both ``variant``, such as SILfD, and the algorithm ``base``."""
    attributes = {"__module__": variant.__module__, "__doc__": variant.__doc__, "_variant": variant, "base": base}
    return type(variant.__name__, (variant, BASES[base]), attributes)
