"""Put a graph's types, features, labels and nodes into the order and scale that a model knows."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from lightning_gnn.errors import InputError, suggest, warn
from lightning_gnn.graph.columns import convert_columns, fit_scaling, value_positions
from lightning_gnn.graph.ids import positions
from lightning_gnn.graph.schema import Schema
from lightning_gnn.graph.spec import GraphSpec
from lightning_gnn.graph.unseen import UNSEEN

if TYPE_CHECKING:
    from lightning_gnn.graph.graph import Graph


def standardised(training: "Graph", nodes: Tensor) -> Schema:
    """The schema in which numbers have mean 0 and standard deviation 1 over the training rows.

    These are ``nodes``, or for a type that has none of them all its nodes; and all the edges.
    """
    schema = training.schema
    is_training = np.zeros(training.num_nodes, bool)
    is_training[nodes.numpy()] = True
    types = training.node_attrs.get("node_type")
    columns = fit_scaling(training.features, schema.columns, is_training, types, schema.node_types)
    edge_columns = fit_scaling(training.edge_attrs.get("edge_attr"), schema.edge_columns)
    return replace(schema, columns=columns, edge_columns=edge_columns)


def with_schema(graph: "Graph", target: Schema) -> "Graph":
    """The graph with the types and columns of ``target``; unchanged if either has no names."""
    schema = graph.schema
    if schema == target or not (schema.text and target.text):
        return graph
    changes: dict[str, Any] = {}
    for role, name, what, have, want in (
        ("node_attrs", "node_type", "node type", schema.node_types, target.node_types),
        ("edge_attrs", "edge_type", "relation", schema.relations, target.relations),
    ):
        if want and not have:
            raise InputError(f"The model knows {what}s ({_listed(want)}), but the data names none.")
        if have != want:
            changes[role] = {name: _recode(what, have, want, getattr(graph, role)[name])}
    edge_attr = graph.edge_attrs.get("edge_attr")
    for name, values, count, source, wanted in (
        ("x", graph.features, graph.num_nodes, schema.columns, target.columns),
        ("edge_attr", edge_attr, graph.num_edges, schema.edge_columns, target.edge_columns),
    ):
        if source != wanted:
            changes[name] = convert_columns(values, count, source, wanted, schema.node_types)
    return graph.replace(schema=target, **changes)


def with_classes(graph: "Graph", classes: Sequence[str], several: bool) -> "Graph":
    """The graph with its labels numbered as in ``classes``; as multi-hot rows if ``several``."""
    data_classes, y = graph.names.classes, _labels(graph)
    if y is None or not (data_classes and classes):
        return graph
    if data_classes == tuple(classes) and several == (y.dim() > 1):
        return graph
    labelled = y.view(len(y), -1)[:, 0] >= 0
    if y.dim() == 1:
        labels = torch.full_like(y, -1)
        labels[labelled] = _recode("class", data_classes, classes, y[labelled])
        if several:
            labels = torch.eye(len(classes), dtype=y.dtype)[labels].where(labelled[:, None], -1)
    else:
        labels = y.new_zeros(len(y), len(classes)).where(labelled[:, None], -1)
        labels[:, _recode("label", data_classes, classes, torch.arange(len(data_classes)))] = y
    return _with_labels(graph, labels, classes)


def with_targets(graph: "Graph", names: Sequence[str]) -> "Graph":
    """The graph with its columns of ``y`` in the order of ``names``, if it has just those."""
    data_names, y = graph.names.classes, _labels(graph)
    if y is None or y.dim() < 2 or sorted(data_names) != sorted(names):
        return graph
    return _with_labels(graph, y[:, [*map(data_names.index, names)]], names)


def _labels(graph: "Graph") -> Tensor | None:
    if graph.label_rows:
        return graph.label_rows.get("y")
    return graph.graph_attrs.get("y", graph.node_attrs.get("y"))


def _with_labels(graph: "Graph", y: Tensor, classes: Sequence[str]) -> "Graph":
    names = replace(graph.names, classes=tuple(classes))
    if graph.label_rows:
        graph = graph.replace(names=names)
        graph.label_rows = {**graph.label_rows, "y": y}
        return graph
    if "y" in graph.graph_attrs:
        return graph.replace(graph_attrs={"y": y}, names=names)
    return graph.replace(y=y, names=names)


def embedded_ids(graph: "Graph") -> str:
    """JSON of the ids of the nodes without features, in the order of their embeddings; or ""."""
    rows = graph.embedding_rows
    if graph.names.ids is None or rows is None:
        return ""
    nodes = (rows >= 0).nonzero()[:, 0]
    return json.dumps(_full_ids(graph, nodes[rows[nodes].argsort()]).to_pylist())


def with_embedding_rows(graph: "Graph", ids: str, count: int, fall_back: bool = False) -> "Graph":
    """The graph in which each node without features points to its row of ``count`` embeddings.

    ``ids`` is what ``embedded_ids`` gave for the graph that the model was trained on. A node that
    has no row is refused, or with ``fall_back`` marked as ``UNSEEN``.
    """
    if (rows := graph.embedding_rows) is None:
        return graph
    nodes, keys, trained_rows = _trained_rows(graph, ids, count)
    if torch.equal(trained_rows, rows[nodes]):
        return graph
    attributes = {"embedding_row": rows.index_put((nodes,), trained_rows)}
    if len(new := (trained_rows < 0).nonzero()[:, 0]):
        name = str(keys[int(new[0])].as_py()).replace("\t", " ")
        finding = (
            f"The node {name!r} is new (new nodes: {len(new):,}), but the model learned a vector "
            "for each node without features, and knows only those of its training."
        )
        if not fall_back or len(new) == len(nodes):
            raise InputError(
                f"{finding} Train on the new graph, from pretrained=CHECKPOINT if you like; or "
                "give nodes features, or train with featureless='degree'."
            )
        warn(f"{finding} The column fallback says what stands in for theirs.")
        attributes[UNSEEN] = torch.zeros_like(rows, dtype=torch.bool).index_fill(0, nodes[new], 1)
    return graph.replace(node_attrs=attributes)


def with_new_ids(graph: "Graph", spec: GraphSpec) -> GraphSpec:
    """A model's spec, with further embeddings for the graph's nodes that it does not know."""
    if graph.embedding_rows is None or not spec.featureless_nodes or spec.featureless == "degree":
        return spec
    _, keys, trained_rows = _trained_rows(graph, spec.embedded_ids, spec.featureless_nodes)
    new = keys.filter((trained_rows < 0).numpy()).to_pylist()
    if not new or (spec.embedded_ids and graph.names.ids is None):
        return spec
    ids = spec.embedded_ids and json.dumps([*json.loads(spec.embedded_ids), *sorted(new)])
    return replace(spec, featureless_nodes=spec.featureless_nodes + len(new), embedded_ids=ids)


def _trained_rows(graph: "Graph", ids: str, count: int) -> tuple[Tensor, pa.Array, Tensor]:
    """The nodes without features, their ids, and their rows in a model's embeddings or -1."""
    rows = graph.embedding_rows
    assert rows is not None
    nodes = (rows >= 0).nonzero()[:, 0]
    if not ids or graph.names.ids is None:
        keys = pa.array(graph.n_id[nodes].numpy())
        return nodes, keys, rows[nodes].where(rows[nodes] < count, -1)
    keys = _full_ids(graph, nodes)
    matches = positions(keys, pa.array(json.loads(ids), keys.type))
    return nodes, keys, torch.from_numpy(matches.astype(np.int64))


def _full_ids(graph: "Graph", nodes: Tensor) -> pa.Array:
    """Each node's graph, type and id, joined by tabs."""
    columns = reversed(graph.identify(nodes).values())
    return pc.binary_join_element_wise(*columns, pa.scalar("\t", pa.large_string()))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:6])) + (", ..." if len(names) > 6 else "")


def _recode(what: str, have: Sequence[str], want: Sequence[str], codes: Tensor) -> Tensor:
    """Turn indices into ``have`` into the indices of the same names in ``want``."""
    recoded = torch.tensor(value_positions(have, want), dtype=torch.long)[codes]
    if len(unknown := codes[recoded < 0]):
        name = have[int(unknown[0])]
        raise InputError(
            f"The {what} {name!r} is not known to the model, which has {_listed(want) or 'none'}."
            f"{suggest(name, want)} Rename or remove it, or train a new model."
        )
    return recoded
