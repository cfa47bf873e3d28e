"""Temporal graph attention."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_gnn import ops
from lightning_gnn.encoders.stack import LayerStack
from lightning_gnn.errors import InputError, check_choice, check_count, check_range
from lightning_gnn.graph import CSR, Batch, Block, GraphSpec
from lightning_gnn.graph.features import Features, head
from lightning_gnn.ops.ages import encode_ages

# The width of a relation's learned vector.
RELATION_WIDTH = 8


class TGAT(LayerStack):
    """Temporal graph attention (Xu et al. 2020), for the sampler ``temporal``.

    A node attends to its edges. Each is described by its source's vector, its features, its
    relation, whether it is an added reverse, and its age at the seed's cut-off. An MLP joins the
    result with the node's own vector.

    Args:
        heads: The number of heads.
        time_dim: The width of the time encoding, an even number.
        time_encoding: ``log`` takes waves of the age's logarithm, and so suits any unit of time.
            ``linear`` takes ``cos(age / 10^k)`` for ``k`` from 0 to 9, which suits seconds. Both
            are fixed, which trains more stably than learned frequencies (Cong et al. 2023).
        attention_dropout: Applied to the attention weights.
    """

    reads = frozenset({"edge_attr", "edge_type", "edge_time"})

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
        check_count("heads", heads)
        check_count("time_dim", time_dim, 2)
        check_choice("time_encoding", time_encoding, ("log", "linear"))
        check_range("attention_dropout", attention_dropout, 0, 1, "[)")
        if self.conv_dim % heads:
            raise InputError(f"heads={heads} does not divide {self.conv_dim}. Change hidden.")
        if time_dim % 2:
            raise InputError(f"time_dim={time_dim} cannot work. Use an even number.")
        self.heads, self.time_dim, self.time_encoding = heads, time_dim, time_encoding
        self.attention_dropout = attention_dropout

    def make_weights(self, spec: GraphSpec) -> None:
        typed = spec.num_relations > 1
        self.relations = nn.Embedding(spec.num_relations, RELATION_WIDTH) if typed else None
        super().make_weights(spec)

    def make_conv(self, in_dim: int, out_dim: int, spec: GraphSpec) -> nn.Module:
        width = self.time_dim + 1 + spec.num_edge_features
        width += 0 if self.relations is None else RELATION_WIDTH
        return TGATLayer(in_dim, out_dim, width, self.heads, self.attention_dropout)

    def convolve(self, index: int, x: Features, block: Block, batch: Batch) -> Tensor:
        count, dtype = block.csr.num_edges, self._precision.dtype
        parts = [
            block.cached(
                ("tgat", self.time_encoding, self.time_dim), lambda: self._when(batch, count)
            )
        ]
        if (features := self.edge_features(batch, block)) is not None:
            parts.append(features)
        if self.relations is not None:
            parts.append(self.relations(batch.edge_type[:count]))
        return self.convs[index](x, block, torch.cat([part.to(dtype) for part in parts], 1))

    def _when(self, batch: Batch, count: int) -> Tensor:
        ages = batch.edge_ages()[:count]
        if self.time_encoding == "log":
            waves = encode_ages(ages, self.time_dim)
        else:
            waves = (ages[:, None] * torch.logspace(0, -9, self.time_dim, device=ages.device)).cos()
        directed = "edge_reversed" in batch and not batch.graph.names.undirected
        backward = batch.edge_reversed[:count] if directed else torch.zeros_like(ages)
        return torch.cat([waves, backward[:, None]], 1)


class TGATLayer(nn.Module):
    """Edges' descriptions stay narrow: the query is mapped to them, and their mean onwards."""

    def __init__(
        self, in_dim: int, out_dim: int, edge_dim: int, heads: int, dropout: float
    ) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.query, self.edge_query = (
            nn.Linear(in_dim, out_dim),
            nn.Linear(in_dim, heads * edge_dim),
        )
        self.key, self.value = nn.Linear(in_dim, out_dim, bias=False), nn.Linear(in_dim, out_dim)
        self.own = nn.Linear(in_dim, out_dim)
        self.merge = nn.Linear(out_dim + heads * edge_dim, out_dim, bias=False)
        self.out = nn.Linear(out_dim, out_dim)

    def forward(self, x: Features, block: Block, described: Tensor) -> Tensor:
        csr, own, heads = block.csr, head(x, block.num_dst), self.heads
        each = torch.arange(csr.num_edges, dtype=torch.int32, device=csr.device)
        edges = block.cached("each_edge", lambda: CSR(csr.rowptr, each, csr.num_edges))
        described = described.repeat(1, heads)
        scores = ops.sddmm(csr, ops.linear(own, self.query), ops.linear(x, self.key), heads)
        scores = scores + ops.sddmm(edges, ops.linear(own, self.edge_query), described, heads)
        scores = scores * (self.key.out_features // heads) ** -0.5
        if block.sample_weight is not None:
            scores = scores + block.sample_weight.log()[:, None]
        attention = ops.dropout(ops.edge_softmax(csr, scores), self.dropout, self.training)
        values = ops.spmm(csr, ops.linear(x, self.value), attention)
        heard = torch.cat([values, ops.spmm(edges, described, attention)], 1)
        hidden = self.merge(heard.to(self.merge.weight.dtype)) + ops.linear(own, self.own)
        return self.out(functional.relu(hidden).to(self.out.weight.dtype))
