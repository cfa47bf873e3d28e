"""Sparse products, and sums of edge values."""

from torch import Tensor

from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops.backends.reference import floating
from lightning_gnn.ops.backends.triton import launching, sparse_kernels
from lightning_gnn.ops.backends.triton.launching import packed, partial_results, tiling


def _summed(
    csr: CSR,
    col: Tensor | None,
    order: Tensor | None,
    weight: Tensor | None,
    x: Tensor,
    maxima: Tensor | None = None,
    sources: Tensor | None = None,
) -> Tensor:
    heads, width = 1 if weight is None else weight.shape[1], x.shape[1]
    out = x.new_empty(csr.num_rows, width, dtype=floating(weight, x))
    inputs = packed(col, order, weight, x, maxima, sources)
    tiles = tiling(heads, width // heads, whole_rows=False)
    partials = partial_results(csr, out, width)
    launching.over_rows(sparse_kernels.sum_rows, csr, *inputs, out, partials, **tiles)
    return out


def weighted_sum(csr: CSR, weight: Tensor | None, x: Tensor) -> Tensor:
    return _summed(csr, csr.col, None, weight, x)


def transposed_sum(csr: CSR, weight: Tensor | None, x: Tensor) -> Tensor:
    transposed, order = csr.transposed()
    return _summed(transposed, transposed.col, order, weight, x)


def to_nodes(csr: CSR, values: Tensor, by_source: bool) -> Tensor:
    grouped, order = csr.transposed() if by_source else (csr, None)
    return _summed(grouped, order, None, None, values)


def dots(
    row: Tensor | None,
    col: Tensor | None,
    dst: Tensor,
    src: Tensor,
    heads: int,
    weight: Tensor | None = None,
    maxima: Tensor | None = None,
) -> Tensor:
    """The heads' dot products of ``dst[row]`` and ``src[col]``; without indices, of all rows."""
    out = dst.new_empty(len(dst if row is None else row), heads, dtype=floating(dst, src))
    inputs = packed(row, col, dst, src, weight, maxima)
    tiles = tiling(heads, dst.shape[1] // heads, whole_rows=False)
    launching.over_edges(sparse_kernels.dot_edges, len(out), *inputs, out, **tiles)
    return out


def edge_dot(csr: CSR, dst: Tensor, src: Tensor, heads: int) -> Tensor:
    return dots(csr.row, csr.col, dst, src, heads)


def weighted_max(csr: CSR, weight: Tensor, x: Tensor) -> Tensor:
    heads, width = weight.shape[1], x.shape[1]
    out = x.new_empty(csr.num_rows, width, dtype=floating(weight, x))
    outputs = out, partial_results(csr, out, width)
    tiles = tiling(heads, width // heads, whole_rows=False)
    launching.over_rows(
        sparse_kernels.max_rows, csr, *packed(csr.col, weight, x), *outputs, **tiles
    )
    return out


def weighted_max_backward(
    csr: CSR, weight: Tensor, x: Tensor, out: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor]:
    grad = grad / _summed(csr, csr.col, None, weight, x, out).clamp_(min=1)
    transposed, order = csr.transposed()
    return (
        dots(csr.row, csr.col, grad, x, weight.shape[1], weight, out),
        _summed(transposed, transposed.col, order, weight, grad, out, x),
    )
