"""Personalised PageRank by local pushes."""

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn._cpu.jit import array, kernel, over_rows
from lightning_gnn.errors import check_count, check_range
from lightning_gnn.graph import CSR

# Scores this close count as tied, so that rounding does not decide between equal nodes.
TIE = 1e-9


def pagerank_top_k(
    csr: CSR, weight: Tensor | None, k: int, teleport: float = 0.15, tolerance: float = 1e-4
) -> tuple[CSR, Tensor, Tensor]:
    """Each node's personalised PageRank at its ``k`` best other nodes, its neighbours and itself.

    The walk follows incoming edges, and stays where there are none. Mass is pushed while a node
    holds more than ``tolerance`` for each of its edges (Andersen et al. 2006), so the work for a
    node does not depend on the graph's size. Nodes tied at the cut are all left out, which keeps
    the result independent of their numbering.

    Returns:
        The structure, with the columns of each row in no order; the scores; and for each entry
        the first slot of ``csr`` that joins the same pair, or -1.
    """
    check_count("k", k)
    check_range("teleport", teleport, 0, 1)
    check_range("tolerance", tolerance, 0, 1)
    device, csr = csr.device, csr.to(torch.device("cpu"))
    share = torch.ones(csr.num_edges).double() if weight is None else weight.cpu().double()
    share = share / share.new_zeros(csr.num_rows).index_add_(0, csr.row, share)[csr.row]
    room = csr.rowptr + torch.arange(csr.num_rows + 1) * (min(k, csr.num_rows) + 1)
    col, slot = (torch.full((int(room[-1]),), -1, dtype=t) for t in (torch.int32, torch.int64))
    score = torch.zeros(len(col), dtype=torch.float64)
    arrays = map(array, (csr.rowptr, csr.col, share, col, score, slot))
    over_rows(_push, array(room), 1000, *arrays, k, teleport, tolerance)
    used = col >= 0
    kept = CSR(room, col, csr.num_cols).keep(used)
    return kept.to(device), score[used].to(device, torch.float32), slot[used].to(device)


@kernel
def _push(
    first: int,
    last: int,
    room: Array,
    rowptr: Array,
    col: Array,
    share: Array,
    out_col: Array,
    out_score: Array,
    out_slot: Array,
    k: int,
    teleport: float,
    tolerance: float,
) -> None:
    size = len(rowptr) - 1
    score, residual, moving = np.zeros(size), np.zeros(size), np.empty(size)
    seen, touched, active = (
        np.zeros(size, np.bool_),
        np.empty(size, np.int32),
        np.empty(size, np.int32),
    )
    for root in range(first, last):
        residual[root], seen[root], touched[0], count = 1.0, True, root, 1
        active[0], pushing = root, 1
        while pushing:  # in rounds, so that the order of the nodes does not matter
            for i in range(pushing):
                moving[i], residual[active[i]] = residual[active[i]], 0.0
            for i in range(pushing):
                node = active[i]
                score[node] += moving[i] * (teleport if rowptr[node + 1] > rowptr[node] else 1.0)
                for slot in range(rowptr[node], rowptr[node + 1]):
                    other = col[slot]
                    residual[other] += (1 - teleport) * moving[i] * share[slot]
                    if not seen[other]:
                        seen[other], touched[count] = True, other
                        count += 1
            pushing = 0
            for node in touched[:count]:
                if residual[node] > tolerance * max(1, rowptr[node + 1] - rowptr[node]):
                    active[pushing] = node
                    pushing += 1
        for node in touched[:count]:
            score[node] += teleport * residual[node]  # the part that would stay there anyway

        others, cut = touched[1:count], 0.0
        if len(others) > k:
            cut = np.partition(score[others], len(others) - k - 1)[len(others) - k - 1] * (1 + TIE)
        place = room[root]
        for slot in range(rowptr[root], rowptr[root + 1]):
            if seen[col[slot]]:
                out_col[place], out_score[place], out_slot[place] = (
                    col[slot],
                    score[col[slot]],
                    slot,
                )
                seen[col[slot]] = False
                place += 1
        for node in touched[:count]:
            if seen[node] and (node == root or score[node] > cut):
                out_col[place], out_score[place] = node, score[node]
                place += 1
            seen[node], score[node], residual[node] = False, 0.0, 0.0
