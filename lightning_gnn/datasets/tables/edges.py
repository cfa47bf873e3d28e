"""The edge tables: the roles of their columns, and the nodes that their ends name."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy import ndarray as Array

from lightning_gnn._tabular.cells import factorize
from lightning_gnn._tabular.table import Table
from lightning_gnn.datasets.tables import nodes
from lightning_gnn.datasets.tables.ends import assign_ends, end_types
from lightning_gnn.datasets.tables.nodes import IdSpace, Spaces
from lightning_gnn.datasets.tables.options import EdgeOptions, as_list, for_table, is_position
from lightning_gnn.datasets.tables.reader import STAGE_CODES, Reader, short_name
from lightning_gnn.datasets.tables.vocabulary import ENDS, column_named_for
from lightning_gnn.errors import InputError, warn

_OPTIONAL_ROLES = ("relation", "weight", "time", "split", "graph_id")
EDGE_ROLES = (*ENDS, *_OPTIONAL_ROLES)


@dataclass(frozen=True, eq=False)
class EdgeTable:
    """One table of edges.

    Attributes:
        key: Its key in ``edges``: the name of a relation or a stage, or else its position.
        types: The id space of the sources and that of the targets.
        directions: What its file says: True for directed, False for undirected, or nothing.
    """

    key: str | int
    table: Table
    types: tuple[str, ...]
    directions: set[bool]

    @property
    def stage(self) -> int | None:
        """The stage that the key names, if it does."""
        return STAGE_CODES.get(str(self.key))


def read_edges(reader: Reader, options: EdgeOptions, spaces: Spaces) -> list[EdgeTable]:
    """Open the edge tables and give their columns roles. The ends are not yet looked up."""
    edges = options.edges
    entries = edges if isinstance(edges, Mapping) else dict(enumerate(as_list(edges)))
    if len({key in STAGE_CODES for key in entries}) > 1:
        raise InputError(
            f"The keys of edges, {list(entries)}, mix stages and relations. Use train, "
            "val and test with a relation column, or relations with a split column."
        )
    edge_tables = []
    for key, sources in entries.items():
        name = f"the {key} edges" if isinstance(key, str) else "the edges"
        declared_types = [for_table(options.source_type, key), for_table(options.target_type, key)]
        for source in as_list(sources):
            table = reader.open(source, "edges", name, [space.keys for space in spaces.values()])
            _assign_chosen(table, key, options, len(entries) == 1, has_nodes=bool(spaces))
            assign_ends(reader, table, key, spaces)
            directions = _stated_directions(reader, table, options)
            _assign_rest(reader, table, key, options)
            types = end_types(reader, table, declared_types, spaces)
            edge_tables.append(EdgeTable(key, table, tuple(types), directions))
            reader.note_roles(table)
    return edge_tables


def _assign_chosen(
    table: Table, key: str | int, options: EdgeOptions, only_entry: bool, has_nodes: bool
) -> None:
    """Assign the columns that options name. One that may be meant for another table is optional."""
    for role in EDGE_ROLES:
        option = getattr(options, role)
        choice = for_table(option, key)
        position_in_nodes = has_nodes and role in ("split", "graph_id") and is_position(choice)
        if choice is None or position_in_nodes:
            continue
        maybe_for_nodes = has_nodes and role in nodes.NODE_ROLES
        for_this_table = isinstance(option, Mapping) or (only_entry and not maybe_for_nodes)
        required = for_this_table or role in ENDS
        table.assign(role, table.require(role, choice) if required else table.search(choice))


def _stated_directions(reader: Reader, table: Table, options: EdgeOptions) -> set[bool]:
    """Whether the edges are directed, if Gephi's column ``Type`` says so."""
    directions = set()
    for index in table.free_named(["type"]):
        words = set(map(str.casefold, reader.cells(table, index).distinct()[0].to_pylist()))
        if words and words <= {"directed", "undirected"}:
            table.assign("direction", index)
            if len(words) > 1 and options.directed is None:
                raise InputError(f"{table.name} has directed and undirected edges. Set directed.")
            directions = {words == {"directed"}}
    return directions


def _assign_rest(reader: Reader, table: Table, key: str | int, options: EdgeOptions) -> None:
    """Assign columns by their names. Without a header, each needs an option."""

    def is_filled(index: int) -> bool:
        return reader.cells(table, index).text().null_count < len(table)

    key_is_relation = isinstance(key, str) and key not in STAGE_CODES
    for role in _OPTIONAL_ROLES:
        settled = for_table(getattr(options, role), key) is not None
        if not (settled or (role == "relation" and key_is_relation)):
            index = column_named_for(table, role)
            if index is not None and is_filled(index):
                table.assign(role, index)
    for index in table.free_named(["id", "~id", "edgeid", "label"]):
        table.assign("unused " + table.headers[index].normalized.lstrip("~"), index)
    if table.has_header or for_table(options.edge_features, key) is not None:
        return
    if unexplained := [i for i in table.free if table.headers[i].name and is_filled(i)]:
        raise InputError(
            f"{table.name} has no header to say what {table.titles(unexplained)} holds. "
            "Give its position, counted from 0, as weight, time, relation or edge_features; "
            "edge_features=[] leaves it out."
        )


