"""Open whatever holds a table: a text or Parquet file, a data frame or an Arrow table."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from lightning_gnn._tabular.dialect import TextFormat
from lightning_gnn._tabular.headers import Vocabulary
from lightning_gnn._tabular.table import Table, check_width
from lightning_gnn._tabular.text import read_text
from lightning_gnn.errors import InputError, suggest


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
    return path


def open_table(
    source: Any,
    name: str,
    options: TextFormat,
    vocabulary: Vocabulary,
    known_values: Sequence[pa.Array] = (),
) -> Table:
    """Read a table, which must have rows.

    Args:
        source: A path, a pandas frame or series, or anything that Arrow converts to a table.
        name: What messages call a source that is no file.
        options: How a text file is written.
        vocabulary: The column names that the caller expects.
        known_values: Values such as ids, which show that a text file's first row is data.
    """
    if is_path(source):
        path = existing_file(source)
        try:
            with path.open("rb") as file:
                is_parquet = file.read(4) == b"PAR1"
            if is_parquet:
                table = from_arrow(str(path), parquet.read_table(path), vocabulary)
            else:
                table = read_text(path, options, vocabulary, known_values)
        except (OSError, pa.ArrowException) as error:
            raise InputError(
                f"{path} cannot be read ({error}). Check or export it again."
            ) from error
    else:
        table = from_arrow(name, _to_arrow(source, name), vocabulary)
    if not len(table):
        raise InputError(f"{table.name} has no rows. Check the export.")
    return table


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
    columns = list(map(_in_plain_type, table.columns))
    return Table(name, headers, columns, lambda row: f"{name}, row {row + 1:,}", has_header)


def _in_plain_type(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Decode a dictionary, and turn an extension type such as pandas' intervals into text."""
    dtype = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if isinstance(dtype, pa.BaseExtensionType):
        return pa.chunked_array([[v and str(v) for v in column.to_pylist()]], pa.string())
    return column.cast(dtype)
