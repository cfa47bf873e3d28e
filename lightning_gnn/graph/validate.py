"""Checks on the arrays that make a graph. Kernels do not check bounds, so these must."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_gnn.errors import InputError
from lightning_gnn.graph.bounds import check_indices, check_pointers, is_integer
from lightning_gnn.graph.csr import CSR
from lightning_gnn.graph.features import SparseRows, stored
from lightning_gnn.graph.schema import Schema
from lightning_gnn.graph.virtual import VirtualTensor

MAX_NODES = 2**31 - 1
# Without num_nodes, at most so many nodes may be implied by a gap in the numbering.
MAX_UNNAMED_NODES = 100_000_000
MAX_TYPES = 100_000
MASKS = ("train_mask", "val_mask", "test_mask")
_RESERVED = {"x", "edge_index", "n_id", "e_id", "batch", "num_nodes"}


def as_tensor(name: str, value: Any) -> Tensor:
    """A tensor, array, list or SciPy sparse matrix as a plain CPU tensor."""
    if hasattr(value, "tocoo") or getattr(value, "layout", torch.strided) is not torch.strided:
        try:
            return _checked_sparse(value)
        except (ValueError, RuntimeError) as error:
            raise InputError(
                f"{name} is no valid sparse matrix ({error}). Correct its indices or its shape."
            ) from error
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


def _checked_sparse(matrix: Any) -> Tensor:
    """Neither SciPy nor torch checks a sparse matrix's indices before it follows them."""
    if hasattr(matrix, "tocoo"):
        if hasattr(matrix, "check_format"):
            matrix.check_format()
        coo = matrix.tocoo()
        index = torch.from_numpy(np.stack([coo.row, coo.col]))
        return torch.sparse_coo_tensor(index, coo.data, coo.shape, check_invariants=True)
    matrix = matrix.detach().cpu()
    if matrix.layout is torch.sparse_coo:
        parts = matrix._indices(), matrix._values()
        return torch.sparse_coo_tensor(*parts, matrix.shape, check_invariants=True)
    # Torch's own check would also refuse unsorted and repeated columns, which do no harm.
    by_rows = matrix.layout in (torch.sparse_csr, torch.sparse_bsr)
    pointers = matrix.crow_indices() if by_rows else matrix.ccol_indices()
    indices = matrix.col_indices() if by_rows else matrix.row_indices()
    check_pointers("its pointers", pointers, len(indices))
    check_indices("an index", indices, matrix.shape[by_rows])
    if len(pointers) > matrix.shape[not by_rows] + 1 or len(matrix.values()) != len(indices):
        raise ValueError("its arrays do not fit its shape")
    return matrix


