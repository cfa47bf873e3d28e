"""Temporal graph attention."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from lightning_gnn import ops
from lightning_gnn.encoders.stack import LayerStack
from lightning_gnn.errors import MAX_WIDTH, InputError, check_choice, check_count, check_range
from lightning_gnn.graph import CSR, Batch, Block, GraphSpec
from lightning_gnn.graph.features import Features, head
from lightning_gnn.ops.ages import encode_ages
from lightning_gnn.ops.edgewise import softmax_with_prior

# The width of a relation's embedding.
RELATION_WIDTH = 8


class TGAT(LayerStack):
    """Temporal graph attention, for the sampler ``temporal``.

    Each head computes, with the softmax over the edges into ``i`` before the seed's cut-off time:

        s_ij = (Q x_i · K x_j + Q' x_i · z_ij) / sqrt(head width)
        h_i = Σ_j softmax(s_ij) [V x_j, z_ij]
        x_i' = MLP([h_i, x_i])

    ``z_ij`` joins an encoding of the edge's age at the cut-off, whether the edge is an added
    reverse, its features, and an embedding of its edge type.
    It maps a ``Batch`` to ``[seeds, out_dim]``, and also takes the options of ``LayerStack``.

    After Xu et al. 2020, "Inductive Representation Learning on Temporal Graphs".

    Args:
        heads: The number of attention heads.
        time_dim: The width of the time encoding, an even number.
        time_encoding: ``log`` takes waves of the age's logarithm, and so suits any unit of time.
            ``linear`` takes ``cos(age / 10^k)`` for ``k`` from 0 to 9, which suits seconds. Both
            are fixed, which trains more stably than learned frequencies (Cong et al. 2023).
        attention_dropout: The dropout probability on the attention weights.

    Example:
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.encoders import TGAT
        >>> graph = Graph([[0, 1], [1, 2]], num_nodes=3, edge_attrs={"edge_time": [10, 20]})
        >>> TGAT(hidden=8, time_dim=4).build(graph.spec).out_dim
        8
    """

    reads = frozenset({"edge_attr", "edge_type", "edge_time"})
    compact_inputs = True

    def __init__(
        self,
        *,
        heads: int = 2,
        time_dim: int = 16,
        time_encoding: Literal["log", "linear"] = "log",
        attention_dropout: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        check_count("heads", heads, most=MAX_WIDTH)
        check_count("time_dim", time_dim, 2, most=MAX_WIDTH)
        check_choice("time_encoding", time_encoding, ("log", "linear"))
        check_range("attention_dropout", attention_dropout, 0, 1, "[)")
        if self.conv_dim % heads:
            raise InputError(f"heads={heads} does not divide {self.conv_dim}. Change hidden.")
        if time_dim % 2:
            raise InputError(f"time_dim={time_dim} cannot work. Use an even number.")
        self.heads = heads
        self.time_dim = time_dim
        self.time_encoding = time_encoding
        self.attention_dropout = attention_dropout

    def make_weights(self, spec: GraphSpec) -> None:
        """Also create the edge types' embeddings, which all layers share."""
        typed = spec.num_relations > 1
        self.relations = nn.Embedding(spec.num_relations, RELATION_WIDTH) if typed else None
        super().make_weights(spec)

    def make_conv(self, in_dim: int, out_dim: int, spec: GraphSpec) -> nn.Module:
        """Create a ``TGATLayer`` for the width of ``z_ij``."""
        width = self.time_dim + 1 + spec.num_edge_features
        width += 0 if self.relations is None else RELATION_WIDTH
        return TGATLayer(in_dim, out_dim, width, self.heads, self.attention_dropout)

    def convolve(self, index: int, x: Features, block: Block, batch: Batch) -> Tensor:
        """Pass each edge's ``z_ij`` too."""
        count = block.csr.num_edges
        key = ("tgat", self.time_encoding, self.time_dim)
        parts = [block.cached(key, lambda: self._time_and_direction(batch, count))]
        features = self.edge_features(batch, block)
        if features is not None:
            parts.append(features)
        if self.relations is not None:
            parts.append(self.relations(batch.edge_type[:count]))
        edge_inputs = torch.cat([part.to(self._precision.dtype) for part in parts], 1)
        return self.convs[index](x, block, edge_inputs)

    def _time_and_direction(self, batch: Batch, count: int) -> Tensor:
        ages = batch.edge_ages()[:count]
        if self.time_encoding == "log":
            waves = encode_ages(ages, self.time_dim)
        else:
            waves = (ages[:, None] * torch.logspace(0, -9, self.time_dim, device=ages.device)).cos()
        directed = "edge_reversed" in batch and not batch.graph.names.undirected
        is_reverse = batch.edge_reversed[:count] if directed else torch.zeros_like(ages)
        return torch.cat([waves, is_reverse[:, None]], 1)


class TGATLayer(nn.Module):
    """One TGAT convolution.

    The edge inputs are never projected to the hidden width, which would take ``[edges, hidden]``
    memory. Instead the query is mapped to their width, and their weighted mean is projected.
    """

    def __init__(
        self, in_dim: int, out_dim: int, edge_dim: int, heads: int, dropout: float
    ) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = dropout
        self.query = nn.Linear(in_dim, out_dim)
        self.edge_query = nn.Linear(in_dim, heads * edge_dim)
        self.key = nn.Linear(in_dim, out_dim, bias=False)
        self.value = nn.Linear(in_dim, out_dim)
        self.own = nn.Linear(in_dim, out_dim)  # the root weight, under its name in checkpoints
        self.merge = nn.Linear(out_dim + heads * edge_dim, out_dim, bias=False)
        self.out = nn.Linear(out_dim, out_dim)

    def forward(self, x: Features, block: Block, edge_inputs: Tensor) -> Tensor:
        csr, heads = block.csr, self.heads
        x_dst = head(x, block.num_dst)
        # The same edges, with each one's own row of edge_inputs as its source.
        edge_ids = torch.arange(csr.num_edges, dtype=torch.int32, device=csr.device)
        by_edge = block.cached("each_edge", lambda: CSR(csr.rowptr, edge_ids, csr.num_edges))
        edge_inputs = edge_inputs.repeat(1, heads)

        scores = ops.sddmm(csr, ops.linear(x_dst, self.query), ops.linear(x, self.key), heads)
        scores = scores + ops.sddmm(by_edge, ops.linear(x_dst, self.edge_query), edge_inputs, heads)
        scores = scores * (self.key.out_features // heads) ** -0.5
        attention = softmax_with_prior(csr, scores, block.sample_weight)
        attention = ops.dropout(attention, self.dropout, self.training)

        values = ops.spmm(csr, ops.linear(x, self.value), attention)
        messages = torch.cat([values, ops.spmm(by_edge, edge_inputs, attention)], 1)
        hidden = self.merge(messages.to(self.merge.weight.dtype)) + ops.linear(x_dst, self.own)
        return self.out(hidden.relu().to(self.out.weight.dtype))
