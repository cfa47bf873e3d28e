"""Scorers, losses and metrics against dense formulas."""

from collections import defaultdict

import lightning as L
import networkx as nx
import numpy as np
import pytest
import torch
from helpers import STOCK, built_in
from link_graphs import events, grid, items_of, shop, step, triples, undirected
from scipy.stats import rankdata
from sklearn.metrics import average_precision_score, ndcg_score, roc_auc_score
from torch.nn import functional
from torch.testing import assert_close
from torch_geometric.nn import LightGCN

from lightning_gnn import Graph, GraphDataModule, GraphModule, InputError
from lightning_gnn.encoders import GCN, MLP
from lightning_gnn.samplers import TemporalSampler
from lightning_gnn.tasks import LinkTask
from lightning_gnn.tasks.link import (
    CommonNeighborsScorer,
    DotScorer,
    DynamicNegatives,
    Pairs,
    Scorer,
    all_candidates,
    objective,
)
from lightning_gnn.tasks.link.neighbors import Neighbors


class Table(Scorer):
    """Looks each pair up, under the nodes' own numbers."""

    reads_relations = bilinear = True

    def __init__(self, scores):
        super().__init__()
        self.scores = scores

    def make_weights(self, width, relations, symmetric):
        pass

    def context(self, graph, pairs):
        return Pairs(
            **vars(pairs) | {"features": self.scores[pairs.relation, pairs.source, pairs.target]}
        )

    def forward(self, vectors, pairs):
        return pairs.features


def scored(graph, task, **options):
    data = GraphDataModule(graph, task, **options)
    model = GraphModule(MLP(hidden=4))
    L.Trainer(**STOCK).test(model, data, verbose=False)
    return model.latest["test"].metrics, data.split.stages


def random_table(graph, levels=None):
    scores = torch.randn(6, graph.num_nodes, graph.num_nodes)
    return scores if levels is None else (scores * levels).round()


def test_ties_take_their_mean_rank():
    task = LinkTask(Table(torch.zeros(2, 60, 60)), num_eval_negatives=99)
    found = scored(undirected(), task)[0]
    assert (found["mrr"], found["hits@10"], found["auroc"]) == (pytest.approx(1 / 50.5), 0, 0.5)
    assert "hits@100" not in found


@pytest.mark.parametrize("rank_against", ["own", "shared", "all"])
@pytest.mark.parametrize("make", [undirected, events])
def test_a_score_that_is_nan_is_an_error(rank_against, make):
    scores = torch.zeros(2, 60, 60)
    scores[:, :, 7] = torch.nan
    with pytest.raises(InputError, match="NaN"):
        scored(make(), LinkTask(Table(scores), rank_against=rank_against, num_eval_negatives=4))


