"""Cluster, GraphSAINT and ShaDow."""

import os
from pathlib import Path

import lightning as L
import pytest
import torch
from helpers import (
    BACKENDS,
    ENCODERS,
    STOCK,
    both_ways,
    encoder,
    label,
    random_edges,
    random_graph,
    small_data,
    small_run,
)
from torch.testing import assert_close

from lightning_gnn import Graph, GraphDataModule, GraphModule, GraphWarning, InputError, Seeds
from lightning_gnn.encoders import GCN, GRAND
from lightning_gnn.graph import Stage
from lightning_gnn.samplers import ClusterSampler, SubgraphSampler, backends, cluster
from lightning_gnn.tasks import NodeTask
from lightning_gnn.training.loader import Loader
from lightning_gnn.training.preparation import pairing

on_backends = pytest.mark.parametrize("backend", BACKENDS)


def loader(graph, sampler, items=None):
    items = torch.arange(graph.num_nodes) if items is None else items
    return Loader(Stage("train", graph, items), NodeTask(), sampler)


def chain():
    edges = [[*range(199), 7], [*range(1, 200), 7]]
    return Graph(edges, num_nodes=210), torch.tensor(edges)


@on_backends
def test_a_directed_chain_in_a_hundred_parts(backend):
    (graph, edges), sampler = chain(), ClusterSampler(100, 3, backend)
    part, seen = sampler.partition(graph), []
    assert part.bincount().min() > 0
    for batch in loader(graph, sampler):
        seen += batch.n_id.tolist()
        assert 0 < len(part[batch.n_id].unique()) <= 3
        among = torch.isin(edges, batch.n_id).all(0)  # also those between its parts
        assert sorted(batch.e_id.tolist()) == among.nonzero()[:, 0].tolist()
        assert torch.equal(batch.n_id[batch.edge_index], edges[:, batch.e_id])
    assert sorted(seen) == list(range(210))
    cut = (part[edges[0]] != part[edges[1]]).double().mean().item()
    assert sampler.prepare(graph) == {"parts": part.max() + 1, "edges_cut": pytest.approx(cut)}
    with pytest.raises(InputError, match="parts=500 is more than the 210 nodes"):
        ClusterSampler(500, backend=backend).prepare(graph)


