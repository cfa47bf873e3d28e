"""Neural Bellman-Ford networks."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from lightning_gnn import ops
from lightning_gnn.encoders.base import Encoder
from lightning_gnn.encoders.passes import Pass
from lightning_gnn.encoders.rgcn import edge_types
from lightning_gnn.errors import MAX_DEPTH, MAX_WIDTH, check_choice, check_count, check_range
from lightning_gnn.graph import CSR, Batch, Block, GraphSpec
from lightning_gnn.graph.devices import placed
from lightning_gnn.graph.features import Features, dense


class _Groups(NamedTuple):
    """A block's edges in groups, one for each destination and relation.

    Attributes:
        block: The block.
        sources: A row for each group, with its sources.
        order: The block's slot of each of these edges. This and the rest need several relations.
        groups: A row for each destination, with its groups.
        relation: ``[groups]``.
    """

    block: Block
    sources: CSR
    order: Any = None
    groups: Any = None
    relation: Any = None


class NBFNet(Encoder):
    """Neural Bellman-Ford network: scores a link by the paths that lead to its target.

    For each query, a source ``u`` with a relation ``q``, it passes messages outward from ``u``:

        b_v = [v = u] z_q + W x_v
        m_v = b_v + Σ h_w ⊙ (W_r z_q + c_r) over the edges (w, r, v)
        h_v' = h_v + ReLU(LayerNorm(W' [h_v, m_v])),  starting from h = b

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
        dropout: float = 0.2,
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
        """Create the queries' embeddings, and each layer's maps of the relations and its update."""
        relations, width = max(1, spec.num_relations), self.hidden
        self.input = nn.Linear(spec.num_features, width, bias=False) if spec.num_features else None
        self.queries = nn.Parameter(torch.randn(2 * relations, width))
        self.relations = nn.ModuleList(
            nn.Linear(width, relations * width) for _ in range(self.layers)
        )
        self._num_relations = relations
        self.updates = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(self.layers))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(self.layers))

    def encode(self, batch: Batch) -> Tensor:
        """The seeds' states if every node is the source of the mean query."""
        *_, (_, last) = self.states(batch)
        return batch.at_seeds(last)

    def states(self, batch: Batch) -> Iterator[tuple[str, Tensor]]:
        """Yield each layer's output."""
        boundary = self._with_inputs(self._mean_query.expand(batch.num_nodes, 1, -1), batch)
        for number, state in enumerate(self._layers(batch, boundary, self._mean_query), 1):
            yield f"layer_{number}", state[:, 0]

    def passes(self) -> list[Pass] | None:
        """One pass for ``b``, and one for each layer."""

        def boundary(batch: Batch, rows: Sequence[Features]) -> Tensor:
            return self._with_inputs(self._mean_query.expand(batch.num_nodes, 1, -1), batch)[:, 0]

        def layer(index: int, batch: Batch, rows: Sequence[Features]) -> Tensor:
            first, latest = (dense(x)[:, None] for x in (rows[0], rows[-1]))
            edges = _by_relation(batch, batch.blocks(1)[0], self._num_relations)
            return self._layer(index, latest, first, self._mean_query, edges)[:, 0]

        passes = [Pass(boundary, self.hidden, features=True)]
        for index in range(self.layers):
            passes.append(Pass(partial(layer, index), self.hidden, (0, index)[: index + 1], hops=1))
        return passes

    def encode_queries(self, batch: Batch, sources: Tensor, relations: Tensor) -> Tensor:
        """``[seeds, queries, hidden]`` the seeds' states for each query."""
        queries = self.queries.index_select(0, relations)
        places = batch.seed_index[sources], torch.arange(len(sources), device=sources.device)
        marks = queries.new_zeros(batch.num_nodes, *queries.shape).index_put(places, queries)
        *_, last = self._layers(batch, self._with_inputs(marks, batch), queries)
        return batch.at_seeds(last)

    @property
    def _mean_query(self) -> Tensor:
        return self.queries.mean(0, keepdim=True)

    def _with_inputs(self, marks: Tensor, batch: Batch) -> Tensor:
        if self.input is None:
            return marks
        return marks + ops.linear(self.inputs(batch), self.input)[:, None]

    def _layers(self, batch: Batch, boundary: Tensor, queries: Tensor) -> Iterator[Tensor]:
        """Each layer's ``[nodes, queries, hidden]`` states."""
        state = boundary
        for index, block in enumerate(batch.blocks(self.layers)):
            edges = _by_relation(batch, block, self._num_relations)
            state = self._layer(index, state, boundary, queries, edges)
            yield state

    def _layer(
        self, index: int, state: Tensor, boundary: Tensor, queries: Tensor, edges: _Groups
    ) -> Tensor:
        """Messages of one relation share their factor, so they are summed first and not stored."""
        block, dtype = edges.block, self._precision.dtype
        factors = self.relations[index](queries).unflatten(1, (-1, self.hidden))
        factors = factors.transpose(0, 1).flatten(1)
        weight = block.sample_weight
        if weight is not None and edges.order is not None:
            weight = weight.index_select(0, edges.order)
        messages = ops.spmm(edges.sources, state[: block.num_src].flatten(1), weight)
        if edges.groups is None:
            messages = messages * factors
        else:
            messages = ops.spmm(edges.groups, messages * factors.index_select(0, edges.relation))
        if self.aggregation == "mean":
            messages = messages / block.degree()[: block.num_dst, None].clamp(min=1)

        state = state[: block.num_dst]
        total = boundary[: block.num_dst] + messages.to(dtype).view_as(state)
        update = self.norms[index](self.updates[index](torch.cat([state, total], 2)).to(dtype))
        return state + ops.relu(update.flatten(1), self.dropout, self.training).view_as(state)


def _by_relation(batch: Batch, block: Block, num_relations: int) -> _Groups:
    if num_relations == 1:
        return _Groups(block, block.csr)

    def group() -> tuple[Any, ...]:
        # Sorting on a GPU would make its host wait for the sizes, so the host's copy is sorted.
        device, csr = block.csr.device, block.csr.host or block.csr
        keys = csr.row.long() * num_relations + edge_types(batch, csr.device)[: csr.num_edges]
        keys, group_of_edge = keys.unique(return_inverse=True)
        sources, order = CSR.from_pairs(group_of_edge, csr.col, len(keys), csr.num_cols)
        numbers = torch.arange(len(keys), device=keys.device)
        groups = CSR.from_pairs(keys // num_relations, numbers, csr.num_rows, len(keys))[0]
        order, relation = placed(order, device), placed(keys % num_relations, device)
        return sources.to(device), order, groups.to(device), relation

    return _Groups(block, *block.cached(("by_relation", num_relations), group))
