"""The baselines give what an independent computation gives, and see only what the model may."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import QUIET, random_edges

from lightning_gnn import Graph, GraphDataModule, GraphModule, run
from lightning_gnn.datasets import SyntheticDataset
from lightning_gnn.encoders import MLP
from lightning_gnn.tasks import ContrastiveTask, GraphTask, LinkTask, NodeTask
from lightning_gnn.tasks.baselines import inputs, models
from lightning_gnn.tasks.link import Pairs
from lightning_gnn.tasks.link.baselines import ItemKNN


def scores(task, graph):
    return task.baselines(task.split(graph))


def label_in_the_neighbors(nodes=900, **attributes):
    """A node's class is the sign of the feature of its one neighbour."""
    x = torch.randn(nodes, 1, generator=torch.Generator().manual_seed(0))
    edges = torch.stack([torch.arange(nodes).roll(1), torch.arange(nodes)])
    return Graph(edges, x, y=(x[edges[0], 0] > 0).long(), **attributes)


def test_only_the_trees_read_the_neighbors():
    graph = label_in_the_neighbors()
    split = NodeTask().split(graph)
    result = scores(NodeTask(), graph)
    majority = split.stages["train"].targets["y"].mode().values
    share = (split.stages["test"].targets["y"] == majority).double().mean()
    assert result["majority"]["test"]["accuracy"] == pytest.approx(float(share))
    assert result["no_graph"]["test"]["auroc"] < 0.62
    assert result["trees"]["test"]["auroc"] > 0.99


@pytest.mark.parametrize(("delay", "is_seen"), [(-1, True), (0, False), (1, False)])
def test_an_edge_counts_only_before_the_cut_off(delay, is_seen):
    times = 10 * torch.arange(900)
    graph = label_in_the_neighbors(
        node_attrs={"node_time": times}, edge_attrs={"edge_time": times + delay}
    )
    assert (scores(NodeTask(split="time"), graph)["trees"]["test"]["auroc"] > 0.9) == is_seen


def test_test_labels_change_no_validation_score():
    graph = SyntheticDataset(nodes=200, features=80, classes=3).load()
    masks = {
        f"{s}_mask": torch.arange(200) % 3 == i for i, s in enumerate(("train", "val", "test"))
    }
    y = graph.node_attrs["y"]
    shuffled = y.where(~masks["test_mask"], (y + 1) % 3)
    first, second = (
        scores(
            NodeTask(), Graph(graph.as_batch().edge_index, graph.features, y=y, node_attrs=masks)
        )
        for y in (y, shuffled)
    )
    for name in ("no_graph", "trees"):
        assert first[name]["val"] == second[name]["val"]
        assert first[name]["test"]["accuracy"] > second[name]["test"]["accuracy"]


def test_the_columns_are_those_of_a_loop():
    edges, x = random_edges(12, 30), torch.randn(12, 2)
    stage = NodeTask().predict_stage(Graph(edges, x))
    columns = inputs.inputs_of(stage, torch.arange(12), inputs.fit_compression(stage)).with_graph
    with_degree = torch.cat([x, edges[1].bincount(minlength=12)[:, None]], 1)
    for node in range(12):
        rows = with_degree[edges[0, (edges[1] == node) & (edges[0] != node)]]
        pooled = [*rows.mean(0), *rows.amax(0)] if len(rows) else [0] * 6
        assert columns[node] == pytest.approx(np.array([*x[node], len(rows), *pooled]), abs=1e-5)


def test_regression_with_missing_values_is_scored_in_the_users_units():
    x = torch.randn(400, 1)
    y = torch.cat([1000 + 50 * x, x.square()], 1)
    y[::5, 0] = torch.nan
    split = NodeTask().split(graph := Graph([[0], [1]], x, y=y))
    train, test = (split.stages[name].targets["y"] for name in ("train", "test"))
    expected = (test - train.nanmean(0)).square().nanmean().sqrt()
    result = scores(NodeTask(), graph)
    assert result["mean"]["test"]["rmse"] == pytest.approx(float(expected))
    assert result["no_graph"]["test"]["rmse"] < expected / 2


