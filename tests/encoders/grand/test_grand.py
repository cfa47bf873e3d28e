import pytest
import torch
from helpers import both_ways, random_edges, random_graph
from torch import nn
from torch.testing import assert_close
from torch_geometric.utils import coalesce

from lightning_gnn import Graph, GraphWarning, InputError, Seeds
from lightning_gnn.algorithms import largest_component, pagerank_top_k
from lightning_gnn.encoders import GRAND
from lightning_gnn.encoders.grand.attention import SCORES
from lightning_gnn.samplers import NeighborSampler
from lightning_gnn.solvers import Series


def grand(graph, **options):
    model = GRAND(hidden=6, heads=2, attention_dim=8, **options).double().build(graph.spec).eval()
    for parameter in model.attention.parameters():
        nn.init.uniform_(parameter, *((0.5, 2) if parameter.dim() == 0 else (-1, 1)))
    return model


def matrix(result, size):
    source, target = result.edge_index
    return torch.zeros(size, size).double().index_put((target, source), result.weight, True)


@pytest.mark.parametrize("normalize", ["rows", "columns"])
@pytest.mark.parametrize("normalizer", ["softmax", "squareplus"])
@pytest.mark.parametrize("score", SCORES)
def test_attention_equals_the_dense_formula(score, normalizer, normalize):
    edges = coalesce(random_edges(9, 30))
    weight = torch.rand(edges.shape[1]).double()
    graph = Graph(edges, torch.randn(9, 5).double(), edge_weight=weight)
    model = grand(graph, score=score, normalizer=normalizer, normalize=normalize)
    part, x = model.attention, model.input(graph.features)
    q, k = (layer(x).view(9, 2, 4).transpose(0, 1) for layer in (part.query, part.key))
    if score == "gaussian":
        z = part.amplitude**2 * torch.exp(-(torch.cdist(q, k) ** 2) / (2 * part.length**2))
    elif score == "pearson":
        z = torch.stack([torch.cat(pair).corrcoef()[:9, 9:] for pair in zip(q, k, strict=True)])
    elif score == "cosine":
        z = torch.cosine_similarity(q[:, :, None], k[:, None], dim=3)
    else:
        z = q @ k.mT / {"dot": 2, "dot_paper": 4}[score]
    prior = torch.eye(9).double().index_put((edges[1], edges[0]), weight)
    z = z - z[:, prior > 0].max()
    kernel = prior * (z.exp() if normalizer == "softmax" else (z + (z**2 + 4).sqrt()) / 2)
    expected = (kernel / kernel.sum(2 if normalize == "rows" else 1, keepdim=True)).mean(0)
    assert_close(matrix(model.attention_weights(graph.as_batch()), 9), expected)


def test_the_encoder_is_the_documented_formula():
    graph = random_graph()
    model = grand(graph, time=3.0, augment=2, solver=Series(1e-12))
    a = matrix(model.attention_weights(graph.as_batch()), 20)
    state = torch.matrix_exp(3 * (a - torch.eye(20))) @ model.input(graph.features)
    assert_close(model(graph.as_batch()), state[:, :6].relu())


def test_attention_comes_under_the_users_ids():
    graph, edges = random_graph(), random_edges(20, 60)
    model = grand(graph, variant="nl")
    result = model.attention_weights(graph.as_batch())
    assert result.e_id[:60].tolist() == list(range(60))
    assert torch.equal(result.edge_index[:, :60], edges)
    assert (result.e_id[60:] == -1).all()
    assert torch.equal(*result.edge_index[:, 60:])
    assert not torch.allclose(model.attention_weights(graph.as_batch(), 2.0).weight, result.weight)
    part = model.attention_weights(NeighborSampler([2]).sample(graph, Seeds([3, 9])))
    is_original = part.e_id >= 0
    assert torch.equal(part.edge_index[:, is_original], edges[:, part.e_id[is_original]])


@pytest.mark.parametrize("normalize", ["rows", "columns"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"self_loops": False},
        {"min_attention": 0.3, "self_loops": False},
        {"keep_edges": 0.4},
        {"pagerank_neighbors": 4, "min_attention": 0.05},
    ],
)
def test_a_sums_to_one_however_it_is_wired(normalize, options):
    graph = random_graph(20, 30, edge_weight=torch.arange(30) % 3)
    a = matrix(grand(graph, normalize=normalize, **options).attention_weights(graph.as_batch()), 20)
    assert_close(a.sum(1 if normalize == "rows" else 0), torch.ones(20).double())


