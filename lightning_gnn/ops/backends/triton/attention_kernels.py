"""The kernels of edge softmax, and of GAT's and GATv2's attention.

The softmax is taken in one pass, as in FlashAttention: the sums are rescaled whenever the highest
score rises. The terms of a score have ``TERM`` numbers a head, in tiles of ``T``: one for GAT, and
as many as the values for GATv2, which has a ``vector``.
"""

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

# The highest score of a row without any. It is finite, so that differences are never NaN.
LOWEST = tl.constexpr(-3.4028234663852886e38)


@triton.jit
def _leaky(x, terms, SLOPE: tl.constexpr):
    """``x`` times the slope that the LeakyReLU has at ``terms``."""
    return tl.where(terms > 0, x, x * tl.full((1, 1, 1), SLOPE, x.dtype))


@triton.jit
def _rescaled(highest, scores, exists):
    """The new highest scores, the factor on the sums so far, and the scores' exponentials."""
    scores = tl.where(exists, scores, float("-inf"))
    raised = tl.maximum(highest, tl.max(scores, 0, keep_dims=True))
    return raised, tl.exp(highest - raised), tl.exp(scores - raised)


@kernel
def attend_rows(
    rowptr, num_rows, chunk, col, order, values, dst, src, vector, edge_terms, prior, mask,
    out, stats, partials, partial_stats,
    SLOPE: tl.constexpr, TERM: tl.constexpr, T: tl.constexpr,
    HEADS: tl.constexpr, SIZE: tl.constexpr, E: tl.constexpr, H: tl.constexpr, S: tl.constexpr,
    PARTIAL: tl.constexpr,
):  # fmt: skip
    """Attention. Without ``values``, only the ``stats`` of the scores ``edge_terms[order]``."""
    TYPE: tl.constexpr = stats.dtype.element_ty
    WIDTH: tl.constexpr = HEADS * SIZE
    row, start, count, first, last = work(rowptr, num_rows, chunk, PARTIAL)
    offsets, inside = cells(0, HEADS, SIZE, H, S)
    term_offsets, is_term = cells(0, HEADS, TERM, H, T)
    heads, is_head = cells(0, HEADS, 1, H, 1)
    if values is not None:
        row_terms = read(dst, row, HEADS * TERM, term_offsets, is_term, TYPE)
    if vector is not None:
        factors = read(vector, 0, WIDTH, offsets, inside, TYPE)
    highest = tl.full((1, H, 1), LOWEST, TYPE)
    denominator = tl.zeros((1, H, 1), TYPE)
    total = tl.zeros((1, H, S), TYPE)

    for done in range(0, count, E):
        slots, exists = next_slots(start, done, count, first, last, chunk, E)
        if values is None:
            edges = looked_up(order, slots, exists)
            scores = read(edge_terms, edges, HEADS, heads, exists & is_head, TYPE)
        else:
            cols = looked_up(col, slots, exists)
            terms = row_terms + read(src, cols, HEADS * TERM, term_offsets, exists & is_term, TYPE)
            if edge_terms is not None:
                terms += read(edge_terms, slots, HEADS, heads, exists & is_head, TYPE)
            scores = _leaky(terms, terms, SLOPE)
            if vector is not None:
                scores = over_size(scores * factors)
        highest, shrink, weights = _rescaled(highest, scores, exists)
        if prior is not None:
            weights *= read(prior, slots, 1, 0, exists, TYPE)
        denominator = denominator * shrink + over_edges(weights)
        if mask is not None:
            weights *= read(mask, slots, HEADS, heads, exists & is_head, TYPE)
        if values is not None:
            messages = read(values, cols, WIDTH, offsets, exists & inside, TYPE)
            total = total * shrink + over_edges(weights * messages)

    for done in range(first, last, E):
        chunks, exists = span(done, last, E)
        maxima = read(partial_stats, chunks, 2 * HEADS, heads, exists & is_head, TYPE)
        sums = read(partial_stats, chunks, 2 * HEADS, HEADS + heads, exists & is_head, TYPE)
        highest, shrink, weights = _rescaled(highest, maxima, exists)
        denominator = denominator * shrink + over_edges(weights * sums)
        if values is not None:
            messages = read(partials, chunks, WIDTH, offsets, exists & inside, TYPE)
            total = total * shrink + over_edges(weights * messages)

    if PARTIAL:
        if count > 0:
            tl.store(partial_stats + first * 2 * HEADS + heads, highest, mask=is_head)
            tl.store(partial_stats + (first * 2 + 1) * HEADS + heads, denominator, mask=is_head)
            if values is not None:
                tl.store(partials + first * WIDTH + offsets, total, mask=inside)
    else:
        inverse = 1 / tl.where(denominator == 0, float("inf"), denominator)
        place = stats + row * 2 * HEADS + heads
        tl.store(place, highest, mask=is_head)
        tl.store(place + HEADS, inverse, mask=is_head)
        if values is not None:
            tl.store(out + row * WIDTH + offsets, total * inverse, mask=inside)


@triton.jit
def _softmax(scores, stats, nodes, heads, exists, HEADS: tl.constexpr):
    highest = read(stats, nodes, 2 * HEADS, heads, exists, scores.dtype)
    inverse = read(stats, nodes, 2 * HEADS, HEADS + heads, exists, scores.dtype)
    return tl.exp(tl.where(exists, scores - highest, 0)) * inverse


