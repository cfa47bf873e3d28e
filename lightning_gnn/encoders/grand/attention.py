"""GRAND's attention: the entries of A."""

import torch
from torch import Tensor, nn

from lightning_gnn import ops
from lightning_gnn.encoders.grand.wiring import Wiring
from lightning_gnn.graph import CSR
from lightning_gnn.ops.layers import affine

SCORES = ("dot", "dot_paper", "cosine", "pearson", "gaussian")


class Attention(nn.Module):
    """Scores each edge from a query at its destination and a key at its source."""

    def __init__(
        self, in_dim: int, width: int, heads: int, score: str, squareplus: bool, by_rows: bool
    ) -> None:
        super().__init__()
        self.heads, self.size, self.score = heads, width // heads, score
        self.squareplus, self.by_rows = squareplus, by_rows
        self.query, self.key = nn.Linear(in_dim, width), nn.Linear(in_dim, width)
        with torch.no_grad():  # training starts from nearly even attention: plain diffusion
            self.query.weight *= 0.1
            self.key.weight *= 0.1
        if score == "gaussian":
            self.amplitude = nn.Parameter(torch.ones(()))
            self.length = nn.Parameter(torch.ones(()))

    def forward(self, wiring: Wiring, x: Tensor) -> Tensor:
        """``[edges, heads]``. Each head sums to 1 over every row, or every column."""
        scores, prior = self.scores(wiring.csr, x), wiring.prior
        over: ops.edgewise.End = "dst" if self.by_rows else "src"
        if not self.squareplus:
            if prior is not None:
                scores = scores + prior.to(scores.dtype).log()[:, None]
            return ops.edge_softmax(wiring.csr, scores, over)
        below = _graph_maximum(wiring, scores) - scores
        # Equal to (z + sqrt(z^2 + 4)) / 2 at z = -below, which cancels to 0 for a large -z.
        kernel = 2 / (below + (below.square() + 4).sqrt())
        if prior is not None:
            kernel = kernel * prior.to(scores.dtype)[:, None]
        return ops.edge_normalize(wiring.csr, kernel, over)

    def scores(self, csr: CSR, x: Tensor) -> Tensor:
        """``[edges, heads]`` before normalisation."""
        maps = [(each.weight.to(x.dtype), each.bias.to(x.dtype)) for each in (self.query, self.key)]
        if 2 * self.query.out_features > x.shape[1]:
            query, key = (affine(x, *each) for each in maps)
        else:  # one product for both, so that the wide state and its gradient are passed over once
            query, key = affine(x, *map(torch.cat, zip(*maps, strict=True))).chunk(2, 1)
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
    top = scores.new_full((int(graph.max()) + 1,), -torch.inf)
    return top.scatter_reduce(0, graph, scores.amax(1), "amax")[graph, None]
