"""Turns the text cells of a table's column into an array."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from sb3_silfd.data.names import FLAGS, LABELS
from sb3_silfd.data.ordering import as_times

TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "1,0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "0,0"), False),
}
# 0,5 and 1,25 can only be decimals. 1,234 could be a thousand and more, so it proves nothing.
DECIMAL_COMMA = re.compile(r"(?![-+]?[1-9]\d{0,2},\d{3}$)[-+]?\d*,\d+([eE][-+]?\d+)?")
GROUPED_BY_POINT = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
TIME = re.compile(r"\d+[-/:]\d|\d+\.\d+\.\d|.*[a-zA-Z]{3}.*\d")
# How Python, NumPy and torch print a vector: [1, 2], [1. 2.], array([1., 2.], dtype=float32), (np.float32(1.0),)
VECTOR_NOISE = re.compile(r"dtype=[\w.]+|(?:np\.\w+|array|tensor)\(|[\[\](),;]")


class CellParser:
    """Parses one table, chunk by chunk. Blank numbers become NaN, and blank flags false."""

    def __init__(self) -> None:
        self._decimal_comma: bool | None = None
        self._labels: dict[str, int | str | None] = {"": None}
        self._shapes: dict[str, tuple[int, ...]] = {}

    def learn_decimal_mark(self, columns: Iterable[Sequence[str]]) -> None:
        """The first chunk decides for the whole table."""
        if self._decimal_comma is None:
            cells = (cell.strip() for column in columns for cell in column if "," in cell)
            self._decimal_comma = any(map(DECIMAL_COMMA.fullmatch, cells))

    def parse(self, cells: Sequence[str], lines: Sequence[int], name: str, field: str) -> np.ndarray:
        """
        :param lines: The cells' line numbers, for messages
        :param name: The column's name
        :param field: What the column holds, by its name in ``fields.ALIASES``
        """
        if field in LABELS:
            return np.array(_each(self._label, cells, lines, name, "text in UTF-8"), dtype=object)
        if field == "step" and TIME.match(cells[0].strip()):
            return as_times(np.array([cell.strip() for cell in cells]))
        if field in (*FLAGS, "episode_starts", "not_done"):
            return np.array(_each(self._flag, cells, lines, name, "true or false"))
        if not self._decimal_comma and not self._shapes.get(name):
            with suppress(ValueError):
                return np.array(cells, dtype=np.float64)
        expected = f"a number with a decimal {'comma like the others' if self._decimal_comma else 'point'}"
        values = _each(self._value, cells, lines, name, expected)
        shape = self._shapes.setdefault(name, next((np.shape(value) for value in values if value is not None), ()))
        array = np.full((len(cells), *shape), np.nan)
        for row, value in enumerate(values):
            if value is not None:
                if np.shape(value) != shape:
                    raise ValueError(f"line {lines[row]}, {name}: expected {np.prod(shape):.0f} numbers, got {cells[row]!r}")
                array[row] = value
        return array

    def _label(self, text: str) -> int | str | None:
        """7 and 7.0 are the number, and 007 is text. Equal labels share one object."""
        if "\N{REPLACEMENT CHARACTER}" in text:
            raise ValueError(text)
        if text not in self._labels:
            self._labels[text] = int(whole[1]) if (whole := re.fullmatch(r"(0|-?[1-9]\d{0,17})(\.0+)?", text)) else text
        return self._labels[text]

    def _number(self, text: str) -> float:
        if text.lower() in TRUTH:
            return float(TRUTH[text.lower()])
        if self._decimal_comma and GROUPED_BY_POINT.fullmatch(text):
            raise ValueError(text)
        text = text.replace("\N{MINUS SIGN}", "-")
        return float(text.replace(",", ".") if self._decimal_comma else text)

    def _flag(self, text: str) -> bool:
        value = self._number(text or "0")
        if value not in (0, 1):
            raise ValueError(text)
        return bool(value)

    def _value(self, text: str) -> float | list[float] | None:
        if text.lower() in ("", "none", "null", "na", "n/a"):
            return None
        if text.endswith(("]", ")")) and not re.fullmatch(r"\([^,]*\)", text):
            return [float(TRUTH.get(part.lower(), part)) for part in VECTOR_NOISE.sub(" ", text).split()]
        return self._number(text)


def _each(convert: Callable[[str], Any], cells: Sequence[str], lines: Sequence[int], name: str, expected: str) -> list[Any]:
    """Convert each distinct text once."""
    values = {}
    for cell in dict.fromkeys(cells):
        try:
            values[cell] = convert(cell.strip())
        except ValueError:
            raise ValueError(f"line {lines[cells.index(cell)]}, {name}: expected {expected}, got {cell[:60]!r}") from None
    return [values[cell] for cell in cells]
