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
    """Draws one random number for each source node, so that a hop's nodes pick the same sources.

    An edge is kept with a known probability ``p`` and gets the sampling weight ``1 / p``, so a
    sampled sum or mean is unbiased.

    Args:
        kind: ``labor`` (LABOR-0, Balin and Catalyurek 2023) has ``p = fanout / degree``: as many
            edges as ``neighbor`` on average, from fewer nodes. ``ladies`` (Zou et al. 2019) draws
            a set number of nodes a hop on average, each by the sum of ``1 / degree^2`` over the
            nodes that it feeds.
        fanouts: For ``labor``: the mean number of edges for each node, starting at the seeds; -1
            takes all. By default 15, 10, then 5.
        sizes: For ``ladies``: the mean number of new nodes at each hop; -1 takes all. By default
            4 times ``batch_size``.
        batch_size: Items in a step, on each device.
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
        labor = kind == "labor"
        self._option, other = ("fanouts", "sizes") if labor else ("sizes", "fanouts")
        if (sizes if labor else fanouts) is not None:
            raise InputError(f"{other} has no effect with kind={kind!r}. Set {self._option}.")
        self.kind, self.batch_size, self._given = kind, batch_size, fanouts if labor else sizes
        self._default = DEFAULT_FANOUTS if labor else (NODES_PER_ITEM * batch_size,) * 2
        self.counts = checked_counts(self._option, self._given, self._default)

    def for_depth(self, hops: int | None) -> Sampler:
        counts = for_hops(self._option, self._given, self._default, hops)
        return self._with(**{self._option: counts}) if self._given is None else self

    def draw(self, graph: Graph, seeds: Seeds, seed: int) -> Batch:
        rowptr, col = array(graph.csr.rowptr), array(graph.csr.col)

        def hop(index: int, nodes: Array, hidden: Array, known: Array) -> Drawn:
            count, own = self.counts[index], key(derive(seed, index))
            if count < 0:
                return kernels.draw_evenly(rowptr, nodes, -1, False, hidden, own)
            if self.kind == "labor":
                return kernels.draw_by_source(rowptr, col, nodes, count, hidden, own)
            return _ladies(graph, nodes, count, hidden, known, own)

        return expand(graph, seeds, self.counts, hop)


def _ladies(
    graph: Graph, nodes: Array, size: int, hidden: Array, known: Array, own: np.uint64
) -> Drawn:
    """Nodes are drawn independently, which makes their probabilities exact.

    One that is in the batch already costs nothing, and keeps all its edges.
    """
    rows, slots = visible_rows(graph.csr, nodes, hidden)
    sources, degrees = array(rows.col), array(rows.counts)
    fresh = np.flatnonzero(known[sources] < 0)
    places, candidates = kernels.renumber(sources[fresh], known, 0)
    known[candidates] = -1
    scores = np.bincount(places, np.repeat(degrees.clip(1) ** -2.0, degrees)[fresh])
    chances = _chances(scores, size)
    taken = kernels.numbers_of(candidates, own) < chances
    weights = np.ones(len(sources), np.float32)
    weights[fresh] = (taken / chances)[places]
    kept = weights > 0
    counts = np.diff(np.concatenate([[0], np.cumsum(kept)])[array(rows.rowptr)])
    return counts, array(slots)[kept], weights[kept]


def _chances(scores: Array, size: int) -> Array:
    """``min(1, c * scores)``, with the ``c`` at which they sum to ``size``."""
    if len(scores) <= size:
        return np.ones(len(scores))
    rising = np.sort(scores)
    # If the k highest are certain, the others share size - k. The first k that fits is right.
    factors = (size - np.arange(size)) / np.cumsum(rising)[::-1][:size]
    return np.minimum(1, scores * factors[np.argmax(factors * rising[::-1][:size] <= 1)])
