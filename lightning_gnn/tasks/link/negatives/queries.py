"""The links that need negatives."""

from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray as Array

from lightning_gnn.graph import Graph
from lightning_gnn.graph.timeline import looked_up
from lightning_gnn.tasks.link import kernels
from lightning_gnn.tasks.link.index import take, unique_rows
from lightning_gnn.tasks.link.known import KnownEdges, NodePool


@dataclass(frozen=True, eq=False)
class Queries:
    """The links for which a negative sampler draws negatives.

    A query is a link read from one of its ends: given ``source`` and ``relation``, which node is
    the target? For tail prediction, ``(u, r, v)`` gives the query ``(u, 2 r, ?)``. For head
    prediction it gives ``(v, 2 r + 1, ?)``, so a sampler only ever has to replace the target.
    All arrays are NumPy arrays, and nodes are indices into ``graph``.

    Attributes:
        source: ``[queries]`` the end that is given.
        target: ``[queries]`` the true answer. A negative has its node type.
        relation: ``[queries]`` ``2 r`` for the relation ``r``, or ``2 r + 1`` if ``source`` is
            really the target of a directed link.
        time: ``[queries]`` if the links are events, else None.
        region: The nodes that the mini-batch is confined to, or None for all.
        step_targets: The targets of all queries of the step, also after indexing.
        known: The links of this stage and of earlier ones. ``known.cached(key, make)`` keeps what
            a sampler computes once for a stage.
        pool: The nodes of the region, sorted by type and time, from which ``like`` draws.

    Example:
        >>> import numpy as np
        >>> from lightning_gnn import Graph, tasks
        >>> path = Graph([list(range(40)), list(range(1, 41))], num_nodes=41)
        >>> queries = tasks.LinkTask().split(path).stages["train"].queries(np.arange(3))
        >>> queries.allows(queries.source, queries.target, filtered=True).tolist()
        [False, False, False]
    """

    source: Array
    target: Array
    relation: Array
    time: Array | None
    region: Array | None
    step_targets: Array
    known: KnownEdges
    pool: NodePool

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, index: Array) -> "Queries":
        """Some of the queries, which may repeat."""
        names = ("source", "target", "relation", "time")
        return replace(self, **{name: take(getattr(self, name), index) for name in names})

    @property
    def graph(self) -> Graph:
        """The stage's message graph. With times, it also holds edges later than a query."""
        return self.known.graph

    def like(self, nodes: Array, random: np.random.Generator) -> Array:
        """For each query a uniform node with the type of ``nodes``, or -1 if there is none.

        It lies in the region, and exists at the query's time.
        """
        starts, ends = self.pool.runs(self.known.links.kinds[nodes], self.time)
        positions = starts + (random.random(len(self)) * (ends - starts)).astype(np.int64)
        return looked_up(self.pool.nodes, np.where(ends > starts, positions, -1))

    def allows(self, source: Array, target: Array, filtered: bool) -> Array:
        """Whether each pair may be the negative of its query.

        Args:
            source: ``[queries]`` nodes, or -1 for none.
            target: ``[queries]`` nodes, or -1 for none.
            filtered: Whether to refuse all known links, and not only the query's own.
        """
        known = self.known
        kinds, node_time = known.links.kinds, known.node_time
        allowed = (source != self.source) | (target != self.target)
        if not known.links.loops:
            allowed &= source != target
        for nodes, replaced in ((source, self.source), (target, self.target)):
            if nodes is not replaced:
                allowed &= (nodes >= 0) & (kinds[nodes] == kinds[replaced])
                if node_time is not None:
                    allowed &= node_time[nodes] <= self.time
                if self.region is not None:
                    allowed &= np.isin(nodes, self.region)
        if filtered:
            allowed &= ~known.contains(source, self.relation, target, self.time)
        return allowed

    def scan(self, numbers: Array, filtered: bool, random: np.random.Generator) -> Array:
        """For each query a uniform target that is allowed, or -1, found by trying every node.

        Args:
            numbers: ``[queries]``. Not needed: queries that allow the same nodes share one scan.
            filtered: As in ``allows``.
            random: The source of randomness.
        """
        known = self.known
        none = np.full(len(self), -1)
        key_offsets = known.key(self.relation, 0) if filtered else none
        self_loops = none if known.links.loops else self.source
        ranges = self.pool.runs(known.links.kinds[self.target], self.time)
        # The filter refuses a known answer anyway, so all links of a hub can share one scan.
        index, keys = (
            known.index_for(self.source, self.relation),
            known.key(self.relation, self.target),
        )
        is_filtered = filtered & index.contains(self.source, keys, self.time)
        columns = [self.source, key_offsets, np.where(is_filtered, -1, self.target), self_loops]
        scans = unique_rows(*columns, *ranges, self.time)[0]
        order = scans.argsort(kind="stable")
        draws = np.stack([scans, *columns, *ranges], 1)[order]
        times = index.times[:0] if self.time is None else self.time[order]
        uniform = random.random(len(self))[order]
        targets = kernels.draw_allowed(*index, times, draws, self.pool.nodes, uniform)
        return targets[order.argsort()]
