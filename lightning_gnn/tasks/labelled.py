"""What the tasks share that predict a label: their options, splits and heads."""

from abc import abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor

from lightning_gnn.errors import InputError, check_choice, check_count, check_range, warn
from lightning_gnn.graph import Graph, GraphSpec
from lightning_gnn.tasks import splits
from lightning_gnn.tasks.base import Task
from lightning_gnn.tasks.labels import KINDS, Labels
from lightning_gnn.tasks.masks import read_masks
from lightning_gnn.tasks.splits import STAGES
from lightning_gnn.tasks.supervised import OBJECTIVES, Supervised

Parts = tuple[list[Tensor], dict[str, Any]]
"""The items of the three stages, and the protocol."""


class LabelledTask(Task):
    """A task whose items are nodes or graphs with a label ``y``.

    Attributes:
        unit: ``node`` or ``graph``.
        ways: The options that each way to split reads.
        default_fractions: Of a random split.
    """

    unit: ClassVar[str]
    ways: ClassVar[dict[str, tuple[str, ...]]] = {
        "given": ("split_index",),
        "random": ("fractions",),
        "stratified": ("fractions",),
        "test": (),
    }
    default_fractions: ClassVar[tuple[float, ...]]

    def _take(
        self,
        kind: str | None,
        split: str,
        split_index: int | None,
        fractions: list[float] | None,
        split_seed: int,
        class_weights: Any,
    ) -> None:
        """Check and keep the shared options."""
        check_choice("kind", kind, (*KINDS, None))
        check_choice("split", split, ("auto", *self.ways))
        check_count("split_seed", split_seed, 0)
        if split_index is not None:
            check_count("split_index", split_index, 0)
        splits.check_fractions(fractions)
        if isinstance(class_weights, str):
            check_choice("class_weights", class_weights, ["balanced"])
        elif class_weights is not None:  # also from an array or a tensor
            class_weights = self._init_args["class_weights"] = [float(w) for w in class_weights]
            for weight in class_weights:
                check_range("An entry of class_weights", weight)
        self.kind, self.method, self.split_seed = kind, split, split_seed
        self.split_index, self.fractions, self.class_weights = split_index, fractions, class_weights

    @abstractmethod
    def attributes(self, graph: Graph) -> dict[str, Tensor]:
        """``y`` and the masks, as far as the data has them, with a row for each item."""

    @abstractmethod
    def _in_order(self, graph: Graph, items: Tensor) -> Tensor:
        """In an order that does not depend on that of the user's rows."""

    @abstractmethod
    def _own_parts(self, method: str, graph: Graph, items: Tensor, labels: Labels) -> Parts:
        """A way to split that only the subclass has."""

    def _divided(self, graph: Graph) -> tuple[Labels, list[Tensor], dict[str, Any], dict[str, Any]]:
        """The labels, each stage's items, the protocol, and ``Split.targets``."""
        labels = Labels.named(self.attributes(graph)["y"], self.kind, graph.names.classes)
        parts, protocol = self._parts(graph, labels)
        for stage, items in zip(STAGES, parts, strict=True):
            if not len(items):
                raise InputError(
                    f"The {stage} split has no labelled {self.unit} ({int(labels.known.sum()):,} "
                    f"of {len(labels.known):,} {self.unit}s have a label; split: "
                    f"{protocol['split']}). Correct the masks or labels, or choose another split."
                )
        targets = labels.describe(parts[0], self.class_weights)
        if labels.classes is not None:
            _warn_of_unseen_classes(labels, parts)
        return labels, parts, protocol, targets

    def _summary(self, labels: Labels) -> str:
        what = {"multilabel": "labels", "regression": "target(s)"}.get(labels.kind, "classes")
        unlabelled = int((~labels.known).sum())
        rest = f", {unlabelled:,} {self.unit}s without a label" if unlabelled else ""
        return f"{labels.kind}, {labels.width} {what}{rest}"

    def _head(self, spec: GraphSpec, width: int) -> Supervised:
        if "kind" not in spec.targets:
            raise InputError("The spec says nothing of labels. Build from GraphDataModule.spec.")
        return OBJECTIVES[spec.targets["kind"]](width, spec.targets)

    def check_targets(self, trained: dict[str, Any], found: dict[str, Any]) -> None:
        classes = {trained["kind"], found["kind"]} <= {"multiclass", "binary"}
        same = (trained["kind"], trained["width"]) == (found["kind"], found["width"])
        if not (same or (classes and found["width"] <= trained["width"])):
            raise InputError(
                f"The model predicts {trained['kind']} labels of width {trained['width']}, but "
                f"this data has {found['kind']} labels of width {found['width']}. Use data with "
                "the model's labels, or train a new model."
            )

    def _parts(self, graph: Graph, labels: Labels) -> Parts:
        method, classes = self.method, labels.classes
        if method == "auto":
            given = any(f"{stage}_mask" in self.attributes(graph) for stage in STAGES)
            method = "given" if given else "random" if classes is None else "stratified"
        for owner, options in self.ways.items():
            for option in options:
                if getattr(self, option) is not None and option not in self.ways[method]:
                    raise InputError(
                        f"{option} has no effect, because the split is {method!r}. "
                        f"Set split={owner!r}, or leave {option} out."
                    )
        if method == "given":
            return self._given(graph, labels)
        if method == "test":
            return [labels.known.nonzero()[:, 0]] * 3, {"split": method}
        if classes is None and method in ("stratified", "per_class"):
            raise InputError(f"split={method!r} needs one class a {self.unit}. Use split='random'.")
        items = self._in_order(graph, labels.known.nonzero()[:, 0])
        if method not in ("random", "stratified"):
            return self._own_parts(method, graph, items, labels)
        own = None if classes is None or method == "random" else classes[items]
        fractions = list(self.fractions or self.default_fractions)
        protocol = {"split": method, "split_seed": self.split_seed, "fractions": fractions}
        return splits.by_fractions(items, fractions, self.split_seed, own), protocol

    def _masks(self, graph: Graph) -> dict[str, Tensor]:
        numbers = graph.n_id if self.unit == "node" else torch.arange(graph.num_graphs)
        return read_masks(self.attributes(graph), self.split_index or 0, self.unit, numbers)

    def _given(self, graph: Graph, labels: Labels) -> Parts:
        masks, known = self._masks(graph), labels.known
        parts = {stage: (mask & known).nonzero()[:, 0] for stage, mask in masks.items()}
        rest = (known & ~torch.stack(list(masks.values())).any(0)).nonzero()[:, 0]
        protocol: dict[str, Any] = {"split": "given", "split_index": self.split_index or 0}

        def divide(items: Tensor, fractions: tuple[float, float]) -> list[Tensor]:
            items = self._in_order(graph, items)
            own = None if labels.classes is None else labels.classes[items]
            protocol["split_seed"] = self.split_seed
            return splits.by_fractions(items, fractions, self.split_seed, own)

        if "val" not in parts and "test" not in parts:
            parts["val"], parts["test"] = divide(rest, (0.5, 0.5))
            protocol["completed"] = (
                f"val and test are halves of the {self.unit}s outside train_mask"
            )
        elif "val" not in parts:
            parts["train"], parts["val"] = divide(parts["train"], (0.8, 0.2))
            protocol["completed"] = "val is a fifth of train_mask"
        elif "test" not in parts:
            parts["test"] = rest
            protocol["completed"] = f"test is all {self.unit}s outside the masks"
        return [parts[stage] for stage in STAGES], protocol


def _warn_of_unseen_classes(labels: Labels, parts: list[Tensor]) -> None:
    classes = labels.values
    held_out = classes[torch.cat(parts[1:])].unique()
    unseen = held_out[~torch.isin(held_out, classes[parts[0]])].tolist()
    if unseen:
        example = labels.names[unseen[0]] if labels.names else unseen[0]
        warn(
            f"{len(unseen)} class(es), such as {example!r}, occur in validation or test but not in "
            "training, so they cannot be predicted. split='stratified' puts every class there; "
            "if the labels are quantities, set kind='regression'."
        )
