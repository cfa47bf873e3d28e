"""Layer-wise inference for GRAND-l: its series, with one product with ``A`` in each pass."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_gnn import ops
from lightning_gnn.encoders.grand.wiring import Wiring
from lightning_gnn.encoders.passes import Pass
from lightning_gnn.graph import Batch
from lightning_gnn.graph.features import Features, dense, head


class SeriesModel(NamedTuple):
    """The model ``output(Σ_k coefficients[k] A^k X(0))``, with ``X(0) = initial(batch)``.

    ``A`` is ``attention`` on ``wiring``. A node's incoming edges alone must decide its row.
    """

    coefficients: list[float]
    initial: Callable[[Batch], Tensor]
    wiring: Callable[[Batch, Tensor], Wiring]
    attention: Callable[[Wiring, Tensor], Tensor]
    output: Callable[[Batch, Tensor], Tensor]
    width: int
    out_dim: int


def series_passes(model: SeriesModel) -> list[Pass]:
    """A pass for ``X(0)``, one for each step of Horner's rule, and one for the output."""

    def horner_step(scale: float, addend: float, batch: Batch, rows: Sequence[Features]) -> Tensor:
        """``scale A state + addend X(0)``. ``rows`` holds ``X(0)``, then any later state."""
        x = dense(rows[0])
        state = dense(rows[1]) if len(rows) > 1 else x
        num_seeds = len(batch.seed_index)
        with torch.autocast(x.device.type, enabled=False):
            wiring = model.wiring(batch, x)
            csr = wiring.csr.head(num_seeds, len(x))
            weights = model.attention(wiring, x).mean(1)[: csr.num_edges]
            return ops.spmm(csr, state, weights * scale).add_(x[:num_seeds], alpha=addend)

    def output(batch: Batch, rows: Sequence[Features]) -> Tensor:
        return model.output(batch, dense(head(rows[0], len(batch.seed_index))))

    width = model.width
    *lower, second, highest = model.coefficients
    passes = [
        Pass(lambda batch, rows: model.initial(batch), width, features=True),
        Pass(partial(horner_step, highest, second), width, (0,), 1),
    ]
    for addend in reversed(lower):
        passes.append(Pass(partial(horner_step, 1, addend), width, (0, len(passes) - 1), 1))
    return [*passes, Pass(output, model.out_dim, (len(passes) - 1,))]
