"""What is held out stays out."""

import lightning as L
import numpy as np
import pytest
import torch
from helpers import SAMPLERS, STOCK, both_ways, label, same_weights, sampler
from link_graphs import (
    events,
    grid,
    items_of,
    pairs_of,
    random_pairs,
    ring,
    shop,
    step,
    triples,
    undirected,
)
from torch_geometric.data import HeteroData, TemporalData
from torch_geometric.transforms import ToUndirected

from lightning_gnn import Graph, GraphDataModule, GraphModule, GraphWarning, InputError
from lightning_gnn.datasets import TablesDataset
from lightning_gnn.encoders import GCN
from lightning_gnn.samplers import FullSampler, NeighborSampler, SubgraphSampler
from lightning_gnn.samplers.base import derive
from lightning_gnn.tasks import LinkTask
from lightning_gnn.training.loader import Loader


def unordered(pairs):
    return {frozenset(pair) for pair in pairs}


@pytest.mark.parametrize("repeats", [1, 2])
@pytest.mark.parametrize("directed", [None, True])
def test_no_held_out_pair_is_in_the_training_graph(repeats, directed):
    split = LinkTask(directed=directed).split(ring(500, repeats))
    train, val, test = (unordered(items_of(stage)) for stage in split.stages.values())
    assert (len(train), len(val), len(test), len(train | val | test)) == (425, 25, 50, 500)
    assert split.counts["test"] == (100 if directed else 50)
    for stage in split.stages.values():
        assert unordered(pairs_of(stage.graph)) == train
        assert stage.graph.block.degree().sum() == 850 * repeats
    later = LinkTask(val_messages=True).split(ring()).stages
    assert unordered(pairs_of(later["test"].graph)) == train | val
    assert unordered(pairs_of(later["val"].graph)) == train


def test_the_split_follows_its_own_seed_and_the_ids_but_not_the_rows(tmp_path):
    rows = [f"n{a},n{b}" for a, b in random_pairs(40, 200).t().tolist()]

    def found(lines, **options):
        (tmp_path / "edges.csv").write_text("\n".join(["source,target", *lines]))
        graph = TablesDataset("edges.csv", verbose=False).load()
        stage = LinkTask(**options).split(graph).stages["test"]
        nodes = torch.cat([stage.items.flatten(), stage.targets["negatives"].flatten()])
        return graph.identify(nodes)["id"].to_pylist()

    first = found(rows)
    torch.manual_seed(5)
    assert first == found([",".join(row.split(",")[::-1]) for row in rows[::-1]])
    assert first != found(rows, split_seed=1)


@pytest.mark.parametrize("case", SAMPLERS, ids=label)
def test_a_step_hides_its_links_and_draws_within_its_region(case):
    task, own = LinkTask(num_negatives=2), sampler(case)
    stage = task.split(undirected()).stages["train"]
    degree = stage.graph.block.degree()
    for batch, proposal in zip(
        Loader(stage, task, own).epoch(0), own.plan(stage, derive(0, 0)), strict=True
    ):
        if not proposal.share:
            continue
        nodes = batch.n_id[batch.seed_index]
        links = torch.stack([nodes[batch.targets[end][:, 0]] for end in ("source", "target")], 1)
        for view in (batch, batch.induced()):
            assert not unordered(view.n_id[view.edge_index].t().tolist()) & unordered(
                links.tolist()
            )
        left = degree - links.flatten().bincount(minlength=60)
        assert torch.equal(batch.block.degree(), left[batch.n_id])
        in_region = proposal.region is not None or proposal.whole_graph
        assert len(links) == (
            max(1, round(0.3 * len(proposal.items))) if in_region else len(proposal.items)
        )
        assert proposal.region is None or torch.isin(nodes, proposal.region).all()
        assert batch.loss_weights is None or len(batch.loss_weights) == len(links)


@pytest.mark.parametrize("kind", ["node", "walk"])
def test_graphsaint_weighs_each_link_alike_on_average(kind):
    stage = LinkTask().split(undirected(30, 80)).stages["train"]
    own = SubgraphSampler(
        kind, 12 if kind == "node" else 5, **({"coverage": 3000} if kind == "walk" else {})
    )
    steps, total = (
        [p for seed in range(600) for p in own.plan(stage, seed)],
        torch.zeros(len(stage)),
    )
    for each in steps:
        if each.share:
            total[each.items] += each.share * each.weights / len(each.items)
    assert (total * len(stage) / len(steps) - 1).abs().mean() < 0.1


