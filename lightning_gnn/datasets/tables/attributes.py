"""Join the columns of several tables into the attributes of a graph's nodes and edges."""

import unicodedata
from typing import Any

import numpy as np
from numpy import ndarray as Array

from lightning_gnn._tabular.table import Table, concatenate
from lightning_gnn.datasets.tables import label_rows, labels, times
from lightning_gnn.datasets.tables.edges import EdgeTable
from lightning_gnn.datasets.tables.nodes import IdSpace, Spaces
from lightning_gnn.datasets.tables.options import LabelOptions
from lightning_gnn.datasets.tables.reader import Reader, short_name, stage_masks
from lightning_gnn.datasets.tables.vocabulary import REPEATABLE_ROLES
from lightning_gnn.errors import InputError

# The key under which a model remembers the node type whose labels were in time.
ENTITY = "entity"


def node_codes(reader: Reader, spaces: Spaces, role: str) -> tuple[tuple[str, ...], Array]:
    """The sorted names of the nodes' types or graphs, and each node's position among them."""
    return _sorted_codes(reader, [(space.table, name) for name, space in spaces.items()], role)


def _sorted_codes(
    reader: Reader, tables: list[tuple[Table, str]], role: str
) -> tuple[tuple[str, ...], Array]:
    """The sorted names in a column, and the codes of all tables' rows.

    Each table comes with the name that its rows get if it has no such column.
    """
    parts = []
    for table, default in tables:
        if table.has(role):
            values, codes = reader.distinct(table, role)
            parts.append((values.to_pylist(), codes))
        else:
            parts.append(([default], np.zeros(len(table), np.int8)))
    names = sorted({name for values, _ in parts for name in values})
    if role != "graph_id":
        _doubt_similar_types(reader, names)
    code_of = {name: code for code, name in enumerate(names)}
    recoded = [np.array([code_of[v] for v in values], np.int64)[codes] for values, codes in parts]
    return tuple(names), np.concatenate(recoded)


def _doubt_similar_types(reader: Reader, names: list[str]) -> None:
    first_spellings: dict[str, str] = {}
    for name in names:
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        first = first_spellings.setdefault(plain, name)
        if first != name:
            text = f"{first!r} and {name!r} are taken for two types."
            reader.doubt("types", text, "If they are one, spell it alike.")
            return


def node_attributes(
    reader: Reader,
    spaces: Spaces,
    options: LabelOptions,
    num_nodes: int,
    labelled: bool,
    time_is_open: bool,
) -> tuple[dict[str, Array], tuple[str, ...], tuple[IdSpace, Table] | None]:
    """The nodes' labels and masks, and the names of the classes. It may find their time too.

    A file of labels in time is only opened, and returned with the id space that it names.
    """
    in_time = None
    stages = {space: reader.stages(space.table) for space in spaces.values()}
    with_labels = [space for space in spaces.values() if space.table.has("label")]
    node_labels = None
    if labelled and options.label_file:
        node_type, source = options.label_file
        if node_type is None and len(spaces) > 1:
            raise InputError("There are several node types. Give label as {type: file}.")
        space = spaces[node_type or next(iter(spaces))]
        table, file_stages = reader.open(source, "label", "the labels", [space.keys]), None
        if _are_in_time(reader, table, options):
            label_rows.assign_roles(reader, table, options.label_columns, _id_names(space))
            in_time, labelled = (space, table), False
        else:
            node_labels, file_stages = labels.from_file(reader, table, space, options)
        if file_stages is not None:
            if stages[space] is not None:
                raise InputError("Both the node table and the label file have a split. Remove one.")
            stages[space] = file_stages
    elif labelled and with_labels:
        space, *rivals = with_labels
        if rivals:
            raise InputError(
                f"The types {space.name!r} and {rivals[0].name!r} both have labels. Choose one: "
                "give label as {type: column}."
            )
        node_labels = labels.from_columns(reader, space.table, options.classes)
    if labelled and options.classes is not None and (not node_labels or node_labels.is_regression):
        raise InputError("classes has no effect, since no labels are read as classes. Set label.")

    attributes = {}
    if node_labels:
        attributes["y"] = node_labels.scatter(space.nodes, num_nodes)
        reader.decide("labels", f"  labels: {node_labels}", node_labels.stated)
    all_stages = np.full(num_nodes, -1, np.int8)
    for space, space_stages in stages.items():
        if space_stages is not None:
            all_stages[space.nodes] = space_stages
    attributes |= stage_masks(all_stages)
    times.assign_node_times(reader, {s.table: stages[s] for s in spaces.values()}, time_is_open)
    return attributes, node_labels.classes if node_labels else (), in_time


def _id_names(space: IdSpace) -> list[str]:
    return [space.table.headers[space.table.index_of("id")].normalized]


def _are_in_time(reader: Reader, table: Table, options: LabelOptions) -> bool:
    """Whether a label file has a time, beside a graph that has times too."""
    if reader.trained:
        return ENTITY in reader.memory.training
    if options.label_columns is not None:
        return len(options.label_columns) == len(label_rows.ROLES)
    if reader.rules == 1 or not any(other.has("time") for other in reader.tables):
        return False
    index = label_rows.time_column(reader, table)
    return index not in (None, 0) and len(table.free) > 2


