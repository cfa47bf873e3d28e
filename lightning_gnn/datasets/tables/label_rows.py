"""Labels in time, from a table of (id, time, label) rows that may have a split too."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy import ndarray as Array

from lightning_gnn._tabular.table import Table
from lightning_gnn.datasets.tables import times
from lightning_gnn.datasets.tables.labels import Labels, from_columns
from lightning_gnn.datasets.tables.reader import Reader, short_name, stage_masks
from lightning_gnn.datasets.tables.vocabulary import ROLE_NAMES, assign_by_name
from lightning_gnn.errors import InputError
from lightning_gnn.graph import Graph
from lightning_gnn.graph.reverse import run_starts

ROLES = ("id", "time", "label")
_TIME_NAMES = (*ROLE_NAMES["time"], "cutoff", "asof", "year")


@dataclass(frozen=True, eq=False)
class LabelRows:
    """For each label the row of its entity, its cut-off, and its stage if there is a split."""

    rows: Array
    times: Array
    labels: Labels | None = None
    stages: Array | None = None

    @staticmethod
    def none() -> "LabelRows":
        """For inference, which needs to know only that labels were in time."""
        return LabelRows(np.empty(0, np.int64), np.empty(0, np.int64))

    def added_to(self, graph: Graph, first_node: int) -> Graph:
        """The graph with these labels, whose entities are the nodes from ``first_node`` on."""
        y = None if self.labels is None else self.labels.y
        masks = {} if self.stages is None else stage_masks(self.stages)
        return graph.with_label_rows(self.rows + first_node, self.times, y, **masks)


def time_column(reader: Reader, table: Table) -> int | None:
    """The free column that is named like a time, or else the only one that holds times."""
    found = table.free_named(_TIME_NAMES) if table.has_header else []
    plain = [i for i in table.free if not pa.types.is_nested(table.columns[i].type)]
    found = found or [i for i in plain if times.holds_times(reader.cells(table, i))]
    return found[0] if len(found) == 1 else None


def assign_roles(
    reader: Reader, table: Table, columns: list[Any] | None, id_names: list[str]
) -> None:
    """Find the id, the time and the label: by the option, by their names, or by their order."""
    if columns is not None:
        if len(columns) != len(ROLES):
            raise InputError("For labels in time, label_columns is [id, time, label].")
        for role, choice in zip(ROLES, columns, strict=True):
            table.assign(role, table.require("label_columns", choice))
    else:
        table.assign("id", next(iter(table.free_named(id_names)), None))
    assign_by_name(table, "split", "id", "label")
    if not table.has("time"):
        table.assign("time", time_column(reader, table))
    open_roles = [role for role in ROLES if not table.has(role)]
    if open_roles and (len(open_roles) != len(table.free) or "time" in open_roles):
        raise InputError(
            f"It is not clear which column of {table.name} is the {open_roles[0]}. Set "
            "label_columns to [id, time, label]."
        )
    for role, index in zip(open_roles, table.free, strict=False):
        table.assign(role, index)
    reader.note_roles(table, rest_unused=True)


def read(
    reader: Reader, table: Table, rows: Array, cutoffs: Array, classes: list[str] | None
) -> LabelRows:
    """The labels of a table whose columns have their roles, and whose ids are in these ``rows``."""
    order = np.lexsort((rows, cutoffs))
    repeats = np.zeros(len(rows), bool)
    repeats[order] = ~run_starts([rows, cutoffs], order)
    reader.cells(table, "id").refuse(
        repeats, "which has a label at this time already. Keep one; several labels are a|b."
    )
    found = from_columns(reader, table, classes)
    reader.decide("labels", f"  labels in time, of {short_name(table)}: {found}", found.stated)
    return LabelRows(rows.astype(np.int64), cutoffs, found, reader.stages(table))
