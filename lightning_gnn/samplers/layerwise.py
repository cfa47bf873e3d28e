"""Layer-wise sampling: the nodes of a hop share their neighbours."""

from typing import Literal

import numpy as np
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import array
from lightning_gnn.errors import InputError, check_choice, check_count
from lightning_gnn.graph import Batch, Graph, Seeds
from lightning_gnn.samplers import kernels
from lightning_gnn.samplers.backends import Drawn, key, visible_rows
from lightning_gnn.samplers.base import Sampler, derive
from lightning_gnn.samplers.hops import DEFAULT_FANOUTS, checked_counts, expand, for_hops

# LADIES' default for the new nodes of a hop, for each item of the batch.
NODES_PER_ITEM = 4


class LayerwiseSampler(Sampler):
    """Layer-wise sampling, LABOR or LADIES, whose mini-batches grow more slowly with depth.

    It draws one random number for each source node, so the nodes of a hop tend to pick the same
    sources. An edge is kept with a known probability ``p``, which makes a sampled sum unbiased:

        keep u -> v if random(u) < p,  with sample_weight = 1 / p

    Balin and Catalyurek 2023, "Layer-Neighbor Sampling: Defusing Neighborhood Explosion in GNNs".
    Zou et al. 2019, "Layer-Dependent Importance Sampling for Training Deep and Large Graph
    Convolutional Networks".

    Args:
        kind: ``labor`` (LABOR-0) has ``p = fanout / degree``: as many edges as ``neighbor`` on
            average, from fewer nodes. ``ladies`` draws a set number of nodes in each hop on
            average, each by the sum of ``1 / degree^2`` over the nodes that it sends messages to.
        fanouts: For ``labor``: the mean number of edges for each node, starting at the seeds; -1
            takes all. By default 15, 10, then 5.
        sizes: For ``ladies``: the mean number of new nodes at each hop; -1 takes all. By default
            4 times ``batch_size``.
        batch_size: Items in a step, on each device.

    Example:
        >>> from lightning_gnn import Graph, Seeds
        >>> from lightning_gnn.samplers import LayerwiseSampler
        >>> graph = Graph([[2, 3, 4, 5, 2, 3, 4, 5], [0, 0, 0, 0, 1, 1, 1, 1]])
        >>> batch = LayerwiseSampler(fanouts=[2]).sample(graph, Seeds([0, 1]))
        >>> batch.num_edges == 2 * (batch.num_nodes - 2)  # both seeds picked the same sources
        True
    """

    def __init__(
        self,
        kind: Literal["labor", "ladies"] = "labor",
        fanouts: list[int] | None = None,
        sizes: list[int] | None = None,
        batch_size: int = 512,
    ) -> None:
        check_choice("kind", kind, ("labor", "ladies"))
        check_count("batch_size", batch_size)
        if kind == "labor":
            self._option, unused = "fanouts", "sizes"
            self._default: tuple[int, ...] = DEFAULT_FANOUTS
        else:
            self._option, unused = "sizes", "fanouts"
            self._default = (NODES_PER_ITEM * batch_size,) * 2
        options = {"fanouts": fanouts, "sizes": sizes}
        if options[unused] is not None:
            raise InputError(f"{unused} has no effect with kind={kind!r}. Set {self._option}.")
        self.kind = kind
        self.batch_size = batch_size
        self._chosen = options[self._option]
        self.counts = checked_counts(self._option, self._chosen, self._default)

    def for_depth(self, hops: int | None) -> Sampler:
        """The sampler with one fan-out or size for each of the encoder's hops."""
        counts = for_hops(self._option, self._chosen, self._default, hops)
        return self._with(**{self._option: counts}) if self._chosen is None else self

    def draw(self, graph: Graph, seeds: Seeds, seed: int) -> Batch:
        """The seeds with their sampled neighbours, ordered by hop."""
        rowptr, col = array(graph.csr.rowptr), array(graph.csr.col)

        def draw_hop(hop: int, nodes: Array, hidden: Array, table: Array) -> Drawn:
            count = self.counts[hop]
            hop_key = key(derive(seed, hop))
            if count < 0:
                return kernels.draw_evenly(rowptr, nodes, -1, False, hidden, hop_key)
            if self.kind == "labor":
                return kernels.draw_by_source(rowptr, col, nodes, count, hidden, hop_key)
            return _ladies(graph, nodes, count, hidden, table, hop_key)

        return expand(graph, seeds, self.counts, draw_hop)


def _ladies(
    graph: Graph, nodes: Array, size: int, hidden: Array, table: Array, hop_key: np.uint64
) -> Drawn:
    """One hop of LADIES. Nodes are drawn independently, which makes their probabilities exact.

    A node that is in the batch already costs nothing, and keeps all its edges.
    """
    rows, slots = visible_rows(graph.csr, nodes, hidden)
    sources = array(rows.col)
    degrees = array(rows.counts)
    new_edges = np.flatnonzero(table[sources] < 0)
    candidate_of_edge, candidates = kernels.renumber(sources[new_edges], table, 0)
    table[candidates] = -1
    scores = np.bincount(candidate_of_edge, np.repeat(degrees.clip(1) ** -2.0, degrees)[new_edges])
    probabilities = _inclusion_probabilities(scores, size)
    taken = kernels.uniform_by_node(candidates, hop_key) < probabilities
    weights = np.ones(len(sources), np.float32)
    weights[new_edges] = (taken / probabilities)[candidate_of_edge]
    kept = weights > 0
    counts = np.diff(np.concatenate([[0], np.cumsum(kept)])[array(rows.rowptr)])
    return counts, array(slots)[kept], weights[kept]


def _inclusion_probabilities(scores: Array, size: int) -> Array:
    """``min(1, c * scores)``, with the ``c`` at which they sum to ``size``."""
    if len(scores) <= size:
        return np.ones(len(scores))
    ascending = np.sort(scores)
    # If the k highest are certain, the others share size - k. The first k that fits is right.
    factors = (size - np.arange(size)) / np.cumsum(ascending)[::-1][:size]
    return np.minimum(1, scores * factors[np.argmax(factors * ascending[::-1][:size] <= 1)])
