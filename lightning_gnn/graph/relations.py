"""In-degrees by relation, with which a heterogeneous layer takes a mean for each edge type."""

import torch
from torch import Tensor

from lightning_gnn.graph.block import Block
from lightning_gnn.graph.csr import CSR


def relation_degrees(
    csr: CSR, types: Tensor | None, num_relations: int, slots: Tensor | None, hidden: Tensor | None
) -> Tensor:
    """For each of ``slots`` (None: all), how many visible edges have its type and destination."""

    def keys_of(rows: Tensor, edges: Tensor | slice) -> Tensor:
        return rows.long() * max(1, num_relations) + (0 if types is None else types[edges])

    if slots is None:
        keys = keys_of(csr.row, slice(None))
        _, group, counts = keys.unique(sorted=False, return_inverse=True, return_counts=True)
        return counts[group].float()
    # Only the rows of these slots are read, since a store's edges are on disk.
    rows = csr.rows_of(slots)
    destinations = rows.unique()
    incoming, origin = csr.take(destinations)
    keys = keys_of(destinations[incoming.row], origin)
    if hidden is not None and len(hidden):  # drawn twice, an edge can be both dropped and kept
        keys = keys[~torch.isin(origin, hidden) | torch.isin(origin, slots)]
    distinct, counts = keys.unique(return_counts=True)
    return counts[torch.searchsorted(distinct, keys_of(rows, slots))].float()


def estimated_relation_degrees(block: Block, types: Tensor | None) -> Tensor:
    """For each edge, the summed sampling weights of the edges with its type and destination."""
    keys = block.csr.row.long() if types is None else types * block.num_dst + block.csr.row
    group = keys.unique(return_inverse=True)[1]
    weight = torch.ones_like(keys) if block.sample_weight is None else block.sample_weight
    return torch.zeros_like(weight).index_add_(0, group, weight)[group].float()
