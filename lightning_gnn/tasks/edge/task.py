"""Classes or numbers on edges."""

import json
from dataclasses import replace
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from lightning_gnn.errors import InputError
from lightning_gnn.graph import Graph, GraphSpec, Proposal, Seeds, Stage, timeline, timescale
from lightning_gnn.graph.recency import node_keys
from lightning_gnn.tasks import splits
from lightning_gnn.tasks.base import Baselines, Objective, Rows, Split, targets_at
from lightning_gnn.tasks.edge import effects
from lightning_gnn.tasks.edge.head import PairLayer
from lightning_gnn.tasks.heads import HeadOptions, make_head
from lightning_gnn.tasks.labels import Labels
from lightning_gnn.tasks.losses import Loss
from lightning_gnn.tasks.node import in_time
from lightning_gnn.tasks.splits import MASKS, STAGES
from lightning_gnn.tasks.supervised import ItemSplit, SupervisedTask
from lightning_gnn.tasks.thresholds import ThresholdOptions
from lightning_gnn.tasks.user_metrics import Metrics


class _Training(NamedTuple):
    """The slots and labels of the training edges, and ``Split.targets``."""

    slots: Tensor
    y: Tensor
    targets: dict[str, Any]


class EdgeTask(SupervisedTask):
    """Edge classification or regression: predicts each edge's ``edge_label``, such as a rating.

    All edges pass messages, and none carries its label. The head gets the embeddings of both ends,
    the edge's own features, and each end's bias: how far its other training labels lie from the
    mean. Under a split by time, an edge sees only the edges and the training labels before it.

    Args:
        kind: The kind of label, as for the task ``node``.
        split: ``given`` uses the edges' split. ``auto`` does so if there is one; otherwise it is
            ``time`` if the edges have times, and else ``stratified`` or ``random``. ``test``
            scores a trained model on all edges.
        fractions: The shares of training, validation and test edges. By default 0.8, 0.1 and 0.1,
            and for a split by time 0.7, 0.15 and 0.15.
        split_seed: Seeds the split, which the global seed does not change.
        class_weights: A loss weight for each class, or ``balanced``.
        biases: Give the head each end's bias. Inference then reads the training labels too.
        threshold: For two classes, as for the task ``node``.
        min_precision: As for the task ``node``.
        min_recall: As for the task ``node``.
        loss: In place of the built-in one, as for the task ``node``.
        metrics: More metrics, as for the task ``node``.

    Example:
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.tasks import EdgeTask
        >>> graph = Graph([range(20), range(1, 21)], edge_attrs={"edge_label": [0, 1] * 10})
        >>> EdgeTask().split(graph).counts
        {'train': 16, 'val': 2, 'test': 2}
    """

    unit = "edge"
    default_fractions = (0.8, 0.1, 0.1)
    ways: ClassVar = SupervisedTask.ways | {"time": ("fractions",)}

    def __init__(
        self,
        kind: Literal["multiclass", "binary", "multilabel", "regression"] | None = None,
        split: Literal["auto", "given", "random", "stratified", "time", "test"] = "auto",
        *,
        fractions: list[float] | None = None,
        split_seed: int = 0,
        class_weights: Literal["balanced"] | list[float] | None = None,
        biases: bool = True,
        threshold: Literal["auto", "f1", "argmax"] | float = "auto",
        min_precision: float | None = None,
        min_recall: float | None = None,
        loss: Loss | None = None,
        metrics: Metrics | None = None,
    ) -> None:
        self._set_options(kind, split, None, fractions, split_seed, class_weights)
        self._set_objective("linear", loss, metrics, None)
        self._thresholds = ThresholdOptions(threshold, min_precision, min_recall)
        if biases and split == "test":
            raise InputError(
                "With split='test' the biases would hold the labels that are scored. Give the "
                "data a split, or train with biases=False."
            )
        self.biases = self.predicts_from_labels = biases

    def has_cutoffs(self, graph: Graph) -> bool:
        """Whether the split is by time, or is a given one that follows time."""
        times = timeline.edge_times(graph)
        if self.method == "time" or times is None or self.method in ("random", "stratified"):
            return self.method == "time"
        if graph._conventions.cutoffs is not None:
            return graph._conventions.cutoffs
        if (stages := graph.edge_attrs.get("edge_split")) is None:
            return True
        parts = [times[stages.numpy() == stage] for stage in range(3)]
        return timescale.follow_time(parts, "an edge", announce=False)

    def split(self, graph: Graph) -> Split:
        """Split the labelled edges. The stages share one message graph, without labels."""
        if "edge_label" not in graph.edge_attrs:
            raise InputError(
                "The task edge needs the edge attribute edge_label. For tables, name its column: "
                "--data.dataset.edge_label COLUMN."
            )
        slots, labels, (parts, protocol), targets = self._split_edges(graph)
        training = self._training(graph, slots, labels, parts[0], targets)
        messages, stages = _without_labels(graph), {}
        for name, part in zip(STAGES, parts, strict=True):
            rows = self._inputs(graph, slots[part], training, name == "train")
            rows["y"] = labels.values[part]
            stages[name] = Stage(name, messages, _ends(graph, slots[part]), rows, kind="link")
        targets |= {"of": "edges", "edge_inputs": stages["train"].targets["edge_inputs"].shape[1]}
        return Split(stages, targets, protocol, self._summary(labels))

    def _training(
        self, graph: Graph, slots: Tensor, labels: Labels, part: Tensor, targets: dict[str, Any]
    ) -> _Training:
        """The labels behind the biases. ``targets`` gets what a trained model must remember.

        Data that has grown is split elsewhere, so such a model goes by its own scale and time.
        """
        trained = json.loads(graph._conventions.targets or "{}")
        targets["centre"] = (
            effects.as_numbers(labels.values[part], targets).nanmean(0).nan_to_num(0).tolist()
        )
        if self.has_cutoffs(graph):
            times = _times(graph)[slots]
            targets["labels_until"] = times[part].max().item()
            if "labels_until" in trained and "edge_split" not in graph.edge_attrs:
                part = (labels.known & (times <= trained["labels_until"])).nonzero()[:, 0]
        return _Training(slots[part], labels.values[part], trained or targets)

    def _split_edges(self, graph: Graph) -> tuple[Tensor, Labels, ItemSplit, dict[str, Any]]:
        """The slots of the items, and ``_split_labels`` for them."""
        slots = _items(graph)
        attributes = {"y": graph.edge_attrs["edge_label"][slots]}
        if (stages := graph.edge_attrs.get("edge_split")) is not None:
            masks = {name: stages[slots] == stage for stage, name in enumerate(MASKS)}
            attributes |= {name: mask for name, mask in masks.items() if mask.any()}
        if self.has_cutoffs(graph):
            attributes["node_time"] = _times(graph)[slots]
        classes = json.loads(dict(graph.schema.reading).get("edge classes", "null"))
        names = graph.names.classes if classes is None else tuple(classes) or ("label",)
        items = in_time.as_nodes(graph, attributes, names)
        labels, (parts, protocol), targets = self._split_labels(items)
        if "node_time" in attributes:
            ranges = in_time.time_protocol(items, parts)["time_ranges"]
            protocol |= {"time_ranges": ranges, "messages": "the edges before each edge's time"}
            protocol.pop("nodes", None)
        return slots, labels, ItemSplit(parts, protocol), targets

    def _inputs(self, graph: Graph, slots: Tensor, training: _Training, are_those: bool) -> Rows:
        """What the head gets besides embeddings, for some edges that may be the training ones."""
        rows = {"id": graph.e_id[slots]}
        inputs = [torch.empty(len(slots), 0)]
        ends, asked = _ends(graph, training.slots).numpy(), _ends(graph, slots).numpy()
        values, count = effects.centred(training.y, training.targets), graph.num_nodes
        if self.has_cutoffs(graph):
            rows["time"] = _times(graph)[slots]
        if self.biases:
            if "time" in rows:
                times = _times(graph)[training.slots].numpy()
                biases = effects.so_far(ends, values, times, asked, rows["time"].numpy(), count)
            elif are_those:
                biases = effects.out_of_fold(ends, values, count)
            else:
                biases = effects.fitted(ends, values, asked, count)
            inputs.append(torch.from_numpy(biases).flatten(1))
        if "edge_attr" in graph.edge_attrs:
            inputs.append(graph.edge_attrs["edge_attr"][slots].reshape(len(slots), -1).float())
        return rows | {"edge_inputs": torch.cat(inputs, 1)}

    def predict_stage(self, graph: Graph) -> Stage:
        """Make the stage of all edges in the user's order, with or without a label."""
        slots = _given_edges(graph)
        slots = slots[graph.e_id[slots].argsort(stable=True)]
        training = _Training(slots[:0], torch.empty(0, 0), {"kind": "multilabel", "width": 0})
        if self.biases:
            if "edge_label" not in graph.edge_attrs:
                raise InputError(
                    "The model reads the training labels of each edge's ends, and this data has "
                    "none. Add the new edges to the labelled ones, or train with biases=False."
                )
            items, labels, (parts, _), targets = self._split_edges(graph)
            training = self._training(graph, items, labels, parts[0], targets)
        ends = _ends(graph, slots)
        rows = self._inputs(graph, slots, training, False) | {"ends": ends}
        if "time" in rows:
            rows["as_of"] = rows["time"]
        return Stage("predict", _without_labels(graph), ends, rows, kind="link")

    def seeds(self, stage: Stage, proposal: Proposal, seed: int) -> Seeds:
        """Return each proposed edge's source and then its target."""
        targets = targets_at(stage, proposal.items)
        cutoffs = targets.pop("time").repeat_interleave(2) if "time" in targets else None
        return Seeds(stage.items[proposal.items].flatten(), cutoffs, targets=targets)

    def training_nodes(self, stage: Stage) -> Tensor:
        """Return the sources and the targets of the stage's edges."""
        return stage.items

    def objective(self, spec: GraphSpec, width: int) -> Objective:
        """Make an MLP on both ends, with the loss and metrics for the kind of label."""
        if "edge_inputs" not in spec.targets:
            raise InputError("The spec says nothing of labels. Build from GraphDataModule.spec.")
        pairs = PairLayer(width, spec.targets["edge_inputs"])
        head = self._make_head(pairs.out_dim, spec.targets)
        head.pairs = pairs
        if self.biases and spec.targets["kind"] == "regression":
            _start_from_the_biases(head.head, 2 * width, effects.width_of(spec.targets))
        return head

    def identify(self, graph: Graph, rows: Rows) -> dict[str, Any]:
        """Return each edge's row among the user's, the ids of its ends, and any time."""
        source, target = (graph.identify(nodes)["id"] for nodes in rows["ends"].t())
        columns = {"edge": rows["id"], "source": source, "target": target}
        if "as_of" in rows:
            columns["time"] = pa.array(
                timescale.as_dates(rows["as_of"].numpy(), timeline.unit(graph))
            )
        return columns

    def baselines(self, split: Split) -> Baselines:
        """Score the majority or mean, the sum of both ends' biases, and boosted trees."""
        from lightning_gnn.tasks.edge.baselines import score  # scikit-learn takes a while to load

        if split.protocol["split"] == "test":
            return {}
        split = replace(split, targets=self._thresholds.for_head(split.targets))
        options = HeadOptions(metrics=self._head_options.metrics)
        return score(split, lambda: make_head(1, split.targets, options))

    # The rest splits the graph whose nodes stand for the edges.

    def attributes(self, graph: Graph) -> dict[str, Tensor]:
        """Return ``y`` and the masks."""
        return graph.node_attrs

    def _split_method(self, graph: Graph, labels: Labels) -> str:
        is_open = self.method == "auto" and "train_mask" not in graph.node_attrs
        if is_open and "node_time" in graph.node_attrs:
            return "time"
        return super()._split_method(graph, labels)

    def _sort_by_id(self, graph: Graph, items: Tensor) -> Tensor:
        return items

    def _special_split(self, graph: Graph, items: Tensor, labels: Labels) -> ItemSplit:
        return in_time.split_by_time(graph, items, self.fractions or splits.BY_TIME)

    def _divide(self, graph: Graph, items: Tensor, labels: Labels, fractions: Any) -> list[Tensor]:
        divided = "node_time" in graph.node_attrs and in_time.divided(graph, items, fractions)
        return divided or super()._divide(graph, items, labels, fractions)


