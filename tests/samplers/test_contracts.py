"""What holds for every sampler, on every back end."""

import pytest
import torch
from helpers import SAMPLERS, label, random_edges, random_graph, sampler, small_data, star
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from lightning_gnn import Graph, InputError, Seeds
from lightning_gnn.graph import Stage
from lightning_gnn.training.loader import Loader

pytestmark = pytest.mark.parametrize("case", SAMPLERS, ids=label)
nodes = st.lists(st.integers(0, 19), max_size=8)


@given(seeds=nodes, seed=st.integers(0, 2**63), edges=st.sampled_from([0, 3, 40, 400]))
def test_attributes_follow_their_nodes_and_edges(case, seeds, seed, edges):
    pairs = random_edges(20, edges)
    code = 100 * pairs[0] + pairs[1]
    more = {"edge_type": code + 1, "edge_time": code + 2}
    x = torch.arange(20.0)[:, None]
    graph = Graph(pairs, x, x + 1, edge_attr=code[:, None], edge_weight=code, edge_attrs=more)
    batch = sampler(case).sample(graph, Seeds(seeds), seed)
    for view in (batch, batch.induced()):
        source, target = view.n_id[view.edge_index]
        assert view.x[:, 0].tolist() == view.n_id.tolist() == (view.y[:, 0] - 1).tolist()
        assert view.n_id[view.seed_index].tolist() == seeds
        assert torch.equal(pairs[:, view.e_id], torch.stack([source, target]))
        values = view.edge_attr[:, 0], view.edge_weight, view.edge_type - 1, view.edge_time - 2
        assert all(each.tolist() == (100 * source + target).tolist() for each in values)


@given(seeds=nodes, hide=st.lists(st.integers(0, 149), max_size=90), seed=st.integers(0, 999))
def test_hidden_edges_are_in_neither_messages_nor_degrees(case, seeds, hide, seed):
    pairs, visible = random_edges(20, 150), torch.ones(150, dtype=torch.bool)
    visible[hide] = False
    batch = sampler(case).sample(random_graph(20, 150), Seeds(seeds, hide=hide), seed)
    assert visible[batch.e_id].all()
    assert visible[batch.induced().e_id].all()
    degree = pairs[1, visible].bincount(minlength=20)
    assert batch.block.degree().tolist() == degree[batch.n_id].tolist()
    weight = batch.block.sample_weight
    assert weight is None or (weight.isfinite() & (weight > 0)).all()


@given(items=st.integers(1, 100), ranks=st.integers(1, 7))
def test_ranks_cover_the_items_in_equally_many_steps(case, items, ranks):
    own, stage = sampler(case), Stage("train", random_graph(100, 300), torch.arange(items))
    plans = [list(own.plan(stage, 0, rank, ranks)) for rank in range(ranks)]
    assert {len(plan) for plan in plans} == {own.num_steps(stage, ranks)}
    steps = [step for plan in plans for step in plan]
    assert all(len(step.items) for step in steps)
    for step in steps:
        if step.region is not None and step.share:
            assert sorted(step.items.tolist()) == sorted(step.region[step.region < items].tolist())
    if all(step.weights is None for step in steps) and any(step.share for step in steps):
        covered = torch.cat([step.items for step in steps if step.share])
        assert sorted(covered.tolist()) == list(range(items))
        assert sum(step.share for step in steps) == pytest.approx(len(steps))


def test_a_batch_is_a_function_of_seed_epoch_index_and_rank(case):
    data, own = small_data(), sampler(case)

    def batches(epoch=0, start=0, **options):
        loader = Loader(data.split.stages["train"], data.task, sampler(case), **options)
        return [(b.n_id.tolist(), b.e_id.tolist(), b.step_seed) for b in loader.epoch(epoch, start)]

    state = torch.get_rng_state()
    assert batches() == batches(workers=2)
    assert batches(3)[1:] == batches(3, 1, workers=2)
    assert torch.equal(state, torch.get_rng_state())
    if own.num_steps(data.split.stages["train"]) > 2:
        runs = [batches(), batches(1), batches(seed=1), batches(rank=1, ranks=2)]
        assert len({str([batch[:2] for batch in each]) for each in runs}) == 4


def test_batches_move_to_another_device(case):
    data = small_data(sampler=sampler(case))
    batch = next(iter(data.train_dataloader())).to("meta")
    tensors = [batch.x, batch.block.csr.col, batch.seed_index, batch.targets["y"]]
    optional = [batch.block.sample_weight, batch.loss_weights, batch.batch]
    assert all(each is None or each.is_meta for each in tensors + optional)


def test_half_precision_features_arrive_in_single_precision(case):
    x = torch.randn(20, 3).half()
    batch = sampler(case).sample(Graph(random_edges(20, 60), x), Seeds([1, 2]))
    assert_close(batch.x, x[batch.n_id].float())


def test_bad_seeds(case):
    for seeds, message in [(Seeds([9]), "node 9"), (Seeds([-1]), "node -1")]:
        with pytest.raises(InputError, match=message):
            sampler(case).sample(star(8), seeds)
    with pytest.raises(InputError, match="later edges"):
        sampler(case).sample(star(8), Seeds([0], time=[3]))
    with pytest.raises(InputError, match="nonzero"):
        Seeds(torch.tensor([True, False]))
