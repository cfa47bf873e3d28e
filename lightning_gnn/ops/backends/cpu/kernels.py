"""The CPU kernels. Those that take ``first, last`` write only to those rows or their slots."""

import numpy as np
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import kernel
from lightning_gnn._cpu.simd import axpy, dot, gather, prefetch, scaled

# How many edges ahead a source's row is prefetched.
AHEAD = 8
# How many edges are summed in registers between prefetches.
TILE = 4
# A matrix up to this size stays in the cache, so prefetching does not pay.
CACHED_ELEMENTS = 1 << 19


@kernel
def weighted_sum(
    first: int, last: int, rowptr: Array, col: Array, weight: Array, x: Array, out: Array
) -> None:
    heads, width = weight.shape[1], x.shape[1]
    size = width // heads
    prefetch_end = len(col) - AHEAD if x.size > CACHED_ELEMENTS else 0
    for row in range(first, last):
        for k in range(width):
            out[row, k] = 0
        if heads == 1:  # a few edges at a time, summed in registers
            begin, stop = rowptr[row], rowptr[row + 1]
            while begin < stop:
                end = min(begin + TILE, stop) if prefetch_end else stop
                for slot in range(begin, min(end, prefetch_end)):
                    prefetch(x, col[slot + AHEAD] * width, width)
                gather(out, row * width, x, col, weight, begin, end, width)
                begin = end
            continue
        for slot in range(rowptr[row], rowptr[row + 1]):
            if slot < prefetch_end:
                prefetch(x, col[slot + AHEAD] * width, width)
            source = col[slot] * width
            for h in range(heads):
                axpy(out, row * width + h * size, x, source + h * size, weight[slot, h], size)


@kernel
def edge_dot(
    first: int, last: int, rowptr: Array, col: Array, dst: Array, src: Array, out: Array
) -> None:
    heads, width = out.shape[1], dst.shape[1]
    size = width // heads
    prefetch_end = len(col) - AHEAD if src.size > CACHED_ELEMENTS else 0
    for row in range(first, last):
        for slot in range(rowptr[row], rowptr[row + 1]):
            if slot < prefetch_end:
                prefetch(src, col[slot + AHEAD] * width, width)
            source = col[slot] * width
            for h in range(heads):
                out[slot, h] = dot(dst, row * width + h * size, src, source + h * size, size)


@kernel
def horner(
    first: int,
    last: int,
    rowptr: Array,
    col: Array,
    weight: Array,
    state: Array,
    factors: Array,
    x: Array,
    forcing: Array,
    out: Array,
) -> None:
    """``out = A state + factors @ (x, forcing)`` in one pass. One factor leaves out ``forcing``."""
    width = state.shape[1]
    prefetch_end = len(col) - AHEAD if state.size > CACHED_ELEMENTS else 0
    for row in range(first, last):
        offset = row * width
        scaled(out, offset, x, offset, factors[0], width)
        if len(factors) > 1:
            axpy(out, offset, forcing, offset, factors[1], width)
        for slot in range(rowptr[row], min(rowptr[row + 1], prefetch_end)):
            prefetch(state, col[slot + AHEAD] * width, width)
        gather(out, offset, state, col, weight, rowptr[row], rowptr[row + 1], width)


@kernel
def horner_backward(
    first: int,
    last: int,
    rowptr: Array,
    col: Array,
    weight: Array,
    grad: Array,
    state: Array,
    factors: Array,
    x: Array,
    forcing: Array,
    out: Array,
    grad_weight: Array,
    grad_inputs: Array,
    grad_factors: Array,
) -> None:
    """On the transpose: ``out = A^T grad``, and all that it adds to the gradients, in one pass.

    An empty ``state`` skips the gradient of the weights, and an empty ``grad_factors`` its own.
    """
    rows, width = grad.shape
    prefetch_end = len(col) - AHEAD if grad.size > CACHED_ELEMENTS else 0
    for row in range(first, last):
        offset = row * width
        for k in range(width):
            out[row, k] = 0
        for slot in range(rowptr[row], min(rowptr[row + 1], prefetch_end)):
            prefetch(grad, col[slot + AHEAD] * width, width)
        gather(out, offset, grad, col, weight, rowptr[row], rowptr[row + 1], width)
        if len(state):
            for slot in range(rowptr[row], rowptr[row + 1]):
                grad_weight[slot] += dot(state, offset, grad, col[slot] * width, width)
        for i in range(len(factors)):
            axpy(grad_inputs, i * rows * width + offset, out, offset, factors[i], width)
        if len(grad_factors):
            grad_factors[0, row] = dot(out, offset, x, offset, width)
        if len(grad_factors) > 1:
            grad_factors[1, row] = dot(out, offset, forcing, offset, width)


