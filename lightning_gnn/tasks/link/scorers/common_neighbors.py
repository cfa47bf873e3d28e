"""Neural common neighbours."""

from dataclasses import replace

from torch import Tensor, nn

from lightning_gnn import ops
from lightning_gnn.errors import check_count, check_range
from lightning_gnn.graph import Graph
from lightning_gnn.tasks.link.neighbors import Neighbors
from lightning_gnn.tasks.link.scorers.base import Pairs, Scorer, rows


class CommonNeighborsScorer(Scorer):
    """An MLP over ``h_u * h_v`` and the summed vectors of the common neighbours (Wang et al. 2024).

    Neighbours are those in the message graph, in either direction and any relation.

    Args:
        hidden: The width of the hidden layers.
        dropout: Applied after each.
    """

    def __init__(self, hidden: int = 64, dropout: float = 0.0) -> None:
        super().__init__()
        check_count("hidden", hidden)
        check_range("dropout", dropout, 0, 1, "[)")
        self.hidden, self.dropout = hidden, dropout

    def make_weights(self, width: int, relations: int, symmetric: bool) -> None:
        def mlp(inputs: int, outputs: int) -> nn.Module:
            first = nn.Linear(inputs, self.hidden), nn.LayerNorm(self.hidden), nn.ReLU()
            return nn.Sequential(*first, nn.Dropout(self.dropout), nn.Linear(self.hidden, outputs))

        self.ends, self.common = mlp(width, self.hidden), mlp(width, self.hidden)
        self.out = mlp(self.hidden, 1)

    def context(self, graph: Graph, pairs: Pairs) -> Pairs:
        ends = pairs.flat(pairs.source), pairs.flat(pairs.target)
        time = None if pairs.time is None else pairs.flat(pairs.time)
        return replace(pairs, related=Neighbors.of(graph).common(*ends, time, pairs.hide))

    def forward(self, vectors: Tensor, pairs: Pairs) -> Tensor:
        assert pairs.related is not None
        sums = ops.spmm(pairs.related, vectors).view(*pairs.shape, -1).to(vectors.dtype)
        ends = self.ends(rows(vectors, pairs.source) * rows(vectors, pairs.target))
        return self.out(ends + self.common(sums))[..., 0]
