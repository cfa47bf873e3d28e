"""Read PyG's ``Data``, or a collection of them, and pass other containers to their readers."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, Dataset, HeteroData, TemporalData

from lightning_gnn.errors import InputError, check_choice, warn
from lightning_gnn.graph.from_pyg.adjacency import with_edge_index
from lightning_gnn.graph.from_pyg.events import as_data
from lightning_gnn.graph.from_pyg.hetero import hetero_arguments
from lightning_gnn.graph.from_pyg.hetero_collection import collection_arguments
from lightning_gnn.graph.validate import MASKS, as_indices, as_tensor, check_nodes, checked_edges

# What PyG's usual attributes have one row for.
_ROLES = {
    **dict.fromkeys(["x", "y", "pos", "node_type", "node_time", *MASKS], "node"),
    **dict.fromkeys(["edge_weight", "edge_attr", "edge_type", "edge_time", "edge_split"], "edge"),
}


def graph_arguments(data: Any, roles: Mapping[str, str | None]) -> dict[str, Any]:
    """The arguments of ``Graph`` for a ``Data``, or a ``Dataset`` or list of them."""
    if isinstance(data, Dataset) and len(data) == 1:
        data = data[0]
    if isinstance(data, Batch):
        data = data.to_data_list()
    if isinstance(data, Dataset | Sequence) and len(data) and isinstance(data[0], HeteroData):
        data = list(data)
        if not all(isinstance(part, HeteroData) for part in data):
            raise InputError("Only some graphs of the collection are HeteroData. Convert all.")
        return collection_arguments(data, roles)
    if isinstance(data, HeteroData):
        return hetero_arguments(data, roles)
    if isinstance(data, TemporalData):
        data = as_data(data)
        roles = {"edge_label": "edge", **roles} if "edge_label" in data else roles
    parts = _data_list(data)
    first = parts[0]
    sizes = [_num_nodes(part) for part in parts]
    for name, role in roles.items():
        check_choice(f"roles[{name!r}]", role, ["node", "edge", "graph", "x", None])
        if name not in first:
            raise InputError(f"roles names {name!r}, but the data has only {sorted(first.keys())}.")

    declared = {**_ROLES, "y": _label_role(parts, sizes), **roles}
    attributes: dict[str | None, dict[str, Any]] = {"node": {}, "edge": {}, "graph": {}}
    unknown = []
    for name in sorted({key for part in parts for key in part.keys()}):  # noqa: SIM118
        if role := declared.get(name):
            role = "node" if role == "x" else role
            attributes[role][name] = _concatenate(name, parts, role)
        elif name not in (*declared, "edge_index") and isinstance(first.get(name), Tensor):
            unknown.append(name)
    if unknown:
        warn(
            f"The attributes {', '.join(unknown)} are left out, because it is not known whether "
            "they describe nodes, edges or graphs. Say so with Graph.from_pyg(data, roles="
            f"{{{unknown[0]!r}: 'node'}}); the role None leaves one out without this warning."
        )

    if appended := [name for name, role in roles.items() if role == "x"]:
        nodes = attributes["node"]
        columns = [nodes[name].to_dense() for name in ("x", *appended) if name in nodes]
        nodes["x"] = torch.cat([values.reshape(len(values), -1).float() for values in columns], 1)
    elif "pos" in first and "x" not in first and "pos" not in roles:
        warn(
            "The data has pos and no x, and the built-in encoders read only x. To make pos the "
            "features, set roles={'pos': 'x'} or data.x = data.pos; the role 'node' silences this."
        )

    ptr = torch.tensor([0, *sizes]).cumsum(0)
    return {
        "edge_index": first.edge_index if len(parts) == 1 else _concatenate_edges(parts, ptr),
        "x": attributes["node"].pop("x", None),
        "num_nodes": int(ptr[-1]),
        "node_attrs": attributes["node"],
        "edge_attrs": attributes["edge"],
        "graph_attrs": attributes["graph"],
        "graph_ptr": ptr if len(parts) > 1 else None,
    }


def _data_list(data: Any) -> list[Data]:
    """Each graph as a ``Data`` that has an ``edge_index``."""
    is_collection = isinstance(data, Dataset | Sequence) and not isinstance(data, str)
    parts = list(data) if is_collection else [data]
    if not parts:
        raise InputError("The data set holds no graph. Check its files and filters.")
    for i, part in enumerate(parts):
        if not isinstance(part, Data):
            raise InputError(f"A {type(part).__name__} cannot be read as a graph. Pass a PyG Data.")
        if "adj_t" in part:
            parts[i] = with_edge_index(part)
        elif part.edge_index is None:
            raise InputError(
                f"The data has no edge_index or adj_t, only {sorted(part.keys())}. Set edge_index; "
                "for a graph without edges, to torch.empty(2, 0, dtype=torch.long)."
            )
        if "train_idx" in part and "train_y" in part and "y" not in part:
            parts[i] = _with_masks(parts[i])
    return parts


def _with_masks(data: Data) -> Data:
    """PyG's ``Entities`` lists each stage's nodes and their labels. Make ``y`` and masks."""
    data = copy.copy(data)
    size = _num_nodes(data)
    data.y = torch.full((size,), -1)
    for stage in ("train", "val", "test"):
        if f"{stage}_idx" in data and f"{stage}_y" in data:
            nodes = as_indices(f"{stage}_idx", data.pop(f"{stage}_idx"))
            check_nodes(f"{stage}_idx", nodes, size)
            data.y[nodes] = as_indices(f"{stage}_y", data.pop(f"{stage}_y"))
            data[f"{stage}_mask"] = torch.zeros(size, dtype=torch.bool).index_fill_(0, nodes, True)
    return data


def _num_nodes(data: Data) -> int:
    if "num_nodes" in data:
        return int(data.num_nodes)
    for name in ("x", "pos"):
        if name in data:
            return as_tensor(name, data[name]).shape[0]
    return checked_edges(data.edge_index, None)[1]


def _label_role(parts: list[Data], sizes: list[int]) -> str:
    """Whether ``y`` labels nodes or graphs. As in PyG, a graph's label is a single row."""
    labels = [as_tensor("y", part.y) for part in parts if "y" in part]
    single = all(y.dim() == 0 or len(y) == 1 for y in labels)
    return "graph" if single and (max(sizes) > 1 or any(y.dim() == 0 for y in labels)) else "node"


