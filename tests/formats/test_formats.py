"""A run folder of each stored format, as the release that introduced it wrote it, still opens."""

import json
from pathlib import Path

import lightning as L
import pytest
from helpers import STOCK

from lightning_gnn import GraphDataModule, GraphModule
from lightning_gnn.cli import main
from lightning_gnn.datasets import StoreDataset
from lightning_gnn.training.checkpoint import checkpoints


def read(path):
    return json.loads(Path(path).read_text())


@pytest.mark.parametrize("name", ["1", *(f"run-{n + 1}" for n in range(checkpoints.FORMAT))])
def test_a_stored_run_scores_resumes_and_repeats(name, released):
    released(name).rename("old")
    then = read("old/result.json")
    for line in (
        "test --ckpt_path old/best.ckpt --out test",
        "fit --config old/config.yaml --out again",
        "fit --ckpt_path old/last.ckpt --trainer.max_epochs 4",
    ):
        main([*line.split(), "--trainer.accelerator", "cpu"])
    loss = read("test/result.json")["metrics"]["test/loss"]
    assert loss == pytest.approx(then["metrics"]["test/loss"], rel=1e-4)
    assert read("again/result.json")["protocol"]["fingerprints"] == then["protocol"]["fingerprints"]
    assert checkpoints.read("old/last.ckpt")["epoch"] == 3


def test_a_stored_config_trains_to_the_same_scores_and_the_same_keys(released):
    old = released("run-1")
    main(["check", "--config", str(old / "config.yaml"), "--out", "new"])
    main(["fit", "--config", str(old / "config.yaml"), "--out", "new"])
    for name in ("result.json", "diagnostics.json", "check.json"):
        assert read(old / name).keys() <= read(f"new/{name}").keys(), name
    old_metrics, new_metrics = (read(f"{run}/result.json")["metrics"] for run in (old, "new"))
    assert {name: new_metrics[name] for name in old_metrics} == pytest.approx(old_metrics, abs=1e-3)
    old_checks, new_checks = (
        {check["name"]: (check["status"], sorted(check)) for check in read(path)["checks"]}
        for path in (old / "check.json", "new/check.json")
    )
    assert old_checks.items() <= new_checks.items()


def test_a_store_and_a_model_with_types_and_names_still_open(released):
    folder = released("typed-1")
    data = GraphDataModule(StoreDataset(folder / "store"))
    assert data.source.schema.relations == (
        "hides",
        "likes",
        "reverse of hides",
        "reverse of likes",
    )
    model, trainer = GraphModule.load_from_checkpoint(folder / "best.ckpt"), L.Trainer(**STOCK)
    expected = json.loads((folder / "result.json").read_text())["metrics"]["test/loss"]
    assert trainer.test(model, data, verbose=False)[0]["test/loss"] == pytest.approx(
        expected, abs=1e-5
    )
    (rows,) = trainer.predict(model, data)
    assert (rows["id"][-1].as_py(), rows["type"][-1].as_py()) == ("t3", "tag")
    assert set(rows["prediction"].to_pylist()) <= {"no", "yes"}


def test_a_store_in_parts_opens():
    graph = StoreDataset(Path(__file__).with_name("parts-2")).load()
    batch = graph.as_batch()
    assert batch.edge_index.tolist() == [[5, 0, 1, 2, 3, 4], [0, 1, 2, 3, 4, 5]]
    assert batch.edge_weight.tolist() == [6, 1, 2, 3, 4, 5]
    assert batch.x.flatten().tolist() == list(range(12))
