"""The node tables: the roles of their columns, and the look-up of ids in them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy import ndarray as Array

from lightning_gnn._tabular.cells import Cells, any_match, factorize
from lightning_gnn._tabular.headers import Header, is_id, normalize
from lightning_gnn._tabular.table import Table, concatenate
from lightning_gnn.datasets.tables.options import NodeOptions, as_list, for_table, is_position
from lightning_gnn.datasets.tables.reader import MASKS, Reader, short_name
from lightning_gnn.datasets.tables.vocabulary import REPEATABLE_ROLES, ROLE_NAMES, column_named_for
from lightning_gnn.errors import InputError
from lightning_gnn.graph.ids import positions

NODE_ROLES = ("id", "label", "split", "graph_id", "node_type", "time")
# Joins a graph's id to a node's, where ids are unique only within a graph.
KEY_SEPARATOR = "\x1f"
_MASK_ROLES = {normalize(mask): mask for mask in MASKS}


@dataclass(eq=False)
class IdSpace:
    """Nodes among which ids are unique: those of one type, or all of them.

    Attributes:
        name: The node type, or "" for all nodes.
        keys: What edges call each row: its id, perhaps after its graph's.
        num_listed: How many rows came from the user's table. Later ones are known only from edges.
        id_is_guessed: Whether the id column was chosen without a name that says so.
        start: The index of its first node in the graph.
    """

    name: str
    table: Table
    keys: pa.Array
    num_listed: int = 0
    id_is_guessed: bool = False
    start: int = 0

    @staticmethod
    def empty(name: str) -> "IdSpace":
        """The space of a type that has no node table."""
        ids, title = pa.array([], pa.string()), f"{_title(name)} of the edges"
        table = Table(title, [Header("id", "id", "id")], [pa.chunked_array([ids])], lambda _: title)
        table.assign("id", 0)
        return IdSpace(name, table, ids)

    @property
    def nodes(self) -> slice:
        """Its nodes' indices in the graph."""
        return slice(self.start, self.start + len(self.keys))

    def rows_of(self, keys: pa.Array, exact: bool = False) -> Array:
        """The row of each key, or unless ``exact`` of an equivalent spelling of it; or -1."""
        if not len(self.keys):  # spares hashing the keys
            return np.full(len(keys), -1, np.int32)
        if exact:
            return pc.index_in(keys, self.keys).fill_null(-1).to_numpy().copy()
        return positions(keys, self.keys)

    def add(self, keys: pa.Array) -> None:
        """Append nodes that have only an id, and perhaps a graph."""
        table, locate, first_added = self.table, self.table.locate, len(self.keys)
        if table.separator:
            added = f"{table.name}, an added node"
            table.locate = lambda row: locate(row) if row < first_added else added
        if not table.has("graph_id") and any_match(keys[:1], KEY_SEPARATOR):
            table.assign("graph_id", len(table.columns))
            table.headers.append(Header("graph_id", "graph_id", "graphid"))
            table.columns.append(table.columns[0])
        by_role = {"id": keys}
        if table.has("graph_id"):
            parts = pc.split_pattern(keys, KEY_SEPARATOR, max_splits=1)
            by_role = {"graph_id": pc.list_element(parts, 0), "id": pc.list_element(parts, 1)}
        if table.has("node_type"):
            by_role["node_type"] = pa.repeat("unlisted", len(keys))
        for index, column in enumerate(table.columns):
            new_cells = by_role.get(table.roles.get(index, ""))
            if new_cells is None:
                new_cells = pa.nulls(len(keys), column.type)
            else:
                column = Cells(table, index).text()
            table.columns[index] = pa.chunked_array([*column.chunks, new_cells])
        self.keys = pa.concat_arrays([self.keys, keys])

    def other_column_with(self, keys: pa.Array) -> int | None:
        """A column besides the id that holds all these keys, and so could be the id too."""
        for cells in possible_id_columns(self.table):
            if pc.all(pc.is_in(keys, cells.text().combine_chunks())).as_py():
                return cells.index
        return None

    def check_unique(self) -> None:
        """Refuse an id that stands in two rows."""
        values, codes = factorize(self.keys)
        if len(values) < len(codes):
            row = int(np.argmax(codes != np.arange(len(codes))))
            table, name = self.table, id_in_key(self.keys[row].as_py())
            earlier = table.locate(int(codes[row]))
            raise InputError(
                f"{table.locate(row)}: the id {name!r} is already in {earlier} "
                f"(repeats: {len(codes) - len(values):,}). Give each node one row; if "
                f"{table.title(table.index_of('id'))} of {short_name(table)} is not the id, "
                "set id. If nodes of several types share ids, set node_type."
            )


Spaces = dict[str, IdSpace]
"""The id spaces by name, in the order of their nodes."""


def possible_id_columns(table: Table) -> list[Cells]:
    """The first free columns that can be read as text."""
    columns = (Cells(table, index) for index in table.free[:50])
    return [cells for cells in columns if not pa.types.is_nested(cells.raw.type)]


def keys_with_graph(reader: Reader, table: Table, ids: Any) -> Any:
    """The keys of ids that are unique only within the graph that their row names."""
    return pc.binary_join_element_wise(reader.text(table, "graph_id"), ids, KEY_SEPARATOR)


def id_in_key(key: str) -> str:
    """A key without its graph's id."""
    return key.rpartition(KEY_SEPARATOR)[2]


