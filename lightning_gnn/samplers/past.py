"""What each seed of a temporal batch may see."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn._cpu.jit import array, kernel
from lightning_gnn.errors import InputError
from lightning_gnn.graph import Graph, Seeds, timeline
from lightning_gnn.graph.block import edge_totals
from lightning_gnn.graph.cache import Cached
from lightning_gnn.graph.timeline import Timeline


class History(Cached):
    """A graph's edges into each node, in the order of time. A *position* counts in that order."""

    def __init__(self, graph: Graph) -> None:
        self.line = Timeline.of(array(graph.csr.row), timeline.arrivals(graph), graph.num_nodes)
        self.times: Any = self.line.times
        self.sources = array(graph.csr.col)[self.line.order]
        self.size, self._block = graph.num_edges, graph.block
        self.plain = graph.block.weight is None and not len(graph.csr.loops())

    @staticmethod
    def of(graph: Graph) -> "History":
        return graph.cached("history", lambda: History(graph))

    def positions(self, slots: Array) -> Array:
        return self.cached("positions", self.line.order.argsort)[slots]

    def own_totals(self, positions: Any) -> Array:
        """``[positions, 4]`` what each edge adds to ``Block.totals``."""
        slots, block = torch.from_numpy(self.line.order[positions]), self._block
        weight = None if block.weight is None else block.weight[slots].double()
        loops = block.csr.row[slots] == block.csr.col[slots]
        return array(edge_totals(loops, weight, torch.empty(0, dtype=torch.float64)))

    def totals(self, nodes: Array, ends: Array) -> Array:
        """``[nodes, 4]`` the totals of each node's edges before a position."""
        counts = (ends - self.line.rowptr[nodes])[:, None]
        if self.plain:
            return counts * np.array([1.0, 1, 0, 0])
        sums = self.cached("sums", lambda: _running(self.line.rowptr, self.own_totals(slice(None))))
        return np.where(counts > 0, sums[ends - 1], 0)


@kernel
def _running(rowptr: Array, values: Array) -> Array:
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
        index: ``[seeds]`` the root of each seed.
        nodes: ``[roots]``.
        cutoffs: ``[roots]``.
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
    def of(graph: Graph, seeds: Seeds, inclusive: bool, window: float | None) -> "Roots":
        history, nodes = History.of(graph), array(seeds.nodes)
        if seeds.time is None:
            cutoffs = np.full(len(nodes), timeline.after_all(graph))
        else:
            cutoffs = timeline.cutoffs(graph, seeds.time)
            _check_existence(graph, nodes, cutoffs)
        low, high = timeline.span(history.times, cutoffs, inclusive, window)
        views, hidden = _hidden(graph, seeds, high)
        keys = views, cutoffs, nodes
        order, fresh = np.lexsort(keys), np.arange(len(nodes)) == 0
        for key in keys:
            fresh[1:] |= key[order[1:]] != key[order[:-1]]
        index, own = np.empty(len(nodes), np.int64), order[fresh]
        index[order] = fresh.cumsum() - 1
        bounds = None if low is None else low[own], high[own]
        offsets = views[own] * history.size
        return Roots(history, index, nodes[own], cutoffs[own], *bounds, offsets, hidden)

    def visible(self, nodes: Array, roots: Array) -> tuple[Array, Array]:
        """The first position and the end of the edges into each node, as its root sees them."""
        line = self.history.line
        starts = line.rowptr[nodes] if self.low is None else line.ends(nodes, self.low[roots])
        return starts, line.ends(nodes, self.high[roots])

    def totals(self, nodes: Array, roots: Array, dtype: torch.dtype) -> Tensor:
        """``Block.totals`` as of each node's root."""
        (starts, ends), history = self.visible(nodes, roots), self.history
        totals = history.totals(nodes, ends)
        if self.low is not None:
            totals -= history.totals(nodes, starts)
        if len(self.hidden):
            first, last = (
                self.hidden.searchsorted(self.offsets[roots] + e) for e in (starts, ends)
            )
            rows = np.repeat(np.arange(len(nodes)), counts := last - first)
            places = np.arange(len(rows)) + (first - counts.cumsum() + counts)[rows]
            np.subtract.at(totals, rows, history.own_totals(self.hidden[places] % history.size))
        return torch.from_numpy(totals * (totals[:, [0, 0, 2, 2]] > 0.5)).to(dtype)


def _check_existence(graph: Graph, nodes: Array, cutoffs: Array) -> None:
    if (born := timeline.node_times(graph)) is not None and (born[nodes] > cutoffs).any():
        seed = int((born[nodes] > cutoffs).argmax())
        raise InputError(
            f"Node {int(graph.n_id[nodes[seed]])} is a seed at the time {cutoffs[seed]}, but its "
            f"node_time is {born[nodes[seed]]}, so its features are from the future. Ask later."
        )


def _hidden(graph: Graph, seeds: Seeds, high: Array) -> tuple[Array, Array]:
    """For each seed a number for what is hidden from it, and those positions with their offsets."""
    history, views, hide = History.of(graph), np.zeros(len(seeds), np.int64), seeds.hide
    if hide is None or not hide.numel():
        return views, np.empty(0, np.int64)
    if hide.dim() == 1:
        return views, np.sort(history.positions(array(graph.slots_of(hide))))
    asked, slots = map(array, graph.find_edges(hide.flatten()))
    owners = asked // hide.shape[1]
    seen = timeline.arrivals(graph)[slots] < high[owners]  # under a strict cut-off, seldom any
    if not seen.any():
        return views, np.empty(0, np.int64)
    views = np.unique(array(hide), axis=0, return_inverse=True)[1].ravel()
    return views, np.unique(views[owners[seen]] * history.size + history.positions(slots[seen]))
