"""Learning from imperfect demonstrations with Stable-Baselines3. Importing it registers the ``SILfD/...`` tasks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sb3_silfd import envs

if TYPE_CHECKING:
    from sb3_silfd.bc.bc import BC
    from sb3_silfd.common.reward_feed import VecRewardFeed
    from sb3_silfd.data.demonstrations import Demonstrations
    from sb3_silfd.ddpgfd.ddpgfd import DDPGfD
    from sb3_silfd.dqfd.dqfd import DQfD
    from sb3_silfd.dt.decision_transformer import DecisionTransformer
    from sb3_silfd.pofd.pofd import POfD
    from sb3_silfd.sil.bcsil import BCSIL
    from sb3_silfd.sil.callback import SILCallback
    from sb3_silfd.sil.sil import SIL
    from sb3_silfd.sil.silfd import SILfD
    from sb3_silfd.sil.silfil import SILfIL

__version__ = "0.1.0"

__all__ = [
    "BC",
    "BCSIL",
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
]

# Imported on first use: torch and Numba take seconds, which `sb3-silfd --help` and env workers need not pay.
_MODULES = {
    "BC": "bc.bc",
    "BCSIL": "sil.bcsil",
    "DDPGfD": "ddpgfd.ddpgfd",
    "DQfD": "dqfd.dqfd",
    "DecisionTransformer": "dt.decision_transformer",
    "Demonstrations": "data.demonstrations",
    "POfD": "pofd.pofd",
    "SIL": "sil.sil",
    "SILCallback": "sil.callback",
    "SILfD": "sil.silfd",
    "SILfIL": "sil.silfil",
    "VecRewardFeed": "common.reward_feed",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
