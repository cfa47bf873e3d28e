"""The CPU kernels of ``attend``. Per-edge arrays are flat, and empty if they are not given."""

import numpy as np
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import kernel
from lightning_gnn._cpu.simd import axpy, dot, exp, prefetch

# How many edges ahead a row is fetched.
AHEAD = 8

u = np.uint64  # an unsigned index needs no test for a negative one


@kernel
def _longest(first: int, last: int, rowptr: Array) -> int:
    longest = 0
    for row in range(first, last):
        longest = max(longest, rowptr[row + 1] - rowptr[row])
    return longest


@kernel
def attend(
    first: int,
    last: int,
    rowptr: Array,
    col: Array,
    values: Array,
    src: Array,
    facts: Array,
    edges: Array,
    prior: Array,
    kept: Array,
    slope: float,
    out: Array,
) -> None:
    """Also writes each row's highest score and the inverse of its sum to ``facts[:, 1:3]``."""
    heads, width, end_of_all = src.shape[1], values.shape[1], len(col) - 1
    size, leak = width // heads, values.dtype.type(slope)
    weights = np.empty(_longest(first, last, rowptr) * heads, values.dtype)
    top, total = np.empty(heads, values.dtype), np.empty(heads, values.dtype)
    for row in range(first, last):
        begin, count = rowptr[row], rowptr[row + 1] - rowptr[row]
        top[:], total[:] = np.finfo(top.dtype).min, 0
        for i in range(count):
            prefetch(src, col[u(min(begin + i + 2 * AHEAD, end_of_all))] * heads, heads)
            for h in range(heads):
                score = facts[u(row), 0, u(h)] + src[u(col[u(begin + i)]), u(h)]
                if len(edges):
                    score += edges[u((begin + i) * heads + h)]
                score = score if score > 0 else leak * score
                weights[u(i * heads + h)], top[u(h)] = score, max(top[u(h)], score)
        for i in range(count):
            axpy(weights, i * heads, top, 0, -1, heads)
        exp(weights, count * heads)
        for i in range(count):
            if len(prior):
                for h in range(heads):
                    weights[u(i * heads + h)] *= prior[u(begin + i)]
            axpy(total, 0, weights, i * heads, 1, heads)
        for i in range(count * heads if len(kept) else 0):
            weights[u(i)] *= kept[u(begin * heads + i)]
        for h in range(heads):
            total[h] = 1 / total[h] if total[h] else 0
            facts[row, 1, h], facts[row, 2, h] = top[h], total[h]

        out[row] = 0
        for i in range(count):
            prefetch(values, col[u(min(begin + i + AHEAD, end_of_all))] * width, width)
            source = col[u(begin + i)] * width
            for h in range(heads):
                weight = weights[u(i * heads + h)] * total[u(h)]
                axpy(out, row * width + h * size, values, source + h * size, weight, size)


@kernel
def mean_gradients(
    first: int, last: int, rowptr: Array, grad: Array, out: Array, facts: Array
) -> None:
    """To ``facts[:, 3]``: the mean of a row's weights' gradients, which a softmax subtracts."""
    heads, width = facts.shape[2], grad.shape[1]
    size = width // heads
    for row in range(first, last):
        for h in range(heads):
            here = row * width + h * size
            facts[row, 3, h] = dot(grad, here, out, here, size)


@kernel
def attend_backward(
    first: int,
    last: int,
    rowptr: Array,
    col: Array,
    order: Array,
    values: Array,
    src: Array,
    facts: Array,
    grad: Array,
    edges: Array,
    prior: Array,
    kept: Array,
    slope: float,
    grad_values: Array,
    grad_src: Array,
    grad_scores: Array,
) -> None:
    """On the transpose, whose slots ``order`` leads back from and ``grad_scores`` follows."""
    heads, width, end_of_all = src.shape[1], values.shape[1], len(col) - 1
    size, leak, one = width // heads, values.dtype.type(slope), values.dtype.type(1)
    weights = np.empty(_longest(first, last, rowptr) * heads, values.dtype)
    for row in range(first, last):
        begin, count = rowptr[row], rowptr[row + 1] - rowptr[row]
        for i in range(count):
            prefetch(facts, col[u(min(begin + i + 2 * AHEAD, end_of_all))] * 4 * heads, 4 * heads)
            node = u(col[u(begin + i)])
            for h in range(heads):
                score = facts[node, 0, u(h)] + src[u(row), u(h)]
                if len(edges):
                    score += edges[u(order[u(begin + i)] * heads + h)]
                grad_scores[u(begin + i), u(h)] = steepness = one if score > 0 else leak
                weights[u(i * heads + h)] = steepness * score - facts[node, 1, u(h)]
        exp(weights, count * heads)

        grad_values[row], grad_src[row] = 0, 0
        for i in range(count):
            prefetch(grad, col[u(min(begin + i + AHEAD, end_of_all))] * width, width)
            node = col[u(begin + i)]
            scale = prior[u(order[u(begin + i)])] if len(prior) else one
            for h in range(heads):
                weight = weights[u(i * heads + h)] * facts[u(node), 2, u(h)] * scale
                factor = kept[u(order[u(begin + i)] * heads + h)] if len(kept) else one
                here, there = row * width + h * size, node * width + h * size
                axpy(grad_values, here, grad, there, weight * factor, size)
                change = factor * dot(grad, there, values, here, size) - facts[u(node), 3, u(h)]
                grad_scores[u(begin + i), u(h)] *= weight * change
                grad_src[u(row), u(h)] += grad_scores[u(begin + i), u(h)]
