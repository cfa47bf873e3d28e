"""The compiled loops of sampling. They share a file because Numba's cache sees no other.

A draw is a hash of a key and a node, so it depends on no order, thread or global state.
"""

from typing import Any

import numpy as np
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import kernel
from lightning_gnn._cpu.simd import prefetch

# How many entries ahead a scattered one is fetched.
AHEAD = 24
_STRIDE = np.uint64(0x9E3779B97F4A7C15)


@kernel
def _mix(z: Any) -> Any:
    """The output function of SplitMix64."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@kernel
def _uniform(state: Any) -> float:
    return (_mix(state) >> np.uint64(11)) * 2.0**-53


@kernel
def _below(state: Any, bound: int) -> int:
    return int(_uniform(state) * bound)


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
def visible_degrees(rowptr: Array, nodes: Array, hidden: Array) -> tuple[Array, Array]:
    """Each node's first slot, and how many of its slots are not among the sorted ``hidden``."""
    starts, degrees = np.empty(len(nodes), np.int64), np.empty(len(nodes), np.int64)
    for i in range(len(nodes)):
        prefetch(rowptr, nodes[min(i + AHEAD, len(nodes) - 1)], 1)
        starts[i], degrees[i] = rowptr[nodes[i]], rowptr[nodes[i] + 1] - rowptr[nodes[i]]
    if len(hidden):
        degrees -= np.searchsorted(hidden, starts + degrees) - np.searchsorted(hidden, starts)
    return starts, degrees


@kernel
def draw_evenly(
    rowptr: Array, nodes: Array, fanout: int, replace: bool, hidden: Array, key: Any
) -> tuple[Array, Array, Array]:
    """For each node the number of edges drawn; for each edge its slot and sampling weight."""
    starts, degrees = visible_degrees(rowptr, nodes, hidden)
    replace = replace and fanout >= 0
    counts = degrees.copy() if fanout < 0 else np.minimum(degrees, fanout)
    if replace:
        counts[counts > 0] = fanout
    slots, weights = np.empty(counts.sum(), np.int64), np.empty(counts.sum(), np.float32)
    end, key = 0, _mix(key + _STRIDE)
    for i in range(len(nodes)):
        begin, end, state = end, end + counts[i], _mix(key + np.uint64(nodes[i]))
        if replace:
            for j in range(begin, end):
                state += _STRIDE
                slots[j] = _below(state, degrees[i])
        elif counts[i] < degrees[i]:
            _choose(degrees[i], state, slots[begin:end])
        else:
            for j in range(counts[i]):
                slots[begin + j] = j
        first_hidden = np.searchsorted(hidden, starts[i]) if len(hidden) else 0
        weight = degrees[i] / counts[i]
        for j in range(begin, end):
            slot, skip = slots[j] + starts[i], first_hidden
            while skip < len(hidden) and hidden[skip] <= slot:  # count visible edges only
                slot, skip = slot + 1, skip + 1
            slots[j], weights[j] = slot, weight
    return counts, slots, weights


@kernel
def draw_by_weight(
    rowptr: Array, weight: Array, nodes: Array, fanout: int, replace: bool, key: Any
) -> tuple[Array, Array]:
    """For each row of positive weights, the number of slots drawn; and those slots."""
    counts = np.minimum(rowptr[1:] - rowptr[:-1], fanout)
    if replace:
        counts[counts > 0] = fanout
    slots = np.empty(counts.sum(), np.int64)
    end, key = 0, _mix(key + _STRIDE)
    for i in range(len(nodes)):
        begin, end, state = end, end + counts[i], _mix(key + np.uint64(nodes[i]))
        row = weight[rowptr[i] : rowptr[i + 1]].astype(np.float64)
        if replace:
            row = np.cumsum(row)
            for j in range(begin, end):
                state += _STRIDE
                found = np.searchsorted(row, _uniform(state) * row[-1], side="right")
                slots[j] = rowptr[i] + min(found, len(row) - 1)
        elif counts[i] == len(row):
            slots[begin:end] = np.arange(rowptr[i], rowptr[i + 1])
        else:  # the first of exponential clocks to ring (Efraimidis and Spirakis 2006)
            for j in range(len(row)):
                state += _STRIDE
                row[j] = -np.log1p(-_uniform(state)) / row[j]
            slots[begin:end] = rowptr[i] + np.argpartition(row, fanout)[:fanout]
    return counts, slots


