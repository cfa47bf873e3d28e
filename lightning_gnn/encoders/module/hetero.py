"""A mini-batch as the dictionaries that PyG's heterogeneous networks take, and the way back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from lightning_gnn.errors import InputError
from lightning_gnn.graph import Batch, Graph, Schema
from lightning_gnn.graph.schema import Column, starts

EdgeType = tuple[str, str, str]
_REVERSE = "reverse of "


@dataclass(frozen=True)
class Layout:
    """Where the node types and edge types of a ``HeteroData`` are in a graph.

    Attributes:
        node_columns: For each node type, its columns of ``x``; None if it has no features.
        edge_types: For each edge type, its relation's code and its columns of ``edge_attr``.
    """

    node_columns: dict[str, slice | None]
    edge_types: dict[EdgeType, tuple[int, slice | None]]

    @staticmethod
    def of(schema: Schema) -> "Layout":
        """Added reverses are named as ``ToUndirected`` names them: ``rev_`` and the relation."""
        node_columns = {
            name: _span(schema.columns, [c for c in schema.columns if c.owner == name])
            for name in schema.node_types
        }
        is_undirected = dict(schema.reading).get("direction") == "undirected"
        edge_types = {}
        for code, relation in enumerate(schema.relations or [""]):
            name = relation.removeprefix(_REVERSE)
            parts = name.split("/")
            if len(parts) != 3 or not {parts[0], parts[2]} <= node_columns.keys():
                raise InputError(
                    f"The network takes dictionaries, but the relation {name!r} does not say which "
                    "node types it joins. Give a HeteroData, or name each file of edges like "
                    "{user/rates/movie: FILE}."
                )
            forward, backward = (*parts,), (parts[2], f"rev_{parts[1]}", parts[0])
            columns = [
                column
                for column in schema.edge_columns
                if column.name == f"edge_attr of {name}"
                or not column.name.startswith("edge_attr of ")
            ]
            place = code, _span(schema.edge_columns, columns)
            edge_types[forward if name == relation else backward] = place
            if is_undirected and parts[0] != parts[2]:
                edge_types[backward] = place
        return Layout(node_columns, edge_types)  # type: ignore[arg-type]

    def rows_by_type(self, batch: Batch) -> dict[str, Tensor]:
        """The positions in the batch of each type's nodes."""
        codes = enumerate(self.node_columns)
        return {name: (batch.node_type == code).nonzero()[:, 0] for code, name in codes}

    def split(self, batch: Batch, tensors: Mapping[str, Tensor], roles: Mapping[str, str]) -> Any:
        """A ``HeteroData``. Types without features get the tensor ``embeddings`` as ``x``."""
        data = HeteroData()
        position_in_type = torch.empty_like(batch.node_type)
        ids = _ids_within_types(batch.graph)[batch.graph_nodes].to(batch.node_type.device)
        for name, rows in self.rows_by_type(batch).items():
            position_in_type[rows] = torch.arange(len(rows), device=rows.device)
            store = data[name]
            store.update({k: v[rows] for k, v in tensors.items() if roles.get(k) == "node"})
            store.num_nodes, store.n_id, store.node_id = len(rows), ids[rows], ids[rows]
            if self.node_columns[name]:
                store.x = tensors["x"][rows, self.node_columns[name]]
            elif "embeddings" in tensors:
                store.x = tensors["embeddings"][rows]

        codes = {name: code for code, name in enumerate(self.node_columns)}
        edge_index = batch.edge_index
        source_types, target_types = batch.node_type[edge_index]
        for edge_type, (relation, columns) in self.edge_types.items():
            chosen = (batch.edge_type == relation) & (source_types == codes[edge_type[0]])
            edges = (chosen & (target_types == codes[edge_type[2]])).nonzero()[:, 0]
            store = data[edge_type]
            store.edge_index = position_in_type[edge_index[:, edges]]
            store.update({k: v[edges] for k, v in tensors.items() if roles.get(k) == "edge"})
            if columns:
                store.edge_attr = store.edge_attr[:, columns]
            else:
                store.pop("edge_attr", None)
        return data

    def join(self, batch: Batch, outputs: Mapping[str, Tensor]) -> Tensor:
        """``[nodes, width]``, with zeros for the node types that the network gives nothing for."""
        first = next(iter(outputs.values()))
        joined = first.new_zeros(batch.num_nodes, first.shape[1])
        for name, rows in self.rows_by_type(batch).items():
            if name in outputs:
                joined[rows] = outputs[name]
        return joined


def _span(columns: tuple[Column, ...], chosen: list[Column]) -> slice | None:
    """The positions of some consecutive columns, without the one that marks a node type."""
    places = [(at, at + c.width) for c, at in starts(columns) if c in chosen and c.kind != "type"]
    return slice(places[0][0], places[-1][1]) if places else None


def _ids_within_types(graph: Graph) -> Tensor:
    """``[nodes]`` each node's index in its ``HeteroData`` store, or its row among its type's."""

    def compute() -> Tensor:
        if graph.names.ids is None:
            return graph.n_id
        if not graph.schema.reading:  # it came from a HeteroData
            return torch.tensor(graph.names.ids.cast("int64").to_numpy())[graph.n_id]
        types = graph.node_attrs["node_type"]
        first = graph.n_id.new_zeros(len(graph.schema.node_types))
        return (
            graph.n_id
            - first.scatter_reduce(0, types, graph.n_id, "amin", include_self=False)[types]
        )

    return graph.cached("ids_within_types", compute)
