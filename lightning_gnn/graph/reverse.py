"""Find the edges that repeat, and those that lack their reverse."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy import ndarray as Array

from lightning_gnn.errors import warn
from lightning_gnn.graph.csr import CSR

if TYPE_CHECKING:
    from lightning_gnn.graph.graph import Graph


def survey(
    source: Array, target: Array, size: int, attributes: Iterable[Array] = ()
) -> tuple[Array, int]:
    """A mask of the edges without a reverse, and how many edges repeat an earlier one.

    ``size`` is the number of nodes. Two edges match only if they agree in all ``attributes`` too.
    """
    pairs = np.minimum(source, target).astype(np.int64) * size + np.maximum(source, target)
    sorted_pairs = np.sort(pairs)
    repeated = sorted_pairs[1:][sorted_pairs[1:] == sorted_pairs[:-1]]
    lacks_reverse = source != target
    if not len(repeated):
        return lacks_reverse, 0

    # Only edges whose ends another edge joins too need a closer look.
    is_low_end, is_high_end = np.zeros((2, size), bool)
    is_low_end[repeated // size] = is_high_end[repeated % size] = True
    candidates = np.flatnonzero(
        is_low_end[np.minimum(source, target)] & is_high_end[np.maximum(source, target)]
    )
    keys = [pairs[candidates]]
    for values in attributes:
        keys.extend(values[candidates].reshape(len(candidates), -1).T)
    order = np.lexsort(keys) if len(keys) > 1 else np.argsort(keys[0])
    group = np.cumsum(run_starts(keys, order))
    candidates = candidates[order]

    # A group holds the matching edges of both directions, and each direction gets one bin.
    bins = 2 * group + (source[candidates] < target[candidates])
    counts = np.bincount(bins, minlength=2 * group[-1] + 2)
    lacks_reverse[candidates] &= counts[bins ^ 1] == 0
    return lacks_reverse, len(candidates) - int(np.count_nonzero(counts))


def run_starts(keys: Iterable[Array], order: Array) -> Array:
    """A mask over ``order`` of the first entry, and of those that differ from the one before."""
    starts = np.zeros(len(order), bool)
    starts[:1] = True
    for key in keys:
        sorted_key = key[order]
        starts[1:] |= sorted_key[1:] != sorted_key[:-1]
    return starts


def with_reverse_edges(graph: "Graph") -> "Graph":
    """``Graph.with_reverse_edges``."""
    has_types = "edge_type" in graph.edge_attrs
    if graph.names.undirected:
        if has_types:
            warn(
                "No reverse relations are added, since the edges are undirected and each "
                "relation already goes both ways. Set directed=True to get them."
            )
        return graph
    row, col, size = graph.csr.row, graph.csr.col, graph.num_nodes
    slots = mirrored = torch.arange(graph.num_edges)
    if not has_types:
        # If a held-out edge counted as the reverse, the gap that it leaves would give it away.
        must_match = sorted(graph.edge_attrs.keys() & {"edge_time", "edge_split"})
        keys = [graph.edge_attrs[name].numpy() for name in must_match]
        mirrored = slots[torch.from_numpy(survey(col.numpy(), row.numpy(), size, keys)[0])]
    csr, order = CSR.from_pairs(
        torch.cat([row, col[mirrored]]), torch.cat([col, row[mirrored]]), size, size
    )
    both_ways = graph._select_edges(csr, torch.cat([slots, mirrored])[order])
    is_added = order >= graph.num_edges
    both_ways.edge_attrs["edge_reversed"] = is_added | both_ways.edge_attrs.get(
        "edge_reversed", False
    )
    if has_types:
        names = graph.schema.relations or tuple(map(str, range(graph.spec.num_relations)))
        both_ways.edge_attrs["edge_type"] += len(names) * is_added
        relations = (*names, *(f"reverse of {name}" for name in names))
        both_ways.schema = replace(graph.schema, relations=relations)
    return both_ways
