"""The baseline that ignores the graph."""

from typing import Any

from torch import Tensor, nn

from lightning_gnn import ops
from lightning_gnn.encoders.stack import LayerStack
from lightning_gnn.errors import InputError
from lightning_gnn.graph import CSR, Batch, Block, GraphSpec
from lightning_gnn.graph.features import Features, head


class MLP(LayerStack):
    """Multi-layer perceptron: the baseline that ignores the edges.

        x_i' = W x_i + b

    A GNN that does not beat it gains nothing from the graph.
    It maps a ``Batch`` to ``[seeds, out_dim]``, and also takes the options of ``LayerStack``.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.encoders import MLP
        >>> graph = Graph([[0, 1, 2], [1, 2, 0]], torch.randn(3, 5))
        >>> MLP(hidden=8).build(graph.spec)(graph.as_batch()).shape
        torch.Size([3, 8])
    """

    compact_inputs = True

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        if self.virtual_node:
            raise InputError("mlp sees each node alone. Leave virtual_node out.")
        self.hops = 0

    def make_conv(self, in_dim: int, out_dim: int, spec: GraphSpec) -> nn.Module:
        """Create a linear layer."""
        return nn.Linear(in_dim, out_dim)

    def blocks(self, batch: Batch) -> list[Block]:
        """Blocks without edges, which cover only the seeds."""
        index = batch.seed_index
        rows = batch.seed_rows
        no_edges = CSR._trusted(index.new_zeros(rows + 1), index[:0], rows)
        return [Block(no_edges, batch.block.totals[:rows])] * self.layers

    def convolve(self, index: int, x: Features, block: Block, batch: Batch) -> Tensor:
        """Apply the linear layer to the destinations alone."""
        return ops.linear(head(x, block.num_dst), self.convs[index])  # type: ignore[arg-type]
