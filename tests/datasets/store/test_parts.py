"""A store in parts in one process, against the same store in one piece."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUIET, SMALL_SAMPLERS, label, random_edges, random_graph, same_weights, sampler
from torch.testing import assert_close

from lightning_gnn import Graph, GraphDataModule, GraphModule, InputError, Predictor, run
from lightning_gnn.cli import main
from lightning_gnn.datasets import StoreDataset, SyntheticDataset, TablesDataset
from lightning_gnn.graph import virtual
from lightning_gnn.samplers import NeighborSampler

SYNTHETIC = SyntheticDataset(nodes=120, features=8, classes=3)


def graphs():
    yield random_graph(edge_weight=torch.randn(60), edge_attr=torch.randn(60, 2))
    yield Graph(random_edges(9, 20), torch.randn(9, 100) * (torch.rand(9, 100) < 0.05))
    yield Graph([[], []], num_nodes=5)
    yield Graph([[1] * 50, [2] * 50], num_nodes=5)  # a hub, beside which parts are empty


@pytest.mark.parametrize("parts", [1, 4])
@pytest.mark.parametrize("index", range(4))
def test_the_parts_hold_the_whole_graph(index, parts):
    graph = list(graphs())[index]
    loaded = StoreDataset.write(graph, "store", parts=parts).load()
    assert loaded.fingerprint == graph.fingerprint
    assert loaded.spec == graph.spec
    assert_close(loaded.as_batch().to_dict(), graph.as_batch().to_dict())
    joined = StoreDataset.write(StoreDataset("store"), "joined").load()
    assert joined.fingerprint == graph.fingerprint


def test_a_virtual_tensor_acts_as_its_values():
    values = torch.arange(12.0).view(6, 2)
    reads = []

    def read(index):
        reads.append(len(index))
        return values[index]

    tensor = virtual.VirtualTensor.through(values, values.shape, values.dtype, read)
    assert (len(tensor), tensor.nbytes, tensor.dim(), tensor.is_cpu) == (6, 48, 2, True)
    for index in (torch.tensor([[5, -1], [0, 2]]), np.array([3]), slice(1, None, 2)):
        assert_close(tensor[index], values[index])
    assert reads == [4, 1, 3]
    with pytest.raises(IndexError):
        tensor[torch.tensor([6])]
    assert_close(torch.cat([tensor, tensor + 1]), torch.cat([values, values + 1]))
    assert (tensor.numpy() == values.numpy()).all()
    assert_close(tensor[values[:, 0] > 4, 1], values[values[:, 0] > 4, 1])


def trained(store, name, encoder, task="node", **options):
    model, data = GraphModule(encoder, task), GraphDataModule(store, **options)
    return model, run(model, data, name, seed=0, max_epochs=2, **QUIET)


def assert_same_runs(source, encoder, task="node", **options):
    (whole, expected), (in_parts, actual) = (
        trained(
            StoreDataset.write(source, name, parts=parts), f"{name}-run", encoder, task, **options
        )
        for name, parts in (("whole", None), ("parts", 3))
    )
    assert_close(actual.metrics, expected.metrics, rtol=0, atol=1e-5)
    assert_close(in_parts.state_dict(), whole.state_dict())


@pytest.mark.parametrize(
    "case", [("full", {}), *SMALL_SAMPLERS[2:4], *SMALL_SAMPLERS[6:8]], ids=label
)
def test_every_sampler_trains_alike(case):
    assert_same_runs(SYNTHETIC, "gcn", sampler=sampler(case))


@pytest.mark.parametrize("task", ["link", "contrastive"])
def test_other_tasks_train_alike(task):
    assert_same_runs(SYNTHETIC, "sage", task, sampler="neighbor")


@pytest.mark.parametrize("encoder", ["sage", "grand", None])
def test_neighbor_sampling_reads_no_whole_array(encoder, monkeypatch):
    monkeypatch.setattr(virtual, "WHOLE_BYTES", 0)  # whose warning is an error here
    monkeypatch.setattr("lightning_gnn.diagnostics.smoothness.MAX_NODES", 50)
    assert_same_runs(SYNTHETIC, encoder, sampler="neighbor", evaluation="layerwise")


def test_columns_of_tables_are_scaled_as_they_are_read(monkeypatch):
    random = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": range(100), "age": random.normal(40, 9, 100)})
    nodes["label"] = np.where(nodes.age > 40, "old", "young")
    edges = pd.DataFrame(random_edges(100, 300).t().numpy(), columns=["source", "target"])
    source = TablesDataset(edges.drop_duplicates(), nodes, directed=True, verbose=False)
    monkeypatch.setattr(virtual, "WHOLE_BYTES", 0)
    monkeypatch.setattr("lightning_gnn.diagnostics.smoothness.MAX_NODES", 50)
    assert_same_runs(source, "sage", sampler="neighbor", evaluation="layerwise")
    for name in ("whole", "parts"):
        options = f"--output {name}.csv --data.evaluation layerwise"
        main(f"predict --ckpt_path {name}-run/best.ckpt {options}".split())
    pd.testing.assert_frame_equal(pd.read_csv("parts.csv"), pd.read_csv("whole.csv"), atol=1e-5)


def test_the_command_and_a_predictor(capsys):
    dataset = "--data.dataset synthetic --data.dataset.nodes 120"
    for _ in range(2):  # the second rebuilds it
        main(f"convert {dataset} --parts 4 --out big".split())
    assert "in 4 part(s)" in capsys.readouterr().out
    assert json.loads(Path("big/store.json").read_text())["format"] == 2
    sizes = [sum(f.stat().st_size for f in Path(f"big/part-{i}").iterdir()) for i in range(4)]
    assert max(sizes) < 1.1 * min(sizes)

    model, result = trained(StoreDataset("big"), "run", "gcn", sampler=NeighborSampler())
    in_memory = Predictor.load("run", SyntheticDataset(nodes=120))
    assert result.predict([3, 5]) == in_memory.predict([3, 5])
    assert same_weights(
        model.state_dict(), GraphModule.load_from_checkpoint("run/best.ckpt").state_dict()
    )


def test_a_missing_or_damaged_part_is_named():
    store = StoreDataset.write(SYNTHETIC, "store", parts=3)
    (path,) = Path("store/part-1").glob("*-col.npy")
    path.write_bytes(path.read_bytes()[:-4] + b"\xff" * 4)
    with pytest.raises(InputError, match=r"part-1/\d+-col.npy was changed"):
        store.load()
    shutil.rmtree("store/part-1")
    with pytest.raises(InputError, match="lacks part-1 here"):
        store.load()
    with pytest.raises(InputError, match="part-1 lacks"):
        store.verify()


def test_bad_requests():
    with pytest.raises(InputError, match="more than the 120 nodes"):
        StoreDataset.write(SYNTHETIC, "store", parts=121)
    with pytest.raises(InputError, match="parts=0"):
        StoreDataset.write(SYNTHETIC, "store", parts=0)
    StoreDataset.write(SYNTHETIC, "store", parts=2)
    Path("store/part-0/notes.txt").touch()
    with pytest.raises(InputError, match=r"part-0/notes\.txt, which would be lost"):
        StoreDataset.write(SYNTHETIC, "store", parts=2)
