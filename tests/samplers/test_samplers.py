from collections import Counter

import pytest
import torch
from helpers import random_edges, random_graph, small_data
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from lightning_gnn import Graph, GraphWarning, InputError, Seeds, ops, registry
from lightning_gnn.graph import Stage
from lightning_gnn.samplers import NeighborSampler, Sampler
from lightning_gnn.training.loader import Loader

SAMPLERS = registry.names("samplers")
nodes = st.lists(st.integers(0, 19), max_size=8)


def star(leaves):
    return Graph([list(range(1, leaves + 1)), [0] * leaves], torch.arange(leaves + 1.0)[:, None])


@pytest.mark.parametrize("name", SAMPLERS)
@given(seeds=nodes, seed=st.integers(0, 2**63), edges=st.integers(0, 400))
def test_attributes_follow_their_nodes_and_edges(name, seeds, seed, edges):
    pairs = random_edges(20, edges)
    code = 100 * pairs[0] + pairs[1]
    more = {"edge_type": code + 1, "edge_time": code + 2}
    x = torch.arange(20.0)[:, None]
    graph = Graph(pairs, x, x + 1, edge_attr=code[:, None], edge_weight=code, edge_attrs=more)
    batch = Sampler.create(name).sample(graph, Seeds(seeds), seed)
    for view in (batch, batch.induced()):
        source, target = view.n_id[view.edge_index]
        assert view.x[:, 0].tolist() == view.n_id.tolist() == (view.y[:, 0] - 1).tolist()
        assert view.n_id[view.seed_index].tolist() == seeds
        assert torch.equal(pairs[:, view.e_id], torch.stack([source, target]))
        for values in (
            view.edge_attr[:, 0],
            view.edge_weight,
            view.edge_type - 1,
            view.edge_time - 2,
        ):
            assert values.tolist() == (100 * source + target).tolist()


@given(
    seeds=nodes,
    fanouts=st.lists(st.sampled_from([-1, 1, 2, 7, 30]), min_size=1, max_size=3),
    hide=st.lists(st.integers(0, 149), max_size=60),
    seed=st.integers(0, 999),
)
def test_each_node_gets_its_fanout_of_visible_edges(seeds, fanouts, hide, seed):
    pairs, visible = random_edges(20, 150), torch.ones(150, dtype=torch.bool)
    visible[hide] = False
    degree = pairs[1, visible].bincount(minlength=20)
    batch = NeighborSampler(fanouts).sample(random_graph(20, 150), Seeds(seeds, hide=hide), seed)
    assert len(batch.n_id.unique()) == batch.num_nodes
    assert len(batch.e_id.unique()) == batch.num_edges
    assert visible[batch.e_id].all()
    assert batch.block.degree().tolist() == degree[batch.n_id].tolist()
    done = 0
    for fanout, block in zip(fanouts, reversed(batch.blocks(len(fanouts))), strict=True):
        own = degree[batch.n_id[done : block.num_dst]]
        assert torch.equal(block.csr.counts[done:], own if fanout < 0 else own.clamp(max=fanout))
        assert block.csr.col.numel() == 0 or block.csr.col.max() < block.num_src
        total = ops.spmm(block.csr, torch.ones(block.num_src, 1), block.sample_weight)
        assert_close(total[done:, 0], own.float())
        done = block.num_dst
    among = visible & torch.isin(pairs, batch.n_id).all(0)
    assert sorted(batch.induced().e_id.tolist()) == among.nonzero()[:, 0].tolist()


def test_all_pairs_of_neighbours_are_equally_likely():
    graph, sampler, seeds = star(4), NeighborSampler([2]), Seeds([0])
    draws = (sampler.sample(graph, seeds, seed).n_id[1:] for seed in range(12_000))
    counts = Counter(frozenset(pair.tolist()) for pair in draws)
    assert len(counts) == 6
    assert all(abs(count - 2000) <= 200 for count in counts.values())


def test_a_large_fanout_is_uniform_too():
    graph, sampler = star(40), NeighborSampler([30])
    draws = torch.cat([sampler.sample(graph, Seeds([0]), seed).n_id[1:] for seed in range(2000)])
    assert (draws.bincount()[1:] - 1500).abs().max() < 80  # four standard deviations


def test_nodes_draw_independently():
    graph = Graph([[2, 3, 2, 3], [0, 0, 1, 1]], torch.ones(4, 1))
    sizes = [NeighborSampler([1]).sample(graph, Seeds([0, 1]), s).num_nodes for s in range(1000)]
    assert abs(sizes.count(3) - 500) < 65


@pytest.mark.parametrize("name", SAMPLERS)
@given(items=st.integers(1, 2500), ranks=st.integers(1, 5))
def test_ranks_cover_each_item_once_in_equally_many_steps(name, items, ranks):
    sampler, stage = Sampler.create(name), Stage("train", star(1), torch.arange(items))
    plans = [sampler.plan(stage, 0, rank, ranks) for rank in range(ranks)]
    assert {len(plan) for plan in plans} == {sampler.num_steps(stage, ranks)}
    covered = torch.cat([step.items for plan in plans for step in plan if step.share])
    assert sorted(covered.tolist()) == list(range(items))
    for steps in zip(*plans, strict=True):
        assert sum(step.share for step in steps) == pytest.approx(ranks)


def test_a_batch_is_a_function_of_seed_epoch_index_and_rank():
    data = small_data()

    def batches(epoch=0, start=0, **options):
        loader = Loader(
            data.split.stages["train"], data.task, NeighborSampler([2, 2], 8), **options
        )
        return [(b.e_id.tolist(), b.step_seed) for b in loader.epoch(epoch, start)]

    assert batches() == batches(workers=2)
    assert batches(3)[4:] == batches(3, 4, workers=2)
    firsts = [batches(), batches(1), batches(seed=1), batches(ranks=2), batches(rank=1, ranks=2)]
    assert len({tuple(each[0][0]) for each in firsts}) == 5


def test_fanouts_suit_the_encoder():
    assert NeighborSampler().for_depth(4).fanouts == [15, 10, 5, 5]
    with pytest.raises(InputError, match="3 hop"):
        NeighborSampler([5, 5]).for_depth(3)
    with pytest.warns(GraphWarning, match="never used"):
        NeighborSampler([5, 5]).for_depth(1)


@pytest.mark.parametrize("name", SAMPLERS)
def test_bad_seeds(name):
    sampler = Sampler.create(name)
    for seeds, message in [(Seeds([5]), "node 5"), (Seeds([-1]), "node -1")]:
        with pytest.raises(InputError, match=message):
            sampler.sample(star(4), seeds)
    with pytest.raises(InputError, match="later edges"):
        sampler.sample(star(4), Seeds([0], time=[3]))
    with pytest.raises(InputError, match="nonzero"):
        Seeds(torch.tensor([True, False]))
