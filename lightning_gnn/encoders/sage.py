"""GraphSAGE."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from lightning_gnn import ops
from lightning_gnn.encoders.stack import LayerStack
from lightning_gnn.errors import check_choice
from lightning_gnn.graph import Block, GraphSpec
from lightning_gnn.graph.features import Features, dense, head


class GraphSAGE(LayerStack):
    """GraphSAGE: a node's own features and its neighbours' aggregate get separate weights.

        x_i' = W_1 x_i + W_2 aggregate_j(x_j) + b

    Here ``j`` runs over the sources of the edges into ``i``.
    It maps a ``Batch`` to ``[seeds, out_dim]``, and also takes the options of ``LayerStack``.

    Hamilton et al. 2017, "Inductive Representation Learning on Large Graphs",
    https://arxiv.org/abs/1706.02216.

    Args:
        aggregation: How to aggregate a node's neighbours. A sampled mean or sum is unbiased; a
            sampled maximum is not. ``max`` makes sparse features dense.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.encoders import GraphSAGE
        >>> graph = Graph([[0, 1, 2], [1, 2, 0]], torch.randn(3, 5))
        >>> GraphSAGE(hidden=8).build(graph.spec)(graph.as_batch()).shape
        torch.Size([3, 8])
    """

    compact_inputs = True

    def __init__(
        self, *, aggregation: Literal["mean", "sum", "max"] = "mean", **options: Any
    ) -> None:
        super().__init__(**options)
        check_choice("aggregation", aggregation, ("mean", "sum", "max"))
        self.aggregation = aggregation

    def make_conv(self, in_dim: int, out_dim: int, spec: GraphSpec) -> nn.Module:
        """Create a ``SAGELayer``."""
        return SAGELayer(in_dim, out_dim, self.aggregation)


class SAGELayer(nn.Module):
    """One GraphSAGE convolution."""

    def __init__(self, in_dim: int, out_dim: int, aggregation: str) -> None:
        super().__init__()
        self.aggregation = aggregation
        self.neighbors = nn.Linear(in_dim, out_dim)
        self.root = nn.Linear(in_dim, out_dim, bias=False)

    def forward(self, x: Features, block: Block) -> Tensor:
        dtype = self.root.weight.dtype
        weight = block.sample_weight
        if self.aggregation == "max":
            largest = ops.spmm(block.csr, dense(x), reduce="max").to(dtype)
            return ops.linear(head(x, block.num_dst), self.root) + self.neighbors(largest)
        if self.aggregation == "mean":
            weight = block._per_edge(("mean", dtype), lambda edges: _mean_weights(edges, dtype))
        return ops.propagate(block.csr, x, weight, self.neighbors, self.root)


def _mean_weights(block: Block, dtype: torch.dtype) -> Tensor:
    """Edge weights whose sum over a sample estimates the mean in the whole graph."""
    degree = block.degree().to(torch.promote_types(dtype, torch.float32))
    weight = degree.index_select(0, block.csr.row).reciprocal_()
    return weight if block.sample_weight is None else weight.mul_(block.sample_weight)
