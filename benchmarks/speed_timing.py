"""Timing contestants in turn, and the figures that come of it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Stopwatch:
    """
    :param cores: How many the process may use
    :param repeats: Turns for each contestant
    :param scale: Multiplies the length of each training run
    """

    cores: int
    repeats: int
    scale: float

    def now(self) -> float:
        """Seconds. On one core they are CPU time, which other work on the machine disturbs less than the wall clock."""
        return time.process_time() if self.cores == 1 else time.perf_counter()

    def seconds(self, work: Callable[[], object]) -> float:
        start = self.now()
        work()
        return self.now() - start

    def in_turn(self, contestants: dict[str, Callable[..., Any]]) -> dict[str, Any]:
        """Each contestant's measurements, one per round. The round's number is passed as ``seed``."""
        rounds = [{name: measure(seed=seed) for name, measure in contestants.items()} for seed in range(self.repeats)]
        return {name: [results[name] for results in rounds] for name in contestants}


class Figure(NamedTuple):
    """A line of the table. ``value`` compares ``ours`` with ``theirs``, and should lie between ``least`` and ``most``."""

    measure: str
    ours: float
    peer: str
    theirs: float
    value: float
    unit: str
    least: float | None = None
    most: float | None = None

    @classmethod
    def ratio(cls, measure: str, ours: list[float], peer: str, theirs: list[float], **target: float | None) -> "Figure":
        """The median of the rounds' ratios."""
        ratios = [mine / other for mine, other in zip(ours, theirs, strict=True)]
        return cls(measure, median(ours), peer, median(theirs), median(ratios), "x", **target)

    def cells(self) -> list[str]:
        target = ""
        if self.least is not None:
            target = f"at least {self.least:g}{self.unit}: {'met' if self.value >= self.least else 'missed'}"
        elif self.most is not None:
            target = f"at most {self.most:g}{self.unit}: {'met' if self.value <= self.most else 'missed'}"
        ours, theirs = (f"{number:,.0f}" if number >= 100 else f"{number:.3g}" for number in (self.ours, self.theirs))
        return [self.measure, ours, self.peer, theirs, f"{self.value:.2f}{self.unit}", target]
