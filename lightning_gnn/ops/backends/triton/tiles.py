"""What all kernels share: a program's edges, and tiles of node rows.

Every tensor in a kernel has the three axes ``[edges, heads, size]``, of which some have length 1.
``E``, ``H`` and ``S`` are a tile's lengths, which are powers of two.

One program sums one row of the CSR. A hub would keep it busy long after all others have finished.
So the slots are cut into chunks of equal length, and a first launch (``PARTIAL``) sums each chunk
that lies wholly inside one row. In the second, a row's program skips those chunks, and adds their
partial results in their order. This needs no list of hubs, and so no read by the host.
"""

import triton
import triton.language as tl

# Sizes that change with each mini-batch must not lead to another compilation.
kernel = triton.jit(do_not_specialize=["num_rows", "num_edges", "chunk"])


@triton.jit
def work(rowptr, num_rows, chunk, PARTIAL: tl.constexpr):
    """This program's row, first slot and number of slots, and the range of chunks that it skips."""
    unit = tl.program_id(0).to(tl.int64)
    if PARTIAL:
        start = unit * chunk
        row = unit * 0
        beyond = row + num_rows
        while beyond - row > 1:
            middle = (row + beyond) // 2
            starts_later = tl.load(rowptr + middle) > start
            beyond = tl.where(starts_later, middle, beyond)
            row = tl.where(starts_later, row, middle)
        count = (tl.load(rowptr + row + 1) >= start + chunk).to(tl.int64) * chunk
        first = unit
        last = unit
    else:
        row = unit
        start = tl.load(rowptr + row)
        end = tl.load(rowptr + row + 1)
        first = (start + chunk - 1) // chunk
        last = tl.maximum(end // chunk, first)
        count = end - start - (last - first) * chunk
    return row, start, count, first, last


@triton.jit
def span(start, end, E: tl.constexpr):
    """The ``E`` numbers from ``start`` on, and which of them lie below ``end``."""
    numbers = start + tl.arange(0, E).to(tl.int64)[:, None, None]
    return numbers, numbers < end


@triton.jit
def next_slots(start, done, count, first, last, chunk, E: tl.constexpr):
    """The slots after ``done`` of those that ``work`` gave, and which of them exist."""
    slots, exists = span(start + done, start + count, E)
    return slots + tl.where(slots >= first * chunk, (last - first) * chunk, 0), exists


@triton.jit
def looked_up(index, positions, exists):
    """``index[positions]``, or the positions themselves if there is no index."""
    found = positions
    if index is not None:
        found = tl.load(index + positions, mask=exists, other=0).to(tl.int64)
    return found


@triton.jit
def cells(skipped, HEADS: tl.constexpr, SIZE: tl.constexpr, H: tl.constexpr, S: tl.constexpr):
    """A tile's offsets within a row, after the ``skipped`` ones of each head, and which exist."""
    heads = tl.arange(0, H)[None, :, None]
    within = skipped + tl.arange(0, S)[None, None, :]
    return heads * SIZE + within, (heads < HEADS) & (within < SIZE)


@triton.jit
def read(matrix, rows, WIDTH: tl.constexpr, offsets, mask, TYPE: tl.constexpr):
    """A tile of some rows of a matrix, with 0 outside the mask."""
    return tl.load(matrix + rows * WIDTH + offsets, mask=mask, other=0).to(TYPE)


@triton.jit
def over_edges(tile):
    return tl.sum(tile, 0, keep_dims=True)


@triton.jit
def over_size(tile):
    return tl.sum(tile, 2, keep_dims=True)


@triton.jit
def store_sum(
    total, out, partials, row, count, first, last, WIDTH: tl.constexpr, offsets, inside,
    E: tl.constexpr, PARTIAL: tl.constexpr,
):  # fmt: skip
    """Store a chunk's sum among the partial results, or a row's with those of its chunks."""
    if PARTIAL:
        if count > 0:
            tl.store(partials + first * WIDTH + offsets, total, mask=inside)
    else:
        total += sum_of_chunks(partials, first, last, WIDTH, offsets, inside, E)
        tl.store(out + row * WIDTH + offsets, total, mask=inside)


@triton.jit
def sum_of_chunks(partials, first, last, WIDTH: tl.constexpr, offsets, inside, E: tl.constexpr):
    total = tl.zeros(offsets.shape, partials.dtype.element_ty)
    for done in range(first, last, E):
        chunks, exists = span(done, last, E)
        total += over_edges(read(partials, chunks, WIDTH, offsets, exists & inside, total.dtype))
    return total
