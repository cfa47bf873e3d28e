import pytest
import torch
from helpers import NEEDS_PYG, random_edges
from torch_geometric.data import Data
from torch_geometric.transforms import ToSparseTensor

from lightning_gnn import Graph, InputError

LAYOUTS = [torch.sparse_coo, torch.sparse_csr, pytest.param(None, marks=NEEDS_PYG)]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("weighted", [False, True])
def test_adj_t_gives_the_same_graph(layout, weighted):
    edges = random_edges(9, 30).unique(dim=1)
    code = (100 * edges[0] + edges[1]).float()
    data = Data(torch.randn(10, 2), edges, code[:, None], edge_weight=code if weighted else None)
    sparse = ToSparseTensor(layout=layout)(data)
    batch = Graph.from_pyg(sparse).as_batch()
    assert "edge_index" not in sparse
    assert torch.equal(batch.edge_index.unique(dim=1), edges)
    found = 100 * batch.edge_index[0] + batch.edge_index[1]
    assert batch.edge_attr[:, 0].tolist() == found.tolist()
    assert batch.edge_weight.tolist() == found.tolist() if weighted else "edge_weight" not in batch


def test_matrices_that_are_unclear():
    x, matrix = torch.ones(2, 1), torch.tensor([[0.0, 2], [0, 0]])
    assert Graph.from_pyg(Data(x, adj_t=matrix.to_sparse_csc())).csr.col.tolist() == [1]
    for data, text in [
        (Data(x, adj_t=matrix), "dense"),
        (Data(x, adj_t=matrix[:1].to_sparse()), "square"),
        (Data(x, torch.tensor([[0], [1]]), adj_t=matrix.to_sparse()), "both"),
        (Data(x, adj_t=matrix.to_sparse(), edge_weight=torch.ones(1)), "differ"),
    ]:
        with pytest.raises(InputError, match=text):
            Graph.from_pyg(data)
    with pytest.raises(InputError, match="direction"):
        Graph(matrix.to_sparse(), x)


def test_an_uncoalesced_matrix_keeps_its_order_and_its_repeats():
    pairs = torch.tensor([[1, 0, 1], [0, 1, 0]])
    matrix = torch.sparse_coo_tensor(pairs, [2.0, 3, 4], check_invariants=True)
    changed = "torch changed Tensor._indices() or _values(), which from_pyg/adjacency.py reads."
    assert hasattr(matrix, "_indices") and hasattr(matrix, "_values"), changed
    batch = Graph.from_pyg(Data(torch.ones(2, 1), adj_t=matrix)).as_batch()
    order = batch.e_id.argsort()
    assert torch.equal(batch.edge_index[:, order], pairs.flip(0)), changed
    assert batch.edge_weight[order].tolist() == [2, 3, 4], changed
