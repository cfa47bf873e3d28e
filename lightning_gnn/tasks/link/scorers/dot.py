"""The dot product."""

from torch import Tensor, nn

from lightning_gnn.tasks.link.scorers.base import Pairs, Scorer, products, rows


class DotScorer(Scorer):
    """``h_u . h_v``, the same in both directions.

    Args:
        project: Map the vectors linearly first. Without that, those of an encoder that ends in a
            ReLU can give no score below 0.
    """

    bilinear = True

    def __init__(self, project: bool = True) -> None:
        super().__init__()
        self.project = project

    def make_weights(self, width: int, relations: int, symmetric: bool) -> None:
        self.linear = nn.Linear(width, width) if self.project else nn.Identity()

    def transform(self, vectors: Tensor) -> Tensor:
        return self.linear(vectors)

    def forward(self, vectors: Tensor, pairs: Pairs) -> Tensor:
        return products(rows(vectors, pairs.source), vectors, pairs.target)
