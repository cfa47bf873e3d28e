"""A sheet of an Excel or OpenDocument workbook, as CSV text for the reader of text files."""

import csv
import io
from pathlib import Path
from typing import Any

from python_calamine import CalamineWorkbook

from lightning_gnn._tabular.decoding import check_archive
from lightning_gnn._tabular.headers import normalize
from lightning_gnn.errors import InputError

SIGNATURES = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
SHEET_MARK = "#"


def sheet_as_csv(path: Path, chosen: str, usual_name: str) -> tuple[bytes, str]:
    """The text and the name of the ``chosen`` sheet, the only one, or that of ``usual_name``."""
    try:
        check_archive(path)
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        sheets = {name: workbook.get_sheet_by_name(name) for name in workbook.sheet_names}
    except InputError:
        raise
    except Exception as error:  # calamine and zipfile have many classes
        raise InputError(
            f"{path} is an archive, or a workbook that cannot be read ({error}). Unpack it, or "
            "save its table as CSV or Parquet."
        ) from error
    filled = [name for name, sheet in sheets.items() if sheet.height]
    names = [name for name in filled if name == chosen]
    if not chosen:
        named = [name for name in filled if normalize(name).rstrip("s") == usual_name.rstrip("s")]
        names = named or filled
    if len(names) != 1:
        raise InputError(
            f"The workbook {path} has the sheets {filled}. Choose one, as in "
            f"{path.name}{SHEET_MARK}{next(iter(filled), 'NAME')}."
        )
    text = io.StringIO()
    rows = sheets[names[0]].to_python(skip_empty_area=False)
    first = (sheets[names[0]].start or (0, 0))[1]  # rows are all kept, so that lines are rows
    csv.writer(text).writerows([_as_typed(cell) for cell in row[first:]] for row in rows)
    return text.getvalue().encode(), names[0]


def _as_typed(cell: Any) -> Any:
    """A workbook holds the id 7 as the float 7.0, and a duration as a time span."""
    cell = cell.total_seconds() if hasattr(cell, "total_seconds") else cell
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell
