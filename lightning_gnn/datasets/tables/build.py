"""From the options of ``tables`` to a graph."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from lightning_gnn._tabular import sources
from lightning_gnn._tabular.reader import STAGES, Reader, listed
from lightning_gnn.datasets.tables import assemble, edges, labels, nodes, pairs
from lightning_gnn.datasets.tables.graphs import read_graphs
from lightning_gnn.datasets.tables.nodes import Space
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import Graph, Names, Schema
from lightning_gnn.graph.schema import node_inputs

if TYPE_CHECKING:
    from lightning_gnn.datasets.tables.dataset import TablesDataset

_NODE_ROLES = ("id", "label", "split", "graph_id", "node_type", "time")
_EDGE_ROLES = ("source", "target", "relation", "weight", "time", "split", "graph_id")


def build(given: "TablesDataset", reader: Reader, labelled: bool) -> Graph:
    """Read all tables. Unless ``labelled``, labels are not looked for."""
    spaces, files, directed = _structure(given, reader, labelled and given.graphs is None)
    own = None if given.graphs is None else read_graphs(reader, given, labelled)
    size = 0
    for space in spaces.values():
        space.start, size = size, size + len(space.keys)
    types = assemble.by_role(reader, spaces, "node_type")
    typed = types[0] != ("",)
    if typed:
        counts = zip(types[0], np.bincount(types[1]), strict=True)
        reader.notes.append("node types: " + ", ".join(f"{name} ({n:,})" for name, n in counts))
    attributes, classes = _targets(given, reader, spaces, size, labelled and own is None)
    parts = assemble.node_features(reader, spaces, types, given.features, given.feature_rows)
    x, columns, more = node_inputs(parts, types[1] if typed else None, types[0], size)
    if bare := [name or "all" for name in types[0] if all(p.column.owner != name for p in parts)]:
        reader.notes.append(f"  nodes without features: {', '.join(bare)}")
    links = assemble.all_edges(reader, files, spaces, given.edge_features, directed)
    reader.check_names()

    index, order, pointers, graphs = links.index, None, None, ()
    attributes |= more
    if any(space.table.role_of("graph_id") is not None for space in spaces.values()):
        graphs, codes = assemble.by_role(reader, spaces, "graph_id")  # type: ignore[assignment]
        if own is not None:
            graphs, codes, classes = own.names, own.places(graphs)[codes], own.classes  # type: ignore[assignment]
        order, pointers = (
            codes.argsort(kind="stable"),
            np.cumsum([0, *np.bincount(codes, minlength=len(graphs))]),
        )
        index, x = order.argsort()[index], assemble.permuted(x, order)
        attributes = {name: values[order] for name, values in attributes.items()}
    elif own is not None:
        raise InputError("graphs is given, but the nodes name no graph. Set graph_id.")
    for role in pairs.ROLES:  # so that a table of pairs may have the same header
        if (table := files[0].table).named and table.role_of(role) is not None:
            reader.memory.note(f"column {role}", table.headings[table.column_of(role)].name)
    if given.date_format:
        reader.memory.note("date_format", given.date_format)
    decided = tuple(sorted(reader.memory.decided.items()))
    graph = Graph(
        torch.from_numpy(index),
        x,
        num_nodes=size,
        node_attrs=attributes,
        edge_attrs=links.attributes,
        graph_ptr=pointers,
        graph_attrs=None if own is None else own.attributes,
        schema=Schema(types[0] * typed, links.relations, columns, links.columns, decided),
        names=Names(assemble.all_ids(reader, spaces), classes, graphs, not directed),
    )
    if links.origin is not None:
        rows, graph.e_id = graph.e_id, torch.from_numpy(links.origin.take(graph.e_id.numpy()))
        graph.edge_attrs["edge_reversed"] = rows != graph.e_id
    if order is not None:
        graph.n_id = torch.from_numpy(order)
    return graph


def _structure(
    given: "TablesDataset", reader: Reader, labelled: bool
) -> tuple[dict[str, Space], list[edges.EdgeTable], bool]:
    """The nodes, the edges with their ends found, and whether these are directed."""
    node_tables, edge_tables, said = given.nodes, given.edges, []
    if (network := sources.as_network(given.edges)) is not None:
        if given.nodes is not None:
            raise InputError("A GraphML file or NetworkX graph has its own nodes. Leave nodes out.")
        name = Path(str(given.edges)).name if sources.is_path(given.edges) else "the graph"
        node_tables, edge_tables = sources.network_tables(network, name)
        said.append(network.is_directed())

    options = {role: getattr(given, role) for role in _NODE_ROLES}
    if given.label_file is not None or given.graphs is not None:
        options["label"] = []
    spaces = nodes.read_nodes(reader, node_tables, options)
    more = ("source_type", "target_type", "directed", "edge_features")
    options = {role: getattr(given, role) for role in (*_EDGE_ROLES, *more)}
    files = edges.read_edges(reader, edge_tables, options, spaces)
    _check_options_were_used(given, spaces, files, labelled, reader.model is not None)

    if len({name != "" for file in files for name in file.types}) > 1:
        raise InputError("Some ends have a type and some none. Set source_type and target_type.")
    if len(by_graph := {file.table.role_of("graph_id") is not None for file in files}) > 1:
        raise InputError("Some edge tables have a graph_id and some none. Give all one.")
    for space in spaces.values():
        if True in by_graph:
            if space.table.role_of("graph_id") is None:
                raise InputError(f"The edges have a graph_id, and {space.table.name} none. Add it.")
            space.keys = nodes.keyed_by_graph(reader, space.table, space.keys)
        nodes.check_distinct(space)
    for file in files:
        edges.look_up(reader, file, spaces, given.add_missing_nodes)
    for option in ("id", "label", "features"):
        value = getattr(given, option)
        if isinstance(value, Mapping) and (unknown := value.keys() - spaces.keys()):
            raise InputError(
                f"{option} names the type {min(unknown)!r}, not one of {list(spaces)}."
            )
    said += [file.directed for file in files if file.directed is not None]
    if given.directed is None and len(set(said)) > 1:
        raise InputError("Some files have directed edges and some undirected ones. Set directed.")
    then = reader.memory.recall("direction")
    directed = (
        (any(said) if said else then == "directed") if given.directed is None else given.directed
    )
    reader.memory.note("direction", now := "directed" if directed else "undirected")
    if then not in ("", now):
        warn(f"The model was trained on {then} edges, and these are {now}. Set directed alike.")
    return spaces, files, directed


def _check_options_were_used(
    given: "TablesDataset",
    spaces: dict[str, Space],
    files: list[edges.EdgeTable],
    labelled: bool,
    trained: bool,
) -> None:
    node_tables, edge_tables = [s.table for s in spaces.values()], [f.table for f in files]
    for role in dict.fromkeys((*_NODE_ROLES, *_EDGE_ROLES, "source_type", "target_type")):
        value = getattr(given, role)
        by_file = role not in _NODE_ROLES and isinstance(value, Mapping)
        if by_file and (unknown := value.keys() - {file.key for file in files}):
            raise InputError(f"{role} has the key {unknown.pop()!r}, which edges has not.")
        skipped = role.endswith("_type") and role != "node_type"
        skipped |= role == "label" and given.label_file is not None
        skipped |= (role == "label" and not labelled) or (role == "split" and trained)
        skipped |= role == "split" and given.graphs is not None
        tables = node_tables * (role in _NODE_ROLES) + edge_tables * (role in _EDGE_ROLES)
        values = value.values() if isinstance(value, Mapping) else [value]
        for choice in [] if skipped else [each for own in values for each in listed(own)]:
            if not tables:
                remedy = " Give nodes, or a file of (id, label) rows." if role == "label" else ""
                raise InputError(
                    f"{role}={choice!r} names a column, but there is no node table.{remedy}"
                )
            if not any(table.roles.get(table.search(choice)) == role for table in tables):  # type: ignore[arg-type]
                tables[0].find(role, choice)
                raise InputError(f"{role}={choice!r} is not clear. Give the column's name.")


def _targets(
    given: "TablesDataset", reader: Reader, spaces: dict[str, Space], size: int, labelled: bool
) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The labels, masks and times of the nodes; and the names of the classes."""
    attributes: dict[str, Any] = {}
    stages = {name: reader.stages(space.table) for name, space in spaces.items()}
    having = [space for space in spaces.values() if space.table.role_of("label") is not None]
    found = None
    if labelled and given.label_file is not None:
        name, source = given.label_file
        if name is None and len(spaces) > 1:
            raise InputError("There are several node types. Give label as {type: file}.")
        having = [spaces[name] if name else next(iter(spaces.values()))]
        found, own = labels.from_file(reader, source, given.label_columns, having[0], given.classes)
        if own is not None and stages[having[0].name] is not None:
            raise InputError("Both the node table and the label file have a split. Remove one.")
        stages[having[0].name] = stages[having[0].name] if own is None else own
    elif labelled and len(having) > 1:
        raise InputError(
            f"The types {having[0].name!r} and {having[1].name!r} both have labels. Choose one: "
            "give label as {type: column}."
        )
    elif labelled and having:
        found = labels.from_columns(reader, having[0].table, given.classes)
    if found is not None:
        y = attributes["y"] = np.full((size, *found.y.shape[1:]), found.missing, found.y.dtype)
        y[having[0].start : having[0].start + len(found.y)] = found.y
        reader.notes.append(f"  labels: {found}")
    if labelled and given.classes is not None and (found is None or found.y.dtype.kind == "f"):
        raise InputError("classes has no effect, since no labels are read as classes. Set label.")

    if any(own is not None for own in stages.values()):
        joined = np.concatenate(
            [
                np.full(len(spaces[name].keys), -1) if own is None else own
                for name, own in stages.items()
            ]
        )
        masks = {f"{stage}_mask": joined == index for index, stage in enumerate(STAGES)}
        attributes |= {name: mask for name, mask in masks.items() if mask.any()}
    times = [reader.times(space.table) for space in spaces.values()]
    if any(own is not None for own in times):
        if any(own is None for own in times):
            raise InputError("Some node types have a time and some none. Give all one.")
        attributes["node_time"] = np.concatenate(times)  # type: ignore[arg-type]
    return attributes, () if found is None else found.classes
