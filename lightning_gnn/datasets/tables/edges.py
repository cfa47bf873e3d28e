"""The edge tables: the roles of their columns, and the nodes that their ends name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy import ndarray as Array

from lightning_gnn._tabular.cells import Cells, factorised
from lightning_gnn._tabular.reader import STAGE_OF, Reader, listed, pick, short
from lightning_gnn._tabular.table import Table
from lightning_gnn.datasets.tables.ends import ENDS, assign_ends, end_types
from lightning_gnn.datasets.tables.nodes import JOINT, Space, keyed_by_graph
from lightning_gnn.errors import InputError, warn


@dataclass(eq=False)
class EdgeTable:
    """One file of edges.

    Attributes:
        key: Its key in ``edges``: a relation's or a stage's name, or else its position.
        types: The id space of each end.
        ends: For each end, the rows in that space.
        directed: What a column of the table says about direction, if any does.
    """

    key: str | int
    table: Table
    types: list[str]
    ends: list[Array]
    directed: bool | None = None

    @property
    def stage(self) -> int | None:
        return STAGE_OF.get(str(self.key))


def read_edges(
    reader: Reader, edges: Any, options: Mapping[str, Any], spaces: dict[str, Space]
) -> list[EdgeTable]:
    """Open the tables and give their columns roles. The ends are not yet looked up."""
    given = list(edges.items() if isinstance(edges, Mapping) else enumerate(listed(edges)))
    if len({key in STAGE_OF for key, _ in given}) > 1:
        raise InputError(
            f"The keys of edges, {[key for key, _ in given]}, mix stages and relations. Use train, "
            "val and test with a relation column, or relations with a split column."
        )
    found = []
    for key, sources in given:
        for source in listed(sources):
            name = f"the {key} edges" if isinstance(key, str) else "the edges"
            table = reader.open(source, "edges", name, [space.keys for space in spaces.values()])
            own = {role: pick(value, key) for role, value in options.items()}
            certain = {role for role, value in options.items() if isinstance(value, Mapping)}
            directed = _assign(reader, table, key, own, spaces, certain, alone=len(given) == 1)
            types = end_types(reader, table, [own[f"{end}_type"] for end in ENDS], spaces)
            found.append(EdgeTable(key, table, types, [], directed))
            reader.note_roles(table)
    return found


def _assign(
    reader: Reader,
    table: Table,
    key: str | int,
    options: dict[str, Any],
    spaces: dict[str, Space],
    for_this_file: set[str],
    alone: bool,
) -> bool | None:
    for role in (*ENDS, "relation", "weight", "time", "split", "graph_id"):
        if (choice := options[role]) is not None:
            # A name may be meant for other tables, and a shared option's position for the nodes'.
            shared = role in ("time", "split", "graph_id") and spaces
            if shared and role != "time" and str(choice).lstrip("-").isdecimal():
                continue
            certain = role in (*ENDS, *for_this_file) or (alone and not shared)
            index = table.find(role, choice) if certain else table.search(choice)
            if index is not None:
                table.assign(role, index)
    assign_ends(reader, table, key, spaces)
    directed = None
    for index in (i for i in table.free if table.headings[i].word == "type"):  # Gephi's
        said = {value.casefold() for value in reader.cells(table, index).distinct()[0].to_pylist()}
        if said and said <= {"directed", "undirected"}:
            table.assign("direction", index)
            if len(said) > 1 and options["directed"] is None:
                raise InputError(f"{table.name} has directed and undirected edges. Set directed.")
            directed = said == {"directed"}
    for role in ("relation", "weight", "time", "split", "graph_id"):
        settled = role == "relation" and isinstance(key, str) and key not in STAGE_OF
        found = None if settled or options[role] is not None else table.obvious(role)
        if found is not None and len(reader.cells(table, found).text().drop_null()):
            table.assign(role, found)
    for index in table.free:
        if table.headings[index].word in ("id", "~id", "edgeid", "label"):
            table.assign("unused " + table.headings[index].word.lstrip("~"), index)
    if not table.named and options["edge_features"] is None:
        columns = (i for i in table.free if table.headings[i].name)
        filled = [i for i in columns if len(reader.cells(table, i).text().drop_null())]
        if filled:
            raise InputError(
                f"{table.name} has no header to say what {table.titles(filled)} holds. "
                "Give its position, counted from 0, as weight, time, relation or edge_features; "
                "edge_features=[] leaves it out."
            )
    return directed


def look_up(reader: Reader, edges: EdgeTable, spaces: dict[str, Space], add: bool) -> None:
    """Find the node of each end. A type without a table gets the nodes that its edges name."""
    table, columns = edges.table, []
    for end in ENDS:
        cells = reader.cells(table, table.column_of(end))
        if (column := cells.text()).null_count:
            cells.refuse(
                column.is_null().to_numpy(), "but an edge needs both ends. Remove the row."
            )
        by_graph = table.role_of("graph_id") is not None
        columns.append(keyed_by_graph(reader, table, column) if by_graph else column)
    # Hashing the ids is most of the time of loading, so each cell is hashed once.
    for sides in [(0, 1)] if edges.types[0] == edges.types[1] else [(0,), (1,)]:
        space = spaces.setdefault(edges.types[sides[0]], Space.empty(edges.types[sides[0]]))
        chunks = [chunk for side in sides for chunk in columns[side].chunks]
        keys, codes = factorised(pa.chunked_array(chunks, pa.string()))
        rows = space.find(keys)
        if (unknown := rows < 0).any():
            if not space.listed:
                _warn_of_rewritten_numbers(table, keys)
            if space.listed and not add:
                _refuse(edges, space, sides, keys, codes, unknown)
            rows[unknown] = len(space.keys) + np.arange(unknown.sum())
            space.add(keys.filter(unknown))
            if space.listed:
                reader.notes.append(f"  {int(unknown.sum()):,} node(s) added from {short(table)}")
        elif space.guessed and len(keys) and (others := space.columns_with(keys)):
            both = space.table.titles([space.table.column_of("id"), others[0]])
            raise InputError(f"{both} of {space.table.name} could each be the id. Set id.")
        edges.ends += np.split(rows[codes], len(sides))


def _warn_of_rewritten_numbers(table: Table, keys: pa.Array) -> None:
    """Spreadsheets and data frames rewrite ids, and without a node table nothing else shows it."""
    dotted = keys.filter(pc.match_substring(keys, "."))
    whole = pc.utf8_slice_codeunits(dotted.filter(pc.ends_with(dotted, ".0")), 0, -2)
    rounded = dotted.filter(pc.match_substring_regex(dotted, r"^\d\.\d+[eE]\+\d+$"))
    if len(whole) and len(twice := whole.filter(pc.is_in(whole, keys))):
        name = twice[0].as_py()
        warn(f"{table.name} has the ids {name} and {name}.0. Ids are text, so these are two nodes.")
    elif len(rounded):
        warn(f"{table.name} has ids such as {rounded[0]}, which a spreadsheet may have rounded.")


def _refuse(
    edges: EdgeTable,
    space: Space,
    sides: tuple[int, ...],
    keys: pa.Array,
    codes: Array,
    unknown: Array,
) -> None:
    table, nodes = edges.table, space.table
    bad = unknown[codes].reshape(len(sides), -1)
    row = int(bad.any(0).argmax())
    side = int(bad[:, row].argmax())
    end, name = ENDS[sides[side]], keys[int(codes[side * len(table) + row])].as_py()
    remedy = "List them there, or set add_missing_nodes=True."
    fitting = [
        index
        for index in table.free[:50]
        if not pa.types.is_nested(table.columns[index].type)
        if (space.find(Cells(table, index).distinct()[0]) >= 0).all()
        if not Cells(table, index).text().null_count
    ]
    if others := space.columns_with(keys):
        remedy = f"All are in {nodes.title(others[0])} of {short(nodes)}: set id to that."
    elif fitting:
        remedy = f"All of {table.title(fitting[0])} are there: did you mean that as {end}? {remedy}"
    else:
        forms = {name.lstrip("0"), name.removesuffix(".0"), f"{name}.0", name.casefold()}
        lower = pc.utf8_lower(space.keys)
        if (near := pc.index(pc.is_in(lower, pa.array(forms, lower.type)), True).as_py()) >= 0:
            remedy = (
                f"There is {space.keys[near].as_py()!r}, but ids are compared as text. {remedy}"
            )
    raise InputError(
        f"{table.place(row)}: the {end} {name.rpartition(JOINT)[2]!r} is not in "
        f"{nodes.title(nodes.column_of('id'))} of {nodes.name}. Unknown ids: "
        f"{int(unknown.sum()):,}, in {int(bad.any(0).sum()):,} row(s). {remedy}"
    )
