"""An encoder for databases, which tells relations apart and prefers recent rows."""

import json
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from lightning_gnn import ops
from lightning_gnn.encoders.rgcn import RelationPairs, edge_types, matmul_by_relation
from lightning_gnn.encoders.stack import LayerStack
from lightning_gnn.errors import MAX_WIDTH, InputError, check_count
from lightning_gnn.graph import CSR, Batch, Block, GraphSpec, timeline
from lightning_gnn.graph.devices import placed
from lightning_gnn.graph.features import Features, SparseRows, dense, head
from lightning_gnn.graph.reverse import run_starts
from lightning_gnn.ops.ages import encode_ages
from lightning_gnn.ops.edgewise import softmax_with_prior

AGE_WIDTH = 16
# The heads begin with weights that fall by the factor e within so few to so many rows.
WINDOWS = 2.0, 30.0
_FOR_AUTO: list[dict[str, Any]] = [
    {"layers": 1, "lr": 0.003, "weight_decay": 0.0},
    {"dropout": 0.4, "input_dropout": 0.2, "lr": 0.002, "weight_decay": 1e-4},
    {"hidden": 128, "dropout": 0.1, "lr": 0.001, "weight_decay": 0.0},
    {"hidden": 16, "layers": 1, "lr": 0.005, "weight_decay": 1e-3},
    {"layers": 3, "lr": 0.002, "weight_decay": 0.0},
]


class Relational(LayerStack):
    """An encoder for databases and other typed graphs in time, after RelBench's GraphSAGE.

    A first layer maps each node's own columns to ``hidden`` numbers. Each further one computes

        h_i = W x_i + sum over relations r of W_r [sum over j in N_r(i) of a_ij m_ij, log(1 + n_ir)]

    where ``n_ir`` counts the edges before the cut-off, sampled or not. Under cut-offs, the weights
    ``a_ij`` fall exponentially with the number of more recent rows, at a learned rate for each
    relation and head, so the heads are moving averages over short and long windows. Otherwise they
    are equal. The message ``m_ij`` is ``x_j``, scaled and shifted by what the edge holds: its
    features, and its age if edges have times.

    Args:
        heads: The number of windows, each of which gets an equal share of the width.
        dropout: The dropout probability after every layer.
        residual: Add each layer's input to its output.
        norm: Layer or batch normalisation.
        options: Those of ``LayerStack``.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.encoders import Relational
        >>> graph = Graph([[0, 1], [2, 2]], torch.ones(3, 4), edge_attrs={"edge_type": [0, 1]})
        >>> Relational(hidden=8).build(graph.spec)(graph.as_batch()).shape
        torch.Size([3, 8])
    """

    reads = frozenset({"edge_attr", "edge_type"})
    compact_inputs = True
    has_first = True
    portfolio: ClassVar = {
        problem: _FOR_AUTO for problem in ("entities", "edges", "featureless edges", "timed edges")
    }

    def __init__(
        self,
        *,
        heads: int = 4,
        dropout: float = 0.2,
        residual: bool = True,
        norm: Literal["layer", "batch"] | None = "layer",
        **options: Any,
    ) -> None:
        super().__init__(dropout=dropout, residual=residual, norm=norm, **options)
        check_count("heads", heads, most=MAX_WIDTH)
        if self.hidden % heads:
            raise InputError(f"heads={heads} does not divide hidden={self.hidden}. Change one.")
        self.heads = heads

    def make_weights(self, spec: GraphSpec) -> None:
        """Create the first layer too, whose columns are the embeddings of categories."""
        self.columns = nn.Linear(spec.num_features, self.hidden)
        # A row fills few of the columns, so the usual scale would shrink with every category.
        nn.init.normal_(self.columns.weight, std=0.1)
        self._reads_ages = "edge_time" in json.loads(spec.attributes or "{}")
        super().make_weights(replace(spec, num_features=self.hidden))

    def make_conv(self, in_dim: int, out_dim: int, spec: GraphSpec) -> nn.Module:
        """Create a ``RelationalLayer``."""
        edge_dim = spec.num_edge_features + AGE_WIDTH * self._reads_ages
        layer = RelationalLayer(in_dim, out_dim, max(1, spec.num_relations), self.heads, edge_dim)
        if not spec.timed or (spec.targets and not spec.cutoffs):  # no edge is then more recent
            layer.register_buffer("rates", layer._parameters.pop("rates").detach())  # type: ignore[union-attr]
        return layer

    def first(self, x: Features) -> Tensor:
        """Embed each node's own columns, with far outliers drawn in."""
        x = SparseRows(x.csr, x.values.asinh()) if isinstance(x, SparseRows) else dense(x).asinh()
        return ops.relu(ops.linear(x, self.columns))

    def convolve(self, index: int, x: Features, block: Block, batch: Batch) -> Tensor:
        """Pass the edges by relation with their recency, and what they hold."""
        layer: Any = self.convs[index]
        groups = block.cached("relational", lambda: _group_edges(batch, block, len(layer.rates)))
        parts = [] if (features := self.edge_features(batch, block)) is None else [features.asinh()]
        if self._reads_ages:
            parts.append(encode_ages(batch.edge_ages()[: block.csr.num_edges], AGE_WIDTH))
        edges = torch.cat([part.to(self._precision.dtype) for part in parts], 1) if parts else None
        return layer(dense(x), block, groups, edges)

    def combine(self, outputs: list[Tensor]) -> Tensor:
        """As ``LayerStack``'s, without the output of the first layer."""
        return super().combine(outputs[1:])


