"""Score sources against all their candidates, a chunk at a time, for ranks or for the top k."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn.errors import InputError
from lightning_gnn.graph import Graph
from lightning_gnn.graph.devices import placed
from lightning_gnn.graph.unseen import POPULAR, fallbacks
from lightning_gnn.tasks.base import Rows
from lightning_gnn.tasks.link.index import unique_rows
from lightning_gnn.tasks.link.known import KnownEdges
from lightning_gnn.tasks.link.negatives.queries import Queries
from lightning_gnn.tasks.link.ranking import at_least_float32
from lightning_gnn.tasks.link.records import CandidateTable, TopKStep
from lightning_gnn.tasks.link.scorers.base import Pairs, Scorer

# The most numbers in a chunk, and the least that a pair costs if it is not one dot product.
CHUNK_ELEMENTS = 1 << 22
PAIR_ELEMENTS = 16


def candidate_table(
    known: KnownEdges, source: Array, relation: Array, kind: Array
) -> CandidateTable:
    """The table for queries that are sorted by the kind of their candidates."""
    rows, nodes = known.targets_of(source, relation)
    if not known.links.loops:
        rows = np.append(rows, np.arange(len(source)))
        nodes = np.append(nodes, source)
    excluded = np.flatnonzero(known.links.kinds[nodes] == kind[rows])
    excluded = excluded[rows[excluded].argsort(kind="stable")]
    pool = known.pool()
    table_rows = np.stack([source, relation, kind], 1)
    columns = _column_of_node(known)[nodes[excluded]]
    return CandidateTable(
        *map(torch.from_numpy, (table_rows, pool.nodes, pool.line.rowptr, rows[excluded], columns))
    )


def ranking_table(queries: Queries) -> tuple[CandidateTable, Tensor]:
    """The table in which to rank the queries' targets, and the row and column of each.

    Queries that differ only in their target share a row.
    """
    known = queries.known
    kind = known.links.kinds[queries.target]
    row, first = unique_rows(kind, queries.relation, queries.source)
    table = candidate_table(known, queries.source[first], queries.relation[first], kind[first])
    return table, torch.from_numpy(np.stack([row, _column_of_node(known)[queries.target]], 1))


def _column_of_node(known: KnownEdges) -> Array:
    """``[nodes]`` each node's position among those of its kind."""
    pool = known.pool()
    return known.cached(
        "columns", lambda: pool.nodes.argsort() - pool.line.rowptr[known.links.kinds]
    )


class _Chunk(NamedTuple):
    """Consecutive rows of a table, which share their candidates.

    Attributes:
        start: The first row.
        candidates: ``[columns]`` nodes, on the CPU.
        scores: ``[rows, columns]``.
        excluded: The index into ``scores`` of the pairs that are no candidates.
    """

    start: int
    candidates: Tensor
    scores: Tensor
    excluded: tuple[Tensor, Tensor]


