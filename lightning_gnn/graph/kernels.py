"""The compiled loops of the CSR. Unsigned indices spare Numba a test for negative ones."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import array, kernel
from lightning_gnn._cpu.simd import prefetch

# How many rows ahead a loop prefetches, and how many of a row's columns.
ROWS_AHEAD = 8
COLUMNS_AHEAD = 64
# How many single entries ahead it prefetches, and how many binary searches run together.
ENTRIES_AHEAD = 128
SEARCHES = 32


def on_tensors(compiled: Any, *args: Any) -> Any:
    """Call a kernel with CPU tensors in place of arrays, and get its results as tensors."""
    result = compiled(*[array(arg) if isinstance(arg, torch.Tensor) else arg for arg in args])
    if isinstance(result, tuple):
        return tuple(map(torch.from_numpy, result))
    return torch.from_numpy(result)


@kernel
def counting_sort(keys: Array, size: int) -> tuple[Array, Array]:
    """Sort keys below ``size`` stably: where each key's run begins, and the sorting order."""
    pointer = np.zeros(size + 2, np.int64)
    for key in keys:
        pointer[key + 2] += 1
    for i in range(2, size + 2):
        pointer[i] += pointer[i - 1]
    order = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        order[pointer[keys[i] + 1]] = i
        pointer[keys[i] + 1] += 1
    return pointer[: size + 1], order


@kernel
def diagonal(rowptr: Array, col: Array) -> Array:
    """The slots whose column is their row."""
    slots = [np.int64(0) for _ in range(0)]  # an empty list whose type Numba can infer
    for row in range(len(rowptr) - 1):
        for slot in range(rowptr[row], rowptr[row + 1]):
            if col[slot] == row:
                slots.append(np.int64(slot))
    return np.array(slots)


@kernel
def expand_rowptr(rowptr: Array, count: int) -> Array:
    """The row of each slot. Marks and a running sum have no branch that depends on a row."""
    out = np.zeros(count + 1, np.int32)
    for end in rowptr[1:]:
        out[np.uint64(end)] += 1
    total = np.int32(0)
    for slot in range(count):
        total += out[slot]
        out[slot] = total
    return out[:count]


@kernel
def coordinates(rowptr: Array, col: Array) -> Array:
    """``[2, slots]`` the column and the row of each slot, as an ``edge_index``."""
    out, rows = np.empty((2, len(col)), np.int64), expand_rowptr(rowptr, len(col))
    for slot in range(len(col)):
        out[0, slot], out[1, slot] = col[slot], rows[slot]
    return out


@kernel
def take(rowptr: Array, col: Array, starts: Array) -> tuple[Array, Array]:
    """The columns and slots of new rows ``rowptr``, which begin at ``starts`` in ``col``."""
    new_col, slots = np.empty(rowptr[-1], np.int32), np.empty(rowptr[-1], np.int64)
    for i in range(len(starts)):
        prefetch(col, starts[min(i + ROWS_AHEAD, len(starts) - 1)], 1)
        for slot in range(rowptr[i], rowptr[i + 1]):
            origin = starts[i] - rowptr[i] + slot
            new_col[np.uint64(slot)] = col[np.uint64(origin)]
            slots[np.uint64(slot)] = origin
    return new_col, slots


@kernel
def _append_inside(col: Array, start: int, end: int, bits: Array, slots: Array, count: int) -> int:
    """Append the slots whose source has its bit set to ``slots[:count]``. Returns the count."""
    for slot in range(np.uint64(start), np.uint64(end)):
        source = np.uint32(col[slot])
        slots[np.uint64(count)] = slot  # without a branch, which would be taken at random
        count += (bits[source >> np.uint32(6)] >> np.uint64(source & 63) & np.uint64(1)) != 0
    return count


