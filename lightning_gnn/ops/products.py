"""SpMM and SDDMM. Each is the other's gradient, so both differentiate any number of times."""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_gnn.errors import InputError, check_choice
from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops import backend
from lightning_gnn.ops.backends import reference


def spmm(
    csr: CSR, x: Tensor, weight: Tensor | None = None, reduce: Literal["sum", "mean", "max"] = "sum"
) -> Tensor:
    """Aggregate the neighbours' rows at each destination (sparse-dense matrix product).

        out[i] = reduce over the edges e into i of weight[e] x[col[e]]

    A node without incoming edges gets zeros. ``max`` has a first derivative only, in which tied
    messages share the gradient.

    Args:
        csr: The edges.
        x: ``[columns, width]``.
        weight: ``[edges]``, or ``[edges, heads]`` so that each head weights an equal part of the
            width. By default 1.
        reduce: The aggregation. ``mean`` divides by the number of edges, not by their weights.

    Returns:
        ``[rows, width]``, in single precision or better.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph, ops
        >>> csr = Graph([[0, 1], [2, 2]], num_nodes=3).csr
        >>> ops.spmm(csr, torch.tensor([[1.0], [3.0], [9.0]]), reduce="mean").flatten()
        tensor([0., 0., 2.])
    """
    check_choice("reduce", reduce, ("sum", "mean", "max"))
    x = x.to(backend.floating(x))
    if weight is not None:
        weight = as_columns(csr, weight).to(x.dtype)
    check_rows("x", x, csr.num_cols, 1 if weight is None else weight.shape[1])
    if reduce == "max":
        return _SpMMMax.apply(csr, x.new_ones(csr.num_edges, 1) if weight is None else weight, x)
    out = _SpMM.apply(csr, weight, x)
    return out / csr.counts.clamp(min=1)[:, None] if reduce == "mean" else out


def sddmm(csr: CSR, dst: Tensor, src: Tensor, heads: int = 1) -> Tensor:
    """The dot product of each edge's two endpoints (sampled dense-dense matrix product).

        out[e, h] = dst[row[e], part h] · src[col[e], part h]

    Args:
        csr: The edges.
        dst: ``[rows, width]``.
        src: ``[columns, width]``.
        heads: The number of equal parts of the width.

    Returns:
        ``[edges, heads]``, in single precision or better.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph, ops
        >>> csr = Graph([[0, 1], [2, 2]], num_nodes=3).csr
        >>> x = torch.tensor([[1.0, 0.0], [1.0, 1.0], [2.0, 3.0]])
        >>> ops.sddmm(csr, x, x).flatten()
        tensor([2., 5.])
    """
    check_rows("dst", dst, csr.num_rows, heads)
    check_rows("src", src, csr.num_cols, heads)
    if dst.shape[1] != src.shape[1]:
        raise InputError(f"dst is {dst.shape[1]} wide and src {src.shape[1]}. Make them equal.")
    dtype = backend.floating(dst, src)
    return _SDDMM.apply(csr, dst.to(dtype).contiguous(), src.to(dtype).contiguous(), heads)


def as_columns(csr: CSR, values: Tensor) -> Tensor:
    """Edge values as ``[edges, heads]``."""
    if values.dim() not in (1, 2) or values.shape[0] != csr.num_edges:
        raise InputError(
            f"The edge values have shape {list(values.shape)}. "
            f"Give [{csr.num_edges}] or [{csr.num_edges}, heads]."
        )
    return values[:, None] if values.dim() == 1 else values


def check_rows(name: str, x: Tensor, count: int, heads: int = 1) -> None:
    """Refuse any shape but ``[count, heads * size]``, since the kernels check no bounds."""
    if x.dim() != 2 or x.shape[0] != count or heads < 1 or x.shape[1] % heads:
        raise InputError(
            f"{name} has shape {list(x.shape)}. Give [{count}, width], with a width that the "
            f"{heads} head(s) divide."
        )


def check_square_product(csr: CSR, weight: Tensor, x: Tensor, like: Tensor) -> None:
    """Refuse operands for which ``A x`` does not have the shape of both ``x`` and ``like``."""
    check_rows("The state", x, csr.num_cols)
    if csr.num_rows != csr.num_cols or weight.shape != (csr.num_edges,) or x.shape != like.shape:
        raise InputError(
            f"The matrix is {csr.num_rows} x {csr.num_cols} with {list(weight.shape)} entries, and "
            f"the states are {list(x.shape)} and {list(like.shape)}. Give a square matrix with "
            f"[{csr.num_edges}] entries, and states of one shape."
        )


def _transposed_spmm(csr: CSR, weight: Tensor | None, x: Tensor) -> Tensor:
    transposed, order = csr.transposed()
    if weight is not None:
        # A second derivative needs torch's differentiable gather.
        kernels = reference if torch.is_grad_enabled() else backend.select(weight)
        weight = kernels.gather(weight, order)
    return _SpMM.apply(transposed, weight, x)


class _SpMM(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, csr: CSR, weight: Tensor | None, x: Tensor) -> Tensor:
        ctx.csr = csr
        ctx.save_for_backward(weight, x if ctx.needs_input_grad[1] else None)
        return backend.select(x).weighted_sum(csr, weight, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        weight, x = ctx.saved_tensors
        _, needs_weight, needs_x = ctx.needs_input_grad
        return (
            None,
            _SDDMM.apply(ctx.csr, grad, x, weight.shape[1]) if needs_weight else None,
            _transposed_spmm(ctx.csr, weight, grad) if needs_x else None,
        )


class _SDDMM(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, csr: CSR, dst: Tensor, src: Tensor, heads: int) -> Tensor:
        ctx.csr = csr
        ctx.save_for_backward(dst, src)
        return backend.select(dst).edge_dot(csr, dst, src, heads)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        dst, src = ctx.saved_tensors
        _, needs_dst, needs_src, _ = ctx.needs_input_grad
        return (
            None,
            _SpMM.apply(ctx.csr, grad, src) if needs_dst else None,
            _transposed_spmm(ctx.csr, grad, dst) if needs_src else None,
            None,
        )


class _SpMMMax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, csr: CSR, weight: Tensor, x: Tensor) -> Tensor:
        ctx.csr = csr
        out = backend.select(x).weighted_max(csr, weight, x)
        ctx.save_for_backward(weight, x, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        weight, x, out = ctx.saved_tensors
        return None, *backend.select(x).weighted_max_backward(ctx.csr, weight, x, out, grad)
