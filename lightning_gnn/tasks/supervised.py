"""A linear head with the loss and metrics for each kind of label."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_gnn.graph import Batch
from lightning_gnn.tasks import metrics
from lightning_gnn.tasks.base import Objective, Rows


class Supervised(Objective):
    """Predicts ``batch.targets["y"]`` from each seed's vector."""

    def __init__(self, width: int, targets: dict[str, Any]) -> None:
        super().__init__()
        self.head = nn.Linear(width, targets["width"])
        self.names: list[str] | None = targets.get("classes")
        weights = targets.get("class_weights")
        self.class_weights: Tensor | None
        self.register_buffer("class_weights", weights and torch.tensor(weights), persistent=False)

    @abstractmethod
    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        """``[items]``."""

    def _columns(self, prefix: str, values: Tensor) -> dict[str, Tensor]:
        names = self.names or range(values.shape[1])
        return {f"{prefix}_{name}": column for name, column in zip(names, values.t(), strict=True)}

    def forward(self, encoder: Callable[[Batch], Tensor], batch: Batch) -> Rows:
        output = self.head(encoder(batch).to(self.head.weight.dtype))
        output = output.to(torch.promote_types(output.dtype, torch.float32))
        rows = {"output": output, **batch.targets}
        return rows | {"loss": self.loss(output, rows["y"])} if "y" in rows else rows


class Classification(Supervised):
    """One class an item, by cross-entropy."""

    def __init__(self, width: int, targets: dict[str, Any]) -> None:
        super().__init__(width, targets)
        self.binary = targets["width"] == 2
        self.monitors = ("auroc", "accuracy") if self.binary else ("accuracy",)

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        loss = functional.cross_entropy(output, y, reduction="none")
        return loss if self.class_weights is None else loss * self.class_weights[y]

    def metrics(self, rows: Rows) -> dict[str, float]:
        output, y = rows["output"], rows["y"]
        found = metrics.class_metrics(output.argmax(1), y, output.shape[1])
        return found | metrics.ranking_metrics(output.diff(), y[:, None]) if self.binary else found

    def outcomes(self, rows: Rows) -> Rows:
        return {"class": rows["y"], "predicted": rows["output"].argmax(1)}

    def predictions(self, rows: Rows) -> dict[str, Any]:
        output = rows["output"]
        best: Any = output.argmax(1)
        best = pa.array(self.names).take(best.numpy()) if self.names else best
        return {"prediction": best, **self._columns("probability", output.softmax(1))}


class MultiLabel(Supervised):
    """Any number of labels an item, by binary cross-entropy over the known ones."""

    monitors = ("f1",)

    def __init__(self, width: int, targets: dict[str, Any]) -> None:
        super().__init__(width, targets)
        self.threshold: Tensor
        self.register_buffer("threshold", torch.zeros(()))  # a logit
        # Most labels are rare. From a bias of 0, training would first spend the encoder on that.
        if self.class_weights is None and "log_odds" in targets:
            self.head.bias.data.copy_(torch.tensor(targets["log_odds"]))

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        losses = functional.binary_cross_entropy_with_logits(
            output, y.clamp(min=0).to(output.dtype), pos_weight=self.class_weights, reduction="none"
        )
        return (losses * (y >= 0)).sum(1) / (y >= 0).sum(1)

    def calibrate(self, rows: Rows) -> None:
        self.threshold.fill_(metrics.best_threshold(rows["output"], rows["y"]))

    def protocol(self) -> dict[str, Any]:
        return {"threshold": float(self.threshold.sigmoid())}

    def metrics(self, rows: Rows) -> dict[str, float]:
        output, y = rows["output"], rows["y"]
        f1 = metrics.micro_f1(output > float(self.threshold), y)
        return {"f1": f1, **metrics.ranking_metrics(output, y)}

    def outcomes(self, rows: Rows) -> Rows:
        output = rows["output"]
        return {"flags": rows["y"], "predicted": output > float(self.threshold), "score": output}

    def predictions(self, rows: Rows) -> dict[str, Any]:
        chosen = (rows["output"] > float(self.threshold)).long()
        return self._columns("prediction", chosen) | self._columns(
            "probability", rows["output"].sigmoid()
        )


class Regression(Supervised):
    """Numbers, by squared error after scaling. Metrics and predictions have the user's units."""

    monitors = ("rmse",)

    def __init__(self, width: int, targets: dict[str, Any]) -> None:
        super().__init__(width, targets)
        # Python floats, so that a large mean loses no digits to the model's precision.
        self.mean, self.scale = targets["mean"], targets["scale"]

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        known, scaled = ~y.isnan(), (y - y.new_tensor(self.mean)) / y.new_tensor(self.scale)
        errors = (output - scaled.nan_to_num(0).to(output.dtype)) * known
        return errors.square().sum(1) / known.sum(1)

    def metrics(self, rows: Rows) -> dict[str, float]:
        return metrics.error_metrics(self._unscaled(rows), rows["y"])

    def outcomes(self, rows: Rows) -> Rows:
        return {"value": rows["y"], "predicted": self._unscaled(rows)}

    def predictions(self, rows: Rows) -> dict[str, Any]:
        values = self._unscaled(rows)
        return (
            {"prediction": values[:, 0]}
            if values.shape[1] == 1
            else self._columns("prediction", values)
        )

    def _unscaled(self, rows: Rows) -> Tensor:
        output = rows["output"].cpu().double()
        return output * output.new_tensor(self.scale) + output.new_tensor(self.mean)


OBJECTIVES: dict[str, Callable[[int, dict[str, Any]], Supervised]] = {
    "multiclass": Classification,
    "binary": Classification,
    "multilabel": MultiLabel,
    "regression": Regression,
}
