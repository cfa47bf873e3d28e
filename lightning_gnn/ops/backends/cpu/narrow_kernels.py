"""The CPU kernels of ``NarrowPolynomial``. Each call does all powers for one strip of columns."""

import numpy as np
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import kernel
from lightning_gnn._cpu.lanes import COUNT, load, store, total, zeros_like
from lightning_gnn._cpu.simd import prefetch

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
    own: Array,
    states: Array,
    out: Array,
) -> None:
    """Horner's rule.

    Args:
        own: ``[inputs, rows, 16]``, for the strips of the inputs.
        states: ``[powers, rows, 16]``: for each the sum of the terms from there on, divided by
            that power of ``A``. If there are only two, they take turns.
    """
    degree, two = len(factors) - 1, len(own) > 1
    for i in range(len(own)):
        _pack(inputs[i], strip * COUNT, rank, own[i])
    x, forcing = own[0], own[-1]
    for k in range(degree, -1, -1):
        y, new = states[(k + 1) % len(states)], states[k % len(states)]
        a, b = factors[k, 0], factors[k, -1]
        for row in range(len(rank)):
            found = load(x, row * COUNT) * a
            if two:
                found = found + load(forcing, row * COUNT) * b
            for slot in range(u(rowptr[u(row)]), u(rowptr[u(row + 1)] if k < degree else 0)):
                found = found + load(y, col[slot] * COUNT) * weight[slot]
            store(new, row * COUNT, found)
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
    """On the transpose. An empty ``grad_weight`` is not wanted.

    Args:
        scratch: ``[6, rows, 16]``: two each for ``(A^T)^k grad``, the inputs' gradients, and them.
    """
    two, wanted = factors.shape[1] > 1, len(grad_weight) > 0
    for i in range(1 + two):
        _pack(inputs[i], strip * COUNT, rank, scratch[4 + i])
    _pack(grad, strip * COUNT, rank, scratch[0])
    grad_x, grad_forcing, x, forcing = scratch[2], scratch[3], scratch[4], scratch[5]
    grad_weight[:] = 0
    for k in range(len(factors)):
        before, new, y = scratch[(k + 1) % 2], scratch[k % 2], states[k % len(states)]
        a, b, with_x, with_forcing = factors[k, 0], factors[k, -1], zeros_like(x), zeros_like(x)
        for row in range(len(rank)):
            here = row * COUNT
            if k:
                found, state = zeros_like(x), load(y, here)
                for slot in range(u(rowptr[u(row)]), u(rowptr[u(row + 1)])):
                    other = load(before, col[slot] * COUNT)
                    found = found + other * weight[slot]
                    if wanted:
                        grad_weight[slot] += total(other * state)
                store(new, here, found)
            else:
                found = load(new, here)
            store(grad_x, here, found * a + (load(grad_x, here) if k else zeros_like(x)))
            with_x = with_x + found * load(x, here)
            if two:
                earlier = load(grad_forcing, here) if k else zeros_like(x)
                store(grad_forcing, here, found * b + earlier)
                with_forcing = with_forcing + found * load(forcing, here)
        grad_factors[k, -1] = total(with_forcing)
        grad_factors[k, 0] = total(with_x)
    for i in range(1 + two):
        _unpack(scratch[2 + i], strip * COUNT, rank, grad_inputs[i])