def read_nodes(reader: Reader, options: NodeOptions) -> Spaces:
    """Open the node tables, give their columns roles, and join those of one type."""
    if isinstance(options.nodes, Mapping):
        entries = list(options.nodes.items())
    else:
        entries = [("", source) for source in as_list(options.nodes)]
    tables_by_space: dict[str, list[Table]] = {}
    guessed_in = set()
    for node_type, sources in entries:
        for source in as_list(sources):
            table = reader.open(source, "nodes", _title(node_type))
            _assign_roles(reader, table, node_type, options, only_entry=len(entries) == 1)
            if not table.has("id") and not _assign_id(table, node_type):
                guessed_in.add(table)
            if options.label is None:
                table.assign("label", _label_by_name(reader, table))
            reader.note_roles(table)
            name = node_type or table.headers[table.index_of("id")].namespace
            parts = {name: table} if name else _by_type(reader, table)
            for space_name, part in parts.items():
                tables_by_space.setdefault(space_name, []).append(part)
    if len(tables_by_space) > 1 and "" in tables_by_space:
        raise InputError("Some node tables name their type and some do not. Give {type: file}.")
    spaces = {}
    for name, tables in tables_by_space.items():
        table = concatenate(tables, REPEATABLE_ROLES)
        id_is_guessed = not guessed_in.isdisjoint(tables)
        spaces[name] = IdSpace(name, table, reader.text(table, "id"), len(table), id_is_guessed)
    return spaces


def _by_type(reader: Reader, table: Table) -> dict[str, Table]:
    """A table for each node type if ids repeat, since each type then has its own numbering."""
    if not table.has("node_type") or table.has("graph_id"):
        return {"": table}
    if len(reader.distinct(table, "id")[0]) == len(table):
        return {"": table}
    names, codes = reader.distinct(table, "node_type")
    parts = {}
    for code, name in enumerate(names.to_pylist()):
        rows = np.flatnonzero(codes == code)
        unwanted = {
            index
            for index, role in table.roles.items()
            if role == "node_type"
            or (role == "label" and not len(reader.cells(table, index, rows).distinct()[0]))
        }
        parts[name] = table.select(
            rows, [i for i in range(len(table.columns)) if i not in unwanted]
        )
    return parts


def _title(node_type: str) -> str:
    return f"the {node_type} nodes" if node_type else "the nodes"


def _assign_roles(
    reader: Reader, table: Table, node_type: str, options: NodeOptions, only_entry: bool
) -> None:
    """Assign the columns that options name, and then masks, splits, graphs and types by name."""
    for role in NODE_ROLES:
        option = getattr(options, role)
        # An option for all tables applies only to those that have such a column.
        for_this_table = isinstance(option, Mapping) or (only_entry and role in ("id", "node_type"))
        required = for_this_table and role not in ("label", "time")
        for choice in as_list(for_table(option, node_type)):
            index = table.require(role, choice) if required else table.search(choice)
            meant_for_edges = role == "time" and is_position(choice)
            if not (meant_for_edges or (role == "label" and _is_feature(reader, table, index))):
                table.assign(role, index)
    for index in table.free_named(_MASK_ROLES):
        table.assign(_MASK_ROLES[table.headers[index].normalized], index)
    for role in ("split", "graph_id", "node_type"):
        if getattr(options, role) is None:
            table.assign(role, column_named_for(table, role))


def _assign_id(table: Table, node_type: str) -> bool:
    """Choose the id column. Returns whether it is certain: named so, or without a header."""
    index = column_named_for(table, "id")
    if index is None and node_type:
        word = normalize(node_type)
        singular = word.removesuffix("s")
        index = column_named_for(table, "id", [singular, f"{singular}id", f"{word}id"])
    if index is not None:
        table.assign("id", index)
        return True
    if not table.free:
        raise InputError(f"{table.name} has no column left for the ids. Set id.")
    id_like = [i for i in table.free if table.has_header and is_id(table.headers[i].name)]
    candidates = id_like or [i for i in table.free if not table.headers[i].name]
    table.assign("id", candidates[0] if len(candidates) == 1 else table.free[0])
    return not table.has_header


def _is_feature(reader: Reader, table: Table, index: int | None) -> bool:
    """In new data without labels, a position such as -1 lands on one of the model's features."""
    if index is None or table.has_header or not reader.trained:
        return False
    return any(column.name == table.headers[index].name for column in reader.trained.columns)


def _label_by_name(reader: Reader, table: Table) -> int | None:
    """Beside ``x``, ``y`` is a coordinate. In Gephi's tables, ``Label`` is the node's name."""
    has_x = any(header.normalized == "x" for header in table.headers)
    names = [name for name in ROLE_NAMES["label"] if not (has_x and name == "y")]
    index = column_named_for(table, "label", names)
    if index is None or pa.types.is_nested(table.columns[index].type):
        return index
    cells = reader.cells(table, index)
    values, codes = cells.distinct()
    if len(values) < max(3, 0.9 * len(codes)):
        return index if len(values) else None
    # Nearly all values differ, so they are either names or regression targets.
    numbers = cells.numbers()
    may_be_names = table.headers[index].normalized == "label" and len(codes) > 3
    return None if numbers is None or (may_be_names and not (numbers % 1 > 0).any()) else index
