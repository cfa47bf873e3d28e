"""Any message function with its aggregation, without a message for each edge in memory."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_gnn.errors import InputError, check_choice
from lightning_gnn.graph.csr import CSR
from lightning_gnn.graph.tracing import tracing
from lightning_gnn.ops import backend
from lightning_gnn.ops.backends.reference import edge_chunks
from lightning_gnn.ops.edgewise import to_nodes
from lightning_gnn.ops.products import check_rows, spmm


def edge_apply(
    csr: CSR,
    function: Callable[..., Tensor],
    dst: Tensor,
    src: Tensor,
    *parameters: Tensor,
    edges: Sequence[Tensor] = (),
    reduce: Literal["sum", "max"] | None = None,
) -> Tensor:
    """Compute any message function on the edges, and optionally aggregate the messages.

        message[e] = function(dst[row[e]], src[col[e]], *(x[e] for x in edges), *parameters)

    Messages are computed in chunks of edges, and again for backward. So ``function`` must be
    deterministic, treat each edge alone, and use no tensor that needs a gradient other than its
    arguments. Under ``torch.compile``, ``torch.export`` and ``torch.func`` all edges are one chunk.

    Args:
        csr: The edges.
        function: Returns one row for each edge of a chunk.
        dst: ``[rows, width]``. A width of 0 spares the copy if ``function`` does not read it.
        src: ``[columns, width]``.
        *parameters: Tensors that ``function`` gets whole.
        edges: ``[edges, ...]`` tensors, of which ``function`` gets the chunk's rows.
        reduce: How to aggregate at the destinations. A node without incoming edges gets zeros,
            and tied maxima share their gradient.

    Returns:
        ``[rows, message width]``, or ``[edges, message width]`` without ``reduce``.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph, ops
        >>> csr = Graph([[0, 1], [2, 2]], num_nodes=3).csr
        >>> x = torch.tensor([[1.0], [3.0], [9.0]])
        >>> ops.edge_apply(csr, lambda x_i, x_j: x_i - x_j, x, x, reduce="max").flatten()
        tensor([0., 0., 8.])
    """
    check_choice("reduce", reduce, ("sum", "max", None))
    check_rows("dst", dst, csr.num_rows)
    check_rows("src", src, csr.num_cols)
    if any(len(values) != csr.num_edges for values in edges):
        raise InputError(f"Each tensor in edges needs {csr.num_edges} rows, one for each edge.")
    dtype = backend.floating(dst, src)
    tensors = [t.to(dtype) if t.is_floating_point() else t for t in (dst, src, *edges, *parameters)]
    with torch.autocast(dst.device.type, enabled=False):  # backward runs outside autocast
        if tracing():
            return _all_at_once(csr, function, reduce, *tensors)
        return _EdgeApply.apply(csr, function, reduce, len(edges), *tensors)


def _all_at_once(
    csr: CSR, function: Any, reduce: str | None, dst: Tensor, src: Tensor, *others: Tensor
) -> Tensor:
    messages = function(dst.index_select(0, csr.row), src.index_select(0, csr.col), *others)
    if reduce is None:
        return messages
    if reduce == "sum":
        return to_nodes(csr, messages, False)
    slots = torch.arange(csr.num_edges, device=csr.device)
    return spmm(CSR._trusted(csr.rowptr, slots, csr.num_edges), messages, reduce="max")


class _EdgeApply(torch.autograd.Function):
    """``inputs`` are dst, src, ``num_edge_inputs`` tensors on the edges, then the parameters."""

    @staticmethod
    def forward(
        ctx: Any, csr: CSR, function: Any, reduce: Any, num_edge_inputs: int, *inputs: Tensor
    ) -> Tensor:
        ctx.csr, ctx.function, ctx.reduce = csr, function, reduce
        ctx.num_edge_inputs, ctx.message_shape = num_edge_inputs, None
        ctx.chunks = list(edge_chunks(csr, inputs[1].shape[1]))
        chunks = ctx.chunks or [slice(0)]  # without edges, one call still gives the width
        if reduce is None:
            ctx.save_for_backward(None, *inputs)
            return torch.cat([_messages(ctx, _arguments(ctx, inputs, chunk)) for chunk in chunks])
        out: Any = None
        for chunk in chunks:
            messages = _messages(ctx, _arguments(ctx, inputs, chunk))
            if out is None:
                identity = -torch.inf if reduce == "max" else 0
                out = messages.new_full((csr.num_rows, messages.shape[1]), identity)
            kernels = backend.for_dense(messages)
            scatter = kernels.scatter_max if reduce == "max" else kernels.scatter_add
            scatter(out, csr.row[chunk], messages)
        if reduce == "max":
            out.masked_fill_(csr.counts[:, None] == 0, 0)
        ctx.save_for_backward(out if reduce == "max" else None, *inputs)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        maxima, *inputs = ctx.saved_tensors
        csr = ctx.csr
        if maxima is not None:
            ties = torch.zeros_like(maxima)
            for chunk in ctx.chunks:
                is_max = _messages(ctx, _arguments(ctx, inputs, chunk)) == maxima[csr.row[chunk]]
                backend.for_dense(ties).scatter_add(ties, csr.row[chunk], is_max.to(ties.dtype))
            grad = grad / ties.clamp_(min=1)

        needed = [i for i, needs_grad in enumerate(ctx.needs_input_grad[4:]) if needs_grad]
        grads = {i: inputs[i].new_zeros(inputs[i].shape) for i in needed}
        for chunk in ctx.chunks:
            arguments = [tensor.detach() for tensor in _arguments(ctx, inputs, chunk)]
            with torch.enable_grad():
                leaves = [arguments[i].requires_grad_() for i in needed]
                messages = _messages(ctx, arguments)
            grad_messages = grad.index_select(0, csr.row[chunk]) if ctx.reduce else grad[chunk]
            if maxima is not None:
                grad_messages *= messages == maxima[csr.row[chunk]]
            shares = torch.autograd.grad(messages, leaves, grad_messages, materialize_grads=True)
            for i, share in zip(needed, shares, strict=True):
                if i < 2:
                    nodes = csr.col if i else csr.row
                    backend.for_dense(share).scatter_add(grads[i], nodes[chunk], share)
                elif i < 2 + ctx.num_edge_inputs:
                    grads[i][chunk] += share
                else:
                    grads[i] += share
        return None, None, None, None, *map(grads.get, range(len(inputs)))


def _messages(ctx: Any, arguments: Sequence[Tensor]) -> Tensor:
    """The function's result for a chunk, in the shape that the kernels rely on."""
    messages = ctx.function(*arguments)
    if ctx.message_shape is None:
        ctx.message_shape = messages.shape[1:]
    count = len(arguments[0])
    if messages.shape != (count, *ctx.message_shape) or (ctx.reduce and messages.dim() != 2):
        raise InputError(
            f"The message function gave the shape {list(messages.shape)} for {count} edges. "
            f"Return [{count}, width], with the same width for every chunk."
        )
    return messages


def _arguments(ctx: Any, inputs: Sequence[Tensor], chunk: slice) -> list[Tensor]:
    """What the message function gets for one chunk of edges."""
    dst, src, *rest = inputs
    return [
        dst.index_select(0, ctx.csr.row[chunk]),
        src.index_select(0, ctx.csr.col[chunk]),
        *(values[chunk] for values in rest[: ctx.num_edge_inputs]),
        *rest[ctx.num_edge_inputs :],
    ]
