"""Read PyG's ``HeteroData``: the nodes of all types are numbered together, type by type."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from scipy import sparse
from torch import Tensor
from torch_geometric.data import HeteroData

from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph.from_pyg.adjacency import edges_of
from lightning_gnn.graph.schema import Column, Encoded, Names, Schema, feature_matrix, node_inputs
from lightning_gnn.graph.validate import (
    MASKS,
    MAX_NODES,
    as_tensor,
    check_finite,
    check_nodes,
    checked_edges,
)

# What a type that lacks an attribute gets. Any other attribute must be on all types.
_DEFAULTS = {"y": -1, "edge_weight": 1, "edge_split": 0, **dict.fromkeys(MASKS, False)}
_ATTRIBUTES = {*_DEFAULTS, "node_time", "edge_time"}
_READ_SEPARATELY = {"x", "edge_index", "adj_t", "edge_attr", "num_nodes"}


def hetero_arguments(data: HeteroData, roles: Mapping[str, str | None]) -> dict[str, Any]:
    """The arguments of ``Graph``. A node's id is its index within its type."""
    if not (types := data.node_types):
        raise InputError("The HeteroData has no node type. Give each type x or num_nodes.")
    nodes = dict(data.node_items())
    links = {"/".join(edge_type): store for edge_type, store in data.edge_items()}
    sizes = [count_nodes(name, store) for name, store in nodes.items()]
    starts = dict(zip(types, np.cumsum([0, *sizes]).tolist(), strict=False))
    edges = [
        relation_edges(edge_type, store, types, sizes)
        + torch.tensor([[starts[node_type]] for node_type in edge_type[::2]])
        for edge_type, store in data.edge_items()
    ]
    counts = [edge_index.shape[1] for edge_index in edges]

    present = {
        key
        for store in data.node_stores + data.edge_stores
        for key, value in store.items()
        if isinstance(value, Tensor)
        and not (key in ("node_id", "n_id") and value.equal(torch.arange(len(value)).to(value)))
    }
    if unknown := sorted(present - _ATTRIBUTES - _READ_SEPARATELY - roles.keys()):
        warn(
            f"The attributes {', '.join(unknown)} are left out. To keep one, use Graph.from_pyg("
            f"data, roles={{{unknown[0]!r}: 'node'}}) or 'edge'; the role None silences this."
        )
    kept = (present & _ATTRIBUTES | roles.keys()) - {
        name for name, role in roles.items() if not role
    }
    labelled = [name for name, store in nodes.items() if "y" in store]
    if len(labelled) > 1 and "y" in kept:
        raise InputError(
            f"The types {labelled[0]!r} and {labelled[1]!r} both have labels y, which would be "
            "taken for the same classes. Delete y from all types but one."
        )
    node_type = np.repeat(np.arange(len(types)), sizes)
    x, columns, node_attrs = node_inputs(_features("x", nodes, sizes), node_type, types, sum(sizes))
    edge_parts = _features("edge_attr", links, counts)
    edge_type = {"edge_type": torch.repeat_interleave(torch.tensor(counts, dtype=torch.long))}
    ids = pa.array(np.concatenate([np.arange(size) for size in sizes])).cast(pa.large_string())
    return {
        "edge_index": torch.cat([torch.empty(2, 0, dtype=torch.long), *edges], 1),
        "x": x,
        "edge_attr": feature_matrix(edge_parts, sum(counts), dense=True),
        "node_attrs": node_attrs | _concatenate(kept, nodes, sizes),
        "edge_attrs": edge_type | _concatenate(kept, links, counts),
        "schema": Schema(
            tuple(types), tuple(links), columns, tuple(part.column for part in edge_parts)
        ),
        "names": Names(ids),
    }


def count_nodes(name: str, store: Any) -> int:
    """The size of a node type."""
    if "num_nodes" in store:
        return int(store.num_nodes)
    for key in ("x", "y"):
        if key in store:
            return as_tensor(key, store[key]).shape[0]
    raise InputError(f"The type {name!r} has no features, so its size is open. Set its num_nodes.")


def relation_edges(edge_type: tuple, store: Any, types: list[str], sizes: list[int]) -> Tensor:
    """One relation's ``edge_index``, checked against the sizes of its node types."""
    name = "/".join(edge_type)
    if "edge_index" in store:
        edges = checked_edges(store.edge_index, MAX_NODES)[0].long()
    elif "adj_t" in store:
        edges, values, _ = edges_of(store.adj_t)
        if values is not None and (values != 1).any():
            raise InputError(f"adj_t of {name} has values. Give edge_index and edge_weight.")
    else:
        raise InputError(f"The relation {name} has no edge_index. Give it one, or delete it.")
    for end, node_type in zip(edges, edge_type[::2], strict=True):
        if node_type not in types:
            raise InputError(f"{name} names the type {node_type!r}. Give that type x or num_nodes.")
        index = types.index(node_type)
        check_nodes(f"The {node_type!r} end of {name}", end, sizes[index])
    return edges


def _features(key: str, stores: dict[str, Any], sizes: list[int]) -> list[Encoded]:
    """The features under ``key``, as separate columns for each type that has them."""
    parts = []
    start = 0
    for (name, store), size in zip(stores.items(), sizes, strict=True):
        if key in store:
            values = _rows(key, name, store, size).float()
            if values.layout is torch.strided:
                check_finite(f"{key} of {name}", "row", values)
                matrix: Any = values.reshape(size, values.shape[1:].numel()).numpy()
            else:
                coo = values.to_sparse_coo().coalesce()
                matrix = sparse.coo_array((coo.values().numpy(), coo.indices().numpy()), coo.shape)
            owner, label = (name, key) if key == "x" else ("", f"{key} of {name}")
            column = Column(label, "vector", owner, size=matrix.shape[1])
            parts.append(Encoded(column, matrix, np.arange(start, start + size)))
        start += size
    return parts


def _rows(key: str, name: str, store: Any, size: int) -> Tensor:
    values = as_tensor(key, store[key])
    if values.shape[:1] != (size,):
        raise InputError(f"{key} of {name} has shape {list(values.shape)}. Give it {size:,} rows.")
    return values


def _concatenate(keys: set[str], stores: dict[str, Any], sizes: list[int]) -> dict[str, Tensor]:
    """Each attribute over all types, with its default where a type lacks it."""
    joined = {}
    for key in sorted(keys):
        by_type = {
            name: _rows(key, name, store, size)
            for (name, store), size in zip(stores.items(), sizes, strict=True)
            if key in store
        }
        if not by_type:
            continue
        first = next(iter(by_type.values()))
        if any(values.shape[1:] != first.shape[1:] for values in by_type.values()) or (
            key not in _DEFAULTS and len(by_type) < len(stores)
        ):
            raise InputError(
                f"{key} is not on all types, or differs in shape. Give it to all alike, or leave "
                f"it out with roles={{{key!r}: None}}."
            )
        if key == "y" and not first.dtype.is_signed:  # so that it can hold -1
            by_type = {name: values.long() for name, values in by_type.items()}
            first = first.long()
        fill = torch.nan if key == "y" and first.is_floating_point() else _DEFAULTS.get(key, 0)
        joined[key] = torch.cat(
            [
                by_type[name] if name in by_type else first.new_full((size, *first.shape[1:]), fill)
                for name, size in zip(stores, sizes, strict=True)
            ]
        )
    return joined
