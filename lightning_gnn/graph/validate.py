"""Checks on the arrays that make a graph. Kernels do not check bounds, so these must."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_gnn.errors import InputError
from lightning_gnn.graph.features import SparseRows

MAX_NODES = 2**31 - 1
MAX_TYPES = 100_000


def as_tensor(name: str, value: Any) -> Tensor:
    """A tensor, array, list or SciPy sparse matrix as a plain CPU tensor."""
    if hasattr(value, "tocoo"):
        coo = value.tocoo()
        index = torch.from_numpy(np.stack([coo.row, coo.col]))
        return torch.sparse_coo_tensor(index, coo.data, coo.shape, check_invariants=True)
    if hasattr(value, "as_tensor"):  # PyG's EdgeIndex
        value = value.as_tensor()
    if isinstance(value, np.memmap) and value.dtype.kind in "fiub" and value.dtype.isnative:
        return shared(value)
    try:
        tensor = value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} is not an array of numbers ({error}). Encode it as numbers of one shape."
        ) from error
    return tensor.detach().cpu()


def shared(mapped: np.ndarray) -> Tensor:
    """A memory-mapped array as a tensor, without reading it. Nothing here writes to it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*not writable.*")
        return torch.from_numpy(mapped)


def as_indices(name: str, value: Any) -> Tensor:
    """A one-dimensional int64 tensor."""
    tensor = as_tensor(name, value)
    if tensor.dim() != 1 or (tensor.numel() and not _is_integer(tensor)):
        remedy = "Use mask.nonzero().flatten()." if tensor.dtype is torch.bool else "Pass indices."
        raise InputError(
            f"{name} must be a list of integers, but has shape {list(tensor.shape)} and type "
            f"{tensor.dtype}. {remedy}"
        )
    return tensor.long().contiguous()


def check_nodes(name: str, nodes: Tensor, num_nodes: int) -> None:
    """Refuse indices of nodes that do not exist."""
    low, high = map(int, torch.aminmax(nodes)) if nodes.numel() else (0, -1)
    if low < 0 or high >= num_nodes:
        outside = (nodes < 0) | (nodes >= num_nodes)
        raise InputError(
            f"{name} names node {int(nodes[outside][0])}, but the graph has the nodes 0 to "
            f"{num_nodes - 1}. Use indices in that range."
        )


def checked_edges(value: Any, num_nodes: int | None) -> tuple[Tensor, int]:
    """``edge_index`` and the number of nodes, which is inferred if it is None."""
    if hasattr(value, "coo") or (edges := as_tensor("edge_index", value)).layout != torch.strided:
        raise InputError(
            "edge_index is a sparse matrix, which leaves its direction open. Pass "
            "Graph.from_pyg(Data(x=x, adj_t=matrix)), in which a row is a destination."
        )
    if edges.numel() == 0:
        edges = torch.empty(2, 0, dtype=torch.long)
    if edges.dim() != 2 or len(edges) != 2 or not _is_integer(edges):
        raise InputError(
            f"edge_index has shape {list(edges.shape)} and type {edges.dtype}. Pass integers of "
            "shape [2, edges]: sources, then destinations. Transpose a list of pairs."
        )
    low, high = (int(end) for end in torch.aminmax(edges)) if edges.numel() else (0, -1)
    if num_nodes is None:
        num_nodes = high + 1
    if not 0 < num_nodes <= MAX_NODES:
        raise InputError(
            f"The graph has {num_nodes:,} nodes, but needs between 1 and {MAX_NODES:,}. "
            "Pass x or num_nodes, and number the nodes from 0 without gaps."
        )
    if low < 0 or high >= num_nodes:
        bad = ((edges < 0) | (edges >= num_nodes)).any(0).nonzero().squeeze(1)
        source, target = edges[:, bad[0]].tolist()
        raise InputError(
            f"Edge {int(bad[0])} ({source} -> {target}) names a node that does not exist: the "
            f"graph has the nodes 0 to {num_nodes - 1}. Edges affected: {len(bad):,}. Number "
            "the nodes from 0, or add the missing rows to x."
        )
    return edges, num_nodes


def checked_attributes(role: str, values: Mapping[str, Any], count: int) -> dict[str, Tensor]:
    """Tensors with one row for each node, edge or graph."""
    tensors = {name: as_tensor(name, value) for name, value in values.items() if value is not None}
    for name, tensor in tensors.items():
        if tensor.dim() == 0 or tensor.shape[0] != count:
            raise InputError(
                f"{name} has shape {list(tensor.shape)}, but as a {role} attribute it needs one "
                f"row for each of the {count:,} {role}s. Correct it, or declare another role."
            )
    return tensors


def checked_types(name: str, values: Tensor, known: int) -> Tensor:
    """Types as int64 from 0, and below ``known`` if they have names."""
    types = as_indices(name, values[:, 0] if values.shape[1:] == (1,) else values)
    if len(types) and (types.min() < 0 or types.max() >= (known or MAX_TYPES)):
        raise InputError(
            f"{name} runs from {int(types.min())} to {int(types.max())}. Number the types from 0 "
            f"to at most {(known or MAX_TYPES) - 1:,}."
        )
    return types


def check_finite(name: str, role: str, x: Tensor | SparseRows) -> None:
    """Refuse NaN and infinity, and say where the first one is."""
    values = x.values if isinstance(x, SparseRows) else x
    if not values.is_floating_point() or not values.numel():
        return
    if torch.stack(torch.aminmax(values)).isfinite().all():
        return
    bad = (~values.isfinite()).nonzero()
    place = bad[0].tolist()
    value = float(values[tuple(place)])
    if isinstance(x, SparseRows):
        place = [int(x.csr.row[place[0]]), int(x.csr.col[place[0]])]
    column = f", column {place[1]}" if len(place) > 1 else ""
    raise InputError(
        f"{name} is {'NaN' if value != value else value} at {role} {place[0]}{column}. Values "
        f"that are NaN or infinite: {len(bad):,}. Fill them in or remove them, for example "
        "with torch.nan_to_num."
    )


def _is_integer(tensor: Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype is torch.bool)
