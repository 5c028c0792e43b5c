"""CSV logs with one row a step."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from sb3_silfd.data.fields import gather
from sb3_silfd.data.names import HINTS, Columns, Selection, fields_among, selected_names
from sb3_silfd.data.options import ReadOptions
from sb3_silfd.data.readers.arrays import describe, marks_among, select
from sb3_silfd.data.readers.cells import CellParser
from sb3_silfd.data.steps import Steps
from sb3_silfd.utils.observations import join_observations, map_observations

DELIMITERS = ",;\t| "
MAX_TITLE_LINES = 50
CELLS_PER_CHUNK = 100_000


def read_csv(path: Path, options: ReadOptions) -> Steps:
    """Read the needed columns, a chunk at a time."""
    # A stray byte does no harm in a title, a comment or an unused column. In a label it is refused.
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        header_line, delimiter, header = _find_header(file, options.columns)
        names = [name for name in header if name]
        # In a log, a column called discount or length is likelier to be about the business than about episodes.
        selection = {k: where for k, where in select(names, options).items() if k not in HINTS or k in options.columns}
        file.seek(0)
        fields = _read_fields(_rows(file, header_line, delimiter, header), header, selection, options)
    return Steps(fields, describe("CSV log of steps", selection, names), marks=marks_among(names, fields))


def _reader(lines: Any, delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _names(line: str, delimiter: str) -> list[str]:
    """A header line's names, without the comment mark that ``np.savetxt`` puts first."""
    return [cell.strip() for cell in next(_reader([line.removeprefix("# ")], delimiter), [])]


def _find_header(file: TextIO, columns: Columns) -> tuple[int, str, list[str]]:
    """The line and delimiter that name the most fields. Titles and comments may come first."""

    def merit(candidate: tuple[int, str, list[str]]) -> tuple[int, int]:
        _, delimiter, names = candidate
        known = fields_among([name for name in names if name in wanted or re.match(r"[^\W\d]", name)], columns)
        return len(known), len(names) * (delimiter != " ")

    wanted = selected_names(columns)
    lines = enumerate(islice(iter(lambda: file.readline(2**17), ""), MAX_TITLE_LINES), 1)
    candidates = [(n, mark, _names(line, mark)) for n, line in lines for mark in DELIMITERS if mark in line]
    if not candidates or any("\0" in name for name in candidates[0][2]):
        raise ValueError("expected a table in UTF-8 whose header row names its columns, got none")
    return max(candidates, key=merit)


def _rows(file: TextIO, header_line: int, delimiter: str, header: list[str]) -> Iterator[tuple[int, list[str]]]:
    """The line number and cells of each row of data. Blank rows, comments and repeated headers are none."""
    reader = _reader(islice(file, header_line, None), delimiter)
    width = max(index for index, name in enumerate(header) if name) + 1
    for cells in reader:
        if not "".join(cells).strip() or all(map(str.__eq__, map(str.strip, cells), header, strict=False)):
            continue
        # A full row that starts with the mark is data: #1, or a spreadsheet's #N/A.
        if cells[0].startswith("#") and (len(cells) < width or cells[0][1:2] in ("", " ")):
            continue
        line = header_line + reader.line_num
        if len(cells) < width or any(cells[len(header) :]):
            raise ValueError(f"line {line}: expected {width} cells like the header, got {len(cells)}")
        yield line, cells


def _read_fields(
    rows: Iterator[tuple[int, list[str]]], header: list[str], selection: Selection, options: ReadOptions
) -> dict[str, Any]:
    """The selected fields as arrays, and under ``lines`` each row's line number."""
    field_of = {name: field for field, where in selection.items() for name in selected_names(where)}
    if repeated := [name for name in field_of if header.count(name) > 1]:
        raise ValueError(f"expected one column named {repeated[0]!r}, got {header.count(repeated[0])}")
    position = {name: header.index(name) for name in field_of}
    # Where the env will narrow them anyway, doing so now halves the memory.
    narrow = getattr(options.env_info.observation_space, "dtype", None) == np.float32
    fields: dict[str, Any] = {}
    parser = CellParser()
    while chunk := list(islice(rows, 1 + CELLS_PER_CHUNK // len(header))):
        lines, cells = zip(*chunk, strict=True)
        texts = list(zip(*cells, strict=False))
        parser.learn_decimal_mark(texts[position[name]] for name in field_of)
        columns = {}
        for name, field in field_of.items():
            column = parser.parse(texts[position[name]], lines, name, field)
            columns[name] = column.astype(np.float32) if narrow and field.endswith("observations") else column
            options.reserve(f"the column {name!r}", column.shape, columns[name].dtype)
        for field, values in {**gather(selection, columns.__getitem__), "lines": np.array(lines)}.items():
            earlier = fields[field] if field in fields else map_observations(lambda array: array[:0].copy(), values)
            fields[field] = join_observations(_extend, [earlier, values])
    if not fields:
        raise ValueError("Expected at least one episode, got a header and no rows")
    return fields


def _extend(arrays: list[np.ndarray]) -> np.ndarray:
    """Append the second array to the first in place, so that a long table is never held twice."""
    array, rows = arrays
    array.resize((len(array) + len(rows), *array.shape[1:]), refcheck=False)
    array[-len(rows) :] = rows
    return array
