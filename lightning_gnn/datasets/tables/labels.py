"""Labels, from columns of a table or from a file of (id, label) rows."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy import ndarray as Array

from lightning_gnn._tabular import features
from lightning_gnn._tabular.cells import Cells, all_match, any_match, is_text, per_cell
from lightning_gnn._tabular.table import Table
from lightning_gnn.datasets.tables.classes import (
    doubt_sentinel,
    is_named_for_classes,
    order_classes,
    regression_targets,
)
from lightning_gnn.datasets.tables.nodes import KEY_SEPARATOR, IdSpace, keys_with_graph
from lightning_gnn.datasets.tables.options import LabelOptions
from lightning_gnn.datasets.tables.reader import Reader
from lightning_gnn.datasets.tables.times import holds_times
from lightning_gnn.datasets.tables.vocabulary import ROLE_NAMES, assign_by_name
from lightning_gnn.errors import InputError

# Multi-label targets are a dense matrix.
MAX_LABEL_ENTRIES = 2_000_000_000


@dataclass(frozen=True, eq=False)
class Labels:
    """``y`` for the rows of one table, with the names of its classes or columns.

    ``stated`` says that an option or the column's name leaves no doubt about their kind.
    """

    y: Array
    classes: tuple[str, ...] = ()
    stated: bool = False

    @property
    def is_regression(self) -> bool:
        """Whether ``y`` holds numbers, rather than classes or flags."""
        return self.y.dtype.kind == "f"

    def scatter(self, rows: Array | slice, size: int) -> Array:
        """A ``y`` of this size with these labels in ``rows``, and missing labels elsewhere."""
        y = np.full((size, *self.y.shape[1:]), np.nan if self.is_regression else -1, self.y.dtype)
        y[rows] = self.y
        return y

    def __str__(self) -> str:
        if self.is_regression:
            return "numbers" if self.y.ndim == 1 else f"{self.y.shape[1]:,} targets"
        count = len(self.classes)
        shown = ", ".join(self.classes if count <= 6 else [*self.classes[:6], "..."])
        if self.y.ndim > 1:
            return f"any of {count:,} ({shown})"
        if count == 2:
            shown += f"; the positive one is {self.classes[1]}"
        return f"{count:,} classes ({shown})"


def from_columns(
    reader: Reader, table: Table, class_order: list[str] | None, ids_repeat: bool = False
) -> Labels:
    """The labels in the columns that have the role ``label``.

    If ``ids_repeat``, the rows list each node's labels, and their numbers say nothing of a class.
    """
    columns = [reader.cells(table, i) for i, role in table.roles.items() if role == "label"]
    if len(columns) > 1:
        names = tuple(table.headers[cells.index].name for cells in columns)
        flags = [column for column in map(Cells.booleans, columns) if column is not None]
        if len(flags) == len(columns):
            return Labels(np.nan_to_num(np.stack(flags, 1), nan=-1).astype(np.int8), names)
        return Labels(np.stack([_one_of_several(reader, cells) for cells in columns], 1), names)
    (cells,) = columns
    kind = reader.declared_kind(table, cells.index)
    holds_lists = hasattr(cells.raw.type, "value_type")
    if holds_lists and kind != "list" and (labels := _from_vectors(cells)):
        return labels
    if holds_lists or kind == "list" or (not kind and any_match(cells.text(), r"\|")):
        return _multi_label(reader, *features.split_lists(cells), len(table), class_order)
    numbers = regression_targets(reader, cells, kind, class_order is not None or ids_repeat)
    if reader.rules > 1:
        reader.memory.decided["label kind"] = "classes" if numbers is None else "numbers"
    if numbers is not None:
        if not kind:
            doubt_sentinel(reader, cells, numbers)
        return Labels(numbers)
    values, codes = cells.distinct()
    if all_match(values, r"^-?\d+(\.0)?$"):  # 1.0 is the class 1
        values = pc.replace_substring(values, ".0", "")
    classes, class_indices = order_classes(
        reader, values, class_order, None if ids_repeat else codes
    )
    stated = bool(kind or class_order) or is_named_for_classes(cells)
    return Labels(per_cell(class_indices, codes, -1), classes, stated)


def _one_of_several(reader: Reader, cells: Cells) -> Array:
    """A target's numbers, or the indices of its classes, whose names go into the schema."""
    name, kind = (
        cells.table.headers[cells.index].name,
        reader.declared_kind(cells.table, cells.index),
    )
    trained = reader.memory.training.get(f"classes of {name}")
    if not trained and kind != "category" and (kind or cells.numbers() is not None):
        numbers = cells.parse("number")
        if not kind:
            doubt_sentinel(reader, cells, numbers)
        return numbers
    values, codes = cells.distinct()
    classes, indices = order_classes(reader, values, json.loads(trained or "null"), codes)
    reader.memory.decided[f"classes of {name}"] = json.dumps(classes)
    reader.decide("labels", f"  {name}: {Labels(indices, classes)}")
    return per_cell(indices.astype(np.float64), codes, np.nan)


