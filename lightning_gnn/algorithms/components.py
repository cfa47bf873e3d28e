"""Connected components."""

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from lightning_gnn.graph import Graph


def largest_component(graph: Graph) -> Tensor:
    """The nodes of the largest component, ignoring directions. Pass them to ``graph.subgraph``."""
    parts = np.ones(graph.num_edges, bool), graph.csr.col.numpy(), graph.csr.rowptr.numpy()
    _, component = connected_components(csr_array(parts, (graph.num_nodes,) * 2), directed=False)
    return torch.from_numpy(np.flatnonzero(component == np.bincount(component).argmax()))
