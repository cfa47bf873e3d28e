"""Evaluation layer by layer gives what evaluating the whole graph does."""

import os
from functools import partial
from pathlib import Path

import lightning as L
import pytest
import torch
from helpers import ENCODERS, STOCK, encoder, label, random_graph, small_data, small_run
from pyarrow import csv, parquet
from torch.testing import assert_close

from lightning_gnn import GraphModule, GraphWarning, InputError
from lightning_gnn.cli import main
from lightning_gnn.encoders import GCN, GRAND
from lightning_gnn.tasks import NodeTask
from lightning_gnn.training.inference import evaluation, layerwise, memory
from lightning_gnn.training.ranks import Ranks

LOCAL_GRANDS = [
    ("grand", {"source": True, "learn_rate": True, "augment": 2, "score": "gaussian"}),
    ("grand", {"self_loops": False, "min_attention": 0.2, "norm": "batch", "time": 1e-6}),
]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(layerwise, "CHUNK_ELEMENTS", 2000)
    monkeypatch.setattr(evaluation, "LOOKUP_ITEMS", 7)


@pytest.mark.filterwarnings("ignore:The graph has edge weights")
@pytest.mark.parametrize("host", [0, 1e9], ids=["files", "memory"])
@pytest.mark.parametrize("case", ENCODERS + LOCAL_GRANDS, ids=label)
def test_the_vectors_of_a_few_nodes(case, host, tmp_path):
    graph, nodes = random_graph(200, 400, edge_weight=torch.arange(400) % 3), torch.tensor([3, 77])
    model = encoder(case, graph)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    vectors = layerwise.LayerwiseEmbeddings(
        graph, nodes, layerwise.Limits(host, str(tmp_path), 9), Ranks()
    )
    if model.passes() is None:
        assert case[0] in ("pyg", "module", "gread", "graphcon") or (
            case[0] == "grand" and case[1] and case not in LOCAL_GRANDS
        )
        with pytest.raises(InputError, match="cannot be evaluated layer by layer"):
            vectors.compute(model)
        return
    table = vectors.compute(model)
    assert_close(table.rows, model(graph.as_batch())[nodes])
    assert (table.rows.untyped_storage().filename is None) == bool(host)
    assert not os.listdir()


@pytest.mark.parametrize("name", ["gcn", "grand"])
@pytest.mark.parametrize("inductive", [False, True])
@pytest.mark.slow
def test_a_run_that_would_not_fit_is_the_same_run(name, inductive, capsys):
    def go(out, **options):
        data = small_data(sampler="neighbor", task=NodeTask(inductive=inductive), **options)
        return small_run(out, name, data, enable_progress_bar=True, num_sanity_val_steps=1)[1]

    whole = go("whole")
    assert "layer by layer" not in capsys.readouterr().out
    assert go("parts", memory_limit=1e-5).metrics == pytest.approx(whole.metrics, abs=1e-5)
    assert "layer by layer" in capsys.readouterr().out


def test_predictions_are_the_same_in_chunks_and_in_parquet():
    small_run()
    line = "predict --ckpt_path run/best.ckpt --trainer.accelerator cpu --output"
    main(f"{line} whole.csv".split())
    main(f"{line} parts.parquet --data.evaluation layerwise".split())
    whole, parts = csv.read_csv("whole.csv"), parquet.read_table("parts.parquet")
    assert whole["id"].to_pylist() == list(range(120))
    assert_close(parts.to_pydict(), whole.to_pydict(), rtol=0, atol=1e-6)
    with pytest.raises(SystemExit, match="2"):
        main(f"{line} lost.csv --data.memory_limit 1e-9 --data.spill_dir absent".split())
    assert sorted(os.listdir()) == ["parts.parquet", "run", "whole.csv"]


def test_an_encoder_without_passes_says_so():
    with pytest.warns(GraphWarning, match="may not fit"):
        small_run("a", GRAND("nl"), small_data(memory_limit=1e-6), max_epochs=1)
    with pytest.raises(InputError, match="cannot be evaluated layer by layer"):
        small_run("b", GRAND("nl"), small_data(evaluation="layerwise"))


def test_a_batch_of_looked_up_vectors_is_not_taken_for_a_graph():
    data = small_data(evaluation="layerwise")
    model = GraphModule(GCN()).build(data.spec)
    expected = L.Trainer(**STOCK).test(model, small_data(), verbose=False)[0]
    found = L.Trainer(**STOCK).test(model, data.test_dataloader(), verbose=False)[0]
    assert found == pytest.approx(expected)
    with pytest.raises(InputError, match="holds no edges"):
        next(iter(data.test_dataloader())).replace(x=torch.ones(7, 8))


def test_the_budget_follows_a_container_and_the_ranks(monkeypatch):
    files = {
        "proc/self/cgroup": "0::/job/step\n4:memory:/old\n3:cpu:/other\n",
        "sys/fs/cgroup/job/step/memory.max": "max\n",
        "sys/fs/cgroup/job/memory.max": "800000\n",
        "sys/fs/cgroup/memory/old/memory.limit_in_bytes": f"{2**62}\n",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    assert memory._cgroup_limits(Path()) == [800_000, 2**62]
    monkeypatch.setattr(memory, "_cgroup_limits", partial(memory._cgroup_limits, Path()))
    assert memory.budget(torch.device("cpu"), Ranks(0, 8, 0, 2)) == 100_000
