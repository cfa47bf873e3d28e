import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import random_edges, random_graph, same_weights, small_run
from torch.testing import assert_close

from lightning_gnn import Graph, GraphDataModule, InputError
from lightning_gnn.cli import main
from lightning_gnn.datasets import Dataset, StoreDataset, SyntheticDataset
from lightning_gnn.datasets.store import arrays, dataset
from lightning_gnn.samplers import ClusterSampler


def graphs():
    more = {"edge_weight": torch.randn(60), "edge_attr": torch.randn(60, 2).bfloat16()}
    named = {"train_mask": torch.rand(20) < 0.5, "../a b.c": torch.ones(20, 0)}
    yield random_graph(y=torch.arange(20), node_attrs=named, **more)
    yield random_graph().subgraph([3, 4, 9, 11]).with_reverse_edges()
    yield Graph(random_edges(9, 20), torch.randn(9, 100) * (torch.rand(9, 100) < 0.05))
    yield Graph([[], []], num_nodes=5, graph_ptr=[0, 2, 5], graph_attrs={"y": [1.5, 2]})


@pytest.mark.parametrize("index", range(4))
def test_a_store_holds_the_whole_graph(index, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 100)
    graph = list(graphs())[index]
    stored = StoreDataset.write(graph, "store").load()
    assert vars(stored).keys() == vars(graph).keys()
    assert stored.spec == graph.spec
    assert_close(stored.as_batch().to_dict(), graph.as_batch().to_dict(), check_dtype=False)
    assert_close((stored.graph_attrs, stored.block.totals), (graph.graph_attrs, graph.block.totals))
    assert stored.csr.fingerprint == graph.csr.fingerprint
    assert index == 0 or stored.fingerprint == graph.fingerprint
    assert [path.name for path in Path().iterdir()] == ["store"]
    assert all(np.load(path, allow_pickle=False).ndim for path in Path("store").glob("*.npy"))


def test_convert_then_fit_gives_the_same_run(capsys):
    source = "--data.dataset synthetic --data.dataset.nodes 120"
    main(f"convert {source} --out store".split())
    assert "120 nodes, 1,200 edges and 32 features" in capsys.readouterr().out
    main(f"convert {source} --out half --dtype float16".split())
    sources = [SyntheticDataset(nodes=120), StoreDataset("store"), StoreDataset("half")]
    runs = [small_run(None, data=GraphDataModule(each, sampler="neighbor")) for each in sources]
    assert same_weights(runs[0][0].state_dict(), runs[1][0].state_dict())
    # Rounding to half precision may move a split of the baseline's trees.
    half, full = (
        {k: v for k, v in runs[i][1].metrics.items() if "baseline" not in k} for i in (2, 0)
    )
    assert half == pytest.approx(full, abs=1e-3)
    assert StoreDataset("half").load().features.dtype is torch.float16
    with pytest.raises(SystemExit, match="2"):
        main(["convert", "--out", "other"])


@pytest.mark.skipif(not Path("/proc/self/smaps").exists(), reason="reads Linux's page counts")
def test_opening_reads_no_array_and_ranks_get_no_copy():
    def resident_kb():
        blocks = Path("/proc/self/smaps").read_text().split(f"{Path('store').resolve()}/")[1:]
        return sum(int(block.partition("Rss:")[2].split()[0]) for block in blocks)

    store = StoreDataset.write(SyntheticDataset(nodes=20_000), "store")
    data = GraphDataModule(store)
    assert data.graph.spec.num_features == 32
    assert data.graph.fingerprint
    assert resident_kb() == 0
    assert data.graph.features.sum() != 0
    assert resident_kb() >= 2500
    assert len(data.split.stages) == 3
    assert len(pickle.dumps(data)) < 5000


def test_memory_mapped_features_are_not_copied():
    np.save("x.npy", np.ones((9, 3), np.float16))
    mapped = np.load("x.npy", mmap_mode="r")
    assert Graph(random_edges(9, 20), mapped).features.data_ptr() == mapped.ctypes.data


class EdgeFile(Dataset):
    def __init__(self, path: str):
        self.path = path

    def load(self):
        return Graph(np.loadtxt(self.path, int).T, num_nodes=10)


def test_one_edited_edge_rebuilds_the_store_and_its_partition():
    def parts(text):
        Path("edges.txt").write_text(text)
        os.utime("edges.txt", (0, 0))
        return ClusterSampler(2).partition(StoreDataset.write(EdgeFile("edges.txt"), "s").load())

    rest = "0 1\n1 2\n2 3\n5 6\n6 7\n7 8\n"
    assert parts(rest + "3 4\n8 9\n")[[3, 4]].diff() == 0
    assert parts(rest + "3 9\n8 4\n")[[3, 4]].diff() != 0


def test_damage_is_refused_by_name():
    def broken(name):
        return StoreDataset(shutil.copytree("store", name, copy_function=shutil.copyfile))

    StoreDataset.write(random_graph(), "store")
    assert broken("copy").load().fingerprint == random_graph().fingerprint
    cases = {name: broken(name) for name in ("cut", "gone", "edited", "newer", "torn", "bare")}
    os.truncate("cut/01-col.npy", 200)
    os.remove("gone/01-col.npy")
    np.load("edited/01-col.npy", mmap_mode="r+")[7] = 10**9
    manifest = json.loads(Path("store/store.json").read_text())
    Path("newer/store.json").write_text(json.dumps(manifest | {"format": 2}))
    os.truncate("torn/store.json", 50)
    os.remove("bare/store.json")
    messages = {
        "cut": "cut/01-col.npy is cut off",
        "gone": "lacks 01-col.npy",
        "edited": "edited/01-col.npy was changed",
        "newer": "newer has format 2.*Upgrade",
        "torn": "store.json is cut off",
        "bare": "has no store.json",
    }
    for name, message in messages.items():
        with pytest.raises(InputError, match=message):
            cases[name].load()
    assert StoreDataset.write(random_graph(), "torn", overwrite=True).load().num_nodes == 20
    Path("store/store.json").write_text(json.dumps(manifest | {"weighted": True}))
    with pytest.raises(InputError, match="store.json was changed"):
        StoreDataset("store").load()


def test_nothing_is_lost_by_writing(monkeypatch):
    first = StoreDataset.write(random_graph(), "store")
    with pytest.raises(InputError, match="overwrite=True"):
        StoreDataset.write(random_graph(seed=1), "store")
    with pytest.raises(InputError, match="range of float16"):
        StoreDataset.write(Graph([[], []], [[1e6]]), "store", "float16", overwrite=True)
    with monkeypatch.context() as patch:
        patch.setattr(dataset.os, "fsync", lambda _: os.stat("no space left"))
        with pytest.raises(InputError, match="cannot be written"):
            StoreDataset.write(random_graph(seed=1), "store", overwrite=True)
    assert first.load().fingerprint == random_graph().fingerprint
    assert os.listdir() == ["store"]
    Path("store/notes.txt").touch()
    with pytest.raises(InputError, match="notes.txt"):
        StoreDataset.write(random_graph(), "store", overwrite=True)
    with pytest.raises(InputError, match="not a store"):
        StoreDataset.write(random_graph(), ".", overwrite=True)
