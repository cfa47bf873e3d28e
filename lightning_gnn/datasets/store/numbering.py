"""Number texts in the order in which they first come, without keeping them."""

import numpy as np
import pyarrow as pa
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import kernel
from lightning_gnn._cpu.simd import prefetch
from lightning_gnn.graph.schema import text_arrays

_AHEAD = 16


class Numbering:
    """A hash table with 16 bytes a slot: 96 bits of a text's hash, and its number plus 1.

    Among a billion distinct texts, the chance that two share those bits is 1e-11. Arrow's tables
    cannot be kept from one chunk to the next.
    """

    def __init__(self) -> None:
        self.count = 0
        self._slots = np.zeros((16, 2), np.uint64)

    def add(self, texts: pa.Array) -> tuple[Array, Array]:
        """Each text's number, and the positions of those that have come for the first time."""
        if (needed := 1.4 * (self.count + len(texts))) > len(self._slots):
            larger = np.zeros((1 << int(needed).bit_length(), 2), np.uint64)
            _move(self._slots, larger)
            self._slots = larger
        hashes = _hashes(*(part.numpy() for part in text_arrays(texts)))
        numbers, is_new = np.empty(len(texts), np.int32), np.zeros(len(texts), bool)
        self.count = _insert(self._slots, hashes, self.count, numbers, is_new)
        return numbers, np.flatnonzero(is_new)


@kernel
def _hashes(ends: Array, data: Array) -> Array:
    out = np.empty((len(ends) - 1, 2), np.uint64)
    for i in range(len(out)):
        first, second = np.uint64(0xCBF29CE484222325), np.uint64(0x2545F4914F6CDD1D)
        for byte in data[ends[i] : ends[i + 1]]:
            first = (first ^ np.uint64(byte)) * np.uint64(0xBF58476D1CE4E5B9)
            first ^= first >> np.uint64(31)
            second = (second + np.uint64(byte)) * np.uint64(0x9E3779B97F4A7C15)
            second ^= second >> np.uint64(29)
        out[i, 0], out[i, 1] = first, second << np.uint64(32)
    return out


@kernel
def _insert(slots: Array, hashes: Array, count: int, numbers: Array, is_new: Array) -> int:
    mask, low = np.uint64(len(slots) - 1), np.uint64(0xFFFFFFFF)
    for i in range(len(hashes)):
        prefetch(slots, 2 * np.int64(hashes[min(i + _AHEAD, len(hashes) - 1), 0] & mask), 2)
        first, second = hashes[i]
        place = first & mask
        while slots[place, 1] and (slots[place, 0] != first or slots[place, 1] & ~low != second):
            place = (place + np.uint64(1)) & mask
        if not slots[place, 1]:
            count += 1
            slots[place, 0], slots[place, 1] = first, second | np.uint64(count)
            is_new[i] = True
        numbers[i] = np.int64(slots[place, 1] & low) - 1
    return count


@kernel
def _move(slots: Array, larger: Array) -> None:
    mask = np.uint64(len(larger) - 1)
    for i in range(len(slots)):
        if slots[i, 1]:
            place = slots[i, 0] & mask
            while larger[place, 1]:
                place = (place + np.uint64(1)) & mask
            larger[place, 0], larger[place, 1] = slots[i, 0], slots[i, 1]
