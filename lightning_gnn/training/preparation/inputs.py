"""The graph as a model takes it: scaled by the training rows, or aligned with a trained model."""

import copy
import json
import warnings
from dataclasses import replace

import torch

from lightning_gnn.errors import GraphWarning, InputError, warn
from lightning_gnn.graph import Graph, GraphSpec, Schema, align, timeline
from lightning_gnn.graph.columns import warn_of_outliers
from lightning_gnn.graph.decisions import RULES, Conventions
from lightning_gnn.graph.schema import SCALED
from lightning_gnn.graph.validate import MASKS
from lightning_gnn.tasks import Task
from lightning_gnn.training.preparation import times

# What a store knows without a pass over its edges, and a copy of its graph should not lose.
_STORED = ("block", "negative_weights", "relations", "featureless_nodes", "fingerprint")


def scale_by_training_rows(graph: Graph, task: Task) -> Graph:
    """Standardise the numbers that came from tables, without a look at held-out rows."""
    schema = graph.schema
    if not any(column.kind in SCALED for column in (*schema.columns, *schema.edge_columns)):
        return graph
    if any(decision.topic == "scaling" for decision in graph.decisions):  # the dataset has done it
        return graph
    # The scaled graph is split again, which gives the same warnings.
    with warnings.catch_warnings(action="ignore", category=GraphWarning):
        stages = task.split(graph).stages
    past, nodes = stages["train"].graph, task.training_nodes(stages["train"]).flatten()
    if graph.label_rows and "time" in stages["val"].targets:  # its stages share the whole graph
        end = stages["val"].targets["time"].min().item()
        past = graph.keep_edges(torch.from_numpy(timeline.arrivals(graph) < end))
        nodes = torch.cat([nodes, past.csr.col]).unique()
    return align.with_schema(graph, align.standardised(past, nodes))


def align_with_model(graph: Graph, trained_spec: GraphSpec, labelled: bool) -> Graph:
    """Match types, columns, nodes with learned embeddings, and classes with a model's by name."""
    model_has_names = replace(Schema.parse(trained_spec.schema), reading=()).text
    if model_has_names and not graph.schema.text:
        warn(
            "The model was trained on named types or columns, and this data names none. It is "
            "taken to be in the model's order and scale already."
        )
    times.check_like_training(graph, trained_spec)
    data_schema, graph = graph.schema, align.with_schema(graph, Schema.parse(trained_spec.schema))
    if (count := trained_spec.featureless_nodes) and trained_spec.featureless == "embeddings":
        graph = align.with_embedding_rows(graph, trained_spec.embedded_ids, count, not labelled)
    if graph.schema != data_schema:  # the numbers have been scaled as those of training were
        warn_of_outliers(graph.features, graph.schema.columns)
        warn_of_outliers(graph.edge_attrs.get("edge_attr"), graph.schema.edge_columns)
    if trained_spec.targets:  # unlike a pretrained encoder, a model has a task
        of_edges = json.dumps(trained_spec.targets) * (trained_spec.targets.get("of") == "edges")
        graph = with_conventions(
            graph, Conventions(trained_spec.cutoffs, trained_spec.rules, of_edges)
        )
    classes = trained_spec.targets.get("classes")
    if not (labelled and classes) or trained_spec.targets.get("of") == "edges":
        return graph
    kind = trained_spec.targets["kind"]
    if kind == "regression":
        # Targets may come under other names, and then follow the option that lists them.
        return align.with_targets(graph, classes)
    return align.with_classes(graph, classes, kind == "multilabel")


def with_conventions(graph: Graph, conventions: Conventions) -> Graph:
    """A model goes on using its data as it did in training, whatever today's rules say."""
    if conventions.rules == 1 and any(decision.topic == "split" for decision in graph.decisions):
        no_masks = dict.fromkeys(MASKS)  # version 1 did not ask a dataset for its split
        graph = graph.replace(node_attrs=no_masks, graph_attrs=no_masks)
    if timeline.has_times(graph) or conventions.rules != RULES or conventions.targets:
        cache = graph.remembered(*_STORED)
        graph = copy.copy(graph)
        graph.remember(**cache)
        graph._conventions = conventions
    return graph


def input_spec(graph: Graph, featureless: str | None, trained_spec: GraphSpec | None) -> GraphSpec:
    """The graph's spec, with the model's or else the user's choice for nodes without features."""
    spec = graph.spec
    if trained_spec is not None:
        if featureless not in (None, trained_spec.featureless):
            raise InputError(
                f"The model has featureless={trained_spec.featureless!r}. Leave that option out."
            )
        return replace(
            spec,
            featureless=trained_spec.featureless,
            featureless_nodes=trained_spec.featureless_nodes,
            embedded_ids=trained_spec.embedded_ids,
        )
    if featureless is not None and not spec.featureless_nodes:
        raise InputError("featureless has no effect, since all nodes have features. Leave it out.")
    spec = replace(spec, featureless=featureless or spec.featureless)
    if spec.featureless_nodes and spec.featureless == "embeddings":
        return replace(spec, embedded_ids=graph.cached("ids", lambda: align.embedded_ids(graph)))
    return spec
