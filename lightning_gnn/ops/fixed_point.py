"""A linear system with a sparse matrix."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops.products import check_square_product, edge_dot, weighted_sum


@torch.compiler.disable
def fixed_point(
    csr: CSR, weight: Tensor, constant: Tensor, solve: Callable[[Any, Tensor, bool], Tensor]
) -> Tensor:
    """Solve ``y = constant + A y``, and differentiate implicitly, so that no iterate is kept.

    ``solve(product, constant, transposed)`` runs the iteration: with ``product(y) = A y`` for the
    forward pass, and with the transpose for backward.
    """
    check_square_product(csr, weight, constant, constant)
    return _FixedPoint.apply(csr, solve, weight[:, None], constant)


class _FixedPoint(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, csr: CSR, solve: Any, weight: Tensor, constant: Tensor) -> Tensor:
        out = solve(partial(weighted_sum, csr, weight), constant, False)
        ctx.csr, ctx.solve = csr, solve
        ctx.save_for_backward(weight, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        weight, out = ctx.saved_tensors
        transposed, order = ctx.csr.transposed()
        product = partial(weighted_sum, transposed, weight.index_select(0, order))
        grad = ctx.solve(product, grad, True)
        grad_weight = edge_dot(ctx.csr, grad, out, 1) if ctx.needs_input_grad[2] else None
        return None, None, grad_weight, grad
