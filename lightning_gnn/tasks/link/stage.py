"""A stage whose items are links."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import array
from lightning_gnn.graph import Stage
from lightning_gnn.tasks.link.index import expand_ranges, take
from lightning_gnn.tasks.link.known import KnownEdges
from lightning_gnn.tasks.link.negatives.queries import Queries
from lightning_gnn.tasks.link.scorers.base import Scorer


class LinkColumns(NamedTuple):
    """The ``Stage.targets`` of links, as arrays. What a stage does not have is None.

    Attributes:
        relation: ``[links]``.
        group: ``[links]`` each link's row in ``LinkStage.group_edges``.
        time: ``[links]`` if the links are events.
        unseen: In evaluation: ``[links]`` whether an end has no edge in the training graph.
        negatives: In evaluation: ``[links, sides, count, 2]`` pairs, padded with -1. Those from a
            file have their relation as a third number.
        query: When ranking against all: ``[links, sides]`` equal for queries that share a list.
        kind: In top-k prediction: ``[sources]`` the kind of the nodes to recommend.
    """

    relation: Array
    group: Any = None
    time: Any = None
    unseen: Any = None
    negatives: Any = None
    query: Any = None
    kind: Any = None


@dataclass(frozen=True, eq=False, kw_only=True)
class LinkStage(Stage):
    """A stage whose items are ``[links, 2]`` pairs, or in top-k prediction source nodes.

    Attributes:
        known: The links of this stage and of earlier ones.
        scorer: Unbuilt. Its ``context`` adds what a pair needs from the graph.
        sides: 1 for tail prediction only, or 2 for both head and tail prediction.
        group_edges: For each group the ids of the edges that would leak its links, as a CSR.
        rank_against: ``own``, ``shared`` or ``all``.
        hits_at: In evaluation: the K of Hits@K.
        recall_at: When ranking against all: the K of Recall@K and NDCG@K.
        top_k: In top-k prediction: how many links each source gets.
    """

    known: KnownEdges
    scorer: Scorer
    sides: int = 1
    group_edges: Any = None
    rank_against: str = "shared"
    hits_at: Any = None
    recall_at: Any = None
    top_k: int | None = None

    @property
    def columns(self) -> LinkColumns:
        """``targets`` as a record, which shares their memory."""
        names = self.targets.keys() & LinkColumns._fields
        return LinkColumns(**{name: array(self.targets[name]) for name in names})

    def queries(
        self, items: Array, flip: Array | None = None, region: Array | None = None
    ) -> Queries:
        """``sides`` queries for each of some links, in their order.

        Args:
            items: Positions in the stage.
            flip: A mask of the items whose ends are swapped first, where the order means nothing.
            region: The nodes that the step sees.
        """
        ends = array(self.items)[items]
        links, columns = self.known.links, self.columns
        if flip is not None and not (links.directed or links.timed_by_nodes):
            flip = flip & (links.kinds[ends[:, 0]] == links.kinds[ends[:, 1]])
            ends = np.where(flip[:, None], ends[:, ::-1], ends)
        source = ends[:, : self.sides].ravel()
        target = ends[:, ::-1][:, : self.sides].ravel()
        relation = 2 * columns.relation[items, None] + np.arange(self.sides) * links.directed
        time = take(columns.time, items.repeat(self.sides))
        pool = self.known.pool(region)
        return Queries(source, target, relation.ravel(), time, region, target, self.known, pool)

    def leaking_edges(self, items: Array) -> tuple[Array, Array]:
        """The edges that would leak some links: the link's position in ``items``, and their id."""
        rowptr, e_id = self.group_edges
        groups = self.columns.group[items]
        rows, positions = expand_ranges(rowptr[groups], rowptr[groups + 1])
        return rows, e_id[positions]
