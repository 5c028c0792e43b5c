"""What the caller of ``Demonstrations.load`` allows and knows."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from sb3_silfd.data.env_info import EnvInfo

MAX_BYTES = 8 * 2**30

Columns = Mapping[str, str | Sequence[str]]


@dataclass
class ReadOptions:
    """The arguments of one ``Demonstrations.load`` call, and how many bytes its files have declared so far."""

    env_info: EnvInfo = field(default_factory=EnvInfo)
    allow_pickle: bool = False
    columns: Columns = field(default_factory=dict)
    max_bytes: int = MAX_BYTES
    declared_bytes: int = 0

    def reserve(self, name: str, shape: Sequence[int], dtype: np.typing.DTypeLike = np.uint8) -> None:
        """Count an array against the size limit, before it is allocated."""
        self.declared_bytes += math.prod(map(int, shape)) * np.dtype(dtype).itemsize
        if self.declared_bytes > self.max_bytes:
            raise ValueError(
                f"{name} brings the data to {self.declared_bytes:,} bytes, over the limit of {self.max_bytes:,}. "
                "If that size is right, raise max_bytes in Demonstrations.load (--max-bytes for the demos commands)."
            )

    def check_pickle(self, what: str) -> None:
        """Refuse to go on unless the caller allowed unpickling."""
        if not self.allow_pickle:
            raise ValueError(
                f"{what} is pickled, and unpickling can run any code. If you trust the file, pass allow_pickle=True "
                "(--allow-pickle on the command line, allow_pickle: true in YAML)."
            )
