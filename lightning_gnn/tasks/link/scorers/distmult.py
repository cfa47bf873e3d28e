"""DistMult."""

import torch
from torch import Tensor, nn

from lightning_gnn.tasks.link.scorers.base import Pairs, products, rows
from lightning_gnn.tasks.link.scorers.dot import DotScorer


class DistMultScorer(DotScorer):
    """``sum(h_u * w_r * h_v)`` (Yang et al. 2015).

    Asking for a link's source uses the vector of an inverse relation (Lacroix et al. 2018).
    """

    reads_relations = True

    def make_weights(self, width: int, relations: int, symmetric: bool) -> None:
        super().make_weights(width, relations, symmetric)
        self.relations = nn.Parameter(torch.randn(relations, width))

    def forward(self, vectors: Tensor, pairs: Pairs) -> Tensor:
        asking = rows(vectors, pairs.source) * rows(self.relations, pairs.relation)
        return products(asking, vectors, pairs.target)
