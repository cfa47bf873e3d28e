"""Look links up in the rows of the message graph, in place of an index of all of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import array
from lightning_gnn.errors import warn
from lightning_gnn.graph import Graph
from lightning_gnn.graph.parts import CHUNK_EDGES
from lightning_gnn.graph.reverse import survey
from lightning_gnn.tasks.link.index import PairIndex, equal_keys, unique_rows
from lightning_gnn.tasks.link.known import KnownEdges
from lightning_gnn.tasks.link.links import Edges
from lightning_gnn.tasks.link.streamed.links import StreamedLinks, attribute, ends_of


@dataclass(frozen=True, eq=False)
class StreamedKnown(KnownEdges):
    """The links of the message graph, and the sample's links that are known but not in it."""

    links: StreamedLinks

    @property
    def _held_out(self) -> KnownEdges:
        edges = self.edges[~self.visible]
        visible = np.zeros(len(edges), bool)
        return self.cached("held_out", lambda: KnownEdges(self.links, self.graph, edges, visible))

    def both_ways(self, visible: bool = False) -> tuple[Array, Array, Array, Array | None]:
        return self.cached("listed", self._listed).both_ways(visible)

    def _listed(self) -> KnownEdges:
        graph, held_out = self.graph, self._held_out.edges
        warn(
            "These negatives need a list of all links in memory, which takes about "
            f"{graph.num_edges * 100 / 1e9:.1f} GB. uniform and in_batch negatives do not."
        )
        columns = [(held_out.e_id, *held_out.triples)]
        for start in range(0, graph.num_edges, CHUNK_EDGES):
            stop = min(start + CHUNK_EDGES, graph.num_edges)
            source, target, is_link = self.links.listed_in(graph, start, stop)
            slots = start + np.flatnonzero(is_link)
            e_id, relation = array(graph.e_id[slots]), attribute(graph, "edge_type", slots)
            columns.append((e_id, source[is_link], target[is_link], relation))
        edges = Edges(*map(np.concatenate, zip(*columns, strict=True)))
        return KnownEdges(self.links, graph, edges, np.arange(len(edges)) >= len(held_out))

    def contains(self, source: Array, relation: Array, target: Array, time: Array | None) -> Array:
        is_known = self._held_out.contains(source, relation, target, time)
        source, target = source.clip(0), target.clip(0)
        is_head = relation % 2 > 0
        ends = np.where(is_head, target, source), np.where(is_head, source, target)
        is_one_way = not (self.links.directed or self.links.both_ways)
        for first, second in (ends, ends[::-1])[: 1 + is_one_way]:
            rows, slots = edges_between(self.graph, first, second)
            matches = attribute(self.graph, "edge_type", slots) == relation[rows] // 2
            matches &= self.links.are_links(self.graph, first[rows], second[rows], slots)
            is_known[rows[matches]] = True
        return is_known

    def targets_of(self, source: Array, relation: Array) -> tuple[Array, Array]:
        nodes, inverse = np.unique(source, return_inverse=True)
        owner, neighbor = _neighbors(self.graph, nodes, self.links)
        rows, positions = equal_keys(inverse, owner)
        target = neighbor[positions]
        is_link = self.contains(source[rows], relation[rows], target, None)
        held_rows, held_target = self._held_out.targets_of(source, relation)
        return np.append(rows[is_link], held_rows), np.append(target[is_link], held_target)

    def index_for(self, source: Array, relation: Array) -> PairIndex:
        first = unique_rows(source, relation)[1]
        rows, target = self.targets_of(source[first], relation[first])
        keys = self.key(relation[first][rows], target)
        return PairIndex.of(source[first][rows], keys, None, self.graph.num_nodes)


def _rows_in_chunks(graph: Graph, nodes: Array) -> Iterator[tuple[Array, Array, Array]]:
    """The edges into some nodes: each one's position in ``nodes``, its source and its slot."""
    rowptr = array(graph.csr.rowptr)
    chunk_of_node = (rowptr[nodes + 1] - rowptr[nodes]).cumsum() // CHUNK_EDGES
    bounds = [*np.unique(chunk_of_node, return_index=True)[1], len(nodes)]
    for start, stop in pairwise(bounds):
        csr, slots = graph.csr.take(torch.from_numpy(nodes[start:stop]))
        yield start + array(csr.row).astype(np.int64), array(csr.col), array(slots)


def edges_between(graph: Graph, source: Array, target: Array) -> tuple[Array, Array]:
    """All edges from ``source[i]`` to ``target[i]``, as their ``i`` and their slots."""
    nodes, inverse = np.unique(target, return_inverse=True)
    wanted = inverse * graph.num_nodes + source
    keys, slots = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for owner, neighbor, of_chunk in _rows_in_chunks(graph, nodes):
        is_source = np.isin(neighbor, source, kind="table")  # which leaves few to compare
        keys.append(owner[is_source] * graph.num_nodes + neighbor[is_source])
        slots.append(of_chunk[is_source])
    rows, positions = equal_keys(wanted, np.concatenate(keys))
    return rows, np.concatenate(slots)[positions]


def _neighbors(graph: Graph, nodes: Array, links: StreamedLinks) -> tuple[Array, Array]:
    """Distinct pairs of a position in the sorted ``nodes``, and a neighbour in either direction."""
    size = graph.num_nodes
    keys = [owner * size + source for owner, source, _ in _rows_in_chunks(graph, nodes)]
    sample = links.graph.csr
    has_reverses = links.graph.cached(
        "has_reverses", lambda: not survey(array(sample.col), array(sample.row), size)[0].any()
    )
    # Only a pass over all edges finds those that leave a node.
    for start in () if has_reverses else range(0, graph.num_edges, CHUNK_EDGES):
        source, target = ends_of(graph, start, min(start + CHUNK_EDGES, graph.num_edges))
        leaves = np.isin(source, nodes, kind="table")
        keys.append(nodes.searchsorted(source[leaves]) * size + target[leaves])
    return np.divmod(np.unique(np.concatenate([np.empty(0, np.int64), *keys])), size)
