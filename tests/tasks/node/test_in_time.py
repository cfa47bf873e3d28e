"""Labels in time: training, prediction, frozen history and the checks."""

import json
from pathlib import Path

import lightning as L
import pandas as pd
import pytest
import torch
from helpers import QUIET, STOCK
from shop import RULE, database, label_table, save, shop

from lightning_gnn import Graph, GraphDataModule, GraphModule, InputError, auto, check, run
from lightning_gnn.cli import main
from lightning_gnn.datasets import TablesDataset
from lightning_gnn.encoders import Relational
from lightning_gnn.tasks import NodeTask
from lightning_gnn.training.inference.predictions import as_table

SMALL = {"hidden": 16, "layers": 1}


def predictions(model, dataset, **question):
    steps = L.Trainer(**STOCK).predict(model, GraphDataModule(dataset).ask(**question))
    return pd.concat(as_table(step).to_pandas() for step in steps).set_index("id")


def until(tables, time):
    orders = tables["orders"][tables["orders"].placed < time]
    items = tables["items"][tables["items"].order_id.isin(orders.order_id)]
    return tables | {
        "orders": orders[::-1].reset_index(drop=True),
        "items": items.reset_index(drop=True),
    }


def test_the_command_learns_from_history_and_predicts_as_of_a_time(tmp_path, capsys):
    tables = shop()
    tables["customers"] = tables["customers"][["id", "city"]]
    flags = ["--data.dataset=database", f"--data.dataset.source={save(tables, tmp_path / 'shop')}"]
    flags += ["--data.dataset.entity=customers", "--data.dataset.times={orders: placed}"]
    main(
        [
            "fit",
            *flags,
            f"--data.dataset.rule={json.dumps(RULE)}",
            "--trainer.max_epochs=8",
            "--out=run",
        ]
    )
    assert "customer_id -> customers (by name and values)" in capsys.readouterr().out
    result = json.loads(Path("run/result.json").read_text())
    metrics = result["metrics"]
    assert min(metrics["test/auroc"], metrics["test/baseline/trees/auroc"]) > 0.85
    assert metrics["test/baseline/no_graph/auroc"] < 0.7
    assert result["protocol"]["history"].startswith("rolling")
    assert "orders.customer_id → customers" in Path("run/report.html").read_text()

    main(["test", "--ckpt_path=run/best.ckpt", "--out=test"])
    assert (
        json.loads(Path("test/result.json").read_text())["metrics"]["test/auroc"]
        == metrics["test/auroc"]
    )
    main(["predict", "--ckpt_path=run/best.ckpt", "--output=now.csv"])
    main(["predict", "--ckpt_path=run/best.ckpt", "--time=2020-06-01"])
    now, earlier = pd.read_csv("now.csv"), pd.read_csv("predictions.csv")
    assert now.id.tolist() == earlier.id.tolist() == tables["customers"].id.tolist()
    assert pd.Timestamp(now.time[0]) > tables["orders"].placed.max()
    assert set(earlier.time) == {"2020-06-01 00:00:00"}


def test_deleting_the_future_from_the_database_changes_no_prediction():
    model, tables = GraphModule(Relational(hidden=16), baselines=False), shop()
    run(model, GraphDataModule(database(tables)), max_epochs=2, seed=0, **QUIET)
    whole, past = (
        predictions(model, database(t), time="2020-07-01")
        for t in (tables, until(tables, "2020-07-01"))
    )
    assert (whole.probability_1 - past.probability_1).abs().max() < 1e-5
    later = predictions(model, database(tables), time="2020-09-01")
    assert (whole.probability_1 - later.probability_1).abs().max() > 1e-3


def test_frozen_history_hides_all_that_came_after_the_start_of_the_test():
    tables = shop()
    labels = label_table(database(tables).load())
    start = labels.time[labels.split == "test"].min()

    def result(tables, history):
        model = GraphModule(Relational(**SMALL), NodeTask(history=history))
        return run(
            model, GraphDataModule(database(tables, labels=labels)), seed=0, max_epochs=1, **QUIET
        )

    frozen, cut = result(tables, "frozen"), result(until(tables, start), "frozen")
    assert frozen.protocol["history"].startswith("frozen")
    for name in ("test/loss", "test/baseline/trees/auroc"):
        assert frozen.metrics[name] == pytest.approx(cut.metrics[name], rel=1e-4)
    assert frozen.metrics["test/loss"] != pytest.approx(
        result(tables, "rolling").metrics["test/loss"], rel=1e-4
    )


