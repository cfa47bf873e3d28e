"""Relations, edge features and nodes without features, against PyG and dense formulas."""

import pytest
import torch
from helpers import (
    ENCODERS,
    NEEDS_PYG,
    SMALL_SAMPLERS,
    encoder,
    label,
    random_edges,
    random_graph,
    sampler,
    small_run,
)
from torch import nn
from torch.testing import assert_close
from torch_geometric import nn as pyg
from torch_geometric.data import HeteroData
from torch_geometric.utils import scatter, softmax

from lightning_gnn import Graph, GraphDataModule, GraphWarning, InputError, Seeds
from lightning_gnn.encoders import GAT, GCN, GIN, MPNN, RGCN, inputs, rgcn
from lightning_gnn.samplers import NeighborSampler
from lightning_gnn.training import embed

ONE_LAYER = {"hidden": 8, "layers": 1, "dropout": 0, "activate_last": False}


def typed_graph(width=8):
    types = {"edge_type": torch.tensor([0, 1, 3]).repeat(30)}
    return random_graph(20, 90, width, edge_attr=torch.randn(90, 3).double(), edge_attrs=types)


def built(model, graph):
    with pytest.warns(GraphWarning) if not isinstance(model, MPNN) else torch.enable_grad():
        return model.double().build(graph.spec)


def check(model, graph, reference, *pairs):
    """Outputs agree, and the gradients of the inputs and of the paired parameters."""
    batch = graph.as_batch()
    x, probe = batch.x.clone().requires_grad_(), torch.randn(20, 8).double()
    outputs = model(batch.replace(x=x)), reference(x, batch)
    assert_close(*outputs)
    ours, theirs = (
        torch.autograd.grad((out * probe).sum(), [x, *(pair[side] for pair in pairs)])
        for side, out in enumerate(outputs)
    )
    assert_close([grad.flatten() for grad in ours], [grad.flatten() for grad in theirs])


def tie(*pairs):
    for ours, theirs in pairs:
        theirs.data = ours.data.view(theirs.shape).clone()
    return pairs


@pytest.mark.parametrize("options", [{}, {"bases": 2}, {"blocks": 4}, {"aggregation": "sum"}])
def test_rgcn_is_pygs(path, options):
    graph = typed_graph()
    model = built(RGCN(**ONE_LAYER, **options), graph)
    sizes = options.get("bases"), options.get("blocks"), options.get("aggregation", "mean")
    layer, conv = model.convs[0], pyg.RGCNConv(8, 8, 4, *sizes).double()
    conv.root.data = layer.root.weight.data.t()
    mixes = [(layer.mixes, conv.comp)] * ("bases" in options)
    pairs = tie((layer.weight, conv.weight), (layer.root.bias, conv.bias), *mixes)
    check(model, graph, lambda x, batch: conv(x, batch.edge_index, batch.edge_type), *pairs)


@pytest.mark.parametrize("options", [{}, {"bases": 2}, {"blocks": 4}])
def test_rgcn_on_sparse_features_of_an_odd_width(options):
    x = torch.randn(20, 81).double() * (torch.rand(20, 81) < 0.1)
    graph = Graph(random_edges(20, 90), x, edge_attrs={"edge_type": torch.arange(90) % 3})
    model = RGCN(hidden=8, **options).double().build(graph.spec).eval()
    assert_close(model(graph.as_batch()), model(graph.as_batch().replace(x=x)))


def test_a_sampled_mean_by_relation_is_unbiased_and_forgets_hidden_edges():
    graph = typed_graph()
    model, seeds = built(RGCN(**ONE_LAYER), graph), Seeds(range(5), hide=range(30))
    batch = graph.as_batch()
    kept = batch.e_id >= 30
    rest = Graph(
        batch.edge_index[:, kept], batch.x, edge_attrs={"edge_type": batch.edge_type[kept]}
    )
    exact = model(rest.as_batch())[:5]
    assert_close(model(graph.as_batch(seeds)), exact)
    draws = torch.stack([model(NeighborSampler([2]).sample(graph, seeds, s)) for s in range(400)])
    assert ((draws.mean(0) - exact).abs() <= 4.5 * draws.std(0) / 20 + 1e-6).all()