@pytest.mark.parametrize("rank_against", ["own", "shared"])
def test_metrics_against_sampled_negatives(rank_against, monkeypatch):
    monkeypatch.setattr(objective, "CHUNK_ELEMENTS", 100)
    table = random_table(undirected(), 2)
    found, stages = scored(
        undirected(),
        LinkTask(Table(table), num_eval_negatives=7, rank_against=rank_against, hits_at=[3]),
    )
    links = table[0][tuple(stages["test"].items.t())]
    others = table[0][tuple(stages["test"].targets["negatives"][:, 0].long().unbind(2))]
    labels, pooled = [1] * 30 + [0] * 210, torch.cat([links, others.flatten()])
    rivals = others if rank_against == "own" else others.flatten().expand(30, -1)
    ranks = rankdata(-torch.cat([links[:, None], rivals], 1), axis=1)[:, 0]
    expected = {
        "auroc": roc_auc_score(labels, pooled),
        "ap": average_precision_score(labels, pooled),
    }
    expected |= {"mrr": np.mean(1 / ranks), "hits@3": np.mean(ranks <= 3)}
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def by_hand(stages, score, loops, both_ends, graph):
    """Filtered ranks, and each query's list."""
    known, lists = defaultdict(set), defaultdict(list)
    types, born = (
        graph.node_attrs.get(name, torch.zeros(graph.num_nodes))
        for name in ("node_type", "node_time")
    )
    for stage in stages.values():
        times = stage.targets.get("time", torch.zeros(len(stage))).tolist()
        for (u, v), r, t in zip(
            items_of(stage), stage.targets["relation"].tolist(), times, strict=True
        ):
            for side, (a, b) in enumerate([(u, v), (v, u)]):
                query = a, 2 * r + side * stage.known.links.directed, t
                known[query].add(b)
                if stage.name == "test" and (both_ends or not side):
                    lists[query].append(b)
    ranks, recalls, gains = [], [], []
    for (a, r, t), answers in lists.items():
        fits = (types == types[answers[0]]) & (born <= t)
        rest = [
            score(a, r, n, t)
            for n in fits.nonzero()[:, 0].tolist()
            if n not in known[a, r, t] and (loops or n != a)
        ]
        own = [score(a, r, b, t) for b in answers]
        ranks += [rankdata(-np.array([each, *rest]))[0] for each in own]
        recalls.append(np.mean(rankdata(-np.array(own + rest))[: len(own)] <= 5))
        gains.append(
            ndcg_score([[1] * len(own) + [0] * len(rest)], [own + rest], k=5) if rest else 1
        )
    ranks = np.array(ranks)
    return {
        "mrr": np.mean(1 / ranks),
        "hits@3": np.mean(ranks <= 3),
        "recall@5": np.mean(recalls),
        "ndcg@5": np.mean(gains),
    }


