"""Large arrays whose memory is used again, as torch does on a GPU but not on the CPU.

The C library hands a large block back to the system when it is freed. The page faults of the next
one then take longer than the sparse product that fills it.
"""

import math
import os
import threading
import weakref
from typing import Any

import numpy as np
import psutil

# Smaller arrays are left to the C library, which keeps their memory anyway.
MIN_BYTES = 1 << 18
# The most blocks that are tracked, since a program may keep any number of results.
MAX_BLOCKS = 512
# The most bytes that are held, as a multiple of the most that were in use at once.
SLACK = 1.5
# The most bytes of one block, and of all that lie idle when one is added.
MAX_BYTES = psutil.virtual_memory().total // 16

_blocks: list[tuple[np.ndarray, Any]] = []
"""Each with a weak reference to the array that uses it, the most recently taken one last."""
_peak = 0
_lock = threading.RLock()


def empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """As ``np.empty``. Keep this very array, or a tensor made of it, while any view is in use."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not MIN_BYTES <= size <= MAX_BYTES:
        return np.empty(shape, dtype)
    with _lock:
        for position in reversed(range(len(_blocks))):
            block, user = _blocks[position]
            if size <= len(block) <= 2 * size and user() is None:
                del _blocks[position]
                break
        else:
            block = _allocate(size + size // 16)  # the next batch is seldom larger by more
        out = block[:size].view(dtype).reshape(shape)
        _blocks.append((block, weakref.ref(out)))
    return out


def _allocate(size: int) -> np.ndarray:
    """A new block, for which idle ones are freed if too many bytes are held."""
    global _peak
    used = size + sum(len(block) for block, user in _blocks if user() is not None)
    _peak = max(_peak, used)
    room = min(SLACK * _peak - used, MAX_BYTES)  # for idle blocks, of which the latest stay
    kept = []
    for block, user in reversed(_blocks):
        idle = user() is None
        if idle:
            room -= len(block)
        if not idle or room >= 0:
            kept.append((block, user))
    _blocks[:] = reversed(kept[:MAX_BLOCKS])
    block = np.empty(size + 64, np.uint8)  # for which NumPy asks for huge pages
    return block[-block.ctypes.data % 64 :][:size]  # rows begin on a cache line


def release_memory() -> None:
    """Give the CPU buffers that are kept for later steps back to the system.

    Tensors that are in use stay valid.

    Example:
        >>> from lightning_gnn import ops
        >>> ops.release_memory()
    """
    global _peak
    with _lock:
        _blocks.clear()
        _peak = 0


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()  # another thread may have held it


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
