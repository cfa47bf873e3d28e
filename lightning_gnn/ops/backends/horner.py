"""Horner's rule for a polynomial of a sparse matrix, from the steps that a back end gives."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_gnn.graph.csr import CSR


@dataclass(frozen=True)
class Horner:
    """A back end's ``polynomial`` and ``polynomial_backward``.

    Attributes:
        step: As ``step`` of the reference back end.
        step_backward: As its ``step_backward``.
        empty: ``empty(like, *shape)`` gives an uninitialised tensor.
    """

    step: Callable[..., None]
    step_backward: Callable[..., None]
    empty: Callable[..., Tensor] = Tensor.new_empty

    def forward(
        self,
        csr: CSR,
        weight: Tensor,
        x: Tensor,
        forcing: Tensor | None,
        factors: Tensor,
        backward_factors: Tensor | None,
        keep_states: bool,
    ) -> tuple[Tensor, Tensor]:
        """The sum of ``A^k (factors[k] @ (x, forcing))``, and the states if they are kept.

        ``states[k]`` is the sum of the terms above the power ``k``, divided by ``A^(k + 1)``.
        """
        inputs = [tensor.contiguous() for tensor in (x, forcing) if tensor is not None]
        weight, factors, degree = weight.contiguous(), factors.contiguous(), len(factors) - 1
        states = self.empty(weight, degree if keep_states else 1, *x.shape)
        out = self.empty(weight, *x.shape)
        # Where the step for each power writes. If no state is kept, two tensors take turns.
        results = [out, *states] if keep_states else [out, states[0]] * (degree + 1)
        torch.mul(inputs[0], factors[-1, 0], out=results[degree])
        if forcing is not None:
            results[degree].addcmul_(forcing, factors[-1, 1])
        for k in reversed(range(degree)):
            self.step(csr, weight, results[k + 1], factors[k], inputs, results[k])
        return out, states if keep_states else weight.new_empty(0, *x.shape)

    def backward(
        self,
        csr: CSR,
        weight: Tensor,
        x: Tensor,
        forcing: Tensor | None,
        factors: Tensor,
        states: Tensor,
        grad: Tensor,
        learns_factors: bool,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of ``weight``, of the stacked inputs and of ``factors``.

        The first is 0 without states, and the last unless ``learns_factors``.
        """
        inputs = [tensor.contiguous() for tensor in (x, forcing) if tensor is not None]
        transposed, order = csr.transposed()
        weight_t = weight.index_select(0, order)
        grad, factors, states = grad.contiguous(), factors.contiguous(), states.contiguous()
        grad_weight_t = torch.zeros_like(weight_t)
        scratch = self.empty(grad, 2, *grad.shape)

        # The power 0 needs no product.
        grad_inputs = self.empty(grad, len(inputs), *grad.shape)
        torch.mul(grad, factors[0, :, None, None], out=grad_inputs)
        learned = len(inputs) if learns_factors else 0
        row_shares = grad.new_zeros(len(factors), learned, len(grad))
        for i in range(learned):
            row_shares[0, i, :1] = grad.flatten() @ inputs[i].flatten().to(grad.dtype)

        for k in range(1, len(factors)):
            state = states[k - 1] if len(states) else grad[:0]
            outputs = scratch[k % 2], grad_weight_t, grad_inputs, row_shares[k]
            self.step_backward(transposed, weight_t, grad, state, factors[k], inputs, outputs)
            grad = outputs[0]
        grad_weight = torch.empty_like(weight_t).index_copy_(0, order, grad_weight_t)
        return grad_weight, grad_inputs, row_shares.sum(2) if learned else torch.zeros_like(factors)
