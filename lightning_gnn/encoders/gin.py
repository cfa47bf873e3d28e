"""Graph isomorphism network."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from lightning_gnn import ops
from lightning_gnn.encoders.stack import LayerStack
from lightning_gnn.errors import check_range
from lightning_gnn.graph import Block, GraphSpec
from lightning_gnn.graph.features import Features, head


class GIN(LayerStack):
    """Graph isomorphism network (Xu et al. 2019): ``MLP((1 + epsilon) x_i + sum of x_j)``.

    The MLP is linear, ReLU, linear.

    Args:
        epsilon: Its fixed value, or its first one.
        learn_epsilon: Train one epsilon for each layer.
    """

    def __init__(
        self, *, epsilon: float = 0.0, learn_epsilon: bool = False, **options: Any
    ) -> None:
        super().__init__(**options)
        check_range("epsilon", epsilon, -math.inf)
        self.epsilon, self.learn_epsilon = epsilon, learn_epsilon

    def make_conv(self, in_dim: int, out_dim: int, spec: GraphSpec) -> nn.Module:
        return GINLayer(in_dim, out_dim, self.epsilon, self.learn_epsilon)


class GINLayer(nn.Module):
    def __init__(self, in_dim: int, out_dim: int, epsilon: float, learn: bool) -> None:
        super().__init__()
        self.inner = nn.Linear(in_dim, out_dim, bias=False)
        self.inner_bias = nn.Parameter(torch.zeros(out_dim))
        self.outer = nn.Linear(out_dim, out_dim)
        self.epsilon = nn.Parameter(torch.tensor(float(epsilon))) if learn else epsilon

    def forward(self, x: Features, block: Block) -> Tensor:
        own = ops.linear(head(x, block.num_dst), self.inner)
        others = ops.propagate(block.csr, x, block.sample_weight, self.inner)
        total = (1 + self.epsilon) * own + others + self.inner_bias
        return self.outer(total.relu().to(self.inner_bias.dtype))
