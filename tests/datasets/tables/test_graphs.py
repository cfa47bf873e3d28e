"""What the tables become."""

import json
import os

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from table_files import load, pairs, values, write

from lightning_gnn import Graph, GraphDataModule, GraphWarning, InputError
from lightning_gnn.datasets import StoreDataset, TablesDataset
from lightning_gnn.graph.features import dense

EDGES = "from,to\na,b\nb,c\n"


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(1, 2)), min_size=1))
def test_an_undirected_edge_gets_the_reverse_that_it_lacks(rows):
    dataset = TablesDataset(pd.DataFrame(rows, columns=["from", "to", "time"]), verbose=False)
    graph = dataset.load()
    batch, ids = graph.as_batch(), np.array(graph.names.ids.to_pylist(), int)
    found = zip(
        *ids[batch.edge_index].tolist(), batch.edge_time.tolist(), batch.e_id.tolist(), strict=True
    )
    expected = [(*row, i) for i, row in enumerate(rows)]
    expected += [(b, a, t, i) for a, b, t, i in expected if (b, a, t) not in rows]
    assert sorted(found) == sorted(expected)
    loops = sum(a == b for a, b, _ in rows)
    assert f"{len(rows) - len(set(rows))} repeated and {loops} self-loops" in dataset.notes[-1]


def test_roles_never_become_features_and_the_rest_is_named(capsys):
    nodes = (
        "id,name,owner_id,age,same,label,split\nc,C,5,30,1,x,train\nb,B,7,,1,,\na,A,9,40,1,y,Test\n"
    )
    graph = load("from,to,id,label\na,b,1,1\nb,c,2,0\n", nodes)
    assert [column.name for column in graph.schema.columns] == ["age"]
    assert "edge_attr" not in graph.edge_attrs
    assert (graph.names.classes, graph.node_attrs["y"].tolist()) == (("x", "y"), [0, -1, 1])
    assert graph.node_attrs["test_mask"].tolist() == [False, False, True]
    printed = capsys.readouterr().out
    assert "'name' (mostly unique text); 'owner_id' (an id); 'same' (constant)" in printed
    assert "age (number, 1 missing)" in printed
    with pytest.raises(InputError, match="is the label, and so cannot be a feature"):
        load(EDGES, nodes, features=["age", "label"])
    for option in ("label", "features", "id", "split", "weight", "time", "node_type"):
        with pytest.raises(InputError, match=f"{option}='agee' is no column"):
            load(EDGES, nodes, **{option: "agee"})


def test_users_text_does_not_steer_the_terminal(capsys):
    load(EDGES, "id,label\na,\x1b[2J\nb,x\nc,x\n")
    assert "\\x1b[2J" in capsys.readouterr().out


def test_unknown_and_repeated_ids():
    nodes = "id,code,age\n1,a,5\n2,b,6\n3,c,7\n"
    with pytest.raises(InputError, match=r"edges.csv, line 2: the source 'a'.*3, in 2 row.*'code'"):
        load(EDGES, nodes)
    with pytest.raises(InputError, match="line 3: the target '03'.*There is '3'"):
        load("from,to\n1,2\n1,03\n", nodes)
    graph = load("from,to\na,z\n", nodes, id="code", features="age", add_missing_nodes=True)
    assert (graph.names.ids.to_pylist(), values(graph, "age")) == (list("abcz"), [5, 6, 7, None])
    with pytest.raises(InputError, match="line 4: the id 'a' is already in .*line 2"):
        load(EDGES, "id\na\nb\na\nc\n")
    with pytest.raises(InputError, match="could each be the id"):
        load("from,to\n0,1\n", ",paper,v\n0,1,5\n1,0,6\n")


