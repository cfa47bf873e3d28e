"""Transforms that choose nodes run before the split, and the others on each stage's graph."""

import copy
import json
import warnings
from dataclasses import replace
from typing import Any

from lightning_gnn.errors import GraphWarning, InputError, warn
from lightning_gnn.graph import Graph, GraphSpec, Stage
from lightning_gnn.tasks import Split, Task
from lightning_gnn.transforms import PyGTransform, Transform


class Transforms:
    """The user's list of transforms, divided by when they run."""

    def __init__(self, transforms: Any) -> None:
        if not isinstance(transforms, list | tuple | None):
            raise InputError(f"transforms={transforms!r} cannot work. Give a list.")
        self.all = [_as_transform(transform) for transform in transforms or ()]
        self.added = ""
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

    def with_added(self, names: list[str]) -> "Transforms":
        """The list with a model's own transforms at its end, unless they are there already."""
        if not names:
            return self
        is_there = [transform.plugin_name() for transform in self.all[-len(names) :]] == names
        extended = Transforms(self.all if is_there else [*self.all, *names])
        extended.added = json.dumps(names)
        return extended

    def choose_nodes(self, graph: Graph) -> Graph:
        for transform in self.before_split:
            graph = transform(graph)
        return graph

    def fitted(self, graph: Graph, task: Task, trained_spec: GraphSpec | None) -> "Transforms":
        """A copy with the statistics of a trained model, or else of the task's training nodes."""
        learners = [t for t in self.after_split if _learns(t)]
        if not learners:
            return self
        if trained_spec is not None:
            stored = json.loads(trained_spec.transform_statistics or "[]")
            if len(stored) != len(learners):
                raise InputError(
                    f"The transform {learners[-1].plugin_name()} learns from the training data, "
                    "and the model was trained without it. Give the transforms of training."
                )
        else:
            # The graph is split again, which gives the same warnings.
            with warnings.catch_warnings(action="ignore", category=GraphWarning):
                stage = task.split(graph).stages["train"]
            graph, nodes = stage.graph, task.training_nodes(stage).flatten()
        transforms = list(self.before_split)
        for transform in self.after_split:
            if transform in learners:
                transform = copy.copy(transform)
                transform.fitted_statistics = (
                    stored.pop(0) if trained_spec else transform.fit_statistics(graph, nodes)
                )
            if trained_spec is None:
                graph = transform(graph)
            transforms.append(transform)
        fitted = Transforms(transforms)
        fitted.added = self.added
        return fitted

    def statistics(self) -> str:
        """What ``fitted`` learned, as ``GraphSpec`` holds it."""
        learned = [t.fitted_statistics for t in self.after_split if _learns(t)]
        return json.dumps(learned) if learned else ""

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


def _learns(transform: Transform) -> bool:
    return type(transform).fit_statistics is not Transform.fit_statistics


def _as_transform(transform: Any) -> Transform:
    if callable(transform) and not isinstance(transform, Transform):
        return PyGTransform(transform)
    return Transform.create(transform)
