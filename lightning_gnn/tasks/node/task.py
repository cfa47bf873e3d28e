"""The node task."""

from typing import Any, Literal

import torch
from torch import Tensor

from lightning_gnn.errors import InputError, check_choice, check_count, check_range, warn
from lightning_gnn.graph import Graph, GraphSpec, Proposal, Seeds, Stage, timeline
from lightning_gnn.graph.rows import gathered
from lightning_gnn.tasks import splits
from lightning_gnn.tasks.base import Objective, Rows, Split, Task
from lightning_gnn.tasks.labels import KINDS, Labels
from lightning_gnn.tasks.node.masks import read_masks
from lightning_gnn.tasks.splits import STAGES
from lightning_gnn.tasks.supervised import OBJECTIVES

# The options that each way to split reads.
_OPTIONS = {
    "given": ("split_index",),
    "random": ("fractions",),
    "stratified": ("fractions",),
    "per_class": ("train_per_class", "val_per_class"),
    "time": ("fractions",),
}


class NodeTask(Task):
    """Predict each node's label ``y``. Nodes without one (-1 or NaN) only pass messages.

    Args:
        kind: By default integers are classes, columns of 0 and 1 are labels, and other numbers
            are regression targets, for which only NaN is missing.
        split: ``given`` uses the data's masks. ``auto`` does if there are any; otherwise it is
            ``stratified``, or ``random`` where nodes do not have one class each. ``time``
            goes by ``node_time``, and predicts each node from the edges before it.
        split_index: Which of several given splits to use. By default the first.
        fractions: Of training, validation and test nodes. By default 0.6, 0.2 and 0.2, and by
            time 0.7, 0.15 and 0.15.
        train_per_class: For ``per_class``. By default 20.
        val_per_class: For ``per_class``. By default 30. All other nodes are for testing.
        split_seed: Fixes the split, which the global seed does not change.
        class_weights: ``balanced`` by the training labels, or a weight for each class. For
            multi-label data, the weights of each label's positives.
        inductive: Hide validation and test nodes, with their edges, from training, and test
            nodes from validation.
    """

    def __init__(
        self,
        kind: Literal["multiclass", "binary", "multilabel", "regression"] | None = None,
        split: Literal["auto", "given", "random", "stratified", "per_class", "time"] = "auto",
        split_index: int | None = None,
        fractions: list[float] | None = None,
        train_per_class: int | None = None,
        val_per_class: int | None = None,
        split_seed: int = 0,
        class_weights: Literal["balanced"] | list[float] | None = None,
        inductive: bool = False,
    ) -> None:
        check_choice("kind", kind, (*KINDS, None))
        check_choice("split", split, ("auto", *_OPTIONS))
        check_count("split_seed", split_seed, 0)
        if not isinstance(class_weights, str | None):  # also from an array or a tensor
            class_weights = self._init_args["class_weights"] = [float(w) for w in class_weights]
        self.kind, self.method, self.split_seed = kind, split, split_seed
        self.split_index, self.fractions = split_index, fractions
        self.train_per_class, self.val_per_class = train_per_class, val_per_class
        self.class_weights, self.inductive = class_weights, inductive
        for name, least in (("split_index", 0), ("train_per_class", 1), ("val_per_class", 1)):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), least)
        splits.check_fractions(fractions)
        if isinstance(class_weights, str):
            check_choice("class_weights", class_weights, ["balanced"])
        for weight in [] if isinstance(class_weights, str | None) else class_weights:
            check_range("An entry of class_weights", weight)

    def split(self, graph: Graph) -> Split:
        if "y" not in graph.node_attrs:
            found = "one label for each graph" if "y" in graph.graph_attrs else "no labels"
            raise InputError(
                f"The task node needs a label y for each node, but the data has {found}. "
                "Give it node labels, with -1 or NaN where they are not known; for tables, set "
                "--data.dataset.label."
            )
        labels = Labels.named(graph.node_attrs["y"], self.kind, graph.names.classes)
        parts, protocol = self._parts(graph, labels)
        for stage, nodes in zip(STAGES, parts, strict=True):
            if not len(nodes):
                raise InputError(
                    f"The {stage} split has no labelled node ({int(labels.known.sum()):,} of "
                    f"{graph.num_nodes:,} nodes have a label; split: {protocol['split']}). "
                    "Correct the masks or labels, or choose another split."
                )
        targets = labels.describe(parts[0], self.class_weights)
        if labels.classes is not None:
            _warn_of_unseen_classes(labels, parts)

        stages, held_out = {}, self._held_out(graph, parts, protocol)
        for i, (stage, nodes) in enumerate(zip(STAGES, parts, strict=True)):
            seen, items = graph, nodes
            if self.inductive and held_out[i:]:
                visible = torch.ones(graph.num_nodes, dtype=torch.bool)
                visible[torch.cat(held_out[i:])] = False
                seen, items = graph.subgraph(visible.nonzero()[:, 0]), visible.cumsum(0)[nodes] - 1
            own = {"y": labels.values[nodes]}
            if self.has_cutoffs(graph):
                own["time"] = _times(graph)[nodes]
                last = own["time"].max().item()
                if stage != "test":  # so that no statistic of the edges tells of later ones
                    seen = seen.keep_edges(torch.from_numpy(timeline.arrivals(seen) <= last))
            stages[stage] = Stage(stage, seen, items, own)
        unit = {"multilabel": "labels", "regression": "target(s)"}.get(labels.kind, "classes")
        summary = f"{labels.kind}, {labels.width} {unit}"
        if unlabelled := int((~labels.known).sum()):
            summary += f", {unlabelled:,} nodes without a label"
        return Split(stages, targets, protocol | {"inductive": self.inductive}, summary)

    def predict_stage(self, graph: Graph) -> Stage:
        nodes = graph.n_id.argsort() if graph.names.graphs else torch.arange(graph.num_nodes)
        times = {"time": _times(graph)[nodes]} if self.has_cutoffs(graph) else {}
        return Stage("predict", graph, nodes, {"node": nodes, **times})

    def has_cutoffs(self, graph: Graph) -> bool:
        return self.method == "time"

    def training_nodes(self, stage: Stage) -> Tensor:
        return stage.items

    def identify(self, graph: Graph, rows: Rows) -> dict[str, Any]:
        return graph.identify(rows["node"])

    def seeds(self, stage: Stage, proposal: Proposal, seed: int) -> Seeds:
        items = proposal.items
        targets = {name: gathered(values, items) for name, values in stage.targets.items()}
        return Seeds(gathered(stage.items, items), targets.pop("time", None), targets=targets)

    def objective(self, spec: GraphSpec, width: int) -> Objective:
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

    def _parts(self, graph: Graph, labels: Labels) -> tuple[list[Tensor], dict[str, Any]]:
        method, classes = self.method, labels.classes
        if method == "auto":
            given = any(f"{stage}_mask" in graph.node_attrs for stage in STAGES)
            method = "given" if given else "random" if classes is None else "stratified"
        for owner, options in _OPTIONS.items():
            for option in options:
                if getattr(self, option) is not None and option not in _OPTIONS[method]:
                    raise InputError(
                        f"{option} has no effect, because the split is {method!r}. "
                        f"Set split={owner!r}, or leave {option} out."
                    )
        if method == "given":
            return self._given(graph, labels)
        if method == "time":
            return self._by_time(graph, labels.known.nonzero()[:, 0])

        nodes, seed = graph.in_order_of_ids(labels.known.nonzero()[:, 0]), self.split_seed
        protocol: dict[str, Any] = {"split": method, "split_seed": seed}
        if classes is None and method != "random":
            raise InputError(f"split={method!r} needs one class a node. Use split='random'.")
        own = None if classes is None or method == "random" else classes[nodes]
        if own is not None and method == "per_class":
            sizes = self.train_per_class or 20, self.val_per_class or 30
            return splits.per_class(nodes, own, *sizes, seed), protocol | {"per_class": list(sizes)}
        fractions = list(self.fractions or (0.6, 0.2, 0.2))
        return splits.by_fractions(nodes, fractions, seed, own), protocol | {"fractions": fractions}

    def _by_time(self, graph: Graph, nodes: Tensor) -> tuple[list[Tensor], dict[str, Any]]:
        fractions, times = list(self.fractions or splits.BY_TIME), _times(graph)[nodes].numpy()
        stages = splits.time_cuts(times, fractions).searchsorted(times) if len(nodes) else times
        parts = {name: times[stages == i] for i, name in enumerate(STAGES)}
        return [nodes[stages == i] for i in range(3)], {
            "split": "time",
            "fractions": fractions,
            "time_ranges": {
                k: [t.min().item(), t.max().item()] for k, t in parts.items() if len(t)
            },
            "messages": "the edges before each node's time",
            "nodes": "exist, with their features, from their node_time on",
        }

    def _given(self, graph: Graph, labels: Labels) -> tuple[list[Tensor], dict[str, Any]]:
        masks, known = read_masks(graph, self.split_index or 0), labels.known
        parts = {stage: (mask & known).nonzero()[:, 0] for stage, mask in masks.items()}
        rest = (known & ~torch.stack(list(masks.values())).any(0)).nonzero()[:, 0]
        protocol: dict[str, Any] = {"split": "given", "split_index": self.split_index or 0}

        def divide(nodes: Tensor, fractions: tuple[float, float]) -> list[Tensor]:
            nodes = graph.in_order_of_ids(nodes)
            own = None if labels.classes is None else labels.classes[nodes]
            protocol["split_seed"] = self.split_seed
            return splits.by_fractions(nodes, fractions, self.split_seed, own)

        if "val" not in parts and "test" not in parts:
            parts["val"], parts["test"] = divide(rest, (0.5, 0.5))
            protocol["completed"] = "val and test are halves of the nodes outside train_mask"
        elif "val" not in parts:
            parts["train"], parts["val"] = divide(parts["train"], (0.8, 0.2))
            protocol["completed"] = "val is a fifth of train_mask"
        elif "test" not in parts:
            parts["test"] = rest
            protocol["completed"] = "test is all nodes outside the masks"
        return [parts[stage] for stage in STAGES], protocol

    def _held_out(
        self, graph: Graph, parts: list[Tensor], protocol: dict[str, Any]
    ) -> list[Tensor]:
        """The validation and the test nodes, with those in a mask that have no label."""
        masks = read_masks(graph, self.split_index or 0) if protocol["split"] == "given" else {}
        return [
            masks[stage].nonzero()[:, 0] if stage in masks else nodes
            for stage, nodes in zip(STAGES[1:], parts[1:], strict=True)
        ]


def _times(graph: Graph) -> Tensor:
    if (times := timeline.node_times(graph)) is None:
        raise InputError(
            "split='time' needs a time for each node. Give the graph node_time (for tables, a time "
            "column in the node table), or choose another split."
        )
    return torch.from_numpy(times)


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
