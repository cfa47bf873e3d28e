import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from clubs import SHOP, assert_rows, by_trainer, members, served, shoppers, tables, trained
from helpers import random_edges
from pyarrow import parquet
from torch_geometric.nn import GCN as PyGGCN

from lightning_gnn import Graph, GraphDataModule, GraphWarning, InputError, Predictor
from lightning_gnn.cli import main
from lightning_gnn.encoders import GCN, GIN, TGAT
from lightning_gnn.serving import extending, state
from lightning_gnn.tasks import NodeTask
from lightning_gnn.training import embed

NEW = pd.DataFrame({"town": ["Rome", "Oslo"], "id": [900, 901], "age": [33.0, 41.5]})


def links_of(edges):
    """To old nodes, between new ones, a loop, a repeat, and the reverse of an old row."""
    a, b = edges.iloc[0]
    pairs = [(900, 101), (105, 900), (900, 901), (901, 901), (a, b), tuple(edges.iloc[1])[::-1]]
    return pd.DataFrame([*pairs, (110, 120), (120, 110)], columns=["source", "target"])


@pytest.mark.parametrize(
    ("encoder", "data", "options"),
    [
        ("gcn", {}, {}),
        ("gcn", {}, {"directed": True}),
        ("gcn", {"add_reverse_edges": True}, {"directed": True}),
        ("gcn", {"transforms": ["piecewise_linear", "normalize"]}, {}),
        ("gcn", {"transforms": ["degree", "random_walk"]}, {}),
        ("sage", {"evaluation": "layerwise"}, {}),
        ("gat", {}, {}),
        ("mlp", {}, {}),
        ("grand", {}, {}),
        (lambda: GIN(virtual_node=True), {}, {}),
        (lambda: PyGGCN(-1, 8, 2), {}, {}),
    ],
)
def test_new_rows_give_the_answers_of_the_whole_updated_data(encoder, data, options):
    nodes, edges = members()
    encoder = encoder() if callable(encoder) else encoder
    model, predictor = served(tables(edges, nodes, data, **options), encoder)
    before, links = predictor.predict(), links_of(edges)
    assert_rows(before, by_trainer(model, tables(edges, nodes, data, **options)))
    updated = tables(pd.concat([edges, links]), pd.concat([nodes, NEW]), data, **options)
    expected = by_trainer(model, updated)

    for node in (900, 901, 101, 110, *edges.iloc[0], *edges.iloc[1]):
        assert_rows(predictor.predict([node], nodes=NEW, edges=links), expected)
    assert_rows(predictor.predict(nodes=NEW, edges=links), expected)
    assert predictor.predict().equals(before)
    predictor.update(nodes=NEW[:1], edges=links[:2])
    predictor.update(nodes=NEW[1:].to_dict("records"), edges=links[2:7])
    assert_rows(predictor.predict([901, 120], edges=links[7:]), expected)
    predictor.predict()  # which merges the additions
    predictor.update(edges=links[7:])
    assert_rows(predictor.predict(list(expected["id"])), expected)
    assert predictor.describe()["edges"] == updated.graph.num_edges


def test_a_new_node_costs_its_neighbourhood_until_the_additions_are_many(monkeypatch):
    nodes, edges = members()
    _, predictor = served(tables(edges, nodes))
    merges = []
    whole = extending.whole
    monkeypatch.setattr(extending, "whole", lambda rows: merges.append(rows) or whole(rows))
    monkeypatch.setattr(state, "MAX_ADDITIONS", 3)
    predictor.update(nodes=NEW, edges=[(900, 101)])
    first = predictor.predict([900])
    assert not merges
    predictor.update(edges=[(901, 901)])
    assert len(merges) == 1
    assert_rows(predictor.predict([900]), first.to_pandas())


def typed_tables(seed=0):
    random = np.random.default_rng(seed)
    users = pd.DataFrame({"id": range(40), "age": random.normal(size=40), "label": [0, 1] * 20})
    items = pd.DataFrame({"id": range(15), "price": random.normal(size=15)})
    buys = pd.DataFrame(
        {"user": random.integers(40, size=90), "item": random.integers(15, size=90)}
    )
    buys["stars"] = random.normal(size=90)
    follows = pd.DataFrame({k: random.integers(40, size=50) for k in ("source", "target")})
    return {"buys": buys, "follows": follows}, {"user": users, "item": items}


