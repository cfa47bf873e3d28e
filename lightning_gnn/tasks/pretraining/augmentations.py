"""Augmentations make a random view of a mini-batch, for contrastive learning."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from numpy import ndarray as Array
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from lightning_gnn._cpu.jit import array
from lightning_gnn.component import Component
from lightning_gnn.errors import check_range
from lightning_gnn.graph import CSR, Batch
from lightning_gnn.graph.devices import placed
from lightning_gnn.graph.features import SparseRows, dense
from lightning_gnn.tasks.splits import ranks


@dataclass(frozen=True, eq=False)
class View:
    """An augmented mini-batch. It has the same nodes and seeds as the original, in the same order.

    Attributes:
        batch: The mini-batch, with other features or fewer edges through ``Batch.replace``.
        present: A ``[nodes]`` mask on the CPU of the nodes that a graph readout pools. None
            stands for all.

    Example:
        >>> import numpy as np
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.tasks.pretraining import View
        >>> view = View(Graph([[0, 1], [1, 2]]).as_batch()).only(np.array([True, True, False]))
        >>> view.batch.num_nodes, view.batch.num_edges
        (3, 1)
    """

    batch: Batch
    present: Tensor | None = None

    def only(self, nodes: Array) -> "View":
        """Drop the nodes outside a boolean mask: they lose their edges, and are not pooled."""
        present = torch.from_numpy(nodes)
        if self.present is not None:
            present = present & self.present
        csr = self.batch.block.csr
        keep = placed(present, csr.device)
        return View(self.batch.replace(keep_edges=keep[csr.row] & keep[csr.col]), present)


class Augmentation(Component, ABC):
    """Randomly corrupts a mini-batch, as PyG's ``dropout_edge`` and ``mask_feature`` do.

    A subclass implements ``apply``. ``ContrastiveTask`` applies its augmentations in turn, anew for
    each view of each step. Views are compared row by row, so an augmentation never adds, removes
    or reorders nodes. It changes features or drops edges with ``view.batch.replace``, which keeps
    the degrees right, and drops nodes with ``view.only``.

    Args:
        rate: The share of the edges, features or nodes that is dropped.

    Attributes:
        needs_features: Whether it would do nothing to nodes without features. Such data is then
            refused.

    Example:
        >>> from lightning_gnn.tasks.pretraining import Augmentation, View
        >>> class Rescale(Augmentation):
        ...     needs_features = True
        ...     def apply(self, view, random):
        ...         x = view.batch.x * (1 - self.rate * random.random())
        ...         return View(view.batch.replace(x=x), view.present)
    """

    group = "augmentations"
    needs_features: bool = False

    def __init__(self, rate: float = 0.2) -> None:
        check_range("rate", rate, 0, 1, "[)")
        self.rate = rate

    @abstractmethod
    def apply(self, view: View, random: np.random.Generator) -> View:
        """Return a new view, and leave the given one unchanged.

        Args:
            view: The mini-batch, as earlier augmentations left it. It may be on any device.
            random: The only source of randomness to use, so that a resumed run repeats exactly.
        """


class EdgeDrop(Augmentation):
    """Drops edges with probability ``rate``. Those between two nodes go together, both ways.

    Example:
        >>> import numpy as np
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.tasks.pretraining import EdgeDrop, View
        >>> view = View(Graph([[0, 1, 1, 2], [1, 0, 2, 1]]).as_batch())
        >>> EdgeDrop(0.5).apply(view, np.random.default_rng(0)).batch.edge_index.tolist()
        [[1, 0], [0, 1]]
    """

    def apply(self, view: View, random: np.random.Generator) -> View:
        """Draw once for each pair of nodes."""
        csr = view.batch.block.csr
        keep_pair = random.random(csr.num_edges) >= self.rate
        keep = keep_pair[csr.cached("pairs", lambda: _pair_index(csr))]
        return View(view.batch.replace(keep_edges=torch.from_numpy(keep)), view.present)


def _pair_index(csr: CSR) -> Array:
    """``[edges]`` a number below their count, which edges between the same two nodes share."""
    row, col = array(csr.row.cpu().long()), array(csr.col.cpu().long())
    keys = np.minimum(row, col) * csr.num_cols + np.maximum(row, col)
    return np.unique(keys, return_inverse=True)[1]


class FeatureMask(Augmentation):
    """Sets each feature column to zero with probability ``rate``, alike for all nodes.

    Example:
        >>> import numpy as np
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.tasks.pretraining import FeatureMask, View
        >>> view = View(Graph([[0], [1]], x=[[1.0, 2.0], [3.0, 4.0]]).as_batch())
        >>> FeatureMask(0.5).apply(view, np.random.default_rng(0)).batch.x.tolist()
        [[1.0, 0.0], [3.0, 0.0]]
    """

    needs_features = True

    def apply(self, view: View, random: np.random.Generator) -> View:
        """Mask the columns. Sparse features stay sparse."""
        x = view.batch.features
        assert x is not None
        keep = torch.from_numpy(random.random(x.shape[1]) >= self.rate)
        keep = placed(keep, view.batch.block.csr.device)
        if isinstance(x, SparseRows):
            x = SparseRows(x.csr, x.values * keep[x.csr.col])
        else:
            x = dense(x) * keep
        return View(view.batch.replace(x=x), view.present)


class NodeDrop(Augmentation):
    """Drops each node with probability ``rate``.

    On the level of nodes, a dropped node still gets an embedding, from its own features alone.

    Example:
        >>> import numpy as np
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.tasks.pretraining import NodeDrop, View
        >>> view = View(Graph([[0, 1], [1, 2]]).as_batch())
        >>> NodeDrop(0.2).apply(view, np.random.default_rng(0)).present.tolist()
        [True, True, False]
    """

    def apply(self, view: View, random: np.random.Generator) -> View:
        """Draw once for each node."""
        return view.only(random.random(len(view.batch.n_id)) >= self.rate)


class Subgraph(Augmentation):
    """Keeps a random region of each graph, with a share ``1 - rate`` of its nodes.

    These are the nodes nearest to a random root, when the edges have random lengths.

    Example:
        >>> import numpy as np
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.tasks.pretraining import Subgraph, View
        >>> path = View(Graph([range(9), range(1, 10)]).as_batch())
        >>> Subgraph(0.5).apply(path, np.random.default_rng(0)).batch.num_edges
        4
    """

    def apply(self, view: View, random: np.random.Generator) -> View:
        """Grow the regions of all graphs in one search."""
        csr = view.batch.block.csr.to(torch.device("cpu"))
        size = view.batch.num_nodes
        if not size:
            return view
        graph_of = array(view.batch.by_graph()[1].cpu())
        shuffled = random.permutation(size)
        roots = shuffled[ranks(graph_of[shuffled]) == 0]
        lengths = 1e-9 + random.exponential(size=csr.num_edges)
        edges = sparse.csr_array((lengths, array(csr.col), array(csr.rowptr.int())), (size, size))
        distance = dijkstra(edges, directed=False, indices=roots, min_only=True)
        by_distance = shuffled[distance[shuffled].argsort(kind="stable")]
        rank = np.empty(size, int)  # within the node's graph
        rank[by_distance] = ranks(graph_of[by_distance])
        return view.only(rank < (1 - self.rate) * np.bincount(graph_of)[graph_of])
