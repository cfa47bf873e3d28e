"""The edges that one layer passes messages over."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from lightning_gnn.graph.bounds import check_mask
from lightning_gnn.graph.cache import Cached, T, memoized
from lightning_gnn.graph.csr import CSR
from lightning_gnn.graph.devices import placed
from lightning_gnn.graph.rows import gathered
from lightning_gnn.graph.tracing import tracing

# The columns of Block.totals: the number and the summed weight of a node's incoming edges in the
# whole message graph, and the same for its self-loops alone.
COUNT, WEIGHT, LOOP_COUNT, LOOP_WEIGHT = range(4)


class _LazyTotals:
    """A field that holds a tensor, or the function that computes it when it is first read."""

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
    """The edges of one layer: from ``num_src`` source nodes into the first ``num_dst`` of them.

    It is what DGL calls a block, and what PyG's ``trim_to_layer`` leaves of an ``edge_index``.
    A layer maps ``[num_src, in]`` to ``[num_dst, out]``, and the destinations' input rows are
    ``x[:num_dst]``. On a whole graph or a subgraph, both numbers are equal.

    A block also knows what sampling left out. Its degrees are those of the whole message graph,
    and its sampling weights make a sum over the sampled neighbours estimate the full sum:

        sum of x[j] over all j -> i  ≈  sum of sample_weight[j -> i] · x[j] over the sampled j -> i

    So a layer that trains on mini-batches keeps its scale in inference on the whole graph.

    Attributes:
        csr: The edges, by destination.
        totals: ``[num_src, 4]``, which ``degree`` and ``loop_weight`` read. Where they are costly,
            pass the function that computes them, since only some encoders need them.
        weight: ``[edges]`` the user's edge weights, or None if all are 1.
        sample_weight: ``[edges]`` how many edges of the whole graph each one stands for, or
            None if nothing was left out.

    Example:
        >>> from lightning_gnn import Graph, Seeds
        >>> from lightning_gnn.samplers import NeighborSampler
        >>> star = Graph([[1, 2, 3, 4], [0, 0, 0, 0]])
        >>> (block,) = NeighborSampler([2]).sample(star, Seeds([0])).blocks(1)
        >>> block.num_src, block.num_dst, block.degree().tolist(), block.sample_weight.tolist()
        (3, 1, [4.0, 0.0, 0.0], [2.0, 2.0])
    """

    csr: CSR
    totals: _LazyTotals = _LazyTotals()
    weight: Tensor | None = None
    sample_weight: Tensor | None = None

    @staticmethod
    def whole(csr: CSR, weight: Tensor | None) -> "Block":
        """The block of a whole message graph, whose degrees are counted from ``csr``."""
        totals = torch.zeros(csr.num_rows, 4, dtype=torch.float64)
        loops = csr.loops()
        csr._num_loops = len(loops)
        totals[:, COUNT] = csr.counts
        totals[:, LOOP_COUNT] = torch.bincount(csr.col[loops], minlength=csr.num_rows)
        if weight is None:
            totals[:, WEIGHT] = totals[:, COUNT]
            totals[:, LOOP_WEIGHT] = totals[:, LOOP_COUNT]
            return Block(csr, totals.float())
        totals[:, WEIGHT].index_add_(0, csr.row, weight.double())
        totals[:, LOOP_WEIGHT].index_add_(0, csr.col[loops], weight[loops].double())
        return Block(csr, totals.to(weight.dtype), weight)

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """As ``Cached.cached``, but what is derived from weights with a gradient is not kept."""
        weights = self.weight, self.sample_weight
        if any(values is not None and values.requires_grad for values in weights):
            return make()
        return super().cached(key, make)

    @property
    def num_src(self) -> int:
        """The number of source nodes, which is that of the layer's input rows."""
        return self.csr.num_cols

    @property
    def num_dst(self) -> int:
        """The number of destination nodes, which is that of the layer's output rows."""
        return self.csr.num_rows

    def degree(self, weighted: bool = False) -> Tensor:
        """``[num_src]`` in-degrees in the whole message graph, whatever was sampled."""
        return self.totals[:, WEIGHT if weighted else COUNT]

    def degree_without_loops(self) -> Tensor:
        """``[num_src]`` in-degrees in the whole message graph, not counting self-loops."""
        return self.totals[:, COUNT] - self.totals[:, LOOP_COUNT]

    def loop_weight(self) -> Tensor:
        """``[num_src]`` the mean weight of a node's self-loops, or 1 if it has none."""
        count = self.totals[:, LOOP_COUNT]
        return torch.where(count > 0, self.totals[:, LOOP_WEIGHT] / count.clamp(min=1), 1)

    def totals_without(self, slots: Tensor, nodes: Tensor) -> Tensor:
        """The totals of ``nodes``, if the edges in ``slots`` were not there."""
        totals = gathered(self.totals, nodes)
        if len(slots):
            row = self.csr.rows_of(slots)
            weight = None if self.weight is None else self.weight[slots]
            lost = edge_totals(row == self.csr.col[slots], weight, totals)
            rows, inverse = row.unique(return_inverse=True)
            positions = torch.searchsorted(rows, nodes).clamp(max=len(rows) - 1)
            affected = rows[positions] == nodes
            totals[affected] = _subtract(self.totals[rows], inverse, lost)[positions[affected]]
        return totals

    @memoized
    def with_self_loops(self) -> "Block":
        """The block in which every node has exactly one self-loop, with degrees to match."""
        if (wider := self._wider) is not None:
            edges = self.csr.num_edges - self.csr._count_loops() + self.num_dst
            return wider.with_self_loops()._head(self.num_dst, self.num_src, edges, self.num_dst)
        csr = self.csr._with_one_loop()[1]
        weight = sample_weight = loop_weight = None
        if self.weight is not None:
            loop_weight = self.loop_weight()
            on_loops = loop_weight.to(self.weight.dtype).index_select(0, csr.row)
            weight = self._among_loops(self.weight, on_loops)
        if self.sample_weight is not None:
            ones = self.sample_weight.new_ones(csr.num_edges)
            sample_weight = self._among_loops(self.sample_weight, ones)
        totals = partial(_with_one_loop, self.totals, loop_weight)
        return Block(csr, totals() if tracing() else totals, weight, sample_weight)

    def on_self_looped(self, values: Tensor) -> Tensor:
        """``[edges, ...]`` values in the slots of ``with_self_loops()``, with 0 on the loops."""
        size = self.with_self_loops().csr.num_edges
        return self._among_loops(values, values.new_zeros(size, *values.shape[1:]))

    def _among_loops(self, values: Tensor, on_loops: Tensor) -> Tensor:
        kept, _, places = self.csr._with_one_loop()
        return on_loops.index_copy_(0, places, values if kept is None else values[kept])

    def head(self, num_dst: int, num_src: int) -> "Block":
        """The edges into the first ``num_dst`` nodes, which come from the first ``num_src``."""
        return self._prefix(self.csr.head(num_dst, num_src))

    def _head(self, num_dst: int, num_src: int, edges: int, loops: int) -> "Block":
        """``head`` of known sizes, which shares what is derived from this block."""
        block = self._prefix(self.csr._head(num_dst, num_src, edges, loops))
        if not tracing():
            block.remember(wider=self)
        return block

    def _prefix(self, csr: CSR) -> "Block":
        is_lazy = not tracing() and callable(vars(self)["_totals"])
        totals = (lambda: self.totals[: csr.num_cols]) if is_lazy else self.totals[: csr.num_cols]
        return self._derive(csr, totals, lambda values: values[: csr.num_edges])

    @property
    def _wider(self) -> "Block | None":
        """The block of an earlier layer, of which this one is the first rows."""
        return None if tracing() else self.remembered("wider").get("wider")

    def _per_edge(self, key: Hashable, make: Callable[["Block"], Tensor]) -> Tensor:
        """``make(block)``, a value for each edge, which is computed once for all layers."""
        if (wider := self._wider) is not None:
            return self.cached(key, lambda: wider._per_edge(key, make)[: self.csr.num_edges])
        return self.cached(key, lambda: make(self))

    def _hops(self, reach: tuple[int, ...], layers: int) -> list["Block"]:
        """The blocks of a mini-batch whose nodes are ordered by hop, the first layer's first."""
        sizes = self.csr._hop_sizes
        if not sizes or not layers:
            return [self.head(reach[hop], reach[hop + 1]) for hop in reversed(range(layers))]
        first = self._prefix(self.csr._head(reach[layers - 1], reach[layers], *sizes[layers - 1]))
        later = reversed(range(layers - 1))
        return [first, *(first._head(reach[hop], reach[hop + 1], *sizes[hop]) for hop in later)]

    def keep(self, mask: Tensor) -> "Block":
        """Only the edges where ``mask`` is true. The others no longer count in the degrees."""
        check_mask("The mask", mask, self.csr.num_edges)
        dropped = self._derive(self.csr.keep(~mask), self.totals, lambda values: values[~mask])
        lost = edge_totals(dropped.csr.row == dropped.csr.col, dropped.weight, self.totals)
        if dropped.sample_weight is not None:
            lost *= dropped.sample_weight[:, None]
        totals = _subtract(self.totals, dropped.csr.row, lost)
        return self._derive(self.csr.keep(mask), totals, lambda values: values[mask])

    def reweighted(self, weight: Tensor) -> "Block":
        """The same edges with other weights. The weighted degrees follow, also in the gradient."""
        change = weight - (1 if self.weight is None else self.weight)
        if self.sample_weight is not None:
            change = change * self.sample_weight
        on_loops, zeros = change * (self.csr.row == self.csr.col), torch.zeros_like(change)
        changes = torch.stack([zeros, change, zeros, on_loops], 1)
        totals = self.totals.to(changes.dtype).index_add(0, self.csr.row, changes)
        return Block(self.csr, totals, weight, self.sample_weight)

    def masked(self, mask: Tensor) -> "Block":
        """The same edges and degrees, with each edge's message scaled by ``mask``."""
        factors = mask.clamp(min=1e-20)  # attention takes their logarithm
        factors = mask + (factors - mask).detach()
        if self.sample_weight is not None:
            factors = factors * self.sample_weight
        return Block(self.csr, self.totals, self.weight, factors)

    def to(self, device: torch.device) -> "Block":
        """This block on a device. It is copied there only once."""
        if device == self.csr.device:
            return self

        def move(values: Tensor) -> Tensor:
            return placed(values, device)

        return self.cached(
            device, lambda: self._derive(self.csr.to(device), move(self.totals), move)
        )

    def _derive(self, csr: CSR, totals: Any, convert: Callable[[Tensor], Tensor]) -> "Block":
        """A block whose two kinds of edge weights are this one's, passed through ``convert``."""
        weight = None if self.weight is None else convert(self.weight)
        sample_weight = None if self.sample_weight is None else convert(self.sample_weight)
        return Block(csr, totals, weight, sample_weight)


