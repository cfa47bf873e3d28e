"""Operations on edge values, such as attention scores."""

from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from lightning_gnn.errors import check_choice
from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops import backend
from lightning_gnn.ops.backends.reference import notify_watcher
from lightning_gnn.ops.operation import Operation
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
    weights = softmax(csr, columns, _is_source(over))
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
    sums = to_nodes(csr, columns, _is_source(over))
    return (columns / to_edges(csr, sums, _is_source(over))).view(values.shape)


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
    return to_edges(csr, dst.to(dtype), False).add_(to_edges(csr, src.to(dtype), True))


def _is_source(over: End) -> bool:
    check_choice("over", over, ("dst", "src"))
    return over == "src"


class _AtOneEnd(Operation):
    """An operation on the edges' sources if ``by_source``, and else on their destinations."""

    options: ClassVar = {"by_source": bool}

    def _sizes(self, rowptr: Tensor, col: Tensor, num_cols: int, args: Any) -> dict[str, Any]:
        sizes = super()._sizes(rowptr, col, num_cols, args)
        return sizes | {"nodes": sizes["cols" if sizes["by_source"] else "rows"]}


class _ToEdges(_AtOneEnd):
    name = "to_edges"
    inputs: ClassVar = {"values": "nodes heads"}
    outputs = ("edges heads",)

    def gradients(self, csr: CSR, needs: Any, saved: Any, grad: Tensor, *options: Any) -> Any:
        return [to_nodes(csr, grad, *options)]


class _ToNodes(_AtOneEnd):
    name = "to_nodes"
    inputs: ClassVar = {"values": "edges heads"}
    outputs = ("nodes heads",)

    def gradients(self, csr: CSR, needs: Any, saved: Any, grad: Tensor, *options: Any) -> Any:
        return [to_edges(csr, grad, *options)]


class _Softmax(_AtOneEnd):
    name = "softmax"
    inputs: ClassVar = {"scores": "edges heads"}
    outputs = ("edges heads",)

    def saved(self, needs: Any, inputs: Any, outputs: Any) -> Any:
        return [outputs]

    def gradients(self, csr: CSR, needs: Any, saved: Any, grad: Tensor, *options: Any) -> Any:
        (weights,) = saved
        weighted = weights * grad
        sums = to_edges(csr, to_nodes(csr, weighted, *options), *options)
        subtract = torch.addcmul if torch.is_grad_enabled() else Tensor.addcmul_
        return [subtract(weighted, weights, sums, value=-1)]


to_edges, to_nodes, softmax = _ToEdges(), _ToNodes(), _Softmax()
