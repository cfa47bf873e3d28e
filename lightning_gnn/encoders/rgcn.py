"""Relational graph convolutional network."""

import math
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_gnn import ops
from lightning_gnn.encoders.stack import LayerStack
from lightning_gnn.errors import MAX_WIDTH, InputError, check_choice, check_count
from lightning_gnn.graph import CSR, Batch, Block, GraphSpec
from lightning_gnn.graph.csr import pointers
from lightning_gnn.graph.devices import placed
from lightning_gnn.graph.features import Features, SparseRows, dense, head
from lightning_gnn.graph.lazy import lazy_attributes
from lightning_gnn.graph.rows import gathered


class RGCN(LayerStack):
    """Relational GCN, for heterogeneous graphs and knowledge graphs.

        x_i' = W x_i + Σ_r W_r mean_j(x_j) + b

    The mean is over the edges of type ``r`` into ``i``. It is taken first, so ``W_r`` is applied
    once for each node and edge type, and no edge gets a copy of it.
    It maps a ``Batch`` to ``[seeds, out_dim]``, and also takes the options of ``LayerStack``.

    Schlichtkrull et al. 2018, "Modeling Relational Data with Graph Convolutional Networks",
    https://arxiv.org/abs/1703.06103.

    Args:
        bases: Basis decomposition: each ``W_r`` is a mix of this many shared matrices.
        blocks: Block decomposition: each ``W_r`` is block-diagonal, with this many blocks.
        aggregation: How to aggregate the neighbours under one edge type.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.encoders import RGCN
        >>> types = {"edge_type": torch.tensor([0, 1, 1])}
        >>> graph = Graph([[0, 1, 2], [1, 2, 0]], torch.randn(3, 5), edge_attrs=types)
        >>> RGCN(hidden=8, bases=2).build(graph.spec)(graph.as_batch()).shape
        torch.Size([3, 8])
    """

    reads = frozenset({"edge_type"})
    compact_inputs = True

    def __init__(
        self,
        *,
        bases: int | None = None,
        blocks: int | None = None,
        aggregation: Literal["mean", "sum"] = "mean",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        check_choice("aggregation", aggregation, ("mean", "sum"))
        for name, value in (("bases", bases), ("blocks", blocks)):
            if value is not None:
                check_count(name, value, most=MAX_WIDTH)
        if bases and blocks:
            raise InputError("bases and blocks are two decompositions. Set one of them.")
        if self.conv_dim % (blocks or 1):
            raise InputError(f"blocks={blocks} does not divide {self.conv_dim}. Change hidden.")
        self.bases = bases
        self._blocks = blocks or 1
        self.aggregation = aggregation

    def make_conv(self, in_dim: int, out_dim: int, spec: GraphSpec) -> nn.Module:
        """Create an ``RGCNLayer``. A homogeneous graph counts as one edge type."""
        return RGCNLayer(in_dim, out_dim, max(1, spec.num_relations), self.bases, self._blocks)

    def convolve(self, index: int, x: Features, block: Block, batch: Batch) -> Tensor:
        """Pass the edges grouped by relation, which are cached on the block."""
        layer: Any = self.convs[index]
        if isinstance(x, SparseRows) and not x.values.is_cpu:
            x = dense(x)  # taking sparse rows has a size that the host would have to read
        by_source = isinstance(x, SparseRows)
        options = by_source, self.aggregation == "mean", layer.count, layer.weight.dtype
        pairs = block.cached(("rgcn", *options), lambda: _group_edges(batch, block, *options))
        return layer(x, block, pairs)


@dataclass(frozen=True, eq=False)
class RelationPairs:
    """The distinct (relation, node) pairs at one end of the edges, ordered by relation.

    Attributes:
        nodes: ``[pairs]`` the node of each pair.
        relations: ``[pairs]`` its relation.
        sizes: The number of pairs of each relation.
        edges: From sources into pairs, or from pairs into destinations.
        weight: ``[edges]`` in the order of ``edges``.
    """

    nodes: Tensor
    relations: Tensor
    sizes: list[int]
    edges: CSR
    weight: Tensor


def _group_edges(
    batch: Batch, block: Block, by_source: bool, mean: bool, num_relations: int, dtype: torch.dtype
) -> RelationPairs:
    """Group by destination, to sum before projecting; or by source, to project first."""
    # Sorting on a GPU would make its host wait for the sizes, so the host's copy is sorted.
    device, csr = block.csr.device, block.csr.host or block.csr
    num_nodes = block.num_src
    count = csr.num_edges
    types = torch.zeros_like(csr.col)
    if "edge_type" in batch:
        types = edge_types(batch, csr.device)[:count]
    weight = block.csr.col.new_ones(count, dtype=torch.promote_types(dtype, torch.float32))
    if mean:
        weight /= batch.relation_degrees()[:count]
    if block.sample_weight is not None:
        weight *= block.sample_weight
    keys = types.long() * num_nodes + (csr.col if by_source else csr.row)
    keys, pair_index = keys.unique(return_inverse=True)
    if by_source:
        edges = CSR(csr.rowptr, pair_index, len(keys))
    else:
        edges, order = CSR.from_pairs(pair_index, csr.col, len(keys), num_nodes)
        weight = weight[placed(order, device)]
    relations = keys // max(1, num_nodes)
    sizes = relations.bincount(minlength=num_relations).tolist()
    nodes, relations = placed(keys - relations * num_nodes, device), placed(relations, device)
    return RelationPairs(nodes, relations, sizes, edges.to(device), weight)


def edge_types(batch: Batch, device: torch.device) -> Tensor:
    """They come from the graph on the CPU, unless the batch has its own by now."""
    if "edge_type" in lazy_attributes(batch).computed:
        return batch.edge_type.to(device)
    types, slots = batch.graph.edge_attrs["edge_type"], batch.graph_slots
    return placed(types if slots is None else gathered(types, slots), device)


class RGCNLayer(nn.Module):
    """One R-GCN convolution, for ``count`` relations."""

    def __init__(
        self, in_dim: int, out_dim: int, count: int, bases: int | None, blocks: int
    ) -> None:
        super().__init__()
        self.count = count
        self.blocks = blocks
        rows = math.ceil(in_dim / blocks)  # the last block may be padded
        columns = out_dim // blocks
        bound = (6 / (rows + columns)) ** 0.5
        weight = torch.empty(bases or count, blocks, rows, columns).uniform_(-bound, bound)
        self.weight = nn.Parameter(weight)
        self.mixes = nn.Parameter(torch.randn(count, bases) / bases**0.5) if bases else None
        self.root = nn.Linear(in_dim, out_dim)

    def forward(self, x: Features, block: Block, pairs: RelationPairs) -> Tensor:
        weight = self.weight if self.mixes is None else torch.tensordot(self.mixes, self.weight, 1)
        root = ops.linear(head(x, block.num_dst), self.root)
        if isinstance(x, SparseRows):
            return root + ops.spmm(pairs.edges, _project_sparse(x, weight, pairs), pairs.weight)
        sums = ops.spmm(pairs.edges, dense(x), pairs.weight).to(weight.dtype)
        padding = weight.shape[1] * weight.shape[2] - sums.shape[1]
        if padding:
            sums = functional.pad(sums, (0, padding))
        messages = matmul_by_relation(sums, weight, pairs)
        return root.index_add(0, pairs.nodes, messages.to(root.dtype))


@cache
def _segment_matmul() -> Any:
    """pyg-lib's function, or None if it is not installed."""
    try:
        return import_module("pyg_lib.ops").segment_matmul
    except (ImportError, OSError):
        return None


def matmul_by_relation(rows: Tensor, weight: Tensor, pairs: RelationPairs) -> Tensor:
    """Each relation's run of rows times its ``[blocks, rows, columns]`` matrix."""
    blocks = weight.shape[1]
    # pyg-lib spares the loop and its copy. It is used in plain single precision only.
    plain = rows.dtype is torch.float32 and not torch.is_autocast_enabled(rows.device.type)
    if blocks == 1 and plain and len(rows) and (rows.is_cpu or rows.is_cuda) and _segment_matmul():
        return _segment_matmul()(rows, pointers(torch.tensor(pairs.sizes)), weight[:, 0])
    runs = [run for run in zip(rows.split(pairs.sizes), weight, strict=True) if len(run[0])]
    runs = runs or [(rows, weight[0])]
    if blocks == 1:
        return torch.cat([run @ matrix[0] for run, matrix in runs])
    parts = (run.unflatten(1, matrix.shape[:2]).transpose(0, 1) @ matrix for run, matrix in runs)
    return torch.cat([part.transpose(0, 1) for part in parts]).flatten(1)


def _project_sparse(x: SparseRows, weight: Tensor, pairs: RelationPairs) -> Tensor:
    """``x[node] W_relation`` for each pair, as one sparse product with all matrices stacked."""
    count, blocks, rows, columns = weight.shape
    if blocks > 1:
        diagonal = torch.eye(blocks, dtype=weight.dtype, device=weight.device)
        weight = weight[:, :, :, None] * diagonal[:, None, :, None]
    nonzeros, slots = x.csr.take(pairs.nodes)
    shifted = nonzeros.col + pairs.relations[nonzeros.row] * blocks * rows
    stacked = weight.reshape(count * blocks * rows, blocks * columns)
    return ops.spmm(CSR(nonzeros.rowptr, shifted, len(stacked)), stacked, x.values[slots])
