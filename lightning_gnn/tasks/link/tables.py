"""Score some sources against all their candidates, a chunk at a time. Every node is a seed."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn.errors import InputError
from lightning_gnn.graph import Graph
from lightning_gnn.graph.devices import placed
from lightning_gnn.tasks.base import Rows
from lightning_gnn.tasks.link.index import numbered
from lightning_gnn.tasks.link.known import Known
from lightning_gnn.tasks.link.negatives.queries import Queries
from lightning_gnn.tasks.link.scorers.base import Pairs, Scorer

KEY = "table"
# The most numbers in a chunk, and what a pair costs at least if it is not one dot product.
CHUNK_ELEMENTS = 1 << 22
PAIR_ELEMENTS = 16


def table_targets(known: Known, source: Array, relation: Array, kind: Array) -> Rows:
    """What :func:`chunks` needs, for queries that are sorted by their candidates' kind."""
    pool, kinds = known.pool(), known.links.kinds
    rows, nodes = known.targets_of(source, relation)
    if not known.links.loops:
        rows, nodes = np.append(rows, np.arange(len(source))), np.append(nodes, source)
    fits = np.flatnonzero(kinds[nodes] == kind[rows])
    fits = fits[np.argsort(rows[fits], kind="stable")]
    found = {
        KEY: np.stack([source, relation, kind], 1),
        "pool": pool.nodes,
        "pool_ptr": pool.line.rowptr,
        "barred_rows": rows[fits],
        "barred_columns": _columns(known)[nodes[fits]],
    }
    return {name: torch.from_numpy(values) for name, values in found.items()}


def ranking_targets(queries: Queries) -> Rows:
    """What :func:`ranks` needs. Queries that differ only in their answer share a row."""
    kind = queries.known.links.kinds[queries.target]
    row, first = numbered(kind, queries.relation, queries.source)
    found = table_targets(
        queries.known, queries.source[first], queries.relation[first], kind[first]
    )
    answers = np.stack([row, _columns(queries.known)[queries.target]], 1)
    return found | {"answers": torch.from_numpy(answers)}


def _columns(known: Known) -> Array:
    """``[nodes]`` each node's position among those of its kind."""
    pool = known.pool()
    return known.cached(
        "columns", lambda: pool.nodes.argsort() - pool.line.rowptr[known.links.kinds]
    )


def chunks(
    scorer: Scorer, vectors: Tensor, targets: Rows, graph: Graph
) -> Iterator[tuple[int, Tensor, Tensor, tuple[Tensor, Tensor]]]:
    """The first row, the candidates, their scores, and the index of the pairs that are barred."""
    asked, pointers, device = targets[KEY].cpu(), targets["pool_ptr"].tolist(), vectors.device
    barred, pool = targets["barred_rows"], targets["pool"].cpu()
    kinds, counts = asked[:, 2].unique_consecutive(return_counts=True)
    for kind, count, end in zip(
        kinds.tolist(), counts.tolist(), counts.cumsum(0).tolist(), strict=True
    ):
        candidates = pool[pointers[kind] : pointers[kind + 1]]
        cost = 1 if scorer.bilinear else max(PAIR_ELEMENTS, vectors.shape[1])
        step = max(16 if scorer.bilinear else 1, CHUNK_ELEMENTS // (cost * len(candidates)))
        for first in range(end - count, end, step):
            own = asked[first : min(first + step, end)]
            time = targets["now"].cpu().expand(len(own), 1) if "now" in targets else None
            pairs = scorer.context(graph, Pairs(own[:, :1], candidates[None], own[:, 1:2], time))
            scores = scorer(vectors, _moved(pairs, device))
            if not torch.stack(torch.aminmax(scores)).isfinite().all():
                raise InputError(
                    "A link's score is NaN or infinite, so training has diverged. Lower the "
                    "learning rate, or scale the features."
                )
            bounds = torch.searchsorted(barred, barred.new_tensor([first, first + len(own)]))
            part = slice(*bounds.tolist())
            yield first, candidates, scores, (barred[part] - first, targets["barred_columns"][part])


def _moved(pairs: Pairs, device: torch.device) -> Pairs:
    names = [
        n for n in ("source", "target", "relation", "features") if getattr(pairs, n) is not None
    ]
    related = None if pairs.related is None else pairs.related.to(device)
    tensors = {name: placed(getattr(pairs, name), device) for name in names}
    return replace(pairs, related=related, **tensors)


def ranks(scorer: Scorer, vectors: Tensor, targets: Rows, graph: Graph) -> tuple[Tensor, Tensor]:
    """Each answer's rank among the candidates that are no known link, and its score."""
    rows, order = targets["answers"][:, 0].sort()
    columns, found = targets["answers"][order, 1], []
    for first, candidates, scores, barred in chunks(scorer, vectors, targets, graph):
        scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
        part = slice(
            *torch.searchsorted(rows, rows.new_tensor([first, first + len(scores)])).tolist()
        )
        own = scores[rows[part] - first, columns[part]]
        scores[barred] = -torch.inf
        step = max(1, CHUNK_ELEMENTS // 8 // len(candidates))
        for index, answers in zip((rows[part] - first).split(step), own.split(step), strict=True):
            # A higher score adds 1 to the rank, an equal one a half, and a lower one nothing.
            signs = scores.index_select(0, index).sub_(answers[:, None]).sign_()
            found.append(torch.stack([1 + (signs.sum(1) + len(candidates)) / 2, answers], 1))
    return torch.cat(found)[order.argsort()].unbind(1)  # type: ignore[return-value]


def best(scorer: Scorer, vectors: Tensor, targets: Rows, graph: Graph) -> Rows:
    """For each source its best candidates that are no known link, the best first."""
    pairs, found = [], []
    for first, candidates, scores, barred in chunks(scorer, vectors, targets, graph):
        scores[barred] = -torch.inf
        top, columns = scores.topk(min(len(targets["top"]), len(candidates)))
        rows, places = (top > -torch.inf).nonzero().cpu().unbind(1)
        asked, target = targets[KEY].cpu()[first + rows], candidates[columns.cpu()[rows, places]]
        pairs.append(torch.stack([asked[:, 0], target, asked[:, 1] // 2], 1))
        found.append(top.cpu()[rows, places])
    output = torch.cat(found)
    return {
        "pair": torch.cat(pairs),
        "output": output.to(torch.promote_types(output.dtype, torch.float32)),
    }
