"""What a stage knows of the links."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray as Array

from lightning_gnn.graph import Graph, timeline
from lightning_gnn.graph.cache import Cached
from lightning_gnn.graph.timeline import Timeline
from lightning_gnn.tasks.link.index import PairIndex, spread, taken
from lightning_gnn.tasks.link.links import Edges, Links


@dataclass(frozen=True, eq=False)
class Pool:
    """The nodes that can be drawn: by kind, and within it by the time from which they exist."""

    line: Timeline
    nodes: Array

    @staticmethod
    def of(nodes: Array, kinds: Array, count: int, born: Array | None) -> "Pool":
        line = Timeline.of(kinds[nodes], taken(born, nodes), count)
        return Pool(line, nodes[line.order])

    def runs(self, kinds: Array, times: Array | None) -> tuple[Array, Array]:
        """Where the nodes of each kind lie that exist at each time."""
        if times is None or self.line.times is None:
            return self.line.rowptr[kinds], self.line.ends(kinds, None)
        bounds = timeline.span(self.line.times, times, True, None)[1]
        return self.line.rowptr[kinds], self.line.ends(kinds, bounds)


@dataclass(frozen=True, eq=False)
class Known(Cached):
    """The links up to and including a stage. Those of later stages are not here.

    A relation ``r`` is written ``2 r``, and ``2 r + 1`` where a directed link is read backwards.

    Attributes:
        links: Only its facts about the nodes are read.
        graph: The stage's message graph.
        edges: The links, which are no negatives.
        visible: ``[edges]`` those that are messages too, and so may guide a draw.
        since: The last time of the stage before, or None.
    """

    links: Links
    graph: Graph
    edges: Edges
    visible: Array
    since: Any = None

    def both_ways(self, visible: bool = False) -> tuple[Array, Array, Array, Array | None]:
        """The source, relation, target and time of each link, read from either end."""
        edges = self.edges[self.visible] if visible else self.edges
        relation = np.append(2 * edges.relation, 2 * edges.relation + self.links.directed)
        time = np.tile(edges.time, 2) if edges.time is not None and self.links.timed else None
        ends = edges.source, edges.target
        return np.concatenate(ends), relation, np.concatenate(ends[::-1]), time

    @property
    def index(self) -> PairIndex:
        def make() -> PairIndex:
            source, relation, target, time = self.both_ways()
            return PairIndex.of(source, self.key(relation, target), time, self.graph.num_nodes)

        return self.cached("index", make)

    def key(self, relation: Array, target: Array | int) -> Array:
        return relation * self.graph.num_nodes + target

    def targets_of(self, source: Array, relation: Array) -> tuple[Array, Array]:
        """Each target that a source has in a relation, at any time, with the query's number."""
        index = self.index
        rows, places = spread(index.rowptr[source], index.rowptr[source + 1])
        own, target = np.divmod(index.keys[places], self.graph.num_nodes)
        return rows[own == relation[rows]], target[own == relation[rows]]

    @property
    def born(self) -> Array | None:
        """``[nodes]`` from when each exists, if that matters."""
        return timeline.node_times(self.graph) if self.links.timed else None

    def pool(self, region: Array | None = None) -> Pool:
        kinds = self.links.kinds
        if region is not None:
            return Pool.of(region, kinds, len(self.pool().line.rowptr) - 1, self.born)
        return self.cached(
            "pool", lambda: Pool.of(self.links.order, kinds, int(kinds.max()) + 1, self.born)
        )
