"""GRAND's attention: the entries of A."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from lightning_gnn import ops
from lightning_gnn.encoders.grand.wiring import Wiring
from lightning_gnn.graph import CSR, Batch
from lightning_gnn.graph.tracing import tracing
from lightning_gnn.ops.edgewise import End, softmax_with_prior
from lightning_gnn.ops.layers import affine

SCORES = ("dot", "dot_paper", "cosine", "pearson", "gaussian")


class EdgeAttention(NamedTuple):
    """GRAND's attention on each edge, as ``GRAND.attention_weights`` returns it.

    The user's edges come first, in the order of their ids, and then the edges that GRAND added.

    Attributes:
        edge_index: ``[2, edges]`` in the user's node indices.
        e_id: ``[edges]`` the user's edge ids; -1 for an added self-loop or PageRank edge.
        weight: ``[edges]`` the mean over heads: the entries of ``A`` that the diffusion uses.
        heads: ``[edges, heads]`` each head's weights.
    """

    edge_index: Tensor
    e_id: Tensor
    weight: Tensor
    heads: Tensor


def in_user_order(batch: Batch, wiring: Wiring, heads: Tensor) -> EdgeAttention:
    """Put ``[edges, heads]`` weights of the wiring's edges under the user's ids."""
    e_id = torch.cat([batch.e_id, batch.e_id.new_full((1,), -1)])[wiring.origin]
    order = torch.where(e_id < 0, torch.iinfo(e_id.dtype).max, e_id).argsort(stable=True)
    edge_index = batch.n_id[torch.stack([wiring.csr.col, wiring.csr.row])]
    return EdgeAttention(edge_index[:, order], e_id[order], heads.mean(1)[order], heads[order])


class UniformAttention(nn.Module):
    """What ``Attention`` gives if all scores are equal: the normalised edge weights."""

    def __init__(self, by_rows: bool) -> None:
        super().__init__()
        self.by_rows = by_rows

    def forward(self, wiring: Wiring, x: Tensor) -> Tensor:
        """``[edges, 1]``."""
        return uniform_weights(wiring, self.by_rows, x)[:, None]


def uniform_weights(wiring: Wiring, by_rows: bool, like: Tensor) -> Tensor:
    """``[edges]`` the entries of ``A`` without attention."""

    def normalized() -> Tensor:
        prior = like.new_ones(wiring.csr.num_edges) if wiring.prior is None else wiring.prior
        return ops.edge_normalize(wiring.csr, prior.to(like)[:, None], "dst" if by_rows else "src")

    if wiring.prior is not None and wiring.prior.requires_grad:
        return normalized()[:, 0]
    return wiring.cached(("uniform", by_rows, like.dtype), normalized)[:, 0]


class Attention(nn.Module):
    """Scores each edge from a query at its destination and a key at its source."""

    def __init__(
        self, in_dim: int, width: int, heads: int, score: str, squareplus: bool, by_rows: bool
    ) -> None:
        super().__init__()
        self.heads = heads
        self.size = width // heads
        self.score = score
        self.squareplus = squareplus
        self.by_rows = by_rows
        self.query = nn.Linear(in_dim, width)
        self.key = nn.Linear(in_dim, width)
        with torch.no_grad():  # training starts from nearly even attention: plain diffusion
            self.query.weight *= 0.1
            self.key.weight *= 0.1
        if score == "gaussian":
            self.amplitude = nn.Parameter(torch.ones(()))
            self.length = nn.Parameter(torch.ones(()))

    def forward(self, wiring: Wiring, x: Tensor) -> Tensor:
        """``[edges, heads]``. Each head sums to 1 over every row, or every column."""
        scores = self.scores(wiring.csr, x)
        prior = None if wiring.prior is None else wiring.prior.to(scores.dtype)
        over: End = "dst" if self.by_rows else "src"
        if not self.squareplus:
            return softmax_with_prior(wiring.csr, scores, prior, over)
        if prior is not None and tracing():  # it then has edges of the prior 0
            scores = scores.where(prior[:, None] > 0, scores.detach().min())
        gap = _graph_maximum(wiring, scores) - scores
        # Equal to (z + sqrt(z^2 + 4)) / 2 at z = -gap, which cancels to 0 for a large -z.
        kernel = 2 / (gap + (gap.square() + 4).sqrt())
        if prior is not None:
            kernel = kernel * prior[:, None]
        return ops.edge_normalize(wiring.csr, kernel, over)

    def scores(self, csr: CSR, x: Tensor) -> Tensor:
        """``[edges, heads]`` before normalisation."""
        weights = self.query.weight.to(x.dtype), self.key.weight.to(x.dtype)
        biases = self.query.bias.to(x.dtype), self.key.bias.to(x.dtype)
        if 2 * self.query.out_features > x.shape[1]:
            query, key = (affine(x, w, b) for w, b in zip(weights, biases, strict=True))
        else:  # one product for both, so that the wide state and its gradient are read only once
            query, key = affine(x, torch.cat(weights), torch.cat(biases)).chunk(2, 1)
        if self.score in ("cosine", "pearson"):
            return ops.sddmm(csr, self._unit(query), self._unit(key), self.heads)
        dots = ops.sddmm(csr, query, key, self.heads)
        if self.score == "gaussian":
            squares = (self._by_head(t).square().sum(2) for t in (query, key))
            distance = (ops.edge_sum(csr, *squares) - 2 * dots).clamp(min=0)
            return self.amplitude.square() * (distance * (-0.5 / self.length.square())).exp()
        return dots / (self.size if self.score == "dot_paper" else self.size**0.5)

    def _by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (self.heads, self.size))

    def _unit(self, x: Tensor) -> Tensor:
        x = self._by_head(x)
        if self.score == "pearson":
            x = x - x.mean(2, keepdim=True)
        return (x * (x.square().sum(2, keepdim=True) + 1e-20).rsqrt()).flatten(1)


def _graph_maximum(wiring: Wiring, scores: Tensor) -> Tensor:
    """Squareplus is not shift-invariant, so one maximum for a batch would couple its graphs."""
    graph = wiring.edge_graph
    if graph is None or not len(graph):
        return scores.max() if len(scores) else scores
    maxima = scores.new_full((int(graph.max()) + 1,), -torch.inf)
    return maxima.scatter_reduce(0, graph, scores.amax(1), "amax")[graph, None]
