"""Every kind of source gives one graph, is only read, and keeps its password to itself."""

import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pytest
import torch
from shop import database, save, shop

from lightning_gnn import InputError
from lightning_gnn.cli import main
from lightning_gnn.datasets import DatabaseDataset
from lightning_gnn.datasets.database import urls

PASSWORD = "hunter2-x9"


def assert_same(graph, expected):
    assert graph.schema.relations == expected.schema.relations
    assert graph.schema.columns == expected.schema.columns
    assert graph.fingerprint == expected.fingerprint


def as_sqlite(tables, path):
    with closing(sqlite3.connect(path)) as connection:
        for name, table in tables.items():
            table.to_sql(name, connection, index=False)
    return str(path)


def test_frames_files_sqlite_and_duckdb_give_one_graph(tmp_path):
    duckdb = pytest.importorskip("duckdb")
    tables = shop()
    tables["orders"].loc[3, "total"] = None
    (tmp_path / "parquet/orders").mkdir(parents=True)
    with duckdb.connect(str(tmp_path / "shop.duckdb")) as connection:
        for name, table in tables.items():
            connection.from_arrow(pa.Table.from_pandas(table, preserve_index=False)).create(name)
            table.to_parquet(
                f"parquet/{name}" + ("/part-0" if name == "orders" else "") + ".parquet"
            )
    sqlite = as_sqlite(tables, tmp_path / "a ? shop.db")
    before = Path(sqlite).read_bytes()
    plain = as_sqlite(tables, tmp_path / "plain.db")
    for source in (
        save(tables, tmp_path / "csv"),
        "parquet",
        sqlite,
        "shop.duckdb",
        f"sqlite:///{plain}",
    ):
        assert_same(database(source).load(), database(tables).load())
    assert Path(sqlite).read_bytes() == before


def test_declared_keys_of_several_columns_under_names_that_need_quotes():
    with closing(sqlite3.connect("odd.db")) as connection:
        connection.executescript(
            """
            CREATE TABLE "a""; DROP TABLE b; --" (shop TEXT, "no." INT, PRIMARY KEY (shop, "no."));
            CREATE TABLE b (x TEXT, y INT, v,
                FOREIGN KEY (x, y) REFERENCES "a""; DROP TABLE b; --");
            CREATE TABLE empty (id INT);
            INSERT INTO "a""; DROP TABLE b; --" VALUES ('s|1', 2), ('s', 1), ('s', 2);
            INSERT INTO b VALUES ('s', 2, 1), ('s|1', 2, 2.5), ('s', NULL, NULL);
            """
        )
    dataset = DatabaseDataset("odd.db", verbose=False)
    batch = dataset.load().as_batch()
    assert batch.edge_index[:, batch.edge_type == 0].t().tolist() == [[4, 0], [3, 2]]
    assert "left out: empty (empty)" in dataset.notes and any("1 empty" in n for n in dataset.notes)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("nothing", "does not exist"),
        ("notes.txt", "no SQLite or DuckDB"),
        ("sqlite:///no.db", "cannot be read"),
    ],
)
def test_what_is_no_database_is_refused_and_not_created(source, message):
    if "://" in str(source):
        pytest.importorskip("sqlalchemy")
    Path("notes.txt").write_text("hello")
    with pytest.raises(InputError, match=message):
        DatabaseDataset(source).load()
    assert os.listdir() == ["notes.txt"]


@pytest.mark.parametrize(
    ("url", "stored"),
    [
        ("postgresql://ann:pw@db:5432/shop", "postgresql://ann@db:5432/shop"),
        ("postgresql://ann:p@/w:d@db/shop", "postgresql://ann@db/shop"),
        ("postgresql://ann@corp:pw@db/shop", "postgresql://ann@corp@db/shop"),
        (
            "postgresql://db:5432/shop?password=pw&sslmode=require",
            "postgresql://db:5432/shop?sslmode=require",
        ),
        ("postgresql://db:5432/shop?user=ann&password=p@w", "postgresql://db:5432/shop?user=ann"),
        ("postgresql://ann@db:5432/shop", "postgresql://ann@db:5432/shop"),
    ],
)
def test_a_password_is_not_stored(url, stored):
    assert (
        DatabaseDataset(url).config()["init_args"]["source"] == urls.without_secrets(url) == stored
    )


