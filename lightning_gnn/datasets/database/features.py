"""A table's columns as features, scaled and listed by what training may know."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy import ndarray as Array
from scipy import sparse

from lightning_gnn._tabular import words
from lightning_gnn._tabular.cells import Cells, any_match
from lightning_gnn._tabular.features import encode
from lightning_gnn._tabular.table import Table
from lightning_gnn.datasets.tables.reader import Reader
from lightning_gnn.errors import InputError
from lightning_gnn.graph.columns import is_constant, value_positions
from lightning_gnn.graph.schema import Column, Encoded

# The kind of a column is judged by at most so many rows.
JUDGED_ROWS = 200_000
# A category has embeddings for so many of its most frequent values.
MAX_VALUES = 100_000
# An id that is no key, such as that of a status, is a category if it has at most so many values.
MAX_CODES = 1000
ROW_TIME = "the row's time"
# A number in any local format, or the start of a date.
_QUANTITY = r"^(\W?[-+]?[\d.,' ]+\W?$|\d{1,4}[-/.]\d\d?[-/.]\d)"
_QUANTITIES = ("number", "boolean", "date", "age")


@dataclass(frozen=True, eq=False)
class TableEncoder:
    """Encodes one table.

    Attributes:
        known: The rows that scaling and vocabularies come from.
        times: Each row's time, if dates are to be ages; with minus infinity where it has none.
        per_second: How many units of those times make a second, or 0 if they are plain numbers.
    """

    reader: Reader
    name: str
    table: Table
    known: Array
    times: Array | None
    per_second: int

    def encoded(self, kinds: dict[int, str]) -> tuple[list[Column], Any, dict[str, list[str]]]:
        """The columns, their sparse matrix, and by reason the columns that are left out."""
        parts: list[Encoded] = []
        left_out: dict[str, list[str]] = {}
        trained = self.reader.trained
        columns = {c.key: c for c in trained.columns if c.owner == self.name} if trained else {}
        for index in self.table.free:
            name = self.table.headers[index].name
            cells = self.reader.cells(self.table, index)
            part: Encoded | str = "not in the model"
            if not trained:
                part = self._guessed(cells, kinds.get(index))
            elif column := columns.pop(Column(name, "", self.name).key, None):
                part = self._encode(cells, column)
            if isinstance(part, str):
                left_out.setdefault(part, []).append(name or self.table.title(index))
            else:
                parts.append(part)
        age = Column(ROW_TIME, "age", self.name)
        has_times = self.times is not None and np.isfinite(self.times).any()
        if self.times is not None and (age.key in columns if trained else has_times):
            times = np.where(np.isfinite(self.times), self.times, np.nan)
            parts.append(self._quantity(times, columns.pop(age.key, age)))
        marker = Column("type", "type", self.name)
        parts.append(Encoded(marker, _one_column(np.ones(len(self.table)))))
        if lacking := [column for column in columns.values() if column != marker]:
            raise InputError(
                f"The model reads the feature {lacking[0]}, and the data has no such column. Give "
                "it the columns of the training data."
            )
        if trained:
            order = {column.key: place for place, column in enumerate(trained.columns)}
            parts.sort(key=lambda part: order[part.column.key])
        matrix = sparse.hstack([sparse.csr_array(part.matrix) for part in parts], "csr")
        return [part.column for part in parts], matrix, left_out

    def _guessed(self, cells: Cells, kind: str | None) -> Encoded | str:
        """Numbers among codes, such as 1, 2 and R, are a category. A typo is refused."""
        try:
            column = self._chosen(cells.index, kind)
            return column if isinstance(column, str) else self._encode(cells, column)
        except InputError:
            if kind or pa.types.is_nested(cells.raw.type):
                raise
            values, codes = cells.distinct()
            are_quantities = np.asarray(pc.match_substring_regex(values, _QUANTITY))
            share = are_quantities[codes[codes >= 0]].mean()
            has_typos = any_match(values.filter(~are_quantities), r"\d")
            if share == 1 or (share > 0.95 and (has_typos or len(values) > MAX_CODES)):
                raise
        if len(values) > min(MAX_CODES, len(codes) / 2):
            return "mixed numbers and text"
        name, example = self.table.headers[cells.index].name, values[are_quantities.argmin()]
        text = f"    {name}: not all are numbers, such as {example.as_py()!r}"
        self.reader.decide("features", text)
        return self._encode(cells, Column(name, "category", self.name))

    def _chosen(self, index: int, kind: str | None) -> Column | str:
        """The column's kind, or the reason to leave it out."""
        name = self.table.headers[index].name
        if not len(self.known):
            return "no row before validation"
        cells = self.reader.cells(
            self.table, index, self.known[:: len(self.known) // JUDGED_ROWS + 1]
        )
        if kind == "text" or (not kind and words.is_prose(cells)):
            return Column(name, "text", self.name)
        found = encode(cells, name, kind, required=bool(kind))
        if found in ("an id", "mostly unique text"):
            count = len(cells.distinct()[0])
            # A sample of a large table makes the values of a large category look unique.
            if len(cells.raw) < len(self.known) and found == "mostly unique text":
                cells = replace(cells, rows=self.known)
                count = len(cells.distinct()[0])
            is_few = 2 * count <= len(cells.raw) - cells.text().null_count
            if is_few and (count <= MAX_CODES or found == "mostly unique text"):
                return Column(name, "category", self.name)
        if isinstance(found, str):
            return found
        is_age = found.column.kind == "date" and self.times is not None and self.per_second
        return Column(name, "age" if is_age else found.column.kind, self.name)

    def _encode(self, cells: Cells, column: Column) -> Encoded:
        if column.kind in _QUANTITIES:
            values = cells.parse("date" if column.kind == "age" else column.kind)
            return self._quantity(values * (self.per_second if column.kind == "age" else 1), column)
        if column.kind == "text":
            part = words.encode_text(
                cells, column.name, self.name, self.reader.text_model, self.known
            )
        else:
            part = encode(cells, column.name, column.kind.replace("vector", ""), True)  # type: ignore[assignment]
        if column.kind in ("category", "list"):
            return self._with_vocabulary(part, column)
        if self.reader.trained and part.column.size != column.size:
            raise InputError(
                f"The feature {column} has {part.column.size} numbers, and had {column.size} in "
                "training. Give it the columns of the training data."
            )
        return Encoded(replace(part.column, owner=self.name), part.matrix)

    def _quantity(self, values: Array, column: Column) -> Encoded:
        """Standardised, with no entry for a missing value but one in the column that flags it."""
        is_missing = np.isnan(values)
        if not self.reader.trained:
            known = values[self.known][~is_missing[self.known]]
            column = replace(column, flagged=len(known) < len(self.known))
            if column.kind != "boolean" and len(known):
                scale = max(1.0, abs(known[0]) / 100) if is_constant(known) else known.std()
                column = replace(column, mean=float(known.mean()), scale=float(scale))
        matrix = _one_column(((values - column.mean) / column.scale).clip(-1e30, 1e30))
        if column.flagged:
            matrix = sparse.hstack([matrix, _one_column(np.where(is_missing, 1, np.nan))], "csr")
        return Encoded(column, matrix)

    def _with_vocabulary(self, part: Encoded, column: Column) -> Encoded:
        """A value that the known rows lack counts as missing, since it has no trained embedding."""
        matrix, values = sparse.csr_array(part.matrix), part.column.values
        if not self.reader.trained:
            counts = np.bincount(matrix[self.known].indices, minlength=len(values))
            frequent = np.argsort(-counts, kind="stable")[
                : min(MAX_VALUES, np.count_nonzero(counts))
            ]
            column = replace(column, values=tuple(values[i] for i in np.sort(frequent)))
        places = np.array(value_positions(values, column.values), np.int32)[matrix.indices]
        is_known = places >= 0
        if count := int((~is_known).sum()):
            text = f"    {column.name}: {count:,} value(s) that training lacks count as missing"
            self.reader.decide("features", text)
        rowptr = np.append(0, is_known.cumsum())[matrix.indptr].astype(matrix.indptr.dtype)
        arrays = matrix.data[is_known], places[is_known], rowptr
        return Encoded(column, sparse.csr_array(arrays, (matrix.shape[0], column.width)))


def _one_column(values: Array) -> sparse.csr_array:
    """It has an entry for each value but NaN, even for 0, which may become another age."""
    is_filled = ~np.isnan(values)
    rowptr = np.append(np.int32(0), is_filled.cumsum(dtype=np.int32))
    arrays = values[is_filled].astype(np.float32), np.zeros(rowptr[-1], np.int32), rowptr
    return sparse.csr_array(arrays, (len(values), 1))
