"""The links that need negatives."""

from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray as Array

from lightning_gnn.graph import Graph
from lightning_gnn.graph.timeline import looked_up
from lightning_gnn.tasks.link import kernels
from lightning_gnn.tasks.link.index import taken
from lightning_gnn.tasks.link.known import Known, Pool


@dataclass(frozen=True, eq=False)
class Queries:
    """Links, each read from one end: given ``source``, which node is the target?

    Attributes:
        source: ``[queries]``.
        target: ``[queries]`` the true answer. A negative has its node type.
        relation: ``[queries]`` ``2 r`` for the relation ``r``, or ``2 r + 1`` if ``source`` is
            really the target of a directed link.
        time: ``[queries]`` if the links are events, else None.
        region: The nodes that the step sees, or None for all.
        step_targets: The targets of all queries of the step.
    """

    source: Array
    target: Array
    relation: Array
    time: Array | None
    region: Array | None
    step_targets: Array
    known: Known
    pool: Pool

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, index: Array) -> "Queries":
        names = ("source", "target", "relation", "time")
        return replace(self, **{name: taken(getattr(self, name), index) for name in names})  # type: ignore[arg-type]

    @property
    def graph(self) -> Graph:
        """The stage's message graph. With times, it also holds edges later than a query."""
        return self.known.graph

    def like(self, nodes: Array, random: np.random.Generator) -> Array:
        """For each query a uniform node of the region that exists, with the type of ``nodes``."""
        starts, ends = self.pool.runs(self.known.links.kinds[nodes], self.time)
        places = starts + (random.random(len(self)) * (ends - starts)).astype(np.int64)
        return looked_up(self.pool.nodes, np.where(ends > starts, places, -1))

    def allows(self, source: Array, target: Array, filtered: bool) -> Array:
        """Whether each pair may be its query's negative. -1 is no node."""
        known, kinds, born = self.known, self.known.links.kinds, self.known.born
        fits = (source != self.source) | (target != self.target)
        if not known.links.loops:
            fits &= source != target
        for nodes, own in ((source, self.source), (target, self.target)):
            if nodes is not own:
                fits &= (nodes >= 0) & (kinds[nodes] == kinds[own])
                if born is not None:
                    fits &= born[nodes] <= self.time
                if self.region is not None:
                    fits &= np.isin(nodes, self.region)
        if filtered:
            keys = known.key(self.relation, target)
            fits &= ~known.index.contains(source.clip(0), keys, self.time)
        return fits

    def scan(self, numbers: Array, filtered: bool, random: np.random.Generator) -> Array:
        """A uniform target that is allowed, or -1. Queries with equal ``numbers`` are the same."""
        known, index, none = self.known, self.known.index, np.full(len(self), -1)
        offsets = known.key(self.relation, 0) if filtered else none
        barred = self.target, none if known.links.loops else self.source
        runs = self.pool.runs(known.links.kinds[self.target], self.time)
        asked = np.stack([numbers, self.source, offsets, *barred, *runs], 1)
        when = index.times[:0] if self.time is None else self.time
        arrays = index.rowptr, index.keys, index.times, when, asked, self.pool.nodes
        return kernels.draw_allowed(*arrays, random.random(len(self)))
