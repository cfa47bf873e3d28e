"""Files as other programs export them give the graph of a plain CSV file."""

import gzip
import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import networkx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.io
from pyarrow import parquet
from scipy import sparse
from table_files import load, pairs, values, write

from lightning_gnn import GraphDataModule, InputError
from lightning_gnn.datasets import TablesDataset
from lightning_gnn.graph.features import dense

EDGES = [("ann", "bob"), ("bob", "cy"), ("cy", "dee")]
FRAME = pd.DataFrame(EDGES, columns=["source", "target"])


def read(edges, nodes=None, **options):
    return TablesDataset(edges, nodes, verbose=False, **options).load()


def test_two_colons_between_the_cells():
    options = {"source": 0, "target": 1, "weight": 2, "time": 3, "directed": True}
    graph = load("u1::m7::5::978300760\nu2::m7::3::978302109\n", **options)
    assert pairs(graph) == [("u1", "m7"), ("u2", "m7")]
    assert graph.edge_attrs["edge_weight"].tolist() == [5, 3]


def test_a_last_heading_that_stands_for_a_list():
    header = "user_id,item_id,timestamp,state_label,comma_separated_list_of_features\n"
    rows = "0,0,0.0,0,0.1,0.2,0.3\n1,0,36.0,0,0.4,0.5,0.7\n"
    graph = load(header + rows, source_type="user", target_type="item")
    assert (graph.num_nodes, graph.spec.num_edge_features) == (3, 3)
    assert graph.edge_attrs["edge_time"].unique().tolist() == [0, 36]


@pytest.mark.parametrize("suffix", ["csv", "snappy.parquet"])
def test_a_folder_of_parts(suffix):
    Path("edges").mkdir()
    for number, part in enumerate((FRAME[:2], FRAME[2:])):
        save = part.to_csv if suffix == "csv" else part.to_parquet
        save(f"edges/part-0000{number}.{suffix}", index=False)
        write(f"edges/.part-0000{number}.{suffix}.crc", b"\x01\x02")
    write("edges/_SUCCESS", "")
    assert pairs(read("edges", directed=True)) == EDGES
    Path("edges/_temporary").mkdir()
    with pytest.raises(InputError, match="still being written"):
        read("edges")


def test_the_keys_of_partitions_are_columns():
    FRAME.assign(relation=["likes", "knows", "likes"]).to_parquet("e", partition_cols=["relation"])
    assert read("e").schema.relations == ("knows", "likes")


def test_one_file_of_nodes_and_relationships():
    graph = load(
        '"_id","_labels","age","_start","_end","_type","since"\n'
        '"0",":Person","30",,,,\n"1",":Person","41",,,,\n"2",":City","",,,,\n'
        ',,,"0","1","KNOWS","2020"\n,,,"1","2","LIVES_IN","2015"\n',
        directed=True,
    )
    assert pairs(graph) == [("0", "1"), ("1", "2")]
    assert graph.schema.node_types == ("City", "Person")
    assert graph.schema.relations == ("KNOWS", "LIVES_IN")
    assert values(graph, "age", "Person")[:2] == pytest.approx([30, 41])


def test_a_raw_folder_of_ogb():
    files = {"raw/edge": "0,1\n1,2\n", "raw/num-node-list": "6\n", "raw/node-label": "0\n1\n" * 3}
    files["raw/node-feat"] = "".join(f"{i},0.5\n" for i in range(6))
    files |= {"split/time/train": "0\n1\n", "split/time/valid": "2\n", "split/time/test": "4\n5\n"}
    for name, text in files.items():
        Path("ogbn", name).parent.mkdir(parents=True, exist_ok=True)
        write(f"ogbn/{name}.csv.gz", gzip.compress(text.encode()))
    data = GraphDataModule(TablesDataset("ogbn", verbose=False))
    assert dense(data.source.features).tolist() == [[i, 0.5] for i in range(6)]
    assert [stage.items.tolist() for stage in data.split.stages.values()] == [[0, 1], [2], [4, 5]]


def write_node_link(network, path):
    write(path, json.dumps(networkx.node_link_data(network, edges="links")))


