"""From some links of a stage to the seeds and targets of a step."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn._cpu.jit import array
from lightning_gnn.graph import Seeds, Stage
from lightning_gnn.tasks.base import Rows
from lightning_gnn.tasks.link import tables
from lightning_gnn.tasks.link.index import spread, taken
from lightning_gnn.tasks.link.known import Known
from lightning_gnn.tasks.link.negatives.queries import Queries
from lightning_gnn.tasks.link.scorers.base import Pairs, Scorer


@dataclass(frozen=True, eq=False, kw_only=True)
class LinkStage(Stage):
    """A stage whose items are pairs.

    Its targets are ``relation``; ``group``, of the edges that give a link away; ``time`` for
    events; and in evaluation ``negatives``: ``[items, sides, count, 2]`` pairs, or with a third
    column for their relation.

    Attributes:
        known: The links that it knows of.
        scorer: Tells what else a pair needs.
        sides: 2 if each link is asked from both ends, else 1.
        members: For each group the ids of its edges, as a CSR.
        rank_against: ``own``, ``shared`` or ``all``.
        ks: The K of the metrics, under ``hits_at`` and ``recall_at``.
        top_k: In predicting: how many links each item, a source, gets; or None for given pairs.
    """

    known: Known
    scorer: Scorer
    sides: int = 1
    members: Any = None
    rank_against: str = "shared"
    ks: dict[str, list[int]] = field(default_factory=dict)
    top_k: int | None = None

    def column(self, name: str, items: Array) -> Any:
        return array(self.targets[name])[items] if name in self.targets else None

    def queries(
        self, items: Array, turn: Array | None = None, region: Array | None = None
    ) -> Queries:
        """The items in their order, each with its sides.

        Args:
            items: Positions in the stage.
            turn: A mask of the items to ask from their target, if their ends have no roles.
            region: The nodes that the step sees.
        """
        ends, links = array(self.items)[items], self.known.links
        if turn is not None and not (links.directed or links.by_birth):
            turn = turn & (links.kinds[ends[:, 0]] == links.kinds[ends[:, 1]])
            ends = np.where(turn[:, None], ends[:, ::-1], ends)
        source, target = ends[:, : self.sides].ravel(), ends[:, ::-1][:, : self.sides].ravel()
        relation = (
            2 * self.column("relation", items)[:, None] + np.arange(self.sides) * links.directed
        )
        time = self.column("time", items.repeat(self.sides))
        pool = self.known.pool(region)
        return Queries(source, target, relation.ravel(), time, region, target, self.known, pool)

    def telling(self, items: Array) -> tuple[Array, Array]:
        """The ids of the edges that give some items away, each with the number of its item."""
        (rowptr, ids), groups = self.members, self.column("group", items)
        owners, places = spread(rowptr[groups], rowptr[groups + 1])
        return owners, ids[places]


def evaluation_seeds(stage: LinkStage, items: Array, scorer: Scorer) -> Seeds:
    """A step with the stage's fixed negatives, and all candidates if it ranks against those."""
    queries, negatives = stage.queries(items), stage.column("negatives", items)
    negatives = negatives.reshape(len(queries), *negatives.shape[2:]).astype(np.int64)
    targets = {
        name: torch.tensor(ks, dtype=torch.int32).repeat(len(items), 1)
        for name, ks in stage.ks.items()
    }
    if stage.rank_against == "own":
        targets["rank_against_own"] = torch.empty(0)
    if stage.rank_against == "all":
        targets["query"] = torch.from_numpy(stage.column("query", items))
    if stage.rank_against == "all" and queries.time is None:
        targets |= tables.ranking_targets(queries)
    elif stage.rank_against == "all":  # a vector depends on the time, so no two queries share one
        targets["sampled"] = torch.empty(1 + negatives.shape[1], 0)
        negatives = np.concatenate([negatives, _all_candidates(queries)], 1)
    return scoring_seeds(
        stage, items, queries, negatives, scorer, queries.time is not None, targets
    )


