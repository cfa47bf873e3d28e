"""Transforms that choose nodes run before the split, and the others on each stage's graph."""

from dataclasses import replace
from typing import Any

from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import Graph, Stage
from lightning_gnn.tasks import Split
from lightning_gnn.transforms import PyGTransform, Transform


class Transforms:
    """The user's list of transforms, divided by when they run."""

    def __init__(self, transforms: Any) -> None:
        if not isinstance(transforms, list | tuple | None):
            raise InputError(f"transforms={transforms!r} cannot work. Give a list.")
        self.all = [_as_transform(transform) for transform in transforms or ()]
        count = sum(transform.drops_nodes for transform in self.all)
        self.before_split = self.all[:count]
        self.after_split = self.all[count:]
        for transform in self.after_split:
            if transform.drops_nodes:
                raise InputError(
                    f"The transform {transform.plugin_name()} chooses nodes before the split. "
                    "List it first."
                )

    def config(self) -> list[dict[str, Any]] | None:
        return [transform.config() for transform in self.all] or None

    def choose_nodes(self, graph: Graph) -> Graph:
        for transform in self.before_split:
            graph = transform(graph)
        return graph

    def apply_to_graph(self, graph: Graph) -> Graph:
        for transform in self.after_split:
            graph = transform(graph)
        return graph

    def apply_to_stage(self, stage: Stage) -> Stage:
        return replace(stage, graph=self.apply_to_graph(stage.graph)) if self.after_split else stage

    def apply_to_split(self, split: Split) -> Split:
        if self.before_split and split.stages["test"].kind == "link":
            warn(
                f"The transform {self.before_split[0].plugin_name()} chose the nodes by all edges, "
                "held-out ones included, so a node without a training edge has a held-out one."
            )
        stages = {name: self.apply_to_stage(stage) for name, stage in split.stages.items()}
        return replace(split, stages=stages)

    def check_none_reads_edges(self) -> None:
        """Under cut-off times, refuse a transform that would show the future."""
        for transform in self.all:
            if transform.reads_edges:
                raise InputError(
                    f"The transform {transform.plugin_name()} reads all edges, and so would show "
                    "each item what came after its time. Leave it out; featureless='degree' gives "
                    "degrees as of that time.",
                    check="future_nodes",
                )


def _as_transform(transform: Any) -> Transform:
    if callable(transform) and not isinstance(transform, Transform):
        return PyGTransform(transform)
    return Transform.create(transform)
