"""Compiling with Numba, whether or not its cache on disk can be used."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numba
from numba.core.caching import FunctionCache


class _OptionalCache(FunctionCache):
    """A cache for which a failed read is a miss, and a failed write does no harm."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except OSError:
            # The index is written first, and may now point to the code of an earlier version
            with suppress(OSError):
                self.flush()


def njit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """
    ``numba.njit(cache=True)``, but without a usable cache each process compiles the function anew.

    :param function: The function, when this is used as a bare decorator
    :param options: Other arguments of ``numba.njit``
    """
    if function is None:
        return partial(njit, **options)
    compiled = numba.njit(**options)(function)
    with suppress(RuntimeError):  # no folder is writable
        compiled._cache = _OptionalCache(function)
    return compiled
