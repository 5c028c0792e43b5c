"""Learning from imperfect demonstrations with Stable-Baselines3. Importing it registers the ``SILfD/...`` tasks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sb3_silfd import envs
from sb3_silfd.utils.algorithms import ALGORITHM_MODULES

if TYPE_CHECKING:
    from sb3_silfd.acting.reward_feed import VecRewardFeed
    from sb3_silfd.bc import BC
    from sb3_silfd.common.evaluation import evaluate
    from sb3_silfd.ddpgfd import DDPGfD
    from sb3_silfd.demonstrations import Demonstrations
    from sb3_silfd.dqfd import DQfD
    from sb3_silfd.dt import DecisionTransformer
    from sb3_silfd.pofd import POfD
    from sb3_silfd.rlpd import RLPD
    from sb3_silfd.sil import BCSIL, SIL, SILCallback, SILfD, SILfIL

__version__ = "0.1.0"

__all__ = [
    "BC",
    "BCSIL",
    "RLPD",
    "SIL",
    "DDPGfD",
    "DQfD",
    "DecisionTransformer",
    "Demonstrations",
    "POfD",
    "SILCallback",
    "SILfD",
    "SILfIL",
    "VecRewardFeed",
    "envs",
    "evaluate",
]

# Imported on first use: torch and Numba take seconds, which `sb3-silfd --help` and env workers need not pay.
_MODULES = {
    **ALGORITHM_MODULES,
    "Demonstrations": "sb3_silfd.demonstrations",
    "SILCallback": "sb3_silfd.sil",
    "evaluate": "sb3_silfd.common.evaluation",
    "VecRewardFeed": "sb3_silfd.acting.reward_feed",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
