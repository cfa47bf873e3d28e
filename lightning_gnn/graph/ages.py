"""Dates among the features, which a mini-batch holds as ages at its cut-offs."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from lightning_gnn.graph import timeline
from lightning_gnn.graph.cache import memoized
from lightning_gnn.graph.features import Features, SparseRows
from lightning_gnn.graph.schema import starts

if TYPE_CHECKING:
    from lightning_gnn.graph.graph import Graph

# Ages count linearly up to this share of their column's scale, and beyond it by their logarithm.
LINEAR_SHARE = 0.01


@memoized
def age_columns(graph: "Graph") -> Tensor | None:
    """``[features, 2]`` the mean and scale of each column of the kind ``age``, and else zeros."""
    columns = [(c, start) for c, start in starts(graph.schema.columns) if c.kind == "age"]
    if not columns or not isinstance(graph.features, SparseRows):
        return None
    table = torch.zeros(graph.features.shape[1], 2, dtype=torch.float64)
    for column, start in columns:
        table[start, 0], table[start, 1] = column.mean, column.scale
    return table


def at_cutoffs(graph: "Graph", x: Features | None, cutoffs: Tensor | None) -> Features | None:
    """Rows of the graph's features, each as of its cut-off. None is after all of the graph."""
    if not isinstance(x, SparseRows) or (table := age_columns(graph)) is None:
        return x
    slots = (table[:, 1] > 0)[x.csr.col].nonzero()[:, 0]
    mean, scale = table[x.csr.col[slots]].t()
    time = float(timeline.after_all(graph)) if cutoffs is None else cutoffs[x.csr.row[slots]]
    ages = (time - mean) / scale - x.values[slots]
    squashed = (ages / LINEAR_SHARE).asinh() / 3
    return SparseRows(x.csr, x.values.index_put((slots,), squashed.to(x.values.dtype)))