def test_targets_can_stay_visible_and_that_is_recorded():
    task = LinkTask(hide_targets=False)
    split = task.split(undirected())
    seeds = step(task, split.stages["train"], whole_graph=True)
    assert (seeds.hide, len(seeds.kept), split.protocol["hide_targets"]) == (None, 255, False)
    assert "not hidden" in split.summary


def star_of_buyers(reverse):
    data = HeteroData()
    data["user"].num_nodes, data["item"].num_nodes = 1, 12
    buys = torch.tensor([[0] * 6, list(range(6))])
    data["user", "buys", "item"].edge_index = buys
    data["user", "buys", "item"].edge_split = torch.tensor([0, 0, 0, 0, 1, 2])
    data["user", "views", "item"].edge_index = buys[:, [0, 5]]
    if reverse == "own name":
        data["item", "sold_to", "user"].edge_index = buys.flip(0)
    if reverse == "to_undirected":
        data = ToUndirected()(data)
    graph = Graph.from_pyg(data)
    return graph.with_reverse_edges() if reverse == "added" else graph


@pytest.mark.parametrize("reverse", ["added", "to_undirected", "own name"])
@pytest.mark.parametrize(
    "own", [FullSampler(), NeighborSampler([-1, -1])], ids=["full", "neighbor"]
)
def test_only_other_relations_stay_between_the_ends_of_a_target(reverse, own):
    task, graph = LinkTask(relation="buys"), star_of_buyers(reverse)
    stage = task.split(graph).stages["train"]
    batch = own.sample(stage.graph, step(task, stage, [items_of(stage).index((0, 1))]))
    for item, viewed in ((1, True), (2, None), (5, False), (6, True)):
        between = (batch.n_id[batch.edge_index].sum(0) == item).nonzero()[:, 0]
        names = [graph.schema.relations[code] for code in batch.edge_type[between]]
        if viewed is None:  # another training link
            assert len(names) == 2
        else:
            assert all("views" in name for name in names) and bool(names) == viewed


def test_reverse_relations_can_be_named():
    graph = star_of_buyers("own name")
    assert LinkTask(relation="buys").split(graph).protocol["reverse_relations"] == [
        "item/sold_to/user"
    ]
    kept = LinkTask(relation="buys", reverse_relations=[]).split(graph).stages["train"].graph
    assert (kept.edge_attrs["edge_type"] == 2).sum() == 6
    with pytest.raises(InputError, match="'buy', which no edge.*Its relations: user/buys"):
        LinkTask(relation="buy").split(graph)


@pytest.mark.parametrize(
    "case",
    [
        ("full", {}),
        ("neighbor", {"batch_size": 64}),
        ("cluster", {"parts": 4, "parts_per_batch": 2}),
        ("subgraph", {"batch_size": 12, "coverage": 5}),
    ],
    ids=label,
)
@pytest.mark.parametrize(("scorer", "negatives"), [("dot", "degree"), ("common_neighbors", "hard")])
def test_other_test_edges_change_neither_batches_nor_weights(case, scorer, negatives):
    pairs = random_pairs(60, 400)

    def trained(test):
        edges = torch.cat([test, pairs[:, :260]], 1)
        stages = torch.tensor([2] * test.shape[1] + [1] * 30 + [0] * 230)
        graph = Graph(edges, num_nodes=60, edge_attrs={"edge_split": stages})
        task = LinkTask(scorer, negatives=negatives, directed=False)
        data = GraphDataModule(graph, task, sampler(case), True, seed=0, featureless="degree")
        torch.manual_seed(0)
        model = GraphModule(GCN(hidden=8))
        L.Trainer(max_epochs=1, num_sanity_val_steps=0, **STOCK).fit(model, data)
        batches = [
            (b.n_id[b.edge_index].tolist(), b.targets["target"].tolist())
            for b in data.train_dataloader().epoch(0)
        ]
        return batches, model.latest["val"].metrics, model.state_dict()

    first, second = trained(pairs[:, 260:300]), trained(pairs[:, 300:])
    assert first[:2] == second[:2]
    assert same_weights(first[2], second[2])


