"""The CPU kernels. Those that take ``first, last`` write only to those rows or their slots."""

import numpy as np
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import kernel
from lightning_gnn._cpu.simd import axpy, dot, gather, prefetch, scaled

# How many edges ahead a source's row is fetched, and the size from which that pays.
AHEAD, TILE = 8, 4
CACHED_ELEMENTS = 1 << 19


@kernel
def weighted_sum(
    first: int, last: int, rowptr: Array, col: Array, weight: Array, x: Array, out: Array
) -> None:
    heads, width = weight.shape[1], x.shape[1]
    size = width // heads
    fetch_until = len(col) - AHEAD if x.size > CACHED_ELEMENTS else 0
    for row in range(first, last):
        for k in range(width):
            out[row, k] = 0
        if heads == 1:  # a few edges at a time, summed in registers
            begin, stop = rowptr[row], rowptr[row + 1]
            while begin < stop:
                end = min(begin + TILE, stop) if fetch_until else stop
                for slot in range(begin, min(end, fetch_until)):
                    prefetch(x, col[slot + AHEAD] * width, width)
                gather(out, row * width, x, col, weight, begin, end, width)
                begin = end
            continue
        for slot in range(rowptr[row], rowptr[row + 1]):
            if slot < fetch_until:
                prefetch(x, col[slot + AHEAD] * width, width)
            source = col[slot] * width
            for h in range(heads):
                axpy(out, row * width + h * size, x, source + h * size, weight[slot, h], size)


@kernel
def edge_dot(
    first: int, last: int, rowptr: Array, col: Array, a: Array, b: Array, out: Array
) -> None:
    heads, width = out.shape[1], a.shape[1]
    size = width // heads
    fetch_until = len(col) - AHEAD if b.size > CACHED_ELEMENTS else 0
    for row in range(first, last):
        for slot in range(rowptr[row], rowptr[row + 1]):
            if slot < fetch_until:
                prefetch(b, col[slot + AHEAD] * width, width)
            source = col[slot] * width
            for h in range(heads):
                out[slot, h] = dot(a, row * width + h * size, b, source + h * size, size)


@kernel
def horner(
    first: int,
    last: int,
    rowptr: Array,
    col: Array,
    weight: Array,
    y: Array,
    factors: Array,
    inputs: tuple[Array, Array],
    out: Array,
) -> None:
    """``out = A y + factors @ inputs``, in one pass over memory."""
    width = y.shape[1]
    fetch_until = len(col) - AHEAD if y.size > CACHED_ELEMENTS else 0
    for row in range(first, last):
        here = row * width
        scaled(out, here, inputs[0], here, factors[0], width)
        if len(factors) > 1:
            axpy(out, here, inputs[1], here, factors[1], width)
        for slot in range(rowptr[row], min(rowptr[row + 1], fetch_until)):
            prefetch(y, col[slot + AHEAD] * width, width)
        gather(out, here, y, col, weight, rowptr[row], rowptr[row + 1], width)


@kernel
def horner_backward(
    first: int,
    last: int,
    rowptr: Array,
    col: Array,
    weight: Array,
    grad: Array,
    y: Array,
    factors: Array,
    inputs: tuple[Array, Array],
    out: Array,
    grad_weight: Array,
    grad_inputs: Array,
    dots: Array,
) -> None:
    """On the transpose: ``out = A^T grad``, and all that it adds to the gradients, in one pass.

    An empty ``y`` or ``dots`` stands for a gradient that is not wanted.
    """
    rows, width = grad.shape
    fetch_until = len(col) - AHEAD if grad.size > CACHED_ELEMENTS else 0
    x, forcing = inputs
    for row in range(first, last):
        here = row * width
        for k in range(width):
            out[row, k] = 0
        for slot in range(rowptr[row], min(rowptr[row + 1], fetch_until)):
            prefetch(grad, col[slot + AHEAD] * width, width)
        gather(out, here, grad, col, weight, rowptr[row], rowptr[row + 1], width)
        if len(y):
            for slot in range(rowptr[row], rowptr[row + 1]):
                grad_weight[slot] += dot(y, here, grad, col[slot] * width, width)
        for i in range(len(factors)):
            axpy(grad_inputs, i * rows * width + here, out, here, factors[i], width)
        if len(dots):
            dots[0, row] = dot(out, here, x, here, width)
        if len(dots) > 1:
            dots[1, row] = dot(out, here, forcing, here, width)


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
                    part = share[k] * (scale * source[k] == best[k])
                    target[k] += part * scale
                    total += part * source[k]
                grad_weight[slot, h] = total


@kernel
def group_sum(group: Array, values: Array, out: Array) -> None:
    width = values.shape[1]
    for slot in range(np.uint64(len(group))):
        if width == 1:
            out[np.uint64(group[slot]), 0] += values[slot, 0]
        else:
            axpy(out, group[slot] * width, values, np.int64(slot) * width, 1, width)


@kernel
def take(first: int, last: int, values: Array, index: Array, out: Array) -> None:
    width, flat = values.shape[1], out.reshape(-1)
    for i in range(np.uint64(first), np.uint64(last)):
        if width == 1:
            flat[i] = values[np.uint64(index[i]), 0]
        else:
            scaled(out, np.int64(i) * width, values, index[i] * width, 1, width)


@kernel
def group_shift(group: Array, values: Array, top: Array, out: Array) -> None:
    for slot in range(len(group)):
        for h in range(values.shape[1]):
            top[group[slot], h] = max(top[group[slot], h], values[slot, h])
    for slot in range(len(group)):
        for h in range(values.shape[1]):
            out[slot, h] = values[slot, h] - top[group[slot], h]


@kernel
def _survives(i: int, key: int, limit: int) -> bool:
    """Whether a hash of ``(key, i)`` is below ``limit``, out of 2**32."""
    u = np.uint32
    z = u(u(i) + u(key))
    z = u(u(z ^ u(z >> u(16))) * u(0x85EBCA6B))
    z = u(u(z ^ u(z >> u(13)) ^ u(key >> 32)) * u(0xC2B2AE35))
    z = u(u(z ^ u(z >> u(16))) * u(0x85EBCA6B))
    return bool(u(z ^ u(z >> u(15))) < u(limit))


@kernel
def drop(
    first: int, last: int, x: Array, key: int, limit: int, scale: float, floor: float, out: Array
) -> None:
    """Dropout on ``max(x, floor)``."""
    factor, zero, least = x.dtype.type(scale), x.dtype.type(0), x.dtype.type(floor)
    for i in range(np.uint64(first), np.uint64(last)):
        value = least if x[i] < least else x[i]
        out[i] = value * (factor if scale == 1 or _survives(i, key, limit) else zero)


@kernel
def where_positive(first: int, last: int, x: Array, gate: Array, scale: float, out: Array) -> None:
    factor, zero = x.dtype.type(scale), x.dtype.type(0)
    for i in range(np.uint64(first), np.uint64(last)):
        out[i] = x[i] * factor if gate[i] > 0 else zero
