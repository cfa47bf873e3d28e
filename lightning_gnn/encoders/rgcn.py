"""Relational graph convolutional network."""

from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_gnn import ops
from lightning_gnn.encoders.stack import LayerStack
from lightning_gnn.errors import InputError, check_choice, check_count
from lightning_gnn.graph import CSR, Batch, Block, GraphSpec
from lightning_gnn.graph.csr import pointers
from lightning_gnn.graph.features import Features, SparseRows, dense, head


class RGCN(LayerStack):
    """Relational GCN (Schlichtkrull et al. 2018): ``W x_i + sum over r of W_r mean(x_j) + b``.

    The mean is over the edges of relation ``r`` into ``i``. It is taken first, so ``W_r`` is
    applied once for each node and relation, and no edge gets a copy of it.

    Args:
        bases: Make each ``W_r`` a mix of this many shared matrices.
        blocks: Make each ``W_r`` block-diagonal, with this many blocks.
        aggregation: Within a relation.
    """

    reads = frozenset({"edge_type"})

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
                check_count(name, value)
        if bases and blocks:
            raise InputError("bases and blocks are two decompositions. Set one of them.")
        if self.conv_dim % (blocks or 1):
            raise InputError(f"blocks={blocks} does not divide {self.conv_dim}. Change hidden.")
        self.bases, self._blocks, self.aggregation = bases, blocks or 1, aggregation

    def make_conv(self, in_dim: int, out_dim: int, spec: GraphSpec) -> nn.Module:
        return RGCNLayer(in_dim, out_dim, max(1, spec.num_relations), self.bases, self._blocks)

    def convolve(self, index: int, x: Features, block: Block, batch: Batch) -> Tensor:
        layer = self.convs[index]
        assert isinstance(layer, RGCNLayer)
        by_source, mean = isinstance(x, SparseRows), self.aggregation == "mean"
        key = ("rgcn", by_source, mean, layer.count, layer.weight.dtype)
        pairs = block.cached(key, lambda: Pairs.of(batch, block, layer, by_source, mean))
        return layer(x, block, pairs)


@dataclass(frozen=True, eq=False)
class Pairs:
    """The distinct (relation, node) pairs at one end of the edges, ordered by relation.

    Attributes:
        nodes: ``[pairs]``.
        relations: ``[pairs]``.
        sizes: The number of pairs of each relation.
        edges: The edges: from sources into pairs, or from pairs into destinations.
        weight: ``[edges]`` in their order there.
    """

    nodes: Tensor
    relations: Tensor
    sizes: list[int]
    edges: CSR
    weight: Tensor

    @staticmethod
    def of(batch: Batch, block: Block, layer: "RGCNLayer", by_source: bool, mean: bool) -> "Pairs":
        csr, size = block.csr, block.num_src
        count = csr.num_edges
        types = batch.edge_type[:count] if "edge_type" in batch else torch.zeros_like(csr.col)
        weight = csr.col.new_ones(
            count, dtype=torch.promote_types(layer.weight.dtype, torch.float32)
        )
        if mean:
            weight /= batch.relation_degrees()[:count]
        if block.sample_weight is not None:
            weight *= block.sample_weight
        keys = types.long() * size + (csr.col if by_source else csr.row)
        keys, pair = keys.unique(return_inverse=True)
        if by_source:
            edges = CSR(csr.rowptr, pair, len(keys))
        else:
            edges, order = CSR.from_pairs(pair, csr.col, len(keys), size)
            weight = weight[order]
        relations = keys // max(1, size)
        sizes = relations.bincount(minlength=layer.count).tolist()
        return Pairs(keys - relations * size, relations, sizes, edges, weight)


class RGCNLayer(nn.Module):
    def __init__(
        self, in_dim: int, out_dim: int, count: int, bases: int | None, blocks: int
    ) -> None:
        super().__init__()
        self.count, self.blocks = count, blocks
        rows, columns = -(-in_dim // blocks), out_dim // blocks  # the last block may be padded
        bound = (6 / (rows + columns)) ** 0.5
        weight = torch.empty(bases or count, blocks, rows, columns).uniform_(-bound, bound)
        self.weight = nn.Parameter(weight)
        self.mixes = nn.Parameter(torch.randn(count, bases) / bases**0.5) if bases else None
        self.root = nn.Linear(in_dim, out_dim)

    def forward(self, x: Features, block: Block, pairs: Pairs) -> Tensor:
        weight = self.weight if self.mixes is None else torch.tensordot(self.mixes, self.weight, 1)
        own = ops.linear(head(x, block.num_dst), self.root)
        if isinstance(x, SparseRows):
            return own + ops.spmm(pairs.edges, _project_sparse(x, weight, pairs), pairs.weight)
        sums = ops.spmm(pairs.edges, dense(x), pairs.weight).to(weight.dtype)
        padding = weight.shape[1] * weight.shape[2] - sums.shape[1]
        messages = _by_relation(
            functional.pad(sums, (0, padding)) if padding else sums, weight, pairs
        )
        return own.index_add(0, pairs.nodes, messages.to(own.dtype))


@cache
def _segment_matmul() -> Any:
    try:
        return import_module("pyg_lib.ops").segment_matmul
    except (ImportError, OSError):
        return None


def _by_relation(rows: Tensor, weight: Tensor, pairs: Pairs) -> Tensor:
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


def _project_sparse(x: SparseRows, weight: Tensor, pairs: Pairs) -> Tensor:
    """``x[node] W_relation`` for each pair, as one sparse product with all matrices stacked."""
    count, blocks, rows, columns = weight.shape
    if blocks > 1:
        diagonal = torch.eye(blocks, dtype=weight.dtype, device=weight.device)
        weight = weight[:, :, :, None] * diagonal[:, None, :, None]
    own, slots = x.csr.take(pairs.nodes)
    shifted = own.col + pairs.relations[own.row] * blocks * rows
    stacked = weight.reshape(count * blocks * rows, blocks * columns)
    return ops.spmm(CSR(own.rowptr, shifted, len(stacked)), stacked, x.values[slots])
