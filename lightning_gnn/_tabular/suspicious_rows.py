"""Rows of a text file that parse as data, but are something else."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_gnn._tabular import headers
from lightning_gnn._tabular.dialect import NUMBER, WHITESPACE
from lightning_gnn._tabular.table import MAX_CELL, Table
from lightning_gnn.errors import InputError

TOTALS_DROPPED = "a last row of totals left out"
_TOTALS = {"total", "totals", "sum", "grandtotal", "total:", "summe", "gesamt"}
_UNIT = re.compile(r"-?|\(\D*\)|\[\D*\]")


def check_rows(table: Table, quoted: bool, comments: bool | None) -> None:
    """Refuse overlong cells, unclosed quotes, units, a repeated header and unclear comments."""
    if not len(table):
        return
    # A line break followed by a row's worth of separators. Prose has a space after its commas.
    separators = min(len(table.columns) - 1, 999)
    swallowed_row = f"[\r\n]([^\r\n]*{re.escape(table.separator)}([^ ]|$)){{{separators}}}"
    for index, column in enumerate(table.columns):
        if column.type != pa.string():  # the vectors under a last heading
            continue
        lengths = pc.binary_length(column)
        if pc.max(lengths).as_py() > MAX_CELL:
            where = table.locate(pc.index(lengths, pc.max(lengths)).as_py())
            raise InputError(f"{where}: a cell is longer than the limit of {MAX_CELL:,} bytes.")
        if quoted and table.separator != WHITESPACE:
            row = pc.index(pc.match_substring_regex(column, swallowed_row), True).as_py()
            if row >= 0:
                raise InputError(
                    f"{table.locate(row)}: a quotation mark in {table.title(index)} takes in whole "
                    "rows below it. Close or double it. If the cell really holds such lines, "
                    "save the table as Parquet."
                )
    first_column = table.columns[0]
    if table.has_header:
        if all(map(_UNIT.fullmatch, _row(table, 0))):
            raise InputError(f"{table.locate(0)} seems to hold units, not data. Remove that row.")
        names = [header.raw for header in table.headers]
        row = pc.index(first_column, names[0]).as_py()
        if len(names) > 1 and row >= 0 and _row(table, row) == names:
            raise InputError(
                f"{table.locate(row)} repeats the header. Remove it, or give the files as a list."
            )
    if comments is None:
        marked = pc.or_(pc.starts_with(first_column, "#"), pc.starts_with(first_column, "%"))
        after_mark = pc.utf8_slice_codeunits(first_column.filter(marked), 1)
        # A row may be commented out if the text after its mark is also a value of other rows,
        # reads like a remark, or is a number while other rows have no mark.
        if len(after_mark) and (
            pc.any(pc.is_in(first_column, after_mark.combine_chunks())).as_py()
            or pc.any(pc.match_substring_regex(after_mark, "^[ \t#%]")).as_py()
            or (pc.all(pc.utf8_is_digit(after_mark)).as_py() and len(after_mark) < len(table))
        ):
            raise InputError(
                f"{table.locate(pc.index(marked, True).as_py())} could be a comment, or a row that "
                "begins with # or %. Set comments to true or false."
            )


def drop_totals(table: Table) -> None:
    """Remove a spreadsheet's last row, known by its word and by a correct sum or empty cells."""
    if len(table) < 3:
        return
    last_row = _row(table, -1)
    if _TOTALS.isdisjoint(map(headers.normalize, last_row[:2])):
        return
    is_totals = len(last_row) > 1 and sum(map(bool, last_row)) == 1
    for column, cell in zip(table.columns, last_row, strict=True):
        if NUMBER.fullmatch(cell) and not is_totals:
            texts = (text.replace(",", ".") for text in column[:-1].to_pylist())
            total = sum(map(float, filter(NUMBER.fullmatch, texts)))
            is_totals = total != 0 and bool(np.isclose(total, float(cell.replace(",", "."))))
    if is_totals:
        table.columns = [column[:-1] for column in table.columns]
        table.facts.append(TOTALS_DROPPED)


def _row(table: Table, row: int) -> list[str]:
    return [str(column[row].as_py()) for column in table.columns]
