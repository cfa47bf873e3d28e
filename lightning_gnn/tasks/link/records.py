"""What a link step tells its objective: one record for each kind of step.

``Seeds.targets`` is a flat mapping of tensors, which moves to the device with the mini-batch.
``flatten`` writes a record into it under the names of its fields, and ``read_step`` reads it back.
So a subclass of ``LinkTask`` can read or replace ``targets["source"]``, and add keys of its own.

A *query* is a link read from one of its ends, so a step has ``links * sides`` queries.
"""

from typing import Any, NamedTuple, get_args

import torch
from numpy import ndarray
from torch import Tensor

from lightning_gnn.tasks.base import Rows


class PairGrid(NamedTuple):
    """The pairs to score: a row for each query, with its link first and then its negatives.

    Nodes are positions among the step's seeds, and so rows of the encoder's output.

    Attributes:
        source: ``[queries, 1 or columns]``.
        target: ``[queries, columns]``.
        relation: ``[queries, 1 or columns]``, coded as in ``Pairs``.
        valid: ``[links, sides, columns]`` False where a missing negative is padded with the link.
        features: ``[queries, columns, ...]`` from ``Scorer.context``.
        related: The nodes of ``Pairs.related``, from ``Scorer.context``.
        related_ptr: ``[queries * columns + 1]`` where each pair's related nodes begin.
    """

    source: Tensor
    target: Tensor
    relation: Tensor
    valid: Tensor
    features: Tensor | None = None
    related: Tensor | None = None
    related_ptr: Tensor | None = None


class CandidateTable(NamedTuple):
    """A table of scores that is too large to list: queries against all nodes of the target's kind.

    Every node of the graph is a seed of such a step.

    Attributes:
        table_rows: ``[rows, 3]`` the source, the relation and the candidates' kind, by kind.
        candidates: ``[nodes]`` all nodes, sorted by kind.
        candidates_ptr: ``[kinds + 1]`` where each kind begins in ``candidates``.
        excluded_rows: ``[excluded]`` the sorted rows of the known links and forbidden self-loops.
        excluded_columns: ``[excluded]`` their positions among the candidates of their kind.
        cutoff: ``[1]`` the time of all rows, if the links are events.
    """

    table_rows: Tensor
    candidates: Tensor
    candidates_ptr: Tensor
    excluded_rows: Tensor
    excluded_columns: Tensor
    cutoff: Tensor | None = None


class TrainingStep(NamedTuple):
    """Score links against the negatives that were drawn for this step."""

    grid: PairGrid


class EvaluationStep(NamedTuple):
    """Score and rank held-out links against the fixed negatives of their stage.

    Attributes:
        hits_at: ``[links, ks]`` the K of Hits@K, repeated since the objective returns it as rows.
        grid: The links and their negatives.
        recall_at: ``[links, ks]`` the K of Recall@K and NDCG@K, when ranking against all.
        query: ``[links, sides]`` equal for the queries that share a list, when ranking against all.
        rank_against_own: Whether each link is ranked among the negatives of its own row.
        table: All candidates, when ranking against all on a static graph.
        answers: ``[queries, 2]`` the row and column of each true target in ``table``.
        sampled_columns: When ranking events against all: so many columns of ``grid`` hold the link
            and its sampled negatives, and the rest hold all candidates.
    """

    hits_at: Tensor
    grid: PairGrid
    recall_at: Tensor | None = None
    query: Tensor | None = None
    rank_against_own: bool = False
    table: CandidateTable | None = None
    answers: Tensor | None = None
    sampled_columns: int | None = None


class GivenPairsStep(NamedTuple):
    """Score the pairs that the user gave to ``predict``.

    Attributes:
        pair: ``[pairs, 3]`` the source and the target as nodes of the graph, and the relation.
        grid: The same pairs, without negatives.
        time: ``[pairs]`` if the user gave times.
    """

    pair: Tensor
    grid: PairGrid
    time: Tensor | None = None


class TopKStep(NamedTuple):
    """Find the ``top_k`` best new links for each row of ``table``."""

    top_k: int
    table: CandidateTable


Step = TopKStep | GivenPairsStep | EvaluationStep | TrainingStep


class RankedLinks(NamedTuple):
    """What a step of evaluation returns for the metrics, with a row for each link.

    Attributes:
        hits_at: As in ``EvaluationStep``.
        recall_at: As in ``EvaluationStep``.
        query: As in ``EvaluationStep``.
        rank: ``[links, sides]``, or None if it is a rank among the negatives of all links.
        ranked: ``[links, sides]`` the score that ``rank`` is based on, when ranking against all.
        output: ``[links, sides, 1 + negatives]`` the scores of each link and its sampled negatives.
        valid: The same shape, and False for padding.
    """

    hits_at: Tensor
    recall_at: Tensor | None
    query: Tensor | None
    rank: Tensor | None
    ranked: Tensor | None
    output: Tensor
    valid: Tensor


def flatten(record: NamedTuple) -> Rows:
    """The fields of a record, and of those nested in it, as tensors. None and False are omitted."""
    targets = {}
    for name, value in record._asdict().items():
        if isinstance(value, Tensor):
            targets[name] = value
        elif isinstance(value, ndarray):
            targets[name] = torch.from_numpy(value)
        elif isinstance(value, tuple):
            targets |= flatten(value)  # type: ignore[arg-type]
        elif value:  # A number travels as a length, which is read without waiting for the device.
            targets[name] = torch.empty(int(value), 0)
    return targets


def unflatten(record_type: Any, targets: Rows) -> Any:
    """The inverse of ``flatten``, or None if ``targets`` lacks a required field."""
    values = {}
    for name, hint in record_type.__annotations__.items():
        field_type = (get_args(hint) or [hint])[0]  # without "| None"
        value = (
            unflatten(field_type, targets) if issubclass(field_type, tuple) else targets.get(name)
        )
        if value is not None:
            values[name] = field_type(len(value)) if issubclass(field_type, int) else value
        elif name not in record_type._field_defaults:
            return None
    return record_type(**values)


def read_step(targets: Rows) -> Step:
    """The record in ``batch.targets``: the first kind of ``Step`` whose fields are there."""
    for step_type in get_args(Step):
        if step := unflatten(step_type, targets):
            return step
    raise KeyError(f"The targets {sorted(targets)} are not those of a link step.")
