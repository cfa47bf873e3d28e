"""Metrics over a whole stage, through torchmetrics."""

import torch
from torch import Tensor
from torchmetrics.functional import classification, regression


def class_metrics(predicted: Tensor, y: Tensor, classes: int) -> dict[str, float]:
    """Accuracy, and F1: of class 1 if there are two classes, else the mean over classes."""
    counts = classification.multiclass_stat_scores(predicted, y, classes, None, validate_args=False)
    hits, false, _, missed, _ = counts.double().unbind(1)
    occurring = hits + false + missed > 0
    f1 = 2 * hits / (2 * hits + false + missed).clamp(min=1)
    return {
        "accuracy": float(hits.sum() / len(y)),
        "f1": float(f1[1] if classes == 2 else f1[occurring].mean()),
    }


def ranking_metrics(scores: Tensor, y: Tensor) -> dict[str, float]:
    """AUROC and AP of ``[items, labels]``, averaged over the labels that have both values.

    A label of -1 is missing.
    """
    values = []
    for column, labels in zip(scores.t(), y.t().long(), strict=True):
        column, labels = column[labels >= 0], labels[labels >= 0]
        if 0 < labels.sum() < len(labels):
            # Ranks, because torchmetrics would put logits through a sigmoid, which makes ties.
            ranks = column.unique(return_inverse=True)[1].double() / len(column)
            auroc = classification.binary_auroc(ranks, labels, validate_args=False)
            ap = classification.binary_average_precision(ranks, labels, validate_args=False)
            values.append([float(auroc), float(ap)])
    if not values:
        return {}
    means = torch.tensor(values, dtype=torch.float64).mean(0).tolist()
    return dict(zip(("auroc", "ap"), means, strict=True))


def micro_f1(predicted: Tensor, y: Tensor) -> float:
    """F1 over all known entries."""
    known = y >= 0
    flags = predicted[known].long(), y[known].long()
    return float(classification.binary_f1_score(*flags, validate_args=False))


def best_threshold(scores: Tensor, y: Tensor) -> float:
    """The score above which predicting 1 gives the highest micro-F1."""
    scores, order = scores[y >= 0].sort(descending=True)
    hits = y[y >= 0][order].double().cumsum(0)
    if not hits[-1]:
        return 0.0
    lower = torch.cat([scores[1:], scores[-1:] - 1])
    f1 = 2 * hits / (hits[-1] + torch.arange(1, len(hits) + 1))
    best = f1.masked_fill(lower == scores, -1).argmax()  # no threshold separates equal scores
    return float(scores[best].double() + lower[best]) / 2


def error_metrics(predicted: Tensor, y: Tensor) -> dict[str, float]:
    """RMSE and MAE over all known entries."""
    pair = predicted[~y.isnan()].double(), y[~y.isnan()].double()
    return {
        "rmse": float(regression.mean_squared_error(*pair, squared=False)),
        "mae": float(regression.mean_absolute_error(*pair)),
    }
