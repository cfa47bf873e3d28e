import re

import lightning as L
import numpy as np
import pandas as pd
import pytest
import torch
from clubs import SHOP, members, served, shoppers, tables, trained
from sklearn.metrics import roc_auc_score
from torch_geometric.datasets import ExplainerDataset
from torch_geometric.datasets.graph_generator import BAGraph
from torch_geometric.nn import GraphSAGE as PyGSAGE

from lightning_gnn import Graph, GraphDataModule, InputError
from lightning_gnn.cli import main
from lightning_gnn.encoders import GCN, GraphSAGE


@pytest.mark.slow
def test_the_edges_of_planted_houses_rank_first():
    """BA-Shapes (Ying et al. 2019): a node's class is its place in a house, if it is in one."""
    L.seed_everything(0, verbose=False)
    shapes = ExplainerDataset(BAGraph(300, 5), "house", 80)[0]
    data = GraphDataModule(Graph(shapes.edge_index, torch.ones(700, 4), shapes.y))
    encoder = GCN(hidden=32, layers=3, dropout=0, jumping_knowledge="cat")
    _, predictor = served(data, encoder, epochs=300, weight_decay=1e-5)
    scores, changes = [], []
    for node in range(300, 700, 27):
        explanation = predictor.explain(node, top=2)
        edges = explanation.edges.to_pandas()
        in_its_house = (edges[["source", "target"]] // 5 == node // 5).all(axis=1)
        if not in_its_house.all():
            scores.append(roc_auc_score(in_its_house, edges.importance))
        changes.append([explanation.fidelity[name] for name in ("top", "random")])
    top, random = np.mean(changes, 0)
    assert np.mean(scores) >= 0.9 and top > 2 * random


@pytest.mark.parametrize("encoder", ["gin", "gat", "grand", lambda: PyGSAGE(-1, 8, 2)])
def test_fidelity_is_the_change_when_the_edges_are_really_gone(encoder):
    nodes, edges = members()
    edges = edges[edges.source < edges.target].drop_duplicates()
    model, predictor = served(tables(edges, nodes), encoder() if callable(encoder) else encoder)
    explanation = predictor.explain(int(edges.source.iloc[0]), top=2)
    top = explanation.edges[:2].to_pandas()
    assert len(top.merge(edges)) == 2 and top.importance.min() > 0
    rest = edges.merge(top, how="left").query("importance.isna()")[["source", "target"]]
    row = explanation.prediction.to_pylist()[0]
    after = type(predictor)(model, tables(rest, nodes)).predict([row["id"]])
    column = f"probability_{row['prediction']}"
    change = abs(after[column][0].as_py() - row[column])
    assert explanation.fidelity["top"] == pytest.approx(change, abs=1e-5)


def test_the_effects_of_the_features_sum_to_the_change_from_blank_ones():
    nodes, edges = members()
    model, predictor = served(tables(edges, nodes.assign(label=nodes["age"] * 3)), "mlp")
    explanation = predictor.explain(101)
    blank = torch.zeros(1, model.spec.num_features)
    for layer in model.encoder.convs:
        blank = layer(blank).relu()
    start = model.objective._in_units(model.objective.head(blank)).item()
    change = explanation.prediction["prediction"][0].as_py() - start
    assert sum(explanation.features["effect"].to_pylist()) == pytest.approx(change, abs=0.05)
    assert sorted(explanation.features["feature"].to_pylist()) == ["age", "town"]
    assert not len(explanation.edges) and "No edge" in repr(explanation)


def test_links_and_graphs():
    _, predictor = served(tables(shoppers(), **SHOP), "gcn", "link")
    best = predictor.recommend([3], 1)
    for item in (3, (3, best["target"][0].as_py())):
        explanation = predictor.explain(item)
        assert explanation.prediction["score"][0].as_py() == pytest.approx(
            best["score"][0].as_py(), abs=1e-5
        )
        edges = explanation.edges.to_pandas()
        merged = edges.merge(shoppers(), left_on=["source", "target"], right_on=["user", "item"])
        assert len(merged) == len(edges) > 8

    nodes = pd.DataFrame([(g, i) for g in range(30) for i in range(3)], columns=["graph_id", "id"])
    edges = nodes.rename(columns={"id": "source"}).assign(target=lambda f: (f.source + 1) % 3)
    graphs = pd.DataFrame({"graph_id": range(30), "label": [0, 1] * 15})
    data = tables(edges, nodes.assign(size=np.arange(90.0)), graphs=graphs)
    explanation = served(data, "gin", "graph")[1].explain(4, of=1)
    assert len(explanation.edges) == 3 and explanation.explained == "the log-odds of '1'"


def test_what_cannot_be_explained_is_refused():
    nodes, edges = members()
    with pytest.raises(InputError, match="applies no mask"):
        served(tables(edges, nodes), GraphSAGE(aggregation="max"))[1].explain(int(edges.source[0]))
    with pytest.raises(InputError, match="needs a model that predicts"):
        served(tables(edges, nodes), "gcn", "contrastive")[1].explain(101)


def test_the_command_writes_a_page_in_which_ids_stay_text(tmp_path, capsys):
    nodes, edges = members()
    spell = "<script>{}</script>".format
    nodes.assign(id=nodes["id"].map(spell)).to_csv("nodes.csv", index=False)
    edges.map(spell).to_csv("edges.csv", index=False)
    trained(tables("edges.csv", "nodes.csv"), out="run")
    node = spell(edges.source[0])
    main(["explain", "--ckpt_path", "run/best.ckpt", "--id", node, "--output", "why.html"])
    page = (tmp_path / "why.html").read_text()
    assert "<svg" in page and "&lt;script&gt;" in page and ">age<" in page
    assert not re.search("<script|src=|href=|url\\(", page)
    assert "most important edge" in capsys.readouterr().out