def edge_totals(is_loop: Tensor, weight: Tensor | None, like: Tensor) -> Tensor:
    """``[edges, 4]`` what each edge adds to its destination's totals, in the type of ``like``."""
    count_and_weight = like.new_ones(len(is_loop), 2)
    if weight is not None:
        count_and_weight[:, WEIGHT] = weight
    return torch.cat([count_and_weight, count_and_weight * is_loop[:, None]], 1)


def exact_zeros(totals: Any) -> Any:
    """Totals after a subtraction, with 0 and no rounding error where no edge is left."""
    return totals * (totals[:, (COUNT, COUNT, LOOP_COUNT, LOOP_COUNT)] > 0.5)


def _subtract(totals: Tensor, rows: Tensor, lost: Tensor) -> Tensor:
    return exact_zeros(totals.index_add(0, rows, lost, alpha=-1))


def _with_one_loop(totals: Tensor, loop_weight: Tensor | None) -> Tensor:
    """The totals if each node has one self-loop, of this weight or of 1."""
    without_loops = totals[:, :LOOP_COUNT] - totals[:, LOOP_COUNT:]
    if loop_weight is None:
        return functional.pad(without_loops.add_(1), (0, 2), value=1)
    on_loops = torch.stack([torch.ones_like(loop_weight), loop_weight], 1)
    return torch.cat([without_loops + on_loops, on_loops], 1)
