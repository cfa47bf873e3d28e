"""GraphSAINT's random regions, and the factors that make training on them unbiased."""

import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from lightning_gnn._cpu.jit import array
from lightning_gnn._support.files import cached_array
from lightning_gnn.graph import CSR, Graph
from lightning_gnn.graph.cache import Cached, memoized
from lightning_gnn.graph.kernels import on_tensors
from lightning_gnn.graph.rows import gathered
from lightning_gnn.samplers import kernels
from lightning_gnn.samplers.backends import Native
from lightning_gnn.samplers.base import derive

# Regions that are drawn to learn their mean size.
PILOT_DRAWS = 8


class Regions(Cached, ABC):
    """A distribution over sets of nodes, each from ``draws`` independent draws."""

    def __init__(self, graph: Graph, draws: int) -> None:
        self.csr = graph.csr
        self.num_nodes = graph.num_nodes
        self.draws = draws

    @abstractmethod
    def visits(self, seed: int) -> np.ndarray:
        """The nodes of one region, with repeats."""

    @property
    @abstractmethod
    def loss_weights(self) -> Tensor:
        """``[nodes]`` 1 / P(the node is in a region)."""

    @abstractmethod
    def edge_weights(self, nodes: Tensor, csr: CSR, slots: Tensor) -> Tensor:
        """For the edges of a region, 1 / P(the source is in a region | the destination is)."""

    @abstractmethod
    def pair_weights(self, source: Tensor, target: Tensor) -> Tensor:
        """As ``edge_weights``, for pairs of nodes."""

    def item_weights(self, items: Tensor) -> Tensor:
        """1 / P(an item lies in a region). An edge's ends come together more than by chance."""
        ends = items.view(len(items), -1)
        if ends.shape[1] == 2:
            return self.loss_weights[ends[:, 1]] * self.pair_weights(*ends.t())
        return self.loss_weights[ends].prod(1)

    def draw(self, seed: int) -> Tensor:
        """The sorted nodes of one region."""
        nodes = np.sort(self.visits(seed), axis=None)
        return torch.from_numpy(nodes[np.diff(nodes, prepend=-1) > 0])

    @property
    @memoized
    def mean_size(self) -> float:
        """About how many nodes a region has."""
        return sum(len(self.draw(derive(i))) for i in range(PILOT_DRAWS)) / PILOT_DRAWS


class NodeRegions(Regions):
    """Nodes drawn by in-degree + 1, so that each has a chance. The factors are exact."""

    def visits(self, seed: int) -> np.ndarray:
        # A point is a node, or an edge that stands for its destination.
        edges = self.csr.num_edges
        points = np.random.default_rng(seed).integers(-self.num_nodes, edges, size=self.draws)
        return np.concatenate([-1 - points[points < 0], array(self.csr.row)[points[points >= 0]]])

    @property
    @memoized
    def loss_weights(self) -> Tensor:
        return (-1 / torch.expm1(self.draws * torch.log1p(-self._shares()))).float()

    def edge_weights(self, nodes: Tensor, csr: CSR, slots: Tensor) -> Tensor:
        shares = gathered(self._shares(), nodes)
        return on_tensors(kernels.inverse_probabilities, csr.row, csr.col, shares, self.draws)

    def pair_weights(self, source: Tensor, target: Tensor) -> Tensor:
        return on_tensors(
            kernels.inverse_probabilities, target.int(), source.int(), self._shares(), self.draws
        )

    @memoized
    def _shares(self) -> Tensor:
        """``[nodes]`` the probability that one draw gives each node."""
        return (self.csr.counts + 1).double() / (self.csr.num_edges + self.num_nodes)


class WalkRegions(Regions):
    """Walks from uniform roots. The factors are counted on regions drawn before training.

    A count ``c`` out of ``n`` gives ``(n + 1) / (c + 1)``, which is finite for what was never
    drawn. Its mean is ``(1 - (1 - p)^(n + 1)) / p``: nearly ``1 / p`` once ``n p`` is above 3.
    """

    def __init__(
        self, graph: Graph, draws: int, length: int, coverage: int, backend: Native
    ) -> None:
        super().__init__(graph, draws)
        self.length = length
        self.coverage = coverage
        self.backend = backend

    def visits(self, seed: int) -> np.ndarray:
        roots = np.random.default_rng(seed).integers(self.num_nodes, size=self.draws)
        return self.backend.walk(self.csr, roots, self.length, seed)

    @property
    def loss_weights(self) -> Tensor:
        return self._factors[: self.num_nodes]

    def edge_weights(self, nodes: Tensor, csr: CSR, slots: Tensor) -> Tensor:
        return gathered(self._factors[self.num_nodes :], slots)

    def pair_weights(self, source: Tensor, target: Tensor) -> Tensor:
        weights = self.loss_weights[source]  # for a pair that is no edge, as if independent
        if self.csr.num_edges:
            wanted = target * self.num_nodes + source
            keys, slots = (self.csr.row.long() * self.num_nodes + self.csr.col).sort()
            positions = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
            counted = self._factors[self.num_nodes :][slots[positions]]
            weights = counted.where(keys[positions] == wanted, weights)
        return weights

    @property
    @memoized
    def _factors(self) -> Tensor:
        """``[nodes + edges]`` the loss weights and then the edge weights, cached on disk."""
        options = (self.csr.fingerprint, self.draws, self.length, self.coverage, self.backend.name)
        name = "saint-1-" + "-".join(map(str, options))
        return torch.from_numpy(cached_array(name, self._count))

    def _count(self) -> np.ndarray:
        rounds = math.ceil(self.coverage * self.num_nodes / self.mean_size)
        factors = np.ones(self.num_nodes + self.csr.num_edges, np.float32)
        nodes, edges = factors[: self.num_nodes], factors[self.num_nodes :]
        for i in range(rounds):
            region = self.draw(derive(i))
            nodes[array(region)] += 1
            edges[array(self.backend.induce(self.csr, region)[1])] += 1
        np.divide(np.repeat(nodes, array(self.csr.counts)), edges, out=edges)
        np.divide(rounds + 1, nodes, out=nodes)
        return factors
