"""The compiled searches among links. They share a file because Numba's cache sees no other.

An array of times that is empty stands for a graph without any.
"""

import numpy as np
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import kernel


@kernel
def _lowest(values: Array, start: int, end: int, wanted: float) -> int:
    while start < end:
        middle = (start + end) >> 1
        if values[middle] < wanted:
            start = middle + 1
        else:
            end = middle
    return start


@kernel
def _known(
    rowptr: Array, keys: Array, times: Array, row: int, key: int, when: Array, i: int
) -> bool:
    end = rowptr[row + 1]
    place = _lowest(keys, rowptr[row], end, key)
    if place == end or keys[place] != key:
        return False
    if not len(when):
        return True
    end = _lowest(keys, place, end, key + 1)
    place = _lowest(times, place, end, when[i])
    return place < end and times[place] == when[i]


@kernel
def contains(
    rowptr: Array, keys: Array, times: Array, rows: Array, wanted: Array, when: Array
) -> Array:
    """Whether each row has its key; with times, at exactly its time."""
    out = np.empty(len(rows), np.bool_)
    for i in range(len(rows)):
        out[i] = _known(rowptr, keys, times, rows[i], wanted[i], when, i)
    return out


@kernel
def earlier(
    rowptr: Array, keys: Array, times: Array, rows: Array, wanted: Array, when: Array
) -> tuple[Array, Array]:
    """Where each row's entries with its key begin, and where those before its time end."""
    starts, ends = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    for i in range(len(rows)):
        end = rowptr[rows[i] + 1]
        starts[i] = _lowest(keys, rowptr[rows[i]], end, wanted[i])
        ends[i] = _lowest(times, starts[i], _lowest(keys, starts[i], end, wanted[i] + 1), when[i])
    return starts, ends


@kernel
def draw_allowed(
    rowptr: Array,
    keys: Array,
    times: Array,
    when: Array,
    asked: Array,
    pool: Array,
    numbers: Array,
) -> Array:
    """For each of the uniform ``numbers`` one of its query's allowed nodes, by a scan; or -1.

    A row of ``asked`` is: the query's number, its source, the offset of its keys (-1 if known
    links are allowed), two nodes that are not allowed, and its start and end in ``pool``.
    """
    out, allowed, count = np.full(len(asked), -1, np.int64), np.empty(len(pool), np.int64), 0
    for i in range(len(asked)):
        query, source, offset, first, second, start, end = asked[i]
        if not i or query != asked[i - 1, 0]:
            count = 0
            for node in pool[start:end]:
                if node in (first, second):
                    continue
                if offset < 0 or not _known(rowptr, keys, times, source, offset + node, when, i):
                    allowed[count] = node
                    count += 1
        if count:
            out[i] = allowed[int(numbers[i] * count)]
    return out


@kernel
def common(rowptr: Array, col: Array, left: Array, right: Array) -> Array:
    """``[found, 3]`` for each column that two sorted rows share: the pair, and its two slots."""
    found, count = np.empty((len(left) + 16, 3), np.int64), 0
    for i in range(len(left)):
        a, b = left[i], right[i]
        if rowptr[a + 1] - rowptr[a] > rowptr[b + 1] - rowptr[b]:
            a, b = b, a
        other, end = rowptr[b], rowptr[b + 1]
        for slot in range(rowptr[a], rowptr[a + 1]):
            other = _lowest(col, other, end, col[slot])
            if other < end and col[other] == col[slot]:
                if count == len(found):
                    found = np.concatenate((found, np.empty_like(found)))
                found[count, 0], found[count, 1], found[count, 2] = i, slot, other
                count += 1
    return found[:count]
