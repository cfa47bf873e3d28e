"""Neural common neighbours."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from lightning_gnn import ops
from lightning_gnn.errors import MAX_WIDTH, check_count, check_range
from lightning_gnn.graph import Graph
from lightning_gnn.tasks.link.neighbors import Neighbors
from lightning_gnn.tasks.link.scorers.base import Pairs, Scorer, rows


class CommonNeighborsScorer(Scorer):
    """Neural common neighbours (NCN): an MLP that also reads the neighbours that a pair shares.

        score(u, v) = MLP(MLP(h_u ⊙ h_v) + MLP(Σ h_w over w in N(u) ∩ N(v)))

    Neighbours are those in the message graph, in either direction and any relation. From Wang et
    al. 2024, "Neural Common Neighbor with Completion for Link Prediction".

    Args:
        hidden: The width of the hidden layers.
        dropout: The dropout rate after each hidden layer.
        completion: Above 0, a neighbour of only one end counts too (NCNC): with this weight, times
            the probability of its link to the other end by their embeddings. A pair then costs as
            much as its ends have neighbours.

    Example:
        >>> from lightning_gnn.tasks.link import CommonNeighborsScorer, LinkTask
        >>> task = LinkTask(CommonNeighborsScorer(hidden=128, dropout=0.3))
    """

    def __init__(self, hidden: int = 64, dropout: float = 0.0, completion: float = 0.0) -> None:
        super().__init__()
        check_count("hidden", hidden, most=MAX_WIDTH)
        check_range("dropout", dropout, 0, 1, "[)")
        check_range("completion", completion, ends="[)")
        self.completion = completion
        self.hidden = hidden
        self.dropout = dropout

    def make_weights(self, width: int, relations: int, symmetric: bool) -> None:
        """Create the three MLPs."""

        def mlp(inputs: int, outputs: int) -> nn.Module:
            first = nn.Linear(inputs, self.hidden), nn.LayerNorm(self.hidden), nn.ReLU()
            return nn.Sequential(*first, nn.Dropout(self.dropout), nn.Linear(self.hidden, outputs))

        self.ends = mlp(width, self.hidden)
        self.common = mlp(width, self.hidden)
        self.out = mlp(self.hidden, 1)

    def context(self, graph: Graph, pairs: Pairs) -> Pairs:
        """Add each pair's common neighbours as its related nodes."""
        source, target = pairs.flat(pairs.source), pairs.flat(pairs.target)
        time = None if pairs.time is None else pairs.flat(pairs.time)
        neighbors = Neighbors.of(graph)
        if not self.completion:
            return replace(pairs, related=neighbors.common(source, target, time, pairs.hide))
        related, counts = neighbors.either(source, target, time, pairs.hide)
        features = torch.from_numpy(counts).unflatten(0, pairs.shape)
        return replace(pairs, related=related, features=features)

    def forward(self, vectors: Tensor, pairs: Pairs) -> Tensor:
        """``[queries, candidates]`` logits."""
        assert pairs.related is not None
        weights = self._weights(vectors, pairs) if self.completion else None
        sums = ops.spmm(pairs.related, vectors, weights).view(*pairs.shape, -1).to(vectors.dtype)
        ends = self.ends(rows(vectors, pairs.source) * rows(vectors, pairs.target))
        return self.out(ends + self.common(sums))[..., 0]

    @torch.no_grad()
    def _weights(self, vectors: Tensor, pairs: Pairs) -> Tensor:
        """``[related]`` 1 for a common neighbour, and else how likely it is to be one."""
        related, counts = pairs.related, pairs.features
        assert related is not None and counts is not None
        pair = related.row.long()
        place = torch.arange(len(pair), device=pair.device) - related.rowptr[pair]
        common, of_source = counts.flatten(0, 1)[pair].t()
        source, target = (
            end.expand(pairs.shape).flatten()[pair] for end in (pairs.source, pairs.target)
        )
        other_end = torch.where(place < common + of_source, target, source)
        products = rows(vectors, related.col.long()) * rows(vectors, other_end)
        none_shared = self.common(vectors.new_zeros(1, vectors.shape[1]))
        chances = self.out(self.ends(products) + none_shared)[:, 0].sigmoid()
        return torch.where(place < common, 1, self.completion * chances)
