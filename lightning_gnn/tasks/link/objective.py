"""Scores, losses and metrics of links."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from lightning_gnn.errors import InputError
from lightning_gnn.graph import CSR, Batch, Graph
from lightning_gnn.tasks.base import Objective, Rows
from lightning_gnn.tasks.link import ranking, tables
from lightning_gnn.tasks.link.scorers.base import Pairs, Scorer

# The most numbers in the vectors of the pairs that evaluation scores at once.
CHUNK_ELEMENTS = 1 << 24


def _mean(values: Tensor, valid: Tensor) -> Tensor:
    return (values * valid).sum(-1) / valid.sum(-1).clamp(min=1)


def _bce(link: Tensor, others: Tensor, valid: Tensor) -> Tensor:
    """The link weighs as much as all its negatives."""
    return (softplus(-link[..., 0]) + _mean(softplus(others), valid)) / 2


def _bpr(link: Tensor, others: Tensor, valid: Tensor) -> Tensor:
    return _mean(softplus(others - link), valid)


def _softmax(link: Tensor, others: Tensor, valid: Tensor) -> Tensor:
    return (
        torch.cat([link, others.masked_fill(~valid, -torch.inf)], -1).logsumexp(-1) - link[..., 0]
    )


LOSSES = {"bce": _bce, "bpr": _bpr, "softmax": _softmax}


class LinkObjective(Objective):
    """Scores each link and its negatives.

    Args:
        scorer: With its weights made.
        loss: A key of ``LOSSES``.
        hardest: How many negatives training keeps of those that it is given; None for all.
        monitor: The main metric.
    """

    def __init__(self, scorer: Scorer, loss: str, hardest: int | None, monitor: str) -> None:
        super().__init__()
        self.scorer, self.loss, self.hardest = scorer, loss, hardest
        self.monitors = (monitor, "auroc")
        self._precision: Tensor
        self.register_buffer("_precision", torch.empty(0), persistent=False)

    def forward(self, encoder: Callable[[Batch], Tensor], batch: Batch) -> Rows:
        vectors, targets = encoder(batch).to(self._precision.dtype), batch.targets
        with torch.autocast(vectors.device.type, enabled=False):  # few digits would make ties
            vectors = self.scorer.transform(vectors)
            if "top" in targets:
                return tables.best(self.scorer, vectors, targets, batch.graph)
            rows = scored(self.scorer, vectors, targets, batch.graph)
        if "pair" in targets:
            asked = {name: targets[name] for name in ("pair", "time") if name in targets}
            return asked | {"output": rows["output"][:, 0, 0]}
        link, others, valid = (
            rows["output"][..., :1],
            rows["output"][..., 1:],
            rows["valid"][..., 1:],
        )
        if self.hardest is not None and "hits_at" not in targets:
            best = others.detach().masked_fill(~valid, -torch.inf).topk(self.hardest).indices
            others, valid = others.gather(2, best), valid.gather(2, best)
        return rows | {"loss": LOSSES[self.loss](link, others, valid).mean(1)}

    def embeddings(self, vectors: Tensor, batch: Batch) -> Tensor:
        raise InputError(
            "A link has no single vector. Leave embeddings out; lightning_gnn.training.embed gives "
            "each node's."
        )

    def metrics(self, rows: Rows) -> dict[str, float]:
        return ranking.link_metrics(rows)

    def outcomes(self, rows: Rows) -> Rows:
        return {"rank": ranking.ranks_of(rows)}

    def predictions(self, rows: Rows) -> dict[str, Any]:
        return {"score": rows["output"]}


def scored(scorer: Scorer, vectors: Tensor, targets: Rows, graph: Graph) -> Rows:
    """The rows of a step, but for the loss."""
    valid = targets["valid"]
    output = _grid(scorer, vectors, targets).view(valid.shape)
    output = output.to(torch.promote_types(output.dtype, torch.float32))
    rows: Rows = {
        name: targets[name] for name in ("hits_at", "recall_at", "query") if name in targets
    }
    if tables.KEY in targets:
        found = tables.ranks(scorer, vectors, targets, graph)
        rows["rank"], rows["ranked"] = (values.reshape(valid.shape[:2]) for values in found)
    elif "sampled" in targets:  # all candidates follow the sampled ones
        count = len(targets["sampled"])
        among = valid & (torch.arange(valid.shape[2], device=valid.device) >= count)
        rows["rank"], rows["ranked"] = ranking.own_ranks(output, among), output[..., 0]
        # Another candidate's NaN would go unseen once its column is dropped.
        output, valid = output[..., :count] + 0 * output.sum(2, keepdim=True), valid[..., :count]
    elif "rank_against_own" in targets:
        rows["rank"] = ranking.own_ranks(output, valid)
    return rows | {"output": output, "valid": valid}


def _grid(scorer: Scorer, vectors: Tensor, targets: Rows) -> Tensor:
    queries, count = targets["target"].shape
    step = max(1, CHUNK_ELEMENTS // (count * max(1, vectors.shape[1])))
    step, parts = queries if torch.is_grad_enabled() else step, []
    for first in range(0, queries, step):
        own, related = slice(first, first + step), None
        if "related" in targets:
            rowptr, col = (
                targets["related_ptr"][first * count : own.stop * count + 1],
                targets["related"],
            )
            col = col if step >= queries else col[int(rowptr[0]) : int(rowptr[-1])]
            related = CSR(rowptr - rowptr[0], col, len(vectors))
        features = targets["features"][own] if "features" in targets else None
        source, target, relation = (targets[name][own] for name in ("source", "target", "relation"))
        pairs = Pairs(source, target, relation, features=features, related=related)
        parts.append(scorer(vectors, pairs))
        if parts[-1].shape != pairs.shape:
            raise InputError(
                f"The scorer {scorer.plugin_name()} gave the shape {list(parts[-1].shape)}. Return "
                f"one score for each pair: {list(pairs.shape)}."
            )
    return parts[0] if len(parts) == 1 else torch.cat(parts)
