"""Which edges each seed of a temporal mini-batch may see."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn._cpu.jit import array, kernel
from lightning_gnn.errors import InputError
from lightning_gnn.graph import Graph, Seeds, ids, recency, timeline
from lightning_gnn.graph.block import edge_totals, exact_zeros
from lightning_gnn.graph.cache import Cached
from lightning_gnn.graph.kernels import concatenate_ranges
from lightning_gnn.graph.reverse import run_starts
from lightning_gnn.graph.timeline import Timeline
from lightning_gnn.graph.timescale import shown


class History(Cached):
    """A graph's edges into each node, in the order of time.

    A *position* is an edge's index in that order, as a slot is in the graph's CSR.
    """

    def __init__(self, graph: Graph, per_relation: bool = False) -> None:
        # Neither the order of the user's rows nor the nodes' numbers may decide what is sampled.
        by_content = graph._conventions.rules > 1
        self.node_keys = recency.node_keys(graph) if by_content else np.arange(graph.num_nodes)
        self._first_rows = None
        if per_relation:
            self.line, self._first_rows = recency.by_relation(graph)
        else:
            times = timeline.arrivals(graph)
            ties = _edge_keys(graph, self.node_keys, times) if by_content else None
            self.line = Timeline.of(array(graph.csr.row), times, graph.num_nodes, ties)
        self.times: Any = self.line.times
        self.sources = array(graph.csr.col)[self.line.order]
        self.num_edges = graph.num_edges
        self._block = graph.block
        self._totals_are_counts = graph.block.weight is None and not len(graph.csr.loops())

    @staticmethod
    def of(graph: Graph, per_relation: bool = False) -> "History":
        """The graph's history, which is built once."""
        key = "history by relation" if per_relation else "history"
        return graph.cached(key, lambda: History(graph, per_relation))

    def rows_of(self, nodes: Array) -> tuple[Array, Array]:
        """The rows of ``line`` that hold the nodes' edges, and where those of each node begin."""
        if self._first_rows is None:
            return nodes, np.arange(len(nodes) + 1)
        return concatenate_ranges(self._first_rows, nodes.astype(np.int64))

    def positions(self, slots: Array) -> Array:
        """The positions of the edges in these slots."""
        return self.cached("positions", self.line.order.argsort)[slots]

    def edge_totals(self, positions: Any) -> Array:
        """``[positions, 4]`` what each edge adds to ``Block.totals``."""
        slots = torch.from_numpy(self.line.order[positions])
        block = self._block
        weight = None if block.weight is None else block.weight[slots].double()
        loops = block.csr.row[slots] == block.csr.col[slots]
        return array(edge_totals(loops, weight, torch.empty(0, dtype=torch.float64)))

    def totals(self, nodes: Array, ends: Array) -> Array:
        """``[nodes, 4]`` the totals of each node's edges before a position."""
        counts = (ends - self.line.rowptr[nodes])[:, None]
        if self._totals_are_counts:
            return counts * np.array([1.0, 1, 0, 0])
        sums = self.cached(
            "sums", lambda: _running_sums(self.line.rowptr, self.edge_totals(slice(None)))
        )
        return np.where(counts > 0, sums[ends - 1], 0)


def _edge_keys(graph: Graph, node_keys: Array, times: Array) -> Array:
    """``[edges]`` a hash of each edge's ends, and of its attributes if it needs those to differ."""
    sources, targets = (node_keys[array(end)] for end in (graph.csr.col, graph.csr.row))
    keys = ids.mix(ids.mix(targets.view(np.uint64)) + sources.view(np.uint64))
    names = sorted(graph.edge_attrs.keys() & {"edge_type", "edge_weight", "edge_attr"})
    if not names:
        return keys
    _, event, counts = np.unique(
        ids.mix(keys) + times.view(np.uint64), return_inverse=True, return_counts=True
    )
    repeated = torch.from_numpy(np.flatnonzero(counts[event] > 1))
    for name in names if len(repeated) else ():
        values = graph.edge_attrs[name][repeated].reshape(len(repeated), -1).float()
        for bits in array(values.t()).view(np.uint32):
            keys[repeated.numpy()] = ids.mix(keys[repeated.numpy()] + bits)
    return keys


@kernel
def _running_sums(rowptr: Array, values: Array) -> Array:
    """Sums within each row. One sum over all rows would round differently after later edges."""
    for row in range(len(rowptr) - 1):
        for position in range(rowptr[row] + 1, rowptr[row + 1]):
            for column in range(values.shape[1]):
                values[position, column] += values[position - 1, column]
    return values