@pytest.mark.parametrize("directed", [False, True])
def test_node_types_relations_and_edge_features(directed):
    def data(edges, nodes):
        ends = {"source_type": "user", "target_type": {"buys": "item", "follows": "user"}}
        return tables(edges, nodes, {"add_reverse_edges": directed}, directed=directed, **ends)

    edges, nodes = typed_tables()
    model, predictor = served(data(edges, nodes), "mpnn")
    new_nodes = {"user": [{"id": 40, "age": 0.3}], "item": [{"id": 40, "price": 2.0}]}
    new_edges = {
        "buys": [{"user": 40, "item": 40, "stars": 1.5}, {"user": 3, "item": 3, "stars": 0.5}],
        "follows": [{"source": 40, "target": 3}],
    }
    extended = (
        {key: pd.concat([old[key], pd.DataFrame(new[key])]) for key in old}
        for old, new in ((edges, new_edges), (nodes, new_nodes))
    )
    expected = by_trainer(model, data(*extended))
    for node_type, named in ((None, "user"), ("item", "item")):
        table = predictor.predict([40, 3], nodes=new_nodes, edges=new_edges, type=node_type)
        assert table["type"].to_pylist() == [named] * 2
        assert_rows(table, expected, ["id", "type"])
    with pytest.raises(InputError, match="Give them as {type: table}"):
        predictor.update(nodes=new_nodes["user"])
    with pytest.raises(InputError, match="relation 'buy'.*Did you mean 'buys'"):
        predictor.update(edges={"buy": [{"source": 1, "target": 2}]})


def test_data_from_pyg_takes_x_and_weights():
    x, edge_index, weight = torch.randn(31, 4), random_edges(30, 90), torch.rand(92) + 0.5
    y = torch.arange(31) % 2
    model, predictor = served(
        GraphDataModule(Graph(edge_index, x[:30], y[:30], edge_weight=weight[:90]))
    )
    new = torch.tensor([[3, 30], [30, 4]])
    whole = Graph(torch.cat([edge_index, new], 1), x, edge_weight=weight)
    edges = {"source": new[0], "target": new[1], "weight": weight[90:]}
    table = predictor.predict([30, 4], nodes={"id": [30], "x": x[30:]}, edges=edges)
    assert table["id"].to_pylist() == [30, 4]
    assert_rows(table, by_trainer(model, GraphDataModule(whole)))
    with pytest.raises(InputError, match="have a weight, and the new edges have no such column"):
        predictor.update(edges=[(1, 2)])
    with pytest.raises(InputError, match="negative weight"):
        predictor.update(edges=[{"source": 1, "target": 2, "weight": -1}])


def test_one_direction_in_a_graph_that_lists_both_gets_a_warning():
    _, predictor = served(GraphDataModule("synthetic"))
    with pytest.warns(GraphWarning, match="list its reverse too"):
        predictor.predict([1], edges=[(1, 2)])


def test_labels_of_neighbours_and_self_supervised_models():
    nodes, edges = members()
    links = links_of(edges)
    updated = pd.concat([edges, links]), pd.concat([nodes, NEW])
    for task in (NodeTask(label_hops=1), "contrastive"):
        model, predictor = served(tables(edges, nodes), "gcn", task)
        table = predictor.predict([900, 101], nodes=NEW, edges=links)
        assert_rows(table, by_trainer(model, tables(*updated)))


def test_links_are_scored_recommended_and_embedded():
    buys = shoppers()
    data = tables(buys, **SHOP)
    model, predictor = served(data, "gcn", "link")
    best = predictor.recommend([7, 2], k=3)
    assert best["source"].to_pylist() == [7] * 3 + [2] * 3
    assert_rows(best, by_trainer(model, data, top_k=3), ["source", "target"])
    assert not len(
        best.to_pandas().merge(buys, left_on=["source", "target"], right_on=["user", "item"])
    )
    assert_rows(predictor.score(best.select([0, 1])), best.to_pandas(), ["source", "target"])
    assert len(predictor.predict()) == 600

    def matrix(ids, **options):
        return predictor.embed(ids, **options).to_pandas().filter(like="embedding_").to_numpy()

    assert np.allclose(matrix(None), embed(model.encoder, data.graph), atol=1e-5)
    products = matrix([7], projected=True) @ matrix(best["target"][:3], projected=True).T
    assert np.allclose(products[0], best["score"][:3], atol=1e-5)

    new = pd.DataFrame({"user": [7], "item": best["target"][:1].to_pylist()})
    expected = by_trainer(model, tables(pd.concat([buys, new]), **SHOP), top_k=3)
    assert_rows(predictor.recommend([7, 9], 3, edges=new), expected, ["source", "target"])


