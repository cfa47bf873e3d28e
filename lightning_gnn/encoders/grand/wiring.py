"""The edges along which GRAND diffuses, which need not be those of the graph."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_gnn.algorithms import pagerank_top_k
from lightning_gnn.graph import CSR, Batch, Block
from lightning_gnn.graph.cache import Cached
from lightning_gnn.graph.tracing import tracing


@dataclass(frozen=True, eq=False)
class Wiring(Cached):
    """Where ``A`` is not zero.

    Attributes:
        csr: The edges.
        prior: ``[edges]`` positive factors on attention before it is normalised; None for 1.
        origin: ``[edges]`` each edge's position in the batch, or -1 if it was added.
        graph_index: ``[nodes]`` the graph of each node, or None if there is only one.
    """

    csr: CSR
    prior: Tensor | None
    origin: Tensor
    graph_index: Tensor | None

    @staticmethod
    def of(block: Block, graph_index: Tensor | None, keep_zeros: bool = False) -> "Wiring":
        """The edges of a block, by default without those of weight 0."""
        csr = block.csr
        prior = block.weight
        if block.sample_weight is not None:
            prior = block.sample_weight if prior is None else prior * block.sample_weight
        wiring = Wiring(csr, prior, torch.arange(csr.num_edges, device=csr.device), graph_index)
        # A GPU's host would wait for the filter, and only the user's weights are ever 0.
        if prior is None or keep_zeros or (block.weight is None and not prior.is_cpu):
            return wiring
        return wiring.keep(prior > 0)

    @property
    def edge_graph(self) -> Tensor | None:
        """``[edges]`` the graph of each edge."""
        index = self.graph_index
        return None if index is None else self.cached("graph", lambda: index[self.csr.row])

    @property
    def is_loop(self) -> Tensor:
        """``[edges]`` whether each edge is a self-loop."""
        return self.cached("is_loop", lambda: self.csr.row == self.csr.col)

    def keep(self, mask: Tensor) -> "Wiring":
        """Only the edges where ``mask`` is true."""
        prior = None if self.prior is None else self.prior[mask]
        return Wiring(self.csr.keep(mask), prior, self.origin[mask], self.graph_index)

    def with_self_loops(self) -> "Wiring":
        """Add a self-loop to each node that has none."""
        return self._with_added_loops(*self.csr.with_missing_loops())

    def with_required_loops(self, by_rows: bool) -> "Wiring":
        """Add a self-loop wherever a row or column is empty, and so could not sum to 1."""
        is_empty = torch.ones(self.csr.num_rows, dtype=torch.bool, device=self.csr.device)
        is_empty[self.csr.row if by_rows else self.csr.col] = False
        return self._with_added_loops(*self.csr.with_loops(is_empty)) if is_empty.any() else self

    def _with_loops_everywhere(self, self_loops: bool, by_rows: bool) -> "Wiring":
        """A traced program cannot count the missing loops, so the needless ones get the prior 0."""
        csr = self.csr
        counted = torch.ones_like(self.is_loop) if self.prior is None else self.prior > 0
        prior = counted.float() if self.prior is None else self.prior
        counted = counted & self.is_loop if self_loops else counted
        nodes = csr.row if self_loops or by_rows else csr.col
        is_missing = csr.col.new_zeros(csr.num_rows).index_add(0, nodes, counted.int()) == 0
        looped, position = csr.with_loops(torch.ones_like(is_missing), csr.num_rows)
        origin = self._with_added_loops(looped, position).origin
        prior = torch.cat([prior, is_missing.to(prior.dtype)])[position]
        return Wiring(looped, prior, origin, self.graph_index)

    def _with_added_loops(self, csr: CSR, position: Tensor) -> "Wiring":
        prior = self.prior
        if prior is not None:
            prior = torch.cat([prior, prior.new_ones(csr.num_rows)])[position]
        origin = torch.cat([self.origin, self.origin.new_full((csr.num_rows,), -1)])[position]
        return Wiring(csr, prior, origin, self.graph_index)

    def with_pagerank_edges(self, k: int, teleport: float, self_loops: bool) -> "Wiring":
        """Add each node's ``k`` best sources by personalised PageRank, which becomes the prior."""
        csr, score, slot = pagerank_top_k(self.csr, self.prior, k, teleport)
        origin = torch.cat([self.origin, self.origin.new_full((1,), -1)])[slot]
        rewired = Wiring(csr, score, origin, self.graph_index)
        return rewired if self_loops else rewired.keep(~rewired.is_loop | (origin >= 0))

    def pruned(
        self, attention: Tensor, threshold: float | None, fraction: float | None
    ) -> "Wiring":
        """Keep the edges that reach ``threshold`` and are in the top ``fraction`` of their graph.

        Self-loops stay, and so do edges that are tied with the last one kept.
        """
        keep = torch.ones_like(self.is_loop) if threshold is None else attention >= threshold
        if fraction is not None and not self.is_loop.all():
            graph = torch.zeros_like(self.origin) if self.edge_graph is None else self.edge_graph
            values, order = attention[~self.is_loop].sort(descending=True)
            graph_of_value = graph[~self.is_loop][order]
            values = values[graph_of_value.argsort(stable=True)]  # by graph, each falling
            sizes = torch.bincount(graph_of_value, minlength=int(graph.max()) + 1)
            keep_counts = (sizes.cpu().double() * fraction - 1e-9).ceil().to(sizes)
            last_kept = sizes.cumsum(0) - sizes + keep_counts - 1
            thresholds = values[last_kept.clamp(0, len(values) - 1)]
            keep &= attention >= thresholds[graph]
        return self.keep(keep | self.is_loop)


def wiring_of(
    batch: Batch, self_loops: bool, by_rows: bool, pagerank_neighbors: int | None, teleport: float
) -> Wiring:
    """A batch's edges with self-loops and PageRank's edges, made once for its block."""
    block = batch.block

    def make() -> Wiring:
        graph_index = batch.batch.clone() if "batch" in batch else None
        has_fixed_shapes = tracing() and not pagerank_neighbors
        wiring = Wiring.of(block, graph_index, keep_zeros=has_fixed_shapes)
        if has_fixed_shapes:
            return wiring._with_loops_everywhere(self_loops, by_rows)
        if self_loops:
            wiring = wiring.with_self_loops()
        if pagerank_neighbors:
            wiring = wiring.with_pagerank_edges(pagerank_neighbors, teleport, self_loops)
        is_complete = self_loops and not pagerank_neighbors
        return wiring if is_complete else wiring.with_required_loops(by_rows)

    return block.cached(("grand", self_loops, by_rows, pagerank_neighbors, teleport), make)
