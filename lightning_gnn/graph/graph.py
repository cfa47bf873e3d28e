"""The immutable graph that all other parts read."""

import copy
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from lightning_gnn import registry
from lightning_gnn.errors import InputError
from lightning_gnn.graph import align, features, inputs, kernels, label_rows, timeline, validate
from lightning_gnn.graph.batch import Batch
from lightning_gnn.graph.block import Block
from lightning_gnn.graph.cache import Cached, memoized
from lightning_gnn.graph.csr import CSR, pointers
from lightning_gnn.graph.decisions import Conventions, Decision
from lightning_gnn.graph.features import SparseRows
from lightning_gnn.graph.fingerprint import fingerprint_of
from lightning_gnn.graph.from_pyg.data import graph_arguments
from lightning_gnn.graph.from_pyg.given_split import with_given_split
from lightning_gnn.graph.parts import Parts
from lightning_gnn.graph.reverse import with_reverse_edges
from lightning_gnn.graph.rows import gathered
from lightning_gnn.graph.schema import Names, Schema
from lightning_gnn.graph.seeds import Seeds
from lightning_gnn.graph.spec import GraphSpec

# A subgraph of up to so many nodes is not worth the seconds that its kernel takes to compile.
FEW_NODES = 1000


class Graph(Cached):
    """A whole graph, checked once and never changed: what a PyG ``Data`` is to a loader.

    Heterogeneous graphs, temporal graphs and collections of graphs all use this one class. Nodes
    of all types share one index, and ``node_type``, ``edge_type`` and ``edge_time`` are attributes.
    Layers do not run on it but on a ``Batch``, which ``as_batch`` or a sampler gives.

    The edges are sorted by destination, and an edge's position in that order is its **slot**.
    ``csr`` and ``edge_attrs`` are in slot order, and ``e_id`` leads back to your ``edge_index``.
    Do not write to the tensors, since derived values are cached: call ``replace`` instead.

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
        graph_ptr: ``[graphs + 1]``, the first node of each graph of a collection, as PyG's ``ptr``.
        schema: The names of the types and the features. Datasets give it.
        names: The user's ids and class names. Datasets give them.

    Attributes:
        csr: The edges by destination.
        features: ``x`` as it is stored, or None.
        n_id: ``[nodes]`` each node's index in the graph that the user gave.
        e_id: ``[edges]`` each slot's column in the ``edge_index`` that the user gave.
        decisions: What the dataset decided about its files, each with its ``text``.
        label_rows: Labels in time, many for each node: ``node``, ``time``, ``y`` and perhaps masks.

    Example:
        >>> from lightning_gnn import Graph
        >>> graph = Graph([[0, 1, 2], [2, 0, 0]], edge_weight=[5.0, 6.0, 7.0])
        >>> graph.e_id.tolist(), graph.edge_attrs["edge_weight"].tolist()
        ([1, 2, 0], [6.0, 7.0, 5.0])
    """

    decisions: tuple[Decision, ...] = ()
    label_rows: Mapping[str, Tensor] = {}
    _conventions = Conventions()
    _is_stored = False
    _parts: Parts | None = None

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
        self.schema = schema or Schema()
        self.names = names or Names()
        self._is_stored, self._parts = False, None
        self.features = validate.checked_features(x, num_nodes)
        self.node_attrs: dict[str, Tensor] = {}
        self.edge_attrs: dict[str, Tensor] = {}
        self._set_edges(edge_index, num_nodes if self.features is None else self.features.shape[0])
        self.n_id = torch.arange(self.num_nodes)
        per_node = _merge(node_attrs, None, y=y)
        per_edge = _merge(edge_attrs, None, edge_weight=edge_weight, edge_attr=edge_attr)
        self._update_attributes(per_node, per_edge, self.e_id)
        self.graph_ptr = validate.checked_graph_ptr(graph_ptr, self.csr, self.e_id)
        self.graph_attrs = validate.checked_attributes("graph", graph_attrs or {}, self.num_graphs)
        inputs.keep_gradients(self, per_edge | {"x": x}, self.e_id)

    def replace(
        self,
        *,
        edge_index: Any = None,
        x: Any = ...,
        y: Any = ...,
        num_nodes: int | None = None,
        edge_weight: Any = ...,
        edge_attr: Any = ...,
        node_attrs: Mapping[str, Any] | None = None,
        edge_attrs: Mapping[str, Any] | None = None,
        graph_attrs: Mapping[str, Any] | None = None,
        graph_ptr: Any = ...,
        schema: Schema | None = None,
        names: Names | None = None,
    ) -> "Graph":
        """A copy with the same nodes, in which some of the constructor's arguments are changed.

        What is new is checked as the constructor checks it, and the rest is shared, not copied.
        The three mappings add to the graph's attributes, and None removes an attribute or ``x``.

        New edge attributes are in slot order, like ``edge_attrs`` and ``as_batch().edge_index``;
        for values in the order of your first ``edge_index``, pass ``values[graph.e_id]``. With a
        new ``edge_index``, they follow that, as ``e_id`` does, and the old ones are dropped.

        Example:
            >>> from lightning_gnn import Graph
            >>> graph = Graph([[0, 1], [1, 2]], y=[0, 1, 0], edge_weight=[2.0, 3.0])
            >>> changed = graph.replace(edge_weight=None, node_attrs={"age": [31, 45, 27]})
            >>> list(changed.node_attrs), list(changed.edge_attrs), list(graph.edge_attrs)
            (['y', 'age'], [], ['edge_weight'])
        """
        if num_nodes not in (None, self.num_nodes):
            raise InputError(
                f"num_nodes={num_nodes}, but replace keeps the graph's {self.num_nodes:,} nodes. "
                "Use graph.subgraph(nodes) for fewer, or make a new Graph."
            )
        graph = copy.copy(self)
        graph.schema = schema or self.schema
        graph.names = names or self.names
        if x is not ...:
            graph.features = validate.checked_features(x, self.num_nodes)
        if edge_index is not None:
            graph._set_edges(edge_index, self.num_nodes)
            graph.edge_attrs = {}
        per_node = _merge(node_attrs, ..., y=y)
        per_edge = _merge(edge_attrs, ..., edge_weight=edge_weight, edge_attr=edge_attr)
        # Under other names, the types that stay need another check.
        if graph.schema.node_types != self.schema.node_types:
            per_node.setdefault("node_type", graph.node_attrs.get("node_type"))
        if graph.schema.relations != self.schema.relations:
            per_edge.setdefault("edge_type", graph.edge_attrs.get("edge_type"))
        order = None if edge_index is None else graph.e_id
        graph._update_attributes(per_node, per_edge, order)
        inputs.keep_gradients(graph, per_edge | {"x": x}, order)
        if graph_ptr is not ... or edge_index is not None:
            ptr = self.graph_ptr if graph_ptr is ... else graph_ptr
            graph.graph_ptr = validate.checked_graph_ptr(ptr, graph.csr, graph.e_id)
        if graph.csr is self.csr and self._parts and not per_edge.keys() - {"edge_attr"}:
            graph.remember(**self.remembered("block", "negative_weights", "relations"))
        per_graph = {**self.graph_attrs, **(graph_attrs or {})}
        graph.graph_attrs = validate.checked_attributes("graph", per_graph, graph.num_graphs)
        return graph

    def _set_edges(self, edge_index: Any, num_nodes: int | None) -> None:
        edges, self.num_nodes = validate.checked_edges(edge_index, num_nodes)
        self.csr, self.e_id = CSR.from_pairs(edges[1], edges[0], self.num_nodes, self.num_nodes)

    def _update_attributes(self, per_node: dict, per_edge: dict, order: Tensor | None) -> None:
        """Check and add attributes. ``order`` sorts those of edges into slots, unless they are."""
        validate.check_names({*self.node_attrs, *per_node}, {*self.edge_attrs, *per_edge})
        nodes = validate.checked_attributes("node", per_node, self.num_nodes)
        edges = validate.checked_attributes("edge", per_edge, self.num_edges)
        validate.check_known_attributes(nodes, edges, self.schema)
        if order is not None:
            edges = {name: gathered(values, order) for name, values in edges.items()}
        self.node_attrs = _without(self.node_attrs, per_node) | nodes
        self.edge_attrs = _without(self.edge_attrs, per_edge) | edges

    @classmethod
    def from_pyg(cls, data: Any, roles: Mapping[str, str | None] | None = None) -> "Graph":
        """Convert a PyG ``Data``, ``HeteroData``, ``TemporalData`` or ``Dataset``.

        Args:
            data: What to convert. It is left unchanged. Many graphs make a collection.
            roles: ``"node"``, ``"edge"`` or ``"graph"`` for attributes other than PyG's usual
                ones, or None to leave one out. A role is never guessed from a length. The role
                ``"x"`` appends an attribute of the nodes, such as ``pos``, to the features.
        """
        graph = cls(**graph_arguments(data, roles or {}))
        return with_given_split(graph, data)

    @staticmethod
    def from_networkx(graph: Any, **options: Any) -> "Graph":
        """Convert a NetworkX graph, whose attributes are read as the columns of two tables.

        Args:
            graph: What to convert. Its nodes become the ids, as text.
            options: Those of the dataset ``tables``, such as ``label`` and ``features``.
        """
        return registry.load("datasets", "tables")(graph, **options).load()

    @property
    def num_edges(self) -> int:
        """The number of directed edges."""
        return self.csr.num_edges

    @property
    def num_graphs(self) -> int:
        """The number of graphs in a collection, else 1."""
        return 1 if self.graph_ptr is None else len(self.graph_ptr) - 1

    @property
    @memoized
    def spec(self) -> GraphSpec:
        """The widths and counts that an encoder is built from."""
        weight = self.block.weight
        edge_attr = self.edge_attrs.get("edge_attr")
        edge_type = self.edge_attrs.get("edge_type")
        # A store remembers what needs a pass over all edges or nodes, under these keys.
        return GraphSpec(
            num_features=0 if self.features is None else self.features.shape[1],
            num_edge_features=0 if edge_attr is None else edge_attr.shape[1:].numel(),
            weighted=weight is not None,
            negative_weights=weight is not None
            and self.cached("negative_weights", lambda: bool(weight.min() < 0)),
            num_relations=len(self.schema.relations)
            or max(self._count_codes("relations", edge_type), int(edge_type is not None)),
            featureless_nodes=self._count_codes("featureless_nodes", self.embedding_rows),
            featureless="embeddings" if self.graph_ptr is None else "degree",
            schema=self.schema.text,
            timed=timeline.has_times(self),
            attributes=inputs.describe_attributes(self),
        )

    def _count_codes(self, key: str, codes: Tensor | None) -> int:
        if codes is None or not len(codes):
            return 0
        return self.cached(key, lambda: int(codes.max()) + 1)

    @property
    def embedding_rows(self) -> Tensor | None:
        """``[nodes]`` each featureless node's row in the learned embeddings, else -1; or None."""
        return self.node_attrs.get("embedding_row", self.n_id if self.features is None else None)

    @property
    @memoized
    def block(self) -> Block:
        """All edges, with the degrees."""
        weight = self.edge_attrs.get("edge_weight")
        return Block.whole(self.csr, None if weight is None or (weight == 1).all() else weight)

    @property
    @memoized
    def graph_index(self) -> Tensor | None:
        """``[nodes]`` the graph of each node in a collection, as PyG's ``batch``; else None."""
        return None if self.graph_ptr is None else torch.repeat_interleave(self.graph_ptr.diff())

    @property
    @memoized
    def fingerprint(self) -> str:
        """A hash of the content. It leaves out the masks, since a split has its own hash."""
        return fingerprint_of(self)

    def as_batch(self, seeds: Seeds | None = None) -> Batch:
        """The whole graph as a ``Batch``, which is a PyG ``Data``. By default all are seeds."""
        if seeds is not None:
            validate.check_nodes("Seeds.nodes", seeds.nodes, self.num_nodes)
        return Batch.whole(self, seeds)

    def slots_of(self, e_id: Tensor | None) -> Tensor:
        """The sorted slots of the edges with these ids. An id that is not here has none."""
        if e_id is None or not self.num_edges:
            return self.e_id[:0]
        return self.find_edges(e_id)[1].unique()

    def find_edges(self, e_id: Tensor) -> tuple[Tensor, Tensor]:
        """Positions in ``e_id``, and the slots with those ids. An added reverse shares its id."""
        ids, slots = self.cached("slots", self.e_id.sort)
        starts = torch.searchsorted(ids, e_id)
        counts = torch.searchsorted(ids, e_id, right=True) - starts
        positions = torch.repeat_interleave(counts)
        offsets = starts - pointers(counts)[:-1]
        return positions, slots[torch.arange(len(positions)) + offsets[positions]]

    def keep_edges(self, mask: Tensor) -> "Graph":
        """The graph with all nodes, and only the slots where ``mask`` is true."""
        return self._select_edges(self.csr.keep(mask), mask.nonzero()[:, 0])

    def subgraph(self, nodes: Any) -> "Graph":
        """The given nodes, in ascending order, and the edges among them. Ids stay the user's."""
        nodes = validate.as_indices("nodes", nodes).unique()
        validate.check_nodes("nodes", nodes, self.num_nodes)
        among = self.csr._among_by_rows if len(nodes) <= FEW_NODES else self.csr.among
        graph = self._select_edges(*among(nodes))
        graph.num_nodes, graph._parts = len(nodes), None
        graph.n_id = self.n_id[nodes]
        graph.node_attrs = {name: values[nodes] for name, values in self.node_attrs.items()}
        if self.features is not None:
            rows = features.take(self.features, nodes)
            graph.features = rows if isinstance(rows, SparseRows) else features.dense(rows)
        if self.graph_ptr is not None:
            graph.graph_ptr = torch.searchsorted(nodes, self.graph_ptr)
        return graph

    def nodes_of(self, graphs: Tensor) -> tuple[Tensor, Tensor]:
        """The nodes of some graphs of a collection in turn, and where those of each begin."""
        ptr = torch.tensor([0, self.num_nodes]) if self.graph_ptr is None else self.graph_ptr
        return kernels.on_tensors(kernels.concatenate_ranges, ptr, graphs.long())

    def identify(self, nodes: Tensor) -> dict[str, Any]:
        """The user's ``id`` of some nodes, and their ``type`` and ``graph`` if these have names."""
        n_id = self.n_id[nodes]
        columns = {"id": n_id if self.names.ids is None else self.names.ids.take(n_id.numpy())}
        for key, names, codes in (
            ("type", self.schema.node_types, self.node_attrs.get("node_type")),
            ("graph", self.names.graphs, self.graph_index),
        ):
            if names and codes is not None:
                columns[key] = pa.array(names, pa.large_string()).take(codes[nodes].numpy())
        return columns

    def in_order_of_ids(self, nodes: Tensor) -> Tensor:
        """Some nodes, sorted by their ids, so that the order of the user's rows does not matter."""
        if self.names.ids is None:
            return nodes
        table = pa.table(self.identify(nodes))
        order = pc.sort_indices(table, [(name, "ascending") for name in table.column_names])
        return nodes[order.to_numpy().astype("int64")]

    def aligned(self, spec: GraphSpec) -> "Graph":
        """The graph with the types, columns, scaling and embedded nodes of a trained model's spec.

        They are matched by name, so their order in the data does not matter.
        """
        graph = align.with_schema(self, Schema.parse(spec.schema))
        if spec.featureless_nodes and spec.featureless == "embeddings":
            return align.with_embedding_rows(graph, spec.embedded_ids, spec.featureless_nodes)
        return graph

    def with_label_rows(self, nodes: Any, times: Any, y: Any, **masks: Any) -> "Graph":
        """A copy with labels in time, for the task ``node``. A node may have many.

        Args:
            nodes: ``[rows]`` the node of each label.
            times: ``[rows]`` its cut-off. The prediction sees only what came before.
            y: ``[rows, ...]`` the labels.
            masks: ``train_mask``, ``val_mask`` and ``test_mask``. By default time splits the rows.
        """
        graph = copy.copy(self)
        graph.label_rows = label_rows.checked(self, nodes, times, {"y": y, **masks})
        return graph

    def with_reverse_edges(self) -> "Graph":
        """Add ``v -> u`` for each ``u -> v`` that lacks it, with the same attributes and id.

        With edge types, each relation gets a reverse relation instead, which holds all its edges.
        The attribute ``edge_reversed`` marks the added edges.
        """
        return with_reverse_edges(self)

    def _select_edges(self, csr: CSR, slots: Tensor) -> "Graph":
        """A copy whose edges come from ``slots``. Unlike ``replace``, it keeps their ids."""
        graph = copy.copy(self)
        graph.csr = csr
        graph.e_id = self.e_id[slots]
        graph.edge_attrs = {name: values[slots] for name, values in self.edge_attrs.items()}
        return graph

    def __repr__(self) -> str:
        return f"Graph(nodes={self.num_nodes}, edges={self.num_edges}, graphs={self.num_graphs})"


def _merge(attrs: Mapping[str, Any] | None, absent: Any, **named: Any) -> dict[str, Any]:
    """``attrs`` with those attributes that have a keyword of their own and are not ``absent``."""
    named = {name: value for name, value in named.items() if value is not absent}
    if twice := named.keys() & (attrs or {}).keys():
        raise InputError(f"{min(twice)} is given twice. Pass it once.")
    return {**(attrs or {}), **named}


def _without(attrs: dict[str, Tensor], names: Any) -> dict[str, Tensor]:
    return {name: values for name, values in attrs.items() if name not in names}