def test_events_are_scored_as_of_their_time():
    events = shoppers().sample(frac=1, random_state=0).assign(time=np.arange(480))
    data = tables(events, **SHOP)
    model, predictor = served(data, TGAT(hidden=8, layers=1), "link", epochs=1)
    pairs = pd.DataFrame({"user": [3, 3], "item": ["i1", "i1"], "time": [100, 600]})
    new = pd.DataFrame({"user": [3], "item": ["i1"], "time": [500]})
    expected = by_trainer(model, tables(pd.concat([events, new]), **SHOP), pairs=pairs)
    before, after = predictor.score(pairs), predictor.score(pairs, edges=new)
    assert_rows(after, expected, ["source", "target", "time"])
    assert before["score"][0] == after["score"][0] and before["score"][1] != after["score"][1]
    assert not predictor.embed([3], time=100).equals(predictor.embed([3]))
    assert len(predictor.recommend([3], 2)) == 2
    with pytest.raises(InputError, match="have a time"):
        predictor.update(edges=[(3, "i1")])


def test_labels_in_time_take_a_time():
    nodes, edges = members()
    edges["time"] = np.arange(len(edges))
    labels = pd.concat(
        [nodes[["id"]].assign(time=t, label=nodes["label"]) for t in (50, 100, 130, 150)]
    )
    data = tables(edges, nodes.drop(columns="label"), label=labels)
    model, predictor = served(data, "sage", epochs=1)
    table = predictor.predict([105, 101], time=80)
    assert_rows(table, by_trainer(model, data, time=80))
    with pytest.raises(InputError, match="no number like the data's times"):
        predictor.predict([105], time=1e300)
    late = [{"source": 105, "target": 101, "time": 90}]
    assert_rows(predictor.predict([105], time=80, edges=late), table.to_pandas())
    assert not predictor.predict([105], edges=late).equals(predictor.predict([105]))


def test_edge_labels_of_new_pairs():
    ratings = shoppers().assign(rating=lambda frame: 1.5 + frame["user"] % 4)
    options = SHOP | {"edge_label": "rating"}
    model, predictor = served(tables(ratings, **options), "sage", "edge")
    pairs = pd.DataFrame({"user": [0, 5], "item": ["i1", "i2"]})
    table = predictor.score(pairs)
    assert table["edge"].to_pylist() == [480, 481] and table["source"].to_pylist() == [0, 5]
    expected = by_trainer(model, tables(pd.concat([ratings, pairs]), **options))
    assert_rows(table, expected, ["edge", "source"])
    with pytest.warns(GraphWarning, match="'rating' of the new edges is not read"):
        predictor.predict([0], edges=pairs.assign(rating=2.5))
    assert predictor.predict([4, 2])["edge"].to_pylist() == [4, 2]


def test_new_graphs_of_a_collection():
    def collection(names):
        random = np.random.default_rng(len(names))
        nodes = pd.DataFrame([(g, i) for i in range(4) for g in names], columns=["graph_id", "id"])
        edges = nodes.rename(columns={"id": "source"}).assign(
            target=random.integers(4, size=len(nodes))
        )
        return edges, nodes.assign(size=random.normal(size=len(nodes)))

    edges, nodes = collection(range(30))
    graphs = pd.DataFrame({"graph_id": range(30), "label": [0, 1] * 15})
    model, predictor = served(tables(edges, nodes, graphs=graphs), "gin", "graph")
    assert predictor.predict([11, 2])["id"].to_pylist() == [11, 2]
    new_edges, new_nodes = collection([71, 70])
    table = predictor.predict([70, 71], nodes=new_nodes, edges=new_edges)
    assert_rows(table, by_trainer(model, tables(new_edges, new_nodes)))
    assert predictor.embed([3]).shape == (1, 65)
    with pytest.raises(InputError, match="graph '0' is there already"):
        predictor.update(nodes=nodes, edges=edges)


@pytest.mark.parametrize(
    ("spell", "expected"),
    [(int, pa.int64()), (str, pa.large_string()), ("{:05}".format, pa.large_string())],
)
def test_ids_keep_their_type_so_that_a_merge_works(spell, expected):
    nodes, edges = members()
    nodes["id"] = nodes["id"].map(spell)
    nodes.to_parquet("nodes.parquet")
    edges.map(spell).to_parquet("edges.parquet")
    _, result = trained(tables("edges.parquet", "nodes.parquet"), out="run")
    main(["predict", "--ckpt_path", "run/best.ckpt", "--output", "all.parquet"])
    for table in (result.predict(), Predictor.load("run").predict()):
        assert table["id"].type == expected
        assert table.equals(parquet.read_table("all.parquet"))
        assert len(nodes.merge(table.to_pandas(), on="id")) == len(nodes)