def nodes_of_file(reader: Reader, table: Table, space: IdSpace) -> Array:
    """The row in the node table of each row of a label file, whose columns have their roles."""
    keys = reader.text(table, "id")
    if table.has("graph_id") and KEY_SEPARATOR in space.keys[0].as_py():
        keys = keys_with_graph(reader, table, keys)
    rows = space.rows_of(keys)
    # The node table may hold the same labels, which must not become features.
    names = {*ROLE_NAMES["label"], table.headers[table.index_of("label")].normalized} - {"y"}
    if space.table.has_header:
        for index in space.table.free_named(names):
            space.table.assign("unused label", index)
            title = space.table.title(index)
            reader.decide("labels", f"  {title} of the nodes is left out as a label")
    reader.cells(table, "id").refuse(
        rows < 0, f"which is not in {space.table.name}. List it in a node table, or remove the row."
    )
    return rows


def from_file(
    reader: Reader, table: Table, space: IdSpace, options: LabelOptions
) -> tuple[Labels, Array | None]:
    """The nodes' labels, and their stages if the file has a split. Repeated ids are multi-label."""
    _assign_roles(reader, table, options)
    rows, size = nodes_of_file(reader, table, space), len(space.keys)
    ids = reader.cells(table, "id")
    labels = from_columns(reader, table, options.classes, len(np.unique(rows)) < len(rows))
    stages = None
    if (row_stages := reader.stages(table)) is not None:
        stages = np.full(size, -1, np.int8)
        stages[rows] = row_stages
        reader.cells(table, "split").refuse(
            stages[rows] != row_stages,
            "but another row of this id has another. Give each node one.",
        )
    y = labels.scatter(rows, size)
    has_one_each = np.array_equal(y[rows], labels.y, equal_nan=True)
    _check_other_columns(reader, table, has_one_each)
    if has_one_each:
        return replace(labels, y=y), stages
    if labels.is_regression:
        ids.refuse(
            y[rows] != labels.y, "which has another number in another row. Give each node one."
        )
    if labels.y.ndim > 1:
        labelled, codes = np.nonzero(labels.y == 1)
    else:
        labelled = np.flatnonzero(labels.y >= 0)
        codes = labels.y[labelled]
    names = pa.array(labels.classes)
    return _multi_label(reader, names, rows[labelled], codes, size, list(labels.classes)), stages


def _check_other_columns(reader: Reader, table: Table, has_one_each: bool) -> None:
    """Rows of (id, time, label) are labels in time, and not several labels of one node."""
    for index in () if reader.trained else table.free:
        cells, title = reader.cells(table, index), f"{table.title(index)} of {table.name}"
        if pa.types.is_nested(cells.raw.type):
            continue
        is_time = table.headers[index].normalized in ROLE_NAMES["time"] or holds_times(cells)
        ignore = f"list {table.title(index)} in ignore"
        if is_time and not has_one_each and reader.rules > 1:
            raise InputError(
                f"{title} dates the labels, and some ids have other labels at other times. A node "
                "is predicted as of each time only if the edges have times too: set time. If an "
                f"id's rows are several labels of that node, {ignore}."
            )
        if is_time:
            remedy = f"To predict as of that time, give the edges times; else {ignore}."
            reader.doubt("labels", f"{title} dates the labels, and is not read.", remedy)
        elif not has_one_each and len(cells.distinct()[0]) > 1:
            reader.doubt(
                "labels",
                f"An id's rows are read as several labels of one node, whatever {title} says.",
                f"If that is a time, keep one row for each id; else {ignore}.",
            )