@kernel
def weighted_max(
    first: int, last: int, rowptr: Array, col: Array, weight: Array, x: Array, out: Array
) -> None:
    heads = weight.shape[1]
    size = x.shape[1] // heads
    for row in range(first, last):
        out[row] = -np.inf if rowptr[row + 1] > rowptr[row] else 0
        for slot in range(rowptr[row], rowptr[row + 1]):
            for h in range(heads):
                best, source = out[row, h * size :], x[col[slot], h * size :]
                scale = weight[slot, h]
                for k in range(size):
                    value = scale * source[k]
                    best[k] = value if (value > best[k]) | (value != value) else best[k]


@kernel
def weighted_max_backward(
    rowptr: Array,
    col: Array,
    weight: Array,
    x: Array,
    out: Array,
    grad: Array,
    grad_weight: Array,
    grad_x: Array,
) -> None:
    heads = weight.shape[1]
    size = x.shape[1] // heads
    share = np.empty(size, x.dtype)
    for row in range(len(rowptr) - 1):
        for h in range(heads):
            best = out[row, h * size :]
            share[:] = 0
            for slot in range(rowptr[row], rowptr[row + 1]):
                source, scale = x[col[slot], h * size :], weight[slot, h]
                for k in range(size):
                    share[k] += scale * source[k] == best[k]
            for k in range(size):
                share[k] = grad[row, h * size + k] / max(share[k], 1)
            for slot in range(rowptr[row], rowptr[row + 1]):
                source, scale = x[col[slot], h * size :], weight[slot, h]
                target, total = grad_x[col[slot], h * size :], 0.0
                for k in range(size):
                    grad_message = share[k] * (scale * source[k] == best[k])
                    target[k] += grad_message * scale
                    total += grad_message * source[k]
                grad_weight[slot, h] = total


@kernel
def scatter_add(index: Array, values: Array, out: Array) -> None:
    width = values.shape[1]
    for slot in range(np.uint64(len(index))):
        if width == 1:
            out[np.uint64(index[slot]), 0] += values[slot, 0]
        else:
            axpy(out, index[slot] * width, values, np.int64(slot) * width, 1, width)


@kernel
def gather_rows(first: int, last: int, values: Array, index: Array, out: Array) -> None:
    width, flat = values.shape[1], out.reshape(-1)
    for i in range(np.uint64(first), np.uint64(last)):
        if width == 1:
            flat[i] = values[np.uint64(index[i]), 0]
        else:
            scaled(out, np.int64(i) * width, values, index[i] * width, 1, width)


@kernel
def subtract_max(index: Array, values: Array, maxima: Array, out: Array) -> None:
    for slot in range(len(index)):
        for h in range(values.shape[1]):
            maxima[index[slot], h] = max(maxima[index[slot], h], values[slot, h])
    for slot in range(len(index)):
        for h in range(values.shape[1]):
            out[slot, h] = values[slot, h] - maxima[index[slot], h]


@kernel
def _is_kept(i: int, key: int, threshold: int) -> bool:
    """Whether a hash of ``(key, i)`` is below ``threshold``, out of 2**32."""
    u = np.uint32
    z = u(u(i) + u(key))
    z = u(u(z ^ u(z >> u(16))) * u(0x85EBCA6B))
    z = u(u(z ^ u(z >> u(13)) ^ u(key >> 32)) * u(0xC2B2AE35))
    z = u(u(z ^ u(z >> u(16))) * u(0x85EBCA6B))
    return bool(u(z ^ u(z >> u(15))) < u(threshold))


@kernel
def clamp_and_drop(
    first: int,
    last: int,
    x: Array,
    key: int,
    threshold: int,
    scale: float,
    minimum: float,
    out: Array,
) -> None:
    """Dropout on ``max(x, minimum)``."""
    cast = x.dtype.type
    factor, zero, lowest = cast(scale), cast(0), cast(minimum)
    for i in range(np.uint64(first), np.uint64(last)):
        value = lowest if x[i] < lowest else x[i]
        out[i] = value * (factor if scale == 1 or _is_kept(i, key, threshold) else zero)


@kernel
def where_positive(first: int, last: int, x: Array, gate: Array, scale: float, out: Array) -> None:
    """``scale * x`` where ``gate`` is positive and 0 elsewhere: the gradient of ReLU."""
    factor, zero = x.dtype.type(scale), x.dtype.type(0)
    for i in range(np.uint64(first), np.uint64(last)):
        out[i] = x[i] * factor if gate[i] > 0 else zero