def test_a_result_predicts_with_its_own_weights_and_shows_its_metrics():
    nodes, edges = members()
    data = tables(edges, nodes)
    model, result = trained(data, out="run")
    expected = by_trainer(model, data)
    torch.nn.init.zeros_(model.objective.head.weight)
    assert_rows(result.predict([101]), expected)
    assert f"{result.metrics['test/accuracy']:.4f}" in result._repr_html_()
    assert pickle.loads(pickle.dumps(result)) == result
    with pytest.raises(InputError, match="Pass it again as data"):
        Predictor.load("run/best.ckpt")


def test_other_data_gets_the_transforms_of_training():
    nodes, edges = members()
    options = {"transforms": ["degree"]}
    model, _ = trained(tables(edges, nodes, options), GCN(hidden=8), out="run")
    nodes, edges = members(seed=1)
    table = Predictor.load("run/best.ckpt", data=tables(edges, nodes)).predict()
    assert_rows(table, by_trainer(model, tables(edges, nodes, options)))


@pytest.fixture(scope="module")
def predictor():
    nodes, edges = members()
    return served(tables(edges, nodes))[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"nodes": NEW.drop(columns="age")}, "reads the feature 'age'"),
        ({"nodes": NEW.assign(age="old")}, "row 1: 'age' is 'old'"),
        ({"nodes": NEW.assign(id=[900, 101])}, "row 2: the node '101' is in the graph already"),
        ({"nodes": NEW.assign(id=900)}, "id '900' is already in"),
        ({"nodes": NEW, "edges": [(900, 101), (900, 7)]}, "row 2: the target '7' is no node"),
        ({"edges": [{"from_here": 101, "to_there": 102}]}, "source.* is no column"),
        ({"edges": [{"source": 101, "target": None}]}, "'target' is empty"),
        ({"edges": [{"source": 101, "target": 102, "weight": 2}]}, "have no weight"),
        ({"nodes": {"id": 900, "age": 1e300, "town": "Oslo"}}, "row 1 has a number far beyond"),
        ({"nodes": 5}, "Give a"),
    ],
)
def test_a_bad_row_is_named_and_changes_nothing(predictor, arguments, message):
    before = predictor.describe()
    with pytest.raises(InputError, match=message):
        predictor.update(**arguments)
    assert predictor.describe() == before


def test_questions_that_have_no_answer(predictor):
    assert predictor.predict([]).schema == predictor.predict([101]).schema
    assert predictor.predict(["101.0", np.int64(102), 102.0])["id"].to_pylist() == [101, 102, 102]
    for call, message in (
        (lambda: predictor.predict([101, 5]), "'5' .* is no node"),
        (lambda: predictor.predict([None]), "None is no id"),
        (lambda: predictor.predict([101], time=3), "time is for"),
        (lambda: predictor.predict([101], type="user"), "no node types"),
        (lambda: predictor.recommend([101]), "task node cannot recommend"),
    ):
        with pytest.raises(InputError, match=message):
            call()


def test_threads_see_each_update_whole():
    nodes, edges = members()
    model, predictor = served(tables(edges, nodes), "sage")

    def add(i):
        predictor.update(nodes=[{"id": i, "age": 30, "town": "Oslo"}], edges=[(i, 100 + i)])
        return len(predictor.predict([i, 101])) + len(predictor.embed([i]))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(add, range(24))) == {3}
    new = pd.DataFrame({"id": range(24), "age": 30.0, "town": "Oslo"})
    links = pd.DataFrame({"source": range(24), "target": range(100, 124)})
    expected = by_trainer(model, tables(pd.concat([edges, links]), pd.concat([nodes, new])))
    assert_rows(predictor.predict(), expected)


def test_two_new_nodes_and_an_edge_file_with_only_its_header():
    nodes, edges = members()
    model, predictor = served(tables(edges, nodes))
    NEW.to_csv("nodes.csv", index=False)
    edges[:0].to_csv("edges.csv", index=False)
    expected = by_trainer(model, tables("edges.csv", "nodes.csv"))
    assert len(expected) == 2
    assert_rows(predictor.predict([900, 901], nodes="nodes.csv", edges="edges.csv"), expected)


def test_a_record_may_omit_what_had_gaps_and_a_text_id_changes_no_other_answer():
    nodes, edges = members()
    _, predictor = served(tables(edges, nodes.assign(age=nodes["age"].where(nodes.index > 9))))
    predictor.update(nodes={"id": "guest", "town": "Oslo"})
    table = predictor.predict([7, "guest"], nodes={"id": 7, "town": "Oslo", "age": None})
    assert table.drop("id")[0:1].equals(table.drop("id")[1:2])
    with pytest.raises(InputError, match="reads the feature 'age'"):
        predictor.update(nodes={"id": 8, "town": "Oslo", "agee": 30})
    assert predictor.predict()["id"][-1].as_py() == "guest"
    assert pickle.loads(pickle.dumps(predictor)).predict([101])["id"].to_pylist() == [101]
