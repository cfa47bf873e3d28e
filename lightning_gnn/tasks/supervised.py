"""The base class of the node task and the graph task: their shared options and splits."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from lightning_gnn.errors import InputError, check_choice, check_count, check_range, warn
from lightning_gnn.graph import Graph
from lightning_gnn.tasks import losses, splits, user_metrics
from lightning_gnn.tasks.base import Baselines, Split, Task
from lightning_gnn.tasks.heads import Head, HeadOptions
from lightning_gnn.tasks.labels import KINDS, Labels, read_labels, warn_if_classes_are_quantities
from lightning_gnn.tasks.several import (
    SEVERAL,
    SeveralLabels,
    Target,
    checked_targets,
    has_mixed_columns,
    head_for,
    read_several,
)
from lightning_gnn.tasks.splits import MASKS, STAGES
from lightning_gnn.tasks.thresholds import ThresholdOptions


class ItemSplit(NamedTuple):
    """The training, validation and test items, and ``Split.protocol``: how they were chosen."""

    parts: list[Tensor]
    protocol: dict[str, Any]


class SupervisedTask(Task):
    """A task whose items are nodes or graphs with a label ``y``.

    Attributes:
        unit: ``node`` or ``graph``.
        ways: The values of the option ``split``, each with the other options that it reads.
        default_fractions: The sizes of the parts of a random split.
    """

    unit: ClassVar[str]
    ways: ClassVar[dict[str, tuple[str, ...]]] = {
        "given": ("split_index",),
        "random": ("fractions",),
        "stratified": ("fractions",),
        "test": (),
    }
    default_fractions: ClassVar[tuple[float, ...]]
    _dispensable = frozenset({"loss", "metrics"})
    _thresholds = ThresholdOptions()
    _head_options = HeadOptions()
    _targets: dict[str, Target] = {}  # noqa: RUF012

    def _set_options(
        self,
        kind: str | None,
        split: str,
        split_index: int | None,
        fractions: list[float] | None,
        split_seed: int,
        class_weights: Any,
    ) -> None:
        check_choice("kind", kind, (*KINDS, None))
        check_choice("split", split, ("auto", *self.ways))
        check_count("split_seed", split_seed, 0)
        if split_index is not None:
            check_count("split_index", split_index, 0)
        splits.check_fractions(fractions)
        if isinstance(class_weights, str):
            check_choice("class_weights", class_weights, ["balanced"])
        elif class_weights is not None:  # an array or a tensor is stored as a list too
            class_weights = self._init_args["class_weights"] = list(map(float, class_weights))
            for weight in class_weights:
                check_range("An entry of class_weights", weight)
        self.kind = kind
        self.method = split
        self.split_index = split_index
        self.fractions = fractions
        self.split_seed = split_seed
        self.class_weights = class_weights

    def _set_objective(self, head: str, loss: Any, metrics: Any, targets: Any) -> None:
        check_choice("head", head, ("linear", "none"))
        if loss is not None:
            losses.resolved(loss)
            if self.class_weights is not None:
                raise InputError(
                    "class_weights is for the built-in loss. Give your loss its weights."
                )
        self._head_options = HeadOptions(head, loss, user_metrics.by_name(metrics))
        self._targets = checked_targets(targets)
        if self._targets:
            self._refuse_options_of_one_target()

    def _refuse_options_of_one_target(self) -> None:
        options = {"kind": self.kind, "class_weights": self.class_weights}
        options |= {"loss": self._head_options.loss, "metrics": self._head_options.metrics or None}
        if given := [name for name, value in options.items() if value is not None]:
            raise InputError(
                f"There are several targets, so give {given[0]} for each, as in "
                f"targets={{NAME: {{{given[0]}: ...}}}}."
            )

    def _has_labels(self, graph: Graph) -> bool:
        return bool(self._targets) or "y" in self.attributes(graph)

    def _make_head(self, width: int, targets: dict[str, Any]) -> Head:
        return head_for(
            width, self._thresholds.for_head(targets), self._head_options, self._targets
        )

    @abstractmethod
    def attributes(self, graph: Graph) -> dict[str, Tensor]:
        """Return ``y`` and the masks, as far as the data has them, with a row for each item."""

    @abstractmethod
    def _sort_by_id(self, graph: Graph, items: Tensor) -> Tensor:
        """Order items by the user's ids, so that a split does not depend on the order of rows."""

    @abstractmethod
    def _special_split(self, graph: Graph, items: Tensor, labels: Labels) -> ItemSplit:
        """Split the labelled items by one of the ``ways`` that the subclass adds."""

    def baselines(self, split: Split) -> Baselines:
        """Score the majority or mean, a model without the graph, and gradient-boosted trees."""
        # Imported here, since scikit-learn takes a while to load.
        from lightning_gnn.tasks.baselines.models import score_baselines

        train = split.stages["train"]
        has_our_labels = (
            "kind" in split.targets and "y" in train.targets and train.kind == self.unit
        )
        if not has_our_labels or split.protocol.get("split") == "test":  # nothing to learn from
            return {}
        split = replace(split, targets=self._thresholds.for_head(split.targets))
        options = HeadOptions(metrics=self._head_options.metrics)
        by_target = {name: Target(metrics=target.metrics) for name, target in self._targets.items()}
        score = partial(
            score_baselines, split, partial(head_for, 1, split.targets, options, by_target)
        )
        return train.cached(("baselines", repr((options, by_target))), score)

    def check_scores(self, validation: dict[str, float]) -> None:
        """Warn if no threshold reaches ``min_precision``."""
        wanted = self._thresholds.min_precision
        if wanted is not None and validation.get("precision", 1) < wanted:
            warn(
                f"No threshold gives min_precision={wanted} on validation, so the model uses the "
                f"most precise one, which gives {validation['precision']:.3g}. Ask for less, or "
                "improve the model."
            )

    def check_targets(self, trained: dict[str, Any], found: dict[str, Any]) -> None:
        """Refuse labels of another kind or width. New data may have fewer classes."""
        if trained["kind"] == found["kind"] == SEVERAL:
            if list(trained["parts"]) != list(found["parts"]):
                raise InputError(
                    f"The model predicts {list(trained['parts'])}, but this data has "
                    f"{list(found['parts'])}. Give the same targets, in the same order."
                )
            for name, part in trained["parts"].items():
                self.check_targets(part, found["parts"][name])
            return
        if {trained["kind"], found["kind"]} <= {"multiclass", "binary"}:
            fits = found["width"] <= trained["width"]
        else:
            fits = found["kind"] == trained["kind"] and found["width"] == trained["width"]
        if not fits:
            raise InputError(
                f"The model predicts {trained['kind']} labels of width {trained['width']}, but "
                f"this data has {found['kind']} labels of width {found['width']}. Use data with "
                "the model's labels, or train a new model."
            )

    def _split_labels(self, graph: Graph) -> tuple[Labels, ItemSplit, dict[str, Any]]:
        """Read the labels, split the items that have one, and make ``Split.targets``."""
        labels: Labels
        if self._targets or has_mixed_columns(graph):
            self._refuse_options_of_one_target()
            labels = read_several(graph, self.attributes(graph), self._targets)
        else:
            labels = read_labels(self.attributes(graph)["y"], self.kind, graph.names.classes)
        if self.kind is None and not any(d.topic == "labels" and d.stated for d in graph.decisions):
            warn_if_classes_are_quantities(labels)
        split = self._split_items(graph, labels)
        for stage, items in zip(STAGES, split.parts, strict=True):
            if not len(items):
                raise InputError(
                    f"The {stage} split has no labelled {self.unit} ({int(labels.known.sum()):,} "
                    f"of {len(labels.known):,} {self.unit}s have a label; split: "
                    f"{split.protocol['split']}). Correct the masks or labels, or choose another "
                    "split."
                )
        targets = labels.describe(split.parts[0], self.class_weights)
        if graph._conventions.rules == 1:
            targets.pop("monitor", None)
        targets |= self._thresholds.describe(targets, labels.values[split.parts[0]])
        if labels.has_classes:
            _warn_of_unseen_classes(labels, *split.parts)
        return labels, split, targets

    def _summary(self, labels: Labels) -> str:
        noun = {"multilabel": "labels", "regression": "target(s)"}.get(labels.kind, "classes")
        summary = f"{labels.kind}, {labels.width} {noun}"
        if isinstance(labels, SeveralLabels):
            summary = ", ".join(f"{name} ({part.kind})" for name, (part, _) in labels.parts.items())
        if labels.kind == "binary":
            share = float(labels.values[labels.known].double().mean())
            name = repr(labels.names[1]) if len(labels.names) == 2 else 1
            summary += f", of which {name} ({share:.0%}) is the positive one"
        if unlabelled := int((~labels.known).sum()):
            summary += f", {unlabelled:,} {self.unit}s without a label"
        return summary

    def _split_method(self, graph: Graph, labels: Labels) -> str:
        """Resolve ``split="auto"``, and refuse options that the method would ignore."""
        method = self.method
        if method == "auto":
            if self.attributes(graph).keys() & MASKS:
                method = "given"
            else:
                method = "stratified" if labels.has_classes else "random"
        for other_method, options in self.ways.items():
            for option in options:
                if getattr(self, option) is not None and option not in self.ways[method]:
                    raise InputError(
                        f"{option} has no effect, because the split is {method!r}. "
                        f"Set split={other_method!r}, or leave {option} out."
                    )
        if method in ("stratified", "per_class") and not labels.has_classes:
            raise InputError(f"split={method!r} needs one class a {self.unit}. Use split='random'.")
        return method

    def _split_items(self, graph: Graph, labels: Labels) -> ItemSplit:
        method = self._split_method(graph, labels)
        if method == "given":
            return self._split_by_masks(graph, labels)
        items = labels.known.nonzero()[:, 0]
        if method == "test":
            return ItemSplit([items] * 3, {"split": method})
        items = self._sort_by_id(graph, items)
        if method not in ("random", "stratified"):
            return self._special_split(graph, items, labels)
        classes = labels.classes_of(items) if method == "stratified" else None
        fractions = list(self.fractions or self.default_fractions)
        protocol = {"split": method, "split_seed": self.split_seed, "fractions": fractions}
        return ItemSplit(splits.by_fractions(items, fractions, self.split_seed, classes), protocol)

    def _masks(self, graph: Graph) -> dict[str, Tensor]:
        ids = torch.arange(graph.num_graphs) if self.unit == "graph" else graph.n_id
        return splits.read_masks(self.attributes(graph), self.split_index or 0, self.unit, ids)

    def _split_by_masks(self, graph: Graph, labels: Labels) -> ItemSplit:
        """Use the dataset's masks, and make up a validation or test part that they lack."""
        masks = self._masks(graph)
        known = labels.known
        parts = {stage: (mask & known).nonzero()[:, 0] for stage, mask in masks.items()}
        unassigned = (known & ~torch.stack(list(masks.values())).any(0)).nonzero()[:, 0]
        protocol: dict[str, Any] = {"split": "given", "split_index": self.split_index or 0}

        def divide(items: Tensor, fractions: tuple[float, float]) -> list[Tensor]:
            protocol["split_seed"] = self.split_seed
            return self._divide(graph, items, labels, fractions)

        if "val" not in parts and "test" not in parts:
            parts["val"], parts["test"] = divide(unassigned, (0.5, 0.5))
            protocol["completed"] = (
                f"val and test are halves of the {self.unit}s outside train_mask"
            )
        elif "val" not in parts:
            parts["train"], parts["val"] = divide(parts["train"], (0.8, 0.2))
            protocol["completed"] = "val is a fifth of train_mask"
        elif "test" not in parts:
            parts["test"] = unassigned
            protocol["completed"] = f"test is all {self.unit}s outside the masks"
        return ItemSplit([parts[stage] for stage in STAGES], protocol)

    def _divide(self, graph: Graph, items: Tensor, labels: Labels, fractions: Any) -> list[Tensor]:
        """Cut one part of a given split in two."""
        items = self._sort_by_id(graph, items)
        return splits.by_fractions(items, fractions, self.split_seed, labels.classes_of(items))


def _warn_of_unseen_classes(labels: Labels, train: Tensor, val: Tensor, test: Tensor) -> None:
    held_out = labels.values[torch.cat([val, test])].unique()
    unseen = held_out[~torch.isin(held_out, labels.values[train])].tolist()
    if unseen:
        example = labels.names[unseen[0]] if labels.names else unseen[0]
        warn(
            f"{len(unseen)} class(es), such as {example!r}, occur in validation or test but not in "
            "training, so they cannot be predicted. split='stratified' puts every class there; "
            "if the labels are quantities, set kind='regression'."
        )