@dataclass(frozen=True, eq=False)
class Roots:
    """The distinct seeds of a batch. Two are the same if node, cut-off and hidden edges are.

    Attributes:
        history: The graph's edges in the order of time.
        index: ``[seeds]`` the root of each seed.
        nodes: ``[roots]`` the node of each root.
        cutoffs: ``[roots]`` the cut-off time of each root.
        low: ``[roots]`` the earliest time that is seen, or None.
        high: ``[roots]`` the earliest time that is too late.
        offsets: ``[roots]`` added to a root's positions, so that ``hidden`` can tell them apart.
        hidden: The sorted positions that are hidden, with the offsets.
    """

    history: History
    index: Array
    nodes: Array
    cutoffs: Array
    low: Array | None
    high: Array
    offsets: Array
    hidden: Array

    @staticmethod
    def of(
        graph: Graph,
        seeds: Seeds,
        inclusive: bool,
        window: float | None,
        per_relation: bool = False,
    ) -> "Roots":
        """Merge the seeds that are the same, and find what each root sees."""
        history = History.of(graph, per_relation)
        nodes = array(seeds.nodes)
        if seeds.time is None:
            cutoffs = np.full(len(nodes), timeline.after_all(graph))
        else:
            cutoffs = timeline.cutoffs(graph, seeds.time)
            _check_existence(graph, nodes, cutoffs)
        low, high = timeline.span(history.times, cutoffs, inclusive, window)
        views, hidden = _hidden_positions(graph, history, seeds, high)
        keys = views, cutoffs, nodes
        order = np.lexsort(keys)
        is_first = run_starts(keys, order)
        index = np.empty(len(nodes), np.int64)
        index[order] = is_first.cumsum() - 1
        first = order[is_first]
        low = None if low is None else low[first]
        offsets = views[first] * history.num_edges
        return Roots(
            history, index, nodes[first], cutoffs[first], low, high[first], offsets, hidden
        )

    def visible(self, nodes: Array, roots: Array) -> tuple[Array, Array]:
        """The first position and the end of the edges into each node, as its root sees them."""
        line = self.history.line
        starts = line.rowptr[nodes] if self.low is None else line.ends(nodes, self.low[roots])
        return starts, line.ends(nodes, self.high[roots])

    def totals(self, nodes: Array, roots: Array, dtype: torch.dtype) -> Tensor:
        """``Block.totals`` as of each node's root."""
        history = self.history
        nodes, first_rows = history.rows_of(nodes)
        roots = roots.repeat(np.diff(first_rows))
        starts, ends = self.visible(nodes, roots)
        totals = history.totals(nodes, ends)
        if self.low is not None:
            totals -= history.totals(nodes, starts)
        if len(self.hidden):
            first = self.hidden.searchsorted(self.offsets[roots] + starts)
            counts = self.hidden.searchsorted(self.offsets[roots] + ends) - first
            rows = np.repeat(np.arange(len(nodes)), counts)
            hidden = self.hidden[np.arange(len(rows)) + (first - counts.cumsum() + counts)[rows]]
            np.subtract.at(totals, rows, history.edge_totals(hidden % history.num_edges))
        of_rows = torch.from_numpy(exact_zeros(totals))
        owners = torch.repeat_interleave(torch.from_numpy(np.diff(first_rows)))
        return of_rows.new_zeros(len(first_rows) - 1, 4).index_add_(0, owners, of_rows).to(dtype)


def _check_existence(graph: Graph, nodes: Array, cutoffs: Array) -> None:
    node_times = timeline.node_times(graph)
    if node_times is not None and (too_early := node_times[nodes] > cutoffs).any():
        seed = int(too_early.argmax())
        name = graph.identify(torch.tensor([int(nodes[seed])]))["id"].tolist()[0]
        asked, born = (
            shown(t, timeline.unit(graph)) for t in (cutoffs[seed], node_times[nodes[seed]])
        )
        raise InputError(
            f"Node {name} is a seed at the time {asked}, but its node_time is {born}, "
            "so its features are from the future. "
            "Ask later."
        )


def _hidden_positions(
    graph: Graph, history: History, seeds: Seeds, high: Array
) -> tuple[Array, Array]:
    """Each seed's view, and the sorted hidden positions plus ``view * num_edges``.

    Seeds from which the same edges are hidden share a view.
    """
    hide = seeds.hide
    views = np.zeros(len(seeds), np.int64)
    if hide is None or not hide.numel():
        return views, np.empty(0, np.int64)
    if hide.dim() == 1:
        return views, np.sort(history.positions(array(graph.slots_of(hide))))
    entries, slots = map(array, graph.find_edges(hide.flatten()))
    owners = entries // hide.shape[1]
    seen = timeline.arrivals(graph)[slots] < high[owners]  # under a strict cut-off, seldom any
    if not seen.any():
        return views, np.empty(0, np.int64)
    views = np.unique(array(hide), axis=0, return_inverse=True)[1].ravel()
    return views, np.unique(
        views[owners[seen]] * history.num_edges + history.positions(slots[seen])
    )
