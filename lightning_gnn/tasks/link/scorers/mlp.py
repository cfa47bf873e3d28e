"""An MLP on both vectors."""

import torch
from torch import Tensor, nn

from lightning_gnn import ops
from lightning_gnn.errors import check_count, check_range
from lightning_gnn.tasks.link.scorers.base import Pairs, Scorer, rows


class MLPScorer(Scorer):
    """An MLP over ``[h_u, h_v, h_u * h_v]`` and the relation.

    For undirected links ``h_u`` and ``h_v`` share their weights, so both orders score alike.

    Args:
        hidden: The width of the hidden layers.
        layers: The number of hidden layers.
        dropout: Applied after each.
    """

    reads_relations = True

    def __init__(self, hidden: int = 64, layers: int = 1, dropout: float = 0.0) -> None:
        super().__init__()
        check_count("hidden", hidden)
        check_count("layers", layers)
        check_range("dropout", dropout, 0, 1, "[)")
        self.hidden, self.layers, self.dropout = hidden, layers, dropout

    def make_weights(self, width: int, relations: int, symmetric: bool) -> None:
        self.ends = nn.Linear(width, self.hidden * (1 if symmetric else 2), bias=False)
        self.product = nn.Linear(width, self.hidden, bias=False)
        self.relations = nn.Parameter(torch.zeros(relations, self.hidden))
        widths = [self.hidden] * (self.layers - 1) + [1]
        self.rest = nn.ModuleList(nn.Linear(self.hidden, each) for each in widths)

    def transform(self, vectors: Tensor) -> Tensor:
        return torch.cat([self.ends(vectors), vectors], 1)

    def first_layer(self, vectors: Tensor, pairs: Pairs) -> Tensor:
        """``[queries, candidates, hidden]`` before the activation."""
        source, target = rows(vectors, pairs.source), rows(vectors, pairs.target)
        split = self.ends.out_features
        own = source[..., : self.hidden] + rows(self.relations, pairs.relation)
        joint = self.product(source[..., split:] * target[..., split:])
        return joint + own + target[..., split - self.hidden : split]

    def forward(self, vectors: Tensor, pairs: Pairs) -> Tensor:
        x = self.first_layer(vectors, pairs)
        for layer in self.rest:
            x = layer(ops.dropout(x.relu(), self.dropout, self.training))
        return x[..., 0]
