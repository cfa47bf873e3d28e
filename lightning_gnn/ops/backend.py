"""The products without gradients: compiled on the CPU, chunks of plain torch elsewhere.

Rows are ``[count, heads * size]`` and edge values ``[edges, heads]``, in one floating type.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from lightning_gnn._cpu import buffers
from lightning_gnn._cpu.jit import array, evenly, over_ranges, over_rows
from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops.backends.cpu import kernels

# The most elements of an [edges, width] temporary that exist at once.
CHUNK_ELEMENTS = 1 << 22
DEVICE_CHUNK_ELEMENTS = 1 << 26

_ARRAY_TYPES = {torch.float32: np.float32, torch.float64: np.float64}
_forced_portable = False
_watchers: list[Callable[[CSR, Tensor], None]] = []


@contextmanager
def portable() -> Iterator[None]:
    """Run the path that other devices take on the CPU too, in every thread, to test it."""
    global _forced_portable
    before, _forced_portable = _forced_portable, True
    try:
        yield
    finally:
        _forced_portable = before


@contextmanager
def watching(watcher: Callable[[CSR, Tensor], None]) -> Iterator[None]:
    """Show ``watcher`` the edge weights of each product and softmax, on the portable path."""
    _watchers.append(watcher)
    try:
        with portable():
            yield
    finally:
        _watchers.pop()


def show(csr: CSR, weight: Tensor | None) -> None:
    if _watchers and weight is not None:
        _watchers[-1](csr, weight)


def compiled(x: Tensor) -> bool:
    """Whether the kernels can take ``x``."""
    return x.is_cpu and x.dtype in _ARRAY_TYPES and not _forced_portable


def empty(like: Tensor, *shape: int) -> Tensor:
    """An output for the kernels, in memory that needs no page faults."""
    if not compiled(like):
        return like.new_empty(shape)
    return torch.from_numpy(buffers.empty(shape, _ARRAY_TYPES[like.dtype]))


def chunks(csr: CSR, width: int) -> Iterator[slice]:
    """Slices that cover the slots, each small enough to hold ``width`` numbers a slot."""
    elements = CHUNK_ELEMENTS if csr.col.is_cpu else DEVICE_CHUNK_ELEMENTS
    step = max(1, elements // max(1, width))
    return (slice(start, start + step) for start in range(0, csr.num_edges, step))


def _by_head(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(1, (heads, x.shape[1] // heads))


def _messages(csr: CSR, weight: Tensor | None, x: Tensor, part: slice) -> Tensor:
    rows = x.index_select(0, csr.col[part])
    if weight is not None:
        _by_head(rows, weight.shape[1]).mul_(weight[part, :, None])
    return rows


def weighted_sum(csr: CSR, weight: Tensor | None, x: Tensor) -> Tensor:
    """``out[i] = sum of weight[e] * x[col[e]]`` over the slots of row ``i``."""
    width = x.shape[1]
    if not compiled(x) or not (width and csr.num_edges):
        show(csr, weight)
        out = x.new_zeros(csr.num_rows, width)
        for part in chunks(csr, width):
            out.index_add_(0, csr.row[part], _messages(csr, weight, x, part))
        return out
    weight = (
        csr.cached(("ones", x.dtype), lambda: x.new_ones(csr.num_edges, 1))
        if weight is None
        else weight
    )
    out = empty(x, csr.num_rows, width)
    over_rows(
        kernels.weighted_sum, array(csr.rowptr), width, *map(array, (csr.col, weight, x, out))
    )
    return out


def edge_dot(csr: CSR, a: Tensor, b: Tensor, heads: int) -> Tensor:
    """``out[e, h] = a[row[e], h] @ b[col[e], h]``."""
    if compiled(a):
        out = empty(a, csr.num_edges, heads)
        over_rows(
            kernels.edge_dot, array(csr.rowptr), a.shape[1], *map(array, (csr.col, a, b, out))
        )
        return out
    out = a.new_empty(csr.num_edges, heads)
    for part in chunks(csr, a.shape[1]):
        products = a.index_select(0, csr.row[part]).mul_(b.index_select(0, csr.col[part]))
        out[part] = _by_head(products, heads).sum(2)
    return out


def weighted_max(csr: CSR, weight: Tensor, x: Tensor) -> Tensor:
    """``out[i] = max of weight[e] * x[col[e]]`` over the slots of row ``i``; 0 if it has none."""
    width = x.shape[1]
    if compiled(x):
        out = empty(x, csr.num_rows, width)
        arrays = map(array, (csr.col, weight, x, out))
        over_rows(kernels.weighted_max, array(csr.rowptr), width, *arrays)
        return out
    out = x.new_full((csr.num_rows, width), -torch.inf)
    for part in chunks(csr, width):
        rows = csr.row[part, None].long().expand(-1, width)
        out.scatter_reduce_(0, rows, _messages(csr, weight, x, part), "amax")
    return out.masked_fill_(csr.counts[:, None] == 0, 0)


def weighted_max_backward(
    csr: CSR, weight: Tensor, x: Tensor, out: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of weight and x. Tied messages share theirs equally."""
    grad_weight, grad_x = x.new_empty(weight.shape), x.new_zeros(x.shape)
    if compiled(x):
        tensors = (csr.rowptr, csr.col, weight, x, out, grad, grad_weight, grad_x)
        kernels.weighted_max_backward(*map(array, tensors))
        return grad_weight, grad_x

    def wins(part: slice) -> Tensor:
        return (_messages(csr, weight, x, part) == out[csr.row[part]]).to(x.dtype)

    ties, heads = torch.zeros_like(out), weight.shape[1]
    for part in chunks(csr, x.shape[1]):
        ties.index_add_(0, csr.row[part], wins(part))
    share = grad / ties.clamp_(min=1)
    for part in chunks(csr, x.shape[1]):
        flow = _by_head(wins(part) * share[csr.row[part]], heads)
        grad_weight[part] = (flow * _by_head(x[csr.col[part]], heads)).sum(2)
        grad_x.index_add_(0, csr.col[part], (flow * weight[part, :, None]).flatten(1))
    return grad_weight, grad_x


