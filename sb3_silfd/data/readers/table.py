"""CSV logs with one row a step."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from sb3_silfd.data.fields import Selection, find_fields, gather, select_fields, selected_names
from sb3_silfd.data.options import Columns, ReadOptions
from sb3_silfd.data.ordering import in_episode_order
from sb3_silfd.data.readers.cells import CellParser
from sb3_silfd.data.splitting import split_steps
from sb3_silfd.data.steps import FLAGS
from sb3_silfd.demonstrations import Demonstrations
from sb3_silfd.utils.observations import join_observations, map_observations, take_rows

DELIMITERS = ",;\t| "
MAX_TITLE_LINES = 50
CELLS_PER_CHUNK = 100_000


def read_csv(path: Path, options: ReadOptions, may_be_one_episode: bool) -> Demonstrations:
    """Read the needed columns a chunk at a time, put the rows in episode order and split them."""
    # Only numbers and ASCII names matter, so a stray byte in a title or comment does no harm.
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        header_line, delimiter, header = _find_header(file, options.columns)
        selection = select_fields([name for name in header if name], options.columns)
        file.seek(0)
        fields = _read_fields(_rows(file, header_line, delimiter, header), header, selection, options)
    fields = in_episode_order(fields)
    lines = fields.pop("lines")
    finals = _remove_final_rows(fields, lines)
    demos = split_steps(fields, options.env_info.max_episode_steps, may_be_one_episode, final_observations=finals)
    used = "; ".join(f"{field} = {_brief(selected_names(where))}" for field, where in selection.items())
    unused = [name for name in header if name and name not in selected_names(selection)]
    return demos.noting("layout: CSV log of steps", f"columns: {used}" + (f"; unused: {_brief(unused)}" if unused else ""))


def _brief(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= 6 else [*names[:2], "...", names[-1]])


def _reader(lines: Any, delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _names(line: str, delimiter: str) -> list[str]:
    """A header line's names, without the comment mark that ``np.savetxt`` puts first."""
    return [cell.strip() for cell in next(_reader([line.removeprefix("# ")], delimiter), [])]


def _find_header(file: TextIO, columns: Columns) -> tuple[int, str, list[str]]:
    """The line and delimiter that name the most fields. Titles and comments may come first."""
    wanted = {
        name.lower()
        for name in selected_names([value if isinstance(value, str) else list(value) for value in columns.values()])
    }

    def merit(candidate: tuple[int, str, list[str]]) -> tuple[int, int]:
        _, delimiter, names = candidate
        try:
            known = len(find_fields([name for name in names if re.match(r"[^\W\d]", name)], {}))
        except ValueError:
            known = len(names)  # Names that clash are names all the same; the caller reports the clash.
        return known + sum(name.lower() in wanted for name in names), len(names) * (delimiter != " ")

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
        if not "".join(cells).strip() or all(map(str.__eq__, map(str.strip, cells), header)):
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


def _remove_final_rows(fields: dict[str, Any], lines: np.ndarray) -> dict[int, Any]:
    """Take out the rows that hold only a final observation, and give these by the step that they follow."""
    is_final = np.isnan(fields["actions"]).reshape(len(lines), -1).all(axis=1)
    rows = np.flatnonzero(is_final)
    if len(rows) == 0:
        return {}
    misplaced = (rows == 0) | is_final[rows - 1]
    if "episode" in fields:
        misplaced |= fields["episode"][rows] != fields["episode"][rows - 1]
    if "rewards" in fields:
        misplaced |= np.nan_to_num(fields["rewards"][rows]).reshape(len(rows), -1).any(axis=1)
    if misplaced.any():
        raise ValueError(
            f"line {lines[rows[misplaced][0]]}, actions: expected a value, got none. "
            "Only a row that holds an episode's final observation may lack its action and reward."
        )
    finals = {row - 1 - index: take_rows(fields["observations"], [row]) for index, row in enumerate(rows.tolist())}
    for name in fields:
        if name in FLAGS:
            fields[name][rows - 1] |= fields[name][rows]
        fields[name] = take_rows(fields[name], ~is_final)
    return finals
