"""A polynomial of a sparse matrix, applied to dense rows."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from lightning_gnn.errors import InputError
from lightning_gnn.graph.csr import CSR
from lightning_gnn.graph.devices import placed
from lightning_gnn.ops import backend
from lightning_gnn.ops.backends import cpu
from lightning_gnn.ops.backends.cpu import narrow
from lightning_gnn.ops.operation import Operation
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
        coefficients: ``[powers, inputs]``, float64, on the CPU or beside ``weight``.
        backward_coefficients: Give the inputs their gradients as if these were the coefficients.
    """
    for x in inputs:
        check_square_product(csr, weight, x, inputs[0])
    keep_states = torch.is_grad_enabled() and weight.requires_grad
    weight, inputs = weight.contiguous(), [x.contiguous() for x in inputs]
    if backward_coefficients is not None:
        backward_coefficients = _factors(backward_coefficients.detach(), weight)
    if backend.for_dense(weight) is cpu and narrow.suits(csr, inputs[0]):
        return narrow.polynomial(
            csr, weight, inputs, coefficients, backward_coefficients, keep_states
        )
    x, forcing = inputs if len(inputs) == 2 else (inputs[0], None)
    factors = _factors(coefficients, weight)
    return horner(csr, weight, x, forcing, factors, backward_coefficients, keep_states)[0]


def _factors(coefficients: Tensor, weight: Tensor) -> Tensor:
    return placed(coefficients.to(weight.dtype), weight.device).contiguous()


class _PolynomialInputs(Operation):
    def check(self, sizes: dict[str, Any], *args: Any) -> None:
        terms = 1 if args[2] is None else 2
        if sizes["rows"] != sizes["cols"] or sizes["inputs"] != terms or sizes["powers"] < 1:
            raise InputError(f"Give a square matrix, and factors of the shape [powers, {terms}].")


_OPERANDS = {
    "weight": "edges",
    "x": "rows width",
    "forcing?": "rows width",
    "factors": "powers inputs",
}


class _Polynomial(_PolynomialInputs):
    name = "polynomial"
    inputs: ClassVar = _OPERANDS | {"backward_factors?": "powers inputs"}
    options: ClassVar = {"keep_states": bool}
    outputs = ("rows width", "states rows width")

    def _sizes(self, rowptr: Tensor, col: Tensor, num_cols: int, args: Any) -> dict[str, Any]:
        sizes = super()._sizes(rowptr, col, num_cols, args)
        return sizes | {"states": sizes["powers"] - 1 if sizes["keep_states"] else 0}

    def saved(self, needs: Any, inputs: Any, outputs: Any) -> Any:
        weight, x, forcing, factors, backward_factors = inputs
        factors = factors if backward_factors is None else backward_factors
        return weight, x, forcing, factors, outputs[1]

    def gradients(self, csr: CSR, needs: Any, saved: Any, grad: Tensor, *options: Any) -> Any:
        if needs[0] and not options[0]:
            raise InputError("The weights of a polynomial get a gradient only with keep_states.")
        grad_weight, grad_inputs, grad_factors = horner_backward(csr, *saved, grad, needs[3])
        return grad_weight, grad_inputs[0], grad_inputs[-1], grad_factors, None


class _PolynomialBackward(_PolynomialInputs):
    name = "polynomial_backward"
    inputs: ClassVar = _OPERANDS | {"states": "states rows width", "grad": "rows width"}
    options: ClassVar = {"learns_factors": bool}
    outputs = ("edges", "inputs rows width", "powers inputs")


horner, horner_backward = _Polynomial(), _PolynomialBackward()
