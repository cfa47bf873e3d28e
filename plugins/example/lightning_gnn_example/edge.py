"""A task: a label for each edge."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn import functional

from lightning_gnn import Batch, Graph, GraphSpec, InputError, Seeds
from lightning_gnn.graph import Proposal, Stage
from lightning_gnn.tasks import Objective, Split, Task

Rows = dict[str, Tensor]


class EdgeTask(Task):
    """Predict each edge's ``edge_label``, split 80/10/10. All edges pass messages; no label does.

    Args:
        kind: ``classification`` takes integers from 0 as classes; ``sign`` tells labels above 0
            from the others; ``regression`` predicts the number. NaN is a missing label.
        split_seed: Fixes the split.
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
        self.kind, self.split_seed = kind, split_seed

    def split(self, graph: Graph) -> Split:
        if "edge_label" not in graph.edge_attrs:
            raise InputError("The task edge needs edge_label. Use the dataset ratings, or give it.")
        every = self.predict_stage(graph)
        y = graph.edge_attrs["edge_label"][every.targets["slot"]].flatten().float()
        if len(known := (~y.isnan()).nonzero()[:, 0]) < 10:
            raise InputError(f"{len(known)} labelled edges are too few to split. Give at least 10.")
        if self.kind == "classification" and ((y[known] < 0) | (y[known] % 1 > 0)).any():
            raise InputError("Classes are integers from 0. Number them so, or set another kind.")
        y = {"regression": y, "classification": y.long(), "sign": (y > 0).long()}[self.kind]
        known = known[np.random.default_rng(self.split_seed).permutation(len(known))]
        parts = known.tensor_split([8 * len(known) // 10, 9 * len(known) // 10])
        stages = {
            name: Stage(
                name, every.graph, every.items[own], {"y": y[own], "id": every.targets["id"][own]}
            )
            for name, own in zip(("train", "val", "test"), parts, strict=True)
        }
        train = y[parts[0]]  # nothing is taken from the other labels but the number of classes
        if self.kind == "regression":
            targets = {"width": 1, "mean": float(train.mean()), "scale": float(train.std()) or 1.0}
        else:
            targets = {"width": max(2, int(y[known].max()) + 1)}
        protocol = {"split": "random", "split_seed": self.split_seed, "kind": self.kind}
        return Split(stages, targets, protocol, f"{self.kind} of edges")

    def predict_stage(self, graph: Graph) -> Stage:
        """Each edge in the user's order, without the reverses that were added."""
        slots = graph.e_id.argsort(stable=True)
        if "edge_reversed" in graph.edge_attrs:
            slots = slots[~graph.edge_attrs["edge_reversed"][slots]]
        unlabelled = graph.keep_edges(torch.ones(graph.num_edges, dtype=torch.bool))  # a copy
        unlabelled.edge_attrs.pop("edge_label", None)
        ends = graph.as_batch().edge_index[:, slots].t().contiguous()
        return Stage(
            "predict", unlabelled, ends, {"slot": slots, "id": graph.e_id[slots], "ends": ends}
        )

    def seeds(self, stage: Stage, proposal: Proposal, seed: int) -> Seeds:
        targets = {name: values[proposal.items] for name, values in stage.targets.items()}
        return Seeds(stage.items[proposal.items].flatten(), targets=targets)

    def identify(self, graph: Graph, rows: Rows) -> dict[str, Any]:
        source, target = (graph.identify(end)["id"] for end in rows["ends"].t())
        return {"source": source, "target": target}

    def objective(self, spec: GraphSpec, width: int) -> Objective:
        return EdgeObjective(width, spec.targets)


class EdgeObjective(Objective):
    """An MLP on the vectors of an edge's two ends."""

    monitors = ("rmse", "auroc", "accuracy")

    def __init__(self, width: int, targets: dict[str, Any]) -> None:
        super().__init__()
        self.head = nn.Sequential(
            nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, targets["width"])
        )
        self.mean, self.scale = targets.get("mean", 0.0), targets.get("scale")

    def forward(self, encoder: Callable[[Batch], Tensor], batch: Batch) -> Rows:
        output = self.head(encoder(batch).unflatten(0, (-1, 2)).flatten(1)).float()
        output = output if self.scale is None else output[:, 0] * self.scale + self.mean
        rows = {"output": output, **batch.targets}
        if "y" in rows and self.scale is None:
            rows["loss"] = functional.cross_entropy(output, rows["y"], reduction="none")
        elif "y" in rows:
            rows["loss"] = ((output - rows["y"]) / self.scale).square()
        return rows

    def metrics(self, rows: Rows) -> dict[str, float]:
        output, y = rows["output"], rows["y"]
        if self.scale is not None:
            return {
                "rmse": float((output - y).square().mean().sqrt()),
                "baseline/rmse": float((self.mean - y).square().mean().sqrt()),
            }
        found = {"accuracy": float((output.argmax(1) == y).double().mean())}
        if output.shape[1] == 2 and len(y.unique()) == 2:
            found["auroc"] = float(roc_auc_score(y, output.diff()[:, 0]))
        return found

    def predictions(self, rows: Rows) -> dict[str, Any]:
        return {"prediction": rows["output"].argmax(1) if self.scale is None else rows["output"]}
