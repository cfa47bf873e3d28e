"""Rows of a text file that are not what they seem."""

import re

import numpy as np
import pyarrow.compute as pc

from lightning_gnn._tabular import headers
from lightning_gnn._tabular.dialect import NUMBER
from lightning_gnn._tabular.table import MAX_CELL, Table
from lightning_gnn.errors import InputError

_TOTALS = {"total", "totals", "sum", "grandtotal", "total:", "summe", "gesamt"}
_UNIT = re.compile(r"-?|\(\D*\)|\[\D*\]")


def check_cells(table: Table, quoted: bool, comments: bool | None) -> None:
    mark, count = re.escape(table.separator), min(len(table.columns) - 1, 999)
    swallowed = f"[\r\n]([^\r\n]*{mark}([^ ]|$)){{{count}}}"  # prose has a space after a comma
    for index, column in enumerate(table.columns):
        lengths = pc.binary_length(column)
        if len(column) and pc.max(lengths).as_py() > MAX_CELL:
            where = table.place(pc.index(lengths, pc.max(lengths)).as_py())
            raise InputError(f"{where}: a cell is longer than the limit of {MAX_CELL:,} bytes.")
        if quoted and table.separator != " ":
            row = pc.index(pc.match_substring_regex(column, swallowed), True).as_py()
            if row >= 0:
                raise InputError(
                    f"{table.place(row)}: a quotation mark in {table.title(index)} takes in whole "
                    "rows below it. Close or double it. If the cell really holds such lines, "
                    "save the table as Parquet."
                )
    first = table.columns[0]
    if table.named and len(first) and all(_UNIT.fullmatch(c[0].as_py()) for c in table.columns):
        raise InputError(f"{table.place(0)} seems to hold units, not data. Remove that row.")
    names = [heading.typed for heading in table.headings]
    if (
        table.named
        and len(names) > 2
        and len(first) == len(names) - 1
        and first.to_pylist() == names[1:]
    ):
        raise InputError(f"{table.name} is an adjacency matrix. Give a row for each edge instead.")
    row = pc.index(first, names[0]).as_py() if table.named and len(names) > 1 else -1
    if row >= 0 and [column[row].as_py() for column in table.columns] == names:
        raise InputError(
            f"{table.place(row)} repeats the header. Remove it, or give the files as a list."
        )
    if comments is None:
        marked = pc.or_(pc.starts_with(first, "#"), pc.starts_with(first, "%"))
        bare = pc.utf8_slice_codeunits(first.filter(marked), 1)
        if len(bare) and (
            pc.any(pc.is_in(first, bare.combine_chunks())).as_py()
            or pc.any(pc.match_substring_regex(bare, "^[ \t#%]")).as_py()
            or pc.all(pc.utf8_is_digit(bare)).as_py() > pc.all(marked).as_py()
        ):
            raise InputError(
                f"{table.place(pc.index(marked, True).as_py())} could be a comment, or a row that "
                "begins with # or %. Set comments to true or false."
            )


def ends_with_totals(table: Table) -> bool:
    """A spreadsheet's last row, known by its word and by a sum that is right or empty cells."""
    if len(table) < 3:
        return False
    last = [column[-1].as_py() for column in table.columns]
    if not any(headers.word(cell) in _TOTALS for cell in last[:2]):
        return False
    for column, cell in zip(table.columns, last, strict=True):
        if NUMBER.fullmatch(cell):
            cells = (each.replace(",", ".") for each in column[:-1].to_pylist())
            total = sum(float(each) for each in cells if NUMBER.fullmatch(each))
            if total and np.isclose(total, float(cell.replace(",", "."))):
                return True
    return sum(map(bool, last)) == 1 < len(last)
