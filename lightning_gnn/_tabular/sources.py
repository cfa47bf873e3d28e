"""Open whatever holds a table: a file, a folder of part files, a data frame or an Arrow table."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.json
from pyarrow import feather, parquet

from lightning_gnn._support.files import refuse_lfs_pointer
from lightning_gnn._tabular import arrow_types, workbooks
from lightning_gnn._tabular.decoding import as_utf8, read_bytes
from lightning_gnn._tabular.dialect import TextFormat
from lightning_gnn._tabular.headers import Vocabulary
from lightning_gnn._tabular.table import Table, check_width, concatenate
from lightning_gnn._tabular.text import read_text
from lightning_gnn.errors import InputError, suggest

_JSON_LINES = {".json", ".jsonl", ".ndjson"}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def is_path(source: Any) -> bool:
    """Whether a source names a file, rather than holding the data itself."""
    return isinstance(source, str | os.PathLike)


def existing_file(source: Any) -> Path:
    """The path of a file. A missing one is refused, with a similar name if there is one."""
    path = Path(source)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give its files.")
    if not path.is_file():
        suggestion = suggest(path.name, os.listdir(path.parent)) if path.parent.is_dir() else ""
        raise InputError(f"{path} does not exist.{suggestion}")
    with suppress(OSError):  # whoever reads it reports that
        refuse_lfs_pointer(path)
    return path


def open_table(
    source: Any,
    name: str,
    options: TextFormat,
    vocabulary: Vocabulary,
    known_values: Sequence[pa.Array] = (),
    may_be_empty: bool = False,
) -> Table:
    """Read a table, which must have rows.

    Args:
        source: A path, a pandas frame or series, or anything that Arrow converts to a table.
        name: What messages call a source that is no file. Its last word may name a sheet.
        options: How a text file is written.
        vocabulary: The column names that the caller expects.
        known_values: Values such as ids, which show that a text file's first row is data.
        may_be_empty: Whether a header without rows is a table.
    """
    if not is_path(source):
        table = from_arrow(name, _to_arrow(source, name), vocabulary)
    elif Path(source).is_dir():
        table = _read_parts(Path(source), options, vocabulary, known_values)
    else:
        table = _read_file(source, name.split()[-1], options, vocabulary, known_values)
    if not len(table) and not (may_be_empty and table.has_header):
        raise InputError(f"{table.name} has no rows. Check the export.")
    return table


def _read_file(
    source: Any,
    usual_sheet: str,
    options: TextFormat,
    vocabulary: Vocabulary,
    known_values: Sequence[pa.Array],
) -> Table:
    file, _, sheet = os.fspath(source).rpartition(workbooks.SHEET_MARK)
    if os.path.exists(source) or not os.path.isfile(file):
        file, sheet = source, ""
    path = existing_file(file)
    try:
        with path.open("rb") as opened:
            signature = opened.read(6)
        if signature.startswith(workbooks.SIGNATURES):
            text, sheet = workbooks.sheet_as_csv(path, sheet, usual_sheet)
            name = f"{path}{workbooks.SHEET_MARK}{sheet}"
            options = replace(options, separator=",")
            return read_text(name, lambda: (text, ""), options, vocabulary, known_values)
        if sheet:
            raise InputError(f"{source} does not exist, and {path} is no workbook.")
        if signature.startswith(b"PAR1"):
            arrow = parquet.ParquetFile(path).read()
        elif signature == b"ARROW1":
            arrow = feather.read_table(path)
        elif _JSON_LINES.intersection(path.suffixes[-2:]):
            lines = as_utf8(path, read_bytes(path))[0]
            if lines.lstrip().startswith(b"["):
                raise InputError(f"{path} is a JSON array. Write a record a line (lines=True).")
            arrow = pyarrow.json.read_json(pa.BufferReader(lines))
        else:

            def content() -> tuple[bytes, str]:
                return as_utf8(path, read_bytes(path), options.encoding)

            return read_text(str(path), content, options, vocabulary, known_values)
        return from_arrow(str(path), arrow, vocabulary)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path} cannot be read ({error}). Check or export it again.") from error


def _read_parts(
    folder: Path, options: TextFormat, vocabulary: Vocabulary, known_values: Sequence[pa.Array]
) -> Table:
    """The table that Spark, Hive or Dask wrote in parts, with columns for folders ``key=value``."""
    parts: list[Table] = []
    for path in part_files(folder):
        part = _read_file(path, "", options, vocabulary, known_values)
        options = replace(options, header=part.has_header)
        add_partition_columns(part, path.relative_to(folder), vocabulary)
        if parts and sorted(part.headers) != sorted(parts[0].headers):
            raise InputError(
                f"{folder} is a folder, whose files {parts[0].name} and {part.name} have other "
                "columns and so are not parts of one table. Give its files."
            )
        parts.append(part)
    if not parts:
        raise InputError(f"{folder} is a folder without a table. Give its files.")
    whole = concatenate(parts, ())
    return replace(whole, name=str(folder), facts=[f"{len(parts):,} part file(s)"])


def part_files(folder: Path) -> list[Path]:
    """The files that hold the rows of a table in parts, in order."""
    for mark, state in (("_temporary", "is still being written"), ("_delta_log", "has a history")):
        if (folder / mark).exists():
            raise InputError(f"The table in {folder} {state} ({mark}). Export it as plain parts.")

    def is_part(path: Path) -> bool:
        steps = path.relative_to(folder).parts
        is_hidden = any(step.startswith((".", "_")) and "=" not in step for step in steps)
        return not is_hidden and path.is_file() and path.stat().st_size > 0

    return list(filter(is_part, sorted(folder.rglob("*"))))


def add_partition_columns(part: Table, path: Path, vocabulary: Vocabulary) -> None:
    """Add a column for each folder ``key=value`` in a part's path within its table."""
    for key, _, value in (step.partition("=") for step in path.parts[:-1] if "=" in step):
        cell = pa.scalar(None if value == _HIVE_NULL else unquote(value), pa.string())
        part.append(vocabulary.parse(key), pa.repeat(cell, len(part)))


def _to_arrow(source: Any, name: str) -> pa.Table:
    if hasattr(source, "iloc"):  # pandas, whose columns can mix types, and whose index can be ids
        frame = source if source.ndim == 2 else source.to_frame(source.name or "label")
        names = list(map(str, frame.columns))
        columns = [to_array(values) for _, values in frame.items()]
        index_counts_rows = type(frame.index).__name__ == "RangeIndex" and source.ndim == 2
        for level, level_name in enumerate(frame.index.names):
            is_data = level_name is not None or not index_counts_rows
            if is_data and level_name not in frame.columns:
                names.append("" if level_name is None else str(level_name))
                columns.append(to_array(frame.index.get_level_values(level)))
        return pa.table(columns, names)
    try:
        return pa.table(source)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} is a {type(source).__name__}. Give a file, a data frame or an Arrow table."
        ) from error


def to_array(values: Any) -> pa.Array:
    """Python values as an Arrow array: in their type if they share one, and else as text."""
    with_lists = (value.tolist() if hasattr(value, "tolist") else value for value in values)
    for attempt in (values, with_lists):  # the second is for tensors, which Arrow does not know
        with suppress(pa.ArrowException, OverflowError, TypeError, RuntimeError):
            array = pa.array(attempt, from_pandas=True)
            if not isinstance(getattr(array.type, "value_type", array.type), pa.BaseExtensionType):
                return array
    texts = (None if value is None else str(value) for value in values)
    return pa.array([None if t in ("nan", "<NA>", "NaT") else t for t in texts], pa.string())


def from_arrow(name: str, table: pa.Table, vocabulary: Vocabulary) -> Table:
    """An Arrow table as a ``Table``, with a pandas index among its columns."""
    check_width(name, table.num_columns)
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"] not in (None, *table.column_names):
            numbers = range(index["start"], index["stop"], index["step"])  # stored as a range
            table = table.append_column(str(index["name"]), pa.array(numbers))
    names = ["" if raw.startswith("__index_level_") else raw for raw in table.column_names]
    has_header = any(raw not in ("", str(position)) for position, raw in enumerate(names))
    headers = [vocabulary.parse(raw if has_header or not raw else f"column {raw}") for raw in names]
    columns = list(map(arrow_types.plain, table.columns))
    return Table(name, headers, columns, lambda row: f"{name}, row {row + 1:,}", has_header)
