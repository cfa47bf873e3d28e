import csv
import json
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import torch
from helpers import QUIET, STOCK, both_ways, same_weights, small_data, small_run
from lightning.pytorch.loggers import CSVLogger
from sklearn.decomposition import PCA
from sklearn.metrics import confusion_matrix, precision_recall_curve

from lightning_gnn import Batch, Graph, GraphDataModule, GraphModule, GraphWarning, Seeds, run
from lightning_gnn._support import clock
from lightning_gnn.cli import main
from lightning_gnn.datasets import TablesDataset
from lightning_gnn.diagnostics import bottleneck, outcomes, smoothness
from lightning_gnn.diagnostics import callback as diagnostics
from lightning_gnn.diagnostics.batches import BatchStatistics
from lightning_gnn.encoders import GCN, GRAND
from lightning_gnn.samplers import NeighborSampler
from lightning_gnn.tasks import ContrastiveTask, LinkTask, MaskedTask
from lightning_gnn.testing.base import example


def read_diagnostics(folder="run"):
    return json.loads(Path(folder, "diagnostics.json").read_text())


def test_a_batch_is_counted_by_hop_and_layer():
    # 1 to 4 lead to the seed 0, and 5 leads to each of those.
    graph = Graph([[1, 2, 3, 4, 5, 5, 5, 5], [0, 0, 0, 0, 1, 2, 3, 4]], torch.ones(6, 1))
    statistics = BatchStatistics()
    statistics.add(NeighborSampler([2, 2]).sample(graph, Seeds([0])))
    hops = {"hop_1/nodes": 2, "hop_1/edges": 2, "hop_2/nodes": 1, "hop_2/edges": 2}
    whole = {"seeds": 1, "nodes": 4, "edges": 4, "duplicate_ratio": 1 / 5}
    assert statistics.means() == pytest.approx(hops | whole)
    first, last = statistics.layers().values()
    assert last["bins"] == ["0", "1", "2-3", "4-7"]
    assert (last["sampled"], last["true"], last["truncated"]) == ([0, 0, 1, 0], [0, 0, 0, 1], 1)
    assert first["true"] == pytest.approx([0, 2 / 3, 0, 1 / 3])
    assert (first["mean_sampled"], first["mean_true"]) == pytest.approx((4 / 3, 2))


def test_the_energy_is_that_of_the_laplacian_and_falls_with_time():
    graph = Graph(both_ways([(i, (i + 1) % 9) for i in range(9)]), torch.randn(9, 4))
    x, ring = graph.features, torch.eye(9).roll(1, 0)
    expected = torch.trace(x.t() @ (2 * torch.eye(9) - ring - ring.t()) @ x) / (
        2 * x.square().sum()
    )
    assert smoothness.dirichlet_energy(x, graph.csr) == pytest.approx(float(expected), rel=1e-5)
    encoder = GRAND(time=40).build(graph.spec)
    values = list(smoothness.energies(encoder, graph).values())
    assert values == sorted(values, reverse=True) and values[-1] < 1e-3 * values[0]
    assert encoder.training


def test_a_stock_trainer_gets_the_diagnostics_in_its_logger():
    data = GraphDataModule(Graph(**example((60,))), "link")
    logger = CSVLogger("logs")
    L.Trainer(max_epochs=1, **STOCK | {"logger": logger}).fit(GraphModule(GRAND(time=2)), data)
    with Path(logger.log_dir, "metrics.csv").open() as file:
        logged = {k: float(v) for row in csv.DictReader(file) for k, v in row.items() if v}
    names = """batch/hop_2/edges batch/duplicate_ratio degree_histogram/layer_1/true/1 time/fetch
        time/sampling time/transfer time/compute train/evaluations energy/time_2
        machine/memory_gb"""
    assert logged.keys() >= set(names.split()) and logged["batch/mapping_failures"] == 0
    times = data.split.stages["val"].targets["time"]
    assert [logged[f"time_range/val/{end}"] for end in ("first", "last")] == [
        times.min(),
        times.max(),
    ]


def test_diagnostics_change_no_weight(monkeypatch):
    monkeypatch.setattr(diagnostics, "SHARE", 1e9)
    models = [GraphModule(GCN(hidden=8, norm="batch"), diagnostics=on) for on in (True, False)]
    for model, out in zip(models, "ab", strict=True):
        run(
            model,
            small_data(sampler=NeighborSampler(batch_size=16)),
            out,
            seed=0,
            max_epochs=3,
            **QUIET,
        )
    assert same_weights(*(model.state_dict() for model in models))
    assert read_diagnostics("a")["batches"] == 15 and not Path("b/diagnostics.json").exists()
    assert "Scores" in Path("b/report.html").read_text()


