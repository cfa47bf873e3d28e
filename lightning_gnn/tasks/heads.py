"""The objectives of supervised tasks: a linear head, a loss and metrics for each kind of label."""

import math
from abc import abstractmethod
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_gnn.errors import InputError
from lightning_gnn.graph import Batch
from lightning_gnn.tasks import metrics, thresholds
from lightning_gnn.tasks.base import Encode, Objective, Rows

# Up to so many regression targets, each has metrics of its own.
SCORED_TARGETS = 100


def at_least_float32(x: Tensor) -> Tensor:
    """Widen half precision, in which a loss would lose too many digits."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


class Head(Objective):
    """Predicts ``batch.targets["y"]`` from each seed's embedding, through one linear layer.

    Args:
        width: The width of the embeddings.
        targets: From ``Labels.describe``.
    """

    class_weights: Tensor | None

    def __init__(self, width: int, targets: dict[str, Any]) -> None:
        super().__init__()
        self.head = nn.Linear(width, targets["width"])
        self.names: list[str] | None = targets.get("classes")
        weights = torch.tensor(targets["class_weights"]) if "class_weights" in targets else None
        self.register_buffer("class_weights", weights, persistent=False)

    @abstractmethod
    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        """The ``[items]`` losses of the linear layer's output."""

    def forward(self, encoder: Encode, batch: Batch) -> Rows:
        rows = dict(batch.targets)
        inputs = encoder(batch).to(self.head.weight.dtype)
        if (labels := rows.pop("neighbor_labels", None)) is not None:
            missing_classes = self.head.out_features - labels.shape[2]  # new data may have fewer
            labels = functional.pad(labels.to(inputs.dtype), (0, missing_classes))
            inputs = torch.cat([inputs, labels.flatten(1)], 1)
        output = at_least_float32(self.head(inputs))
        rows = {"output": output, **rows}
        if "y" in rows:
            rows["loss"] = self.loss(output, rows["y"])
        return rows

    def _columns(self, prefix: str, values: Tensor) -> dict[str, Tensor]:
        """One column of the prediction file for each class, label or target."""
        names = self.names or range(values.shape[1])
        return {f"{prefix}_{name}": column for name, column in zip(names, values.t(), strict=True)}


class ClassificationHead(Head):
    """Binary or multi-class classification, by cross-entropy."""

    threshold: Tensor  # on the log-odds of class 1, and stored only if validation chooses it

    def __init__(self, width: int, targets: dict[str, Any]) -> None:
        super().__init__(width, targets)
        self.binary = targets["width"] == 2
        self.monitors = ("auroc", "accuracy") if self.binary else ("accuracy",)
        self.rule = targets.get("threshold_rule")
        self.fixed_threshold = targets.get("threshold")
        self.register_buffer("threshold", torch.zeros(()), persistent=self.rule is not None)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        # Weights without a threshold keep the probability 0.5, whatever this data would choose.
        is_stored = f"{prefix}threshold" in state_dict
        self.rule = self.rule if is_stored else None
        self.register_buffer("threshold", torch.zeros_like(self.threshold), persistent=is_stored)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def calibrate(self, rows: Rows) -> None:
        if self.rule is not None:
            margins = rows["output"].diff()[:, 0]
            self.threshold.fill_(thresholds.choose(margins, rows["y"], self.rule))

    def protocol(self) -> dict[str, Any]:
        is_chosen = self.fixed_threshold is None and (self.rule is not None or self.threshold != 0)
        return {"threshold": float(self.threshold.double().sigmoid())} if is_chosen else {}

    def _predicted(self, rows: Rows) -> Tensor:
        if not self.binary:
            return rows["output"].argmax(1)
        fixed = self.fixed_threshold
        log_odds = float(self.threshold) if fixed is None else math.log(fixed / (1 - fixed))
        return (rows["output"].diff()[:, 0] > log_odds).long()

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        loss = functional.cross_entropy(output, y, reduction="none")
        return loss if self.class_weights is None else loss * self.class_weights[y]

    def metrics(self, rows: Rows) -> dict[str, float]:
        logits, y = rows["output"], rows["y"]
        scores = metrics.class_metrics(self._predicted(rows), y, logits.shape[1])
        if self.binary:
            scores |= metrics.ranking_metrics(logits.diff(), y[:, None])
            scores["ece"] = metrics.calibration_error(logits.softmax(1)[:, 1], y)
        return scores

    def outcomes(self, rows: Rows) -> Rows:
        outcomes = {"class": rows["y"], "predicted": self._predicted(rows)}
        return outcomes | {"score": rows["output"].diff()[:, 0]} if self.binary else outcomes

    def predictions(self, rows: Rows) -> dict[str, Any]:
        predicted = self._predicted(rows)
        if self.names:
            predicted = pa.array(self.names).take(predicted.numpy())
        return {"prediction": predicted, **self._columns("probability", rows["output"].softmax(1))}


