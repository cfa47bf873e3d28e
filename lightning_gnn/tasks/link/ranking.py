"""The metrics of links. Equal scores share their mean rank."""

import torch
from torch import Tensor

from lightning_gnn.tasks.base import Rows
from lightning_gnn.tasks.metrics import ranking_metrics


def own_ranks(scores: Tensor, valid: Tensor) -> Tensor:
    """The rank of the first score of each row among its valid ones."""
    signs = (scores[..., 1:] - scores[..., :1]).sign()
    return 1 + ((signs + 1) * valid[..., 1:]).sum(-1) / 2


def _scores(rows: Rows) -> tuple[Tensor, Tensor]:
    return rows["output"][..., 0].contiguous(), rows["output"][..., 1:][rows["valid"][..., 1:]]


def ranks_of(rows: Rows) -> Tensor:
    """``[links, sides]``: as the steps found them, or else among the negatives of all links."""
    if "rank" in rows:
        return rows["rank"].double()
    positives, negatives = _scores(rows)
    negatives = negatives.sort().values
    lower, not_higher = (torch.searchsorted(negatives, positives, right=r) for r in (False, True))
    return 1 + len(negatives) - (lower + not_higher).double() / 2


def link_metrics(rows: Rows) -> dict[str, float]:
    """AUROC and AP over all sampled pairs, and the metrics of the ranks."""
    (positives, negatives), ranks = _scores(rows), ranks_of(rows).flatten()
    labels = torch.arange(len(ranks) + len(negatives)) < len(ranks)
    found = ranking_metrics(torch.cat([positives.flatten(), negatives])[:, None], labels[:, None])
    found["mrr"] = float((1 / ranks).mean())
    found |= {f"hits@{k}": float((ranks <= k).double().mean()) for k in rows["hits_at"][0].tolist()}
    if "query" in rows:
        asked = rows["query"].flatten(), rows["ranked"].flatten(), rows["recall_at"][0].tolist()
        found |= _list_metrics(ranks, *asked)
    return found


def _list_metrics(ranks: Tensor, query: Tensor, scores: Tensor, ks: list[int]) -> dict[str, float]:
    """Means over the queries, in whose lists all their answers stand among the candidates."""
    query, sizes = query.unique(return_inverse=True, return_counts=True)[1:]
    keys = query * len(query) + (-scores).unique(return_inverse=True)[1]
    ordered = keys.sort().values
    before, through = (torch.searchsorted(ordered, keys, right=right) for right in (False, True))
    ranks = ranks + (before + through - 1).double() / 2 - (sizes.cumsum(0) - sizes)[query]
    found = {}
    for k in ks:
        hit, most = ranks <= k, min(k, int(sizes.max()))
        ideal = (1 / torch.arange(2.0, most + 2).double().log2()).cumsum(0)[
            sizes.clamp(max=most) - 1
        ]
        found[f"recall@{k}"] = float((hit.double() / sizes[query]).sum() / len(sizes))
        gains = ideal.new_zeros(len(sizes)).index_add_(0, query, hit / (1 + ranks).log2())
        # More than k answers can be tied at a mean rank within k.
        found[f"ndcg@{k}"] = float((gains / ideal).clamp(max=1).mean())
    return found
