"""The decision threshold of binary classification, which is chosen on validation."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lightning_gnn.errors import InputError, check_choice, check_range
from lightning_gnn.tasks import metrics

# A class is rare if it has less than this share of the training labels.
RARE_SHARE = 0.25


@dataclass(frozen=True)
class ThresholdOptions:
    """The options of a supervised task that say when class 1 is predicted."""

    threshold: float | str = "auto"
    min_precision: float | None = None
    min_recall: float | None = None

    def __post_init__(self) -> None:
        if isinstance(self.threshold, str):
            check_choice("threshold", self.threshold, ("auto", "f1", "argmax"))
        else:
            check_range("threshold", self.threshold, 0, 1)
        for name in ("min_precision", "min_recall"):
            if getattr(self, name) is not None:
                check_range(name, getattr(self, name), 0, 1, "(]")
        if len(given := self._given()) > 1:
            raise InputError(f"{given[0]} and {given[1]} both set the threshold. Leave one out.")

    def _given(self) -> list[str]:
        return [name for name, value in vars(self).items() if value not in (None, "auto")]

    def _requested_rule(self) -> dict[str, Any] | None:
        if self.min_precision is not None:
            return {"metric": "precision", "at_least": self.min_precision}
        if self.min_recall is not None:
            return {"metric": "recall", "at_least": self.min_recall}
        return {"metric": "f1", "class": 1} if self.threshold == "f1" else None

    def describe(self, targets: dict[str, Any], training_labels: Tensor) -> dict[str, Any]:
        """The entry of ``Split.targets`` that says how validation chooses, if it does."""
        if training_labels.dim() > 1 or targets["width"] != 2:
            if self._given() and self.threshold != "argmax":
                raise InputError(
                    f"{self._given()[0]} is for two classes, but the labels are "
                    f"{targets['kind']}. Leave it out."
                )
            return {}
        rule = self._requested_rule()
        share = float(training_labels.double().mean())
        if not self._given() and min(share, 1 - share) < RARE_SHARE:
            rule = {"metric": "f1", "class": int(share < 0.5)}
        return {"threshold_rule": rule} if rule else {}

    def for_probe(self, targets: dict[str, Any]) -> dict[str, Any]:
        """A linear probe measures embeddings and decides nothing, so by default it keeps 0.5."""
        if self._given():
            return self.for_head(targets)
        return {name: value for name, value in targets.items() if name != "threshold_rule"}

    def for_head(self, targets: dict[str, Any]) -> dict[str, Any]:
        """A model's ``targets`` under these options, which may differ from those of training."""
        if self._requested_rule() not in (None, targets.get("threshold_rule")):
            raise InputError(
                f"{self._given()[0]} chooses a threshold during training, and this model was "
                "trained without it. Set threshold to a probability, or train again."
            )
        if self.threshold in ("auto", "f1"):
            return targets
        return targets | {"threshold": 0.5 if self.threshold == "argmax" else self.threshold}


def choose(margins: Tensor, y: Tensor, rule: dict[str, Any]) -> float:
    """The log-odds above which class 1 is predicted. It is 0 if ``y`` has only one class.

    For a precision it keeps the most recall, and for a recall the most precision. If no threshold
    reaches the precision, it comes as close as it can.
    """
    if y.min() == y.max():
        return 0.0
    if rule["metric"] == "f1":
        if rule["class"] == 0:
            return -metrics.best_threshold(-margins, 1 - y)
        return metrics.best_threshold(margins, y)

    margins, order = margins.double().sort(descending=True)
    next_lower = torch.cat([margins[1:], margins[-1:] - 1])
    cuts = (next_lower < margins).nonzero()[:, 0]  # no threshold separates equal scores
    true_positives = y[order].double().cumsum(0)[cuts]
    precision = true_positives / (cuts + 1)
    recall = true_positives / true_positives[-1]
    required, wanted = (precision, recall) if rule["metric"] == "precision" else (recall, precision)
    reached = required >= min(rule["at_least"], float(required.max()))
    best = cuts[wanted.masked_fill(~reached, -1).argmax()]
    return float(margins[best] + next_lower[best]) / 2
