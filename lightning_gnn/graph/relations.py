"""Degrees by relation."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from lightning_gnn.graph.block import Block
    from lightning_gnn.graph.graph import Graph


def relation_degrees(graph: "Graph", slots: Tensor | None, hidden: Tensor | None) -> Tensor:
    """For each slot (None: all), the visible edges with its type and its destination."""
    types, relations = graph.edge_attrs.get("edge_type"), max(1, graph.spec.num_relations)

    def keys(rows: Tensor, own: Tensor | slice) -> Tensor:
        return rows.long() * relations + (0 if types is None else types[own])

    if slots is None:
        _, group, counts = keys(graph.csr.row, slice(None)).unique(False, True, True)
        return counts[group].float()
    # From the rows at hand, so that a store's edges are not all read.
    rows = graph.csr.rows_of(slots)
    reached = rows.unique()
    around, origin = graph.csr.take(reached)
    found = keys(reached[around.row], origin)
    if hidden is not None and len(hidden):  # drawn twice, an edge can be both dropped and kept
        found = found[~torch.isin(origin, hidden) | torch.isin(origin, slots)]
    known, counts = found.unique(return_counts=True)
    return counts[torch.searchsorted(known, keys(rows, slots))].float()


def drawn_degrees(block: "Block", types: Tensor | None) -> Tensor:
    """For each edge, the summed sampling weights of the block's edges like it."""
    keys = block.csr.row.long() if types is None else types * block.num_dst + block.csr.row
    group = keys.unique(return_inverse=True)[1]
    weight = torch.ones_like(keys) if block.sample_weight is None else block.sample_weight
    return torch.zeros_like(weight).index_add_(0, group, weight)[group].float()
