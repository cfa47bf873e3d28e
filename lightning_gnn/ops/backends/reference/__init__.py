"""The back end in plain torch, which runs on any device and which the others are tested against.

Node rows are ``[nodes, heads * size]`` and edge values ``[edges, heads]``, in one floating type.
The callers have checked the shapes. The functions from ``affine`` on are differentiable; the
gradients of those before it are defined once for all back ends, in ``lightning_gnn.ops``.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from lightning_gnn.graph.csr import CSR

# Whether a product should read rows straight from the feature store, rather than from a copy.
READS_FEATURE_STORE = False

# The most elements of an [edges, width] temporary that exist at once.
CHUNK_ELEMENTS = 1 << 22
DEVICE_CHUNK_ELEMENTS = 1 << 26

watchers: list[Callable[[CSR, Tensor], None]] = []


def notify_watcher(csr: CSR, weight: Tensor | None) -> None:
    """Show edge weights to the innermost ``backend.watching``, if there is one."""
    if watchers and weight is not None:
        watchers[-1](csr, weight)


def edge_chunks(csr: CSR, width: int) -> Iterator[slice]:
    """Slices that cover the edges, each small enough to hold ``width`` numbers per edge."""
    elements = CHUNK_ELEMENTS if csr.col.is_cpu else DEVICE_CHUNK_ELEMENTS
    step = max(1, elements // max(1, width))
    return (slice(start, start + step) for start in range(0, csr.num_edges, step))


def _by_head(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(1, (heads, x.shape[1] // heads))


def _messages(csr: CSR, weight: Tensor | None, x: Tensor, chunk: slice) -> Tensor:
    messages = x.index_select(0, csr.col[chunk])
    if weight is not None:
        _by_head(messages, weight.shape[1]).mul_(weight[chunk, :, None])
    return messages


def empty(like: Tensor, *shape: int) -> Tensor:
    """An uninitialised tensor with the type and the device of ``like``."""
    return like.new_empty(shape)


def weighted_sum(csr: CSR, weight: Tensor | None, x: Tensor) -> Tensor:
    """``out[i] = sum of weight[e] * x[col[e]]`` over the edges of row ``i``."""
    notify_watcher(csr, weight)
    out = x.new_zeros(csr.num_rows, x.shape[1])
    for chunk in edge_chunks(csr, x.shape[1]):
        out.index_add_(0, csr.row[chunk], _messages(csr, weight, x, chunk))
    return out


def edge_dot(csr: CSR, dst: Tensor, src: Tensor, heads: int) -> Tensor:
    """``out[e, h] = dst[row[e], h] @ src[col[e], h]``."""
    out = dst.new_empty(csr.num_edges, heads)
    for chunk in edge_chunks(csr, dst.shape[1]):
        products = dst.index_select(0, csr.row[chunk]).mul_(src.index_select(0, csr.col[chunk]))
        out[chunk] = _by_head(products, heads).sum(2)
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
        grad_messages = _by_head(is_max(chunk) * grad[csr.row[chunk]], heads)
        grad_weight[chunk] = (grad_messages * _by_head(x[csr.col[chunk]], heads)).sum(2)
        grad_x.index_add_(0, csr.col[chunk], (grad_messages * weight[chunk, :, None]).flatten(1))
    return grad_weight, grad_x


def gather(values: Tensor, index: Tensor) -> Tensor:
    """``values[index]``, for narrow rows and indices that are known to be in range."""
    return values.index_select(0, index)


def scatter_add(out: Tensor, index: Tensor, values: Tensor) -> Tensor:
    """Add each ``values[e]`` to ``out[index[e]]``, and return the contiguous ``out``."""
    return out.index_add_(0, index, values)


def scatter_max(out: Tensor, index: Tensor, values: Tensor) -> Tensor:
    """Raise each ``out[index[e]]`` to at least ``values[e]``, and return ``out``."""
    return out.scatter_reduce_(0, index[:, None].long().expand_as(values), values, "amax")


def subtract_max(values: Tensor, index: Tensor, maxima: Tensor) -> Tensor:
    """``values - scatter_max(maxima, index, values)[index]``."""
    return values - gather(scatter_max(maxima, index, values), index)


def horner_step(
    csr: CSR, weight: Tensor, state: Tensor, factors: Tensor, inputs: Sequence[Tensor], out: Tensor
) -> None:
    """Write ``A state + factors @ inputs`` to ``out``, for one input or two."""
    out.copy_(weighted_sum(csr, weight[:, None], state))
    for x, factor in zip(inputs, factors.tolist(), strict=True):
        out.add_(x, alpha=factor)


def horner_step_backward(
    transposed: CSR,
    weight: Tensor,
    grad: Tensor,
    state: Tensor,
    factors: Tensor,
    inputs: Sequence[Tensor],
    outputs: tuple[Tensor, ...],
) -> None:
    """One step of the backward pass of Horner's rule.

    ``outputs`` are the place for ``A^T grad``, the gradients of ``weight`` and of the inputs, which
    are added to, and the place for each row's share of the factors' gradients. The gradient of
    ``weight`` is skipped if ``state`` is empty, and that of the factors if its place is.
    """
    out, grad_weight, grad_inputs, grad_factors = outputs
    out.copy_(weighted_sum(transposed, weight[:, None], grad))
    if len(state):
        grad_weight += edge_dot(transposed, state, grad, 1)[:, 0]
    for grad_input, factor in zip(grad_inputs, factors.tolist(), strict=True):
        grad_input.add_(out, alpha=factor)
    for i in range(len(grad_factors)):
        grad_factors[i] = (out * inputs[i]).sum(1)


affine = functional.linear
dropout = functional.dropout


def relu_dropout(x: Tensor, p: float) -> Tensor:
    """ReLU, then dropout with a probability that may be 0."""
    return dropout(x.relu(), p) if p else x.relu()


def _not_fused(*args: Any) -> None:
    """A back end returns None where it has no fused kernel. The operation then runs in steps."""


fused_attention = fused_polynomial = _not_fused
