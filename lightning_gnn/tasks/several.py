"""Several targets of any kinds on one encoder: their labels, and their joint head."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from lightning_gnn.errors import InputError, check_choice, check_range, suggest
from lightning_gnn.graph import Graph
from lightning_gnn.tasks import losses, user_metrics
from lightning_gnn.tasks.base import Rows
from lightning_gnn.tasks.heads import Head, HeadOptions, make_head
from lightning_gnn.tasks.labels import KINDS, Labels, read_labels
from lightning_gnn.tasks.thresholds import ThresholdOptions

Targets: TypeAlias = list[str] | dict[str, float | dict[str, Any]]
SEVERAL = "several"
# In ``Schema.reading``, this and a column's name are the key of that column's classes.
_CLASSES_OF = "classes of "


class Target(NamedTuple):
    """The options of one target."""

    weight: float = 1.0
    kind: str | None = None
    loss: Any = None
    metrics: Any = None
    class_weights: Any = None


def checked_targets(option: Targets | None) -> dict[str, Target]:
    """The option ``targets``, with the defaults filled in."""
    targets = {}
    for name, given in (
        option if isinstance(option, Mapping) else dict.fromkeys(option or (), 1)
    ).items():
        settings = given if isinstance(given, Mapping) else {"weight": given}
        for key in settings:
            check_choice(f"An option of the target {name!r}", key, Target._fields)
        target = targets[str(name)] = Target(**settings)
        check_range(f"The weight of {name!r}", target.weight, ends="[)")
        check_choice(f"The kind of {name!r}", target.kind, (*KINDS, None))
        user_metrics.by_name(target.metrics)
        if target.loss is not None:
            losses.resolved(target.loss)
    return targets


def has_mixed_columns(graph: Graph) -> bool:
    """Whether a table gave several label columns, some of which hold classes."""
    return any(key.startswith(_CLASSES_OF) for key, _ in graph.schema.reading)


@dataclass(frozen=True, eq=False)
class SeveralLabels(Labels):
    """``values`` has the columns of all ``parts`` side by side, with NaN for a missing label."""

    parts: dict[str, tuple[Labels, Target]] = field(default_factory=dict)

    @property
    def known(self) -> Tensor:
        return ~self.values.isnan().all(1)

    def describe(self, train: Tensor, class_weights: str | list[float] | None) -> dict[str, Any]:
        described = {}
        for name, (labels, target) in self.parts.items():
            if not len(items := train[labels.known[train]]):
                raise InputError(f"No training item has the target {name!r}. Leave it out.")
            part = labels.describe(items, target.class_weights)
            part |= ThresholdOptions().describe(part, labels.values[items])
            described[name] = part | {"weight": target.weight, "share": len(items) / len(train)}
        return {"kind": SEVERAL, "width": self.width, "parts": described}


def read_several(
    graph: Graph, attributes: Mapping[str, Tensor], targets: dict[str, Target]
) -> SeveralLabels:
    """The labels of ``targets``, or without any those of all columns of ``y``."""
    columns = {}
    if (y := attributes.get("y")) is not None and y.dim() == 2:
        names = graph.names.classes or map(str, range(y.shape[1]))
        columns = dict(zip(names, y.to_dense().unbind(1), strict=True))
    reading = dict(graph.schema.reading)
    parts = {}
    for name, target in (targets or dict.fromkeys(columns, Target())).items():
        if name not in columns and name not in attributes:
            present = [*columns, *(key for key in attributes if not key.endswith("_mask"))]
            raise InputError(
                f"The target {name!r} is no column of the labels, and no attribute."
                f"{suggest(name, present)} The data has {present}. For tables, list it in label; "
                "keep an attribute of a PyG object with Graph.from_pyg(data, roles=...)."
            )
        values = columns[name] if name in columns else attributes[name]
        classes = tuple(json.loads(reading.get(_CLASSES_OF + name, "[]")))
        if classes:
            values = values.nan_to_num(-1).long()
        elif name == "y":
            classes = graph.names.classes
        try:
            parts[name] = read_labels(values, target.kind, classes), target
        except InputError as error:
            raise InputError(f"In the target {name!r}, {error}") from error
    joined = torch.cat([_with_nan(labels) for labels, _ in parts.values()], 1)
    return SeveralLabels(
        SEVERAL, joined, sum(labels.width for labels, _ in parts.values()), (), parts
    )


def _with_nan(labels: Labels) -> Tensor:
    values = labels.values.double().view(len(labels.values), -1)
    return values if labels.kind == "regression" else values.where(values >= 0, torch.nan)


def labels_by_target(targets: dict[str, Any], y: Tensor) -> Iterator[tuple[str, Tensor, Tensor]]:
    """For each target its name, the mask of the items that have it, and their labels."""
    parts = targets["parts"]
    has_classes = {name: parts[name]["kind"] in ("binary", "multiclass") for name in parts}
    widths = [1 if has_classes[name] else parts[name]["width"] for name in parts]
    for name, columns in zip(parts, y.split(widths, 1), strict=True):
        known = ~columns.isnan().all(1)
        labels = (
            columns[known] if parts[name]["kind"] == "regression" else columns[known].nan_to_num(-1)
        )
        yield name, known, labels[:, 0].long() if has_classes[name] else labels


class SeveralHead(Head):
    """One linear layer, whose output is divided among a head for each target.

    The loss is the weighted sum of the targets' mean losses, each over the items that have it.
    """

    def __init__(
        self, width: int, targets: dict[str, Any], head: str, options: dict[str, Target]
    ) -> None:
        super().__init__(width, targets, HeadOptions(head))
        self.targets, self.parts = targets, nn.ModuleList()
        for name, part in targets["parts"].items():
            target = options.get(name, Target())
            made = make_head(part["width"], part, HeadOptions("none", target.loss, target.metrics))
            vars(made)["gives_units"] = head == "none"
            self.parts.append(made)

    def _by_target(self, rows: Rows) -> Iterator[tuple[str, Any, Rows, Tensor]]:
        """Each target's name, head and rows, and the mask of the items that these belong to."""
        parts = self.targets["parts"]
        outputs = rows["output"].split([part["width"] for part in parts.values()], 1)
        if "y" not in rows:
            for name, head, output in zip(parts, self.parts, outputs, strict=True):
                yield name, head, {"output": output}, output.new_ones(len(output), dtype=torch.bool)
            return
        labels = labels_by_target(self.targets, rows["y"])
        for (name, known, y), head, output in zip(labels, self.parts, outputs, strict=True):
            if len(y):
                yield name, head, {"output": output[known], "y": y}, known

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        return self.losses(output, y)

    def losses(self, output: Tensor, y: Tensor, separately: bool = False) -> Tensor:
        total = 0 * output[:, 0]
        for name, head, rows, known in self._by_target({"output": output, "y": y}):
            part = self.targets["parts"][name]
            values = head.losses(**rows, separately=separately) * (part["weight"] / part["share"])
            total = total.index_add(0, known.nonzero()[:, 0], values.to(total.dtype))
        return total

    def _target_losses(self, rows: Rows) -> dict[str, float]:
        on_device = {name: rows[name].to(self._precision.device) for name in ("output", "y")}
        by_target = self._by_target(on_device)
        with torch.no_grad():
            return {name: float(head.losses(**part).mean()) for name, head, part, _ in by_target}

    def _stage_loss(self, rows: Rows) -> float:
        parts = self.targets["parts"]
        return sum(parts[name]["weight"] * loss for name, loss in self._target_losses(rows).items())

    def metrics(self, rows: Rows) -> dict[str, float]:
        scores = {
            f"{metric}_{name}": value
            for name, head, part, _ in self._by_target(rows)
            for metric, value in head.metrics(part).items()
        }
        return scores | {f"loss_{name}": loss for name, loss in self._target_losses(rows).items()}

    def higher_is_better(self, metric: str) -> bool | None:
        for name, head in zip(self.targets["parts"], self.parts, strict=True):
            if metric.endswith(f"_{name}"):
                return head.higher_is_better(metric.removesuffix(f"_{name}"))  # type: ignore[operator]
        return super().higher_is_better(metric)

    def calibrate(self, rows: Rows) -> None:
        for _, head, part, _ in self._by_target(rows):
            head.calibrate(part)

    def protocol(self) -> dict[str, Any]:
        heads: Any = zip(self.targets["parts"], self.parts, strict=True)
        return {f"{key}_{name}": v for name, head in heads for key, v in head.protocol().items()}

    def predictions(self, rows: Rows) -> dict[str, Any]:
        by_target = self._by_target({"output": rows["output"]})
        return _merged({name: head.predictions(part) for name, head, part, _ in by_target})

    def _logits(self, rows: Rows) -> dict[str, Tensor]:
        by_target = self._by_target({"output": rows["output"]})
        kinds = {name: part["kind"] for name, part in self.targets["parts"].items()}
        return _merged(
            {n: head._logits(part) for n, head, part, _ in by_target if kinds[n] != "regression"}
        )


def _merged(columns_by_target: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """``probability_yes`` of the target ``churn`` becomes ``probability_churn_yes``."""
    return {
        "_".join([key.partition("_")[0], name, *key.split("_", 1)[1:]]): values
        for name, columns in columns_by_target.items()
        for key, values in columns.items()
    }


def head_for(
    width: int,
    targets: dict[str, Any],
    options: HeadOptions | None = None,
    by_target: dict[str, Target] | None = None,
) -> Head:
    """The head for the labels that ``targets`` describes, with the user's options."""
    if targets.get("kind") != SEVERAL:
        return make_head(width, targets, options)
    return SeveralHead(width, targets, (options or HeadOptions()).head, by_target or {})