def time_attributes(
    reader: Reader,
    spaces: Spaces,
    edge_tables: list[EdgeTable],
    options: times.TimeOptions,
    label_table: Table | None,
) -> tuple[dict[str, Array], dict[str, Array], Array | None]:
    """``node_time``, ``edge_time`` and the labels' times, each if the tables have it."""
    keys: dict[Table, tuple] = {edges.table: (edges.key, "edges") for edges in edge_tables}
    keys |= {space.table: (name, "nodes") for name, space in spaces.items()}
    keys |= {} if label_table is None else {label_table: ("label",)}
    by_table: dict[Table, Any] = {
        table: times.read_times(
            reader, table, options.unit_of(table, *key), options.time_resolution
        )
        for table, key in keys.items()
    }
    timed = {table: values for table, values in by_table.items() if values is not None}
    options.check_used({table: keys[table] for table in timed})
    times.compare_units(reader, timed)

    def fill_in(tables: list[Table]) -> None:
        """A whole type or relation without times has always existed."""
        for table in [t for t in tables if t not in timed] if timed.keys() & tables else ():
            by_table[table] = np.full(len(table), min(each.min() for each in timed.values()) - 1)
            reader.decide("time", f"  {short_name(table)} has no time, and so has always existed")

    fill_in([space.table for space in spaces.values()])
    relations = [edges.key for edges in edge_tables if edges.stage is None]
    if len({key for key in relations if isinstance(key, str)}) == len(edge_tables):
        fill_in([edges.table for edges in edge_tables])
    of_nodes = [by_table[s.table] for s in spaces.values() if by_table[s.table] is not None]
    of_edges = _in_all_or_none("time", {e.table: by_table[e.table] for e in edge_tables})
    node_times = {"node_time": np.concatenate(of_nodes)} if of_nodes else {}
    return node_times, of_edges, None if label_table is None else by_table[label_table]


def edge_labels(
    reader: Reader, edge_tables: list[EdgeTable], classes: list[str] | None
) -> dict[str, Array]:
    """``edge_label``, if some table has it. It is missing in the rows of the others."""
    if not any(edges.table.has("edge_label") for edges in edge_tables):
        return {}
    table = concatenate([edges.table for edges in edge_tables], REPEATABLE_ROLES)
    return {"edge_label": labels.of_edges(reader, table, classes).y}


def edge_attributes(
    reader: Reader, edge_tables: list[EdgeTable]
) -> tuple[dict[str, Array], tuple[str, ...]]:
    """The type, weight and stage of all tables' rows; and the names of the relations."""
    attributes = {}
    relations: tuple[str, ...] = ()
    tables = [edges.table for edges in edge_tables]
    defaults = [(edges.table, _default_relation(edges, edge_tables)) for edges in edge_tables]
    if any(name or table.has("relation") for table, name in defaults):
        relations, attributes["edge_type"] = _sorted_codes(reader, defaults, "relation")

    unweighted = [table for table in tables if not table.has("weight")]
    if len(unweighted) < len(tables):
        attributes["edge_weight"] = np.concatenate([_weights(reader, table) for table in tables])
        if unweighted:
            reader.decide("weights", f"  the edges of {unweighted[0].name} have the weight 1")
    attributes |= _in_all_or_none("split", {e.table: _stages(reader, e) for e in edge_tables})
    return attributes, relations


def _default_relation(edges: EdgeTable, edge_tables: list[EdgeTable]) -> str:
    """The relation of a table without such a column: its key, or else the types that it joins."""
    if edges.key and isinstance(edges.key, str) and edges.stage is None:
        return edges.key
    if edges.table.has("source type") and edges.table.has("relation"):
        return ""
    if any(peer.type_names != edges.type_names for peer in edge_tables):
        return " to ".join(edges.type_names)
    if not edges.table.has("relation") and any(peer.table.has("relation") for peer in edge_tables):
        raise InputError(f"{edges.table.name} has no relation column, unlike others. Give it one.")
    return ""


def _in_all_or_none(role: str, by_table: dict[Table, Any]) -> dict[str, Array]:
    """The attribute ``edge_ROLE`` if all tables have values for it, and nothing if none has."""
    having = [table for table in by_table if by_table[table] is not None]
    lacking = [table for table in by_table if table not in having]
    if having and lacking:
        raise InputError(
            f"{having[0].name} has a {role} column, and {lacking[0].name} has none. "
            "Give all files one, or list the column in ignore."
        )
    return {f"edge_{role}": np.concatenate(list(by_table.values()))} if having else {}


def _weights(reader: Reader, table: Table) -> Array:
    if not table.has("weight"):
        return np.ones(len(table), np.float32)
    cells = reader.cells(table, "weight")
    weights = cells.parse("number")
    cells.refuse(
        np.isnan(weights), "but each edge needs its weight. Fill it in, or remove the row."
    )
    cells.refuse(np.abs(weights) > 1e38, "too large for a weight. Scale the weights.")
    return weights.astype(np.float32)


def _stages(reader: Reader, edges: EdgeTable) -> Array | None:
    stages = reader.stages(edges.table)
    if edges.stage is None:
        return stages
    if stages is not None and (stages != edges.stage).any():
        raise InputError(
            f"{edges.table.name} is given as {edges.key}, but its split column differs."
        )
    return np.full(len(edges.table), edges.stage, np.int8)