def test_side_files_follow_the_ids_or_the_table():
    x = np.arange(6.0).reshape(3, 2)
    np.save("x.npy", x)
    sparse.save_npz("x.npz", sparse.csr_array(x))
    write("x.json", json.dumps({"c": [10, 2], "a": [2]}))
    graph = load(EDGES, "id\na\nb\nc\n", features=["x.npy", "x.npz", "x.json"])
    assert dense(graph.features)[:, :4].tolist() == np.hstack([x, x]).tolist()
    assert values(graph, "side file 3") == [["2"], [], ["10", "2"]]

    numbered = "from,to\n2,0\n0,1\n"
    assert load(numbered, features="x.npy").features.tolist() == x[[2, 0, 1]].tolist()
    with pytest.raises(InputError, match="Set feature_rows"):
        load(numbered, "id\n1\n2\n0\n", features="x.npy")
    by_id = load(numbered, "id\n1\n2\n0\n", features="x.npy", feature_rows="id")
    assert by_id.features.tolist() == x[[1, 2, 0]].tolist()
    np.save("objects.npy", np.array([{}] * 3))
    write("twice.json", '{"a": [1], "a": [2, 3]}')
    write("other.json", '{"z": [1]}')
    for nodes, file, message in [
        (None, "x.npy", "cannot be matched"),
        ("id\na\nb\nc\nd\n", "x.npy", "each of the 4 rows"),
        ("id\na\nb\nc\n", "objects.npy", "cannot be read"),
        (None, "twice.json", "twice"),
        (None, "other.json", "'z', which is not in"),
    ]:
        with pytest.raises(InputError, match=message):
            load(EDGES, nodes, features=file)


@pytest.mark.parametrize(
    ("cells", "options", "y", "classes"),
    [
        (["10", "9", ""], {}, [1, 0, -1], ("9", "10")),
        (["ok", "fraud", "ok"], {"classes": ["ok", "fraud"]}, [0, 1, 0], ("ok", "fraud")),
        (["0.5", "2", "1"], {}, [0.5, 2, 1], ()),
        (["a|b", "", "b"], {}, [[1, 1], [-1, -1], [0, 1]], ("a", "b")),
    ],
)
def test_labels_in_a_column(cells, options, y, classes):
    graph = load(EDGES, "id,y\na,{}\nb,{}\nc,{}\n".format(*cells), **options)
    assert (graph.node_attrs["y"].tolist(), graph.names.classes) == (y, classes)


def test_labels_in_a_file():
    single = load(EDGES, label=write("y.csv", "id,group\nc,x\na,y\nc,x\n"))
    assert single.node_attrs["y"].tolist() == [1, -1, 0]
    several = load(EDGES, label=write("y.csv", "c,x\na,y\nc,y\n"))
    assert several.node_attrs["y"].tolist() == [[0, 1], [-1, -1], [1, 1]]
    with pytest.raises(InputError, match="y.csv, line 3: 'id' is 'z'"):
        load(EDGES, label=write("y.csv", "id,label\na,x\nz,y\n"))
    with pytest.warns(GraphWarning, match="-1 is read as a class"):
        load(EDGES, "id,y\na,-1\nb,0\nc,1\n")


def test_types_have_their_own_ids_and_columns():
    nodes = {
        "user": write("u.csv", "user_id,age\n1,30\n2,50\n"),
        "film": write("f.csv", "film_id,age,label\n1,7,x\n3,9,y\n"),
    }
    edges = {
        "rates": write("r.csv", "user_id,film_id,stars\n1,1,4\n2,3,5\n"),
        "tagged": write("t.csv", ":START_ID(film),:END_ID(tag)\n3,1\n"),
    }
    graph = GraphDataModule(
        TablesDataset(edges, nodes, directed=True), add_reverse_edges=True
    ).source
    batch, names = graph.as_batch(), graph.identify(torch.arange(5))
    words = [f"{kind} {own}" for kind, own in zip(names["type"], names["id"], strict=True)]
    triples = zip(*batch.edge_index.tolist(), batch.edge_type.tolist(), strict=True)
    assert {(words[a], graph.schema.relations[r], words[b]) for a, b, r in triples} == {
        ("user 1", "rates", "film 1"),
        ("user 2", "rates", "film 3"),
        ("film 3", "tagged", "tag 1"),
        ("film 1", "reverse of rates", "user 1"),
        ("film 3", "reverse of rates", "user 2"),
        ("tag 1", "reverse of tagged", "film 3"),
    }
    assert (values(graph, "age", "user")[:2], values(graph, "age", "film")[2:4]) == (
        [30, 50],
        [7, 9],
    )
    assert graph.embedding_rows.tolist() == [-1, -1, -1, -1, 0]
    assert batch.y.tolist() == [-1, -1, 0, 1, -1]

    stored = StoreDataset.write(graph, "store").load()
    assert (stored.schema, stored.spec, stored.fingerprint) == (
        graph.schema,
        graph.spec,
        graph.fingerprint,
    )
    assert (stored.names.ids, stored.names.classes) == (graph.names.ids, ("x", "y"))


