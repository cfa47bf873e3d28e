"""Any message function with its aggregation, without a message for each edge in memory."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_gnn.errors import InputError, check_choice
from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops import backend
from lightning_gnn.ops.products import check_rows


def edge_apply(
    csr: CSR,
    function: Callable[..., Tensor],
    dst: Tensor,
    src: Tensor,
    *parameters: Tensor,
    edges: Sequence[Tensor] = (),
    reduce: Literal["sum", "max"] | None = None,
) -> Tensor:
    """``function(dst[row], src[col], *edges, *parameters)`` in chunks, again for backward.

    ``function`` must be deterministic, treat each edge alone, and use no tensor that needs a
    gradient other than its arguments.

    Args:
        csr: The structure.
        function: Returns a row for each edge of a chunk.
        dst: ``[rows, width]``. A width of 0 spares the copy if ``function`` does not read it.
        src: ``[columns, width]``.
        parameters: Passed on whole.
        edges: ``[edges, ...]`` tensors, of which ``function`` gets the chunk's rows.
        reduce: Return one row for each row of ``csr``, zeros for an empty one, and not one for
            each edge. Tied maxima share their gradient.
    """
    check_choice("reduce", reduce, ("sum", "max", None))
    check_rows("dst", dst, csr.num_rows)
    check_rows("src", src, csr.num_cols)
    if any(len(values) != csr.num_edges for values in edges):
        raise InputError(f"Each tensor in edges needs {csr.num_edges} rows, one for each edge.")
    dtype = backend.floating(dst, src)
    tensors = [t.to(dtype) if t.is_floating_point() else t for t in (dst, src, *edges, *parameters)]
    with torch.autocast(dst.device.type, enabled=False):  # backward runs outside autocast
        return _Apply.apply(csr, function, reduce, len(edges), *tensors)


class _Apply(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, csr: CSR, function: Any, reduce: Any, count: int, *given: Tensor
    ) -> Tensor:
        ctx.csr, ctx.function, ctx.reduce, ctx.count = csr, function, reduce, count
        parts = list(backend.chunks(csr, given[1].shape[1])) or [slice(0)]
        messages = (function(*_chunk(csr, given, count, part)) for part in parts)
        if reduce is None:
            ctx.save_for_backward(None, *given)
            return torch.cat(list(messages))
        out = None
        for part, rows in zip(parts, messages, strict=True):
            if out is None:
                out = rows.new_full(
                    (csr.num_rows, rows.shape[1]), -torch.inf if reduce == "max" else 0
                )
            if reduce == "sum":
                backend.group_add(out, csr.row[part], rows)
            else:
                out.scatter_reduce_(0, csr.row[part, None].long().expand_as(rows), rows, "amax")
        assert out is not None
        if reduce == "max":
            out.masked_fill_(csr.counts[:, None] == 0, 0)
        ctx.save_for_backward(out if reduce == "max" else None, *given)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        top, *given = ctx.saved_tensors
        csr, count = ctx.csr, ctx.count
        wanted = [i for i, needed in enumerate(ctx.needs_input_grad[4:]) if needed]
        totals = {i: given[i].new_zeros(given[i].shape) for i in wanted}
        parts = list(backend.chunks(csr, given[1].shape[1]))
        if top is not None:
            ties = torch.zeros_like(top)
            for part in parts:
                wins = ctx.function(*_chunk(csr, given, count, part)) == top[csr.row[part]]
                backend.group_add(ties, csr.row[part], wins.to(top.dtype))
            grad = grad / ties.clamp_(min=1)
        for part in parts:
            inputs = [t.detach() for t in _chunk(csr, given, count, part)]
            with torch.enable_grad():
                leaves = [inputs[i].requires_grad_() for i in wanted]
                out = ctx.function(*inputs)
            flow = grad.index_select(0, csr.row[part]) if ctx.reduce else grad[part]
            if top is not None:
                flow *= out == top[csr.row[part]]
            grads = torch.autograd.grad(out, leaves, flow, materialize_grads=True)
            for i, addend in zip(wanted, grads, strict=True):
                if i < 2:
                    backend.group_add(totals[i], (csr.row, csr.col)[i][part], addend)
                else:
                    totals[i][part if i < 2 + count else ...] += addend
        return None, None, None, None, *map(totals.get, range(len(given)))


def _chunk(csr: CSR, given: Sequence[Tensor], count: int, part: slice) -> list[Tensor]:
    dst, src, *rest = given
    ends = dst.index_select(0, csr.row[part]), src.index_select(0, csr.col[part])
    return [*ends, *(values[part] for values in rest[:count]), *rest[count:]]
