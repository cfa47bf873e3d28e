"""Whether a batch's local numbers lead back to the right nodes and edges of its graph."""

import numpy as np
import torch
from torch import Tensor

from lightning_gnn.graph import Batch, features


def mapping_failures(batch: Batch, most: int) -> tuple[dict[str, int], int]:
    """The count of each kind of fault among ``most`` seeds, nodes and edges; and how many it saw.

    It compares with the graph's own arrays, and so takes no time that grows with the graph.
    """
    graph, csr, nodes = batch.graph, batch.block.csr, batch.graph_nodes
    seeds, rows, edges = (
        _spread(n, most) for n in (len(batch.seed_index), len(nodes), csr.num_edges)
    )
    slots, found = batch.graph_slots, {}
    if slots is not None and len(slots) != csr.num_edges:
        return {"edges without a slot of the graph, or slots without an edge": len(edges) or 1}, 1

    if batch.asked is not None:
        asked, placed = batch.asked.nodes, batch.seed_index.cpu()
        wrong = len(asked) != len(placed) or (nodes[placed[seeds]] != asked[seeds]).sum()
        found["seeds whose seed_index points at another node"] = int(wrong)

    own, slots = edges.to(csr.device), edges if slots is None else slots[edges]
    ends = nodes[torch.stack([csr.col[own], csr.rows_of(own)]).cpu()]
    true = torch.stack([graph.csr.col[slots], graph.csr.rows_of(slots)])
    differ, turned = (ends != true).any(0), (ends.flip(0) == true).all(0)
    found["edges that are turned around"] = int((differ & turned).sum())
    found["edges whose ends are not those of their e_id"] = int((differ & ~turned).sum())

    if graph.features is not None and (x := batch.features) is not None and x is not graph.features:
        rows = _spread(len(nodes), max(8, min(most, (1 << 18) // max(1, x.shape[1]))))
        device = x.store.device if isinstance(x, features.LazyRows) else csr.device
        given = features.dense(features.take(x, rows.to(device))).cpu()
        stored = features.dense(features.take(graph.features, nodes[rows]))
        same = given.shape == stored.shape and (given.float() == stored.float()).all(1).sum()
        found["nodes with another node's features"] = len(rows) - int(same)
    return {what: n for what, n in found.items() if n}, len(seeds) + len(rows) + len(edges)


def _spread(count: int, most: int) -> Tensor:
    return torch.from_numpy(np.linspace(0, count - 1, min(count, most)).astype(np.int64))
