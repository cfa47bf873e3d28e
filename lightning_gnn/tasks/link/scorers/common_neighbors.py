"""Neural common neighbours."""

from dataclasses import replace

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

    Example:
        >>> from lightning_gnn.tasks.link import CommonNeighborsScorer, LinkTask
        >>> task = LinkTask(CommonNeighborsScorer(hidden=128, dropout=0.3))
    """

    def __init__(self, hidden: int = 64, dropout: float = 0.0) -> None:
        super().__init__()
        check_count("hidden", hidden, most=MAX_WIDTH)
        check_range("dropout", dropout, 0, 1, "[)")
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
        return replace(pairs, related=Neighbors.of(graph).common(source, target, time, pairs.hide))

    def forward(self, vectors: Tensor, pairs: Pairs) -> Tensor:
        """``[queries, candidates]`` logits."""
        assert pairs.related is not None
        sums = ops.spmm(pairs.related, vectors).view(*pairs.shape, -1).to(vectors.dtype)
        ends = self.ends(rows(vectors, pairs.source) * rows(vectors, pairs.target))
        return self.out(ends + self.common(sums))[..., 0]
