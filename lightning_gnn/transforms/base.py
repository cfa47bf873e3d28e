"""The base class of transforms, and the two ways to change a graph."""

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
    """Makes a graph from another. A plugin implements :meth:`apply`.

    It is applied to each stage's own message graph, so it sees nothing that is held out.

    Attributes:
        reads_edges: Whether the result depends on the edges. That would show an item with a
            cut-off its future, and is refused there.
        drops_nodes: Whether it chooses the nodes. It is then applied once, before the split.
    """

    group = "transforms"
    reads_edges: bool = True
    drops_nodes: bool = False

    @abstractmethod
    def apply(self, graph: Graph) -> Graph:
        """A new graph, as a function of the given one, which stays as it is."""

    def __call__(self, graph: Graph) -> Graph:
        """:meth:`apply`, checked, and computed once for a graph."""

        def make() -> Graph:
            other = self.apply(graph)
            same = isinstance(other, Graph) and torch.equal(other.n_id, graph.n_id)
            if not (same or (self.drops_nodes and isinstance(other, Graph))):
                raise InputError(
                    f"The transform {self.plugin_name()} must return a Graph with the same nodes. "
                    "To choose nodes, use graph.subgraph and declare drops_nodes."
                )
            return other

        return graph.cached(self, make)


def with_features(graph: Graph, x: Any, append: bool = False) -> Graph:
    """The graph with other ``[nodes, width]`` features, or with these as more columns."""
    other, own = copy.copy(graph), graph.features
    new = Graph([[], []], x, num_nodes=graph.num_nodes).features  # checks them
    assert new is not None
    if append and isinstance(own, SparseRows):
        new = new if isinstance(new, SparseRows) else features.stored(new.to_sparse())
        assert isinstance(new, SparseRows)
        row, col = (
            torch.cat([own.csr.row, new.csr.row]),
            torch.cat([own.csr.col, new.csr.col + own.shape[1]]),
        )
        csr, order = CSR.from_pairs(row, col, graph.num_nodes, own.shape[1] + new.shape[1])
        new = SparseRows(csr, torch.cat([own.values, new.values.to(own.values.dtype)])[order])
    elif append and own is not None:
        own = features.widened(own)
        new = torch.cat([own, features.dense(new).to(own.dtype)], 1)
    other.features = new
    return other


def with_edges(graph: Graph, edge_index: Any, attributes: Mapping[str, Any] | None = None) -> Graph:
    """The graph with other edges, which have only these attributes.

    An edge keeps the id of one between the same nodes, in either direction, and is hidden with it.
    A new one has the id -1.
    """
    size = graph.num_nodes
    made = Graph(edge_index, num_nodes=size, edge_attrs=attributes, graph_ptr=graph.graph_ptr)
    other = copy.copy(graph)
    other.csr, other.edge_attrs, other.e_id = (
        made.csr,
        made.edge_attrs,
        torch.full_like(made.e_id, -1),
    )
    keys, slots = _keys(graph.csr.row, graph.csr.col, size).sort(stable=True)
    for ends in ((made.csr.col, made.csr.row), (made.csr.row, made.csr.col)) if len(keys) else ():
        wanted = _keys(*ends, size)
        places = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
        other.e_id = graph.e_id[slots[places]].where(keys[places] == wanted, other.e_id)
    return other


def _keys(row: Tensor, col: Tensor, size: int) -> Tensor:
    return row.long() * size + col
