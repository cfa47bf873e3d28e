"""Checkpoints of format 1 for links, graphs and pretraining keep their scores."""

import json
from pathlib import Path

import lightning as L
import pytest
from helpers import STOCK

from lightning_gnn import Graph, GraphDataModule, GraphModule
from lightning_gnn.training.checkpoint import checkpoints

SCORES = json.loads((Path(__file__).parent / "tasks-1/scores.json").read_text())


@pytest.mark.parametrize("name", SCORES)
def test_a_stored_model_scores_as_it_did(name, released):
    folder = released("tasks-1")
    path, graph = folder / f"{name}.ckpt", Graph(**json.loads((folder / "graph.json").read_text()))
    data = GraphDataModule(
        **checkpoints.read(path)["lightning_gnn"]["origin"]["data"] | {"dataset": graph}
    )
    (found,) = L.Trainer(**STOCK).test(GraphModule.load_from_checkpoint(path), data, verbose=False)
    assert found["test/loss"] == pytest.approx(SCORES[name], rel=1e-2)