@kernel
def softmax_edges(
    num_edges, node, scores, stats, out,
    HEADS: tl.constexpr, SIZE: tl.constexpr, E: tl.constexpr, H: tl.constexpr, S: tl.constexpr,
):  # fmt: skip
    """Each edge's weight, from the ``stats`` of its ``node``."""
    slots, exists = span(tl.program_id(0).to(tl.int64) * E, num_edges, E)
    heads, is_head = cells(0, HEADS, SIZE, H, S)
    tile = read(scores, slots, HEADS, heads, exists & is_head, out.dtype.element_ty)
    weights = _softmax(tile, stats, looked_up(node, slots, exists), heads, exists & is_head, HEADS)
    tl.store(out + slots * HEADS + heads, weights, mask=exists & is_head)


@kernel
def backward_to_sources(
    rowptr, num_rows, chunk, col, order, values, dst, src, vector, edge_terms, prior, mask,
    stats, grad, mean_grad, grad_values, grad_src, grad_edges, partials, partial_terms,
    SLOPE: tl.constexpr, TERM: tl.constexpr, T: tl.constexpr,
    HEADS: tl.constexpr, SIZE: tl.constexpr, E: tl.constexpr, H: tl.constexpr, S: tl.constexpr,
    PARTIAL: tl.constexpr,
):  # fmt: skip
    """Over the transposed CSR: the gradients of a source's values and terms, and of the edges.

    That of an edge is the gradient of its term for GAT, and of its score for GATv2.
    """
    TYPE: tl.constexpr = stats.dtype.element_ty
    WIDTH: tl.constexpr = HEADS * SIZE
    TERMS: tl.constexpr = HEADS * TERM
    source, start, count, first, last = work(rowptr, num_rows, chunk, PARTIAL)
    offsets, inside = cells(0, HEADS, SIZE, H, S)
    term_offsets, is_term = cells(0, HEADS, TERM, H, T)
    heads, is_head = cells(0, HEADS, 1, H, 1)
    source_values = read(values, source, WIDTH, offsets, inside, TYPE)
    source_terms = read(src, source, TERMS, term_offsets, is_term, TYPE)
    if vector is not None:
        factors = read(vector, 0, WIDTH, offsets, inside, TYPE)
    values_total = tl.zeros((1, H, S), TYPE)
    terms_total = tl.zeros((1, H, T), TYPE)

    for done in range(0, count, E):
        slots, exists = next_slots(start, done, count, first, last, chunk, E)
        rows = looked_up(col, slots, exists)
        edges = looked_up(order, slots, exists)
        terms = read(dst, rows, TERMS, term_offsets, exists & is_term, TYPE) + source_terms
        if edge_terms is not None:
            terms += read(edge_terms, edges, HEADS, heads, exists & is_head, TYPE)
        scores = _leaky(terms, terms, SLOPE)
        if vector is not None:
            scores = over_size(scores * factors)
        weights = _softmax(scores, stats, rows, heads, exists & is_head, HEADS)
        if prior is not None:
            weights *= read(prior, edges, 1, 0, exists, TYPE)
        kept = weights
        if mask is not None:
            kept *= read(mask, edges, HEADS, heads, exists & is_head, TYPE)
        incoming = read(grad, rows, WIDTH, offsets, exists & inside, TYPE)
        values_total += over_edges(kept * incoming)
        mean = read(mean_grad, rows, HEADS, heads, exists & is_head, TYPE)
        at_edges = kept * over_size(incoming * source_values) - weights * mean
        if vector is None:
            at_edges = _leaky(at_edges, terms, SLOPE)
            terms_total += over_edges(at_edges)
        else:
            terms_total += over_edges(_leaky(at_edges * factors, terms, SLOPE))
        tl.store(grad_edges + edges * HEADS + heads, at_edges, mask=exists & is_head)

    store_sum(
        values_total, grad_values, partials, source, count, first, last,
        WIDTH, offsets, inside, E, PARTIAL,
    )  # fmt: skip
    store_sum(
        terms_total, grad_src, partial_terms, source, count, first, last,
        TERMS, term_offsets, is_term, E, PARTIAL,
    )  # fmt: skip


@kernel
def v2_backward_to_rows(
    rowptr, num_rows, chunk, col, dst, src, vector, grad_scores,
    grad_dst, vector_shares, partials, partial_shares, SLOPE: tl.constexpr,
    HEADS: tl.constexpr, SIZE: tl.constexpr, E: tl.constexpr, H: tl.constexpr, S: tl.constexpr,
    PARTIAL: tl.constexpr,
):  # fmt: skip
    """The gradient of a destination's terms in GATv2, and its share in that of the vector."""
    TYPE: tl.constexpr = grad_dst.dtype.element_ty
    WIDTH: tl.constexpr = HEADS * SIZE
    row, start, count, first, last = work(rowptr, num_rows, chunk, PARTIAL)
    offsets, inside = cells(tl.program_id(1) * S, HEADS, SIZE, H, S)
    heads, is_head = cells(0, HEADS, 1, H, 1)
    row_terms = read(dst, row, WIDTH, offsets, inside, TYPE)
    total = tl.zeros((1, H, S), TYPE)
    share = tl.zeros((1, H, S), TYPE)
    for done in range(0, count, E):
        slots, exists = next_slots(start, done, count, first, last, chunk, E)
        cols = looked_up(col, slots, exists)
        terms = row_terms + read(src, cols, WIDTH, offsets, exists & inside, TYPE)
        sloped = _leaky(
            read(grad_scores, slots, HEADS, heads, exists & is_head, TYPE), terms, SLOPE
        )
        total += over_edges(sloped)
        share += over_edges(sloped * terms)
    total *= read(vector, 0, WIDTH, offsets, inside, TYPE)
    store_sum(
        total, grad_dst, partials, row, count, first, last, WIDTH, offsets, inside, E, PARTIAL
    )
    store_sum(
        share, vector_shares, partial_shares, row, count, first, last,
        WIDTH, offsets, inside, E, PARTIAL,
    )  # fmt: skip
