"""Training labels as inputs of the head."""

import lightning as L
import pytest
import torch
from helpers import QUIET, STOCK, random_edges

from lightning_gnn import Graph, GraphDataModule, GraphModule, InputError, check, run
from lightning_gnn.datasets import SyntheticDataset
from lightning_gnn.encoders import MLP
from lightning_gnn.tasks import NodeTask
from lightning_gnn.tasks.node.neighbor_labels import SCALE

MASKS = {f"{s}_mask": torch.arange(30) % 3 == i for i, s in enumerate(("train", "val", "test"))}
EDGES = random_edges(30, 200)


def head_inputs(y, **options):
    graph = Graph(EDGES, torch.ones(30, 1), y=y, node_attrs=MASKS)
    split = NodeTask(label_hops=2, **options).split(graph)
    return {
        name: stage.targets["neighbor_labels"].flatten(1) for name, stage in split.stages.items()
    }


def test_they_are_the_dense_formula():
    y = torch.arange(30) % 4
    adjacency = torch.zeros(30, 30).index_put((EDGES[1], EDGES[0]), torch.tensor(1.0), True)
    adjacency.fill_diagonal_(0)
    known = torch.nn.functional.one_hot(y).float() * MASKS["train_mask"][:, None]
    sums = [walks @ known for walks in (adjacency, (adjacency @ adjacency).fill_diagonal_(0))]
    expected = SCALE * torch.cat([s / (1 + s.sum(1, keepdim=True)) for s in sums], 1)
    for name, inputs in head_inputs(y).items():
        torch.testing.assert_close(inputs, expected[MASKS[f"{name}_mask"]])


@pytest.mark.parametrize("inductive", [False, True])
def test_neither_a_nodes_own_label_nor_a_held_out_one_reaches_it(inductive):
    y = torch.arange(30) % 4
    changed = (y + 1) % 4
    changed[3::3] = y[3::3]  # all training labels stay, but that of node 0
    before, after = (head_inputs(labels, inductive=inductive)["train"] for labels in (y, changed))
    assert torch.equal(before[0], after[0])
    assert not torch.equal(before[1:], after[1:])


def noise_features():
    graph = SyntheticDataset(nodes=600, classes=3, homophily=0.9).load()
    return graph.replace(x=torch.randn(600, 2, generator=torch.Generator().manual_seed(0)))


def test_they_carry_what_the_features_lack_also_into_predictions():
    accuracy = {}
    for hops in (0, 2):
        model = GraphModule(MLP(hidden=4), NodeTask(label_hops=hops), baselines=False)
        result = run(model, GraphDataModule(noise_features()), f"{hops}", max_epochs=40, **QUIET)
        accuracy[hops] = result.metrics["test/accuracy"]
    assert accuracy[0] < 0.5 and accuracy[2] > 0.9

    model, data = GraphModule.load_from_checkpoint("2/best.ckpt"), GraphDataModule(noise_features())
    (columns,) = L.Trainer(**STOCK).predict(model, data)
    test = data.split.stages["test"]
    is_right = columns["prediction"][test.items] == test.targets["y"]
    assert float(is_right.double().mean()) == pytest.approx(accuracy[2])
    with pytest.raises(InputError, match="reads the training labels"):
        L.Trainer(**STOCK).predict(model, GraphDataModule(Graph([[0], [1]], torch.ones(2, 2))))


def test_the_checks_find_no_leak():
    model = GraphModule("gcn", NodeTask(label_hops=2))
    assert check(model, GraphDataModule("synthetic"), verbose=False).passed


def test_a_split_by_time_is_refused():
    with pytest.raises(InputError, match="not known yet"):
        NodeTask(split="time", label_hops=1)


def test_new_data_may_lack_a_class():
    def data(classes):
        return GraphDataModule(Graph(EDGES, torch.ones(30, 1), y=torch.arange(30) % classes))

    model = GraphModule("mlp", NodeTask(label_hops=2)).build(data(4).spec)
    assert len(L.Trainer(**STOCK).predict(model, data(3))[0]["probability_3"]) == 30
