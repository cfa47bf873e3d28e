"""The compiled loops of sampling.

They share a file because Numba's cache does not notice when a callee in another file changes.
A draw is a hash of a key and a node, so it depends on no order, thread or global state.
"""

from typing import Any

import numpy as np
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import kernel
from lightning_gnn._cpu.simd import prefetch

# How many entries ahead a loop prefetches.
AHEAD = 24
# The increment of SplitMix64's state.
_STRIDE = np.uint64(0x9E3779B97F4A7C15)

u = np.uint64  # an unsigned index needs no test for a negative one


@kernel
def _mix(z: Any) -> Any:
    """The output function of SplitMix64."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@kernel
def _uniform(state: Any) -> float:
    return np.int64(_mix(state) >> np.uint64(11)) * 2.0**-53


@kernel
def _integer_below(state: Any, bound: int) -> int:
    return int(_uniform(state) * bound)


@kernel
def _choose_subset(total: int, state: Any, out: Array, begin: int, wanted: int) -> None:
    """Fill ``out[begin : begin + wanted]`` with a uniform subset of ``range(total)``."""
    if wanted * wanted <= 16 * total:  # Floyd's draw, whose cost does not grow with the degree
        for i in range(wanted):
            state += _STRIDE
            top = total - wanted + i
            pick = _integer_below(state, top + 1)
            taken = False
            for j in range(i):
                taken |= out[u(begin + j)] == pick
            out[u(begin + i)] = top if taken else pick
    else:  # one pass over the row, where Floyd's search for repeats would cost more
        chosen = 0
        for position in range(total):
            state += _STRIDE
            out[u(begin + chosen)] = position  # without a branch, which would be taken at random
            chosen += _integer_below(state, total - position) < wanted - chosen
            if chosen == wanted:
                break


@kernel
def row_ranges(rowptr: Array, nodes: Array) -> tuple[Array, Array]:
    """Where the slots of each node begin and end."""
    starts, ends = np.empty(len(nodes), np.int64), np.empty(len(nodes), np.int64)
    for i in range(len(nodes)):
        prefetch(rowptr, nodes[min(i + AHEAD, len(nodes) - 1)], 1)
        starts[i], ends[i] = rowptr[nodes[i]], rowptr[nodes[i] + 1]
    return starts, ends


@kernel
def visible_degrees(starts: Array, ends: Array, hidden: Array) -> Array:
    """How many slots of each range are not among the sorted ``hidden``."""
    degrees = ends - starts
    if len(hidden):
        degrees -= np.searchsorted(hidden, ends) - np.searchsorted(hidden, starts)
    return degrees


@kernel
def _node_states(key: Any, nodes: Array) -> Array:
    """A random generator's state for each node."""
    states = np.empty(len(nodes), np.uint64)
    key = _mix(key + _STRIDE)
    for i in range(len(nodes)):
        states[i] = _mix(key + np.uint64(nodes[i]))
    return states


@kernel
def draw_between(
    starts: Array, ends: Array, hidden: Array, states: Array, fanout: int, replace: bool, last: bool
) -> tuple[Array, Array, Array]:
    """Draw ``fanout`` slots (-1: all) from each range, but none of the sorted ``hidden``.

    They are the ``last`` ones of the range, or else are drawn uniformly with its random state.

    Returns:
        For each range the number of edges drawn; for each edge its slot and sampling weight.
    """
    degrees = visible_degrees(starts, ends, hidden)
    replace = replace and fanout >= 0
    counts = degrees.copy() if fanout < 0 else np.minimum(degrees, fanout)
    if replace:
        counts[counts > 0] = fanout
    slots, weights = np.empty(counts.sum(), np.int64), np.empty(counts.sum(), np.float32)
    end = 0
    for i in range(len(starts)):
        begin, end = end, end + counts[i]
        # First choose among the range's visible edges, numbered from 0.
        if replace:
            state = states[i]
            for j in range(begin, end):
                state += _STRIDE
                slots[j] = _integer_below(state, degrees[i])
        elif last or counts[i] == degrees[i]:
            for j in range(begin, end):
                slots[j] = degrees[i] - end + j
        else:
            _choose_subset(degrees[i], states[i], slots, begin, end - begin)
        first_hidden = np.searchsorted(hidden, starts[i]) if len(hidden) else 0
        weight, start = degrees[i] / counts[i], starts[i]
        for j in range(u(begin), u(end)):
            slot = slots[j] + start
            next_hidden = first_hidden
            while next_hidden < len(hidden) and hidden[next_hidden] <= slot:
                slot += 1
                next_hidden += 1
            slots[j], weights[j] = slot, weight
    return counts, slots, weights


