"""Operations on edge values, such as attention scores."""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_gnn.errors import check_choice
from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops import backend
from lightning_gnn.ops.backends.reference import notify_watcher
from lightning_gnn.ops.products import as_columns, check_rows

End = Literal["dst", "src"]


def edge_softmax(csr: CSR, scores: Tensor, over: End = "dst") -> Tensor:
    """Softmax of edge scores, among the edges that share a destination or a source.

    A node whose edges all score minus infinity gives them the weight 0.

    Args:
        csr: The edges.
        scores: ``[edges]`` or ``[edges, heads]``.
        over: The endpoint at which the weights sum to 1.

    Returns:
        The weights in the shape of ``scores``, in single precision or better.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph, ops
        >>> csr = Graph([[0, 0, 1], [1, 2, 2]], num_nodes=3).csr
        >>> ops.edge_softmax(csr, torch.zeros(3))
        tensor([1.0000, 0.5000, 0.5000])
    """
    columns = as_columns(csr, scores).to(backend.floating(scores))
    weights = _Softmax.apply(columns, *_endpoints(csr, over))
    notify_watcher(csr, weights)
    return weights.view(scores.shape)


def softmax_with_prior(csr: CSR, scores: Tensor, prior: Tensor | None, over: End = "dst") -> Tensor:
    """``edge_softmax`` of ``[edges, heads]`` scores, in which an edge counts ``prior`` times."""
    return edge_softmax(csr, scores if prior is None else scores + prior.log()[:, None], over)


def edge_normalize(csr: CSR, values: Tensor, over: End = "dst") -> Tensor:
    """Divide edge values by their sum among the edges that share a destination or a source.

    Args:
        csr: The edges.
        values: ``[edges]`` or ``[edges, heads]`` positive numbers.
        over: The endpoint at which the results sum to 1.

    Returns:
        The results in the shape of ``values``, in single precision or better.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph, ops
        >>> csr = Graph([[0, 1], [2, 2]], num_nodes=3).csr
        >>> ops.edge_normalize(csr, torch.tensor([1.0, 3.0]))
        tensor([0.2500, 0.7500])
    """
    columns = as_columns(csr, values).to(backend.floating(values))
    index, num_nodes = _endpoints(csr, over)
    sums = _ScatterSum.apply(columns, index, num_nodes)
    return (columns / _Gather.apply(sums, index)).view(values.shape)


def edge_sum(csr: CSR, dst: Tensor, src: Tensor) -> Tensor:
    """Add the values at each edge's two endpoints: ``out[e] = dst[row[e]] + src[col[e]]``.

    It is meant for narrow rows, such as one number per head.

    Args:
        csr: The edges.
        dst: ``[rows, width]``.
        src: ``[columns, width]``.

    Returns:
        ``[edges, width]``, in single precision or better.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph, ops
        >>> csr = Graph([[0, 1], [2, 2]], num_nodes=3).csr
        >>> x = torch.tensor([[1.0], [2.0], [10.0]])
        >>> ops.edge_sum(csr, x, x).flatten()
        tensor([11., 12.])
    """
    check_rows("dst", dst, csr.num_rows)
    check_rows("src", src, csr.num_cols)
    dtype = backend.floating(dst, src)
    return _Gather.apply(dst.to(dtype), csr.row).add_(_Gather.apply(src.to(dtype), csr.col))


def _endpoints(csr: CSR, over: End) -> tuple[Tensor, int]:
    """The node at that end of each edge, and the number of such nodes."""
    check_choice("over", over, ("dst", "src"))
    return (csr.row, csr.num_rows) if over == "dst" else (csr.col, csr.num_cols)


def _scatter_sum(values: Tensor, index: Tensor, num_nodes: int) -> Tensor:
    zeros = values.new_zeros(num_nodes, values.shape[1])
    return backend.select(values).scatter_add(zeros, index, values)


class _Gather(torch.autograd.Function):
    """Copy node values to edges. Torch's own backward for this is slow on narrow rows."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, index: Tensor) -> Tensor:
        ctx.index, ctx.num_nodes = index, len(values)
        return backend.select(values).gather(values, index)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _ScatterSum.apply(grad, ctx.index, ctx.num_nodes), None


class _ScatterSum(torch.autograd.Function):
    """Sum edge values at nodes."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, index: Tensor, num_nodes: int) -> Tensor:
        ctx.index = index
        return _scatter_sum(values, index, num_nodes)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _Gather.apply(grad, ctx.index), None, None


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, index: Tensor, num_nodes: int) -> Tensor:
        kernels = backend.select(scores)
        maxima = scores.new_full((num_nodes, scores.shape[1]), torch.finfo(scores.dtype).min)
        out = kernels.subtract_max(scores, index, maxima).exp_()
        # A sum is at least 1, unless every score at the node is minus infinity.
        out /= kernels.gather(_scatter_sum(out, index, num_nodes).clamp_(min=1), index)
        ctx.index, ctx.num_nodes = index, num_nodes
        ctx.save_for_backward(out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        (out,) = ctx.saved_tensors
        weighted = out * grad
        sums = _scatter_sum(weighted, ctx.index, ctx.num_nodes)
        edge_sums = backend.select(sums).gather(sums, ctx.index)
        return weighted.addcmul_(out, edge_sums, value=-1), None, None
