"""The dot product."""

from torch import Tensor, nn

from lightning_gnn.tasks.link.scorers.base import Pairs, Scorer, products, rows


class DotScorer(Scorer):
    """The dot product of the two embeddings, which is the same in both directions.

        score(u, v) = z_u · z_v,  with z = W h + b

    Without the projection, it is the decoder of Kipf and Welling 2016, "Variational Graph
    Auto-Encoders" (https://arxiv.org/abs/1611.07308).

    Args:
        project: Map the embeddings linearly first. Without that, those of an encoder that ends in
            a ReLU can give no score below 0.

    Example:
        >>> import torch
        >>> from lightning_gnn.tasks.link import DotScorer, Pairs
        >>> pairs = Pairs(torch.tensor([[0]]), torch.tensor([[0, 1]]), torch.tensor([[0]]))
        >>> DotScorer()(torch.tensor([[1.0, 2.0], [3.0, 0.0]]), pairs)
        tensor([[5., 3.]])
    """

    bilinear = True

    def __init__(self, project: bool = True) -> None:
        super().__init__()
        self.project = project

    def make_weights(self, width: int, relations: int, symmetric: bool) -> None:
        """Create the projection."""
        self.linear = nn.Linear(width, width) if self.project else nn.Identity()

    def transform(self, vectors: Tensor) -> Tensor:
        """Project the embeddings."""
        return self.linear(vectors)

    def forward(self, vectors: Tensor, pairs: Pairs) -> Tensor:
        """``[queries, candidates]`` logits."""
        return products(rows(vectors, pairs.source), vectors, pairs.target)
