"""Nodes without features that were not there when a model learned an embedding for each node."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from lightning_gnn.graph.csr import CSR

if TYPE_CHECKING:
    from lightning_gnn.graph.graph import Graph

# The node attribute that marks them. Their ``embedding_row`` is -1.
UNSEEN = "is_unseen"
# What the column ``fallback`` says, by the code from ``fallbacks``.
NONE, NEIGHBORS, POPULAR = range(3)
_NAMES = pa.array([None, "neighbors", "popular"], pa.large_string())


def known_neighbors(csr: CSR, nodes: Tensor, embedding_rows: Tensor) -> tuple[Tensor, Tensor]:
    """For each edge into ``nodes`` from one with an embedding: its position, and that row."""
    edges = csr.take(nodes)[0]
    rows = embedding_rows[edges.col.long()]
    return edges.row.long()[rows >= 0], rows[rows >= 0]


def fallbacks(graph: "Graph", nodes: Tensor) -> Tensor:
    """``[nodes]`` codes of what stands in for each node's learned embedding."""
    codes = torch.zeros(len(nodes), dtype=torch.long)
    if UNSEEN in graph.node_attrs:
        unseen = graph.node_attrs[UNSEEN][nodes].nonzero()[:, 0]
        codes[unseen] = POPULAR
        rows = graph.node_attrs["embedding_row"]
        codes[unseen[known_neighbors(graph.csr, nodes[unseen], rows)[0]]] = NEIGHBORS
    return codes


def fallback_column(graph: "Graph", nodes: Tensor) -> dict[str, pa.Array]:
    """The column ``fallback`` for rows of one node or two, if the graph has such nodes."""
    if UNSEEN not in graph.node_attrs:
        return {}
    ends = nodes[:, None] if nodes.dim() == 1 else nodes
    codes = fallbacks(graph, ends.flatten()).view(ends.shape).numpy()
    return {"fallback": _NAMES.take(np.max(codes, 1))}
