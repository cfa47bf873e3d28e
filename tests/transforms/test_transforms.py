import os
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
import torch_geometric.transforms as T
from helpers import QUIET, both_ways, random_edges, small_data
from link_graphs import events, pairs_of, undirected
from torch.testing import assert_close
from torch_geometric.data import Data

from lightning_gnn import Graph, GraphDataModule, GraphModule, GraphWarning, InputError, Seeds, run
from lightning_gnn.cli import main
from lightning_gnn.datasets import TablesDataset
from lightning_gnn.encoders import GCN
from lightning_gnn.graph.features import SparseRows
from lightning_gnn.tasks import LinkTask, NodeTask
from lightning_gnn.testing.base import example
from lightning_gnn.transforms import (
    DegreeFeatures,
    LaplacianEncoding,
    Normalize,
    PageRankRewiring,
    PyGTransform,
    RandomFeatures,
    RandomWalkEncoding,
    encodings,
)


def features(graph):
    return graph.as_batch().x


def test_random_walks_against_powers_of_the_matrix(monkeypatch):
    monkeypatch.setattr(encodings, "CHUNK_ELEMENTS", 100)
    edges, weight = random_edges(25, 60), torch.rand(60)
    matrix = torch.zeros(25, 25).index_put((edges[1], edges[0]), weight, True)
    walk = matrix / matrix.sum(1, keepdim=True).clamp(min=1e-9)
    expected = torch.stack([walk.matrix_power(k).diag() for k in range(1, 6)], 1)
    assert_close(
        features(RandomWalkEncoding(5)(Graph(edges, num_nodes=25, edge_weight=weight))), expected
    )


@pytest.mark.parametrize("dense_nodes", [300, 0])
def test_laplacian_vectors_of_each_component(dense_nodes, monkeypatch):
    monkeypatch.setattr(encodings, "DENSE_NODES", dense_nodes)
    parts = [nx.connected_watts_strogatz_graph(30, 4, 0.5, seed=seed) for seed in (0, 1)]
    whole = nx.disjoint_union_all([*parts, nx.path_graph(2), nx.empty_graph(1)])
    encoding = features(
        LaplacianEncoding(3)(Graph(torch.tensor(list(whole.edges)).t(), num_nodes=63))
    ).numpy()
    for part, actual in zip(parts, (encoding[:30], encoding[30:60]), strict=True):
        vectors = (
            np.linalg.eigh(nx.normalized_laplacian_matrix(part).toarray())[1][:, 1:4] * 30**0.5
        )
        assert np.allclose(actual, vectors * np.sign((vectors**3).sum(0)), atol=1e-4)
    assert np.abs(encoding[60:]).round(4).tolist() == [[1, 0, 0], [1, 0, 0], [0, 0, 0]]


def test_encodings_are_cached_under_their_edges(monkeypatch):
    monkeypatch.setattr(encodings, "CACHED_NODES", 0)
    folder = Path(os.environ["LIGHTNING_GNN_CACHE"])
    first = features(RandomWalkEncoding(7)(undirected()))
    assert not torch.equal(first, features(RandomWalkEncoding(7)(undirected(count=299))))
    assert len(list(folder.glob("walks-1-7-*.npy"))) == 2
    monkeypatch.setattr(RandomWalkEncoding, "_encode", None)
    assert torch.equal(first, features(RandomWalkEncoding(7)(undirected())))


@pytest.mark.parametrize("density", [1, 0.05])
def test_features_are_scaled_and_appended_in_their_form(density):
    x = torch.randn(20, 90) * (torch.rand(20, 90) < density) * (torch.arange(20) > 0)[:, None]
    graph = Graph(random_edges(20, 60), x)
    for power in (1, 2):
        assert_close(
            features(Normalize(f"l{power}")(graph)), torch.nn.functional.normalize(x, power)
        )
    appended, degree = DegreeFeatures(3)(graph), random_edges(20, 60)[1].bincount(minlength=20)
    assert_close(
        features(appended),
        torch.cat([x, degree.log1p()[:, None], torch.eye(3)[degree.clamp(max=2)]], 1),
    )
    assert isinstance(appended.features, SparseRows) == (density < 1)


def test_a_node_has_the_same_random_features_in_a_subgraph():
    graph = undirected()
    whole = features(RandomFeatures()(graph))
    assert torch.equal(features(RandomFeatures()(graph.subgraph([3, 9]))), whole[[3, 9]])
    assert not torch.equal(features(RandomFeatures(seed=1)(graph)), whole)


def test_pagerank_rewiring_against_the_inverse_matrix():
    graph = undirected(20, 40)
    matrix = torch.zeros(20, 20).index_put((graph.csr.row, graph.csr.col), torch.tensor(1.0))
    exact = 0.15 * torch.linalg.inv(torch.eye(20) - 0.85 * matrix / matrix.sum(1, keepdim=True))
    rewired = PageRankRewiring(5)(graph)
    batch = rewired.as_batch()
    assert_close(
        batch.edge_weight, exact[batch.edge_index[1], batch.edge_index[0]], atol=2e-3, rtol=0
    )
    assert pairs_of(rewired) > pairs_of(graph) and rewired.csr.counts.min() >= 5
    assert rewired.as_batch(Seeds([0], hide=range(80))).num_edges == rewired.num_edges - 80


