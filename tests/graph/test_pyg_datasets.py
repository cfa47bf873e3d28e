"""What PyG's and OGB's objects hold besides features and edges."""

import pytest
import torch
from helpers import QUIET, random_edges
from torch_geometric.data import Data, HeteroData, InMemoryDataset

from lightning_gnn import Graph, GraphDataModule, GraphModule, GraphWarning, InputError, run
from lightning_gnn.encoders import RGCN


class WithSplit(InMemoryDataset):
    def __init__(self, graphs, split):
        super().__init__()
        self.data, self.slices = self.collate(graphs)
        self.split = split

    def get_idx_split(self):
        return self.split


SPLIT = {"train": torch.arange(4, 12), "valid": torch.tensor([0, 1]), "test": torch.tensor([2, 3])}


def test_a_dataset_s_split_of_nodes_is_used():
    graph = Data(torch.randn(12, 2), random_edges(12, 30), y=torch.arange(12)[:, None] % 2)
    stages = GraphDataModule(WithSplit([graph], SPLIT)).split.stages
    assert [stage.items.tolist() for stage in stages.values()] == [
        nodes.tolist() for nodes in SPLIT.values()
    ]
    with pytest.raises(InputError, match="test part of get_idx_split"):
        Graph.from_pyg(WithSplit([graph], SPLIT | {"test": torch.tensor([12])}))


def test_a_dataset_s_split_of_graphs_is_used_also_after_a_shuffle():
    graphs = [
        Data(torch.full((2, 1), float(i)), random_edges(2, 2), y=torch.tensor([i % 2]))
        for i in range(12)
    ]
    test = GraphDataModule(WithSplit(graphs, SPLIT).shuffle(), "graph").split.stages["test"]
    assert test.graph.as_batch().x.unique().tolist() == [2, 3]


def test_positions_without_features_are_named_or_used():
    points = Data(pos=torch.randn(5, 3), edge_index=random_edges(5, 9))
    with pytest.warns(GraphWarning, match="pos"):
        Graph.from_pyg(points)
    assert torch.equal(Graph.from_pyg(points, {"pos": "x"}).as_batch().x, points.pos)


def test_the_task_graph_learns_from_heterogeneous_graphs():
    def shop(index):
        graph = HeteroData(y=torch.tensor([index % 2]))
        graph["user"].x = torch.randn(3 + index % 3, 4)
        graph["item"].x = torch.randn(2, 6) + 4 * (index % 2)
        graph["user", "buys", "item"].edge_index = torch.tensor([[0, 1, 2], [0, 1, 1]])
        return graph

    data = GraphDataModule([shop(i) for i in range(30)], "graph", add_reverse_edges=True)
    assert data.source.graph_ptr.diff().tolist() == [5, 6, 7] * 10
    model = GraphModule(RGCN(hidden=8, dropout=0), baselines=False)
    assert run(model, data, "run", max_epochs=20, **QUIET).metrics["test/auroc"] == 1