class Slow(NeighborSampler):
    def draw(self, graph, seeds, seed):
        with clock.section("sampling"):
            clock.seconds[("sampling",) if clock._thread.is_background else "sampling"] += 1000
        return super().draw(graph, seeds, seed)


def test_the_summary_names_the_bottleneck(capsys):
    data = small_data(sampler=Slow([2, 2], 16), num_workers=0)
    run(GraphModule(GCN(hidden=8)), data, "run", max_epochs=2, accelerator="cpu")
    assert "Bottleneck: sampling" in capsys.readouterr().out
    assert read_diagnostics()["seconds"]["sampling"] // 1000 == 9  # the first of ten is the warm-up


@pytest.mark.parametrize(
    ("part", "more", "advice"),
    [
        ("sampling", {}, "--data.num_workers 2"),
        ("sampling", {"spare_cores": False}, "fanouts"),
        ("sampling", {"workers": None}, "backend native"),
        ("compute", {"integrates": True}, "--model.encoder.time"),
        ("validation", {}, "check_val_every_n_epoch"),
    ],
)
def test_the_advice_follows_the_setting(part, more, advice):
    usual = {"on_cpu": True, "whole_graph": False, "by_hops": True, "workers": 1}
    setting = bottleneck.Setting(**usual | {"spare_cores": True, "integrates": False} | more)
    sentences = bottleneck.bottleneck({part: 3, "other": 1}, setting)
    assert (
        sentences.startswith(f"Bottleneck: {bottleneck.PARTS[part]}, 75%") and advice in sentences
    )


def test_a_moment_counts_for_the_innermost_section(monkeypatch):
    monkeypatch.setattr(clock, "perf_counter", iter([0, 1, 4, 10]).__next__)
    monkeypatch.setattr(clock, "seconds", Counter())
    with clock.section("outer"), clock.section("inner"):
        pass
    assert clock.seconds == pytest.approx({"outer": 7, "inner": 3})


class Allocating(L.Callback):
    """Holds 0.4 GB throughout the fourth epoch."""

    def on_train_epoch_start(self, trainer, module):
        self.held = np.ones(400_000_000, np.uint8) if trainer.current_epoch == 3 else None


def test_the_recorded_memory_is_the_peak_of_a_real_allocation(monkeypatch):
    monkeypatch.setattr(diagnostics, "SHARE", 1e9)
    small_run(max_epochs=5, callbacks=[Allocating()])
    with Path("run/metrics.csv").open() as file:
        *_, before, during, after = (float(r["machine/memory_gb"]) for r in csv.DictReader(file))
    assert during - before == pytest.approx(0.4, abs=0.02)
    assert after == during == pytest.approx(read_diagnostics()["machine"]["memory_gb"], rel=1e-3)


def test_samples_of_memory_become_their_maximum_and_those_of_use_their_mean(monkeypatch):
    samples = [
        {"memory_gb": 1, "gpu_memory_gb": 2, "gpu_use_percent": 10},
        {"memory_gb": 5, "gpu_memory_gb": 3},  # The driver does not answer once.
        {"memory_gb": 2, "gpu_memory_gb": 7, "gpu_use_percent": 90},
        {"memory_gb": 3, "gpu_memory_gb": 4, "gpu_use_percent": 20},
    ]
    monkeypatch.setattr(diagnostics, "SHARE", 1e9)
    monkeypatch.setattr(diagnostics, "_machine", lambda device: samples.pop(0))
    small_run(max_epochs=4)
    expected = {"memory_gb": 5, "gpu_memory_gb": 7, "gpu_use_percent": 40}
    assert read_diagnostics()["machine"] == expected
    assert "gpu use percent40" in Page("run").text


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a CUDA driver")
def test_a_driver_that_does_not_answer_costs_only_its_own_figure():
    device = torch.device("cuda", 0)
    with pytest.raises(Exception):  # noqa: B017, since the class depends on what is installed
        torch.cuda.utilization(device)
    sample = diagnostics._machine(device)
    assert sample.keys() == {"memory_gb", "gpu_memory_gb"}
    assert sample["gpu_memory_gb"] == 0 < sample["memory_gb"]


class Confused(NeighborSampler):
    def draw(self, graph, seeds, seed):
        batch = super().draw(graph, seeds, seed)
        parts = {"csr": batch.block.csr, "slots": batch.graph_slots, "seed_index": batch.seed_index}
        return Batch.sampled(graph, seeds, nodes=batch.graph_nodes.flip(0), **parts)


