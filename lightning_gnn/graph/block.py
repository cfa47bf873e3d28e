"""The edges that one layer passes messages over."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lightning_gnn.graph.cache import Cached
from lightning_gnn.graph.csr import CSR
from lightning_gnn.graph.devices import placed
from lightning_gnn.graph.rows import gathered

# The columns of Block.totals: what arrives at a node in the whole message graph.
COUNT, WEIGHT, LOOP_COUNT, LOOP_WEIGHT = range(4)


class _Late:
    """A field that holds a tensor, or the function that makes it when it is first read."""

    def __get__(self, block: Any, owner: Any = None) -> Tensor:
        if block is None:
            raise AttributeError("the field has no default")
        if callable(block._totals):
            with torch.inference_mode(False):
                vars(block)["_totals"] = block._totals()
        return block._totals

    def __set__(self, block: Any, value: Tensor | Callable[[], Tensor]) -> None:
        vars(block)["_totals"] = value


@dataclass(frozen=True, eq=False)
class Block(Cached):
    """Edges from ``num_src`` nodes into the first ``num_dst`` of them.

    Attributes:
        csr: The edges, by destination.
        totals: ``[num_src, 4]``, read through :meth:`degree` and :meth:`loop_weight`. Where they
            are costly, the function that makes them, which only some encoders call.
        weight: ``[edges]`` the user's edge weights, or None if all are 1.
        sample_weight: ``[edges]`` how many edges of the whole graph each one stands for, or
            None if nothing was left out.
    """

    csr: CSR
    totals: _Late = _Late()
    weight: Tensor | None = None
    sample_weight: Tensor | None = None

    @staticmethod
    def whole(csr: CSR, weight: Tensor | None) -> "Block":
        """The block of a complete message graph."""
        totals = torch.zeros(csr.num_rows, 4, dtype=torch.float64)
        totals[:, COUNT] = csr.counts
        loops = csr.loops()
        if weight is None:
            totals[:, WEIGHT] = csr.counts
            totals[:, LOOP_COUNT:] = torch.bincount(csr.col[loops], minlength=csr.num_rows)[:, None]
            return Block(csr, totals.float())
        totals[:, WEIGHT].index_add_(0, csr.row, weight.double())
        totals[:, LOOP_COUNT].index_add_(0, csr.col[loops], totals.new_ones(len(loops)))
        totals[:, LOOP_WEIGHT].index_add_(0, csr.col[loops], weight[loops].double())
        return Block(csr, totals.to(weight.dtype), weight)

    @property
    def num_src(self) -> int:
        return self.csr.num_cols

    @property
    def num_dst(self) -> int:
        return self.csr.num_rows

    def degree(self, weighted: bool = False) -> Tensor:
        """``[num_src]`` in-degrees in the whole message graph, whatever was sampled."""
        return self.totals[:, WEIGHT if weighted else COUNT]

    def totals_without(self, slots: Tensor, nodes: Tensor) -> Tensor:
        """The totals of ``nodes``, if the edges in ``slots`` were not there."""
        totals = gathered(self.totals, nodes)
        if len(slots):
            row = self.csr.rows_of(slots)
            weight = None if self.weight is None else self.weight[slots]
            lost = edge_totals(row == self.csr.col[slots], weight, totals)
            rows, inverse = row.unique(return_inverse=True)
            place = torch.searchsorted(rows, nodes).clamp(max=len(rows) - 1)
            hit = rows[place] == nodes
            totals[hit] = less(self.totals[rows], inverse, lost)[place[hit]]
        return totals

    def degree_without_loops(self) -> Tensor:
        """``[num_src]`` the edges from other nodes in the whole message graph."""
        return self.totals[:, COUNT] - self.totals[:, LOOP_COUNT]

    def loop_weight(self) -> Tensor:
        """``[num_src]`` the mean weight of a node's own self-loops, or 1 if it has none."""
        count = self.totals[:, LOOP_COUNT]
        return torch.where(count > 0, self.totals[:, LOOP_WEIGHT] / count, 1)

    def with_self_loops(self) -> "Block":
        """The block in which every node has exactly one self-loop, with degrees to match."""
        return self.cached("loops", self._with_self_loops)

    def on_self_looped(self, values: Tensor) -> Tensor:
        """``[edges, ...]`` values in the order of :meth:`with_self_loops`, with 0 on the loops."""
        others, _, origin = self.cached("looped", self.csr.with_one_loop)
        return torch.cat([values[others], values.new_zeros(self.num_dst, *values.shape[1:])])[
            origin
        ]

    def _with_self_loops(self) -> "Block":
        others, csr, origin = self.csr.with_one_loop()
        loop = self.loop_weight()
        ones = torch.ones_like(loop)
        own = torch.stack([ones, loop], 1)
        totals = torch.cat(
            [self.totals[:, :LOOP_COUNT] - self.totals[:, LOOP_COUNT:] + own, own], 1
        )
        weight, sample_weight = (
            None if edges is None else torch.cat([edges[others], fill.to(edges.dtype)])[origin]
            for edges, fill in ((self.weight, loop), (self.sample_weight, ones))
        )
        return Block(csr, totals, weight, sample_weight)

    def head(self, num_dst: int, num_src: int) -> "Block":
        """The edges into the first ``num_dst`` nodes, which come from the first ``num_src``."""
        csr = self.csr.head(num_dst, num_src)
        late = callable(vars(self)["_totals"])
        totals = (lambda: self.totals[:num_src]) if late else self.totals[:num_src]
        return self._select(csr, slice(csr.num_edges), totals)

    def keep(self, mask: Tensor) -> "Block":
        """Only the edges where ``mask`` is true. The others leave the degrees too."""
        dropped = self._select(self.csr.keep(~mask), ~mask, self.totals)
        lost = edge_totals(dropped.csr.row == dropped.csr.col, dropped.weight, self.totals)
        if dropped.sample_weight is not None:
            lost *= dropped.sample_weight[:, None]
        return self._select(self.csr.keep(mask), mask, less(self.totals, dropped.csr.row, lost))

    def _select(self, csr: CSR, edges: Tensor | slice, totals: Any) -> "Block":
        weight, sample_weight = (
            None if values is None else values[edges]
            for values in (self.weight, self.sample_weight)
        )
        return Block(csr, totals, weight, sample_weight)

    def to(self, device: torch.device) -> "Block":
        if device == self.csr.device:
            return self

        def move() -> Block:
            weight, sample_weight = (
                None if values is None else placed(values, device)
                for values in (self.weight, self.sample_weight)
            )
            return Block(self.csr.to(device), placed(self.totals, device), weight, sample_weight)

        return self.cached(device, move)


def edge_totals(is_loop: Tensor, weight: Tensor | None, like: Tensor) -> Tensor:
    """``[edges, 4]``: what each edge adds to its destination's totals."""
    own = like.new_ones(len(is_loop), 2)
    if weight is not None:
        own[:, WEIGHT] = weight
    return torch.cat([own, own * is_loop[:, None]], 1)


def less(totals: Tensor, rows: Tensor, lost: Tensor) -> Tensor:
    """``totals`` without ``lost``. A node left with no edge has exact zeros, not rounding."""
    totals = totals.index_add(0, rows, lost, alpha=-1)
    return totals * (totals[:, (COUNT, COUNT, LOOP_COUNT, LOOP_COUNT)] > 0.5)