@kernel
def induce(
    rowptr: Array, col: Array, num_cols: int, nodes: Array, groups: Array, local: Array
) -> tuple[Array, Array, Array]:
    """The edges within each group ``nodes[groups[g] : groups[g + 1]]``, whose nodes are distinct.

    Most edges lead outside, so a bit for each node, which stays in the cache, sifts them first.
    ``local`` is the renumbering table. Returns ``rowptr``, ``col`` and the original slots.
    """
    starts, ends = np.empty(len(nodes), np.int64), np.empty(len(nodes), np.int64)
    for i in range(len(nodes)):
        starts[i], ends[i] = rowptr[np.uint64(nodes[i])], rowptr[np.uint64(nodes[i] + 1)]
    bits = np.zeros(num_cols // 64 + 1, np.uint64)
    pointer = np.zeros(len(nodes) + 1, np.int64)
    capacity = min((ends - starts).sum(), 32 * len(nodes)) + 1
    sources, slots = np.empty(capacity, np.int32), np.empty(capacity, np.int64)
    count = 0
    for group in range(len(groups) - 1):
        members = range(groups[group], groups[group + 1])
        group_start = count
        for i in members:
            bit = np.uint64(1) << np.uint64(nodes[i] & 63)
            if bits[nodes[i] >> 6] & bit:
                raise ValueError("A node is listed twice. Give each once, as nodes.unique() does.")
            bits[nodes[i] >> 6] |= bit
        for i in members:
            ahead = min(i + ROWS_AHEAD, len(nodes) - 1)
            prefetch(col, starts[ahead], min(ends[ahead] - starts[ahead] + 15, COLUMNS_AHEAD))
            if count + ends[i] - starts[i] >= capacity:
                capacity = 2 * (count + ends[i] - starts[i])
                slots = np.concatenate((slots[:count], np.empty(capacity - count, np.int64)))
                sources = np.concatenate(
                    (sources[:group_start], np.empty(capacity - group_start, np.int32))
                )
            count = pointer[i + 1] = _append_inside(col, starts[i], ends[i], bits, slots, count)
        for i in members:
            local[nodes[i]] = i
        for k in range(group_start, count):
            sources[np.uint64(k)] = local[np.uint32(col[np.uint64(slots[np.uint64(k)])])]
        for i in members:
            local[nodes[i]] = -1
            bits[nodes[i] >> 6] = 0
    return pointer, sources[:count], slots[:count]


@kernel
def row_search(rowptr: Array, values: Array, rows: Array, bounds: Array) -> Array:
    """In each given row of sorted values, the first position that is not below its bound.

    Many searches take each step together and without a branch, so their cache misses overlap.
    """
    lows, sizes = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    for i in range(len(rows)):
        lows[i], sizes[i] = rowptr[rows[i]], rowptr[rows[i] + 1] - rowptr[rows[i]]
    for first in range(0, len(rows) if len(values) else 0, SEARCHES):
        last = min(first + SEARCHES, len(rows))
        longest = 1
        while longest:
            longest = 0
            for i in range(first, last):
                half = sizes[i] >> 1
                middle = np.uint64(min(lows[i] + half, len(values) - 1))
                below = (values[middle] < bounds[i]) & (sizes[i] > 0)
                lows[i] += below * (half + 1)
                sizes[i] = half - below * (1 - (sizes[i] & 1))
                prefetch(values, lows[i] + (sizes[i] >> 1), 1)
                longest |= sizes[i]
    return lows


@kernel
def gather(values: Array, positions: Array) -> Array:
    """``values[positions]``, with prefetching. The positions are not checked."""
    out = np.empty(len(positions), values.dtype)
    for i in range(len(positions)):
        prefetch(values, positions[min(i + ENTRIES_AHEAD, len(positions) - 1)], 1)
        out[i] = values[np.uint64(positions[i])]
    return out


@kernel
def concatenate_ranges(pointers: Array, chosen: Array) -> tuple[Array, Array]:
    """The ranges ``pointers[i] : pointers[i + 1]`` of the chosen ``i``, and where each begins."""
    starts = np.zeros(len(chosen) + 1, np.int64)
    for i, run in enumerate(chosen):
        if not 0 <= run < len(pointers) - 1:
            raise IndexError("a graph is out of range")
        starts[i + 1] = starts[i] + pointers[run + 1] - pointers[run]
    out = np.empty(starts[-1], np.int64)
    for i, run in enumerate(chosen):
        for position in range(starts[i], starts[i + 1]):
            out[position] = pointers[run] + position - starts[i]
    return out, starts


@kernel
def interleave_identity(rowptr: Array, col: Array) -> tuple[Array, Array, Array]:
    """The ``rowptr``, ``col`` and origins of ``CSR.beside_own``."""
    num_rows = len(rowptr) - 1
    new_rowptr = np.zeros(2 * num_rows + 1, np.int64)
    new_col, origin = (
        np.empty(num_rows + len(col), np.int32),
        np.empty(num_rows + len(col), np.int64),
    )
    for row in range(num_rows):
        loop_slot = rowptr[row] + row
        new_col[loop_slot], origin[loop_slot] = row, len(col)
        new_rowptr[2 * row + 1], new_rowptr[2 * row + 2] = loop_slot + 1, rowptr[row + 1] + row + 1
        for slot in range(rowptr[row], rowptr[row + 1]):
            new_col[slot + row + 1], origin[slot + row + 1] = col[slot], slot
    return new_rowptr, new_col, origin
