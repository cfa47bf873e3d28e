"""Suit a sampler to an encoder and a task, and say what will not work well."""

from typing import Any

from lightning_gnn.encoders import Encoder
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import Graph, Stage
from lightning_gnn.samplers import (
    ClusterSampler,
    FullSampler,
    GraphsSampler,
    NeighborSampler,
    Sampler,
    TemporalSampler,
)
from lightning_gnn.tasks import Task
from lightning_gnn.training.ranks import Ranks

# Up to these sizes the default is to train on the whole graph.
FULL_BATCH_NODES = 100_000
FULL_BATCH_EDGES = 5_000_000


def default_sampler(graph: Graph, task: Task, bounded: bool) -> Sampler:
    """An unbounded encoder loses most at the rim of a sampled neighbourhood, so it gets parts."""
    if task.has_cutoffs(graph):
        return TemporalSampler()
    if task.of_graphs(graph):
        return GraphsSampler()
    if graph.num_nodes <= FULL_BATCH_NODES and graph.num_edges <= FULL_BATCH_EDGES:
        return FullSampler()
    return NeighborSampler() if bounded else ClusterSampler()


def check_times(sampler: Sampler, timed: bool) -> None:
    """Refuse a sampler that would show the future."""
    if timed and not sampler.respects_time:
        raise InputError(
            f"The split is by time, but the sampler {sampler.plugin_name()} would show each item "
            "the edges that came after it. Use the sampler temporal, or a static split.",
            check="future_edges",
        )


def prepare(
    sampler: Sampler, encoder: Encoder, task: Task, stage: Stage, ranks: Ranks, timed: bool
) -> dict[str, Any]:
    """Warn of a poor pairing, and return what the sampler found out about the graph."""
    name = encoder.plugin_name()
    if stage.of_graphs and sampler.needs_nodes:
        raise InputError(
            f"The task scores whole graphs, which the sampler {sampler.plugin_name()} would cut "
            "apart. Use the sampler graphs."
        )
    exact = sampler.whole_graph or sampler.keeps_graphs or sampler.defines_model
    if not (exact or encoder.corrects_sampling):
        warn(
            f"The encoder {name} ignores sampling weights and whole-graph degrees. If its layers "
            "sum or normalise by degree, sampled training and exact evaluation differ in scale. "
            "gcn, sage and gin correct for this."
        )
    if sampler.defines_model and encoder.couples_graphs:
        warn(
            f"With these options {name} lets the subgraphs of a batch affect each other, so scores "
            "depend slightly on the batch size and the number of devices. Use a fixed-step solver."
        )
    if encoder.transductive and encoder.spec and (rows := stage.graph.embedding_rows) is not None:
        unseen = encoder.spec.featureless_nodes - int((rows >= 0).sum())
        if unseen and not encoder.origin:
            warn(
                f"{unseen:,} nodes without features are not in the training graph, so their "
                "embeddings stay random. Set featureless='degree', or give them features."
            )
    if sampler.whole_graph and ranks.size > 1 and ranks.rank == 0:
        warn(
            f"Each of the {ranks.size} devices computes the whole graph and takes a share of the "
            "training items, so training will not be faster than on one. For speed, choose a "
            "sampler such as neighbor or cluster."
        )
    facts = sampler.prepare(stage.graph, encoder.reads)
    task.check_sampler(sampler.plan(stage, 0)[0])
    if sampler.respects_time and not timed:
        warn(
            f"The split is static, so the sampler {sampler.plugin_name()} has no cut-offs and "
            "shows later edges too. To predict from the past only, set the task's split='time'."
        )
    if encoder.hops != 0:
        _warn_of_deaf_seeds(sampler, task, stage, timed)
    if (parts := facts.get("parts", ranks.size)) < ranks.size and ranks.rank == 0:
        warn(f"There are {parts} part(s) for {ranks.size} devices, so some idle. Use more parts.")
    return facts


def _warn_of_deaf_seeds(sampler: Sampler, task: Task, stage: Stage, timed: bool) -> None:
    nodes = task.training_nodes(stage)
    heard = stage.graph.block.degree_without_loops()[nodes.view(len(nodes), -1)].any(0)
    if not heard.all():
        who = "seed" if not heard.any() else "seed in one of the roles, such as a link's source,"
        warn(
            f"No training {who} has an incoming edge, so the graph cannot inform it: messages "
            "flow from edge_index[0] to edge_index[1]. Set add_reverse_edges=True "
            "(--data.add_reverse_edges true) to let them flow both ways."
        )
    elif timed:
        seeds = task.seeds(stage, sampler.plan(stage, 0)[0], 0)
        if len(seeds) >= 50 and not sampler.sample(stage.graph, seeds).block.csr.num_edges:
            warn(
                "No seed of a training batch has an edge before its cut-off, so the graph cannot "
                "inform it. If edges come with their nodes, set the sampler's inclusive=True."
            )
