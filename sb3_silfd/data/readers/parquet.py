"""Parquet tables."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sb3_silfd.data.options import ReadOptions
from sb3_silfd.data.readers.arrays import read_arrays
from sb3_silfd.data.readers.arrow import to_numpy
from sb3_silfd.data.steps import Steps
from sb3_silfd.utils.optional import require


class ParquetColumns:
    """The columns of files with one schema, each read on demand. The fields of a struct have names such as ``obs/goal``."""

    def __init__(self, paths: Sequence[Path], options: ReadOptions) -> None:
        self._pyarrow, self._parquet = require("pyarrow", "data"), require("pyarrow.parquet", "data")
        self._paths, self._options = paths, options
        self.names = self._leaves(self._parquet.read_schema(paths[0]), ())

    def _leaves(self, fields: Any, parents: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
        names: dict[str, tuple[str, ...]] = {}
        for field in fields:
            route = (*parents, field.name)
            names |= self._leaves(field.type, route) if self._pyarrow.types.is_struct(field.type) else {"/".join(route): route}
        return names

    def read(self, name: str) -> Any:
        """One column of all files, once its declared size has passed."""
        (column, *within), chunks = self.names[name], []
        for path in self._paths:
            with self._parquet.ParquetFile(path) as file:
                for group in map(file.metadata.row_group, range(file.num_row_groups)):
                    for leaf in map(group.column, range(group.num_columns)):
                        if f"{leaf.path_in_schema}.".startswith(".".join(self.names[name]) + "."):
                            width = 8 if leaf.physical_type in ("DOUBLE", "INT64") else 4
                            size = max(leaf.total_uncompressed_size, leaf.num_values * width)
                            self._options.reserve(f"the column {name!r}", (size,))
                chunks += file.read([column], use_threads=False)[column].chunks
        for key in within:
            chunks = [chunk.flatten()[chunk.type.get_field_index(key)] for chunk in chunks]
        return to_numpy(self._pyarrow.chunked_array(chunks))


def read_parquet(path: Path, options: ReadOptions) -> Steps | list[Steps]:
    """A table with one row a step, or one row an episode."""
    columns = ParquetColumns([path], options)
    return read_arrays(columns.names, columns.read, options, "Parquet table")