def test_the_checks_pass_and_find_columns_that_were_filled_in_later():
    def findings(**columns):
        data = GraphDataModule(
            database(tables | {"customers": tables["customers"].assign(**columns)})
        )
        return check(GraphModule(Relational(**SMALL)), data, verbose=False)

    tables = shop()
    clean = findings()
    assert clean.passed and clean["future_features"].status == "pass"
    assert "deleting the future changes no output" in clean["future_nodes"].evidence
    by_customer, ids = tables["orders"].groupby("customer_id"), tables["customers"].id
    late = findings(last_order=ids.map(by_customer.placed.max()))["future_features"]
    assert late.status == "warn" and "'last_order' of 'customers' lies after" in late.evidence
    total = findings(spent=ids.map(by_customer.total.sum()).fillna(0))["future_features"]
    assert total.status == "warn" and "'spent' of 'customers' follows" in total.evidence


def test_a_column_of_a_timed_table_is_predicted_as_of_each_row():
    tables = shop()
    tables["orders"]["status"] = tables["orders"].total.gt(50).map({True: "high", False: "low"})
    model, dataset = (
        GraphModule(Relational(**SMALL), lr=0.02),
        database(tables, entity="orders", label="status"),
    )
    result = run(model, GraphDataModule(dataset), seed=0, max_epochs=10, **QUIET)
    ranges = result.protocol["time_ranges"]
    assert result.metrics["test/auroc"] > 0.9 and ranges["train"][1] < ranges["val"][0]
    assert len(predictions(model, dataset)) == len(tables["orders"])


def test_tables_take_label_rows_beside_a_table_without_times(tmp_path):
    tables = shop()
    label_table(database(tables).load()).drop(columns="split").to_csv("labels.csv", index=False)
    orders = tables["orders"]
    orders.assign(target=orders.order_id % 9)[["customer_id", "target", "placed", "total"]].rename(
        columns={"customer_id": "source", "placed": "time"}
    ).to_csv("buys.csv", index=False)
    pd.DataFrame({"source": [100, 101], "target": [1, 2]}).to_csv("likes.csv", index=False)
    tables["customers"][["id", "city"]].to_csv("customers.csv", index=False)
    dataset = TablesDataset(
        {"buys": "buys.csv", "likes": "likes.csv"},
        {"customer": "customers.csv"},
        source_type="customer",
        target_type="product",
        label={"customer": "labels.csv"},
    )
    model = GraphModule()
    result = run(model, GraphDataModule(dataset), seed=0, max_epochs=8, **QUIET)
    assert "  likes.csv has no time, and so has always existed" in dataset.notes
    assert result.protocol["split"] == "time" and result.metrics["test/auroc"] > 0.85
    assert len(predictions(model, dataset, time="2020-06-01")) == 80


def test_label_rows_survive_a_store(tmp_path):
    flags = ["--data.dataset=database", f"--data.dataset.source={save(shop(), tmp_path / 'shop')}"]
    flags += ["--data.dataset.entity=customers", "--data.dataset.times={orders: placed}"]
    main(["convert", *flags, f"--data.dataset.rule={json.dumps(RULE)}", "--out=store"])
    stored = GraphDataModule({"class_path": "store", "init_args": {"path": "store"}})
    assert stored.fingerprints() == GraphDataModule(database()).fingerprints()
    assert stored.graph.schema == database("shop").load().schema


@pytest.mark.slow
def test_auto_tries_settings_for_entities():
    result = auto(GraphDataModule(database()), time_limit=6, out="out", max_epochs=2, **QUIET)
    assert (
        "relational-1" in Path("out/leaderboard.csv").read_text() and "test/auroc" in result.metrics
    )


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (NodeTask(split="random"), "which split ignores"),
        (NodeTask(inductive=True), "which inductive ignores"),
        (NodeTask(split="time"), "set the dataset's split_times"),
    ],
)
def test_options_that_would_leak_are_refused(task, message):
    with pytest.raises(InputError, match=message):
        task.split(database().load())


def test_label_rows_of_a_graph_in_python():
    graph = Graph([[0], [1]], torch.ones(2, 1), node_attrs={"node_time": [0, 5]})
    times = torch.arange(5, 25)
    assert NodeTask().split(graph.with_label_rows([0, 1] * 10, times, times % 2)).counts == {
        "train": 14,
        "val": 3,
        "test": 3,
    }
    with pytest.raises(InputError, match="earlier than their node"):
        NodeTask().split(graph.with_label_rows([1] * 20, times - 1, times % 2))
    with pytest.raises(InputError, match="the graph has none"):
        Graph([[0], [1]]).with_label_rows([0], [1], [1])
    with pytest.raises(InputError, match="history has no effect"):
        NodeTask(history="frozen").split(Graph([[0], [1]], y=[0, 1]))
