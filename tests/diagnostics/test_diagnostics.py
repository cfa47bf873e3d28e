import csv
import json
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import torch
from helpers import QUIET, STOCK, both_ways, same_weights, small_data
from lightning.pytorch.loggers import CSVLogger
from sklearn.decomposition import PCA
from sklearn.metrics import confusion_matrix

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


def found(folder="run"):
    return json.loads(Path(folder, "diagnostics.json").read_text())


def test_a_batch_is_counted_by_hop_and_layer():
    # 1 to 4 lead to the seed 0, and 5 leads to each of those.
    graph = Graph([[1, 2, 3, 4, 5, 5, 5, 5], [0, 0, 0, 0, 1, 2, 3, 4]], torch.ones(6, 1))
    (own := BatchStatistics()).add(NeighborSampler([2, 2]).sample(graph, Seeds([0])))
    hops = {"hop_1/nodes": 2, "hop_1/edges": 2, "hop_2/nodes": 1, "hop_2/edges": 2}
    whole = {"seeds": 1, "nodes": 4, "edges": 4, "duplicate_ratio": 1 / 5}
    assert own.means() == pytest.approx(hops | whole)
    first, last = own.layers().values()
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
    assert found("a")["batches"] == 15 and not Path("b/diagnostics.json").exists()
    assert "Scores" in Path("b/report.html").read_text()


class Slow(NeighborSampler):
    def draw(self, graph, seeds, seed):
        with clock.section("sampling"):
            clock.seconds[("sampling",) if clock._thread.beside else "sampling"] += 1000
        return super().draw(graph, seeds, seed)


def test_the_summary_names_the_bottleneck(capsys):
    data = small_data(sampler=Slow([2, 2], 16), num_workers=0)
    run(GraphModule(GCN(hidden=8)), data, "run", max_epochs=2, accelerator="cpu")
    assert "Bottleneck: sampling" in capsys.readouterr().out
    assert found()["seconds"]["sampling"] // 1000 == 9  # the first of ten is the warm-up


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
    said = bottleneck.bottleneck({part: 3, "other": 1}, setting)
    assert "75%" in said and advice in said


def test_a_moment_counts_for_the_innermost_section(monkeypatch):
    monkeypatch.setattr(clock, "perf_counter", iter([0, 1, 4, 10]).__next__)
    monkeypatch.setattr(clock, "seconds", Counter())
    with clock.section("outer"), clock.section("inner"):
        pass
    assert clock.seconds == pytest.approx({"outer": 7, "inner": 3})


def test_a_gpu_tells_its_use_and_memory(monkeypatch):
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda device: 2e9)
    monkeypatch.setattr(torch.cuda, "utilization", lambda device: 40)
    assert (
        diagnostics._machine(torch.device("cuda")).items()
        > {"gpu_memory_gb": 2, "gpu_use_percent": 40}.items()
    )


class Confused(NeighborSampler):
    def draw(self, graph, seeds, seed):
        own = super().draw(graph, seeds, seed)
        parts = {"csr": own.block.csr, "slots": own.graph_slots, "seed_index": own.seed_index}
        return Batch.sampled(graph, seeds, nodes=own.graph_nodes.flip(0), **parts)


def test_the_spot_check_warns_of_wrong_ids():
    with pytest.warns(GraphWarning, match="points at another node"):
        run(
            GraphModule(GCN(hidden=8)), small_data(sampler=Confused()), "run", max_epochs=1, **QUIET
        )
    assert found()["mapping_failures"] > 0


def test_the_figures_are_those_of_the_predictions():
    model, data = GraphModule(GCN(hidden=8)), small_data()
    run(model, data, "run", max_epochs=5, **QUIET)
    stage, own = data.split.stages["test"], found()["test"]
    vectors = model.eval()(data.graph.as_batch(Seeds(stage.items))).detach()
    true, predicted = stage.targets["y"], model.objective.head(vectors).argmax(1)
    assert own["confusion"]["counts"] == confusion_matrix(true, predicted).tolist()
    degrees, place = data.graph.csr.counts[stage.items], own["by_degree"]["bins"].index("4-7")
    right = (true == predicted)[(degrees >= 4) & (degrees < 8)]
    assert own["by_degree"]["means"][place] == pytest.approx(right.double().mean())
    expected = np.abs(PCA(2).fit_transform(vectors))
    assert np.abs(own["map"]["points"]) == pytest.approx(expected / expected.max(), abs=2e-3)
    assert own["map"]["groups"] == true.tolist()

    run(model := GraphModule(GCN(hidden=8), "link"), small_data(), "links", max_epochs=1, **QUIET)
    curve, hits = dict(found("links")["test"]["ranking"]), model.latest["test"].metrics
    assert (curve[1], curve[10]) == pytest.approx((hits["hits@1"], hits["hits@10"]))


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
