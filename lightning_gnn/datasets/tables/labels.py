"""Labels, from columns of the node table or from a file of (id, label) rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy import ndarray as Array

from lightning_gnn._tabular import features, headers
from lightning_gnn._tabular.cells import Cells, is_text
from lightning_gnn._tabular.dialect import NUMBER
from lightning_gnn._tabular.reader import Reader
from lightning_gnn._tabular.table import Table
from lightning_gnn.datasets.tables.nodes import JOINT, Space, keyed_by_graph
from lightning_gnn.errors import InputError, warn

# Whole numbers with more distinct values than this are quantities, unless kinds says otherwise.
MOST_NUMBERED_CLASSES = 200
# Multi-label targets are a dense matrix.
MAX_LABEL_ENTRIES = 2_000_000_000


@dataclass(frozen=True, eq=False)
class Labels:
    """``y`` for the rows of one id space, with the names of its classes or columns."""

    y: Array
    classes: tuple[str, ...]

    @property
    def missing(self) -> float:
        return np.nan if self.y.dtype.kind == "f" else -1

    def __str__(self) -> str:
        shown = ", ".join(self.classes[:6]) + ", ..." * (len(self.classes) > 6)
        if self.y.dtype.kind == "f":
            return "numbers"
        if self.y.ndim > 1:
            return f"any of {len(self.classes):,} ({shown})"
        positive = f"; the positive one is {self.classes[-1]}" * (len(self.classes) == 2)
        return f"{len(self.classes):,} classes ({shown}{positive})"


def from_columns(reader: Reader, table: Table, order: list[str] | None) -> Labels:
    """From the columns that have the role ``label``."""
    indices = [index for index, role in table.roles.items() if role == "label"]
    if len(indices) > 1:
        columns = [reader.cells(table, index) for index in indices]
        flags = [cells.booleans() for cells in columns]
        names = tuple(table.headings[index].name for index in indices)
        if all(each is not None for each in flags):
            return Labels(np.nan_to_num(np.stack(flags, 1), nan=-1).astype(np.int8), names)  # type: ignore[arg-type]
        return Labels(np.stack([cells.numbers(forced=True) for cells in columns], 1), names)  # type: ignore[misc]
    cells, kind = reader.cells(table, indices[0]), reader.kind(table, indices[0])
    nested = hasattr(cells.raw.type, "value_type")
    if nested and kind != "list" and (found := _from_vectors(cells)):
        return found
    if kind == "list" or nested or (not kind and _has_bars(cells)):
        values, rows, codes = features.lists(cells)
        return _several(values, rows, codes, len(table), order)
    if (numbers := _quantities(cells, kind)) is not None:
        return Labels(numbers, ())
    values, codes = cells.distinct()
    if pc.all(pc.match_substring_regex(values, r"^-?\d+(\.0)?$")).as_py():  # 1.0 is the class 1
        values = pc.replace_substring(values, ".0", "")
    classes, places = _ordered(values, order)
    return Labels(np.append(places, -1)[codes], classes)


def _has_bars(cells: Cells) -> bool:
    return bool(pc.any(pc.match_substring(cells.distinct()[0], "|")).as_py())


def _from_vectors(cells: Cells) -> Labels | None:
    """Lists of equally many flags or fractions are columns. Any others list a node's labels."""
    column = cells.raw
    if is_text(column.type.value_type) or len(pc.list_value_length(column).unique()) > 1:
        return None
    y = features.vectors(cells, "", "").matrix
    names = tuple(map(str, range(y.shape[1])))
    if np.isin(y, (0, 1)).all() and y.shape[1] > 1:
        return Labels(y.astype(np.int8), names)
    return Labels(y, names) if pa.types.is_floating(column.type.value_type) else None


