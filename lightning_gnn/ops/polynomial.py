"""Functions of a sparse matrix, applied to dense rows."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops import backend


def polynomial(csr: CSR, weight: Tensor, inputs: list[Tensor], coefficients: Tensor) -> Tensor:
    """The sum of ``coefficients[k, i] * A^k inputs[i]``, by Horner's rule.

    It takes one product with ``A`` for each power, however many inputs there are, and keeps one
    state for each if ``weight`` needs a gradient.
    """
    keep = torch.is_grad_enabled() and weight.requires_grad
    return _Polynomial.apply(csr, keep, weight[:, None], coefficients, *inputs)


def fixed_point(
    csr: CSR, weight: Tensor, constant: Tensor, solve: Callable[[Any, Tensor, bool], Tensor]
) -> Tensor:
    """The ``y`` with ``y = constant + A y``, differentiated implicitly: no iterate is kept.

    ``solve(product, constant, transposed)`` does the iteration, for ``A`` and for its transpose.
    """
    return _FixedPoint.apply(csr, solve, weight[:, None], constant)


class _Polynomial(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, csr: CSR, keep: bool, weight: Tensor, coefficients: Tensor, *inputs: Tensor
    ) -> Tensor:
        states, out = [], inputs[0].new_zeros(inputs[0].shape)
        ctx.csr, ctx.factors, ctx.count = csr, coefficients.tolist(), len(inputs)
        for power, factors in enumerate(reversed(ctx.factors)):
            if power:
                states += [out] * keep
                out = backend.weighted_sum(csr, weight, out)
            for x, factor in zip(inputs, factors, strict=True):
                out.add_(x, alpha=factor)
        ctx.save_for_backward(weight, *inputs, *reversed(states))
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        weight, *saved = ctx.saved_tensors
        inputs, states = [x.contiguous() for x in saved[: ctx.count]], saved[ctx.count :]
        for_coefficients, *for_inputs = ctx.needs_input_grad[3:]
        transposed, order = ctx.csr.transposed()
        reverse, grad = weight.index_select(0, order), grad.contiguous()
        grad_weight, dots = torch.zeros_like(weight), []
        grads = [torch.zeros_like(grad) if wanted else None for wanted in for_inputs]
        for power, factors in enumerate(ctx.factors):
            if power:
                if states:
                    grad_weight += backend.edge_dot(ctx.csr, grad, states[power - 1], 1)
                grad = backend.weighted_sum(transposed, reverse, grad)
            for x, factor, total in zip(inputs, factors, grads, strict=True):
                if total is not None:
                    total.add_(grad, alpha=factor)
                if for_coefficients:
                    dots.append(grad.flatten() @ x.flatten())
        by_power = torch.stack(dots).view(-1, ctx.count).cpu().double() if dots else None
        return None, None, grad_weight, by_power, *grads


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
