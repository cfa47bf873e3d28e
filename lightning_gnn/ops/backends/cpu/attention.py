"""``ops.attend`` in one pass over the edges, with the weights recomputed for backward."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_gnn._cpu.jit import array, over_rows
from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops.backends.cpu import attention_kernels as kernels
from lightning_gnn.ops.backends.cpu.layers import dropout
from lightning_gnn.ops.backends.cpu.sparse import empty, scatter_add


def fused_attention(
    csr: CSR, slope: float, p: float, prior: Tensor | None, *tensors: Tensor | None
) -> Tensor | None:
    """``tensors`` are values, dst, src, edges and bias. None if ``prior`` needs a gradient."""
    if prior is not None and prior.requires_grad:
        return None
    return _Attention.apply(csr, slope, p, prior, *tensors)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        csr: CSR,
        slope: float,
        p: float,
        prior: Tensor | None,
        values: Tensor,
        dst: Tensor,
        src: Tensor,
        edges: Tensor | None,
        bias: Tensor | None,
    ) -> Tensor:
        width, heads = values.shape[1], dst.shape[1]
        mask = dropout(values.new_ones(csr.num_edges, heads), p) if p else None
        out = empty(values, csr.num_rows, width)
        stats = empty(values, csr.num_rows, 4, heads)
        stats[:, kernels.DST_SCORE] = dst
        inputs = *map(array, (csr.col, values, src, stats)), slope
        per_edge = _flat_or_empty(values, edges, prior, mask)
        over_rows(kernels.attend, array(csr.rowptr), 2 * width, *inputs, *per_edge, array(out))
        ctx.csr, ctx.slope, ctx.stats = csr, slope, stats
        ctx.save_for_backward(values, src, edges, prior, mask, out)
        return out if bias is None else torch.add(out, bias, out=empty(out, *out.shape))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        values, src, edges, prior, mask, out = ctx.saved_tensors
        csr, stats = ctx.csr, ctx.stats
        width, heads = values.shape[1], src.shape[1]
        grad = grad.contiguous()
        over_rows(
            kernels.mean_gradients, array(csr.rowptr), width // 8, *map(array, (grad, out, stats))
        )

        transposed, order = csr.transposed()
        grad_values = empty(values, *values.shape)
        grad_src = empty(values, *src.shape)
        grad_scores = empty(values, csr.num_edges, heads)  # in the order of the transpose
        inputs = *map(array, (transposed.col, order, values, src, stats, grad)), ctx.slope
        per_edge = _flat_or_empty(values, edges, prior, mask)
        outputs = map(array, (grad_values, grad_src, grad_scores))
        rowptr = array(transposed.rowptr)
        over_rows(kernels.attend_backward, rowptr, 2 * width, *inputs, *per_edge, *outputs)

        grad_dst = scatter_add(values.new_zeros(csr.num_rows, heads), transposed.col, grad_scores)
        grad_edges = None
        if edges is not None:
            grad_edges = torch.empty_like(grad_scores).index_copy_(0, order, grad_scores)
        grad_bias = grad.sum(0) if ctx.needs_input_grad[-1] else None
        return None, None, None, None, grad_values, grad_dst, grad_src, grad_edges, grad_bias


def _flat_or_empty(like: Tensor, *tensors: Tensor | None) -> list[np.ndarray]:
    """The kernels take optional per-edge values as flat arrays, which are empty if absent."""
    return [array(like[:0] if tensor is None else tensor).reshape(-1) for tensor in tensors]
