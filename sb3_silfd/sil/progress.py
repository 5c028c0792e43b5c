"""How well the agent does, and so what is worth imitating, and how hard."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

#: Episodes whose mean return is the agent's level
WINDOW = 32
#: Returns this close, relative to their size, are a tie. Recordings and vector envs round rewards differently.
TIE = 1e-5


@dataclass
class Progress:
    """
    The agent's undiscounted raw returns. All rules here are unchanged if the returns are scaled or shifted.

    :param recent: The latest returns
    :param lowest: The lowest level so far
    :param peaks: ``[timesteps, level]`` for each time that the level was higher than ever
    """

    recent: list[float] = field(default_factory=list)
    lowest: float = np.inf
    peaks: list[list[float]] = field(default_factory=list)

    @property
    def level(self) -> float:
        """The mean of the recent returns, of which there must be one."""
        return sum(self.recent) / len(self.recent)

    def add(self, episode_return: float, timesteps: int) -> None:
        self.recent = [*self.recent[1 - WINDOW :], episode_return]
        level = self.level
        self.lowest = min(self.lowest, level)
        if not self.peaks or level > self.peaks[-1][1]:
            self.peaks.append([timesteps, level])

    def bar(self, best: float) -> float:
        """The return that an episode must beat to be imitated: halfway from the agent's level to ``best``."""
        return max((self.level + best) / 2, self.level + TIE * abs(self.level))

    def effort(self, best: float, covered: Sequence[bool] = ()) -> float:
        """
        From 1 down to 0: the square of the part of the way from the lowest level to ``best`` that is still ahead.

        Luck alone keeps ``best`` a little above the level for ever. Squaring makes that count for next to nothing.

        :param covered: For each of the latest episodes, whether the demonstrations cover its start. Failures from other
            starts are left out: imitating harder would not mend them, and would hold the rest back.
        """
        counted = list(compress(reversed(self.recent), reversed(covered))) or self.recent
        reached = max(self.level, sum(counted) / len(counted))
        gap = best - reached
        return (gap / (best - self.lowest)) ** 2 if gap > TIE * abs(self.level) else 0.0

    def reached_at(self, returns: np.ndarray) -> np.ndarray:
        """When the level first came up to each of ``returns``, in timesteps; NaN if it has not."""
        timesteps, levels = np.reshape(self.peaks, (-1, 2)).T
        return np.append(timesteps, np.nan)[levels.astype(returns.dtype).searchsorted(returns)]
