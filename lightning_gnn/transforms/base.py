"""The base class of transforms, and the two ways in which they change a graph."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from lightning_gnn.component import Component
from lightning_gnn.errors import InputError
from lightning_gnn.graph import CSR, Graph, features
from lightning_gnn.graph.features import SparseRows


class Transform(Component, ABC):
    """Preprocesses a graph: it adds features such as positional encodings, or rewires the edges.

    A subclass implements ``apply``, usually with ``with_features`` or ``with_edges``. It differs
    from a transform of PyG in two ways:

    - It runs after the split, once on each stage's message graph. So it never sees a held-out edge
      or node, and cannot leak one into the features.
    - It returns a new ``Graph`` with the same nodes, and leaves its argument unchanged.

    To use a transform of PyG, wrap it in ``PyGTransform``.

    Attributes:
        reads_edges: Whether the result depends on the edges. A task with cut-off times refuses
            such a transform, which would show each item its future.
        drops_nodes: Whether it removes nodes, with ``graph.subgraph``. It then runs once, before
            the split.
        fitted_statistics: What ``fit_statistics`` returned, or None.

    Example:
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.transforms import Transform, with_features
        >>> class InDegree(Transform):
        ...     def apply(self, graph):
        ...         return with_features(graph, graph.csr.counts[:, None], append=True)
        >>> InDegree()(Graph([[0, 1], [2, 2]])).features.tolist()
        [[0.0], [0.0], [2.0]]
    """

    group = "transforms"
    reads_edges: bool = True
    drops_nodes: bool = False
    fitted_statistics: Any = None

    def fit_statistics(self, graph: Graph, nodes: Tensor) -> Any:
        """Override this to learn from the training ``nodes`` of the training ``graph``.

        The result must be plain data. ``apply`` reads it as ``self.fitted_statistics``, also on
        new data, since checkpoints store it.
        """

    @abstractmethod
    def apply(self, graph: Graph) -> Graph:
        """Return the transformed graph.

        The same graph must give the same result in every process, so seed any randomness from an
        option. Do not read the labels, which include those of validation and test.
        """

    def __call__(self, graph: Graph) -> Graph:
        """Run ``apply`` and check its result, which is cached for as long as ``graph`` lives."""
        return graph.cached(self, lambda: self._apply_checked(graph))

    def _apply_checked(self, graph: Graph) -> Graph:
        result = self.apply(graph)
        if isinstance(result, Graph) and (self.drops_nodes or result.n_id.equal(graph.n_id)):
            return result
        raise InputError(
            f"The transform {self.plugin_name()} must return a Graph with the same nodes. "
            "To choose nodes, use graph.subgraph and declare drops_nodes."
        )


def with_features(graph: Graph, x: Any, append: bool = False) -> Graph:
    """Return a copy of a graph with other node features.

    Args:
        graph: The graph, which stays unchanged.
        x: ``[nodes, width]`` features, dense or sparse.
        append: Add them as further columns. Sparse features then stay sparse.

    Example:
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.transforms import with_features
        >>> graph = Graph([[0], [1]], x=[[1.0], [2.0]])
        >>> with_features(graph, [[3.0], [4.0]], append=True).features.tolist()
        [[1.0, 3.0], [2.0, 4.0]]
    """
    result = graph.replace(x=x)
    old, new = graph.features, result.features
    assert new is not None
    if append and isinstance(old, SparseRows):
        result.features = _append_sparse(old, new)
    elif append and old is not None:
        old = features.widened(old)
        result.features = torch.cat([old, features.dense(new).to(old.dtype)], 1)
    return result


def _append_sparse(left: SparseRows, right: Any) -> SparseRows:
    if not isinstance(right, SparseRows):
        right = features.stored(right.to_sparse())
    num_nodes, width = left.shape
    row = torch.cat([left.csr.row, right.csr.row])
    col = torch.cat([left.csr.col, right.csr.col + width])
    values = torch.cat([left.values, right.values.to(left.values.dtype)])
    csr, order = CSR.from_pairs(row, col, num_nodes, width + right.shape[1])
    return SparseRows(csr, values[order])


def with_edges(graph: Graph, edge_index: Any, attributes: Mapping[str, Any] | None = None) -> Graph:
    """Return a copy of a graph with other edges.

    An edge inherits the id (``e_id``) of an old edge between the same nodes, in either direction,
    so a task that hides the old edge hides it too. Any other edge gets the id -1.

    Args:
        graph: The graph, which stays unchanged.
        edge_index: ``[2, edges]``.
        attributes: Tensors with a row for each of these edges, such as ``edge_weight``. The old
            edge attributes are dropped.

    Example:
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.transforms import with_edges
        >>> path = Graph([[0, 1], [1, 2]])
        >>> with_edges(path, [[1, 0], [0, 2]]).e_id.tolist()  # a reversed edge and a new one
        [0, -1]
    """
    size = graph.num_nodes
    new = Graph(edge_index, num_nodes=size, edge_attrs=attributes, graph_ptr=graph.graph_ptr)
    result = copy.copy(graph)
    result.csr, result.edge_attrs = new.csr, new.edge_attrs
    result.e_id = torch.full_like(new.e_id, -1)
    if not graph.num_edges:
        return result
    old_keys, slots = _pair_keys(graph.csr.row, graph.csr.col, size).sort(stable=True)
    # The same direction comes last, so that it wins over the reverse.
    for row, col in ((new.csr.col, new.csr.row), (new.csr.row, new.csr.col)):
        keys = _pair_keys(row, col, size)
        nearest = torch.searchsorted(old_keys, keys).clamp(max=graph.num_edges - 1)
        result.e_id = graph.e_id[slots[nearest]].where(old_keys[nearest] == keys, result.e_id)
    return result


def _pair_keys(row: Tensor, col: Tensor, num_nodes: int) -> Tensor:
    return row.long() * num_nodes + col
