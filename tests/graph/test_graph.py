import copy
import pickle

import numpy as np
import pytest
import scipy.sparse
import torch
from helpers import random_edges, random_graph
from torch.testing import assert_close
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GraphConv

from lightning_gnn import Graph, GraphWarning, InputError, Seeds
from lightning_gnn.graph.features import LazyRows, SparseRows
from lightning_gnn.samplers import NeighborSampler

EDGES, X, NAN = torch.tensor([[0, 1], [1, 2]]), torch.ones(3, 2), float("nan")


def with_nan(x):
    x[2, 1] = NAN
    return x


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"edge_index": [[0, 1], [1, 3]]}, r"Edge 1 \(1 -> 3\) names a node that does not exist"),
        ({"edge_index": [[0, -1], [1, 2]]}, "does not exist"),
        ({"edge_index": [[0, 1], [1, 2], [2, 0]]}, "Transpose"),
        ({"edge_index": EDGES.float()}, "Pass integers"),
        ({"x": with_nan(torch.ones(3, 2))}, "NaN at node 2, column 1"),
        ({"x": with_nan(torch.zeros(3, 99))}, "NaN at node 2, column 1"),
        ({"x": torch.ones(3)}, "Reshape"),
        ({"num_nodes": 4}, r"Reshape it to \[4"),
        ({"y": [0, 1]}, "each of the 3 nodes"),
        ({"y": ["a", "b", "c"]}, "not an array of numbers"),
        ({"edge_weight": [1, float("inf")]}, "inf at edge 1"),
        ({"edge_attr": torch.ones(3, 2)}, "each of the 2 edges"),
        ({"graph_ptr": [0, 2, 3]}, "Edge 1 joins two graphs"),
        ({"node_attrs": {"n_id": [1, 2, 3]}}, "is taken"),
    ],
)
def test_bad_arrays_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        Graph(**{"edge_index": EDGES, "x": X} | arguments)


@pytest.mark.parametrize(
    "convert", [torch.clone, torch.Tensor.to_sparse, np.asarray, scipy.sparse.csr_array]
)
def test_a_bag_of_words_is_stored_sparse(convert):
    x = (torch.rand(3, 200) < 0.05).float()
    batch = Graph(EDGES, convert(x)).as_batch()
    assert isinstance(batch.features, SparseRows)
    assert torch.equal(batch.x, x)


def test_roles_are_declared_not_guessed():
    data = Data(x=X, edge_index=random_edges(3, 3), cost=torch.tensor([5.0, 6, 7]))
    with pytest.warns(GraphWarning, match="cost are left out"):
        assert "cost" not in Graph.from_pyg(data).as_batch()
    batch = Graph.from_pyg(data, roles={"cost": "edge"}).as_batch()
    assert torch.equal(batch.cost, data.cost[batch.e_id])
    with pytest.raises(InputError, match="no node"):
        Graph.from_pyg(HeteroData())


def test_many_graphs_become_a_collection():
    parts = [Data(X * i, EDGES, y=torch.tensor([i])) for i in range(3)]
    graph = Graph.from_pyg(parts)
    batch = graph.as_batch()
    assert graph.graph_attrs["y"].tolist() == [0, 1, 2]
    assert batch.batch.tolist() == batch.x[:, 0].tolist()
    assert batch.edge_index.tolist() == [[0, 1, 3, 4, 6, 7], [1, 2, 4, 5, 7, 8]]
    parts[1].edge_index = EDGES + 1
    with pytest.raises(InputError, match="Graph 1 of the collection"):
        Graph.from_pyg(parts)


def test_derived_graphs_keep_the_users_ids():
    edges = random_edges(20, 60)
    batch = random_graph().subgraph(range(5, 20)).subgraph(range(0, 15, 2)).as_batch()
    assert batch.n_id.tolist() == list(range(5, 20, 2))
    assert torch.equal(batch.n_id[batch.edge_index], edges[:, batch.e_id])
    assert len(batch.e_id) == torch.isin(edges, batch.n_id).all(0).sum()
    both = Graph([[0, 1, 1], [1, 0, 2]], X, edge_weight=[3, 4, 5]).with_reverse_edges().as_batch()
    found = zip(*both.edge_index.tolist(), both.edge_weight.tolist(), strict=True)
    assert sorted(found) == [(0, 1, 3), (1, 0, 4), (1, 2, 5), (2, 1, 5)]


def test_the_fingerprint_follows_the_content():
    graphs = [Graph(EDGES, X), Graph(EDGES.flip(0), X), Graph(EDGES, X * 2), Graph(EDGES, X, X)]
    assert len({graph.fingerprint for graph in graphs}) == 4
    assert Graph(EDGES.clone(), X.clone()).fingerprint == graphs[0].fingerprint


def test_a_batch_is_lazy_and_is_a_pyg_data():
    batch = NeighborSampler([3, 2]).sample(random_graph(), Seeds([4, 2]))
    assert isinstance(batch, Data)
    assert isinstance(batch.features, LazyRows)
    for other in (batch.clone(), copy.copy(batch), pickle.loads(pickle.dumps(batch))):
        assert other.validate()
        assert torch.equal(other.to_dict()["x"], batch.x)
    assert GraphConv(5, 3).double()(batch.x, batch.edge_index).shape == (batch.num_nodes, 3)
    batch.x = batch.x * 0
    assert not batch.features.any()
    batch.edge_index = batch.edge_index[:, :1]
    with pytest.raises(InputError, match="replace"):
        batch.blocks(2)


def test_dropping_edges_equals_a_graph_without_them():
    weight, keep = torch.rand(60).double(), torch.rand(60) < 0.5
    batch = random_graph(edge_weight=weight).as_batch()
    fewer = batch.replace(keep_edges=keep[batch.e_id])
    other = Graph(random_edges(20, 60)[:, keep], batch.x, edge_weight=weight[keep]).as_batch()
    assert_close(fewer.edge_index, other.edge_index)
    assert_close(fewer.block.totals, other.block.totals)
    assert_close(fewer.edge_weight, other.edge_weight)
    assert batch.num_edges == 60


def test_a_batch_moves_with_everything_that_it_gathers_later():
    seeds = Seeds([1], targets={"y": torch.ones(1)})
    batch = NeighborSampler([2]).sample(random_graph(), seeds).to("meta")
    tensors = batch.x, batch.n_id, batch.e_id, batch.seed_index, batch.targets["y"]
    assert all(tensor.is_meta for tensor in (*tensors, batch.block.csr.col, batch.block.totals))
