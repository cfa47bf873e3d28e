"""Sampling on a GPU, or else under Triton's interpreter, against the CPU's batches."""

import os

import pytest
import torch
from helpers import random_graph

from lightning_gnn import GraphWarning, Seeds, ops
from lightning_gnn.graph import devices
from lightning_gnn.ops.backends import triton
from lightning_gnn.samplers import NeighborSampler

DEVICE = torch.device("cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda:0")


@pytest.fixture(autouse=True)
def draws(monkeypatch):
    """The fan-out of each draw on the device."""
    fanouts, draw = [], triton.draw_evenly
    monkeypatch.setattr(triton, "draw_evenly", lambda *a: fanouts.append(a[3]) or draw(*a))
    monkeypatch.setattr(devices, "free_bytes", lambda device: 10**9)
    with ops.use_backend("triton"):
        yield fanouts


def assert_same(sampler, graph, seeds, seed):
    actual = sampler._sample_for(DEVICE, graph, seeds, seed)
    expected = sampler.sample(graph, seeds, seed)
    assert actual.reach == expected.reach
    for name in ("n_id", "e_id", "edge_index", "seed_index", "x"):
        assert torch.equal(getattr(actual, name), getattr(expected, name)), name
    assert torch.equal(actual.block.sample_weight, expected.block.sample_weight)
    assert torch.equal(actual.block.totals, expected.block.totals)


# With 20, a row of 21 to 24 edges is passed over once, and a longer one gets Floyd's draw.
@pytest.mark.parametrize(("fanouts", "edges"), [([3, 2], 60), ([1, 5, 2], 300), ([20], 750)])
@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("hides", [False, True])
def test_the_batches_are_those_of_the_cpu(fanouts, edges, replace, hides, draws):
    graph, sampler = random_graph(30, edges), NeighborSampler(fanouts, replace=replace)
    for seed in (0, 2**63 + 5):
        hidden = torch.randperm(edges)[: edges // 10] if hides else None
        assert_same(sampler, graph, Seeds(torch.randint(30, (20,)), hide=hidden), seed)
    assert draws == fanouts * 3  # the first batch is also drawn as a trial


def test_seeds_without_neighbours(draws):
    graph = random_graph(30, 2)
    assert_same(NeighborSampler([2, 2]), graph, Seeds((graph.csr.counts == 0).nonzero()[:3, 0]), 0)
    assert draws


def test_the_cpu_samples_what_does_not_fit_or_suit(draws, monkeypatch):
    class Subclass(NeighborSampler):
        pass

    for sampler in (NeighborSampler([2, -1]), NeighborSampler([129]), Subclass([2])):
        assert_same(sampler, random_graph(), Seeds([1, 2]), 0)
    monkeypatch.setattr(devices, "free_bytes", lambda device: 100)
    assert_same(NeighborSampler([2]), random_graph(), Seeds([1, 2]), 0)
    assert not draws


def test_a_wrong_draw_warns_once_and_gives_way(monkeypatch):
    draw, graph = triton.draw_evenly, random_graph(20, 200)
    monkeypatch.setattr(triton, "draw_evenly", lambda *a: draw(*a[:-1], 99))
    with pytest.warns(GraphWarning, match="differs from the CPU's") as warnings:
        for seed in range(2):
            assert_same(NeighborSampler([2]), graph, Seeds([1, 2, 3]), seed)
    assert len(warnings) == 1