@pytest.mark.parametrize(
    "transform",
    [
        T.AddRandomWalkPE(3, attr_name=None),
        T.ToUndirected(),
        T.TwoHop(),
        T.LocalDegreeProfile(),
        T.GDC(sparsification_kwargs={"method": "topk", "k": 3, "dim": 0}),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_a_transform_of_pyg_gives_what_it_does_there(transform):
    arguments = example((7, 9))
    del arguments["edge_attrs"]
    ours = PyGTransform(transform)(Graph(**arguments)).as_batch()
    for first, end in ((0, 7), (7, 16)):
        theirs = transform(
            Data(arguments["x"], arguments["edge_index"]).subgraph(torch.arange(first, end))
        )
        assert_close(ours.x[first:end], theirs.x)
        edges = ours.edge_index[:, ours.batch[ours.edge_index[0]] == bool(first)] - first
        assert sorted(edges.t().tolist()) == sorted(theirs.edge_index.t().tolist())


def test_each_stage_is_transformed_from_its_own_edges_and_only_once():
    calls = []

    class Counted(DegreeFeatures):
        def apply(self, graph):
            calls.append(graph.num_edges)
            return super().apply(graph)

    data = GraphDataModule(undirected(), LinkTask(), transforms=[Counted(0)])
    run(GraphModule(GCN(hidden=4)), data, max_epochs=2, **QUIET)
    assert sorted(calls) == [510, 600]  # all edges are for predictions
    stage = data.split.stages["test"]
    assert_close(features(stage.graph)[:, -1], stage.graph.csr.counts.log1p())
    data = small_data(task=NodeTask(inductive=True), transforms=[DegreeFeatures(0)])
    for stage in data.split.stages.values():
        assert_close(features(stage.graph)[:, -1], stage.graph.csr.counts.log1p())


@pytest.mark.parametrize(
    "transform",
    ["largest_component", PyGTransform("LargestConnectedComponents", drops_nodes=True)],
    ids=["ours", "pyg"],
)
def test_the_largest_component_is_chosen_before_the_split(transform):
    edges = both_ways([(0, 1), *((i, i + 1) for i in range(2, 41))])
    graph = Graph(edges, torch.arange(42.0)[:, None], torch.arange(42) % 2)
    data = GraphDataModule(graph, transforms=[transform])
    assert sum(data.split.counts.values()) == 40
    assert data.graph.n_id.tolist() == features(data.graph)[:, 0].tolist() == list(range(2, 42))
    with pytest.warns(GraphWarning, match="held-out"):
        assert GraphDataModule(graph, LinkTask(), transforms=[transform]).split


def test_a_checkpoint_keeps_its_transforms_also_for_new_tables():
    def write(count):
        pd.DataFrame({"source": range(count - 1), "target": range(1, count)}).to_csv(
            "edges.csv", index=False
        )
        columns = {
            "id": range(count),
            "size": np.arange(count) / 3,
            "label": ["a", "b"] * (count // 2),
        }
        pd.DataFrame(columns).to_csv("nodes.csv", index=False)

    write(30)
    data = "--data.dataset tables --data.dataset.edges edges.csv --data.dataset.nodes nodes.csv"
    transforms = (
        "--data.transforms+ random_walk --data.transforms.steps 3 --data.transforms+ degree"
    )
    brief = "--trainer.max_epochs 1 --trainer.accelerator cpu"
    main(f"fit {data} {transforms} {brief} --out run".split())
    model = GraphModule.load_from_checkpoint("run/best.ckpt")
    assert model.spec.num_features == 1 + 3 + 17
    write(40)
    main(f"predict --ckpt_path run/best.ckpt {data}".split())
    assert len(pd.read_csv("predictions.csv")) == 40
    reordered = GraphDataModule(
        TablesDataset("edges.csv", "nodes.csv"), transforms=["degree", RandomWalkEncoding(3)]
    )
    with pytest.raises(GraphWarning, match="trained with the transforms"):
        run(GraphModule(pretrained="run/best.ckpt"), reordered, **QUIET)


@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        (["degree", "largest_component"], "List it first"),
        ("degree", "Give a list"),
        ([T.AddRandomWalkPE(3)], "adds random_walk_pe.*attr_name"),
        ([T.VirtualNode()], "virtual_node"),
        ([T.RandomNodeSplit()], "options of the task"),
        ([T.ToSparseTensor()], "with an edge_index"),
        ([T.KNNGraph()], "fails on this graph"),
        ([lambda data: data.subgraph(torch.arange(5))], "drops_nodes=True"),
        (
            [{"class_path": "pyg", "init_args": {"name": "ToUndirectd"}}],
            "Did you mean 'ToUndirected'",
        ),
    ],
)
def test_what_cannot_work_is_refused(transforms, message):
    with pytest.raises(InputError, match=message):
        assert small_data(transforms=transforms).spec


def test_under_cut_offs_only_transforms_that_read_no_edges_are_allowed():
    assert (
        GraphDataModule(events(), "link", transforms=["normalize", "random"]).spec.num_features
        == 20
    )
    for name in ("degree", "laplacian", "random_walk", "pagerank", "largest_component"):
        with pytest.raises(InputError, match=f"{name} reads all edges"):
            assert GraphDataModule(events(), "link", transforms=[name]).spec
