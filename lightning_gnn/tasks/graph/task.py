"""Graph classification and regression."""

from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from lightning_gnn.errors import MAX_DEPTH, InputError, check_count
from lightning_gnn.graph import Batch, Graph, GraphSpec, Proposal, Seeds, Stage
from lightning_gnn.tasks.base import Encode, Objective, Rows, Split
from lightning_gnn.tasks.graph import collection
from lightning_gnn.tasks.graph.readouts import Readout
from lightning_gnn.tasks.heads import Head, MultiLabelHead
from lightning_gnn.tasks.labels import Labels
from lightning_gnn.tasks.losses import Loss
from lightning_gnn.tasks.several import Targets
from lightning_gnn.tasks.splits import MASKS, STAGES, by_fractions
from lightning_gnn.tasks.supervised import ItemSplit, SupervisedTask
from lightning_gnn.tasks.thresholds import ThresholdOptions
from lightning_gnn.tasks.user_metrics import Metrics

DEFAULT_FOLDS = 10


class GraphTask(SupervisedTask):
    """Graph classification or regression: predicts the label ``y`` of each graph of a collection.

    A readout pools the node embeddings of each graph, and a linear head maps the result to the
    output. Labels and losses are those of ``NodeTask``, with a row of ``y`` for each graph. Graphs
    without a label (-1 or NaN) are only predicted.

    Args:
        readout: Pools the embeddings of a graph's nodes into one.
        kind: The kind of label. By default integers are classes, columns of 0 and 1 are
            multi-label data, and other numbers are regression targets, for which only NaN is
            missing.
        split: How the labelled graphs are split. ``given`` uses the data's masks. ``auto`` does so
            if there are any; otherwise it is ``stratified``, or ``random`` where graphs do not
            have one class each. ``kfold`` tests on one fold, validates on the next, and trains on
            the others. ``test`` scores a trained model on all graphs.
        split_index: Which split to use if the masks hold several, or which fold to test on. By
            default the first.
        fractions: The shares of training, validation and test graphs. By default 0.8, 0.1 and 0.1.
        folds: The number of folds under ``kfold``. By default 10.
        split_seed: Seeds the split, which the global seed does not change.
        class_weights: A loss weight for each class, or ``balanced`` to derive them from the
            training labels. For multi-label data they weight each label's positives.
        threshold: For two classes, the probability above which class 1 is predicted. ``f1`` takes
            the one with the best F1 on validation, and ``argmax`` is 0.5. ``auto`` is the best F1
            of a class that has under a quarter of the training labels, and else 0.5.
        min_precision: Instead, choose on validation the threshold with the best recall at this
            precision.
        min_recall: Instead, choose the threshold with the best precision at this recall.
        head: ``none`` takes the readout's output as the logits, or as the predicted numbers.
        loss: In place of the built-in one: a loss of ``torch.nn``, a function ``(output, y)``, or a
            name such as ``huber``. It gets logits, or numbers in the labels' unit.
        metrics: More metrics: torchmetrics objects, functions ``(probabilities, y)``, or names
            such as ``mcc``; in a list, or in a dictionary by name.
        targets: Several targets at once: label columns or attributes. A dictionary gives each a
            weight, or its own ``weight``, ``kind``, ``loss``, ``metrics`` and ``class_weights``.

    Example:
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.tasks import GraphTask
        >>> labels = {"y": [0, 1] * 5}  # for ten graphs of two nodes each
        >>> graphs = Graph([[0], [1]], num_nodes=20, graph_ptr=range(0, 21, 2), graph_attrs=labels)
        >>> GraphTask("sum", split="kfold", folds=5).split(graphs).counts
        {'train': 6, 'val': 2, 'test': 2}
    """

    unit = "graph"
    default_fractions = (0.8, 0.1, 0.1)
    ways: ClassVar = SupervisedTask.ways | {"kfold": ("folds", "split_index")}

    def __init__(
        self,
        readout: Readout | str = "mean",
        kind: Literal["multiclass", "binary", "multilabel", "regression"] | None = None,
        *,
        split: Literal["auto", "given", "random", "stratified", "kfold", "test"] = "auto",
        split_index: int | None = None,
        fractions: list[float] | None = None,
        folds: int | None = None,
        split_seed: int = 0,
        class_weights: Literal["balanced"] | list[float] | None = None,
        threshold: Literal["auto", "f1", "argmax"] | float = "auto",
        min_precision: float | None = None,
        min_recall: float | None = None,
        head: Literal["linear", "none"] = "linear",
        loss: Loss | None = None,
        metrics: Metrics | None = None,
        targets: Targets | None = None,
    ) -> None:
        self._set_options(kind, split, split_index, fractions, split_seed, class_weights)
        self._set_objective(head, loss, metrics, targets)
        self._thresholds = ThresholdOptions(threshold, min_precision, min_recall)
        if folds is not None:
            check_count("folds", folds, 3, most=MAX_DEPTH)
        self.folds = folds
        self.readout = self._init_args["readout"] = Readout.create(readout)

    def attributes(self, graph: Graph) -> dict[str, Tensor]:
        """Return ``y`` and the masks, with a row for each graph.

        Where the graphs have none, the nodes' count, if all nodes of each graph agree.
        """
        attributes = graph.cached("graph_labels", lambda: _labels_and_masks(graph))
        return {n: v for n, v in graph.graph_attrs.items() if n in self._targets} | attributes

    def of_graphs(self, graph: Graph) -> bool:
        """Return true, or raise ``InputError`` if the data is not a collection of graphs."""
        collection.check_collection(graph, "The task graph")
        return True

    def split(self, graph: Graph) -> Split:
        """Split the labelled graphs. Each stage's message graph holds only its own graphs."""
        self.of_graphs(graph)
        if not self._has_labels(graph):
            raise InputError(
                "The task graph needs a label y for each graph, but the data has none. Set the "
                "dataset's label; for tables, also graphs: a table of graph ids and labels."
            )
        labels, (parts, protocol), targets = self._split_labels(graph)
        stages = {
            name: collection.graph_stage(name, graph, graphs, {"y": labels.values[graphs]})
            for name, graphs in zip(STAGES, parts, strict=True)
        }
        summary = f"{self._summary(labels)}; readout {self.readout.plugin_name()}"
        return Split(stages, targets, protocol, summary)

    def predict_stage(self, graph: Graph) -> Stage:
        """Make the stage of all graphs, with or without a label."""
        self.of_graphs(graph)
        return collection.graph_predict_stage(graph)

    def seeds(self, stage: Stage, proposal: Proposal, seed: int) -> Seeds:
        """Return all nodes of the proposed graphs as seeds, with the graphs' labels."""
        return collection.graph_seeds(stage, proposal.items)

    def identify(self, graph: Graph, rows: Rows) -> dict[str, Any]:
        """Return each graph's ``id``: its name, or else its index."""
        return collection.identify_graphs(graph, rows["graph"])

    def objective(self, spec: GraphSpec, width: int) -> Objective:
        """Make the readout, and a linear head for the kind of label."""
        readout = self.readout.built(width)
        head = self._make_head(readout.out_dim, spec.targets)
        return GraphObjective(readout, head)

    def _sort_by_id(self, graph: Graph, items: Tensor) -> Tensor:
        if not graph.names.graphs:
            return items
        return items.new_tensor(sorted(items.tolist(), key=graph.names.graphs.__getitem__))

    def _special_split(self, graph: Graph, items: Tensor, labels: Labels) -> ItemSplit:
        num_folds = self.folds or DEFAULT_FOLDS
        fold = self.split_index or 0
        if fold >= num_folds:
            raise InputError(
                f"split_index={fold}, but there are {num_folds} folds. Use 0 to {num_folds - 1}."
            )
        folds = by_fractions(items, [1] * num_folds, self.split_seed, labels.classes_of(items))
        test, val, *train = folds[fold:] + folds[:fold]
        return ItemSplit(
            [torch.cat(train).sort().values, val, test],
            dict(split="kfold", split_seed=self.split_seed, folds=num_folds, split_index=fold),
        )


