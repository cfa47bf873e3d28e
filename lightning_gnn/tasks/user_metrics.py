"""The option ``metrics``: torchmetrics objects, functions, or names."""

import copy
import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import torch
import torchmetrics
from torch import Tensor

from lightning_gnn._support import objects
from lightning_gnn.errors import InputError, suggest

OneMetric: TypeAlias = str | dict[str, Any] | torchmetrics.Metric | Callable[..., Any]
Metrics: TypeAlias = dict[str, OneMetric] | list[OneMetric] | torchmetrics.MetricCollection

_NAMED = {
    name.lower(): cls
    for package in (torchmetrics.classification, torchmetrics.regression)
    for name, cls in inspect.getmembers(package, inspect.isclass)
}
_SHORT = {"mcc": "MatthewsCorrCoef", "kappa": "CohenKappa", "r2": "R2Score"}
_SHORT |= {"mse": "MeanSquaredError", "mape": "MeanAbsolutePercentageError"}
_SHORT |= {"pearson": "PearsonCorrCoef", "spearman": "SpearmanCorrCoef"}


def by_name(metrics: Any) -> dict[str, Any]:
    """The option as a dictionary. Names and paths are checked, but not yet made."""
    if not hasattr(metrics, "items"):
        listed = (
            metrics if isinstance(metrics, list | tuple) else [] if metrics is None else [metrics]
        )
        metrics = {_name_of(metric): metric for metric in listed}
        if len(metrics) < len(listed):
            raise InputError("Two of the metrics have one name. Give them as {name: metric}.")
    metrics = dict(metrics.items())
    for name, metric in metrics.items():
        if name == "loss" or not isinstance(name, str) or "/" in name:
            raise InputError(f"A metric cannot be called {name!r}. Choose another name.")
        if not callable(_definition(metric)[0]):
            raise InputError(f"The metric {name} is {metric!r}. Give an object, function or name.")
    return metrics


def _name_of(metric: Any) -> str:
    if isinstance(metric, str | Mapping):
        return objects.description(metric)["class_path"].rpartition(".")[2]
    return objects.name_of(metric)


def _definition(metric: Any) -> tuple[Any, dict[str, Any]]:
    """An object or a function; or a class, with its arguments."""
    if not isinstance(metric, str | Mapping):
        return metric, {}
    path, arguments = objects.description(metric).values()
    if "." in path:
        return objects.find(path), arguments
    key = _SHORT.get(path.lower(), path).replace("_", "").lower()
    if key not in _NAMED:
        raise InputError(
            f"The metric {path!r} is not known.{suggest(path, [*_SHORT, *_NAMED])} Name a class of "
            f"torchmetrics, or one of {', '.join(_SHORT)}. The usual metrics, such as f1, are "
            "reported anyway."
        )
    return _NAMED[key], arguments


