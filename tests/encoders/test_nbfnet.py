import pandas as pd
import pytest
import torch
from helpers import QUIET, random_edges
from torch.testing import assert_close

from lightning_gnn import (
    Graph,
    GraphDataModule,
    GraphModule,
    GraphWarning,
    InputError,
    Predictor,
    Seeds,
    run,
)
from lightning_gnn.datasets import TablesDataset
from lightning_gnn.encoders import NBFNet
from lightning_gnn.samplers import NeighborSampler
from lightning_gnn.tasks import LinkTask
from lightning_gnn.tasks.link import DistMultScorer, Pairs, by_query


def typed_graph(relations):
    edges = random_edges(12, 40)
    types = {"edge_type": torch.arange(40) % relations} if relations > 1 else {}
    return Graph(edges, torch.randn(12, 3).double(), edge_attrs=types)


def by_formula(encoder, graph, source, query):
    batch = graph.as_batch()
    types = batch.edge_type if "edge_type" in batch else torch.zeros(40, dtype=torch.long)
    boundary = encoder.input(batch.x) + torch.eye(12)[source, :, None] * encoder.queries[query]
    state = boundary
    for relations, update, norm in zip(
        encoder.relations, encoder.updates, encoder.norms, strict=True
    ):
        messages = state[batch.edge_index[0]] * relations(encoder.queries[query]).view(-1, 4)[types]
        total = boundary.index_add(0, batch.edge_index[1], messages)
        state = state + norm(update(torch.cat([state, total], 1))).relu()
    return state


@pytest.mark.parametrize("relations", [1, 3])
@pytest.mark.parametrize("kept", [0, 10**9])
def test_scores_and_gradients_follow_the_formula(relations, kept, monkeypatch):
    monkeypatch.setattr(by_query, "CHUNK_ELEMENTS", 1)
    monkeypatch.setattr(by_query, "KEPT_ELEMENTS", kept)
    graph, scorer = typed_graph(relations), DistMultScorer()
    encoder = NBFNet(4, layers=2, dropout=0).double().build(graph.spec)
    scorer.make_weights(4, 2 * relations, False)
    scorer.double()
    source, target = torch.randint(12, (30, 1)), torch.randint(12, (30, 5))
    relation = torch.randint(2 * relations, (30, 1))

    expected = []
    for u, r, candidates in zip(source[:, 0], relation[:, 0], target, strict=True):
        vectors = scorer.linear(by_formula(encoder, graph, u, r))
        expected.append(vectors[candidates] @ (vectors[u] * scorer.relations[r]))
    seeds = torch.randperm(12)
    batch, place = NeighborSampler([-1, -1]).sample(graph, Seeds(seeds)), seeds.argsort()
    pairs = Pairs(place[source], place[target], relation)
    actual = by_query.QueryScorer(scorer, encoder, batch)(torch.empty(12, 0), pairs)

    weights = [*encoder.parameters(), *scorer.parameters()]
    gradients = (
        torch.autograd.grad(s.square().sum(), weights) for s in (actual, torch.stack(expected))
    )
    assert_close(actual, torch.stack(expected))
    assert_close(*gradients)


def families(count, prefix):
    """Three generations each, in which two steps of ``parent`` make a ``grandparent``."""
    rows = []
    for family in range(count):
        first, second, third = (f"{prefix}{family}-{i}" for i in range(3))
        rows += [(first, "parent", second), (second, "parent", third)]
        rows += [(first, "grandparent", third)]
    return pd.DataFrame(rows, columns=["source", "relation", "target"])


def data_of(triples, **options):
    dataset = TablesDataset(triples, directed=True, verbose=False)
    return GraphDataModule(dataset, **{"add_reverse_edges": True} | options)


def test_it_completes_a_graph_of_entities_that_it_never_saw():
    task = LinkTask(loss="softmax", num_negatives=8, relation="grandparent", directed=True)
    model = GraphModule(NBFNet(8, layers=2), task)
    result = run(model, data_of(families(80, "old")), "run", seed=0, max_epochs=15, **QUIET)
    assert not result.protocol["transductive"]

    new = families(6, "new").iloc[:-1]
    predictor = Predictor.load("run", data_of(new))
    (best,) = predictor.recommend("new5-0", k=1).to_pylist()
    assert best["target"] == "new5-2"
    assert predictor.score([("new5-0", "new5-2")])["score"][0].as_py() == pytest.approx(
        best["score"]
    )
    path = predictor.explain(("new5-0", "new5-2")).edges.slice(0, 2)
    assert sorted(path["source"].to_pylist()) == ["new5-0", "new5-1"]
    added = result.predictor.recommend("new5-0", k=1, edges=new)
    assert added["target"].to_pylist() == ["new5-2"]
    with pytest.raises(InputError, match="no single one"):
        predictor.embed("new5-0")
    with pytest.raises(InputError, match="nbfnet"):
        predictor.export("model.pt2")


def test_pairings_that_cannot_work_well():
    def fit(data, task="link"):
        run(GraphModule(NBFNet(4, layers=1), task), data, max_epochs=1, **QUIET)

    triples = families(20, "")
    with pytest.warns(GraphWarning, match="follows no edge backwards"):
        fit(data_of(triples, add_reverse_edges=False))
    with pytest.raises(InputError, match="Leave featureless out"):
        fit(data_of(triples, featureless="embeddings"))
    with pytest.raises(InputError, match="static split"):
        fit(data_of(triples.assign(time=range(60))))
    with pytest.raises(InputError, match="Use distmult or mlp"):
        fit(data_of(triples), LinkTask("common_neighbors", relation="parent"))