def test_gin_with_edge_features_is_gine(path):
    graph = typed_graph()
    model = built(GIN(**ONE_LAYER, epsilon=0.5), graph)
    layer, inner = model.convs[0], nn.Linear(8, 8).double()
    conv = pyg.GINEConv(nn.Sequential(inner, nn.ReLU(), nn.Linear(8, 8)), 0.5, edge_dim=3).double()
    pairs = [(layer.inner.weight, inner.weight), (layer.inner_bias, inner.bias)]
    for ours, theirs in ((layer.outer, conv.nn[2]), (layer.edge, conv.lin)):
        pairs += zip(ours.parameters(), theirs.parameters(), strict=True)
    check(model, graph, lambda x, batch: conv(x, batch.edge_index, batch.edge_attr), *tie(*pairs))


@pytest.mark.parametrize("v2", [False, True])
def test_gat_with_edge_features_is_pygs(path, v2):
    graph = typed_graph()
    model = built(GAT(**ONE_LAYER, heads=2, v2=v2), graph)
    layer = model.convs[0]
    conv = (pyg.GATv2Conv if v2 else pyg.GATConv)(8, 4, 2, edge_dim=3, fill_value=0).double()
    if v2:
        pairs = [(layer.vectors, conv.att), (layer.edge.weight, conv.lin_edge.weight)]
        for ours, theirs in ((layer.source, conv.lin_l), (layer.target, conv.lin_r)):
            pairs += zip(ours.parameters(), theirs.parameters(), strict=True)
    else:
        pairs = [(layer.source.weight, conv.lin.weight)]
        conv.att_dst.data, conv.att_src.data = layer.vectors.data[:, None]
        product = conv.lin_edge.weight.view(2, 4, 3) * conv.att_edge[0, :, :, None]
        layer.edge.weight.data = product.sum(1).detach()
    check(model, graph, lambda x, batch: conv(x, batch.edge_index, batch.edge_attr), *tie(*pairs))


@pytest.mark.parametrize("aggregation", ["sum", "mean", "max", "attention"])
def test_mpnn_is_its_formula(path, aggregation):
    graph = typed_graph()
    model = built(MPNN(**ONE_LAYER, aggregation=aggregation), graph)
    layer = model.convs[0]

    def reference(x, batch):
        j, i = batch.edge_index
        ends = layer.target(x)[i] + layer.source(x)[j]
        messages = (ends + layer.edge(batch.edge_attr) + layer.relations[batch.edge_type]).relu()
        if aggregation == "attention":
            messages = messages * softmax(layer.score(messages), i).repeat_interleave(2, 1)
        reduce = aggregation.replace("attention", "sum")
        return layer.root(x) + layer.update(scatter(messages, i, 0, 20, reduce))

    check(model, graph, reference, *((p, p) for p in layer.parameters()))


@pytest.mark.filterwarnings("ignore:The graph has")
@pytest.mark.parametrize("case", ENCODERS, ids=label)
@pytest.mark.parametrize("featureless", ["embeddings", "degree"])
def test_every_encoder_takes_a_typed_graph_with_featureless_nodes(case, featureless):
    graph = Graph.from_pyg(papers()).with_reverse_edges()
    spec = GraphDataModule(graph, featureless=featureless).spec
    model = encoder(case, type("Built", (), {"spec": spec}))
    full = model(graph.as_batch())
    assert model.transductive == (featureless == "embeddings")
    assert_close(embed(model, graph, chunk=7), full)
    if model.hops is not None:
        batch = NeighborSampler([-1] * model.hops).sample(graph, Seeds([35, 2]))
        assert_close(model(batch), full[[35, 2]])
    assert torch.autograd.grad(full.sum(), model.filled.vectors)[0].any()