class GraphObjective(Objective):
    """A readout, followed by a head that supplies the loss, the metrics and the predictions."""

    def __init__(self, readout: Readout, head: Head) -> None:
        super().__init__()
        self.readout = readout
        self.head = head
        # Multi-label graphs are mostly assays, whose labels are rare and often missing.
        self.monitors = ("auroc", "f1") if isinstance(head, MultiLabelHead) else head.monitors
        self.minimized = head.minimized

    def embeddings(self, vectors: Tensor, batch: Batch) -> Tensor:
        return self.readout(
            vectors.to(self.head._precision.dtype), collection.seeds_by_graph(batch)
        )

    def forward(self, encoder: Encode, batch: Batch) -> Rows:
        rows = self.head(lambda view: self.embeddings(encoder(view), view), batch)
        del rows["ptr"]  # it does not have one row for each graph
        return rows

    def metrics(self, rows: Rows) -> dict[str, float]:
        return self.head.metrics(rows)

    def higher_is_better(self, metric: str) -> bool | None:
        return self.head.higher_is_better(metric)

    def _stage_loss(self, rows: Rows) -> float:
        return self.head._stage_loss(rows)

    def _logits(self, rows: Rows) -> dict[str, Tensor]:
        return self.head._logits(rows)

    def outcomes(self, rows: Rows) -> Rows:
        return self.head.outcomes(rows)

    def predictions(self, rows: Rows) -> dict[str, Any]:
        return self.head.predictions(rows)

    def calibrate(self, rows: Rows) -> None:
        self.head.calibrate(rows)

    def protocol(self) -> dict[str, Any]:
        return self.head.protocol()


