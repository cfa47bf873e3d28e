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
    """Graph isomorphism network, or GINE if the graph has edge features.

        x_i' = MLP((1 + epsilon) x_i + Σ_j x_j)                        (GIN)
        x_i' = MLP((1 + epsilon) x_i + Σ_j ReLU(x_j + W e_ij + b))     (GINE)

    The MLP is linear, ReLU, linear. GINE makes sparse node features dense.
    It maps a ``Batch`` to ``[seeds, out_dim]``, and also takes the options of ``LayerStack``.

    Xu et al. 2019, "How Powerful are Graph Neural Networks?", https://arxiv.org/abs/1810.00826.
    Hu et al. 2020, "Strategies for Pre-training Graph Neural Networks",
    https://arxiv.org/abs/1905.12265.

    Args:
        epsilon: The extra weight of a node's own features, or its initial value if it is learned.
        learn_epsilon: Train one epsilon for each layer.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.encoders import GIN
        >>> graph = Graph([[0, 1, 2], [1, 2, 0]], torch.randn(3, 5))
        >>> GIN(hidden=8).build(graph.spec)(graph.as_batch()).shape
        torch.Size([3, 8])
    """

    reads = frozenset({"edge_attr"})
    compact_inputs = True

    def __init__(
        self, *, epsilon: float = 0.0, learn_epsilon: bool = False, **options: Any
    ) -> None:
        super().__init__(**options)
        check_range("epsilon", epsilon, -math.inf)
        self.epsilon = epsilon
        self.learn_epsilon = learn_epsilon

    def make_conv(self, in_dim: int, out_dim: int, spec: GraphSpec) -> nn.Module:
        """Create a ``GINLayer``, which is GINE if the data has edge features."""
        return GINLayer(in_dim, out_dim, self.epsilon, self.learn_epsilon, spec.num_edge_features)

    def convolve(self, index: int, x: Features, block: Block, batch: Batch) -> Tensor:
        """Pass the edge features too."""
        return self.convs[index](x, block, self.edge_features(batch, block))


class GINLayer(nn.Module):
    """One GIN or GINE convolution."""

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
        # The MLP's first layer is linear, so it is applied to the two terms separately.
        root = ops.linear(head(x, block.num_dst), self.inner)
        weight = block.sample_weight
        if attr is None:
            neighbors = ops.propagate(block.csr, x, weight, self.inner)
        else:
            src = dense(x)
            dst = src[: block.num_dst, :0]  # of width 0, since the message does not read it
            edges = [attr, attr.new_ones(len(attr)) if weight is None else weight]
            matrix, bias = self.edge.weight, self.edge.bias
            sums = ops.edge_apply(
                block.csr, _message, dst, src, matrix, bias, edges=edges, reduce="sum"
            )
            neighbors = self.inner(sums.to(self.inner_bias.dtype))
        total = (1 + self.epsilon) * root + neighbors + self.inner_bias
        return self.outer(total.relu().to(self.inner_bias.dtype))


def _message(
    dst: Tensor, src: Tensor, attr: Tensor, weight: Tensor, matrix: Tensor, bias: Tensor
) -> Tensor:
    return (src + nn.functional.linear(attr, matrix, bias)).relu() * weight[:, None]
