"""Each node's incoming edges by relation and then by time, so that the latest of each are found."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import array, kernel
from lightning_gnn.graph import ids, timeline
from lightning_gnn.graph.cache import memoized
from lightning_gnn.graph.timeline import Timeline

if TYPE_CHECKING:
    from lightning_gnn.graph.graph import Graph


class RelationTimeline(NamedTuple):
    """A timeline with a row for each node and relation that has edges.

    Attributes:
        line: Its ``order`` holds the graph's slots.
        first_rows: ``[nodes + 1]`` where each node's rows begin.
    """

    line: Timeline
    first_rows: Array


@memoized
def node_keys(graph: "Graph") -> Array:
    """``[nodes]`` int64: a hash of each node's type and id, or without ids its index."""
    if graph.names.ids is None:
        return np.arange(graph.num_nodes)
    keys = np.zeros(graph.num_nodes, np.uint64)
    for texts in graph.identify(torch.arange(graph.num_nodes)).values():
        keys = ids.mix(keys + ids.hashes(texts))
    return (keys >> np.uint64(1)).astype(np.int64)


@memoized
def by_relation(graph: "Graph") -> RelationTimeline:
    """Among edges of one time, the keys of their sources decide."""
    col, times = array(graph.csr.col), timeline.arrivals(graph)
    if timeline.edge_times(graph) is None:  # then it is enough to sort the nodes
        keys = _ranks(timeline.node_times(graph), node_keys(graph))[col]
    else:
        keys = _ranks(times, node_keys(graph)[col])
    types = graph.edge_attrs.get("edge_type")
    relations = np.zeros(len(col), np.int64) if types is None else array(types)
    order, is_first, first_rows = _sort_rows(array(graph.csr.rowptr), relations, keys)
    del keys
    rowptr = np.append(np.flatnonzero(is_first), len(order))
    return RelationTimeline(Timeline(rowptr, order, times[order]), first_rows)


def _ranks(times: Array | None, ties: Array) -> Array:
    ranks = np.empty(len(ties), np.int32 if len(ties) < 2**31 else np.int64)
    ranks[np.lexsort((ties, times))] = np.arange(len(ties))  # type: ignore[arg-type]
    return ranks


@kernel
def _sort_rows(rowptr: Array, relations: Array, keys: Array) -> tuple[Array, Array, Array]:
    """The slots by row, relation and key; which begin a relation; and ``first_rows``."""
    order, is_first = np.arange(len(keys)), np.zeros(len(keys), np.bool_)
    first_rows = np.zeros(len(rowptr), np.int64)
    bound = np.int64(keys.max()) + 1 if len(keys) else 1
    for row in range(len(rowptr) - 1):
        start, end = rowptr[row], rowptr[row + 1]
        if end - start > 1:
            combined = relations[start:end].astype(np.int64) * bound + keys[start:end]
            order[start:end] = start + np.argsort(combined, kind="mergesort")
        first_rows[row + 1] = first_rows[row]
        for i in range(start, end):
            is_first[i] = i == start or relations[order[i]] != relations[order[i - 1]]
            first_rows[row + 1] += is_first[i]
    return order, is_first, first_rows
