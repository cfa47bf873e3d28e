import pytest
import torch
from sklearn.neighbors import NearestNeighbors

from lightning_gnn import InputError
from lightning_gnn.datasets import DigitsDataset, PyGDataset, SyntheticDataset


def test_digits_has_few_labels_and_symmetric_edges():
    graph = DigitsDataset().load()
    attrs = graph.node_attrs
    assert attrs["y"][attrs["train_mask"]].bincount().tolist() == [10] * 10
    assert graph.with_reverse_edges().num_edges == graph.num_edges
    assert graph.csr.counts.min() >= 10


def test_digits_are_joined_to_their_nearest_images():
    batch = DigitsDataset(neighbors=3).load().as_batch()
    source, target = batch.edge_index
    radius = torch.from_numpy(NearestNeighbors(n_neighbors=3).fit(batch.x).kneighbors()[0][:, -1])
    length = (batch.x[source] - batch.x[target]).norm(dim=1)
    assert (length <= torch.maximum(radius[source], radius[target]) + 1e-4).all()
    assert target[length <= radius[target] + 1e-4].bincount().min() >= 3


@pytest.mark.parametrize("kind", ["block", "power_law"])
def test_synthetic_graphs_are_as_described(kind):
    graph = SyntheticDataset(kind, nodes=5003, degree=12, homophily=0.5, classes=4).load()
    y, csr = graph.node_attrs["y"], graph.csr
    assert graph.num_edges == 5003 * 12
    assert not (csr.row == csr.col).any()
    assert (y[csr.row] == y[csr.col]).float().mean() == pytest.approx(0.5 + 0.5 / 4, abs=0.02)
    assert (csr.counts.max() > 500) == (kind == "power_law")
    prints = [SyntheticDataset(kind, seed=seed).load().fingerprint for seed in (0, 0, 1)]
    assert prints[0] == prints[1] != prints[2]


@pytest.mark.parametrize(
    ("family", "name", "sizes"),
    [
        ("planetoid", "Planetoid/Cora", (2708, 10556, 1)),
        ("tu", "TUDataset/MUTAG", (3371, 7442, 188)),
    ],
)
def test_pyg_opens_real_data(data_root, family, name, sizes):
    graph = PyGDataset(name, data_root(family)).load()
    assert (graph.num_nodes, graph.num_edges, graph.num_graphs) == sizes


def test_pyg_names():
    assert torch.equal(PyGDataset("KarateClub").load().as_batch().x, torch.eye(34))
    with pytest.raises(InputError, match="Did you mean 'Planetoid'"):
        PyGDataset("Planetiod/Cora").load()
    with pytest.raises(InputError, match="Class/name"):
        PyGDataset("Planetoid").load()
