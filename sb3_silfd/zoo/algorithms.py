"""The algorithms' names on the command line."""

from importlib import import_module
from typing import Any

#: Name: (module, class)
ALGORITHMS = {
    "silfd": ("sb3_silfd", "SILfD"),
    "silfil": ("sb3_silfd", "SILfIL"),
    "sil": ("sb3_silfd", "SIL"),
    "bcsil": ("sb3_silfd", "BCSIL"),
    "bc": ("sb3_silfd", "BC"),
    "bc_ppo": ("sb3_silfd.zoo.bc_ppo", "BCThenPPO"),
    "pofd": ("sb3_silfd", "POfD"),
    "dqfd": ("sb3_silfd", "DQfD"),
    "ddpgfd": ("sb3_silfd", "DDPGfD"),
    "dt": ("sb3_silfd", "DecisionTransformer"),
}
#: Those that take a ``base``
WITH_BASE = ("silfd", "silfil", "sil", "bcsil", "pofd")
#: Those whose timesteps are gradient steps
OFFLINE = ("bc", "dt")


def takes_demos(algo: str) -> bool:
    """Whether an algorithm, ours or the zoo's, learns from demonstrations."""
    return algo in ALGORITHMS and algo != "sil"


def register(algo: str) -> Any:
    """Return the class of an algorithm, ours or the zoo's. Ours is added to the zoo's table, for its scripts to find."""
    from rl_zoo3 import ALGOS

    if algo in ALGORITHMS:
        module, name = ALGORITHMS[algo]
        ALGOS[algo] = getattr(import_module(module), name)
    return ALGOS[algo]