def test_multi_label_data_with_a_label_that_never_occurs():
    x = torch.randn(300, 2)
    y = torch.cat([x > 0, torch.zeros(300, 1)], 1).long()
    y[::7, 1] = -1
    assert scores(NodeTask(), Graph([[0], [1]], x, y=y))["trees"]["test"]["f1"] > 0.95


def test_graphs_that_differ_only_in_their_edges():
    labels = torch.arange(100) % 2
    first = 2 * labels.nonzero()[:, 0]
    options = {"graph_ptr": range(0, 201, 2), "graph_attrs": {"y": labels}}
    result = scores(
        GraphTask(), Graph(torch.stack([first, first + 1]), torch.ones(200, 1), **options)
    )
    assert result["no_graph"]["test"]["auroc"] == 0.5
    assert result["trees"]["test"]["auroc"] == 1


def test_a_probe_has_the_baselines_of_its_labels():
    graph = label_in_the_neighbors(200)
    assert scores(ContrastiveTask(), graph) == scores(NodeTask(), graph) != {}
    assert scores(ContrastiveTask(probe=False), graph) == {}


def test_a_large_stage_is_sampled_and_says_so(monkeypatch):
    monkeypatch.setattr(models, "MAX_SCORED_ITEMS", 45)
    assert scores(NodeTask(), label_in_the_neighbors())["trees"]["test"]["sampled"] == 45 / 180


def ratings():
    users, items = random_edges(30, 400).unique(dim=1)
    edges = torch.stack([users, items + 30])
    types = {"node_type": (torch.arange(60) >= 30).long()}
    return Graph(torch.cat([edges, edges.flip(0)], 1), num_nodes=60, node_attrs=types)


def test_item_knn_is_the_sum_of_cosines_with_the_users_training_items():
    split = LinkTask().split(ratings())
    users, items = split.stages["train"].items.sort().values.t()
    matrix = torch.zeros(30, 30).index_put((users, items - 30), torch.tensor(1.0))
    columns = torch.nn.functional.normalize(matrix, dim=0)
    expected = (matrix @ columns.t() @ columns).numpy()

    knn, zero = ItemKNN(split.stages["test"].known), torch.zeros(30, 1).long()
    table = Pairs(torch.arange(30)[:, None], torch.arange(30, 60)[None], zero)
    assert knn.scores(table) == pytest.approx(expected, abs=1e-4)
    listed = Pairs(table.source, table.target.repeat(30, 1), zero)
    assert knn.scores(listed) == pytest.approx(expected.ravel(), abs=1e-4)


def test_recommendation_reports_item_knn_beside_popularity():
    model = GraphModule("gcn", "link")
    metrics = run(model, GraphDataModule(ratings()), "run", max_epochs=1, **QUIET).metrics
    assert metrics["test/baseline/recall@20"] == metrics["test/baseline/popularity/recall@20"]
    assert 0 < metrics["test/baseline/item_knn/recall@20"] <= 1


def test_a_run_says_when_it_loses_and_stays_silent_when_it_wins(capsys):
    data = GraphDataModule(label_in_the_neighbors())
    run(GraphModule(MLP(hidden=4)), data, "loses", max_epochs=2, accelerator="cpu")
    assert "does not beat gradient-boosted trees" in capsys.readouterr().out
    assert "does not beat gradient-boosted trees" in Path("loses/report.html").read_text()
    metrics = json.loads(Path("loses/result.json").read_text())["metrics"]
    assert metrics["test/baseline/auroc"] == metrics["test/baseline/trees/auroc"]

    run(GraphModule("gcn"), GraphDataModule("digits"), "wins", seed=0, max_epochs=60)
    printed = capsys.readouterr().out
    assert "Baselines, test accuracy: majority" in printed and "does not beat" not in printed


@pytest.mark.parametrize(("task", "graph"), [("node", label_in_the_neighbors), ("link", ratings)])
def test_they_can_be_turned_off(task, graph):
    model = GraphModule("gcn", task, baselines=False)
    metrics = run(model, GraphDataModule(graph()), "run", max_epochs=1, **QUIET).metrics
    assert "test/auroc" in metrics and not any("baseline" in name for name in metrics)
