"""Checks for temporal leakage: nothing from after an item's cut-off time may reach it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn.checks.compare import relative_error
from lightning_gnn.checks.edges import degree_feature
from lightning_gnn.checks.findings import Finding, NotApplicable
from lightning_gnn.checks.trial import Trial, spread
from lightning_gnn.graph import Batch, Graph, features, timeline
from lightning_gnn.graph.timescale import follow_time

# The items of a held-out stage that are sampled.
ITEMS = 64
_USE_TEMPORAL = "Use the sampler temporal, or derive yours from TemporalSampler."


def future_edges(trial: Trial) -> Finding:
    """Compares the time of each sampled edge with the cut-offs of the seeds that it reaches."""
    if not timeline.has_times(trial.data.graph):
        raise NotApplicable("The graph has no times.")
    if not trial.timed:
        split = trial.split.protocol.get("split")
        evidence = (
            f"The graph has times, but the split ({split}) is static, so items see later edges."
        )
        if split in ("random", "stratified", "per_class") and trial.train.kind != "graph":
            return Finding("warn", evidence, "If the model is to predict ahead, set split='time'.")
        if split == "given" and _given_split_follows_time(trial):
            evidence = "The given split follows time, but its items see later edges."
            return Finding("warn", evidence, "If the model is to predict ahead, use cut-off times.")
        raise NotApplicable(evidence)
    inclusive = getattr(trial.sampler, "inclusive", False)
    count = 0
    for batch in _batches_of_all_stages(trial):
        if _seed_cutoffs(batch) is None:
            evidence = "The task declares cut-offs, but its seeds have none."
            return Finding("fail", evidence, "Give Seeds the time of each item.")
        cutoffs, reaches_seed = _node_cutoffs(batch)
        dst = batch.block.csr.row.numpy()
        times = timeline.arrivals(batch.graph)
        if batch.graph_slots is not None:
            times = times[batch.graph_slots.numpy()]
        late = reaches_seed[dst] & (times > cutoffs[dst] if inclusive else times >= cutoffs[dst])
        if late.any():
            edge = late.argmax()
            return Finding(
                "fail",
                f"{late.sum():,} of a batch's {len(late):,} edges are not before the cut-off of a "
                f"seed that they reach, such as one at {times[edge]} for {cutoffs[dst[edge]]}.",
                _USE_TEMPORAL,
            )
        count += len(late)
    before = "at or before" if inclusive else "before"
    return Finding("pass", f"All {count:,} sampled edges are {before} their seeds' cut-offs.")


def _given_split_follows_time(trial: Trial) -> bool:
    graph, stages = trial.data.graph, (trial.raw.labelled or trial.raw).stages.values()
    if trial.train.kind == "node" and "node_time" in graph.node_attrs:
        times = [stage.graph.node_attrs["node_time"][stage.items] for stage in stages]
    elif trial.train.kind == "link" and graph.edge_attrs.keys() >= {"edge_time", "edge_split"}:
        of_edge = graph.edge_attrs["edge_split"]
        times = [graph.edge_attrs["edge_time"][of_edge == stage] for stage in range(3)]
    else:
        return False
    return follow_time([part.flatten().numpy() for part in times], "", announce=False)


def future_nodes(trial: Trial) -> Finding:
    """Checks the nodes and degrees of mini-batches, and then removes the future from the graph."""
    if not trial.timed:
        raise NotApplicable("The items have no cut-offs.")
    for batch in _batches_of_all_stages(trial):
        if _seed_cutoffs(batch) is None:
            raise NotApplicable("The seeds have no cut-offs; see future_edges.")
        cutoffs, reaches_seed = _node_cutoffs(batch)
        nodes = batch.graph_nodes.numpy()
        node_times = timeline.node_times(batch.graph)
        if node_times is not None and (late := reaches_seed & (node_times[nodes] > cutoffs)).any():
            evidence = f"{late.sum():,} nodes of a batch do not exist yet at their seed's cut-off."
            return Finding("fail", evidence, _USE_TEMPORAL)
        degrees = _degrees_until(batch.graph, nodes, cutoffs)
        count = (reaches_seed & (batch.block.degree().numpy() > degrees + 0.5)).sum()
        if count:
            evidence = f"The degrees of {count:,} nodes of a batch count edges after the cut-off."
            return Finding("fail", evidence, "Give Batch.sampled totals as of the cut-offs.")
    leak = degree_feature(trial.data.graph, trial.raw.stages["train"].graph, "later")
    return leak or _remove_the_future(trial)


def _remove_the_future(trial: Trial) -> Finding:
    """Scores some items with and without all that comes after them."""
    _ = trial.steps  # Train first: weights that start at zero would hide the leak.
    count = 0
    for name, items in _items_by_cutoff(trial):
        stage = trial.raw.stages[name]
        batch = trial.evaluation_batch(trial.split.stages[name], items)
        cutoffs = _seed_cutoffs(batch)
        is_strict = not np.ptp(cutoffs) and not getattr(trial.sampler, "inclusive", False)
        past = replace(stage, graph=_graph_until(stage.graph, cutoffs.max(), is_strict))
        with_future = trial.rows(batch)
        without_future = trial.rows(trial.evaluation_batch(trial.transformed(past), items))
        key = "output" if "output" in without_future else "loss"
        change = relative_error(without_future[key], with_future[key])
        if change > 1e-4:
            return Finding(
                "fail",
                f"Removing the edges after the time {cutoffs.max()}, and changing the features of "
                f"later nodes, changes the outputs for earlier items by {change:.1e}.",
                "Read the batch, not batch.graph. A transform that reads edges declares "
                "reads_edges.",
            )
        count += len(batch.asked.items)  # type: ignore[union-attr, arg-type]
    return Finding(
        "pass",
        "Nodes and degrees are as of the cut-offs, and deleting the future changes no output of "
        f"{count:,} items.",
    )


def _items_by_cutoff(trial: Trial) -> Iterator[tuple[str, Tensor]]:
    """The earliest items of validation; or label rows of one time each, from every stage."""
    if not trial.data.graph.label_rows:
        times = trial.raw.stages["val"].targets.get("time")
        yield "val", torch.arange(1) if times is None else times.argsort()[: ITEMS // 4]
        return
    for name, stage in trial.raw.stages.items():
        times = stage.targets["time"]
        for time in torch.stack([times.min(), times.median()]).unique():
            yield name, (times == time).nonzero()[:ITEMS, 0]


def _batches_of_all_stages(trial: Trial) -> list[Batch]:
    held_out = (trial.split.stages[name] for name in ("val", "test"))
    return trial.batches + [trial.evaluation_batch(s, spread(len(s), ITEMS)) for s in held_out]


def _seed_cutoffs(batch: Batch) -> Any:
    """``[seeds]`` in the units of the graph's times, or None if the seeds have no cut-offs."""
    if batch.asked is None or batch.asked.time is None:
        return None
    return timeline.cutoffs(batch.graph, batch.asked.time)


