"""The kernels of ``fused_polynomial``. Each call does all powers for one strip of 16 columns."""

import numpy as np
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import kernel
from lightning_gnn._cpu.lanes import COUNT, load, store, total, zeros_like
from lightning_gnn._cpu.simd import prefetch

# How many rows ahead a strip is prefetched.
AHEAD = 12

u = np.uint64  # an unsigned index needs no test for a negative one


@kernel
def _pack(x: Array, first: int, rank: Array, out: Array) -> None:
    """A strip of ``x`` with its rows reordered, and zeros beyond the last column."""
    rows, width = x.shape
    for row in range(rows):
        if first + COUNT <= width:
            prefetch(x, min(row + AHEAD, rows - 1) * width + first, COUNT)
            store(out, rank[u(row)] * COUNT, load(x, row * width + first))
        else:
            for k in range(COUNT):
                out[rank[row], k] = x[row, first + k] if first + k < width else 0


@kernel
def _unpack(x: Array, first: int, rank: Array, out: Array) -> None:
    """The inverse of ``_pack``."""
    rows, width = out.shape
    for row in range(rows):
        if first + COUNT <= width:
            prefetch(out, min(row + AHEAD, rows - 1) * width + first, COUNT)
            store(out, row * width + first, load(x, rank[u(row)] * COUNT))
        else:
            for k in range(width - first):
                out[row, first + k] = x[rank[row], k]


@kernel
def forward(
    strip: int,
    rowptr: Array,
    col: Array,
    weight: Array,
    rank: Array,
    factors: Array,
    inputs: tuple[Array, Array],
    packed: Array,
    states: Array,
    out: Array,
) -> None:
    """Horner's rule on one strip.

    ``packed`` is ``[inputs, rows, 16]``, room for the strips of the inputs. ``states`` is
    ``[powers, rows, 16]``, and gets for each power the sum of the terms from there on, divided by
    that power of ``A``. If it has only two places, they take turns.
    """
    degree = len(factors) - 1
    forced = len(packed) > 1
    for i in range(len(packed)):
        _pack(inputs[i], strip * COUNT, rank, packed[i])
    x, forcing = packed[0], packed[-1]
    for k in range(degree, -1, -1):
        state_above, current = states[(k + 1) % len(states)], states[k % len(states)]
        x_factor, forcing_factor = factors[k, 0], factors[k, -1]
        for row in range(len(rank)):
            row_sum = load(x, row * COUNT) * x_factor
            if forced:
                row_sum = row_sum + load(forcing, row * COUNT) * forcing_factor
            for slot in range(u(rowptr[u(row)]), u(rowptr[u(row + 1)] if k < degree else 0)):
                row_sum = row_sum + load(state_above, col[slot] * COUNT) * weight[slot]
            store(current, row * COUNT, row_sum)
    _unpack(states[0], strip * COUNT, rank, out)


@kernel
def backward(
    strip: int,
    rowptr: Array,
    col: Array,
    weight: Array,
    rank: Array,
    factors: Array,
    grad: Array,
    inputs: tuple[Array, Array],
    grad_inputs: tuple[Array, Array],
    states: Array,
    scratch: Array,
    grad_weight: Array,
    grad_factors: Array,
) -> None:
    """The gradients of one strip, over the transpose. An empty ``grad_weight`` is skipped.

    ``scratch`` is ``[6, rows, 16]``: two places each for ``(A^T)^k grad``, for the gradients of
    the inputs, and for the inputs.
    """
    forced = factors.shape[1] > 1
    needs_weight = len(grad_weight) > 0
    for i in range(1 + forced):
        _pack(inputs[i], strip * COUNT, rank, scratch[4 + i])
    _pack(grad, strip * COUNT, rank, scratch[0])
    grad_x, grad_forcing, x, forcing = scratch[2], scratch[3], scratch[4], scratch[5]
    grad_weight[:] = 0
    for k in range(len(factors)):
        previous, current = scratch[(k + 1) % 2], scratch[k % 2]
        state_above = states[k % len(states)]
        x_factor, forcing_factor = factors[k, 0], factors[k, -1]
        dot_x = dot_forcing = zeros_like(x)
        for row in range(len(rank)):
            offset = row * COUNT
            if k:
                row_sum = zeros_like(x)
                state = load(state_above, offset)
                for slot in range(u(rowptr[u(row)]), u(rowptr[u(row + 1)])):
                    neighbor = load(previous, col[slot] * COUNT)
                    row_sum = row_sum + neighbor * weight[slot]
                    if needs_weight:
                        grad_weight[slot] += total(neighbor * state)
                store(current, offset, row_sum)
            else:
                row_sum = load(current, offset)
            accumulated = load(grad_x, offset) if k else zeros_like(x)
            store(grad_x, offset, row_sum * x_factor + accumulated)
            dot_x = dot_x + row_sum * load(x, offset)
            if forced:
                accumulated = load(grad_forcing, offset) if k else zeros_like(x)
                store(grad_forcing, offset, row_sum * forcing_factor + accumulated)
                dot_forcing = dot_forcing + row_sum * load(forcing, offset)
        grad_factors[k, -1] = total(dot_forcing)
        grad_factors[k, 0] = total(dot_x)
    for i in range(1 + forced):
        _unpack(scratch[2 + i], strip * COUNT, rank, grad_inputs[i])
