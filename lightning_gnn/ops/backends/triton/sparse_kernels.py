"""The kernels of SpMM and SDDMM."""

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
    span,
    store_sum,
    work,
)


@kernel
def sum_rows(
    rowptr, num_rows, chunk, col, order, weight, x, maxima, sources, out, partials,
    HEADS: tl.constexpr, SIZE: tl.constexpr, E: tl.constexpr, H: tl.constexpr, S: tl.constexpr,
    PARTIAL: tl.constexpr,
):  # fmt: skip
    """``out[i] = sum of weight[order[e]] * x[col[e]]``.

    Two variants give the gradient of a maximum. With ``maxima``, it counts the messages that equal
    their row's maximum. With ``sources`` too, the CSR is the transposed one, and only the edges
    that gave a maximum are summed.
    """
    TYPE: tl.constexpr = out.dtype.element_ty
    WIDTH: tl.constexpr = HEADS * SIZE
    row, start, count, first, last = work(rowptr, num_rows, chunk, PARTIAL)
    offsets, inside = cells(tl.program_id(1) * S, HEADS, SIZE, H, S)
    heads, is_head = cells(0, HEADS, 1, H, 1)
    total = tl.zeros((1, H, S), TYPE)
    for done in range(0, count, E):
        slots, exists = next_slots(start, done, count, first, last, chunk, E)
        cols = looked_up(col, slots, exists)
        messages = read(x, cols, WIDTH, offsets, exists & inside, TYPE)
        if weight is not None:
            edges = looked_up(order, slots, exists)
            weights = read(weight, edges, HEADS, heads, exists & is_head, TYPE)
            messages *= weights
        if sources is not None:
            sent = read(sources, row, WIDTH, offsets, inside, TYPE) * weights
            highest = read(maxima, cols, WIDTH, offsets, exists & inside, TYPE)
            messages = tl.where(sent == highest, messages, 0)
        elif maxima is not None:
            highest = read(maxima, row, WIDTH, offsets, inside, TYPE)
            messages = (exists & (messages == highest)).to(TYPE)
        total += over_edges(messages)
    store_sum(total, out, partials, row, count, first, last, WIDTH, offsets, inside, E, PARTIAL)


@kernel
def max_rows(
    rowptr, num_rows, chunk, col, weight, x, out, partials,
    HEADS: tl.constexpr, SIZE: tl.constexpr, E: tl.constexpr, H: tl.constexpr, S: tl.constexpr,
    PARTIAL: tl.constexpr,
):  # fmt: skip
    """``out[i] = max of weight[e] * x[col[e]]``."""
    TYPE: tl.constexpr = out.dtype.element_ty
    WIDTH: tl.constexpr = HEADS * SIZE
    row, start, count, first, last = work(rowptr, num_rows, chunk, PARTIAL)
    offsets, inside = cells(tl.program_id(1) * S, HEADS, SIZE, H, S)
    heads, is_head = cells(0, HEADS, 1, H, 1)
    highest = tl.full((E, H, S), float("-inf"), TYPE)
    for done in range(0, count, E):
        slots, exists = next_slots(start, done, count, first, last, chunk, E)
        messages = read(x, looked_up(col, slots, exists), WIDTH, offsets, exists & inside, TYPE)
        messages *= read(weight, slots, HEADS, heads, exists & is_head, TYPE)
        highest = tl.where(exists & _exceeds(messages, highest), messages, highest)
    for done in range(first, last, E):
        chunks, exists = span(done, last, E)
        messages = read(partials, chunks, WIDTH, offsets, exists & inside, TYPE)
        highest = tl.where(exists & _exceeds(messages, highest), messages, highest)
    # tl.max passes over NaN, whereas torch hands it on.
    result = tl.max(highest, 0, keep_dims=True) + over_edges(
        tl.where(highest != highest, highest, 0)
    )
    if PARTIAL:
        if count > 0:
            tl.store(partials + first * WIDTH + offsets, result, mask=inside)
    else:
        result = tl.where((count > 0) | (last > first), result, 0)
        tl.store(out + row * WIDTH + offsets, result, mask=inside)


@triton.jit
def _exceeds(messages, highest):
    return (messages > highest) | (messages != messages)


@kernel
def dot_edges(
    num_edges, row, col, dst, src, weight, maxima, out,
    HEADS: tl.constexpr, SIZE: tl.constexpr, E: tl.constexpr, H: tl.constexpr, S: tl.constexpr,
):  # fmt: skip
    """``out[e] = dst[row[e]] @ src[col[e]]``; with ``maxima``, only where the edge gave one."""
    TYPE: tl.constexpr = out.dtype.element_ty
    WIDTH: tl.constexpr = HEADS * SIZE
    slots, exists = span(tl.program_id(0).to(tl.int64) * E, num_edges, E)
    rows = looked_up(row, slots, exists)
    cols = looked_up(col, slots, exists)
    heads, is_head = cells(0, HEADS, 1, H, 1)
    total = tl.zeros((E, H, S), TYPE)
    for skipped in range(0, SIZE, S):
        offsets, inside = cells(skipped, HEADS, SIZE, H, S)
        sources = read(src, cols, WIDTH, offsets, exists & inside, TYPE)
        products = sources * read(dst, rows, WIDTH, offsets, exists & inside, TYPE)
        if maxima is not None:
            sent = sources * read(weight, slots, HEADS, heads, exists & is_head, TYPE)
            highest = read(maxima, rows, WIDTH, offsets, exists & inside, TYPE)
            products = tl.where(sent == highest, products, 0)
        total += products
    tl.store(out + slots * HEADS + heads, over_size(total), mask=exists & is_head)
