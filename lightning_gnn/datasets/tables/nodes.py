"""The node tables, and the look-up of ids in them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy import ndarray as Array

from lightning_gnn._tabular import headers
from lightning_gnn._tabular.cells import Cells, factorised
from lightning_gnn._tabular.reader import STAGES, Reader, listed, pick, short
from lightning_gnn._tabular.table import Table, stacked
from lightning_gnn.errors import InputError

# Joins a graph's id to a node's, where ids are unique only within a graph.
JOINT = "\x1f"


@dataclass(eq=False)
class Space:
    """Nodes among which ids are unique: one type, or all nodes.

    Attributes:
        keys: What edges name each row by.
        listed: How many rows came from the user's table. Later ones are known only from edges.
        guessed: Whether the id column was chosen by its position alone.
        start: The index of its first node in the graph.
    """

    name: str
    table: Table
    keys: pa.Array
    listed: int
    guessed: bool = False
    start: int = 0

    @staticmethod
    def empty(name: str) -> "Space":
        ids, title = pa.array([], pa.string()), f"the {name + ' ' * bool(name)}nodes of the edges"
        table = Table(title, [headers.parse("id")], [pa.chunked_array([ids])], lambda _: title)
        table.assign("id", 0)
        return Space(name, table, ids, 0)

    def find(self, keys: pa.Array) -> Array:
        """The row of each key, or -1."""
        if not len(self.keys):
            return np.full(len(keys), -1, np.int32)
        return pc.index_in(keys, self.keys).fill_null(-1).to_numpy().copy()

    def add(self, keys: pa.Array) -> None:
        """Append nodes that have only an id, and perhaps a graph."""
        table, cells = self.table, {"id": keys}
        if (
            table.role_of("graph_id") is not None
            or pc.any(pc.match_substring(keys[:1], JOINT)).as_py()
        ):
            parts = pc.split_pattern(keys, JOINT, max_splits=1)
            cells = {"graph_id": pc.list_element(parts, 0), "id": pc.list_element(parts, 1)}
        if "graph_id" in cells and table.role_of("graph_id") is None:
            table.assign("graph_id", len(table.columns))
            table.headings.append(headers.parse("graph_id"))
            table.columns.append(table.columns[0])
        if table.role_of("node_type") is not None:
            cells["node_type"] = pa.array(["unlisted"] * len(keys))
        known = {role: Cells(table, table.column_of(role)).text() for role in cells}
        table.pad(len(keys))
        for role, values in cells.items():
            table.columns[table.column_of(role)] = pa.chunked_array([*known[role].chunks, values])
        self.keys = pa.concat_arrays([self.keys, keys])

    def columns_with(self, keys: pa.Array) -> list[int]:
        """The other columns of the table that hold all these ids."""
        table, found = self.table, []
        for index in (i for i in table.free[:50] if not pa.types.is_nested(table.columns[i].type)):
            if pc.all(pc.is_in(keys, Cells(table, index).text().combine_chunks())).as_py():
                found.append(index)
        return found


def read_nodes(reader: Reader, nodes: Any, options: Mapping[str, Any]) -> dict[str, Space]:
    """The id spaces by name. ``options`` holds the choices of columns, by role."""
    given = nodes.items() if isinstance(nodes, Mapping) else [("", each) for each in listed(nodes)]
    by_space: dict[str, list[tuple[Table, bool]]] = {}
    for key, sources in given:
        for source in listed(sources):
            table = reader.open(source, "nodes", f"the {key + ' ' * bool(key)}nodes")
            guessed = _assign(reader, table, key, options, alone=len(given) == 1)
            declared = table.headings[table.column_of("id")].space
            by_space.setdefault(key or declared, []).append((table, guessed))
            reader.note_roles(table)
    if len(by_space) > 1 and "" in by_space:
        raise InputError("Some node tables name their type and some do not. Give {type: file}.")
    spaces = {}
    for name, own in by_space.items():
        table = stacked([table for table, _ in own])
        keys = reader.names(table, "id")
        spaces[name] = Space(name, table, keys[0].take(keys[1]), len(table), any(g for _, g in own))
    return spaces


def _assign(
    reader: Reader, table: Table, key: str, options: Mapping[str, Any], alone: bool
) -> bool:
    """Give the columns their roles. Returns whether the id is a guess."""
    for role in ("id", "label", "split", "graph_id", "node_type", "time"):
        for choice in listed(pick(options[role], key)):
            # An option for all tables applies to those that have such a column.
            certain = isinstance(options[role], Mapping) or (alone and role in ("id", "node_type"))
            if role == "time" and (
                table.search(choice) is None or str(choice).lstrip("-").isdecimal()
            ):
                continue
            index = (
                table.find(role, choice) if certain and role != "label" else table.search(choice)
            )
            if index is not None and not (role == "label" and _is_feature(reader, table, index)):
                table.assign(role, index)
    for index in table.free:
        if (mask := table.headings[index].word.removesuffix("mask")) in STAGES and table.headings[
            index
        ].word != mask:
            table.assign(f"{mask}_mask", index)
    for role in ("split", "graph_id", "node_type"):
        if options[role] is None and (index := table.obvious(role)) is not None:
            table.assign(role, index)
    guessed = False
    if table.role_of("id") is None:
        stem = headers.word(key).removesuffix("s")
        index = table.obvious("id")
        if index is None and key:
            index = table.obvious("id", [stem, f"{stem}id", f"{headers.word(key)}id"])
        if index is None:
            named = [i for i in table.free if table.named and headers.is_id(table.headings[i].name)]
            if not table.free:
                raise InputError(f"{table.name} has no column left for the ids. Set id.")
            named = named or [i for i in table.free if not table.headings[i].name]
            index, guessed = named[0] if len(named) == 1 else table.free[0], table.named
        table.assign("id", index)
    if options["label"] is None and (index := _obvious_label(reader, table)) is not None:
        table.assign("label", index)
    return guessed


def _is_feature(reader: Reader, table: Table, index: int) -> bool:
    """In a table without labels, a position such as -1 lands on one of a model's features."""
    names = {column.name for column in reader.model.columns} if reader.model else ()
    return not table.named and table.headings[index].name in names


