"""Every part on a simulated device, which shows faults of placement and counts a step's work."""

import pytest
import torch
import torch_geometric
from gpu import simulated
from gpu.simulated import DEVICE, counted
from helpers import (
    ENCODERS,
    PLAIN_ENCODERS,
    SMALL_SAMPLERS,
    encoder,
    label,
    random_graph,
    sampler,
    small_data,
)
from torch.testing import assert_close

from lightning_gnn import Graph, GraphDataModule, GraphModule, Seeds, run
from lightning_gnn.encoders import GRAND, Encoder
from lightning_gnn.graph import devices
from lightning_gnn.ops import backend
from lightning_gnn.samplers import FullSampler, NeighborSampler
from lightning_gnn.tasks import GraphTask, LinkTask, NodeTask
from lightning_gnn.testing.base import example

pytestmark = pytest.mark.filterwarnings("ignore:The graph has", "ignore:.*ignores sampling weights")


@pytest.fixture(autouse=True)
def roomy(monkeypatch):
    monkeypatch.setattr(devices, "free_bytes", lambda device: 10**9)


@pytest.fixture
def kernels(monkeypatch):
    """The device takes Triton's kernels. Without this, it takes the reference."""
    monkeypatch.setattr(backend, "TRITON_DEVICES", {DEVICE.type})
    assert backend.name_on(DEVICE) == "triton"


def fit(model, data, out, on_device=True, **options):
    place = simulated.trainer_arguments() if on_device else {"accelerator": "cpu"}
    options = {"max_epochs": 1, "seed": 0, "enable_progress_bar": False, **place, **options}
    return run(model, data, out, **options)


def test_the_device_is_strict_and_counts():
    x = torch.ones(3).to(DEVICE)
    with pytest.raises(RuntimeError, match="on the CPU and on the device"):
        x + torch.ones(3)
    simulated.reset()
    assert float((x + 1)[:2].sum()) == 4
    assert counted.reads.total() == 1 and counted.launches["add"] == counted.launches["sum"] == 1


