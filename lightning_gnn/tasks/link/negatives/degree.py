"""Negatives that favour nodes with many links."""

import numpy as np
from numpy import ndarray as Array

from lightning_gnn.errors import check_range
from lightning_gnn.graph.timeline import Timeline, looked_up
from lightning_gnn.tasks.link.known import Known
from lightning_gnn.tasks.link.negatives.base import NegativeSampler
from lightning_gnn.tasks.link.negatives.queries import Queries
from lightning_gnn.tasks.splits import ranks


class DegreeNegatives(NegativeSampler):
    """A node in proportion to a power of its links in the message graph, as of the query's time.

    Args:
        power: 1 is in proportion to the degree, and 0.75 is word2vec's choice.
    """

    def __init__(self, power: float = 0.75) -> None:
        check_range("power", power)
        self.power = power

    def propose(self, queries: Queries, random: np.random.Generator) -> Array:
        known, key = queries.known, ("degree", self.power)
        if queries.time is not None:
            line, nodes, sums = known.cached(key, lambda: self._by_event(known))
        elif queries.region is None:
            line, nodes, sums = known.cached(key, lambda: self._by_node(queries))
        else:
            line, nodes, sums = self._by_node(queries)
        kinds = known.links.kinds[queries.target]
        starts, ends = line.rowptr[kinds], line.ends(kinds, queries.time)
        points = sums[starts] + random.random(len(queries)) * (sums[ends] - sums[starts])
        places = np.minimum(sums.searchsorted(points, "right"), ends) - 1
        return looked_up(nodes, np.where(sums[ends] > sums[starts], places, -1))

    def _by_node(self, queries: Queries) -> tuple[Timeline, Array, Array]:
        known, pool = queries.known, queries.pool
        degrees = known.cached(
            "degrees",
            lambda: np.bincount(known.both_ways(True)[0], minlength=known.graph.num_nodes),
        )
        return pool.line, pool.nodes, np.append(0, (degrees[pool.nodes] ** self.power).cumsum())

    def _by_event(self, known: Known) -> tuple[Timeline, Array, Array]:
        """A node's ``k``-th event adds ``k^power - (k - 1)^power``, so any prefix sums right."""
        nodes, _, _, time = known.both_ways(True)
        line = Timeline.of(known.links.kinds[nodes], time, len(known.pool().line.rowptr) - 1)
        before = ranks(nodes[line.order]).astype(np.float64)
        gains = (before + 1) ** self.power - before**self.power
        return line, nodes[line.order], np.append(0, gains.cumsum())
