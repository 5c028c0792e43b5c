"""Which demonstrations helped, and when."""

from dataclasses import dataclass, field

import numpy as np

#: Training is cut into at most this many equal periods
MAX_PERIODS = 128


@dataclass(frozen=True)
class DemoReport:
    """
    The use made of each of E demonstrations, over K periods of training.

    A share is a part of all imitated steps, the warm start's included. What the shares leave over went to the
    agent's own episodes.

    :param returns: Each demonstration's return, shape (E,)
    :param timesteps: The end of each period, shape (K,)
    :param shares: In each period, shape (K, E); all 0 where nothing was imitated
    :param total_shares: Over all of training, shape (E,)
    :param outgrown_at: When the agent's recent mean return first came up to the demonstration's, shape (E,); NaN if never
    """

    returns: np.ndarray
    timesteps: np.ndarray
    shares: np.ndarray
    total_shares: np.ndarray
    outgrown_at: np.ndarray

    def __str__(self) -> str:
        order = np.argsort(-self.total_shares, kind="stable")
        shown, rest = order[:20], order[20:]
        lines = [f"{'episode':>7} {'return':>10} {'share':>7}  outgrown at"]
        for number in shown:
            outgrown = "not yet" if np.isnan(self.outgrown_at[number]) else f"{self.outgrown_at[number]:,.0f}"
            lines.append(f"{number:>7} {self.returns[number]:>10.5g} {self.total_shares[number]:>7.1%}  {outgrown}")
        if len(rest):
            lines.append(f"{f'{len(rest)} others':>18} {self.total_shares[rest].sum():>7.1%}")
        return "\n".join(lines)


@dataclass
class DemoUsage:
    """
    Counts imitated steps by demonstration and period, in bounded memory: periods double as training goes on.

    :param returns: Each demonstration's return
    :param scores: The same, as used for ranking
    :param counts: One row a period; a column for each demonstration, and a last one for the agent's own steps
    :param period: Timesteps in a period
    """

    returns: np.ndarray
    scores: np.ndarray
    counts: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.int64))
    period: int = 256

    def add(self, demo_numbers: np.ndarray, timesteps: int) -> None:
        """Count one step for each of ``demo_numbers``."""
        self._cover(timesteps)
        np.add.at(self.counts[-1], demo_numbers, 1)

    def report(self, timesteps: int, outgrown_at: np.ndarray) -> DemoReport:
        self._cover(timesteps)
        totals = self.counts.sum(axis=0)
        return DemoReport(
            returns=self.returns,
            timesteps=np.minimum(np.arange(1, len(self.counts) + 1) * self.period, timesteps),
            shares=self.counts[:, :-1] / np.maximum(self.counts.sum(axis=1, keepdims=True), 1),
            total_shares=totals[:-1] / max(totals.sum(), 1),
            outgrown_at=outgrown_at,
        )

    def _cover(self, timesteps: int) -> None:
        """Make the last row the period in which ``timesteps`` falls."""
        counts = self.counts.reshape(-1, len(self.returns) + 1)
        while timesteps > MAX_PERIODS * self.period:
            counts = np.pad(counts, ((0, len(counts) % 2), (0, 0)))
            counts = counts[::2] + counts[1::2]
            self.period *= 2
        missing = max(-(-timesteps // self.period), 1) - len(counts)
        self.counts = np.pad(counts, ((0, missing), (0, 0))) if missing > 0 else counts
