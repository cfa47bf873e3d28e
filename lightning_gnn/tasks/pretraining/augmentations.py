"""Augmentations make a random view of a batch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy import ndarray as Array
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from lightning_gnn._cpu.jit import array
from lightning_gnn.component import Component
from lightning_gnn.errors import check_range
from lightning_gnn.graph import Batch
from lightning_gnn.graph.devices import placed
from lightning_gnn.graph.features import SparseRows, dense
from lightning_gnn.tasks.splits import ranks


@dataclass(frozen=True, eq=False)
class View:
    """A batch with the same nodes and seeds as its origin.

    Attributes:
        batch: From ``Batch.replace``.
        present: ``[nodes]`` on the CPU: those that count in a graph's vector. None for all.
    """

    batch: Batch
    present: Tensor | None = None

    def only(self, nodes: Array) -> "View":
        """The nodes outside a mask lose their edges, and count in no graph's vector."""
        present, csr = torch.from_numpy(nodes), self.batch.block.csr
        present = present if self.present is None else present & self.present
        kept = placed(present, csr.device)
        return View(self.batch.replace(keep_edges=kept[csr.row] & kept[csr.col]), present)


class Augmentation(Component, ABC):
    """A plugin implements :meth:`apply`.

    Args:
        rate: The share that is taken away.

    Attributes:
        needs_features: Whether it does nothing to nodes without features.
    """

    group = "augmentations"
    needs_features: bool = False

    def __init__(self, rate: float = 0.2) -> None:
        check_range("rate", rate, 0, 1, "[)")
        self.rate = rate

    @abstractmethod
    def apply(self, view: View, random: np.random.Generator) -> View:
        """Another view. The given one stays as it is, and all chance comes from ``random``."""


class EdgeDrop(Augmentation):
    """Drops each pair of nodes' edges, in both directions together."""

    def apply(self, view: View, random: np.random.Generator) -> View:
        csr = view.batch.block.csr

        def pairs() -> Array:
            row, col = (array(end.cpu().long()) for end in (csr.row, csr.col))
            return np.unique(
                np.minimum(row, col) * csr.num_cols + np.maximum(row, col), False, True
            )[1]

        keep = (random.random(csr.num_edges) >= self.rate)[csr.cached("pairs", pairs)]
        return replace(view, batch=view.batch.replace(keep_edges=torch.from_numpy(keep)))


class FeatureMask(Augmentation):
    """Sets some columns of the features to zero, the same for all nodes."""

    needs_features = True

    def apply(self, view: View, random: np.random.Generator) -> View:
        x, device = view.batch.features, view.batch.block.csr.device
        assert x is not None
        keep = placed(torch.from_numpy(random.random(x.shape[1]) >= self.rate), device)
        x = (
            SparseRows(x.csr, x.values * keep[x.csr.col])
            if isinstance(x, SparseRows)
            else dense(x) * keep
        )
        return replace(view, batch=view.batch.replace(x=x))


class NodeDrop(Augmentation):
    """Drops each node. A task on nodes still gets its vector, from its own features alone."""

    def apply(self, view: View, random: np.random.Generator) -> View:
        return view.only(random.random(len(view.batch.n_id)) >= self.rate)


class Subgraph(Augmentation):
    """Keeps of each graph the nodes that a random front from a random node reaches first."""

    def apply(self, view: View, random: np.random.Generator) -> View:
        csr, size = view.batch.block.csr.to(torch.device("cpu")), view.batch.num_nodes
        if not size:
            return view
        graphs, order = array(view.batch.by_graph()[1].cpu()), random.permutation(size)
        lengths = 1e-9 + random.exponential(size=csr.num_edges)
        edges = sparse.csr_array((lengths, array(csr.col), array(csr.rowptr.int())), (size, size))
        roots = order[ranks(graphs[order]) == 0]
        distance = dijkstra(edges, directed=False, indices=roots, min_only=True)
        order, keep = order[distance[order].argsort(kind="stable")], np.empty(size, bool)
        keep[order] = ranks(graphs[order]) < (1 - self.rate) * np.bincount(graphs)[graphs[order]]
        return view.only(keep)