@on_backends
def test_metis_finds_the_cliques(backend):
    order = torch.randperm(40)
    pairs = [(a, b) for a in range(40) for b in range(a) if a // 10 == b // 10]
    graph = Graph(order[torch.tensor([*pairs, (0, 10), (10, 20), (20, 30)]).t()])
    assert ClusterSampler(4, backend=backend).prepare(graph)["edges_cut"] == 3 / 183


def test_kept_edges_stand_for_those_that_were_cut():
    graph = random_graph(60, 400)
    for batch in loader(graph, ClusterSampler(6, 2)):
        block, loop = batch.block, batch.edge_index[0] == batch.edge_index[1]
        total = torch.zeros(block.num_dst).index_add(0, block.csr.row, block.sample_weight * ~loop)
        assert_close(total[total > 0], block.degree_without_loops()[total > 0])
        assert (block.sample_weight[loop] == 1).all()


def test_partitions_are_cached_by_content(monkeypatch, tmp_path):
    monkeypatch.setenv("LIGHTNING_GNN_CACHE", str(tmp_path / "cache"))
    calls, real = [], cluster.partition
    monkeypatch.setattr(cluster, "partition", lambda *args: calls.append(1) or real(*args))
    edges = random_edges(50, 200)
    first = ClusterSampler(4).partition(Graph(edges, torch.ones(50, 1)))
    assert torch.equal(first, ClusterSampler(4).partition(Graph(edges, torch.ones(50, 2))))
    assert len(calls) == 1
    os.truncate(next(Path("cache").glob("*.npy")), 150)
    assert torch.equal(first, ClusterSampler(4).partition(Graph(edges)))
    edges[0, 17] = (edges[0, 17] + 1) % 50
    ClusterSampler(4).partition(Graph(edges))
    assert len(calls) == 3

    Path("file").touch()
    monkeypatch.setenv("LIGHTNING_GNN_CACHE", "file/cache")
    with pytest.warns(GraphWarning, match="LIGHTNING_GNN_CACHE"):
        assert len(ClusterSampler(4).partition(Graph(edges))) == 50


def test_a_cluster_without_labels_adds_nothing():
    rings = [(10 * c + i, 10 * c + (i + 1) % 10) for c in range(4) for i in range(10)]
    y = torch.cat([torch.arange(10) % 2, torch.full((30,), -1)])
    data = GraphDataModule(
        Graph(both_ways(rings), torch.randn(40, 3), y), None, ClusterSampler(4, 1)
    )
    assert sorted(batch.loss_share for batch in data.train_dataloader()) == [0, 0, 0, 4]
    model, result = small_run(encoder=GCN(norm="batch"), data=data)
    assert all(value.isfinite().all() for value in model.state_dict().values())
    assert result.protocol["sampling"] == {"parts": 4, "edges_cut": 0}


def test_large_graphs_get_a_sampler_that_suits_the_encoder(monkeypatch, capsys):
    monkeypatch.setattr(pairing, "FULL_BATCH_NODES", 100)
    for own, name in [(GCN(), "neighbor"), (GRAND(), "cluster")]:
        result = small_run(name, own, enable_progress_bar=True)[1]
        assert result.protocol["sampler"]["class_path"] == name
    assert "1 parts, 0.0% of edges cut" in capsys.readouterr().out


@on_backends
@pytest.mark.parametrize("kind", ["node", "edge", "walk", "cluster"])
@pytest.mark.slow
def test_the_weighted_loss_and_sums_average_to_those_of_the_whole_graph(backend, kind):
    """The graph is directed, with hubs, dead ends, repeats, loops and isolated nodes."""
    edges = (random_edges(100, 70) ** 2 // 400).flip(0)
    graph, items, count = Graph(edges, num_nodes=28), torch.arange(0, 28, 2), 2500
    if kind == "cluster":
        sampler, count = ClusterSampler(7, 2, backend), 4
    else:
        coverage = None if kind == "node" else 1200
        sampler = SubgraphSampler(kind, 12 if kind == "node" else 6, None, coverage, None, backend)
    own = loader(graph, sampler, items)
    batches = [batch for epoch in range(-(-count // len(own))) for batch in own.epoch(epoch)]
    losses, sums = torch.zeros(len(batches), 28), torch.zeros(len(batches), 70)
    for i, batch in enumerate(batches):
        factors = torch.ones(len(batch.seed_index)) if kind == "cluster" else batch.loss_weights
        if batch.loss_share:
            losses[i, batch.n_id[batch.seed_index]] = factors * batch.loss_share / len(factors)
        sums[i, batch.e_id] = batch.block.sample_weight * losses[i, edges[1, batch.e_id]]
    assert not losses[:, 1::2].any()
    checked = [losses[:, items]] + [sums[:, edges[1] % 2 == 0]] * (kind != "cluster")
    for found in checked:
        error = 0 if kind == "cluster" else 5 * found.std(0) / len(found) ** 0.5
        assert ((found.mean(0) - 1 / 14).abs() <= error + 1e-6).all()
        assert found.mean() == pytest.approx(1 / 14, rel=0.03)
        assert (found == 0).float().mean() > 0.3


@on_backends
def test_walks_follow_edges_evenly_and_stay_at_dead_ends(backend):
    graph = Graph([[1, 2, 0], [0, 0, 3]])  # 3 leads to 0, and 0 to the dead ends 1 and 2
    walks = backends.find(backend).walk(graph.csr, torch.full((4000,), 3).numpy(), 4, 0)
    assert {tuple(walk) for walk in walks.T.tolist()} == {(3, 0, 1, 1, 1), (3, 0, 2, 2, 2)}
    assert abs((walks[2] == 1).sum() - 2000) < 130


def test_a_stock_training_step_applies_the_loss_weights():
    data = small_data(sampler=SubgraphSampler("node", 30))
    model = GraphModule(GCN(dropout=0)).build(data.spec)
    model.trainer, batch = L.Trainer(**STOCK), next(iter(data.train_dataloader()))
    losses = model.objective(model.encoder, batch)["loss"]
    assert_close(model.training_step(batch, 0), (losses * batch.loss_weights).sum() / 72)


@pytest.mark.parametrize("case", ENCODERS, ids=label)
def test_a_shadow_depends_on_its_seed_alone(case):
    graph = random_graph(40, 200)
    model, sampler = encoder(case, graph), SubgraphSampler("shadow", fanouts=[3, 2])
    together = model(sampler.sample(graph, Seeds([7, 3, 7, 20]), 5))
    alone = torch.cat([model(sampler.sample(graph, Seeds([node]), 5)) for node in (7, 3, 7, 20)])
    assert_close(together, alone, rtol=0, atol=1e-2 if model.couples_graphs else 1e-7)
    if model.hops is not None and model.corrects_sampling:
        everything = SubgraphSampler("shadow", fanouts=[-1] * model.hops)
        expected = model(graph.as_batch())[[7, 3]]
        assert_close(model(everything.sample(graph, Seeds([7, 3]))), expected)


def test_a_shadow_model_is_scored_with_its_sampler_at_any_batch_size():
    def data(batch_size=16, **options):
        return small_data(sampler=SubgraphSampler("shadow", batch_size, fanouts=[2]), **options)

    model, result = small_run(data=data())
    assert "through the sampler" in result.protocol["evaluation"]
    (other,) = L.Trainer(**STOCK).test(model, data(5, seed=9), verbose=False)
    assert other["test/loss"] == pytest.approx(result.metrics["test/loss"], rel=1e-5)
    with pytest.warns(GraphWarning, match="another model"):
        (exact,) = L.Trainer(**STOCK).test(model, small_data(), verbose=False)
    assert exact["test/loss"] != pytest.approx(other["test/loss"], rel=1e-3)
    with pytest.raises(InputError, match="part of the model"):
        small_run("whole", data=data(evaluation="whole"))


def test_options_that_a_kind_does_not_read():
    for options in ({"kind": "node", "coverage": 5}, {"kind": "edge", "walk_length": 3}):
        with pytest.raises(InputError, match="has no effect"):
            SubgraphSampler(**options)
    with pytest.raises(InputError, match="no back end pyg"):
        SubgraphSampler("shadow", backend="pyg")
