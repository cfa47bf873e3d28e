"""The graph task."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from lightning_gnn.errors import InputError, check_count
from lightning_gnn.graph import Batch, Graph, GraphSpec, Proposal, Seeds, Stage
from lightning_gnn.tasks import splits
from lightning_gnn.tasks.base import Objective, Rows, Split
from lightning_gnn.tasks.graph import items
from lightning_gnn.tasks.graph.readouts import Readout
from lightning_gnn.tasks.labelled import LabelledTask, Parts
from lightning_gnn.tasks.labels import Labels
from lightning_gnn.tasks.supervised import Supervised

DEFAULT_FOLDS = 10
_READ = ("y", "train_mask", "val_mask", "test_mask")


class GraphTask(LabelledTask):
    """Predict each graph's label ``y``. Graphs without one (-1 or NaN) are only predicted.

    Args:
        readout: Turns the vectors of a graph's nodes into one.
        kind: By default integers are classes, columns of 0 and 1 are labels, and other numbers
            are regression targets, for which only NaN is missing.
        split: ``given`` uses the data's masks. ``auto`` does if there are any; otherwise it is
            ``stratified``, or ``random`` where graphs do not have one class each. ``kfold`` tests
            on one fold, validates on the next, and trains on the others. ``test`` scores a trained
            model on all graphs.
        split_index: Which of several given splits, or which fold, to test on. By default the first.
        fractions: Of training, validation and test graphs. By default 0.8, 0.1 and 0.1.
        folds: For ``kfold``. By default 10.
        split_seed: Fixes the split, which the global seed does not change.
        class_weights: ``balanced`` by the training labels, or a weight for each class. For
            multi-label data, the weights of each label's positives.
    """

    unit, default_fractions = "graph", (0.8, 0.1, 0.1)
    ways: ClassVar = LabelledTask.ways | {"kfold": ("folds", "split_index")}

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
    ) -> None:
        self._take(kind, split, split_index, fractions, split_seed, class_weights)
        if folds is not None:
            check_count("folds", folds, 3)
        self.folds = folds
        self.readout = self._init_args["readout"] = Readout.create(readout)

    def attributes(self, graph: Graph) -> dict[str, Tensor]:
        """A label or mask on the nodes counts if all nodes of each graph have the same."""

        def make() -> dict[str, Tensor]:
            found = {name: graph.graph_attrs[name] for name in _READ if name in graph.graph_attrs}
            wanted = _READ[:1] * ("y" not in found) + _READ[1:] * ("train_mask" not in found)
            found |= {
                name: _shared_by_nodes(graph, name) for name in wanted if name in graph.node_attrs
            }
            if "y" in found and (absent := items.missing(graph)).any():
                found["y"] = _without(found["y"], absent)
            return found

        return graph.cached("graph_labels", make)

    def of_graphs(self, graph: Graph) -> bool:
        items.check_collection(graph, "The task graph")
        return True

    def split(self, graph: Graph) -> Split:
        self.of_graphs(graph)
        if "y" not in self.attributes(graph):
            raise InputError(
                "The task graph needs a label y for each graph, but the data has none. Set the "
                "dataset's label; for tables, also graphs: a table of graph ids and labels."
            )
        labels, parts, protocol, targets = self._divided(graph)
        stages = {
            name: items.stage_of(name, graph, own, {"y": labels.values[own]})
            for name, own in zip(splits.STAGES, parts, strict=True)
        }
        return Split(
            stages,
            targets,
            protocol,
            f"{self._summary(labels)}; readout {self.readout.plugin_name()}",
        )

    def _in_order(self, graph: Graph, items: Tensor) -> Tensor:
        names = graph.names.graphs
        return (
            torch.tensor(sorted(items.tolist(), key=names.__getitem__)).long() if names else items
        )

    def _own_parts(self, method: str, graph: Graph, items: Tensor, labels: Labels) -> Parts:
        count, fold = self.folds or DEFAULT_FOLDS, self.split_index or 0
        if fold >= count:
            raise InputError(
                f"split_index={fold}, but there are {count} folds. Use 0 to {count - 1}."
            )
        classes = None if labels.classes is None else labels.classes[items]
        folds = splits.by_fractions(items, [1] * count, self.split_seed, classes)
        test, val, *train = folds[fold:] + folds[:fold]
        protocol = {
            "split": method,
            "split_seed": self.split_seed,
            "folds": count,
            "split_index": fold,
        }
        return [torch.cat(train).sort().values, val, test], protocol

    def predict_stage(self, graph: Graph) -> Stage:
        self.of_graphs(graph)
        return items.every_graph(graph)

    def seeds(self, stage: Stage, proposal: Proposal, seed: int) -> Seeds:
        return items.seeds_of(stage, proposal.items)

    def identify(self, graph: Graph, rows: Rows) -> dict[str, Any]:
        return items.identify(graph, rows["graph"])

    def objective(self, spec: GraphSpec, width: int) -> Objective:
        readout = self.readout.built(width)
        return GraphObjective(readout, self._head(spec, readout.out_dim))


class GraphObjective(Objective):
    """A readout, then a head."""

    def __init__(self, readout: Readout, head: Supervised) -> None:
        super().__init__()
        self.readout, self.head, self.monitors = readout, head, head.monitors
        if head.monitors == ("f1",):  # for assays, whose labels are rare and often missing
            self.monitors = ("auroc", "f1")

    def embeddings(self, vectors: Tensor, batch: Batch) -> Tensor:
        return self.readout(vectors.to(self.head.head.weight.dtype), items.seeds_by_graph(batch))

    def forward(self, encoder: Callable[[Batch], Tensor], batch: Batch) -> Rows:
        rows = self.head(lambda view: self.embeddings(encoder(view), view), batch)
        del rows["ptr"]
        return rows

    def metrics(self, rows: Rows) -> dict[str, float]:
        return self.head.metrics(rows)

    def outcomes(self, rows: Rows) -> Rows:
        return self.head.outcomes(rows)

    def predictions(self, rows: Rows) -> dict[str, Any]:
        return self.head.predictions(rows)

    def calibrate(self, rows: Rows) -> None:
        self.head.calibrate(rows)

    def protocol(self) -> dict[str, Any]:
        return self.head.protocol()


def _without(y: Tensor, absent: Tensor) -> Tensor:
    y = y.clone() if y.dtype.is_signed else y.long()
    y[absent] = torch.nan if y.is_floating_point() else -1
    return y


def _shared_by_nodes(graph: Graph, name: str) -> Tensor:
    ptr, index, values = graph.graph_ptr, graph.graph_index, graph.node_attrs[name]
    assert ptr is not None and index is not None
    own, empty = values[ptr[:-1].clamp(max=graph.num_nodes - 1)], ptr.diff() == 0
    same = (own[index] == values) | (own[index].isnan() & values.isnan())
    if len(odd := (~same).reshape(len(values), -1).any(1).nonzero()):
        which = items.identify(graph, index[odd[0]])["id"].tolist()[0]
        raise InputError(
            f"The nodes of the graph {which!r} differ in {name}, so it is no {name} of the graph. "
            "Give each graph one, or use the task node."
        )
    return (
        _without(own, empty)
        if name == "y"
        else own.bool() & ~empty.view(-1, *[1] * (own.dim() - 1))
    )
