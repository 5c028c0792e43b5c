"""What the caller of ``Demonstrations.load`` allows and knows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import gymnasium as gym
import numpy as np

from sb3_silfd.data.env_info import EnvInfo
from sb3_silfd.data.names import Columns, by_field

MAX_BYTES = 8 * 2**30
PADDINGS = ("none", "first", "last", "both", "reset")


@dataclass
class ReadOptions:
    """
    The arguments of one ``Demonstrations.load`` call, and how many bytes its files have declared so far.

    :param wrappers: The env's gymnasium wrappers, outermost first
    """

    env_info: EnvInfo = field(default_factory=EnvInfo)
    wrappers: Sequence[gym.Wrapper] = ()
    allow_pickle: bool = False
    columns: Columns = field(default_factory=dict)
    clip_actions: bool = False
    padding: str | None = None
    raw: bool | None = None
    require_episodes: bool = True
    max_bytes: int = MAX_BYTES
    declared_bytes: int = 0

    def __post_init__(self) -> None:
        self.columns = by_field(self.columns)
        if self.padding not in (None, *PADDINGS):
            raise ValueError(f"padding: expected one of {PADDINGS}, got {self.padding!r}")
        if self.raw and not self.wrappers:
            raise ValueError("raw=True passes the data through the env's wrappers: give env= one wrapped gymnasium env")

    @property
    def dict_spaces(self) -> list[gym.spaces.Dict]:
        """The Dict observation spaces of the env and beneath its wrappers, outermost first."""
        layers = [self.env_info.observation_space, *(wrapper.env.observation_space for wrapper in self.wrappers)]
        return [space for space in layers if isinstance(space, gym.spaces.Dict)]

    def reserve(self, name: str, shape: Sequence[int], dtype: np.typing.DTypeLike = np.uint8) -> None:
        """Count an array against the size limit, before it is allocated."""
        self.declared_bytes += math.prod(map(int, shape)) * np.dtype(dtype).itemsize
        if self.declared_bytes > self.max_bytes:
            raise ValueError(
                f"{name} brings the data to {self.declared_bytes:,} bytes, over the limit of {self.max_bytes:,}. "
                "If that size is right, raise max_bytes in Demonstrations.load (--max-bytes on the command line)."
            )

    def check_pickle(self, what: str) -> None:
        """Refuse to go on unless the caller allowed unpickling."""
        if not self.allow_pickle:
            raise ValueError(
                f"{what} is pickled, and unpickling can run any code. If you trust the file, pass allow_pickle=True "
                "(--allow-pickle on the command line, allow_pickle: true in YAML)."
            )
