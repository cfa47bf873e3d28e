"""Number equal rows, and look pairs up."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray as Array

from lightning_gnn.tasks.link import kernels


def numbered(*keys: Array | None) -> tuple[Array, Array]:
    """A number for each row, rising with the keys, and the first row that has each number."""
    given = [key for key in keys if key is not None]
    order, fresh = np.lexsort(given[::-1]), np.arange(len(given[0])) == 0
    for key in given:
        fresh[1:] |= key[order[1:]] != key[order[:-1]]
    numbers = np.empty(len(order), np.int64)
    numbers[order] = fresh.cumsum() - 1
    return numbers, order[fresh]


def spread(starts: Array, ends: Array) -> tuple[Array, Array]:
    """All positions of some runs, each with the number of its run."""
    runs = np.repeat(np.arange(len(starts)), counts := ends - starts)
    return runs, np.arange(len(runs)) + (starts - counts.cumsum() + counts)[runs]


def taken(values: Array | None, index: Array | slice) -> Array | None:
    return None if values is None else values[index]


@dataclass(frozen=True, eq=False)
class PairIndex:
    """Entries sorted by row, key and time. Without times, ``times`` is empty."""

    rowptr: Array
    keys: Array
    times: Array

    @staticmethod
    def of(rows: Array, keys: Array, times: Array | None, size: int) -> "PairIndex":
        order = np.lexsort((keys, rows) if times is None else (times, keys, rows))
        rowptr = np.append(0, np.bincount(rows, minlength=size).cumsum())
        return PairIndex(rowptr, keys[order], rowptr[:0] if times is None else times[order])

    def contains(self, rows: Array, keys: Array, times: Array | None) -> Array:
        """Whether each entry is there: at its time, or without one at any."""
        when = self.times[:0] if times is None else times
        return kernels.contains(self.rowptr, self.keys, self.times, rows, keys, when)

    def earlier(self, rows: Array, keys: Array, times: Array) -> tuple[Array, Array]:
        """The positions from and to which the entries before each time lie."""
        return kernels.earlier(self.rowptr, self.keys, self.times, rows, keys, times)
