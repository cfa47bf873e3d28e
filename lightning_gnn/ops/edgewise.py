"""Operations on values that sit on edges."""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_gnn.errors import check_choice
from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops import backend
from lightning_gnn.ops.products import as_columns, check_rows

End = Literal["dst", "src"]


def edge_softmax(csr: CSR, scores: Tensor, over: End = "dst") -> Tensor:
    """Softmax of ``[edges]`` or ``[edges, heads]`` scores among the edges that share an end."""
    columns = as_columns(csr, scores).to(backend.floating(scores))
    backend.show(csr, weights := _Softmax.apply(columns, *_groups(csr, over)))
    return weights.view(scores.shape)


def edge_normalize(csr: CSR, values: Tensor, over: End = "dst") -> Tensor:
    """Divide positive values by their sum among the edges that share an end."""
    columns = as_columns(csr, values).to(backend.floating(values))
    group, size = _groups(csr, over)
    return (columns / _Spread.apply(_Gather.apply(columns, group, size), group)).view(values.shape)


def edge_sum(csr: CSR, dst: Tensor, src: Tensor) -> Tensor:
    """``dst[row[e]] + src[col[e]]`` for narrow rows, such as one number a head."""
    check_rows("dst", dst, csr.num_rows)
    check_rows("src", src, csr.num_cols)
    dtype = backend.floating(dst, src)
    return _Spread.apply(dst.to(dtype), csr.row).add_(_Spread.apply(src.to(dtype), csr.col))


def _groups(csr: CSR, over: End) -> tuple[Tensor, int]:
    check_choice("over", over, ("dst", "src"))
    return (csr.row, csr.num_rows) if over == "dst" else (csr.col, csr.num_cols)


class _Spread(torch.autograd.Function):
    """Nodes to edges. Torch's own backward for this is slow on narrow rows."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, group: Tensor) -> Tensor:
        ctx.group, ctx.size = group, values.shape[0]
        return backend.take(values, group)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        return _Gather.apply(grad, ctx.group, ctx.size), None


class _Gather(torch.autograd.Function):
    """Edges to nodes."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, group: Tensor, size: int) -> Tensor:
        ctx.group = group
        return backend.group_sum(group, values, size)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        return _Spread.apply(grad, ctx.group), None, None


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, group: Tensor, size: int) -> Tensor:
        out = backend.group_shift(group, scores, size).exp_()
        # A sum is at least 1, unless every score of the group is minus infinity.
        out /= backend.take(backend.group_sum(group, out, size).clamp_(min=1), group)
        ctx.group, ctx.size = group, size
        ctx.save_for_backward(out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        (out,) = ctx.saved_tensors
        flow = out * grad
        total = backend.take(backend.group_sum(ctx.group, flow, ctx.size), ctx.group)
        return flow.addcmul_(out, total, value=-1), None, None
