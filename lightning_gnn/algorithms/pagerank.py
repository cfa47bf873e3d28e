"""Personalised PageRank by local pushes."""

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn._cpu.jit import array, kernel, over_rows
from lightning_gnn.errors import check_count, check_range
from lightning_gnn.graph import CSR
from lightning_gnn.graph.csr import pointers

# Scores this close count as tied, so that rounding does not decide between equal nodes.
TIE = 1e-9


def pagerank_top_k(
    csr: CSR, weight: Tensor | None, k: int, teleport: float = 0.15, tolerance: float = 1e-4
) -> tuple[CSR, Tensor, Tensor]:
    """Approximate each node's personalised PageRank, and keep the highest scores.

    A node keeps the scores of its ``k`` best other nodes, of its neighbours and of itself. Nodes
    that tie at the cut are all left out, so the result does not depend on their numbering.

    The walk follows incoming edges, and stays where there are none. The algorithm is the local push
    of Andersen et al. 2006, "Local Graph Partitioning using PageRank Vectors", whose work for a
    node does not depend on the size of the graph.

    Args:
        csr: The edges, with a row for each destination.
        weight: ``[edges]`` weights that are not negative, or None.
        k: How many top-scoring other nodes each node keeps.
        teleport: The probability that the walk restarts at each step.
        tolerance: A node's residual is pushed on while it exceeds this much for each of its edges.

    Returns:
        A CSR of the kept pairs, with the columns of each row in no order; their scores; and for
        each pair the first slot of ``csr`` that joins it, or -1.

    Example:
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.algorithms import pagerank_top_k
        >>> pairs, scores, _ = pagerank_top_k(Graph([[0], [1]]).csr, None, k=1, teleport=0.25)
        >>> pairs.row.tolist(), pairs.col.tolist(), scores.tolist()
        ([0, 1, 1], [0, 0, 1], [1.0, 0.75, 0.25])
    """
    check_count("k", k)
    check_range("teleport", teleport, 0, 1)
    check_range("tolerance", tolerance, 0, 1)
    device = csr.device
    csr = csr.to(torch.device("cpu"))
    weight = torch.ones(csr.num_edges).double() if weight is None else weight.cpu().double()
    transition = weight / weight.new_zeros(csr.num_rows).index_add_(0, csr.row, weight)[csr.row]
    # Each row has room for its neighbours, k other nodes and itself. Unused entries stay -1.
    out_rowptr = csr.rowptr + torch.arange(csr.num_rows + 1) * (min(k, csr.num_rows) + 1)
    slot = torch.full((int(out_rowptr[-1]),), -1)
    col = slot.int()
    score = torch.zeros(len(slot), dtype=torch.float64)
    arrays = map(array, (csr.rowptr, csr.col, transition, col, score, slot))
    over_rows(_push, array(out_rowptr), 1000, *arrays, k, teleport, tolerance)
    used = col >= 0
    pairs = CSR(pointers(used)[out_rowptr], col[used], csr.num_cols)
    return pairs.to(device), score[used].to(device, torch.float32), slot[used].to(device)


@kernel
def _push(
    first: int,
    last: int,
    out_rowptr: Array,
    rowptr: Array,
    col: Array,
    transition: Array,
    out_col: Array,
    out_score: Array,
    out_slot: Array,
    k: int,
    teleport: float,
    tolerance: float,
) -> None:
    """Fill the output rows from ``first`` to ``last``. The work arrays are reset after each."""
    size = len(rowptr) - 1
    score, residual, pushed = np.zeros(size), np.zeros(size), np.empty(size)
    seen = np.zeros(size, np.bool_)
    touched, active = np.empty(size, np.int32), np.empty(size, np.int32)
    for root in range(first, last):
        residual[root] = 1.0
        seen[root] = True
        touched[0] = active[0] = root
        num_touched = num_active = 1
        while num_active:  # in rounds, so that the order of the nodes does not matter
            for i in range(num_active):
                pushed[i] = residual[active[i]]
                residual[active[i]] = 0.0
            for i in range(num_active):
                node = active[i]
                score[node] += pushed[i] * (teleport if rowptr[node + 1] > rowptr[node] else 1.0)
                for slot in range(rowptr[node], rowptr[node + 1]):
                    neighbor = col[slot]
                    residual[neighbor] += (1 - teleport) * pushed[i] * transition[slot]
                    if not seen[neighbor]:
                        seen[neighbor] = True
                        touched[num_touched] = neighbor
                        num_touched += 1
            num_active = 0
            for node in touched[:num_touched]:
                if residual[node] > tolerance * max(1, rowptr[node + 1] - rowptr[node]):
                    active[num_active] = node
                    num_active += 1
        reached = touched[:num_touched]  # the root comes first
        for node in reached:
            score[node] += teleport * residual[node]  # the part that would stay there anyway

        cut = 0.0
        best_dropped = num_touched - k - 2  # its rank among the other nodes, from the lowest
        if best_dropped >= 0:
            cut = np.partition(score[reached[1:]], best_dropped)[best_dropped] * (1 + TIE)
        out = out_rowptr[root]
        for slot in range(rowptr[root], rowptr[root + 1]):
            neighbor = col[slot]
            if seen[neighbor]:
                out_col[out], out_score[out], out_slot[out] = neighbor, score[neighbor], slot
                seen[neighbor] = False  # so that it is written only once
                out += 1
        for node in reached:
            if seen[node] and (node == root or score[node] > cut):
                out_col[out], out_score[out] = node, score[node]
                out += 1
            seen[node] = False
            score[node] = residual[node] = 0.0
