"""The immutable store."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from lightning_gnn.errors import InputError
from lightning_gnn.graph import features, validate
from lightning_gnn.graph.batch import Batch
from lightning_gnn.graph.block import Block
from lightning_gnn.graph.cache import Cached, digest
from lightning_gnn.graph.csr import CSR
from lightning_gnn.graph.features import SparseRows
from lightning_gnn.graph.pyg import graph_arguments
from lightning_gnn.graph.seeds import Seeds
from lightning_gnn.graph.spec import GraphSpec

_RESERVED = {"x", "edge_index", "n_id", "e_id", "batch", "num_nodes"}


class Graph(Cached):
    """A checked graph, sorted by destination once. Do not change its tensors afterwards.

    Args:
        edge_index: ``[2, edges]``. Messages flow from row 0 to row 1, so an undirected edge is
            listed in both directions.
        x: ``[nodes, features]``, dense or sparse. Mostly-zero features are stored sparse.
        y: ``[nodes, ...]`` labels.
        num_nodes: Needed only without ``x``, if the last nodes have no edge.
        edge_weight: ``[edges]``.
        edge_attr: ``[edges, features]``.
        node_attrs: More tensors with a row for each node, such as ``train_mask``.
        edge_attrs: More tensors with a row for each edge, such as ``edge_type``.
        graph_attrs: Tensors with a row for each graph of a collection.
        graph_ptr: ``[graphs + 1]``, the first node of each graph of a collection.

    Attributes:
        csr: The edges by destination. ``edge_attrs`` and ``e_id`` follow its slots.
        n_id: ``[nodes]`` each node's index in the graph that the user gave.
        e_id: ``[edges]`` each slot's index in the ``edge_index`` that the user gave.
    """

    def __init__(
        self,
        edge_index: Any,
        x: Any = None,
        y: Any = None,
        *,
        num_nodes: int | None = None,
        edge_weight: Any = None,
        edge_attr: Any = None,
        node_attrs: Mapping[str, Any] | None = None,
        edge_attrs: Mapping[str, Any] | None = None,
        graph_attrs: Mapping[str, Any] | None = None,
        graph_ptr: Any = None,
    ) -> None:
        self.features = None if x is None else _checked_features(x, num_nodes)
        if self.features is not None:
            num_nodes = self.features.shape[0]
        edges, self.num_nodes = validate.checked_edges(edge_index, num_nodes)
        self.csr, self.e_id = CSR.from_pairs(edges[1], edges[0], self.num_nodes, self.num_nodes)
        self.n_id = torch.arange(self.num_nodes)

        per_node = _merged(node_attrs, y=y)
        per_edge = _merged(edge_attrs, edge_weight=edge_weight, edge_attr=edge_attr)
        if clash := (per_node.keys() & per_edge.keys()) | (_RESERVED & {*per_node, *per_edge}):
            raise InputError(f"The attribute name {min(clash)!r} is taken. Rename the attribute.")
        self.node_attrs = validate.checked_attributes("node", per_node, self.num_nodes)
        per_edge = validate.checked_attributes("edge", per_edge, self.num_edges)
        if "edge_weight" in per_edge:
            per_edge["edge_weight"] = _checked_weights(per_edge["edge_weight"])
        if "edge_attr" in per_edge:
            validate.check_finite("edge_attr", "edge", per_edge["edge_attr"])
        self.edge_attrs = {name: values[self.e_id] for name, values in per_edge.items()}

        self.graph_ptr = None if graph_ptr is None else self._checked_pointers(graph_ptr)
        self.graph_attrs = validate.checked_attributes("graph", graph_attrs or {}, self.num_graphs)

    @classmethod
    def from_pyg(cls, data: Any, roles: Mapping[str, str | None] | None = None) -> "Graph":
        """Convert a PyG ``Data`` or ``Dataset``; a dataset of many graphs becomes a collection.

        Args:
            data: What to convert. It is left unchanged.
            roles: ``"node"``, ``"edge"`` or ``"graph"`` for attributes other than PyG's usual
                ones, or None to leave one out. A role is never guessed from a length.
        """
        return cls(**graph_arguments(data, roles or {}))

    @property
    def num_edges(self) -> int:
        return self.csr.num_edges

    @property
    def num_graphs(self) -> int:
        return 1 if self.graph_ptr is None else len(self.graph_ptr) - 1

    @property
    def spec(self) -> GraphSpec:
        """What an encoder is built from."""
        weight, attr = self.block.weight, self.edge_attrs.get("edge_attr")
        return GraphSpec(
            num_features=0 if self.features is None else self.features.shape[1],
            num_edge_features=0 if attr is None else attr.shape[1:].numel(),
            weighted=weight is not None,
            negative_weights=weight is not None
            and self.cached("negative_weights", lambda: bool(weight.min() < 0)),
        )

    @property
    def block(self) -> Block:
        """All edges, with the degrees."""

        def make() -> Block:
            weight = self.edge_attrs.get("edge_weight")
            return Block.whole(self.csr, None if weight is None or (weight == 1).all() else weight)

        return self.cached("block", make)

    @property
    def graph_index(self) -> Tensor | None:
        """``[nodes]`` the graph of each node in a collection, else None."""
        ptr = self.graph_ptr
        return (
            None
            if ptr is None
            else self.cached("index", lambda: torch.repeat_interleave(ptr.diff()))
        )

    @property
    def fingerprint(self) -> str:
        """A hash of the content, but for the masks of a split, which has its own."""

        def make() -> str:
            parts = {"rowptr": self.csr.rowptr, "col": self.csr.col, "graph_ptr": self.graph_ptr}
            if isinstance(x := self.features, SparseRows):
                parts |= {"x": x.values, "x.rowptr": x.csr.rowptr, "x.col": x.csr.col}
            else:
                parts["x"] = x
            graphs = {f"graph.{name}": value for name, value in self.graph_attrs.items()}
            masks = ("train_mask", "val_mask", "test_mask")
            nodes = {name: value for name, value in self.node_attrs.items() if name not in masks}
            return digest(parts | nodes | self.edge_attrs | graphs)

        return self.cached("fingerprint", make)

    def as_batch(self, seeds: Seeds | None = None) -> Batch:
        """The whole graph as a batch. Without ``seeds``, every node is one."""
        if seeds is not None:
            validate.check_nodes("Seeds.nodes", seeds.nodes, self.num_nodes)
        return Batch.whole(self, seeds)

    def slots_of(self, e_id: Tensor | None) -> Tensor:
        """The sorted slots of the edges with these ids. An edge that is not here has none."""
        if e_id is None or not self.num_edges:
            return self.e_id[:0]
        ids, slots = self.cached("slots", self.e_id.sort)
        found = torch.searchsorted(ids, e_id).clamp(max=self.num_edges - 1)
        return slots[found[ids[found] == e_id]].unique()

    def subgraph(self, nodes: Any) -> "Graph":
        """The given nodes, in ascending order, and the edges among them. Ids stay the user's."""
        nodes = validate.as_indices("nodes", nodes).unique()
        validate.check_nodes("nodes", nodes, self.num_nodes)
        part = self._rewired(*self.csr.among(nodes))
        part.num_nodes, part.n_id = len(nodes), self.n_id[nodes]
        part.node_attrs = {name: values[nodes] for name, values in self.node_attrs.items()}
        if self.features is not None:
            rows = features.take(self.features, nodes)
            part.features = rows if isinstance(rows, SparseRows) else features.dense(rows)
        if self.graph_ptr is not None:
            part.graph_ptr = torch.searchsorted(nodes, self.graph_ptr)
        return part

    def with_reverse_edges(self) -> "Graph":
        """Add ``v -> u`` for each ``u -> v`` that lacks it, with the same attributes and id."""
        row, col, size = self.csr.row.long(), self.csr.col.long(), self.num_nodes
        lacking = (~torch.isin(col * size + row, row * size + col)).nonzero().squeeze(1)
        rows, cols = torch.cat([row, col[lacking]]), torch.cat([col, row[lacking]])
        csr, order = CSR.from_pairs(rows, cols, size, size)
        return self._rewired(csr, torch.cat([torch.arange(self.num_edges), lacking])[order])

    def _rewired(self, csr: CSR, slots: Tensor) -> "Graph":
        other = copy.copy(self)
        other.csr, other.e_id = csr, self.e_id[slots]
        other.edge_attrs = {name: values[slots] for name, values in self.edge_attrs.items()}
        return other

    def _checked_pointers(self, graph_ptr: Any) -> Tensor:
        ptr = validate.as_indices("graph_ptr", graph_ptr)
        if len(ptr) < 2 or ptr[0] != 0 or ptr[-1] != self.num_nodes or (ptr.diff() < 0).any():
            raise InputError(
                f"graph_ptr must rise from 0 to the number of nodes, {self.num_nodes}. "
                "Give the first node of each graph, then the total."
            )
        index = torch.repeat_interleave(ptr.diff())
        crossing = self.e_id[index[self.csr.row] != index[self.csr.col]]
        if len(crossing):
            raise InputError(
                f"Edge {int(crossing.min())} joins two graphs of the collection. Add each "
                "graph's first node to the indices of its edges."
            )
        return ptr

    def __repr__(self) -> str:
        return f"Graph(nodes={self.num_nodes}, edges={self.num_edges}, graphs={self.num_graphs})"


def _merged(attrs: Mapping[str, Any] | None, **named: Any) -> dict[str, Any]:
    named = {name: value for name, value in named.items() if value is not None}
    if twice := named.keys() & (attrs or {}).keys():
        raise InputError(f"{min(twice)} is given twice. Pass it once.")
    return {**(attrs or {}), **named}


def _checked_features(value: Any, num_nodes: int | None) -> Tensor | SparseRows:
    x = validate.as_tensor("x", value)
    if x.dim() != 2 or num_nodes not in (None, x.shape[0]):
        rows = "nodes" if num_nodes is None else num_nodes
        raise InputError(f"x has shape {list(x.shape)}. Reshape it to [{rows}, features].")
    kept = features.stored(x if x.is_floating_point() else x.float())
    validate.check_finite("The feature matrix x", "node", kept)
    return kept


def _checked_weights(weight: Tensor) -> Tensor:
    if weight.shape[1:].numel() != 1:
        raise InputError(
            f"edge_weight has shape {list(weight.shape)}. Give one number for each edge, and "
            "pass vectors as edge_attr."
        )
    validate.check_finite("edge_weight", "edge", weight)
    return weight.flatten().to(torch.promote_types(weight.dtype, torch.float32))
