"""A linear system with a sparse matrix."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops import backend


def fixed_point(
    csr: CSR, weight: Tensor, constant: Tensor, solve: Callable[[Any, Tensor, bool], Tensor]
) -> Tensor:
    """The ``y`` with ``y = constant + A y``, differentiated implicitly: no iterate is kept.

    ``solve(product, constant, transposed)`` does the iteration, for ``A`` and for its transpose.
    """
    return _FixedPoint.apply(csr, solve, weight[:, None], constant)


class _FixedPoint(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, csr: CSR, solve: Any, weight: Tensor, constant: Tensor) -> Tensor:
        out = solve(lambda y: backend.weighted_sum(csr, weight, y), constant, False)
        ctx.csr, ctx.solve = csr, solve
        ctx.save_for_backward(weight, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        weight, out = ctx.saved_tensors
        transposed, order = ctx.csr.transposed()
        reverse = weight.index_select(0, order)
        grad = ctx.solve(lambda y: backend.weighted_sum(transposed, reverse, y), grad, True)
        grad_weight = backend.edge_dot(ctx.csr, grad, out, 1) if ctx.needs_input_grad[2] else None
        return None, None, grad_weight, grad
