"""What the command knows of each algorithm. A new one needs a row here, and nothing else."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm


@dataclass(frozen=True)
class Algorithm:
    """
    :param path: The class, as ``module:name``
    :param configs: Files of ``zoo_configs/``. An env's entry in each is laid over its entries in those before.
    :param tuned: The parts of ``search_spaces.py`` that ``-optimize`` samples, beside the base's own
    :param takes_demos: Whether it learns from demonstrations
    :param has_base: Whether it takes a ``base``, and that base's keywords
    :param offline: Whether its timesteps are gradient steps
    """

    path: str
    configs: tuple[str, ...] = ()
    tuned: tuple[str, ...] = ()
    takes_demos: bool = True
    has_base: bool = False
    offline: bool = False


_BASELINE = ("on_policy", "ppo_updates")
#: Each algorithm, by its name on the command line. A module under ``--gym-packages`` may add its own.
ALGORITHMS = {
    "silfd": Algorithm("sb3_silfd:SILfD", ("on_policy", "silfd"), ("sil",), has_base=True),
    "silfil": Algorithm("sb3_silfd:SILfIL", ("on_policy",), ("sil", "cloning"), has_base=True),
    "silfd_sac": Algorithm("sb3_silfd.sil.sac:SILfD", ("off_policy",), ("sil_sac",)),
    "silfil_sac": Algorithm("sb3_silfd.sil.sac:SILfIL", ("off_policy",), ("sil_sac",)),
    "sil": Algorithm("sb3_silfd:SIL", (*_BASELINE, "sil"), ("sil",), has_base=True, takes_demos=False),
    "bcsil": Algorithm("sb3_silfd:BCSIL", _BASELINE, ("sil", "cloning"), has_base=True),
    "bc": Algorithm("sb3_silfd:BC", ("bc",), ("bc",), offline=True),
    "bc_ppo": Algorithm("sb3_silfd.zoo.bc_ppo:BCThenPPO", (*_BASELINE, "bc_ppo"), ("ppo", "cloning")),
    "pofd": Algorithm("sb3_silfd:POfD", (*_BASELINE, "pofd"), ("pofd",), has_base=True),
    "dqfd": Algorithm("sb3_silfd:DQfD", ("off_policy",), ("prioritized", "dqfd")),
    "ddpgfd": Algorithm("sb3_silfd:DDPGfD", ("off_policy",), ("prioritized", "ddpgfd")),
    "rlpd": Algorithm("sb3_silfd:RLPD", ("off_policy",), ("rlpd",)),
    "dt": Algorithm("sb3_silfd:DecisionTransformer", ("dt",), ("dt",), offline=True),
}
#: Stands for each of the zoo's own algorithms, which come with the zoo's configs and search spaces
_STOCK = Algorithm("", takes_demos=False)


def describe(algo: str) -> Algorithm:
    """The row of an algorithm, ours or the zoo's."""
    return ALGORITHMS.get(algo, _STOCK)


def algorithm_class(algo: str) -> type[BaseAlgorithm]:
    """The class of an algorithm, ours or the zoo's. This is what imports torch."""
    return resolve_name(ALGORITHMS[algo].path) if algo in ALGORITHMS else resolve_name("rl_zoo3:ALGOS")[algo]
