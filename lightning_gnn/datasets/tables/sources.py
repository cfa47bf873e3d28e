"""Open whatever holds a table: a text or Parquet file, a data frame, or a NetworkX graph."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from lightning_gnn.datasets.tables import headers
from lightning_gnn.datasets.tables.table import Table, check_size
from lightning_gnn.datasets.tables.text import Format, read_text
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
        frame = source.reset_index() if any(source.index.names) else source
        columns = [_column(frame.iloc[:, i]) for i in range(frame.shape[1])]
        return pa.table(columns, [str(each) for each in frame.columns])
    try:
        return pa.table(source)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} is a {type(source).__name__}. Give a file, a data frame or an Arrow table."
        ) from error


def _column(values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array([None if v is None or v != v else str(v) for v in values], pa.string())


def _from_arrow(name: str, table: pa.Table) -> Table:
    check_size(name, table.num_columns)
    kept = [i for i, own in enumerate(table.column_names) if not own.startswith("__index_level_")]
    names, columns = [table.column_names[i] for i in kept], [table.column(i) for i in kept]
    columns = [c.cast(c.type.value_type) if pa.types.is_dictionary(c.type) else c for c in columns]
    named = names != [str(i) for i in range(len(names))]
    headings = [headers.parse(own if named else f"column {own}") for own in names]
    return Table(name, headings, columns, lambda row: f"{name}, row {row + 1:,}", named)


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
