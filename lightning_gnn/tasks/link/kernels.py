"""The compiled searches among links.

They share a file because Numba's cache misses changes to a callee in another file. ``rowptr``,
``keys`` and ``times`` are a ``PairIndex``. Empty ``query_times`` stand for a static graph.
"""

import numpy as np
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import kernel


@kernel
def _lower_bound(values: Array, start: int, end: int, wanted: float) -> int:
    while start < end:
        middle = (start + end) >> 1
        if values[middle] < wanted:
            start = middle + 1
        else:
            end = middle
    return start


@kernel
def _check_row(rowptr: Array, row: int) -> None:
    """Plugins pass the nodes of their own pairs."""
    if not 0 <= row < len(rowptr) - 1:
        raise IndexError("A pair names a node that does not exist.")


@kernel
def _has_entry(
    rowptr: Array, keys: Array, times: Array, row: int, key: int, query_times: Array, i: int
) -> bool:
    _check_row(rowptr, row)
    end = rowptr[row + 1]
    position = _lower_bound(keys, rowptr[row], end, key)
    if position == end or keys[position] != key:
        return False
    if not len(query_times):
        return True
    end = _lower_bound(keys, position, end, key + 1)
    position = _lower_bound(times, position, end, query_times[i])
    return position < end and times[position] == query_times[i]


@kernel
def contains(
    rowptr: Array, keys: Array, times: Array, rows: Array, query_keys: Array, query_times: Array
) -> Array:
    """Whether each row has its key; with times, at exactly its time."""
    out = np.empty(len(rows), np.bool_)
    for i, row in enumerate(rows):
        out[i] = _has_entry(rowptr, keys, times, row, query_keys[i], query_times, i)
    return out


@kernel
def earlier(
    rowptr: Array, keys: Array, times: Array, rows: Array, query_keys: Array, query_times: Array
) -> tuple[Array, Array]:
    """Where each row's entries with its key begin, and where those before its time end."""
    starts = np.empty(len(rows), np.int64)
    ends = np.empty_like(starts)
    for i, row in enumerate(rows):
        _check_row(rowptr, row)
        starts[i] = _lower_bound(keys, rowptr[row], rowptr[row + 1], query_keys[i])
        key_end = _lower_bound(keys, starts[i], rowptr[row + 1], query_keys[i] + 1)
        ends[i] = _lower_bound(times, starts[i], key_end, query_times[i])
    return starts, ends


@kernel
def draw_allowed(
    rowptr: Array,
    keys: Array,
    times: Array,
    query_times: Array,
    draws: Array,
    pool: Array,
    uniform: Array,
) -> Array:
    """For each draw a uniform node among those that its query allows, or -1, by scanning them all.

    A row of ``draws`` holds a number, the query's source, the offset of its keys (-1 if known
    links are allowed), two nodes that are not allowed, and its start and end in ``pool``.
    Consecutive rows of one number share a scan. ``uniform`` has a random number from [0, 1) for
    each.
    """
    out = np.full(len(draws), -1, np.int64)
    allowed = np.empty(len(pool), np.int64)
    count = 0
    for i in range(len(draws)):
        query, source, offset, answer, self_loop, start, end = draws[i]
        if not i or query != draws[i - 1, 0]:
            count = 0
            for node in pool[start:end]:
                if node in (answer, self_loop):
                    continue
                key = offset + node
                if offset < 0 or not _has_entry(rowptr, keys, times, source, key, query_times, i):
                    allowed[count] = node
                    count += 1
        if count:
            out[i] = allowed[int(uniform[i] * count)]
    return out


@kernel
def common(rowptr: Array, col: Array, left: Array, right: Array) -> Array:
    """``[matches, 3]`` for each column that two sorted rows share: the pair, and its two slots."""
    matches = np.empty((len(left) + 16, 3), np.int64)
    count = 0
    for i in range(len(left)):
        short, long = left[i], right[i]
        _check_row(rowptr, short)
        _check_row(rowptr, long)
        if rowptr[short + 1] - rowptr[short] > rowptr[long + 1] - rowptr[long]:
            short, long = long, short
        long_slot, end = rowptr[long], rowptr[long + 1]
        for slot in range(rowptr[short], rowptr[short + 1]):
            long_slot = _lower_bound(col, long_slot, end, col[slot])
            if long_slot < end and col[long_slot] == col[slot]:
                if count == len(matches):
                    matches = np.concatenate((matches, np.empty_like(matches)))
                matches[count] = i, slot, long_slot
                count += 1
    return matches[:count]
