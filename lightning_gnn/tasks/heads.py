"""The objectives of supervised tasks: a linear head, a loss and metrics for each kind of label."""

import math
from abc import abstractmethod
from typing import Any, NamedTuple

import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_gnn.errors import InputError
from lightning_gnn.graph import Batch
from lightning_gnn.tasks import metrics, thresholds
from lightning_gnn.tasks.base import Encode, Objective, Rows
from lightning_gnn.tasks.losses import Criterion
from lightning_gnn.tasks.user_metrics import UserMetrics

# Up to so many regression targets, each has metrics of its own.
SCORED_TARGETS = 100


def at_least_float32(x: Tensor) -> Tensor:
    """Widen half precision, in which a loss would lose too many digits."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


class HeadOptions(NamedTuple):
    """The options ``head``, ``loss`` and ``metrics`` of a supervised task."""

    head: str = "linear"
    loss: Any = None
    metrics: Any = None


class _Given(nn.Module):
    """No head: the encoder's output is the head's. One column is the log-odds of two classes.

    Attributes:
        undoes: The ``sigmoid`` or ``softmax`` in which a classifier ends, if it does.
    """

    undoes: str | None = None

    def __init__(self, width: int, targets: dict[str, Any]) -> None:
        super().__init__()
        self.out_features = targets["width"]
        if width != self.out_features and not (width == 1 and targets["kind"] == "binary"):
            raise InputError(
                f"With head='none' the encoder must return {self.out_features} columns for these "
                f"{targets['kind']} labels, and it returns {width}. Change its width, or leave "
                "head out."
            )

    def forward(self, x: Tensor) -> Tensor:
        if self.undoes == "softmax":
            x = x.clamp(min=torch.finfo(x.dtype).tiny).log()
        elif self.undoes == "sigmoid":
            x = x.logit(torch.finfo(x.dtype).eps)
        return x if x.shape[1] == self.out_features else functional.pad(x, (1, 0))


class Head(Objective):
    """Predicts ``batch.targets["y"]`` from each seed's embedding, through one linear layer.

    Args:
        width: The width of the embeddings.
        targets: From ``Labels.describe``.
        options: The user's choices.
    """

    class_weights: Tensor | None
    pairs: nn.Module  # for the task edge
    _precision: Tensor  # empty; its dtype follows the module's, even without a linear layer

    def __init__(
        self, width: int, targets: dict[str, Any], options: HeadOptions | None = None
    ) -> None:
        super().__init__()
        options = options or HeadOptions()
        has_layer = options.head == "linear"
        self.head: Any = nn.Linear(width, targets["width"]) if has_layer else _Given(width, targets)
        self.criterion = None if options.loss is None else Criterion(options.loss)
        self.user_metrics = UserMetrics(options.metrics, targets["kind"], targets["width"])
        self._directions = self.user_metrics.directions
        self.register_buffer("_precision", torch.empty(0), persistent=False)
        self.names: list[str] | None = targets.get("classes")
        weights = torch.tensor(targets["class_weights"]) if "class_weights" in targets else None
        self.register_buffer("class_weights", weights, persistent=False)

    @abstractmethod
    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        """The ``[items]`` losses of the linear layer's output."""

    def for_criterion(self, output: Tensor, y: Tensor) -> tuple[Tensor, ...]:
        """What the user's loss is given, and the mask of known labels if some may be missing."""
        return output, y

    def losses(self, output: Tensor, y: Tensor, separately: bool = False) -> Tensor:
        """``[items]`` by the user's loss if there is one. ``Criterion`` explains ``separately``."""
        if self.criterion is None:
            return self.loss(output, y)
        return self.criterion(*self.for_criterion(output, y), separately=separately)

    def _stage_loss(self, rows: Rows) -> float:
        """The user's loss sees the stage at once, since it need not be a mean over the items."""
        if self.criterion is None:
            return super()._stage_loss(rows)
        output, y = (rows[name].to(self._precision.device) for name in ("output", "y"))
        with torch.no_grad():
            return float(self.losses(output, y).double().mean())

    def _logits(self, rows: Rows) -> dict[str, Tensor]:
        return self._columns("logit", rows["output"])

    def forward(self, encoder: Encode, batch: Batch) -> Rows:
        rows = dict(batch.targets)
        inputs = encoder(batch).to(self._precision.dtype)
        if (labels := rows.pop("neighbor_labels", None)) is not None:
            missing_classes = self.head.out_features - labels.shape[2]  # new data may have fewer
            labels = functional.pad(labels.to(inputs.dtype), (0, missing_classes))
            inputs = torch.cat([inputs, labels.flatten(1)], 1)
        if "edge_inputs" in rows:
            inputs = self.pairs(inputs, rows.pop("edge_inputs")).to(inputs.dtype)
        output = at_least_float32(self.head(inputs))
        rows = {"output": output, **rows}
        if "y" in rows:
            rows["loss"] = self.losses(output, rows["y"], separately=batch.loss_weights is not None)
        return rows

    def embeddings(self, vectors: Tensor, batch: Batch) -> Tensor:
        """An edge has those of its source and its target, side by side."""
        return (
            vectors.unflatten(0, (-1, 2)).flatten(1) if "edge_inputs" in batch.targets else vectors
        )

    def _columns(self, prefix: str, values: Tensor) -> dict[str, Tensor]:
        """One column of the prediction file for each class, label or target."""
        names = self.names or range(values.shape[1])
        return {f"{prefix}_{name}": column for name, column in zip(names, values.t(), strict=True)}


