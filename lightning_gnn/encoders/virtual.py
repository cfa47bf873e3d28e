"""A virtual node for each graph."""

from torch import Tensor, nn

from lightning_gnn import ops
from lightning_gnn.graph import Batch


class VirtualNode(nn.Module):
    """One update: it aggregates the mean of its graph's nodes, and is added to each of them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        layers = nn.Linear(width, width), nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, width)
        self.mlp = nn.Sequential(*layers)
        nn.init.zeros_(layers[-1].bias)

    def forward(self, x: Tensor, state: Tensor | None, batch: Batch) -> tuple[Tensor, Tensor]:
        """The new states of the nodes, and of the virtual nodes."""
        graphs, graph_index = batch.by_graph()
        mean = ops.spmm(graphs, x, reduce="mean")
        state = self.mlp((mean if state is None else mean + state).to(x.dtype))
        return x + state.index_select(0, graph_index), state
