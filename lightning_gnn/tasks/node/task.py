"""Node classification and regression."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar, Literal

import pyarrow as pa
import torch
from torch import Tensor

from lightning_gnn.errors import InputError, check_choice, check_count
from lightning_gnn.graph import Graph, GraphSpec, Proposal, Seeds, Stage, timeline
from lightning_gnn.graph.label_rows import entities
from lightning_gnn.graph.residence import stage_subgraph
from lightning_gnn.graph.rows import gathered
from lightning_gnn.graph.timescale import as_dates, follow_time
from lightning_gnn.tasks import splits
from lightning_gnn.tasks.base import Objective, Rows, Split, targets_at
from lightning_gnn.tasks.labels import Labels
from lightning_gnn.tasks.losses import Loss
from lightning_gnn.tasks.node import in_time
from lightning_gnn.tasks.node.neighbor_labels import label_rows, neighbor_labels
from lightning_gnn.tasks.several import Targets
from lightning_gnn.tasks.splits import STAGES
from lightning_gnn.tasks.supervised import ItemSplit, SupervisedTask
from lightning_gnn.tasks.thresholds import ThresholdOptions
from lightning_gnn.tasks.user_metrics import Metrics


class NodeTask(SupervisedTask):
    """Node classification or regression: predicts each node's label ``y``.

    A linear head maps each node's embedding to its output. ``y`` is ``[nodes]`` for classes,
    which are learned by cross-entropy; ``[nodes, labels]`` for multi-label data, by binary
    cross-entropy; or ``[nodes, targets]`` for regression, by the squared error of standardised
    targets. Nodes without a label (-1 or NaN) only pass messages. If the graph has
    ``label_rows``, those are the items instead, and each is predicted as of its time.

    Args:
        kind: The kind of label. By default integers are classes, columns of 0 and 1 are
            multi-label data, and other numbers are regression targets, for which only NaN is
            missing.
        split: How the labelled nodes are split. ``given`` uses the data's masks. ``auto`` does so
            if there are any; otherwise it is ``stratified``, or ``random`` where nodes do not have
            one class each. ``per_class`` draws a fixed number of nodes of each class. ``time``
            splits by ``node_time``, and predicts each node from the edges before it. ``test``
            scores a trained model on all nodes.
        split_index: Which split to use, if the masks hold several. By default the first.
        fractions: The shares of training, validation and test nodes. By default 0.6, 0.2 and 0.2,
            and for a split by time 0.7, 0.15 and 0.15.
        train_per_class: The training nodes of each class under ``per_class``. By default 20.
        val_per_class: The validation nodes of each class under ``per_class``. By default 30. All
            other nodes are for testing.
        split_seed: Seeds the split, which the global seed does not change.
        class_weights: A loss weight for each class, or ``balanced`` to derive them from the
            training labels. For multi-label data they weight each label's positives.
        inductive: Remove the validation and test nodes, with their edges, from the training
            graph, and the test nodes from the validation graph.
        threshold: For two classes, the probability above which class 1 is predicted. ``f1`` takes
            the one with the best F1 on validation, and ``argmax`` is 0.5. ``auto`` is the best F1
            of a class that has under a quarter of the training labels, and else 0.5.
        min_precision: Instead, choose on validation the threshold with the best recall at this
            precision.
        min_recall: Instead, choose the threshold with the best precision at this recall.
        label_hops: Give the head the mean training label of the nodes 1, or 1 and 2 hops away,
            which helps where many labelled neighbours are alike. A node's own label never reaches
            it. Inference then needs the training labels too. It is not for regression. By default
            there are none, unless ``auto`` finds that they help.
        as_of_time: Under a given split, predict each node from the edges before its ``node_time``.
            By default that is done if the stages follow each other in time.
        head: ``none`` takes the encoder's output as the logits, or as the predicted numbers.
        loss: In place of the built-in one: a loss of ``torch.nn``, a function ``(output, y)``, or a
            name such as ``huber``. It gets logits, or numbers in the labels' unit.
        metrics: More metrics: torchmetrics objects, functions ``(probabilities, y)``, or names
            such as ``mcc``; in a list, or in a dictionary by name.
        targets: Several targets at once: label columns or attributes. A dictionary gives each a
            weight, or its own ``weight``, ``kind``, ``loss``, ``metrics`` and ``class_weights``.
        mark_labelled: Give the training nodes the attribute ``labelled``, as GRAND++ needs it.
        history: What test items with a time see: under ``rolling`` all that came before their own,
            and under ``frozen`` only what came before the first of them, as in RelBench.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.tasks import NodeTask
        >>> graph = Graph([[0], [1]], x=torch.ones(10, 3), y=torch.arange(10) % 2)
        >>> NodeTask(inductive=True).split(graph).stages["train"].graph.num_nodes
        6
    """

    unit = "node"
    default_fractions = (0.6, 0.2, 0.2)
    ways: ClassVar = SupervisedTask.ways | {
        "per_class": ("train_per_class", "val_per_class"),
        "time": ("fractions",),
    }

    def __init__(
        self,
        kind: Literal["multiclass", "binary", "multilabel", "regression"] | None = None,
        split: Literal[
            "auto", "given", "random", "stratified", "per_class", "time", "test"
        ] = "auto",
        split_index: int | None = None,
        fractions: list[float] | None = None,
        train_per_class: int | None = None,
        val_per_class: int | None = None,
        split_seed: int = 0,
        class_weights: Literal["balanced"] | list[float] | None = None,
        inductive: bool = False,
        *,
        threshold: Literal["auto", "f1", "argmax"] | float = "auto",
        min_precision: float | None = None,
        min_recall: float | None = None,
        label_hops: Literal[0, 1, 2] | None = None,
        as_of_time: bool | None = None,
        head: Literal["linear", "none"] = "linear",
        loss: Loss | None = None,
        metrics: Metrics | None = None,
        targets: Targets | None = None,
        mark_labelled: bool = False,
        history: Literal["rolling", "frozen"] = "rolling",
    ) -> None:
        self._set_options(kind, split, split_index, fractions, split_seed, class_weights)
        self._set_objective(head, loss, metrics, targets)
        self._thresholds = ThresholdOptions(threshold, min_precision, min_recall)
        if train_per_class is not None:
            check_count("train_per_class", train_per_class)
        if val_per_class is not None:
            check_count("val_per_class", val_per_class)
        self.train_per_class, self.val_per_class = train_per_class, val_per_class
        self.inductive = inductive
        check_choice("label_hops", label_hops, (0, 1, 2, None))
        if label_hops and split in ("time", "test"):
            raise InputError(
                f"With split={split!r}, label_hops would show labels that are not known yet. "
                "Leave it out."
            )
        if label_hops and head == "none":
            raise InputError("label_hops feeds the head, and head='none' has none. Leave one out.")
        if split == "time" and as_of_time is False:
            raise InputError(
                "split='time' predicts each node as of its time. Leave as_of_time out."
            )
        if as_of_time and split not in ("auto", "given", "time", "test"):
            raise InputError(
                f"With split={split!r}, training would see labels from the test's future. Use "
                "split='time', or leave as_of_time out."
            )
        check_choice("history", history, in_time.HISTORIES)
        self.history = history
        self.as_of_time = as_of_time
        self.label_hops = label_hops
        self.mark_labelled = mark_labelled
        self.predicts_from_labels = bool(label_hops or mark_labelled)

    def attributes(self, graph: Graph) -> dict[str, Tensor]:
        """Return the node attributes, among which are ``y`` and the masks."""
        return graph.node_attrs

    def split(self, graph: Graph) -> Split:
        """Split the labelled nodes. An inductive or temporal split also shrinks the graphs."""
        if self.history == "frozen" and not self.has_cutoffs(graph):
            raise InputError("history has no effect, since the items have no times. Leave it out.")
        split = self._split_label_rows(graph) if graph.label_rows else self._split_nodes(graph)
        if self.history == "frozen":
            split.stages["test"] = in_time.frozen(split.stages["test"])
        if self.has_cutoffs(graph):
            split.protocol["history"] = in_time.HISTORIES[self.history]
        return split

    def _split_label_rows(self, graph: Graph) -> Split:
        """All stages share the graph, of which the sampler shows each row the past."""
        static = {"inductive": self.inductive, "label_hops": self.label_hops}
        static |= {"mark_labelled": self.mark_labelled, "as_of_time": self.as_of_time is False}
        static["split"] = self.method not in ("auto", "given", "time", "test")
        if refused := [name for name, is_set in static.items() if is_set]:
            raise InputError(f"The labels have times, which {refused[0]} ignores. Leave it out.")
        if "y" not in graph.label_rows:
            raise InputError("The data has no labels. Give the dataset labels, or a rule.")
        attributes = {k: v for k, v in graph.label_rows.items() if k != "node"}
        times = attributes["node_time"] = attributes.pop("time")
        nodes, rows = (
            in_time.labelled_nodes(graph),
            in_time.as_nodes(graph, attributes, graph.names.classes),
        )
        splitter = copy.copy(self)
        has_masks = "train_mask" in attributes
        method = "time" if self.method == "auto" and not has_masks else self.method
        vars(splitter).update(method=method, as_of_time=True)
        labels, (parts, protocol), targets = splitter._split_labels(rows)
        if self.method != "test":
            in_time.check_order([times[part] for part in parts], timeline.unit(graph))
        stages = {
            name: Stage(name, graph, nodes[part], {"y": labels.values[part], "time": times[part]})
            for name, part in zip(STAGES, parts, strict=True)
        }
        summary = self._summary(labels).replace("nodes without", "rows without")
        return Split(
            stages, targets, protocol | in_time.time_protocol(rows, parts), f"{summary}, in time"
        )

    def _split_method(self, graph: Graph, labels: Labels) -> str:
        if self.method == "time" and any(d.topic == "scaling" for d in graph.decisions):
            raise InputError(
                "The dataset has split its labels by time already, and scaled its features to "
                "match. Leave the task's split out, and set the dataset's split_times."
            )
        return super()._split_method(graph, labels)

    def _split_nodes(self, graph: Graph) -> Split:
        if not self._has_labels(graph):
            instead = "one label for each graph" if "y" in graph.graph_attrs else "no labels"
            instead = "labels on its edges" if "edge_label" in graph.edge_attrs else instead
            raise InputError(
                f"The task node needs a label y for each node, but the data has {instead}. "
                "Give it node labels, with -1 or NaN where they are not known; for tables, set "
                "--data.dataset.label. Or choose another task."
            )
        labels, (parts, protocol), targets = self._split_labels(graph)
        masks = self._masks(graph) if protocol["split"] == "given" else {}
        # A mask may also hold nodes without a label, which an inductive split hides too.
        members = [masks.get(name, nodes) for name, nodes in zip(STAGES, parts, strict=True)]
        if masks and self.as_of_time is None and not self.has_cutoffs(graph):
            self._given_split_follows_time(graph, announce=graph._conventions.cutoffs is None)
        if masks and self.has_cutoffs(graph):
            protocol |= in_time.time_protocol(graph, parts)
        label_inputs = self._label_inputs(graph, labels, parts[0])
        graph = self._marked(graph, parts[0])
        stages = {}
        for index, (name, nodes) in enumerate(zip(STAGES, parts, strict=True)):
            message_graph, items = graph, nodes
            if self.inductive and name != "test":
                visible = torch.ones(graph.num_nodes, dtype=torch.bool)
                for held_out in members[index + 1 :]:
                    visible[held_out] = False
                message_graph = stage_subgraph(graph, visible.nonzero()[:, 0])
                items = visible.cumsum(0)[nodes] - 1
            stage_targets = {"y": labels.values[nodes], **self._cutoffs(graph, nodes)}
            if self.has_cutoffs(graph) and name != "test":
                # Drop later edges, so that no statistic of the graph can tell of them.
                past = timeline.arrivals(message_graph) <= stage_targets["time"].max().item()
                message_graph = message_graph.keep_edges(torch.from_numpy(past))
            stage_targets |= label_inputs(message_graph, items)
            stages[name] = Stage(name, message_graph, items, stage_targets, kind="node")
        protocol["inductive"] = self.inductive
        return Split(stages, targets, protocol, self._summary(labels))

    def predict_stage(self, graph: Graph, time: Any = None) -> Stage:
        """Make the stage of all nodes or entities, with or without a label.

        Args:
            graph: The data.
            time: For labels in time, the cut-off. By default it is just after the graph's last.
        """
        if graph.label_rows:
            return in_time.entities_at(graph, time)
        if time is not None:
            raise InputError("time is for a model of labels in time. Leave it out.")
        nodes = entities(graph)
        if nodes is None:
            nodes = graph.n_id.argsort() if graph.names.graphs else torch.arange(graph.num_nodes)
        targets = {"node": nodes, **self._cutoffs(graph, nodes)}
        if self.predicts_from_labels:
            if "y" not in graph.node_attrs:
                raise InputError(
                    "The model reads the training labels (label_hops) or their places "
                    "(mark_labelled), and this data has none. Give it the known labels, or train "
                    "with label_hops=0."
                )
            labels, (parts, _), _ = self._split_labels(graph)
            targets |= self._label_inputs(graph, labels, parts[0])(graph, nodes)
            graph = self._marked(graph, parts[0])
        return Stage("predict", graph, nodes, targets, kind="node")

    def _marked(self, graph: Graph, train: Tensor) -> Graph:
        if not self.mark_labelled:
            return graph
        is_labelled = torch.zeros(graph.num_nodes, dtype=torch.bool).index_fill_(0, train, True)
        return graph.replace(node_attrs={"labelled": is_labelled})

    def has_cutoffs(self, graph: Graph) -> bool:
        """Whether the split is by time, so that each node sees only the edges before it."""
        if graph.label_rows:
            return True
        if self.method == "time" or self.as_of_time is not None:
            return self.as_of_time is not False
        if self.method not in ("auto", "given", "test") or "node_time" not in graph.node_attrs:
            return False
        if graph._conventions.cutoffs is not None:  # data for a trained model may have no split
            return graph._conventions.cutoffs
        key = "follows_time", self.method, self.split_index
        return graph.cached(key, lambda: self._given_split_follows_time(graph, announce=False))

    def _given_split_follows_time(self, graph: Graph, announce: bool) -> bool:
        if self.method == "test" or not graph.node_attrs.keys() >= {"train_mask", "node_time"}:
            return False
        times, masks = in_time.node_times(graph), self._masks(graph)
        if "y" in graph.node_attrs:  # what lies outside the masks may complete the split
            y = graph.node_attrs["y"].to_dense().reshape(len(times), -1)
            known = (~y.isnan() if y.is_floating_point() else y != -1).any(1)
            masks.setdefault("test", ~torch.stack(list(masks.values())).any(0))
            masks = {stage: mask & known for stage, mask in masks.items()}
        return follow_time([times[m].numpy() for m in masks.values()], "a node", announce)

    def _divide(self, graph: Graph, items: Tensor, labels: Labels, fractions: Any) -> list[Tensor]:
        divided = self.has_cutoffs(graph) and in_time.divided(graph, items, fractions)
        return divided or super()._divide(graph, items, labels, fractions)

    def training_nodes(self, stage: Stage) -> Tensor:
        """Return the stage's labelled nodes."""
        return stage.items

    def identify(self, graph: Graph, rows: Rows) -> dict[str, Any]:
        """Return each node's ``id``, and its ``type`` and ``graph`` where these have names."""
        columns = graph.identify(rows["node"])
        if "as_of" in rows:
            columns["time"] = pa.array(as_dates(rows["as_of"].numpy(), timeline.unit(graph)))
        return columns

    def seeds(self, stage: Stage, proposal: Proposal, seed: int) -> Seeds:
        """Return the proposed nodes as seeds, with their labels and cut-off times."""
        targets = targets_at(stage, proposal.items)
        cutoffs = targets.pop("time", None)
        return Seeds(gathered(stage.items, proposal.items), cutoffs, targets=targets)

    def objective(self, spec: GraphSpec, width: int) -> Objective:
        """Make a linear head with the loss and metrics for the kind of label."""
        width += (self.label_hops or 0) * spec.targets.get("width", 0)
        return self._make_head(width, spec.targets)

    def _label_inputs(
        self, graph: Graph, labels: Labels, train: Tensor
    ) -> Callable[[Graph, Tensor], Rows]:
        """A map from a message graph and some of its nodes to their further inputs of the head."""
        hops = self.label_hops
        if not hops:
            return lambda message_graph, nodes: {}
        if self.has_cutoffs(graph):
            raise InputError(
                "The split follows time, so label_hops would show labels that are not known yet. "
                "Leave it out, or set as_of_time=False."
            )
        known = graph.n_id[train], label_rows(labels, train)
        return lambda message_graph, nodes: {
            "neighbor_labels": neighbor_labels(message_graph, nodes, *known, hops)
        }

    def _cutoffs(self, graph: Graph, nodes: Tensor) -> Rows:
        return {"time": in_time.node_times(graph)[nodes]} if self.has_cutoffs(graph) else {}

    def _sort_by_id(self, graph: Graph, items: Tensor) -> Tensor:
        return graph.in_order_of_ids(items)

    def _special_split(self, graph: Graph, items: Tensor, labels: Labels) -> ItemSplit:
        if self.method == "time":
            return in_time.split_by_time(
                graph, items.sort().values, self.fractions or splits.BY_TIME
            )
        train, val = self.train_per_class or 20, self.val_per_class or 30
        return ItemSplit(
            splits.per_class(items, labels.values[items], train, val, self.split_seed),
            {"split": "per_class", "split_seed": self.split_seed, "per_class": [train, val]},
        )
