"""Nothing at or after a cut-off shows."""

from collections import Counter

import numpy as np
import pytest
import torch
from helpers import BACKENDS, ENCODERS, QUIET, TIMED_ENCODERS, encoder, label, random_edges
from hypothesis import given, settings
from hypothesis import strategies as st
from link_graphs import event_list, events
from torch.testing import assert_close

from lightning_gnn import Graph, GraphDataModule, GraphModule, GraphWarning, InputError, Seeds, run
from lightning_gnn.encoders import GCN, TGAT, GraphSAGE
from lightning_gnn.graph import Batch
from lightning_gnn.ops.ages import encode_ages
from lightning_gnn.samplers import NeighborSampler, TemporalSampler
from lightning_gnn.tasks import NodeTask
from lightning_gnn.training import embed

every_backend = pytest.mark.parametrize("backend", BACKENDS)


def seen(batch, seed, values="edge_time"):
    """For each node in a seed's subgraph, the sorted times of its edges."""
    found, own = {}, batch.batch[batch.seed_index[seed]]
    for row, value in zip(batch.edge_index[1].tolist(), batch[values].tolist(), strict=True):
        if batch.batch[row] == own:
            found.setdefault(int(batch.n_id[row]), []).append(value)
    return {node: sorted(times) for node, times in found.items()}


@every_backend
@pytest.mark.parametrize("start", [0, 1_700_000_000, 1_700_000_000.5, 1_700_000_000 * 10**9])
def test_each_seed_has_its_own_cut_off_at_every_hop(backend, start):
    times = [start + t for t in (9, 1, 5, 5, 9, 1)]
    graph = Graph([[1, 1, 1, 2, 3, 4], [0, 0, 0, 1, 1, 1]], edge_attrs={"edge_time": times})
    batch = TemporalSampler([-1, -1], backend=backend).sample(
        graph, Seeds([0, 0], [start + 3, start + 7])
    )
    for seed, visible in enumerate([[start + 1], [start + 1, start + 5]]):
        assert seen(batch, seed) == {0: visible, 1: visible}
    assert sorted(batch.edge_ages().tolist()) == [2, 2, 2, 2, 6, 6]
    assert batch.block.degree()[batch.seed_index].tolist() == [1, 2]


def test_equal_times_are_hidden_or_all_but_the_target_and_only_for_its_own_seed():
    graph = Graph([[1, 2, 3], [0, 0, 0]], edge_attrs={"edge_time": [5, 5, 4]}).with_reverse_edges()
    seeds = Seeds([0, 0, 0, 1], [5, 5, 6, 5], hide=[[0, -1], [1, -1], [-1, -1], [0, -1]])
    strict, loose = (TemporalSampler([-1], inclusive=i).sample(graph, seeds) for i in (False, True))
    assert [seen(strict, i, "e_id") for i in range(4)] == [{0: [2]}, {0: [2]}, {0: [0, 1, 2]}, {}]
    assert [seen(loose, i, "e_id") for i in range(4)] == [
        {0: [1, 2]},
        {0: [0, 2]},
        {0: [0, 1, 2]},
        {},
    ]
    assert loose.block.degree()[loose.seed_index].tolist() == [2, 2, 3, 0]


@every_backend
@given(data=st.data(), fanout=st.sampled_from([1, 3, -1]))
def test_the_latest_edges_and_the_degrees_match_a_scan(backend, data, fanout):
    plain = backend == "pyg"
    inclusive, window = (
        (False, None)
        if plain
        else (data.draw(st.booleans()), data.draw(st.sampled_from([None, 4, 7.5])))
    )
    edges, random = random_edges(8, 90), np.random.default_rng(0)
    time, weight, born = (
        random.integers(20, size=90),
        random.integers(1, 4, size=90),
        np.array([0] * 6 + [9, 14]),
    )
    graph = Graph(
        edges, edge_weight=weight, edge_attrs={"edge_time": time}, node_attrs={"node_time": born}
    )
    asked = data.draw(
        st.lists(
            st.tuples(st.integers(0, 5), st.integers(0, 42).map(lambda t: t / 2)),
            min_size=1,
            max_size=4,
        )
    )
    hide = [] if plain else data.draw(st.lists(st.integers(0, 89), max_size=30))
    sampler = TemporalSampler([fanout] * 2, inclusive=inclusive, window=window, backend=backend)
    batch = sampler.sample(graph, Seeds(*zip(*asked, strict=True), hide=hide))
    arrival, (source, target) = np.maximum(time, born[edges[0]]), edges.numpy()
    inner = batch.blocks(2)[0].num_dst
    for row, (node, now) in enumerate(zip(batch.n_id.tolist(), batch.cutoff.tolist(), strict=True)):
        visible = (arrival <= now if inclusive else arrival < now) & (
            arrival >= now - (window or 99)
        )
        ids = np.setdiff1d(np.flatnonzero(visible & (target == node)), hide)
        latest = ids[arrival[ids].argsort(kind="stable")][-fanout if fanout > 0 else 0 :]
        own = batch.edge_index[1] == row
        drawn = batch.e_id[own].tolist()
        assert len(set(drawn) & set(ids)) == len(drawn)
        assert sorted(arrival[drawn]) == (sorted(arrival[latest]) if row < inner else [])
        assert born[node] <= now
        loops = ids[source[ids] == node]
        assert batch.block.totals[row].tolist() == [
            len(ids),
            weight[ids].sum(),
            len(loops),
            weight[loops].sum(),
        ]
        if fanout > 0 and own.any():
            assert float(batch.block.sample_weight[own].sum()) == pytest.approx(len(ids))
    assert torch.equal(batch.n_id[batch.edge_index], edges[:, batch.e_id])
    assert torch.equal(*batch.batch[batch.edge_index])
    assert len(set(zip(batch.batch.tolist(), batch.n_id.tolist(), strict=True))) == batch.num_nodes


