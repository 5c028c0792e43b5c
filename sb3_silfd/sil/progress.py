"""How well the agent does: what is worth imitating, how hard, and whether it has collapsed."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

#: The episodes that count as recent, and the fewest that say anything
WINDOW, MIN_EPISODES = 32, 8
#: Returns this close, relative to their size, are a tie. Recordings and vector envs round rewards differently.
TIE = 1e-5
#: Luck reaches this many interquartile ranges above the upper quartile (Tukey's outer fence)
FENCE = 3.0
#: A fall in the mean return by this many standard errors is a collapse
COLLAPSE = 4.5


@dataclass
class Progress:
    """
    The agent's undiscounted raw returns. All rules here are unchanged if the returns are scaled or shifted.

    :param recent: The latest returns
    :param peaks: ``[timesteps, average]`` for each time that their average was higher than ever
    """

    recent: list[float] = field(default_factory=list)
    peaks: list[list[float]] = field(default_factory=list)

    @property
    def average(self) -> float:
        """The mean of the recent returns, of which there must be one."""
        return sum(self.recent) / len(self.recent)

    @property
    def is_flat(self) -> bool:
        """Whether a whole window of episodes has had one return, and so gave no hint of what to change."""
        return len(self.recent) == WINDOW and bool(np.ptp(self.recent) <= TIE * abs(self.average))

    def add(self, episode_return: float, timesteps: int) -> None:
        self.recent = [*self.recent[1 - WINDOW :], episode_return]
        if not self.peaks or self.average > self.peaks[-1][1]:
            self.peaks.append([timesteps, self.average])

    def worth_imitating(self, scores: np.ndarray) -> tuple[float, float]:
        """
        Which of the episodes with these ``scores`` to imitate, and how hard.

        :return: The threshold that they must beat: more than luck gives the agent now, and halfway from its median to the
            best. Then the effort, from 1 down to 0: the square of the share of their mean lead that is not luck.
        """
        if len(self.recent) < MIN_EPISODES:
            return np.inf, 0.0
        lower, median, upper = np.quantile(self.recent, [0.25, 0.5, 0.75]).tolist()
        fence = upper + max(FENCE * (upper - lower), TIE * abs(upper))
        threshold = max(fence, (median + float(scores.max(initial=-np.inf))) / 2)
        above = scores[scores > threshold]
        return threshold, float((above.mean() - fence) / (above.mean() - median)) ** 2 if len(above) else 0.0

    def reached_at(self, returns: np.ndarray) -> np.ndarray:
        """When the average first came up to each of ``returns``, in timesteps; NaN if it has not."""
        timesteps, averages = np.reshape(self.peaks, (-1, 2)).T
        return np.append(timesteps, np.nan)[averages.astype(returns.dtype).searchsorted(returns)]


def has_collapsed(best: Sequence[float], recent: Sequence[float]) -> bool:
    """
    Whether, beyond any doubt, the ``recent`` returns are below the ``best``, or the last few below those just before.

    The best of many windows was lucky, and beside it a few unlucky episodes would look like a collapse.
    """
    return _is_below(recent, best) or _is_below(recent[-MIN_EPISODES:], recent[:-MIN_EPISODES])


def _is_below(later: Sequence[float], earlier: Sequence[float]) -> bool:
    if not (later and earlier):
        return False
    # The spread of both sets together, as in a permutation test, so that a few failures among equal returns do not count
    error = np.std([*earlier, *later]) * np.sqrt(1 / len(earlier) + 1 / len(later))
    return bool(np.mean(earlier) - np.mean(later) > max(COLLAPSE * error, TIE * abs(np.mean(earlier))))
