"""The table with a row for each graph of a collection."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray as Array

from lightning_gnn._tabular.reader import STAGES, Reader, listed
from lightning_gnn.datasets.tables import labels
from lightning_gnn.errors import InputError


@dataclass(frozen=True, eq=False)
class Graphs:
    """The graphs in the table's order: their ids, ``y`` and masks, and the names of the classes."""

    names: tuple[str, ...]
    attributes: dict[str, Array]
    classes: tuple[str, ...]

    def places(self, names: tuple[str, ...]) -> Array:
        """The row of each of the nodes' graphs."""
        place = {name: row for row, name in enumerate(self.names)}
        if lacking := [name for name in names if name not in place]:
            raise InputError(
                f"The graph {lacking[0]!r} has nodes, but is not in the table of graphs (graphs "
                f"like it: {len(lacking):,}). List it there, with an empty label if it has none. "
                "To predict for new graphs, set graphs to null."
            )
        return np.array([place[name] for name in names], np.int64)


def read_graphs(reader: Reader, given: Any, labelled: bool) -> Graphs:
    """From the option ``graphs`` of the dataset ``given``."""
    table = reader.open(given.graphs, "label", "the graphs")
    for role in ("graph_id", "split"):
        if (choice := getattr(given, role)) is not None and (
            index := table.search(choice)
        ) is not None:
            table.assign(role, index)
    if given.split is not None and table.role_of("split") is None and reader.model is None:
        table.find("split", given.split)
    for choice in listed(given.label):
        if (index := table.find("label", choice) if labelled else table.search(choice)) is not None:
            table.assign("label", index)
    for role, like in (
        ("graph_id", "graph_id"),
        ("graph_id", "id"),
        ("split", "split"),
        ("label", "label"),
    ):
        if table.role_of(role) is None and (index := table.obvious(like)) is not None:
            table.assign(role, index)
    if table.role_of("graph_id") is None:
        raise InputError(
            f"It is not clear which column of {table.name} names the graphs. Set graph_id."
        )
    if table.role_of("label") is None and len(table.free) == 1:
        table.assign("label", table.free[0])
    reader.note_roles(table)
    if table.free:
        reader.notes.append(f"  columns left out: {table.titles(table.free)}")

    values, codes = reader.names(table, "graph_id")
    repeated = np.ones(len(codes), bool)
    repeated[np.unique(codes, return_index=True)[1]] = False
    reader.cells(table, table.column_of("graph_id")).refuse(
        repeated, "as in an earlier row. Give each graph one row."
    )
    attributes, classes = {}, tuple[str, ...]()
    if labelled and table.role_of("label") is not None:
        found = labels.from_columns(reader, table, given.classes)
        attributes["y"], classes = found.y, found.classes
        reader.notes.append(f"  labels: {found}")
    if (stages := reader.stages(table)) is not None:
        attributes |= {
            f"{name}_mask": stages == i for i, name in enumerate(STAGES) if (stages == i).any()
        }
    return Graphs(tuple(values.take(codes).to_pylist()), attributes, classes)
