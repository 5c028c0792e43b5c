"""Which demonstrations helped, and when."""

from dataclasses import dataclass, field

import numpy as np

from sb3_silfd.replay.demos import DemoStore

#: Training is cut into at most this many equal periods, and fewer where they would need more counts than ``MAX_COUNTS``
MAX_PERIODS, MAX_COUNTS = 128, 2**16
#: The rows of a printed table
MAX_LINES = 20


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
    :param ids: What the source calls each demonstration; empty if it names none
    :param groups: Each demonstration's group, such as its operator; empty if none has one
    """

    returns: np.ndarray
    timesteps: np.ndarray
    shares: np.ndarray
    total_shares: np.ndarray
    outgrown_at: np.ndarray
    ids: list[int | str] = field(default_factory=list)
    groups: list[str | None] = field(default_factory=list)

    @property
    def group_shares(self) -> dict[str | None, float]:
        """The sum of ``total_shares`` for each group, the largest first."""
        shares = dict.fromkeys(self.groups, 0.0)
        for group, share in zip(self.groups, self.total_shares.tolist(), strict=False):
            shares[group] += share
        return dict(sorted(shares.items(), key=lambda item: -item[1]))

    def __str__(self) -> str:
        return "\n".join([*self._group_lines(), *self._episode_lines()])

    def _group_lines(self) -> list[str]:
        lines = [f"{'group':>15} {'episodes':>8} {'return':>10} {'share':>7}"]
        for group, share in list(self.group_shares.items())[:MAX_LINES]:
            returns = self.returns[[own == group for own in self.groups]]
            lines.append(f"{group or '(none)':>15} {len(returns):>8} {returns.mean():>10.5g} {share:>7.1%}")
        return [*lines, ""] if self.groups else []

    def _episode_lines(self) -> list[str]:
        shown, rest = np.split(np.argsort(-self.total_shares, kind="stable"), [MAX_LINES])
        lines = [f"{'episode':>7} {'return':>10} {'share':>7}  outgrown at"]
        for number in shown:
            outgrown = "not yet" if np.isnan(self.outgrown_at[number]) else f"{self.outgrown_at[number]:,.0f}"
            name = self.ids[number] if self.ids else number
            lines.append(f"{name:>7} {self.returns[number]:>10.5g} {self.total_shares[number]:>7.1%}  {outgrown}")
        if len(rest):
            lines.append(f"{f'{len(rest)} others':>18} {self.total_shares[rest].sum():>7.1%}")
        return lines


@dataclass
class DemoUsage:
    """
    Counts imitated steps by demonstration and period, in bounded memory: periods double as training goes on.

    :param returns: Each demonstration's return
    :param scores: The same, as used for ranking
    :param counts: One row a period; a column for each demonstration, and a last one for the agent's own steps
    :param period: Timesteps in a period
    :param checksums: Of each demonstration's actions, where they are known
    """

    returns: np.ndarray = field(default_factory=lambda: np.zeros(0))
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0))
    counts: np.ndarray = field(default_factory=lambda: np.zeros((0, 1), np.int64))
    period: int = 256
    checksums: np.ndarray | None = None
    ids: list[int | str] = field(default_factory=list)
    groups: list[str | None] = field(default_factory=list)

    def follow(self, demos: DemoStore) -> int:
        """
        Count for ``demos`` from now on. The counts so far are kept if those were the first of these.

        :return: How many demonstrations keep their counts
        """
        returns, checksums, n_old = demos.info["total_reward"].copy(), demos.checksums(), len(self.returns)
        are_first = np.array_equal(returns[:n_old], self.returns, equal_nan=True)
        if are_first and (self.checksums is None or np.array_equal(checksums[:n_old], self.checksums)):
            self.counts = np.insert(self.counts.reshape(-1, n_old + 1), [n_old] * (len(returns) - n_old), 0, axis=1)
        else:
            self.counts, n_old = np.zeros((0, len(returns) + 1), np.int64), 0
        self.returns, self.scores, self.checksums = returns, demos.info["score"].astype(np.float32), checksums
        self.ids = demos.ids if any(name is not None for name in demos.info["id"]) else []
        self.groups = demos.info["group"].tolist() if any(demos.info["group"]) else []
        return n_old

    def add(self, counts: np.ndarray, timesteps: int) -> None:
        """Add ``counts``, for the first demonstrations and last for the agent, to the period in which ``timesteps`` falls."""
        self._cover(timesteps)
        self.counts[-1, : len(counts) - 1] += counts[:-1]
        self.counts[-1, -1] += counts[-1]

    def report(self, timesteps: int, outgrown_at: np.ndarray) -> DemoReport:
        self._cover(timesteps)
        totals = self.counts.sum(axis=0)
        return DemoReport(
            returns=self.returns,
            timesteps=np.minimum(np.arange(1, len(self.counts) + 1) * self.period, timesteps),
            shares=self.counts[:, :-1] / np.maximum(self.counts.sum(axis=1, keepdims=True), 1),
            total_shares=totals[:-1] / max(totals.sum(), 1),
            outgrown_at=np.where(np.isnan(self.returns), np.nan, outgrown_at),
            ids=self.ids,
            groups=self.groups,
        )

    def _cover(self, timesteps: int) -> None:
        """Make the last row the period in which ``timesteps`` falls."""
        counts = self.counts.reshape(-1, len(self.returns) + 1)
        max_periods = int(np.clip(MAX_COUNTS // counts.shape[1], 2, MAX_PERIODS))
        while timesteps > max(max_periods, len(counts)) * self.period:
            counts = np.pad(counts, ((0, len(counts) % 2), (0, 0)))
            counts = counts[::2] + counts[1::2]
            self.period *= 2
        missing = max(-(-timesteps // self.period), 1) - len(counts)
        self.counts = np.pad(counts, ((0, missing), (0, 0))) if missing > 0 else counts
