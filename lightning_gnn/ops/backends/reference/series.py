"""The steps of a polynomial of a sparse matrix."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops.backends.horner import Horner
from lightning_gnn.ops.backends.reference.sparse import edge_dot, weighted_sum


def step(
    csr: CSR, weight: Tensor, state: Tensor, factors: Tensor, inputs: Sequence[Tensor], out: Tensor
) -> None:
    """Write ``A state + factors @ inputs`` to ``out``, for one input or two."""
    torch.addcmul(weighted_sum(csr, weight[:, None], state), inputs[0], factors[0], out=out)
    if len(inputs) > 1:
        out.addcmul_(inputs[1], factors[1])


def step_backward(
    transposed: CSR,
    weight: Tensor,
    grad: Tensor,
    state: Tensor,
    factors: Tensor,
    inputs: Sequence[Tensor],
    outputs: tuple[Tensor, ...],
) -> None:
    """One step of the backward pass of Horner's rule.

    ``outputs`` are the place for ``A^T grad``, the gradients of ``weight`` and of the inputs, which
    are added to, and the place for each row's share of the factors' gradients. The gradient of
    ``weight`` is skipped if ``state`` is empty, and that of the factors if its place is.
    """
    out, grad_weight, grad_inputs, grad_factors = outputs
    out.copy_(weighted_sum(transposed, weight[:, None], grad))
    if len(state):
        grad_weight += edge_dot(transposed, state, grad, 1)[:, 0]
    grad_inputs.addcmul_(out, factors[:, None, None])
    for i in range(len(grad_factors)):
        torch.sum(out * inputs[i], 1, out=grad_factors[i])


_horner = Horner(step, step_backward)
polynomial, polynomial_backward = _horner.forward, _horner.backward