@kernel
def draw_evenly(
    rowptr: Array, nodes: Array, fanout: int, replace: bool, hidden: Array, key: Any
) -> tuple[Array, Array, Array]:
    """``draw_between`` uniformly from the rows of ``nodes``."""
    starts, ends = row_ranges(rowptr, nodes)
    return draw_between(starts, ends, hidden, _node_states(key, nodes), fanout, replace, False)


@kernel
def draw_by_weight(
    rowptr: Array, weight: Array, nodes: Array, fanout: int, replace: bool, key: Any
) -> tuple[Array, Array]:
    """For each row of positive weights, the number of slots drawn; and those slots."""
    counts = np.minimum(rowptr[1:] - rowptr[:-1], fanout)
    if replace:
        counts[counts > 0] = fanout
    slots = np.empty(counts.sum(), np.int64)
    end = 0
    for i, state in enumerate(_node_states(key, nodes)):
        begin, end = end, end + counts[i]
        row = weight[rowptr[i] : rowptr[i + 1]].astype(np.float64)
        if replace:
            row = np.cumsum(row)
            for j in range(begin, end):
                state += _STRIDE
                pick = np.searchsorted(row, _uniform(state) * row[-1], side="right")
                slots[j] = rowptr[i] + min(pick, len(row) - 1)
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
    """As ``draw_evenly``, keeping an edge if its source's number is below fanout / degree."""
    starts, ends = row_ranges(rowptr, nodes)
    degrees = visible_degrees(starts, ends, hidden)
    counts, slots = np.zeros(len(nodes), np.int64), np.empty(degrees.sum() + 1, np.int64)
    key = _mix(key + _STRIDE)
    end = 0
    for i in range(len(nodes)):
        begin = end
        probability = fanout / degrees[i]
        next_hidden = np.searchsorted(hidden, starts[i]) if len(hidden) else 0
        for slot in range(starts[i], ends[i]):
            if next_hidden < len(hidden) and hidden[next_hidden] == slot:
                next_hidden += 1
                continue
            slots[end] = slot
            end += _uniform(key + _STRIDE * np.uint64(col[slot])) < probability
        counts[i] = end - begin
    weights = np.repeat(np.maximum(degrees / fanout, 1.0).astype(np.float32), counts)
    return counts, slots[:end].copy(), weights


@kernel
def uniform_by_node(nodes: Array, key: Any) -> Array:
    """A uniform number in [0, 1) for each node."""
    out = np.empty(len(nodes))
    key = _mix(key + _STRIDE)
    for i in range(len(nodes)):
        out[i] = _uniform(key + _STRIDE * np.uint64(nodes[i]))
    return out


@kernel
def renumber(nodes: Array, table: Array, batch_nodes: int) -> tuple[Array, Array]:
    """Each node's position in a batch of ``batch_nodes`` so far, and the nodes that are new to it.

    ``table`` is the renumbering table, into which the new nodes are entered.
    """
    positions, new = np.empty(len(nodes), np.int32), np.empty(len(nodes), np.int64)
    count = 0
    for i in range(len(nodes)):
        # Without a branch, so that the processor overlaps the cache misses of several nodes.
        prefetch(table, nodes[u(min(i + 2 * AHEAD, len(nodes) - 1))], 1)
        node = nodes[u(i)]
        position = table[u(node)]
        is_new = position < 0
        position = batch_nodes + count if is_new else position
        table[u(node)], positions[u(i)], new[u(count)] = position, position, node
        count += is_new
    return positions, new[:count]


@kernel
def walk(rowptr: Array, col: Array, roots: Array, length: int, key: Any) -> Array:
    """``[length + 1, roots]`` walks against the edges. One that finds no edge stays."""
    out = np.empty((length + 1, len(roots)), np.int64)
    out[0] = roots
    state = _mix(key + _STRIDE)
    for step in range(length):
        for i in range(len(roots)):
            state += _STRIDE
            node = out[step, i]
            degree = rowptr[node + 1] - rowptr[node]
            out[step + 1, i] = col[rowptr[node] + _integer_below(state, degree)] if degree else node
    return out


