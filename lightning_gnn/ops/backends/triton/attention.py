"""Edge softmax, and GAT's and GATv2's attention with its weighted sum."""

from typing import Any

from torch import Tensor

from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops.backends.reference import floating
from lightning_gnn.ops.backends.triton import attention_kernels as kernels
from lightning_gnn.ops.backends.triton.launching import (
    over_edges,
    over_rows,
    packed,
    partial_results,
    tiling,
)
from lightning_gnn.ops.backends.triton.sparse import dots, to_nodes


def softmax(csr: CSR, scores: Tensor, by_source: bool) -> Tensor:
    grouped, order = csr.transposed() if by_source else (csr, None)
    scores, heads = scores.contiguous(), scores.shape[1]
    out = scores.new_empty(scores.shape, dtype=floating(scores))
    stats = out.new_empty(grouped.num_rows, 2, heads)
    inputs = None, order, None, None, None, None, scores, None, None
    outputs = None, stats, None, partial_results(grouped, out, 2 * heads)
    over_rows(
        kernels.attend_rows, grouped, *inputs, *outputs, **_constants(heads, heads, None, 1.0)
    )
    nodes = csr.col if by_source else csr.row
    over_edges(kernels.softmax_edges, len(out), nodes, scores, stats, out, **tiling(heads, 1))
    return out


def _constants(heads: int, width: int, vector: Tensor | None, slope: float) -> dict[str, Any]:
    tiles = tiling(heads, width // heads)
    term, tile = (1, 1) if vector is None else (tiles["SIZE"], tiles["S"])
    return {"SLOPE": slope, "TERM": term, "T": tile, **tiles}


def attention(
    csr: CSR,
    values: Tensor,
    dst: Tensor,
    src: Tensor,
    vector: Tensor | None,
    edges: Tensor | None,
    prior: Tensor | None,
    mask: Tensor | None,
    slope: float,
) -> tuple[Tensor, Tensor]:
    heads, width = dst.shape[1] if vector is None else len(vector), values.shape[1]
    inputs = packed(values, dst, src, vector, edges, prior, mask)
    out = values.new_empty(csr.num_rows, width, dtype=floating(*inputs))
    stats = out.new_empty(csr.num_rows, 2, heads)
    outputs = out, stats, partial_results(csr, out, width), partial_results(csr, out, 2 * heads)
    constants = _constants(heads, width, vector, slope)
    over_rows(kernels.attend_rows, csr, csr.col, None, *inputs, *outputs, **constants)
    return out, stats


def attention_backward(
    csr: CSR,
    values: Tensor,
    dst: Tensor,
    src: Tensor,
    vector: Tensor | None,
    edges: Tensor | None,
    prior: Tensor | None,
    mask: Tensor | None,
    out: Tensor,
    stats: Tensor,
    grad: Tensor,
    slope: float,
) -> tuple[Tensor, ...]:
    heads, width, grad = stats.shape[2], values.shape[1], grad.contiguous()
    transposed, order = csr.transposed()
    mean_grad = dots(None, None, grad, out, heads)
    inputs = packed(values, dst, src, vector, edges, prior, mask, stats, grad, mean_grad)
    grad_values, grad_src = out.new_empty(values.shape), out.new_empty(src.shape)
    grad_edges = out.new_empty(csr.num_edges, heads)
    partials = partial_results(csr, out, width), partial_results(csr, out, src.shape[1])
    over_rows(
        kernels.backward_to_sources,
        transposed,
        *(transposed.col, order, *inputs),
        *(grad_values, grad_src, grad_edges, *partials),
        **_constants(heads, width, vector, slope),
    )
    no_edge_terms = out.new_empty(0, heads)
    if vector is None:
        grad_dst = to_nodes(csr, grad_edges, False)
        grad_edges = no_edge_terms if edges is None else grad_edges
        return grad_values, grad_dst, grad_src, out.new_empty(0, 0), grad_edges

    grad_dst, vector_shares = out.new_empty(dst.shape), out.new_empty(dst.shape)
    over_rows(
        kernels.v2_backward_to_rows,
        csr,
        *packed(csr.col, dst, src, vector, grad_edges),
        *(grad_dst, vector_shares, *partials),
        SLOPE=slope,
        **tiling(heads, width // heads, whole_rows=False),
    )
    return grad_values, grad_dst, grad_src, vector_shares.sum(0).view(vector.shape), no_edge_terms
