"""The steps from the tables to a graph."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch
from numpy import ndarray as Array
from scipy import sparse

from lightning_gnn._tabular.cells import is_text
from lightning_gnn._tabular.sources import is_path
from lightning_gnn._tabular.table import Table
from lightning_gnn.datasets.tables import attributes, exports, features, label_rows, networks, pairs
from lightning_gnn.datasets.tables.edges import EDGE_ROLES, EdgeTable, look_up_ends, read_edges
from lightning_gnn.datasets.tables.graphs import read_graphs
from lightning_gnn.datasets.tables.label_rows import LabelRows
from lightning_gnn.datasets.tables.labels import nodes_of_file
from lightning_gnn.datasets.tables.nodes import (
    NODE_ROLES,
    IdSpace,
    Spaces,
    keys_with_graph,
    read_nodes,
)
from lightning_gnn.datasets.tables.options import (
    EdgeOptions,
    LabelOptions,
    NodeOptions,
    is_position,
    leaves,
)
from lightning_gnn.datasets.tables.reader import Reader
from lightning_gnn.datasets.tables.times import TimeOptions
from lightning_gnn.datasets.tables.vocabulary import ENDS
from lightning_gnn.errors import InputError
from lightning_gnn.graph import Graph, Names, Schema
from lightning_gnn.graph.id_index import are_integers
from lightning_gnn.graph.label_rows import IS_ENTITY
from lightning_gnn.graph.reverse import survey
from lightning_gnn.graph.schema import feature_matrix, node_inputs


def build_graph(
    reader: Reader,
    nodes: NodeOptions,
    edges: EdgeOptions,
    labels: LabelOptions,
    times: TimeOptions,
    labelled: bool,
) -> Graph:
    """Read all tables into one graph. Unless ``labelled``, labels are not looked for."""
    # The structure.
    spaces, edge_tables = _open_tables(reader, nodes, edges, labels, labelled)
    digits_are_text = any(map(_holds_digits_as_text, reader.tables))
    edge_index, num_nodes = _index_edges(reader, spaces, edge_tables, nodes)
    directed = _decide_direction(reader, edge_tables, edges.directed)
    graph_table = None if labels.graphs is None else read_graphs(reader, labels, nodes, labelled)

    is_collection = any(space.table.has("graph_id") for space in spaces.values())

    # What the nodes hold.
    type_names, types = attributes.node_codes(reader, spaces, "node_type")
    typed = type_names != ("",)
    if typed:
        counts = zip(type_names, np.bincount(types), strict=True)
        listed = ", ".join(f"{name} ({count:,})" for name, count in counts)
        reader.decide("types", f"node types: {listed}")
    labelled = labelled and not graph_table  # a table of graphs holds all labels
    time_is_open = nodes.features is None and (nodes.time is None or is_position(nodes.time))
    on_edges = edges.edge_label is not None
    node_attrs, classes, in_time = attributes.node_attributes(
        reader, spaces, labels, num_nodes, labelled and not on_edges, time_is_open
    )
    node_times, edge_times, cutoffs = attributes.time_attributes(
        reader, spaces, edge_tables, times, in_time and in_time[1]
    )
    entity, timed_labels = _label_rows(reader, spaces, in_time, cutoffs, labels)
    if entity is not None:
        classes = timed_labels.labels.classes if timed_labels.labels else ()
        node_attrs[IS_ENTITY] = np.zeros(num_nodes, bool)
        node_attrs[IS_ENTITY][entity.nodes] = True
    parts = features.node_features(reader, spaces, nodes, type_names, types)
    x, columns, input_attrs = node_inputs(
        parts,
        types if typed else None,
        type_names,
        num_nodes,
        reader.rules > 1 and not is_collection,
    )
    node_attrs |= node_times | input_attrs

    # What the edges hold.
    edge_attrs, relations = attributes.edge_attributes(reader, edge_tables)
    edge_attrs |= edge_times | attributes.edge_labels(reader, edge_tables, labels.classes)
    tables = [edge_table.table for edge_table in edge_tables]
    edge_parts = features.edge_features(reader, tables, edges.edge_features)
    if edge_parts:
        edge_attrs["edge_attr"] = feature_matrix(edge_parts, edge_index.shape[1], dense=True)
    reader.check_column_names()
    reader.check_text_model()
    unit = times.unit_of(tables[0], edge_tables[0].key, "edges")
    pairs.remember_columns(reader, tables[0], unit, times.time_resolution)

    # An undirected graph gets the reverse edges that its rows lack, after all rows.
    reversed_rows = _rows_to_reverse(reader, edge_index, num_nodes, edge_attrs, directed)
    if len(reversed_rows):
        row_of_edge = np.concatenate([np.arange(edge_index.shape[1]), reversed_rows])
        edge_index = np.concatenate([edge_index, edge_index[::-1].take(reversed_rows, 1)], 1)
        edge_attrs = {name: values[row_of_edge] for name, values in edge_attrs.items()}

    # In a collection, the nodes of each graph must be consecutive.
    graph_ids: tuple[str, ...] = ()
    graph_ptr = None
    if is_collection:
        if entity is not None:
            raise InputError(
                "Labels in time need one graph. List the column of graph_id in ignore."
            )
        graph_ids, graph_of = attributes.node_codes(reader, spaces, "graph_id")
        if graph_table:
            graph_of = graph_table.rows_of(graph_ids)[graph_of]
            graph_ids, classes = graph_table.ids, graph_table.classes
        graph_ptr = np.cumsum([0, *np.bincount(graph_of, minlength=len(graph_ids))])
        node_order = graph_of.argsort(kind="stable")
        edge_index = node_order.argsort()[edge_index]
        node_attrs = {name: values[node_order] for name, values in node_attrs.items()}
        if x is not None:
            x = (sparse.csr_array(x) if sparse.issparse(x) else x)[node_order]
    elif graph_table:
        raise InputError("graphs is given, but the nodes name no graph. Set graph_id.")

    ids = [reader.cells(s.table, "id").text().cast(pa.large_string()) for s in spaces.values()]
    all_ids = pa.concat_arrays([column.combine_chunks() for column in ids])
    edge_columns = tuple(part.column for part in edge_parts)
    reading = tuple(sorted(reader.memory.decided.items()))
    graph = Graph(
        torch.from_numpy(edge_index),
        x,
        num_nodes=num_nodes,
        node_attrs=node_attrs,
        edge_attrs=edge_attrs,
        graph_ptr=graph_ptr,
        graph_attrs=graph_table.attributes if graph_table else None,
        schema=Schema(type_names if typed else (), relations, columns, edge_columns, reading),
        names=Names(all_ids, classes, graph_ids, not directed, digits_are_text),
    )
    graph.decisions = tuple(reader.decisions)
    # e_id and n_id lead back to the rows of the user's tables.
    if len(reversed_rows):
        positions = graph.e_id
        graph.e_id = torch.from_numpy(row_of_edge.take(positions.numpy()))
        graph.edge_attrs["edge_reversed"] = positions != graph.e_id
    if graph_ptr is not None:
        graph.n_id = torch.from_numpy(node_order)
    return graph if entity is None else timed_labels.added_to(graph, entity.start)


def _holds_digits_as_text(table: Table) -> bool:
    """Whether a table whose columns have types, unlike a text file, gives ids such as ``"7"``."""
    columns = [table.columns[i] for i, role in table.roles.items() if role in ("id", *ENDS)]
    return not table.separator and any(is_text(c.type) and are_integers(c[:100]) for c in columns)


def _label_rows(
    reader: Reader,
    spaces: Spaces,
    in_time: tuple[IdSpace, Table] | None,
    cutoffs: Array | None,
    options: LabelOptions,
) -> tuple[IdSpace | None, LabelRows]:
    """The id space whose labels are in time, now or in a model's training, and those labels."""
    if in_time is None or cutoffs is None:
        return spaces.get(reader.memory.training.get(attributes.ENTITY)), LabelRows.none()  # type: ignore[arg-type]
    space, table = in_time
    reader.memory.decided[attributes.ENTITY] = space.name
    rows = nodes_of_file(reader, table, space)
    return space, label_rows.read(reader, table, rows, cutoffs, options.classes)


