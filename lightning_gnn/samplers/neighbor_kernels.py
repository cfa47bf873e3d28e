"""The compiled loops of neighbour sampling."""

from typing import Any

import numpy as np
from numpy import ndarray as Array

from lightning_gnn.jit import kernel

_STRIDE = np.uint64(0x9E3779B97F4A7C15)


@kernel
def _mix(z: Any) -> Any:
    """The output function of SplitMix64."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@kernel
def _below(state: Any, bound: int) -> int:
    return int((_mix(state) >> np.uint64(11)) * 2.0**-53 * bound)


@kernel
def _choose(total: int, state: Any, out: Array) -> None:
    """Fill ``out`` with a uniform subset of ``range(total)``."""
    wanted = len(out)
    if wanted * wanted <= 16 * total:  # Floyd's draw, whose cost does not grow with the degree
        for i in range(wanted):
            state += _STRIDE
            top = total - wanted + i
            pick, taken = _below(state, top + 1), False
            for j in range(i):
                taken |= out[j] == pick
            out[i] = top if taken else pick
    else:  # one pass over the row, where Floyd's search for repeats would cost more
        chosen = 0
        for position in range(total):
            state += _STRIDE
            if _below(state, total - position) < wanted - chosen:
                out[chosen] = position
                chosen += 1


@kernel
def draw_slots(
    rowptr: Array, nodes: Array, fanout: int, hidden: Array, key: Any
) -> tuple[Array, Array, Array]:
    """For each node the number of edges drawn; for each edge its slot and sampling weight."""
    starts, degrees = rowptr[nodes], rowptr[nodes + 1] - rowptr[nodes]
    if len(hidden):
        degrees -= np.searchsorted(hidden, starts + degrees) - np.searchsorted(hidden, starts)
    counts = degrees.copy() if fanout < 0 else np.minimum(degrees, fanout)
    slots, weights = np.empty(counts.sum(), np.int64), np.empty(counts.sum(), np.float32)
    end, key = 0, _mix(key + _STRIDE)
    for i in range(len(nodes)):
        begin, end = end, end + counts[i]
        if counts[i] < degrees[i]:
            _choose(degrees[i], _mix(key + np.uint64(nodes[i])), slots[begin:end])
        else:
            for j in range(counts[i]):
                slots[begin + j] = j
        first_hidden = np.searchsorted(hidden, starts[i]) if len(hidden) else 0
        for j in range(begin, end):
            slot, skip = slots[j] + starts[i], first_hidden
            while skip < len(hidden) and hidden[skip] <= slot:  # count visible edges only
                slot, skip = slot + 1, skip + 1
            slots[j], weights[j] = slot, degrees[i] / counts[i]
    return counts, slots, weights


@kernel
def renumber(nodes: Array, local: Array, known: int) -> tuple[Array, Array]:
    """Each node's place in the batch, and the nodes that are new to it."""
    places, new = np.empty(len(nodes), np.int32), np.empty(len(nodes), np.int64)
    count = 0
    for i in range(len(nodes)):
        # Without a branch, so that the processor overlaps the cache misses of several nodes.
        place = local[nodes[i]]
        fresh = place < 0
        place = known + count if fresh else place
        local[nodes[i]], places[i], new[count] = place, place, nodes[i]
        count += fresh
    return places, new[:count]