def test_pruning_keeps_the_highest_attention():
    graph = Graph(
        both_ways([(i, (i + d) % 10) for i in range(10) for d in (1, 2)]), torch.randn(10, 5)
    )
    model = grand(graph)
    before = model.attention_weights(graph.as_batch()).weight[:40]
    for name, value, expected in [
        ("keep_edges", 0.25, before.topk(10).indices),
        ("min_attention", 0.2, (before >= 0.2).nonzero()[:, 0]),
    ]:
        pruned = grand(graph, **{name: value})
        pruned.load_state_dict(model.state_dict())
        kept = pruned.attention_weights(graph.as_batch()).e_id
        assert kept[kept >= 0].tolist() == sorted(expected.tolist())


def test_pagerank_equals_the_dense_inverse():
    edges, weight = random_edges(30, 70), torch.rand(70).double()
    graph = Graph(edges, num_nodes=30, edge_weight=weight)
    a = torch.zeros(30, 30).double().index_put((edges[1], edges[0]), weight, True)
    walk = a + torch.diag(a.sum(1) == 0)
    exact = 0.2 * torch.linalg.inv(torch.eye(30) - 0.8 * walk / walk.sum(1, keepdim=True))
    csr, score, slot = pagerank_top_k(graph.csr, graph.block.weight, 4, 0.2, 1e-10)
    assert_close(score, exact[csr.row, csr.col].float())
    others = exact - torch.diag(exact.diag())
    expected = (others > others.topk(5).values[:, 4:] + 1e-9) | (a > 0) | torch.eye(30).bool()
    assert sorted(zip(csr.row.tolist(), csr.col.tolist(), strict=True)) == [
        tuple(pair) for pair in expected.nonzero().tolist()
    ]
    assert torch.equal(slot >= 0, a[csr.row, csr.col] > 0)
    assert torch.equal(graph.csr.col[slot[slot >= 0]], csr.col[slot >= 0])


def test_rewiring_uses_only_the_edges_that_a_batch_may_see():
    x = torch.randn(4, 5).double()
    path = Graph(both_ways([(0, 1), (1, 2), (2, 3)]), x)
    model = grand(path, pagerank_neighbors=3)
    model(path.as_batch())  # fills the whole graph's cache
    hidden = model(path.as_batch(Seeds(range(4), hide=[1, 4])))
    assert_close(hidden, model(Graph(both_ways([(0, 1), (2, 3)]), x).as_batch()))


def test_the_largest_component():
    assert largest_component(Graph([[0, 2, 4], [1, 3, 3]], num_nodes=6)).tolist() == [2, 3, 4]


def test_a_detached_source_changes_only_the_input_layers_gradient():
    graph, grads = random_graph(), []
    for detach in (False, True):
        torch.manual_seed(0)
        model = grand(graph, source=True, detach_source=detach)
        model.source_weight.data.fill_(0.5)
        model(graph.as_batch()).sum().backward()
        grads.append((model.source_weight.grad, model.input.weight.grad))
    assert_close(grads[0][0], grads[1][0])
    assert not torch.allclose(grads[0][1], grads[1][1])


@pytest.mark.parametrize("solver", ["series", "exponential", "euler", "implicit", "dopri5"])
def test_one_integration_gives_what_each_time_gives_once_it_is_adopted(solver):
    graph, variant = random_graph(), "l" if solver == "series" else "nl"
    model = grand(graph, variant=variant, time=2.5, solver=solver, select_time=True)
    plain = model(graph.as_batch())
    result = dict(model.alternatives(graph.as_batch()))
    assert (min(result), max(result), len(result)) == (1 / 8, 3, 24)
    slack = {"series": 1e-3, "dopri5": 5e-2}.get(solver, 1e-3)
    assert_close(result[1], plain, rtol=0, atol=slack)
    for factor in (0.375, 1.5, 3):
        model.adopt(factor)
        assert model.protocol() == {"selected_time": 2.5 * factor}
        assert_close(model(graph.as_batch()), result[factor], rtol=0, atol=slack)


def test_dropping_every_edge_gets_a_warning():
    graph = random_graph(10, 200)
    model = GRAND(min_attention=0.5).build(graph.spec)
    with pytest.warns(GraphWarning, match="drops every edge"):
        model(graph.as_batch())
    assert model.statistics()["edges_kept"] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variant": "nl", "solver": "series"}, "needs variant='l'"),
        ({"gradient": "adjoint"}, "solver series, gradient='adjoint'"),
        ({"solver": "explicit_adams", "gradient": "checkpoint"}, "'direct', 'adjoint'"),
        ({"solver": "dopri"}, "Did you mean 'dopri"),
        ({"time": 0}, "time=0"),
        ({"keep_edges": 1.5}, "keep_edges"),
        ({"detach_source": True}, "no effect"),
        ({"attention_dim": 6}, "does not divide"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        GRAND(**options)
