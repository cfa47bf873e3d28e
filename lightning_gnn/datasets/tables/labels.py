"""Labels, from columns of a table or from a file of (id, label) rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy import ndarray as Array

from lightning_gnn._tabular import features
from lightning_gnn._tabular.cells import Cells, all_match, any_match, is_text, per_cell
from lightning_gnn._tabular.dialect import NUMBER
from lightning_gnn._tabular.table import Table
from lightning_gnn.datasets.tables.nodes import KEY_SEPARATOR, IdSpace, keys_with_graph
from lightning_gnn.datasets.tables.options import LabelOptions
from lightning_gnn.datasets.tables.reader import Reader
from lightning_gnn.datasets.tables.vocabulary import ROLE_NAMES, assign_by_name
from lightning_gnn.errors import InputError, warn

# Integers with more distinct values than this are regression targets, unless kinds says otherwise.
MAX_NUMBERED_CLASSES = 200
# Multi-label targets are a dense matrix.
MAX_LABEL_ENTRIES = 2_000_000_000


@dataclass(frozen=True, eq=False)
class Labels:
    """``y`` for the rows of one table, with the names of its classes or columns."""

    y: Array
    classes: tuple[str, ...] = ()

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
            return "numbers"
        count = len(self.classes)
        shown = ", ".join(self.classes if count <= 6 else [*self.classes[:6], "..."])
        if self.y.ndim > 1:
            return f"any of {count:,} ({shown})"
        if count == 2:
            shown += f"; the positive one is {self.classes[1]}"
        return f"{count:,} classes ({shown})"


def from_columns(reader: Reader, table: Table, class_order: list[str] | None) -> Labels:
    """The labels in the columns that have the role ``label``."""
    columns = [reader.cells(table, i) for i, role in table.roles.items() if role == "label"]
    if len(columns) > 1:
        names = tuple(table.headers[cells.index].name for cells in columns)
        flags = [column for column in map(Cells.booleans, columns) if column is not None]
        if len(flags) == len(columns):
            return Labels(np.nan_to_num(np.stack(flags, 1), nan=-1).astype(np.int8), names)
        return Labels(np.stack([cells.parse("number") for cells in columns], 1), names)
    (cells,) = columns
    kind = reader.declared_kind(table, cells.index)
    holds_lists = hasattr(cells.raw.type, "value_type")
    if holds_lists and kind != "list" and (labels := _from_vectors(cells)):
        return labels
    if holds_lists or kind == "list" or (not kind and any_match(cells.text(), r"\|")):
        return _multi_label(*features.split_lists(cells), len(table), class_order)
    if (targets := _regression_targets(cells, kind)) is not None:
        return Labels(targets)
    values, codes = cells.distinct()
    if all_match(values, r"^-?\d+(\.0)?$"):  # 1.0 is the class 1
        values = pc.replace_substring(values, ".0", "")
    classes, class_indices = _order_classes(values, class_order)
    return Labels(per_cell(class_indices, codes, -1), classes)


def from_file(
    reader: Reader, source: Any, space: IdSpace, options: LabelOptions
) -> tuple[Labels, Array | None]:
    """The nodes' labels, and their stages if the file has a split. Repeated ids are multi-label."""
    table = _open_label_file(reader, source, space, options)
    keys = reader.text(table, "id")
    if table.has("graph_id") and KEY_SEPARATOR in space.keys[0].as_py():
        keys = keys_with_graph(reader, table, keys)
    rows, size = space.rows_of(keys), len(space.keys)
    # The node table may hold the same labels, which must not become features.
    names = {*ROLE_NAMES["label"], table.headers[table.index_of("label")].normalized} - {"y"}
    if space.table.has_header:
        for index in space.table.free_named(names):
            space.table.assign("unused label", index)
            reader.notes.append(f"  {space.table.title(index)} of the nodes is left out as a label")
    ids = reader.cells(table, "id")
    ids.refuse(
        rows < 0, f"which is not in {space.table.name}. List it in a node table, or remove the row."
    )

    labels = from_columns(reader, table, options.classes)
    stages = None
    if (row_stages := reader.stages(table)) is not None:
        stages = np.full(size, -1, np.int8)
        stages[rows] = row_stages
        reader.cells(table, "split").refuse(
            stages[rows] != row_stages,
            "but another row of this id has another. Give each node one.",
        )
    y = labels.scatter(rows, size)
    if np.array_equal(y[rows], labels.y, equal_nan=True):  # no id has two different labels
        return Labels(y, labels.classes), stages
    if labels.is_regression:
        ids.refuse(
            y[rows] != labels.y, "which has another number in another row. Give each node one."
        )
    if labels.y.ndim > 1:
        labelled, codes = np.nonzero(labels.y == 1)
    else:
        labelled = np.flatnonzero(labels.y >= 0)
        codes = labels.y[labelled]
    classes = list(labels.classes)
    return _multi_label(pa.array(classes), rows[labelled], codes, size, classes), stages


def _open_label_file(reader: Reader, source: Any, space: IdSpace, options: LabelOptions) -> Table:
    table = reader.open(source, "label", "the labels", [space.keys])
    roles = ("id", "label")
    if options.label_columns is not None:
        if len(options.label_columns) != 2:
            raise InputError("label_columns takes two columns: the id, then the label.")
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
    return table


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


def _regression_targets(cells: Cells, kind: str | None) -> Array | None:
    """The labels as numbers, or None if they are classes."""
    if kind is not None:
        return cells.parse("number") if kind in ("number", "date") else None
    values = cells.distinct(null_words=True)[0].to_pylist()
    if len(list(filter(NUMBER.fullmatch, values))) <= 0.8 * len(values):
        return None
    numbers = cells.parse("number")
    if len(values) > MAX_NUMBERED_CLASSES or (numbers % 1 > 0).any():
        return numbers
    cells.refuse(
        np.isnan(numbers) & cells.text().is_valid().to_numpy(),
        "among numbered classes. List it in na if it means no label, or set kinds to category.",
    )
    return None


def _order_classes(values: pa.Array, classes: list[str] | None) -> tuple[tuple[str, ...], Array]:
    """The classes, sorted unless the user ordered them, and the class index of each value."""
    texts = values.to_pylist()
    names = list(dict.fromkeys(texts))
    if classes is None:
        are_numbers = all(NUMBER.fullmatch(name) and "," not in name for name in names)
        classes = sorted(names, key=float if are_numbers else None)
        if "-1" in names and "0" in names:
            warn(
                "-1 is read as a class. If it marks a missing label, list it in na; "
                "else in classes."
            )
        if len(set(map(str.casefold, names))) < len(names):
            warn("Some classes differ only in letter case. Correct them, or list all in classes.")
    elif unknown := set(names) - set(classes):
        raise InputError(f"The label {min(unknown)!r} is not in classes. Add it there.")
    index_of = {name: index for index, name in enumerate(classes)}
    return tuple(classes), np.array([index_of[text] for text in texts], np.int64)


def _multi_label(
    values: pa.Array, rows: Array, codes: Array, size: int, class_order: list[str] | None
) -> Labels:
    """A ``[size, classes]`` matrix of flags. Rows that have no label at all are missing."""
    classes, class_indices = _order_classes(values, class_order)
    if size * len(classes) > MAX_LABEL_ENTRIES:
        raise InputError(
            f"{size:,} nodes with {len(classes):,} labels are beyond the limit of "
            f"{MAX_LABEL_ENTRIES:,} entries. Keep the frequent labels only."
        )
    y = np.full((size, len(classes)), -1, np.int8)
    y[rows] = 0
    y[rows, class_indices[codes]] = 1
    return Labels(y, classes)