def _all_candidates(queries: Queries) -> Array:
    starts, ends = queries.pool.runs(queries.known.links.kinds[queries.target], queries.time)
    rows, places = spread(starts, ends)
    asked, target = queries[rows], queries.pool.nodes[places]
    fits, found = (
        asked.allows(asked.source, target, True),
        np.full((len(queries), (ends - starts).max(), 2), -1),
    )
    found[rows[fits], (places - starts[rows])[fits]] = np.stack([asked.source, target], 1)[fits]
    return found


def scoring_seeds(
    stage: LinkStage,
    items: Array,
    queries: Queries,
    negatives: Array,
    scorer: Scorer,
    hide: bool,
    targets: Rows,
) -> Seeds:
    """The seeds for a grid whose first column has the links, and the others their negatives.

    Args:
        stage: Where the items are from.
        items: Positions in it.
        queries: Those items' sides.
        negatives: ``[queries, count, 2 or 3]``, with -1 for none.
        scorer: Tells what else the pairs need.
        hide: Whether the links' own edges are hidden.
        targets: More for the objective.
    """
    valid = np.concatenate([np.ones((len(queries), 1), bool), negatives[..., 0] >= 0], 1)
    columns = []
    for i, own in enumerate((queries.source, queries.target, queries.relation)):
        column = own[:, None]
        if i < negatives.shape[2]:
            others = np.where(valid[:, 1:], negatives[..., i], column)
            column = (
                np.concatenate([column, others], 1)
                if i == 1 or (others != column).any()
                else column
            )
        columns.append(torch.from_numpy(column))
    timed = queries.time is not None
    owners, ids = stage.telling(items) if hide else (None, None)
    hidden = None if ids is None else torch.from_numpy(ids)
    time = None if queries.time is None else torch.from_numpy(queries.time)[:, None]
    source, target, relation = columns
    pairs = Pairs(source, target, relation, time, None if timed else hidden)
    pairs = scorer.context(stage.graph, pairs)

    wanted = {"source": pairs.source, "target": pairs.target}
    item_of = dict.fromkeys(wanted, torch.arange(len(queries))[:, None] // stage.sides)
    targets = targets | {"relation": pairs.relation}
    targets["valid"] = torch.from_numpy(valid).view(len(items), stage.sides, -1)
    if pairs.features is not None:
        targets["features"] = pairs.features
    if (related := pairs.related) is not None:
        wanted["related"], targets["related_ptr"] = related.col.long(), related.rowptr
        item_of["related"] = related.row.long() // (stage.sides * valid.shape[1])
    size = stage.graph.num_nodes
    if tables.KEY in targets:  # every node is a seed
        return Seeds(torch.arange(size), targets=targets | wanted)
    if not timed:
        nodes, places = _distinct(wanted, size)
        return Seeds(nodes, hide=hidden, targets=targets | places)
    keys, places = _distinct(
        {k: item_of[k] * size + v for k, v in wanted.items()}, len(items) * size
    )
    own = array(keys // size)
    each = None if ids is None or owners is None else _padded(owners, ids, len(items))[own]
    return Seeds(keys % size, taken(stage.column("time", items), own), each, targets | places)


def _distinct(parts: dict[str, Tensor], size: int) -> tuple[Tensor, dict[str, Tensor]]:
    """The sorted numbers below ``size`` that occur, and the parts as positions among them."""
    flat = np.concatenate([array(part).ravel() for part in parts.values()])
    if size > 8 * len(flat):
        found, places = np.unique(flat, return_inverse=True)
    else:
        occurs = np.zeros(size, bool)
        occurs[flat] = True
        found, places = np.flatnonzero(occurs), (occurs.cumsum() - 1)[flat]
    cut = torch.from_numpy(places).split([part.numel() for part in parts.values()])
    return torch.from_numpy(found), {
        name: own.view(part.shape) for (name, part), own in zip(parts.items(), cut, strict=True)
    }


def _padded(rows: Array, values: Array, count: int) -> Array:
    """The values of each of the sorted rows, padded with -1."""
    columns = np.arange(len(rows)) - rows.searchsorted(rows)
    out = np.full((count, columns.max(initial=0) + 1), -1)
    out[rows, columns] = values
    return out