@kernel
def draw_by_source(
    rowptr: Array, col: Array, nodes: Array, fanout: int, hidden: Array, key: Any
) -> tuple[Array, Array, Array]:
    """As :func:`draw_evenly`, keeping an edge if its source's number is below fanout / degree."""
    starts, degrees = visible_degrees(rowptr, nodes, hidden)
    counts, slots = np.zeros(len(nodes), np.int64), np.empty(degrees.sum() + 1, np.int64)
    end, key = 0, _mix(key + _STRIDE)
    for i in range(len(nodes)):
        begin, chance = end, fanout / degrees[i]
        skip = np.searchsorted(hidden, starts[i]) if len(hidden) else 0
        for slot in range(starts[i], rowptr[nodes[i] + 1]):
            if skip < len(hidden) and hidden[skip] == slot:
                skip += 1
                continue
            slots[end] = slot
            end += _uniform(key + _STRIDE * np.uint64(col[slot])) < chance
        counts[i] = end - begin
    weights = np.repeat(np.maximum(degrees / fanout, 1.0).astype(np.float32), counts)
    return counts, slots[:end].copy(), weights


@kernel
def numbers_of(nodes: Array, key: Any) -> Array:
    """A uniform number in [0, 1) for each node."""
    out, key = np.empty(len(nodes)), _mix(key + _STRIDE)
    for i in range(len(nodes)):
        out[i] = _uniform(key + _STRIDE * np.uint64(nodes[i]))
    return out


@kernel
def renumber(nodes: Array, local: Array, known: int) -> tuple[Array, Array]:
    """Each node's place in the batch, and the nodes that are new to it."""
    places, new = np.empty(len(nodes), np.int32), np.empty(len(nodes), np.int64)
    count = 0
    for i in range(len(nodes)):
        # Without a branch, so that the processor overlaps the cache misses of several nodes.
        prefetch(local, nodes[min(i + AHEAD, len(nodes) - 1)], 1)
        place = local[nodes[i]]
        fresh = place < 0
        place = known + count if fresh else place
        local[nodes[i]], places[i], new[count] = place, place, nodes[i]
        count += fresh
    return places, new[:count]


@kernel
def walk(rowptr: Array, col: Array, roots: Array, length: int, key: Any) -> Array:
    """``[length + 1, roots]`` walks against the edges. One that finds no edge stays."""
    out = np.empty((length + 1, len(roots)), np.int64)
    out[0], state = roots, _mix(key + _STRIDE)
    for step in range(length):
        for i in range(len(roots)):
            node, state = out[step, i], state + _STRIDE
            degree = rowptr[node + 1] - rowptr[node]
            out[step + 1, i] = col[rowptr[node] + _below(state, degree)] if degree else node
    return out


@kernel
def scale_to_degree(row: Array, col: Array, counts: Array, degrees: Array) -> Array:
    """Weights by which each row's edges from other nodes sum to its degree. A loop has 1."""
    others = counts.astype(np.float32)
    for slot in range(len(col)):
        if col[slot] == row[slot]:
            others[row[slot]] -= 1
    scales, weights = degrees / others, np.empty(len(col), np.float32)
    for slot in range(len(col)):
        weights[slot] = scales[np.uint32(row[slot])] if col[slot] != row[slot] else 1
    return weights


@kernel
def inverse_chances(row: Array, col: Array, shares: Array, draws: int) -> Array:
    """1 / P(an edge's source is drawn | its destination is), for draws of nodes by ``shares``.

    Both are missed with the probability ``missed[u] missed[v] (1 - odds[u] odds[v])^draws``.
    """
    hit, odds = -np.expm1(draws * np.log1p(-shares)), shares / (1 - shares)
    weights = np.empty(len(col), np.float32)
    for slot in range(len(col)):
        u, v = np.uint32(col[slot]), np.uint32(row[slot])
        t = min(odds[u] * odds[v], 1)
        change = -draws * t * (1 - (draws - 1) * t / 2)
        if draws * t > 3e-3:  # else two terms of the series are enough
            change = np.expm1(draws * np.log1p(-t))
        both = hit[u] * hit[v] + (1 - hit[u]) * (1 - hit[v]) * change
        weights[slot] = hit[v] / both if u != v and both > 1e-6 * hit[u] * hit[v] else 1
    return weights