class UserMetrics:
    """Scores a whole stage at once, on the CPU, so that no batch size or device changes a value.

    Args:
        metrics: The option.
        kind: The kind of label, with which classes that are given by name are made.
        width: The number of classes, labels or targets.
    """

    def __init__(self, metrics: Any, kind: str, width: int) -> None:
        self.kind = kind
        self.metrics = {name: _made(m, kind, width) for name, m in by_name(metrics).items()}

    @property
    def directions(self) -> dict[str, bool | None]:
        """For each metric, ``higher_is_better``."""
        return {name: getattr(m, "higher_is_better", None) for name, m in self.metrics.items()}

    def __call__(
        self, estimates: Tensor, y: Tensor, decisions: Tensor | None = None, **more: Tensor
    ) -> dict[str, float]:
        """The values that are defined.

        Args:
            estimates: Probabilities, which for two classes are the positive one's; or numbers.
            y: The labels, in which -1 or NaN is missing.
            decisions: What the model predicts, for the metrics that would apply a threshold of 0.5.
            more: Further arguments, for the metrics that name them.
        """
        scores: dict[str, float] = {}
        for name, metric in self.metrics.items():
            try:
                value = self._value(metric, estimates, y, decisions, more)
                scores.update(_scalars(name, value))
            except (RuntimeError, ValueError, TypeError, IndexError) as error:
                raise InputError(
                    f"The metric {name} does not suit {self.kind} labels: {error}. It gets "
                    f"estimates of shape {list(estimates.shape)} and labels of {list(y.shape)}."
                ) from error
        return {name: value for name, value in scores.items() if math.isfinite(value)}

    def _value(
        self, metric: Any, estimates: Tensor, y: Tensor, decisions: Tensor | None, more: dict
    ) -> Any:
        known = ~y.isnan() if y.is_floating_point() else y >= 0
        skips_gaps = hasattr(metric, "num_labels") and hasattr(metric, "ignore_index")
        has_one_output = getattr(metric, "num_outputs", None) == 1
        if y.dim() == 2 and (has_one_output or not (known.all() or skips_gaps)):
            tensors = estimates, y, decisions
            values = [
                self._value(metric, *(t if t is None else t[rows, i] for t in tensors), more)  # type: ignore[arg-type, call-arg]
                for i, rows in enumerate(known.t())
                if rows.any()
            ]
            return np.nanmean([float(value) for value in values])
        if not isinstance(metric, torchmetrics.Metric):
            return self._of_function(metric, estimates, y, decisions)
        metric = _fresh(metric)
        if decisions is not None and getattr(metric, "threshold", None) == 0.5:
            estimates = decisions.to(estimates.dtype)
        elif self.kind == "binary" and getattr(metric, "num_classes", None) == 2:
            estimates = torch.stack([1 - estimates, estimates], 1)
        if not known.all():
            metric.ignore_index = -1
        names = inspect.signature(type(metric).update).parameters
        metric.update(estimates, y, **{name: more[name] for name in more if name in names})
        return metric.compute()

    def _of_function(
        self, function: Callable[..., Any], estimates: Tensor, y: Tensor, decisions: Tensor | None
    ) -> Any:
        names = list(inspect.signature(getattr(function, "forward", function)).parameters)
        if names[:1] == ["y_true"]:  # as in scikit-learn
            takes_classes = names[1] == "y_pred" and objects.name_of(function) != "log_loss"
            if takes_classes and self.kind != "regression":
                estimates = estimates.argmax(1) if decisions is None else decisions.long()
            return function(y.numpy(), estimates.numpy())
        if self.kind == "binary" and _needs_two_columns(function):
            estimates = torch.stack([1 - estimates, estimates], 1)
        return function(estimates, y)


def _needs_two_columns(function: Callable[..., Any]) -> bool:
    """On one column, a function such as ``argmax(-1)`` fails or depends on the order of rows."""
    estimates, y = torch.tensor([0.9, 0.1, 0.2]).double(), torch.tensor([1, 0, 0])
    try:
        values = [dict(_scalars("", function(estimates.roll(n), y.roll(n)))) for n in (0, 1)]
    except (IndexError, ValueError, RuntimeError):
        with suppress(IndexError, ValueError, RuntimeError):
            function(torch.stack([1 - estimates, estimates], 1), y)
            return True
        return False
    return any(abs(values[0][key] - values[1][key]) > 1e-6 for key in values[0])


def _made(metric: Any, kind: str, width: int) -> Any:
    definition, arguments = _definition(metric)
    if not isinstance(definition, type):
        return definition
    names = {*inspect.signature(definition.__init__).parameters}  # type: ignore[misc]
    names |= {*inspect.signature(definition.__new__).parameters}
    usual = {"task": kind, "num_labels" if kind == "multilabel" else "num_classes": width}
    return objects.make(definition, {k: v for k, v in usual.items() if k in names} | arguments)


def _fresh(metric: torchmetrics.Metric) -> torchmetrics.Metric:
    """An empty copy that does not gather, since each rank has all rows already."""
    metric = copy.deepcopy(metric).cpu()
    for part in metric.modules():
        if isinstance(part, torchmetrics.Metric):
            part.reset()
            part.distributed_available_fn = lambda: False
    return metric.set_dtype(torch.float64)


def _scalars(name: str, value: Any) -> Iterator[tuple[str, float]]:
    """A vector or a dictionary gives one metric for each entry."""
    if isinstance(value, Mapping | tuple | list) or np.ndim(value) > 0:
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _scalars(f"{name}_{key}", item)
    else:
        yield name, float(value)