@dataclass(frozen=True, eq=False)
class _Groups:
    """A block's edges with a row for each relation and destination.

    Attributes:
        pairs: Its ``weight`` is each edge's sampling weight.
        order: ``[edges]`` each edge's slot in the block.
        ranks: ``[edges]`` how many edges of its row are more recent.
    """

    pairs: RelationPairs
    order: Tensor
    ranks: Tensor


def _group_edges(batch: Batch, block: Block, num_relations: int) -> _Groups:
    device, csr = block.csr.device, block.csr.host or block.csr
    count, size = csr.num_edges, max(1, block.num_dst)
    keys = csr.row.numpy().astype(np.int64)
    if "edge_type" in batch:
        keys += edge_types(batch, csr.device)[:count].numpy().astype(np.int64) * size
    # A sample of a static graph does not show which of a node's edges are its latest.
    times = np.zeros(count)
    if batch.cutoff is not None:
        times = timeline.arrivals(batch.graph)[batch.graph_slots[:count].numpy()]  # type: ignore[index]
    order = np.lexsort((-times, keys))
    starts = np.flatnonzero(run_starts([keys], order))
    rowptr = np.append(starts, count)
    first_of_time = np.maximum.accumulate(np.arange(count) * run_starts([keys, times], order))
    ranks = first_of_time - starts.repeat(np.diff(rowptr))
    relations, nodes = np.divmod(keys[order[starts]], size)
    sizes = np.bincount(relations, minlength=num_relations).tolist()
    edges = CSR._trusted(torch.from_numpy(rowptr), csr.col[order], block.num_src).to(device)
    targets, types, slots, recency = (
        placed(torch.from_numpy(values), device) for values in (nodes, relations, order, ranks)
    )
    weight = (
        torch.ones(count, device=device)
        if block.sample_weight is None
        else block.sample_weight[slots]
    )
    return _Groups(RelationPairs(targets, types, sizes, edges, weight), slots, recency)


class RelationalLayer(nn.Module):
    """One layer of ``Relational``, for ``count`` relations."""

    def __init__(self, in_dim: int, out_dim: int, count: int, heads: int, edge_dim: int) -> None:
        super().__init__()
        self.root = nn.Linear(in_dim, out_dim)
        self.weight = nn.Parameter(torch.randn(count, 1, in_dim + 1, out_dim) / (2 * in_dim**0.5))
        shortest, longest = np.log(WINDOWS)
        self.rates = nn.Parameter(-torch.linspace(shortest, longest, heads).repeat(count, 1))
        if edge_dim:
            self.edge = nn.Linear(edge_dim, 2 * in_dim)

    def forward(self, x: Tensor, block: Block, groups: _Groups, edges: Tensor | None) -> Tensor:
        pairs = groups.pairs
        csr, prior = pairs.edges, pairs.weight.to(x.dtype)
        rates = self.rates.exp().index_select(0, pairs.relations).index_select(0, csr.row)
        weights = softmax_with_prior(csr, -rates * groups.ranks[:, None], prior)
        each_edge = csr.cached("each_edge", lambda: _by_edge(csr))
        if edges is None:
            means = ops.spmm(csr, x, weights)
        else:
            scale, shift = self.edge(edges[groups.order]).chunk(2, 1)
            means = ops.spmm(each_edge, x.index_select(0, csr.col) * (1 + scale) + shift, weights)
        counts = ops.spmm(each_edge, prior[:, None]).log1p() / 2
        rows = torch.cat([means, counts], 1).to(self.weight.dtype)
        root = ops.linear(head(x, block.num_dst), self.root)
        messages = matmul_by_relation(rows, self.weight, pairs)
        return root.index_add(0, pairs.nodes, messages.to(root.dtype))


def _by_edge(csr: CSR) -> CSR:
    """The same rows, with each edge as its own source."""
    slots = torch.arange(csr.num_edges, dtype=torch.int32, device=csr.device)
    return CSR._trusted(csr.rowptr, slots, csr.num_edges)
