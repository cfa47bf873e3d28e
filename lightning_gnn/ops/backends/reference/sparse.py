"""Sparse products, and sums and softmax of edge values."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional

from lightning_gnn.graph.csr import CSR

# The most elements of an [edges, width] temporary that exist at once.
CHUNK_ELEMENTS = 1 << 22
DEVICE_CHUNK_ELEMENTS = 1 << 26

watchers: list[Callable[[CSR, Tensor], None]] = []


def floating(*tensors: Tensor | None) -> torch.dtype:
    """The type to compute in. Sums over many edges need more than half precision."""
    double = any(tensor is not None and tensor.dtype is torch.float64 for tensor in tensors)
    return torch.float64 if double else torch.float32


def notify_watcher(csr: CSR, weight: Tensor | None) -> None:
    """Show edge weights to the innermost ``backend.watching``, if there is one."""
    if watchers and weight is not None:
        watchers[-1](csr, weight)


def edge_chunks(csr: CSR, width: int) -> Iterator[slice]:
    """Slices that cover the edges, each small enough to hold ``width`` numbers per edge."""
    elements = CHUNK_ELEMENTS if csr.col.is_cpu else DEVICE_CHUNK_ELEMENTS
    step = max(1, elements // max(1, width))
    return (slice(start, start + step) for start in range(0, csr.num_edges, step))


def by_head(x: Tensor, heads: int) -> Tensor:
    """``[rows, heads * size]`` as ``[rows, heads, size]``."""
    return x.unflatten(1, (heads, x.shape[1] // heads))


def _messages(csr: CSR, weight: Tensor | None, x: Tensor, chunk: slice) -> Tensor:
    messages = x.index_select(0, csr.col[chunk])
    if weight is not None:
        by_head(messages, weight.shape[1]).mul_(weight[chunk, :, None])
    return messages


def weighted_sum(csr: CSR, weight: Tensor | None, x: Tensor) -> Tensor:
    """``out[i] = sum of weight[e] * x[col[e]]`` over the edges of row ``i``."""
    notify_watcher(csr, weight)
    if (weight is None or weight.shape[1] == 1) and csr.num_edges and x.numel():
        factors = None if weight is None else weight.detach()[:, 0]
        return functional.embedding_bag(
            csr.col,
            x.detach(),
            csr.rowptr,
            mode="sum",
            per_sample_weights=factors,
            include_last_offset=True,
        )
    out = x.new_zeros(csr.num_rows, x.shape[1])
    for chunk in edge_chunks(csr, x.shape[1]):
        out.index_add_(0, csr.row[chunk], _messages(csr, weight, x, chunk))
    return out


def transposed_sum(csr: CSR, weight: Tensor | None, x: Tensor) -> Tensor:
    """``out[j] = sum of weight[e] * x[row[e]]`` over the edges of column ``j``."""
    transposed, order = csr.transposed()
    return weighted_sum(transposed, None if weight is None else weight.index_select(0, order), x)


def edge_dot(csr: CSR, dst: Tensor, src: Tensor, heads: int) -> Tensor:
    """``out[e, h] = dst[row[e], h] @ src[col[e], h]``."""
    out = dst.new_empty(csr.num_edges, heads)
    for chunk in edge_chunks(csr, dst.shape[1]):
        products = dst.index_select(0, csr.row[chunk]).mul_(src.index_select(0, csr.col[chunk]))
        torch.sum(by_head(products, heads), 2, out=out[chunk])
    return out


def weighted_max(csr: CSR, weight: Tensor, x: Tensor) -> Tensor:
    """``out[i] = max of weight[e] * x[col[e]]`` over the edges of row ``i``; 0 if it has none."""
    out = x.new_full((csr.num_rows, x.shape[1]), -torch.inf)
    for chunk in edge_chunks(csr, x.shape[1]):
        scatter_max(out, csr.row[chunk], _messages(csr, weight, x, chunk))
    return out.masked_fill_(csr.counts[:, None] == 0, 0)


def weighted_max_backward(
    csr: CSR, weight: Tensor, x: Tensor, out: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of ``weight`` and ``x``. Tied messages share theirs equally."""

    def is_max(chunk: slice) -> Tensor:
        return (_messages(csr, weight, x, chunk) == out[csr.row[chunk]]).to(x.dtype)

    ties = torch.zeros_like(out)
    for chunk in edge_chunks(csr, x.shape[1]):
        ties.index_add_(0, csr.row[chunk], is_max(chunk))
    grad = grad / ties.clamp_(min=1)

    heads = weight.shape[1]
    grad_weight, grad_x = x.new_empty(weight.shape), x.new_zeros(x.shape)
    for chunk in edge_chunks(csr, x.shape[1]):
        grad_messages = by_head(is_max(chunk) * grad[csr.row[chunk]], heads)
        grad_weight[chunk] = (grad_messages * by_head(x[csr.col[chunk]], heads)).sum(2)
        grad_x.index_add_(0, csr.col[chunk], (grad_messages * weight[chunk, :, None]).flatten(1))
    return grad_weight, grad_x


def scatter_add(out: Tensor, index: Tensor, values: Tensor) -> Tensor:
    """Add each ``values[e]`` to ``out[index[e]]``, and return the contiguous ``out``."""
    return out.index_add_(0, index, values)


def scatter_max(out: Tensor, index: Tensor, values: Tensor) -> Tensor:
    """Raise each ``out[index[e]]`` to at least ``values[e]``, and return ``out``."""
    return out.scatter_reduce_(0, index[:, None].long().expand_as(values), values, "amax")


def endpoints(csr: CSR, by_source: bool) -> tuple[Tensor, int]:
    """The source or the destination of each edge, and the number of such nodes."""
    return (csr.col, csr.num_cols) if by_source else (csr.row, csr.num_rows)


def to_edges(csr: CSR, values: Tensor, by_source: bool) -> Tensor:
    """Each edge's copy of the narrow row of its source, or of its destination."""
    return values.index_select(0, endpoints(csr, by_source)[0])


def to_nodes(csr: CSR, values: Tensor, by_source: bool) -> Tensor:
    """The sum of the edges' values at their sources, or at their destinations."""
    index, num_nodes = endpoints(csr, by_source)
    return values.new_zeros(num_nodes, values.shape[1]).index_add_(0, index, values)


def maxima_at_nodes(csr: CSR, scores: Tensor, by_source: bool) -> Tensor:
    """Each node's highest score, which is finite even if it has none above minus infinity."""
    index, num_nodes = endpoints(csr, by_source)
    lowest = scores.new_full((num_nodes, scores.shape[1]), torch.finfo(scores.dtype).min)
    return scatter_max(lowest, index, scores)


def softmax(csr: CSR, scores: Tensor, by_source: bool) -> Tensor:
    """The softmax among the edges that share a source, or a destination."""
    maxima = to_edges(csr, maxima_at_nodes(csr, scores, by_source), by_source)
    out = (scores - maxima).exp_().contiguous()
    # A sum is at least 1, unless every score at the node is minus infinity.
    return out.div_(to_edges(csr, to_nodes(csr, out, by_source).clamp_(min=1), by_source))