def _open_tables(
    reader: Reader, nodes: NodeOptions, edges: EdgeOptions, labels: LabelOptions, labelled: bool
) -> tuple[Spaces, list[EdgeTable]]:
    """The node and edge tables, with a role for each column that an option names."""
    bundle = _read_bundle(reader, nodes, edges)
    if bundle is not None:
        edges = replace(edges, edges=bundle.edges)
        if bundle.nodes is not None:
            nodes = replace(nodes, nodes=bundle.nodes)
    if labels.label_file or labels.graphs is not None:
        nodes = replace(nodes, label=[])
    spaces = read_nodes(reader, nodes)
    edge_tables = read_edges(reader, edges, spaces)
    if bundle is not None and bundle.directed is not None:
        edge_tables[0].directions.add(bundle.directed)

    # Refuse an option that no table has used. New data for a model may lack labels and splits.
    optional = {
        "label": not labelled,
        "edge_label": reader.trained,
        "split": reader.trained or labels.graphs is not None,
    }
    for role in dict.fromkeys((*NODE_ROLES, *EDGE_ROLES, "source_type", "target_type")):
        option = getattr(nodes if role in NODE_ROLES else edges, role)
        keyed_by_edges = role not in NODE_ROLES and isinstance(option, Mapping)
        if keyed_by_edges and (unknown := option.keys() - {e.key for e in edge_tables}):
            raise InputError(f"{role} has the key {unknown.pop()!r}, which edges has not.")
        tables = [space.table for space in spaces.values() if role in NODE_ROLES]
        tables += [e.table for e in edge_tables if role in EDGE_ROLES]
        if role in NODE_ROLES + EDGE_ROLES and not optional.get(role):
            for choice in leaves(option):
                _check_assigned(role, choice, tables)
    return spaces, edge_tables