def _assign_roles(reader: Reader, table: Table, options: LabelOptions) -> None:
    roles = ("id", "label")
    if options.label_columns is not None:
        if len(options.label_columns) != 2:
            raise InputError("label_columns takes two columns, [id, label], or [id, time, label].")
        for role, choice in zip(roles, options.label_columns, strict=True):
            table.assign(role, table.require("label_columns", choice))
    assign_by_name(table, "split", "graph_id", *roles)
    if open_roles := [role for role in roles if not table.has(role)]:
        if len(open_roles) != len(table.free):
            raise InputError(
                f"It is not clear what {table.name} holds. Set label_columns to [id, label]."
            )
        # A data frame's index has no name, and holds the ids.
        unnamed_first = sorted(table.free, key=lambda index: bool(table.headers[index].name))
        for role, index in zip(open_roles, unnamed_first, strict=True):
            table.assign(role, index)
    reader.note_roles(table, rest_unused=True)


def of_edges(reader: Reader, table: Table, class_order: list[str] | None) -> Labels:
    """The labels in the column ``edge_label``. More than two numbers are quantities, as ratings."""
    cells = reader.cells(table, "edge_label")
    name, kind = table.headers[cells.index].name, reader.declared_kind(table, cells.index)
    trained = json.loads(reader.memory.training.get("edge classes", "null"))
    may_be_numbers = not (class_order or is_named_for_classes(cells)) and trained is None
    values, codes = cells.distinct()
    are_numbers = may_be_numbers and not kind and len(values) > 2 and cells.numbers() is not None
    if trained == [] or kind == "number" or are_numbers:
        found = Labels(cells.parse("number")[:, None], (name,))
    else:
        if all_match(values, r"^-?\d+(\.0)?$"):
            values = pc.replace_substring(values, ".0", "")
        classes, indices = order_classes(reader, values, trained or class_order, codes)
        found = Labels(per_cell(indices, codes, -1), classes)
    reader.memory.decided["edge classes"] = json.dumps([] if found.is_regression else found.classes)
    reader.decide("labels", f"  edge labels: {'numbers' if found.is_regression else found}")
    return found


def _from_vectors(cells: Cells) -> Labels | None:
    """Lists of equally many flags or floats are columns of ``y``. Others list a node's labels."""
    item_type = cells.raw.type.value_type
    if is_text(item_type) or len(pc.list_value_length(cells.raw).unique()) > 1:
        return None
    y = features.stack_vectors(cells)
    names = tuple(map(str, range(y.shape[1])))
    if np.isin(y, (0, 1)).all() and y.shape[1] > 1:
        return Labels(y.astype(np.int8), names)
    return Labels(y, names) if pa.types.is_floating(item_type) else None


def _multi_label(
    reader: Reader,
    values: pa.Array,
    rows: Array,
    codes: Array,
    size: int,
    class_order: list[str] | None,
) -> Labels:
    """A ``[size, classes]`` matrix of flags. Rows that have no label at all are missing."""
    classes, class_indices = order_classes(reader, values, class_order)
    if size * len(classes) > MAX_LABEL_ENTRIES:
        raise InputError(
            f"{size:,} nodes with {len(classes):,} labels are beyond the limit of "
            f"{MAX_LABEL_ENTRIES:,} entries. Keep the frequent labels only."
        )
    y = np.full((size, len(classes)), -1, np.int8)
    y[rows] = 0
    y[rows, class_indices[codes]] = 1
    return Labels(y, classes)