def shared(mapped: np.ndarray) -> Tensor:
    """A memory-mapped array as a tensor, without reading it. Nothing here writes to it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*not writable.*")
        return torch.from_numpy(mapped)


def as_indices(name: str, value: Any) -> Tensor:
    """A one-dimensional int64 tensor."""
    tensor = as_tensor(name, value)
    if tensor.dim() != 1 or (tensor.numel() and not is_integer(tensor)):
        remedy = "Use mask.nonzero().flatten()." if tensor.dtype is torch.bool else "Pass indices."
        raise InputError(
            f"{name} must be a list of integers, but has shape {list(tensor.shape)} and type "
            f"{tensor.dtype}. {remedy}"
        )
    return tensor.long().contiguous()


def check_nodes(name: str, nodes: Tensor, num_nodes: int) -> None:
    """Refuse indices of nodes that do not exist."""
    low, high = _extremes(nodes)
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
    if edges.dim() != 2 or len(edges) != 2 or not is_integer(edges):
        raise InputError(
            f"edge_index has shape {list(edges.shape)} and type {edges.dtype}. Pass integers of "
            "shape [2, edges]: sources, then destinations. Transpose a list of pairs."
        )
    low, high = _extremes(edges)
    if num_nodes is None:
        num_nodes = high + 1
        if MAX_NODES >= num_nodes > MAX_UNNAMED_NODES + edges.numel():
            raise InputError(
                f"edge_index names node {high:,} in only {edges.shape[1]:,} edges, so these seem "
                "to be ids. Number the nodes from 0 without gaps, or pass num_nodes."
            )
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


def checked_features(value: Any, num_nodes: int | None) -> Tensor | SparseRows | None:
    """The feature matrix, if there is one, in the form in which a graph stores it."""
    if value is None or isinstance(value, VirtualTensor):  # which comes from a store
        return value
    x = value if isinstance(value, SparseRows) else as_tensor("x", value)
    if len(x.shape) != 2 or num_nodes not in (None, x.shape[0]):
        rows = "nodes" if num_nodes is None else num_nodes
        raise InputError(f"x has shape {list(x.shape)}. Reshape it to [{rows}, features].")
    if isinstance(x, Tensor):
        x = stored(x if x.is_floating_point() else x.float())
    check_finite("The feature matrix x", "node", x)
    return x


def checked_graph_ptr(value: Any, csr: CSR, e_id: Tensor) -> Tensor | None:
    """The first node of each graph of a collection, if it is one. No edge may join two graphs."""
    if value is None:
        return None
    ptr = as_indices("graph_ptr", value)
    if len(ptr) < 2 or ptr[0] != 0 or ptr[-1] != csr.num_rows or (ptr.diff() < 0).any():
        raise InputError(
            f"graph_ptr must rise from 0 to the number of nodes, {csr.num_rows}. "
            "Give the first node of each graph, then the total."
        )
    graph_of_node = torch.repeat_interleave(ptr.diff())
    crossing = e_id[graph_of_node[csr.row] != graph_of_node[csr.col]]
    if len(crossing):
        raise InputError(
            f"Edge {int(crossing.min())} joins two graphs of the collection. Add each "
            "graph's first node to the indices of its edges."
        )
    return ptr


def check_names(of_nodes: set[str], of_edges: set[str]) -> None:
    """Refuse attribute names that would collide in a ``Batch``."""
    if taken := (of_nodes & of_edges) | (_RESERVED & (of_nodes | of_edges)):
        raise InputError(f"The attribute name {min(taken)!r} is taken. Rename the attribute.")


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


def check_known_attributes(
    nodes: dict[str, Tensor], edges: dict[str, Tensor], schema: Schema
) -> None:
    """Check the weights, edge features and types, and convert them in these dictionaries."""
    if (weight := edges.get("edge_weight")) is not None:
        if weight.shape[1:].numel() != 1:
            raise InputError(
                f"edge_weight has shape {list(weight.shape)}. Give one number for each edge, and "
                "pass vectors as edge_attr."
            )
        check_finite("edge_weight", "edge", weight)
        edges["edge_weight"] = weight.flatten().to(torch.promote_types(weight.dtype, torch.float32))
    if "edge_attr" in edges and not isinstance(edges["edge_attr"], VirtualTensor):
        check_finite("edge_attr", "edge", edges["edge_attr"])
    for attrs, name, type_names in (
        (nodes, "node_type", schema.node_types),
        (edges, "edge_type", schema.relations),
    ):
        if name in attrs:
            attrs[name] = _checked_types(name, attrs[name], len(type_names) or MAX_TYPES)


def _checked_types(name: str, values: Tensor, num_types: int) -> Tensor:
    types = as_indices(name, values[:, 0] if values.shape[1:] == (1,) else values)
    if len(types) and (types.min() < 0 or types.max() >= num_types):
        raise InputError(
            f"{name} runs from {int(types.min())} to {int(types.max())}. Number the types from 0 "
            f"to at most {num_types - 1:,}."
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
    position = bad[0].tolist()
    value = float(values[tuple(position)])
    if isinstance(x, SparseRows):
        position = [int(x.csr.row[position[0]]), int(x.csr.col[position[0]])]
    column = f", column {position[1]}" if len(position) > 1 else ""
    raise InputError(
        f"{name} is {'NaN' if value != value else value} at {role} {position[0]}{column}. Values "
        f"that are NaN or infinite: {len(bad):,}. Fill them in or remove them, for example "
        "with torch.nan_to_num."
    )


def _extremes(indices: Tensor) -> Iterable[int]:
    return map(int, torch.aminmax(indices)) if indices.numel() else (0, -1)
