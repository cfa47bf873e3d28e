"""The kernel of one step of Horner's rule, forward or backward."""

import triton
import triton.language as tl

from lightning_gnn.ops.backends.triton.tiles import (
    cells,
    kernel,
    looked_up,
    next_slots,
    over_edges,
    over_size,
    read,
    sum_of_chunks,
    work,
)


@kernel
def step_rows(
    rowptr, num_rows, chunk, col, weight, x, state, factors, input_0, input_1,
    out, grad_weight, grad_inputs, factor_shares, partials,
    HEADS: tl.constexpr, SIZE: tl.constexpr, E: tl.constexpr, H: tl.constexpr, S: tl.constexpr,
    PARTIAL: tl.constexpr,
):  # fmt: skip
    """``A x``, with all that the step does with a row while it is at hand.

    It is a forward step if ``grad_inputs`` is None.
    """
    TYPE: tl.constexpr = out.dtype.element_ty
    row, start, count, first, last = work(rowptr, num_rows, chunk, PARTIAL)
    offsets, inside = cells(0, HEADS, SIZE, H, S)
    if state is not None:
        row_state = read(state, row, SIZE, offsets, inside, TYPE)
    total = tl.zeros((1, H, S), TYPE)
    for done in range(0, count, E):
        slots, exists = next_slots(start, done, count, first, last, chunk, E)
        neighbors = read(x, looked_up(col, slots, exists), SIZE, offsets, exists & inside, TYPE)
        total += over_edges(neighbors * read(weight, slots, 1, 0, exists, TYPE))
        if state is not None:
            so_far = read(grad_weight, slots, 1, 0, exists, TYPE)
            tl.store(grad_weight + slots, so_far + over_size(neighbors * row_state), mask=exists)

    if PARTIAL:
        if count > 0:
            tl.store(partials + first * SIZE + offsets, total, mask=inside)
    else:
        total += sum_of_chunks(partials, first, last, SIZE, offsets, inside, E)
        if grad_inputs is None:
            total += tl.load(factors) * read(input_0, row, SIZE, offsets, inside, TYPE)
            if input_1 is not None:
                total += tl.load(factors + 1) * read(input_1, row, SIZE, offsets, inside, TYPE)
        else:
            _hand_back(total, factors, input_0, row, row, grad_inputs, factor_shares, SIZE, H, S)
            if input_1 is not None:
                _hand_back(
                    total, factors + 1, input_1, row, row + num_rows, grad_inputs, factor_shares,
                    SIZE, H, S,
                )  # fmt: skip
        tl.store(out + row * SIZE + offsets, total, mask=inside)


@triton.jit
def _hand_back(
    grad, factor, x, row, stacked_row, grad_inputs, factor_shares,
    SIZE: tl.constexpr, H: tl.constexpr, S: tl.constexpr,
):  # fmt: skip
    """Add a row's gradient to that of one input, and store its share in that of the factor."""
    offsets, inside = cells(0, 1, SIZE, H, S)
    so_far = read(grad_inputs, stacked_row, SIZE, offsets, inside, grad.dtype)
    tl.store(
        grad_inputs + stacked_row * SIZE + offsets, so_far + tl.load(factor) * grad, mask=inside
    )
    if factor_shares is not None:
        share = tl.sum(grad * read(x, row, SIZE, offsets, inside, grad.dtype))
        tl.store(factor_shares + stacked_row, share)
