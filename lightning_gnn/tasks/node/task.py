"""The node task."""

from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from lightning_gnn.errors import InputError, check_count
from lightning_gnn.graph import Graph, GraphSpec, Proposal, Seeds, Stage, timeline
from lightning_gnn.graph.rows import gathered
from lightning_gnn.tasks import splits
from lightning_gnn.tasks.base import Objective, Rows, Split
from lightning_gnn.tasks.labelled import LabelledTask, Parts
from lightning_gnn.tasks.labels import Labels
from lightning_gnn.tasks.splits import STAGES


class NodeTask(LabelledTask):
    """Predict each node's label ``y``. Nodes without one (-1 or NaN) only pass messages.

    Args:
        kind: By default integers are classes, columns of 0 and 1 are labels, and other numbers
            are regression targets, for which only NaN is missing.
        split: ``given`` uses the data's masks. ``auto`` does if there are any; otherwise it is
            ``stratified``, or ``random`` where nodes do not have one class each. ``time``
            goes by ``node_time``, and predicts each node from the edges before it. ``test``
            scores a trained model on all nodes.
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

    unit, default_fractions = "node", (0.6, 0.2, 0.2)
    ways: ClassVar = LabelledTask.ways | {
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
    ) -> None:
        self._take(kind, split, split_index, fractions, split_seed, class_weights)
        self.train_per_class, self.val_per_class = train_per_class, val_per_class
        self.inductive = inductive
        for name in self.ways["per_class"]:
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))

    def attributes(self, graph: Graph) -> dict[str, Tensor]:
        return graph.node_attrs

    def split(self, graph: Graph) -> Split:
        if "y" not in graph.node_attrs:
            found = "one label for each graph" if "y" in graph.graph_attrs else "no labels"
            raise InputError(
                f"The task node needs a label y for each node, but the data has {found}. "
                "Give it node labels, with -1 or NaN where they are not known; for tables, set "
                "--data.dataset.label. Or choose another task."
            )
        labels, parts, protocol, targets = self._divided(graph)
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
        protocol["inductive"] = self.inductive
        return Split(stages, targets, protocol, self._summary(labels))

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
        return self._head(spec, width)

    def _in_order(self, graph: Graph, items: Tensor) -> Tensor:
        return graph.in_order_of_ids(items)

    def _own_parts(self, method: str, graph: Graph, items: Tensor, labels: Labels) -> Parts:
        if method == "time":
            return self._by_time(graph, items.sort().values)
        sizes, seed = (self.train_per_class or 20, self.val_per_class or 30), self.split_seed
        protocol = {"split": method, "split_seed": seed, "per_class": list(sizes)}
        return splits.per_class(items, labels.values[items], *sizes, seed), protocol

    def _by_time(self, graph: Graph, nodes: Tensor) -> Parts:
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

    def _held_out(
        self, graph: Graph, parts: list[Tensor], protocol: dict[str, Any]
    ) -> list[Tensor]:
        """The validation and the test nodes, with those in a mask that have no label."""
        masks = self._masks(graph) if protocol["split"] == "given" else {}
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
