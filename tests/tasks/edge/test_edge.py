"""The task edge."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUIET, both_ways

from lightning_gnn import Graph, GraphDataModule, GraphModule, InputError, Predictor, check, run
from lightning_gnn.cli import main
from lightning_gnn.datasets import TablesDataset
from lightning_gnn.tasks import EdgeTask
from lightning_gnn.tasks.edge import effects
from lightning_gnn.testing import TaskContract


def ratings(count=1500):
    random = np.random.default_rng(0)
    user, film = np.divmod(random.choice(60 * 50, count, replace=False), 50)
    rating = 3 + random.normal(size=60)[user] + random.normal(size=50)[film]
    rating += 0.3 * random.normal(size=count)
    return pd.DataFrame(
        {
            "user": user,
            "film": film,
            "rating": rating.round(),
            "time": random.integers(900, size=count),
        }
    )


def dataset(table, **options):
    ends = {"source": "user", "target": "film", "source_type": "user", "target_type": "film"}
    return TablesDataset(table, **{"edge_label": "rating", "verbose": False, **ends, **options})


class TestEdgeTask(TaskContract):
    component = "edge"
    data = dataset(ratings(400).drop(columns="time")).load()


def test_the_biases_are_those_of_ridge_regression(monkeypatch):
    monkeypatch.setattr(effects, "ROUNDS", 200)
    random = np.random.default_rng(0)
    ends, y = random.integers(6, size=(40, 2)), random.normal(size=(40, 1))
    design = np.hstack([np.eye(6)[ends[:, 0]], np.eye(6)[ends[:, 1]]])
    exact = np.linalg.solve(design.T @ design + effects.SHRINKAGE * np.eye(12), design.T @ y)
    assert np.allclose(
        effects.fitted(ends, y, ends, 6)[:, :, 0].sum(1), (design @ exact)[:, 0], atol=1e-5
    )


def test_no_edge_sees_its_own_label_or_a_later_one():
    random = np.random.default_rng(0)
    ends, y, times = (
        random.integers(4, size=(60, 2)),
        random.normal(size=(60, 1)),
        random.integers(9, size=60),
    )
    changed = y.copy()
    changed[7] += 5
    assert np.array_equal(*(effects.out_of_fold(ends, values, 4)[7] for values in (y, changed)))
    earlier = (ends[:, 0] == ends[7, 0]) & (times < times[7])
    found = effects.so_far(ends, changed, times, ends, times, 4)[7, 0, 0]
    assert found == pytest.approx(y[earlier].sum() / (earlier.sum() + effects.SHRINKAGE), abs=1e-6)


@pytest.mark.parametrize("split", ["random", "auto"])
@pytest.mark.slow
def test_ratings_are_learned_and_predicted_by_the_command(split):
    table = ratings()
    table.loc[:9, "rating"] = None
    table.to_csv("ratings.csv", index=False)
    flags = (
        "--data.dataset tables --data.dataset.edges ratings.csv --data.dataset.edge_label rating "
    )
    flags += "--data.dataset.source user --data.dataset.target film "
    flags += "--data.dataset.source_type user --data.dataset.target_type film "
    flags += f"--trainer.max_epochs {40 if split == 'random' else 8}"
    main(f"fit {flags} --model.task edge --model.task.split {split} --out run".split())
    result = json.loads(Path("run/result.json").read_text())
    metrics = result["metrics"]
    assert result["protocol"]["split"] == {"auto": "time"}.get(split, split)
    assert (
        max(metrics["test/rmse"], metrics["test/baseline/biases/rmse"])
        < 0.5 * metrics["test/baseline/mean/rmse"]
    )
    main(["predict", "--ckpt_path", "run/best.ckpt", "--embeddings", "true"])
    predicted = pd.read_csv("predictions.csv")
    assert (
        predicted.source.tolist() == table.user.tolist()
        and predicted.target.tolist() == table.film.tolist()
    )
    assert predicted.prediction.corr(table.rating) > 0.8 and predicted.prediction.notna().all()


@pytest.mark.parametrize("split", ["stratified", "time"])
@pytest.mark.slow
def test_classes_come_from_an_edges_own_features_and_the_checks_find_no_leak(split):
    table = ratings().rename(columns={"rating": "amount"})
    table["fraud"] = np.where(
        table.amount + np.random.default_rng(1).normal(size=len(table)) > 4, "yes", "no"
    )
    data = GraphDataModule(dataset(table, edge_label="fraud"))
    findings = check(GraphModule(task=EdgeTask(split=split)), data, verbose=False)
    assert findings.passed and findings["training_labels"].status == "pass"
    result = run(GraphModule(task=EdgeTask(split=split)), data, seed=0, max_epochs=10, **QUIET)
    assert result.metrics["test/auroc"] > 0.8
    assert all("edge_label" not in stage.graph.edge_attrs for stage in data.split.stages.values())


def test_both_directions_of_an_edge_are_one_item():
    edges, labels = both_ways([(i, i + 1) for i in range(20)]), torch.arange(20) % 2
    assert (
        sum(
            EdgeTask()
            .split(Graph(edges, edge_attrs={"edge_label": labels.repeat(2)}))
            .counts.values()
        )
        == 20
    )
    differing = torch.cat([labels, 1 - labels])
    assert (
        sum(EdgeTask().split(Graph(edges, edge_attrs={"edge_label": differing})).counts.values())
        == 40
    )


def test_data_without_edge_labels_is_refused():
    with pytest.raises(InputError, match="--data.dataset.edge_label"):
        EdgeTask().split(Graph([[0], [1]]))
    with pytest.raises(InputError, match="Did you mean 'rating'"):
        dataset(ratings(), edge_label="ratin").load()


def test_later_labels_change_no_prediction_for_an_earlier_edge():
    table = ratings(600)
    model = GraphModule("sage", "edge", baselines=False)
    before = run(model, GraphDataModule(dataset(table)), max_epochs=1, **QUIET).predict()
    later = pd.concat([table, table.assign(time=table.time + 1000, rating=5.0)])
    after = Predictor(model, dataset(later)).predict(range(600))
    assert np.allclose(before["prediction"], after["prediction"], atol=1e-5)


def test_the_split_of_repeated_pairs_does_not_depend_on_their_labels():
    table = pd.concat([ratings(200).drop(columns="time")] * 3)
    random, splits = np.random.default_rng(0), []
    for _ in range(2):
        graph = dataset(table.assign(rating=random.normal(size=600))).load()
        splits.append(EdgeTask().split(graph).stages["test"].targets["id"])
    assert torch.equal(*splits)
