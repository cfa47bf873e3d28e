"""The CPU kernels of ``attend``. Optional per-edge arrays are flat, and empty if absent."""

import numpy as np
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import kernel
from lightning_gnn._cpu.simd import axpy, dot, exp, prefetch

# How many edges ahead a row is prefetched.
AHEAD = 8

# ``stats`` is ``[rows, 2, heads]`` in the forward pass. For backward it is ``[rows, 4, heads]``, so
# that all that is read of a destination is in one place.
MAX_SCORE, INVERSE_SUM, DST_SCORE, MEAN_GRAD = range(4)

u = np.uint64  # an unsigned index needs no test for a negative one


@kernel
def _max_degree(first: int, last: int, rowptr: Array) -> int:
    degree = 0
    for row in range(first, last):
        degree = max(degree, rowptr[row + 1] - rowptr[row])
    return degree


@kernel
def attend(
    first: int,
    last: int,
    rowptr: Array,
    col: Array,
    values: Array,
    dst: Array,
    src: Array,
    stats: Array,
    slope: float,
    edges: Array,
    prior: Array,
    mask: Array,
    out: Array,
) -> None:
    """The forward pass. It also fills in each row's ``MAX_SCORE`` and ``INVERSE_SUM``."""
    heads, width = src.shape[1], values.shape[1]
    size = width // heads
    last_edge = len(col) - 1
    leak = values.dtype.type(slope)
    weights = np.empty(_max_degree(first, last, rowptr) * heads, values.dtype)
    maximum, total = np.empty(heads, values.dtype), np.empty(heads, values.dtype)
    for row in range(first, last):
        begin, degree = rowptr[row], rowptr[row + 1] - rowptr[row]
        maximum[:] = np.finfo(maximum.dtype).min
        total[:] = 0
        for i in range(degree):
            prefetch(src, col[u(min(begin + i + 2 * AHEAD, last_edge))] * heads, heads)
            for h in range(heads):
                score = dst[u(row), u(h)] + src[u(col[u(begin + i)]), u(h)]
                if len(edges):
                    score += edges[u((begin + i) * heads + h)]
                score = score if score > 0 else leak * score
                weights[u(i * heads + h)] = score
                maximum[u(h)] = max(maximum[u(h)], score)
        for i in range(degree):
            axpy(weights, i * heads, maximum, 0, -1, heads)
        exp(weights, degree * heads)
        for i in range(degree):
            if len(prior):
                for h in range(heads):
                    weights[u(i * heads + h)] *= prior[u(begin + i)]
            axpy(total, 0, weights, i * heads, 1, heads)
        for i in range(degree * heads if len(mask) else 0):
            weights[u(i)] *= mask[u(begin * heads + i)]
        for h in range(heads):
            total[h] = 1 / total[h] if total[h] else 0
            stats[row, MAX_SCORE, h] = maximum[h]
            stats[row, INVERSE_SUM, h] = total[h]

        out[row] = 0
        for i in range(degree):
            prefetch(values, col[u(min(begin + i + AHEAD, last_edge))] * width, width)
            source = col[u(begin + i)] * width
            for h in range(heads):
                weight = weights[u(i * heads + h)] * total[u(h)]
                axpy(out, row * width + h * size, values, source + h * size, weight, size)


@kernel
def describe_rows(
    first: int,
    last: int,
    rowptr: Array,
    grad: Array,
    out: Array,
    dst: Array,
    forward_stats: Array,
    stats: Array,
) -> None:
    """Fill ``stats``. ``MEAN_GRAD`` is the mean gradient of a row's weights."""
    heads, width = stats.shape[2], grad.shape[1]
    size = width // heads
    for row in range(first, last):
        for h in range(heads):
            offset = row * width + h * size
            stats[row, MAX_SCORE, h] = forward_stats[row, MAX_SCORE, h]
            stats[row, INVERSE_SUM, h] = forward_stats[row, INVERSE_SUM, h]
            stats[row, DST_SCORE, h] = dst[row, h]
            stats[row, MEAN_GRAD, h] = dot(grad, offset, out, offset, size)


@kernel
def attend_backward(
    first: int,
    last: int,
    rowptr: Array,
    col: Array,
    order: Array,
    values: Array,
    src: Array,
    stats: Array,
    grad: Array,
    slope: float,
    edges: Array,
    prior: Array,
    mask: Array,
    grad_values: Array,
    grad_src: Array,
    grad_scores: Array,
) -> None:
    """The backward pass, over the transpose, so that a row is a source.

    ``order`` maps its slots to the original ones. ``grad_scores`` is in the transpose's order.
    """
    heads, width = src.shape[1], values.shape[1]
    size = width // heads
    last_edge = len(col) - 1
    leak, one = values.dtype.type(slope), values.dtype.type(1)
    weights = np.empty(_max_degree(first, last, rowptr) * heads, values.dtype)
    for row in range(first, last):
        begin, degree = rowptr[row], rowptr[row + 1] - rowptr[row]
        for i in range(degree):
            prefetch(stats, col[u(min(begin + i + 2 * AHEAD, last_edge))] * 4 * heads, 4 * heads)
            node = u(col[u(begin + i)])
            for h in range(heads):
                score = stats[node, DST_SCORE, u(h)] + src[u(row), u(h)]
                if len(edges):
                    score += edges[u(order[u(begin + i)] * heads + h)]
                grad_scores[u(begin + i), u(h)] = derivative = one if score > 0 else leak
                weights[u(i * heads + h)] = derivative * score - stats[node, MAX_SCORE, u(h)]
        exp(weights, degree * heads)

        grad_values[row], grad_src[row] = 0, 0
        for i in range(degree):
            prefetch(grad, col[u(min(begin + i + AHEAD, last_edge))] * width, width)
            node = col[u(begin + i)]
            scale = prior[u(order[u(begin + i)])] if len(prior) else one
            for h in range(heads):
                weight = weights[u(i * heads + h)] * stats[u(node), INVERSE_SUM, u(h)] * scale
                factor = mask[u(order[u(begin + i)] * heads + h)] if len(mask) else one
                offset, dst_offset = row * width + h * size, node * width + h * size
                axpy(grad_values, offset, grad, dst_offset, weight * factor, size)
                grad_weight = factor * dot(grad, dst_offset, values, offset, size)
                centered = grad_weight - stats[u(node), MEAN_GRAD, u(h)]
                grad_scores[u(begin + i), u(h)] *= weight * centered
                grad_src[u(row), u(h)] += grad_scores[u(begin + i), u(h)]