@torch.no_grad()
def _start_from_the_biases(layer: nn.Linear, first: int, width: int) -> None:
    """The inputs from ``first`` on are the source's bias and count, and then the target's."""
    layer.weight *= 0.1
    layer.bias.zero_()
    for start in (first, first + width + 1):
        layer.weight[:width, start : start + width] = torch.eye(width)


def _given_edges(graph: Graph) -> Tensor:
    """The slots of the user's edges, without the reverses that were added."""
    is_added = graph.edge_attrs.get("edge_reversed")
    return torch.arange(graph.num_edges) if is_added is None else (~is_added).nonzero()[:, 0]


def _items(graph: Graph) -> Tensor:
    """The slots that are split, in an order that does not depend on that of the user's rows.

    If every edge is there in both directions with one label, the two are one item.
    """
    slots = _given_edges(graph)
    ends = node_keys(graph)[_ends(graph, slots).numpy()]
    labels = graph.edge_attrs["edge_label"][slots].reshape(len(slots), -1).nan_to_num(-1).numpy()
    forth, back = (np.lexsort((*labels.T, ends[:, 1 - i], ends[:, i])) for i in (0, 1))
    is_symmetric = np.array_equal(ends[forth], ends[back, ::-1])
    if is_symmetric and np.array_equal(labels[forth], labels[back]):
        forth = forth[ends[forth, 0] <= ends[forth, 1]]
    # Repeated pairs are not ordered by their labels, on which the split would then depend.
    slots, ends = slots[forth], ends[forth]
    ties = [graph.e_id, *(graph.edge_attrs[n] for n in graph.edge_attrs.keys() & {"edge_time"})]
    return slots[np.lexsort((*(keys[slots].numpy() for keys in ties), ends[:, 1], ends[:, 0]))]


def _ends(graph: Graph, slots: Tensor) -> Tensor:
    return torch.stack([graph.csr.col[slots].long(), graph.csr.rows_of(slots)], 1)


def _times(graph: Graph) -> Tensor:
    if (times := timeline.edge_times(graph)) is None:
        raise InputError(
            "split='time' needs a time for each edge. Give the graph edge_time; for tables, set "
            "--data.dataset.time."
        )
    return torch.from_numpy(times)


def _without_labels(graph: Graph) -> Graph:
    return graph.replace(edge_attrs={"edge_label": None})
