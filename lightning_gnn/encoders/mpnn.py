"""Message passing with both endpoints and edge features."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_gnn import ops
from lightning_gnn.encoders.stack import LayerStack
from lightning_gnn.errors import MAX_WIDTH, InputError, check_choice, check_count
from lightning_gnn.graph import Batch, Block, GraphSpec
from lightning_gnn.graph.features import Features, head
from lightning_gnn.ops.edgewise import softmax_with_prior
from lightning_gnn.ops.products import as_columns


class MPNN(LayerStack):
    """Message passing neural network, for edge features and heterogeneous graphs.

        m_ij = ReLU(A x_i + B x_j + C e_ij + c_r)
        x_i' = W_1 x_i + W_2 aggregate_j(m_ij) + b

    A message depends on both endpoints, the edge's features ``e_ij`` and an embedding ``c_r`` of
    its edge type. Messages are computed in chunks, and again for backward.
    It maps a ``Batch`` to ``[seeds, out_dim]``, and also takes the options of ``LayerStack``.

    After Gilmer et al. 2017, "Neural Message Passing for Quantum Chemistry",
    https://arxiv.org/abs/1704.01212.

    Args:
        aggregation: How to aggregate a node's incoming messages. ``attention`` is their mean under
            the softmax of a linear function of each message.
        heads: For ``attention``, the number of heads, each of which weights an equal part of the
            message. By default 4.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.encoders import MPNN
        >>> graph = Graph([[0, 1, 2], [1, 2, 0]], torch.randn(3, 5), edge_attr=torch.randn(3, 2))
        >>> MPNN(hidden=8).build(graph.spec)(graph.as_batch()).shape
        torch.Size([3, 8])
    """

    reads = frozenset({"edge_attr", "edge_type"})
    compact_inputs = True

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
        default_heads = 4 if aggregation == "attention" else 1
        self._heads = default_heads if heads is None else heads
        check_count("heads", self._heads, most=MAX_WIDTH)
        if self.conv_dim % self._heads:
            raise InputError(f"{self._heads} heads do not divide {self.conv_dim}. Change hidden.")
        self.aggregation = aggregation

    def make_conv(self, in_dim: int, out_dim: int, spec: GraphSpec) -> nn.Module:
        """Create an ``MPNNLayer`` for the data's edge features and edge types."""
        return MPNNLayer(in_dim, out_dim, spec, self.aggregation, self._heads)

    def convolve(self, index: int, x: Features, block: Block, batch: Batch) -> Tensor:
        """Pass the edge features and the edge types too."""
        typed = self.spec is not None and self.spec.num_relations > 1
        types = batch.edge_type[: block.csr.num_edges] if typed else None
        return self.convs[index](x, block, self.edge_features(batch, block), types)


class MPNNLayer(nn.Module):
    """One MPNN convolution."""

    def __init__(
        self, in_dim: int, out_dim: int, spec: GraphSpec, aggregation: str, heads: int
    ) -> None:
        super().__init__()
        self.aggregation = aggregation
        self.heads = heads
        self.target = nn.Linear(in_dim, out_dim)
        self.source = nn.Linear(in_dim, out_dim, bias=False)
        self.root = nn.Linear(in_dim, out_dim, bias=False)
        self.update = nn.Linear(out_dim, out_dim)
        if spec.num_edge_features:
            self.edge = nn.Linear(spec.num_edge_features, out_dim, bias=False)
        if spec.num_relations > 1:
            self.relations = nn.Parameter(0.1 * torch.randn(spec.num_relations, out_dim))
        if aggregation == "attention":
            self.score = nn.Linear(out_dim, heads, bias=False)

    def forward(
        self, x: Features, block: Block, attr: Tensor | None, types: Tensor | None
    ) -> Tensor:
        csr = block.csr
        x_dst = head(x, block.num_dst)
        dst = ops.linear(x_dst, self.target)
        src = ops.linear(x, self.source)
        # edge_apply takes only tensors, so empty ones stand for what the graph lacks.
        absent = src.new_empty(csr.num_edges, 0)
        edges = [absent if values is None else values for values in (attr, types)]
        edge_matrix = absent[:0] if attr is None else self.edge.weight
        relations = absent[:0] if types is None else self.relations

        def apply(function: Any, *parameters: Tensor, **options: Any) -> Tensor:
            return ops.edge_apply(
                csr, function, dst, src, edge_matrix, relations, *parameters, **options
            )

        weight = block.sample_weight
        if self.aggregation == "attention":
            weight = softmax_with_prior(csr, apply(_score, self.score.weight, edges=edges), weight)
        if self.aggregation == "max":
            total = apply(_message, edges=edges, reduce="max")
        elif weight is None:
            total = apply(_message, edges=edges, reduce="sum")
        else:
            total = apply(_weighted_message, edges=[as_columns(csr, weight), *edges], reduce="sum")
        if self.aggregation == "mean":
            total = total / block.degree()[: block.num_dst, None].clamp(min=1)
        return ops.linear(x_dst, self.root) + self.update(total.to(self.update.weight.dtype))


def _message(
    dst: Tensor, src: Tensor, attr: Tensor, types: Tensor, edge_matrix: Tensor, relations: Tensor
) -> Tensor:
    total = dst + src
    if edge_matrix.numel():
        total = torch.addmm(total, attr, edge_matrix.t())
    if relations.numel():
        total = total + relations.index_select(0, types)
    return total.relu()


def _score(*arguments: Tensor) -> Tensor:
    """Takes the arguments of ``_message``, then the matrix that maps a message to its scores."""
    return functional.linear(_message(*arguments[:-1]), arguments[-1])


def _weighted_message(dst: Tensor, src: Tensor, weight: Tensor, *arguments: Tensor) -> Tensor:
    messages = _message(dst, src, *arguments)
    by_head = messages.unflatten(1, (weight.shape[1], messages.shape[1] // weight.shape[1]))
    return (by_head * weight[:, :, None]).flatten(1)
