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

__all__: list[str] = []

# Smaller arrays are left to the C library, which keeps their memory anyway.
LEAST = 1 << 18
# The most blocks that are known, since a program may keep any number of results.
BLOCKS = 512
# The most bytes that are held, as a multiple of the most that were in use at once.
SLACK = 1.5
# The most bytes of one block, and of all that lie idle when one is added.
MOST = psutil.virtual_memory().total // 16

_blocks: list[tuple[np.ndarray, Any]] = []
"""Each with a weak reference to the array that uses it, the most recently taken one last."""
_peak = 0
_lock = threading.RLock()


def empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """As ``np.empty``. Keep this very array, or a tensor made of it, while any view is in use."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not LEAST <= size <= MOST:
        return np.empty(shape, dtype)
    with _lock:
        for place in range(len(_blocks) - 1, -1, -1):
            block, user = _blocks[place]
            if size <= len(block) <= 2 * size and user() is None:
                del _blocks[place]
                break
        else:
            block = _new(size + size // 16)  # the next batch is seldom larger by more
        out = block[:size].view(dtype).reshape(shape)
        _blocks.append((block, weakref.ref(out)))
    return out


def _new(size: int) -> np.ndarray:
    global _peak
    used = size + sum(len(block) for block, user in _blocks if user() is not None)
    _peak = max(_peak, used)
    room, kept = min(SLACK * _peak - used, MOST), []
    for block, user in reversed(_blocks):
        if user() is not None or (room := room - len(block)) >= 0:
            kept.append((block, user))
    _blocks[:] = reversed(kept[:BLOCKS])
    block = np.empty(size + 64, np.uint8)  # for which NumPy asks for huge pages
    return block[-block.ctypes.data % 64 :][:size]  # rows begin on a cache line


def release_memory() -> None:
    """Give the CPU buffers that are kept for later steps back to the system."""
    global _peak
    with _lock:
        _blocks.clear()
        _peak = 0


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()  # another thread may have held it


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
