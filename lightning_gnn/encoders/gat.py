"""Graph attention network."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from lightning_gnn import ops
from lightning_gnn.encoders.stack import LayerStack
from lightning_gnn.errors import InputError, check_count, check_range
from lightning_gnn.graph import CSR, Batch, Block, GraphSpec
from lightning_gnn.graph.features import Features, head
from lightning_gnn.ops.layers import affine


class GAT(LayerStack):
    """Graph attention network (Velickovic et al. 2018), or GATv2 (Brody et al. 2022).

    Each head averages ``W x_j`` over incoming edges with the softmax of
    ``LeakyReLU(a . W x_i + b . W x_j)``; in v2, of ``a . LeakyReLU(V x_i + W x_j)``. Edge features
    add a linear term inside the LeakyReLU, which is 0 on self-loops.

    Args:
        heads: The number of heads.
        v2: Use GATv2's scores, which are computed in chunks, and again for backward.
        concat: Concatenate heads of width ``hidden / heads``. Otherwise average heads of width
            ``hidden``.
        attention_dropout: Applied to the attention weights.
        negative_slope: Of the LeakyReLU.
        self_loops: Let each node attend to itself.
    """

    reads = frozenset({"edge_attr"})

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
        check_count("heads", heads)
        check_range("attention_dropout", attention_dropout, 0, 1, "[)")
        check_range("negative_slope", negative_slope, ends="[)")
        if concat and self.conv_dim % heads:
            half = ", half of which the ego channel takes" if self.ego else ""
            raise InputError(
                f"heads={heads} does not divide hidden={self.hidden}, the width over all "
                f"heads{half}. Use a multiple of {heads * (1 + self.ego)}, or concat=False."
            )
        self.heads, self.v2, self.concat, self.self_loops = heads, v2, concat, self_loops
        self.attention_dropout, self.negative_slope = attention_dropout, negative_slope

    def make_conv(self, in_dim: int, out_dim: int, spec: GraphSpec) -> nn.Module:
        return GATLayer(in_dim, out_dim, self, spec.num_edge_features)

    def convolve(self, index: int, x: Features, block: Block, batch: Batch) -> Tensor:
        return self.convs[index](x, block, self.edge_features(batch, block))


class GATLayer(nn.Module):
    def __init__(self, in_dim: int, out_dim: int, options: GAT, edge_dim: int) -> None:
        super().__init__()
        self.heads, self.v2, self.concat = options.heads, options.v2, options.concat
        self.dropout, self.slope = options.attention_dropout, options.negative_slope
        self.self_loops = options.self_loops
        size = out_dim // self.heads if self.concat else out_dim
        self.source = nn.Linear(in_dim, self.heads * size, bias=self.v2)
        nn.init.xavier_uniform_(self.source.weight)
        if self.v2:
            self.target = nn.Linear(in_dim, self.heads * size)
            nn.init.xavier_uniform_(self.target.weight)
        # v1 has a vector for the destination, then one for the source.
        vectors = [
            nn.init.xavier_uniform_(torch.empty(self.heads, size)) for _ in range(2 - self.v2)
        ]
        self.vectors = nn.Parameter(torch.stack(vectors))
        self.bias = nn.Parameter(torch.zeros(out_dim))
        if edge_dim:
            self.edge = nn.Linear(edge_dim, self.heads * (size if self.v2 else 1), bias=False)

    def forward(self, x: Features, block: Block, attr: Tensor | None = None) -> Tensor:
        edges = block.with_self_loops() if self.self_loops else block
        if attr is not None and self.self_loops:
            attr = block.on_self_looped(attr)
        # The sampling weights keep the self-loop, which is never sampled away, at its exact share.
        attend = self._v2 if self.v2 else self._v1
        out = attend(x, edges.csr, edges.sample_weight, attr, self.bias if self.concat else None)
        if self.concat:
            return out
        return out.unflatten(1, (self.heads, len(self.bias))).mean(1).add_(self.bias)

    def _v1(
        self, x: Features, csr: CSR, prior: Tensor | None, attr: Tensor | None, bias: Tensor | None
    ) -> Tensor:
        values = ops.linear(x, self.source)
        # One product with a block-diagonal matrix gives every head's two halves of the score.
        blocks = torch.diag_embed(self.vectors.transpose(1, 2)).permute(0, 3, 2, 1)
        halves = affine(values.to(blocks.dtype), blocks.reshape(2 * self.heads, values.shape[1]))
        ends = halves[: csr.num_rows, : self.heads], halves[:, self.heads :]
        own, p = None if attr is None else self.edge(attr), self.dropout * self.training
        return ops.attend(csr, values, *ends, self.slope, edges=own, prior=prior, bias=bias, p=p)

    def _v2(
        self, x: Features, csr: CSR, prior: Tensor | None, attr: Tensor | None, bias: Tensor | None
    ) -> Tensor:
        values = ops.linear(x, self.source)
        given = ops.linear(head(x, csr.num_rows), self.target), values, self.vectors[0]
        if attr is None:
            scores = ops.edge_apply(csr, partial(_v2, self.slope), *given)
        else:
            function = partial(_v2_with_edges, self.slope)
            scores = ops.edge_apply(csr, function, *given, self.edge.weight, edges=[attr])
        weights = ops.edge_softmax(csr, scores if prior is None else scores + prior.log()[:, None])
        out = ops.spmm(csr, values, ops.dropout(weights, self.dropout, self.training))
        return out if bias is None else out.add_(bias)


def _v2(slope: float, dst: Tensor, src: Tensor, vector: Tensor) -> Tensor:
    return (leaky_relu(dst + src, slope).unflatten(1, vector.shape) * vector).sum(2)


def _v2_with_edges(
    slope: float, dst: Tensor, src: Tensor, attr: Tensor, vector: Tensor, edge: Tensor
) -> Tensor:
    return _v2(slope, torch.addmm(dst, attr, edge.t()), src, vector)
