"""Nodes and edges that are kept beside a graph, so that adding them does not copy it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn.graph import CSR, Graph
from lightning_gnn.graph.features import Features, SparseRows, dense
from lightning_gnn.graph.id_index import IdIndex, node_ids, node_index
from lightning_gnn.graph.reverse import survey
from lightning_gnn.graph.unseen import UNSEEN


class Mirroring(NamedTuple):
    """How the data got its reverse edges, which new rows get in the same way.

    Attributes:
        kind: The reverses that are ``missing``, a reverse relation for all ``relations``, or none.
        keys: The attributes in which an edge must agree with another to be its reverse.
    """

    kind: Literal["missing", "relations", "none"]
    keys: tuple[str, ...] = ()


class Messages(NamedTuple):
    """The added edges with their reverses, and the graph's slots that these take the place of."""

    sources: Array
    targets: Array
    e_id: Tensor
    attributes: dict[str, Tensor]
    replaced: Tensor


@dataclass(frozen=True, eq=False)
class Additions:
    """New nodes, which are numbered after the graph's, and new rows of edges.

    Attributes:
        ids: The new nodes' ids.
        x: Their features in the graph's columns, or None if it has none.
        node_attrs: Their rows of all the graph's node attributes.
        ends: ``[2, rows]`` the sources and the targets, as the user listed them.
        edge_attrs: Their rows of all the graph's edge attributes.
        graphs: In a collection, the id and the number of nodes of each new graph.
    """

    graph: Graph
    mirroring: Mirroring
    ids: pa.Array
    x: Features | None
    node_attrs: dict[str, Tensor]
    ends: Array
    edge_attrs: dict[str, Tensor]
    graphs: tuple[tuple[str, int], ...] = ()

    @staticmethod
    def none(graph: Graph, mirroring: Mirroring) -> "Additions":
        """No additions yet."""
        no_ids, no_ends = pa.array([], pa.large_string()), np.empty((2, 0), np.int64)
        return Additions(graph, mirroring, no_ids, None, {}, no_ends, {})

    def __len__(self) -> int:
        return len(self.ids) + self.ends.shape[1]

    def __add__(self, later: "Additions") -> "Additions":
        if not len(self) or not len(later):
            return self if len(self) else later
        return Additions(
            self.graph,
            self.mirroring,
            pa.concat_arrays([self.ids, later.ids]),
            stacked(self.x, later.x),
            joined(self.node_attrs, later.node_attrs),
            np.concatenate([self.ends, later.ends], 1),
            joined(self.edge_attrs, later.edge_attrs),
            self.graphs + later.graphs,
        )

    @property
    def num_nodes(self) -> int:
        """The number of nodes, with those of the graph."""
        return self.graph.num_nodes + len(self.ids)

    @property
    def has_unseen(self) -> bool:
        """Whether some old or new node lacks the embedding that the model would have learned."""
        is_unseen = self.node_attrs.get(UNSEEN)
        return UNSEEN in self.graph.node_attrs or (is_unseen is not None and bool(is_unseen.any()))

    @cached_property
    def _index(self) -> IdIndex:
        return IdIndex(self.ids)

    def matches(self, keys: pa.Array, types: Array | None = None) -> tuple[Array, Array]:
        """Pairs of a position in ``keys`` and a node with that id, which has one of ``types``."""
        pairs = []
        parts = [
            (node_index(self.graph), 0),
            *[(self._index, self.graph.num_nodes)][: len(self.ids)],
        ]
        for index, start in parts:
            rows, places = index.matches(
                keys,
                None if types is None else lambda p, s=start: np.isin(self.types_of(p + s), types),  # type: ignore[misc]
            )
            pairs.append((rows, places + start))
        rows, nodes = map(np.concatenate, zip(*pairs, strict=True))
        order = rows.argsort(kind="stable")
        return rows[order], nodes[order]

    def types_of(self, nodes: Array) -> Array:
        """The type of each old or new node, which is 0 in a graph without types."""
        types = np.zeros(len(nodes), np.int64)
        if "node_type" in self.graph.node_attrs:
            is_old = nodes < self.graph.num_nodes
            types[is_old] = self.graph.node_attrs["node_type"].numpy()[nodes[is_old]]
            if not is_old.all():
                places = nodes[~is_old] - self.graph.num_nodes
                types[~is_old] = self.node_attrs["node_type"].numpy()[places]
        return types

    def ids_of(self, old: Array, new: Array) -> pa.Array:
        """The ids of some of the graph's nodes, and then those of some positions in ``ids``."""
        return pa.concat_arrays([node_ids(self.graph).take(old), self.ids.take(new)])

    @cached_property
    def messages(self) -> Messages:
        """The edges that these rows would give if they stood at the end of the data."""
        graph, count = self.graph, self.ends.shape[1]
        mirrored, replaced = np.arange(count * (self.mirroring.kind != "none")), np.empty(0, int)
        if self.mirroring.kind == "missing" and count:
            mirrored, replaced = self._lacking_reverses()
        rows = torch.from_numpy(np.concatenate([np.arange(count), mirrored]))
        is_reversed = torch.arange(len(rows)) >= count
        attributes = {name: values[rows] for name, values in self.edge_attrs.items()}
        if self.mirroring.kind != "none":
            attributes["edge_reversed"] = is_reversed
        if self.mirroring.kind == "relations" and count:
            attributes["edge_type"] += len(graph.schema.relations) // 2 * is_reversed
        sources, targets = np.concatenate([self.ends, self.ends[::-1, mirrored]], 1)
        e_id = rows + first_free_edge_id(graph)
        return Messages(sources, targets, e_id, attributes, torch.from_numpy(replaced))

    def _lacking_reverses(self) -> tuple[Array, Array]:
        """The rows that need a reverse, and the graph's added reverses that are now given."""
        graph, count = self.graph, self.ends.shape[1]
        old = np.unique(self.ends[:, (self.ends < graph.num_nodes).all(0)])
        among, slots = graph.csr.among(torch.from_numpy(old))
        ends = old[np.stack([among.col.numpy(), among.row.numpy()])]
        marks = graph.edge_attrs.get("edge_reversed")
        is_added = np.zeros(len(slots), bool) if marks is None else marks[slots].numpy()
        # An added reverse stands for the row that it mirrors, whose reverse may now be given.
        ends = np.concatenate([self.ends, np.where(is_added, ends[::-1], ends)], 1)
        keys = [
            torch.cat([self.edge_attrs[name], graph.edge_attrs[name][slots]]).numpy()
            for name in self.mirroring.keys
        ]
        keys = [values.round(4) if values.dtype == np.float32 else values for values in keys]
        lacks_reverse = survey(ends[0], ends[1], self.num_nodes, keys)[0]
        replaced = slots.numpy()[is_added & ~lacks_reverse[count:]]
        return np.flatnonzero(lacks_reverse[:count]), np.sort(replaced)


