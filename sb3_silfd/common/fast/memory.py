"""Keeping the C allocator from giving memory back to the system between two gradient steps."""

import numpy as np

# Just under the largest block that glibc adapts to
_BLOCK_BYTES = 31 * 2**20


def keep_freed_memory() -> None:
    """
    Free one large block, which is never touched.

    glibc keeps free memory up to twice the largest block that it has seen freed. Without this, each step faults its
    activations' pages back in, which can take as long as computing them.
    """
    np.empty(_BLOCK_BYTES, np.uint8)
