"""Links that stay on disk, against the task in memory and against sets of edges."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from helpers import QUIET, both_ways, random_edges
from torch.testing import assert_close

from lightning_gnn import (
    Graph,
    GraphDataModule,
    GraphModule,
    GraphWarning,
    InputError,
    Predictor,
    check,
    run,
)
from lightning_gnn.datasets import StoreDataset
from lightning_gnn.encoders import GCN
from lightning_gnn.graph import Schema, parts, virtual
from lightning_gnn.graph.schema import Names
from lightning_gnn.samplers import NeighborSampler
from lightning_gnn.samplers.shuffling import permutation
from lightning_gnn.tasks import LinkTask, MaskedTask
from lightning_gnn.tasks.link.streamed import links as streamed

NODES = 60


def distinct_edges(count=500):
    return random_edges(NODES, count).unique(dim=1)


def purchases():
    edges = torch.stack([distinct_edges()[0] % 25, 25 + distinct_edges()[1] % 35]).unique(dim=1)
    return edges, {"node_type": (torch.arange(NODES) >= 25).long()}


def make(kind):
    x, edges = torch.randn(NODES, 4), distinct_edges()
    bought, types = purchases()
    if kind == "symmetric":
        return Graph(both_ways(edges.t().tolist()).unique(dim=1), x)
    if kind == "directed":
        return Graph(edges, x, edge_weight=torch.rand(edges.shape[1]))
    if kind == "added":
        return Graph(edges, x).with_reverse_edges()
    if kind == "undirected":
        graph = Graph(edges, x).with_reverse_edges()
        return graph.replace(names=Names(undirected=True))
    if kind == "relations":
        return Graph(edges, x, edge_attrs={"edge_type": edges.sum(0) % 3}).with_reverse_edges()
    if kind == "bipartite":
        return Graph(bought, x, node_attrs=types).with_reverse_edges()
    if kind == "mirrored":
        relation = {"edge_type": torch.arange(2).repeat_interleave(bought.shape[1])}
        schema = Schema(node_types=("user", "item"), relations=("buys", "rev_buys"))
        edges = torch.cat([bought, bought.flip(0)], 1)
        return Graph(edges, x, node_attrs=types, edge_attrs=relation, schema=schema)
    stage = (edges.sum(0) % 10 - 7).clamp(min=0)
    return Graph(edges, x, edge_attrs={"edge_split": stage})


KINDS = ["symmetric", "directed", "added", "undirected"]
KINDS += ["relations", "bipartite", "mirrored", "given"]
kinds = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(parts, "CHUNK_EDGES", 101)


@pytest.fixture
def sampled(monkeypatch):
    """A third of the edges is in the sample, and reading a whole array is an error."""
    monkeypatch.setattr(streamed, "SAMPLE_EDGES", 250)
    monkeypatch.setattr(virtual, "WHOLE_BYTES", 0)


def as_set(pairs, directed):
    return {tuple(pair if directed else sorted(pair)) for pair in pairs.tolist()}


def edges_of(graph):
    slots = torch.arange(graph.num_edges)
    return torch.stack([graph.csr.col[slots].long(), graph.csr.rows_of(slots)], 1)


@kinds
def test_a_sample_of_everything_gives_the_split_in_memory(kind):
    graph = make(kind)
    expected, actual = (LinkTask(out_of_core=flag).split(graph) for flag in (False, True))
    directed = expected.targets["directed"]
    assert (actual.counts, actual.targets) == (expected.counts, expected.targets)
    for name, stage in actual.stages.items():
        other = expected.stages[name]
        assert as_set(stage.items[:], directed) == as_set(other.items, directed)
        assert stage.graph.csr.fingerprint == other.graph.csr.fingerprint
        assert_close(stage.graph.block.totals, other.graph.block.totals)
        if name != "train":
            assert_close(stage.targets, other.targets)

        source, target = np.indices((NODES, NODES)).reshape(2, -1)
        for code in range(0, 6 if kind == "relations" else 2, 2 - directed):
            relation = np.full(len(source), code)
            question = source, relation, target, None
            assert (stage.known.contains(*question) == other.known.contains(*question)).all()
            answers = (
                s.known.targets_of(np.arange(NODES), relation[:NODES]) for s in (stage, other)
            )
            assert len({frozenset(zip(*pairs, strict=True)) for pairs in answers}) == 1


@kinds
def test_no_link_is_lost_or_leaked(kind, sampled):
    graph, task = make(kind), LinkTask(num_negatives=4, out_of_core=True)
    links = LinkTask().links_of(graph)
    split = task.split(graph)
    train, val, test = (as_set(s.items[:], links.directed) for s in split.stages.values())
    assert train | val | test == as_set(links.listed.pairs, links.directed)
    assert len(train) + len(val) + len(test) == len(links.listed)
    if kind != "given":
        assert len(val | test) < 0.13 * len(links.listed)
        messages = as_set(edges_of(split.stages["train"].graph), False)
        assert not messages & as_set(np.array([*val, *test]), False)

    stage, sampler, seen = split.stages["train"], NeighborSampler([-1], 50), set()
    for proposal in sampler.plan(stage, seed=1):
        seeds = task.seeds(stage, proposal, 0)
        batch = sampler.sample(stage.graph, seeds)
        predicted = as_set(stage.items[proposal.items], False)
        around = edges_of(stage.graph)
        around = as_set(around[torch.isin(around[:, 1], seeds.nodes)], False)
        assert as_set(batch.n_id[batch.edge_index.t()], False) == around - predicted
        assert_close(seeds._hidden_slots(stage.graph), slots_with_ids(stage.graph, seeds.hide))
        ends = [seeds.nodes[seeds.targets[end]] for end in ("source", "target")]
        negatives = torch.stack(torch.broadcast_tensors(*ends), 2)[:, 1:].flatten(0, 1)
        if kind != "relations":
            assert not as_set(negatives, links.directed) & train
        seen |= set(proposal.items.tolist())
    assert seen == set(range(len(stage)))


def slots_with_ids(graph, ids):
    return torch.isin(graph.e_id[:], ids).nonzero()[:, 0]


def test_fractions_are_shares_of_all_links(sampled):
    graph = Graph(random_edges(3000, 40_000))
    split = LinkTask(fractions=[0.97, 0.01, 0.02], out_of_core=True).split(graph)
    assert split.protocol["fractions"] == [0.97, 0.01, 0.02]
    assert [split.counts[name] / 40_000 for name in ("val", "test")] == pytest.approx(
        [0.01, 0.02], rel=0.1
    )


@pytest.mark.parametrize("count", [1, 2, 7, 64, 1000])
def test_the_order_of_an_epoch_is_a_permutation(count):
    assert permutation(count, 3)[:].sort().values.tolist() == list(range(count))


def test_each_item_is_equally_likely_at_each_place():
    counts = sum(torch.eye(10)[permutation(10, seed)[:]] for seed in range(2000))
    assert ((counts - 200) ** 2 / 200).sum() < 130  # the 99.9% point of chi-squared is 126


def test_a_run_on_a_large_store_reads_no_whole_array(sampled, monkeypatch):
    monkeypatch.setattr(streamed, "MIN_EDGES", 100)
    monkeypatch.setattr("lightning_gnn.diagnostics.smoothness.MAX_NODES", 30)
    graph = make("symmetric").replace(
        names=Names(pa.array(map(str, range(NODES)), pa.large_string()))
    )
    monkeypatch.setattr("lightning_gnn.training.preparation.pairing.FULL_BATCH_EDGES", 100)
    store = StoreDataset.write(graph, "store", parts=2)
    data = GraphDataModule(store, "link")
    result = run(GraphModule(GCN(hidden=8)), data, "run", seed=0, max_epochs=2, **QUIET)
    assert result.protocol["out_of_core"]
    assert 0 < result.metrics["test/baseline/auroc"] < 1

    monkeypatch.setattr(virtual, "WHOLE_BYTES", 10**9)
    streamed_top = Predictor.load("run").recommend(k=3)
    in_memory = Predictor.load("run", graph).recommend(k=3)
    assert streamed_top.drop(["score"]) == in_memory.drop(["score"])
    assert np.allclose(streamed_top["score"], in_memory["score"], atol=1e-5)


def test_a_model_of_the_first_release_keeps_its_split(monkeypatch):
    monkeypatch.setattr(streamed, "MIN_EDGES", 100)
    store = StoreDataset.write(make("symmetric"), "store")
    assert "out_of_core" not in GraphDataModule(store, "link", rules=1).split.protocol


@kinds
def test_negatives_by_degree_list_the_links_and_say_so(kind):
    graph = make(kind)
    expected = LinkTask(eval_negatives="degree").split(graph)
    with pytest.warns(GraphWarning, match="list of all links"):
        actual = LinkTask(eval_negatives="degree", out_of_core=True).split(graph)
    assert_close(actual.stages["test"].targets, expected.stages["test"].targets)


def test_a_split_by_time_is_refused():
    graph = make("directed")
    timed = graph.replace(edge_attrs={"edge_time": torch.arange(graph.num_edges)})
    with pytest.raises(InputError, match="static split"):
        LinkTask(out_of_core=True).split(timed)


@pytest.mark.parametrize("kind", ["symmetric", "bipartite"])
def test_the_checks_find_no_leak(kind, monkeypatch):
    monkeypatch.setattr(streamed, "SAMPLE_EDGES", 500)
    data = GraphDataModule(make(kind), LinkTask(out_of_core=True), NeighborSampler(batch_size=32))
    assert not check(GraphModule(GCN(hidden=8)), data, batches=2, verbose=False).having("fail")


def test_pretraining_by_masked_edges_on_a_large_store(monkeypatch):
    graph = make("symmetric")
    store, losses = StoreDataset.write(graph, "store"), []
    for least in (100, 10**9):
        monkeypatch.setattr(streamed, "MIN_EDGES", least)
        data = GraphDataModule(store, MaskedTask("edges"), NeighborSampler(batch_size=64))
        result = run(GraphModule(GCN(hidden=8)), data, seed=0, max_epochs=1, **QUIET)
        losses.append(result.metrics["test/loss"])
    assert losses[0] == pytest.approx(losses[1], rel=0.2)