@kernel
def scale_to_degree(row: Array, col: Array, counts: Array, degrees: Array) -> Array:
    """Weights by which each row's edges from other nodes sum to its degree. A loop has 1."""
    without_loops = counts.astype(np.float32)
    for slot in range(len(col)):
        if col[slot] == row[slot]:
            without_loops[row[slot]] -= 1
    scales = degrees / without_loops
    weights = np.empty(len(col), np.float32)
    for slot in range(len(col)):
        weights[slot] = scales[np.uint32(row[slot])] if col[slot] != row[slot] else 1
    return weights


@kernel
def inverse_probabilities(row: Array, col: Array, shares: Array, draws: int) -> Array:
    """1 / P(an edge's source is drawn | its destination is), for draws of nodes by ``shares``.

    Both are missed with the probability ``missed[u] missed[v] (1 - odds[u] odds[v])^draws``.
    """
    hit = -np.expm1(draws * np.log1p(-shares))
    odds = shares / (1 - shares)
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
def hops_by_root(
    rowptr: Array, col: Array, roots: Array, fanouts: Array, hidden: Array, key: Any, table: Array
) -> tuple[Array, Array]:
    """The nodes of each root's hops, drawn independently of the others; and where they begin."""
    ptr = np.zeros(len(roots) + 1, np.int64)
    frontiers = [np.empty(0, np.int64)]
    for r in range(len(roots)):
        root_key = _mix(key + _STRIDE * np.uint64(roots[r]))
        start = len(frontiers)
        frontiers.append(renumber(roots[r : r + 1].astype(np.int32), table, 0)[1])
        for fanout in fanouts:
            drawn = draw_evenly(rowptr, frontiers[-1], fanout, False, hidden, root_key)[1]
            frontiers.append(renumber(col[drawn], table, 0)[1])
        ptr[r + 1] = ptr[r]
        for frontier in frontiers[start:]:
            table[frontier] = -1
            ptr[r + 1] += len(frontier)
    nodes = np.empty(ptr[-1], np.int64)
    size = 0
    for frontier in frontiers:
        nodes[size : size + len(frontier)] = frontier
        size += len(frontier)
    return nodes, ptr


@kernel
def _find_cell(table: Array, root: int, node: int) -> int:
    """Where a node is, or goes, in a hash table whose rows are (root, node, position)."""
    mask = len(table) - 1
    cell = (node * 0x9E3779B1 >> 15) & mask
    while table[cell, 0] == root and table[cell, 1] != node:
        cell = (cell + 1) & mask
    return cell


@kernel
def random_states(key: Any, roots: Array, times: Array, nodes: Array) -> Array:
    """A generator's state for each node as it is reached from a root at a time."""
    states = np.empty(len(nodes), np.uint64)
    key = _mix(key + _STRIDE)
    for i in range(len(nodes)):
        root_state = _mix(_mix(key + np.uint64(roots[i])) + times[i])
        states[i] = _mix(root_state + np.uint64(nodes[i]))
    return states


@kernel
def renumber_by_root(
    nodes: Array, firsts: Array, sources: Array, edges: Array
) -> tuple[Array, Array, Array]:
    """As ``renumber``, for each root separately, in a hash table that stays in the cache.

    Args:
        nodes: The batch so far, hop by hop, and root by root within a hop.
        firsts: ``[hops, roots + 1]`` where each root's nodes of each hop begin.
        sources: The sources of the new edges, root by root.
        edges: ``[roots + 1]`` where each root's edges begin.

    Returns:
        Each source's position in the batch, the new nodes, and the next row of ``firsts``.
    """
    sizes = (firsts[:, 1:] - firsts[:, :-1]).sum(0) + edges[1:] - edges[:-1]
    capacity = 16
    while len(sizes) and capacity < 4 * sizes.max():
        capacity *= 2
    table = np.full((capacity, 3), -1, np.int32)
    positions, new = np.empty(len(sources), np.int32), np.empty(len(sources), np.int64)
    next_firsts = np.full(len(edges), len(nodes), np.int64)
    count = 0
    for root in range(len(sizes)):
        for hop in range(len(firsts)):
            for position in range(firsts[hop, root], firsts[hop, root + 1]):
                cell = _find_cell(table, root, nodes[position])
                table[cell, 0], table[cell, 1], table[cell, 2] = root, nodes[position], position
        for edge in range(edges[root], edges[root + 1]):
            node = np.int64(sources[edge])
            cell = _find_cell(table, root, node)
            if table[cell, 0] != root:
                table[cell, 0], table[cell, 1], table[cell, 2] = root, node, len(nodes) + count
                new[count] = node
                count += 1
            positions[edge] = table[cell, 2]
        next_firsts[root + 1] += count
    return positions, new[:count], next_firsts
