"""Open whatever holds a table: a text or Parquet file, a data frame, or a NetworkX graph."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from lightning_gnn._tabular import headers
from lightning_gnn._tabular.table import Table, check_size
from lightning_gnn._tabular.text import Format, read_text
from lightning_gnn.errors import InputError, suggest


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def existing(source: Any) -> Path:
    path = Path(source)
    if not path.is_file():
        near = suggest(path.name, os.listdir(path.parent)) if path.parent.is_dir() else ""
        what = "is a folder. Give its files." if path.is_dir() else f"does not exist.{near}"
        raise InputError(f"{path} {what}")
    return path


def open_table(
    source: Any, name: str, form: Format, wanted: set[str], ids: list[pa.Array]
) -> tuple[Table, list[str]]:
    """The table, and what was decided about it. ``name`` is for one that is no file."""
    facts: list[str] = []
    if isinstance(source, Table):
        table = source
    elif not is_path(source):
        table = _from_arrow(name, _arrow(source, name))
    else:
        path = existing(source)
        try:
            with path.open("rb") as file:
                is_parquet = file.read(4) == b"PAR1"
            if is_parquet:
                table = _from_arrow(str(path), parquet.read_table(path))
            else:
                table, facts = read_text(path, form, wanted, ids)
        except (OSError, pa.ArrowException) as error:
            raise InputError(
                f"{path} cannot be read ({error}). Check or export it again."
            ) from error
    if not len(table) and not isinstance(source, Table):
        raise InputError(f"{table.name} has no rows. Check the export.")
    return table, facts


def _arrow(source: Any, name: str) -> pa.Table:
    if hasattr(source, "iloc"):  # pandas, whose columns can mix types, and whose index can be ids
        frame = source if source.ndim == 2 else source.to_frame(source.name or "label")
        names = [str(each) for each in frame.columns]
        columns = [_column(frame.iloc[:, i]) for i in range(len(names))]
        counts = type(frame.index).__name__ == "RangeIndex" and source.ndim == 2
        for level, own in enumerate(frame.index.names):
            if own not in frame.columns and (own is not None or not counts):
                names.append("" if own is None else str(own))
                columns.append(_column(frame.index.get_level_values(level)))
        return pa.table(columns, names)
    try:
        return pa.table(source)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} is a {type(source).__name__}. Give a file, a data frame or an Arrow table."
        ) from error


def _column(values: Any) -> pa.Array:
    """Values of one type as they are, and others as text."""
    for own in (values, (each.tolist() if hasattr(each, "tolist") else each for each in values)):
        with suppress(pa.ArrowException, OverflowError, TypeError, RuntimeError):
            found = pa.array(own if own is values else list(own), from_pandas=True)
            if not isinstance(getattr(found.type, "value_type", found.type), pa.BaseExtensionType):
                return found
    texts = (None if each is None else str(each) for each in values)
    return pa.array([None if t in ("nan", "<NA>", "NaT") else t for t in texts], pa.string())


def _from_arrow(name: str, table: pa.Table) -> Table:
    check_size(name, table.num_columns)
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"] not in (None, *table.column_names):
            numbers = range(index["start"], index["stop"], index["step"])  # stored as a range
            table = table.append_column(str(index["name"]), pa.array(numbers))
    names = ["" if own.startswith("__index_level_") else own for own in table.column_names]
    columns = [_plain(column) for column in table.columns]
    named = any(own not in ("", str(i)) for i, own in enumerate(names))
    headings = [headers.parse(own if named or not own else f"column {own}") for own in names]
    return Table(name, headings, columns, lambda row: f"{name}, row {row + 1:,}", named)


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    held = getattr(column.type, "value_type", None) if pa.types.is_dictionary(column.type) else None
    if isinstance(held or column.type, pa.BaseExtensionType):
        return pa.chunked_array([[v and str(v) for v in column.to_pylist()]], pa.string())
    return column if held is None else column.cast(held)


def as_network(source: Any) -> Any:
    """The NetworkX graph that ``source`` is or names, or None."""
    if is_path(source) and str(source).lower().endswith((".graphml", ".graphml.gz")):
        import networkx

        path = existing(source)
        try:
            return networkx.read_graphml(path)
        except Exception as error:  # the XML parser and NetworkX each have their own
            raise InputError(f"{path} is not GraphML that can be read ({error!r}).") from error
    return source if hasattr(source, "is_multigraph") else None


def network_tables(graph: Any, name: str) -> tuple[Table, Table]:
    """The tables of the nodes and of the edges."""

    def table(
        what: str, ends: dict[str, list[str]], rows: Iterable[Mapping], default: Mapping
    ) -> Table:
        rows = [{**default, **row} for row in rows]
        keys = dict.fromkeys(key for row in rows for key in row)
        columns = [_column([row.get(key) for row in rows]) for key in keys]
        arrays = [pa.array(values, pa.string()) for values in ends.values()]
        return _from_arrow(
            f"the {what} of {name}", pa.table([*arrays, *columns], [*ends, *map(str, keys)])
        )

    edges = list(graph.edges(data=True))
    ends = {"~from": [str(edge[0]) for edge in edges], "~to": [str(edge[1]) for edge in edges]}
    ids, defaults = {"~id": [str(node) for node in graph]}, graph.graph
    return (
        table("nodes", ids, graph.nodes.values(), defaults.get("node_default", {})),
        table("edges", ends, (edge[2] for edge in edges), defaults.get("edge_default", {})),
    )
