"""Transforms that make or scale features, node by node."""

from typing import Literal

import numpy as np
import torch
from torch.nn import functional

from lightning_gnn.errors import InputError, check_choice, check_count
from lightning_gnn.graph import Graph
from lightning_gnn.graph.features import SparseRows, widened
from lightning_gnn.transforms.base import Transform, with_features


class Normalize(Transform):
    """Scales each node's features to length 1. Zeros stay zeros.

    Args:
        norm: ``l1`` makes a bag of words sum to 1.
    """

    reads_edges = False

    def __init__(self, norm: Literal["l1", "l2"] = "l2") -> None:
        check_choice("norm", norm, ("l1", "l2"))
        self.norm = norm

    def apply(self, graph: Graph) -> Graph:
        x, power = graph.features, int(self.norm[1])
        if x is None:
            raise InputError("The transform normalize has no features to scale. Leave it out.")
        if not isinstance(x, SparseRows):
            return with_features(graph, functional.normalize(widened(x), power))
        values = x.values.to(torch.promote_types(x.values.dtype, torch.float32))
        lengths = values.new_zeros(x.shape[0]).index_add_(0, x.csr.row, values.abs() ** power) ** (
            1 / power
        )
        index, values = (
            torch.stack([x.csr.row, x.csr.col]).long(),
            values / lengths.clamp(min=1e-12)[x.csr.row],
        )
        return with_features(
            graph, torch.sparse_coo_tensor(index, values, x.shape, check_invariants=False)
        )


class DegreeFeatures(Transform):
    """Appends each node's number of incoming edges: its logarithm, and as one-hot columns.

    Args:
        columns: The number of one-hot columns. The last stands for all higher degrees too.
    """

    def __init__(self, columns: int = 16) -> None:
        check_count("columns", columns, 0)
        self.columns = columns

    def apply(self, graph: Graph) -> Graph:
        degree = graph.csr.counts[:, None]
        hot = degree.clamp(max=self.columns - 1) == torch.arange(self.columns)
        return with_features(graph, torch.cat([degree.log1p(), hot], 1), append=True)


class RandomFeatures(Transform):
    """Appends normal random numbers, which tell nodes apart. A node has the same in every stage.

    Args:
        columns: How many.
        seed: Fixes them.
    """

    reads_edges = False

    def __init__(self, columns: int = 16, seed: int = 0) -> None:
        check_count("columns", columns)
        check_count("seed", seed, 0)
        self.columns, self.seed = columns, seed

    def apply(self, graph: Graph) -> Graph:
        shape = int(graph.n_id.max()) + 1, self.columns
        numbers = np.random.default_rng(self.seed).standard_normal(shape, np.float32)
        return with_features(graph, numbers[graph.n_id.numpy()], append=True)