def _obvious_label(reader: Reader, table: Table) -> int | None:
    """Beside ``x``, ``y`` is a coordinate. In Gephi's tables, ``Label`` is the node's name."""
    beside_x = any(heading.word == "x" for heading in table.headings)
    words = [word for word in headers.ROLES["label"] if not (word == "y" and beside_x)]
    if (index := table.obvious("label", words)) is None:
        return None
    cells = reader.cells(table, index)
    if pa.types.is_nested(cells.raw.type):
        return index
    values, codes = cells.distinct()
    if len(values) < max(3, 0.9 * len(codes)):
        return index if len(values) else None
    numbers = cells.numbers()
    name_like = table.headings[index].word == "label" and len(codes) > 3
    return None if numbers is None or (name_like and not (numbers % 1 > 0).any()) else index


def keyed_by_graph(reader: Reader, table: Table, ids: pa.ChunkedArray | pa.Array) -> Any:
    values, codes = reader.names(table, "graph_id")
    return pc.binary_join_element_wise(values.take(codes), ids, JOINT)


def check_distinct(space: Space) -> None:
    values, codes = factorised(pa.chunked_array([space.keys]))
    if len(values) < len(codes):
        row = int(np.argmax(codes != np.arange(len(codes))))
        table, name = space.table, space.keys[row].as_py().rpartition(JOINT)[2]
        raise InputError(
            f"{table.place(row)}: the id {name!r} is already in {table.place(int(codes[row]))} "
            f"(repeats: {len(codes) - len(values):,}). Give each node one row; if "
            f"{table.title(table.column_of('id'))} of {short(table)} is not the id, set id."
        )
