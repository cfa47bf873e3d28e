"""The links that a stage knows of, and the nodes from which its negatives are drawn."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array

from lightning_gnn.graph import Graph, timeline
from lightning_gnn.graph.cache import Cached
from lightning_gnn.graph.timeline import Timeline
from lightning_gnn.tasks.link.index import PairIndex, expand_ranges, take
from lightning_gnn.tasks.link.links import Edges, Links


class NodePool(NamedTuple):
    """The nodes that can be drawn as negatives.

    Attributes:
        line: A row for each kind of node, with the times from which its nodes exist.
        nodes: The nodes in that order: by kind, and within a kind by time.
    """

    line: Timeline
    nodes: Array

    def runs(self, kinds: Array, times: Array | None) -> tuple[Array, Array]:
        """The range in ``nodes`` of those of each kind that exist at each time."""
        bounds = None
        if times is not None and self.line.times is not None:
            bounds = timeline.span(self.line.times, times, True, None)[1]
        return self.line.rowptr[kinds], self.line.ends(kinds, bounds)


@dataclass(frozen=True, eq=False)
class KnownEdges(Cached):
    """The links of a stage and of earlier stages. Those of later stages are not here.

    A relation ``r`` is coded as ``2 r``, and as ``2 r + 1`` where a directed link is reversed.

    Attributes:
        links: All links of the graph. Read only its options and what it says of the nodes.
        graph: The stage's message graph.
        edges: The known links, which are filtered from the negatives.
        visible: ``[edges]`` those that are in the message graph too, and so may guide a draw.
        since: The last time of the stage before, or None.
    """

    links: Links
    graph: Graph
    edges: Edges
    visible: Array
    since: Any = None

    def both_ways(self, visible: bool = False) -> tuple[Array, Array, Array, Array | None]:
        """The source, relation, target and time of each link, and then of each link reversed."""
        edges = self.edges[self.visible] if visible else self.edges
        source = np.append(edges.source, edges.target)
        relation = np.append(2 * edges.relation, 2 * edges.relation + self.links.directed)
        time = np.tile(edges.time, 2) if self.links.timed else None
        return source, relation, np.append(edges.target, edges.source), time

    @property
    def index(self) -> PairIndex:
        """The links in both directions, with a row for each source."""

        def make() -> PairIndex:
            source, relation, target, time = self.both_ways()
            return PairIndex.of(source, self.key(relation, target), time, self.graph.num_nodes)

        return self.cached("index", make)

    def contains(self, source: Array, relation: Array, target: Array, time: Array | None) -> Array:
        """Whether each is a known link; for events, at exactly its time. A node may be -1."""
        return self.index.contains(source.clip(0), self.key(relation, target), time)

    def index_for(self, source: Array, relation: Array) -> PairIndex:
        """An index with at least the links of these queries."""
        return self.index

    def key(self, relation: Array, target: Array | int) -> Array:
        """The key in ``index`` for a relation and a target."""
        return relation * self.graph.num_nodes + target

    def targets_of(self, source: Array, relation: Array) -> tuple[Array, Array]:
        """All known targets of some queries, at any time: the query's number, and the target."""
        index = self.index
        rows, positions = expand_ranges(index.rowptr[source], index.rowptr[source + 1])
        known_relation, target = np.divmod(index.keys[positions], self.graph.num_nodes)
        matches = known_relation == relation[rows]
        return rows[matches], target[matches]

    @property
    def node_time(self) -> Array | None:
        """``[nodes]`` from when each exists, if the links are events and the nodes have times."""
        return timeline.node_times(self.graph) if self.links.timed else None

    def pool(self, region: Array | None = None) -> NodePool:
        """The nodes of a step's region, or all nodes."""
        kinds = self.links.kinds

        def make(nodes: Array, num_kinds: int) -> NodePool:
            line = Timeline.of(kinds[nodes], take(self.node_time, nodes), num_kinds)
            return NodePool(line, nodes[line.order])

        if region is not None:
            return make(region, len(self.pool().line.rowptr) - 1)
        return self.cached("pool", lambda: make(self.links.order, int(kinds.max()) + 1))
