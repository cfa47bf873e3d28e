"""GAT's attention in one pass over the edges. GATv2's scores are left to the reference."""

import numpy as np
import torch
from torch import Tensor

from lightning_gnn._cpu.jit import array, over_rows
from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops.backends import reference
from lightning_gnn.ops.backends.cpu import attention_kernels as kernels
from lightning_gnn.ops.backends.cpu.sparse import empty, scatter_add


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
    if vector is not None:
        return reference.attention(csr, values, dst, src, vector, edges, prior, mask, slope)
    width, heads = values.shape[1], dst.shape[1]
    out, stats = empty(values, csr.num_rows, width), empty(values, csr.num_rows, 2, heads)
    inputs = *map(array, (csr.col, values, dst, src, stats)), slope
    per_edge = _flat_or_empty(values, edges, prior, mask)
    over_rows(kernels.attend, array(csr.rowptr), 2 * width, *inputs, *per_edge, array(out))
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
    if vector is not None:
        tensors = values, dst, src, vector, edges, prior, mask, out, stats, grad
        return reference.attention_backward(csr, *tensors, slope)
    width, heads = values.shape[1], src.shape[1]
    grad, of_rows = grad.contiguous(), empty(values, csr.num_rows, 4, heads)
    sources = map(array, (grad, out, dst, stats, of_rows))
    over_rows(kernels.describe_rows, array(csr.rowptr), width // 8, *sources)

    transposed, order = csr.transposed()
    grad_values = empty(values, *values.shape)
    grad_src = empty(values, *src.shape)
    grad_scores = empty(values, csr.num_edges, heads)  # in the order of the transpose
    inputs = *map(array, (transposed.col, order, values, src, of_rows, grad)), slope
    per_edge = _flat_or_empty(values, edges, prior, mask)
    outputs = map(array, (grad_values, grad_src, grad_scores))
    rowptr = array(transposed.rowptr)
    over_rows(kernels.attend_backward, rowptr, 2 * width, *inputs, *per_edge, *outputs)

    grad_dst = scatter_add(values.new_zeros(csr.num_rows, heads), transposed.col, grad_scores)
    grad_edges = values.new_empty(0, heads)
    if edges is not None:
        grad_edges = torch.empty_like(grad_scores).index_copy_(0, order, grad_scores)
    return grad_values, grad_dst, grad_src, values.new_empty(0, 0), grad_edges


def _flat_or_empty(like: Tensor, *tensors: Tensor | None) -> list[np.ndarray]:
    """The kernels take optional per-edge values as flat arrays, which are empty if absent."""
    return [array(like[:0] if tensor is None else tensor).reshape(-1) for tensor in tensors]