def _chunks(
    scorer: Scorer, embeddings: Tensor, table: CandidateTable, graph: Graph
) -> Iterator[_Chunk]:
    table_rows = table.table_rows.cpu()
    by_kind = table.candidates.cpu().split(table.candidates_ptr.diff().tolist())
    pair_cost = 1 if scorer.bilinear else max(PAIR_ELEMENTS, embeddings.shape[1])
    kinds, counts = table_rows[:, 2].unique_consecutive(return_counts=True)
    start = 0
    for kind, rows_of_kind in zip(kinds.tolist(), table_rows.split(counts.tolist()), strict=True):
        candidates = by_kind[kind]
        size = max(16 if scorer.bilinear else 1, CHUNK_ELEMENTS // (pair_cost * len(candidates)))
        for rows in rows_of_kind.split(size):
            time = None if table.cutoff is None else table.cutoff.cpu().expand(len(rows), 1)
            pairs = scorer.context(graph, Pairs(rows[:, :1], candidates[None], rows[:, 1:2], time))
            scores = scorer(embeddings, to_device(pairs, embeddings.device))
            if not torch.stack(torch.aminmax(scores)).isfinite().all():
                raise InputError(
                    "A link's score is NaN or infinite, so training has diverged. Lower the "
                    "learning rate, or scale the features."
                )
            part = _rows_within(table.excluded_rows, start, len(rows))
            excluded = table.excluded_rows[part] - start, table.excluded_columns[part]
            yield _Chunk(start, candidates, scores, excluded)
            start += len(rows)


def _rows_within(rows: Tensor, start: int, count: int) -> slice:
    """Where the sorted ``rows`` are among the ``count`` rows from ``start`` on."""
    return slice(*torch.searchsorted(rows, rows.new_tensor([start, start + count])).tolist())


def to_device(pairs: Pairs, device: torch.device) -> Pairs:
    """The pairs where a scorer's ``forward`` needs them."""
    tensors = {
        name: placed(values, device)
        for name, values in vars(pairs).items()
        if isinstance(values, Tensor) and name != "time"  # only ``context`` reads the time
    }
    related = None if pairs.related is None else pairs.related.to(device)
    return replace(pairs, related=related, **tensors)


def ranks(
    scorer: Scorer, embeddings: Tensor, table: CandidateTable, answers: Tensor, graph: Graph
) -> Tensor:
    """``[queries, 2]`` each answer's filtered rank among all candidates, and its score."""
    rows, order = answers[:, 0].sort()
    columns = answers[order, 1]
    # Small results that are kept between the chunks' large tensors would fragment the heap.
    results = at_least_float32(embeddings.new_empty(len(rows), 2))
    done = 0
    for start, candidates, scores, excluded in _chunks(scorer, embeddings, table, graph):
        scores = at_least_float32(scores)
        part = _rows_within(rows, start, len(scores))
        answer_rows = rows[part] - start
        answer_scores = scores[answer_rows, columns[part]]
        scores[excluded] = -torch.inf
        size = max(1, CHUNK_ELEMENTS // 8 // len(candidates))
        for index, score in zip(answer_rows.split(size), answer_scores.split(size), strict=True):
            # A higher score adds 1 to the rank, an equal one a half, and a lower one nothing.
            signs = scores.index_select(0, index).sub_(score[:, None]).sign_()
            rank = 1 + (signs.sum(1) + len(candidates)) / 2
            results[done : done + len(index)] = torch.stack([rank, score], 1)
            done += len(index)
    return results[order.argsort()]


def _popularity(graph: Graph, candidates: Tensor) -> Tensor:
    """The logarithm of each candidate's share of their edges, counting one more for each."""
    degrees = 1 + graph.csr.counts[candidates].double()
    return (degrees / degrees.sum()).log()


def top_k(scorer: Scorer, embeddings: Tensor, step: TopKStep, graph: Graph) -> Rows:
    """For each source its best candidates that are no known link, the best first."""
    table_rows = step.table.table_rows.cpu()
    shape = len(table_rows), min(step.top_k, int(step.table.candidates_ptr.diff().max()))
    # As in ranks, the results have their place before the first chunk is scored.
    outputs = at_least_float32(torch.full(shape, -torch.inf, dtype=embeddings.dtype))
    targets = torch.zeros(shape, dtype=torch.long)
    for start, candidates, scores, excluded in _chunks(scorer, embeddings, step.table, graph):
        sources = table_rows[start : start + len(scores), 0]
        if (is_cold := fallbacks(graph, sources) == POPULAR).any():
            scores[is_cold] = _popularity(graph, candidates).to(scores)
        scores[excluded] = -torch.inf
        best, columns = (part.cpu() for part in scores.topk(min(step.top_k, len(candidates))))
        place = slice(start, start + len(best)), slice(best.shape[1])
        outputs[place], targets[place] = best.to(outputs.dtype), candidates[columns]
    exists = outputs > -torch.inf
    source, relation, _ = table_rows[exists.nonzero()[:, 0]].t()
    pairs = torch.stack([source, targets[exists], relation // 2], 1)
    return {"pair": pairs, "output": outputs[exists]}
