"""SpMM and SDDMM. Each is the other's gradient, so both differentiate any number of times."""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_gnn.errors import InputError, check_choice
from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops import backend


def spmm(
    csr: CSR, x: Tensor, weight: Tensor | None = None, reduce: Literal["sum", "mean", "max"] = "sum"
) -> Tensor:
    """Reduce ``weight[e] * x[col[e]]`` over the slots of each row. An empty row gives zeros.

    Args:
        csr: The structure.
        x: ``[columns, width]``.
        weight: ``[edges]``, or ``[edges, heads]`` to weight equal parts of the width apart.
        reduce: ``mean`` divides the sum by the row's number of slots.

    Returns:
        ``[rows, width]``, in single precision or better.
    """
    check_choice("reduce", reduce, ("sum", "mean", "max"))
    x = x.to(backend.floating(x))
    if weight is not None:
        weight = as_columns(csr, weight).to(x.dtype)
    check_rows("x", x, csr.num_cols, 1 if weight is None else weight.shape[1])
    if reduce == "max":
        return _Max.apply(csr, x.new_ones(csr.num_edges, 1) if weight is None else weight, x)
    out = _Sum.apply(csr, weight, x)
    return out / csr.counts.clamp(min=1)[:, None] if reduce == "mean" else out


def sddmm(csr: CSR, dst: Tensor, src: Tensor, heads: int = 1) -> Tensor:
    """For each edge and head, the dot product of its two ends.

    Args:
        csr: The structure.
        dst: ``[rows, width]``.
        src: ``[columns, width]``.
        heads: The number of equal parts of the width.

    Returns:
        ``[edges, heads]``, in single precision or better.
    """
    check_rows("dst", dst, csr.num_rows, heads)
    check_rows("src", src, csr.num_cols, heads)
    if dst.shape[1] != src.shape[1]:
        raise InputError(f"dst is {dst.shape[1]} wide and src {src.shape[1]}. Make them equal.")
    dtype = backend.floating(dst, src)
    return _Dot.apply(csr, dst.to(dtype).contiguous(), src.to(dtype).contiguous(), heads)


def as_columns(csr: CSR, values: Tensor) -> Tensor:
    """Edge values as ``[edges, heads]``."""
    if values.dim() not in (1, 2) or values.shape[0] != csr.num_edges:
        raise InputError(
            f"The edge values have shape {list(values.shape)}. "
            f"Give [{csr.num_edges}] or [{csr.num_edges}, heads]."
        )
    return values[:, None] if values.dim() == 1 else values


def check_rows(name: str, x: Tensor, count: int, heads: int = 1) -> None:
    """The kernels do not check bounds."""
    if x.dim() != 2 or x.shape[0] != count or heads < 1 or x.shape[1] % heads:
        raise InputError(
            f"{name} has shape {list(x.shape)}. Give [{count}, width], with a width that the "
            f"{heads} head(s) divide."
        )


def _transposed_sum(csr: CSR, weight: Tensor | None, x: Tensor) -> Tensor:
    transposed, order = csr.transposed()
    if weight is not None:  # a second derivative needs autograd's own gather
        tracked = torch.is_grad_enabled()
        weight = weight.index_select(0, order) if tracked else backend.take(weight, order)
    return _Sum.apply(transposed, weight, x)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, csr: CSR, weight: Tensor | None, x: Tensor) -> Tensor:
        ctx.csr = csr
        ctx.save_for_backward(weight, x if ctx.needs_input_grad[1] else None)
        return backend.weighted_sum(csr, weight, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        weight, x = ctx.saved_tensors
        _, for_weight, for_x = ctx.needs_input_grad
        return (
            None,
            _Dot.apply(ctx.csr, grad, x, weight.shape[1]) if for_weight else None,
            _transposed_sum(ctx.csr, weight, grad) if for_x else None,
        )


class _Dot(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, csr: CSR, dst: Tensor, src: Tensor, heads: int) -> Tensor:
        ctx.csr = csr
        ctx.save_for_backward(dst, src)
        return backend.edge_dot(csr, dst, src, heads)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        dst, src = ctx.saved_tensors
        _, for_dst, for_src, _ = ctx.needs_input_grad
        return (
            None,
            _Sum.apply(ctx.csr, grad, src) if for_dst else None,
            _transposed_sum(ctx.csr, grad, dst) if for_src else None,
            None,
        )


class _Max(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, csr: CSR, weight: Tensor, x: Tensor) -> Tensor:
        ctx.csr = csr
        out = backend.weighted_max(csr, weight, x)
        ctx.save_for_backward(weight, x, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        weight, x, out = ctx.saved_tensors
        return None, *backend.weighted_max_backward(ctx.csr, weight, x, out, grad)
