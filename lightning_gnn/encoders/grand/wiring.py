"""The edges along which GRAND diffuses, which need not be those of the graph."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_gnn.algorithms import pagerank_top_k
from lightning_gnn.graph import CSR, Block
from lightning_gnn.graph.cache import Cached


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
    def of(block: Block, graph_index: Tensor | None) -> "Wiring":
        """The edges of a batch. One of weight 0 is no edge."""
        csr, prior = block.csr, block.weight
        if block.sample_weight is not None:
            prior = block.sample_weight if prior is None else prior * block.sample_weight
        wiring = Wiring(csr, prior, torch.arange(csr.num_edges, device=csr.device), graph_index)
        return wiring if prior is None else wiring.keep(prior > 0)

    @property
    def edge_graph(self) -> Tensor | None:
        """``[edges]`` the graph of each edge."""
        index = self.graph_index
        return None if index is None else self.cached("graph", lambda: index[self.csr.row])

    @property
    def is_loop(self) -> Tensor:
        return self.cached("is_loop", lambda: self.csr.row == self.csr.col)

    def keep(self, mask: Tensor) -> "Wiring":
        prior = None if self.prior is None else self.prior[mask]
        return Wiring(self.csr.keep(mask), prior, self.origin[mask], self.graph_index)

    def with_self_loops(self) -> "Wiring":
        """Add a loop to each node that has none."""
        return self._looped(*self.csr.with_missing_loops())

    def closed(self, by_rows: bool) -> "Wiring":
        """Add a loop wherever a row or column is empty, and so could not sum to 1."""
        lacking = torch.ones(self.csr.num_rows, dtype=torch.bool, device=self.csr.device)
        lacking[self.csr.row if by_rows else self.csr.col] = False
        return self._looped(*self.csr.with_loops(lacking)) if lacking.any() else self

    def _looped(self, csr: CSR, source: Tensor) -> "Wiring":
        prior = self.prior
        if prior is not None:
            prior = torch.cat([prior, prior.new_ones(csr.num_rows)])[source]
        origin = torch.cat([self.origin, self.origin.new_full((csr.num_rows,), -1)])[source]
        return Wiring(csr, prior, origin, self.graph_index)

    def densified(self, k: int, teleport: float, self_loops: bool) -> "Wiring":
        """Add each node's ``k`` best sources by personalised PageRank, which becomes the prior."""
        csr, score, slot = pagerank_top_k(self.csr, self.prior, k, teleport)
        origin = torch.cat([self.origin, self.origin.new_full((1,), -1)])[slot]
        dense = Wiring(csr, score, origin, self.graph_index)
        return dense if self_loops else dense.keep(~dense.is_loop | (origin >= 0))

    def pruned(
        self, attention: Tensor, threshold: float | None, fraction: float | None
    ) -> "Wiring":
        """Drop edges of low attention. Self-loops stay, and so do edges tied at the cut."""
        keep = torch.ones_like(self.is_loop) if threshold is None else attention >= threshold
        if fraction is not None and not self.is_loop.all():
            graph = torch.zeros_like(self.origin) if self.edge_graph is None else self.edge_graph
            values, owners = attention[~self.is_loop], graph[~self.is_loop]
            values, order = values.sort(descending=True)
            values = values[owners[order].argsort(stable=True)]
            sizes = torch.bincount(owners, minlength=int(graph.max()) + 1)
            wanted = (sizes.cpu().double() * fraction - 1e-9).ceil().to(sizes)
            cuts = values[(sizes.cumsum(0) - sizes + wanted - 1).clamp(0, len(values) - 1)]
            keep &= attention >= cuts[graph]
        return self.keep(keep | self.is_loop)
