"""Array operations on lists of edges, and an index in which to look pairs up."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import array
from lightning_gnn.errors import InputError
from lightning_gnn.graph import Graph
from lightning_gnn.tasks.link import kernels


def unique_rows(*columns: Array | None) -> tuple[Array, Array]:
    """Each row's rank among the distinct rows, and the first occurrence of each distinct row.

    Columns that are None are skipped. ``np.unique(axis=0)`` would need one type for all columns.
    """
    keys = [column for column in columns if column is not None]
    order = np.lexsort(keys[::-1])
    is_first = np.arange(len(order)) == 0
    for key in keys:
        is_first[1:] |= key[order[1:]] != key[order[:-1]]
    inverse = np.empty_like(order)
    inverse[order] = is_first.cumsum() - 1
    return inverse, order[is_first]


def expand_ranges(starts: Array, ends: Array) -> tuple[Array, Array]:
    """For all positions in the ranges ``starts[i]:ends[i]``: their ``i``, and the positions."""
    counts = ends - starts
    rows = np.arange(len(starts)).repeat(counts)
    return rows, np.arange(len(rows)) + (ends - counts.cumsum())[rows]


def equal_keys(left: Array, right: Array) -> tuple[Array, Array]:
    """All ``i`` and ``j`` with ``left[i] == right[j]``, sorted by ``i`` and then by ``j``."""
    order = right.argsort(kind="stable")
    right = right[order]
    rows, positions = expand_ranges(right.searchsorted(left), right.searchsorted(left, "right"))
    return rows, order[positions]


def padded(rows: Array, values: Array, num_rows: int) -> Array:
    """``[num_rows, most, ...]`` the values of each row, padded with -1. ``rows`` is sorted."""
    columns = np.arange(len(rows)) - rows.searchsorted(rows)
    table = np.full((num_rows, columns.max(initial=0) + 1, *values.shape[1:]), -1)
    table[rows, columns] = values
    return table


def take(values: Any, index: Array | slice) -> Any:
    """``values[index]``, or None for None."""
    return None if values is None else values[index]


def edge_ends(graph: Graph, slots: Array | slice) -> list[Array]:
    """The sources and the targets of some edges, as int64."""
    return [array(end)[slots].astype(np.int64) for end in (graph.csr.col, graph.csr.row)]


class PairIndex(NamedTuple):
    """A CSR whose entries are sorted by key and then by time. Without times, ``times`` is empty."""

    rowptr: Array
    keys: Array
    times: Array

    @staticmethod
    def of(rows: Array, keys: Array, times: Array | None, num_rows: int) -> "PairIndex":
        """Sort a list of entries into an index."""
        order = np.lexsort((keys, rows) if times is None else (times, keys, rows))
        rowptr = np.append(0, np.bincount(rows, minlength=num_rows).cumsum())
        return PairIndex(rowptr, keys[order], rowptr[:0] if times is None else times[order])

    def contains(self, rows: Array, keys: Array, times: Array | None) -> Array:
        """Whether each entry is in the index: at exactly its time, or without times at any."""
        _check_lengths(rows, keys, times)
        return kernels.contains(*self, rows, keys, self.times[:0] if times is None else times)

    def earlier(self, rows: Array, keys: Array, times: Array) -> tuple[Array, Array]:
        """The range of positions of the entries with each row and key, before each time."""
        _check_lengths(rows, keys, times)
        return kernels.earlier(*self, rows, keys, times)


def _check_lengths(rows: Array, keys: Array, times: Array | None) -> None:
    if keys.shape != rows.shape or (times is not None and times.shape != rows.shape):
        raise InputError(f"There are {len(rows)} sources. Give one target and one time for each.")
