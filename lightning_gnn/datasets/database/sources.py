"""Open whatever holds a database: a folder, a file, a server, or data frames."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from lightning_gnn._tabular.cells import is_text, with_nulls
from lightning_gnn._tabular.sources import existing_file, from_arrow, open_table
from lightning_gnn._tabular.table import Table
from lightning_gnn.datasets.database import engines, urls
from lightning_gnn.datasets.database.catalog import Catalog
from lightning_gnn.datasets.database.holding import Holding
from lightning_gnn.datasets.tables.reader import Reader
from lightning_gnn.errors import InputError

_SUFFIXES = {".csv", ".tsv", ".parquet", ".pq", ".feather", ".arrow", ".jsonl", ".ndjson"}
_COMPRESSIONS = {".gz", ".bz2", ".xz", ".zst"}
# How PostgreSQL, MySQL and Hive write NULL into text.
_NULL = "\\N"


def read(
    source: Any, reader: Reader, is_wanted: Callable[[str], bool], labels: Any, holding: Holding
) -> Catalog:
    """The wanted tables with their declared keys. The file of ``labels`` is none of them."""
    catalog = Catalog()
    if isinstance(source, Mapping) or (not urls.is_url(source) and Path(source).is_dir()):
        parts = source if isinstance(source, Mapping) else _files(Path(source), labels, catalog)
        for name, part in parts.items():
            if part is labels or (
                isinstance(part, str) and isinstance(labels, str) and part == labels
            ):
                catalog.left_out[str(name)] = "the labels"
            elif is_wanted(str(name)):
                options = reader.formats["nodes"], reader.vocabulary
                table = open_table(part, f"the table {name}", *options, may_be_empty=True)
                if len(table):
                    catalog.tables[str(name)] = holding.table(_with_nulls(table))
                else:
                    catalog.left_out[str(name)] = "empty"
    else:
        with _engine(source) as engine:
            _read_engine(engine, reader, is_wanted, catalog, holding)
    if not catalog.tables:
        raise InputError("The database has no table with rows. Check source and ignore.")
    catalog.tables = dict(sorted(catalog.tables.items()))
    return catalog


def _files(folder: Path, labels: Any, catalog: Catalog) -> dict[str, Path]:
    """A table is a file, or a folder of the parts that Spark, Hive or Dask write."""
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "_")) or (
            isinstance(labels, str) and path.resolve() == Path(labels)
        ):
            continue
        plain = path.with_suffix("") if path.suffix.lower() in _COMPRESSIONS else path
        is_table = plain.suffix.lower() in _SUFFIXES
        has_parts = path.is_dir() and any([*path.glob("part*"), *path.glob("*=*")])
        if not (is_table or has_parts):
            catalog.left_out[path.name] = "no table"
        elif files.setdefault(name := plain.stem if is_table else path.name, path) != path:
            raise InputError(f"{files[name]} and {path} are both the table {name}. Remove one.")
    return files


def _engine(source: str) -> Any:
    if urls.is_url(source):
        return engines.server(source)
    path = existing_file(source)
    with path.open("rb") as file:
        signature = file.read(16)
    if signature.startswith(b"SQLite format 3"):
        return engines.sqlite(path)
    if signature[8:12] == b"DUCK":
        return engines.duckdb_file(path)
    raise InputError(
        f"{path} is no SQLite or DuckDB file. Give one of those, a folder of CSV or Parquet files, "
        "or a SQLAlchemy URL."
    )


def _read_engine(
    engine: engines.Engine,
    reader: Reader,
    is_wanted: Callable[[str], bool],
    catalog: Catalog,
    holding: Holding,
) -> None:
    for name in filter(is_wanted, engine.names):
        if not len(rows := engine.rows(name)):
            catalog.left_out[name] = "empty"
            continue
        table = from_arrow(f"the table {name}", rows, reader.vocabulary)
        table.has_header = True
        del rows
        catalog.tables[name] = holding.table(_with_nulls(table))
        if primary := engine.primary(name):
            catalog.primary[name] = primary
        catalog.foreign += engine.foreign(name)


def _with_nulls(table: Table) -> Table:
    for index, column in enumerate(table.columns):
        if is_text(column.type) and pc.any(is_null := pc.equal(column, _NULL)).as_py():
            table.columns[index] = with_nulls(column, is_null)
    return table
