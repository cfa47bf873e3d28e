"""Files that could be misread without anyone noticing."""

import warnings
from pathlib import Path

import lightning as L
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUIET, STOCK
from table_files import load, pairs, values, write

from lightning_gnn import Graph, GraphDataModule, GraphModule, GraphWarning, InputError, run
from lightning_gnn.cli import main
from lightning_gnn.cli.app import GraphCLI
from lightning_gnn.cli.names import short_names
from lightning_gnn.datasets import TablesDataset

EDGES = "from,to\na,b\nb,c\n"


def features(graph):
    return [column.name for column in graph.schema.columns]


def test_labels_splits_and_row_numbers_are_no_features():
    nodes = "#,id,genre,train_mask,test_mask,v\n1,a,x,1,0,5\n2,b,x,0,1,6\n3,c,y,0,0,8\n"
    graph = load(EDGES, nodes, label=write("l.csv", "id,genre\na,x\nb,x\nc,y\n"))
    assert features(graph) == ["v"]
    assert graph.node_attrs["test_mask"].tolist() == [False, True, False]
    for nodes in ("id,x,y\na,1,5\nb,2,6\nc,3,5\n", "Id,Label\n1,1\n2,2\n3,3\n4,4\n"):
        assert "y" not in load(EDGES, nodes, add_missing_nodes=True).node_attrs


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("to_user,from_user\n1,2\n", ("2", "1")),
        ("cited_paper_id,citing_paper_id,n\n1,2,3\n", ("2", "1")),
        ("person1,person2,start,end\nann,bob,1999,2004\n", ("ann", "bob")),
        ("hash,block,from,to\nx,5,ann,bob\n", ("ann", "bob")),
        ('"","V1","V2"\n"1",1,1\n', ("1", "1")),
        ('"from" "to"\n"1" "a" "b"\n"2" "a" "b"\n', ("a", "b")),
        ("user_id,friend_id\n1,2\n2,1\n", ("1", "2")),
        ("%%MatrixMarket matrix coordinate pattern general\n5 5 1\n1 2\n", ("1", "2")),
    ],
)
def test_the_ends(content, expected):
    assert pairs(load(content, directed=True))[0] == expected


def test_two_kinds_of_node_are_not_merged():
    ratings, films = "userId,movieId\n1,1\n2,1\n", "movieId\n1\n2\n"
    with pytest.raises(InputError, match="source_type and target_type"):
        load(ratings, films)
    assert load(ratings, films, source_type="a", target_type="a").num_nodes == 2
    assert load("% bip unweighted\n1 1\n2 1\n").schema.node_types == ("left", "right")


def test_reverse_relations_need_directed_edges():
    with pytest.warns(GraphWarning, match="Set directed=True"):
        assert load("from,to,relation\na,b,r\n").with_reverse_edges().schema.relations == ("r",)


def test_relations_by_file_and_columns_to_ignore():
    files = {
        "buys": write("b.csv", "from,to,type,date\n1,2,shop,2024-01-01\n"),
        "views": write("v.csv", EDGES),
    }
    with pytest.raises(InputError, match="list the column in ignore"):
        TablesDataset(list(files.values()), ignore="type").load()
    assert TablesDataset(files, ignore="date").load().schema.relations == ("buys", "views")
    with pytest.raises(InputError, match="weight='w' is no column"):
        TablesDataset(files, ignore="date", weight={"views": "w"}).load()


@pytest.mark.parametrize(
    ("edges", "nodes", "message"),
    [
        (EDGES, "id;v\na;1.200\nb;950\nc;12.500\n", "Set decimal"),
        (EDGES, "id,y\na,0\nb,1\nc,NA\n", "among numbered classes"),
        (EDGES, "note,id\nx,a\n% done,b\ny,c\n", "line 3 could be a comment"),
        (EDGES + EDGES, None, "line 4 repeats the header"),
        (",a,b\na,0,1\nb,1,0\n", None, "adjacency matrix"),
        (",a,b,Total\na,0,1,1\nb,1,0,1\nTotal,1,1,2\n", None, "adjacency matrix"),
    ],
)
def test_doubts_are_refused(edges, nodes, message):
    with pytest.raises(InputError, match=message):
        load(edges, nodes)


def test_ordinary_cells_are_read():
    graph = load(EDGES, 'id\tv\tw\thome\na\t1.200\t0,5\t"x\ny, z"\nb\t950\t2\t\nc\t7\t1\t\n')
    assert values(graph, "v") == pytest.approx([1200, 950, 7])
    graph = load(EDGES, "id,version,y\na,1.2.10,1.0\nb,1.2.10,-1.0\nc,1.3.11,0\n", na=[-1])
    assert values(graph, "version")[0] == ["1.2.10"]
    assert (graph.names.classes, graph.node_attrs["y"].tolist()) == (("0", "1"), [1, -1, 0])
    dated = load(
        "a,b,5\nb,c,6\n",
        "id,v\na,1/2/2024\nb,3/2/2024\nc,\n",
        time=2,
        header={"edges": False},
        date_format="%d/%m/%Y",
    )
    assert (dated.edge_attrs["edge_time"].max(), features(dated)) == (6, ["v"])