@pytest.mark.parametrize("kind", [networkx.Graph, networkx.DiGraph])
@pytest.mark.parametrize(
    ("name", "writer"),
    [
        ("g.net", networkx.write_pajek),
        ("g.gml", networkx.write_gml),
        ("g.gml.gz", networkx.write_gml),
        ("g.gexf", networkx.write_gexf),
        ("g.graphml", networkx.write_graphml),
        ("g.json", write_node_link),
    ],
)
def test_the_formats_of_networkx(kind, name, writer):
    network = kind()
    network.add_edges_from(EDGES, weight=2.5)
    network.add_node("alone")
    writer(network, name)
    graph = read(name)
    assert sorted(pairs(graph)) == sorted(network.to_directed().edges)
    assert graph.num_nodes == 5 and graph.edge_attrs["edge_weight"].unique().tolist() == [2.5]
    write(name, Path(name).read_bytes()[:-40] if name != "g.net" else "*vertices x\n")
    with pytest.raises(InputError, match=name):
        read(name)


def test_sparse_matrices():
    matrix = sparse.csr_array(np.array([[0, 2.0, 0], [0, 0, 3.0], [0, 0, 0]]))
    scipy.io.savemat("a.mat", {"A": matrix})
    sparse.save_npz("a.npz", matrix)
    assert pairs(read("a.mat")) == pairs(read("a.npz")) == [("0", "1"), ("1", "2")]


def test_the_sheets_of_a_workbook():
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"source": [1, 2], "target": [2, 3]}).to_excel(
            book, sheet_name="Calls", index=False
        )
        pd.DataFrame({"id": [1, 2, 3], "age": [30, 4.5, 7]}).to_excel(
            book, sheet_name="Nodes", index=False
        )
    with pytest.raises(InputError, match=r"book\.xlsx#Calls"):
        read("book.xlsx")
    graph = read("book.xlsx#Calls", "book.xlsx", directed=True)
    assert pairs(graph) == [("1", "2"), ("2", "3")]
    assert values(graph, "age") == pytest.approx([30, 4.5, 7])


@pytest.mark.parametrize("name", ["e.csv", "e.parquet", "e.csv.gz", "e.graphml", "e.xlsx", "e.npz"])
def test_a_pointer_of_git_lfs_is_named(name):
    write(name, "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n")
    with pytest.raises(InputError, match="Git LFS pointer"):
        read(name)


NUMBERS = [1, 2, 2, 5]
DAYS = [datetime(2024, 1, day) for day in NUMBERS]
VECTORS = [[float(number), 0.5] for number in NUMBERS]
WORDS = ["a", "b", "b", "a"]


@pytest.mark.parametrize(
    ("column", "kind"),
    [
        (pa.array(np.array(NUMBERS, np.float16)), "number"),
        (pa.array(NUMBERS, pa.uint64()), "number"),
        (pa.array([Decimal(f"{n}.200") for n in NUMBERS]), "number"),
        (pa.array([timedelta(hours=n) for n in NUMBERS]), "number"),
        (pa.array([time(n) for n in NUMBERS]), "number"),
        (pa.array([date(2024, 1, n) for n in NUMBERS]), "date"),
        (pa.array(DAYS, pa.timestamp("ms", "Europe/Paris")), "date"),
        (pa.array([word.encode() for word in WORDS]), "category"),
        (pa.array([b"\xff\x00", b"\xfe\x01"] * 2, pa.binary(2)), "category"),
        (pa.array(WORDS).dictionary_encode(), "category"),
        (pa.array(WORDS, pa.large_string()), "category"),
        (pa.array([[word] for word in WORDS]), "list"),
        (pa.array(VECTORS, pa.list_(pa.float32(), 2)), "vector"),
        (pa.array(VECTORS, pa.large_list(pa.float64())), "vector"),
        (pa.FixedSizeListArray.from_arrays(np.array(VECTORS, np.float16).ravel(), 2), "vector"),
        (pa.array([[day] for day in DAYS]), None),
        (pa.array([{"a": number} for number in NUMBERS]), None),
        (pa.array([[vector] for vector in VECTORS]), None),
        (pa.nulls(4), None),
    ],
    ids=lambda value: str(getattr(value, "type", value)),
)
def test_each_type_of_arrow_is_read_or_named(column, kind):
    parquet.write_table(pa.table({"id": ["ann", "bob", "cy", "dee"], "it": column}), "n.parquet")
    dataset = TablesDataset(FRAME, "n.parquet", verbose=False)
    assert [column.kind for column in dataset.load().schema.columns] == [kind] * bool(kind)
    assert kind or any("left out: 'it'" in note for note in dataset.notes)
