"""The kernel of neighbour sampling. It draws the very numbers of ``samplers.kernels``."""

import triton
import triton.language as tl

STRIDE = tl.constexpr(0x9E3779B97F4A7C15)


@triton.jit
def _mix(z):
    """The output function of SplitMix64."""
    z = (z ^ (z >> 30)) * tl.full((1, 1), 0xBF58476D1CE4E5B9, tl.uint64)
    z = (z ^ (z >> 27)) * tl.full((1, 1), 0x94D049BB133111EB, tl.uint64)
    return z ^ (z >> 31)


@triton.jit
def _integer_below(state, draws_before, bound):
    state += tl.full((1, 1), STRIDE, tl.uint64) * (draws_before + 1).to(tl.uint64)
    uniform = (_mix(state) >> 11).to(tl.float64) * tl.full((1, 1), 2.0**-53, tl.float64)
    return (uniform * bound.to(tl.float64)).to(tl.int64)


@triton.jit(do_not_specialize=["num_rows", "key"])
def draw_rows(
    num_rows, key, nodes, starts, degrees, ends, slots, weights,
    FANOUT: tl.constexpr, REPLACE: tl.constexpr, R: tl.constexpr, F: tl.constexpr,
):  # fmt: skip
    """Draw slots of ``R`` rows, and store those of row ``i`` so that they end at ``ends[i]``."""
    rows = tl.program_id(0).to(tl.int64) * R + tl.arange(0, R)[:, None]
    exists = rows < num_rows
    column = tl.arange(0, F).to(tl.int64)[None, :]
    degree = tl.load(degrees + rows, mask=exists, other=0)
    key = (tl.zeros((1, 1), tl.int64) + key).to(tl.uint64)
    node = tl.load(nodes + rows, mask=exists, other=0).to(tl.uint64)
    state = _mix(_mix(key + tl.full((1, 1), STRIDE, tl.uint64)) + node)

    if REPLACE:
        count = tl.where(degree > 0, FANOUT, 0).to(tl.int64)
        picks = _integer_below(state, column, degree)
    else:
        count = tl.minimum(degree, FANOUT)
        # Floyd's draw: a pick that an earlier one has taken gives way to the top of its range.
        tops = degree - FANOUT + column
        picks = _integer_below(state, column, tops + 1)
        for i in range(1, FANOUT):
            pick = tl.sum(tl.where(column == i, picks, 0), 1, keep_dims=True)
            repeats = tl.sum(((column < i) & (picks == pick)).to(tl.int32), 1, keep_dims=True)
            picks = tl.where((column == i) & (repeats > 0), tops, picks)
        if FANOUT > 16:  # a short row is instead passed over once
            chosen = tl.zeros((R, 1), tl.int64)
            for step in range((FANOUT * FANOUT + 15) // 16):
                position = tl.zeros((1, 1), tl.int64) + step
                takes = _integer_below(state, position, degree - position) < FANOUT - chosen
                takes &= (position < degree) & (16 * degree < FANOUT * FANOUT)
                picks = tl.where(takes & (column == chosen), position, picks)
                chosen += takes.to(tl.int64)
        picks = tl.where(degree <= FANOUT, column, picks)

    places = tl.load(ends + rows, mask=exists, other=0) - count + column
    weight = (degree.to(tl.float64) / tl.maximum(count, 1).to(tl.float64)).to(tl.float32)
    tl.store(slots + places, tl.load(starts + rows, mask=exists) + picks, mask=column < count)
    tl.store(weights + places, weight, mask=column < count)
