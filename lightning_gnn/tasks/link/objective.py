"""The scores, losses and metrics of a link step."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from lightning_gnn.errors import InputError
from lightning_gnn.graph import CSR, Batch, Graph
from lightning_gnn.tasks.base import Objective, Rows
from lightning_gnn.tasks.link import all_candidates, ranking
from lightning_gnn.tasks.link.by_query import QueryScorer
from lightning_gnn.tasks.link.index import take
from lightning_gnn.tasks.link.records import (
    EvaluationStep,
    GivenPairsStep,
    PairGrid,
    RankedLinks,
    TopKStep,
    TrainingStep,
    flatten,
    read_step,
)
from lightning_gnn.tasks.link.scorers.base import Pairs, Scorer
from lightning_gnn.tasks.losses import Criterion
from lightning_gnn.tasks.user_metrics import UserMetrics

# The most numbers in the embeddings of the pairs that evaluation scores at once.
CHUNK_ELEMENTS = 1 << 24


def _masked_mean(values: Tensor, valid: Tensor) -> Tensor:
    return (values * valid).sum(-1) / valid.sum(-1).clamp(min=1)


def _bce(positive: Tensor, negatives: Tensor, valid: Tensor) -> Tensor:
    """The link weighs as much as all its negatives."""
    return (softplus(-positive[..., 0]) + _masked_mean(softplus(negatives), valid)) / 2


def _bpr(positive: Tensor, negatives: Tensor, valid: Tensor) -> Tensor:
    return _masked_mean(softplus(negatives - positive), valid)


def _softmax(positive: Tensor, negatives: Tensor, valid: Tensor) -> Tensor:
    logits = torch.cat([positive, negatives.masked_fill(~valid, -torch.inf)], -1)
    return logits.logsumexp(-1) - positive[..., 0]


LOSSES = {"bce": _bce, "bpr": _bpr, "softmax": _softmax}


class LinkObjective(Objective):
    """Scores each link and its negatives from the embeddings of their ends.

    Args:
        scorer: With its weights made.
        loss: A key of ``LOSSES``, or the user's loss.
        hardest: Training keeps so many of each query's negatives, the best scored. None keeps all.
        monitor: The metric that chooses the best epoch.
        metrics: The user's metrics.
    """

    _precision: Tensor  # empty; its dtype follows the module's, even if the scorer has no weights

    def __init__(
        self, scorer: Scorer, loss: Any, hardest: int | None, monitor: str, metrics: Any = None
    ) -> None:
        super().__init__()
        self.scorer = scorer
        is_built_in = isinstance(loss, str) and loss in LOSSES
        self.loss = loss if is_built_in else ""
        self.criterion = None if is_built_in else Criterion(loss)
        self.user_metrics = UserMetrics(metrics, "binary", 2)
        self._directions = self.user_metrics.directions
        self.hardest = hardest
        self.monitors = (monitor, "auroc")
        self.register_buffer("_precision", torch.empty(0), persistent=False)

    def scorer_and_vectors(self, encoder: Any, batch: Batch) -> tuple[Scorer, Tensor]:
        """What scores pairs of a batch's seeds, and the ``[seeds, ...]`` rows that it reads."""
        if getattr(encoder, "reads_queries", False):
            no_rows = self._precision.new_empty(len(batch.seed_index), 0)
            return QueryScorer(self.scorer, encoder, batch), no_rows
        embeddings = encoder(batch).to(self._precision.dtype)
        with torch.autocast(embeddings.device.type, enabled=False):
            return self.scorer, self.scorer.transform(embeddings)

    def forward(self, encoder: Callable[[Batch], Tensor], batch: Batch) -> Rows:
        scorer, embeddings = self.scorer_and_vectors(encoder, batch)
        with torch.autocast(embeddings.device.type, enabled=False):  # few digits would make ties
            match read_step(batch.targets):
                case TrainingStep(grid):
                    rows = {
                        "output": score_grid(scorer, embeddings, grid),
                        "valid": grid.valid,
                    }
                    return self._with_loss(rows, self.hardest)
                case EvaluationStep() as step:
                    return self._with_loss(evaluate(scorer, embeddings, step, batch.graph))
                case GivenPairsStep(pair, grid, time):
                    rows = {"pair": pair} if time is None else {"pair": pair, "time": time}
                    return rows | {"output": score_grid(scorer, embeddings, grid)[:, 0, 0]}
                case TopKStep() as step:
                    return all_candidates.top_k(scorer, embeddings, step, batch.graph)

    def _with_loss(self, rows: Rows, hardest: int | None = None) -> Rows:
        positive, negatives = rows["output"][..., :1], rows["output"][..., 1:]
        valid = rows["valid"][..., 1:]
        if hardest is not None:
            kept = negatives.detach().masked_fill(~valid, -torch.inf).topk(hardest).indices
            negatives, valid = negatives.gather(2, kept), valid.gather(2, kept)
        loss = LOSSES[self.loss] if self.criterion is None else self.criterion.of_pairs
        return rows | {"loss": loss(positive, negatives, valid).mean(1)}

    def _stage_loss(self, rows: Rows) -> float:
        if self.criterion is not None:  # it need not be a mean over the links
            with torch.no_grad():
                rows = self._with_loss(
                    {k: rows[k].to(self._precision.device) for k in ("output", "valid")}
                )
        return super()._stage_loss(rows)

    def embeddings(self, vectors: Tensor, batch: Batch) -> Tensor:
        raise InputError(
            "A link has no single vector. Leave embeddings out; lightning_gnn.training.embed gives "
            "each node's."
        )

    def metrics(self, rows: Rows) -> dict[str, float]:
        scores = ranking.link_metrics(rows)
        if self.user_metrics.metrics:
            query, column = rows["valid"].flatten(0, 1).nonzero().t()
            probabilities = rows["output"][rows["valid"]].double().sigmoid()
            scores |= self.user_metrics(probabilities, (column == 0).long(), indexes=query)
        return scores

    def outcomes(self, rows: Rows) -> Rows:
        return {"rank": ranking.ranks_of(rows)}

    def predictions(self, rows: Rows) -> dict[str, Any]:
        return {"score": rows["output"]}


