"""From some links of a stage to the seeds of a mini-batch and the record of its step."""

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn._cpu.jit import array
from lightning_gnn.graph import Seeds
from lightning_gnn.tasks.link import all_candidates
from lightning_gnn.tasks.link.index import expand_ranges, padded
from lightning_gnn.tasks.link.negatives.queries import Queries
from lightning_gnn.tasks.link.records import EvaluationStep, PairGrid, flatten
from lightning_gnn.tasks.link.scorers.base import Pairs
from lightning_gnn.tasks.link.stage import LinkStage


def grid_seeds(
    stage: LinkStage,
    items: Array,
    queries: Queries,
    negatives: Array,
    hide: bool,
    all_nodes: bool = False,
) -> tuple[Seeds, PairGrid]:
    """The seeds that it takes to score links and their negatives, and the pairs among those seeds.

    Args:
        stage: Where the links are from.
        items: Their positions in it.
        queries: Their ``stage.sides`` queries each.
        negatives: ``[queries, count, 2 or 3]``, padded with -1.
        hide: Whether the edges that would leak the links are hidden from message passing.
        all_nodes: Whether every node of the graph is a seed.
    """
    num_nodes = stage.graph.num_nodes
    valid = np.column_stack([np.ones(len(queries), bool), negatives[..., 0] >= 0])
    source, target, relation = _grid_columns(queries, negatives, valid[:, 1:])
    hidden_by, hidden = stage.leaking_edges(items) if hide else (None, None)
    if queries.time is None:
        hide_ids = None if hidden is None else torch.from_numpy(hidden)
        pairs = Pairs(source, target, relation, hide=hide_ids)
    else:
        pairs = Pairs(source, target, relation, torch.from_numpy(queries.time)[:, None])
    pairs = stage.scorer.context(stage.graph, pairs)

    nodes = {"source": pairs.source, "target": pairs.target}
    related_ptr = None
    if pairs.related is not None:
        nodes["related"] = pairs.related.col.long()
        related_ptr = pairs.related.rowptr
    if all_nodes:
        seeds = Seeds(torch.arange(num_nodes))
    elif queries.time is None:
        distinct, nodes = _relabel(nodes, num_nodes)
        seeds = Seeds(distinct, hide=hide_ids)
    else:  # An embedding depends on the time, so each event has seeds of its own.
        event_of = dict.fromkeys(nodes, torch.arange(len(queries))[:, None] // stage.sides)
        if pairs.related is not None:
            event_of["related"] = pairs.related.row.long() // (stage.sides * valid.shape[1])
        keys = {name: event_of[name] * num_nodes + nodes[name] for name in nodes}
        distinct, nodes = _relabel(keys, len(items) * num_nodes)
        event = array(distinct // num_nodes)
        hide_by_seed = padded(hidden_by, hidden, len(items))[event] if hide else None  # type: ignore[arg-type]
        seeds = Seeds(distinct % num_nodes, stage.columns.time[items][event], hide_by_seed)
    return seeds, PairGrid(
        **nodes,
        relation=pairs.relation,
        valid=torch.from_numpy(valid).view(len(items), stage.sides, -1),
        features=pairs.features,
        related_ptr=related_ptr,
    )


def evaluation_seeds(stage: LinkStage, items: Array) -> Seeds:
    """A step with the stage's fixed negatives, and all candidates if it ranks against those."""
    queries = stage.queries(items)
    timed = queries.time is not None
    negatives = stage.columns.negatives[items].astype(np.int64)
    negatives = negatives.reshape(len(queries), *negatives.shape[2:])

    def for_each_link(ks: list[int]) -> Tensor:
        return torch.tensor(ks, dtype=torch.int32).repeat(len(items), 1)

    recall_at = query = table = answers = sampled_columns = None
    if stage.rank_against == "all":
        recall_at = for_each_link(stage.recall_at)
        query = torch.from_numpy(stage.columns.query[items])
        if timed:  # An embedding depends on the time, so the queries cannot share a table.
            sampled_columns = 1 + negatives.shape[1]
            negatives = np.concatenate([negatives, _all_negatives(queries)], 1)
        else:
            table, answers = all_candidates.ranking_table(queries)
    seeds, grid = grid_seeds(stage, items, queries, negatives, timed, all_nodes=table is not None)
    hits_at = for_each_link(stage.hits_at)
    against_own = stage.rank_against == "own"
    seeds.targets = flatten(
        EvaluationStep(
            hits_at, grid, recall_at, query, against_own, table, answers, sampled_columns
        )
    )
    return seeds


def _all_negatives(queries: Queries) -> Array:
    """``[queries, most, 2]`` each query's source with every allowed target, padded with -1."""
    kinds = queries.known.links.kinds[queries.target]
    rows, positions = expand_ranges(*queries.pool.runs(kinds, queries.time))
    repeated = queries[rows]
    target = queries.pool.nodes[positions]
    pairs = np.stack([repeated.source, target], 1)
    pairs[~repeated.allows(repeated.source, target, True)] = -1
    return padded(rows, pairs, len(queries))


def _grid_columns(queries: Queries, negatives: Array, exists: Array) -> list[Tensor]:
    """The grid's source, target and relation. A missing negative repeats its link."""
    fields = [queries.source[:, None], queries.target[:, None], queries.relation[:, None]]
    for i, of_link in enumerate(fields[: negatives.shape[2]]):
        of_negatives = np.where(exists, negatives[..., i], of_link)
        # A source or relation that all negatives share stays one column, which scores faster.
        if i == 1 or (of_negatives != of_link).any():
            fields[i] = np.concatenate([of_link, of_negatives], 1)
    return list(map(torch.from_numpy, fields))


def _relabel(parts: dict[str, Tensor], size: int) -> tuple[Tensor, dict[str, Tensor]]:
    """The sorted distinct numbers, all below ``size``, and the parts as positions among them."""
    flat = np.concatenate([array(part).ravel() for part in parts.values()])
    if size > 8 * len(flat):
        distinct, positions = np.unique(flat, return_inverse=True)
    else:  # marking is faster than sorting
        occurs = np.zeros(size, bool)
        occurs[flat] = True
        distinct = np.flatnonzero(occurs)
        positions = (occurs.cumsum() - 1)[flat]
    pieces = torch.from_numpy(positions).split([part.numel() for part in parts.values()])
    return torch.from_numpy(distinct), {
        name: piece.view_as(parts[name]) for name, piece in zip(parts, pieces, strict=True)
    }
