"""The immutable store."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from lightning_gnn import registry
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import align, features, kernels, validate
from lightning_gnn.graph.batch import Batch
from lightning_gnn.graph.block import Block
from lightning_gnn.graph.cache import Cached, digest
from lightning_gnn.graph.csr import CSR, pointers
from lightning_gnn.graph.features import SparseRows
from lightning_gnn.graph.from_pyg.data import graph_arguments
from lightning_gnn.graph.reverse import survey
from lightning_gnn.graph.rows import gathered
from lightning_gnn.graph.schema import Names, Schema, text_arrays
from lightning_gnn.graph.seeds import Seeds
from lightning_gnn.graph.spec import GraphSpec
from lightning_gnn.graph.timeline import has_times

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
        schema: The names of the types and the features. Datasets give it.
        names: The user's ids and class names. Datasets give them.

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
        schema: Schema | None = None,
        names: Names | None = None,
    ) -> None:
        self.schema, self.names = schema or Schema(), names or Names()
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
        for attrs, name, known in (
            (self.node_attrs, "node_type", self.schema.node_types),
            (per_edge, "edge_type", self.schema.relations),
        ):
            if name in attrs:
                attrs[name] = validate.checked_types(name, attrs[name], len(known))
        self.edge_attrs = {name: gathered(values, self.e_id) for name, values in per_edge.items()}

        self.graph_ptr = None if graph_ptr is None else self._checked_pointers(graph_ptr)
        self.graph_attrs = validate.checked_attributes("graph", graph_attrs or {}, self.num_graphs)

    @classmethod
    def from_pyg(cls, data: Any, roles: Mapping[str, str | None] | None = None) -> "Graph":
        """Convert a PyG ``Data``, ``HeteroData``, ``TemporalData`` or ``Dataset``.

        Many graphs make a collection.

        Args:
            data: What to convert. It is left unchanged.
            roles: ``"node"``, ``"edge"`` or ``"graph"`` for attributes other than PyG's usual
                ones, or None to leave one out. A role is never guessed from a length.
        """
        return cls(**graph_arguments(data, roles or {}))

    @staticmethod
    def from_networkx(graph: Any, **options: Any) -> "Graph":
        """Convert a NetworkX graph, whose attributes are read as the columns of two tables.

        Args:
            graph: What to convert. Its nodes become the ids, as text.
            options: Of the dataset ``tables``, such as ``label`` and ``features``.
        """
        return registry.load("datasets", "tables")(graph, **options).load()

    @property
    def num_edges(self) -> int:
        return self.csr.num_edges

    @property
    def num_graphs(self) -> int:
        return 1 if self.graph_ptr is None else len(self.graph_ptr) - 1

    @property
    def spec(self) -> GraphSpec:
        """What an encoder is built from."""
        return self.cached("spec", self._spec)

    def _spec(self) -> GraphSpec:
        weight, attr = self.block.weight, self.edge_attrs.get("edge_attr")
        types, rows = self.edge_attrs.get("edge_type"), self.embedding_rows
        return GraphSpec(
            num_relations=len(self.schema.relations)
            or max(self._count("relations", types), int(types is not None)),
            featureless_nodes=self._count("featureless_nodes", rows),
            featureless="embeddings" if self.graph_ptr is None else "degree",
            schema=self.schema.text,
            timed=has_times(self),
            num_features=0 if self.features is None else self.features.shape[1],
            num_edge_features=0 if attr is None else attr.shape[1:].numel(),
            weighted=weight is not None,
            negative_weights=weight is not None
            and self.cached("negative_weights", lambda: bool(weight.min() < 0)),
        )

    def _count(self, key: str, codes: Tensor | None) -> int:
        return self.cached(
            key, lambda: 0 if codes is None or not len(codes) else int(codes.max()) + 1
        )

    @property
    def embedding_rows(self) -> Tensor | None:
        """``[nodes]`` numbers the nodes without features, with -1 for others; None if all have."""
        return self.node_attrs.get("embedding_row", self.n_id if self.features is None else None)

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
            masks = ("train_mask", "val_mask", "test_mask")
            graphs = {
                f"graph.{k}": value for k, value in self.graph_attrs.items() if k not in masks
            }
            nodes = {name: value for name, value in self.node_attrs.items() if name not in masks}
            if self.names.ids is not None:
                names = self.names.classes, self.names.graphs
                words = replace(self.schema, reading=()).text + repr(names)
                parts["words"] = torch.frombuffer(bytearray(words.encode()), dtype=torch.uint8)
                parts["ids.ends"], parts["ids"] = text_arrays(self.names.ids)
            return digest(parts | nodes | self.edge_attrs | {"edge_reversed": None} | graphs)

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
        return self.find_edges(e_id)[1].unique()

    def find_edges(self, e_id: Tensor) -> tuple[Tensor, Tensor]:
        """Positions in ``e_id``, and the slots with those ids. An added reverse shares its id."""
        ids, slots = self.cached("slots", self.e_id.sort)
        starts = torch.searchsorted(ids, e_id)
        counts = torch.searchsorted(ids, e_id, right=True) - starts
        asked = torch.repeat_interleave(counts)
        return asked, slots[torch.arange(len(asked)) + (starts - pointers(counts)[:-1])[asked]]

    def keep_edges(self, mask: Tensor) -> "Graph":
        """All nodes, and the slots where ``mask`` is true."""
        return self._rewired(self.csr.keep(mask), mask.nonzero()[:, 0])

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

    def nodes_of(self, graphs: Tensor) -> tuple[Tensor, Tensor]:
        """The nodes of some graphs of a collection in turn, and where each one's begin."""
        ptr = np.array([0, self.num_nodes]) if self.graph_ptr is None else self.graph_ptr.numpy()
        nodes, starts = kernels.runs(ptr, graphs.long().contiguous().numpy())
        return torch.from_numpy(nodes), torch.from_numpy(starts)

    def identify(self, nodes: Tensor) -> dict[str, Any]:
        """The user's ``id`` of some nodes, and their ``type`` and ``graph`` if these have names."""
        own, ids = self.n_id[nodes], self.names.ids
        columns = {"id": own if ids is None else ids.take(own.numpy())}
        for key, names, index in (
            ("type", self.schema.node_types, self.node_attrs.get("node_type")),
            ("graph", self.names.graphs, self.graph_index),
        ):
            if names and index is not None:
                columns[key] = pa.array(names, pa.large_string()).take(index[nodes].numpy())
        return columns

    def in_order_of_ids(self, nodes: Tensor) -> Tensor:
        """Some nodes in an order that does not depend on that of the user's rows."""
        if self.names.ids is None:
            return nodes
        table = pa.table(self.identify(nodes))
        order = pc.sort_indices(table, [(name, "ascending") for name in table.column_names])
        return nodes[torch.from_numpy(order.to_numpy().astype("int64"))]

    def aligned(self, spec: GraphSpec) -> "Graph":
        """The graph with the types, columns, scaling and embedded nodes of a model's spec.

        They are matched by name, so the order in the data does not matter.
        """
        graph = align.with_schema(self, Schema.parse(spec.schema))
        if spec.featureless_nodes and spec.featureless == "embeddings":
            return align.with_embedding_rows(graph, spec.embedded_ids, spec.featureless_nodes)
        return graph

    def with_reverse_edges(self) -> "Graph":
        """Add ``v -> u`` for each ``u -> v`` that lacks it, with the same attributes and id.

        With edge types, each relation gets a reverse relation instead, which holds all its edges.
        The attribute ``edge_reversed`` marks the added edges.
        """
        if self.names.undirected:
            if "edge_type" in self.edge_attrs:
                warn(
                    "No reverse relations are added, since the edges are undirected and each "
                    "relation already goes both ways. Set directed=True to get them."
                )
            return self
        row, col, size = self.csr.row, self.csr.col, self.num_nodes
        types, added = self.edge_attrs.get("edge_type"), torch.arange(self.num_edges)
        if types is None:
            # If a held-out edge counted as the reverse, the gap that it leaves would give it away.
            apart = sorted(self.edge_attrs.keys() & {"edge_time", "edge_split"})
            keys = [self.edge_attrs[name].numpy() for name in apart]
            added = added[torch.from_numpy(survey(col.numpy(), row.numpy(), size, keys)[0])]
        csr, order = CSR.from_pairs(
            torch.cat([row, col[added]]), torch.cat([col, row[added]]), size, size
        )
        other = self._rewired(csr, torch.cat([torch.arange(self.num_edges), added])[order])
        earlier = other.edge_attrs.get("edge_reversed", False)
        other.edge_attrs["edge_reversed"] = (order >= self.num_edges) | earlier
        if types is not None:
            names = self.schema.relations or tuple(map(str, range(self.spec.num_relations)))
            other.edge_attrs["edge_type"] += len(names) * (order >= self.num_edges)
            relations = (*names, *(f"reverse of {name}" for name in names))
            other.schema = replace(self.schema, relations=relations)
        return other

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
