"""Transfers. The tests on a GPU skip without one."""

import json
from contextlib import nullcontext, suppress
from pathlib import Path

import pytest
import torch
from helpers import SMALL_SAMPLERS, encoder, label, random_graph, sampler, small_data, small_run

from lightning_gnn import Seeds
from lightning_gnn.graph import devices
from lightning_gnn.graph.features import LazyRows
from lightning_gnn.samplers import FullSampler, NeighborSampler


@pytest.mark.parametrize("fits", [True, False])
def test_features_that_fit_are_copied_once(fits, monkeypatch):
    monkeypatch.setattr(devices, "free_bytes", lambda device: 10**9 * fits)
    graph = random_graph()
    for seed in range(3):
        batch = NeighborSampler([2]).sample(graph, Seeds([seed])).to("meta")
        assert isinstance(batch.features, LazyRows) == fits
        assert not fits or batch.features.store is graph.as_batch().to("meta").features
        assert (batch.x.is_meta, batch.x.shape) == (True, (batch.num_nodes, 5))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("share", [0.0, 0.5])
@pytest.mark.parametrize("case", SMALL_SAMPLERS, ids=label)
def test_a_gpu_trains_like_the_cpu(case, share, monkeypatch):
    monkeypatch.setattr(devices, "RESIDENT_SHARE", share)

    def metrics(accelerator):
        way = "auto" if share or sampler(case).defines_model else "layerwise"
        data = small_data(sampler=sampler(case), num_workers=2, evaluation=way)
        model = {"class_path": "sage", "init_args": {"dropout": 0.0}}
        return small_run(accelerator, model, data, accelerator=accelerator, devices=1)[1].metrics

    assert metrics("cuda")["test/loss"] == pytest.approx(metrics("cpu")["test/loss"], rel=0.02)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_run_records_the_memory_and_use_of_its_gpu():
    torch.cuda.init()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated() / 1e9
    torch.empty(10**9, dtype=torch.uint8, device="cuda")  # freed at once, so only a peak has it
    small_run(accelerator="cuda", devices=1)
    machine = json.loads(Path("run/diagnostics.json").read_text())["machine"]
    assert machine["gpu_memory_gb"] - before == pytest.approx(1, abs=0.02)
    with suppress(ModuleNotFoundError):  # Only with nvidia-ml-py can torch ask the driver.
        torch.cuda.utilization()
        assert 0 <= machine["gpu_use_percent"] <= 100


@pytest.mark.parametrize(
    "case",
    [(name, {}) for name in ("gcn", "gat", "sage", "gin", "mpnn", "mlp", "tgat", "grand")]
    + [
        (
            "grand",
            {
                "variant": "nl",
                "solver": "exponential",
                "normalizer": "squareplus",
                "normalize": "columns",
            },
        )
    ],
    ids=label,
)
@pytest.mark.parametrize("sampled", [False, True])
def test_layers_never_wait_for_their_device(case, sampled, monkeypatch):
    """The device ``meta`` holds no values, so whatever would read one on the host raises."""
    monkeypatch.setattr(torch, "autocast", lambda *given, enabled: nullcontext())  # meta has none
    described = {name: {"edge_attr": torch.randn(60, 2)} for name in ("gat", "gin", "mpnn")}
    described["tgat"] = {"edge_attrs": {"edge_time": torch.arange(60)}}
    graph = random_graph(**described.get(case[0], {}))
    sampler = NeighborSampler([3, 3]) if sampled else FullSampler()
    batch, model = sampler.sample(graph, Seeds([3, 1])).to("meta"), encoder(case, graph)
    model.train().to("meta")(batch).sum().backward()
    assert all(each.grad.is_meta for each in model.parameters())