def given(edges, stages, **more):
    return Graph(edges, num_nodes=12, edge_attrs={"edge_split": stages, **more})


def test_a_link_in_two_splits_is_refused():
    graph = given([[0, 1, 2, 3, 1], [1, 2, 3, 4, 0]], [0, 0, 1, 2, 2])
    with pytest.raises(InputError, match="0 - 1 is in both train and test.*directed=True"):
        LinkTask(directed=False).split(graph)
    split = LinkTask().split(graph.with_reverse_edges())
    assert "1 test link(s) have their reverse" in split.note
    assert split.protocol["test_links_with_reverse_in_training"] == 1
    # Its reverse is there as every other link's is, so nothing shows that 1 -> 0 is held out.
    assert pairs_of(split.stages["train"].graph) == {(0, 1), (1, 0), (1, 2), (2, 1)}


def test_a_given_split_without_validation_is_completed():
    split = LinkTask().split(given(random_pairs(12, 25), [0] * 20 + [2] * 5))
    assert split.counts == {"train": 18, "val": 2, "test": 5}
    assert (split.stages["train"].graph.num_edges, "tenth" in split.protocol["completed"]) == (
        18,
        True,
    )


def test_times_split_by_time_and_equal_times_stay_together():
    graph = events().with_reverse_edges()
    split = LinkTask().split(graph)
    times = [stage.targets["time"] for stage in split.stages.values()]
    assert (split.protocol["split"], sum(split.counts.values())) == ("time", 400)
    assert times[0].max() < times[1].min() <= times[1].max() < times[2].min()
    assert abs(len(times[0]) - 280) <= 4 and abs(len(times[2]) - 60) <= 4
    for stage, own in zip(split.stages.values(), times, strict=True):
        assert stage.graph.num_edges == (graph.edge_attrs["edge_time"] <= own.max()).sum()
    assert set().union(*map(items_of, split.stages.values())) == pairs_of(events())


def test_an_event_listed_both_ways_is_one_link_and_a_repeated_one_two():
    edges = both_ways([(0, 1), (0, 1), (1, 2), (2, 3), (3, 4)])
    graph = Graph(edges, edge_attrs={"edge_time": [1, 1, 2, 3, 4] * 2})
    split = LinkTask().split(graph)
    assert (split.counts, split.protocol["directed"]) == ({"train": 3, "val": 1, "test": 1}, False)


@pytest.mark.parametrize(("times", "timed"), [([1, 2, 3, 4], True), ([4, 2, 3, 1], False)])
def test_a_given_split_has_cut_offs_if_it_follows_time(times, timed):
    graph = given([[0, 1, 2, 3], [1, 2, 3, 4]], [0, 0, 1, 2], edge_time=times)
    assert LinkTask().has_cutoffs(graph) == timed
    assert ("static" in LinkTask().split(graph).protocol["messages"]) != timed


def test_with_times_on_nodes_a_link_comes_with_its_later_end():
    pairs = random_pairs(40, 200).flip(0)
    graph = Graph(
        pairs, num_nodes=40, node_attrs={"node_time": torch.arange(40)}
    ).with_reverse_edges()
    data = GraphDataModule(graph, LinkTask(rank_against="shared"))
    stage = data.split.stages["test"]
    assert torch.equal(stage.targets["time"], stage.items[:, 0])
    batch = next(iter(data.test_dataloader()))
    assert (batch.n_id[batch.edge_index].amax(0) < batch.cutoff[batch.edge_index[1]]).all()


def test_each_source_is_split_by_its_own_times():
    time = torch.randperm(180)
    graph = shop(6, 40, 180, edge_attrs={"edge_time": time})
    split = LinkTask(split="per_source", fractions=[0.7, 0.1, 0.2]).split(graph)
    edges = zip(graph.csr.col.tolist(), graph.csr.row.tolist(), strict=True)
    when = dict(zip(edges, graph.edge_attrs["edge_time"].tolist(), strict=True))
    for user in range(6):
        own = [
            [when[pair] for pair in items_of(s) if pair[0] == user] for s in split.stages.values()
        ]
        assert max(own[0]) < min(own[1]) <= max(own[1]) < min(own[2])
        assert abs(len(own[0]) - 0.7 * sum(map(len, own))) <= 0.5
    assert "static" in split.protocol["messages"]
    assert pairs_of(split.stages["test"].graph) == set(items_of(split.stages["train"]))


