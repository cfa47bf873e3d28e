"""A polynomial of a sparse matrix, applied to dense rows."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops import backend
from lightning_gnn.ops.products import check_square_product


def polynomial(
    csr: CSR,
    weight: Tensor,
    inputs: list[Tensor],
    coefficients: Tensor,
    backward_coefficients: Tensor | None = None,
) -> Tensor:
    """The sum of ``coefficients[k, i] * A^k inputs[i]``, by Horner's rule.

    It takes one product with ``A`` for each power, and keeps one state for each if ``weight``
    needs a gradient.

    Args:
        csr: Where the square matrix ``A`` is not zero.
        weight: ``[edges]`` the entries of ``A``.
        inputs: One or two ``[nodes, width]`` tensors.
        coefficients: ``[powers, inputs]``, float64 on the CPU.
        backward_coefficients: Give the inputs their gradients as if these were the coefficients.
    """
    for x in inputs:
        check_square_product(csr, weight, x, inputs[0])
    keep_states = torch.is_grad_enabled() and weight.requires_grad
    if backward_coefficients is None:
        backward_coefficients = coefficients
    backward_factors = backward_coefficients.detach().to(weight.dtype).contiguous()
    args = csr, keep_states, backward_factors, weight.contiguous(), coefficients
    inputs = [x.contiguous() for x in inputs]
    out = backend.select(weight).fused_polynomial(*args, *inputs)
    return _Polynomial.apply(*args, *inputs) if out is None else out


class _Polynomial(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        csr: CSR,
        keep_states: bool,
        backward_factors: Tensor,
        weight: Tensor,
        coefficients: Tensor,
        *inputs: Tensor,
    ) -> Tensor:
        kernels = backend.select(weight)
        factors = coefficients.to(weight.dtype)
        degree = len(factors) - 1
        # states[k] is the sum of the terms above the power k, divided by A^(k + 1).
        states = kernels.empty(weight, degree if keep_states else 1, *inputs[0].shape)
        out = kernels.empty(weight, *inputs[0].shape)
        # Where the step for each power writes. If no state is kept, two tensors take turns.
        results = [out, *states] if keep_states else [out, states[0]] * degree
        no_edges = csr.cached("empty", lambda: CSR(csr.rowptr * 0, csr.col[:0], csr.num_cols))
        kernels.horner_step(no_edges, weight[:0], inputs[0], factors[-1], inputs, results[degree])
        for k in reversed(range(degree)):
            kernels.horner_step(csr, weight, results[k + 1], factors[k], inputs, results[k])
        ctx.csr, ctx.factors = csr, backward_factors
        ctx.save_for_backward(weight, states if keep_states else None, *inputs)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        weight, states, *inputs = ctx.saved_tensors
        factors = ctx.factors
        kernels = backend.select(grad)
        transposed, order = ctx.csr.transposed()
        weight_t = weight.index_select(0, order)
        grad = grad.contiguous()
        grad_weight_t = torch.zeros_like(weight_t)
        scratch = kernels.empty(grad, 2, *grad.shape)

        # The power 0 needs no product.
        grad_inputs = kernels.empty(grad, len(inputs), *grad.shape)
        for grad_input, factor in zip(grad_inputs, factors[0].tolist(), strict=True):
            torch.mul(grad, factor, out=grad_input)
        learned = len(inputs) if ctx.needs_input_grad[4] else 0
        row_shares = grad.new_zeros(len(factors), learned, len(grad))
        for i in range(learned):
            row_shares[0, i, :1] = grad.flatten() @ inputs[i].flatten()

        for k in range(1, len(factors)):
            state = grad[:0] if states is None else states[k - 1]
            outputs = scratch[k % 2], grad_weight_t, grad_inputs, row_shares[k]
            kernels.horner_step_backward(
                transposed, weight_t, grad, state, factors[k], inputs, outputs
            )
            grad = outputs[0]
        grad_weight = torch.empty_like(weight).index_copy_(0, order, grad_weight_t)
        grad_coefficients = row_shares.sum(2).cpu().double() if learned else None
        return None, None, None, grad_weight, grad_coefficients, *grad_inputs