def test_what_data_frames_hold():
    edges = pd.DataFrame({"source": ["a", "b", "b"], "target": ["b", "c", "a"]}).iloc[[0, 1]]
    nodes = pd.DataFrame(
        {"bin": pd.cut([1, 1, 9], 2), "mixed": [1, "x", pd.NA], "deep": [[[1]]] * 3}, list("abc")
    )
    graph = TablesDataset(edges, nodes, label=pd.Series({"c": "x", "a": "y"})).load()
    assert (features(graph), graph.node_attrs["y"].tolist()) == (["bin", "mixed"], [1, -1, 0])
    nodes[[]].assign(label=[[1, 0], [1, 1], [0, 1]]).to_parquet("n.parquet")
    assert TablesDataset(edges, "n.parquet").load().node_attrs["y"].tolist() == [
        [1, 0],
        [1, 1],
        [0, 1],
    ]
    pd.DataFrame({"rank": [1, 0]}).rename_axis("id").to_parquet("r.parquet")
    assert features(TablesDataset(write("e.csv", "0,1\n"), "r.parquet").load()) == ["rank"]
    network = nx.path_graph(2)
    nx.set_node_attributes(network, {0: torch.ones(3), 1: torch.zeros(3)}, "x")
    assert Graph.from_networkx(network).features.tolist() == [[1] * 3, [0] * 3]


def test_lists_on_the_command_line_arrive_as_typed():
    flags = [
        "--data.dataset",
        "tables",
        "--data.dataset.edges",
        "e.csv",
        "--data.dataset.label",
        "y",
    ]

    def parsed(typed):
        with short_names(), warnings.catch_warnings(action="ignore"):
            return GraphCLI("fit", [*flags, "--data.dataset.classes", typed]).datamodule.dataset

    assert (parsed("[b,1]").label, parsed("[b,1]").classes) == ("y", ["b", "1"])
    assert parsed('["yes","011"]').classes == ["yes", "011"]
    with pytest.raises(InputError, match="in quotes"):
        parsed("[yes,no]")


def test_other_files_are_read_as_those_of_training():
    first = TablesDataset(
        write("e.csv", "payer,payee,Type\na,b,Directed\n"),
        write("n.csv", "id;v;day;m\na;1.200,5;31/01/2024;1 kg\nb;7;01/02/2024;2 kg\n"),
    )
    schema = first.load().schema
    write("e.csv", "payee,payer\nb,a\n")
    write("n.csv", "id;v;day;m\na;1.200;01/02/2024;1 kg\nb;7;01/02/2024;2 kg\n")
    graph = first.load_for(schema, labelled=False)
    assert (pairs(graph), values(graph, "v")) == ([("a", "b")], [1200, 7])
    assert values(graph, "day")[0] == pd.Timestamp("2024-02-01").timestamp()
    write("n.csv", "id;v;day;m\na;1;01/02/2024;1000 g\nb;7;01/02/2024;2000 g\n")
    with pytest.raises(InputError, match="unit in training was 'kg'"):
        first.load_for(schema, labelled=False)


def test_a_side_file_is_not_paired_with_reordered_rows():
    np.save("x.npy", np.eye(3))
    dataset = TablesDataset(
        write("e.csv", EDGES), write("n.csv", "id\na\nb\nc\n"), features="x.npy"
    )
    schema = dataset.load().schema
    write("n.csv", "id\nb\na\nc\n")
    with pytest.raises(InputError, match="side file of training"):
        dataset.load_for(schema, labelled=False)
    np.save("x.npy", np.eye(3)[[1, 0, 2]])
    assert dataset.load_for(schema, labelled=False).features[0].tolist() == [0, 1, 0]


def test_a_drawn_split_follows_the_ids_and_lost_weights_are_noticed():
    nodes = pd.DataFrame({"id": range(40), "v": np.sin(range(40)), "label": ["a", "b"] * 20})
    edges = pd.DataFrame({"from": range(38), "to": range(2, 40), "weight": range(1, 39)})
    model = GraphModule("gcn")
    result = run(model, GraphDataModule(TablesDataset(edges, nodes)), max_epochs=2, **QUIET)

    def loss(edges, nodes):
        data = GraphDataModule(TablesDataset(edges, nodes))
        return L.Trainer(**STOCK).test(model, data, verbose=False)[0]["test/loss"]

    assert loss(edges, nodes[::-1]) == pytest.approx(result.metrics["test/loss"], abs=1e-5)
    with pytest.warns(GraphWarning, match="drawn anew"):
        loss(edges[:30], nodes[:32])
    with pytest.warns(GraphWarning, match="trained with edge weights"):
        loss(edges[["from", "to"]], nodes)


def test_a_table_without_header_or_labels_and_no_input_is_overwritten(capsys):
    rows = [f"{i},{i % 3},{i * i},{'ab'[i % 2]}" for i in range(20)]
    write("e.csv", "\n".join(f"{i},{i + 1}" for i in range(19)))
    write("n.csv", "\n".join(rows))
    write("new.csv", "\n".join(row[:-2] for row in rows))
    files = "tables --data.dataset.edges e.csv --data.dataset.nodes n.csv --data.dataset.label -1"
    main(f"fit --data.dataset {files} --trainer.max_epochs 1 --out run".split())
    line = "predict --ckpt_path run/best.ckpt --data.dataset.nodes new.csv --output"
    main(f"{line} p.csv".split())
    assert len(Path("p.csv").read_text().split()) == 21
    with pytest.raises(SystemExit, match="2"):
        main(f"{line} new.csv".split())
    assert "one of the data's files" in capsys.readouterr().err
