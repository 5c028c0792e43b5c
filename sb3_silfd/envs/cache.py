"""Demonstrations that are recorded on first use and kept on disk."""

import hashlib
import os
import re
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock

from sb3_silfd.demonstrations import Demonstrations


def cache_dir() -> Path:
    """``$SB3_SILFD_CACHE`` if it is set, or else ``sb3_silfd`` in the user's cache folder."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "sb3_silfd")
    return Path(os.environ.get("SB3_SILFD_CACHE") or default).expanduser()


def cached_demos(key: str, record: Callable[[], Demonstrations]) -> Demonstrations:
    """
    Load the demonstrations cached under ``key``, recording them first if need be.

    Of several processes that ask at once, one records and the others wait for it.
    A damaged file is recorded anew, and a cache that cannot be written costs only time.

    :param key: Any text that changes whenever the demonstrations would: task, counts, seed, version of the expert
    :param record: Records the demonstrations
    """
    label = re.sub(r"[^A-Za-z0-9]+", "-", key)[:64].strip("-")
    path = cache_dir() / f"{label}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.npz"
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        except OSError:
            pass  # A read-only cache can still be read, and the write below reports the cause.
        try:
            return Demonstrations.load(path)
        except OSError, ValueError:
            demos = record()
        try:
            demos.save(path)
        except OSError as error:
            warnings.warn(
                f"The demonstrations could not be cached ({error}). Set SB3_SILFD_CACHE to a writable folder.", stacklevel=2
            )
        return demos