class MultiLabelHead(Head):
    """Multi-label classification, by binary cross-entropy over each item's known labels."""

    monitors = ("f1",)
    threshold: Tensor  # on the logits, and shared by all labels

    def __init__(self, width: int, targets: dict[str, Any]) -> None:
        super().__init__(width, targets)
        self.register_buffer("threshold", torch.zeros(()))
        # Most labels are rare. From a bias of 0, the encoder would first have to learn just that.
        if self.class_weights is None and "log_odds" in targets:
            self.head.bias.data.copy_(torch.tensor(targets["log_odds"]))

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        known = y >= 0
        losses = functional.binary_cross_entropy_with_logits(
            output, y.clamp(min=0).to(output.dtype), pos_weight=self.class_weights, reduction="none"
        )
        return (losses * known).sum(1) / known.sum(1)

    def calibrate(self, rows: Rows) -> None:
        self.threshold.fill_(metrics.best_threshold(rows["output"], rows["y"]))

    def protocol(self) -> dict[str, Any]:
        return {"threshold": float(self.threshold.sigmoid())}

    def metrics(self, rows: Rows) -> dict[str, float]:
        f1 = metrics.micro_f1(self._predicted(rows), rows["y"])
        return {"f1": f1, **metrics.ranking_metrics(rows["output"], rows["y"])}

    def outcomes(self, rows: Rows) -> Rows:
        return {"flags": rows["y"], "predicted": self._predicted(rows), "score": rows["output"]}

    def predictions(self, rows: Rows) -> dict[str, Any]:
        columns = self._columns("prediction", self._predicted(rows).long())
        return columns | self._columns("probability", rows["output"].sigmoid())

    def _predicted(self, rows: Rows) -> Tensor:
        return rows["output"] > float(self.threshold)


class RegressionHead(Head):
    """Squared error on standardised targets. Metrics and predictions are in the user's units."""

    monitors: tuple[str, ...] = ("rmse",)

    def __init__(self, width: int, targets: dict[str, Any]) -> None:
        super().__init__(width, targets)
        # Python floats, so that a large mean loses no digits to the model's precision.
        self.mean, self.scale = targets["mean"], targets["scale"]
        names = self.names or range(targets["width"])
        self.minimized |= {f"{metric}_{name}" for metric in ("rmse", "mae") for name in names}
        if targets.get("monitor") == "nrmse":
            self.monitors = ("nrmse", "rmse")

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        known = ~y.isnan()
        standardised = (y - y.new_tensor(self.mean)) / y.new_tensor(self.scale)
        errors = (output - standardised.nan_to_num(0).to(output.dtype)) * known
        return errors.square().sum(1) / known.sum(1)

    def metrics(self, rows: Rows) -> dict[str, float]:
        predicted, y = self._predicted(rows), rows["y"]
        scores = metrics.error_metrics(predicted, y)
        if y.shape[1] == 1:
            return scores
        by_target = {
            index: metrics.error_metrics(predicted[:, index], y[:, index])
            for index in range(y.shape[1])
            if not y[:, index].isnan().all()
        }
        relative = [errors["rmse"] / self.scale[index] for index, errors in by_target.items()]
        scores["nrmse"] = sum(relative) / len(relative)
        names = self.names or range(y.shape[1])
        for index, errors in by_target.items() if y.shape[1] <= SCORED_TARGETS else ():
            scores |= {f"{metric}_{names[index]}": value for metric, value in errors.items()}
        return scores

    def outcomes(self, rows: Rows) -> Rows:
        return {"value": rows["y"], "predicted": self._predicted(rows)}

    def predictions(self, rows: Rows) -> dict[str, Any]:
        values = self._predicted(rows)
        if values.shape[1] == 1:
            return {"prediction": values[:, 0]}
        return self._columns("prediction", values)

    def _predicted(self, rows: Rows) -> Tensor:
        output = rows["output"].cpu().double()
        return output * output.new_tensor(self.scale) + output.new_tensor(self.mean)


def make_head(width: int, targets: dict[str, Any]) -> Head:
    """The head for the kind of label that ``targets`` describes."""
    if "kind" not in targets:
        raise InputError("The spec says nothing of labels. Build from GraphDataModule.spec.")
    if targets["kind"] == "regression":
        return RegressionHead(width, targets)
    if targets["kind"] == "multilabel":
        return MultiLabelHead(width, targets)
    return ClassificationHead(width, targets)
