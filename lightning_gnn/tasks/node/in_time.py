"""Nodes that are predicted as of a time: label rows, and the history that the test may see."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import Graph, Names, Stage, timeline, timescale
from lightning_gnn.graph.label_rows import entities
from lightning_gnn.tasks import splits
from lightning_gnn.tasks.splits import STAGES
from lightning_gnn.tasks.supervised import ItemSplit

HISTORIES = {
    "rolling": "rolling: each row sees all that came before its own time",
    "frozen": "frozen: test rows see only what came before the first of them",
}


def as_nodes(graph: Graph, attributes: dict[str, Tensor], classes: tuple[str, ...]) -> Graph:
    """Items of any kind as the nodes of a graph without edges, which a task knows how to split."""
    count = len(attributes["y"])
    items = Graph([], num_nodes=count, node_attrs=attributes, names=Names(classes=classes))
    items.decisions, items._conventions = graph.decisions, graph._conventions
    return items


def labelled_nodes(graph: Graph) -> Tensor:
    """``[rows]`` the node of each label row, which must exist at the row's time."""
    wanted, times = graph.label_rows["node"], graph.label_rows["time"]
    ids, order = graph.n_id.sort()
    nodes = order[torch.searchsorted(ids, wanted).clamp(max=len(ids) - 1)]
    if not graph.n_id[nodes].equal(wanted):
        raise InputError(
            "Some label rows name nodes that this subgraph lacks. Use the whole graph."
        )
    born = timeline.node_times(graph)
    if born is not None and (too_early := born[nodes.numpy()] > times.numpy()).any():
        row, unit = int(too_early.argmax()), timeline.unit(graph)
        name = graph.identify(nodes[row : row + 1])["id"].tolist()[0]
        raise InputError(
            f"{too_early.sum():,} label row(s) are earlier than their node, such as {name!r} at "
            f"{timescale.shown(times[row].item(), unit)}, which exists from "
            f"{timescale.shown(born[nodes[row]], unit)}. Remove them, or correct the times."
        )
    return nodes


def check_order(times: list[Tensor], unit: str) -> None:
    """Warn if the stages' cut-offs do not follow each other."""
    for early, late in ((0, 1), (1, 2)):
        end, start = times[early].max().item(), times[late].min().item()
        if end > start:
            warn(
                f"The given split does not follow time: a stage has a label at "
                f"{timescale.shown(end, unit)}, and the next one at "
                f"{timescale.shown(start, unit)}. Scores may be too high. Leave the split out."
            )
            return


def frozen(stage: Stage) -> Stage:
    """The stage with the graph as it was at its first cut-off, as of which it is predicted."""
    graph, times = stage.graph, stage.targets["time"]
    start = times.min()
    cutoffs = start.expand(len(times)).clone()
    born = timeline.node_times(graph)
    if born is not None and (is_new := torch.from_numpy(born)[stage.items] > start).any():
        # A node that does not exist yet keeps its own features, but sees nothing else that is new.
        cutoffs = times.where(is_new, cutoffs)
        graph = graph.keep_edges(torch.from_numpy(timeline.arrivals(graph) < start.item()))
    return replace(stage, graph=graph, targets=stage.targets | {"time": cutoffs})


def entities_at(graph: Graph, time: Any) -> Stage:
    """The stage of the entities that exist at a time, or just after the graph's last."""
    nodes = entities(graph)
    assert nodes is not None
    unit = timeline.unit(graph)
    cutoff = timeline.after_all(graph) if time is None else timescale.moment("time", time, unit)
    if (born := timeline.node_times(graph)) is not None:
        nodes = nodes[torch.from_numpy(born[nodes.numpy()] <= cutoff)]
    if not len(nodes):
        raise InputError(f"No entity exists at {timescale.shown(cutoff, unit)}. Ask later.")
    times = torch.from_numpy(np.full(len(nodes), cutoff))
    return Stage("predict", graph, nodes, {"node": nodes, "time": times, "as_of": times})


def split_by_time(graph: Graph, nodes: Tensor, fractions: Sequence[float]) -> ItemSplit:
    """Cut the nodes at two times."""
    times = node_times(graph)[nodes].numpy()
    stage_of = splits.time_cuts(times, fractions).searchsorted(times) if len(nodes) else times
    parts = [nodes[stage_of == index] for index in range(len(STAGES))]
    protocol = {"split": "time", "fractions": list(fractions)}
    return ItemSplit(parts, protocol | time_protocol(graph, parts))


def time_protocol(graph: Graph, parts: list[Tensor]) -> dict[str, Any]:
    """What ``result.json`` says of a split in time."""
    times = {name: node_times(graph)[nodes] for name, nodes in zip(STAGES, parts, strict=True)}
    return {
        "time_ranges": {k: [t.min().item(), t.max().item()] for k, t in times.items() if len(t)},
        "messages": "the edges before each node's time",
        "nodes": "exist, with their features, from their node_time on",
    }


def node_times(graph: Graph) -> Tensor:
    """``[nodes]``, which the graph must have."""
    times = timeline.node_times(graph)
    if times is None:
        dated = (
            column.name
            for column in graph.schema.columns
            if column.kind == "date" or re.search("time|date|year", column.name.casefold())
        )
        name = next(dated, "COLUMN")
        raise InputError(
            "split='time' needs a time for each node. Give the graph node_time, or choose "
            f'another split. For tables, name the column of the node table: time="{name}" '
            f"(--data.dataset.time {name})."
        )
    return torch.from_numpy(times)


def divided(graph: Graph, nodes: Tensor, fractions: Sequence[float]) -> list[Tensor]:
    """The earlier and the later nodes; or no parts if all have one time, which stages may share."""
    if not len(nodes):
        return []
    times = node_times(graph)[nodes].numpy()
    is_early = torch.from_numpy(times <= splits.time_cuts(times, fractions)[0])
    return [] if is_early.all() else [nodes[is_early], nodes[~is_early]]
