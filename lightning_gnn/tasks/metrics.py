"""Metrics of a whole stage, computed through torchmetrics."""

import torch
from torch import Tensor
from torchmetrics.functional import classification, regression


def class_metrics(predicted: Tensor, y: Tensor, classes: int) -> dict[str, float]:
    """Accuracy and macro-F1. For two classes the F1, precision and recall are those of class 1."""
    # torchmetrics would count all pairs of classes, and under deterministic=True for each item.
    tp, guessed, present = (
        labels.long().bincount(minlength=classes).double()
        for labels in (y[predicted == y], predicted, y)
    )
    fp, fn = guessed - tp, present - tp
    f1 = 2 * tp / (2 * tp + fp + fn).clamp(min=1)
    accuracy = float(tp.sum() / len(y))
    if classes != 2:
        return {"accuracy": accuracy, "f1": float(f1[tp + fp + fn > 0].mean())}
    precision, recall = (float(tp[1] / (tp[1] + wrong[1]).clamp(min=1)) for wrong in (fp, fn))
    return {"accuracy": accuracy, "f1": float(f1[1]), "precision": precision, "recall": recall}


def calibration_error(probabilities: Tensor, y: Tensor) -> float:
    """The mean gap between the probability of class 1 and its frequency, over 15 equal bins."""
    probabilities = probabilities.float().contiguous()
    return float(classification.binary_calibration_error(probabilities, y, validate_args=False))


def ranking_metrics(scores: Tensor, y: Tensor) -> dict[str, float]:
    """AUROC and average precision, averaged over the labels that have positives and negatives.

    Both arguments are ``[items, labels]``. An entry -1 in ``y`` is missing.
    """
    per_label = []
    for column, labels in zip(scores.t(), y.t().long(), strict=True):
        column, labels = column[labels >= 0], labels[labels >= 0]
        if 0 < labels.sum() < len(labels):
            # Ranks, because torchmetrics would put logits through a sigmoid, which makes ties.
            ranks = column.unique(return_inverse=True)[1].double() / len(column)
            auroc = classification.binary_auroc(ranks, labels, validate_args=False)
            ap = classification.binary_average_precision(ranks, labels, validate_args=False)
            per_label.append([float(auroc), float(ap)])
    if not per_label:
        return {}
    mean_auroc, mean_ap = torch.tensor(per_label, dtype=torch.float64).mean(0).tolist()
    return {"auroc": mean_auroc, "ap": mean_ap}


def micro_f1(predicted: Tensor, y: Tensor) -> float:
    """F1 over all known entries."""
    predicted, y = predicted[y >= 0].long(), y[y >= 0].long()
    return float(classification.binary_f1_score(predicted, y, validate_args=False))


def best_threshold(scores: Tensor, y: Tensor) -> float:
    """The score above which predicting 1 gives the highest micro-F1."""
    scores, order = scores[y >= 0].sort(descending=True)
    tp = y[y >= 0][order].double().cumsum(0)  # if the best 1, 2, ... scores are taken as positive
    if not tp[-1]:
        return 0.0
    next_lower = torch.cat([scores[1:], scores[-1:] - 1])
    f1 = 2 * tp / (tp[-1] + torch.arange(1, len(tp) + 1))
    best = f1.masked_fill(next_lower == scores, -1).argmax()  # no threshold separates equal scores
    return float(scores[best].double() + next_lower[best]) / 2


def error_metrics(predicted: Tensor, y: Tensor) -> dict[str, float]:
    """RMSE and MAE over all known entries."""
    known = ~y.isnan()
    predicted, y = predicted[known].double(), y[known].double()
    return {
        "rmse": float(regression.mean_squared_error(predicted, y, squared=False)),
        "mae": float(regression.mean_absolute_error(predicted, y)),
    }
