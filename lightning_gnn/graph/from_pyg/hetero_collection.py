"""Read many ``HeteroData`` as one collection of graphs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from scipy import sparse
from torch import Tensor
from torch_geometric.data import HeteroData

from lightning_gnn.errors import InputError
from lightning_gnn.graph.from_pyg import hetero
from lightning_gnn.graph.schema import Names
from lightning_gnn.graph.validate import MASKS, as_tensor


def collection_arguments(
    parts: Sequence[HeteroData], roles: Mapping[str, str | None]
) -> dict[str, Any]:
    """The arguments of ``Graph``. A graph may lack some of the types and relations."""
    types = list(dict.fromkeys(name for part in parts for name in part.node_types))
    sizes = torch.tensor([[_size(part, name) for name in types] for part in parts])
    starts = sizes.cumsum(0) - sizes  # of each graph's nodes, within their type

    # Join the graphs type by type, and read that as one graph.
    joined = HeteroData()
    for name, count in zip(types, sizes.sum(0).tolist(), strict=True):
        stores = [part[name] for part in parts if _size(part, name)]
        joined[name].update(_concatenated(name, stores) | {"num_nodes": count})
    for relation in dict.fromkeys(name for part in parts for name in part.edge_types):
        stores, edges = [], []
        for index, part in enumerate(parts):
            if relation in part.edge_types:
                stores.append(part[relation])
                edges.append(_edges(index, relation, stores[-1], types, sizes, starts))
        with_edges = [store for store, e in zip(stores, edges, strict=True) if e.numel()]
        attributes = _concatenated("/".join(relation), with_edges)
        joined[relation].update(attributes | {"edge_index": torch.cat(edges, 1)})
    of_graphs = {name for name, role in ({"y": "graph"} | dict(roles)).items() if role == "graph"}
    arguments = hetero.hetero_arguments(joined, {k: v for k, v in roles.items() if v != "graph"})

    # Then put the nodes of each graph together.
    graph_of_node = (
        torch.arange(len(parts)).repeat(len(types)).repeat_interleave(sizes.t().flatten())
    )
    order = graph_of_node.argsort(stable=True).numpy()
    x = arguments["x"]
    ids = np.concatenate([np.arange(size) for size in sizes.flatten().tolist()])
    return arguments | {
        "edge_index": torch.from_numpy(order.argsort())[arguments["edge_index"]],
        "x": (sparse.csr_array(x) if sparse.issparse(x) else x)[order],
        "node_attrs": {name: values[order] for name, values in arguments["node_attrs"].items()},
        "graph_attrs": _graph_attributes(parts, of_graphs | set(MASKS)),
        "graph_ptr": torch.cat([sizes.new_zeros(1), sizes.sum(1).cumsum(0)]),
        "names": Names(pa.array(ids).cast(pa.large_string())),
    }


def _size(part: HeteroData, name: str) -> int:
    return hetero.count_nodes(name, part[name]) if name in part.node_types else 0


def _edges(
    index: int, relation: tuple, store: Any, types: list[str], sizes: Tensor, starts: Tensor
) -> Tensor:
    """One graph's edges of a relation, in the numbering of the joined types."""
    try:
        edges = hetero.relation_edges(relation, store, types, sizes[index].tolist())
    except InputError as error:
        raise InputError(f"Graph {index} of the collection: {error}") from error
    ends = [types.index(name) for name in relation[::2]]
    return edges + starts[index, ends, None]


def _concatenated(owner: str, stores: list[Any]) -> dict[str, Tensor]:
    """The attributes of one node type or relation, over all graphs that have some of it."""
    attributes = {}
    names = {name for store in stores for name, value in store.items() if hasattr(value, "shape")}
    for name in names - {"edge_index", "adj_t"}:
        tensors = [as_tensor(name, store[name]) for store in stores if name in store]
        if len(tensors) < len(stores) or len({t.shape[1:] for t in tensors}) > 1:
            raise InputError(f"{name} of {owner} is missing in some graphs, or differs in shape.")
        is_edge_store = "edge_index" in stores[0] or "adj_t" in stores[0]
        for tensor, store in zip(tensors, stores, strict=True):
            rows = store.num_edges if is_edge_store else hetero.count_nodes(owner, store)
            if tensor.shape[:1] != (rows,):
                raise InputError(
                    f"{name} of {owner} has shape {list(tensor.shape)}. Give {rows} rows."
                )
        attributes[name] = torch.cat(tensors)
    return attributes


def _graph_attributes(parts: Sequence[HeteroData], names: set[str]) -> dict[str, Tensor]:
    """What is set on the ``HeteroData`` itself, such as ``data.y``."""
    attributes = {}
    for name in names:
        values = [part.stores[0].get(name) for part in parts]
        if all(value is None for value in values):
            continue
        tensors = [as_tensor(name, value) for value in values if value is not None]
        rows = [t if t.dim() and len(t) == 1 else t[None] for t in tensors]
        if len(rows) < len(parts) or len({row.shape for row in rows}) > 1:
            raise InputError(f"{name} is missing in some graphs, or differs in shape.")
        attributes[name] = torch.cat(rows)
    return attributes
