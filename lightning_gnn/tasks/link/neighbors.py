"""The neighbours of each node in a message graph, in either direction and any relation."""

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn._cpu.jit import array
from lightning_gnn.graph import CSR, Graph, timeline
from lightning_gnn.graph.cache import Cached
from lightning_gnn.tasks.link import kernels
from lightning_gnn.tasks.link.index import edge_ends, expand_ranges


class Neighbors(Cached):
    """A graph made simple and undirected, as a CSR with sorted rows.

    Attributes:
        keys: ``[entries]`` ``row * nodes + col``, ascending.
        counts: ``[entries]`` how many edges of the graph join the two nodes.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        keys = self._keys_of(slice(None))
        self.keys, self.counts = np.unique(keys[keys >= 0], return_counts=True)
        self.rowptr = self.keys.searchsorted(np.arange(graph.num_nodes + 1) * graph.num_nodes)
        self.col = self.keys % graph.num_nodes

    @staticmethod
    def of(graph: Graph) -> "Neighbors":
        """Those of a graph, which are computed once."""
        return graph.cached("neighbors", lambda: Neighbors(graph))

    def _keys_of(self, slots: Array | slice) -> Array:
        """The keys of some edges in both directions; -1 for a self-loop."""
        source, target = edge_ends(self.graph, slots)
        size = self.graph.num_nodes
        keys = np.append(target * size + source, source * size + target)
        return np.where(np.tile(source == target, 2), -1, keys)

    @property
    def csr(self) -> CSR:
        """The same structure as tensors."""
        return CSR(torch.from_numpy(self.rowptr), torch.from_numpy(self.col), self.graph.num_nodes)

    @property
    def since(self) -> Array:
        """``[entries]`` the time of the first edge between the two nodes."""

        def make() -> Array:
            keys = self._keys_of(slice(None))
            times = np.tile(timeline.arrivals(self.graph), 2)[keys >= 0]
            order = np.lexsort((times, keys[keys >= 0]))
            return times[order[self.counts.cumsum() - self.counts]]

        return self.cached("since", make)

    def common(self, left: Array, right: Array, time: Array | None, hide: Tensor | None) -> CSR:
        """For each pair its common neighbours: before its time, and without the hidden edges."""
        matches = kernels.common(self.rowptr, self.col, left, right)
        if time is not None:
            matches = matches[(self.since[matches[:, 1:]] < time[matches[:, :1]]).all(1)]
        if hide is not None:
            matches = matches[~np.isin(matches[:, 1:], self._hidden(hide)).any(1)]
        rowptr = np.append(0, np.bincount(matches[:, 0], minlength=len(left)).cumsum())
        col = self.col[matches[:, 1]]
        return CSR(torch.from_numpy(rowptr), torch.from_numpy(col), self.graph.num_nodes)

    def either(
        self, left: Array, right: Array, time: Array | None, hide: Tensor | None
    ) -> tuple[CSR, Array]:
        """As ``common``, followed by the neighbours of only the left and of only the right node.

        Also returns ``[pairs, 2]`` the sizes of the first two of those three groups.
        """
        size, keys = self.graph.num_nodes, []
        for ends, others in ((left, right), (right, left)):
            pairs, entries = expand_ranges(self.rowptr[ends], self.rowptr[ends + 1])
            is_seen = self.col[entries] != others[pairs]
            if time is not None:
                is_seen &= self.since[entries] < time[pairs]
            if hide is not None:
                is_seen &= ~np.isin(entries, self._hidden(hide))
            keys.append(pairs[is_seen] * size + self.col[entries[is_seen]])
        is_shared = [np.isin(own, other, True) for own, other in (keys, keys[::-1])]
        groups = keys[0][is_shared[0]], keys[0][~is_shared[0]], keys[1][~is_shared[1]]
        counts = np.stack([np.bincount(group // size, minlength=len(left)) for group in groups], 1)
        pairs, col = np.divmod(np.concatenate(groups), size)
        arrays = np.append(0, counts.sum(1).cumsum()), col[pairs.argsort(kind="stable")]
        return CSR(*map(torch.from_numpy, arrays), size), counts[:, :2]  # type: ignore[call-arg,arg-type]

    def _hidden(self, hide: Tensor) -> Array:
        """The entries that go. Two nodes stay neighbours unless all their edges are hidden."""
        keys = self._keys_of(array(self.graph.slots_of(hide)))
        entries, counts = np.unique(self.keys.searchsorted(keys[keys >= 0]), return_counts=True)
        return entries[counts == self.counts[entries]]
