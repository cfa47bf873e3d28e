"""A polynomial of a sparse matrix, applied to dense rows."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_gnn._cpu.jit import array, over_rows
from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops import backend
from lightning_gnn.ops.backends.cpu import kernels, narrow


def polynomial(
    csr: CSR,
    weight: Tensor,
    inputs: list[Tensor],
    coefficients: Tensor,
    through: Tensor | None = None,
) -> Tensor:
    """The sum of ``coefficients[k, i] * A^k inputs[i]``, by Horner's rule.

    It takes one product with ``A`` for each power, for one input or two, and keeps one state for
    each if ``weight`` needs a gradient. ``coefficients`` is float64 on the CPU. With
    ``through``, the inputs get their gradients as if those were the coefficients.
    """
    keep = torch.is_grad_enabled() and weight.requires_grad
    through = (coefficients if through is None else through).detach()
    small = backend.compiled(weight) and inputs[0].numel() and csr.num_rows <= narrow.MOST_ROWS
    return (narrow.NarrowPolynomial if small else _Polynomial).apply(
        csr,
        (keep, through.to(weight.dtype).contiguous()),
        weight.contiguous(),
        coefficients,
        *(x.contiguous() for x in inputs),
    )


class _Polynomial(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        csr: CSR,
        later: tuple[bool, Tensor],
        weight: Tensor,
        coefficients: Tensor,
        *inputs: Tensor,
    ) -> Tensor:
        (keep, ctx.factors), ctx.csr = later, csr
        factors, degree = coefficients.to(weight.dtype), len(coefficients) - 1
        # states[k] is the sum of the terms above the power k, divided by A^(k + 1).
        states = backend.empty(weight, degree if keep else 1, *inputs[0].shape)
        out = backend.empty(weight, *inputs[0].shape)
        places = [out, *states] if keep else [out, states[0]] * degree
        no_edges = csr.cached("empty", lambda: CSR(csr.rowptr * 0, csr.col[:0], csr.num_cols))
        _horner(no_edges, weight[:0], inputs[0], factors[degree], inputs, places[degree])
        for k in reversed(range(degree)):
            _horner(csr, weight, places[k + 1], factors[k], inputs, places[k])
        ctx.save_for_backward(weight, states if keep else None, *inputs)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        weight, states, *inputs = ctx.saved_tensors
        (transposed, order), factors = ctx.csr.transposed(), ctx.factors
        reverse, grad = weight.index_select(0, order), grad.contiguous()
        grad_reverse, spare = torch.zeros_like(reverse), backend.empty(grad, 2, *grad.shape)
        grad_inputs = backend.empty(grad, len(inputs), *grad.shape)
        for total, factor in zip(grad_inputs, factors[0].tolist(), strict=True):
            torch.mul(grad, factor, out=total)
        wanted = len(inputs) * ctx.needs_input_grad[3]
        dots = grad.new_zeros(len(factors), wanted, len(grad))
        for i in range(wanted):
            dots[0, i, :1] = grad.flatten() @ inputs[i].flatten()
        for k in range(1, len(factors)):
            y = grad[:0] if states is None else states[k - 1]
            outputs = spare[k % 2], grad_reverse, grad_inputs, dots[k]
            _horner_backward(transposed, reverse, grad, y, factors[k], inputs, outputs)
            grad = outputs[0]
        grad_weight = torch.empty_like(weight).index_copy_(0, order, grad_reverse)
        return None, None, grad_weight, dots.sum(2).cpu().double() if wanted else None, *grad_inputs


def _horner(
    csr: CSR, weight: Tensor, y: Tensor, factors: Tensor, inputs: Sequence[Tensor], out: Tensor
) -> None:
    if not backend.compiled(y):
        out.copy_(backend.weighted_sum(csr, weight[:, None], y))
        for x, factor in zip(inputs, factors.tolist(), strict=True):
            out.add_(x, alpha=factor)
        return
    first = map(array, (csr.col, weight, y, factors))
    pair = array(inputs[0]), array(inputs[-1])
    over_rows(kernels.horner, array(csr.rowptr), y.shape[1], *first, pair, array(out))


def _horner_backward(
    csr: CSR,
    weight: Tensor,
    grad: Tensor,
    y: Tensor,
    factors: Tensor,
    inputs: Sequence[Tensor],
    outputs: tuple[Tensor, ...],
) -> None:
    if backend.compiled(grad):
        first = map(array, (csr.col, weight, grad, y, factors))
        pair, width = (array(inputs[0]), array(inputs[-1])), 2 * grad.shape[1]
        over_rows(
            kernels.horner_backward, array(csr.rowptr), width, *first, pair, *map(array, outputs)
        )
        return
    out, grad_weight, grad_inputs, dots = outputs
    out.copy_(backend.weighted_sum(csr, weight[:, None], grad))
    if len(y):
        grad_weight += backend.edge_dot(csr, y, grad, 1)[:, 0]
    for total, factor in zip(grad_inputs, factors.tolist(), strict=True):
        total.add_(out, alpha=factor)
    for i in range(len(dots)):
        dots[i] = (out * inputs[i]).sum(1)