def _concatenate(name: str, parts: list[Data], role: str) -> Tensor:
    for i, part in enumerate(parts):
        if name not in part:
            raise InputError(f"Graph {i} has no {name}, unlike others. Give it to all.")
    tensors = [as_tensor(name, part[name]) for part in parts]
    if role == "graph":
        tensors = [t if t.dim() and len(t) == 1 else t[None] for t in tensors]
    for i, (tensor, part) in enumerate(zip(tensors, parts, strict=True)):
        rows = {"node": _num_nodes(part), "edge": part.edge_index.shape[-1], "graph": 1}[role]
        if len(parts) > 1 and tensor.shape != (rows, *tensors[0].shape[1:]):
            hint = " A graph's own label has the shape [1, labels]." if name == "y" else ""
            raise InputError(
                f"{name} of graph {i} has shape {list(tensor.shape)}, but needs "
                f"{[rows, *tensors[0].shape[1:]]}. Correct it, or declare another role.{hint}"
            )
    return tensors[0] if len(parts) == 1 else torch.cat(tensors)


def _concatenate_edges(parts: list[Data], ptr: Tensor) -> Tensor:
    edges = []
    for i, part in enumerate(parts):
        try:
            if part.edge_index.numel():
                edges.append(checked_edges(part.edge_index, int(ptr[i + 1] - ptr[i]))[0] + ptr[i])
        except InputError as error:
            raise InputError(f"Graph {i} of the collection: {error}") from error
    return torch.cat([torch.empty(2, 0, dtype=torch.long), *edges], 1)
