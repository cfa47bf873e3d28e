"""Any ``nn.Module`` as an encoder. The independent answer is the network, called by hand."""

import copy

import lightning as L
import pytest
import torch
from helpers import (
    QUIET,
    SMALL_SAMPLERS,
    STOCK,
    label,
    random_edges,
    same_weights,
    sampler,
    small_data,
    small_run,
)
from torch import nn
from torch.testing import assert_close
from torch_geometric import nn as pyg
from torch_geometric.data import Batch as PyGBatch
from torch_geometric.data import Data
from torch_geometric.utils import to_torch_csr_tensor
from user_parts import Net, Pools, TakesData, shop

from lightning_gnn import Graph, GraphDataModule, GraphModule, GraphWarning, InputError, Seeds, run
from lightning_gnn.encoders import Encoder, LayerStack, ModuleEncoder, PyGEncoder
from lightning_gnn.samplers import GraphsSampler, NeighborSampler, TemporalSampler
from lightning_gnn.tasks import GraphTask, LinkTask, NodeTask
from lightning_gnn.testing import EncoderContract

SEEDS = torch.tensor([17, 3, 29])


def pyg_data(*attributes):
    torch.manual_seed(0)
    extras = {
        "edge_weight": torch.rand(90) + 0.5,
        "edge_attr": torch.randn(90, 3),
        "edge_type": torch.arange(90) % 3,
    }
    return Data(torch.randn(30, 5), random_edges(30, 90), **{k: extras[k] for k in attributes})


def sequential():
    layers = [(pyg.GCNConv(-1, 8), "x, edge_index -> x"), nn.ReLU(), nn.Linear(8, 4)]
    return pyg.Sequential("x, edge_index", layers)


