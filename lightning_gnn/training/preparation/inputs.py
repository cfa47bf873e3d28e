"""The graph as a model sees it: with the model's names and scaling, or scaled by training rows."""

import warnings
from dataclasses import replace

from lightning_gnn.errors import GraphWarning, InputError, warn
from lightning_gnn.graph import Graph, GraphSpec, Schema, align
from lightning_gnn.graph.schema import SCALED
from lightning_gnn.tasks import Task


def for_new_model(source: Graph, task: Task) -> Graph:
    """Numbers from tables are standardised by the task's training rows."""
    schema = source.schema
    if not any(column.kind in SCALED for column in (*schema.columns, *schema.edge_columns)):
        return source
    with warnings.catch_warnings(action="ignore", category=GraphWarning):  # it is made again
        stage = task.split(source).stages["train"]
    nodes = task.training_nodes(stage).flatten()
    return align.with_schema(source, align.standardised(stage.graph, nodes))


def for_trained_model(source: Graph, spec: GraphSpec, labelled: bool) -> Graph:
    """Types, columns, nodes with learned vectors, and classes are matched by name."""
    if replace(Schema.parse(spec.schema), reading=()).text and not source.schema.text:
        warn(
            "The model was trained on named types or columns, and this data names none. It is "
            "taken to be in the model's order and scale already."
        )
    graph = source.aligned(spec)
    if labelled and (classes := spec.targets.get("classes")):
        # Numbers may come under other names, and then follow the option that lists them.
        if spec.targets["kind"] == "regression":
            return align.with_targets(graph, classes)
        return align.with_classes(graph, classes, spec.targets["kind"] == "multilabel")
    return graph


def spec_of(graph: Graph, featureless: str | None) -> GraphSpec:
    """The graph's spec, with the user's choice for nodes without features."""
    spec = graph.spec
    if featureless is not None and not spec.featureless_nodes:
        raise InputError("featureless has no effect, since all nodes have features. Leave it out.")
    spec = replace(spec, featureless=featureless or spec.featureless)
    if spec.featureless_nodes and spec.featureless == "embeddings":
        return replace(spec, embedded_ids=graph.cached("ids", lambda: align.embedded_ids(graph)))
    return spec