def look_up_ends(reader: Reader, edges: EdgeTable, spaces: Spaces, add_missing: bool) -> Array:
    """``[2, edges]``: the rows of the sources and of the targets in their id spaces.

    A type without a node table gets the nodes that its edges name.
    """
    table = edges.table
    columns_by_type: dict[str, dict[str, pa.ChunkedArray]] = {}
    for end, node_type in zip(ENDS, edges.types, strict=True):
        cells = reader.cells(table, end)
        ids = cells.text()
        if ids.null_count:
            cells.refuse(ids.is_null().to_numpy(), "but an edge needs both ends. Remove the row.")
        if table.has("graph_id"):
            ids = nodes.keys_with_graph(reader, table, ids)
        columns_by_type.setdefault(node_type, {})[end] = ids
    rows_by_end = []
    # Hashing the ids is most of the time of loading, so each cell is hashed once.
    for node_type, columns in columns_by_type.items():
        space = spaces.setdefault(node_type, IdSpace.empty(node_type))
        chunks = [chunk for column in columns.values() for chunk in column.chunks]
        keys, codes = factorize(pa.chunked_array(chunks, pa.string()))
        codes = codes.reshape(len(columns), len(table))
        rows = space.rows_of(keys)
        unknown = rows < 0
        if unknown.any():
            if not space.num_listed:
                _warn_of_rewritten_numbers(table, keys)
            elif add_missing:
                reader.notes.append(f"  {unknown.sum():,} node(s) added from {short_name(table)}")
            else:
                raise _unknown_ids(table, space, list(columns), keys, codes, unknown)
            rows[unknown] = len(space.keys) + np.arange(unknown.sum())
            space.add(keys.filter(unknown))
        elif space.id_is_guessed and (rival := space.other_column_with(keys)) is not None:
            both = space.table.titles([space.table.index_of("id"), rival])
            raise InputError(f"{both} of {space.table.name} could each be the id. Set id.")
        rows_by_end.append(rows[codes])
    return np.concatenate(rows_by_end)


def _warn_of_rewritten_numbers(table: Table, keys: pa.Array) -> None:
    """Spreadsheets and data frames rewrite ids, and without a node table nothing else shows it."""
    dotted = keys.filter(pc.match_substring(keys, "."))
    integers = pc.utf8_slice_codeunits(dotted.filter(pc.ends_with(dotted, ".0")), 0, -2)
    rounded = dotted.filter(pc.match_substring_regex(dotted, r"^\d\.\d+[eE]\+\d+$"))
    if len(integers) and len(twice := integers.filter(pc.is_in(integers, keys))):
        name = twice[0].as_py()
        warn(f"{table.name} has the ids {name} and {name}.0. Ids are text, so these are two nodes.")
    elif len(rounded):
        warn(f"{table.name} has ids such as {rounded[0]}, which a spreadsheet may have rounded.")


def _unknown_ids(
    table: Table, space: IdSpace, ends: list[str], keys: pa.Array, codes: Array, unknown: Array
) -> InputError:
    """The error for the first end that the node table lacks, with the likeliest remedy.

    ``codes`` is ``[ends, rows]`` and indexes ``keys``, of which ``unknown`` is a mask.
    """
    bad_rows = unknown[codes].any(0)
    row = int(bad_rows.argmax())
    side = unknown[codes[:, row]].argmax()
    end, key = ends[side], keys[int(codes[side, row])].as_py()
    listed_columns = [
        cells.index
        for cells in nodes.possible_id_columns(table)
        if not cells.text().null_count and (space.rows_of(cells.distinct()[0]) >= 0).all()
    ]
    spellings = pa.array({key.lstrip("0"), key.removesuffix(".0"), f"{key}.0", key.casefold()})
    similar = space.keys.filter(pc.is_in(pc.utf8_lower(space.keys), spellings))

    node_table, remedy = space.table, "List them there, or set add_missing_nodes=True."
    if (rival := space.other_column_with(keys)) is not None:
        title = node_table.title(rival)
        remedy = f"All are in {title} of {short_name(node_table)}: set id to that."
    elif listed_columns:
        title = table.title(listed_columns[0])
        remedy = f"All of {title} are there: did you mean that as {end}? {remedy}"
    elif len(similar):
        remedy = f"There is {similar[0].as_py()!r}, but ids are compared as text. {remedy}"
    return InputError(
        f"{table.locate(row)}: the {end} {nodes.id_in_key(key)!r} is not in "
        f"{node_table.title(node_table.index_of('id'))} of {node_table.name}. Unknown ids: "
        f"{unknown.sum():,}, in {bad_rows.sum():,} row(s). {remedy}"
    )
