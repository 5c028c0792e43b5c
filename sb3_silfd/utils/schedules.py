"""Annealed values that can be written in YAML as well as in Python."""

import math
from collections.abc import Callable, Sequence
from numbers import Real

Schedule = Callable[[float], float]
ScheduleLike = float | str | Sequence[float] | Schedule


def make_schedule(value: ScheduleLike, name: str, high: float = math.inf) -> Schedule:
    """
    Turn the value of an argument into a function of the remaining progress (1 at the start of ``learn``, 0 at its end).

    :param value: One of
        a number, for a constant;
        ``(start, end)``, for a line over the whole training;
        ``(start, end, fraction)``, for a line that reaches ``end`` after that fraction of the training and stays there;
        ``"lin_0.5"``, the zoo's way to write ``(0.5, 0)``;
        a function of the remaining progress.
    :param name: The argument's name, for error messages.
    :param high: The largest value allowed. The smallest is 0.
    :return: The schedule. It treats negative progress, left by a last rollout that overshoots, as 0.
    """
    if callable(value):
        return lambda progress_remaining: float(value(max(progress_remaining, 0.0)))
    try:
        if isinstance(value, str) and value.startswith("lin_"):
            numbers = [float(value.removeprefix("lin_")), 0.0]
        elif isinstance(value, Real | str):  # YAML reads 1e-3 as a string
            numbers = [float(value)]
        else:
            numbers = [float(number) for number in value]  # type: ignore[union-attr]
    except TypeError, ValueError:
        numbers = []
    if not 1 <= len(numbers) <= 3:
        raise ValueError(
            f"`{name}` must be a number, (start, end), (start, end, fraction), 'lin_<start>' or a function, got {value!r}."
        )
    if not all(math.isfinite(number) and 0 <= number <= high for number in numbers[:2]):
        raise ValueError(f"`{name}` must stay between 0 and {high}, got {value!r}.")
    if len(numbers) == 1:
        return lambda _: numbers[0]
    start, end, fraction = (*numbers, 1.0)[:3]
    if not 0 < fraction <= 1:
        raise ValueError(f"The fraction of the training in `{name}` must be in (0, 1], got {fraction}.")
    return lambda remaining: end if 1 - remaining > fraction else start + (1 - remaining) * (end - start) / fraction
