from collections import Counter
from itertools import combinations

import numpy as np
import pytest
import torch
from helpers import both_ways, built_in, label
from link_graphs import events, grid, items_of, pairs_of, shop, step, triples, undirected

from lightning_gnn import Graph, GraphWarning, InputError
from lightning_gnn.tasks import LinkTask
from lightning_gnn.tasks.link import (
    DegreeNegatives,
    HardNegatives,
    NegativeSampler,
    UniformNegatives,
)


class Careless(NegativeSampler):
    def propose(self, queries, random):
        return random.integers(-1, queries.graph.num_nodes, size=(len(queries), 2))


class Stubborn(NegativeSampler):
    def propose(self, queries, random):
        return queries.target


CASES = [(name, {}) for name in built_in("negative_samplers")] + [
    ("uniform", {"keep_source": False}),
    ("historical", {"keep_source": False}),
    ("hard", {"kind": "pagerank"}),
]
GRAPHS = {
    "undirected": undirected,
    "shop": shop,
    "triples": triples,
    "events": lambda: events(born=True),
}


def made(case):
    return NegativeSampler.create({"class_path": case[0], "init_args": case[1]})


def queries_of(graph, stage="train", region=None, **options):
    own = LinkTask(**options).split(graph).stages[stage]
    return own.queries(np.arange(len(own)), region=region)


def links_of(graph, stages):
    found = set()
    for stage in map(LinkTask().split(graph).stages.get, stages):
        times = stage.targets.get("time", torch.zeros(len(stage), dtype=torch.long)).tolist()
        back = stage.known.links.directed
        for (u, v), r, t in zip(
            items_of(stage), stage.targets["relation"].tolist(), times, strict=True
        ):
            found |= {(u, 2 * r, v, t), (v, 2 * r + back, u, t)}
    return found


@pytest.mark.parametrize("kind", GRAPHS)
@pytest.mark.parametrize(
    "own",
    [*map(made, CASES), Careless(), Stubborn()],
    ids=[*map(label, CASES), "careless", "stubborn"],
)
def test_a_negative_has_the_right_type_exists_and_is_no_known_link(kind, own):
    graph, timed = GRAPHS[kind](), kind == "events"
    if own.needs_time not in (None, timed):
        with pytest.raises(InputError, match="time|future"):
            own.check("negatives", min(own.stages), timed)
        return
    region = None if timed else np.flatnonzero(np.arange(graph.num_nodes) % 4)
    queries = queries_of(graph, "val", region)
    queries = queries if timed else queries[np.isin(queries.source, region)]
    found, known = own.sample(queries, 6, 0).pairs, links_of(graph, ["train", "val"])
    assert (found == own.sample(queries, 6, 0).pairs).all()
    assert (found != own.sample(queries, 6, 1).pairs).any()
    types = graph.node_attrs.get("node_type", torch.zeros(graph.num_nodes))
    for i, row in enumerate(found.tolist()):
        time = queries.time[i] if timed else 0
        for u, v in row:
            assert min(u, v) >= 0 and (u != v or kind == "triples")
            assert (u, queries.relation[i], v, time) not in known
            assert (types[u], types[v]) == (types[queries.source[i]], types[queries.target[i]])
            assert graph.node_attrs["node_time"][[u, v]].max() <= time if timed else u % 4 and v % 4


def test_training_is_filtered_by_training_links_only_and_events_by_their_own_time():
    graph, task = undirected(20, 120), LinkTask(num_negatives=60)
    stages = task.split(graph).stages
    drawn = {
        tuple(pair) for pair in grid(step(task, stages["train"]))[0][:, 1:].flatten(0, 1).tolist()
    }
    assert drawn >= set(items_of(stages["test"]))
    assert not drawn & pairs_of(stages["train"].graph)
    queries = queries_of(events())
    drawn = UniformNegatives().sample(queries, 20, 0).pairs
    assert len({tuple(pair) for pair in drawn.reshape(-1, 2).tolist()} & pairs_of(events())) > 100