def take(values: Tensor, index: Tensor) -> Tensor:
    """``values[index]`` for narrow rows and indices that are known to be in range."""
    if not compiled(values) or not values.numel():
        return values.index_select(0, index)
    out, width = empty(values, len(index), *values.shape[1:]), values[0].numel()
    cuts = evenly(len(index), len(index) * (8 + width))
    over_ranges(
        kernels.take, cuts, array(values).reshape(len(values), -1), array(index), array(out)
    )
    return out


def group_sum(group: Tensor, values: Tensor, size: int) -> Tensor:
    """``out[g] = sum of values[e]`` where ``group[e] == g``."""
    return group_add(values.new_zeros(size, values.shape[1]), group, values)


def group_add(out: Tensor, group: Tensor, values: Tensor) -> Tensor:
    """:func:`group_sum`, added to the contiguous ``out``."""
    if not compiled(values):
        return out.index_add_(0, group, values)
    kernels.group_sum(array(group), array(values), array(out))
    return out


def group_shift(group: Tensor, values: Tensor, size: int) -> Tensor:
    """``values`` less the maximum of their group."""
    top = values.new_full((size, values.shape[1]), torch.finfo(values.dtype).min)
    if not compiled(values):
        top.scatter_reduce_(0, group[:, None].long().expand_as(values), values, "amax")
        return values - top.index_select(0, group)
    out = empty(values, *values.shape)
    kernels.group_shift(*map(array, (group, values, top, out)))
    return out


def floating(*tensors: Tensor | None) -> torch.dtype:
    """The type to compute in. Sums over many edges need more than half precision."""
    wide = any(tensor is not None and tensor.dtype is torch.float64 for tensor in tensors)
    return torch.float64 if wide else torch.float32