def first_free_edge_id(graph: Graph) -> int:
    """The ``e_id`` of a row that follows all of the data's."""
    return graph.cached("edge_ids", lambda: int(graph.e_id.max()) + 1 if graph.num_edges else 0)


def joined(first: dict[str, Tensor], second: dict[str, Tensor]) -> dict[str, Tensor]:
    """The rows of both. One that has no rows may have no keys either."""
    return {
        name: torch.cat([part[name] for part in (first, second) if name in part])
        for name in first | second
    }


def stacked(first: Features | None, second: Features | None) -> Features | None:
    """The rows of both, sparse if the first's are."""
    if first is None or second is None:
        return second if first is None else first
    if not isinstance(first, SparseRows):
        rows = dense(first)
        return torch.cat([rows, dense(second).to(rows.dtype)])
    if not isinstance(second, SparseRows):
        matrix = dense(second)
        row, col = matrix.nonzero(as_tuple=True)
        second = SparseRows(CSR.from_pairs(row, col, *matrix.shape)[0], matrix[row, col])
    rowptr = torch.cat([first.csr.rowptr, second.csr.rowptr[1:] + first.csr.num_edges])
    csr = CSR._trusted(rowptr, torch.cat([first.csr.col, second.csr.col]), first.shape[1])
    return SparseRows(csr, torch.cat([first.values, second.values.to(first.values.dtype)]))
