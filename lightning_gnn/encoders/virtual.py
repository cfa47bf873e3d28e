"""A virtual node for each graph."""

import torch
from torch import Tensor, nn

from lightning_gnn import ops
from lightning_gnn.graph import Batch


class VirtualNode(nn.Module):
    """One update: it hears the mean of its graph's nodes, and each of them hears it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        layers = nn.Linear(width, width), nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, width)
        self.mlp = nn.Sequential(*layers)
        nn.init.zeros_(layers[-1].bias)

    def forward(self, x: Tensor, state: Tensor | None, batch: Batch) -> tuple[Tensor, Tensor]:
        """The nodes' new vectors, and the virtual nodes'."""
        graphs, index = batch.by_graph()
        heard = ops.spmm(graphs, x, reduce="mean")
        state = self.mlp((heard if state is None else heard + state).to(x.dtype))
        return x + torch.index_select(state, 0, index), state
