"""Connected components."""

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from lightning_gnn.graph import Graph


def largest_component(graph: Graph) -> Tensor:
    """Return the nodes of the largest weakly connected component, as ``graph.subgraph`` takes them.

    Example:
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.algorithms import largest_component
        >>> largest_component(Graph([[0, 2, 3], [1, 3, 4]]))
        tensor([2, 3, 4])
    """
    col, rowptr = graph.csr.col.numpy(), graph.csr.rowptr.numpy()
    adjacency = csr_array((np.ones(len(col), bool), col, rowptr), (graph.num_nodes,) * 2)
    _, component = connected_components(adjacency, directed=False)
    return torch.from_numpy(np.flatnonzero(component == np.bincount(component).argmax()))
