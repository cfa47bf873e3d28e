"""Transforms that add or scale features, node by node."""

from typing import Literal

import numpy as np
import torch
from torch.nn import functional

from lightning_gnn.errors import MAX_WIDTH, InputError, check_choice, check_count
from lightning_gnn.graph import Graph
from lightning_gnn.graph.features import SparseRows, widened
from lightning_gnn.transforms.base import Transform, with_features


class Normalize(Transform):
    """Scales each node's features to length 1: ``x / ‖x‖``. A row of zeros stays zero.

    Args:
        norm: The norm. ``l1`` makes a bag of words sum to 1.

    Example:
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.transforms import Normalize
        >>> Normalize("l1")(Graph([[0], [1]], x=[[1.0, 3.0], [0.0, 0.0]])).features.tolist()
        [[0.25, 0.75], [0.0, 0.0]]
    """

    reads_edges = False

    def __init__(self, norm: Literal["l1", "l2"] = "l2") -> None:
        check_choice("norm", norm, ("l1", "l2"))
        self.norm = norm

    def apply(self, graph: Graph) -> Graph:
        """Scale the rows. Sparse features stay sparse."""
        x = graph.features
        if x is None:
            raise InputError("The transform normalize has no features to scale. Leave it out.")
        p = 1 if self.norm == "l1" else 2
        if not isinstance(x, SparseRows):
            return with_features(graph, functional.normalize(widened(x), p))
        row = x.csr.row
        values = x.values.to(torch.promote_types(x.values.dtype, torch.float32))
        norms = values.new_zeros(graph.num_nodes).index_add_(0, row, values.abs() ** p) ** (1 / p)
        values = values / norms.clamp(min=1e-12)[row]
        index = torch.stack([row, x.csr.col]).long()
        scaled = torch.sparse_coo_tensor(index, values, x.shape, check_invariants=False)
        return with_features(graph, scaled)


class DegreeFeatures(Transform):
    """Appends each node's in-degree ``d``: as ``log(1 + d)``, and then one-hot.

    Args:
        columns: The number of one-hot columns. The last stands for all higher degrees too.

    Example:
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.transforms import DegreeFeatures
        >>> DegreeFeatures(columns=3)(Graph([[0], [1]])).features[:, 1:].tolist()
        [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
    """

    def __init__(self, columns: int = 16) -> None:
        check_count("columns", columns, 0, most=MAX_WIDTH)
        self.columns = columns

    def apply(self, graph: Graph) -> Graph:
        """Append ``[nodes, 1 + columns]`` features."""
        degree = graph.csr.counts[:, None]
        one_hot = degree.clamp(max=self.columns - 1) == torch.arange(self.columns)
        return with_features(graph, torch.cat([degree.log1p(), one_hot], 1), append=True)


class RandomFeatures(Transform):
    """Appends standard normal numbers, which tell nodes apart. A node has the same in every stage.

    Args:
        columns: The number of new columns.
        seed: Seeds the numbers, which the global seed does not change.

    Example:
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.transforms import RandomFeatures
        >>> RandomFeatures(columns=4)(Graph([[0], [1]])).features.shape
        torch.Size([2, 4])
    """

    reads_edges = False

    def __init__(self, columns: int = 16, seed: int = 0) -> None:
        check_count("columns", columns, most=MAX_WIDTH)
        check_count("seed", seed, 0)
        self.columns = columns
        self.seed = seed

    def apply(self, graph: Graph) -> Graph:
        """Append ``[nodes, columns]`` features, which depend on each node's original index."""
        shape = int(graph.n_id.max()) + 1, self.columns
        numbers = np.random.default_rng(self.seed).standard_normal(shape, np.float32)
        return with_features(graph, numbers[graph.n_id.numpy()], append=True)
