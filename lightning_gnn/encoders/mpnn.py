"""Message passing with both endpoints and edge features."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_gnn import ops
from lightning_gnn.encoders.stack import LayerStack
from lightning_gnn.errors import InputError, check_choice, check_count
from lightning_gnn.graph import Batch, Block, GraphSpec
from lightning_gnn.graph.features import Features, head


class MPNN(LayerStack):
    """Message passing (Gilmer et al. 2017): ``W1 x_i + W2 aggregate(m_ij) + b``.

    A message is ``m_ij = ReLU(A x_i + B x_j + C e_ij + c_r)``, from both ends, the edge's features
    and a vector for its relation. Messages are computed in chunks, and again for backward.

    Args:
        aggregation: Over a node's incoming edges. ``attention`` is the mean under the softmax of a
            linear function of each message.
        heads: For ``attention``: each weights an equal part of the message. By default 4.
    """

    reads = frozenset({"edge_attr", "edge_type"})

    def __init__(
        self,
        *,
        aggregation: Literal["sum", "mean", "max", "attention"] = "mean",
        heads: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        check_choice("aggregation", aggregation, ("sum", "mean", "max", "attention"))
        if heads is not None and aggregation != "attention":
            raise InputError("heads has no effect alone. Set aggregation='attention' too.")
        self._heads = (4 if heads is None else heads) if aggregation == "attention" else 1
        check_count("heads", self._heads)
        if self.conv_dim % self._heads:
            raise InputError(f"{self._heads} heads do not divide {self.conv_dim}. Change hidden.")
        self.aggregation = aggregation

    def make_conv(self, in_dim: int, out_dim: int, spec: GraphSpec) -> nn.Module:
        return MPNNLayer(in_dim, out_dim, spec, self.aggregation, self._heads)

    def convolve(self, index: int, x: Features, block: Block, batch: Batch) -> Tensor:
        typed = self.spec is not None and self.spec.num_relations > 1
        types = batch.edge_type[: block.csr.num_edges] if typed else None
        return self.convs[index](x, block, self.edge_features(batch, block), types)


class MPNNLayer(nn.Module):
    def __init__(
        self, in_dim: int, out_dim: int, spec: GraphSpec, aggregation: str, heads: int
    ) -> None:
        super().__init__()
        self.aggregation, self.heads = aggregation, heads
        self.target, self.source = nn.Linear(in_dim, out_dim), nn.Linear(in_dim, out_dim, False)
        self.root, self.update = nn.Linear(in_dim, out_dim, False), nn.Linear(out_dim, out_dim)
        if spec.num_edge_features:
            self.edge = nn.Linear(spec.num_edge_features, out_dim, False)
        if spec.num_relations > 1:
            self.relations = nn.Parameter(0.1 * torch.randn(spec.num_relations, out_dim))
        if aggregation == "attention":
            self.score = nn.Linear(out_dim, heads, False)

    def forward(
        self, x: Features, block: Block, attr: Tensor | None, types: Tensor | None
    ) -> Tensor:
        own, csr = head(x, block.num_dst), block.csr
        ends = ops.linear(own, self.target), ops.linear(x, self.source)
        nothing = ends[1].new_empty(csr.num_edges, 0)
        edges = [nothing if values is None else values for values in (attr, types)]
        maps = (
            nothing[:0] if attr is None else self.edge.weight,
            nothing[:0] if types is None else self.relations,
        )
        weight = block.sample_weight
        if self.aggregation == "max":
            total = ops.edge_apply(csr, _message, *ends, *maps, edges=edges, reduce="max")
        else:
            if self.aggregation == "attention":
                scores = ops.edge_apply(csr, _score, *ends, *maps, self.score.weight, edges=edges)
                scores = scores if weight is None else scores + weight.log()[:, None]
                weight = ops.edge_softmax(csr, scores)
            elif weight is not None:
                weight = weight[:, None]
            function, edges = (_message, edges) if weight is None else (_weighted, [weight, *edges])
            total = ops.edge_apply(csr, function, *ends, *maps, edges=edges, reduce="sum")
        if self.aggregation == "mean":
            total = total / block.degree()[: block.num_dst, None].clamp(min=1)
        return ops.linear(own, self.root) + self.update(total.to(self.update.weight.dtype))


def _message(
    dst: Tensor, src: Tensor, attr: Tensor, types: Tensor, edge: Tensor, relations: Tensor
) -> Tensor:
    total = dst + src
    if edge.numel():
        total = torch.addmm(total, attr, edge.t())
    if relations.numel():
        total = total + relations.index_select(0, types)
    return total.relu()


def _score(*arguments: Tensor) -> Tensor:
    return functional.linear(_message(*arguments[:-1]), arguments[-1])


def _weighted(dst: Tensor, src: Tensor, weight: Tensor, *arguments: Tensor) -> Tensor:
    messages = _message(dst, src, *arguments)
    parts = messages.unflatten(1, (weight.shape[1], messages.shape[1] // weight.shape[1]))
    return (parts * weight[:, :, None]).flatten(1)
