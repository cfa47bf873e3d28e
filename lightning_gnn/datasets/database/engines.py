"""Read the tables and keys of SQLite, DuckDB and SQL servers, without the right to write."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from importlib import import_module
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from lightning_gnn._tabular.sources import to_array
from lightning_gnn.datasets.database import urls
from lightning_gnn.datasets.database.catalog import Key
from lightning_gnn.errors import InputError

# So many rows at a time are Python objects.
CHUNK_ROWS = 100_000
_SHADOWS = ("", "_data", "_idx", "_content", "_docsize", "_config", "_segments", "_segdir", "_stat")


class Engine(NamedTuple):
    """The names of a database's tables, and for a name its rows and its declared keys."""

    names: list[str]
    rows: Callable[[str], pa.Table]
    primary: Callable[[str], tuple[str, ...]]
    foreign: Callable[[str], list[Key]]


@contextmanager
def sqlite(path: Path) -> Iterator[Engine]:
    """All tables are read in one transaction, and so as of one moment."""

    def rows(name: str) -> pa.Table:
        cursor = connection.execute(f"SELECT * FROM {_quoted(name)}")
        names = [column[0] for column in cursor.description]
        return _as_arrow(names, iter(lambda: cursor.fetchmany(CHUNK_ROWS), []))

    def primary(name: str) -> tuple[str, ...]:
        query = "SELECT name FROM pragma_table_info(?) WHERE pk > 0 ORDER BY pk"
        return tuple(column for (column,) in connection.execute(query, [name]))

    def foreign(name: str) -> list[Key]:
        query = 'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id, seq'
        keys = []
        for (_, parent), parts in groupby(connection.execute(query, [name]), lambda row: row[:2]):
            columns, targets = zip(*(part[2:] for part in parts), strict=True)
            keys.append(Key(name, columns, parent, tuple(filter(None, targets))))
        return keys

    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as connection:
            connection.execute("BEGIN")
            query = (
                "SELECT name, sql LIKE 'CREATE VIRTUAL%' FROM sqlite_master WHERE type = 'table'"
            )
            tables = connection.execute(query).fetchall()
            # A search index is a virtual table, and some tables of its own.
            indexes = {name + end for name, is_virtual in tables if is_virtual for end in _SHADOWS}
            names = [n for n, _ in tables if not n.startswith("sqlite_") and n not in indexes]
            yield Engine(names, rows, primary, foreign)
    except sqlite3.Error as error:
        raise InputError(f"{path} cannot be read ({error}). Check or export it again.") from error


@contextmanager
def duckdb_file(path: Path) -> Iterator[Engine]:
    """The tables of the schema ``main``."""
    duckdb = _imported("duckdb")

    def constraints(name: str, kind: str) -> list[Any]:
        columns = "constraint_column_names, referenced_table, referenced_column_names"
        condition = "schema_name = 'main' AND table_name = ? AND constraint_type = ?"
        query = f"SELECT {columns} FROM duckdb_constraints() WHERE {condition}"
        return connection.execute(query, [name, kind]).fetchall()

    def rows(name: str) -> pa.Table:
        return pa.table(connection.sql(f"SELECT * FROM main.{_quoted(name)}"))

    def primary(name: str) -> tuple[str, ...]:
        return next((tuple(row[0]) for row in constraints(name, "PRIMARY KEY")), ())

    def foreign(name: str) -> list[Key]:
        found = constraints(name, "FOREIGN KEY")
        return [Key(name, tuple(row[0]), row[1], tuple(row[2])) for row in found]

    try:
        settings = {"enable_external_access": False}
        with duckdb.connect(str(path), read_only=True, config=settings) as connection:
            query = "SELECT table_name FROM duckdb_tables() WHERE schema_name = 'main'"
            names = [name for (name,) in connection.execute(query).fetchall()]
            yield Engine(names, rows, primary, foreign)
    except duckdb.Error as error:
        raise InputError(f"{path} cannot be read ({error}). Check or export it again.") from error


@contextmanager
def server(url: str) -> Iterator[Engine]:
    """The tables of the default schema. Only ``SELECT`` is sent, and nothing is committed."""
    sql = _imported("sqlalchemy")

    def rows(name: str) -> pa.Table:
        columns = [sql.column(c["name"], c["type"]) for c in inspector.get_columns(name)]
        query = sql.select(sql.table(name, *columns)).execution_options(yield_per=CHUNK_ROWS)
        return _as_arrow([c.name for c in columns], connection.execute(query).partitions())

    def primary(name: str) -> tuple[str, ...]:
        return tuple(inspector.get_pk_constraint(name)["constrained_columns"])

    def foreign(name: str) -> list[Key]:
        return [
            Key(
                name,
                tuple(k["constrained_columns"]),
                k["referred_table"],
                tuple(k["referred_columns"]),
            )
            for k in inspector.get_foreign_keys(name)
            if k["referred_schema"] in (None, inspector.default_schema_name)
        ]

    try:
        address = sql.make_url(url)
        if address.get_backend_name() == "sqlite":  # SQLAlchemy would create a missing file
            with sqlite(Path(address.database or "")) as engine:
                yield engine
            return
        if address.drivername in ("postgresql", "postgres"):
            address = address.set(drivername="postgresql+psycopg")
        with sql.create_engine(address, poolclass=sql.NullPool).connect() as connection:
            if address.get_backend_name() == "postgresql":
                connection.execution_options(
                    postgresql_readonly=True, isolation_level="REPEATABLE READ"
                )
            inspector = sql.inspect(connection)
            yield Engine(inspector.get_table_names(), rows, primary, foreign)
    except InputError:
        raise
    except (sql.exc.SQLAlchemyError, ImportError, ValueError) as error:
        cause = urls.scrubbed(" ".join(str(getattr(error, "orig", error)).split()), url)
        # Without the cause's traceback, which could show the password.
        raise InputError(
            f"{urls.without_secrets(url)} cannot be read ({cause}). Check the URL and its driver. "
            "A password is never stored: give the source again, or set PGPASSWORD."
        ) from None


def _imported(package: str) -> Any:
    try:
        return import_module(package)
    except ImportError:
        raise InputError(f"This source needs {package}: pip install 'lightning-gnn[sql]'") from None


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _as_arrow(names: list[str], chunks: Iterable[Sequence[Any]]) -> pa.Table:
    """A column whose chunks differ in type, as SQLite's may, becomes numbers or else text."""
    by_chunk = [[to_array(values) for values in zip(*rows, strict=True)] for rows in chunks]
    columns = []
    for arrays in zip(*by_chunk, strict=True):
        types = {array.type for array in arrays} - {pa.null()}
        are_numbers = all(t in (pa.int64(), pa.float64()) or pa.types.is_decimal(t) for t in types)
        common = pa.float64() if are_numbers else pa.string()
        common = types.pop() if len(types) == 1 else common
        columns.append(pa.chunked_array([array.cast(common, safe=False) for array in arrays]))
    return pa.table(columns, names) if columns else pa.table({})
