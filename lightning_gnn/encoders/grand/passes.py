"""GRAND-l's series, one product with A a pass."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from lightning_gnn import ops
from lightning_gnn.encoders.passes import Pass
from lightning_gnn.graph import Batch
from lightning_gnn.graph.features import Features, dense, head
from lightning_gnn.ops import backend
from lightning_gnn.solvers import Series
from lightning_gnn.solvers.equation import Budget
from lightning_gnn.solvers.series import coefficients

if TYPE_CHECKING:
    from lightning_gnn.encoders.grand.encoder import GRAND


def series_passes(grand: "GRAND") -> list[Pass] | None:
    """Horner's rule. None unless a node's incoming edges alone decide its row of ``A``."""
    local = grand.normalize == "rows" and grand.normalizer == "softmax"
    rewired = grand.pagerank_neighbors or grand.keep_edges
    if type(grand.solver) is not Series or not local or rewired or grand.select_time:
        return None
    budget, width = Budget(grand.max_evaluations), grand.hidden + grand.augment
    with torch.no_grad():
        rate = grand.rate(backend.floating(grand.input.weight)).cpu().double()
        table = coefficients(rate, grand.time, grand.solver.tolerance, grand.source, budget)
        # The forcing is a multiple of X(0), so one coefficient a power serves both.
        sums = (
            table[:, 0] + table[:, 1] * float(grand.source_weight) if grand.source else table[:, 0]
        )
    *lower, top = sums.tolist()

    def start(batch: Batch, rows: Sequence[Features]) -> Tensor:
        return grand.initial(batch)

    def advance(scale: float, addend: float, batch: Batch, rows: Sequence[Features]) -> Tensor:
        x, seeds = dense(rows[0]), len(batch.seed_index)
        with torch.autocast(x.device.type, enabled=False):
            wiring = grand.wiring(batch, x)
            csr = wiring.csr.head(seeds, len(x))
            weights = grand.attention(wiring, x).mean(1)[: csr.num_edges]
            state = dense(rows[1]) if len(rows) > 1 else x
            return ops.spmm(csr, state, weights * scale).add_(x[:seeds], alpha=addend)

    def finish(batch: Batch, rows: Sequence[Features]) -> Tensor:
        return grand.output(batch, dense(head(rows[0], len(batch.seed_index))))

    passes = [Pass(start, width, features=True)]
    passes.append(Pass(partial(advance, top, lower.pop()), width, (0,), 1))
    for addend in reversed(lower):
        passes.append(Pass(partial(advance, 1, addend), width, (0, len(passes) - 1), 1))
    return [*passes, Pass(finish, grand.hidden, (len(passes) - 1,))]