def test_files_by_stage_and_a_collection_of_graphs():
    files = {name: write(f"{name}.txt", f"1\tr\t{i}\n") for i, name in enumerate(["train", "test"])}
    graph = TablesDataset(files, relation=1, directed=True).load()
    assert graph.edge_attrs["edge_split"][graph.e_id.argsort()].tolist() == [0, 2]

    nodes = "graph_id,id,v\nh,1,5\ng,1,6\nh,2,7\ng,2,8\n"
    for graph in (
        load("graph_id,from,to\ng,1,2\nh,2,1\n", table, directed=True) for table in (None, nodes)
    ):
        assert (graph.graph_ptr.tolist(), graph.names.graphs) == ([0, 2, 4], ("g", "h"))
        assert pairs(graph) == [("1", "2"), ("2", "1")]
    assert (values(graph, "v"), graph.n_id.tolist()) == ([6, 8, 5, 7], [1, 3, 0, 2])


def test_frames_parquet_networkx_and_graphml_agree():
    nodes = pd.DataFrame({"id": [7, 8, 9], "v": [1.5, None, 3], "kind": ["p", "q", "p"]})
    edges = pd.DataFrame({"source": [7, 9], "target": [8.0, 8.0], "weight": [2, 3]})
    nodes.to_parquet("n.parquet")
    edges.to_parquet("e.parquet")
    network = nx.DiGraph()
    network.add_nodes_from(
        [(7, {"v": 1.5, "kind": "p"}), (8, {"kind": "q"}), (9, {"v": 3.0, "kind": "p"})]
    )
    network.add_weighted_edges_from([(7, 8, 2), (9, 8, 3)])
    nx.write_graphml(network, "g.graphml")
    for graph in (
        TablesDataset(edges, nodes.set_index("id"), directed=True, label="kind").load(),
        TablesDataset("e.parquet", "n.parquet", directed=True, label="kind").load(),
        Graph.from_networkx(network, label="kind"),
        TablesDataset("g.graphml", label="kind").load(),
    ):
        assert (pairs(graph), values(graph, "v")) == ([("7", "8"), ("9", "8")], [1.5, None, 3])
        assert (graph.node_attrs["y"].tolist(), graph.block.weight.tolist()) == ([0, 1, 0], [2, 3])
    assert Graph.from_networkx(nx.path_graph(3)).num_edges == 4
    assert Graph.from_networkx(nx.empty_graph(3)).num_nodes == 3
    vectors = nodes.assign(v=[[1.0, 2], [3, 4], [5, 6]], kind=[["a"], [], ["a", "b"]])
    assert TablesDataset(edges, vectors).load().features[2].tolist() == [5, 6, 1, 1]


def test_real_tables(data_root):
    os.chdir(data_root("tables"))
    cora = TablesDataset("cora_linqs/cora.cites", "cora_linqs/cora.content.gz", label=-1).load()
    assert (cora.num_nodes, len(cora.e_id.unique()), cora.num_edges) == (2708, 5429, 10_556)
    air = TablesDataset(
        *(f"air_routes/air-routes-latest-{k}.csv" for k in ("edges", "nodes"))
    ).load()
    assert air.schema.node_types == ("airport", "continent", "country", "version")
    assert air.node_attrs["node_type"].bincount().tolist() == [3504, 7, 237, 1]
    assert values(air, "country", "airport").count(["NA"]) > 0
