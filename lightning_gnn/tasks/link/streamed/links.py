"""The sample of a large graph's edges that stands for its links."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import array, kernel
from lightning_gnn.errors import InputError
from lightning_gnn.graph import CSR, Graph, timeline
from lightning_gnn.graph.parts import scanned
from lightning_gnn.graph.reverse import survey
from lightning_gnn.graph.rows import gathered
from lightning_gnn.tasks.link.detection import LinkDefinition, find_links
from lightning_gnn.tasks.link.links import Links
from lightning_gnn.tasks.link.user_ids import link_types

# From so many edges on, those of a store stay on disk by default.
MIN_EDGES = 20_000_000
# About so many edges are sampled, unless the task's fractions ask for more.
SAMPLE_EDGES = 2_000_000


@dataclass(frozen=True, eq=False)
class StreamedLinks(Links):
    """The links of a sample, which is ``graph``.

    Attributes:
        whole: The graph that was sampled.
        slots: The sample's slots in it.
        share: The share of the pairs that is in the sample.
        both_ways: Whether the graph has the reverse of each edge.
    """

    whole: Graph
    slots: Array
    share: float
    both_ways: bool

    def are_links(self, graph: Graph, source: Array, target: Array, slots: Array) -> Array:
        """Which edges of ``whole``, or of a stage's graph, state a link in their direction."""
        types, size = link_types(self), self.kinds.max() + 1
        relation = attribute(graph, "edge_type", slots)
        source_kind, target_kind = self.kinds[source], self.kinds[target]
        keys = (relation * size + source_kind) * size + target_kind
        is_link = np.isin(keys, (types[:, 1] * size + types[:, 0]) * size + types[:, 2])
        if not self.loops:
            is_link &= source != target
        if self.directed:  # between two types, an undirected edge may be listed either way round
            is_added = attribute(graph, "edge_reversed", slots) > 0
            is_link &= ~is_added | (graph.names.undirected & (source_kind != target_kind))
        return is_link

    def listed_in(self, graph: Graph, start: int, stop: int) -> tuple[Array, Array, Array]:
        """The sources and targets of a range of slots, and a mask with one edge for each link."""
        source, target = ends_of(graph, start, stop)
        is_link = self.are_links(graph, source, target, np.arange(start, stop))
        if self.both_ways and not self.directed:
            is_link &= (source <= target) | (self.kinds[source] != self.kinds[target])
        return source, target, is_link


def attribute(graph: Graph, name: str, slots: Array) -> Array:
    """An integer attribute of some edges, or zeros if the graph has none."""
    if (values := graph.edge_attrs.get(name)) is None:
        return np.zeros(len(slots), np.int64)
    return array(gathered(values, torch.from_numpy(slots)).long()).reshape(len(slots))


def ends_of(graph: Graph, start: int, stop: int) -> tuple[Array, Array]:
    """The sources and the targets of a range of slots."""
    rowptr = array(graph.csr.rowptr)
    first, last = rowptr.searchsorted(start, "right") - 1, rowptr.searchsorted(stop)
    counts = np.diff(rowptr[first : last + 1].clip(start, stop))
    return array(graph.csr.col[start:stop]), np.arange(first, last, dtype=np.int32).repeat(counts)


def is_static(graph: Graph, method: str) -> bool:
    """Whether this way to split reads no times."""
    return method == "random" or (method in ("auto", "given") and not timeline.has_times(graph))


def sample_links(
    graph: Graph, definition: LinkDefinition, fractions: list[float] | None, seed: int
) -> StreamedLinks:
    """Choose pairs by a hash, in one pass. A given split takes another, for its held-out pairs."""
    if not is_static(graph, definition.split):
        raise InputError(
            "out_of_core=True needs a static split, and this one reads the times. Set "
            "split='random', or leave out_of_core out."
        )
    held_out = np.empty(0, np.int64)
    count = (1 - fractions[0]) * graph.num_edges if fractions else 0
    if definition.split != "random" and "edge_split" in graph.edge_attrs:
        held_out = _held_out_pairs(graph)
    share = min(1, max(SAMPLE_EDGES, 2 * count) / max(1, graph.num_edges))
    key = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]

    def choose(start: int, stop: int) -> tuple[Array, Array]:
        source, target = ends_of(graph, start, stop)
        is_chosen = _by_hash(source, target, key, share)
        if len(held_out):
            is_chosen |= np.isin(_pairs(source, target), held_out)
        return start + np.flatnonzero(is_chosen), source[is_chosen]

    nothing = np.empty(0, np.int64), np.empty(0, np.int32)
    slots, col = map(np.concatenate, zip(nothing, *scanned(graph, choose), strict=True))
    rowptr = torch.from_numpy(slots.searchsorted(array(graph.csr.rowptr)))
    csr = CSR(rowptr, torch.from_numpy(col), graph.num_nodes)
    sample = graph._select_edges(csr, torch.from_numpy(slots))
    sample.remember(spec=graph.spec)
    relation = attribute(sample, "edge_type", np.arange(len(slots)))
    both_ways = not survey(col, array(csr.row), graph.num_nodes, [relation])[0].any()
    links = find_links(sample, definition)
    return StreamedLinks(**vars(links), whole=graph, slots=slots, share=share, both_ways=both_ways)


def _held_out_pairs(graph: Graph) -> Array:
    def held_out(start: int, stop: int) -> Array:
        stages = array(graph.edge_attrs["edge_split"][start:stop])
        return _pairs(*ends_of(graph, start, stop))[stages.reshape(stop - start) != 0]

    return np.unique(np.concatenate([np.empty(0, np.int64), *scanned(graph, held_out)]))


def _pairs(source: Array, target: Array) -> Array:
    """A number for each unordered pair."""
    return np.minimum(source, target).astype(np.int64) << 32 | np.maximum(source, target)


@kernel
def _by_hash(source: Array, target: Array, key: np.uint64, share: float) -> Array:
    """True for a share of the unordered pairs, by SplitMix64's output function."""
    out = np.empty(len(source), np.bool_)
    for i in range(len(source)):
        low, high = min(source[i], target[i]), max(source[i], target[i])
        z = key + (np.uint64(low) << np.uint64(32) | np.uint64(high))
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        out[i] = ((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53 < share
    return out
