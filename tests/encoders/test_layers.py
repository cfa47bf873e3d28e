"""With equal weights, each layer equals PyG's."""

import pytest
import torch
import torch_geometric.nn as pyg
from helpers import both_ways, random_edges, random_graph
from torch import nn
from torch.testing import assert_close
from torch_geometric.utils import add_remaining_self_loops, coalesce, scatter

from lightning_gnn import Graph, InputError, Seeds
from lightning_gnn.encoders import GAT, GCN, GIN, MLP, RGCN, GraphSAGE, PyGEncoder
from lightning_gnn.samplers import NeighborSampler

BARE = {"hidden": 6, "layers": 1, "dropout": 0, "activate_last": False}
LINEAR = {"linear.weight": "lin.weight", "linear.bias": "bias"}
SAGE = {
    "neighbors.weight": "lin_l.weight",
    "neighbors.bias": "lin_l.bias",
    "root.weight": "lin_r.weight",
}
V1 = {"source.weight": "lin.weight", "vectors": "att_dst att_src", "bias": "bias"}
V2 = {"vectors": "att", "bias": "bias"} | {
    f"{ours}.{part}": f"{theirs}.{part}"
    for ours, theirs in (("source", "lin_l"), ("target", "lin_r"))
    for part in ("weight", "bias")
}
GIN_ = {"inner.weight": "nn.0.weight", "inner_bias": "nn.0.bias"}
GIN_ |= {"outer.weight": "nn.2.weight", "outer.bias": "nn.2.bias"}


def gin(**options):
    return pyg.GINConv(nn.Sequential(nn.Linear(5, 6), nn.ReLU(), nn.Linear(6, 6)), **options)


