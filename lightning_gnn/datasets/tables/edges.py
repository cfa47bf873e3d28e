"""The edge tables: the roles of their columns, and the nodes that their ends name."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy import ndarray as Array

from lightning_gnn._tabular.cells import factorize
from lightning_gnn._tabular.table import Table
from lightning_gnn.datasets.tables import nodes
from lightning_gnn.datasets.tables.end_types import EndTypes, assign_type_columns, end_types
from lightning_gnn.datasets.tables.ends import assign_ends
from lightning_gnn.datasets.tables.nodes import IdSpace, Spaces
from lightning_gnn.datasets.tables.options import EdgeOptions, as_list, for_table, is_position
from lightning_gnn.datasets.tables.reader import STAGE_CODES, Reader, short_name
from lightning_gnn.datasets.tables.vocabulary import ENDS, column_named_for
from lightning_gnn.errors import InputError
from lightning_gnn.graph.ids import canonical, compose_accents

_OPTIONAL_ROLES = ("relation", "weight", "time", "split", "graph_id")
EDGE_ROLES = (*ENDS, *_OPTIONAL_ROLES, "edge_label")
# How Matrix Market, KONECT and SNAP say in a file's first comments whether it is directed.
_COMMENTS = rb"(?i)(?:\s*[#%].*\n)*?\s*[#%]+ *"
_DIRECTED = rb"directed(?=.* (graph|network)|\s*[:=]\s*(true|yes)|\s*\n)"
_STATEMENTS = {
    True: _COMMENTS + rb"(MatrixMarket .* general|asym|" + _DIRECTED + rb")\b",
    False: _COMMENTS + rb"(MatrixMarket .* symmetric|sym|undirected(?= graph| network|\s*\n))\b",
}
# The row that gives a matrix's size has been made the last comment.
_MATRIX_SHAPE = re.compile(rb"%%MatrixMarket.*\n(?:%.*\n|\s)*% +(\d+)\s+(\d+)\s+\d+\s*\n")


@dataclass(frozen=True, eq=False)
class EdgeTable:
    """One table of edges.

    Attributes:
        key: Its key in ``edges``: the name of a relation or a stage, or else its position.
        types: The id spaces of the sources and those of the targets.
        directions: What its file says: True for directed, False for undirected, or nothing.
    """

    key: str | int
    table: Table
    types: list[EndTypes]
    directions: set[bool]

    @property
    def type_names(self) -> list[str]:
        """The names of the sources' id spaces, and then those of the targets'."""
        return [name for end in self.types for name in end.names]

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
            _assign_matrix_market(reader, table, options, declared_types, bool(spaces))
            ends_chosen = all(map(table.has, ENDS))
            assign_ends(reader, table, key, spaces)
            assign_type_columns(reader, table, declared_types, spaces)
            directions = _stated_directions(reader, table, options)
            _assign_rest(reader, table, key, options)
            types = end_types(reader, table, declared_types, spaces, ends_chosen)
            edge_tables.append(EdgeTable(key, table, types, directions))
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
        required = (for_this_table and role != "edge_label") or role in ENDS
        table.assign(role, table.require(role, choice) if required else table.search(choice))


def _assign_matrix_market(
    reader: Reader, table: Table, options: EdgeOptions, types: list[str | None], has_nodes: bool
) -> None:
    """A matrix's values are weights. If it is not square, its rows and columns are two types."""
    if table.first_bytes.startswith(b"%%MatrixMarket matrix array"):
        raise InputError(f"{table.name} is a dense matrix. Save it as a sparse one.")
    if not (shape := _MATRIX_SHAPE.match(table.first_bytes)):
        return
    if len(table.columns) == 3 and 2 in table.free and options.edge_features is None:
        table.assign("weight", 2)
    evidence = f"{table.name} has {int(shape[1])} rows and {int(shape[2])} columns."
    is_open = shape[1] != shape[2] and not (any(types) or has_nodes)
    if is_open and reader.applies_new_rule("ids", evidence, "Set source_type and target_type."):
        for index, name in enumerate(("row", "column")):
            table.headers[index] = table.headers[index]._replace(namespace=name)


