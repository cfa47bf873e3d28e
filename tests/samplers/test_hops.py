"""Neighbour and layer-wise sampling against exact probabilities."""

import itertools
import sys
from collections import Counter

import pytest
import torch
from helpers import BACKENDS, random_edges, random_graph, small_run, star
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from lightning_gnn import Graph, GraphDataModule, GraphWarning, InputError, Seeds, ops
from lightning_gnn.datasets import SyntheticDataset
from lightning_gnn.samplers import LayerwiseSampler, NeighborSampler

backends = pytest.mark.parametrize("backend", BACKENDS)


def copies(weights, count):
    """So many centres, each with leaves of its own, that one batch holds many draws."""
    size = len(weights)
    edges = torch.stack([count + torch.arange(count * size), torch.arange(count * size) // size])
    return Graph(edges, edge_weight=torch.tensor(weights).repeat(count)), Seeds(torch.arange(count))


@backends
@given(
    seeds=st.lists(st.integers(0, 19), max_size=8),
    fanouts=st.lists(st.sampled_from([-1, 1, 2, 7, 30]), min_size=1, max_size=3),
    hide=st.lists(st.integers(0, 149), max_size=60),
    seed=st.integers(0, 999),
    replace=st.booleans(),
    weighted=st.booleans(),
)
def test_each_node_gets_its_fanout(backend, seeds, fanouts, hide, seed, replace, weighted):
    pairs, visible = random_edges(20, 150), torch.ones(150, dtype=torch.bool)
    visible[hide] = False
    degree = pairs[1, visible].bincount(minlength=20)
    graph = random_graph(20, 150, edge_weight=torch.arange(1, 151))
    sampler = NeighborSampler(fanouts, replace=replace, weighted=weighted, backend=backend)
    batch = sampler.sample(graph, Seeds(seeds, hide=hide), seed)
    assert len(batch.n_id.unique()) == batch.num_nodes
    assert replace or len(batch.e_id.unique()) == batch.num_edges
    assert visible[batch.e_id].all()
    done = 0
    for fanout, block in zip(fanouts, reversed(batch.blocks(len(fanouts))), strict=True):
        own = degree[batch.n_id[done : block.num_dst]]
        wanted = own if fanout < 0 else own.sign() * fanout if replace else own.clamp(max=fanout)
        assert torch.equal(block.csr.counts[done:], wanted)
        assert block.csr.col.numel() == 0 or block.csr.col.max() < block.num_src
        total = ops.spmm(block.csr, torch.ones(block.num_src, 1), block.sample_weight)
        assert_close(total[done:, 0], own.float())
        done = block.num_dst
    among = visible & torch.isin(pairs, batch.n_id).all(0)
    assert sorted(batch.induced().e_id.tolist()) == among.nonzero()[:, 0].tolist()


@backends
def test_all_pairs_of_neighbours_are_equally_likely(backend):
    graph, sampler, seeds = star(4), NeighborSampler([2], backend=backend), Seeds([0])
    draws = (sampler.sample(graph, seeds, seed).n_id[1:] for seed in range(12_000))
    counts = Counter(frozenset(pair.tolist()) for pair in draws)
    assert len(counts) == 6
    assert all(abs(count - 2000) <= 200 for count in counts.values())


@backends
def test_a_large_fanout_is_uniform_too(backend):
    batch = NeighborSampler([30], backend=backend).sample(*copies([1.0] * 40, 2000))
    assert ((batch.e_id % 40).bincount() - 1500).abs().max() < 80  # four standard deviations


@backends
@pytest.mark.parametrize("replace", [False, True])
def test_weighted_pairs_have_their_exact_probabilities(backend, replace):
    weights, count = [1.0, 0.0, 2.0, 7.0], 20_000
    sampler = NeighborSampler([2], weighted=True, replace=replace, backend=backend)
    pairs = (sampler.sample(*copies(weights, count)).e_id % 4).view(count, 2).sort().values
    found, expected = Counter(map(tuple, pairs.tolist())), Counter()
    for a, b in (itertools.product if replace else itertools.permutations)(
        *([range(4)] * 2 if replace else (range(4), 2))
    ):
        rest = 10 if replace else 10 - weights[a]
        expected[min(a, b), max(a, b)] += count * weights[a] / 10 * weights[b] / rest
    assert all(abs(found[pair] - mean) <= 4 * mean**0.5 for pair, mean in expected.items())


@backends
def test_an_edge_of_weight_zero_is_not_drawn_even_when_edges_are_short(backend):
    graph = star(4, edge_weight=[0, 3, 0, 1])
    sampler = NeighborSampler([3], weighted=True, importance=True, backend=backend)
    batch = sampler.sample(graph, Seeds([0, 1]))
    assert sorted(batch.e_id.tolist()) == [1, 3]
    assert batch.block.sample_weight.tolist() == [1, 1]


def check_unbiased(sampler, draws=1500):
    """Each edge's mean weight is 1, so every sampled sum and mean averages to the exact one."""
    weight = 0.5 + torch.rand(120, generator=torch.Generator().manual_seed(0))
    graph, seeds = random_graph(30, 120, edge_weight=weight), Seeds(range(8), hide=[0, 1, 2, 3])
    weights = torch.zeros(draws, 120)
    for seed in range(draws):
        batch = sampler.sample(graph, seeds, seed)
        weights[seed].index_add_(0, batch.e_id, batch.block.sample_weight)
    wanted = (random_edges(30, 120)[1] < 8) & (torch.arange(120) > 3)
    assert (weights[:, wanted] == 0).float().mean() > 0.3
    assert ((weights.mean(0) - wanted.float()).abs() <= 4 * weights.std(0) / draws**0.5).all()


@backends
@pytest.mark.parametrize(
    "options", [{}, {"replace": True}, {"replace": True, "weighted": True, "importance": True}]
)
def test_neighbour_sampling_is_unbiased(backend, options):
    check_unbiased(NeighborSampler([2], backend=backend, **options))


@pytest.mark.parametrize("options", [{"fanouts": [2]}, {"kind": "ladies", "sizes": [5]}])
def test_layerwise_sampling_is_unbiased(options):
    check_unbiased(LayerwiseSampler(**options))


def test_weighted_sampling_without_the_correction_is_biased():
    with pytest.raises(AssertionError):
        check_unbiased(NeighborSampler([2], replace=True, weighted=True))


def test_labor_draws_as_many_edges_from_fewer_nodes():
    graph, seeds = SyntheticDataset(nodes=2000, degree=50).load(), Seeds(range(200))
    even, shared = (
        [kind(fanouts=[5]).sample(graph, seeds, seed) for seed in range(30)]
        for kind in (NeighborSampler, LayerwiseSampler)
    )
    assert sum(b.num_edges for b in shared) == pytest.approx(30 * 1000, rel=0.05)
    assert sum(b.num_nodes for b in shared) < 0.5 * sum(b.num_nodes for b in even)


def test_ladies_draws_its_size_and_prefers_sources_that_matter():
    # Node 2 feeds both seeds, and each has 19 sources more: scores of 2 to 1, which sum to 40.
    edges = [[2, 2, *range(3, 41)], [0, 1, *[0] * 19, *[1] * 19]]
    graph, sampler = Graph(edges), LayerwiseSampler("ladies", sizes=[10])
    drawn = torch.cat([sampler.sample(graph, Seeds([0, 1]), s).n_id for s in range(1000)])
    counts = drawn.bincount()
    assert abs(counts[2] - 500) < 65
    assert (counts[3:] - 250).abs().max() < 55


def test_counts_suit_the_encoder():
    assert NeighborSampler().for_depth(4).fanouts == [15, 10, 5, 5]
    assert LayerwiseSampler("ladies", batch_size=8).for_depth(3).counts == [32] * 3
    for kind in (NeighborSampler, LayerwiseSampler):
        with pytest.raises(InputError, match="3 hop"):
            kind(fanouts=[5, 5]).for_depth(3)
        with pytest.warns(GraphWarning, match="never used"):
            kind(fanouts=[5, 5]).for_depth(1)


def test_options_that_cannot_work():
    with pytest.raises(InputError, match="no effect alone"):
        NeighborSampler(importance=True)
    with pytest.raises(InputError, match="Set sizes"):
        LayerwiseSampler("ladies", fanouts=[3])
    with pytest.raises(InputError, match="no edge_weight"):
        NeighborSampler(weighted=True).sample(star(2), Seeds([0]))
    with pytest.raises(InputError, match="negative"):
        NeighborSampler(weighted=True).sample(star(2, edge_weight=[1, -1]), Seeds([0]))


@pytest.mark.parametrize(("importance", "text"), [(False, "count twice"), (True, "replacement")])
def test_biased_weighted_training_is_pointed_out(importance, text):
    graph = random_graph(y=torch.arange(20) % 2, edge_weight=torch.arange(1, 61))
    data = GraphDataModule(graph, sampler=NeighborSampler(weighted=True, importance=importance))
    with pytest.warns(GraphWarning, match=text):
        small_run(data=data)


def test_a_missing_back_end_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyg_lib", None)
    with pytest.raises(InputError, match=r"pip install 'lightning-gnn\[pyg\]' -f .*conda"):
        NeighborSampler(backend="pyg")
