"""Read PyG's ``adj_t``: a sparse matrix in which a row is a destination."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from lightning_gnn.errors import InputError
from lightning_gnn.graph.validate import as_tensor


def with_edge_index(data: Data) -> Data:
    """A copy with ``edge_index`` in place of ``adj_t``, whose values become weights or features."""
    edges, values, shape = edges_of(data.adj_t)
    size = len(data.x) if "x" in data else data.num_nodes
    if shape != (size, size):
        raise InputError(
            f"adj_t has shape {list(shape)}, but the data has {size:,} nodes. Give a square matrix "
            "with a row and a column for each node."
        )
    data = copy.copy(data)
    del data.adj_t
    data.num_nodes = size
    if data.edge_index is None:
        data.edge_index = edges
    elif not torch.equal(data.edge_index.cpu().long(), edges):
        raise InputError(
            "The data has both adj_t and edge_index, and they list other edges or another order. "
            "Delete one of the two."
        )
    if values is not None and (values.dim() > 1 or (values != 1).any()):
        name = "edge_weight" if values.dim() == 1 else "edge_attr"
        if name in data and not torch.equal(as_tensor(name, data[name]), values):
            raise InputError(f"adj_t has values that differ from {name}. Delete one of the two.")
        data[name] = values
    return data


def edges_of(matrix: Any) -> tuple[Tensor, Tensor | None, tuple[int, ...]]:
    """A sparse matrix's ``edge_index``, values and shape.

    The edges keep their repeats and their stored order, which the edge attributes follow.
    """
    if hasattr(matrix, "coo"):  # torch_sparse.SparseTensor
        row, col, values = matrix.cpu().coo()
        return torch.stack([col, row]), values, tuple(matrix.sparse_sizes())
    matrix = as_tensor("adj_t", matrix)
    if matrix.layout is torch.strided:
        raise InputError("adj_t is a dense matrix. Pass adj_t.to_sparse().")
    coo = matrix.to_sparse_coo()
    # The public indices() needs a coalesced matrix, which would sort and merge the edges.
    return coo._indices().flip(0), coo._values(), tuple(matrix.shape[:2])
