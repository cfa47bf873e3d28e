"""Neural Bellman-Ford networks."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

from lightning_gnn import ops
from lightning_gnn.encoders.base import Encoder
from lightning_gnn.encoders.passes import Pass
from lightning_gnn.errors import MAX_DEPTH, MAX_WIDTH, check_choice, check_count, check_range
from lightning_gnn.graph import Batch, Block, GraphSpec
from lightning_gnn.graph.features import Features, dense


class NBFNet(Encoder):
    """Neural Bellman-Ford network: scores a link by the paths that lead to its target.

    For each query, a source ``u`` with a relation ``q``, it passes messages outward from ``u``:

        b_v = [v = u] z_q + W x_v
        h_v' = h_v + ReLU(LayerNorm(W' [h_v, b_v + Σ h_w ⊙ z_r over the edges (w, r, v)]))

    The task's scorer then reads ``h_u`` and ``h_v``. Nodes without features get no embeddings, so
    a model predicts links between entities that it never saw, also in another graph with the
    same relations. In return each query costs a pass over the edges, and ``(u, v)`` and ``(v, u)``
    may score differently. A directed graph needs ``add_reverse_edges=True``.

    Under other tasks, which have no queries, it is an ordinary encoder: every node is a source.

    Zhu et al. 2021, "Neural Bellman-Ford Networks: A General Graph Neural Network Framework for
    Link Prediction", https://arxiv.org/abs/2106.06935.

    Args:
        hidden: The width of the states.
        layers: The length of the longest path.
        aggregation: How a node combines its messages.
        dropout: The dropout rate on each layer's update.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.encoders import NBFNet
        >>> graph = Graph([[0, 1, 2], [1, 2, 0]], edge_attrs={"edge_type": [0, 1, 0]})
        >>> encoder = NBFNet(hidden=8).build(graph.spec)
        >>> sources, relations = torch.tensor([[0, 2], [0, 2]])
        >>> encoder.encode_queries(graph.as_batch(), sources, relations).shape
        torch.Size([3, 2, 8])
    """

    reads = frozenset({"edge_type"})
    reads_queries = True
    compact_inputs = True

    def __init__(
        self,
        hidden: int = 32,
        layers: int = 3,
        aggregation: Literal["sum", "mean"] = "sum",
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        check_count("hidden", hidden, most=MAX_WIDTH)
        check_count("layers", layers, most=MAX_DEPTH)
        check_choice("aggregation", aggregation, ("sum", "mean"))
        check_range("dropout", dropout, 0, 1, "[)")
        self.hidden = self.out_dim = hidden
        self.layers = self.hops = layers
        self.aggregation = aggregation
        self.dropout = dropout

    def make_weights(self, spec: GraphSpec) -> None:
        """Create the embeddings of the queries and the relations, and each layer's update."""
        relations, width = max(1, spec.num_relations), self.hidden
        self.input = nn.Linear(spec.num_features, width, bias=False) if spec.num_features else None
        self.queries = nn.Parameter(torch.randn(2 * relations, width))
        self.relations = nn.Parameter(torch.randn(self.layers, relations, width))
        self.updates = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(self.layers))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(self.layers))

    def encode(self, batch: Batch) -> Tensor:
        """The seeds' states if every node is the source of the mean query."""
        *_, (_, last) = self.states(batch)
        return batch.at_seeds(last)

    def states(self, batch: Batch) -> Iterator[tuple[str, Tensor]]:
        """Yield each layer's output."""
        for number, state in enumerate(self._layers(batch, self._of_all_sources(batch)), 1):
            yield f"layer_{number}", state[:, 0]

    def passes(self) -> list[Pass] | None:
        """One pass for ``b``, and one for each layer."""

        def boundary(batch: Batch, rows: Sequence[Features]) -> Tensor:
            return self._of_all_sources(batch)[:, 0]

        def layer(index: int, batch: Batch, rows: Sequence[Features]) -> Tensor:
            first, latest = (dense(x)[:, None] for x in (rows[0], rows[-1]))
            return self._layer(index, latest, first, batch.blocks(1)[0], batch)[:, 0]

        passes = [Pass(boundary, self.hidden, features=True)]
        for index in range(self.layers):
            passes.append(Pass(partial(layer, index), self.hidden, (0, index)[: index + 1], hops=1))
        return passes

    def encode_queries(self, batch: Batch, sources: Tensor, relations: Tensor) -> Tensor:
        """``[seeds, queries, hidden]`` the seeds' states for each query."""
        marks = self.queries.new_zeros(batch.num_nodes, len(sources), self.hidden)
        places = batch.seed_index[sources], torch.arange(len(sources), device=sources.device)
        marks = marks.index_put(places, self.queries.index_select(0, relations))
        *_, last = self._layers(batch, self._with_inputs(marks, batch))
        return batch.at_seeds(last)

    def _of_all_sources(self, batch: Batch) -> Tensor:
        return self._with_inputs(self.queries.mean(0).expand(batch.num_nodes, 1, -1), batch)

    def _with_inputs(self, marks: Tensor, batch: Batch) -> Tensor:
        if self.input is None:
            return marks
        return marks + ops.linear(self.inputs(batch), self.input)[:, None]

    def _layers(self, batch: Batch, boundary: Tensor) -> Iterator[Tensor]:
        """Each layer's ``[nodes, queries, hidden]`` states."""
        state = boundary
        for index, block in enumerate(batch.blocks(self.layers)):
            state = self._layer(index, state, boundary, block, batch)
            yield state

    def _layer(
        self, index: int, state: Tensor, boundary: Tensor, block: Block, batch: Batch
    ) -> Tensor:
        dtype = self._precision.dtype
        messages = self._messages(index, state[: block.num_src], block, batch)
        state = state[: block.num_dst]
        inputs = torch.cat([state, boundary[: block.num_dst] + messages.to(dtype)], 2)
        update = self.norms[index](self.updates[index](inputs).to(dtype))
        return state + ops.relu(update.flatten(1), self.dropout, self.training).view_as(state)

    def _messages(self, index: int, state: Tensor, block: Block, batch: Batch) -> Tensor:
        """One sparse product serves all queries, and stores no message."""
        relations, weight = self.relations[index], block.sample_weight
        shape = block.num_dst, *state.shape[1:]
        if len(relations) == 1:
            sums = ops.spmm(block.csr, state.flatten(1), weight).view(shape) * relations
        else:  # Each channel is a head, which an edge weights by its relation's entry.
            factors = relations.index_select(0, batch.edge_type[: block.csr.num_edges])
            factors = factors if weight is None else factors * weight[:, None]
            sums = ops.spmm(block.csr, state.mT.flatten(1), factors)
            sums = sums.view(shape[0], shape[2], shape[1]).mT
        if self.aggregation == "sum":
            return sums
        return sums / block.degree()[: block.num_dst, None, None].clamp(min=1)