def from_file(
    reader: Reader, source: Any, columns: list[Any] | None, space: Space, order: list[str] | None
) -> tuple[Labels, Array | None]:
    """The labels, and the nodes' stages if the file has a split. Repeated ids are multi-label."""
    table = reader.open(source, "label", "the labels", [space.keys])
    if columns is not None and len(columns) != 2:
        raise InputError("label_columns takes two columns: the id, then the label.")
    for role, choice in zip(("id", "label"), columns or (), strict=False):
        table.assign(role, table.find("label_columns", choice))
    for role in ("split", "graph_id", "id", "label"):
        if table.role_of(role) is None and (index := table.obvious(role)) is not None:
            table.assign(role, index)
    lacking = [role for role in ("id", "label") if table.role_of(role) is None]
    if lacking and len(lacking) != len(table.free):
        raise InputError(
            f"It is not clear what {table.name} holds. Set label_columns to [id, label]."
        )
    free = sorted(table.free, key=lambda index: bool(table.headings[index].name))  # an index first
    for role, index in zip(lacking, free, strict=False):
        table.assign(role, index)
    reader.note_roles(table)
    if table.free:
        reader.notes.append(f"  columns left out: {table.titles(table.free)}")

    keys, codes = reader.names(table, "id")
    if table.role_of("graph_id") is not None and JOINT in space.keys[0].as_py():
        keys, codes = keyed_by_graph(reader, table, keys.take(codes)), np.arange(len(codes))
    rows, size = space.find(keys)[codes], len(space.keys)
    # The node table may hold the same labels, which must not become features.
    words = {*headers.ROLES["label"], table.headings[table.column_of("label")].word} - {"y"}
    for index in space.table.free if space.table.named else ():
        if space.table.headings[index].word in words:
            space.table.assign("unused label", index)
            reader.notes.append(f"  {space.table.title(index)} of the nodes is left out as a label")
    reader.cells(table, table.column_of("id")).refuse(
        rows < 0, f"which is not in {space.table.name}. List it in a node table, or remove the row."
    )
    own, stages = from_columns(reader, table, order), reader.stages(table)
    if stages is not None:
        given, stages = stages, np.full(size, -1, np.int8)
        stages[rows] = given
        reader.cells(table, table.column_of("split")).refuse(
            stages[rows] != given, "but another row of this id has another. Give each node one."
        )
    y = np.full((size, *own.y.shape[1:]), own.missing, own.y.dtype)
    y[rows] = own.y
    if np.array_equal(y[rows], own.y, equal_nan=True):
        return Labels(y, own.classes), stages
    if own.y.dtype.kind == "f":
        reader.cells(table, table.column_of("id")).refuse(
            y[rows] != own.y, "which has another number in another row. Give each node one."
        )
    where, places = np.nonzero(own.y == 1) if own.y.ndim > 1 else (own.y >= 0, own.y[own.y >= 0])
    return _several(pa.array(own.classes), rows[where], places, size, list(own.classes)), stages


def _quantities(cells: Cells, kind: str | None) -> Array | None:
    """The labels as regression targets, or None if they are classes."""
    if kind is not None:
        return cells.numbers(forced=True) if kind in ("number", "date") else None
    values = cells.distinct(absent=True)[0].to_pylist()
    if sum(bool(NUMBER.fullmatch(value)) for value in values) <= 0.8 * len(values):
        return None
    numbers = cells.numbers(forced=True)
    assert numbers is not None
    if len(values) > MOST_NUMBERED_CLASSES or (numbers % 1 > 0).any():
        return numbers
    cells.refuse(
        np.isnan(numbers) & cells.text().is_valid().to_numpy(),
        "among numbered classes. List it in na if it means no label, or set kinds to category.",
    )
    return None


def _ordered(values: pa.Array, order: list[str] | None) -> tuple[tuple[str, ...], Array]:
    """The classes, sorted or as the user ordered them, and the place of each of ``values``."""
    given = values.to_pylist()
    names = list(dict.fromkeys(given))
    numeric = all(NUMBER.fullmatch(name) and "," not in name for name in names)
    classes = sorted(names, key=float if numeric else None) if order is None else order
    if unknown := set(names) - set(classes):
        raise InputError(f"The label {min(unknown)!r} is not in classes. Add it there.")
    if order is None and {"-1", "0"} <= set(names):
        warn("-1 is read as a class. If it marks a missing label, list it in na; else in classes.")
    if order is None and len({name.casefold() for name in names}) < len(names):
        warn("Some classes differ only in letter case. Correct them, or list all in classes.")
    place = {name: index for index, name in enumerate(classes)}
    return tuple(classes), np.array([place[name] for name in given], np.int64)


def _several(
    values: pa.Array, rows: Array, codes: Array, size: int, order: list[str] | None
) -> Labels:
    classes, places = _ordered(values, order)
    if size * len(classes) > MAX_LABEL_ENTRIES:
        raise InputError(
            f"{size:,} nodes with {len(classes):,} labels are beyond the limit of "
            f"{MAX_LABEL_ENTRIES:,} entries. Keep the frequent labels only."
        )
    y = np.full((size, len(classes)), -1, np.int8)
    y[rows] = 0
    y[rows, places[codes]] = 1
    return Labels(y, classes)
