"""What a label means, and numbers whose unit or rounding must not matter."""

import lightning as L
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUIET, STOCK
from sklearn.metrics import average_precision_score

from lightning_gnn import Graph, GraphDataModule, GraphModule, GraphWarning, InputError, check, run
from lightning_gnn.datasets import TablesDataset
from lightning_gnn.encoders import MLP
from lightning_gnn.tasks import NodeTask

COUNT = 300
IDS = [f"n{i}" for i in range(COUNT)]
RING = pd.DataFrame({"source": IDS, "target": np.roll(IDS, 1)})
SIZES = np.random.default_rng(0).normal(size=COUNT)


def tables(columns, task=None, **options):
    nodes = pd.DataFrame({"id": IDS, "size": SIZES, **columns})
    return GraphDataModule(TablesDataset(RING, nodes, verbose=False, **options), task)


def fit(data, out="run", epochs=3):
    model = GraphModule(MLP(hidden=8, dropout=0), baselines=False)
    return model, run(model, data, out, max_epochs=epochs, seed=0, **QUIET)


@pytest.mark.parametrize(
    ("name", "times"), [("time", [1, 2]), ("seen", ["2024-01-01", "2024-02-01"])]
)
def test_labels_in_time_are_not_read_as_several_labels(name, times):
    rows = {"id": np.repeat(IDS, 2), name: times * COUNT, "label": ["stays", "leaves"] * COUNT}
    pd.DataFrame(rows).to_csv("labels.csv", index=False)
    with pytest.raises(InputError, match="dates the labels"):
        tables({}, label="labels.csv").prepare_for()
    assert tables({}, label="labels.csv", ignore=name).source.node_attrs["y"].shape == (COUNT, 2)


@pytest.mark.parametrize("marker", ["unknown", "?", "N/A", "Unlabeled", "none", "-999", r"\N"])
def test_a_marker_for_no_label_is_named(marker):
    labels = {"label": ["fraud", "fine", marker] * (COUNT // 3)}
    with pytest.warns(GraphWarning, match="read as a class.*list it in na"):
        tables(labels).dataset.load()
    assert tables(labels, na=[marker]).spec.targets["classes"] == ["fine", "fraud"]
    assert tables(labels, classes=["fine", "fraud", marker]).spec.targets["width"] == 3


def test_the_summary_the_warning_and_check_come_from_one_record():
    data = tables({"label": ["fraud", "fine", "unknown"] * (COUNT // 3)})
    with pytest.warns(GraphWarning) as caught:
        (doubt,) = [decision for decision in data.source.decisions if decision.remedy]
    assert str(caught[0].message) == doubt.warning
    finding = check(GraphModule(MLP(hidden=4)), data, verbose=False)["reading"]
    assert (finding.status, finding.evidence) == ("warn", doubt.text)


def test_the_rare_class_is_the_positive_one_and_a_model_keeps_it():
    is_fraud = SIZES + np.random.default_rng(1).normal(size=COUNT) > 1.8
    data = tables({"label": np.where(is_fraud, "fraud", "ok")})
    model, result = fit(data)
    (columns,) = L.Trainer(**STOCK).predict(model, data)
    test = data.split.stages["test"].items
    expected = average_precision_score(is_fraud[test], columns["probability_fraud"][test])
    assert result.metrics["test/ap"] == pytest.approx(expected, abs=1e-6)

    mostly_fraud = tables({"label": np.where(is_fraud, "ok", "fraud")})
    assert mostly_fraud.prepare_for("node", model.spec).graph.names.classes == ("ok", "fraud")


def test_counts_are_quantities_in_a_table_and_named_in_a_tensor():
    sales = np.random.default_rng(0).integers(150, size=COUNT)
    assert tables({"sales": sales}, label="sales").spec.targets["kind"] == "regression"
    for name in ("group_size", "sales_count"):
        with pytest.warns(GraphWarning, match="a few whole numbers"):
            assert tables({name: sales // 3}, label=name).spec.targets["kind"] == "regression"
    graph = Graph([[0], [1]], torch.randn(COUNT, 2), sales)
    with pytest.warns(GraphWarning) as caught:
        NodeTask().split(graph)
    assert "kind='regression'" in str(caught[0].message)
    assert tables({"label": np.arange(COUNT) % 15}).spec.targets["kind"] == "multiclass"


def test_the_unit_of_one_target_does_not_choose_the_epoch():
    noise = np.random.default_rng(1).normal(size=COUNT)
    small, large = (
        fit(tables({"a": 2 * SIZES, "b": noise * unit}, label=["a", "b"]), f"{unit}", 30)[1]
        for unit in (1 / 1024, 1024)
    )
    assert small.protocol["best_epoch"] == large.protocol["best_epoch"]
    assert large.metrics["test/rmse_a"] == pytest.approx(small.metrics["test/rmse_a"])
    assert large.metrics["test/mae_b"] == pytest.approx(1024**2 * small.metrics["test/mae_b"])


@pytest.mark.parametrize("equal", [(0.3, 0.1 + 0.2), (0.3, float(np.float32(0.3))), (0.0, 1e-17)])
def test_rounding_errors_are_no_scale(equal):
    later = equal[0] + np.linspace(0, 0.1, 200)
    columns = {"rate": [*equal * 50, *later], "label": np.arange(COUNT) % 2}
    columns["split"] = np.repeat(["train", "val", "test"], 100)
    assert fit(tables(columns))[1].metrics["test/loss"] < 1


def test_a_value_far_beyond_those_of_training_is_named():
    model, _ = fit(tables({"label": np.arange(COUNT) % 2}))
    with pytest.warns(GraphWarning, match="'size' has a value"):
        L.Trainer(**STOCK).predict(model, tables({"size": np.append(SIZES[1:], -999_999)}))
