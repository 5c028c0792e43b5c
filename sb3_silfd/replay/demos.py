"""Demonstrations as a model's env would show them."""

from dataclasses import dataclass
from typing import Any

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.data.episode import Episode
from sb3_silfd.demonstrations import Demonstrations


@dataclass(frozen=True)
class FittedDemos:
    """
    Demonstrations in stored form (see ``EnvView``).

    :param episodes: Each has T+1 observations. Where the last was not recorded, the one before stands in for it.
    :param source: The validated demonstrations that they were made from, for ``returns``, ``scores`` and the summary
    """

    episodes: list[Episode]
    source: Demonstrations


def fit_demos(view: EnvView, source: Any, require_rewards: bool = True, allow_pickle: bool = False) -> FittedDemos:
    """
    Read raw demonstrations, check them against the env, and bring them into stored form.

    :param source: Anything that ``Demonstrations.load`` takes
    """
    demos = Demonstrations.load(source, env=view.env, allow_pickle=allow_pickle)
    if require_rewards:
        demos.check_rewards()
    return FittedDemos([view.stored(episode) for episode in demos], demos)
