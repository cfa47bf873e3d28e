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
    """GraphSAGE (Hamilton et al. 2017): ``W1 x_i + W2 aggregate(x_j) + b``.

    Args:
        aggregation: Over a node's incoming edges. A sampled mean or sum is unbiased; a sampled
            maximum is not. ``max`` makes sparse features dense.
    """

    def __init__(
        self, *, aggregation: Literal["mean", "sum", "max"] = "mean", **options: Any
    ) -> None:
        super().__init__(**options)
        check_choice("aggregation", aggregation, ("mean", "sum", "max"))
        self.aggregation = aggregation

    def make_conv(self, in_dim: int, out_dim: int, spec: GraphSpec) -> nn.Module:
        return SAGELayer(in_dim, out_dim, self.aggregation)


class SAGELayer(nn.Module):
    def __init__(self, in_dim: int, out_dim: int, aggregation: str) -> None:
        super().__init__()
        self.aggregation = aggregation
        self.neighbors = nn.Linear(in_dim, out_dim)
        self.root = nn.Linear(in_dim, out_dim, bias=False)

    def forward(self, x: Features, block: Block) -> Tensor:
        dtype, weight = self.root.weight.dtype, block.sample_weight
        if self.aggregation == "max":
            largest = ops.spmm(block.csr, dense(x), reduce="max").to(dtype)
            return ops.linear(head(x, block.num_dst), self.root) + self.neighbors(largest)
        if self.aggregation == "mean":
            weight = block.cached(("mean", dtype), lambda: _mean_weights(block, dtype))
        return ops.propagate(block.csr, x, weight, self.neighbors, self.root)


def _mean_weights(block: Block, dtype: torch.dtype) -> Tensor:
    degree = block.degree().to(torch.promote_types(dtype, torch.float32))
    weight = degree.index_select(0, block.csr.row).reciprocal_()
    return weight if block.sample_weight is None else weight.mul_(block.sample_weight)
