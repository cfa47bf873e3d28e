"""Each plugin has its contract, a test class to derive from, and a few tests of its own."""

import csv
import json
import os
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from lightning_gnn import Graph, GraphDataModule, GraphModule, Seeds, check, testing
from lightning_gnn.cli import main
from lightning_gnn.transforms import with_features
from lightning_gnn_example.edge import EdgeTask
from lightning_gnn_example.gps import GPS

# Random edges, with ratings from -2 to 2 that depend only on the rated node.
EDGES = torch.randint(40, (2, 600), generator=torch.Generator().manual_seed(0))
RATINGS = EDGES[1] % 5 - 2.0


class TestGPS(testing.EncoderContract):
    component = GPS(hidden=8)


class TestBall(testing.SamplerContract):
    component = "ball"


class TestUnanswered(testing.NegativeSamplerContract):
    component = "unanswered"


class TestEdgeRegression(testing.TaskContract):
    component = "edge"
    data = Graph(EDGES, edge_attrs={"edge_label": RATINGS})


class TestEdgeClassification(testing.TaskContract):
    component = EdgeTask("classification")
    data = Graph(EDGES, edge_attrs={"edge_label": RATINGS + 2})


@pytest.fixture
def ratings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"u{u},u{v},{y}" for u, v, y in zip(*EDGES.tolist(), RATINGS.tolist(), strict=True)]
    Path("ratings.csv").write_text("\n".join(["source,target,rating", *rows]))
    return rows


class TestRatings(testing.DatasetContract):
    @pytest.fixture(autouse=True)
    def file(self, ratings):
        self.component = {"class_path": "ratings", "init_args": {"path": "ratings.csv"}}


def test_gps_attends_to_nodes_of_its_graph_that_no_edge_joins():
    graph = Graph([[0], [1]], torch.randn(4, 3), graph_ptr=[0, 3, 4])
    model = GPS(hidden=8).build(graph.spec).eval()
    batch = graph.as_batch(Seeds([0, 3]))
    changed = batch.replace(x=batch.x + torch.eye(4)[2, :, None] * torch.randn(3))
    assert (model(batch) != model(changed)).any(1).tolist() == [True, False]


def test_no_label_is_in_a_batch():
    data = GraphDataModule(TestEdgeRegression.data, "edge", add_reverse_edges=True)
    assert "edge_label" not in next(iter(data.train_dataloader()))
    assert data.split.counts == {"train": 480, "val": 60, "test": 60}


class LeakyTask(EdgeTask):
    """Gives each node the sum of its incoming ratings as a feature: of one stage, or of all."""

    def __init__(self, stage: str | None = None):
        super().__init__()
        self.stage = stage

    def split(self, graph):
        split = super().split(graph)
        sums = torch.zeros(graph.num_nodes)
        for name, stage in split.stages.items():
            if self.stage in (name, None):
                sums.index_add_(0, stage.items[:, 1], stage.targets["y"])
        leaky = with_features(split.stages["train"].graph, sums[:, None], append=False)
        return replace(split, stages={k: replace(s, graph=leaky) for k, s in split.stages.items()})


@pytest.mark.parametrize("reverses", [False, True])
@pytest.mark.parametrize(("stage", "status"), [("train", "pass"), ("test", "fail"), (None, "fail")])
def test_check_finds_held_out_ratings_in_the_features(stage, status, reverses):
    graph = Graph(EDGES, torch.ones(40, 1), edge_attrs={"edge_label": RATINGS})
    data = GraphDataModule(graph, LeakyTask(stage), add_reverse_edges=reverses)
    finding = check(GraphModule("sage"), data, verbose=False)["training_labels"]
    assert finding.status == status and "labels" in finding.evidence, finding


def fit(flags):
    flags += " --trainer.accelerator cpu --out run"
    main(f"fit --data.dataset ratings --model.task edge {flags}".split())
    return json.loads(Path("run/result.json").read_text())["metrics"]


def test_the_names_work_on_the_command_line(ratings):
    metrics = fit(
        "--data.dataset.path ratings.csv --model.encoder gps --data.sampler ball"
        " --model.lr 0.003 --trainer.max_epochs 30"
    )
    assert metrics["test/rmse"] < 0.3 * metrics["test/baseline/rmse"]
    main(["predict", "--ckpt_path", "run/best.ckpt", "--trainer.accelerator", "cpu"])
    with open("predictions.csv") as file:
        rows = [f"{u},{v},{float(round(float(y)))}" for u, v, y in list(csv.reader(file))[1:]]
    assert sum(a == b for a, b in zip(rows, ratings, strict=True)) > 0.9 * len(rows)


def test_bitcoin_otc(tmp_path, monkeypatch):
    path = Path(
        os.environ.get("LIGHTNING_GNN_DATA", "/nonexistent"),
        "temporal/bitcoin_otc/raw/soc-sign-bitcoinotc.csv",
    )
    if not path.exists():
        pytest.skip("LIGHTNING_GNN_DATA does not name a folder that holds temporal/bitcoin_otc/")
    monkeypatch.chdir(tmp_path)
    flags = "--model.task.kind sign --model.encoder sage --data.add_reverse_edges true"
    flags += " --trainer.max_epochs 30"
    assert fit(f"--data.dataset.path {path} {flags}")["test/auroc"] > 0.8
