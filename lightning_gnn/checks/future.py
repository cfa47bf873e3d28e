"""Whether anything from after an item's cut-off reaches it."""

from dataclasses import replace

import numpy as np
import torch
from numpy import ndarray as Array

from lightning_gnn.checks.edges import degree_feature
from lightning_gnn.checks.findings import Finding, NotApplicable
from lightning_gnn.checks.probes import gap
from lightning_gnn.checks.trial import Trial, spread
from lightning_gnn.graph import Batch, Graph, features, timeline

# The items of a held-out stage that are sampled.
ITEMS = 64
_SAMPLER = "Use the sampler temporal, or derive yours from TemporalSampler."


def _batches(trial: Trial) -> list[Batch]:
    held = (trial.split.stages[name] for name in ("val", "test"))
    return [*trial.batches, *(trial.evaluation_batch(s, spread(len(s), ITEMS)) for s in held)]


def _bounds(batch: Batch) -> tuple[Array, Array]:
    """For each node the earliest cut-off of a seed that it reaches; and which reach any.

    It follows the edges, and so does not depend on what the sampler says of its batch.
    """
    assert batch.asked is not None and batch.asked.time is not None
    times, ranks = np.unique(timeline.cutoffs(batch.graph, batch.asked.time), return_inverse=True)
    csr, bounds = batch.block.csr, np.full(batch.num_nodes, len(times))
    np.minimum.at(bounds, batch.seed_index.numpy(), ranks)
    while (passed := bounds[csr.row] < bounds[csr.col]).any():
        np.minimum.at(bounds, csr.col.numpy()[passed], bounds[csr.row.numpy()[passed]])
    return times[bounds.clip(max=len(times) - 1)], bounds < len(times)


def future_edges(trial: Trial) -> Finding:
    graph, how = trial.data.graph, trial.split.protocol.get("split")
    if not timeline.has_times(graph):
        raise NotApplicable("The graph has no times.")
    if not trial.timed:
        said = f"The graph has times, but the split ({how}) is static, so items see later edges."
        if how in ("random", "stratified", "per_class") and not trial.train.of_graphs:
            return Finding("warn", said, "If the model is to predict ahead, set split='time'.")
        raise NotApplicable(said)
    count, inclusive = 0, getattr(trial.sampler, "inclusive", False)
    for batch in _batches(trial):
        assert batch.asked is not None
        if batch.asked.time is None:
            said = "The task declares cut-offs, but its seeds have none."
            return Finding("fail", said, "Give Seeds the time of each item.")
        (bounds, reached), rows = _bounds(batch), batch.block.csr.row.numpy()
        slots, times = batch.graph_slots, timeline.arrivals(batch.graph)
        times = times if slots is None else times[slots.numpy()]
        late = reached[rows] & (times > bounds[rows] if inclusive else times >= bounds[rows])
        if late.any():
            edge = int(late.argmax())
            return Finding(
                "fail",
                f"{late.sum():,} of a batch's {len(late):,} edges are not before the cut-off of a "
                f"seed that they reach, such as one at {times[edge]} for {bounds[rows[edge]]}.",
                _SAMPLER,
            )
        count += len(late)
    before = "at or before" if inclusive else "before"
    return Finding("pass", f"All {count:,} sampled edges are {before} their seeds' cut-offs.")


def future_nodes(trial: Trial) -> Finding:
    if not trial.timed:
        raise NotApplicable("The items have no cut-offs.")
    for batch in _batches(trial):
        if batch.asked is None or batch.asked.time is None:
            raise NotApplicable("The seeds have no cut-offs; see future_edges.")
        (bounds, reached), nodes = _bounds(batch), batch.graph_nodes.numpy()
        born = timeline.node_times(batch.graph)
        if born is not None and (late := reached & (born[nodes] > bounds)).any():
            said = f"{late.sum():,} nodes of a batch do not exist yet at their seed's cut-off."
            return Finding("fail", said, _SAMPLER)
        line = _line(batch.graph)
        ends = line.ends(nodes, timeline.span(line.times, bounds, True, None)[1])  # type: ignore[arg-type]
        if (
            high := reached & (batch.block.degree().numpy() > ends - line.rowptr[nodes] + 0.5)
        ).any():
            said = f"The degrees of {high.sum():,} nodes of a batch count edges after the cut-off."
            return Finding("fail", said, "Give Batch.sampled totals as of the cut-offs.")
    if leak := degree_feature(trial, "later"):
        return leak

    _, stage = trial.steps, trial.raw.stages["val"]
    items = (
        stage.targets["time"].argsort()[: ITEMS // 4]
        if "time" in stage.targets
        else torch.arange(1)
    )
    first = trial.evaluation_batch(trial.split.stages["val"], items)
    assert first.asked is not None and first.asked.time is not None
    now = timeline.cutoffs(stage.graph, first.asked.time).max()
    past = trial.transformed(replace(stage, graph=_until(stage.graph, now)))
    expected, found = trial.rows(first), trial.rows(trial.evaluation_batch(past, items))
    key = "output" if "output" in found else "loss"
    if (change := gap(found[key], expected[key])) > 1e-4:
        return Finding(
            "fail",
            f"Removing the edges after the time {now}, and changing the features of later nodes, "
            f"changes the outputs for earlier items by {change:.1e}.",
            "Read the batch, not batch.graph. A transform that reads edges declares reads_edges.",
        )
    return Finding(
        "pass",
        "Nodes and degrees are as of the cut-offs, and changing the future changes no output.",
    )


def _line(graph: Graph) -> timeline.Timeline:
    def make() -> timeline.Timeline:
        return timeline.Timeline.of(
            graph.csr.row.numpy(), timeline.arrivals(graph), graph.num_nodes
        )

    return graph.cached("checked_timeline", make)


def _until(graph: Graph, now: float) -> Graph:
    past = graph.keep_edges(torch.from_numpy(timeline.arrivals(graph) <= now))
    born, nodes = timeline.node_times(graph), torch.arange(graph.num_nodes)
    if born is not None and graph.features is not None:
        rows = features.take(
            graph.features, nodes.where(torch.from_numpy(born <= now), int(born.argmin()))
        )
        past.features = rows if isinstance(rows, features.SparseRows) else features.dense(rows)
    return past
