"""A table that names pairs of a graph's nodes, such as the links to score."""

from collections.abc import Mapping
from typing import Any

from lightning_gnn._tabular import headers
from lightning_gnn._tabular.memory import Memory
from lightning_gnn._tabular.reader import Reader
from lightning_gnn._tabular.text import Format
from lightning_gnn.datasets.tables.ends import ENDS
from lightning_gnn.errors import InputError

ROLES = (*ENDS, "relation", "time")


def read_pairs(source: Any, reading: Mapping[str, str]) -> dict[str, Any]:
    """By role, the columns that the table has: text, but for the times. ``unused`` names the rest.

    Columns are named for their roles or as in the graph's edges, and never taken by position.
    """
    names = {role: [n for n in (role, reading.get(f"column {role}")) if n] for role in ROLES}
    wanted = {headers.word(name) for own in names.values() for name in own}
    forms, dates = {"edges": Format(None, True, None, None)}, reading.get("date_format")
    reader = Reader(forms, [], Memory(dict(reading)), wanted, [], None, dates, {}, None)
    table = reader.open(source, "edges", "the table")
    for role, own in names.items():
        found = [index for index in map(table.search, own) if index in table.free]
        index = found[0] if found else None if role in ENDS else table.obvious(role)
        if index is not None:
            table.assign(role, index)
        elif role in ENDS:
            raise InputError(
                f"{table.name} has no column {' or '.join(dict.fromkeys(own))}, only "
                f"{table.titles(range(len(table.columns)))}. Name two of them source and target."
            )
    if not len(table):
        raise InputError(f"{table.name} has no rows. List some pairs.")
    columns = {
        "time": reader.times(table),
        "unused": table.titles(table.free) if table.free else "",
    }
    for role in (role for role in ROLES[:3] if table.role_of(role) is not None):
        values, codes = reader.names(table, role)
        columns[role] = values.take(codes)
    return columns
