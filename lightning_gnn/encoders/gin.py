"""Graph isomorphism network."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from lightning_gnn import ops
from lightning_gnn.encoders.stack import LayerStack
from lightning_gnn.errors import check_range
from lightning_gnn.graph import Batch, Block, GraphSpec
from lightning_gnn.graph.features import Features, dense, head


class GIN(LayerStack):
    """Graph isomorphism network (Xu et al. 2019): ``MLP((1 + epsilon) x_i + sum of x_j)``.

    The MLP is linear, ReLU, linear. With edge features ``x_j`` becomes ``ReLU(x_j + W e_ij + b)``
    (GINE, Hu et al. 2020), for which sparse node features are made dense.

    Args:
        epsilon: Its fixed value, or its first one.
        learn_epsilon: Train one epsilon for each layer.
    """

    reads = frozenset({"edge_attr"})

    def __init__(
        self, *, epsilon: float = 0.0, learn_epsilon: bool = False, **options: Any
    ) -> None:
        super().__init__(**options)
        check_range("epsilon", epsilon, -math.inf)
        self.epsilon, self.learn_epsilon = epsilon, learn_epsilon

    def make_conv(self, in_dim: int, out_dim: int, spec: GraphSpec) -> nn.Module:
        return GINLayer(in_dim, out_dim, self.epsilon, self.learn_epsilon, spec.num_edge_features)

    def convolve(self, index: int, x: Features, block: Block, batch: Batch) -> Tensor:
        return self.convs[index](x, block, self.edge_features(batch, block))


class GINLayer(nn.Module):
    def __init__(
        self, in_dim: int, out_dim: int, epsilon: float, learn: bool, edge_dim: int
    ) -> None:
        super().__init__()
        self.inner = nn.Linear(in_dim, out_dim, bias=False)
        self.inner_bias = nn.Parameter(torch.zeros(out_dim))
        self.outer = nn.Linear(out_dim, out_dim)
        self.epsilon = nn.Parameter(torch.tensor(float(epsilon))) if learn else epsilon
        if edge_dim:
            self.edge = nn.Linear(edge_dim, in_dim)

    def forward(self, x: Features, block: Block, attr: Tensor | None = None) -> Tensor:
        own = ops.linear(head(x, block.num_dst), self.inner)
        if attr is None:
            others = ops.propagate(block.csr, x, block.sample_weight, self.inner)
        else:
            rows, weight = dense(x), block.sample_weight
            edges = [attr, attr.new_ones(len(attr)) if weight is None else weight]
            given = rows[: block.num_dst, :0], rows, self.edge.weight, self.edge.bias
            sums = ops.edge_apply(block.csr, _message, *given, edges=edges, reduce="sum")
            others = self.inner(sums.to(self.inner_bias.dtype))
        total = (1 + self.epsilon) * own + others + self.inner_bias
        return self.outer(total.relu().to(self.inner_bias.dtype))


def _message(
    _: Tensor, src: Tensor, attr: Tensor, scale: Tensor, map_: Tensor, bias: Tensor
) -> Tensor:
    return (src + nn.functional.linear(attr, map_, bias)).relu() * scale[:, None]