def shares(own, queries, row=0, count=20_000):
    found = own.sample(queries[np.array([row])], count, 0).pairs[0, :, 1]
    return np.bincount(found, minlength=queries.graph.num_nodes) / count


def assert_drawn_by(found, weights):
    assert np.abs(found - weights / weights.sum()).max() < 0.012
    assert not found[weights == 0].any()


@pytest.mark.parametrize(
    "own",
    [UniformNegatives(), Stubborn(), DegreeNegatives(2), HardNegatives()],
    ids=lambda own: type(own).__name__,
)
def test_the_chances_on_a_static_graph(own):
    queries = queries_of(undirected(16, 60))
    matrix, source = np.zeros((16, 16)), queries.source[0]
    matrix[tuple(zip(*pairs_of(queries.graph), strict=True))] = 1
    walk = matrix / matrix.sum(1, keepdims=True)
    weights = {DegreeNegatives: matrix.sum(1) ** 2, HardNegatives: (walk @ walk)[source]}
    allowed = (matrix[source] == 0) & (np.arange(16) != source)
    assert_drawn_by(shares(own, queries), weights.get(type(own), 1) * allowed)


def test_hard_negatives_by_pagerank_and_between_two_types():
    chain = Graph(both_ways([(i, i + 1) for i in range(199)] + [(i, i + 2) for i in range(198)]))
    queries = queries_of(chain)
    found, filled = HardNegatives("pagerank", 8).sample(queries, 3, 0)
    assert (
        np.mean(np.abs(found[..., 0] - found[..., 1]) <= 10)
        > 0.97
        > 0.03
        > filled / found[..., 0].size
    )
    queries = queries_of(shop(40, 40, 200))
    assert HardNegatives().sample(queries, 1, 0).filled < 0.1 * len(queries)


