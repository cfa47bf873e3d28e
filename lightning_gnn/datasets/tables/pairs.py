"""A table that names pairs of a graph's nodes, such as the links to score."""

from typing import Any

from lightning_gnn._tabular.dialect import TextFormat
from lightning_gnn._tabular.memory import Memory
from lightning_gnn._tabular.table import Table
from lightning_gnn.datasets.tables.reader import Reader
from lightning_gnn.datasets.tables.times import read_times
from lightning_gnn.datasets.tables.vocabulary import ENDS, assign_by_name, vocabulary_with
from lightning_gnn.errors import InputError

_ROLES = (*ENDS, "relation", "time")


def remember_columns(reader: Reader, edges: Table, unit: str | None, period: str | None) -> None:
    """Note the edge table's column names and its times' options, so that pairs are read alike."""
    for name, value in (("time_unit", unit), ("time_resolution", period)):
        if value is not None:
            reader.memory.decided[f"option {name}"] = value
    for role in filter(edges.has, _ROLES):
        if edges.has_header:
            reader.memory.decided[f"column {role}"] = edges.headers[edges.index_of(role)].name
    if reader.date_format:
        reader.memory.decided["date_format"] = reader.date_format


def read_pairs(source: Any, remembered: dict[str, str]) -> dict[str, Any]:
    """The table's columns by role, as ``TablesDataset.read_pairs`` describes them.

    A column is named for its role or as in the graph's edges. It is never taken by position.
    """
    names = {role: [role, remembered.get(f"column {role}") or role] for role in _ROLES}
    vocabulary = vocabulary_with(name for pair in names.values() for name in pair)
    formats = {"edges": TextFormat(header=True)}
    reader = Reader(formats, vocabulary, Memory(remembered), remembered.get("date_format"))
    table = reader.open(source, "edges", "the table")
    for role, candidates in names.items():
        if matches := [index for index in map(table.search, candidates) if index in table.free]:
            table.assign(role, matches[0])
        elif role in ENDS:
            raise InputError(
                f"{table.name} has no column {' or '.join(dict.fromkeys(candidates))}, only "
                f"{table.titles(range(len(table.columns)))}. Name two of them source and target."
            )
        assign_by_name(table, role)
    unit, period = (remembered.get(f"option {name}") for name in ("time_unit", "time_resolution"))
    columns = {"time": read_times(reader, table, unit, period), "unused": table.titles(table.free)}
    return columns | {role: reader.text(table, role) for role in filter(table.has, _ROLES[:3])}