def test_the_spot_check_warns_of_wrong_ids():
    with pytest.warns(GraphWarning, match="points at another node"):
        run(
            GraphModule(GCN(hidden=8)), small_data(sampler=Confused()), "run", max_epochs=1, **QUIET
        )
    assert read_diagnostics()["mapping_failures"] > 0


def test_the_figures_are_those_of_the_predictions():
    model, data = GraphModule(GCN(hidden=8)), small_data()
    run(model, data, "run", max_epochs=5, **QUIET)
    stage = data.split.stages["test"]
    figures = read_diagnostics()["test"]
    embeddings = model.eval()(data.graph.as_batch(Seeds(stage.items))).detach()
    true, predicted = stage.targets["y"], model.objective.head(embeddings).argmax(1)
    assert figures["confusion"]["counts"] == confusion_matrix(true, predicted).tolist()
    degrees, place = data.graph.csr.counts[stage.items], figures["by_degree"]["bins"].index("4-7")
    right = (true == predicted)[(degrees >= 4) & (degrees < 8)]
    assert figures["by_degree"]["means"][place] == pytest.approx(right.double().mean())
    expected = np.abs(PCA(2).fit_transform(embeddings))
    assert np.abs(figures["map"]["points"]) == pytest.approx(expected / expected.max(), abs=2e-3)
    assert figures["map"]["groups"] == true.tolist()

    run(model := GraphModule(GCN(hidden=8), "link"), small_data(), "links", max_epochs=1, **QUIET)
    curve, hits = dict(read_diagnostics("links")["test"]["ranking"]), model.latest["test"].metrics
    assert (curve[1], curve[10]) == pytest.approx((hits["hits@1"], hits["hits@10"]))


def test_the_precision_recall_curve_is_scikit_learns():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=60)
    scores = (labels + random.normal(size=60)).round(1)  # with ties
    precision, recall, _ = precision_recall_curve(labels, scores)
    best_at_recall = {r: precision[recall == r].max() for r in np.unique(recall[recall > 0])}
    assert dict(outcomes._precision_recall(scores, labels)) == pytest.approx(best_at_recall)


def test_rare_classes_are_shown_as_one():
    true = np.append(np.arange(30), np.arange(19))
    shown = outcomes._confusion(true, true, None)
    assert shown["classes"][-2:] == ["18", "11 others"] and shown["counts"][-1][-1] == 11


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(Path(folder, "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("task", "y", "figures"),
    [
        ("node", torch.randn(82), "Predicted against true|error by degree"),
        ("node", torch.arange(246).view(82, 3) % 5 // 3, "Precision and recall"),
        ("graph", None, "Confusion matrix|Accuracy by nodes in the graph"),
        ("link", None, "Ranking curve|MRR by|Time range"),
        (LinkTask(split="random", rank_against="all"), None, "Ranking curve"),
        (ContrastiveTask(level="node"), None, "Confusion matrix|Loss of the pretext"),
        (MaskedTask(probe=False), None, "Dirichlet energy"),
    ],
)
def test_the_report_of_each_task_has_its_figures(task, y, figures):
    graph = Graph(**example() | ({} if y is None else {"y": y}))
    run(GraphModule(GCN(hidden=8), task), GraphDataModule(graph), "run", max_epochs=2, **QUIET)
    for figure in [*figures.split("|"), "Where the time went", "fingerprints"]:
        assert figure in Page("run").text
    assert "Map of the embeddings" in Page("run").text


def test_the_users_text_stays_text_and_the_page_needs_nothing_else():
    names = ["<script>alert(1)</script>", '" onmouseover="x', "</svg><img src=x>é"]
    with Path("<b>nodes.csv").open("w", newline="", encoding="utf-8") as file:
        rows = ([i, i * 37 % 11 / 3, names[i % 3]] for i in range(60))
        csv.writer(file).writerows([["id", "size", "<i>kind"], *rows])
    Path("edges.csv").write_text("source,target\n" + "".join(f"{i},{i + 3}\n" for i in range(57)))
    data = GraphDataModule(
        TablesDataset("edges.csv", "<b>nodes.csv", label="<i>kind", verbose=False)
    )
    run(GraphModule(GCN(hidden=8)), data, "run", max_epochs=1, **QUIET)
    main(["test", "--ckpt_path", "run/best.ckpt", "--out", "again"])
    for page in map(Page, ("run", "again")):
        assert all(name in page.text for name in [*names, "<b>nodes.csv", "<i>kind"])
        assert not page.tags & {"script", "img", "b", "link"}
        assert not page.attributes & {"src", "href", "onmouseover"}
