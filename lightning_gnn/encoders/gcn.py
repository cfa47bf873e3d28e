"""Graph convolutional network."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from lightning_gnn import ops
from lightning_gnn.component import options_of
from lightning_gnn.encoders.stack import LayerStack
from lightning_gnn.errors import InputError, check_choice
from lightning_gnn.graph import CSR, Batch, Block, GraphSpec
from lightning_gnn.graph.features import Features, dense, head

# The options of LayerStack that a weightless GCN would ignore.
_NEED_WEIGHTS = (
    "activation",
    "activate_last",
    "residual",
    "norm",
    "jumping_knowledge",
    "ego",
    "virtual_node",
)


class GCN(LayerStack):
    """Graph convolutional network, or LightGCN.

        X' = D^-1/2 (A + I) D^-1/2 X W + b

    ``A`` holds the edge weights. ``D`` holds the weighted in-degrees, counted after self-loops are
    added and in the whole graph, also on a sampled mini-batch.
    It maps a ``Batch`` to ``[seeds, out_dim]``, and also takes the options of ``LayerStack``.

    Kipf and Welling 2017, "Semi-Supervised Classification with Graph Convolutional Networks",
    https://arxiv.org/abs/1609.02907.

    Args:
        normalization: ``symmetric`` is the formula's. ``random_walk`` uses ``D^-1 (A + I)``, a
            weighted mean.
        self_loops: Add a self-loop of weight 1 to each node that has none.
        weightless: Propagate without weights or activations, and average the input and all
            layers. The input is the learned embeddings, or a linear map of the features, and
            ``dropout`` applies to it. With ``self_loops=False`` and ``dropout=0`` this is LightGCN
            (He et al. 2020).

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.encoders import GCN
        >>> graph = Graph([[0, 1, 2], [1, 2, 0]], torch.randn(3, 5))
        >>> GCN(hidden=8).build(graph.spec)(graph.as_batch()).shape
        torch.Size([3, 8])
    """

    reads = frozenset({"edge_weight"})
    compact_inputs = True

    def __init__(
        self,
        *,
        normalization: Literal["symmetric", "random_walk"] = "symmetric",
        self_loops: bool = True,
        weightless: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        check_choice("normalization", normalization, ("symmetric", "random_walk"))
        self.normalization = normalization
        self.self_loops = self_loops
        self.weightless = self.has_first = weightless
        for name in _NEED_WEIGHTS:
            if weightless and getattr(self, name) != options_of(LayerStack)[name]:
                raise InputError(f"{name} has no effect with weightless=True. Leave it out.")

    def check(self, spec: GraphSpec) -> None:
        """Also refuse negative edge weights."""
        if spec.negative_weights:
            raise InputError(
                "The graph has negative edge weights, by whose sum gcn cannot normalise. Map them "
                "to positive numbers, or give them as edge_attr."
            )
        super().check(spec)

    def make_conv(self, in_dim: int, out_dim: int, spec: GraphSpec) -> nn.Module:
        """Create a ``GCNLayer``."""
        return GCNLayer(in_dim, out_dim, self.normalization == "symmetric", self.self_loops)

    def make_weights(self, spec: GraphSpec) -> None:
        """Create the layers. If weightless, create only the map of any input features."""
        if not self.weightless:
            super().make_weights(spec)
            return
        self.input = None if spec.featureless_nodes else nn.Linear(spec.num_features, self.hidden)

    def first(self, x: Features) -> Tensor:
        """The input of a weightless GCN."""
        x = ops.dropout(x, self.input_dropout, self.training)
        x = dense(x) if self.input is None else ops.linear(x, self.input)
        return ops.dropout(x, self.dropout, self.training)

    def step(self, index: int, x: Features, block: Block, batch: Batch) -> Tensor:
        """One layer. If weightless, it only propagates."""
        if not self.weightless:
            return super().step(index, x, block, batch)
        symmetric = self.normalization == "symmetric"
        csr, weight = gcn_norm(block, symmetric, self.self_loops, self._precision.dtype)
        return ops.spmm(csr, dense(head(x, block.num_src)), weight)

    def combine(self, outputs: list[Tensor]) -> Tensor:
        """If weightless, the mean of the input and all layers."""
        if not self.weightless:
            return super().combine(outputs)
        return sum(outputs[1:], outputs[0]) / len(outputs)


class GCNLayer(nn.Module):
    """One GCN convolution."""

    def __init__(self, in_dim: int, out_dim: int, symmetric: bool, self_loops: bool) -> None:
        super().__init__()
        self.symmetric = symmetric
        self.self_loops = self_loops
        self.linear = nn.Linear(in_dim, out_dim)
        nn.init.xavier_uniform_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, x: Features, block: Block) -> Tensor:
        csr, weight = gcn_norm(block, self.symmetric, self.self_loops, self.linear.weight.dtype)
        return ops.propagate(csr, x, weight, self.linear)


def gcn_norm(
    block: Block, symmetric: bool, self_loops: bool, dtype: torch.dtype
) -> tuple[CSR, Tensor]:
    """The edges and their normalised weights, in single precision or better."""
    edges = block.with_self_loops() if self_loops else block
    dtype = torch.promote_types(dtype, torch.float32)

    def weights(edges: Block) -> Tensor:
        degree = edges.degree(weighted=True).to(dtype)
        if edges.weight is not None or not self_loops:
            degree = degree.where(degree > 0, torch.inf)
        scale = degree.pow(-0.5 if symmetric else -1)
        weight = scale.index_select(0, edges.csr.row)
        if symmetric:
            weight *= scale.index_select(0, edges.csr.col)
        for factor in (edges.weight, edges.sample_weight):
            if factor is not None:
                weight *= factor
        return weight

    return edges.csr, edges._per_edge(("gcn", symmetric, dtype), weights)
