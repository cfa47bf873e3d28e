"""Negatives that were links at an earlier time, and are none at the query's."""

import numpy as np
from numpy import ndarray as Array

from lightning_gnn.graph.timeline import Timeline, looked_up
from lightning_gnn.tasks.link.index import unique_rows
from lightning_gnn.tasks.link.known import KnownEdges
from lightning_gnn.tasks.link.negatives.base import NegativeSampler
from lightning_gnn.tasks.link.negatives.queries import Queries


class HistoricalNegatives(NegativeSampler):
    """Draws a pair that had an event before the query's time. All such pairs are equally likely.

    A model that only memorises earlier pairs fails against these. From Poursafaei et al. 2022,
    "Towards Better Evaluation for Dynamic Link Prediction".

    Args:
        keep_source: Take one of the source's own earlier targets. Otherwise any earlier pair.

    Example:
        >>> from lightning_gnn.tasks.link import HistoricalNegatives, LinkTask
        >>> task = LinkTask(split="time", eval_negatives=HistoricalNegatives())
    """

    needs_time = True
    only_new = False

    def __init__(self, keep_source: bool = True) -> None:
        self.keep_source = keep_source

    def propose(self, queries: Queries, random: np.random.Generator) -> Array:
        """An earlier pair of each query's relation, or -1 if there is none."""
        known = queries.known
        key = "first_events", self.only_new, self.keep_source
        keys, line, pairs = known.cached(key, lambda: self._first_events(known))
        wanted = known.key(queries.relation, queries.source if self.keep_source else 0)
        rows = keys.searchsorted(wanted)
        picked = line.pick(rows, queries.time, random)
        return looked_up(pairs, np.where(keys[rows] == wanted, picked, -1))

    def _first_events(self, known: KnownEdges) -> tuple[Array, Timeline, Array]:
        """The sorted keys of the queries, a row of first events for each key, and their pairs."""
        source, relation, target, time = known.both_ways(visible=True)
        assert time is not None
        order = np.argsort(time, kind="stable")
        first = order[unique_rows(source[order], known.key(relation, target)[order])[1]]
        if known.graph._conventions.rules > 1:
            first = np.sort(first)  # the order of the links, which follows their ids
        if self.only_new:
            first = first[time[first] > known.since]
        event_keys = known.key(relation[first], source[first] if self.keep_source else 0)
        keys = np.append(np.unique(event_keys), np.iinfo(np.int64).max)  # any search finds a row
        line = Timeline.of(keys.searchsorted(event_keys), time[first], len(keys))
        return keys, line, np.stack([source[first], target[first]], 1)


class InductiveNegatives(HistoricalNegatives):
    """As ``historical``, among the pairs whose first event is in the stage that is scored.

    Training has seen none of these pairs (Poursafaei et al. 2022). For evaluation only.

    Example:
        >>> from lightning_gnn.tasks.link import InductiveNegatives, LinkTask
        >>> task = LinkTask(split="time", eval_negatives=InductiveNegatives())
    """

    stages = frozenset({"evaluation"})
    only_new = True