def _node_cutoffs(batch: Batch) -> tuple[Array, Array]:
    """For each node, the earliest cut-off of a seed that it reaches, and whether it reaches any.

    This follows the edges, and so does not depend on what the sampler says of its mini-batch.
    """
    times, seed_ranks = np.unique(_seed_cutoffs(batch), return_inverse=True)
    ranks = np.full(batch.num_nodes, len(times))
    np.minimum.at(ranks, batch.seed_index.numpy(), seed_ranks)
    src, dst = batch.block.csr.col.numpy(), batch.block.csr.row.numpy()
    while (ranks[dst] < ranks[src]).any():
        np.minimum.at(ranks, src, ranks[dst])
    return times[ranks.clip(max=len(times) - 1)], ranks < len(times)


def _degrees_until(graph: Graph, nodes: Array, cutoffs: Array) -> Array:
    """The number of each node's incoming edges at or before its cut-off."""
    line = graph.cached(
        "checked_timeline",
        lambda: timeline.Timeline.of(
            graph.csr.row.numpy(), timeline.arrivals(graph), graph.num_nodes
        ),
    )
    ends = line.ends(nodes, timeline.span(line.times, cutoffs, True, None)[1])  # type: ignore[arg-type]
    return ends - line.rowptr[nodes]


def _graph_until(graph: Graph, cutoff: float, is_strict: bool = False) -> Graph:
    """The graph without later edges. Later nodes get the features of the earliest node."""
    times = timeline.arrivals(graph)
    past = graph.keep_edges(torch.from_numpy(times < cutoff if is_strict else times <= cutoff))
    node_times = timeline.node_times(graph)
    if node_times is not None and graph.features is not None:
        exists = torch.from_numpy(node_times <= cutoff)
        donors = torch.arange(graph.num_nodes).where(exists, int(node_times.argmin()))
        x = features.take(graph.features, donors)
        past.features = x if isinstance(x, features.SparseRows) else features.dense(x)
    return past
