"""An MLP on both embeddings."""

import torch
from torch import Tensor, nn

from lightning_gnn import ops
from lightning_gnn.errors import MAX_DEPTH, MAX_WIDTH, check_count, check_range
from lightning_gnn.tasks.link.scorers.base import Pairs, Scorer, rows


class MLPScorer(Scorer):
    """An MLP over the two embeddings, their product and the relation.

        score(u, r, v) = MLP(ReLU(A h_u + B h_v + C (h_u ⊙ h_v) + b_r))

    For undirected links ``A = B``, so that both orders score alike.

    Args:
        hidden: The width of the hidden layers.
        layers: The number of hidden layers.
        dropout: The dropout rate after each hidden layer.

    Example:
        >>> from lightning_gnn.tasks.link import LinkTask, MLPScorer
        >>> task = LinkTask(MLPScorer(hidden=128, layers=2))
    """

    reads_relations = True

    def __init__(self, hidden: int = 64, layers: int = 1, dropout: float = 0.0) -> None:
        super().__init__()
        check_count("hidden", hidden, most=MAX_WIDTH)
        check_count("layers", layers, most=MAX_DEPTH)
        check_range("dropout", dropout, 0, 1, "[)")
        self.hidden = hidden
        self.layers = layers
        self.dropout = dropout

    def make_weights(self, width: int, relations: int, symmetric: bool) -> None:
        """Create the layers. The first is kept in parts, one for each of its inputs."""
        self.ends = nn.Linear(width, self.hidden * (1 if symmetric else 2), bias=False)
        self.product = nn.Linear(width, self.hidden, bias=False)
        self.relations = nn.Parameter(torch.zeros(relations, self.hidden))
        widths = [self.hidden] * (self.layers - 1) + [1]
        self.rest = nn.ModuleList(nn.Linear(self.hidden, out_width) for out_width in widths)

    def transform(self, vectors: Tensor) -> Tensor:
        """Put each node's share of the first layer, as a source and as a target, before it."""
        return torch.cat([self.ends(vectors), vectors], 1)

    def first_layer(self, vectors: Tensor, pairs: Pairs) -> Tensor:
        """``[queries, candidates, hidden]`` the first layer's output, before its activation."""
        source, target = rows(vectors, pairs.source), rows(vectors, pairs.target)
        split = self.ends.out_features
        source_term = source[..., : self.hidden] + rows(self.relations, pairs.relation)
        product_term = self.product(source[..., split:] * target[..., split:])
        return product_term + source_term + target[..., split - self.hidden : split]

    def forward(self, vectors: Tensor, pairs: Pairs) -> Tensor:
        """``[queries, candidates]`` logits."""
        x = self.first_layer(vectors, pairs)
        for layer in self.rest:
            x = layer(ops.dropout(x.relu(), self.dropout, self.training))
        return x[..., 0]