def test_users_and_items_may_share_ids(tmp_path):
    rows = [f"{user},{item}" for user in range(5) for item in range(3) if (user + item) % 3 != 2]
    (tmp_path / "edges.csv").write_text("\n".join(["user,item", *rows]))
    graph = TablesDataset("edges.csv", source_type="user", target_type="item", verbose=False).load()
    task = LinkTask(num_negatives=20, fractions=[0.6, 0.2, 0.2])
    split, seen = task.split(graph), set()
    for stage in split.stages.values():
        pairs = grid(step(task, stage))[0]
        ends = [graph.identify(pairs[..., end].flatten()) for end in (0, 1)]
        assert [set(end["type"].to_pylist()) for end in ends] == [{"user"}, {"item"}]
        seen |= {",".join(graph.identify(link)["id"].to_pylist()) for link in stage.items}
    assert seen == set(rows) and "0,0" in seen


def test_users_and_items_without_types_get_a_warning():
    graph = shop(30, 30, 300)
    with pytest.warns(GraphWarning, match="source_type"):
        LinkTask().split(Graph(graph.as_batch().edge_index))


def test_temporal_data_is_accepted():
    source, target = torch.arange(60) % 5, 5 + torch.arange(60) % 7
    given = TemporalData(
        src=source, dst=target, t=torch.arange(60), msg=torch.randn(60, 3), y=torch.ones(60)
    )
    graph = Graph.from_pyg(given)
    assert graph.node_attrs["node_type"].tolist() == [0] * 5 + [1] * 7
    assert torch.equal(graph.edge_attrs["edge_attr"], given.msg[graph.e_id])
    assert GraphDataModule(given, LinkTask()).split.counts == {"train": 42, "val": 9, "test": 9}
    given.train_mask, given.test_mask = given.t < 50, given.t >= 50
    assert GraphDataModule(given, LinkTask()).split.counts == {"train": 45, "val": 5, "test": 10}


def test_self_loops_are_links_only_among_several_relations():
    edges = torch.cat([ring(40).as_batch().edge_index, torch.arange(40).repeat(2, 1)], 1)
    split = LinkTask().split(Graph(edges))
    assert (sum(split.counts.values()), split.protocol["self_loops_not_predicted"]) == (40, 40)
    assert sum(LinkTask().split(triples()).counts.values()) == 260


