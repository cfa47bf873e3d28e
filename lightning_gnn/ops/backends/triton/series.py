"""The steps of a polynomial of a sparse matrix, each in one kernel."""

from collections.abc import Sequence

from torch import Tensor

from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops.backends.horner import Horner
from lightning_gnn.ops.backends.triton.launching import over_rows, partial_results, tiling
from lightning_gnn.ops.backends.triton.series_kernels import step_rows


def step(
    csr: CSR, weight: Tensor, state: Tensor, factors: Tensor, inputs: Sequence[Tensor], out: Tensor
) -> None:
    _launch(csr, weight, state, None, factors, inputs, out, None, None, None)


def step_backward(
    transposed: CSR,
    weight: Tensor,
    grad: Tensor,
    state: Tensor,
    factors: Tensor,
    inputs: Sequence[Tensor],
    outputs: tuple[Tensor, ...],
) -> None:
    *gradients, factor_shares = outputs
    kept, shares = (tensor if len(tensor) else None for tensor in (state, factor_shares))
    _launch(transposed, weight, grad, kept, factors, inputs, *gradients, shares)


def _launch(
    csr: CSR,
    weight: Tensor,
    x: Tensor,
    state: Tensor | None,
    factors: Tensor,
    inputs: Sequence[Tensor],
    *outputs: Tensor | None,
) -> None:
    operands = csr.col, weight, x, state, factors, *[*inputs, None][:2]
    partials = partial_results(csr, weight, x.shape[1])
    over_rows(step_rows, csr, *operands, *outputs, partials, **tiling(1, x.shape[1]))


_horner = Horner(step, step_backward)
polynomial, polynomial_backward = _horner.forward, _horner.backward