def test_uniform_draws_are_uniform_and_depend_on_the_seed_alone():
    graph = Graph([[1, 2, 3, 4, 5], [0] * 5], edge_attrs={"edge_time": [1, 2, 3, 4, 10**6]})
    sampler, times = TemporalSampler([2], strategy="uniform"), torch.arange(5, 12_005)
    batch = sampler.sample(graph, Seeds([0] * 12_000, times), 3)
    pairs = batch.edge_time.view(-1, 2).sort().values
    counts = Counter(map(tuple, pairs.tolist()))
    assert len(counts) == 6 and all(abs(count - 2000) < 200 for count in counts.values())
    for i in range(0, 12_000, 1000):
        assert seen(sampler.sample(graph, Seeds([1, 0], [3, times[i]]), 3), 1) == {
            0: pairs[i].tolist()
        }


def rich_graph(edges, time, born, numbers, x):
    more = {"edge_time": time, "edge_type": (numbers * 3).astype(int)}
    return Graph(
        edges,
        x,
        edge_weight=numbers + 0.5,
        edge_attr=numbers[:, None],
        edge_attrs=more,
        node_attrs={"node_time": born},
    )


@pytest.mark.filterwarnings("ignore:The graph has")
@pytest.mark.parametrize("case", ENCODERS + TIMED_ENCODERS, ids=label)
@settings(max_examples=5)
@given(
    seed=st.integers(0, 999),
    now=st.integers(10, 90),
    inclusive=st.booleans(),
    strategy=st.sampled_from(["recent", "uniform"]),
)
def test_changing_anything_after_the_cut_off_changes_no_output(
    case, seed, now, inclusive, strategy
):
    random, (edges, time) = np.random.default_rng(seed), event_list(12, 150, seed)
    born, numbers, x = np.arange(12) * 9 - 30, random.random(150), random.normal(size=(12, 3))
    first = rich_graph(edges, time, born, numbers, x)
    past, (more, later) = time < now + inclusive, event_list(12, 90, seed + 1)
    second = rich_graph(
        np.concatenate([more, edges[:, past]], 1),
        np.append(later + now + inclusive, time[past]),
        np.where(born > now, born + 5, born),
        np.append(random.random(90), numbers[past]),
        np.where(born[:, None] > now, 1000, x),
    )
    model = encoder(case, first)
    sampler = TemporalSampler([3] * (model.hops or 2), strategy=strategy, inclusive=inclusive)
    seeds = Seeds([0, 1, 3, 3], [now, now, now, now - 3])
    expected = model(sampler.sample(first, seeds, seed))
    assert torch.equal(model(sampler.sample(second, seeds, seed)), expected)
    # A seed with a later cut-off in the same batch tells the others nothing either.
    beside = model(sampler.sample(second, Seeds([0, 1], [now, 500]), seed))
    assert_close(beside[0], expected[0], rtol=0, atol=1e-2 if model.couples_graphs else 1e-7)


# These reach further than the sampler, or also read how long before the cut-off an edge came.
OTHERS = ("grand", "gread", "graphcon", "relational")


@pytest.mark.filterwarnings("ignore:The graph has")
@pytest.mark.parametrize("case", [c for c in ENCODERS if c[0] not in OTHERS], ids=label)
def test_with_all_neighbours_a_seed_sees_the_graph_as_it_was(case):
    random, edges = np.random.default_rng(0), random_edges(12, 80).numpy()
    time, numbers, x = random.integers(100, size=80), random.random(80), random.normal(size=(12, 3))
    graph = rich_graph(edges, time, np.zeros(12, int), numbers, x)
    model = encoder(case, graph)
    found = model(TemporalSampler([-1] * 3).sample(graph, Seeds([2, 2, 5], [30, 70, 70])))
    then = [model(graph.keep_edges(graph.edge_attrs["edge_time"] < t).as_batch()) for t in (30, 70)]
    assert_close(found, torch.stack([then[0][2], then[1][2], then[1][5]]))


