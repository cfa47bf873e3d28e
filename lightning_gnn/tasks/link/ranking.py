"""The metrics of link prediction. Equal scores share their mean rank.

They read the rows of a whole stage, whose keys are the fields of ``RankedLinks``.
"""

import torch
from torch import Tensor

from lightning_gnn.tasks.base import Rows
from lightning_gnn.tasks.metrics import ranking_metrics


def at_least_float32(scores: Tensor) -> Tensor:
    """The scores in single or double precision, since half precision cannot count ranks."""
    return scores.to(torch.promote_types(scores.dtype, torch.float32))


def ranks_in_row(scores: Tensor, valid: Tensor) -> Tensor:
    """The rank of the first score of each row among the row's valid scores."""
    signs = (scores[..., 1:] - scores[..., :1]).sign()
    return 1 + ((signs + 1) * valid[..., 1:]).sum(-1) / 2


def _positives_and_negatives(rows: Rows) -> tuple[Tensor, Tensor]:
    return rows["output"][..., 0].contiguous(), rows["output"][..., 1:][rows["valid"][..., 1:]]


def _lower_and_not_higher(values: Tensor, probes: Tensor) -> Tensor:
    """For each probe, the number of lower values plus that of lower or equal values."""
    values = values.sort().values
    return torch.searchsorted(values, probes) + torch.searchsorted(values, probes, right=True)


def ranks_of(rows: Rows) -> Tensor:
    """``[links, sides]`` the ranks from the steps, or else among the negatives of all links."""
    if "rank" in rows:
        return rows["rank"].double()
    positives, negatives = _positives_and_negatives(rows)
    return 1 + len(negatives) - _lower_and_not_higher(negatives, positives).double() / 2


def link_metrics(rows: Rows) -> dict[str, float]:
    """AUROC and AP over all sampled pairs, and the metrics of the ranks."""
    positives, negatives = _positives_and_negatives(rows)
    scores = torch.cat([positives.flatten(), negatives])
    ranks = ranks_of(rows).flatten()
    labels = torch.arange(len(scores)) < len(ranks)
    metrics = ranking_metrics(scores[:, None], labels[:, None])
    metrics["mrr"] = float((1 / ranks).mean())
    for k in rows["hits_at"][0].tolist():
        metrics[f"hits@{k}"] = float((ranks <= k).double().mean())
    if "query" in rows:
        metrics |= _list_metrics(rows, ranks)
    return metrics


def _list_metrics(rows: Rows, ranks: Tensor) -> dict[str, float]:
    """Recall@K and NDCG@K: means over lists that hold a query's candidates and all its answers."""
    _, query, sizes = rows["query"].flatten().unique(return_inverse=True, return_counts=True)
    # The filtered ranks ignore a query's other answers, so add those that score higher.
    keys = query * len(query) + (-rows["ranked"].flatten()).unique(return_inverse=True)[1]
    position = (_lower_and_not_higher(keys, keys) - 1).double() / 2
    ranks = ranks + position - (sizes.cumsum(0) - sizes)[query]
    metrics = {}
    for k in rows["recall_at"][0].tolist():
        hit = ranks <= k
        metrics[f"recall@{k}"] = float((hit.double() / sizes[query]).sum() / len(sizes))
        most = min(k, int(sizes.max()))
        discounts = 1 / torch.arange(2.0, most + 2).double().log2()
        ideal = discounts.cumsum(0)[sizes.clamp(max=most) - 1]
        gains = torch.zeros_like(ideal).index_add_(0, query, hit / (1 + ranks).log2())
        # More than k answers can be tied at a mean rank within k.
        metrics[f"ndcg@{k}"] = float((gains / ideal).clamp(max=1).mean())
    return metrics
