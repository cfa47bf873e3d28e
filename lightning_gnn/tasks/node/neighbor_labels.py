"""The training labels around a node, as inputs of the head.

They go to the head and not to the encoder: as node features they would reach a node's neighbours,
and come back to it as messages that hold its own label.
"""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from lightning_gnn.errors import InputError
from lightning_gnn.graph import Graph
from lightning_gnn.tasks.labels import Labels

# The shares lie between 0 and 1. Larger inputs let the head's small weights matter sooner.
SCALE = 4


def label_rows(labels: Labels, train: Tensor) -> Tensor:
    """``[training nodes, width]`` one-hot classes, or flags with 0 for a missing one."""
    if labels.kind in ("regression", "several"):
        what = "numbers" if labels.kind == "regression" else "several targets"
        raise InputError(f"label_hops is for classes, and the labels are {what}. Leave it out.")
    y = labels.values[train]
    return (functional.one_hot(y, labels.width) if labels.has_classes else y.clamp(min=0)).double()


def neighbor_labels(
    graph: Graph, nodes: Tensor, labelled_ids: Tensor, rows: Tensor, hops: int
) -> Tensor:
    """``[nodes, hops, width]`` the mean label at the start of the walks that end at each node.

        inputs_k = Σ_j (A^k)_ij y_j / (1 + Σ_j (A^k)_ij),   over the training nodes j ≠ i

    Args:
        graph: A stage's message graph, which holds all training nodes.
        nodes: The nodes of that graph whose inputs are wanted.
        labelled_ids: The ``n_id`` of the training nodes.
        rows: Their ``label_rows``.
        hops: 1 or 2: the longest walk.
    """
    csr = graph.csr.keep(graph.csr.row != graph.csr.col)
    shape = graph.num_nodes, graph.num_nodes
    arrays = np.ones(csr.num_edges), csr.col.numpy(), csr.rowptr.numpy()
    adjacency = sparse.csr_array(arrays, shape)

    sorted_ids, order = graph.n_id.sort()
    labelled = order[torch.searchsorted(sorted_ids, labelled_ids)].numpy()
    known = np.zeros((graph.num_nodes, rows.shape[1] + 1))  # the last column counts the labels
    known[labelled] = np.column_stack([rows.numpy(), np.ones(len(rows))])

    # Walks are counted and not normalised, so that a node's own class cancels exactly.
    sums = [adjacency @ known]
    if hops == 2:
        round_trips = adjacency.multiply(adjacency.T).sum(1)
        sums.append(adjacency @ sums[0] - round_trips[:, None] * known)
    at_nodes = [total[nodes.numpy()] for total in sums]
    means = [total[:, :-1] / (1 + total[:, -1:]) for total in at_nodes]
    return torch.from_numpy(SCALE * np.stack(means, 1)).float()
