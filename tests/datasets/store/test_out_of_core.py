import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import shop

from lightning_gnn import GraphWarning, InputError
from lightning_gnn._tabular import chunks
from lightning_gnn.cli import main
from lightning_gnn.datasets import StoreDataset, TablesDataset
from lightning_gnn.datasets.store import dataset, spilling
from lightning_gnn.datasets.store.numbering import Numbering


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1500)
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 70)
    monkeypatch.setattr(spilling, "BUCKET_EDGES", 90)


def rows(count=600, seed=0):
    """With repeats, reverses, self-loops, a hub, and ids that only late rows have."""
    random = np.random.default_rng(seed)
    ends = random.integers(np.linspace(5, 60, count).astype(int), size=(2, count))
    ends[1, ::4] = 3
    return pd.DataFrame({"source": ends[0], "target": ends[1]}).map("n{}".format)


def with_columns(frame):
    random = np.random.default_rng(1)
    return frame.assign(
        relation=np.where(
            frame.index > 500, "admires", random.choice(["knows", "likes"], len(frame))
        ),
        weight=random.choice([1, 2.5], len(frame)),
        time=random.choice(["2024-01-13", "2024-02-01"], len(frame)),
        split=random.choice(["train", "train", "val", "test"], len(frame)),
    )


def csv(frame, name="edges.csv", **options):
    frame.to_csv(name, index=False, **options)
    return name


def parts():
    frame = with_columns(rows())
    frame.to_parquet("parts", partition_cols=["relation"], index=False)
    return {"edges": "parts"}


def listed_nodes():
    nodes = pd.DataFrame({"id": [f"n{i}" for i in range(69, 9, -1)], "age": range(60)})
    nodes = csv(nodes.assign(label=[0, 1] * 30), "nodes.csv")
    return {"edges": csv(rows()), "nodes": nodes, "add_missing_nodes": True}


def relations():
    buys = rows().assign(time=np.arange(600.0, 0, -1) / 2)
    edges = {
        "buys": csv(buys, "buys.csv"),
        "knows": csv(rows(seed=1).assign(weight=2), "knows.csv"),
    }
    return {"edges": edges, "source_type": "user", "target_type": {"buys": "item", "knows": "user"}}


def types_by_row():
    types = np.random.default_rng(0).choice(["user", "shop"], (2, 600))
    return {"edges": csv(rows().assign(source_type=types[0], target_type=types[1]))}


CASES = {
    "plain": lambda: {"edges": csv(rows())},
    "compressed, without a header": lambda: {
        "edges": csv(rows(), "e.tsv.gz", sep="\t", header=False)
    },
    "quoted lines": lambda: {
        "edges": csv(rows().assign(note="a\nb c"), quoting=1),
        "edge_features": [],
    },
    "columns": lambda: {"edges": csv(with_columns(rows()), sep=";", decimal=",")},
    "stages": lambda: {"edges": {s: csv(rows(seed=len(s)), f"{s}.csv") for s in ("train", "val")}},
    "parts": parts,
    "listed nodes": listed_nodes,
    "relations": relations,
    "types by row": types_by_row,
}


def content(folder):
    manifest = json.loads(Path(folder, "store.json").read_text())
    arrays = manifest.pop("arrays")
    del manifest["crc32"]
    return manifest, {
        name: [entry[k] for k in ("dtype", "shape", "crc32")] for name, entry in arrays.items()
    }


@pytest.mark.parametrize(("directed", "reverse"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("case", CASES)
def test_the_store_is_the_one_from_memory(case, directed, reverse):
    tables = TablesDataset(**CASES[case](), directed=directed, verbose=False)
    for name, on_disk in (("memory", False), ("disk", True)):
        StoreDataset.write(tables, name, add_reverse_edges=reverse, out_of_core=on_disk)
    assert content("disk") == content("memory")
    assert not [path for path in Path("disk").iterdir() if path.is_dir()]


def test_large_files_are_sorted_on_disk_unasked_or_say_why_not(monkeypatch, capsys):
    monkeypatch.setattr(dataset, "MAX_BYTES_IN_MEMORY", 1000)
    sorted_on_disk = []
    monkeypatch.setattr(
        spilling.Files, "pop", lambda f, pop=spilling.Files.pop: sorted_on_disk.append(1) or pop(f)
    )
    main(["convert", "--data.dataset", "tables", "--data.dataset.edges", csv(rows()), "--out", "a"])
    assert sorted_on_disk and "edges.csv: 600 rows" in capsys.readouterr().out
    featured = TablesDataset(csv(rows().assign(amount=range(600))))
    with pytest.warns(GraphWarning, match="read into memory, since 'amount' of edges.csv"):
        assert StoreDataset.write(featured, "b").load().spec.num_edge_features == 1
    with pytest.raises(InputError, match="out_of_core cannot work"):
        StoreDataset.write(featured, "c", out_of_core=True)


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("weight", "heavy", "row 451: 'weight' is 'heavy'"),
        ("target", "", "row 451: 'target' is empty"),
    ],
)
def test_a_bad_row_in_a_late_chunk_is_named_and_leaves_nothing(column, cell, message):
    frame = rows().assign(weight="2")
    frame.loc[450, column] = cell
    with pytest.raises(InputError, match=message):
        StoreDataset.write(TablesDataset(csv(frame)), "store", out_of_core=True)
    assert [path.name for path in Path().iterdir()] == ["edges.csv"]


def test_texts_are_numbered_as_pandas_numbers_them():
    texts = np.random.default_rng(0).integers(20_000, size=50_000).astype(str)
    numbering = Numbering()
    numbers = [numbering.add(pa.array(chunk))[0] for chunk in np.split(texts, 50)]
    assert np.array_equal(np.concatenate(numbers), pd.factorize(texts)[0])


@pytest.mark.parametrize("form", ["folder", "sqlite"])
def test_a_database_gives_the_store_that_memory_gives(form, monkeypatch):
    monkeypatch.setattr("lightning_gnn.datasets.database.build.CHUNK_ROWS", 100)
    tables = shop.shop()
    if form == "folder":
        shop.save(tables, Path("shop"))
    else:
        with closing(sqlite3.connect("shop")) as connection:
            for name, frame in tables.items():
                frame.to_sql(name, connection, index=False)
    for flag in (True, False):
        StoreDataset.write(shop.database("shop"), str(flag), out_of_core=flag)
    on_disk, in_memory = (json.loads(Path(f"{f}/store.json").read_text()) for f in (True, False))
    for manifest in (on_disk, in_memory):
        manifest["arrays"] = {name: entry["crc32"] for name, entry in manifest["arrays"].items()}
        del manifest["crc32"]
    assert on_disk == in_memory
    assert on_disk["edges"] > 10 * spilling.BUCKET_EDGES
