"""Checking the numbers that users pass."""

import math
from collections.abc import Callable
from typing import Any


def as_number[Number: (int, float)](name: str, value: Any, kind: Callable[[float], Number], least: float = 0) -> Number:
    """
    The argument ``name`` as a finite ``int`` or ``float``. YAML gives 1e5 as a string, and Python as a float.

    :param least: The smallest value allowed
    """
    try:
        number = float(value)
    except TypeError, ValueError:
        number = math.nan
    if not (least <= number < math.inf and kind(number) == number):
        raise ValueError(f"{name} must be a {'whole ' if kind is int else ''}number, {least} or more, not {value!r}")
    return kind(number)
