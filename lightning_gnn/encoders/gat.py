"""Graph attention network."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from lightning_gnn import ops
from lightning_gnn.encoders.stack import LayerStack
from lightning_gnn.errors import MAX_WIDTH, InputError, check_count, check_range
from lightning_gnn.graph import CSR, Batch, Block, GraphSpec
from lightning_gnn.graph.features import Features, head
from lightning_gnn.ops.attention import attend_v2, fuses_v2
from lightning_gnn.ops.edgewise import softmax_with_prior
from lightning_gnn.ops.layers import affine


class GAT(LayerStack):
    """Graph attention network, or GATv2.

    Each head computes, with the softmax over the edges into ``i``:

        x_i' = Σ_j softmax(s_ij) W x_j
        s_ij = LeakyReLU(a · W x_i + b · W x_j)     (GAT)
        s_ij = a · LeakyReLU(V x_i + W x_j)         (GATv2)

    Edge features add a linear term inside the LeakyReLU, which is 0 on self-loops.
    It maps a ``Batch`` to ``[seeds, out_dim]``, and also takes the options of ``LayerStack``.

    Velickovic et al. 2018, "Graph Attention Networks", https://arxiv.org/abs/1710.10903.
    Brody et al. 2022, "How Attentive are Graph Attention Networks?",
    https://arxiv.org/abs/2105.14491.

    Args:
        heads: The number of attention heads.
        v2: Use GATv2's scores, which are computed again for backward.
        concat: Concatenate heads of width ``hidden / heads``. Otherwise average heads of width
            ``hidden``.
        attention_dropout: The dropout probability on the attention weights.
        negative_slope: The slope of the LeakyReLU below 0.
        self_loops: Let each node attend to itself.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.encoders import GAT
        >>> graph = Graph([[0, 1, 2], [1, 2, 0]], torch.randn(3, 5))
        >>> GAT(hidden=8, heads=2).build(graph.spec)(graph.as_batch()).shape
        torch.Size([3, 8])
    """

    reads = frozenset({"edge_attr"})
    compact_inputs = True

    def __init__(
        self,
        *,
        heads: int = 4,
        v2: bool = False,
        concat: bool = True,
        attention_dropout: float = 0.0,
        negative_slope: float = 0.2,
        self_loops: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        check_count("heads", heads, most=MAX_WIDTH)
        check_range("attention_dropout", attention_dropout, 0, 1, "[)")
        check_range("negative_slope", negative_slope, ends="[)")
        if concat and self.conv_dim % heads:
            half = ", half of which the ego channel takes" if self.ego else ""
            multiple = 2 * heads if self.ego else heads
            raise InputError(
                f"heads={heads} does not divide hidden={self.hidden}, the width over all "
                f"heads{half}. Use a multiple of {multiple}, or concat=False."
            )
        self.heads = heads
        self.v2 = v2
        self.concat = concat
        self.self_loops = self_loops
        self.attention_dropout = attention_dropout
        self.negative_slope = negative_slope

    def make_conv(self, in_dim: int, out_dim: int, spec: GraphSpec) -> nn.Module:
        """Create a ``GATLayer``, with a term for any edge features."""
        return GATLayer(in_dim, out_dim, self, spec.num_edge_features)

    def convolve(self, index: int, x: Features, block: Block, batch: Batch) -> Tensor:
        """Pass the edge features too."""
        return self.convs[index](x, block, self.edge_features(batch, block))


class GATLayer(nn.Module):
    """One GAT or GATv2 convolution."""

    def __init__(self, in_dim: int, out_dim: int, options: GAT, edge_dim: int) -> None:
        super().__init__()
        self.heads = options.heads
        self.v2 = options.v2
        self.concat = options.concat
        self.dropout = options.attention_dropout
        self.slope = options.negative_slope
        self.self_loops = options.self_loops
        size = out_dim // self.heads if self.concat else out_dim
        self.source = nn.Linear(in_dim, self.heads * size, bias=self.v2)
        nn.init.xavier_uniform_(self.source.weight)
        if self.v2:
            self.target = nn.Linear(in_dim, self.heads * size)
            nn.init.xavier_uniform_(self.target.weight)
        # v1 has a vector for the destination, then one for the source.
        count = 1 if self.v2 else 2
        vectors = [nn.init.xavier_uniform_(torch.empty(self.heads, size)) for _ in range(count)]
        self.vectors = nn.Parameter(torch.stack(vectors))
        self.bias = nn.Parameter(torch.zeros(out_dim))
        if edge_dim:
            self.edge = nn.Linear(edge_dim, self.heads * (size if self.v2 else 1), bias=False)

    def forward(self, x: Features, block: Block, attr: Tensor | None = None) -> Tensor:
        edges = block.with_self_loops() if self.self_loops else block
        if attr is not None and self.self_loops:
            attr = block.on_self_looped(attr)
        csr = edges.csr
        values = ops.linear(x, self.source)
        # The sampling weights keep the self-loop, which is never sampled away, at its exact share.
        prior = edges.sample_weight
        p = self.dropout if self.training else 0.0
        bias = self.bias if self.concat else None
        if self.v2 and attr is None and fuses_v2(csr, prior):
            dst = ops.linear(head(x, csr.num_rows), self.target)
            out = attend_v2(csr, dst, values, self.vectors[0], self.slope, prior, p)
            out = out if bias is None else out + bias
        elif self.v2:
            weights = softmax_with_prior(csr, self._v2_scores(csr, x, values, attr), prior)
            out = ops.spmm(csr, values, ops.dropout(weights, p))
            out = out if bias is None else out.add_(bias)
        else:
            dst, src = self._v1_terms(values, csr.num_rows)
            term = None if attr is None else self.edge(attr)
            out = ops.attend(
                csr, values, dst, src, self.slope, edges=term, prior=prior, bias=bias, p=p
            )
        if self.concat:
            return out
        return out.unflatten(1, (self.heads, len(self.bias))).mean(1).add_(self.bias)

    def _v1_terms(self, values: Tensor, num_dst: int) -> tuple[Tensor, Tensor]:
        """The destinations' and the sources' terms of the score, ``[nodes, heads]`` each."""
        # One product with a block-diagonal matrix gives both terms for every head.
        blocks = torch.diag_embed(self.vectors.transpose(1, 2)).permute(0, 3, 2, 1)
        terms = affine(values.to(blocks.dtype), blocks.reshape(2 * self.heads, values.shape[1]))
        return terms[:num_dst, : self.heads], terms[:, self.heads :]

    def _v2_scores(self, csr: CSR, x: Features, src: Tensor, attr: Tensor | None) -> Tensor:
        dst = ops.linear(head(x, csr.num_rows), self.target)
        vector = self.vectors[0]
        if attr is None:
            return ops.edge_apply(csr, self._score, dst, src, vector)
        score = self._score_with_edge
        return ops.edge_apply(csr, score, dst, src, vector, self.edge.weight, edges=[attr])

    def _score(self, dst: Tensor, src: Tensor, vector: Tensor) -> Tensor:
        return (leaky_relu(dst + src, self.slope).unflatten(1, vector.shape) * vector).sum(2)

    def _score_with_edge(
        self, dst: Tensor, src: Tensor, attr: Tensor, vector: Tensor, edge_matrix: Tensor
    ) -> Tensor:
        return self._score(torch.addmm(dst, attr, edge_matrix.t()), src, vector)
