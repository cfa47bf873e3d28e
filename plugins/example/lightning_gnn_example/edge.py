"""A task plugin: edge classification and regression."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn import functional

from lightning_gnn import Batch, Graph, GraphSpec, InputError, Seeds
from lightning_gnn.graph import Proposal, Stage
from lightning_gnn.tasks import Objective, Split, Task

Rows = dict[str, Tensor]
"""Named tensors with one row for each item, which here is an edge."""


class EdgeTask(Task):
    """Predicts each edge's ``edge_label``, under a random 80/10/10 split.

    All edges pass messages in every stage, but no stage's graph holds a label.

    Args:
        kind: ``regression`` predicts the label as a number. ``classification`` takes integers from
            0 as classes. ``sign`` tells labels above 0 from the others. NaN is a missing label.
        split_seed: Seeds the split, which the global seed does not change.

    Example:
        >>> from lightning_gnn import Graph
        >>> graph = Graph([range(20), range(1, 21)], edge_attrs={"edge_label": [-1, 1] * 10})
        >>> EdgeTask("sign").split(graph).counts
        {'train': 16, 'val': 2, 'test': 2}
    """

    def __init__(
        self,
        kind: Literal["regression", "classification", "sign"] = "regression",
        split_seed: int = 0,
    ) -> None:
        if kind not in ("regression", "classification", "sign"):
            raise InputError(f"kind={kind!r} is not known. Use regression, classification or sign.")
        if split_seed < 0:
            raise InputError(f"split_seed={split_seed} cannot work. Use 0 or more.")
        self.kind = kind
        self.split_seed = split_seed

    def split(self, graph: Graph) -> Split:
        """Divide the labelled edges into three stages, which share one message graph."""
        edges = self.predict_stage(graph)
        y, labelled = self._read_labels(graph, edges.targets["slot"])
        count = len(labelled)
        shuffled = labelled[np.random.default_rng(self.split_seed).permutation(count)]
        parts = shuffled.tensor_split([8 * count // 10, 9 * count // 10])
        stages = {}
        for name, part in zip(("train", "val", "test"), parts, strict=True):
            stage_targets = {"y": y[part], "id": edges.targets["id"][part]}
            stages[name] = Stage(name, edges.graph, edges.items[part], stage_targets, kind="link")

        # The objective is built from this plain data. Statistics come from training labels only.
        if self.kind == "regression":
            train = stages["train"].targets["y"]
            targets = {"width": 1, "mean": float(train.mean()), "scale": float(train.std()) or 1.0}
        else:
            targets = {"width": max(2, int(y[labelled].max()) + 1)}
        protocol = {"split": "random", "split_seed": self.split_seed, "kind": self.kind}
        return Split(stages, targets, protocol, summary=f"{self.kind} of edges")

    def _read_labels(self, graph: Graph, slots: Tensor) -> tuple[Tensor, Tensor]:
        """The targets of some edges, and the positions of those that are not missing."""
        if "edge_label" not in graph.edge_attrs:
            raise InputError("The task edge needs edge_label. Use the dataset ratings, or give it.")
        y = graph.edge_attrs["edge_label"][slots].flatten().float()
        labelled = (~y.isnan()).nonzero()[:, 0]
        if len(labelled) < 10:
            raise InputError(
                f"{len(labelled)} labelled edges are too few to split. Give at least 10."
            )
        if self.kind == "regression":
            return y, labelled
        if self.kind == "sign":
            y = y > 0
        elif ((y < 0) | (y % 1 > 0)).any():
            raise InputError("Classes are integers from 0. Number them so, or set another kind.")
        return y.long(), labelled

    def predict_stage(self, graph: Graph) -> Stage:
        """List all edges in the user's order, without the reverse edges that were added."""
        # A graph sorts its edges by destination. e_id has the user's index for each such slot.
        slots = graph.e_id.argsort(stable=True)
        if "edge_reversed" in graph.edge_attrs:
            slots = slots[~graph.edge_attrs["edge_reversed"][slots]]
        ends = graph.as_batch().edge_index[:, slots].t().contiguous()
        targets = {"slot": slots, "id": graph.e_id[slots], "ends": ends}
        message_graph = graph.replace(edge_attrs={"edge_label": None})
        return Stage("predict", message_graph, ends, targets, kind="link")

    def seeds(self, stage: Stage, proposal: Proposal, seed: int) -> Seeds:
        """Ask for the embeddings of both ends of each proposed edge: source, target, source, ..."""
        targets = {name: values[proposal.items] for name, values in stage.targets.items()}
        return Seeds(stage.items[proposal.items].flatten(), targets=targets)

    def identify(self, graph: Graph, rows: Rows) -> dict[str, Any]:
        """Start each row of the prediction file with the user's ids of the edge's ends."""
        source, target = rows["ends"].t()
        return {"source": graph.identify(source)["id"], "target": graph.identify(target)["id"]}

    def objective(self, spec: GraphSpec, width: int) -> Objective:
        """Make the head. ``spec.targets`` is what ``split`` gave."""
        return EdgeObjective(width, spec.targets)


class EdgeObjective(Objective):
    """An MLP on the concatenated embeddings of an edge's two ends."""

    monitors = ("rmse", "auroc", "accuracy")  # the first that is defined selects the best epoch

    def __init__(self, width: int, targets: dict[str, Any]) -> None:
        super().__init__()
        self.head = nn.Sequential(
            nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, targets["width"])
        )
        self.is_regression = "scale" in targets
        if self.is_regression:
            self.mean, self.scale = targets["mean"], targets["scale"]

    def forward(self, encoder: Callable[[Batch], Tensor], batch: Batch) -> Rows:
        """Return each edge's output and, unless this is inference, its unreduced loss."""
        pairs = encoder(batch).unflatten(0, (-1, 2)).flatten(1)  # [edges, 2 * width]
        output = self.head(pairs).float()
        if self.is_regression:
            output = output[:, 0] * self.scale + self.mean
        rows = {"output": output, **batch.targets}
        if "y" in rows:
            rows["loss"] = self._loss(output, rows["y"])
        return rows

    def _loss(self, output: Tensor, y: Tensor) -> Tensor:
        if self.is_regression:
            return ((output - y) / self.scale).square()
        return functional.cross_entropy(output, y, reduction="none")

    def metrics(self, rows: Rows) -> dict[str, float]:
        """Score a whole stage. The baseline predicts the mean of the training labels."""
        output, y = rows["output"], rows["y"]
        if self.is_regression:
            return {"rmse": _rmse(output - y), "baseline/rmse": _rmse(self.mean - y)}
        metrics = {"accuracy": float((output.argmax(1) == y).double().mean())}
        if output.shape[1] == 2 and len(y.unique()) == 2:
            metrics["auroc"] = float(roc_auc_score(y, output.diff()[:, 0]))
        return metrics

    def predictions(self, rows: Rows) -> dict[str, Any]:
        """Give the predicted number or class."""
        return {"prediction": rows["output"] if self.is_regression else rows["output"].argmax(1)}


def _rmse(errors: Tensor) -> float:
    return float(errors.square().mean().sqrt())
