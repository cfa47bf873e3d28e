"""Heuristics without parameters, which a model should beat. They are ranked as any scorer is."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np
import torch
from numpy import ndarray as Array
from scipy import sparse
from torch import Tensor

from lightning_gnn._cpu.jit import array
from lightning_gnn.graph import Graph
from lightning_gnn.tasks.link.known import KnownEdges
from lightning_gnn.tasks.link.links import Links
from lightning_gnn.tasks.link.neighbors import Neighbors
from lightning_gnn.tasks.link.scorers.base import Pairs, Scorer
from lightning_gnn.tasks.link.streamed.links import StreamedLinks

# The pairs whose sparse rows item-kNN holds at once.
PAIR_CHUNK = 1024


class Baseline(Scorer):
    """A scorer that computes its scores from the graph in ``context``, and reads no embeddings."""

    name: str

    def __init__(self, known: KnownEdges) -> None:
        super().__init__()
        self.known = known

    @abstractmethod
    def scores(self, pairs: Pairs) -> Array:
        """One score for each pair."""

    def make_weights(self, width: int, relations: int, symmetric: bool) -> None:
        """There are none."""

    def context(self, graph: Graph, pairs: Pairs) -> Pairs:
        scores = self.scores(pairs).astype(np.float32).reshape(pairs.shape)
        return replace(pairs, features=torch.from_numpy(scores))

    def forward(self, vectors: Tensor, pairs: Pairs) -> Tensor:
        assert pairs.features is not None
        return pairs.features


class AdamicAdar(Baseline):
    """The sum of ``1 / log(degree)`` over the common neighbours."""

    name = "Adamic-Adar"

    def scores(self, pairs: Pairs) -> Array:
        graph = Neighbors.of(self.known.graph)
        weights = graph.cached("weights", lambda: 1 / np.log(np.diff(graph.rowptr).clip(2)))
        if len(pairs.target) == 1 and pairs.source.shape[1] == 1:  # a table: one sparse product
            shape = len(weights), len(weights)
            adjacency = graph.cached(
                "matrix",
                lambda: sparse.csr_array((np.ones(len(graph.col)), graph.col, graph.rowptr), shape),
            )
            sums = adjacency[array(pairs.source[:, 0])].multiply(weights).tocsr() @ adjacency
            return sums.toarray()[:, array(pairs.target[0])]
        common = graph.common(pairs.flat(pairs.source), pairs.flat(pairs.target), None, None)
        return np.bincount(array(common.row), weights[array(common.col)], common.num_rows)


class Popularity(Baseline):
    """How often the candidate is a target of the relation."""

    name = "popularity"

    def scores(self, pairs: Pairs) -> Array:
        known = self.known

        def count() -> tuple[Array, Array]:
            _, relation, target, _ = known.both_ways(visible=True)
            return np.unique(known.key(relation, target), return_counts=True)

        keys, counts = known.cached("popularity", count)
        wanted = known.key(array(pairs.relation), array(pairs.target))
        positions = keys.searchsorted(wanted).clip(max=len(keys) - 1)
        return counts[positions] * (keys[positions] == wanted)


class InDegree(Baseline):
    """How many edges the candidate receives, which a graph on disk tells without a pass."""

    name = "popularity"

    def scores(self, pairs: Pairs) -> Array:
        rowptr, target = array(self.known.graph.csr.rowptr), pairs.flat(pairs.target)
        return rowptr[target + 1] - rowptr[target]


class ItemKNN(Baseline):
    """Item-based collaborative filtering: the sum of an item's cosines with the user's items.

    Two items are similar if the same users have them (Sarwar et al. 2001). No matrix of all items'
    similarities is made, so memory stays linear in the number of links.
    """

    name = "item-kNN"

    def scores(self, pairs: Pairs) -> Array:
        scaled = self.known.cached("item-kNN", self._scaled_links)
        is_table = len(pairs.target) == 1 and pairs.source.shape[1] == 1
        source = array(pairs.source[:, 0]) if is_table else pairs.flat(pairs.source)
        users, row_of = np.unique(source, return_inverse=True)
        weights = (
            scaled[users].sign() @ scaled.T
        )  # how much each other user shares with each of these
        if is_table:
            return (weights @ scaled).toarray()[:, array(pairs.target[0])][row_of]
        items = scaled.T.tocsr()[pairs.flat(pairs.target)]
        parts = np.array_split(np.arange(len(source)), len(source) // PAIR_CHUNK + 1)
        return np.concatenate([weights[row_of[p]].multiply(items[p]).sum(1) for p in parts])

    def _scaled_links(self) -> sparse.csr_array:
        """The links as a matrix, with each item's column scaled to length 1."""
        source, _, target, _ = self.known.both_ways(visible=True)
        shape = self.known.graph.num_nodes, self.known.graph.num_nodes
        links = sparse.csr_array((np.ones(len(source), np.float32), (source, target)), shape).sign()
        return links.multiply(1 / np.sqrt(links.sum(0).clip(1))).tocsr()


class EdgeBank(Baseline):
    """1 if the link has had an event before, else 0 (Poursafaei et al. 2022)."""

    name = "EdgeBank"

    def scores(self, pairs: Pairs) -> Array:
        assert pairs.time is not None
        source, target, time = map(pairs.flat, (pairs.source, pairs.target, pairs.time))
        keys = self.known.key(pairs.flat(pairs.relation), target)
        starts, ends = self.known.index.earlier(source, keys, time)
        return ends > starts


def baseline_for(links: Links) -> type[Baseline]:
    """The heuristic that suits these links.

    Common neighbours say nothing between two types of nodes, and little about a relation.
    """
    if links.timed:
        return EdgeBank
    if isinstance(links, StreamedLinks):
        return InDegree
    return Popularity if links.bipartite or links.multi_relational else AdamicAdar
