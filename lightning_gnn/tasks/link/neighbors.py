"""Who is whose neighbour in a message graph, in any direction and relation."""

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn._cpu.jit import array
from lightning_gnn.graph import CSR, Graph, timeline
from lightning_gnn.graph.cache import Cached
from lightning_gnn.tasks.link import kernels
from lightning_gnn.tasks.link.index import numbered


class Neighbors(Cached):
    """A simple undirected graph with sorted rows."""

    def __init__(self, graph: Graph) -> None:
        self.graph, size = graph, graph.num_nodes
        keys = self._keys(np.arange(graph.num_edges))
        entry, first = numbered(keys[keys >= 0])
        self.keys, self.counts = keys[keys >= 0][first], np.bincount(entry, minlength=len(first))
        self.rowptr, self.col = self.keys.searchsorted(np.arange(size + 1) * size), self.keys % size

    @staticmethod
    def of(graph: Graph) -> "Neighbors":
        return graph.cached("neighbors", lambda: Neighbors(graph))

    def _keys(self, slots: Array) -> Array:
        """Each edge in both directions; -1 for a self-loop."""
        row, col = (
            array(e)[slots].astype(np.int64) for e in (self.graph.csr.row, self.graph.csr.col)
        )
        keys = np.append(row * self.graph.num_nodes + col, col * self.graph.num_nodes + row)
        return np.where(np.tile(row == col, 2), -1, keys)

    @property
    def csr(self) -> CSR:
        return CSR(torch.from_numpy(self.rowptr), torch.from_numpy(self.col), self.graph.num_nodes)

    @property
    def since(self) -> Array:
        """``[entries]`` the time of the first edge between the two."""

        def make() -> Array:
            keys = self._keys(np.arange(self.graph.num_edges))
            times = np.tile(timeline.arrivals(self.graph), 2)[keys >= 0]
            order = np.lexsort((times, keys[keys >= 0]))
            return times[order[self.counts.cumsum() - self.counts]]

        return self.cached("since", make)

    def common(self, left: Array, right: Array, time: Array | None, hide: Tensor | None) -> CSR:
        """For each pair its common neighbours: before its time, and without the hidden edges."""
        found = kernels.common(self.rowptr, self.col, left, right)
        if time is not None:
            found = found[(self.since[found[:, 1:]] < time[found[:, :1]]).all(1)]
        if hide is not None:
            keys = self._keys(array(self.graph.slots_of(hide)))
            entries, counts = np.unique(self.keys.searchsorted(keys[keys >= 0]), return_counts=True)
            found = found[~np.isin(found[:, 1:], entries[counts == self.counts[entries]]).any(1)]
        rowptr = np.append(0, np.bincount(found[:, 0], minlength=len(left)).cumsum())
        col = torch.from_numpy(self.col[found[:, 1]])
        return CSR(torch.from_numpy(rowptr), col, self.graph.num_nodes)