class ClassificationHead(Head):
    """Binary or multi-class classification, by cross-entropy."""

    threshold: Tensor  # on the log-odds of class 1, and stored only if validation chooses it

    def __init__(
        self, width: int, targets: dict[str, Any], options: HeadOptions | None = None
    ) -> None:
        super().__init__(width, targets, options)
        self.binary = targets["width"] == 2
        if self.criterion is not None:
            if self.binary:
                self.criterion.adapt_to_two_classes()
            items = 3 if targets["width"] != 3 else 4
            example = torch.zeros(items, targets["width"]), torch.arange(items) % 2
            self.criterion.check(*example, targets["kind"])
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
        if not self.user_metrics.metrics:
            return scores
        probabilities = logits.double().softmax(1)
        if self.binary:
            return scores | self.user_metrics(probabilities[:, 1], y, self._predicted(rows))
        return scores | self.user_metrics(probabilities, y)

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

    def __init__(
        self, width: int, targets: dict[str, Any], options: HeadOptions | None = None
    ) -> None:
        super().__init__(width, targets, options)
        self.register_buffer("threshold", torch.zeros(()))
        if self.criterion is not None:
            ones = torch.ones(3, targets["width"])
            self.criterion.check(ones, ones, targets["kind"])
        # Most labels are rare. From a bias of 0, the encoder would first have to learn just that.
        if self.class_weights is None and "log_odds" in targets and hasattr(self.head, "bias"):
            self.head.bias.data.copy_(torch.tensor(targets["log_odds"]))

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        known = y >= 0
        losses = functional.binary_cross_entropy_with_logits(
            output, y.clamp(min=0).to(output.dtype), pos_weight=self.class_weights, reduction="none"
        )
        return (losses * known).sum(1) / known.sum(1)

    def for_criterion(self, output: Tensor, y: Tensor) -> tuple[Tensor, ...]:
        return output, y.clamp(min=0).to(output.dtype), y >= 0

    def calibrate(self, rows: Rows) -> None:
        self.threshold.fill_(metrics.best_threshold(rows["output"], rows["y"]))

    def protocol(self) -> dict[str, Any]:
        return {"threshold": float(self.threshold.sigmoid())}

    def metrics(self, rows: Rows) -> dict[str, float]:
        logits, y, predicted = rows["output"], rows["y"], self._predicted(rows)
        scores = {"f1": metrics.micro_f1(predicted, y), **metrics.ranking_metrics(logits, y)}
        if self.user_metrics.metrics:
            scores |= self.user_metrics(logits.double().sigmoid(), y.long(), predicted)
        return scores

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

    def __init__(
        self, width: int, targets: dict[str, Any], options: HeadOptions | None = None
    ) -> None:
        super().__init__(width, targets, options)
        if self.criterion is not None:
            if targets["width"] == 1:
                self.criterion.adapt_to_one_target()
            ones = torch.ones(3, targets["width"])
            self.criterion.check(ones, ones, targets["kind"])
        self.gives_units = isinstance(self.head, _Given)  # as a network outside this package does
        # Python floats, so that a large mean loses no digits to the model's precision.
        self.mean, self.scale = targets["mean"], targets["scale"]
        names = self.names or range(targets["width"])
        self.minimized |= {f"{metric}_{name}" for metric in ("rmse", "mae") for name in names}
        if targets.get("monitor") == "nrmse":
            self.monitors = ("nrmse", "rmse")

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        known = ~y.isnan()
        standardised = (y - y.new_tensor(self.mean)) / y.new_tensor(self.scale)
        if self.gives_units:
            output = (output - output.new_tensor(self.mean)) / output.new_tensor(self.scale)
        errors = (output - standardised.nan_to_num(0).to(output.dtype)) * known
        return errors.square().sum(1) / known.sum(1)

    def for_criterion(self, output: Tensor, y: Tensor) -> tuple[Tensor, ...]:
        known = ~y.isnan()
        return (
            self._in_units(output),
            y.where(known, y.new_tensor(self.mean)).to(output.dtype),
            known,
        )

    def _logits(self, rows: Rows) -> dict[str, Tensor]:
        return Objective._logits(self, rows)

    def metrics(self, rows: Rows) -> dict[str, float]:
        predicted, y = self._predicted(rows), rows["y"]
        scores = metrics.error_metrics(predicted, y)
        user_scores = self.user_metrics(predicted.squeeze(1), y.squeeze(1))
        if y.shape[1] == 1:
            return scores | user_scores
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
        return scores | user_scores

    def outcomes(self, rows: Rows) -> Rows:
        return {"value": rows["y"], "predicted": self._predicted(rows)}

    def predictions(self, rows: Rows) -> dict[str, Any]:
        values = self._predicted(rows)
        if values.shape[1] == 1:
            return {"prediction": values[:, 0]}
        return self._columns("prediction", values)

    def _predicted(self, rows: Rows) -> Tensor:
        return self._in_units(rows["output"].cpu().double())

    def _in_units(self, output: Tensor) -> Tensor:
        if self.gives_units:
            return output
        return output * output.new_tensor(self.scale) + output.new_tensor(self.mean)


def make_head(width: int, targets: dict[str, Any], options: HeadOptions | None = None) -> Head:
    """The head for the kind of label that ``targets`` describes."""
    if "kind" not in targets:
        raise InputError("The spec says nothing of labels. Build from GraphDataModule.spec.")
    heads: dict[str, Any] = {"regression": RegressionHead, "multilabel": MultiLabelHead}
    return heads.get(targets["kind"], ClassificationHead)(width, targets, options)