@kernel
def own_hops(
    rowptr: Array, col: Array, roots: Array, fanouts: Array, hidden: Array, key: Any, local: Array
) -> tuple[Array, Array]:
    """For each root, drawn apart from all others, the nodes of its hops; and where each begins."""
    firsts, found = np.zeros(len(roots) + 1, np.int64), [np.empty(0, np.int64)]
    for r in range(len(roots)):
        own_key, start = _mix(key + _STRIDE * np.uint64(roots[r])), len(found)
        found.append(renumber(roots[r : r + 1].astype(np.int32), local, 0)[1])
        for fanout in fanouts:
            drawn = draw_evenly(rowptr, found[-1], fanout, False, hidden, own_key)[1]
            found.append(renumber(col[drawn], local, 0)[1])
        firsts[r + 1] = firsts[r]
        for hop in found[start:]:
            local[hop] = -1
            firsts[r + 1] += len(hop)
    nodes, size = np.empty(firsts[-1], np.int64), 0
    for hop in found:
        nodes[size : size + len(hop)] = hop
        size += len(hop)
    return nodes, firsts


@kernel
def _cell(table: Array, root: int, node: int) -> int:
    """Where a node is, or goes, in a hash table whose rows are (root, node, place)."""
    mask = len(table) - 1
    cell = (node * 0x9E3779B1 >> 15) & mask
    while table[cell, 0] == root and table[cell, 1] != node:
        cell = (cell + 1) & mask
    return cell


@kernel
def draw_between(
    starts: Array, ends: Array, hidden: Array, states: Array, fanout: int, recent: bool
) -> tuple[Array, Array, Array]:
    """From each run of positions but the sorted ``hidden``, the last ones or a uniform subset.

    Returns the counts, the positions and their sampling weights.
    """
    skips, degrees = np.zeros(len(starts), np.int64), ends - starts
    if len(hidden):
        skips = np.searchsorted(hidden, starts)
        degrees -= np.searchsorted(hidden, ends) - skips
    counts = degrees.copy() if fanout < 0 else np.minimum(degrees, fanout)
    places, weights = np.empty(counts.sum(), np.int64), np.empty(counts.sum(), np.float32)
    end = 0
    for i in range(len(starts)):
        begin, end = end, end + counts[i]
        if recent or counts[i] == degrees[i]:
            for j in range(begin, end):
                places[j] = degrees[i] - end + j
        else:
            _choose(degrees[i], states[i], places[begin:end])
        for j in range(begin, end):
            place, skip = places[j] + starts[i], skips[i]
            while skip < len(hidden) and hidden[skip] <= place:
                place, skip = place + 1, skip + 1
            places[j], weights[j] = place, degrees[i] / counts[i]
    return counts, places, weights


@kernel
def states_of(key: Any, roots: Array, times: Array, nodes: Array) -> Array:
    """A generator's state for each node as it is reached from a root at a time."""
    states, key = np.empty(len(nodes), np.uint64), _mix(key + _STRIDE)
    for i in range(len(nodes)):
        own = _mix(_mix(key + np.uint64(roots[i])) + times[i])
        states[i] = _mix(own + np.uint64(nodes[i]))
    return states


@kernel
def renumber_apart(
    nodes: Array, firsts: Array, sources: Array, edges: Array
) -> tuple[Array, Array, Array]:
    """As :func:`renumber`, for each root apart, in a hash table that stays in the cache.

    Args:
        nodes: The batch so far, hop by hop, and root by root within a hop.
        firsts: ``[hops, roots + 1]`` where each root's nodes of each hop begin.
        sources: Of the new edges, root by root.
        edges: ``[roots + 1]`` where each root's edges begin.

    Returns:
        Each source's place in the batch, the new nodes, and the next row of ``firsts``.
    """
    sizes = (firsts[:, 1:] - firsts[:, :-1]).sum(0) + edges[1:] - edges[:-1]
    room = 16
    while len(sizes) and room < 4 * sizes.max():
        room *= 2
    table = np.full((room, 3), -1, np.int32)
    places, new = np.empty(len(sources), np.int32), np.empty(len(sources), np.int64)
    following, count = np.full(len(edges), len(nodes), np.int64), 0
    for root in range(len(sizes)):
        for hop in range(len(firsts)):
            for place in range(firsts[hop, root], firsts[hop, root + 1]):
                cell = _cell(table, root, nodes[place])
                table[cell, 0], table[cell, 1], table[cell, 2] = root, nodes[place], place
        for edge in range(edges[root], edges[root + 1]):
            node = np.int64(sources[edge])
            cell = _cell(table, root, node)
            if table[cell, 0] != root:
                table[cell, 0], table[cell, 1], table[cell, 2] = root, node, len(nodes) + count
                new[count] = node
                count += 1
            places[edge] = table[cell, 2]
        following[root + 1] += count
    return places, new[:count], following
