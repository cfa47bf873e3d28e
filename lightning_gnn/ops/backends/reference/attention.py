"""GAT's and GATv2's attention with its weighted sum, from which no weight is kept."""

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops.backends.reference.sparse import (
    by_head,
    edge_chunks,
    edge_dot,
    maxima_at_nodes,
    to_edges,
    to_nodes,
    transposed_sum,
    weighted_sum,
)


def _terms(csr: CSR, dst: Tensor, src: Tensor, chunk: slice = slice(None)) -> Tensor:
    return dst.index_select(0, csr.row[chunk]).add_(src.index_select(0, csr.col[chunk]))


def _scores(
    csr: CSR, dst: Tensor, src: Tensor, vector: Tensor | None, edges: Tensor | None, slope: float
) -> Tensor:
    if vector is None:
        terms = _terms(csr, dst, src)
        return terms if edges is None else terms.add_(edges)
    scores = dst.new_empty(csr.num_edges, len(vector))
    for chunk in edge_chunks(csr, dst.shape[1]):
        activated = by_head(leaky_relu(_terms(csr, dst, src, chunk), slope), len(vector))
        scores[chunk] = (activated * vector).sum(2)
    return scores


def _unnormalized(csr: CSR, scores: Tensor, maxima: Tensor, prior: Tensor | None) -> Tensor:
    weights = (scores - to_edges(csr, maxima, False)).exp_()
    return weights if prior is None else weights.mul_(prior[:, None])


def attention(
    csr: CSR,
    values: Tensor,
    dst: Tensor,
    src: Tensor,
    vector: Tensor | None,
    edges: Tensor | None,
    prior: Tensor | None,
    mask: Tensor | None,
    slope: float,
) -> tuple[Tensor, Tensor]:
    """``ops.attend`` without its bias, or with a ``vector`` ``attend_v2``.

    ``mask`` holds the factors of dropout on the weights.

    Returns:
        The result, and ``[rows, 2, heads]`` each row's highest score and the inverse of its sum of
        ``prior * exp(score - highest)``, or 0 if that sum is 0.
    """
    scores = _scores(csr, dst, src, vector, edges, slope)
    scores = leaky_relu(scores, slope) if vector is None else scores
    maxima = maxima_at_nodes(csr, scores, False)
    weights = _unnormalized(csr, scores, maxima, prior)
    inverse_sums = to_nodes(csr, weights, False).reciprocal_().nan_to_num_(torch.nan, posinf=0)
    out = weighted_sum(csr, weights if mask is None else weights.mul_(mask), values)
    by_head(out, scores.shape[1]).mul_(inverse_sums[:, :, None])
    return out, torch.stack([maxima, inverse_sums], 1)


def attention_backward(
    csr: CSR,
    values: Tensor,
    dst: Tensor,
    src: Tensor,
    vector: Tensor | None,
    edges: Tensor | None,
    prior: Tensor | None,
    mask: Tensor | None,
    out: Tensor,
    stats: Tensor,
    grad: Tensor,
    slope: float,
) -> tuple[Tensor, ...]:
    """The gradients of the five first tensors. That of one which is None is empty."""
    heads = stats.shape[2]
    terms = _scores(csr, dst, src, vector, edges, slope)
    scores = leaky_relu(terms, slope) if vector is None else terms
    weights = _unnormalized(csr, scores, stats[:, 0], prior).mul_(to_edges(csr, stats[:, 1], False))
    grad_values = transposed_sum(csr, weights if mask is None else weights * mask, grad)
    grad_weights = edge_dot(csr, grad, values, heads)
    if mask is not None:
        grad_weights *= mask
    mean_gradients = by_head(grad * out, heads).sum(2)
    grad_scores = grad_weights.sub_(to_edges(csr, mean_gradients, False)).mul_(weights)
    no_edge_terms = grad.new_empty(0, heads)
    if vector is None:
        grad_terms = _through_leaky_relu(grad_scores, terms, slope)
        grad_dst, grad_src = to_nodes(csr, grad_terms, False), to_nodes(csr, grad_terms, True)
        grad_edges = no_edge_terms if edges is None else grad_terms
        return grad_values, grad_dst, grad_src, grad.new_empty(0, 0), grad_edges

    grad_dst, grad_src, grad_vector = (grad.new_zeros(t.shape) for t in (dst, src, vector))
    for chunk in edge_chunks(csr, dst.shape[1]):
        terms, grad_chunk = (
            by_head(_terms(csr, dst, src, chunk), heads),
            grad_scores[chunk, :, None],
        )
        grad_vector += (grad_chunk * leaky_relu(terms, slope)).sum(0)
        grad_terms = _through_leaky_relu(grad_chunk * vector, terms, slope).flatten(1)
        grad_dst.index_add_(0, csr.row[chunk], grad_terms)
        grad_src.index_add_(0, csr.col[chunk], grad_terms)
    return grad_values, grad_dst, grad_src, grad_vector, no_edge_terms


def _through_leaky_relu(grad: Tensor, terms: Tensor, slope: float) -> Tensor:
    return torch.ops.aten.leaky_relu_backward(grad, terms, slope, False)
