"""A dense layer whose large results go into buffers that are used again."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from lightning_gnn.ops import backend

# Below so many numbers in a result, torch's own call is as fast.
LARGE = 1 << 19


def affine(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``functional.linear`` on a matrix."""
    large = x.dim() == 2 and x.shape[0] * max(weight.shape) >= LARGE
    plain = large and backend.compiled(x) and x.dtype is weight.dtype
    if plain and not torch.is_autocast_enabled("cpu"):
        return _Affine.apply(x, weight, bias)
    return functional.linear(x, weight, bias)


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        out = backend.empty(x, len(x), len(weight))
        if bias is None:
            return torch.mm(x, weight.t(), out=out)
        return torch.addmm(bias, x, weight.t(), out=out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (x, weight), (for_x, for_weight, for_bias) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            affine(grad, weight.t()) if for_x else None,
            grad.t() @ x if for_weight else None,
            grad.sum(0) if for_bias else None,
        )
