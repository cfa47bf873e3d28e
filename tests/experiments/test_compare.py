import csv
import json
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import torch
from helpers import small_data
from scipy import stats

from lightning_gnn import Graph, GraphDataModule, GraphModule, GraphWarning, InputError, compare
from lightning_gnn.cli import main
from lightning_gnn.encoders import GCN, MLP
from lightning_gnn.tasks import NodeTask

MODELS = {"gcn": lambda: GraphModule(GCN(hidden=8)), "mlp": lambda: GraphModule(MLP(hidden=8))}
BRIEF = {"max_epochs": 3, "accelerator": "cpu", "verbose": False}


def results(name, seeds, out="out"):
    return [
        json.loads(Path(f"{out}/{name}/seed-{s}/result.json").read_text()) for s in range(seeds)
    ]


def test_the_table_is_scipys_paired_test_of_the_runs():
    gcn, mlp, baseline = compare(MODELS, small_data(), 3, "out", **BRIEF).to_pylist()
    first, second = ([r["metrics"]["test/accuracy"] for r in results(n, 3)] for n in MODELS)
    assert (gcn["mean"], gcn["std"]) == pytest.approx((np.mean(first), np.std(first, ddof=1)))
    assert gcn["difference"] is None and gcn["runs"] == 3
    interval = mlp["difference"] - mlp["margin"], mlp["difference"] + mlp["margin"]
    assert interval == pytest.approx(tuple(stats.ttest_rel(second, first).confidence_interval()))
    assert baseline["mean"] == pytest.approx(
        results("gcn", 1)[0]["metrics"]["test/baseline/accuracy"]
    )
    with open("out/runs.csv") as file:
        singles = [float(row["test/accuracy"]) for row in csv.DictReader(file)]
    assert (singles[::2], singles[1::2]) == (first, second)
    assert Path("out/comparison.html").read_text().count("<circle") == 9


class Crash(L.Callback):
    starts = 0

    def on_train_epoch_start(self, trainer, module):
        Crash.starts += 1
        if Crash.starts == 6:
            raise RuntimeError("the power is gone")


def test_it_goes_on_where_it_stopped_and_ends_as_if_it_had_not():
    Crash.starts = 0
    with pytest.raises(RuntimeError, match="power"):
        compare(MODELS, small_data(), 2, "out", callbacks=[Crash()], **BRIEF)
    resumed = compare(MODELS, small_data(), 2, "out", callbacks=[Crash()], **BRIEF)
    assert Crash.starts == 4 * 3 + 1
    assert resumed == compare(MODELS, small_data(), 2, "whole", **BRIEF)


def test_stored_runs_are_not_taken_for_other_ones():
    compare(MODELS, small_data(), 1, "out", **BRIEF)
    wider = {"gcn": lambda: GraphModule(GCN(hidden=16))}
    for models, data, options, what in (
        (wider, small_data(), BRIEF, "model"),
        (MODELS, small_data(sampler="neighbor"), BRIEF, "data"),
        (MODELS, small_data(), BRIEF | {"max_epochs": 4}, "options"),
        (MODELS, small_data(), BRIEF | {"patience": 1}, "options"),
    ):
        with pytest.raises(InputError, match=f"run with other {what}"):
            compare(models, data, 1, "out", **options)


def test_splits_are_drawn_or_taken_in_turn_and_shared_by_the_models():
    compare(MODELS, small_data(), 2, "out", splits=True, **BRIEF)
    gcn, mlp = ([r["protocol"]["fingerprints"]["split"] for r in results(n, 2)] for n in MODELS)
    assert gcn == mlp and gcn[0] != gcn[1]

    parts = torch.stack([torch.arange(30) % 3, (torch.arange(30) + 1) % 3], 1)
    masks = {f"{stage}_mask": parts == i for i, stage in enumerate(("train", "val", "test"))}
    graph = Graph([[0], [1]], torch.randn(30, 2), y=torch.arange(30) % 2, node_attrs=masks)
    models = {"mlp": MODELS["mlp"]}
    compare(models, GraphDataModule(graph), 2, "given", splits=True, **BRIEF)
    assert [r["protocol"]["split_index"] for r in results("mlp", 2, "given")] == [0, 1]


def test_models_on_different_splits_are_pointed_out():
    models = MODELS | {"mlp": lambda seed: GraphModule("mlp", NodeTask(split_seed=seed + 1))}
    with pytest.warns(GraphWarning, match="different splits"):
        compare(models, small_data(), 1, "out", **BRIEF)


def test_names_stay_text():
    compare({"=1+1 <b>../x": MODELS["mlp"]}, small_data(), 1, "out", **BRIEF)
    assert "'=1+1" in Path("out/comparison.csv").read_text()
    assert "<b>" not in Path("out/comparison.html").read_text()
    assert Path("out/1-1-b-x/seed-0/result.json").exists()


def test_mistakes_are_refused():
    model = GraphModule("gcn")
    with pytest.raises(InputError, match="Pass functions"):
        compare({"gcn": model}, small_data())
    with pytest.raises(InputError, match="returns a trained model"):
        compare({"gcn": lambda: model}, small_data(), 2, "same", **BRIEF)
    with pytest.raises(InputError, match="no metric 'acuracy'. Did you mean 'accuracy'"):
        compare(MODELS, small_data(), 1, "metric", metric="acuracy", **BRIEF)
    with pytest.raises(InputError, match="one device"):
        compare(MODELS, small_data(), 1, "devices", devices=2, **BRIEF)


def test_the_command_gives_the_scores_of_fit(capsys):
    for name in ("gcn", "mlp"):
        Path(f"{name}.yaml").write_text(f"model: {{encoder: {name}}}\n")
    shared = "--data.dataset synthetic --data.dataset.nodes 120 --trainer.max_epochs 2"
    main(f"compare gcn.yaml mlp.yaml --seeds 2 --out out {shared}".split())
    assert "difference from gcn" in capsys.readouterr().out
    main(f"fit --config mlp.yaml --seed_everything 1 --out fit {shared}".split())
    fitted = json.loads(Path("fit/result.json").read_text())
    assert fitted["metrics"] == results("mlp", 2)[1]["metrics"]


def test_a_callback_begins_each_run_anew():
    stopping = L.pytorch.callbacks.EarlyStopping("val/loss", patience=2, min_delta=10)
    options = BRIEF | {"max_epochs": 9, "callbacks": [stopping]}
    compare({"mlp": MODELS["mlp"]}, small_data(), 2, "out", **options)
    rows = [Path(f"out/mlp/seed-{seed}/metrics.csv").read_text().count("\n") for seed in (0, 1)]
    assert rows == [1 + 3, 1 + 3]