def _labels_and_masks(graph: Graph) -> dict[str, Tensor]:
    attributes = {}
    for name in ("y", *MASKS):
        # The masks come as a set: if the graphs have a train_mask, none is taken from the nodes.
        nodes_may_give = ("y" if name == "y" else "train_mask") not in graph.graph_attrs
        if nodes_may_give and name in graph.node_attrs:
            attributes[name] = _from_nodes(graph, name)
        elif name in graph.graph_attrs:
            attributes[name] = graph.graph_attrs[name]
    missing = collection.missing_graphs(graph)
    if "y" in attributes and missing.any():
        attributes["y"] = _erase_labels(attributes["y"], missing)
    return attributes


def _erase_labels(y: Tensor, graphs: Tensor) -> Tensor:
    y = y.clone() if y.dtype.is_signed else y.long()
    y[graphs] = torch.nan if y.is_floating_point() else -1
    return y


def _from_nodes(graph: Graph, name: str) -> Tensor:
    """Each graph's label or mask, from a node attribute on which its nodes must agree."""
    ptr, graph_index = graph.graph_ptr, graph.graph_index
    assert ptr is not None and graph_index is not None
    per_node = graph.node_attrs[name]
    per_graph = per_node[ptr[:-1].clamp(max=graph.num_nodes - 1)]  # that of each first node
    expected = per_graph[graph_index]
    agrees = (expected == per_node) | (expected.isnan() & per_node.isnan())
    if not agrees.all():
        first_node = (~agrees).nonzero()[:1, 0]
        graph_id = collection.identify_graphs(graph, graph_index[first_node])["id"].tolist()[0]
        raise InputError(
            f"The nodes of the graph {graph_id!r} differ in {name}, so it is no {name} of the "
            "graph. Give each graph one, or use the task node."
        )
    empty = ptr.diff() == 0
    if name == "y":
        return _erase_labels(per_graph, empty)
    per_graph[empty] = 0
    return per_graph.bool()
