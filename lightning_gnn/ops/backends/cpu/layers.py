"""Dense layers, dropout and ReLU, whose large results go into reused buffers."""

import math
from typing import Any

import torch
from torch import Tensor

from lightning_gnn._cpu.jit import array, evenly, over_ranges
from lightning_gnn.ops.backends import reference
from lightning_gnn.ops.backends.cpu import dense, kernels
from lightning_gnn.ops.backends.cpu.sparse import empty

# Below this many numbers in a result, torch's function is as fast.
LARGE = 1 << 19


def affine(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    large = x.dim() == 2 and x.shape[0] * max(weight.shape) >= LARGE
    if large and x.dtype is weight.dtype and not torch.is_autocast_enabled("cpu"):
        return _Affine.apply(x, weight, bias)
    return reference.affine(x, weight, bias)


def dropout(x: Tensor, p: float) -> Tensor:
    return _Dropout.apply(x, _draw_key(), p) if _can_hash(x, p) else reference.dropout(x, p)


def relu_dropout(x: Tensor, p: float) -> Tensor:
    if _can_hash(x, p) and (p or x.numel() >= LARGE):
        return _ReLUDropout.apply(x, _draw_key() if p else 0, p)
    return reference.relu_dropout(x, p)


def plus_bias(x: Tensor, bias: Tensor) -> Tensor:
    return _PlusBias.apply(x, bias) if x.numel() >= LARGE else x + bias


def _can_hash(x: Tensor, p: float) -> bool:
    """The mask is a 32-bit hash of each element's position."""
    return 0 <= p < 1 and x.numel() < 2**32


def _draw_key() -> int:
    return int(torch.randint(2**62, ()))


def _elementwise(kernel: Any, x: Tensor, *args: Any) -> Tensor:
    out = empty(x, *x.shape)
    cuts = evenly(x.numel(), 4 * x.numel())
    over_ranges(kernel, cuts, array(x).reshape(-1), *args, array(out).reshape(-1))
    return out


def _clamp_and_drop(x: Tensor, key: int, p: float, minimum: float) -> Tensor:
    threshold = min(round((1 - p) * 2**32), 2**32 - 1)
    return _elementwise(kernels.clamp_and_drop, x, key, threshold, 1 / (1 - p), minimum)


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return dense.affine_into(empty(x, len(x), len(weight)), x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, weight = ctx.saved_tensors
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        return (
            affine(grad, weight.t()) if needs_x else None,
            dense.weight_gradient(grad, x) if needs_weight else None,
            grad.sum(0) if needs_bias else None,
        )


class _PlusBias(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor) -> Tensor:
        return torch.add(x, bias, out=empty(x, *x.shape))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return grad, grad.sum(0) if ctx.needs_input_grad[1] else None


class _Dropout(torch.autograd.Function):
    """The mask is a hash of a key, so it is cheap to draw and need not be stored."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, key: int, p: float) -> Tensor:
        ctx.key, ctx.p = key, p
        return _clamp_and_drop(x, key, p, -math.inf)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _Dropout.apply(grad, ctx.key, ctx.p), None, None


class _ReLUDropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, key: int, p: float) -> Tensor:
        out = _clamp_and_drop(x, key, p, 0.0)
        ctx.scale = 1 / (1 - p)
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (out,) = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative needs torch's differentiable operations
            return grad * (out > 0) * ctx.scale, None, None
        gate = array(out).reshape(-1)
        return _elementwise(kernels.where_positive, grad, gate, ctx.scale), None, None