def _read_bundle(reader: Reader, nodes: NodeOptions, edges: EdgeOptions) -> networks.Bundle | None:
    """The tables of a single source of edges, which may hold the nodes too."""
    source = edges.edges
    if isinstance(source, Mapping | list | tuple):
        return None
    bundle = networks.read_network(source, reader.vocabulary, nodes.nodes is not None)
    bundle = bundle or exports.read_ogb(source, nodes.split, reader.vocabulary)
    is_also_nodes = is_path(source) and is_path(nodes.nodes) and source == nodes.nodes
    if bundle is None and (nodes.nodes is None or is_also_nodes):
        table = reader.read(source, "edges", "the edges")
        bundle = exports.split_apoc(table) or (
            None if is_also_nodes else networks.Bundle(None, table)
        )
    if bundle and bundle.nodes is not None and nodes.nodes is not None and not is_also_nodes:
        raise InputError(f"{bundle.edges.name} come with their own nodes. Leave nodes out.")
    return bundle


def _check_assigned(role: str, choice: int | str, tables: list[Table]) -> None:
    if not tables:
        remedy = (
            " Give nodes, a file of (id, label) rows, or edge_label." if role == "label" else ""
        )
        raise InputError(f"{role}={choice!r} names a column, but there is no node table.{remedy}")
    if not any((table.search(choice), role) in table.roles.items() for table in tables):
        tables[0].require(role, choice)
        raise InputError(f"{role}={choice!r} is not clear. Give the column's name.")


def _index_edges(
    reader: Reader, spaces: Spaces, edge_tables: list[EdgeTable], options: NodeOptions
) -> tuple[Array, int]:
    """Number the nodes of all id spaces, and give ``edge_index`` and the number of nodes."""
    if len({name == "" for edges in edge_tables for name in edges.type_names}) > 1:
        raise InputError("Some ends have a type and some none. Set source_type and target_type.")
    if len({edges.table.has("graph_id") for edges in edge_tables}) > 1:
        raise InputError("Some edge tables have a graph_id and some none. Give all one.")
    for space in spaces.values():
        if edge_tables[0].table.has("graph_id"):
            if not space.table.has("graph_id"):
                raise InputError(f"The edges have a graph_id, and {space.table.name} none. Add it.")
            space.keys = keys_with_graph(reader, space.table, space.keys)
        space.check_unique()
    blocks = [look_up_ends(reader, e, spaces, options.add_missing_nodes) for e in edge_tables]
    for name in ("id", "label", "features"):
        option = getattr(options, name)
        if isinstance(option, Mapping) and (unknown := option.keys() - spaces):
            raise InputError(f"{name} names the type {min(unknown)!r}, not one of {list(spaces)}.")

    # A space's size is known only after all edges have added their nodes.
    num_nodes = 0
    for space in spaces.values():
        space.start = num_nodes
        num_nodes += len(space.keys)
    for block, edges in zip(blocks, edge_tables, strict=True):
        for rows, (names, codes) in zip(block, edges.types, strict=True):
            starts = np.array([spaces[name].start for name in names], rows.dtype)
            rows += starts[0] if codes is None else starts[codes]
    return np.concatenate(blocks, 1), num_nodes


def _decide_direction(reader: Reader, edge_tables: list[EdgeTable], directed: bool | None) -> bool:
    """Whether the graph is directed: as the option says, or the files, or the training data."""
    trained = reader.memory.training.get("direction")
    if directed is None:
        stated = {direction for edges in edge_tables for direction in edges.directions}
        if len(stated) > 1:
            raise InputError(
                "Some files have directed edges and some undirected ones. Set directed."
            )
        directed = stated.pop() if stated else trained == "directed"
    direction = reader.memory.decided["direction"] = "directed" if directed else "undirected"
    if trained and trained != direction:
        text = f"The model was trained on {trained} edges, and these are {direction}."
        reader.doubt("direction", text, "Set directed alike.")
    return directed


def _rows_to_reverse(
    reader: Reader, edge_index: Array, num_nodes: int, edge_attrs: dict[str, Array], directed: bool
) -> Array:
    """The rows whose reverse is missing, if the graph is undirected. Notes the graph's counts."""
    sources, targets = edge_index
    one_way, repeats = survey(sources, targets, num_nodes, edge_attrs.values())
    rows = np.empty(0, int) if directed else np.flatnonzero(one_way)
    counts = len(sources), repeats, int((sources == targets).sum()), len(rows)
    reader.decide("direction", describe_counts(num_nodes, *counts, directed))
    return rows


def describe_counts(
    nodes: int, rows: int, repeats: int, loops: int, reverses: int, directed: bool
) -> str:
    """The last line of the summary."""
    direction = "directed" if directed else f"undirected, so {reverses:,} reverses are added"
    return (
        f"{nodes:,} nodes; {rows:,} rows of edges ({repeats:,} repeated and {loops:,} self-loops, "
        f"all kept); {direction}"
    )