@pytest.fixture(scope="module")
def postgresql():
    """A server of its own on the loopback interface. Gives its URL without a database."""
    pytest.importorskip("psycopg")
    programs = shutil.which("pg_ctl") or next(
        Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), None
    )
    if programs is None:
        assert not os.environ.get("LIGHTNING_GNN_NEEDS_POSTGRESQL"), "PostgreSQL is missing"
        pytest.skip("needs PostgreSQL's pg_ctl")
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses root
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)

        def control(*arguments):
            command = [programs, "-s", "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdin=subprocess.DEVNULL)

        control(
            "init", "-o", f"-U ann -E UTF8 -A scram-sha-256 --no-sync --pwfile {folder}/password"
        )
        control("start", "-l", f"{folder}/log", "-o", f"-p {port} -h 127.0.0.1 -k {folder} -F")
        try:
            yield f"postgresql://ann:{PASSWORD}@127.0.0.1:{port}"
        finally:
            control("stop", "-m", "immediate")


def new_database(server, name):
    import sqlalchemy

    url = server.replace("postgresql", "postgresql+psycopg", 1)
    with sqlalchemy.create_engine(
        f"{url}/postgres", isolation_level="AUTOCOMMIT"
    ).connect() as admin:
        admin.exec_driver_sql(f"CREATE DATABASE {name}")
    return sqlalchemy.create_engine(f"{url}/{name}", poolclass=sqlalchemy.NullPool)


def test_a_run_on_postgresql_writes_its_password_nowhere(postgresql, capsys, monkeypatch):
    tables, url = shop(), f"{postgresql}/shop"
    engine = new_database(postgresql, "shop")
    for name, table in tables.items():
        table.to_sql(name, engine, index=False)
    assert_same(database(url).load(), database(tables).load())

    options = {"source": url, "entity": "customers", "times": "{orders: placed}"}
    options["rule"] = "{table: orders, window: 30d}"
    flags = [f"--data.dataset.{name}={value}" for name, value in options.items()]
    logger = "--trainer.logger={class_path: CSVLogger, init_args: {save_dir: logs}}"
    main(["fit", "--data.dataset=database", *flags, logger, "--trainer.max_epochs=1", "--out=run"])
    with pytest.raises(SystemExit):
        main(["predict", "--ckpt_path=run/best.ckpt"])
    with pytest.raises(InputError, match="password authentication failed") as refusal:
        database(url.replace(PASSWORD, f"{PASSWORD}0")).load()
    main(["predict", "--ckpt_path=run/best.ckpt", flags[0], "--output=given.csv"])
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    main(["predict", "--ckpt_path=run/best.ckpt"])
    assert Path("given.csv").read_text() == Path("predictions.csv").read_text()
    printed = "".join(capsys.readouterr())
    assert "set PGPASSWORD" in printed and PASSWORD not in printed + str(refusal.value)
    files = [file for file in Path().rglob("*") if file.is_file()]
    assert len(files) > 8 and not any(PASSWORD.encode() in file.read_bytes() for file in files)


def test_chinook_has_its_keys_in_sqlite_and_in_postgresql(data_root, postgresql):
    import sqlalchemy

    file = data_root("relational/chinook") / "Chinook_Sqlite.sqlite"
    graph = DatabaseDataset(file, verbose=False).load()
    assert (len(graph.schema.relations), graph.num_nodes) == (22, 15_607)
    assert "Employee.ReportsTo -> Employee" in graph.schema.relations

    source, target = (
        sqlalchemy.create_engine(f"sqlite:///{file}"),
        new_database(postgresql, "music"),
    )
    metadata = sqlalchemy.MetaData()
    metadata.reflect(source)
    for column in (column for table in metadata.tables.values() for column in table.columns):
        is_text = isinstance(column.type, sqlalchemy.String)
        column.type = sqlalchemy.Text() if is_text else column.type.as_generic()
    metadata.create_all(target)
    with source.connect() as reading, target.begin() as writing:
        for table in metadata.sorted_tables:
            writing.execute(table.insert(), reading.execute(table.select()).mappings().all())
    copy = DatabaseDataset(f"{postgresql}/music", verbose=False).load()
    assert copy.schema.relations == graph.schema.relations
    by_id = [each.in_order_of_ids(torch.arange(15_607)) for each in (copy, graph)]
    assert torch.equal(copy.csr.counts[by_id[0]], graph.csr.counts[by_id[1]])
    assert [c.key for c in copy.schema.columns] == [c.key for c in graph.schema.columns]


def test_a_search_index_in_sqlite_is_no_table():
    with sqlite3.connect("notes.db") as connection:
        connection.executescript(
            "CREATE TABLE notes(id INTEGER PRIMARY KEY, size);"
            "INSERT INTO notes VALUES (1, 2), (2, 5);"
            "CREATE VIRTUAL TABLE search USING fts5(body); INSERT INTO search VALUES ('hello');"
        )
    assert DatabaseDataset("notes.db").load().schema.node_types == ("notes",)