@pytest.mark.parametrize("sampled_by", [("full", {}), *SMALL_SAMPLERS], ids=label)
@pytest.mark.parametrize("case", ENCODERS, ids=label)
def test_every_pairing_gives_the_result_of_the_cpu(case, sampled_by):
    data = small_data(sampler=sampler(sampled_by))
    model = encoder(case, data.graph).float()
    drawn_by = sampler(sampled_by)
    if "fanouts" in sampled_by[1] or "sizes" in sampled_by[1]:
        option = "fanouts" if "fanouts" in sampled_by[1] else "sizes"
        drawn_by = drawn_by._with(**{option: [3] * max(2, model.hops or 2)})
    stage, task = data.split.stages["train"], data.task
    drawn_by.prepare(stage.graph)
    proposal = drawn_by.plan(stage, 0)[0]
    seeds = task.seeds(stage, proposal, 0)
    seeds.region = proposal.region

    def result(device):
        model.to(device).zero_grad()
        out = model(drawn_by.sample(stage.graph, seeds).to(device))
        out.square().sum().backward()
        return [x.cpu() for x in (out, *(p.grad for p in model.parameters() if p.grad is not None))]

    assert_close(result(DEVICE), result("cpu"), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", PLAIN_ENCODERS)
def test_a_run_on_the_device(name):
    model = GraphModule(Encoder.create({"class_path": name, "init_args": {"hidden": 8}}))
    result = fit(model, small_data(sampler=NeighborSampler(batch_size=40)), "run")
    assert result.protocol["backend"] == "reference" and 0 < result.metrics["test/loss"] < 5


@pytest.mark.parametrize(
    ("task", "kind"),
    [(LinkTask(), "links"), (GraphTask(), "graphs"), ("contrastive", "nodes"), ("masked", "nodes")],
)
def test_each_task_on_the_device(task, kind):
    data = GraphDataModule(Graph(**example())) if kind == "graphs" else small_data()
    assert fit(GraphModule("gcn", task), data, "run").metrics


def test_a_run_that_samples_on_the_device_equals_one_on_the_cpu(kernels):
    def result(out, on_device):
        model = GraphModule({"class_path": "sage", "init_args": {"hidden": 4, "dropout": 0.0}})
        data = GraphDataModule(small_graph(), sampler=NeighborSampler([2, 2], batch_size=9))
        return fit(model, data, out, on_device)

    simulated.reset()
    on_device, on_cpu = result("device", True), result("cpu", False)
    assert counted.launches["scatter_reduce_"] and on_device.protocol["backend"] == "triton"
    assert on_device.metrics["test/loss"] == pytest.approx(on_cpu.metrics["test/loss"], rel=1e-4)


def small_graph(nodes=30, width=5):
    edges = torch.randint(nodes, (2, 3 * nodes), generator=torch.Generator().manual_seed(0))
    x = torch.randn(nodes, width, generator=torch.Generator().manual_seed(0))
    return Graph(edges, x, y=torch.arange(nodes) % 2)


@pytest.mark.parametrize("inductive", [False, True])
@pytest.mark.parametrize("sampled_by", [FullSampler(), NeighborSampler([2, 2], batch_size=20)])
def test_all_stages_share_one_copy_of_the_features(sampled_by, inductive):
    graph = small_graph(60, 3000)
    model = GraphModule(
        {"class_path": "sage", "init_args": {"hidden": 1}}, NodeTask(inductive=inductive)
    )
    simulated.reset()
    fit(model, GraphDataModule(graph, sampler=sampled_by), "run", max_epochs=2)
    assert 1 <= counted.uploaded_bytes / graph.features.nbytes < 1.5


def test_the_most_read_rows_stay_on_a_small_device(monkeypatch):
    graph = Graph([[7] * 20 + [3], [*range(20), 0]], torch.randn(20, 1000))
    monkeypatch.setattr(devices, "free_bytes", lambda device: 2 * graph.features[0].nbytes)
    for _ in range(2):
        batch = NeighborSampler([5]).sample(graph, Seeds([5]))
        simulated.reset()
        assert torch.equal(batch.to(DEVICE).x.cpu(), graph.features[[5, 7]])
    assert counted.uploaded_bytes // graph.features[0].nbytes == 1


def test_the_time_is_selected_on_the_device(monkeypatch):
    places, alternatives = [], GRAND.alternatives
    monkeypatch.setattr(
        GRAND, "alternatives", lambda *a: places.append(a[1].x.device) or alternatives(*a)
    )
    fit(GraphModule(GRAND(hidden=4, heads=1, select_time=True)), small_data(), "run")
    assert set(places) == {DEVICE}


def step(model, batch):
    """Count a training step of the encoder, without the copy of its batch."""
    batch = batch.to(DEVICE)
    simulated.reset()
    model(batch).sum().backward()
    model.zero_grad()


@pytest.mark.parametrize(
    "case",
    [(name, {}) for name in ("gcn", "gat", "sage", "gin", "rgcn", "mpnn", "mlp", "grand")]
    + [("gat", {"v2": True}), ("sage", {"aggregation": "max"}), ("grand", {"source": True})],
    ids=label,
)
@pytest.mark.parametrize("sampled", [False, True])
def test_no_layer_makes_the_host_wait(case, sampled, kernels):
    graph = random_graph(10, 25, edge_attrs={"edge_type": torch.arange(25) % 3})
    model = encoder(case, graph).float().to(DEVICE).train()
    drawn_by = NeighborSampler([2, 2]) if sampled else FullSampler()
    step(model, drawn_by.sample(graph, Seeds([3, 1])))
    assert not counted.reads and (counted.launches["triton"] or case[0] in ("mlp", "mpnn"))


@pytest.mark.parametrize(("name", "peer"), [("sage", "GraphSAGE"), ("gcn", "GCN"), ("gat", "GAT")])
def test_a_sampled_step_has_fewer_launches_than_in_pyg(name, peer, kernels):
    graph, options = small_graph(), {"heads": 4} if name == "gat" else {}
    ours = (
        encoder((name, {"activate_last": False, "dropout": 0.0}), graph).float().to(DEVICE).train()
    )
    theirs = getattr(torch_geometric.nn, peer)(5, 8, 2, **options).to(DEVICE)
    batch = NeighborSampler([3, 3]).sample(graph, Seeds([3, 1]))
    x, edge_index = batch.x.to(DEVICE), batch.edge_index.to(DEVICE)
    step(ours, NeighborSampler([3, 3]).sample(graph, Seeds([3, 1])))
    our_launches = counted.launches.total()
    simulated.reset()
    theirs(x, edge_index)[:2].sum().backward()
    print(f"{name}: {our_launches} launches, and {counted.launches.total()} in PyG")
    assert our_launches < counted.launches.total()
