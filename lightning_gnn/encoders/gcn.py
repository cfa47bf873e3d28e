"""Graph convolutional network."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from lightning_gnn import ops
from lightning_gnn.encoders.stack import LayerStack
from lightning_gnn.errors import InputError, check_choice
from lightning_gnn.graph import Block, GraphSpec
from lightning_gnn.graph.features import Features


class GCN(LayerStack):
    """Graph convolutional network (Kipf and Welling 2017): ``D^-1/2 (A + I) D^-1/2 X W + b``.

    ``D`` holds the weighted in-degrees in the whole graph, counted after self-loops are added.

    Args:
        normalization: ``random_walk`` uses ``D^-1 (A + I)``, a weighted mean.
        self_loops: Add a loop of weight 1 to each node that has none.
    """

    reads = frozenset({"edge_weight"})

    def __init__(
        self,
        *,
        normalization: Literal["symmetric", "random_walk"] = "symmetric",
        self_loops: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        check_choice("normalization", normalization, ("symmetric", "random_walk"))
        self.normalization, self.self_loops = normalization, self_loops

    def check(self, spec: GraphSpec) -> None:
        if spec.negative_weights:
            raise InputError(
                "The graph has negative edge weights, by whose sum gcn cannot normalise. Map them "
                "to positive numbers, or give them as edge_attr."
            )
        super().check(spec)

    def make_conv(self, in_dim: int, out_dim: int, spec: GraphSpec) -> nn.Module:
        return GCNLayer(in_dim, out_dim, self.normalization == "symmetric", self.self_loops)


class GCNLayer(nn.Module):
    def __init__(self, in_dim: int, out_dim: int, symmetric: bool, self_loops: bool) -> None:
        super().__init__()
        self.symmetric, self.self_loops = symmetric, self_loops
        self.linear = nn.Linear(in_dim, out_dim)
        nn.init.xavier_uniform_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, x: Features, block: Block) -> Tensor:
        edges = block.with_self_loops() if self.self_loops else block
        dtype = torch.promote_types(self.linear.weight.dtype, torch.float32)
        weight = edges.cached(("gcn", self.symmetric, dtype), lambda: self._weights(edges, dtype))
        return ops.propagate(edges.csr, x, weight, self.linear)

    def _weights(self, block: Block, dtype: torch.dtype) -> Tensor:
        degree = block.degree(weighted=True).to(dtype)
        scale = torch.where(degree > 0, degree.pow(-0.5 if self.symmetric else -1), 0)
        weight = scale.index_select(0, block.csr.row)
        if self.symmetric:
            weight *= scale.index_select(0, block.csr.col)
        for factor in (block.weight, block.sample_weight):
            if factor is not None:
                weight *= factor
        return weight