PAIRS = {
    "gcn": lambda: (GCN(**BARE), pyg.GCNConv(5, 6), LINEAR),
    "gcn weighted": lambda: (GCN(**BARE), pyg.GCNConv(5, 6), LINEAR),
    "gcn weighted, no loops": lambda: (
        GCN(self_loops=False, **BARE),
        pyg.GCNConv(5, 6, add_self_loops=False),
        LINEAR,
    ),
    **{
        f"sage {how}": lambda how=how: (
            GraphSAGE(aggregation=how, **BARE),
            pyg.SAGEConv(5, 6, how),
            SAGE,
        )
        for how in ("mean", "sum", "max")
    },
    "gat": lambda: (GAT(heads=2, **BARE), pyg.GATConv(5, 3, 2), V1),
    "gat averaged": lambda: (GAT(heads=4, concat=False, **BARE), pyg.GATConv(5, 6, 4, False), V1),
    "gatv2": lambda: (GAT(heads=2, v2=True, **BARE), pyg.GATv2Conv(5, 3, 2), V2),
    "gin": lambda: (GIN(epsilon=0.25, **BARE), gin(eps=0.25), GIN_),
    "gin learned": lambda: (
        GIN(learn_epsilon=True, **BARE),
        gin(train_eps=True),
        GIN_ | {"epsilon": "eps"},
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_outputs_and_gradients_equal_pygs(path, name):
    ours, theirs, names = PAIRS[name]()
    edges = coalesce(random_edges(12, 40))
    weight = [torch.rand(edges.shape[1]).double()] if "weighted" in name else []
    x, probe = torch.randn(12, 5).double().requires_grad_(), torch.randn(12, 6)
    graph = Graph(edges, x, edge_weight=weight[0] if weight else None)
    layer, theirs = ours.double().build(graph.spec).convs[0], theirs.double()
    assert names.keys() == dict(layer.named_parameters()).keys()

    def counterpart(own, read):
        parts = [read(theirs.get_parameter(other)).flatten() for other in names[own].split()]
        return torch.cat(parts).view_as(layer.get_parameter(own))

    for parameter in theirs.parameters():
        nn.init.normal_(parameter)
    layer.load_state_dict({own: counterpart(own, lambda p: p.data) for own in names})
    copy = x.detach().requires_grad_()
    found, expected = ours(graph.as_batch().replace(x=x)), theirs(copy, edges, *weight)
    ((found + expected) * probe).sum().backward()
    assert_close((found, x.grad), (expected, copy.grad))
    for own in names:
        assert_close(layer.get_parameter(own).grad, counterpart(own, lambda p: p.grad))


def identity_gcn(graph):
    model = GCN(normalization="random_walk", **BARE | {"hidden": graph.spec.num_features})
    nn.init.eye_(model.build(graph.spec).convs[0].linear.weight)
    return model(graph.as_batch())


def test_the_mean_over_self_and_neighbours():
    graph = Graph(both_ways([(0, 1), (1, 2)]), [[1, 0], [1, 1], [0, 1]])
    assert_close(identity_gcn(graph), torch.tensor([[1, 0.5], [2 / 3, 2 / 3], [0.5, 1]]))


def test_the_weighted_random_walk():
    edges, x = coalesce(random_edges(9, 30)), torch.randn(9, 3)
    weight = torch.rand(edges.shape[1])
    (source, target), looped = add_remaining_self_loops(edges, weight, 1.0, 9)
    expected = scatter(looped[:, None] * x[source], target) / scatter(looped, target)[:, None]
    assert_close(identity_gcn(Graph(edges, x, edge_weight=weight)), expected)


@pytest.mark.parametrize("v2", [False, True])
def test_gat_attention_sums_to_one(v2):
    batch = random_graph().as_batch()
    layer = GAT(v2=v2).double().build(batch.graph.spec).convs[0]
    x = batch.x.clone()
    x[:, 0] = 1
    # The first channel of each head's values is 1, so its output is the sum of the weights.
    layer.source.weight.data[::16] = torch.eye(5)[0]
    if v2:
        layer.source.bias.data[::16] = 0
    assert_close(layer(x, batch.block)[:, ::16], torch.ones(20, 4).double())


@pytest.mark.parametrize(
    "model", [GCN(**BARE), GraphSAGE(**BARE), GraphSAGE(aggregation="sum", **BARE)]
)
def test_a_sampled_layer_averages_to_the_exact_one(model):
    graph = Graph([[0, 1, 2, 3, 4], [0] * 5], torch.randn(5, 3))
    model.build(graph.spec)
    batches = (NeighborSampler([2]).sample(graph, Seeds([0]), seed) for seed in range(200))
    each = {frozenset(batch.e_id.tolist()): model(batch) for batch in batches}
    assert len(each) == 10
    assert_close(sum(each.values()) / 10, model(graph.as_batch(Seeds([0]))))


def test_the_stack_is_the_documented_formula():
    graph = random_graph()
    options = {"residual": True, "ego": True, "norm": "layer", "jumping_knowledge": "cat"}
    model = GCN(hidden=6, **options).double().build(graph.spec).eval()
    batch = graph.as_batch()
    x, outputs = batch.x, []
    for ego, conv, skip in zip(model.egos, model.convs, model.skips, strict=True):
        joined = torch.cat([ego(x), conv(x, batch.block)], 1) + skip(x)
        outputs.append(x := nn.functional.layer_norm(joined, [6]).relu())
    assert_close(model(batch), torch.cat(outputs, 1))


@pytest.mark.parametrize(
    ("conv", "arguments"),
    [
        *((name, {}) for name in ("GCNConv", "GATv2Conv", "GINEConv", "EdgeConv", "TAGConv")),
        ("ChebConv", {"K": 2}),
        ("APPNP", {"K": 2, "alpha": 0.1}),
        ("GatedGraphConv", {"num_layers": 2}),
        ("RGCNConv", {"num_relations": 2}),
    ],
)
@pytest.mark.filterwarnings("ignore:The graph has")
def test_the_pyg_encoder_takes_many_kinds_of_convolution(conv, arguments):
    types = {"edge_type": torch.randint(2, (60,))}
    graph = random_graph(edge_attr=torch.rand(60, 3), edge_attrs=types)
    model = PyGEncoder(conv, arguments, hidden=8).build(graph.spec)
    assert model(NeighborSampler().sample(graph, Seeds([3, 1, 4]))).shape == (3, 8)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: GCN(hiden=3), "Did you mean 'hidden'"),
        (lambda: MLP(dropout=1), r"\[0, 1\)"),
        (lambda: GAT(hidden=10, heads=4), "does not divide"),
        (lambda: GIN(layers=0), "at least 1"),
        (lambda: PyGEncoder("GCNconvv"), "Did you mean 'GCNConv'"),
        (lambda: PyGEncoder("GCNConv", {"improve": True}), "improved"),
        (lambda: PyGEncoder("GCNConv", {"cached": True}), "reuse"),
        (lambda: RGCN(bases=2, blocks=2), "Set one of them"),
        (lambda: GCN().build(random_graph(edge_weight=-torch.ones(60)).spec), "negative"),
    ],
)
def test_bad_options(make, message):
    with pytest.raises(InputError, match=message):
        make()
