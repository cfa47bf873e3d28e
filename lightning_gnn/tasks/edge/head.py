"""From the embeddings of an edge's two ends to the inputs of a head."""

import torch
from torch import Tensor, nn


class PairLayer(nn.Module):
    """Gives an MLP's view of both ends and the edge, beside their product and the edge's inputs."""

    def __init__(self, width: int, edge_inputs: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(3 * width + edge_inputs, width)
        self.out_dim = 2 * width + edge_inputs

    def forward(self, embeddings: Tensor, edge_inputs: Tensor) -> Tensor:
        """``embeddings`` holds each edge's source and then its target."""
        source, target = embeddings.unflatten(0, (-1, 2)).unbind(1)
        direct = torch.cat([source * target, edge_inputs.to(source.dtype)], 1)
        return torch.cat([self.hidden(torch.cat([source, target, direct], 1)).relu(), direct], 1)