def test_tgat_against_a_loop_over_the_edges():
    edges, time = event_list(6, 40)
    graph = Graph(
        edges,
        torch.randn(6, 3).double(),
        edge_attr=torch.randn(40, 2),
        edge_attrs={"edge_time": time},
    ).with_reverse_edges()
    model = TGAT(hidden=8, layers=1, activate_last=False).double().build(graph.spec).eval()
    layer, whole, x = model.convs[0], graph.as_batch(), graph.features
    own = (whole.edge_index[1] == 2) & (whole.edge_time < 60)
    ages = encode_ages((60 - whole.edge_time[own]).float(), 16)
    described = torch.cat([ages, whole.edge_reversed[own, None], whole.edge_attr[own]], 1).double()
    sources, values, means = x[whole.edge_index[0, own]], [], []
    for part, asked in zip((slice(4), slice(4, 8)), layer.edge_query(x[2]).chunk(2), strict=True):
        attention = (
            (layer.key(sources)[:, part] @ layer.query(x[2])[part] + described @ asked) / 2
        ).softmax(0)
        values.append(attention @ layer.value(sources)[:, part])
        means.append(attention @ described)
    expected = layer.out((layer.merge(torch.cat(values + means)) + layer.own(x[2])).relu())
    assert_close(model(TemporalSampler([-1]).sample(graph, Seeds([2], [60])))[0], expected)


@pytest.mark.parametrize("case", TIMED_ENCODERS, ids=label)
def test_without_cut_offs_ages_count_from_just_after_the_last_edge(case):
    graph = events()
    model = encoder(case, graph)
    whole = model(graph.as_batch())
    assert_close(embed(model, graph, chunk=7), whole)
    assert_close(model(NeighborSampler([-1, -1]).sample(graph, Seeds([3, 1]))), whole[[3, 1]])
    assert_close(
        model(TemporalSampler([-1, -1]).sample(graph, Seeds([3, 1], [100, 100]))), whole[[3, 1]]
    )
    with pytest.raises(InputError, match="needs times"):
        encoder(case, Graph([[0], [1]]))


def test_single_precision_times_neither_leak_nor_round_unseen():
    graph = Graph([[1], [0]], edge_attrs={"edge_time": torch.tensor([0.7])})
    assert not seen(TemporalSampler([1]).sample(graph, Seeds([0], [0.7])), 0)
    with pytest.warns(GraphWarning, match="rounds"):
        TemporalSampler().prepare(
            Graph([[1], [0]], edge_attrs={"edge_time": torch.tensor([1.7e9])})
        )


def test_what_cannot_work_is_refused():
    graph = events(born=True)
    for own, seeds, message in [
        (graph, Seeds([29], [3]), "features are from the future"),
        (graph, Seeds([0], [np.nan]), "NaN"),
        (Graph([[0], [1]]), Seeds([0]), "has no times"),
    ]:
        with pytest.raises(InputError, match=message):
            TemporalSampler().sample(own, seeds)
    with pytest.raises(InputError, match="no windows"):
        TemporalSampler(window=3, backend="pyg")
    with pytest.raises(InputError, match="Whole-graph degrees"):
        Batch.sampled(graph, Seeds([0], [1]), nodes=None, csr=None, slots=None, seed_index=None)


def papers(count=400):
    """A paper's class is that of the earlier ones that it cites, and shows in their features."""
    random = np.random.default_rng(0)
    y, time = random.integers(2, size=count), np.arange(count) // 10
    cited = [
        (j, i)
        for i in range(40, count)
        for j in random.choice(np.flatnonzero((y == y[i]) & (time < time[i])), 6)
    ]
    x = y[:, None] + random.normal(size=(count, 2))
    return Graph(np.array(cited).T, x.astype("float32"), y, node_attrs={"node_time": time})


def test_the_node_task_split_by_time():
    data = GraphDataModule(papers(), NodeTask(split="time"), add_reverse_edges=True)
    result = run(
        GraphModule(GraphSAGE(hidden=8, dropout=0), lr=0.05), data, max_epochs=8, seed=0, **QUIET
    )
    assert result.counts == {"train": 280, "val": 60, "test": 60}
    assert result.protocol["time_ranges"] == {"train": [0, 27], "val": [28, 33], "test": [34, 39]}
    assert result.metrics["test/accuracy"] > 0.9
    for batch in (next(iter(data.test_dataloader())), next(iter(data.predict_dataloader()))):
        assert (batch.node_time[batch.edge_index[0]] < batch.cutoff[batch.edge_index[1]]).all()
        assert torch.equal(batch.cutoff[batch.seed_index], batch.node_time[batch.seed_index])


def test_sampler_and_split_must_agree_on_time():
    def pair(split, sampler):
        data = GraphDataModule(papers(), NodeTask(split=split), sampler)
        data.pair(GCN().build(data.spec))

    for name in ("full", "neighbor", "cluster", "subgraph", "layerwise"):
        with pytest.raises(InputError, match=f"{name} would show"):
            pair("time", name)
    with pytest.warns(GraphWarning, match="no cut-offs"):
        pair("auto", "temporal")
