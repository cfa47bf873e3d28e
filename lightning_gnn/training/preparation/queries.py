"""What follows from an encoder that runs anew for each source of a link, as NBFNet does."""

from dataclasses import replace

from lightning_gnn.encoders import Encoder
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import Graph, GraphSpec
from lightning_gnn.samplers import Sampler
from lightning_gnn.tasks import LinkTask, Task
from lightning_gnn.training.preparation.options import DataOptions


def encodes_queries(encoder: Encoder, task: Task) -> bool:
    """Whether this pair works so."""
    return encoder.reads_queries and isinstance(task, LinkTask)


def spec_for(encoder: Encoder, task: Task, spec: GraphSpec) -> GraphSpec:
    """The spec that a model is built from: here one without an embedding table of the nodes."""
    if encodes_queries(encoder, task) and spec.featureless == "embeddings":
        return replace(spec, featureless_nodes=0, featureless="degree", embedded_ids="")
    return spec


def check_pairing(
    encoder: Encoder, task: Task, graph: Graph, sampler: Sampler, options: DataOptions
) -> None:
    """The paths from a link's source must be there, and in one piece."""
    assert isinstance(task, LinkTask)
    name, links = encoder.plugin_name(), task.links_of(graph)
    if options.featureless == "embeddings":
        raise InputError(f"{name} learns no embeddings of nodes. Leave featureless out.")
    if options.evaluation.mode == "layerwise":
        raise InputError(f"{name} evaluates links on the whole graph. Leave evaluation out.")
    if links.timed or sampler.defines_model:
        raise InputError(
            f"{name} follows paths between a link's ends, but the sampler {sampler.plugin_name()} "
            "gives each end a subgraph of its own. Use a static split and the sampler neighbor."
        )
    if links.directed and "edge_reversed" not in graph.edge_attrs and not links.mirror.any():
        warn(
            f"{name} follows no edge backwards, so it misses most paths. Set "
            "add_reverse_edges=True (--data.add_reverse_edges true)."
        )
