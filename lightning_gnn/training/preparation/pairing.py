"""Which task and sampler are used, and whether they work with each other and the encoder."""

from typing import Any

from lightning_gnn.encoders import Encoder
from lightning_gnn.encoders.pyg_layers import only_averages
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import Graph, Stage
from lightning_gnn.graph.label_rows import has_entities
from lightning_gnn.graph.parts import exchange_of
from lightning_gnn.samplers import (
    ClusterSampler,
    FullSampler,
    GraphsSampler,
    NeighborSampler,
    Sampler,
    TemporalSampler,
)
from lightning_gnn.tasks import LinkTask, NodeTask, Task
from lightning_gnn.training.preparation.queries import encodes_queries
from lightning_gnn.training.ranks import Ranks

# Up to these sizes the default is full-batch training.
FULL_BATCH_NODES = 100_000
FULL_BATCH_EDGES = 5_000_000
# The links in a step, if the encoder runs for each.
QUERY_LINKS = 64


def shared_task(model_task: Task | None, data_task: Task | None, training: bool) -> Task:
    """The model's task, or else the data's. Outside training their options may differ."""
    if model_task is None or data_task is None:
        return model_task or data_task or NodeTask()
    other_options = training and model_task.config() != data_task.config()
    if type(model_task) is not type(data_task) or other_options:
        raise InputError(
            f"The model's task {model_task.plugin_name()} is not the data's, "
            f"{data_task.plugin_name()}, or has other options. Pass one task object to both "
            "GraphModule and GraphDataModule."
        )
    return model_task


def fits_one_batch(graph: Graph) -> bool:
    """Whether the default is full-batch training."""
    is_small = graph.num_nodes <= FULL_BATCH_NODES and graph.num_edges <= FULL_BATCH_EDGES
    return is_small and exchange_of(graph) is None


def default_sampler(graph: Graph, task: Task, encoder: Encoder | None = None) -> Sampler:
    """The sampler for a user who chose none."""
    if task.has_cutoffs(graph) and has_entities(graph):
        return TemporalSampler(batch_size=256, per_relation=True)
    if task.has_cutoffs(graph):
        return TemporalSampler()
    if task.of_graphs(graph):
        return GraphsSampler()
    if encoder is not None and encodes_queries(encoder, task):
        # Each link costs a pass over the batch, and a path that is not drawn is not seen.
        fanouts = [-1] * encoder.hops if encoder.hops and fits_one_batch(graph) else None
        return NeighborSampler(fanouts, batch_size=QUERY_LINKS)
    if fits_one_batch(graph):
        return FullSampler()
    bounded_depth = encoder is None or encoder.hops is not None
    is_on_demand = exchange_of(graph) or (isinstance(task, LinkTask) and task._streams(graph))
    # An encoder of unbounded depth loses most at the rim of a sampled neighbourhood.
    return NeighborSampler() if bounded_depth or is_on_demand else ClusterSampler()


def check_respects_time(sampler: Sampler) -> None:
    """Under cut-off times, refuse a sampler that would show the future."""
    if not sampler.respects_time:
        raise InputError(
            f"The split is by time, but the sampler {sampler.plugin_name()} would show each item "
            "the edges that came after it. Use the sampler temporal, or a static split "
            "(for the task node on a given split: as_of_time=False).",
            check="future_edges",
        )


def prepare_sampler(
    sampler: Sampler, encoder: Encoder, task: Task, stage: Stage, ranks: Ranks, timed: bool
) -> dict[str, Any]:
    """Check a pairing for training, and return what ``Sampler.prepare`` learned of the graph."""
    if stage.kind == "graph" and sampler.needs_nodes:
        raise InputError(
            f"The task scores whole graphs, which the sampler {sampler.plugin_name()} would cut "
            "apart. Use the sampler graphs."
        )
    if exchange_of(stage.graph) and not isinstance(sampler, NeighborSampler):
        raise InputError(
            f"The sampler {sampler.plugin_name()} needs all edges in one process, and the store's "
            "parts are on several machines. Use the sampler neighbor, and a static split."
        )
    _warn_if_sampling_changes_the_output(sampler, encoder)
    _warn_if_embeddings_stay_random(encoder, stage.graph)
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
        _warn_if_seeds_have_no_neighbors(sampler, task, stage, timed)
    parts = facts.get("parts", ranks.size)
    if parts < ranks.size and ranks.rank == 0:
        warn(f"There are {parts} part(s) for {ranks.size} devices, so some idle. Use more parts.")
    return facts


def _warn_if_sampling_changes_the_output(sampler: Sampler, encoder: Encoder) -> None:
    name = encoder.plugin_name()
    same_edges_in_evaluation = sampler.whole_graph or sampler.keeps_graphs or sampler.defines_model
    if not (same_edges_in_evaluation or encoder.corrects_sampling or only_averages(encoder)):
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


def _warn_if_embeddings_stay_random(encoder: Encoder, training_graph: Graph) -> None:
    rows = training_graph.embedding_rows
    if encoder.spec is None or rows is None or not encoder.transductive or encoder.origin:
        return
    untrained = encoder.spec.featureless_nodes - int((rows >= 0).sum())
    if untrained:
        warn(
            f"{untrained:,} nodes without features are not in the training graph, so their "
            "embeddings stay random. Set featureless='degree', or give them features."
        )


def _warn_if_seeds_have_no_neighbors(
    sampler: Sampler, task: Task, stage: Stage, timed: bool
) -> None:
    nodes = task.training_nodes(stage)
    degrees = stage.graph.block.degree_without_loops()[nodes.view(len(nodes), -1)]
    role_has_neighbors = degrees.any(0)
    if not role_has_neighbors.all():
        role = " in one of the roles, such as a link's source," if role_has_neighbors.any() else ""
        warn(
            f"No training seed{role} has an incoming edge, so the graph cannot inform it: messages "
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