@pytest.mark.parametrize("name", ["degree", "hard", "historical", "inductive"])
def test_the_chances_among_events_are_as_of_the_query(name):
    graph = events(12, 500)
    queries = queries_of(graph, "test")
    row = int(queries.time.argsort()[len(queries) * 2 // 3])
    source, time, batch = queries.source[row], queries.time[row], graph.as_batch()
    (u, v), times = batch.edge_index.numpy(), batch.edge_time.numpy()
    counts = np.zeros((12, 12))
    np.add.at(counts, (u[times < time], v[times < time]), 1)
    simple = counts + counts.T > 0
    walk = simple / simple.sum(1, keepdims=True)
    weights = {
        "degree": (counts + counts.T).sum(1) ** 0.75,
        "hard": (walk @ walk)[source],
        "historical": counts[source] > 0,
        "inductive": np.ones(12),  # every pair here was seen in training
    }[name] * (np.arange(12) != source)
    weights[v[(u == source) & (times == time)]] = 0
    assert_drawn_by(shares(NegativeSampler.create(name), queries, row), weights)


def test_inductive_negatives_were_first_seen_in_the_stage_and_shortfalls_are_reported():
    edges = [[0] * 8, [1, 2, 1, 3, 4, 1, 5, 6]]
    attrs = {"edge_time": list(range(8)), "edge_split": [0, 0, 1, 1, 2, 2, 2, 2]}
    task = LinkTask(eval_negatives="inductive", num_eval_negatives=30)
    split = task.split(Graph(edges, num_nodes=50, edge_attrs=attrs))
    drawn = [set(row) for row in split.stages["test"].targets["negatives"][:, 0, :, 1].tolist()]
    assert drawn[1:] == [{4}, {4}, {4, 5}] and len(drawn[0]) > 10
    assert split.protocol["share_of_negatives_drawn_uniformly"] == {"val": 1, "test": 0.25}
    assert "25% in test are uniform" in split.note


def test_in_batch_negatives_need_no_more_vectors():
    task = LinkTask(negatives="in_batch", num_negatives=3)
    pairs = grid(step(task, task.split(undirected(400, 600)).stages["train"], range(0, 500, 10)))[0]
    assert torch.isin(pairs[:, 1:, 1], pairs[:, 0, 1]).all()


def nearly_complete(missing):
    pairs = [pair for pair in combinations(range(5), 2) if pair not in missing]
    stages = [{(0, 2): 1, (1, 3): 2, (2, 4): 2}.get(pair, 0) for pair in pairs]
    return Graph(both_ways(pairs), edge_attrs={"edge_split": stages * 2})


def test_the_only_missing_pair_is_the_only_negative_and_other_sources_are_skipped():
    with pytest.warns(GraphWarning, match="link.s. are skipped"):
        split = LinkTask(num_eval_negatives=9, both_ends=True).split(nearly_complete([(0, 1)]))
    assert sorted(split.stages["test"].items[0].tolist()) == [1, 3]
    drawn = split.stages["test"].targets["negatives"].view(-1, 2).tolist()
    assert Counter(map(tuple, drawn)) == {(1, 0): 9, (-1, -1): 9}
    assert split.protocol["skipped_without_negative"] == {"test": 1}


@pytest.mark.filterwarnings("ignore:.*are skipped")
def test_a_complete_graph_is_refused():
    with pytest.raises(InputError, match="complete graph"):
        LinkTask().split(nearly_complete([]))


def test_a_plugin_that_gives_nonsense_is_named():
    class Wrong(NegativeSampler):
        def propose(self, queries, random):
            return queries.target + 1000

    with pytest.raises(InputError, match="Wrong.propose gave"):
        Wrong().sample(queries_of(undirected()), 1, 0)


def write(name, rows, header="source,target"):
    with open(name, "w") as file:
        file.write("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return name


def test_negatives_from_files():
    graph = undirected()
    stages = LinkTask().split(graph).stages
    rows = {
        name: stages[name].targets["negatives"].view(-1, 2).tolist() for name in ("val", "test")
    }

    def split(test, **options):
        files = {"val": write("val.csv", rows["val"]), "test": write("test.csv", test)}
        return LinkTask(negatives_file=files, **options).split(graph).stages["test"]

    shared = split(rows["test"][:7]).targets["negatives"][:, 0, 0, :2]
    assert shared[shared[:, 0] >= 0].tolist() == rows["test"][:7] and len(shared) == 30
    listed = {name: stage.items.sort().values[:, 0].tolist() for name, stage in stages.items()}
    free = {
        u: [v for v in range(60) if v != u and (u, v) not in pairs_of(graph)] for u in range(60)
    }
    rows = {name: [[u, free[u][i]] for i, u in enumerate(listed[name])] for name in rows}
    own = split(rows["test"], rank_against="own")
    for (source, _), found in zip(
        items_of(own), own.targets["negatives"][:, 0, :, :2].tolist(), strict=True
    ):
        assert [row for row in found if row[0] >= 0] == [
            row for row in rows["test"] if row[0] == source
        ]
    with pytest.raises(InputError, match="Row 2 of the test negatives is a link"):
        split([rows["test"][0], items_of(stages["train"])[0]])
    with pytest.raises(InputError, match="Row 1 of the test negatives.*the target '99' is no node"):
        split([[1, 99]])


def test_negatives_of_events_from_files_go_by_source_and_time():
    graph, files = events(), {}
    stages = LinkTask().split(graph).stages
    for name in ("val", "test"):
        own = stages[name].targets
        rows = torch.cat([own["negatives"].view(-1, 2), own["time"][:, None]], 1)
        files[name] = write(f"{name}.csv", rows.tolist(), "source,target,time")
    found = LinkTask(negatives_file=files).split(graph).stages["test"].targets["negatives"]
    assert (found[..., :2] == stages["test"].targets["negatives"]).all(3).any(2).all()
    write("val.csv", [[0, 20]])
    with pytest.raises(InputError, match="column time"):
        LinkTask(negatives_file=files).split(graph)
