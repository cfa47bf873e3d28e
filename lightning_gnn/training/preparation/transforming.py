"""Transforms that choose nodes run before the split, and the others on each stage."""

from dataclasses import replace
from typing import Any

from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import Graph, Stage
from lightning_gnn.tasks import Split
from lightning_gnn.transforms import PyGTransform, Transform


class Transforms:
    """The user's list."""

    def __init__(self, given: Any) -> None:
        if not isinstance(given, list | tuple | None):
            raise InputError(f"transforms={given!r} cannot work. Give a list.")
        self.all = [
            PyGTransform(each)
            if callable(each) and not isinstance(each, Transform)
            else Transform.create(each)
            for each in given or ()
        ]
        count = sum(each.drops_nodes for each in self.all)
        self.first, self.later = self.all[:count], self.all[count:]
        if late := [each.plugin_name() for each in self.later if each.drops_nodes]:
            raise InputError(
                f"The transform {late[0]} chooses nodes before the split. List it first."
            )

    def config(self) -> list[dict[str, Any]] | None:
        return [each.config() for each in self.all] or None

    def before_split(self, graph: Graph) -> Graph:
        for each in self.first:
            graph = each(graph)
        return graph

    def graph(self, graph: Graph) -> Graph:
        for each in self.later:
            graph = each(graph)
        return graph

    def stage(self, stage: Stage) -> Stage:
        return replace(stage, graph=self.graph(stage.graph)) if self.later else stage

    def split(self, split: Split) -> Split:
        if self.first and split.stages["test"].items.dim() > 1:
            warn(
                f"The transform {self.first[0].plugin_name()} chose the nodes by all edges, "
                "held-out ones included, so a node without a training edge has a held-out one."
            )
        return replace(split, stages={name: self.stage(own) for name, own in split.stages.items()})

    def check_times(self, timed: bool) -> None:
        if timed and (names := [each.plugin_name() for each in self.all if each.reads_edges]):
            raise InputError(
                f"The transform {names[0]} reads all edges, and so would show each item what came "
                "after its time. Leave it out; featureless='degree' gives degrees as of that time.",
                check="future_nodes",
            )
