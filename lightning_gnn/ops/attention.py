"""Additive attention and its weighted sum, in one pass over the edges."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import leaky_relu

from lightning_gnn._cpu.jit import array, over_rows
from lightning_gnn.errors import InputError
from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops import backend
from lightning_gnn.ops.backends.cpu import attention_kernels as kernels
from lightning_gnn.ops.edgewise import edge_softmax, edge_sum
from lightning_gnn.ops.products import check_rows, spmm
from lightning_gnn.ops.rows import dropout


def attend(
    csr: CSR,
    values: Tensor,
    dst: Tensor,
    src: Tensor,
    slope: float = 0.2,
    *,
    edges: Tensor | None = None,
    prior: Tensor | None = None,
    bias: Tensor | None = None,
    p: float = 0.0,
) -> Tensor:
    """The mean of ``values[j]`` under the softmax of ``LeakyReLU(dst[i] + src[j] + edges[e])``.

    On the CPU the weights are not stored, but computed again for backward.

    Args:
        csr: The structure.
        values: ``[columns, width]``, of which each head weights an equal part.
        dst: ``[rows, heads]``.
        src: ``[columns, heads]``.
        slope: Of the LeakyReLU.
        edges: ``[edges, heads]``.
        prior: ``[edges]`` positive factors on the weights before they are normalised.
        bias: ``[width]``, added to the result.
        p: The dropout on the weights.
    """
    check_rows("dst", dst, csr.num_rows)
    check_rows("values", values, csr.num_cols, heads := dst.shape[1])
    count, dtype = csr.num_edges, backend.floating(values)
    shapes = {"src": (csr.num_cols, heads), "edges": (count, heads), "prior": (count,)}
    shapes["bias"] = (values.shape[1],)
    given = [None if t is None else t.to(dtype) for t in (values, dst, src, edges, prior, bias)]
    for (name, shape), tensor in zip(shapes.items(), given[2:], strict=True):
        if tensor is not None and tensor.shape != shape:
            raise InputError(f"{name} has shape {list(tensor.shape)}. Give {list(shape)}.")
    fused = backend.compiled(values.to(dtype)) and not (prior is not None and prior.requires_grad)
    if not fused:
        return _in_steps(csr, slope, p, *given)
    kept = dropout(torch.ones(count, heads, dtype=dtype), p) if p else None
    return _Attend.apply(csr, slope, kept, *given)


def _in_steps(csr: CSR, slope: float, p: float, *given: Any) -> Tensor:
    """The reference, which every other device runs."""
    values, dst, src, edges, prior, bias = given
    scores = edge_sum(csr, dst, src)
    scores = leaky_relu(scores if edges is None else scores + edges, slope)
    weights = edge_softmax(csr, scores if prior is None else scores + prior.log()[:, None])
    out = spmm(csr, values, dropout(weights, p))
    return out if bias is None else out.add_(bias)


def _arrays(like: Tensor, *tensors: Tensor | None) -> list[Any]:
    """Flat, with an empty array for None."""
    return [array(like[:0] if each is None else each).reshape(-1) for each in tensors]


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, csr: CSR, slope: float, kept: Tensor | None, *given: Any) -> Tensor:
        values, dst, src, edges, prior, bias = given
        width, heads = values.shape[1], dst.shape[1]
        out = backend.empty(values, csr.num_rows, width)
        # What backward reads of a destination: its score, and room for three more numbers a head.
        facts = backend.empty(values, csr.num_rows, 4, heads)
        facts[:, 0] = dst
        per_edge = _arrays(values, edges, prior, kept)
        ends = array(csr.col), array(values), array(src), array(facts)
        over_rows(kernels.attend, array(csr.rowptr), 2 * width, *ends, *per_edge, slope, array(out))
        ctx.csr, ctx.slope, ctx.facts = csr, slope, facts
        ctx.save_for_backward(values, src, edges, prior, kept, out)
        return out if bias is None else torch.add(out, bias, out=backend.empty(out, *out.shape))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        values, src, edges, prior, kept, out = ctx.saved_tensors
        csr, facts, grad, width = ctx.csr, array(ctx.facts), grad.contiguous(), values.shape[1]
        (transposed, order), heads = csr.transposed(), src.shape[1]
        given = array(grad), array(out), facts
        over_rows(kernels.mean_gradients, array(csr.rowptr), width // 8, *given)
        grads = [backend.empty(values, *shape) for shape in (values.shape, src.shape)]
        scores = backend.empty(values, csr.num_edges, heads)
        given = array(transposed.col), array(order), array(values), array(src), facts, array(grad)  # type: ignore[assignment]
        rest = *_arrays(values, edges, prior, kept), ctx.slope, *map(array, (*grads, scores))
        over_rows(kernels.attend_backward, array(transposed.rowptr), 2 * width, *given, *rest)
        grad_dst = backend.group_sum(transposed.col, scores, csr.num_rows)
        grad_edges = (
            None if edges is None else torch.empty_like(scores).index_copy_(0, order, scores)
        )
        grad_bias = grad.sum(0) if ctx.needs_input_grad[8] else None
        return None, None, None, grads[0], grad_dst, grads[1], grad_edges, None, grad_bias
