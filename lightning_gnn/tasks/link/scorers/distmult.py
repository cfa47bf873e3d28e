"""DistMult."""

import torch
from torch import Tensor, nn

from lightning_gnn.tasks.link.scorers.base import Pairs, products, rows
from lightning_gnn.tasks.link.scorers.dot import DotScorer


class DistMultScorer(DotScorer):
    """A dot product that is weighted by an embedding of the relation, for knowledge graphs.

        score(u, r, v) = Σ z_u ⊙ w_r ⊙ z_v,  with z = W h + b

    From Yang et al. 2015, "Embedding Entities and Relations for Learning and Inference in Knowledge
    Bases" (https://arxiv.org/abs/1412.6575). Head prediction uses the embedding of an inverse
    relation (Lacroix et al. 2018), so the two directions of a link can score differently.

    Example:
        >>> from lightning_gnn.tasks.link import DistMultScorer, LinkTask
        >>> task = LinkTask(DistMultScorer(project=False), "softmax", num_negatives=32)
    """

    reads_relations = True

    def make_weights(self, width: int, relations: int, symmetric: bool) -> None:
        """Create the projection, and an embedding for each relation and its inverse."""
        super().make_weights(width, relations, symmetric)
        self.relations = nn.Parameter(torch.randn(relations, width))

    def forward(self, vectors: Tensor, pairs: Pairs) -> Tensor:
        """``[queries, candidates]`` logits."""
        query = rows(vectors, pairs.source) * rows(self.relations, pairs.relation)
        return products(query, vectors, pairs.target)
