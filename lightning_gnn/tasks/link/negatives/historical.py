"""Negatives that were links before, and are none now (Poursafaei et al. 2022)."""

import numpy as np
from numpy import ndarray as Array

from lightning_gnn.graph.timeline import Timeline, looked_up
from lightning_gnn.tasks.link.index import numbered
from lightning_gnn.tasks.link.known import Known
from lightning_gnn.tasks.link.negatives.base import NegativeSampler
from lightning_gnn.tasks.link.negatives.queries import Queries


class HistoricalNegatives(NegativeSampler):
    """A pair that had an event before the query's time. All such pairs are equally likely.

    Args:
        keep_source: Take one of the source's own earlier targets. Otherwise any earlier pair.
    """

    needs_time = True
    only_new = False

    def __init__(self, keep_source: bool = True) -> None:
        self.keep_source = keep_source

    def propose(self, queries: Queries, random: np.random.Generator) -> Array:
        known, key = queries.known, ("met", self.only_new, self.keep_source)
        keys, line, pairs = known.cached(key, lambda: self._first_meetings(known))
        wanted = known.key(queries.relation, queries.source * self.keep_source)
        rows = keys.searchsorted(wanted)
        picked = line.pick(rows, queries.time, random)
        return looked_up(pairs, np.where(keys[rows] == wanted, picked, -1))

    def _first_meetings(self, known: Known) -> tuple[Array, Timeline, Array]:
        source, relation, target, time = known.both_ways(True)
        assert time is not None
        order = np.argsort(time, kind="stable")
        first = order[numbered(source[order], known.key(relation, target)[order])[1]]
        first = first[time[first] > known.since] if self.only_new else first
        own = known.key(relation[first], source[first] * self.keep_source)
        keys = np.append(np.unique(own), np.iinfo(np.int64).max)  # so that any search finds a row
        line = Timeline.of(keys.searchsorted(own), time[first], len(keys))
        return keys, line, np.stack([source[first], target[first]], 1)


class InductiveNegatives(HistoricalNegatives):
    """As ``historical``, among the pairs whose first event is in the stage that is scored."""

    stages = frozenset({"evaluation"})
    only_new = True