def score_grid(scorer: Scorer, embeddings: Tensor, grid: PairGrid) -> Tensor:
    """``[links, sides, columns]`` logits. Without gradients, they are computed in chunks."""
    num_queries, width = grid.target.shape
    size = num_queries
    if not torch.is_grad_enabled():
        size = max(1, CHUNK_ELEMENTS // (width * max(1, embeddings.shape[1])))
    chunks = []
    for start in range(0, num_queries, size):
        rows = slice(start, start + size)
        pairs = Pairs(
            grid.source[rows],
            grid.target[rows],
            grid.relation[rows],
            features=take(grid.features, rows),
            related=_related(grid, start * width, rows.stop * width, len(embeddings)),
        )
        scores = scorer(embeddings, pairs)
        if scores.shape != pairs.shape:
            raise InputError(
                f"The scorer {scorer.plugin_name()} gave the shape {list(scores.shape)}. Return "
                f"one score for each pair: {list(pairs.shape)}."
            )
        chunks.append(scores)
    scores = chunks[0] if len(chunks) == 1 else torch.cat(chunks)
    return ranking.at_least_float32(scores.view(grid.valid.shape))


def _related(grid: PairGrid, start: int, stop: int, num_seeds: int) -> CSR | None:
    """The related nodes of the pairs ``start:stop``."""
    if grid.related is None or grid.related_ptr is None:
        return None
    rowptr, col = grid.related_ptr[start : stop + 1], grid.related
    if len(rowptr) < len(grid.related_ptr):  # reading the bounds waits for the device
        col = col[int(rowptr[0]) : int(rowptr[-1])]
    return CSR(rowptr - rowptr[0], col, num_seeds)


def evaluate(scorer: Scorer, embeddings: Tensor, step: EvaluationStep, graph: Graph) -> Rows:
    """The rows that the metrics read: a flattened ``RankedLinks``."""
    scores = score_grid(scorer, embeddings, step.grid)
    valid = step.grid.valid
    rank = ranked = None
    if step.table is not None and step.answers is not None:
        results = all_candidates.ranks(scorer, embeddings, step.table, step.answers, graph)
        rank, ranked = results.view(*valid.shape[:2], 2).unbind(2)
    elif (sampled := step.sampled_columns) is not None:
        is_candidate = torch.arange(valid.shape[2], device=valid.device) >= sampled
        rank = ranking.ranks_in_row(scores, valid & is_candidate)
        ranked = scores[..., 0]
        # The sum keeps a candidate's NaN visible after its column is dropped.
        scores = scores[..., :sampled] + 0 * scores.sum(2, keepdim=True)
        valid = valid[..., :sampled]
    elif step.rank_against_own:
        rank = ranking.ranks_in_row(scores, valid)
    return flatten(
        RankedLinks(step.hits_at, step.recall_at, step.query, rank, ranked, scores, valid)
    )
