"""Released checkpoints of every encoder, scorer and readout with weights predict as they did."""

import csv
import json
from pathlib import Path

import lightning as L
import pytest
import torch
from helpers import STOCK

from lightning_gnn import Graph, GraphDataModule, GraphModule
from lightning_gnn.cli import main

EXPECTED = json.loads((Path(__file__).parent / "models-1/expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_model_predicts_as_it_did(name, released):
    folder, expected = released("models-1"), EXPECTED[name]
    graph = Graph(**json.loads((folder / "graphs.json").read_text())[expected["graph"]])
    checkpoint = torch.load(folder / f"{name}.ckpt", weights_only=True)
    data = GraphDataModule(**checkpoint["lightning_gnn"]["origin"]["data"] | {"dataset": graph})
    model, trainer = GraphModule.load_from_checkpoint(folder / f"{name}.ckpt"), L.Trainer(**STOCK)

    columns = trainer.predict(model, data)[0]
    for column, values in expected["predictions"].items():
        assert columns[column][:8].tolist() == pytest.approx(values, abs=1e-4), column
    (metrics,) = trainer.test(model, data, verbose=False)
    assert metrics["test/loss"] == pytest.approx(expected["test_loss"], rel=1e-2)


def test_a_model_of_tables_reads_their_columns_as_it_did(released, monkeypatch):
    monkeypatch.chdir(released("tables-1"))
    files = "--data.dataset.edges edges.csv --data.dataset.nodes nodes.csv"
    main(f"predict --ckpt_path best.ckpt {files} --output again.csv".split())

    def rows(path):
        header, *body = csv.reader(Path(path).read_text().splitlines())
        return [header, *([id_, label, *map(float, shares)] for id_, label, *shares in body)]

    for row, expected in zip(rows("again.csv"), rows("predictions.csv"), strict=True):
        assert row == pytest.approx(expected, abs=1e-5)