def papers():
    """A paper's class is that of the authors who write it, and those who review it mislead."""
    data, random = HeteroData(), torch.Generator().manual_seed(0)
    data["author"].x = torch.eye(2)[torch.arange(30) % 2]
    data["paper"].y, data["paper"].num_nodes = torch.arange(80) % 2, 80
    for relation, shift in (("writes", 0), ("reviews", 1)):
        authors = 2 * torch.randint(15, (80,), generator=random) + (data["paper"].y + shift) % 2
        data["author", relation, "paper"].edge_index = torch.stack([authors, torch.arange(80)])
    data["author", "writes", "paper"].edge_attr = torch.ones(80, 2)
    return data


@pytest.mark.parametrize("case", SMALL_SAMPLERS, ids=label)
def test_every_sampler_keeps_types(case):
    data, graph = papers(), Graph.from_pyg(papers())
    batch = sampler(case).sample(graph, Seeds(range(30, 50)))
    assert batch.node_type.tolist() == (batch.n_id >= 30).long().tolist()
    edges = torch.cat([store.edge_index for store in data.edge_stores], 1)
    assert torch.equal(
        batch.n_id[batch.edge_index], edges[:, batch.e_id] + torch.tensor([[0], [30]])
    )
    assert batch.edge_type.tolist() == (batch.e_id // 80).tolist()


@pytest.mark.slow
def test_only_an_encoder_that_reads_relations_learns_from_them():
    def accuracy(model):
        source = papers()
        del source["author", "writes", "paper"].edge_attr
        data = GraphDataModule(source, add_reverse_edges=True, featureless="degree")
        return small_run(None, model, data, max_epochs=30)[1].metrics["test/accuracy"]

    assert accuracy(RGCN(layers=1)) == accuracy(MPNN(layers=1)) == 1
    with pytest.warns(GraphWarning, match="treats alike"):
        assert accuracy(GCN(layers=1)) < 0.9


def test_hetero_data_in_another_order_is_matched_by_name():
    data, reordered = papers(), HeteroData()
    for key in [*data.node_types[::-1], *data.edge_types[::-1]]:
        reordered[key].update(data[key].to_dict())
    first, second = Graph.from_pyg(data), Graph.from_pyg(reordered)
    model = MPNN().build(GraphDataModule(first).spec).eval()
    assert_close(model(second.aligned(model.spec).as_batch()).roll(30, 0), model(first.as_batch()))
    data["author", "writes", "paper"].edge_index[0, 0] = 30
    with pytest.raises(InputError, match="'author' end of author/writes/paper names node 30"):
        Graph.from_pyg(data)


def test_embeddings_have_limits(monkeypatch):
    graph = Graph(random_edges(20, 60), num_nodes=20)
    model = GCN().build(graph.spec)
    with pytest.raises(InputError, match="has none for node 20"):
        model(Graph(random_edges(20, 60), num_nodes=21).as_batch())
    monkeypatch.setattr(inputs, "LARGE_EMBEDDING", 1000)
    with pytest.warns(GraphWarning, match="featureless='degree'"):
        GCN().build(graph.spec)


@pytest.mark.parametrize("options", [pytest.param({"bases": 2}, marks=NEEDS_PYG)])
def test_segment_matmul_changes_nothing(options, monkeypatch):
    graph = typed_graph()
    model = built(RGCN(**ONE_LAYER, **options), graph).float()

    def outcome():
        out = model(graph.as_batch())
        return out, torch.autograd.grad(out.square().sum(), list(model.parameters()))

    assert rgcn._segment_matmul()
    fast = outcome()
    monkeypatch.setattr(rgcn, "_segment_matmul", lambda: None)
    assert_close(fast, outcome(), rtol=1e-4, atol=1e-4)