def _stated_directions(reader: Reader, table: Table, options: EdgeOptions) -> set[bool]:
    """Whether the edges are directed, if the file's comments or Gephi's column ``Type`` say so."""
    directions = set()
    for directed, pattern in _STATEMENTS.items():
        if options.directed is None and (match := re.match(pattern, table.first_bytes)):
            direction = "directed" if directed else "undirected"
            evidence = f"{table.name} says that it is {direction}: {match[1].decode()!r}."
            if not directed or reader.applies_new_rule("direction", evidence, "Set directed."):
                directions.add(directed)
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
    rows_by_end = np.empty((2, len(table)), np.int32)
    # For each type, the cells that name its nodes: their end, their rows and their ids.
    groups: dict[str, list[tuple[int, Any, pa.ChunkedArray]]] = {}
    for side, (names, type_codes) in enumerate(edges.types):
        cells = reader.cells(table, ENDS[side])
        ids = cells.text()
        if ids.null_count:
            cells.refuse(ids.is_null().to_numpy(), "but an edge needs both ends. Remove the row.")
        if table.has("graph_id"):
            ids = nodes.keys_with_graph(reader, table, ids)
        for code, name in enumerate(names):
            of_type = slice(None) if type_codes is None else np.flatnonzero(type_codes == code)
            group = side, of_type, ids if type_codes is None else ids.take(of_type)
            groups.setdefault(name, []).append(group)
    # Hashing the ids is most of the time of loading, so each cell is hashed once.
    for node_type, parts in groups.items():
        space = spaces.setdefault(node_type, IdSpace.empty(node_type))
        chunks = [chunk for *_, ids in parts for chunk in ids.chunks]
        keys, codes = factorize(pa.chunked_array(chunks, pa.string()))
        if not space.num_listed and reader.rules > 1:
            keys, codes = _with_one_spelling(keys, codes)
        cell_codes = np.split(codes, np.cumsum([len(ids) for *_, ids in parts])[:-1])
        # Where a node table lists the ids, 7.0 can only mean its 7. Otherwise that is a guess.
        rows = space.rows_of(
            keys, exact=not space.num_listed or (add_missing and reader.rules == 1)
        )
        unknown = rows < 0
        if unknown.any():
            if not space.num_listed:
                _doubt_spellings(
                    reader, table, pa.concat_arrays([space.keys, keys.filter(unknown)])
                )
            elif add_missing:
                reader.decide("ids", f"  {unknown.sum():,} node(s) added from {short_name(table)}")
            else:
                at_fault = np.full((2, len(table)), -1)
                for (side, of_type, _), part_codes in zip(parts, cell_codes, strict=True):
                    at_fault[side, of_type] = np.where(unknown[part_codes], part_codes, -1)
                raise _unknown_ids(table, space, keys, at_fault)
            rows[unknown] = len(space.keys) + np.arange(unknown.sum())
            space.add(keys.filter(unknown))
        elif space.id_is_guessed and (rival := space.other_column_with(keys)) is not None:
            both = space.table.titles([space.table.index_of("id"), rival])
            raise InputError(f"{both} of {space.table.name} could each be the id. Set id.")
        for (side, of_type, _), part_codes in zip(parts, cell_codes, strict=True):
            rows_by_end[side, of_type] = rows[part_codes]
    return rows_by_end


def _with_one_spelling(keys: pa.Array, codes: Array) -> tuple[pa.Array, Array]:
    """Unicode has two ways to write an accent, which are one text and look alike."""
    composed = compose_accents(keys)
    if composed is keys or len(composed.unique()) == len(keys):
        return keys, codes
    merged, merged_codes = factorize(composed)
    return merged, merged_codes[codes]


def _doubt_spellings(reader: Reader, table: Table, keys: pa.Array) -> None:
    """Spreadsheets and data frames rewrite ids, and without a node table nothing else shows it."""
    spellings = canonical(keys)
    rewritten = pc.not_equal(spellings, keys)
    twice = pc.is_in(spellings.filter(rewritten), keys)
    dotted = keys.filter(pc.match_substring(keys, "."))
    rounded = dotted.filter(pc.match_substring_regex(dotted, r"^\d\.\d+[eE]\+\d+$"))
    if pc.any(twice).as_py():
        pair = [texts.filter(rewritten).filter(twice)[0].as_py() for texts in (spellings, keys)]
        first, second = pair if pair[1].endswith(".0") else map(ascii, pair)
        text = (
            f"{table.name} has the ids {first} and {second}. Ids are text, so these are two nodes."
        )
        reader.doubt("ids", text, "If they are one, spell it alike.")
    elif len(rounded):
        text = f"{table.name} has ids such as {rounded[0]}, which a spreadsheet may have rounded."
        reader.doubt("ids", text, "Export the ids as text.")


def _unknown_ids(table: Table, space: IdSpace, keys: pa.Array, at_fault: Array) -> InputError:
    """The error for the first end that the node table lacks, with the likeliest remedy.

    ``at_fault`` is ``[2, rows]``: the position in ``keys`` of each unknown end, and else -1.
    """
    bad_rows = (at_fault >= 0).any(0)
    row = int(bad_rows.argmax())
    side = int((at_fault[:, row] >= 0).argmax())
    end, key = ENDS[side], keys[int(at_fault[side, row])].as_py()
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
        f"{len(np.unique(at_fault[at_fault >= 0])):,}, in {bad_rows.sum():,} row(s). {remedy}"
    )
