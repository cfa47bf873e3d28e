"""Checks that a mini-batch's local indices lead back to the right nodes and edges of its graph."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_gnn.graph import CSR, Batch, features
from lightning_gnn.graph.ages import at_cutoffs

# Fewer feature rows are compared if they would hold more than so many values.
MAX_FEATURE_VALUES = 1 << 18


def mapping_failures(batch: Batch, most: int) -> tuple[dict[str, int], int]:
    """Compares up to ``most`` seeds, nodes and edges with the graph's own arrays.

    The time that this takes does not grow with the graph.

    Returns:
        The count of each kind of fault that occurs, and the number of things that were compared.
    """
    graph, csr, nodes = batch.graph, batch.block.csr, batch.graph_nodes
    seeds = _evenly_spaced(len(batch.seed_index), most)
    rows = _evenly_spaced(len(nodes), most)
    edges = _evenly_spaced(csr.num_edges, most)
    slots = batch.graph_slots
    if slots is not None and len(slots) != csr.num_edges:
        return {"edges without a slot of the graph, or slots without an edge": len(edges) or 1}, 1

    faults: dict[str, Any] = {}
    if batch.asked is not None:
        wanted = batch.asked.nodes
        index = batch.seed_index.cpu()
        wrong = (nodes[index[seeds]] != wanted[seeds]).sum() if len(wanted) == len(index) else 1
        faults["seeds whose seed_index points at another node"] = wrong

    ends = nodes[_ends(csr, edges).cpu()]
    true_ends = _ends(graph.csr, edges if slots is None else slots[edges])
    differs = (ends != true_ends).any(0)
    is_reversed = (ends.flip(0) == true_ends).all(0)
    faults["edges that are turned around"] = (differs & is_reversed).sum()
    faults["edges whose ends are not those of their e_id"] = (differs & ~is_reversed).sum()

    if graph.features is not None and (x := batch.features) is not None and x is not graph.features:
        affordable = MAX_FEATURE_VALUES // max(1, x.shape[1])
        rows = _evenly_spaced(len(nodes), max(8, min(most, affordable)))
        device = x.store.device if isinstance(x, features.LazyRows) else csr.device
        actual = features.dense(features.take(x, rows.to(device))).cpu().float()
        cutoffs = None if batch.cutoff is None else batch.cutoff[rows]
        expected: Any = at_cutoffs(graph, features.take(graph.features, nodes[rows]), cutoffs)
        stored = features.dense(expected).float()
        wrong = (
            (~actual.isclose(stored, 1e-6, 0)).any(1).sum()
            if actual.shape == stored.shape
            else len(rows)
        )
        faults["nodes with another node's features"] = wrong
    checked = len(seeds) + len(rows) + len(edges)
    return {fault: int(count) for fault, count in faults.items() if count}, checked


def _ends(csr: CSR, slots: Tensor) -> Tensor:
    """``[2, slots]`` sources and destinations."""
    slots = slots.to(csr.device)
    return torch.stack([csr.col[slots], csr.rows_of(slots)])


def _evenly_spaced(count: int, most: int) -> Tensor:
    """At most ``most`` positions below ``count``, from the first to the last."""
    return torch.from_numpy(np.linspace(0, count - 1, min(count, most)).astype(np.int64))