# How to make it, its depth, and the edge attributes that it takes.
NETWORKS = {
    "own": (lambda: Net(depth=3), 3, ()),
    "sage": (lambda: pyg.GraphSAGE(-1, 8, 2), 2, ()),
    "jumping": (lambda: pyg.GraphSAGE(5, 8, 3, 4, jk="cat"), 3, ()),
    "gcn": (lambda: pyg.GCN(5, 8, 2), 2, ("edge_weight",)),
    "gat": (lambda: pyg.GAT(-1, 8, 2, heads=2, edge_dim=3), 2, ("edge_attr",)),
    "gin": (lambda: pyg.GIN(5, 8, 2, norm="batch_norm"), 2, ()),
    "sequential": (sequential, 1, ()),
    "one layer, three hops": (lambda: pyg.SGConv(5, 4, K=3), 3, ()),
    "relations": (lambda: pyg.RGCNConv(5, 4, 3), 1, ("edge_type",)),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_gives_what_it_gives_alone_and_its_depth_is_measured(name):
    make, hops, attributes = NETWORKS[name]
    data, network = pyg_data(*attributes), make().eval()
    graph = Graph.from_pyg(data)
    encoder = ModuleEncoder(network).build(graph.spec).eval()
    assert (encoder.hops, encoder.reads >= set(attributes)) == (hops, True)
    expected = network(data.x, data.edge_index, **{key: data[key] for key in attributes})
    assert_close(encoder(graph.as_batch()), expected)
    batch = NeighborSampler([-1] * (hops + 1)).sample(graph, Seeds(SEEDS))
    assert_close(encoder(batch), expected[SEEDS])


def test_the_names_of_the_arguments_decide_what_a_network_gets():
    class Sparse(nn.Module):
        def forward(self, x, adj_t, pos):
            return adj_t @ x + pos.sum(1, keepdim=True)

    data = pyg_data().coalesce()
    data.edge_weight = torch.rand(data.num_edges)
    data.pos = torch.randn(30, 2)
    graph = Graph.from_pyg(data)
    adjacency = to_torch_csr_tensor(data.edge_index.flip(0), data.edge_weight, 30)
    for network, arguments in [(Sparse(), (data.x, adjacency, data.pos)), (TakesData(), (data,))]:
        assert_close(
            Encoder.create(network).build(graph.spec)(graph.as_batch()), network(*arguments)
        )
    with pytest.raises(InputError, match="needs 'pos', which the data does not have"):
        ModuleEncoder(Sparse()).build(Graph.from_pyg(pyg_data()).spec)


def test_later_layers_get_fewer_rows_only_where_trimming_changes_nothing():
    graph = Graph.from_pyg(pyg_data())
    batch = NeighborSampler([-1, -1]).sample(graph, Seeds(SEEDS))
    for network, trims in [(pyg.GraphSAGE(5, 8, 2), True), (pyg.GCN(5, 8, 2), False)]:
        encoder, rows = ModuleEncoder(network).build(graph.spec), []
        network.convs[1].register_forward_hook(lambda _, __, out, rows=rows: rows.append(len(out)))
        encoder(batch)
        assert (rows[0] < batch.num_nodes) == trims


def test_a_network_without_a_bound_on_its_depth_is_not_taken_for_a_shallow_one():
    class Centered(Net):
        def forward(self, x, edge_index):
            return super().forward(x - x.mean(0), edge_index)

    assert ModuleEncoder(Centered()).build(Graph.from_pyg(pyg_data()).spec).hops is None
    with pytest.raises(InputError, match="3"):
        small_run(encoder=Net(depth=3), data=small_data(sampler=NeighborSampler([2, 2])))
    with pytest.warns(GraphWarning, match="travel 3 hops"):
        ModuleEncoder(Net(depth=3), hops=2).build(small_data().spec)


def test_measuring_changes_neither_weights_nor_running_statistics():
    network = pyg.GIN(8, 8, 2, norm="batch_norm")
    before = copy.deepcopy(network.state_dict())
    ModuleEncoder(network).build(small_data().spec)
    assert same_weights(before, network.state_dict()) and network.training


def test_a_cache_of_the_first_graph_is_switched_off():
    data, layer = pyg_data(), pyg.GCNConv(5, 4, cached=True)
    graph = Graph.from_pyg(data)
    with pytest.warns(GraphWarning, match="cached=True"):
        encoder = ModuleEncoder(layer).build(graph.spec)
    encoder(NeighborSampler([1]).sample(graph, Seeds(SEEDS)))
    assert_close(encoder(graph.as_batch()), layer(data.x, data.edge_index))


def test_full_batch_training_takes_the_steps_of_a_plain_loop():
    data, network = small_data(), Net(8, 3)
    twin = copy.deepcopy(network)
    model = GraphModule(network, NodeTask(head="none"), lr=0.01, weight_decay=0)
    L.Trainer(max_epochs=5, **STOCK).fit(model, data)
    whole, train = data.transformed.as_batch(), data.split.stages["train"]
    optimizer = torch.optim.Adam(twin.parameters(), 0.01)
    for _ in range(5):
        optimizer.zero_grad()
        logits = twin(whole.x, whole.edge_index)[train.items]
        nn.functional.cross_entropy(logits, train.targets["y"]).backward()
        optimizer.step()
    assert_close(network.state_dict(), twin.state_dict(), atol=1e-5, rtol=0)
    with pytest.raises(InputError, match="must return 3 columns"):
        GraphModule(Net(), NodeTask(head="none")).build(data.spec)


@pytest.mark.filterwarnings("ignore:.*sampling weights")
@pytest.mark.parametrize("case", SMALL_SAMPLERS, ids=label)
def test_a_network_learns_under_every_sampler(case):
    data = small_data(sampler=sampler(case))
    _, result = small_run(encoder=pyg.GraphSAGE(-1, 16, 2), data=data, max_epochs=8)
    assert result.metrics["test/accuracy"] > 0.7


@pytest.mark.parametrize("task", ["link", "contrastive", "masked", "events", "graph"])
def test_a_network_trains_on_every_task(task):
    data = small_data()
    if task == "events":
        whole = data.transformed.as_batch()
        timed = Graph(whole.edge_index, whole.x, edge_attrs={"edge_time": whole.edge_index.sum(0)})
        task, data = "link", GraphDataModule(timed, sampler=TemporalSampler([3, 3], batch_size=64))
    elif task == "graph":
        data = GraphDataModule(small_graphs())
    network = Net(data.transformed.spec.num_features)
    before = copy.deepcopy(network.state_dict())
    run(GraphModule(network, task, baselines=False), data, "run", max_epochs=1, **QUIET)
    assert not any(torch.equal(before[name], value) for name, value in network.state_dict().items())


def small_graphs():
    torch.manual_seed(0)
    sizes = [3 + index % 5 for index in range(40)]
    return [
        Data(torch.randn(size, 4), random_edges(size, 6, index), y=torch.tensor([index % 2]))
        for index, size in enumerate(sizes)
    ]


def test_a_network_that_pools_by_itself_classifies_graphs():
    graphs, network = small_graphs(), Pools()
    model, data = (
        GraphModule(network, GraphTask(head="none")),
        GraphDataModule(graphs, sampler=GraphsSampler(8)),
    )
    trainer = L.Trainer(max_epochs=2, **STOCK)
    trainer.fit(model, data)
    found = torch.cat([step["probability_1"] for step in trainer.predict(model, data)])
    whole = PyGBatch.from_data_list(graphs)
    assert_close(found, network(whole.x, whole.edge_index, whole.batch).softmax(1)[:, 1].detach())
    with pytest.raises(InputError, match="pools the nodes"):
        small_run(encoder=Pools())


@pytest.mark.parametrize("kind", ["to_hetero", "hgt", "HeteroConv"])
@pytest.mark.parametrize("sampled", [False, True])
def test_a_heterogeneous_network_gets_dictionaries(kind, sampled):
    hetero = shop()
    network = {
        "to_hetero": lambda: pyg.to_hetero(Net(width=2), hetero.metadata()),
        "hgt": lambda: pyg.HGTConv(-1, 2, hetero.metadata()),
        "HeteroConv": lambda: pyg.HeteroConv({t: pyg.SAGEConv(-1, 2) for t in hetero.edge_types}),
    }[kind]()
    model = GraphModule(network, NodeTask(head="none"))
    data = GraphDataModule(hetero, sampler=NeighborSampler(batch_size=8) if sampled else None)
    trainer = L.Trainer(max_epochs=2, **STOCK)
    trainer.fit(model, data)
    found = torch.cat([step["probability_1"] for step in trainer.predict(model, data)])
    expected = network(hetero.x_dict, hetero.edge_index_dict)["user"].softmax(1)[:, 1]
    assert_close(found[:40], expected.detach())


def test_a_heterogeneous_network_predicts_links_and_featureless_types_get_embeddings():
    hetero = shop(user_features=False)
    model = GraphModule(pyg.to_hetero(Net(), hetero.metadata()), LinkTask(relation="buys"))
    data = GraphDataModule(hetero, sampler=NeighborSampler([4, 4], 32))
    assert 0 < run(model, data, "run", max_epochs=2, **QUIET).metrics["test/auroc"] < 1
    assert model.encoder.transductive


def test_a_class_with_plain_arguments_reloads_and_an_instance_is_asked_for():
    batch = small_data().transformed.as_batch()
    model, _ = small_run("class", ModuleEncoder(Net, args={"width": 6}))
    assert_close(GraphModule.load_from_checkpoint("class/best.ckpt")(batch), model.eval()(batch))
    model, _ = small_run("instance", Net())
    with pytest.raises(InputError, match="again and pass it"):
        GraphModule.load_from_checkpoint("instance/best.ckpt")
    loaded = GraphModule.load_from_checkpoint("instance/best.ckpt", encoder=Net())
    assert_close(loaded(batch), model.eval()(batch))


def test_a_stack_takes_a_layer_class():
    model, _ = small_run(encoder=PyGEncoder(pyg.SAGEConv, hidden=8))
    loaded = GraphModule.load_from_checkpoint("run/best.ckpt")
    assert isinstance(loaded.encoder.convs[0], pyg.SAGEConv)
    assert same_weights(loaded.state_dict(), model.state_dict())


class OfPyGLayers(LayerStack):
    def make_conv(self, in_dim, out_dim, spec):
        return pyg.SAGEConv(in_dim, out_dim)


@pytest.mark.parametrize("fanouts", [None, [3, 3]])
def test_a_stack_whose_layers_are_pyg_s_trains(fanouts):
    data = small_data(sampler=fanouts and NeighborSampler(fanouts, 16))
    _, result = small_run(encoder=OfPyGLayers(hidden=16), data=data, max_epochs=20)
    assert result.metrics["test/accuracy"] > 0.7


class ReadsX(Encoder):
    hops, out_dim = 0, 4

    def make_weights(self, spec):
        self.linear = nn.Linear(spec.num_features, 4)

    def encode(self, batch):
        return batch.at_seeds(self.linear(batch.x))


class ReadsInputs(ReadsX):
    def encode(self, batch):
        return batch.at_seeds(self.linear(self.inputs(batch)))


class TestReadsX(EncoderContract):
    component = ReadsX()


class TestReadsInputs(EncoderContract):
    component = ReadsInputs()


class TakesFirstRows(ReadsX):
    def encode(self, batch):
        return self.linear(batch.x)[: batch.batch_size]


def test_the_first_rows_are_the_seeds_or_asking_for_them_raises():
    data = small_data(sampler=NeighborSampler([], 16))
    assert small_run("a", TakesFirstRows(), data, max_epochs=20)[1].metrics["test/accuracy"] > 0.5
    with pytest.raises(InputError, match="at_seeds"):
        small_run("b", TakesFirstRows())

    class Slices(ReadsX):
        def encode(self, batch):
            return self.linear(batch.x)[: len(batch.seed_index)]

    with pytest.raises(InputError, match="at_seeds"):
        small_run("c", Slices())


def test_the_counts_of_a_sampled_batch_are_those_of_each_hop():
    tree = Graph([[1, 2, 3, 4, 5], [0, 0, 1, 1, 2]], torch.ones(6, 1))
    batch = NeighborSampler([-1, -1]).sample(tree, Seeds(torch.tensor([0])))
    assert (batch.batch_size, batch.num_sampled_nodes, batch.num_sampled_edges) == (
        1,
        [1, 2, 3],
        [2, 3],
    )
    with pytest.raises(InputError, match="not ordered by hop"):
        _ = tree.as_batch().num_sampled_nodes


class Ends(nn.Module):
    def __init__(self, last, width=3):
        super().__init__()
        self.conv, self.last = pyg.SAGEConv(-1, width), last

    def forward(self, x, edge_index):
        return self.last(self.conv(x, edge_index))


@pytest.mark.parametrize("last", ["sigmoid", "softmax", "log_softmax"])
def test_a_classifier_s_probabilities_are_the_predictions(last):
    whole = small_data().transformed.as_batch()
    data = GraphDataModule(Graph(whole.edge_index, whole.x, whole.y % 2))
    network = (
        Ends(lambda z: z.sigmoid().squeeze(1), 1)
        if last == "sigmoid"
        else Ends(lambda z: getattr(z, last)(1), 2)
    )
    model, trainer = GraphModule(network, NodeTask(head="none")), L.Trainer(max_epochs=3, **STOCK)
    trainer.fit(model, data)
    expected = network(whole.x, whole.edge_index).detach()
    expected = {
        "sigmoid": expected,
        "softmax": expected.t()[1],
        "log_softmax": expected.t()[1].exp(),
    }
    assert_close(trainer.predict(model, data)[0]["probability_1"], expected[last])


def test_another_method_and_an_entry_of_its_output():
    data, network = pyg_data(), pyg.GAE(Ends(lambda z: (z, -z)))
    graph = Graph.from_pyg(data)
    with pytest.raises(InputError, match="output picks an entry"):
        ModuleEncoder(network).build(graph.spec)
    encoder = ModuleEncoder(network, method="encode", output=1).build(graph.spec)
    assert_close(encoder(graph.as_batch()), network.encode(data.x, data.edge_index)[1])


def test_a_network_that_holds_all_nodes_refuses_a_sampler():
    class Table(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.conv = nn.Embedding(30, 4), pyg.SAGEConv(4, 3)

        def forward(self, edge_index):
            return self.conv(self.table.weight, edge_index)

    data, network = pyg_data(), Table()
    graph = Graph.from_pyg(data)
    encoder = ModuleEncoder(network, hops=1, out_dim=3).build(graph.spec)
    assert_close(encoder(graph.as_batch()), network(data.edge_index))
    with pytest.raises(InputError, match="table\\(n_id\\)"):
        encoder(NeighborSampler([-1]).sample(graph, Seeds(torch.arange(30).flip(0))))


def test_a_network_that_reads_a_hetero_data_with_plain_layers():
    class Bipartite(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = pyg.SAGEConv((5, 3), 2)

        def forward(self, data):
            return self.conv((data["item"].x, data["user"].x), data["rev_buys"].edge_index)

    hetero, network = shop(), Bipartite()
    graph = Graph.from_pyg(hetero)
    assert_close(ModuleEncoder(network).build(graph.spec)(graph.as_batch())[:40], network(hetero))
