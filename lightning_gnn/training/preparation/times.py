"""Make sure that the times which a run compares can be compared."""

import json
from typing import Any

import torch

from lightning_gnn.errors import InputError
from lightning_gnn.graph import Graph, GraphSpec, timeline, timescale
from lightning_gnn.tasks import Split


def scale_text(graph: Graph) -> str:
    """``GraphSpec.time_scale``: that of the edges' times, or else of the nodes'."""
    scales = map(timescale.scale_of, timeline.named_times(graph).values())
    return next((scale.text for scale in scales if scale), "")


def check_like_training(graph: Graph, trained_spec: GraphSpec) -> None:
    """Refuse data without the times that a model was trained with, or in another unit."""
    if not trained_spec.cutoffs:
        return
    lacks_edge_times = (
        '"edge_time"' in trained_spec.attributes and "edge_time" not in graph.edge_attrs
    )
    if lacks_edge_times or not timeline.has_times(graph):
        raise InputError(
            "The model was trained on the edges before each item's time, and this data has no "
            "times for them. Give it edge_time; for tables, set --data.dataset.time."
        )
    if trained_spec.time_scale and (current := scale_text(graph)):
        scales: dict[str, Any] = {"the times of training": trained_spec.time_scale}
        scales["those of this data"] = current
        scales = {name: timescale.Scale(**json.loads(text)) for name, text in scales.items()}
        timescale.report(timescale.unit_conflict(scales))


def check_cutoffs(graph: Graph, split: Split | None) -> None:
    """Under cut-off times, name what would let the future pass for the past."""
    conflict = timeline.unit_conflict(graph)
    has_been_named = any(d.topic == "time" and d.remedy for d in graph.decisions)
    if conflict and (conflict.certain or not has_been_named):
        timescale.report(conflict)
    stages = split.stages.values() if split else ()
    cutoffs = [stage.targets["time"] for stage in stages if "time" in stage.targets]
    if cutoffs and not conflict:
        timescale.report(timeline.rounding_conflict(graph, torch.cat(cutoffs).numpy()))
