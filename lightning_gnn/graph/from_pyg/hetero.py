"""Read PyG's ``HeteroData``: all types share one id space, in the order of the types."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from scipy import sparse
from torch import Tensor
from torch_geometric.data import HeteroData

from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph.from_pyg.adjacency import entries
from lightning_gnn.graph.schema import Column, Encoded, Names, Schema, feature_matrix, node_inputs
from lightning_gnn.graph.validate import as_tensor, check_finite, check_nodes, checked_edges

# What a type that lacks an attribute gets. Any other attribute must be on all types.
_ABSENT = {"y": -1, "train_mask": False, "val_mask": False, "test_mask": False, "edge_weight": 1}
_ABSENT |= {"edge_split": 0}
_KNOWN = {*_ABSENT, "node_time", "edge_time"}
_READ = {"x", "edge_index", "adj_t", "edge_attr", "num_nodes"}


def hetero_arguments(data: HeteroData, roles: Mapping[str, str | None]) -> dict[str, Any]:
    """The arguments of ``Graph``. A node's id is its index within its type."""
    if not (types := list(data.node_types)):
        raise InputError("The HeteroData has no node type. Give each type x or num_nodes.")
    sizes = [_size(data, name) for name in types]
    first = dict(zip(types, np.cumsum([0, *sizes]).tolist(), strict=False))
    relations = ["/".join(kind) for kind in data.edge_types]
    edges = [
        _edges(data, kind, dict(zip(types, sizes, strict=True)), first) for kind in data.edge_types
    ]
    counts = [each.shape[1] for each in edges]
    nodes = {name: data[name] for name in types}
    links = dict(zip(relations, data.edge_stores, strict=True))

    stores = [*nodes.values(), *links.values()]
    given = {key for store in stores for key, value in store.items() if isinstance(value, Tensor)}
    if unknown := sorted(given - _KNOWN - _READ - roles.keys()):
        warn(
            f"The attributes {', '.join(unknown)} are left out. To keep one, use Graph.from_pyg("
            f"data, roles={{{unknown[0]!r}: 'node'}}) or 'edge'; the role None silences this."
        )
    kept = (given & _KNOWN | roles.keys()) - {name for name, role in roles.items() if not role}
    if len(labelled := [name for name, store in nodes.items() if "y" in store]) > 1 and "y" in kept:
        raise InputError(
            f"The types {labelled[0]!r} and {labelled[1]!r} both have labels y, which would be "
            "taken for the same classes. Delete y from all types but one."
        )
    node_type = np.repeat(np.arange(len(types)), sizes)
    x, columns, node_attrs = node_inputs(_vectors("x", nodes, sizes), node_type, types, sum(sizes))
    edge_parts = _vectors("edge_attr", links, counts)
    edge_type = {"edge_type": torch.repeat_interleave(torch.tensor(counts, dtype=torch.long))}
    ids = pa.array(np.concatenate([np.arange(size) for size in sizes])).cast(pa.large_string())
    return {
        "edge_index": torch.cat([torch.empty(2, 0, dtype=torch.long), *edges], 1),
        "x": x,
        "edge_attr": feature_matrix(edge_parts, sum(counts), dense=True),
        "node_attrs": node_attrs | _joined(kept, nodes, sizes),
        "edge_attrs": edge_type | _joined(kept, links, counts),
        "schema": Schema(
            tuple(types), tuple(relations), columns, tuple(p.column for p in edge_parts)
        ),
        "names": Names(ids),
    }


def _size(data: HeteroData, name: str) -> int:
    store = data[name]
    if "num_nodes" in store:
        return int(store.num_nodes)
    for key in ("x", "y"):
        if key in store:
            return as_tensor(key, store[key]).shape[0]
    raise InputError(f"The type {name!r} has no features, so its size is open. Set its num_nodes.")


def _edges(data: HeteroData, kind: tuple, sizes: dict[str, int], first: dict[str, int]) -> Tensor:
    store, name = data[kind], "/".join(kind)
    if "edge_index" in store:
        edges = checked_edges(store.edge_index, 2**31 - 1)[0].long()
    elif "adj_t" in store:
        edges, values, _ = entries(store.adj_t)
        if values is not None and (values != 1).any():
            raise InputError(f"adj_t of {name} has values. Give edge_index and edge_weight.")
    else:
        raise InputError(f"The relation {name} has no edge_index. Give it one, or delete it.")
    for end, owner in zip(edges, (kind[0], kind[2]), strict=True):
        if owner not in sizes:
            raise InputError(f"{name} names the type {owner!r}. Give that type x or num_nodes.")
        check_nodes(f"The {owner!r} end of {name}", end, sizes[owner])
    return edges + torch.tensor([[first[kind[0]]], [first[kind[2]]]])


def _vectors(key: str, stores: dict[str, Any], sizes: list[int]) -> list[Encoded]:
    parts, start = [], 0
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


def _joined(keys: set[str], stores: dict[str, Any], sizes: list[int]) -> dict[str, Tensor]:
    joined = {}
    for key in sorted(keys):
        own = {
            name: _rows(key, name, store, size)
            for (name, store), size in zip(stores.items(), sizes, strict=True)
            if key in store
        }
        if not own:
            continue
        like = next(iter(own.values()))
        if any(values.shape[1:] != like.shape[1:] for values in own.values()) or (
            key not in _ABSENT and len(own) < len(stores)
        ):
            raise InputError(
                f"{key} is not on all types, or differs in shape. Give it to all alike, or leave "
                f"it out with roles={{{key!r}: None}}."
            )
        if key == "y" and not like.dtype.is_signed:  # so that it can hold -1
            own, like = {name: values.long() for name, values in own.items()}, like.long()
        fill = torch.nan if key == "y" and like.is_floating_point() else _ABSENT.get(key, 0)
        joined[key] = torch.cat(
            [
                own[name] if name in own else like.new_full((size, *like.shape[1:]), fill)
                for name, size in zip(stores, sizes, strict=True)
            ]
        )
    return joined