def test_negatives_stay_within_a_graph_of_a_collection():
    edges = ring(20).as_batch().edge_index
    task = LinkTask(num_negatives=5)
    stage = task.split(Graph(torch.cat([edges, edges + 20], 1), graph_ptr=[0, 20, 40])).stages[
        "train"
    ]
    pairs = grid(step(task, stage))[0]
    assert torch.equal(pairs[..., 0] // 20, pairs[..., 1] // 20)


@pytest.mark.parametrize(
    ("options", "graph", "message"),
    [
        ({"split": "time"}, ring, "needs times"),
        ({"split": "given"}, ring, "no edge_split"),
        ({"relation": "buys"}, ring, "no types"),
        ({"scorer": "history"}, ring, "needs a split by time"),
        ({"negatives": "historical"}, ring, "needs a split by time"),
        ({"negatives": "inductive"}, events, "is for evaluation"),
        ({"eval_negatives": "dynamic"}, ring, "depend on the model"),
        (
            {"negatives": {"class_path": "hard", "init_args": {"kind": "pagerank"}}},
            events,
            "future",
        ),
        ({"val_messages": True}, events, "no effect"),
        ({"recall_at": [5], "rank_against": "own"}, ring, "recall_at needs"),
        ({"hits_at": [0]}, ring, "hits_at"),
        ({"region_share": 1}, ring, "region_share"),
        ({}, lambda: ring(4), "split has none of the 4"),
        ({}, lambda: Graph([[0, 1], [0, 1]]), "no edge between two nodes"),
        ({}, lambda: given([[0, 1], [1, 2]], [0, -1]), "1 - 2 is in no split"),
        ({}, lambda: given([[0, 1], [1, 2]], [0, 3]), "0, 1 or 2"),
        ({"fractions": [0.5, 0.25, 0.25]}, lambda: given([[0], [1]], [0]), "no effect"),
        ({}, lambda: Graph([[0], [1]], edge_attrs={"edge_time": [np.nan]}), "NaN"),
        (
            {},
            lambda: Graph(
                [[0], [1]], edge_attrs={"edge_time": [3]}, node_attrs={"node_time": [0, 5]}
            ),
            "before its own time, 5",
        ),
    ],
)
def test_what_cannot_work_is_refused(options, graph, message):
    with pytest.raises(InputError, match=message):
        LinkTask(**options).split(graph())


def growing(count=400):
    """Each node links to four random older ones: rows of (older, newer)."""
    newer = torch.arange(10, count).repeat_interleave(4)
    return torch.stack([(torch.rand(len(newer)) * newer).long(), newer])


def test_a_link_that_comes_with_a_node_is_asked_from_that_node():
    edges, times = growing(), {"node_time": torch.arange(400)}
    task = LinkTask("dot")
    for stage in task.split(Graph(both_ways(edges.t().tolist()), node_attrs=times)).stages.values():
        links = grid(step(task, stage))[0][:, 0]
        assert (links[:, 0] > links[:, 1]).all()
    with pytest.warns(GraphWarning, match="being new gives a link away"):
        task.split(Graph(edges, node_attrs=times))


@pytest.mark.parametrize("split", ["random", "time", "per_source"])
def test_the_source_of_an_undirected_link_is_not_its_lower_id(split):
    graph = undirected(100, 2000, edge_attrs={"edge_time": torch.arange(2000).repeat(2)})
    items = LinkTask(split=split).split(graph).stages["test"].items
    assert 0.4 < (items[:, 0] < items[:, 1]).float().mean() < 0.6


@pytest.mark.parametrize("both_split", [False, True])
def test_a_mirror_of_any_name_is_held_out_or_hidden_without_naming_the_target(both_split):
    data, edges = HeteroData(), random_pairs(12, 40)
    data["user"].num_nodes = data["item"].num_nodes = 12
    data["user", "buys", "item"].edge_index = edges
    data["item", "sold_to", "user"].edge_index = edges.flip(0)
    for store in data.edge_stores[: 1 + both_split]:
        store.edge_split = torch.tensor([0] * 30 + [1] * 5 + [2] * 5)
    task = LinkTask()
    stage = task.split(Graph.from_pyg(data)).stages["train"]
    assert stage.graph.num_edges == 60
    assert stage.graph.as_batch(step(task, stage, [0])).num_edges == 58


def test_held_out_rows_do_not_decide_the_direction():
    pairs = random_pairs(12, 30)
    edges = torch.cat([pairs, pairs[:, :20].flip(0)], 1)
    split = LinkTask().split(given(edges, [0] * 20 + [1] * 5 + [2] * 5 + [0] * 20))
    assert (split.counts["train"], split.protocol["directed"]) == (20, False)


def test_a_given_split_that_nearly_follows_time_gets_a_warning():
    time = torch.arange(60).index_fill(0, torch.tensor(0), 41)
    with pytest.warns(GraphWarning, match="nearly follows time.* at 41"):
        LinkTask().split(
            Graph(
                random_pairs(40, 60),
                edge_attrs={"edge_split": [0] * 40 + [1] * 10 + [2] * 10, "edge_time": time},
            )
        )


def test_negatives_that_the_split_makes_easy_are_reported():
    split = LinkTask(num_eval_negatives=50).split(triples())
    stage, joined = split.stages["test"], unordered(items_of(split.stages["train"]))
    pairs = stage.targets["negatives"].view(-1, 2).tolist()
    share = np.mean([frozenset(pair) in joined for pair in pairs])
    assert split.protocol["share_of_negatives_with_joined_ends"]["test"] == pytest.approx(share)
    assert f"{share:.0%} of the test's negatives are easy" in split.note