@pytest.mark.parametrize("levels", [None, 2], ids=["distinct", "tied"])
@pytest.mark.parametrize("kind", ["undirected", "shop", "triples", "events"])
def test_metrics_against_all_candidates_and_the_baseline(kind, levels, monkeypatch):
    monkeypatch.setattr(all_candidates, "CHUNK_ELEMENTS", 100)
    graph = {
        "undirected": undirected,
        "shop": shop,
        "triples": triples,
        "events": lambda: events(born=True),
    }[kind]()
    table = random_table(graph, levels)
    task = LinkTask(Table(table), hits_at=[3], recall_at=[5], fractions=[0.6, 0.1, 0.3])
    found, stages = scored(graph, task)
    rules = kind == "triples", kind in ("undirected", "triples"), graph
    expected = by_hand(stages, lambda a, r, b, t: float(table[r, a, b]), *rules)
    if levels or kind == "events":  # scikit-learn averages the gains of ties, not their ranks
        del expected["ndcg@5"]
    assert {name: found[name] for name in expected} == pytest.approx(expected)

    train, near = stages["train"], nx.Graph(items_of(stages["train"]))
    near.add_nodes_from(range(graph.num_nodes))
    batch = graph.as_batch()

    def baseline(a, r, b, t):
        if kind == "undirected":
            return np.float32(next(nx.adamic_adar_index(near, [(a, b)]))[2])
        if kind == "events":
            return float(
                (
                    (batch.edge_index.t() == torch.tensor([a, b])).all(1) & (batch.edge_time < t)
                ).any()
            )
        return int(((train.items[:, 1 - r % 2] == b) & (train.targets["relation"] == r // 2)).sum())

    if levels is None:
        expected = by_hand(stages, baseline, *rules)
        assert [found[f"baseline/{name}"] for name in ("mrr", "recall@5")] == pytest.approx(
            [expected["mrr"], expected["recall@5"]]
        )


def test_the_sampled_baseline_and_the_share_of_unseen_nodes():
    found, stages = scored(undirected(150, 300), LinkTask(num_eval_negatives=3))
    near, test = nx.Graph(items_of(stages["train"])), stages["test"]
    assert (
        0
        < found["unseen"]
        == pytest.approx(np.mean([u not in near or v not in near for u, v in items_of(test)]))
    )
    near.add_nodes_from(range(150))
    pairs = items_of(test) + test.targets["negatives"].view(-1, 2).tolist()
    scores = [np.float32(score) for *_, score in nx.adamic_adar_index(near, pairs)]
    assert found["baseline/auroc"] == pytest.approx(roc_auc_score([1] * 30 + [0] * 90, scores))


@pytest.mark.parametrize("loss", ["bce", "bpr", "softmax"])
@pytest.mark.parametrize("negatives", ["uniform", DynamicNegatives(5)], ids=["uniform", "dynamic"])
def test_losses(loss, negatives):
    graph, table = undirected(), random_table(undirected())
    task = LinkTask(Table(table), loss, negatives=negatives, num_negatives=3)
    data = GraphDataModule(graph, task)
    model, seeds = (
        GraphModule(MLP(hidden=4), task).build(data.spec),
        step(task, data.split.stages["train"]),
    )
    scores = table[0][tuple(grid(seeds)[0].unbind(2))]
    assert scores.shape[1] == (4 if negatives == "uniform" else 16)
    link, others = scores[:, :1], scores[:, 1:].topk(3).values
    expected = {
        "bce": -(link.sigmoid().log()[:, 0] + (1 - others.sigmoid()).log().mean(1)) / 2,
        "bpr": -(link - others).sigmoid().log().mean(1),
        "softmax": functional.cross_entropy(
            torch.cat([link, others], 1), torch.zeros(255).long(), reduction="none"
        ),
    }
    assert_close(model.objective(model.encoder, graph.as_batch(seeds))["loss"], expected[loss])


def built(name, symmetric=False, **options):
    scorer = Scorer.create({"class_path": name, "init_args": options})
    scorer.make_weights(5, 4, symmetric)
    return scorer.double().eval()


def apply(scorer, graph, vectors, source, target, relation=0):
    ones = torch.ones(len(source), 1, dtype=torch.long)
    pairs = scorer.context(graph, Pairs(source, target, relation * ones, 60 * ones))
    return scorer(scorer.transform(vectors), pairs)


@pytest.mark.parametrize("name", built_in("scorers"))
def test_a_pair_scores_the_same_in_any_grid_and_if_undirected_in_both_orders(name):
    graph, vectors = events(), torch.randn(30, 5).double()
    scorer, nodes = built(name, symmetric=True), torch.arange(30)
    table = apply(scorer, graph, vectors, nodes[:, None], nodes[None])
    assert_close(table, table.t())
    assert table.std() > 1e-3
    for count in (2, 20):
        source, target = torch.randint(30, (2, 9, count))
        assert_close(apply(scorer, graph, vectors, source, target), table[source, target])
        assert_close(
            apply(scorer, graph, vectors, source[:, :1], target), table[source[:, :1], target]
        )
    for parameter in scorer.parameters():
        parameter.data.normal_()
    other = apply(scorer, graph, vectors, nodes[:, None], nodes[None], 3)
    assert (
        torch.equal(other, apply(scorer, graph, vectors, nodes[:, None], nodes[None]))
        != scorer.reads_relations
    )


def test_the_formulas_of_dot_distmult_and_mlp():
    h, (u, v) = torch.randn(30, 5).double(), torch.randint(30, (2, 9, 1))
    assert_close(apply(built("dot", project=False), None, h, u, v), (h[u] * h[v]).sum(2))
    scorer = built("distmult", project=False)
    assert_close(apply(scorer, None, h, u, v, 3), (h[u] * scorer.relations[3] * h[v]).sum(2))
    scorer = built("mlp")
    weight = torch.cat([*scorer.ends.weight.chunk(2), scorer.product.weight], 1)
    hidden = (torch.cat([h[u], h[v], h[u] * h[v]], 2) @ weight.t()).relu()
    assert_close(apply(scorer, None, h, u, v), scorer.rest[0](hidden)[..., 0])


@pytest.mark.parametrize("way", ["all", "hidden", "before"])
def test_common_neighbours(way):
    graph = events(15, 120)
    batch, (u, v) = graph.as_batch(), np.divmod(np.arange(225), 15)
    hide, time = (
        torch.arange(60) if way == "hidden" else None,
        np.full(225, 40) if way == "before" else None,
    )
    keep = {"all": batch.e_id >= 0, "hidden": batch.e_id >= 60, "before": batch.edge_time < 40}[way]
    near = nx.Graph(batch.edge_index[:, keep].t().tolist())
    found = Neighbors.of(graph).common(u, v, time, hide)
    for pair, own in zip(
        zip(u, v, strict=True), found.col.split(found.counts.tolist()), strict=True
    ):
        assert own.tolist() == sorted(nx.common_neighbors(near, *pair))

    either, counts = Neighbors.of(graph).either(u, v, time, hide)
    for a, b, nodes, sizes in zip(
        u, v, either.col.split(either.counts.tolist()), counts, strict=True
    ):
        left, right = (set(near[end]) - {a, b} for end in (a, b))
        groups = [group.tolist() for group in np.split(nodes.numpy(), sizes.cumsum())]
        assert groups == [sorted(left & right), sorted(left - right), sorted(right - left)]


def test_completion_weighs_a_neighbour_by_its_link_to_the_other_end():
    scorer = CommonNeighborsScorer(hidden=6, completion=0.5)
    scorer.make_weights(4, 2, True)
    graph, h = Graph([[0, 0, 1, 1], [2, 3, 2, 4]]), torch.randn(5, 4)

    def score(u, v, shared):
        return scorer.out(scorer.ends(h[u] * h[v]) + scorer.common(shared))

    shared = h[2] + sum(
        0.5 * score(w, end, 0 * h[0]).sigmoid() * h[w] for w, end in ((3, 1), (4, 0))
    )
    pairs = scorer.context(graph, Pairs(*torch.tensor([0, 1, 0]).view(3, 1, 1)))
    assert torch.allclose(scorer(h, pairs)[0], score(0, 1, shared), atol=1e-6)


def test_the_history_of_a_pair():
    graph = events()
    batch, (u, v) = graph.as_batch(), torch.randint(30, (2, 40, 1))
    v = (u + v % 4 + 1) % 30
    found = (
        built("history")
        .context(graph.with_reverse_edges(), Pairs(u, v, 0 * u, 0 * u + 60))
        .features
    )
    source, target = batch.edge_index
    for a, b, streams in zip(u, v, found[:, 0].tolist(), strict=True):
        masks = [
            (source == a) & (target == b),
            (source == b) & (target == a),
            source == a,
            target == a,
            source == b,
            target == b,
        ]
        for mask, stream in zip(masks, streams, strict=True):
            ages = sorted((60 - batch.edge_time[mask & (batch.edge_time < 60)]).tolist())
            assert stream == [len(ages), [*ages, 0][0], [*ages, 0, 0, 0, 0][3]]


def test_weightless_gcn_is_lightgcn():
    graph = shop().with_reverse_edges()
    ours = GCN(weightless=True, self_loops=False, layers=3, hidden=8).build(graph.spec).eval()
    theirs = LightGCN(27, 8, 3)
    theirs.embedding.weight.data = ours.filled.vectors.data
    assert_close(ours(graph.as_batch()), theirs.get_embedding(graph.as_batch().edge_index))
    assert [name for name, _ in ours.named_parameters()] == ["filled.vectors"]
    with pytest.raises(InputError, match="residual has no effect"):
        GCN(weightless=True, residual=True)


@pytest.mark.parametrize("inclusive", [False, True])
def test_a_source_has_one_history_beside_its_link_and_its_negatives(inclusive):
    graph, task = events().with_reverse_edges(), LinkTask(DotScorer(), num_negatives=4)
    stage = task.split(graph).stages["train"]
    seeds = step(task, stage)
    assert seeds.targets["source"].shape == (len(stage), 1)
    batch = TemporalSampler([-1, -1], inclusive=inclusive).sample(stage.graph, seeds)
    group, ends = batch.batch[batch.edge_index[1]], batch.n_id[batch.edge_index].sort(0).values
    now = batch.edge_time == batch.cutoff[batch.edge_index[1]]
    assert bool(now.any()) == inclusive
    for i in range(0, len(stage), 7):
        own = batch.batch[
            batch.seed_index[torch.cat([seeds.targets[end][i] for end in ("source", "target")])]
        ]
        target = (ends == stage.items[i].sort().values[:, None]).all(0)
        assert not (torch.isin(group, own) & now & target).any()
