"""Negatives that favour nodes with many links."""

import numpy as np
from numpy import ndarray as Array

from lightning_gnn.errors import check_range
from lightning_gnn.graph.timeline import Timeline, looked_up
from lightning_gnn.tasks.link.known import KnownEdges, NodePool
from lightning_gnn.tasks.link.negatives.base import NegativeSampler
from lightning_gnn.tasks.link.negatives.queries import Queries
from lightning_gnn.tasks.splits import ranks


class DegreeNegatives(NegativeSampler):
    """Replaces a link's target by a node drawn by its degree, so that popular nodes are frequent.

        P(v) ∝ degree(v) ^ power

    The degree counts the links in the message graph, and for events those before the query's time.
    From Mikolov et al. 2013, "Distributed Representations of Words and Phrases and their
    Compositionality".

    Args:
        power: 1 is in proportion to the degree, and 0.75 is word2vec's choice.

    Example:
        >>> from lightning_gnn.tasks.link import DegreeNegatives, LinkTask
        >>> task = LinkTask(negatives=DegreeNegatives(power=1.0))
    """

    def __init__(self, power: float = 0.75) -> None:
        check_range("power", power)
        self.power = power

    def propose(self, queries: Queries, random: np.random.Generator) -> Array:
        """A target for each query, by a search in the cumulative weights of the nodes."""
        known = queries.known
        weigh = self._weights_by_node if queries.time is None else self._weights_by_event
        if queries.time is None and queries.region is not None:
            line, nodes, sums = weigh(known, queries.pool)
        else:
            key = "degree", self.power
            line, nodes, sums = known.cached(key, lambda: weigh(known, known.pool()))
        kinds = known.links.kinds[queries.target]
        starts, ends = line.rowptr[kinds], line.ends(kinds, queries.time)
        totals = sums[ends] - sums[starts]
        points = sums[starts] + random.random(len(queries)) * totals
        positions = np.minimum(sums.searchsorted(points, "right"), ends) - 1
        return looked_up(nodes, np.where(totals > 0, positions, -1))

    def _weights_by_node(self, known: KnownEdges, pool: NodePool) -> tuple[Timeline, Array, Array]:
        """A row for each kind of node, the nodes in that order, and their cumulative weights."""
        degrees = known.cached(
            "degrees",
            lambda: np.bincount(known.both_ways(visible=True)[0], minlength=known.graph.num_nodes),
        )
        return pool.line, pool.nodes, np.append(0, (degrees[pool.nodes] ** self.power).cumsum())

    def _weights_by_event(self, known: KnownEdges, pool: NodePool) -> tuple[Timeline, Array, Array]:
        """The same with an entry for each end of an event, in the order of time.

        A node's ``k``-th event weighs ``k^power - (k - 1)^power``, so any prefix sums right.
        """
        nodes, _, _, time = known.both_ways(visible=True)
        line = Timeline.of(known.links.kinds[nodes], time, len(pool.line.rowptr) - 1)
        nodes = nodes[line.order]
        earlier = ranks(nodes).astype(np.float64)
        gains = (earlier + 1) ** self.power - earlier**self.power
        return line, nodes, np.append(0, gains.cumsum())
